import configparser
import shlex

import pytest

from tests.cluster import clean_environment, run_command
from tests.manual import ROOT, run_page
from xce.cli.controller import controller
from xce.cli.worker import worker
from xce.cli.xcesched import xcesched
from xce.tls.credentials import load_credentials


def test_the_operators_page_runs(tmp_path):
    env = clean_environment(tmp_path / "cluster")
    try:
        printed = run_page("docs/operating.md", tmp_path, env)
    finally:
        run_command("xce", "down", "--force", env=env)
    assert printed.count("valid") == 6
    assert load_credentials(tmp_path / "node1.pem").controllers == ("head:7117",)


@pytest.mark.parametrize(
    ("name", "command"), [("controller", controller), ("scheduler", xcesched), ("worker", worker)]
)
def test_each_systemd_unit_gives_options_that_its_daemon_takes(name, command):
    unit = configparser.ConfigParser()
    unit.read(ROOT / "systemd" / f"xce-{name}.service")
    _, *arguments = shlex.split(unit["Service"]["ExecStart"])
    context = command.make_context(name, [word for word in arguments if word != name])
    assert any(context.params.values())
