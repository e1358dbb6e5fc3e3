"""Serving schedulers: one is active, the rest wait, and each decision is checked before it is carried out.

A new scheduler is told of the cluster a piece at a time while requests go on. Events about jobs that it
has not been sent mean nothing to it, and each job is sent as it stands when its turn comes.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from typing import Final

from xce.controller import log
from xce.controller.cluster import PICKERS, PICKERS_STEPPED, Cluster
from xce.controller.feed import next_push
from xce.controller.peers import Peer
from xce.controller.records import unmet
from xce.core.model.decisions import Cancel, Dispatch, Preempt
from xce.core.model.events import ConfigUpdate, DecisionRefused, JobStateChange
from xce.core.model.specs import JobState
from xce.errors import XceError
from xce.wire.scheduling import CaughtUp, Checkpoint, Decisions, Resync, Stalled

MAX_FAULT: Final = 500  # characters, since a listing repeats it for each job
SILENCE_S: Final = 10  # after which a spare replaces the active scheduler


class _Impossible(XceError):
    """A decision that no race explains, so the scheduler's picture is wrong and must be drawn again."""


class Schedulers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._jobs = cluster.jobs
        self._feed = cluster.feed

    async def serve(self, peer: Peer) -> None:
        await self._wait_for_turn(peer)
        log.info("the scheduler %s is active", peer.name)
        self._feed.attach(peer)
        try:
            await self._resynchronise(peer)
            while True:
                message = await peer.receive()
                if isinstance(message, Decisions):
                    self._carry_out(message)
                elif isinstance(message, Checkpoint):
                    self._keep(message)
                elif isinstance(message, CaughtUp):
                    self._feed.ready, self._feed.fault = True, ""
                elif isinstance(message, Stalled):
                    self._feed.ready, self._feed.stalled = False, True
                    self._feed.fault = message.fault[:MAX_FAULT]
                    log.error("the scheduler %s cannot start: %r", peer.name, self._feed.fault)
        finally:
            self._feed.attach(None)

    def _keep(self, checkpoint: Checkpoint) -> None:
        cluster = self._cluster
        cluster.pickers, cluster.pickers_stepped_ns = checkpoint.pickers, checkpoint.stepped_ns
        cluster.journal.save_setting(PICKERS, checkpoint.pickers)
        cluster.journal.save_setting(PICKERS_STEPPED, checkpoint.stepped_ns)
        cluster.journal.hurry()  # it may be the last before the cluster is stopped

    async def _wait_for_turn(self, peer: Peer) -> None:
        peer.link.silence_limit_s = SILENCE_S
        while (active := self._feed.scheduler) is not None:
            if active.link.silent_s > SILENCE_S:
                active.link.abort(f"it was silent for {SILENCE_S} s, and a spare is waiting")
            await asyncio.wait([peer.link.closed], timeout=0.1)
            if peer.link.poll() is not None:
                raise XceError("another scheduler is active, and a spare may send nothing")
        peer.link.silence_limit_s = 0  # with no spare, a slow scheduler is better than none

    async def _resynchronise(self, peer: Peer) -> None:
        cluster, jobs, feed = self._cluster, self._jobs, self._feed
        stepped_ns = cluster.timekeeper.stepped_ns
        peer.link.send(Resync(cluster.pickers, jobs.now_ns(), stepped_ns, cluster.pickers_stepped_ns))
        feed.send(ConfigUpdate(cluster.config))
        cluster.hosts.describe()
        backlog = feed.backlog = deque(sorted(jobs.by_id))
        parents: set[int] = set()
        outcomes: dict[int, JobState] = {}
        while True:
            while backlog:
                push = next_push(filter(None, map(jobs.by_id.get, _taken_from(backlog))), jobs.submissions)
                for spec in push.specs:
                    parents.update(spec.after, spec.after_any, spec.after_fail)
                feed.send(push)
                feed.flush()
                await peer.link.drain()
            await jobs.learn_outcomes(parents, outcomes)
            if not backlog:
                break
        feed.backlog = None
        outcomes.update({array.id: JobState.FAILED for array in jobs.submissions.values() if array.failed})
        for parent_id, outcome in sorted(outcomes.items()):
            feed.send(JobStateChange(parent_id, outcome))
        feed.flush()
        peer.link.send(CaughtUp())

    def _carry_out(self, message: Decisions) -> None:
        unseen = self._feed.unseen(message.seen)
        cancelled_arrays: set[int] = set()
        for decision in message.decisions:
            if isinstance(decision, Dispatch):
                if cause := self._objection(decision, unseen):
                    self._feed.send(DecisionRefused(decision.job_id, decision.attempt, cause=cause))
                else:
                    self._jobs.start(self._jobs.by_id[decision.job_id], decision)
            elif isinstance(decision, Preempt):
                self._preempt(decision, unseen)
            elif isinstance(decision, Cancel):
                cancelled_arrays.add(self._cancel(decision))
        # The core forgot these tasks before the controller did, so a job pushed meanwhile still waits.
        for array_id in sorted(cancelled_arrays - {0}):
            self._feed.send(JobStateChange(array_id, JobState.FAILED))

    def _objection(self, dispatch: Dispatch, unseen: dict[int | str, int]) -> str:
        """Return the race that a dispatch has lost, or ""."""
        job, shares = self._jobs.by_id.get(dispatch.job_id), dispatch.shares
        if job is None:
            return "the job has ended"
        if job.request.held or job.id in unseen:
            return "the job is held" if job.request.held else "the job has been modified"
        hosts = [self._cluster.hosts.by_name.get(share.host) for share in shares]
        for share, host in zip(shares, hosts, strict=True):
            if host is None or not host.takes_jobs or host.name in unseen:
                return f"the host {share.host} has closed or changed"
            if not host.has_room(share):
                raise _Impossible(f"the dispatch of job {job.id} would overcommit the host {host.name}")
        if job.run is not None or dispatch.attempt <= job.attempt:
            raise _Impossible(f"attempt {dispatch.attempt} of job {job.id} is not its next")
        if len(set(hosts)) < len(hosts) or sum(share.slots for share in shares) < job.request.slots:
            raise _Impossible(f"the dispatch of job {job.id} does not give it its {job.request.slots} slots")
        if (dispatch.queue or job.request.queue) not in job.request.queue.split(","):
            raise _Impossible(f"the dispatch of job {job.id} does not name one of its queues")
        return ""

    def _preempt(self, decision: Preempt, unseen: dict[int | str, int]) -> None:
        by_id, job_id = self._jobs.by_id, decision.job_id
        victims = [
            (job, job.run, victim)
            for victim in decision.victims
            if (job := by_id.get(victim.job_id)) and job.run is not None and job.attempt == victim.attempt
        ]
        if job_id not in by_id or job_id in unseen or len(victims) < len(decision.victims):
            named = tuple(victim.job_id for victim in decision.victims)
            self._feed.send(DecisionRefused(job_id, victims=named, cause="the job or a victim has changed"))
            return
        user = self._jobs.submissions[by_id[job_id].submission_id].user
        request = by_id[job_id].request
        for job, run, victim in victims:
            where = f"in queue {request.queue}" if victim.rule == "queue" else "whose QOS outranks its own"
            why = f"preempted by job {job_id} of {user}, {where}"
            run.preempted_by, run.grace_ns = job_id, victim.grace_ns
            self._jobs.stop(job, run, JobState.PENDING, why)

    def _cancel(self, decision: Cancel) -> int:
        """End a job whose parent failed, and return its array's id, or 0."""
        job = self._jobs.by_id.get(decision.job_id)
        if job is None or job.run is not None:
            return 0
        submission = self._jobs.submission_of(job)
        self._jobs.end(job, JobState.CANCELLED, unmet(submission.after_fail, decision.parent_id))
        return submission.array_id


def _taken_from(backlog: deque[int]) -> Iterator[int]:
    while backlog:
        yield backlog.popleft()
