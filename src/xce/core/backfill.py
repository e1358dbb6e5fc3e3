"""Who may pass a blocked job.

With a depth, so many blocked jobs get a reservation, and a later job may start if it delays none. They are
booked only as far as it takes to judge a job that fits now, and stay booked from one session to the next
until an event could move them. The outcome is the same as if each had been booked afresh, and at once.

With no backfill, a blocked job keeps every host and shared resource that it could use, unless an admin's
reservation would keep it from them anyway.
"""

from typing import Final

from xce.core.demand import Demand
from xce.core.hosts import without
from xce.core.jobs import ANY_LIMIT, READY, Job, JobClass
from xce.core.ledger import Ledger
from xce.core.model.answers import BackfillReservation
from xce.core.model.config import Backfill, Config
from xce.core.model.reasons import Cause, reason
from xce.core.model.specs import NEVER
from xce.core.placement import Placement
from xce.core.rooms import Window
from xce.core.spans import FAR, Span, end_of

BUSY: Final = reason(Cause.RESOURCES)


class Backfiller:
    def __init__(self, ledger: Ledger, config: Config) -> None:
        self.ledger: Final = ledger
        self.strict: Final = config.backfill is Backfill.NONE
        depths = {Backfill.EASY: 1, Backfill.CONSERVATIVE: config.backfill_depth, Backfill.SLURM: NEVER}
        self.depth: Final = depths.get(config.backfill, 0)
        self.blocked: list[Job] = []  # in this session; the timeline has reserved for the first
        self.all_kept = False  # no host is left for any later job
        self.interval_ns: Final = config.slurm.interval_ns if config.backfill is Backfill.SLURM else 0
        self.last_pass_ns = 0  # of those that come on an interval
        self.owed = False  # a session or a start has followed it, and some job is blocked
        self.jobs_booked = 0  # over all sessions: a count of work
        self._soonest = 0  # the first point at which the job that `_needed` found might start
        self._kept = 0  # the hosts of the blocked jobs, if strict
        self._kept_shared: Final[list[str]] = []
        self._refused_ns = 0  # when the reservation begins that the last job to be refused would have delayed

    def begin(self, now_ns: int) -> None:
        self.ledger.timeline.advance(now_ns)
        self._kept, self.all_kept = 0, False
        if self.blocked:
            self.blocked = []
        if self._kept_shared:
            self._kept_shared.clear()

    def reserved_again(self, job: Job) -> bool:
        """Say whether a job like this one was blocked in its place before, so that it is blocked still."""
        timeline, at = self.ledger.timeline, len(self.blocked)
        if at >= len(timeline.reserved):
            return False
        span = timeline.reserved[at]
        if span.placement.demand is _demand(job) and span.limit_ns == job.plan_ns:
            return True
        timeline.keep(at)
        return False

    def block(self, job: Job, bound_ns: int) -> int:
        """Take note of a job that cannot start, and return from which time limit on its class need no try."""
        if self.strict:
            shape, demand = job.job_class.shape, _demand(job)
            if demand.closures and self.shut_out(job):
                return job.plan_ns
            if not job.job_class.divides or all(other.job_class.shape is not shape for other in self.blocked):
                self.blocked.append(job)
                self._kept |= demand.eligible()
                self._kept_shared.extend([need.name for need in demand.shared_needs])
                self.all_kept = not without(self.ledger.hosts.available, demand.eligible())
        elif len(self.blocked) < self.depth:
            self.blocked.append(job)
        return ANY_LIMIT if len(self.blocked) < self.depth else bound_ns

    def stop(self, job: Job, bound_ns: int) -> int:
        """Take note of a job that is barred however free the hosts are, and return the same."""
        return bound_ns

    def binds_shape(self, job: Job) -> bool:
        """Say whether what `block` returned also holds for the other classes of the job's shape."""
        return True

    def is_full(self) -> bool:
        """Say whether a job that cannot start now would get no reservation, so that later ones pass it."""
        return len(self.blocked) >= self.depth and not self.strict

    def stays_busy(self, job_class: JobClass) -> bool:
        """Say whether a class was told that the hosts are busy, and a try would only find that again."""
        if job_class.reported is not BUSY or not (job_class.plain and self.is_full()):
            return False
        ledger, shape = self.ledger, job_class.shape
        hosts = ledger.floor_of(shape) if len(shape.preempts) > 0 else ledger.timeline.now
        return ledger.classes.impossible(shape) is None and not hosts.has_room(shape.demand)

    def passes_over(self, job: Job) -> bool:
        """Say whether a job can neither start nor get a reservation in the rest of this session."""
        if len(job.job_class.shape.preempts) > 0 or not self.is_full():
            return False
        return not self.ledger.timeline.now.has_room(_demand(job)) or self.place(job) is None

    def next_pass_ns(self) -> int:
        return self.last_pass_ns + self.interval_ns if self.owed else NEVER

    def place(self, job: Job) -> Placement | None:
        """Place a job that would fit if no job were blocked."""
        timeline, demand = self.ledger.timeline, _demand(job)
        if not self.blocked:
            return timeline.now.place(demand, self.window(job) if demand.closures else None)
        if self.strict:
            return None if self._wants_kept(demand) else timeline.now.place(demand, self.window(job))
        end_ns = end_of(timeline.now_ns, job.plan_ns)
        self._refused_ns = timeline.first_lack_ns(demand, end_ns)
        needed = checked = 0
        while self._refused_ns == 0:  # each booking can only take more away, so the first refusal stands
            booked = len(timeline.reserved)
            if needed <= booked:
                needed = self._needed(end_ns)
            if needed == booked or (booked > checked and not timeline.hosts.pooled):
                placement = timeline.place(demand, end_ns)
                if placement is None or needed == booked:
                    return placement
                checked = 4 * booked + 4  # placing is dear, so look for an early refusal ever more rarely
            if needed == 1 and not booked:
                self._refused_ns = self._shadow_ns(demand.slots)
            if self._refused_ns == 0 and self._book_next().start_ns < end_ns:
                self._refused_ns = timeline.first_lack_ns(demand, end_ns)
        return None

    def allows_claim(self, job: Job) -> bool:
        """Book every blocked job, and say whether victims could make room for this one without harm."""
        timeline = self.ledger.timeline
        if self.strict:
            return not self._wants_kept(_demand(job))
        while len(timeline.reserved) < len(self.blocked):
            self._book_next()
        end_ns = end_of(timeline.now_ns, job.plan_ns)
        return not (timeline.hosts.pooled and timeline.first_lack_ns(_demand(job), end_ns))

    def window(self, job: Job, vacating: bool = False) -> Window | None:
        """Return what a job that starts now must leave to the blocked jobs."""
        timeline = self.ledger.timeline
        window = timeline.window(
            _demand(job), timeline.now_ns, end_of(timeline.now_ns, job.plan_ns), vacating
        )
        if self.strict and self.blocked:
            window = window or timeline.now.window()
            window.barred |= self._kept
        return window

    def shut_out(self, job: Job) -> bool:
        """Say whether reservations for others leave a job too few hosts, however free those are."""
        demand, now_ns = _demand(job), self.ledger.timeline.now_ns
        closed = demand.closed(now_ns, end_of(now_ns, job.plan_ns))
        return closed != 0 and not demand.could_fit(without(self.ledger.hosts.available, closed))

    def bound_ns(self, job: Job, preempts: bool) -> int:
        """Return the shortest time limit with which the job that was just refused would still have been."""
        timeline = self.ledger.timeline
        end_ns = end_of(timeline.now_ns, job.plan_ns)
        start = timeline.last_start(end_ns)
        at_ns = 0 if start is None else start.at_ns
        for closure in _demand(job).closures:
            if (turn := closure.crossed(timeline.now_ns, end_ns)) and turn.start_ns > timeline.now_ns:
                at_ns = max(at_ns, turn.start_ns)
        if self._refused_ns:
            at_ns = max(at_ns, self._refused_ns) if preempts else self._refused_ns
            self._refused_ns = 0
        return NEVER if at_ns >= FAR else at_ns - timeline.now_ns + 1 if at_ns else 0

    def still_blocked(self) -> list[Job]:
        """Return the blocked jobs that no event has since ended or held."""
        return [job for job in self.blocked if job.phase == READY]

    def reservations(self, afresh: bool) -> list[BackfillReservation]:
        timeline = self.ledger.timeline
        if afresh:
            self.blocked[:] = self.still_blocked()
            timeline.clear()
        while not self.strict and len(timeline.reserved) < len(self.blocked):
            self._book_next()
        found = [
            BackfillReservation(
                job.job_id,
                NEVER if span.start_ns >= FAR else span.start_ns,
                span.placement.by_name().grants(timeline.hosts, name_gpus=False),
            )
            for job, span in zip(self.blocked, timeline.reserved, strict=False)
            if span.start_ns != NEVER
        ]
        if afresh:
            timeline.clear()
        return found

    def _needed(self, end_ns: int) -> int:
        """Return how many must be booked to reach one that might start before this time, if any might."""
        timeline = self.ledger.timeline
        booked, last = len(timeline.reserved), None
        for at in range(booked, len(self.blocked)):
            job = self.blocked[at]
            if last is None or job.slots < last.slots or job.plan_ns < last.plan_ns:
                self._soonest = timeline.first_with_slots(_demand(job), job.plan_ns, 0, end_ns)
                if self._soonest >= 0:
                    return at + 1
                last = job
        return booked

    def _shadow_ns(self, slots: int) -> int:
        """Return the first blocked job's start, if counting shows it and too few extra slots then, or 0."""
        timeline, first = self.ledger.timeline, self.blocked[0]
        if not _demand(first).any_slots_will_do() or timeline.now.slack():
            return 0
        point = timeline.points[self._soonest]
        return point.at_ns if point.free_slots - first.slots < slots else 0

    def _book_next(self) -> Span:
        job = self.blocked[len(self.ledger.timeline.reserved)]
        self.jobs_booked += 1
        return self.ledger.timeline.book(job.job_id, _demand(job), job.plan_ns)

    def _wants_kept(self, demand: Demand) -> bool:
        return any(need.name in self._kept_shared for need in demand.shared_needs)


def _demand(job: Job) -> Demand:
    return job.job_class.shape.demand
