"""One scheduling session: take jobs in the pickers' order, and start each that may start.

Within a session what is free only shrinks, so one job's failure answers for every later job of its class
whose time limit is at least the bound that the failure sets.
"""

from __future__ import annotations

from typing import Final

from xce.core.backfill import BUSY, Backfiller
from xce.core.demand import Demand
from xce.core.jobs import ANY_LIMIT, Allocation, Job
from xce.core.ledger import Ledger
from xce.core.limits import first_passed, refused_from_ns
from xce.core.model.config import Backfill, Config
from xce.core.model.decisions import Cancel, Decision, Dispatch, Pend, Preempt, PreemptVictim
from xce.core.model.reasons import Cause, Reason, reason
from xce.core.model.specs import NEVER, JobState
from xce.core.placement import Placement, held_in_all
from xce.core.preemption import Candidates, PreemptionPlan
from xce.core.slurm_backfill import SlurmBackfiller
from xce.core.spans import end_of
from xce.core.view import ClusterView

RESERVED: Final = reason(Cause.RESERVED)
BOOKED: Final = reason(Cause.BOOKED)
BEHIND: Final = reason(Cause.BEHIND)
PREEMPTING: Final = reason(Cause.PREEMPTING)
_UNKNOWN: Final = -1  # values and bits of `Shape.room`
_AS_IS: Final = 1
_WITH_VICTIMS: Final = 2


