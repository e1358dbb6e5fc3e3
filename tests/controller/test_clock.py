"""Steps of the time of day leave usage, lengths and relative times right."""

import json
import re
import time
from pathlib import Path

import pytest

from tests.cluster import LiveCluster
from tests.waiting import wait_until
from xce.controller import timekeeping
from xce.text.units import DAY_NS, HOUR_NS, SECOND_NS
from xce.wire.administration import Record

YEAR_NS = 365 * DAY_NS
FAIR_SHARE = '[scheduler]\njob_pick_plugin = "builtin_fairshare"\n'
# Every daemon and command adds to the time of day the number that a link points at.
BENT_CLOCK = """
import os, time
real_ns = time.time_ns
time.time_ns = lambda: real_ns() + int(os.readlink({link!r}))
time.time = lambda: time.time_ns() / 1e9
"""


class Site:
    def __init__(self, cluster):
        self.cluster = cluster
        self.set_clock(0)
        cluster.start(slots=3, config=FAIR_SHARE)
        cluster.request(Record("start", "steps.replay"))

    def set_clock(self, step_ns):
        (self.cluster.folder / "next").symlink_to(str(step_ns))
        (self.cluster.folder / "next").replace(self.cluster.folder / "step")

    def logged(self, text, times=1):
        wait_until(lambda: self.cluster.log("controller").count(text) >= times)

    def usage_s(self):
        """Stop recording, verify each file, and return what fair share has charged by the end."""
        path = self.cluster.request(Record("stop")).path
        for each in Path(path).parent.glob("*.replay"):
            self.cluster.run("xcesched", "--sim", each, "--sim-verify")
        shown = self.cluster.run(
            "xcesched", "--sim", path, "--interactive", input="goto end\ninfo picker\n"
        ).stdout
        return int(re.search(r"used (\d+) slot-seconds", shown)[1])


@pytest.fixture
def site(tmp_path, request):
    prelude = BENT_CLOCK.format(link=str(tmp_path / "step")) + getattr(request, "param", "")
    with LiveCluster(tmp_path, prelude=prelude) as cluster:
        yield Site(cluster)


def test_a_step_is_followed_after_ten_minutes():
    assert timekeeping.SETTLE_S == 600


@pytest.mark.parametrize("step_ns", [YEAR_NS, -HOUR_NS])
def test_a_step_that_does_not_last_changes_nothing(site, step_ns):
    cluster, began_ns = site.cluster, time.time_ns()
    job, _ = cluster.start_waiting()
    before = cluster.run("xce", "submit", "--parsable", "--begin=+1h", "true").stdout
    site.set_clock(step_ns)
    site.logged("the time of day has moved")
    during = cluster.run("xce", "submit", "--parsable", "--begin=+1h", "true").stdout
    cluster.restart("controller")
    cluster.wait_ready()
    short = cluster.wait(cluster.submit("true"))
    assert re.search(r"running +1 +\d+s ", cluster.run("xce", "jobs", job).stdout)
    site.set_clock(0)
    wait_until(lambda: cluster.job(job).elapsed_ns > 4 * SECOND_NS)
    (cluster.folder / "go").touch()
    ended = cluster.wait(job)

    assert began_ns < ended.start_ns < short.start_ns < short.end_ns < ended.end_ns < time.time_ns()
    for delayed in json.loads(cluster.run("xce", "jobs", "--json", before, during).stdout):
        assert (delayed["state"], round(delayed["begin"] - delayed["submit"])) == ("pending", 3600)
    assert site.usage_s() == pytest.approx(ended.elapsed_ns / SECOND_NS, abs=2.5)


@pytest.mark.parametrize("site", ["import xce.controller.timekeeping as t; t.SETTLE_S = 3"], indirect=True)
@pytest.mark.parametrize("step_ns", [YEAR_NS, -HOUR_NS])
def test_a_step_that_lasts_is_followed_and_changes_no_length(site, step_ns):
    cluster, began = site.cluster, time.monotonic()
    job, _ = cluster.start_waiting()
    delayed = cluster.submit("true", delay_ns=HOUR_NS // 2)
    site.set_clock(step_ns)
    site.logged("moving the cluster's clock")
    site.logged("is active", 2)
    cluster.restart("controller")
    cluster.wait_ready()
    wait_until(lambda: cluster.job(job).elapsed_ns > 8.5 * SECOND_NS)  # its host began to count later
    earliest_ns = time.time_ns() + step_ns
    (cluster.folder / "go").touch()
    ended = cluster.wait(job)

    assert 8 < ended.elapsed_ns / SECOND_NS < time.monotonic() - began
    assert earliest_ns - 3 * SECOND_NS < ended.end_ns < time.time_ns() + step_ns + SECOND_NS
    waiting = cluster.job(delayed)
    assert waiting.state == "pending"
    assert ended.start_ns < waiting.submit_ns == waiting.begin_ns - HOUR_NS // 2 < ended.end_ns
    assert site.usage_s() == pytest.approx(ended.elapsed_ns / SECOND_NS, abs=2.5)
