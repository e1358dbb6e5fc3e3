"""Reports of usage, on each kind of store."""

import random
import threading
import time
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from tests.controller.stage import open_database
from xce.client.values import past_ns
from xce.config.cluster import parse_cluster
from xce.controller.records import Job, Run, Submission
from xce.controller.store.attempts import SUMMED, Attempt, add_up
from xce.core.model.specs import HostGrant, JobRequest
from xce.errors import InputError
from xce.text.times import epoch_ns
from xce.text.units import DAY_NS, HOUR_NS, SECOND_NS
from xce.wire.administration import GetUsage, Use
from xce.wire.requests import ListJobs

BEGIN_NS = 20_000 * DAY_NS


def attempt(job_id, start_ns, end_ns, user="ann", project="", grant=None, limit_ns=0, **used):
    job = Job(job_id, job_id, 0, JobRequest(queue="normal", project=project), attempt=1)
    run = Run(start_ns, limit_ns, (grant or HostGrant("a", 1),), "", **used)
    return Attempt.of(job, Submission(job_id, 0, user, start_ns - HOUR_NS, (), (), 0), run, "done", end_ns, 0)


def store(stage, rows):
    with closing(open_database(stage.store).connect()) as connection:
        connection.insert("attempts", rows)


def at(hours):
    return BEGIN_NS + hours * HOUR_NS


def test_attempts_are_clipped_to_the_period(stored):
    half_a_card = HostGrant("a", 4, 2048, (0,), gpu_part=500)
    long = attempt(1, at(0), at(100), grant=half_a_card, cpu_ns=100 * HOUR_NS, mem_mib=1024)
    short = attempt(2, at(31), at(33), "bob", limit_ns=8 * HOUR_NS, cpu_ns=2 * HOUR_NS)
    store(stored, [long, short, attempt(3, at(0), at(30), "cat"), attempt(4, at(40), at(41), "cat")])
    report = stored.request(GetUsage(at(30), at(40), "user"))
    assert report.rows == (
        Use("ann", 0, None, 40, 5, 20, 0.25, 0.5, None),
        Use("bob", 1, 3600, 2, 0, 0, 1, None, 0.25),
    )
    assert (report.total.slot_hours, report.total.jobs) == (42, 1)
    assert [use.name for use in stored.request(GetUsage(at(30), at(40), "queue", "bob")).rows] == ["normal"]


def test_any_period_adds_up_as_clipping_every_row_would(stored):
    draw = random.Random(1)
    starts = [draw.randrange(0, 200, 2) for _ in range(300)]
    rows = [
        attempt(number, at(start), at(start + draw.choice([0, 2, 6, 24, 90])), limit_ns=DAY_NS)
        for number, start in enumerate(starts)
    ]
    store(stored, rows)
    with closing(open_database(stored.store).connect()) as connection:
        for _ in range(40):
            since_ns, until_ns = map(at, sorted(draw.sample(range(0, 200, 4), 2)))
            [totals] = add_up(connection, since_ns, until_ns, rows[:5]).values()  # five have just ended
            expected = map(sum, zip(*(row.within(since_ns, until_ns) for row in rows), strict=True))
            assert totals == pytest.approx(list(expected))
        [whole] = add_up(connection, 0, at(1000), []).values()
    assert whole == [sum(getattr(row, name) for row in rows) for name in SUMMED]


def test_a_project_includes_its_subtree(stage):
    tree = (
        "[projects.science]\n[projects.physics]\nparent = 'science'\n[projects.biology]\nparent = 'science'"
    )
    stage.cluster.config = parse_cluster(tree, "test").config
    names = ["physics", "biology", "biology", "invented", ""]
    store(stage, [attempt(number, at(0), at(1), name[:1], name) for number, name in enumerate(names)])
    report = stage.request(GetUsage(at(0), at(2), "project"))
    assert [(use.name, use.parent, use.slot_hours) for use in report.rows] == [
        ("science", "", 3),
        ("biology", "science", 2),
        ("physics", "science", 1),
        ("", "", 1),
        ("invented", "", 1),
    ]
    assert report.total.slot_hours == 5
    assert [use.name for use in stage.request(GetUsage(at(0), at(2), "user", project="science")).rows] == [
        "b",
        "p",
    ]


def test_a_running_job_counts_until_now(stage):
    job = stage.job(stage.run(stage.scheduler(), stage.worker()))
    report = stage.request(GetUsage(job.submit_ns, 0, "user"))
    [use] = report.rows
    assert (use.name, use.jobs, use.time_efficiency) == (job.user, 1, None)
    assert use.slot_hours == pytest.approx((report.until_ns - job.start_ns) / HOUR_NS)


def test_a_period_must_have_begun(stage):
    with pytest.raises(InputError, match="must begin in the past"):
        stage.request(GetUsage(time.time_ns() + DAY_NS, 0, "user"))


def test_jobs_are_chosen_by_name_and_by_when_they_were_submitted(stored):
    first = stored.submit(name="fit")
    array = stored.submit(name="fit?", indices=(0, 1))
    last = stored.submit(name="fit")
    stored.control("cancel", first)

    def found(*ids, **fields):
        return [job.id for job in stored.request(ListJobs(ids, **fields)).jobs]

    middle_ns = stored.job(array + 1).submit_ns
    assert found(name="fit") == [last]
    assert found(name="fit", since_ns=1) == [first, last]
    assert found(since_ns=middle_ns) == [array + 1, array + 2, last]
    assert found(until_ns=middle_ns) == [first]
    assert found(first, array, since_ns=middle_ns, until_ns=middle_ns + 1) == [array + 1, array + 2]
    assert found(first, since_ns=middle_ns) == found(name="fi", since_ns=1) == []


@pytest.mark.parametrize("moment", ["36h", "-1d12h", "1.5 days ago", "now-36h", timedelta(hours=36)])
def test_a_duration_means_so_long_ago(moment):
    before_ns = time.time_ns()
    assert before_ns <= past_ns(moment) + 36 * HOUR_NS <= time.time_ns()


def test_other_ways_to_write_a_past_time():
    assert past_ns("2024-05") == past_ns("2024-05-01T00:00") == epoch_ns(datetime(2024, 5, 1))
    assert past_ns(1_700_000_000) == 1_700_000_000 * SECOND_NS
    assert time.time_ns() - 26 * HOUR_NS < past_ns("18:00") <= time.time_ns()
    assert past_ns("yesterday") < past_ns("today") <= time.time_ns()
    with pytest.raises(InputError, match="write it as 7d"):
        past_ns("05/17/2024")


def test_a_long_report_holds_up_no_listing(stored, monkeypatch):
    begun, listed = threading.Event(), threading.Event()
    monkeypatch.setattr("xce.controller.usage.add_up", lambda *_: (begun.set(), listed.wait(), {})[-1])
    job = stored.submit()
    stored.puppet().send(GetUsage(0, 0, "user"))
    try:
        assert begun.wait(60) and stored.job(job).state == "pending"
    finally:
        listed.set()
