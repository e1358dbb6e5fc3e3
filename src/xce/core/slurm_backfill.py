"""Slurm's two passes.

Every session is a strict pass: a blocked job closes its queue's hosts to the jobs behind it. Once in an
interval a session is a backfill pass too, and tests the first jobs, within some depths. A tested job may
start on any host that is not reserved during its time limit. If it cannot, it reserves whole hosts, however
little of them it needs, from when the running jobs would leave it room there. Those are booked only as far
as it takes to judge a job that fits now.

Slurm judges limits on resources only after it has tested a job. So a job that one stops reserves nothing,
but counts against the depths. One that a limit on jobs stops does not.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from xce.core.backfill import Backfiller
from xce.core.bookings import Booking, Plan, Tested
from xce.core.demand import Demand
from xce.core.hosts import without
from xce.core.jobs import ANY_LIMIT, Job
from xce.core.ledger import Ledger
from xce.core.model.answers import BackfillReservation
from xce.core.model.config import Config
from xce.core.model.specs import NEVER
from xce.core.neighbours import Vacancy, choose, size_of
from xce.core.occupancy import Occupancy
from xce.core.outlook import Outlook
from xce.core.placement import Placement
from xce.core.rooms import Window
from xce.core.spans import end_of
from xce.text.units import SECOND_NS

_QUEUE: Final = 0  # kinds of depth; 2 is a user in a queue
_USER: Final = 1
_ASSOCIATION: Final = 3
_FOLLOWED: Final = 1024  # changes, beyond one for each running job, after which outlooks are made anew


class Partition:
    """A queue's hosts, and the plan that it shares with all queues that have any of them."""

    def __init__(self, hosts: int, plan: Plan) -> None:
        self.hosts: Final = hosts
        self.plan: Final = plan
        self.closed_session = -1  # the last in which a blocked job kept its hosts


