"""A cluster on the first release is upgraded by the changelog's steps."""

import json
import os
import signal
import subprocess

import pytest

from tests.cluster import LiveCluster, clean_environment, run_command
from tests.manual import ROOT
from tests.waiting import wait_until

FIRST_RELEASE = "dea15dc"


@pytest.fixture
def first_release(tmp_path):
    try:
        os.waitpid(os.posix_spawnp("true", ["true"], os.environ, setsid=True), 0)
    except NotImplementedError:
        pytest.skip("the first release cannot start jobs on this build of Python")
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    subprocess.run(["tar", "-x"], cwd=tmp_path, input=archive.stdout, check=True)
    return tmp_path / "src"


def test_running_jobs_finish_and_waiting_ones_run_afterwards(tmp_path, first_release):
    with LiveCluster(tmp_path, tls=True) as cluster:

        def states():
            return [job["state"] for job in json.loads(cluster.run("xce", "jobs", "--all", "--json").stdout)]

        cluster.env["PYTHONPATH"] = str(first_release)
        cluster.start_controller()
        cluster.start_scheduler()
        cluster.start_worker("node1", "--slots=1")
        (tmp_path / "policy.toml").write_text("[queues.short]\n")
        wait_until(
            lambda: cluster.run("xceadmin", "config", "push", "policy.toml", check=False).returncode == 0
        )
        assert "ended well" in cluster.run("xce", "submit", "--wait", "true").stdout
        cluster.run("xce", "submit", "sh", "-c", "until [ -e go ]; do sleep 0.02; done")
        cluster.run("xce", "submit", "--after=2", "echo", "waited")
        cluster.run("xce", "submit", "--hold", "echo", "held")
        wait_until(lambda: states() == ["done", "running", "pending", "pending"])

        cluster.daemons["node1"].terminate()
        wait_until(lambda: "draining" in cluster.run("xce", "hosts").stdout)
        (tmp_path / "go").touch()
        assert cluster.daemons["node1"].wait(60) == 0
        for name in ("scheduler", "controller"):
            cluster.kill(name, signal.SIGTERM)
        del cluster.env["PYTHONPATH"]
        for name in ("controller", "scheduler", "node1"):
            cluster.restart(name)

        cluster.run("xce", "release", 4)
        assert (cluster.wait(3, 4).queue, states()) == ("short", ["done"] * 4)
        assert [cluster.output(job) for job in (3, 4)] == ["waited\n", "held\n"]


def test_a_local_cluster_that_is_still_up_after_the_upgrade_loses_no_job(tmp_path, first_release):
    def xce(*argv, old=False, **options):
        env = clean_environment(tmp_path / "cluster") | ({"PYTHONPATH": str(first_release)} if old else {})
        return run_command("xce", *argv, env=env, cwd=tmp_path, **options)

    try:
        xce("up", "--slots=1", old=True)
        xce("submit", "sh", "-c", "touch begun; until [ -e go ]; do sleep 0.02; done", old=True)
        wait_until((tmp_path / "begun").exists)
        assert "another version of XCE" in xce("up", check=False).stderr
        assert "jobs are running" in xce("down", check=False).stderr
        (tmp_path / "go").touch()
        xce("submit", "--wait", "--array=1-2", "true", old=True)
        xce("down")
        xce("up")
        assert [job["state"] for job in json.loads(xce("jobs", "--all", "--json").stdout)] == ["done"] * 3
    finally:
        xce("down", "--force")
