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
from xce.core.endings import add_among, place_among
from xce.core.hosts import Hosts, HostSet
from xce.core.model.specs import NEVER
from xce.core.moves import Moves
from xce.core.occupancy import Occupancy
from xce.core.placement import Part, Placement
from xce.core.resreq import Resreq
from xce.core.rooms import Room, Window
from xce.core.spans import Span, TimePoint, end_of, first_after

_LACKS: Final = 256  # the most that are kept, since each job that is tried searches them all
_NO_SLOTS: Final = Part(0, 0, 0, 0)  # of the shared resources


class Lack:
    """What a placement showed: no job can keep more slots than these from one time until beyond another.

    That may be fewer than the count of free slots at any moment, since a job cannot move between hosts. It
    holds for the jobs that could use no slot that this demand could not.
    """

    def __init__(self, demand: Demand, slots: int, from_ns: int, at_ns: int) -> None:
        self.demand: Final = demand
        self.slots = slots
        self.from_ns: Final = from_ns
        self.at_ns: Final = at_ns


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
        self._moves: Final = Moves(self.now, self.running, self.reserved)
        self._passed = -1  # how many points the cursor has passed; -1: it is not on the timeline
        self._version = 0  # of the hosts when the points were listed
        self._lasting = NEVER  # the reservations after so many are good for this session only

    def advance(self, now_ns: int) -> None:
        self.now_ns = now_ns
        if self._version != self.hosts.version or (self.points and self.points[0].at_ns <= now_ns + 1):
            self.clear()
        elif self._lasting != NEVER:
            self.keep(self._lasting)
        self._version = self.hosts.version

    def add(self, span: Span) -> None:
        """Add a span that has begun. It must fit what is reserved."""
        add_among(self.running, span)
        self.now.apply(span.placement, -1)
        if (by_host := self._moves.by_host) is not None:
            self._moves.follow(span, by_host, True)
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
            if self.reserved and not self.hosts.pooled:
                count = min(len(self.reserved), self._lasting)
                self._lasting = min(self._lasting, self._moves.first_after_start(span, count, self.now_ns))

    def remove(self, span: Span) -> None:
        """Remove a span that has begun. Reservations stay, up to the first that could use its hosts."""
        self.running.pop(place_among(self.running, span))
        self.now.apply(span.placement, 1)
        if (by_host := self._moves.by_host) is not None:
            self._moves.follow(span, by_host, False)
        count = 0
        if self.reserved and not self.hosts.stale:
            counted = self.points if self.calendar.last_end_ns <= self.now_ns else None
            if count := min(self._lasting, self._moves.first_after_end(span, counted, self.now_ns)):
                self._unlist_end(span)
        self.keep(count)

    def keep(self, count: int) -> None:
        """Drop all but the first reservations."""
        if count <= self._lasting:
            self._lasting = NEVER
        if count == 0 or self.reserved[0].start_ns == NEVER:  # no start would be left to hold the points
            self.clear()
        elif count < len(self.reserved):
            dropped = self.reserved[count:]
            while len(self.reserved) > count:
                self._change_spares(self.reserved.pop(), 1)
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

    def first_lack_ns(self, demand: Demand, end_ns: int) -> int:
        """Return when a reservation first leaves too few slots for a job that starts now, or 0."""
        counted = demand.slots - self._slack()
        for start in self._starts:
            if start.at_ns >= end_ns:
                break
            if start.free_slots < counted:
                return start.at_ns
        return self._known_lack_ns(demand, 0, end_ns)

    def last_start(self, before_ns: int) -> TimePoint | None:
        """Return where the last reservation before this time begins."""
        at = first_after(self._starts, before_ns - 1)
        return self._starts[at - 1] if at else None

    def place(self, demand: Demand, end_ns: int) -> Placement | None:
        """Return where a demand fits from now until then."""
        placement = self.now.place(demand, self.window(demand, self.now_ns, end_ns))
        if placement is None and len(self._lacks) < _LACKS and not (demand.shared_needs or demand.closures):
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

    def first_with_slots(
        self, demand: Demand, limit_ns: int, at: int, before_ns: int, tight: bool = True
    ) -> int:
        """Return the first point from `at` on with enough slots for long enough, or -1. None fits sooner.

        Unless it is `tight`, every reservation is known to leave enough.
        """
        slots = demand.slots - self._slack()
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
            end_ns, later = end_of(point.at_ns, limit_ns), len(starts) - 1 if tight else -1
            while later >= 0 and starts[later].at_ns > point.at_ns:
                if starts[later].at_ns < end_ns and starts[later].free_slots < slots:
                    lack_ns = starts[later].at_ns
                    break
                later -= 1
            if lack_ns < point.at_ns and not self._known_lack_ns(demand, point.at_ns, end_ns):
                return at - 1
        return -1

    def book(self, job_id: int, demand: Demand, limit_ns: int) -> Span:
        """Reserve where and when a demand first fits. If nowhere, the span starts `NEVER`."""
        from_ns = 0  # it cannot start sooner than one before it that asks for the same, for no longer
        for other in reversed(self.reserved):
            if other.placement.demand is demand and other.limit_ns <= limit_ns:
                from_ns = other.start_ns
                break
        lack_ns, last_lack_ns, slots = NEVER, 0, demand.slots - self._slack()
        for start in self._starts:
            if start.free_slots < slots:
                lack_ns, last_lack_ns = min(lack_ns, start.at_ns), start.at_ns
        span = self._first_fit(job_id, demand, limit_ns, from_ns, last_lack_ns)
        span.limit_ns, span.lack_ns = limit_ns, lack_ns
        self._reserve(span)
        return span

    def _first_fit(self, job_id: int, demand: Demand, limit_ns: int, start_ns: int, lack_ns: int) -> Span:
        """Search from this time on. `lack_ns` is when a reservation last leaves too few slots."""
        at = first_after(self.points, start_ns - 1) if start_ns else 0
        lacking = 0
        while (at := self.first_with_slots(demand, limit_ns, at, NEVER, start_ns < lack_ns) + 1) > 0:
            start_ns = self.points[at - 1].at_ns
            end_ns = end_of(start_ns, limit_ns)
            if self.hosts.pooled:
                found = Placement(demand)
                found.add(0, demand.slots)
                return Span(job_id, found, start_ns, end_ns)
            passed = self._passed
            cursor = self._seek(at)
            if lacking > 0 and not self._gains(demand, passed, cursor):
                continue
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
            if demand.any_slots_will_do():
                self._note_lack(demand, lacking, start_ns, end_ns)
        return Span(job_id, Placement(demand), NEVER, NEVER)

    def _gains(self, demand: Demand, passed: int, cursor: Occupancy) -> bool:
        """Say whether the points since then free anything that a demand could use if nothing came later."""
        for at in range(passed, self._passed):
            point = self.points[at]
            if point.sign > 0 and (
                point.placement is self._nothing or cursor.gain(point.placement, demand, None)
            ):
                return True
        return False

    def _note_lack(self, demand: Demand, lacking: int, start_ns: int, end_ns: int) -> None:
        if last := self.last_start(end_ns):
            self._lacks.append(Lack(demand, demand.slots - lacking, start_ns, max(last.at_ns, start_ns)))

    def _known_lack_ns(self, demand: Demand, start_ns: int, end_ns: int) -> int:
        """Return a time by which a job is known to lack hosts, or 0."""
        for lack in self._lacks:
            covers = lack.slots < demand.slots and lack.from_ns >= start_ns and lack.at_ns < end_ns
            if covers and lack.demand.could_use_all_of(demand):
                return lack.at_ns
        return 0

    def _reserve(self, span: Span) -> None:
        self.reserved.append(span)
        if span.start_ns == NEVER:
            return
        while (not self.points or self.points[-1].at_ns < span.start_ns) and self._extend():
            pass
        at = first_after(self.points, span.start_ns)
        start = TimePoint(span.start_ns, span.placement, -1)
        start.free_slots = self.net_slots(at)
        if not self.hosts.pooled:
            self._note_host(span, at)
            self._leave_spares(span, self._seek(at))
        self.points.insert(at, start)
        self._starts.insert(first_after(self._starts, span.start_ns), start)
        for lack in self._lacks:
            if span.start_ns <= lack.from_ns and lack.at_ns < span.end_ns:
                lack.slots -= span.placement.slots
        after = self._take(span, at)
        if after < len(self.points):
            self._list_end(span, after)
        elif span.end_ns != NEVER:
            add_among(self._ending, span)

    def _unlist_end(self, span: Span) -> None:
        """Give a span that has ended back to the points and spares that it crosses."""
        if self._starts and self._starts[0].at_ns < span.end_ns:
            self._change_spares(span, 1)
        points, slots, at = self.points, span.placement.slots, 0
        while at < len(points) and (point := points[at]) is not span:
            point.free_slots += slots
            at += 1
        if at < len(points):
            points.pop(at)
        else:
            self._unlisted -= 1
        if at < self._passed:
            self._passed -= 1
        elif self._passed >= 0:
            self._seek(self._passed).apply(span.placement, 1)
        self._lacks.clear()

    def _unlist(self, dropped: list[Span]) -> None:
        """Take out the points of these reservations."""
        points, passed, free_slots = self.points, self._passed, self.now.net_slots()
        self.points, self._starts, self._lacks = [], [], []
        for span in dropped:
            span.placement.listed = False
        begun: dict[Placement, None] = {}  # as the cursor sees them
        for at, point in enumerate(points):
            if point.placement.listed:
                free_slots += point.placement.slots if point.sign > 0 else -point.placement.slots
                point.free_slots = free_slots
                self.points.append(point)
                if point.sign < 0:
                    self._starts.append(point)
            elif at < passed:
                self._passed -= 1
                if point.sign < 0:
                    begun[point.placement] = None
                else:
                    del begun[point.placement]
        self._ending = [span for span in self._ending if span.placement.listed]
        for placement in begun:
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
        """Take a span from the spares that it crosses, or give it back; the last reservation with its own."""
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

    def _note_host(self, span: Span, at: int) -> None:
        """Let a reservation of a part of one host outlast the jobs that come and go beside it."""
        placement, demand = span.placement, span.placement.demand
        if demand.flexible or demand.large < demand.slots or placement.whole:
            return
        if not (demand.ordered or demand.shared_needs or demand.cards() or demand.any_slots_will_do()):
            span.only_bit, placement.opened = placement.parts[0].bit, placement.hosts()
            while at and not span.has_rivals and (point := self.points[at - 1]).at_ns == span.start_ns:
                span.has_rivals = point.sign > 0 and point.placement.hosts() != placement.hosts()
                at -= 1

    def _leave_spares(self, span: Span, cursor: Occupancy) -> None:
        """Note what it leaves of each host. One that it fills is simply barred to whatever would cross it."""
        placement, demand = span.placement, span.placement.demand
        filled = HostSet(len(cursor.rooms))
        for part in placement.parts:
            room = cursor.rooms[part.bit]
            if not part.whole and room.slots == part.slots and span.only_bit < 0:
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


def _first_with(rising: list[TimePoint], slots: int) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) >> 1
        if rising[middle].free_slots < slots:
            low = middle + 1
        else:
            high = middle
    return low
