"""What is left of a host that jobs share: now, and when each reservation begins on it."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from xce.core.demand import Demand, preference
from xce.core.gpus import Cards
from xce.core.hosts import Amounts, Host, Need
from xce.core.placement import Part, Placement


class Spare(Amounts):
    """What a host has left at the moment when a reservation begins on it."""

    def __init__(self, at_ns: int, left: Amounts, earlier: Spare | None, by: Placement) -> None:
        self.by: Final = by
        self.at_ns: Final = at_ns
        self.earlier = earlier
        self.copy_from(left)


class Room(Amounts):
    """What is left of a host, or of the shared resources, by the jobs that hold only a part."""

    def __init__(self, host: Host) -> None:
        self.host: Final = host
        self.bit: Final = host.bit  # these two are here so that a walk need not touch the host
        self.full_key: Final = preference(host.rank, 0, host.bit)
        self.jobs = 0
        self.spare: Spare | None = None  # the latest; only the timeline's cursor has any
        self.usable = 0  # by the demand that is being placed
        self.changed = False
        self.unfiled = False
        self.available = host.available()  # the rest are as last filed
        self.covered = False  # another job holds the whole host, as a victim does under a claim
        self.in_part = False
        self.key = 0  # its preference; 0: it is not listed
        self.owed = 0  # slots that are taken beyond what it has to give
        self.copy_from(host.total)

    def leave_spare(self, at_ns: int, by: Placement, part: Part, needs: list[Need]) -> None:
        """Note what a reservation that begins at this moment leaves of the room."""
        later, earlier = None, self.spare
        while earlier is not None and earlier.at_ns > at_ns:
            later, earlier = earlier, earlier.earlier
        spare = Spare(at_ns, self, earlier, by)
        spare.add(part.slots, needs, part.cards, -1)
        if later is None:
            self.spare = spare
        else:
            later.earlier = spare

    def change_spares(
        self, start_ns: int, end_ns: int, by: Placement, part: Part, needs: list[Need], sign: int
    ) -> None:
        later, spare = None, self.spare
        while spare is not None and spare.at_ns > start_ns:
            if spare.at_ns < end_ns:
                spare.add(part.slots, needs, part.cards, sign)
            later, spare = spare, spare.earlier
        if sign > 0 and spare is not None and spare.by is by:
            if later is None:
                self.spare = spare.earlier
            else:
                later.earlier = spare.earlier


class Window:
    """What a job must leave to others between its start and its end.

    What is free falls only where a reservation begins, so those are the only moments that matter.
    """

    def __init__(self, start_ns: int, end_ns: int, rooms: list[Room], shared: Room) -> None:
        self.start_ns: Final = start_ns
        self.end_ns: Final = end_ns
        self.rooms: Final = rooms  # of the timeline's cursor
        self._shared: Final = shared
        self.barred = 0  # hosts that it cannot have at all
        self.touched = 0  # hosts that have spares in it, even if they are idle at its start
        self._barred_bytes = b""

    def bars(self, bit: i64) -> bool:
        if len(self._barred_bytes) == 0 and self.barred:  # a bit of a long integer is slow to test
            self._barred_bytes = self.barred.to_bytes(len(self.rooms) // 8 + 1, "little")
        return len(self._barred_bytes) > 0 and self._barred_bytes[bit >> 3] >> (bit & 7) & 1 == 1

    def usable(self, demand: Demand, room: Room, usable: int) -> int:
        """Return how much is left of `usable` slots of one of the cursor's rooms, unless it is barred."""
        spare = room.spare
        while usable and spare is not None and spare.at_ns > self.start_ns:
            if spare.at_ns < self.end_ns:
                usable = 0 if demand.exclusive else min(usable, demand.usable_of(spare))
            spare = spare.earlier
        return usable

    def cards(self, bit: int, free: Cards) -> Cards:
        """Return what is left of each GPU throughout."""
        spare = self.rooms[bit].spare
        while spare is not None and spare.at_ns > self.start_ns:
            if spare.at_ns < self.end_ns and spare.cards is not None:
                free = free.least(spare.cards)
            spare = spare.earlier
        return free

    def lacks_shared(self, demand: Demand) -> bool:
        spare = self._shared.spare
        while spare is not None and spare.at_ns > self.start_ns:
            if spare.at_ns < self.end_ns and spare.lacks(demand.shared_needs, 0):
                return True
            spare = spare.earlier
        return False
