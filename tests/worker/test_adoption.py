"""Jobs outlive their worker, and every other daemon too."""

import os
import shutil
import signal
from pathlib import Path

import xce
from tests.cluster import LiveCluster, fake_gpus, is_alive
from tests.waiting import wait_until
from xce.text.units import SECOND_NS
from xce.tls.identity import Role


def test_with_no_worker_a_time_limit_holds_and_an_exit_code_is_kept(tmp_path):
    with LiveCluster(tmp_path).start(slots=3) as cluster:
        failing, failing_pid = cluster.start_waiting(then="echo bye; exit 7")
        child = cluster.submit("true", after_any=(failing,))
        limited, limited_pid = cluster.start_waiting("never", limit_ns=2 * SECOND_NS)
        cluster.kill("node1")
        (tmp_path / "go").touch()
        wait_until(lambda: not is_alive(failing_pid) and not is_alive(limited_pid))
        wait_until(lambda: not cluster.keepers("node1"))
        assert (cluster.job(failing).state, cluster.job(failing).reason) == (
            "running",
            "node1 is unreachable",
        )

        back_ns = cluster.job(failing).start_ns + cluster.job(failing).elapsed_ns
        cluster.restart("node1")
        assert cluster.wait(child).state == "done"
        assert (cluster.job(failing).exit_code, cluster.output(failing).split()[1:]) == (7, ["bye"])
        ended = cluster.wait(limited)
        assert ended.state == "timeout"
        assert ended.start_ns + 2 * SECOND_NS <= ended.end_ns < back_ns


def test_a_worker_that_is_started_in_another_directory_does_not_have_the_jobs_taken_as_lost(tmp_path):
    with LiveCluster(tmp_path, tls=True).start() as cluster:
        job, _ = cluster.start_waiting()
        cluster.kill("node1")
        by_hand = ("xce", "worker", "--credentials", cluster.credentials("node1", Role.WORKER))
        refused = cluster.run(*by_hand, env={"XCE_DIR": str(tmp_path / "other")}, check=False)
        assert "under a worker with another XCE_DIR" in refused.stderr
        cluster.restart("node1")
        (tmp_path / "go").touch()
        assert cluster.wait(job).state == "done"


def test_a_cancel_waits_for_the_next_worker(tmp_path):
    with LiveCluster(tmp_path).start() as cluster:
        job, pid = cluster.start_waiting()
        cluster.kill("node1", signal.SIGTERM)
        cluster.wait_host("node1", "unreachable")
        assert "until an unreachable host comes back" in cluster.run("xce", "cancel", job).stderr
        assert "node1 is unreachable; cancelled by" in cluster.says("xce", "jobs")
        cluster.restart("node1")
        assert cluster.wait(job).state == "cancelled"
        assert not is_alive(pid)


def test_a_job_goes_on_when_the_worker_of_its_second_host_leaves(tmp_path):
    with LiveCluster(tmp_path).start(slots=1, workers=2) as cluster:
        job, _ = cluster.start_waiting(slots=2, resreq="span[hosts=2]")
        second = cluster.job(job).hosts.split(",")[1]
        assert cluster.kill(second, signal.SIGTERM) == 0
        cluster.wait_host(second, "unreachable")
        (tmp_path / "go").touch()
        assert cluster.wait(job).state == "done"


def test_every_daemon_is_replaced_under_a_running_job(tmp_path):
    """The old installation is deleted too, so a keeper that loaded anything late would fail."""
    old = tmp_path / "old"
    shutil.copytree(Path(xce.__file__).parent, old / "xce")
    with LiveCluster(tmp_path, tls=True) as cluster:
        cluster.env["PYTHONPATH"] = str(old)
        cluster.start(
            slots=2, scheduler_args=["--flight-recorder=10M"], worker_args=["--usage-interval=0.1s"]
        )
        job, pid = cluster.start_waiting(then="exit 5")
        (old_keeper,) = cluster.keepers("node1")
        assert bytes(old) in Path(f"/proc/{old_keeper}/environ").read_bytes()

        del cluster.env["PYTHONPATH"]
        shutil.rmtree(old)
        for name in ("node1", "scheduler", "controller"):
            assert cluster.kill(name, signal.SIGTERM) == 0
            cluster.restart(name)
        cluster.wait_ready()
        new_job = cluster.wait(cluster.submit("sh", "-c", "echo $PPID"))
        assert cluster.keepers("node1") == {old_keeper, int(cluster.output(new_job.id))}
        assert is_alive(pid)

        (tmp_path / "go").touch()
        assert (cluster.wait(job).exit_code, cluster.job(job).attempt) == (5, 1)
        wait_until(lambda: not is_alive(old_keeper))
        cluster.kill("scheduler", signal.SIGTERM)
        cluster.run("xcesched", "--sim", os.path.join(cluster.directory.recordings, "flight"), "--sim-verify")
        assert "Traceback" not in cluster.log("keeper-node1")


def test_a_host_whose_gpus_have_changed_gives_none_twice(tmp_path):
    with LiveCluster(tmp_path) as cluster:
        uuids = fake_gpus(tmp_path, 3)
        cluster.env["PATH"] = f"{tmp_path}:{cluster.env['PATH']}"
        cluster.start(worker_args=["--gpus=1,2"])
        first, _ = cluster.start_waiting(resreq="rusage[gpus=1]")
        cluster.kill("node1")
        cluster.start_worker("node1", "--slots=2", "--gpus=0,1")
        assert "GPUs have changed" in cluster.wait_host("node1", "draining").note
        second = cluster.submit("printenv", "CUDA_VISIBLE_DEVICES", resreq="rusage[gpus=1]")
        said = cluster.run("xceadmin", "host", "open", "node1").stdout
        assert "draining" in said and "Opened" not in said

        (tmp_path / "go").touch()
        assert cluster.wait(second).start_ns >= cluster.job(first).end_ns > 0
        assert cluster.output(second).strip() == uuids[0]


def test_a_shutdown_loses_jobs_whatever_their_exit_codes_and_keeps_their_last_words(tmp_path):
    """The host is a namespace, whose first process signals all the others as a machine's does."""
    init = (
        '"$@" & until [ -e off ]; do sleep 0.02; done; kill -TERM -1; until [ -e gone ]; do sleep 0.02; done'
    )
    machine = ("unshare", "--map-current-user", "--keep-caps", "--pid", "--kill-child", "--mount-proc")
    with LiveCluster(tmp_path) as cluster:
        cluster.start_controller()
        cluster.start_scheduler()
        cluster.start_worker("node1", "--slots=2", prefix=(*machine, "sh", "-c", init, "init"))
        cluster.wait_ready()
        plain, _ = cluster.start_waiting()
        saving = cluster.submit("sh", "-c", "trap 'echo saved; exit 0' TERM; echo ready; sleep 999 & wait")
        wait_until(lambda: cluster.output(saving))
        (tmp_path / "off").touch()
        wait_until(lambda: not cluster.keepers("node1"))
        (tmp_path / "gone").touch()
        cluster.daemons["node1"].wait(60)
        cluster.start_worker("node1")
        assert {(cluster.wait(job).state, cluster.job(job).reason) for job in (plain, saving)} == {
            ("lost", "its host was shut down")
        }
        assert "saved" in cluster.output(saving)
