import shutil
import subprocess
import sys

import pytest

from tests.manual import ROOT
from xce.errors import InputError
from xce.pickers import KeyPicker
from xce.plugins import frames_in_picker, load_registry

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
        ("x = 1\ny = z", "mine.py, line 2: NameError"),
        ("import sys\nsys.exit(0)", "mine.py, line 2: SystemExit"),
        ("def key(job): return 1", "mine.py has no picker"),
        ("from xce.pickers import picker\nkey = picker('builtin_sjf')(lambda job: 1)", "two pickers named"),
    ],
)
def test_a_bad_plugin_is_refused(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_registry([tmp_path / "mine.py"])


def beside_a_helper(folder, weight):
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    (folder / "parts/weights.py").write_text(f"WEIGHT = {weight}")
    (folder / "mine.py").write_text(
        "from parts import weights\nfrom xce.pickers import KeyPicker, picker\n"
        f"@picker('{folder.name}')\nclass Mine(KeyPicker):\n"
        "    def describe(self): return str(weights.WEIGHT)"
    )
    return folder / "mine.py"


def test_each_plugin_imports_the_modules_beside_it_and_they_count_as_its_source(tmp_path):
    path_before = list(sys.path)
    registry = load_registry([beside_a_helper(tmp_path / "a", 1), beside_a_helper(tmp_path / "b", 2)])
    assert [registry.create(name).describe() for name in "ab"] == ["1", "2"]
    assert (sys.path, "parts" in sys.modules) == (path_before, False)
    changed = load_registry([beside_a_helper(tmp_path / "a", 100)])
    assert changed.fingerprints(["a"]) != registry.fingerprints(["a"])


def test_a_plugin_may_build_on_one_beside_it_that_is_loaded_too(tmp_path):
    base = beside_a_helper(tmp_path / "a", 1)
    other = base.with_name("other.py")
    other.write_text("from mine import Mine, picker\n@picker('other')\nclass Other(Mine): pass")
    assert {"a", "other"} <= set(load_registry([base, other]).names())


def test_an_interrupted_picker_is_traced_though_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "stuck-1.dist-info").mkdir()
    (tmp_path / "stuck-1.dist-info/METADATA").write_text("Name: stuck\nVersion: 1")
    (tmp_path / "stuck-1.dist-info/entry_points.txt").write_text("[xce.pickers]\nstuck = stuck:Stuck")
    (tmp_path / "stuck.py").write_text("class Stuck:\n    def __init__(self): raise KeyboardInterrupt")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt) as caught:
        load_registry().create("stuck")
    assert 'stuck.py", line 2' in frames_in_picker(caught.value)[0]
