import gzip
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.cluster import clean_environment
from tests.manual import ROOT
from xce.cli.demo import SITE
from xce.local.supervisor import program


@contextmanager
def demo(folder):
    """Start the demo as a user who has a cluster of their own, which it must leave alone."""
    env = clean_environment(folder / "own") | {
        "TMPDIR": str(folder),
        "XCE_CREDENTIALS": str(folder / "own.pem"),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(program("xce", "demo"), env=env, start_new_session=True, **pipes) as process:
        yield process
    assert not (folder / "own").exists()
    assert not [process for process in psutil.process_iter() if belongs(process, folder)]


def belongs(process, folder):
    with suppress(psutil.Error):
        return process.environ().get("TMPDIR") == str(folder)


def read_until(process, text):
    assert any(text in line for line in process.stdout), process.stderr.read()


def test_the_demo_verifies_real_jobs_and_ends_with_its_report(tmp_path):
    with demo(tmp_path) as process:
        printed, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    (scratch,) = tmp_path.glob("xce-demo-*")
    assert len(list(scratch.glob("output/*.out"))) == 47
    assert "decisions: zero divergence" in printed and "\n  sjf " in printed
    for words in ("Job 3: 3 slots", "An outage of gpu02", "“+2 gpu hosts” cuts"):
        assert words in printed
    assert printed.endswith(f"{scratch}/report.html\n") and (scratch / "report.html").stat().st_size


def test_its_site_is_the_example():
    history = ROOT / "examples/history"
    assert gzip.decompress((SITE / "sacct.txt.gz").read_bytes()) == (history / "untold.txt").read_bytes()
    assert (SITE / "slurm.conf").read_bytes() == (history / "slurm.conf").read_bytes()


@pytest.mark.parametrize("moment", ["$ xce up", "$ xce why"])
def test_ctrl_c_leaves_nothing_behind(tmp_path, moment):
    with demo(tmp_path) as process:
        read_until(process, moment)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate()
    assert process.returncode == -signal.SIGINT and "Traceback" not in errors, errors
    assert not list(tmp_path.glob("xce-demo-*"))


def test_piping_into_head_leaves_nothing_running(tmp_path):
    with demo(tmp_path) as process:
        read_until(process, "$ xce jobs")
        process.stdout.close()
        assert process.stderr.read() == ""
