"""What one host has free over time. Admins' reservations are left out."""

from __future__ import annotations

from typing import Final

from xce.core.demand import Demand
from xce.core.hosts import Amounts
from xce.core.model.specs import NEVER
from xce.core.placement import Part, Placement
from xce.core.rooms import Room
from xce.core.spans import Span, end_of


class Level(Amounts):
    """What a host has free from this time until the next level."""

    def __init__(self, at_ns: int, free: Amounts, later: Level | None) -> None:
        self.at_ns: Final = at_ns
        self.later = later
        self.copy_from(free)

    def at(self, at_ns: int) -> Level:
        """Return the level that begins at this time, which may be a new one."""
        level = self
        while level.later is not None and level.later.at_ns <= at_ns:
            level = level.later
        if level.at_ns >= at_ns:
            return level
        later = level.later = Level(at_ns, level, level.later)
        return later


class Profile:
    """Ask about reservations in their order: for each, those before it are first taken from the levels."""

    def __init__(self, room: Room, running: list[Span], now_ns: int) -> None:
        self._room: Final = room
        self._taken = 0  # how many reservations
        self._first: Final = Level(now_ns, room, None)
        self._asked: Span | None = None
        self._use_ns = 0  # for the last that was asked about
        level = self._first
        for span in reversed(running):
            if part := _part_on(span.placement, room.bit):
                level = level.at(span.end_ns)
                level.add(part.slots, span.placement.demand.needs, part.cards, 1)

    def serves(self, reserved: list[Span], at: int, before_ns: int) -> bool:
        """Say whether the job of a reservation could begin to use the host before this time."""
        span, asked = reserved[at], self._asked
        demand = span.placement.demand
        alike = asked is not None and asked.placement.demand is demand and asked.limit_ns <= span.limit_ns
        if alike and self._use_ns >= before_ns:
            return False
        while self._taken < at:
            self._take(reserved[self._taken])
            self._taken += 1
        self._asked, self._use_ns = span, self._first_use_ns(demand, span.limit_ns)
        return self._use_ns < before_ns

    def _take(self, span: Span) -> None:
        if part := _part_on(span.placement, self._room.bit):
            level: Level | None = self._first.at(span.start_ns)
            self._first.at(span.end_ns)
            while level is not None and level.at_ns < span.end_ns:
                level.add(part.slots, span.placement.demand.needs, part.cards, -1)
                level = level.later

    def _first_use_ns(self, demand: Demand, limit_ns: int) -> int:
        least = self._room.host.total.slots if demand.exclusive else demand.small
        start_ns = NEVER
        level: Level | None = self._first
        while level is not None and (start_ns == NEVER or level.at_ns < end_of(start_ns, limit_ns)):
            if level.slots < least or not demand.usable_of(level):
                start_ns = NEVER
            elif start_ns == NEVER:
                start_ns = level.at_ns
            level = level.later
        return start_ns


def _part_on(placement: Placement, bit: int) -> Part | None:
    for part in placement.parts:
        if part.bit == bit or (part.count > 1 and part.whole >> bit & 1):
            return part
    return None