class SlurmBackfiller(Backfiller):
    def __init__(self, ledger: Ledger, config: Config) -> None:
        super().__init__(ledger, config)
        terms = self.terms = config.slurm
        self._most_tasks: Final = terms.max_job_array_resv
        depths = (terms.max_job_part, terms.max_job_user, terms.max_job_user_part, terms.max_job_assoc)
        self._depths: Final = {kind: most for kind, most in enumerate(depths) if most}
        self._has_depths: Final = any(depths)
        self._depth_left = 0
        self._testing = False  # the job that is being decided
        self._counts: Final[dict[tuple[int, str, str], int]] = {}  # of tested jobs
        self._tasks: Final[dict[int, int]] = {}  # of each array, those that are tested and blocked
        self._stopped: Final[set[int]] = set()  # arrays that a limit stops, each of which counts once
        self._refused: Final[dict[Demand, int]] = {}  # the shortest time limit with which it was, when tested
        self._none_left = False  # every host is kept

        self._layout = -1  # for which the rest hold
        self._vacancies: list[Vacancy] = []
        self._by_weight: list[int] = []  # sets of hosts, the lightest first
        self._partitions: list[Partition] = []  # by the number of the queue
        self._plans: list[Plan] = []
        self._outlooks: Final[dict[tuple[str, ...], Outlook]] = {}

    def begin(self, now_ns: int) -> None:
        super().begin(now_ns)
        self._depth_left = 0
        self._none_left = not self.ledger.hosts.available
        if self.last_pass_ns and not self.owed:  # what ends a quiet spell goes to a strict pass first
            self.last_pass_ns = max(self.last_pass_ns, now_ns + SECOND_NS - self.interval_ns)
        self.owed = True
        if self.interval_ns and now_ns >= self.last_pass_ns + self.interval_ns:
            self.last_pass_ns, self.owed, self._depth_left = now_ns, False, self.terms.max_job_test
            self._counts.clear()
            self._tasks.clear()
            self._stopped.clear()
            self._refused.clear()
            progress = self.ledger.classes.progress
            progress.counting = self._has_depths or progress.ready > self._depth_left
        self._forget_plans()

    def reserved_again(self, job: Job) -> bool:
        """No job is. But this is where each comes first, and is counted."""
        self._testing = self._depth_left > 0 and self._count(job)
        return False

    def stop(self, job: Job, bound_ns: int) -> int:
        classes, job_class = self.ledger.classes, job.job_class
        if not classes.progress.counting or job.array_id in self._stopped:
            return bound_ns
        if not job_class.queue.open or classes.impossible(job_class.shape) is not None:
            return bound_ns
        for limit in job_class.limits:
            if limit.rule.resource == "jobs" and limit.reached():
                return bound_ns
        self._count(job)
        if job.array_id:
            self._stopped.add(job.array_id)
        self.all_kept = not self._depth_left and self._none_left
        return bound_ns if job.array_id or self._class_is_done(job) else ANY_LIMIT

    def block(self, job: Job, bound_ns: int) -> int:
        shape, session = job.job_class.shape, self.ledger.classes.progress.session
        partition, noted = self._partitions[shape.queue.number], self._testing or not self.blocked
        lacks_shared = self._lacks_shared(shape.demand)
        if partition.closed_session != session and not (lacks_shared or self.shut_out(job)):
            partition.closed_session = session
            if without(partition.hosts, self._kept):
                noted, self._kept = True, self._kept | partition.hosts
                self._none_left = not without(self.ledger.hosts.available, self._kept)
        if self._testing:
            self._defer(job, partition.plan, len(self.blocked))
            if job.array_id:
                self._tasks[job.array_id] = self._tasks.get(job.array_id, 0) + 1
        if noted:
            self.blocked.append(job)
        if self._depth_left and not self._class_is_done(job):
            return ANY_LIMIT
        self.all_kept = not self._depth_left and self._none_left
        return 0 if partition.closed_session == session or lacks_shared else job.plan_ns

    def binds_shape(self, job: Job) -> bool:
        """Not if only its user's depth is reached, since the jobs of others are still tested."""
        return not self._depth_left or self._array_is_done(job) or self._is_too_deep(job, _USER)

    def passes_over(self, job: Job) -> bool:
        closed_session = self._partitions[job.job_class.queue.number].closed_session
        return not self._depth_left and closed_session == self.ledger.classes.progress.session

    def place(self, job: Job) -> Placement | None:
        demand, now = job.job_class.shape.demand, self.ledger.timeline.now
        if not self._might_start(job, now):
            return None
        if demand.ordered:
            return now.place(demand, self.window(job))
        vacancies: list[Vacancy] = []
        allowed, slots = self._allowed(job), 0
        for hosts in self._by_weight:
            if hosts & allowed:
                slots += self._gather(job, now, hosts & allowed, vacancies)
                if slots >= demand.slots and (placement := choose(demand, vacancies)):
                    now.choose_cards(placement, None)
                    return placement
        if self._testing:
            self._refused[demand] = job.plan_ns
        return None

    def bound_ns(self, job: Job, preempts: bool) -> int:
        return 0  # `block` has no use for one

    def allows_claim(self, job: Job) -> bool:
        return self._might_start(job, self.ledger.floor_of(job.job_class.shape))

    def window(self, job: Job, vacating: bool = False) -> Window | None:
        timeline = self.ledger.timeline
        window, end_ns = timeline.now.window(), end_of(timeline.now_ns, job.plan_ns)
        window.barred = job.job_class.shape.demand.closed(timeline.now_ns, end_ns)
        if self._testing:
            booked = [each.bit for each in self._vacancies if each.booked_ns <= min(end_ns, NEVER - 1)]
            window.barred |= timeline.hosts.set_of(booked)
        else:
            window.barred |= self._kept
        return window

    def reservations(self, afresh: bool) -> list[BackfillReservation]:
        if afresh:
            self._forget_plans()
            for number, job in enumerate(self.still_blocked()):
                self._defer(job, self._partitions[job.job_class.queue.number].plan, number)
        for plan in self._plans:
            while plan.booked < len(plan.tested):
                self._book_in(plan)
        bookings = [booking for plan in self._plans for booking in plan.by_start]
        return [each.reservation(self.ledger.hosts) for each in sorted(bookings, key=lambda one: one.number)]

    def _defer(self, job: Job, plan: Plan, number: int) -> None:
        if not self._lacks_shared(job.job_class.shape.demand):
            plan.tested.append(Tested(job, number, self.ledger.classes.progress.turn))

    def _might_start(self, job: Job, hosts: Occupancy) -> bool:
        """Book the jobs ahead of one in its plan, but stop as soon as that leaves it too little here."""
        demand, timeline = job.job_class.shape.demand, self.ledger.timeline
        partition = self._partitions[job.job_class.queue.number]
        plan, remembers = partition.plan, self._testing and hosts is timeline.now
        if remembers and job.plan_ns >= self._refused.get(demand, ANY_LIMIT):
            return False
        if not self._testing and partition.closed_session == self.ledger.classes.progress.session:
            return False
        if plan.booked == len(plan.tested):
            return True
        vacancies: list[Vacancy] = []
        slots = self._gather(job, hosts, self._allowed(job), vacancies)
        end_ns = end_of(timeline.now_ns, job.plan_ns)
        for vacancy in vacancies:
            vacancy.wanted = vacancy.usable
        while slots >= demand.slots and plan.booked < len(plan.tested):
            booking = self._book_in(plan)
            if self._testing and booking and booking.end_ns > timeline.now_ns and booking.start_ns <= end_ns:
                for vacancy in booking.vacancies:
                    slots -= vacancy.wanted
                    vacancy.wanted = 0
        for vacancy in vacancies:
            vacancy.wanted = 0
        if remembers and slots < demand.slots:
            self._refused[demand] = job.plan_ns
        return slots >= demand.slots

    def _allowed(self, job: Job) -> int:
        """Return the hosts that it may use, but for bookings."""
        demand, now_ns = job.job_class.shape.demand, self.ledger.timeline.now_ns
        allowed = without(demand.eligible(), demand.closed(now_ns, end_of(now_ns, job.plan_ns)))
        return allowed if self._testing else without(allowed, self._kept)

    def _gather(self, job: Job, hosts: Occupancy, among: int, vacancies: list[Vacancy]) -> int:
        """List those of these hosts that it could use a part of, and return how many slots that makes."""
        demand, rooms, slots = job.job_class.shape.demand, hosts.rooms, 0
        end_ns = min(end_of(self.ledger.timeline.now_ns, job.plan_ns), NEVER - 1) if self._testing else -1
        among &= hosts.idle() if demand.exclusive else hosts.open()
        octets, small = among.to_bytes(len(rooms) // 8 + 1, "little"), demand.small
        for at in range(i64(len(octets) - 1), -1, -1):
            octet: i64 = octets[at]
            bit: i64 = at * 8 + 7
            while octet:
                if octet & 128 and (room := rooms[bit]).slots >= small:
                    vacancy = self._vacancies[bit]
                    if vacancy.booked_ns > end_ns and (usable := demand.usable_of(room)):
                        vacancy.usable, vacancy.size = usable, size_of(demand, room)
                        vacancy.idle = room.slots == room.host.total.slots
                        vacancies.append(vacancy)
                        slots += usable
                octet, bit = (octet & 127) * 2, bit - 1
        return slots

    def _book_in(self, plan: Plan) -> Booking | None:
        ledger, preempts = self.ledger, plan.tested[plan.booked].job.job_class.shape.preempts
        if ledger.journal:
            for each in self._outlooks.values():
                for allocation in ledger.journal:
                    each.follow(allocation)
            ledger.journal.clear()
        outlook = self._outlooks.get(preempts)
        if outlook is None:
            outlook = self._outlooks[preempts] = Outlook(ledger, preempts, self._vacancies)
            ledger.journal = []
        self.jobs_booked += 1
        return plan.book_next(outlook, ledger.timeline.now_ns)

    def _forget_plans(self) -> None:
        ledger, journal = self.ledger, self.ledger.journal
        for plan in self._plans:
            if plan.tested:
                plan.clear()
        moved = self._layout != ledger.hosts.layout
        if moved or (journal is not None and len(journal) > len(ledger.timeline.running) + _FOLLOWED):
            self._outlooks.clear()
            ledger.journal = None
        if moved:
            self._lay_out()

    def _lay_out(self) -> None:
        hosts = self.ledger.hosts
        self._layout, self._vacancies = hosts.layout, [Vacancy(host) for host in hosts.by_bit]
        by_weight: dict[int, int] = {}
        for host, members in hosts.kinds:
            by_weight[host.weight] = by_weight.get(host.weight, 0) | members
        self._by_weight = [by_weight[weight] for weight in sorted(by_weight)]
        queues = [
            hosts.set_of([host.bit for host in hosts.by_bit if not queue.hosts or host.name in queue.hosts])
            for queue in self.ledger.classes.queues.values()
        ]
        groups: list[int] = []
        for members in queues:
            joined = members | sum([group for group in groups if group & members])
            groups = [*[group for group in groups if not group & members], joined]
        self._plans = [Plan(group, hosts, self._vacancies, self.terms) for group in groups]
        self._partitions = [
            Partition(members, next(plan for plan in self._plans if plan.members & members == members))
            for members in queues
        ]

    def _count(self, job: Job) -> bool:
        """Count a job as tested if it is within the depths, and say whether it is."""
        if self._array_is_done(job):
            return False
        if self._has_depths:
            if self._is_too_deep(job, NEVER):
                return False
            for kind in self._depths:
                key = _counted_as(job, kind)
                self._counts[key] = self._counts.get(key, 0) + 1
        self._depth_left -= 1
        if not self._depth_left:
            self.ledger.classes.progress.counting = False
        return True

    def _class_is_done(self, job: Job) -> bool:
        """Say whether no later job of its class will be tested."""
        kinds = _ASSOCIATION if job.job_class.one_user else _USER
        return self._array_is_done(job) or (self._has_depths and self._is_too_deep(job, kinds))

    def _is_too_deep(self, job: Job, kinds: int) -> bool:
        """Say whether it is past a depth, of those before this kind."""
        for kind, most in self._depths.items():
            if kind < kinds and self._counts.get(_counted_as(job, kind), 0) >= most:
                return True
        return False

    def _array_is_done(self, job: Job) -> bool:
        return job.array_id > 0 and self._tasks.get(job.array_id, 0) >= self._most_tasks

    def _lacks_shared(self, demand: Demand) -> bool:
        needs = demand.shared_needs
        return len(needs) > 0 and self.ledger.timeline.now.shared.lacks(needs, 0) != ""


def _counted_as(job: Job, kind: int) -> tuple[int, str, str]:
    where = "" if kind == _USER else job.project if kind == _ASSOCIATION else job.job_class.queue.name
    return kind, "" if kind == _QUEUE else job.spec.user, where
