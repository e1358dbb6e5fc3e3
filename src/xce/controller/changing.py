"""Cancelling, holding, releasing, signalling, modifying and requeuing jobs.

A request that names another user's unfinished job changes nothing. A job that is not in a state to be
changed is left alone and noted, so repeating a request does no harm.
"""

import asyncio
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import chain, groupby
from typing import Any, Final

from msgspec import msgpack
from msgspec.structs import asdict, replace

from xce.controller.cluster import Cluster
from xce.controller.jobs import REQUEUE_DAYS
from xce.controller.peers import Peer
from xce.controller.records import FAILURES, Description, Job, Run, Submission
from xce.controller.store.lookups import find_descriptions, find_kept
from xce.controller.submitting import MAX_NAME, admit, check_room, checked
from xce.core.model.admission import Member, Refused
from xce.core.model.events import JobUpdate
from xce.core.model.reasons import Cause
from xce.core.model.specs import MAX_SLOTS, JobRequest, JobState
from xce.errors import InputError, XceError
from xce.text.times import format_time
from xce.text.units import MAX_DURATION_NS, format_duration
from xce.text.wording import some_jobs
from xce.wire.queries import Delay, FindDelay
from xce.wire.requests import Changed, Control, Modify, Requeue
from xce.wire.working import SendSignal

MAX_COMMENT: Final = 1_024
_JOBS_A_TURN: Final = 2_000  # of the event loop
# These follow "job 7 has".
_STARTED: Final = "already started, so only its time limit can be changed; `xce cancel` ends it"
_ENDED: Final = "already ended; `xce why` says how"
_SHARES: Final = "the name, comment and throttle of its array; change those"
_INTERACTIVE: Final = "no command of its own to run again, being interactive"
_ONCE: Final = "been submitted with --no-requeue"
_NO_FAILURE: Final = "no failure to undo; only running, failed, timed-out and lost jobs can be requeued"
_OF_SUBMISSIONS: Final = frozenset(["throttle", "name", "comment"])
_DELAYS: Final = {Cause.RESERVED: "delay job", Cause.RESERVATION: "run into the reservation"}


