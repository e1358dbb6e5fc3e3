"""One session's reservations, and placement that respects them.

What a host has free only falls when a reservation on it begins, so each such moment leaves a `Mark`, and
a job fits for its whole length if it fits at its start and at each mark that it would cross.

Blocked jobs are planned only once some later job could start, since until then the plan decides nothing.
A job past its limit is planned to end at once. Jobs with no limit are planned to end after all others,
oldest first, so that a job that waits for them keeps its claim on the hosts of the oldest.
"""

from __future__ import annotations

from typing import Final

from xce.core.hosts import Hosts, in_preferred_order
from xce.core.jobs import FAR, Holds, Job
from xce.core.resources import Demand, Holding, Host, Mark, Placement
from xce.core.specs import NEVER


class Booking:
    def __init__(self, job: Job, start_ns: int, holdings: list[Holding]) -> None:
        self.job: Final = job
        self.start_ns: Final = start_ns
        self.holdings: Final = holdings


class Change:
    """The start (`sign` -1) or the end (+1) of a reservation."""

    def __init__(self, at_ns: int, holdings: list[Holding], sign: int) -> None:
        self.at_ns: Final = at_ns
        self.holdings: Final = holdings
        self.sign: Final = sign


class Plan:
    def __init__(self, hosts: Hosts, holds: Holds) -> None:
        self.hosts: Final = hosts
        self.holds: Final = holds
        self.now_ns = 0
        self.strict = False  # blocked jobs keep every host that they could use, instead of reserving
        self.blocked: Final[list[Job]] = []
        self.bookings: Final[list[Booking]] = []
        self._planned = 0  # how many of `blocked` have been planned
        self._changes: Final[list[Change]] = []  # earliest first

    def book_blocked(self) -> None:
        while self._planned < len(self.blocked) and not self.strict:
            self._reserve(self.blocked[self._planned])
            self._planned += 1

    def unbook(self) -> None:
        """Take the marks off the hosts. The blocked jobs can be booked again."""
        if self._planned:
            for booking in self.bookings:
                for holding in booking.holdings:
                    holding.host.marks.clear()
            self.bookings.clear()
            self._changes.clear()
            self._planned = 0

    def place_now(self, demand: Demand, end_ns: int) -> list[Holding] | None:
        """Place a job that would run until `end_ns`. With an end of 0, blocked jobs are ignored."""
        hosts = self.hosts
        if demand.order:
            return self.place(demand, in_preferred_order(hosts.ordered, demand), self.now_ns, end_ns)
        placement = Placement(demand)
        at = 0
        while at < len(hosts.ordered):
            host = hosts.ordered[at]
            if host.filed_slots < demand.small:
                at = hosts.position(host.gpus, demand.small, "")
            elif placement.offer(host, self._usable(demand, host, self.now_ns, end_ns)):
                return self._with_shared(placement, self.now_ns, end_ns)
            else:
                at += 1
        return None

    def place(self, demand: Demand, hosts: list[Host], start_ns: int, end_ns: int) -> list[Holding] | None:
        placement = Placement(demand)
        for host in hosts:
            if placement.offer(host, self._usable(demand, host, start_ns, end_ns)):
                return self._with_shared(placement, start_ns, end_ns)
        return None

    def spend(self, holdings: list[Holding], start_ns: int, end_ns: int) -> None:
        """Take from each mark in this time what these holdings use."""
        for holding in holdings:
            for mark in holding.host.marks:
                if start_ns <= mark.at_ns < end_ns:
                    mark.spare.add(holding, -1)

    def bound_ns(self, limit_ns: int) -> int:
        """Return the shortest limit that crosses all the reservations that `limit_ns` does."""
        end_ns = end_of(self.now_ns, limit_ns)
        latest_ns = 0
        for booking in self.bookings:
            if latest_ns < booking.start_ns < end_ns:
                latest_ns = booking.start_ns
        if latest_ns >= FAR:
            return NEVER
        return latest_ns - self.now_ns + 1 if latest_ns else 0

    def _usable(self, demand: Demand, host: Host, start_ns: int, end_ns: int) -> int:
        usable = demand.usable(host, host.free)
        if usable == 0 or end_ns == 0:
            return usable
        if self.strict:
            for job in self.blocked:
                if job.job_class.demand.could_use(host):
                    return 0
        for mark in host.marks:
            if mark.at_ns >= end_ns or usable == 0:
                break
            if mark.at_ns > start_ns:
                usable = min(usable, demand.usable(host, mark.spare))
        return usable

    def _with_shared(self, placement: Placement, start_ns: int, end_ns: int) -> list[Holding] | None:
        needs = placement.demand.shared_needs
        if not needs:
            return placement.holdings
        pool = self.hosts.pool
        if pool.free.lacks(needs, 0):
            return None
        for mark in pool.marks:
            if start_ns < mark.at_ns < end_ns and mark.spare.lacks(needs, 0):
                return None
        if self.strict and end_ns:
            kept = [need.name for job in self.blocked for need in job.job_class.demand.shared_needs]
            if any(need.name in kept for need in needs):
                return None
        placement.holdings.append(Holding(pool, 0, needs))
        return placement.holdings

    def _reserve(self, job: Job) -> None:
        """Walk through the coming ends of holds and changes of the plan, until the job fits."""
        trial = Trial(self, job.job_class.demand)
        holds, changes = self.holds.latest_first, self._changes
        next_hold, next_change = len(holds) - 1, 0
        while next_hold >= 0 or next_change < len(changes):
            at_ns = max(holds[next_hold].end_ns, self.now_ns + 1) if next_hold >= 0 else NEVER
            if next_change < len(changes):
                at_ns = min(at_ns, changes[next_change].at_ns)
            while next_hold >= 0 and holds[next_hold].end_ns <= at_ns:
                trial.change(holds[next_hold].holdings, 1)
                next_hold -= 1
            while next_change < len(changes) and changes[next_change].at_ns == at_ns:
                trial.change(changes[next_change].holdings, changes[next_change].sign)
                next_change += 1
            if trial.may_fit():
                end_ns = end_of(at_ns, job.limit_ns)
                holdings = trial.place(at_ns, end_ns)
                if holdings is not None:
                    self._book(Booking(job, at_ns, holdings), end_ns)
                    break
        trial.undo()

    def _book(self, booking: Booking, end_ns: int) -> None:
        """Enter a reservation, while the trial shows the hosts as they are when it starts."""
        start_ns = booking.start_ns
        for holding in booking.holdings:
            marks = holding.host.marks
            at = len(marks)
            while at and marks[at - 1].at_ns > start_ns:
                at -= 1
            if at == 0 or marks[at - 1].at_ns != start_ns:
                marks.insert(at, Mark(start_ns, holding.host.free.copy()))
        self.spend(booking.holdings, start_ns, end_ns)
        self.bookings.append(booking)
        self._insert(Change(start_ns, booking.holdings, -1))
        if end_ns != NEVER:
            self._insert(Change(end_ns, booking.holdings, 1))

    def _insert(self, change: Change) -> None:
        at = len(self._changes)
        while at and self._changes[at - 1].at_ns > change.at_ns:
            at -= 1
        self._changes.insert(at, change)


