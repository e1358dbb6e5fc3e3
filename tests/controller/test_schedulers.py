"""Bringing a scheduler up to date, spares, and questions passed on to the active one."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.waiting import wait_until
from xce.controller import feed, peers, schedulers
from xce.core.engine import Core
from xce.core.model.config import Config, QueueConfig
from xce.core.model.decisions import Cancel, Dispatch, Preempt, PreemptVictim
from xce.core.model.events import JobsPush, JobStateChange, QueueUpdate
from xce.core.model.snapshot import PickerState
from xce.core.model.specs import JobState
from xce.errors import InputError, XceError
from xce.plugins import load_registry
from xce.wire.administration import PushConfig, Record, RecordStatus, SetHost
from xce.wire.messages import Done, Refusal
from xce.wire.queries import Answer
from xce.wire.requests import Control, GetStatus, ListQueues
from xce.wire.scheduling import Checkpoint, Stalled
from xce.wire.working import Stop

STATUS = Record("status")


def first_decisions(events):
    core = Core(load_registry())
    core.push_events(events)
    decisions = list(core.go(1 << 61))
    return [{each.job_id for each in decisions if isinstance(each, kind)} for kind in (Dispatch, Cancel)]


def test_a_new_scheduler_is_told_of_running_jobs_and_closed_hosts(stored):
    worker, scheduler = stored.worker(slots=2), stored.scheduler()
    stored.worker("b")
    stored.request(SetHost("close", ("b",)))
    running, next_up, _ = stored.run(scheduler, worker), stored.submit(), stored.submit()
    scheduler.decide(Preempt(next_up, (PreemptVictim(running, 1, "a"),)))
    worker.expect(Stop)
    stored.restart()
    stored.worker(attempts=[(running, 1)]).expect(Stop)
    stored.worker("b")
    history = stored.scheduler().history
    [push] = [event for event in history if isinstance(event, JobsPush)]
    assert [(run.job_id, run.attempt, run.preempted_by) for run in push.running] == [(running, 1, next_up)]
    assert push.jobs[0].attempt == 0
    assert first_decisions(history) == [{next_up}, set()]


def test_a_new_scheduler_learns_of_parents_that_ended_while_there_was_none(stored, monkeypatch):
    monkeypatch.setattr(feed, "JOBS_A_PUSH", 2)
    worker, scheduler = stored.worker(slots=9), stored.scheduler()
    good, bad = stored.run(scheduler, worker), stored.run(scheduler, worker)
    array = stored.submit(indices=(1, 2), held=True)
    freed = {stored.submit(after=(good,)), stored.submit(after_any=(bad,))}
    doomed, after_array = stored.submit(after=(bad,)), stored.submit(after=(array,))
    after_all = stored.submit(after_any=(array,))
    scheduler.close()
    worker.end(good)
    worker.end(bad, JobState.FAILED)
    stored.control("cancel", array + 1)
    stored.restart()
    stored.worker(slots=9)
    history = stored.scheduler().history
    assert max(len(event.jobs) for event in history if isinstance(event, JobsPush)) == 2
    assert first_decisions(history) == [freed, {doomed}]
    history.append(JobStateChange(array + 2, JobState.DONE))
    assert first_decisions(history) == [{*freed, after_all}, {doomed, after_array}]


def test_requests_during_a_resynchronisation_reach_the_new_core(stage, monkeypatch):
    monkeypatch.setattr(feed, "JOBS_A_PUSH", 1)
    stage.worker(slots=10_000)
    array = stage.submit(indices=tuple(range(3_000)))
    scheduler = stage.scheduler(spare=True)  # it does not read yet, so it cannot catch up
    wait_until(lambda: stage.cluster.feed.backlog)
    tasks = range(array + 1, array + 3_001)
    cancelled, held = (set(random.Random(seed).sample(tasks, 300)) for seed in (1, 2))
    doomed, late = stage.submit(after=(max(cancelled),)), stage.submit()
    stage.request(Control("cancel", tuple(cancelled)))
    stage.request(Control("hold", tuple(held)))
    assert stage.cluster.feed.backlog
    assert first_decisions(scheduler.catch_up().history) == [{*tasks, late} - cancelled - held, {doomed}]


def test_a_spare_takes_over_with_the_last_checkpoint(stored):
    active, spare = stored.scheduler(), stored.scheduler(spare=True)
    states = (PickerState("builtin_fairshare", 1, b"usage"),)
    active.send(Checkpoint(states))
    active.close()
    assert spare.catch_up().pickers == states
    stored.request(GetStatus())
    stored.restart()
    assert stored.scheduler().pickers == states


def test_a_spare_replaces_a_scheduler_that_has_fallen_silent(stage, monkeypatch):
    monkeypatch.setattr(schedulers, "SILENCE_S", 1)
    silent, spare = stage.scheduler(), stage.scheduler(spare=True)
    spare.catch_up()
    assert silent.receive() is None


def test_recording_control_is_answered_on_every_path(stage, monkeypatch):
    with pytest.raises(XceError, match="scheduler not connected"):
        stage.request(STATUS)
    scheduler = stage.scheduler()
    stage.ready(scheduler)
    monkeypatch.setattr(peers, "MAX_OPEN_QUERIES", 1)
    asker = stage.puppet()

    for answer in (RecordStatus(True, "/a.replay"), Refusal("already recording")):
        asker.send(STATUS)
        query = scheduler.question()
        with pytest.raises(XceError, match="server busy"):
            stage.request(STATUS)
        scheduler.send(Answer(query.id, answer))
        assert (query.question, asker.receive()) == (STATUS, answer)

    with monkeypatch.context() as patch:
        patch.setattr(peers, "QUERY_TIMEOUT_S", 0.05)
        with pytest.raises(XceError, match="request timeout"):
            stage.request(STATUS)
    scheduler.send(Answer(scheduler.question().id, RecordStatus(False)))  # too late to matter
    asker.send(STATUS)
    scheduler.question()
    scheduler.close()
    assert "scheduler not connected" in asker.expect(Refusal).message


def test_a_config_takes_effect_only_once_the_scheduler_accepts_it(stored):
    config = Config(queues=(QueueConfig("normal"), QueueConfig("urgent")))
    with pytest.raises(XceError, match="scheduler not connected"):
        stored.request(PushConfig(config))
    scheduler = stored.scheduler()
    stored.ready(scheduler)
    with ThreadPoolExecutor() as pool:
        push = pool.submit(stored.request, PushConfig(config))
        scheduler.send(Answer(scheduler.question().id, Refusal("no such picker", bad_input=True)))
        with pytest.raises(InputError, match="no such picker"):
            push.result()
        assert stored.request(ListQueues()).config == Config()

        push = pool.submit(stored.request, PushConfig(config))
        scheduler.send(Answer(scheduler.question().id, Done()))
        push.result()
    assert scheduler.until(QueueUpdate).queue == config.queues[1]
    stored.restart()
    assert stored.request(ListQueues()).config == config


def test_a_queue_that_gets_a_job_during_a_push_is_not_removed(stage, monkeypatch):
    monkeypatch.setattr("xce.controller.feed.SIDE_QUESTION_TIMEOUT_S", 0.01)
    scheduler, admin = stage.scheduler(), stage.puppet()
    stage.ready(scheduler)
    admin.send(PushConfig(Config(queues=(QueueConfig("other"),))))
    query = scheduler.question()
    stage.submit()
    scheduler.send(Answer(query.id, Done()))
    assert "normal still has jobs" in admin.expect(Refusal).message


def test_a_scheduler_that_does_not_read_is_dropped_and_the_next_misses_nothing(stage):
    stuck = stage.scheduler()
    link = stage.cluster.feed.scheduler.link
    link.unsent_limit_bytes = 100_000
    first = stage.submit(indices=tuple(range(50_000)))
    second = stage.submit(indices=tuple(range(50_000)), after_each=(first,))  # so that no two are alike
    wait_until(lambda: stage.cluster.feed.scheduler is None)
    assert link.ended == "it does not read what it is sent"
    stuck.close()
    pushes = [event for event in stage.scheduler().history if isinstance(event, JobsPush)]
    expected = [array + task for array in (first, second) for task in range(1, 50_001)]
    assert [job.id for push in pushes for job in push.jobs] == expected


def test_like_tasks_travel_as_one_and_arrive_as_they_stand(stage):
    stage.worker()
    scheduler, array = stage.scheduler(), stage.submit(indices=tuple(range(9)))
    scheduler.dispatch(array + 2)
    stage.control("hold", array + 4)
    stage.control("cancel", array + 7)
    jobs = stage.cluster.jobs
    wait_until(lambda: jobs.by_id[array + 2].run)
    push = feed.next_push(iter(jobs.by_id.values()), jobs.submissions)
    assert push.counts == [1, 1, 1, 1, 2, 2]
    assert push.unpacked().jobs == tuple(job.spec(jobs.submissions[array]) for job in jobs.by_id.values())
    assert [run.job_id for run in push.unpacked().running] == [array + 2]


def test_nothing_is_kept_for_a_stalled_scheduler(stage):
    scheduler, feed = stage.scheduler(), stage.cluster.feed
    scheduler.send(Stalled("no picker"))
    wait_until(lambda: feed.stalled)
    stage.worker()
    stage.submit()
    stage.request(SetHost("close", ("a",)))
    stage.control("hold", 1)  # which has it try again
    assert scheduler.receive() is None
