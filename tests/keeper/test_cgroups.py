"""The keeper's side of the cgroup files, against a plain folder laid out as the kernel's is."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.cluster import LiveCluster, mounting
from xce.keeper import cgroups


@pytest.fixture
def service(tmp_path, monkeypatch):
    folder = tmp_path / "system.slice" / "xce-worker.service"
    folder.mkdir(parents=True)
    (folder / "cgroup.controllers").write_text("cpu memory pids\n")
    (folder / "cgroup.procs").write_text(f"{os.getpid()}\n")
    (tmp_path / "self").write_text("0::/system.slice/xce-worker.service\n")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "OWN_CGROUP", tmp_path / "self")
    return folder


def test_the_keeper_steps_aside_and_limits_each_job(service):
    job = cgroups.Cgroups().limit("job-1.1", 3)
    assert (service / "xce-daemons" / "cgroup.procs").read_text() == str(os.getpid())
    assert (service / "cgroup.subtree_control").read_text() == "+memory"
    assert (service / "job-1.1" / "memory.max").read_text() == "3145728"
    for own, kills, shortage in ((1, 0, None), (1, 2, cgroups.Shortage.JOB), (0, 1, cgroups.Shortage.HOST)):
        (service / "job-1.1" / "memory.events").write_text(f"max 9\noom {own}\noom_kill {kills}\n")
        assert job.shortage() is shortage


def test_a_job_whose_cgroup_someone_has_removed_still_gets_its_result(service):
    job = cgroups.Cgroups().limit("job-1.1", 3)
    shutil.rmtree(service / "job-1.1")
    assert (job.pids(), job.shortage()) == ([], None)


def test_a_second_keeper_uses_the_cgroup_that_the_first_took_over(service, tmp_path):
    (service / "cgroup.procs").write_text("")
    (service / "xce-daemons").mkdir()
    (service / "xce-daemons" / "cgroup.controllers").write_text("memory\n")
    (tmp_path / "self").write_text("0::/system.slice/xce-worker.service/xce-daemons\n")
    cgroups.Cgroups().limit("job-2.1", 1)
    assert (service / "job-2.1" / "memory.max").exists()


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("cgroup.procs", f"{os.getpid() + os.getppid()}\n", "shares"),
        ("cgroup.controllers", "cpu\n", "memory controller"),
    ],
    ids=["shared", "no memory"],
)
def test_a_cgroup_that_is_not_the_workers_to_use_is_left_alone(service, file, content, cause):
    (service / file).write_text(content)
    with pytest.raises(cgroups.NoCgroups, match=cause):
        cgroups.Cgroups()
    assert not (service / "xce-daemons").exists()


@pytest.mark.parametrize(
    ("own", "state", "reason"), [(1, "failed", "more than its 64M"), (0, "lost", "host ran out of memory")]
)
def test_a_job_that_the_kernel_kills_is_told_whose_memory_ran_out(tmp_path, own, state, reason):
    """The worker and keeper are real, and see a plain folder where their cgroup would be."""
    (own_path,) = (line[4:] for line in Path("/proc/self/cgroup").read_text().split() if line[:3] == "0::")
    folder = tmp_path / "cgroups" / own_path
    folder.mkdir(parents=True)
    (folder / "cgroup.controllers").write_text("memory\n")
    with LiveCluster(tmp_path) as cluster:
        cluster.start_controller()
        cluster.start_scheduler()
        cluster.start_worker(
            "node1", prefix=mounting('mount --bind "$0" /sys/fs/cgroup', tmp_path / "cgroups")
        )
        cluster.wait_ready()
        job, pid = cluster.start_waiting(resreq="rusage[mem=64]")
        assert (folder / f"job-{job}.1" / "cgroup.procs").read_text() == str(pid)
        (folder / f"job-{job}.1" / "cgroup.procs").write_text("")
        (folder / f"job-{job}.1" / "memory.events").write_text(f"oom {own}\noom_kill 1\n")
        os.kill(pid, signal.SIGKILL)
        assert cluster.wait(job).state == state
        assert reason in cluster.job(job).reason
