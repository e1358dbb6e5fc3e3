"""The worker's side of the cgroup files, against a plain folder laid out as the kernel's is."""

import os

import pytest

from xce.worker import cgroups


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


def test_the_worker_steps_aside_and_limits_each_job(service):
    job = cgroups.Cgroups().limit("job-1.1", 3)
    assert (service / "worker" / "cgroup.procs").read_text() == str(os.getpid())
    assert (service / "cgroup.subtree_control").read_text() == "+memory"
    assert (service / "job-1.1" / "memory.max").read_text() == "3145728"
    for kills, ran_out in ((0, False), (2, True)):
        (service / "job-1.1" / "memory.events").write_text(f"max 9\noom 1\noom_kill {kills}\n")
        assert job.ran_out() is ran_out


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [("cgroup.procs", f"1\n{os.getpid()}\n", "shares"), ("cgroup.controllers", "cpu\n", "memory controller")],
    ids=["shared", "no memory"],
)
def test_a_cgroup_that_is_not_the_workers_to_use_is_left_alone(service, file, content, cause):
    (service / file).write_text(content)
    with pytest.raises(cgroups.NoCgroups, match=cause):
        cgroups.Cgroups()
    assert not (service / "worker").exists()
