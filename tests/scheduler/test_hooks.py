"""What a picker hears on a live cluster, and what a slow one costs."""

import signal
import time

from tests.cluster import LiveCluster
from tests.waiting import wait_until
from xce.recording.entries import Session
from xce.recording.reader import Recording
from xce.wire.administration import Record
from xce.wire.requests import Control, GetStatus, Why

PLUGIN = """
import os, time
from xce.pickers import KeyPicker, picker

def note(what):
    with open("heard", "a") as file:
        print(os.getpid(), what, file=file)

@picker("slow")
class Slow(KeyPicker):
    def on_dispatch(self, job):
        super().on_dispatch(job)
        note("dispatch")
        while not os.path.exists("go"):
            time.sleep(0.01)

    def on_job_end(self, job, state):
        note(f"{job.id} {state}")

    def fini(self):
        note("fini")
"""


def test_an_event_behind_a_slow_hook_has_that_wait_in_its_response_time_and_the_picker_hears_all(tmp_path):
    (tmp_path / "slow.py").write_text(PLUGIN)
    config = '[scheduler]\njob_pick_plugin = "slow"'
    with LiveCluster(tmp_path).start(config=config, scheduler_args=["--plugin=slow.py"]) as cluster:
        pid = cluster.daemons["scheduler"].pid

        def heard():
            lines = (tmp_path / "heard").read_text().splitlines() if (tmp_path / "heard").exists() else []
            return [line.partition(" ")[2] for line in lines if line.startswith(f"{pid} ")]

        path = cluster.request(Record("start")).path
        first, held = cluster.submit("sleep", "999", held=True), cluster.submit("true", held=True)
        cluster.request(Control("release", (first,)))
        wait_until(lambda: "dispatch" in heard())
        cluster.cancel(held)
        cluster.request(GetStatus())  # by now the controller has sent that on
        time.sleep(0.5)  # the least that it waits, though the two daemons' clocks may differ a little
        (tmp_path / "go").touch()
        cluster.request(Why(first))
        cluster.kill("scheduler", signal.SIGTERM)
        assert heard() == ["dispatch", f"{held} cancelled", "fini"]
    sessions = [entry for entry in Recording(path).entries() if isinstance(entry, Session)]
    (late,) = (each for each in sessions if any(getattr(one, "job_id", 0) == held for one in each.events))
    assert late.summary.response_ns >= 0.29e9 + late.summary.duration_ns
