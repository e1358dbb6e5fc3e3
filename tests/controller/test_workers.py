"""A job starts at most once, whichever end goes away."""

from contextlib import closing

import pytest

from tests.controller.stage import LAUNCH, open_database, refusal
from tests.waiting import wait_until
from xce.controller import workers
from xce.core.model.events import HostClose, HostLoss, JobRusage, JobStateChange
from xce.core.model.specs import HostGrant, HostSpec, JobState
from xce.errors import XceError
from xce.wire.administration import SetHost
from xce.wire.messages import WORKER
from xce.wire.requests import ListHosts
from xce.wire.working import Join, Sample, Start, Stop, Usage


def test_a_job_that_its_worker_holds_is_not_sent_again_after_a_restart(stored):
    worker, scheduler = stored.worker(), stored.scheduler()
    job_id = stored.run(scheduler, worker)
    stored.restart()
    assert (stored.host().state, stored.host().used["slots"]) == ("unreachable", 1)
    worker = stored.worker(attempts=[(job_id, 1)])
    worker.end(job_id, JobState.FAILED, exit_code=3)
    assert (stored.job(job_id).state, stored.job(job_id).exit_code) == ("failed", 3)


def test_a_start_that_never_arrived_is_sent_again_to_the_same_worker(stored):
    worker, scheduler = stored.worker(), stored.scheduler()
    job_id = stored.run(scheduler, worker)
    stored.restart()
    start = stored.worker().expect(Start)
    assert (start.launch, start.tasks[0].job_id, start.tasks[0].attempt) == (LAUNCH, job_id, 1)


def test_a_new_incarnation_loses_the_old_ones_jobs_and_only_rerunnable_ones_wait_again(stage):
    worker, scheduler = stage.worker(), stage.scheduler()
    once, rerunnable = stage.run(scheduler, worker), stage.run(scheduler, worker, rerunnable=True)
    worker.close()
    stage.worker(incarnation="second").hears_nothing()
    assert [job.state for job in stage.jobs(once, rerunnable)] == ["lost", "pending"]
    assert "came back without it" in stage.job(rerunnable).history[0][1]


def test_a_cancellation_waits_for_a_worker_that_is_away(stage):
    worker, scheduler = stage.worker(), stage.scheduler()
    held, unsent = stage.run(scheduler, worker), stage.run(scheduler, worker)
    worker.close()
    scheduler.until(HostClose, closed=True)
    stage.control("cancel", held, unsent)
    worker = stage.worker(attempts=[(held, 1)])
    assert worker.expect(Stop).attempts == ((held, 1),)
    assert [job.state for job in stage.jobs(held, unsent)] == ["running", "cancelled"]


def test_a_lost_host_takes_no_job_until_its_leftovers_are_gone(stages):
    stage = stages(timeout_s=0.05).start()
    worker, scheduler = stage.worker(), stage.scheduler()
    job_id = stage.run(scheduler, worker)
    worker.close()
    scheduler.until(HostLoss)
    scheduler.until(JobStateChange, job_id=job_id, state="lost")
    worker = stage.worker(attempts=[(job_id, 1)])
    assert worker.expect(Stop).attempts == ((job_id, 1),)
    assert stage.host().state == "draining"
    worker.end(job_id, JobState.CANCELLED)
    scheduler.until(HostClose, closed=False)
    assert stage.job(job_id).state == "lost"


def test_a_result_that_comes_after_its_host_was_declared_lost_is_taken(stored):
    worker, scheduler = stored.worker(), stored.scheduler()
    ids = stored.run(scheduler, worker), stored.run(scheduler, worker, rerunnable=True)
    with pytest.raises(XceError, match="still has a worker"):
        stored.request(SetHost("lost", ("a",)))
    worker.close()
    wait_until(lambda: stored.host().state == "unreachable")
    stored.request(SetHost("lost", ("a",)))
    assert [job.state for job in stored.jobs(*ids)] == ["lost", "pending"]
    stored.restart()
    impostor, worker = stored.worker("b"), stored.worker()
    impostor.end(ids[0], JobState.FAILED)
    worker.end(ids[0])
    worker.end(ids[1], JobState.FAILED, exit_code=3)
    assert [(job.state, job.exit_code, job.hosts) for job in stored.jobs(*ids)] == [
        ("done", 0, "a"),
        ("failed", 3, "a"),
    ]
    with closing(open_database(stored.store).connect()) as connection:
        rows = connection.execute("SELECT job_id, outcome FROM attempts ORDER BY job_id")
    assert list(map(tuple, rows)) == [(ids[0], "done"), (ids[1], "failed")]


