import shutil
import subprocess
import sys

import pytest

from tests.manual import ROOT
from xce.errors import InputError
from xce.pickers import KeyPicker
from xce.plugins import load_registry

EXAMPLE = ROOT / "examples/smallest-first"


def test_the_example_is_the_same_picker_as_a_file_and_as_an_installed_package(tmp_path, monkeypatch):
    from_file = load_registry([EXAMPLE / "smallest_first.py"]).fingerprints(["smallest_first"])
    assert "smallest_first" not in load_registry().names()
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    install = [
        "install",
        "--quiet",
        "--no-build-isolation",
        "--no-index",
        "--target",
        tmp_path / "site",
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    registry = load_registry()
    assert isinstance(registry.create("smallest_first"), KeyPicker)
    assert registry.fingerprints(["smallest_first", "builtin_fcfs"]) == from_file | {"builtin_fcfs": ""}


def test_the_examples_own_test_passes():
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"], cwd=EXAMPLE, check=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def key(job:", "cannot load the plugin .*mine.py: SyntaxError"),
        ("def key(job): return 1", "mine.py has no picker"),
        ("from xce.pickers import picker\nkey = picker('builtin_sjf')(lambda job: 1)", "two pickers named"),
    ],
)
def test_a_bad_plugin_is_refused(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_registry([tmp_path / "mine.py"])
