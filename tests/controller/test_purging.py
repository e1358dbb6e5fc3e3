"""Purging old jobs, and what is said about them afterwards."""

import time
from contextlib import closing

import pytest

from tests.cluster import LiveCluster, clean_environment, run_command
from tests.controller.stage import LAUNCH, open_database
from tests.manual import blocks, run_page
from tests.waiting import wait_until
from xce.controller import journal, purging
from xce.controller.store.connection import StoreError
from xce.controller.store.state import commit
from xce.core.model.events import JobStateChange
from xce.core.model.specs import JobState
from xce.errors import InputError, XceError
from xce.text.units import HOUR_NS
from xce.wire.administration import Purge, PurgeResult
from xce.wire.messages import Refusal
from xce.wire.requests import ListJobs, ReadLog, Submit, Wait, Why


@pytest.fixture
def any_age(monkeypatch):
    monkeypatch.setattr(purging, "MIN_AGE_NS", 0)


def listed(stage):
    return [job.id for job in stage.jobs(states=tuple(JobState))]


def column(location, sql):
    with closing(open_database(location).connect()) as connection:
        return sorted(value for (value,) in connection.execute(sql))


def cancelled(stage, **fields):
    job_id = stage.submit(**fields)
    stage.control("cancel", job_id)
    return job_id


def test_only_what_ended_long_enough_ago_goes(stored, any_age, monkeypatch):
    worker, scheduler = stored.worker(), stored.scheduler()
    old, late = stored.run(scheduler, worker), stored.run(scheduler, worker)
    worker.end(old)
    running, pending = stored.run(scheduler, worker), stored.submit()
    old_array, mixed = cancelled(stored, indices=(1, 2)), stored.submit(indices=(1, 2))
    stored.control("cancel", mixed + 1)
    later_ns = time.time_ns() + 2 * HOUR_NS
    monkeypatch.setattr(stored.cluster.jobs, "now_ns", lambda: later_ns)
    worker.end(late)
    stored.control("cancel", mixed + 2)
    everything = listed(stored)
    assert stored.request(Purge(HOUR_NS, dry_run=True)) == PurgeResult(3, 0)
    assert listed(stored) == everything and old_array + 1 in everything
    assert stored.request(Purge(HOUR_NS)) == PurgeResult(3, 0)
    assert listed(stored) == [late, running, pending, mixed + 1, mixed + 2]
    assert column(stored.store, "SELECT id FROM submissions") == [late, running, pending, mixed]
    assert column(stored.store, "SELECT job_id FROM attempts") == [late]


def test_no_id_is_used_again(stored, any_age):
    array = cancelled(stored, indices=(1, 2))
    stored.request(Purge(0))
    stored.restart()
    assert listed(stored) == []
    assert stored.submit() == array + 3


def test_what_an_unfinished_job_depends_on_stays(stored, any_age):
    worker, scheduler = stored.worker(), stored.scheduler()
    parent, array, other = stored.run(scheduler, worker), stored.submit(indices=(1, 2)), stored.submit()
    child = stored.submit(after=(parent,), after_any=(array + 2,), held=True)
    worker.end(parent)
    stored.control("cancel", array, other)
    assert stored.request(Purge(0)) == PurgeResult(1, 3)
    stored.restart()
    assert JobStateChange(parent, JobState.DONE) in stored.scheduler().history
    stored.control("cancel", child)
    assert stored.request(Purge(0)) == PurgeResult(4, 0)


def test_a_purged_job_is_said_to_be_so(stored, any_age):
    job, array, kept = cancelled(stored), cancelled(stored, indices=(1, 2)), stored.submit()
    stored.request(Purge(0))
    for gone in (job, array, array + 1):
        for request in (
            ListJobs((kept, gone)),
            Wait((kept, gone)),
            ReadLog(gone),
            Why(gone),
            Submit(b"12345678", LAUNCH, after=(gone,)),
        ):
            with pytest.raises(XceError, match=f"job {gone} has ended, and an admin has purged its record"):
                stored.request(request)
    follower = stored.submit(after_any=(job, array))
    assert (follower, stored.cluster.jobs.submissions[follower].after_any) == (kept + 1, ())
    changed = stored.control("cancel", job, kept)
    assert changed.count == 1 and "already ended" in changed.notes[0]


def test_a_wait_does_not_overlook_a_failure_that_is_purged_meanwhile(stored, any_age):
    failed, pending, waiter = cancelled(stored), stored.submit(), stored.puppet()
    waiter.send(Wait((failed, pending)))
    wait_until(lambda: stored.cluster.jobs._endings)
    stored.request(Purge(0))
    stored.control("cancel", pending)
    assert f"job {failed} has ended, and an admin has purged" in waiter.expect(Refusal).message


def test_a_submission_that_may_still_be_repeated_cannot_be_purged(stage):
    request = Submit(b"12345678", LAUNCH)
    stage.control("cancel", job := stage.request(request).id)
    with pytest.raises(InputError, match="at least 1h"):
        stage.request(Purge(HOUR_NS - 1))
    assert stage.request(Purge(HOUR_NS)) == PurgeResult(0, 0)
    assert stage.request(request).id == job


def test_a_large_purge_goes_in_slices_and_survives_being_cut_short(stored, any_age, monkeypatch):
    cancelled(stored, indices=tuple(range(2_000)))
    stored.control("cancel", *(stored.submit() for _ in range(520)))
    sizes = []

    def commit_or_fail_once(connection, term, batch):
        if batch.purged:
            sizes.append(len(batch.purged))
            if len(sizes) == 3:
                raise StoreError("the connection broke")
        return commit(connection, term, batch)

    monkeypatch.setattr(journal, "commit", commit_or_fail_once)
    assert stored.request(Purge(0)).jobs == 1_520  # the client repeats it, and this is what was left
    assert stored.link.route.welcome.epoch == 2
    assert max(sizes) <= 2 * purging.IDS_A_COMMIT
    assert listed(stored) == column(stored.store, "SELECT id FROM submissions") == []


def test_the_command_needs_a_unit(tmp_path):
    command = ("xceadmin", "store", "purge", "--older-than", "9000")
    done = run_command(*command, env=clean_environment(tmp_path), check=False)
    assert (done.returncode, "as in 90d" in done.stderr) == (2, True)


def test_the_manuals_page_works(tmp_path):
    with LiveCluster(tmp_path).start() as cluster:
        cluster.wait(cluster.submit("true"))
        printed = run_page("docs/store.md", tmp_path, cluster.env)
        assert "Would purge 0 jobs that ended over 90d ago.\nPurged 0 jobs" in printed
        [report] = blocks("docs/store.md", "sql")
        with closing(open_database(cluster.directory.database).connect()) as connection:
            assert [row[:2] for row in connection.execute(report)] == [(cluster.job(1).user, 1)]
