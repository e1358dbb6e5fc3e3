"""One stuck thing stalls nothing else."""

import os
import signal

import psutil
import pytest

from tests.cluster import LiveCluster, mounting
from tests.waiting import wait_until
from xce.keeper import processes
from xce.wire.requests import GetStatus, ListJobs

# A FUSE file system whose server never answers: whatever touches it waits.
HANG = 'exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none "$0"'


@pytest.mark.parametrize("place", ["cwd", "output", "PATH"])
def test_a_file_system_that_hangs_holds_up_only_its_own_jobs(tmp_path, place):
    hung = tmp_path / "hung"
    hung.mkdir()
    fields = {"cwd": {"cwd": hung}, "output": {"output": hung / "out"}, "PATH": {"env": {"PATH": hung}}}[
        place
    ]
    with LiveCluster(tmp_path) as cluster:
        cluster.start_controller()
        cluster.start_scheduler()
        cluster.start_worker("node1", "--slots=6", "--usage-interval=0.1s", prefix=mounting(HANG, hung))
        cluster.wait_ready()
        earlier, _ = cluster.start_waiting()
        limited = cluster.submit("true", limit_ns=2 * 10**9, **fields)
        stuck = [cluster.submit("true", **fields) for _ in range(2)]
        later = cluster.submit("echo", "fine", indices=tuple(range(20)))
        (tmp_path / "go").touch()
        cluster.wait(earlier, later)
        assert {job.state for job in cluster.request(ListJobs((earlier, later))).jobs} == {"done"}
        assert cluster.wait(limited).state == "timeout"
        assert cluster.job(limited).mem_mib == 0  # it never began, and had only the keeper's
        assert [cluster.job(job).state for job in stuck] == ["running"] * 2

        cluster.cancel(*stuck)
        assert [cluster.wait(job).state for job in stuck] == ["cancelled"] * 2
        tags = processes.tags_for(cluster.directory.path, "node1")
        wait_until(lambda: processes.tagged(tags) == cluster.keepers("node1") or place == "PATH")
        assert not processes.of_jobs(tags)
        assert cluster.log("controller").count("has joined") == 1


def test_a_temporary_folder_that_hangs_holds_up_only_job_scripts(tmp_path):
    (tmp_path / "hung").mkdir()
    (tmp_path / "local").mkdir()
    (tmp_path / "tmp").symlink_to("local")
    with LiveCluster(tmp_path) as cluster:
        cluster.start_controller()
        cluster.start_scheduler()
        env = {"TMPDIR": str(tmp_path / "tmp")}
        cluster.start_worker("node1", "--slots=2", env=env, prefix=mounting(HANG, tmp_path / "hung"))
        cluster.wait_ready()
        (tmp_path / "tmp").unlink()
        (tmp_path / "tmp").symlink_to("hung")
        stuck = cluster.submit("job.sh", script="true")
        assert cluster.wait(cluster.submit("true")).state == "done"
        cluster.cancel(stuck)
        assert cluster.wait(stuck).state == "cancelled"
        assert cluster.wait(cluster.submit("true", slots=2)).state == "done"


def peak_mib(pid):
    with open(f"/proc/{pid}/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("VmHWM")) >> 10


def test_a_flood_of_large_scripts_runs_in_bounded_memory(tmp_path):
    with LiveCluster(tmp_path).start(slots=300) as cluster:
        gate, _ = cluster.start_waiting(slots=300)
        jobs = [
            cluster.submit("big.sh", script=f"exit\n# {n} " + "x" * (1000 << 10), output=os.devnull)
            for n in range(300)
        ]
        (keeper,) = cluster.keepers("node1")
        pids = (cluster.daemons["controller"].pid, cluster.daemons["node1"].pid, keeper)
        before = list(map(peak_mib, pids))

        # The keeper is paused once the gate has ended, so every queue before it has to hold back.
        cluster.daemons["scheduler"].send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        cluster.wait(gate)
        psutil.Process(keeper).suspend()
        cluster.daemons["scheduler"].send_signal(signal.SIGCONT)
        wait_until(lambda: cluster.request(GetStatus()).running == 300)
        cluster.cancel(jobs[-1])
        psutil.Process(keeper).resume()

        cluster.wait(*jobs)
        assert [job.state for job in cluster.request(ListJobs(tuple(jobs))).jobs] == ["done"] * 299 + [
            "cancelled"
        ]
        growth_mib = [peak_mib(pid) - was for pid, was in zip(pids, before, strict=True)]
        assert max(growth_mib) < 40, growth_mib
        assert cluster.log("controller").count("has joined") == 1


def test_a_step_whose_folder_hangs_is_ended_with_its_job(tmp_path):
    (hung := tmp_path / "hung").mkdir()
    with LiveCluster(tmp_path) as cluster:
        cluster.start_controller()
        cluster.start_scheduler()
        cluster.start_worker("node1", prefix=mounting(HANG, hung))
        cluster.wait_ready()
        done = cluster.run("xce", "run", "--time=1s", "--chdir", hung, "true", input="", check=False)
        assert "reached its time limit" in done.stderr
        assert not processes.of_jobs(processes.tags_for(cluster.directory.path, "node1"))
