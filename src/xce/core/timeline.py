"""What is free, now and later. Running jobs, preemptors' claims and blocked jobs are all spans on it.

An admin's reservation binds only some jobs. It bars hosts in their windows, and its end is a point at which
nothing is freed.

The future is a list of points, each the start or the end of a span, with a count of the slots that are
free after it. Counting rules out most times quickly. For the rest, a cursor is moved along the points to
show the hosts as they will be. Points are listed only as far as anyone has looked, which is at least to the
last start, so beyond them what is free only grows.

A job past its limit is planned to end at once. Jobs with no limit are planned to end after all others,
oldest first, so a job that waits for them keeps the oldest's hosts.
"""

from __future__ import annotations

from typing import Final

from xce.core.calendar import Calendar
from xce.core.demand import Demand
from xce.core.endings import Ending, add_among, place_among
from xce.core.hosts import Hosts, HostSet
from xce.core.model.specs import NEVER
from xce.core.occupancy import Occupancy
from xce.core.placement import Part, Placement
from xce.core.resreq import Resreq
from xce.core.rooms import Room, Window

FAR: Final = NEVER - (1 << 40)  # jobs with no limit are planned to end from here on
_NO_SLOTS: Final = Part(0, 0, 0, 0)  # of the shared resources


class Lack:
    """What a placement showed: no job can keep more slots than these from one time until beyond another.

    That may be fewer than the count of free slots at any moment, since a job cannot move between hosts.
    """

    def __init__(self, slots: int, from_ns: int, at_ns: int) -> None:
        self.slots = slots
        self.from_ns: Final = from_ns
        self.at_ns: Final = at_ns


class TimePoint(Ending):
    def __init__(self, at_ns: int, placement: Placement, sign: int, job_id: int = 0) -> None:
        super().__init__(at_ns, job_id)
        self.at_ns = at_ns  # an end that is overdue is put off
        self.placement: Final = placement
        self.sign: Final = sign  # -1 for a start, +1 for an end
        self.free_slots = 0


class Span(TimePoint):
    """A placement, from one time until another. It is itself the point of its end."""

    def __init__(self, job_id: int, placement: Placement, start_ns: int, end_ns: int) -> None:
        super().__init__(end_ns, placement, 1, job_id)
        self.start_ns: Final = start_ns
        self.limit_ns = 0  # of a reservation: the time limit for which it was made
        self.lack_ns = NEVER  # and when those made before it first leave too few slots for it


