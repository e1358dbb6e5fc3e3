"""The plan of one backfill pass, for a group of hosts that shares no queue with the rest.

A job is tried from each time at which a booking that it would cross ends. The plan keeps count of what bars
each host as that time moves, and of the slots that the others would have, which rules out most times.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from xce.core.calendar import Turn
from xce.core.demand import Demand
from xce.core.hosts import Hosts, bits_of
from xce.core.jobs import Job
from xce.core.model.answers import BackfillReservation
from xce.core.model.config import SlurmBackfill
from xce.core.model.specs import NEVER
from xce.core.neighbours import Vacancy
from xce.core.outlook import Outlook, Prospect
from xce.core.placement import Placement
from xce.core.spans import end_of


class Tested:
    """A job that was tested and blocked, as which of the pass, and in which turn."""

    def __init__(self, job: Job, number: int, turn: int) -> None:
        self.job: Final = job
        self.number: Final = number
        self.turn: Final = turn


class Booking(Turn):
    """Whole hosts for a blocked job. Its turn is rounded down to the resolution."""

    def __init__(self, tested: Tested, placement: Placement, at_ns: int, end_ns: int, step_ns: int) -> None:
        super().__init__(at_ns - at_ns % step_ns, end_ns - end_ns % step_ns)
        self.vacancies: Final[list[Vacancy]] = []
        self.job_id: Final = tested.job.job_id
        self.number: Final = tested.number
        self.placement: Final = placement
        self.at_ns: Final = at_ns

    def reservation(self, hosts: Hosts) -> BackfillReservation:
        placement = Placement(self.placement.demand)
        for part in self.placement.parts:
            placement.add(
                part.bit, hosts.by_bit[part.bit].total.slots if placement.demand.exclusive else part.slots
            )
        return BackfillReservation(self.job_id, self.at_ns, placement.grants(hosts, False))


class Plan:
    def __init__(self, members: int, hosts: Hosts, vacancies: list[Vacancy], terms: SlurmBackfill) -> None:
        self.members: Final = members
        self.tested: Final[list[Tested]] = []
        self.booked = 0  # how many of those have had their turn
        self.by_start: Final[list[Booking]] = []
        self._by_end: Final[list[Booking]] = []
        self._hosts: Final = hosts
        for bit in bits_of(members):
            vacancies[bit].group = members.bit_length()
        self._vacancies: Final = vacancies
        self._window_ns: Final = terms.window_ns
        self._resolution_ns: Final = terms.resolution_ns
        self._not_before: Final[dict[Demand, tuple[int, int]]] = {}  # from a time limit on, a start

        # The time that is looked at, and what bars hosts in it.
        self._start_ns = self._end_ns = 0
        self._begun = 0  # of `by_start`
        self._over = 0  # of `_by_end`
        self._closed = 0
        self._search: i64 = 0
        self._slots: i64 = 0  # that the search counts on, of hosts that nothing bars

    def clear(self) -> None:
        if self.booked:
            self._begun = self._over = 0
            self._start_ns = self._end_ns = -1
            for booking in self.by_start:
                for vacancy in booking.vacancies:
                    vacancy.booked.clear()
                    vacancy.booked_ns, vacancy.bars = NEVER, vacancy.closed
            self.by_start.clear()
            self._by_end.clear()
            self._not_before.clear()
            self.booked = 0
        self.tested.clear()

    def book_next(self, outlook: Outlook, now_ns: int) -> Booking | None:
        """Reserve for a job within the window, trying each time from which other hosts are open to it."""
        tested = self.tested[self.booked]
        self.booked += 1
        demand, limit_ns = tested.job.job_class.shape.demand, tested.job.plan_ns
        at_ns, horizon_ns, known = now_ns, now_ns + self._window_ns, self._not_before.get(demand)
        if known is not None and known[0] <= limit_ns:
            at_ns = known[1]
        prospect, gained, too_few = outlook.prospect(demand), 0, True
        self._search += 1
        self._slots = 0
        while at_ns <= horizon_ns:
            later_ns = self._bar(prospect, at_ns, end_of(at_ns, limit_ns))
            before_ns, placement = min(later_ns, horizon_ns), None
            gained = self._count(prospect, gained, before_ns)
            if self._slots >= demand.slots:
                too_few, placement = False, outlook.first_fit(prospect, tested.turn, now_ns, before_ns)
            elif too_few:
                self._not_before[demand] = (limit_ns, later_ns)
            if placement is None:
                at_ns = later_ns
                continue
            start_ns = max(outlook.start_ns, at_ns)
            end_ns = end_of(start_ns, limit_ns)
            if start_ns == at_ns or not self._is_barred(placement, start_ns, end_ns):
                return self._add(Booking(tested, placement, start_ns, end_ns, self._resolution_ns), now_ns)
            at_ns = start_ns
        return None

    def _count(self, prospect: Prospect, gained: i64, before_ns: int) -> i64:
        """Count further gains up to this time, until the slots are enough. Return how many are counted."""
        gains, wanted = prospect.gains, prospect.demand.slots
        while self._slots < wanted and gained < len(gains) and (gain := gains[gained]).end_ns <= before_ns:
            gained += 1
            vacancy = gain.vacancy
            if not vacancy.bars:
                self._slots += gain.usable - (vacancy.counted if vacancy.search == self._search else 0)
            vacancy.search, vacancy.counted = self._search, gain.usable
        return gained

    def _bar(self, prospect: Prospect, start_ns: int, end_ns: int) -> int:
        """Bar the hosts that are reserved during this time. Return when that first ends on one of use."""
        demand, closed, later_ns = prospect.demand, self._hosts.unavailable, NEVER
        for closure in demand.closures:
            if (turn := closure.crossed(start_ns, end_ns)) is not None:
                closed |= closure.hosts()
                if closure.hosts() & demand.eligible() & self._hosts.available:
                    later_ns = min(later_ns, turn.end_ns)
        if closed != self._closed:
            for bit in bits_of(self.members & (closed ^ self._closed)):
                vacancy = self._vacancies[bit]
                vacancy.closed = 1 - vacancy.closed
                self._change_bars(vacancy, 1 if vacancy.closed else -1)
            self._closed = closed
        self._look(start_ns, end_ns)
        for at in range(self._over, len(self._by_end)):
            booking = self._by_end[at]
            if booking.start_ns <= end_ns:
                for vacancy in booking.vacancies:
                    if prospect.by_bit[vacancy.bit] is not None:
                        return min(later_ns, booking.end_ns)
        return later_ns

    def _is_barred(self, placement: Placement, start_ns: int, end_ns: int) -> bool:
        for part in placement.parts:
            for turn in self._vacancies[part.bit].booked:
                if turn.end_ns > start_ns and turn.start_ns <= end_ns:
                    return True
        demand = placement.demand
        return len(demand.closures) > 0 and demand.closed(start_ns, end_ns) & placement.hosts() != 0

    def _look(self, start_ns: int, end_ns: int) -> None:
        """A booking bars its hosts if it begins by the end, and that is undone if it is over by the start."""
        by_start, by_end = self.by_start, self._by_end
        self._start_ns, self._end_ns = start_ns, end_ns
        while self._begun < len(by_start) and by_start[self._begun].start_ns <= end_ns:
            self._count_booking(by_start[self._begun], 1)
            self._begun += 1
        while self._begun and by_start[self._begun - 1].start_ns > end_ns:
            self._begun -= 1
            self._count_booking(by_start[self._begun], -1)
        while self._over < len(by_end) and by_end[self._over].end_ns <= start_ns:
            self._count_booking(by_end[self._over], -1)
            self._over += 1
        while self._over and by_end[self._over - 1].end_ns > start_ns:
            self._over -= 1
            self._count_booking(by_end[self._over], 1)

    def _add(self, booking: Booking, now_ns: int) -> Booking:
        for part in booking.placement.parts:
            vacancy = self._vacancies[part.bit]
            booking.vacancies.append(vacancy)
            vacancy.booked.append(booking)
            if booking.end_ns > now_ns:
                vacancy.booked_ns = min(vacancy.booked_ns, booking.start_ns)
        self.by_start.insert(_place(self.by_start, booking.start_ns, False), booking)
        self._by_end.insert(_place(self._by_end, booking.end_ns, True), booking)
        if booking.start_ns <= self._end_ns:
            self._begun += 1
            self._count_booking(booking, 1)
        if booking.end_ns <= self._start_ns:
            self._over += 1
            self._count_booking(booking, -1)
        return booking

    def _count_booking(self, booking: Booking, change: i64) -> None:
        for vacancy in booking.vacancies:
            self._change_bars(vacancy, change)

    def _change_bars(self, vacancy: Vacancy, change: i64) -> None:
        bars = vacancy.bars
        vacancy.bars = bars + change
        if vacancy.search == self._search and not (bars and bars + change):
            self._slots += vacancy.counted if bars else -vacancy.counted


def _place(bookings: list[Booking], at_ns: int, by_end: bool) -> int:
    low, high = 0, len(bookings)
    while low < high:
        middle = (low + high) >> 1
        if (bookings[middle].end_ns if by_end else bookings[middle].start_ns) <= at_ns:
            low = middle + 1
        else:
            high = middle
    return low