class _Tally:
    """What became of the jobs of one request."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, int] = {}

    def add(self, job_id: int, left_alone_because: str) -> None:
        self._counts[left_alone_because] += 1
        self._first[left_alone_because] = min(job_id, self._first.get(left_alone_because, job_id))

    def changed(self) -> Changed:
        notes = (
            f"job {self._first[why]} {f'and {count - 1:,} more have' if count > 1 else 'has'} {why}"
            for why, count in self._counts.items()
            if why
        )
        return Changed(self._counts[""], tuple(notes))


async def control(cluster: Cluster, peer: Peer, request: Control) -> Changed:
    jobs, by = cluster.jobs, f"by {peer.name}"
    waiting: list[int] = []

    async def cancel(job: Job) -> str:
        if request.state not in (None, job.state):
            return f"not been cancelled, being {job.state} by now"
        job.cancelled_by = peer.name
        jobs.cancel(job, f"cancelled {by}")
        if job.id in jobs.by_id and job.run is not None and _is_unreachable(cluster, job.run):
            waiting.append(job.id)
        return ""

    async def set_held(job: Job) -> str:
        held = request.action == "hold"
        if job.run is not None:
            return _STARTED
        if job.request.held == held:
            return "already been held" if held else "no hold to release; `xce why` says what the wait is for"
        jobs.update(job, JobUpdate(job.id, held=held), f"{'held' if held else 'released'} {by}")
        return ""

    async def send_signal(job: Job) -> str:
        if job.run is None:
            return "yet to start, and so no process to signal"
        if _is_unreachable(cluster, job.run):
            return "not been signalled, since its host is unreachable"
        keys = [step.key for step in job.run.steps if step.number == request.step and not step.end_ns]
        if request.step is not None and not keys:
            return f"no running step {request.step}"
        jobs.tell_hosts(job, job.run, SendSignal((job.id, job.attempt), request.signal, request.scope, *keys))
        return ""

    actions = {"cancel": cancel, "hold": set_held, "release": set_held, "signal": send_signal}
    if request.action not in actions:
        raise InputError(f"{request.action[:40]!r} is not cancel, hold, release or signal")
    if request.action == "signal" and request.signal not in signal.valid_signals():
        raise InputError(f"there is no signal {request.signal}")
    if request.scope not in ("", "batch", "steps", "all"):
        raise InputError(f"a signal goes to batch, steps or all, not to {request.scope[:40]!r}")
    changed = await _change(cluster, peer, request.ids, actions[request.action])
    if waiting:
        note = f"{some_jobs(sorted(waiting))} may run on until an unreachable host comes back"
        return Changed(changed.count, (*changed.notes, note))
    return changed


async def modify(cluster: Cluster, peer: Peer, request: Modify) -> Changed:
    changes = {name: value for name, value in asdict(request).items() if name != "ids" and value is not None}
    if changes.keys() & _OF_SUBMISSIONS:
        if changes.keys() - _OF_SUBMISSIONS:
            raise InputError("change a name, a comment or a throttle apart from the rest")
        return await _modify_submissions(cluster, peer, request)
    sample = checked(cluster, replace(JobRequest(queue=cluster.config.queues[0].name), **changes))
    changes, limit = {name: getattr(sample, name) for name in changes}, request.limit_ns
    settings = {
        "priority": request.priority,
        "queue": changes.get("queue"),
        "requirements": None if request.resreq is None else request.resreq[:200] or "none",
        "time limit": None if limit is None else format_duration(limit) if limit else "none",
        "begin time": None if request.begin_ns is None else format_time(request.begin_ns),
        "project": request.project,
        "QOS": request.qos,
    }
    what = ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None)
    if not what:
        raise InputError("give something to change: a priority, a queue, requirements or a time limit")
    jobs, why = cluster.jobs, f"modified by {peer.name}: {what}"

    async def change(job: Job) -> str:
        if (run := job.run) is not None:
            return await retime(job, run, limit) if limit is not None and len(changes) == 1 else _STARTED
        owner = await cluster.members.find(jobs.submission_of(job).user, peer.is_admin)
        if job.id not in jobs.by_id or job.run is not None:
            return _STARTED if job.id in jobs.by_id else _ENDED
        asked = replace(job.request, **changes)
        try:
            admitted = admit(cluster, owner, asked, was=job.request)
        except Refused as error:
            return f"not been changed: {error}"
        if admitted.qos != asked.qos and "project" not in changes:
            remedy = f"submit it again with --qos {admitted.qos}"
            return f"not been changed: its QOS is not allowed there; {remedy}"
        settled: dict[str, Any] = (
            {"project": admitted.project, "qos": admitted.qos} if "project" in changes else {}
        )
        jobs.update(job, JobUpdate(job.id, **changes | settled), why)
        return ""

    async def retime(job: Job, run: Run, limit_ns: int) -> str:
        longest_ns = limit_ns or MAX_DURATION_NS
        # Under a limit that the policy does not allow, a requeued job would never start.
        refusal = await _refusal(cluster, job, longest_ns)
        needs_leave = 0 < run.limit_ns < longest_ns and not peer.is_admin
        if needs_leave and (objection := refusal or await _delay(cluster, job, longest_ns)):
            return f"not been extended: {objection}"
        if not jobs.is_running(job, run) or run.stopping is not None:
            return "already been stopped"
        if _is_unreachable(cluster, run):
            return "not been changed, since its host is unreachable"
        jobs.retime(job, run, limit_ns, why, lasting=not refusal)
        return ""

    return await _change(cluster, peer, request.ids, change)


async def _modify_submissions(cluster: Cluster, peer: Peer, request: Modify) -> Changed:
    jobs, tally, throttle = cluster.jobs, _Tally(), request.throttle
    if len(request.name or "") > MAX_NAME or len(request.comment or "") > MAX_COMMENT or request.name == "":
        raise InputError(f"a name has 1 to {MAX_NAME} characters, and a comment at most {MAX_COMMENT:,}")
    if not 0 <= (throttle or 0) <= MAX_SLOTS:
        raise InputError(f"a throttle must be from 0 to {MAX_SLOTS:,}")
    jobs.check_known(request.ids)
    found = [jobs.submissions[each] for each in dict.fromkeys(request.ids) if each in jobs.submissions]
    for submission in found:
        peer.check_owner(submission.id, submission.user)
    for each in set(request.ids) - {submission.id for submission in found}:
        tally.add(each, _SHARES if each in jobs.by_id else _ENDED)
    described = await cluster.journal.scan(find_descriptions, [submission.id for submission in found])
    for submission in found:
        if throttle is not None and not submission.tasks:
            tally.add(submission.id, "no tasks to throttle")
            continue
        if throttle is not None and submission.id in jobs.submissions:
            jobs.set_throttle(submission, throttle)
        description = msgpack.decode(described[submission.id], type=Description)
        description.name = request.name or description.name
        description.labels |= {} if request.comment is None else {"comment": request.comment}
        cluster.journal.save_description(submission.id, description)
        tally.add(submission.id, "")
    return tally.changed()


async def _refusal(cluster: Cluster, job: Job, limit_ns: int) -> str:
    """Return why the policy does not allow a running job this time limit, or ""."""
    try:
        owner = await cluster.members.find(cluster.jobs.submission_of(job).user, False)
        admit(cluster, owner, replace(job.request, limit_ns=limit_ns), was=job.request)
    except XceError as error:
        return str(error)
    return ""


async def _delay(cluster: Cluster, job: Job, limit_ns: int) -> str:
    """Return what a running job would hold up with this longer limit, or ""."""
    try:
        delay = (await cluster.feed.ask(FindDelay(job.id, limit_ns), Delay)).reason
    except XceError as error:
        return str(error)
    if delay is None:
        return ""
    return f"it would {_DELAYS.get(delay.cause, 'pass the limit')} {delay.subject}; an admin may still do it"


async def requeue(cluster: Cluster, peer: Peer, request: Requeue) -> Changed:
    jobs, tally, why = cluster.jobs, _Tally(), f"requeued by {peer.name}"
    async with cluster.changing_ended_jobs:
        live = dict(jobs.submissions)  # these may change, or end, while the store is read
        rows = await jobs.stored(await jobs.ranges(request.ids), FAILURES)
        failed = {row.submission.id: live.get(row.submission.id, row.submission) for row in rows}
        kept = await cluster.journal.scan(find_kept, list(failed), jobs.today())
        owners = {each.user for each in failed.values() if peer.may_touch(each.user)}
        members = {user: await cluster.members.find(user, peer.is_admin) for user in owners}
        # Nothing waits from here on.
        named = [jobs.by_id[each] for each in dict.fromkeys(request.ids) if each in jobs.by_id]
        for submission in (*failed.values(), *map(jobs.submission_of, named)):
            peer.check_owner(submission.id, submission.user)
        check_room(cluster, len(rows))
        for job in named:
            tally.add(job.id, _stop_to_requeue(cluster, job, why, request.hold))
        for submission_id, group in groupby((row.job for row in rows), lambda job: job.submission_id):
            submission, some = failed[submission_id], list(group)
            objection = _why_not_revive(cluster, members[submission.user], submission, some, kept)
            if not objection:
                for job in some:
                    job.request = replace(job.request, held=request.hold)
                jobs.revive(submission, some, why)
            for job in some:
                tally.add(job.id, objection)
    for each in set(request.ids).difference(failed, (job.id for job in named), (row.job.id for row in rows)):
        tally.add(each, _NO_FAILURE)
    return tally.changed()


def _why_only_once(submission: Submission) -> str:
    return _INTERACTIVE if submission.interactive else _ONCE if submission.once else ""


def _stop_to_requeue(cluster: Cluster, job: Job, why: str, hold: bool) -> str:
    if job.run is None:
        return "yet to start"
    if objection := _why_only_once(cluster.jobs.submission_of(job)):
        return objection
    if job.run.stopping is not None:
        return "already been told to stop"
    if hold:
        cluster.jobs.hold_next(job)
    cluster.jobs.stop(job, job.run, JobState.PENDING, why)
    return ""


def _why_not_revive(
    cluster: Cluster, owner: Member, submission: Submission, some: list[Job], kept: set[int]
) -> str:
    if objection := _why_only_once(submission):
        return objection
    if submission.id not in kept and submission.id not in cluster.jobs.submissions:
        return f"lost its command, which is kept for {REQUEUE_DAYS} days after a failure; submit it again"
    try:
        for request in {job.asked for job in some}:
            admit(cluster, owner, request, len(some))
    except XceError as error:
        return f"not been requeued: {error}"
    return ""


def _is_unreachable(cluster: Cluster, run: Run) -> bool:
    return cluster.hosts.by_name[run.host].worker is None


async def _change(
    cluster: Cluster, peer: Peer, ids: tuple[int, ...], change: Callable[[Job], Awaitable[str]]
) -> Changed:
    """Apply `change`, which returns "" or why it left a job alone."""
    jobs, tally = cluster.jobs, _Tally()
    ranges = await jobs.ranges(ids, purged_too=True)
    for each in ids:
        submission = jobs.submissions.get(jobs.by_id[each].submission_id if each in jobs.by_id else each)
        if submission is not None:
            peer.check_owner(each, submission.user)
    # The latest go first, so that no job starts only because one before it in the same request has ended.
    for done, job_id in enumerate(chain.from_iterable(map(reversed, reversed(ranges))), 1):
        job = jobs.by_id.get(job_id)
        # Another user's job may have been requeued since the check.
        is_live = job is not None and peer.may_touch(jobs.submission_of(job).user)
        tally.add(job_id, await change(job) if job is not None and is_live else _ENDED)
        if done % _JOBS_A_TURN == 0:
            await cluster.journal.committed()
            await asyncio.sleep(0)
    if (changed := tally.changed()).count:
        cluster.feed.retry()
    return changed