@pytest.mark.parametrize("tasks", [1, 2])
def test_an_array_has_not_failed_if_its_lost_task_succeeded_after_all(stage, tasks):
    worker, scheduler = stage.worker(), stage.scheduler()
    array = stage.submit(indices=tuple(range(tasks)))
    stage.begin(scheduler, worker, array + 1)
    worker.close()
    wait_until(lambda: stage.host().state == "unreachable")
    stage.request(SetHost("lost", ("a",)))
    worker = stage.worker()
    worker.end(array + 1)
    if tasks == 2:
        assert scheduler.until(JobStateChange, job_id=array).state is JobState.PENDING
        stage.begin(scheduler, worker, array + 2)
        worker.end(array + 2)
    assert stage.job(stage.submit(after=(array,))).state == "pending"


def test_a_job_that_loses_its_second_host_is_stopped_on_its_first(stages):
    stage = stages(timeout_s=0.05).start()
    first, second, scheduler = stage.worker("a"), stage.worker("b"), stage.scheduler()
    job_id = stage.run(scheduler, first, HostGrant("a", 1), HostGrant("b", 1), slots=2)
    second.close()
    first.expect(Stop)
    assert stage.job(job_id).state == "running"
    first.end(job_id, JobState.CANCELLED)
    assert (stage.job(job_id).state, stage.job(job_id).reason) == ("lost", "the host b was lost")


def test_a_worker_reports_only_on_its_own_jobs(stage):
    own, other, scheduler = stage.worker("a"), stage.worker("b"), stage.scheduler()
    job_id = stage.run(scheduler, own)
    other.send(Usage((Sample(job_id, 1, 999, 999),)))
    other.end(job_id)
    own.send(Usage((Sample(job_id, 1, 5, 7),)))
    assert scheduler.until(JobRusage) == JobRusage(job_id, 5, 7)
    job = stage.job(job_id)
    assert (job.state, job.cpu_ns, job.mem_mib) == ("running", 5, 7)


def test_a_second_worker_cannot_take_the_name_of_a_live_one(stage, monkeypatch):
    first = stage.worker()
    monkeypatch.setattr(workers, "SILENCE_S", -2)
    second = stage.puppet(WORKER)
    second.send(Join(HostSpec("a", 1), "second"))
    assert "another worker" in refusal(second)
    first.hears_nothing()


@pytest.mark.parametrize(
    "spec",
    [
        HostSpec("a,b", 1),
        HostSpec("a", 0),
        HostSpec("a", 1, {"mem": -1}),
        HostSpec("a", 1, {}, {"x": "y" * 70_000}),
    ],
)
def test_a_senseless_host_is_refused(stage, spec):
    worker = stage.puppet(WORKER)
    worker.send(Join(spec, "first"))
    refusal(worker)
    assert stage.request(ListHosts()).hosts == ()


def test_a_closed_host_stays_closed_and_can_be_removed_once_its_worker_is_gone(stored):
    stored.worker()
    stored.request(SetHost("close", ("a",), "bad disk"))
    stored.restart()
    worker = stored.worker()
    assert (stored.host().state, stored.host().note) == ("closed", "bad disk")
    with pytest.raises(XceError, match="still has a worker"):
        stored.request(SetHost("remove", ("a",)))
    worker.close()
    wait_until(lambda: stored.host().state == "unreachable")
    stored.request(SetHost("remove", ("a",)))
    stored.restart()
    assert stored.request(ListHosts()).hosts == ()
