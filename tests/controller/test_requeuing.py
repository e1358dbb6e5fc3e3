"""What a requeue, a changed limit and a notification need of the store, and of workers that come and go."""

import pytest
from msgspec.structs import replace

from tests.cluster import LiveCluster
from tests.controller.stage import LAUNCH
from tests.waiting import wait_until
from xce.controller import notifying
from xce.controller.store.lookups import find_launch
from xce.core.model.config import Config, QueueConfig
from xce.core.model.decisions import Preempt, PreemptVictim
from xce.core.model.events import JobsPush, LimitChange
from xce.core.model.specs import JobState
from xce.text.units import HOUR_NS
from xce.wire.requests import Modify, Requeue
from xce.wire.working import Ended, Result, Retime, Start, Stop


def kept(stage, job_id):
    connection = stage.server._options.database.connect()
    try:
        return find_launch(connection, job_id)
    finally:
        connection.close()


def test_a_failed_job_is_requeued_with_its_launch_across_restarts(stored):
    worker, scheduler = stored.worker(), stored.scheduler()
    failed, done = stored.run(scheduler, worker), stored.run(scheduler, worker)
    worker.end(failed, JobState.FAILED, exit_code=2)
    worker.end(done)
    assert (kept(stored, failed), kept(stored, done)) == (LAUNCH, None)
    stored.restart()
    changed = stored.request(Requeue((failed, done)))
    assert changed.count == 1 and f"job {done} has no failure" in changed.notes[0]
    stored.restart()
    worker, scheduler = stored.worker(), stored.scheduler()
    (push,) = (event for event in scheduler.history if isinstance(event, JobsPush))
    assert [(job.id, job.attempt) for job in push.jobs] == [(failed, 1)]
    stored.catch_events(scheduler)
    scheduler.dispatch(failed, attempt=2)
    start = worker.expect(Start)
    assert (start.launch, start.tasks[0].earlier_runs) == (LAUNCH, 1)


def test_a_launch_is_forgotten_a_week_after_the_failure(stage, monkeypatch):
    worker, scheduler = stage.worker(), stage.scheduler()
    failed, today = stage.run(scheduler, worker), stage.cluster.jobs.today()
    worker.end(failed, JobState.FAILED, exit_code=2)
    monkeypatch.setattr("xce.controller.jobs.Jobs.today", lambda _: today + 10)
    stage.restart()
    assert "kept for 7 days" in stage.request(Requeue((failed,))).notes[0]
    wait_until(lambda: kept(stage, failed) is None)


def test_a_new_limit_and_a_victims_grace_reach_a_worker_again_when_it_rejoins(stage):
    worker, scheduler = stage.worker(), stage.scheduler()
    job, urgent = stage.run(scheduler, worker, warning_signal=10, warning_ns=1), stage.submit()
    stage.request(Modify((job,), limit_ns=HOUR_NS))
    assert scheduler.until(LimitChange) == LimitChange(job, HOUR_NS)
    assert 0 < worker.expect(Retime).left_ns < HOUR_NS
    worker = stage.worker(attempts=[(job, 1)])
    assert 0 < worker.expect(Retime).left_ns < HOUR_NS
    stage.catch_events(scheduler)
    scheduler.decide(Preempt(urgent, (PreemptVictim(job, 1, "a", grace_ns=7, rule="qos"),)))
    assert worker.expect(Stop) == Stop(((job, 1),), warn=True, grace_ns=7)
    stage.restart()
    worker = stage.worker(attempts=[(job, 1)])
    assert worker.expect(Stop) == Stop(((job, 1),), warn=True, grace_ns=7)
    stage.control("cancel", job)
    assert not worker.expect(Stop).warn


@pytest.mark.parametrize(("hours", "hours_next_time"), [(2, 2), (3, 1)])
def test_a_limit_past_the_queues_is_for_one_run_so_the_job_can_start_again(tmp_path, hours, hours_next_time):
    with LiveCluster(tmp_path).start(config='[queues.normal]\nmax_time = "2h"') as cluster:
        job, _ = cluster.start_waiting(limit_ns=HOUR_NS)
        cluster.request(Modify((job,), limit_ns=hours * HOUR_NS))
        assert cluster.job(job).limit_ns == hours * HOUR_NS
        cluster.request(Requeue((job,)))
        wait_until(lambda: cluster.job(job).attempt == 2)
        assert cluster.job(job).limit_ns == hours_next_time * HOUR_NS


def test_notifications_wait_through_a_restart_and_run_a_few_at_a_time(stored):
    ids = [stored.submit(launch=replace(LAUNCH, notify=b"mail me")) for _ in range(notifying.AT_ONCE + 1)]
    stored.control("cancel", *ids)
    stored.restart()
    worker = stored.worker()
    starts = [worker.expect(Start) for _ in range(notifying.AT_ONCE)]
    assert {start.launch.argv for start in starts} == {(b"/bin/sh", b"-c", b"mail me")}
    worker.hears_nothing()
    (task,) = starts[0].tasks
    worker.send(Ended((Result(task.job_id, task.attempt, JobState.DONE, 0),)))
    starts += [message for _ in range(2) if isinstance(message := worker.receive(), Start)]
    assert sorted(start.tasks[0].job_id for start in starts) == ids


def test_a_notification_runs_only_on_a_host_that_its_job_could_have_used(stage):
    stage.cluster.config = Config(queues=(QueueConfig("normal"), QueueConfig("private", hosts=("b",))))
    stage.cluster.admission.configure(stage.cluster.config)
    outsider, launch = stage.worker("a"), replace(LAUNCH, notify=b"mail me")
    private, normal = (stage.submit(launch=launch, queue=queue) for queue in ("private", "normal"))
    stage.control("cancel", private)
    stage.control("cancel", normal)
    assert outsider.started()[0][0] == normal
    assert stage.worker("b").started()[0][0] == private
