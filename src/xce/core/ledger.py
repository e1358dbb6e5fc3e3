"""Every job that the core holds, and the only code that moves a job from one phase to another.

`jobs` keeps the order in which pickers were told of the jobs, so that a restored picker is told in the
same order as the original.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Final

from msgspec.structs import replace

from xce.core.calendar import Calendar
from xce.core.classes import Classes
from xce.core.holdings import placement_of
from xce.core.hosts import Amounts, Hosts, bits_of
from xce.core.jobs import CLAIMING, GATED, GONE, READY, RUNNING, TWIN, Allocation, Job, JobClass, Shape
from xce.core.limits import unwatch, watch
from xce.core.model.reasons import Cause, Reason, reason
from xce.core.model.specs import MAX_QUEUES, NEVER, WHOLE, HostGrant, JobSpec, JobState, RunningJob
from xce.core.occupancy import Occupancy
from xce.core.picker_set import PickerSet, may_be_estimated
from xce.core.placement import Placement, held_in_all
from xce.core.resreq import Resreq
from xce.core.spans import FAR, Span
from xce.core.terms import Policy
from xce.core.timeline import Timeline

PENDING: Final = JobState.PENDING
DONE: Final = JobState.DONE


class Array:
    def __init__(self) -> None:
        self.tasks = 0
        self.failed = False


class Ledger:
    def __init__(self, hosts: Hosts, calendar: Calendar, pickers: PickerSet, policy: Policy) -> None:
        self.hosts: Final = hosts
        self.pickers: Final = pickers
        self.classes: Final = Classes(policy, hosts, pickers)
        self.jobs: Final[dict[int, Job]] = {}
        hosts.renumber()
        self.timeline = Timeline(hosts, calendar)
        self.claims: Final[dict[int, Allocation]] = {}  # by job, oldest first
        self.arrays: Final[dict[int, Array]] = {}
        self.children: Final[dict[int, list[int]]] = {}  # by parent
        self.doomed: Final[dict[int, int]] = {}  # job to the parent that failed it, until the next session
        self.begins: Final[list[tuple[int, int]]] = []  # a heap of (begin time, job)
        self.safe_ends: Final[list[tuple[int, int]]] = []  # a heap of (end of the least run time, job)
        self.floors: Final[list[tuple[tuple[str, ...], Occupancy]]] = []  # each with who is not on it
        self.outrun: Final[list[Job]] = []  # the twins of jobs that have started in this session
        self.journal: list[Allocation] | None = None  # those that came, went or changed, if anyone follows
        self._unlimited = 0

    def allocations(self) -> list[Allocation]:
        """Return what every job holds, the first to end first."""
        held = [self.jobs[span.job_id].allocation for span in reversed(self.timeline.running)]
        return [allocation for allocation in held if allocation is not None]

    def free(self) -> list[Amounts]:
        """Return what each host has free, by its bit."""
        free = [room.copy() for room in self.timeline.now.rooms]
        for span in self.timeline.running:
            for part in span.placement.parts if span.placement.whole else ():
                for bit in bits_of(part.whole):
                    free[bit].add(part.slots, span.placement.demand.needs, part.cards, -1)
        return free

    def floor_of(self, shape: Shape) -> Occupancy:
        """Return the hosts as they would be without any job that this shape may preempt."""
        for preempts, floor in self.floors:
            if preempts is shape.preempts or preempts == shape.preempts:
                return floor
        floor = Occupancy(self.hosts, is_floor=True)
        self.floors.append((shape.preempts, floor))
        for allocation in self.allocations():
            if not may_preempt(shape.preempts, allocation):
                floor.apply(allocation.span.placement, -1)
        return floor

    def find(self, twin_id: int) -> Job:
        """Return a job by the id that its picker knows."""
        job = self.jobs[twin_id % TWIN]
        return job if job.twins is None else job.twins[twin_id // TWIN]

    def charge(self, allocation: Allocation) -> int:
        shape, placement = allocation.job.job_class.shape, allocation.span.placement
        if shape.billing is None:
            charge = placement.dominant_share(self.hosts)
        else:
            held = held_in_all(shape.demand, allocation.grants)
            slot, gib, gpu = shape.billing
            charge = slot * held["slots"] + gib * held["mem"] // 1024 + gpu * held["gpus"] // WHOLE
        return charge * shape.usage_factor // WHOLE

    def follow_hosts(self) -> None:
        """Put every allocation on a new timeline, if hosts have joined or changed in size."""
        if self.hosts.stale:
            allocations, now_ns = self.allocations(), self.timeline.now_ns
            self.hosts.renumber()
            self.timeline = Timeline(self.hosts, self.timeline.calendar)
            self.timeline.advance(now_ns)
            self.floors.clear()
            for allocation in reversed(allocations):
                job, old = allocation.job, allocation.span
                placement = self._placement_of(job, allocation.grants, job.phase == CLAIMING)
                allocation.span = Span(job.job_id, placement, old.start_ns, old.end_ns)
                allocation.has_gpus = _holds_gpus(allocation.grants, job.phase == CLAIMING)
                self.timeline.add(allocation.span)

    def prepare_for(self, resreq: Resreq) -> None:
        """Track hosts and GPUs as closely as a requirement needs. This may leave the hosts stale."""
        counted = not self.hosts.by_card
        self.hosts.look_closer(resreq.picks_gpus(), resreq.exclusive)
        if counted and self.hosts.by_card:
            for claim in list(self.claims.values()):  # these count on GPUs that they have not named
                self.requeue(claim.job, claim.job.spec)

    def planned_end(self, start_ns: int, limit_ns: int) -> int:
        if limit_ns != NEVER:
            return start_ns + limit_ns
        self._unlimited += 1
        return FAR + self._unlimited

    def admit(self, spec: JobSpec, job_id: int, eligible_ns: int = 0) -> None:
        """Take in a pending job."""
        job = self._enter(spec, job_id, "")
        job.eligible_ns = eligible_ns or job.eligible_ns
        if spec.after or spec.after_any or spec.after_fail:
            kinds = ((spec.after_any, None), (spec.after_fail, False), (spec.after, True))
            job.parents = {parent_id: must for parent_ids, must in kinds for parent_id in parent_ids}
            for parent_id in job.parents:
                self.children.setdefault(parent_id, []).append(job.job_id)
        if self.ineligible_reason(job) is None:
            self._offer(job)

    def admit_holding(
        self,
        spec: JobSpec,
        record: RunningJob,
        end_ns: int,
        claiming: bool,
        charge: int | None,
        eligible_ns: int,
    ) -> None:
        """Take in a job that already holds hosts."""
        job = self._enter(spec, record.job_id, record.queue)
        job.eligible_ns = eligible_ns or job.eligible_ns
        job.limit_ns = job.plan_ns = record.limit_ns or NEVER
        estimates = self.pickers.context.estimates
        if not may_be_estimated(job):
            estimates.pop(job.id, None)
        elif estimates.get(job.id, NEVER) < job.limit_ns:
            job.plan_ns = estimates[job.id]
            end_ns = record.start_ns + job.plan_ns
        span = Span(job.job_id, self._placement_of(job, record.shares, claiming), record.start_ns, end_ns)
        allocation = Allocation(
            job, span, record.shares, record.attempt, _holds_gpus(record.shares, claiming)
        )
        allocation.preempted_by = record.preempted_by
        self.timeline.clear()
        self._take(allocation, claiming)
        allocation.charge = allocation.charge if charge is None else charge
        self.pickers.of(job).push(job)

    def occupy(self, job: Job, placement: Placement, claiming: bool) -> Allocation:
        """Give hosts to a READY job, or start a CLAIMING job on those that it has."""
        self._vacate(job)
        if job.twins is not None:
            self.outrun.extend([twin for twin in job.twins if twin is not job])
            self.jobs[job.job_id], job.twins = job, None
        now_ns = self.pickers.context.now_ns
        span = Span(job.job_id, placement, now_ns, self.planned_end(now_ns, job.plan_ns))
        has_gpus = not claiming and placement.demand.amount("gpus", 1) > 0
        allocation = Allocation(
            job, span, placement.grants(self.hosts, has_gpus), job.spec.attempt + 1, has_gpus
        )
        self._take(allocation, claiming)
        return allocation

    def requeue(self, job: Job, spec: JobSpec) -> None:
        """Make a job pending under a new spec, whatever it was doing."""
        self._withdraw(job, PENDING)
        job.spec, job.in_several = spec, "," in spec.queue
        job.priority = spec.priority
        if job.begin_ns != spec.begin_ns:
            job.begin_ns, job.eligible_ns = spec.begin_ns, max(spec.submit_ns, spec.begin_ns)
            self.restart_age(job)
            self._note_begin(job)
        self.reconsider(job)

    def reconsider(self, job: Job) -> None:
        """Offer a GATED job to its picker, if nothing holds it back any more."""
        spec = job.spec
        job.id, job.job_class = job.job_id, self._class_of(spec, spec.queue)
        job.limit_ns = job.plan_ns = spec.limit_ns or job.job_class.default_time_ns
        if self.ineligible_reason(job) is None:
            self.jobs[job.job_id] = self.jobs.pop(job.job_id)
            self._offer(job)

    def set_limit(self, allocation: Allocation, limit_ns: int) -> None:
        """Let a running job's time limit be another."""
        self.pickers.context.estimates.pop(allocation.job.id, None)
        self.replan(allocation, limit_ns, limit_ns)

    def replan(self, allocation: Allocation, limit_ns: int, plan_ns: int) -> None:
        old, job = allocation.span, allocation.job
        job.limit_ns, job.plan_ns = limit_ns, plan_ns
        self.timeline.clear()
        self.timeline.remove(old)
        allocation.span = Span(
            old.job_id, old.placement, old.start_ns, self.planned_end(old.start_ns, plan_ns)
        )
        self.timeline.add(allocation.span)
        self._note(allocation)

    def correct_estimates(self, now_ns: int) -> None:
        """Plan with the limits of the jobs that have run for as long as was estimated."""
        running, at = self.timeline.running, len(self.timeline.running)
        while at and running[at - 1].end_ns <= now_ns:
            at -= 1
        for job in [self.jobs[span.job_id] for span in reversed(running[at:])]:
            if job.allocation is not None and job.plan_ns < job.limit_ns:
                self.set_limit(job.allocation, job.limit_ns)

    def drop_outrun(self) -> None:
        while self.outrun:
            twin = self.outrun.pop()
            twin.twins = None
            self._withdraw(twin, PENDING)

    def end(self, job: Job, state: JobState) -> None:
        self.pickers.of(job).ended(job, state)
        self._withdraw(job, state)
        job.phase = GONE
        del self.jobs[job.job_id]
        if self.children or self.doomed:
            self.doomed.pop(job.job_id, None)
            self.settle(job.job_id, state is DONE)
        if job.array_id:
            array = self.arrays[job.array_id]
            array.tasks -= 1
            array.failed = array.failed or state is not DONE
            if array.tasks == 0:
                del self.arrays[job.array_id]
                self.settle(job.array_id, not array.failed)

    def settle(self, parent_id: int, succeeded: bool) -> None:
        """Tell the jobs that wait for a job or an array that it has ended."""
        for child_id in sorted(self.children.pop(parent_id, [])):
            child = self.jobs.get(child_id)
            if child is None or child.parents is None or child_id in self.doomed:
                continue
            if child.parents.get(parent_id) is (not succeeded):
                self.doomed[child_id] = parent_id
                continue
            child.parents.pop(parent_id, None)
            if not child.parents:
                child.parents = None
                child.spec = replace(child.spec, after=(), after_any=(), after_fail=())
                self.restart_age(child)
                self.reconsider(child)

    def restart_age(self, job: Job) -> None:
        job.eligible_ns = max(job.eligible_ns, self.pickers.context.now_ns, self.pickers.context.event_ns)

    def open_begun(self, now_ns: int) -> None:
        while self.next_begin_ns() <= now_ns:
            job = self.jobs[heappop(self.begins)[1]]
            if job.phase == GATED:
                self.reconsider(job)

    def expose(self, now_ns: int) -> None:
        """Let the jobs be preempted that have had their least run time."""
        while self.next_safe_end_ns() <= now_ns:
            allocation = self.jobs[heappop(self.safe_ends)[1]].allocation
            if allocation is not None:
                self._count_in_floors(allocation, -1)
                allocation.safe_until_ns = 0
                self._count_in_floors(allocation, 1)
                self._note(allocation)
                self.timeline.clear()

    def next_safe_end_ns(self) -> int:
        while self.safe_ends:
            at_ns, job_id = self.safe_ends[0]
            job = self.jobs.get(job_id)
            if job is not None and job.allocation is not None and job.allocation.safe_until_ns == at_ns:
                return at_ns
            heappop(self.safe_ends)
        return NEVER

    def next_begin_ns(self) -> int:
        while self.begins:
            at_ns, job_id = self.begins[0]
            job = self.jobs.get(job_id)
            if job is not None and job.begin_ns == at_ns:
                return at_ns
            heappop(self.begins)
        return NEVER

    def ineligible_reason(self, job: Job) -> Reason | None:
        """Return what keeps a job from being offered to its picker."""
        if job.spec.held:
            return reason(Cause.HELD)
        if job.parents:
            return reason(Cause.DEPENDENCY, str(min(job.parents)))
        if job.begin_ns > self.pickers.context.now_ns:
            return reason(Cause.BEGIN)
        return None

    def clear(self) -> None:
        """Take every job from its picker and its hosts, before another ledger takes over."""
        for job in self.jobs.values():
            self._withdraw(job, PENDING)

    def _class_of(self, spec: JobSpec, queue: str) -> JobClass:
        """Return a job's class in a queue, or in the first of several, and get the hosts ready for it."""
        job_class = self.classes.of(spec, queues_of(spec)[0] if "," in queue else queue)
        demand = job_class.shape.demand
        if demand.exclusive or (demand.gpus is not None and demand.gpus.picky):
            self.prepare_for(demand.resreq)
        return job_class

    def _enter(self, spec: JobSpec, job_id: int, queue: str) -> Job:
        named = spec.queue
        job = Job(spec, job_id, self._class_of(spec, queue or named), "," in named)
        if queue and queue in queues_of(spec):
            job.id += TWIN * queues_of(spec).index(queue)
        self.jobs[job.job_id] = job
        self._note_begin(job)
        if job.array_id:
            if job.array_id not in self.arrays:
                self.arrays[job.array_id] = Array()
            self.arrays[job.array_id].tasks += 1
        return job

    def _note_begin(self, job: Job) -> None:
        if job.begin_ns > self.pickers.context.now_ns:
            heappush(self.begins, (job.begin_ns, job.job_id))

    def _offer(self, job: Job) -> None:
        self._make_ready(job)
        if job.in_several:
            twins = job.twins = [job]
            for queue in queues_of(job.spec)[1:]:
                twin = Job(job.spec, job.job_id, self._class_of(job.spec, queue), True)
                twin.id, twin.twins, twin.eligible_ns = job.id + TWIN * len(twins), twins, job.eligible_ns
                twins.append(twin)
                self._make_ready(twin)

    def _make_ready(self, job: Job) -> None:
        job.phase = READY
        job_class = job.job_class
        job_class.ready += 1
        self.classes.progress.ready += 1
        if job_class.ready == 1 and job_class.divides:
            watch(job_class)
        self.pickers.of(job).push(job)

    def _withdraw(self, job: Job, state: JobState) -> None:
        if job.phase == GATED:
            return
        if job.twins is not None:
            self.outrun.extend(job.twins[1:])
            job.twins = None
            self.drop_outrun()
        self.pickers.of(job).withdraw(job, state)
        self._vacate(job)
        job.phase = GATED

    def _vacate(self, job: Job) -> None:
        """Take a job from its class if it waits, or else from its hosts."""
        allocation, job_class = job.allocation, job.job_class
        if allocation is None:
            job_class.ready -= 1
            self.classes.progress.ready -= 1
            if job_class.ready == 0:
                job_class.reported = None
                if job_class.divides:
                    unwatch(job_class)
            return
        job.allocation = None
        if job.phase == CLAIMING:
            del self.claims[job.job_id]
        if allocation.has_gpus:
            for grant in allocation.grants:
                self.hosts.by_name[grant.host].busy_gpus.difference_update(grant.gpus)
        if self.floors or job.phase == CLAIMING:  # a reserved job might now preempt, or a claim grow
            self.timeline.clear()
        self.timeline.remove(allocation.span)
        self._count(allocation, -1)

    def _take(self, allocation: Allocation, claiming: bool) -> None:
        job = allocation.job
        job.allocation = allocation
        job.phase = CLAIMING if claiming else RUNNING
        if claiming:
            self.claims[job.job_id] = allocation
        min_run_ns = 0 if claiming else job.job_class.shape.min_run_ns
        if min_run_ns and allocation.span.start_ns + min_run_ns > self.pickers.context.now_ns:
            allocation.safe_until_ns = allocation.span.start_ns + min_run_ns
            heappush(self.safe_ends, (allocation.safe_until_ns, job.job_id))
        allocation.charge = self.charge(allocation)
        self.timeline.add(allocation.span)
        self._count(allocation, 1)

    def _count(self, allocation: Allocation, sign: int) -> None:
        self.classes.limits.count(allocation, sign)
        if self.floors:
            self._count_in_floors(allocation, sign)
        self._note(allocation)

    def _note(self, allocation: Allocation) -> None:
        if self.journal is not None:
            self.journal.append(allocation)

    def _count_in_floors(self, allocation: Allocation, sign: int) -> None:
        for preempts, floor in self.floors:
            if not may_preempt(preempts, allocation):
                floor.apply(allocation.span.placement, -sign)

    def _placement_of(self, job: Job, grants: Sequence[HostGrant], claiming: bool) -> Placement:
        return placement_of(job.job_class.shape.demand, grants, self.hosts, self.timeline.now.held, claiming)


def _holds_gpus(grants: Sequence[HostGrant], claiming: bool) -> bool:
    return not claiming and any(grant.gpus for grant in grants)


def may_preempt(preempts: tuple[str, ...], victim: Allocation) -> bool:
    return (
        victim.job.phase == RUNNING
        and not victim.safe_until_ns
        and victim.job.job_class.shape.label in preempts
    )


def queues_of(spec: JobSpec) -> list[str]:
    return list(dict.fromkeys(spec.queue.split(",")))[:MAX_QUEUES]
