"""A picker that raises in production, from the flight recorder to the line of its source."""

from pathlib import Path

from tests.cluster import LiveCluster
from tests.replay.recordings import xcesched
from tests.waiting import wait_until
from xce.wire.administration import Record

PLUGIN = """
from xce.pickers import picker

@picker("fragile")
def key(job):
    return 100 // (13 - job.priority)
"""


def test_a_picker_that_raises_harms_no_job_and_raises_again_offline(tmp_path):
    plugin = tmp_path / "fragile.py"
    plugin.write_text(PLUGIN)
    options = ("--plugin", str(plugin), "--flight-recorder", "10M")
    config = '[scheduler]\njob_pick_plugin = "fragile"'
    with LiveCluster(tmp_path).start(slots=1, config=config, scheduler_args=options) as cluster:
        running = cluster.submit("sh", "-c", "until [ -e go ]; do sleep 0.05; done")
        cluster.wait_state(running, "running")
        waiting = cluster.submit("true")
        cluster.request(Record("status"))  # answered after its session, which is then not the fatal one
        fatal = cluster.submit("true", priority=13)
        assert wait_until(cluster.daemons["scheduler"].poll) == 1
        assert cluster.job(running).state == "running"
        cluster.cancel(fatal)
        cluster.restart("scheduler")
        cluster.wait_ready()
        (tmp_path / "go").touch()
        assert [cluster.wait(job_id).exit_code for job_id in (running, waiting)] == [0, 0]
        cluster.request(Record("status"))  # the scheduler has heard of their ends
        cluster.kill("scheduler", 15)
        replay = ("--sim", Path(cluster.directory.recordings, "flight"), "--plugin", plugin)

    status, output = xcesched(*replay, "--sim-verify", "--sim-output", tmp_path / "out")
    assert status == 1 and "has no end for session" in output
    assert "return 100 // (13 - job.priority)" in output and "ZeroDivisionError" in output
    assert "ZeroDivisionError" in xcesched("--sim", tmp_path / "out", "--plugin", plugin)[1]

    status, output = xcesched(*replay, "-i", input=f"continue\ncontinue\nstory {waiting}\n")
    assert status == 1 and "this is where it came back" in output and "At the end" in output
    assert "the scheduler started afresh" in output and "and is done." in output
