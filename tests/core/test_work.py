"""How much a session does, in counts: it must not grow with what waits or with a job's width."""

import pytest

from tests.core.bench import URGENT_PREEMPTS, Bench, ended, host, job
from xce.core.model.config import QueueConfig
from xce.core.model.decisions import Pend
from xce.core.model.reasons import Cause
from xce.core.model.specs import HostGrant
from xce.testing.validation import validate


def tries(bench, *happenings):
    before = bench.core.session.jobs_tried
    decisions = bench.go(*happenings)
    return bench.core.session.jobs_tried - before, decisions


@pytest.mark.parametrize("picker", ["builtin_fcfs", "builtin_fairshare"])
@pytest.mark.parametrize(("limit", "running"), [(0, 1), (9999, 1), (20, 50)])
def test_an_idle_session_tries_each_shape_once_however_many_users_wait(picker, limit, running):
    queues = (QueueConfig("q", max_slots_per_user=limit),)
    slots = 20 if running == 1 else 2000  # the hosts are full, or else every user is at the limit
    bench = Bench(host("a", slots), backfill="easy", job_pick_plugin=picker, queues=queues)
    bench.go(*(job(n + 1, 20, limit=99, user=f"u{n}") for n in range(running)))
    waiting = [job(100 + n, 1 + n // 50 % 20, limit=9, user=f"u{n % 50}") for n in range(2000)]
    assert len(bench.go(*waiting)) == (1000 if limit else 20)
    assert tries(bench) == (20, [])


def test_a_user_who_reaches_the_limit_is_told_so_in_that_session():
    bench = Bench(host("a", 4), queues=(QueueConfig("q", max_slots_per_user=3),))
    bench.go(job(1, 2), job(2, 3, user="ada"), job(3, held=True, user="bo"), job(4, 3, user="bo"))
    _, pend = bench.go(job(5, user="bo", priority=1))
    assert isinstance(pend, Pend)
    assert (pend.job_id, pend.reason.cause) == (4, Cause.USER_LIMIT)


@pytest.mark.parametrize("resreq", ["span[any]", "span[ptile=8]"])
def test_a_wide_job_is_a_few_values_that_read_as_one_for_each_host(resreq):
    bench = Bench(*(host(f"n{n:04}", 16) for n in range(1200)))
    each = 16 if resreq == "span[any]" else 8
    (dispatch,) = bench.go(job(1, 1100 * each + 3, resreq=resreq))
    expected = (*(HostGrant(f"n{n:04}", each) for n in range(1100)), HostGrant("n1100", 3))
    shares = dispatch.shares
    assert len(shares.runs) == 2
    assert shares == expected != shares[1:]
    assert (len(shares), shares[0], shares[-1], hash(shares)) == (
        1101,
        expected[0],
        expected[-1],
        hash(expected),
    )


def test_hosts_that_are_held_whole_have_no_record_of_their_own():
    bench = Bench(*(host(f"n{n}", 16) for n in range(1200)))
    bench.go(job(1, 1100 * 16 + 3, resreq="span[any]"))
    timeline = bench.core.ledger.timeline
    assert len(timeline.running[0].placement.parts) == 2
    assert sum(room.jobs for room in timeline.now.rooms) == 1


def test_a_job_that_no_preemption_can_help_waits_for_a_host_that_it_could_use():
    bench = Bench(host("a", 4, mem=8), host("b", 4), queues=URGENT_PREEMPTS)
    bench.go(job(1, queue="urgent", resreq="rusage[mem=8]"), job(2, 3), job(3, 4))
    assert len(bench.go(job(4, 2, queue="urgent", resreq="rusage[mem=1]"))) == 1
    ((_, floor),) = bench.core.ledger.floors
    floor.shortfall = -1  # any placement sets it
    assert bench.go(ended(3), job(5, 4))[0].job_id == 5
    assert floor.shortfall == -1
    assert bench.go(ended(1))[0].victims[0].job_id == 2


@pytest.mark.parametrize(
    ("index", "spoil"),
    [
        ("running spans", lambda ledger: ledger.timeline.running.reverse()),
        ("ready jobs", lambda ledger: setattr(ledger.jobs[3].job_class, "ready", 2)),
        ("user_limit", lambda ledger: setattr(ledger.jobs[1].job_class.limits[0].scope, "used", 0)),
        ("what is free", lambda ledger: ledger.timeline.now.listed.clear()),
        ("free slots", lambda ledger: setattr(ledger.timeline.points[0], "free_slots", 99)),
    ],
)
def test_validation_names_an_index_that_is_wrong(index, spoil):
    bench = Bench(host("a", 4), backfill="easy", queues=(QueueConfig("q", max_slots_per_user=9),))
    bench.go(job(1, limit=5), job(2, limit=6), job(3, 4, limit=1), job(4, limit=50))
    spoil(bench.core.ledger)
    with pytest.raises(AssertionError, match=index):
        validate(bench.core)