class Session:
    """The decisions of the running session, one by one. One object serves every session of a ledger."""

    def __init__(self, ledger: Ledger, config: Config) -> None:
        self.ledger: Final = ledger
        self.backfill: Final = (SlurmBackfiller if config.backfill is Backfill.SLURM else Backfiller)(
            ledger, config
        )
        self.progress: Final = ledger.classes.progress
        self.active = False
        self._opening = False
        self._claims: list[Allocation] = []  # those not yet looked at in this session, the oldest last
        self._candidates: Candidates | None = None  # of the last job to preempt, while they stay the same
        ledger.pickers.context.cluster = ClusterView(self.backfill)

    @property
    def jobs_tried(self) -> int:
        return self.progress.tried

    def begin(self, number: int, now_ns: int) -> None:
        self.progress.session = number
        self.active = True
        self._opening = True
        self.backfill.begin(now_ns)
        if self.ledger.claims:
            self._claims = list(self.ledger.claims.values())[::-1]

    def __iter__(self) -> Session:
        return self

    def __next__(self) -> Decision:
        decision = self.next_decision()
        if decision is None:
            raise StopIteration
        return decision

    def next_decision(self) -> Decision | None:
        """Return the next decision, or None once the session is over."""
        if not self.active:
            return None
        pickers = self.ledger.pickers
        if self._opening:
            owed = self._owed_decision() if self.ledger.doomed or self.ledger.claims else None
            if owed is not None:
                return owed
            self._opening = False
            pickers.begin()
        while not self.backfill.all_kept:
            job = pickers.next_job(self.progress.session)
            if job is None:
                break
            decision = self._decide(job)
            if decision is not None:
                return decision
        self.close()
        return None

    def close(self) -> None:
        """End the session, even if it has more to decide. The decisions that it made stand."""
        if self.active:
            self.active = False
            self.progress.session, self.progress.counting = 0, False
            self.progress.turn += 1
            self._candidates = None
            self.backfill.owed &= self.backfill.interval_ns > 0 and len(self.backfill.blocked) > 0
            if not self._opening:
                self.ledger.pickers.end()
            if self.ledger.outrun:
                self.ledger.drop_outrun()
            self.ledger.classes.sweep()

    def _owed_decision(self) -> Decision | None:
        """Cancel a job whose parent failed, or start one whose victims have left."""
        ledger = self.ledger
        if ledger.doomed:
            job_id, parent_id = ledger.doomed.popitem()
            ledger.end(ledger.jobs[job_id], JobState.CANCELLED)
            return Cancel(job_id, parent_id)
        while self._claims:
            claim = self._claims.pop()
            job, placement, now_ns = claim.job, claim.span.placement, ledger.timeline.now_ns
            if job.allocation is not claim:
                continue
            if placement.demand.closed(now_ns, end_of(now_ns, job.limit_ns)) & placement.hosts():
                ledger.requeue(job, job.spec)  # its victims took so long that it would run into a reservation
            elif not ledger.timeline.now.overcommits(placement):
                return _dispatch(ledger.occupy(job, placement, claiming=False))
        return None

    def _decide(self, job: Job) -> Decision | None:
        self.progress.tried += 1
        ledger, backfill, job_class = self.ledger, self.backfill, job.job_class
        if job_class.failed_session == self.progress.session and job.plan_ns >= job_class.bound_ns:
            ledger.pickers.of(job).pended(job, job_class.bound_ns)
            return None
        if job.twins is not None and ledger.jobs[job.job_id].allocation is not None:
            ledger.pickers.of(job).pended(job, ANY_LIMIT)
            return None
        shape = job_class.shape
        if backfill.stays_busy(job_class):
            job_class.fail(0)
            ledger.pickers.of(job).pended(job, 0)
            return None
        if shape.tried_turn != self.progress.turn:
            shape.tried_turn, shape.room = self.progress.turn, _UNKNOWN
            shape.stopped = ledger.classes.barred(shape, shape.limits)
        why = job_class.limited if shape.stopped is None else shape.stopped
        if why is not None:
            if job_class.divides:
                shape.fail(shape.stopped, None, 0)
                if shape.stopped is not None:  # an own limit may be named before that
                    why = ledger.classes.barred(shape, job_class.limits) or why
            return self._pend(job, why, backfill.stop(job, 0))
        now_ns = ledger.timeline.now_ns
        if job_class.late_limits and (limit := first_passed(job_class, None, job.limit_ns, now_ns)):
            return self._pend(
                job, limit.rule.why, backfill.stop(job, refused_from_ns(limit, limit.amount, now_ns))
            )

        if shape.room == _UNKNOWN:
            shape.room = _AS_IS if ledger.timeline.now.has_room(shape.demand) else 0
            if len(shape.preempts) > 0 and ledger.floor_of(shape).has_room(shape.demand):
                shape.room |= _WITH_VICTIMS
        fits, preempts = shape.room & _AS_IS != 0, shape.room & _WITH_VICTIMS != 0
        bound_ns = job.plan_ns if fits or preempts else 0
        if not backfill.reserved_again(job):
            placement = backfill.place(job) if fits else None
            if placement is not None:
                if job_class.late_limits and (why := self._passed_limit(job, placement)):
                    return self._pend(job, why, 0)
                return _dispatch(self._occupy(job, placement, claiming=False))
            plan = self._plan_preemption(job) if preempts else None
            if plan is not None:
                why = self._passed_limit(job, plan.placement) if job_class.late_limits else None
                return self._pend(job, why, 0) if why else self._preempt(job, plan)
            if bound_ns:
                bound_ns = backfill.bound_ns(job, preempts)
        return self._block(job, fits, backfill.block(job, bound_ns))

    def _block(self, job: Job, fits: bool, bound_ns: int) -> Pend | None:
        why = self.why_blocked(job.job_class.shape.demand, fits)
        if job.job_class.divides:
            job.job_class.shape.fail(None, why, bound_ns if self.backfill.binds_shape(job) else ANY_LIMIT)
        return self._pend(job, why, bound_ns)

    def _passed_limit(self, job: Job, placement: Placement) -> Reason | None:
        held = held_in_all(placement.demand, placement.grants(self.ledger.hosts, name_gpus=False))
        limit = first_passed(job.job_class, held, job.limit_ns, self.ledger.timeline.now_ns)
        return None if limit is None else limit.rule.why

    def why_blocked(self, demand: Demand, fits: bool) -> Reason:
        """Return the reason of a job that nothing bars, given whether it fits in what is free."""
        if fits:
            return BOOKED if demand.closures else BEHIND if self.backfill.strict else RESERVED
        if demand.shared_needs and (name := self.ledger.timeline.now.shared.lacks(demand.shared_needs, 0)):
            return reason(Cause.SHARED, name)
        return BUSY

    def _plan_preemption(self, job: Job) -> PreemptionPlan | None:
        preempts, ledger = job.job_class.shape.preempts, self.ledger
        floor = ledger.floor_of(job.job_class.shape)
        if floor.used_slots == ledger.timeline.now.used_slots or not self.backfill.allows_claim(job):
            return None
        window = self.backfill.window(job, vacating=True)
        if floor.place(job.job_class.shape.demand, window) is None:
            return None
        if self._candidates is None or self._candidates.preempts != preempts:
            self._candidates = Candidates(preempts, ledger)
        return self._candidates.plan(job.job_class.shape.demand, window)

    def _occupy(self, job: Job, placement: Placement, claiming: bool) -> Allocation:
        self.progress.turn += 1
        self.backfill.owed = True
        if self._candidates is not None:
            self._candidates.hosts.apply(placement, -1)
            if job.job_class.shape.label in self._candidates.preempts:
                self._candidates = None
        allocation = self.ledger.occupy(job, placement, claiming)
        self.ledger.pickers.of(job).dispatched(job)
        return allocation

    def _preempt(self, job: Job, plan: PreemptionPlan) -> Decision:
        assert self._candidates is not None
        for victim in plan.victims:
            self._candidates.leave(victim)
        self._occupy(job, plan.placement, claiming=True)
        victims, rule = [], "qos" if self.ledger.classes.policy.by_qos else "queue"
        for victim in plan.victims:
            victim.preempted_by = job.job_id
            grace_ns = victim.job.job_class.shape.qos.grace_ns
            victims.append(
                PreemptVictim(victim.job.job_id, victim.attempt, victim.grants[0].host, grace_ns, rule)
            )
        return Preempt(job.job_id, tuple(victims)) if victims else Pend(job.job_id, PREEMPTING)

    def _pend(self, job: Job, why: Reason, bound_ns: int) -> Pend | None:
        job_class = job.job_class
        first = job_class.failed_session != self.progress.session
        job_class.fail(bound_ns)
        if first and job_class.divides and not job_class.late_limits:
            job_class.set_told(True)
        self.ledger.pickers.of(job).pended(job, bound_ns)
        reported = job_class.reported
        if not first or reported is why:
            return None
        job_class.reported = why
        return None if reported is not None and reported == why else Pend(job.job_id, why)


def _dispatch(allocation: Allocation) -> Dispatch:
    job = allocation.job
    return Dispatch(
        job.job_id,
        allocation.attempt,
        0 if job.limit_ns == NEVER else job.limit_ns,
        allocation.grants,
        allocation.named_queue(),
    )
