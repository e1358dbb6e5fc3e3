"""Estimates of run times, a second order for backfill, and keys for hosts."""

import runpy

import pytest

from tests.cluster import LiveCluster
from tests.core.bench import URGENT_PREEMPTS, Bench, ended, host, job
from tests.manual import ROOT
from xce.analysis import load_workload, simulate
from xce.core import queries
from xce.core.model.config import Reservation
from xce.core.model.reasons import Cause
from xce.core.model.specs import JobState
from xce.errors import PickerError
from xce.pickers import KeyPicker
from xce.testing import check_picker
from xce.text.units import SECOND_NS
from xce.wire.administration import Record

COOLEST = ROOT / "examples/coolest.py"
Coolest = runpy.run_path(str(COOLEST))["Coolest"]


class Tenth(KeyPicker):
    def estimate(self, job):
        return job.limit_ns // 10 if job.user == "quick" else job.limit_ns


def test_backfill_plans_with_an_estimate_until_it_is_overrun_and_the_limit_still_ends_the_job():
    bench = Bench(host("a", 3), backfill="easy", picker=Tenth)
    bench.go(job(1, limit=100), job(2, 3, limit=10))
    (dispatch,) = bench.go(job(3, limit=500, user="quick"))
    assert (dispatch.job_id, dispatch.limit_ns) == (3, 500 * SECOND_NS)
    assert bench.started(job(4, limit=200), at=49) == []
    assert queries.reservations(bench.core)[0].start_ns == 100 * SECOND_NS
    assert bench.started(at=50) == [4]
    assert queries.reservations(bench.core)[0].start_ns == 500 * SECOND_NS


def test_no_estimate_lets_a_job_run_into_maintenance():
    maintenance = Reservation("works", start_ns=100 * SECOND_NS, end_ns=200 * SECOND_NS)
    bench = Bench(host("a", 1), backfill="easy", picker=Tenth, reservations=(maintenance,))
    assert bench.started(job(1, limit=500, user="quick")) == []


def test_easypp_keeps_the_first_blocked_jobs_place_and_backfills_the_shortest_first():
    bench = Bench(host("a", 2), backfill="easy", job_pick_plugin="builtin_easypp")
    bench.go(job(1, user="ada"), job(2, user="ada"))
    bench.go(ended(1), at=10)
    bench.go(ended(2), job(3, limit=100), at=30)
    assert bench.started(job(4, 2, limit=99), job(5, limit=21), job(6, limit=999, user="ada")) == [6]
    assert [held.job_id for held in queries.reservations(bench.core)] == [4]


def test_easypp_learns_nothing_from_a_preemptor_that_never_started():
    bench = Bench(host("a", 1), backfill="easy", queues=URGENT_PREEMPTS, job_pick_plugin="builtin_easypp")
    bench.go(job(1, user="ada"))
    bench.go(job(2, queue="urgent", user="bob"), at=1)
    assert bench.reason(2).cause is Cause.PREEMPTING
    bench.go(ended(2, JobState.CANCELLED), ended(1), at=3)
    assert list(bench.core.pickers.all[0].picker.runs) == ["ada"]


def test_easypp_gives_the_published_slowdown(shared):
    """The simulator of Gaussier et al. gives 62.9 with these rules, and 92.6 for EASY."""
    result = simulate(load_workload(shared / "traces/KTH-SP2-1996-2.1-cln.swf.gz"), picker="builtin_easypp")
    assert result.metrics.mean_bounded_slowdown == pytest.approx(62.9, abs=0.2)


def test_a_picker_chooses_among_hosts_after_the_jobs_own_order():
    hosts = [
        host(name, 2, {"watts": watts}) for name, watts in (("a", 300), ("b", 100), ("c", 200), ("d", 100))
    ]
    bench = Bench(*hosts, picker=Coolest)
    assert bench.placed(job(1)) == {"b": 1}
    assert bench.placed(job(2, 4, resreq="span[any]")) == {"b": 1, "d": 2, "c": 1}
    assert bench.placed(job(3, resreq="order[watts]")) == {"a": 1}


def test_a_job_may_order_hosts_by_an_attribute_but_not_by_an_unknown_name():
    bench = Bench(host("a", 1, {"watts": 300}), host("b", 1, {"watts": 100}))
    assert bench.placed(job(1, resreq="order[-watts]")) == {"b": 1}
    assert "order[nosuch] names no resource" in queries.obstacle(bench.core, job(2, resreq="order[nosuch]"))


class Guesses(KeyPicker):
    def estimate(self, job):
        return job.limit_ns / 2


class Rotates(KeyPicker):
    turn = 0

    def host_key(self, request, host, free):
        self.turn += 1
        return self.turn * 7 % 5


class Forgets(Coolest):
    def restore_state(self, data):
        pass


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (Guesses, "picker Guesses must return whole nanoseconds from estimate"),
        (Rotates, r"differs in session \d+:\n  at first  \w+ job .*\n  restored  \w+"),
        (Forgets, r"the saved state of coolest, from byte 0\n  at first  b'.*\n  restored  b'"),
    ],
)
def test_bad_advice_is_caught_and_shown(definition, message):
    with pytest.raises(PickerError, match=message):
        check_picker(definition)


def test_good_advice_keeps_the_contract():
    check_picker(Coolest, seeds=1)


def test_a_live_cluster_that_takes_all_the_advice_verifies(tmp_path):
    config = '[scheduler]\njob_pick_plugin = "coolest"\nrecord_snapshot_interval = 10\n'
    plugin = f"--plugin={COOLEST}"
    with LiveCluster(tmp_path).start(workers=0, config=config, scheduler_args=[plugin]) as cluster:
        for name, watts in (("hot", 300), ("mild", 100)):
            cluster.start_worker(name, "--slots=2", f"--attribute=watts={watts}")
        cluster.wait_ready(hosts=2)
        cluster.request(Record("start"))
        first = cluster.wait(cluster.submit("true"))
        jobs = [
            cluster.submit("sleep", f"0.{n % 3}", slots=1 + n % 2, limit_ns=99 * SECOND_NS) for n in range(12)
        ]
        cluster.wait(*jobs)
        path = cluster.request(Record("stop")).path
        assert "zero divergence" in cluster.run("xcesched", "--sim", path, "--sim-verify", plugin).stdout
    assert first.hosts == "mild"