class Timeline:
    """A reservation lasts until planning afresh might change it, or one that was made before it."""

    def __init__(self, hosts: Hosts, calendar: Calendar) -> None:
        self.hosts: Final = hosts
        self.calendar: Final = calendar
        self._nothing: Final = Placement(Demand(1, Resreq(), None, [], hosts))
        self.now_ns = 0
        self.now: Final = Occupancy(hosts)
        self.running: Final[list[Span]] = []  # the latest to end first, so the next are cheapest to remove
        self.reserved: Final[list[Span]] = []  # in the order in which they were made
        self.points: list[TimePoint] = []  # earliest first, and at one time the ends first
        self._starts: list[TimePoint] = []  # likewise
        self._lacks: list[Lack] = []
        self._spared: Final[list[Room]] = []  # the cursor's rooms that may have spares
        self._unlisted = 0  # how many of `running` end beyond the points
        self._ending: list[Span] = []  # reservations that do, the latest first
        self._cursor: Occupancy | None = None
        self._passed = -1  # how many points the cursor has passed; -1: it is not on the timeline
        self._version = 0  # of the hosts when the points were listed
        self._lasting = NEVER  # the reservations after so many are good for this session only

    def advance(self, now_ns: int) -> None:
        self.now_ns = now_ns
        if self.points and (self._version != self.hosts.version or self.points[0].at_ns <= now_ns + 1):
            self.clear()
        elif self._lasting != NEVER:
            self.keep(self._lasting)
        self._version = self.hosts.version

    def add(self, span: Span) -> None:
        """Add a span that has begun. It must fit what is reserved."""
        add_among(self.running, span)
        self.now.apply(span.placement, -1)
        if self.points:
            at = self._take(span, 0)
            if at < len(self.points):
                self._list_end(span, at)
            else:
                self._unlisted += 1
            if at < self._passed:
                self._passed += 1
            elif self._passed >= 0:
                self._seek(self._passed).apply(span.placement, -1)
            if not self.hosts.pooled and (count := self._count_from(span.end_ns)) < len(self.reserved):
                self._lasting = min(self._lasting, count)  # those that it crosses might prefer other hosts

    def remove(self, span: Span) -> None:
        """Remove a span that has begun. Reservations stay, up to the first that could use its hosts."""
        self.running.pop(place_among(self.running, span))
        self.now.apply(span.placement, 1)
        afresh = self.hosts.stale or self.calendar.last_end_ns > self.now_ns
        self.keep(0 if afresh else self._count_from(span.end_ns), span)
        if self.reserved:
            end_ns = span.at_ns
            free_slots = self.net_slots(_first_after(self.points, end_ns - 1)) + self._slack()
            for at, reserved in enumerate(self.reserved):
                if reserved.placement.demand.slots <= free_slots and self._might_start_before(at, end_ns):
                    self.keep(at)
                    break

    def keep(self, count: int, ended: Span | None = None) -> None:
        """Drop all but the first reservations, and the end of a span that has ended before any of those."""
        if count <= self._lasting:
            self._lasting = NEVER
        if count == 0 or self.reserved[0].start_ns == NEVER:  # no start would be left to hold the points
            self.clear()
        elif ended is not None or count < len(self.reserved):
            dropped = {} if ended is None else {ended.placement: -1}
            while len(self.reserved) > count:
                span = self.reserved.pop()
                dropped[span.placement] = 0
                self._change_spares(span, 1)
            self._unlist(dropped)

    def clear(self) -> None:
        """Drop every reservation."""
        if self.points or self.reserved:
            if self._passed >= 0:
                for room in self._spared:
                    room.spare = None
                self._spared.clear()
            if self.reserved:
                self.reserved.clear()
                self._starts, self._ending, self._lacks = [], [], []
            self.points = []
            self._passed, self._lasting = -1, NEVER

    def net_slots(self, points: int) -> int:
        """Return the count of free slots after so many points."""
        return self.points[points - 1].free_slots if points else self.now.net_slots()

    def first_lack_ns(self, slots: int, end_ns: int) -> int:
        """Return when a reservation first leaves too few slots for a job that starts now, or 0."""
        counted = slots - self._slack()
        for start in self._starts:
            if start.at_ns >= end_ns:
                break
            if start.free_slots < counted:
                return start.at_ns
        return self._known_lack_ns(slots, 0, end_ns)

    def last_start(self, before_ns: int) -> TimePoint | None:
        """Return where the last reservation before this time begins."""
        at = _first_after(self._starts, before_ns - 1)
        return self._starts[at - 1] if at else None

    def place(self, demand: Demand, end_ns: int) -> Placement | None:
        """Return where a demand fits from now until then."""
        placement = self.now.place(demand, self.window(demand, self.now_ns, end_ns))
        if placement is None:
            self._note_lack(demand, self.now.shortfall, 0, end_ns)
        return placement

    def window(self, demand: Demand, start_ns: int, end_ns: int, vacating: bool = False) -> Window | None:
        """Return what is reserved in this time, if anything is. `vacating`: with jobs taken away first."""
        window: Window | None = None
        at = -1 if self.hosts.pooled else len(self._starts) - 1
        while at >= 0 and self._starts[at].at_ns > start_ns:
            placement = self._starts[at].placement
            if self._starts[at].at_ns < end_ns:
                window = window or self._seek(self._passed).window(start_ns, end_ns)
                if placement.filled:
                    window.barred = window.barred | placement.filled if window.barred else placement.filled
                if vacating or placement.opened != placement.whole:
                    window.touched |= placement.hosts() if vacating else placement.opened
            at -= 1
        if demand.closures and (closed := demand.closed(start_ns, end_ns)):
            window = window or self.now.window()
            window.barred |= closed
        return window

    def first_with_slots(self, slots: int, limit_ns: int, at: int, before_ns: int) -> int:
        """Return the first point from `at` on with enough slots for long enough, or -1. None fits sooner."""
        wanted, slots = slots, slots - self._slack()
        points, starts = self.points, self._starts
        lack_ns = 0
        if not starts:
            at = max(at, _first_with(points, slots))
        while at < len(points) or self._extend():
            point = points[at]
            at += 1
            if point.at_ns >= before_ns:
                break
            if point.free_slots < slots or point.at_ns <= lack_ns:
                continue
            if at < len(points) and points[at].at_ns == point.at_ns:
                continue
            end_ns, later = end_of(point.at_ns, limit_ns), len(starts) - 1
            while later >= 0 and starts[later].at_ns > point.at_ns:
                if starts[later].at_ns < end_ns and starts[later].free_slots < slots:
                    lack_ns = starts[later].at_ns
                    break
                later -= 1
            if lack_ns < point.at_ns and not self._known_lack_ns(wanted, point.at_ns, end_ns):
                return at - 1
        return -1

    def book(self, job_id: int, demand: Demand, limit_ns: int) -> Span:
        """Reserve where and when a demand first fits. If nowhere, the span starts `NEVER`."""
        from_ns = 0  # it cannot start sooner than one before it that asks for the same, for no longer
        for other in reversed(self.reserved):
            if other.placement.demand is demand and other.limit_ns <= limit_ns:
                from_ns = other.start_ns
                break
        span = self._first_fit(job_id, demand, limit_ns, from_ns)
        span.limit_ns, slots = limit_ns, demand.slots - self._slack()
        for start in self._starts:
            if start.free_slots < slots:
                span.lack_ns = start.at_ns
                break
        self._reserve(span)
        return span

    def _first_fit(self, job_id: int, demand: Demand, limit_ns: int, from_ns: int) -> Span:
        at = _first_after(self.points, from_ns - 1) if from_ns else 0
        lacking = 0
        while (at := self.first_with_slots(demand.slots, limit_ns, at, NEVER) + 1) > 0:
            start_ns = self.points[at - 1].at_ns
            end_ns = end_of(start_ns, limit_ns)
            if self.hosts.pooled:
                found = Placement(demand)
                found.add(0, demand.slots)
                return Span(job_id, found, start_ns, end_ns)
            passed = self._passed
            cursor = self._seek(at)
            window = self.window(demand, start_ns, end_ns)
            while lacking > 0 and passed < at:  # only a host on which something ends can have more to give
                if self.points[passed].placement is self._nothing:  # an admin's reservation ends
                    lacking = 0
                elif self.points[passed].sign > 0:
                    lacking -= cursor.gain(self.points[passed].placement, demand, window)
                passed += 1
            if lacking <= 0:
                placement = cursor.place(demand, window)
                if placement is not None:
                    return Span(job_id, placement, start_ns, end_ns)
                lacking = cursor.shortfall
            self._note_lack(demand, lacking, start_ns, end_ns)
        return Span(job_id, Placement(demand), NEVER, NEVER)

    def _note_lack(self, demand: Demand, lacking: int, start_ns: int, end_ns: int) -> None:
        if demand.any_slots_will_do() and (last := self.last_start(end_ns)):
            self._lacks.append(Lack(demand.slots - lacking, start_ns, max(last.at_ns, start_ns)))

    def _known_lack_ns(self, slots: int, start_ns: int, end_ns: int) -> int:
        """Return a time by which a job is known to lack hosts, or 0."""
        for lack in self._lacks:
            if lack.slots < slots and lack.from_ns >= start_ns and lack.at_ns < end_ns:
                return lack.at_ns
        return 0

    def _reserve(self, span: Span) -> None:
        self.reserved.append(span)
        if span.start_ns == NEVER:
            return
        while (not self.points or self.points[-1].at_ns < span.start_ns) and self._extend():
            pass
        at = _first_after(self.points, span.start_ns)
        start = TimePoint(span.start_ns, span.placement, -1)
        start.free_slots = self.net_slots(at)
        if not self.hosts.pooled:
            self._leave_spares(span, self._seek(at))
        self.points.insert(at, start)
        self._starts.insert(_first_after(self._starts, span.start_ns), start)
        for lack in self._lacks:
            if span.start_ns <= lack.from_ns and lack.at_ns < span.end_ns:
                lack.slots -= span.placement.slots
        after = self._take(span, at)
        if after < len(self.points):
            self._list_end(span, after)
        elif span.end_ns != NEVER:
            add_among(self._ending, span)

    def _count_from(self, at_ns: int) -> int:
        """Return how many reservations were made before the first that starts before this time."""
        for at, span in enumerate(self.reserved):
            if span.start_ns < at_ns:
                return at
        return len(self.reserved)

    def _might_start_before(self, at: int, freed_ns: int) -> bool:
        """Say whether a reservation might move, now that what was to be free at that time is free at once.

        If it did not fit then, it can fit sooner only by ending before a start that it would have crossed.
        """
        span = self.reserved[at]
        soonest_ns, latest_ns = end_of(self.now_ns, span.limit_ns), end_of(freed_ns, span.limit_ns)
        if span.lack_ns < soonest_ns:
            return False
        return span.start_ns <= freed_ns or any(
            soonest_ns <= other.start_ns < latest_ns for other in self.reserved[:at]
        )

    def _unlist(self, dropped: dict[Placement, int]) -> None:
        """Take out the points of these placements, each given with the sign that it has before any point."""
        points, passed, free_slots = self.points, self._passed, self.now.net_slots()
        self.points, self._starts, self._lacks = [], [], []
        for placement in dropped:
            placement.listed = False
        for at, point in enumerate(points):
            if point.placement.listed:
                free_slots += point.placement.slots if point.sign > 0 else -point.placement.slots
                point.free_slots = free_slots
                self.points.append(point)
                if point.sign < 0:
                    self._starts.append(point)
            elif at < passed:
                dropped[point.placement] += point.sign
                self._passed -= 1
        self._ending = [span for span in self._ending if span.placement.listed]
        for placement, sign in dropped.items():
            placement.listed = True
            if sign and passed >= 0:
                self._seek(self._passed).apply(placement, 1)

    def _slack(self) -> int:
        return 0 if self.hosts.pooled else self.now.slack()

    def _extend(self) -> bool:
        """List the next ends, all those of one time, and say whether there were any."""
        points, running, ending = self.points, self.running, self._ending
        if not points:
            self._unlisted = len(running)
        at_ns = max(running[self._unlisted - 1].end_ns, self.now_ns + 1) if self._unlisted else NEVER
        if ending:
            at_ns = min(at_ns, ending[-1].end_ns)
        free_slots = self.net_slots(len(points))
        if self.calendar.last_end_ns > self.now_ns:
            opens_ns = self.calendar.next_end_ns(points[-1].at_ns if points else self.now_ns)
            if opens_ns <= at_ns and opens_ns != NEVER:
                at_ns = opens_ns
                points.append(TimePoint(at_ns, self._nothing, 1))
                points[-1].free_slots = free_slots
        while True:
            if self._unlisted and running[self._unlisted - 1].end_ns <= at_ns:
                self._unlisted -= 1
                point = running[self._unlisted]
            elif ending and ending[-1].end_ns <= at_ns:
                point = ending.pop()
            else:
                return at_ns != NEVER
            free_slots += point.placement.slots
            point.at_ns, point.free_slots = at_ns, free_slots
            points.append(point)

    def _take(self, span: Span, at: int) -> int:
        """Take a span from the spares and points that it crosses, from `at` on. Return the next point."""
        points, placement = self.points, span.placement
        while at < len(points) and points[at].at_ns < span.end_ns:
            points[at].free_slots -= placement.slots
            at += 1
        if self._starts and self._starts[-1].at_ns > span.start_ns:
            self._change_spares(span, -1)
        return at

    def _change_spares(self, span: Span, sign: int) -> None:
        """Take a span from the spares that it crosses, or give the last reservation back, with its own."""
        if self._passed >= 0:
            cursor, by = self._seek(self._passed), span.placement
            start_ns, end_ns = span.start_ns, span.end_ns
            for part in by.parts:
                if not part.whole:
                    cursor.rooms[part.bit].change_spares(start_ns, end_ns, by, part, by.demand.needs, sign)
            if by.demand.shared_needs and start_ns != NEVER:
                cursor.shared.change_spares(start_ns, end_ns, by, _NO_SLOTS, by.demand.shared_needs, sign)

    def _list_end(self, span: Span, at: int) -> None:
        span.free_slots = self.net_slots(at) + span.placement.slots
        self.points.insert(at, span)

    def _leave_spares(self, span: Span, cursor: Occupancy) -> None:
        """Note what it leaves of each host. One that it fills is simply barred to whatever would cross it."""
        placement, demand = span.placement, span.placement.demand
        filled = HostSet(len(cursor.rooms))
        for part in placement.parts:
            room = cursor.rooms[part.bit]
            if not part.whole and room.slots == part.slots:
                filled.flip(part.bit)
            elif not part.whole:
                room.leave_spare(span.start_ns, placement, part, demand.needs)
                self._spared.append(room)
        placement.filled = placement.whole | filled.value()
        if demand.shared_needs:
            self._spared.append(cursor.shared)
            cursor.shared.leave_spare(span.start_ns, placement, _NO_SLOTS, demand.shared_needs)

    def _seek(self, points: int) -> Occupancy:
        """Return the hosts as they are after so many points."""
        cursor = self._cursor
        if cursor is None:
            cursor = self._cursor = Occupancy(self.hosts)
        if self._passed < 0:
            cursor.follow(self.now)
            self._passed = 0
        while self._passed < points:
            point = self.points[self._passed]
            cursor.apply(point.placement, point.sign)
            self._passed += 1
        while self._passed > points:
            self._passed -= 1
            point = self.points[self._passed]
            cursor.apply(point.placement, -point.sign)
        return cursor


def end_of(start_ns: int, limit_ns: int) -> int:
    """Return until when a job needs its hosts."""
    return NEVER if limit_ns == NEVER or start_ns >= FAR else start_ns + limit_ns


def _first_after(points: list[TimePoint], at_ns: int) -> int:
    low, high = 0, len(points)
    while low < high:
        middle = (low + high) >> 1
        if points[middle].at_ns <= at_ns:
            low = middle + 1
        else:
            high = middle
    return low


def _first_with(rising: list[TimePoint], slots: int) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) >> 1
        if rising[middle].free_slots < slots:
            low = middle + 1
        else:
            high = middle
    return low
