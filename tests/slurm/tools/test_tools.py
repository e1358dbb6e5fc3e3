"""Workflow tools, with their own back ends for Slurm, on a cluster that has no config."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import dill
import pytest

from tests.cluster import LiveCluster
from tests.manual import ROOT
from tests.waiting import wait_until
from xce.keeper import processes
from xce.wire.requests import ListJobs

pytestmark = pytest.mark.timeout(400)

HOSTS = ("node1", "node2")
RULE = 'rule only:\n    output: "never"\n    shell: "{}"\n'


@pytest.fixture
def cluster(tmp_path):
    """Each test must leave it with no job, and no process of one."""

    def leftovers():
        return any(processes.of_jobs(processes.tags_for(cluster.directory.path, host)) for host in HOSTS)

    with LiveCluster(tmp_path).start(slots=4, workers=len(HOSTS), worker_args=["--mem=16G"]) as cluster:
        cluster.run("xce", "slurm", "link", "bin")
        cluster.env |= {"PATH": f"{tmp_path}/bin:{cluster.env['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}
        yield cluster
        wait_until(lambda: not cluster.request(ListJobs()).jobs and not leftovers(), 60)


@contextmanager
def running(cluster, name, *command):
    """Start a command in a folder of this name, where it writes to `log`."""
    folder, env = cluster.folder / name, cluster.env | {"PYTHONPATH": str(ROOT)}
    folder.mkdir()
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, process_group=0)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(said(cluster, name))


def said(cluster, name):
    return (cluster.folder / name / "log").read_text()


def snakemake(cluster, name, workflow, pause_s=1):
    (cluster.folder / f"{name}.smk").write_text(workflow)
    options = ("--executor=slurm", "--jobs=4", f"--slurm-init-seconds-before-status-checks={pause_s}")
    return running(cluster, name, "snakemake", f"--snakefile=../{name}.smk", *options)


@pytest.mark.parametrize("tool", ["submitit", "dask", "parsl"])
def test_a_library_works_fails_and_cancels(cluster, tool):
    if tool == "parsl":
        try:
            dill.dumps(lambda: 0)
        except AttributeError:
            pytest.skip("dill, which Parsl needs, does not work on this Python")
    with running(cluster, "work", sys.executable, Path(__file__).with_name(f"with_{tool}.py")) as process:
        assert process.wait(300) == 0


def test_snakemake_runs_one_workflow_to_the_end_and_reports_the_failure_of_another(cluster):
    """The two run at once, since each mostly waits for its next check of the jobs."""
    example = (ROOT / "examples/snakemake/Snakefile").read_text()
    with snakemake(cluster, "good", example) as good, snakemake(cluster, "bad", RULE.format("exit 3")):
        wait_until(lambda: "SLURM status is: 'FAILED'" in said(cluster, "bad"), 200)
        assert good.wait(300) == 0
    assert (cluster.folder / "good/total.txt").read_text() == "430\n"  # primes below 3,000
    jobs = sorted((job.state, job.exit_code) for job in map(cluster.job, range(1, 5)))
    assert jobs == [("done", 0)] * 3 + [("failed", 1)]


def test_snakemake_cancels_on_ctrl_c(cluster):
    """It forgets its jobs while it checks on them, so no check may come meanwhile."""
    with snakemake(cluster, "slow", RULE.format("touch sleeping; sleep 600"), pause_s=600) as process:
        wait_until((cluster.folder / "slow/sleeping").exists, 200)
        wait_until(lambda: "has been submitted" in said(cluster, "slow"))
        process.send_signal(signal.SIGINT)
        cluster.wait_state(1, "cancelled")