class Trial:
    """Asks "would it fit if ...?" by changing what hosts have free, until `undo`."""

    def __init__(self, plan: Plan, demand: Demand) -> None:
        self.plan: Final = plan
        self.demand: Final = demand
        self._hosts: Final[list[Host]] = []  # those changed, and those that were usable anyway
        self._usable = 0  # slots, over all hosts and ignoring marks
        for host in plan.hosts.ordered:
            usable = demand.usable(host, host.free)
            if usable:
                self._usable += usable
                self._include(host)

    def change(self, holdings: list[Holding], sign: int) -> None:
        demand = self.demand
        for holding in holdings:
            host = holding.host
            if host.available():
                if host.actual is None:
                    self._include(host)
                self._usable -= demand.usable(host, host.free)
                host.free.add(holding, sign)
                self._usable += demand.usable(host, host.free)

    def may_fit(self) -> bool:
        demand = self.demand
        if self._usable < demand.slots:
            return False
        return not (demand.shared_needs and self.plan.hosts.pool.free.lacks(demand.shared_needs, 0))

    def place(self, start_ns: int, end_ns: int) -> list[Holding] | None:
        demand = self.demand
        hosts = self._hosts
        if len(hosts) > 1:
            hosts = in_preferred_order([host for host in hosts if demand.usable(host, host.free)], demand)
        return self.plan.place(demand, hosts, start_ns, end_ns)

    def undo(self) -> None:
        for host in self._hosts:
            if host.actual is not None:
                host.free = host.actual
                host.actual = None

    def _include(self, host: Host) -> None:
        host.actual = host.free
        host.free = host.free.copy()
        self._hosts.append(host)


def end_of(start_ns: int, limit_ns: int) -> int:
    """Return until when a job needs its hosts."""
    return NEVER if limit_ns == NEVER or start_ns >= FAR else start_ns + limit_ns
