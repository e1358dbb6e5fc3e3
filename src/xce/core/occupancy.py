"""What is free at one moment, and where a job would go then.

A host is idle, held whole by one job, or in part. The first two are bits in a set. Only the last has a
`Room` that counts, and those with a free slot are listed in the default order of preference. Changes are
filed there only when a question is asked, so going through many moments costs little. A follower, whose
rooms change far more often than it is asked, puts in order only those that a job can use.
"""

from __future__ import annotations

from bisect import insort
from typing import Final

from mypy_extensions import i64

from xce.core.demand import A_SLOT, LAST_NAME, NAME_BITS, Demand, Offer, preference
from xce.core.endings import insert
from xce.core.gpus import Cards
from xce.core.hosts import Host, Hosts, HostSet, bits_of, without
from xce.core.placement import Placement, empty_placement
from xce.core.rooms import Room, Window

_LOOSE: Final = 64  # a list of up to so many rooms for each change is quicker to search than to keep in order
_REMEMBERED: Final = 1024  # ends of jobs, for which refusals are kept


class Verdict:
    """What an occupancy last found for a demand."""

    def __init__(self, freed: list[Placement]) -> None:
        self.freed: Final = freed  # the occupancy's own, for as long as this holds
        self.shown = 0  # if it had no room: how many of those had been freed by then
        self.lacking = 0  # and how many slots it lacked, less all that it may have gained since
        self.fitting: Placement | None = None  # where it last had room, which may still be free


class Occupancy:
    def __init__(self, hosts: Hosts, is_floor: bool = False) -> None:
        self.hosts: Final = hosts
        self._is_floor: Final = is_floor
        self.rooms: Final = [Room(host) for host in hosts.by_bit]
        self.shared: Final = Room(Host(""))
        self.shared.copy_from(hosts.shared)
        self.held = 0  # the hosts that are held whole
        self.used_slots = 0
        self.shortfall = 0  # the last placement that failed lacked at least this many slots
        self._in_part: Final = HostSet(len(self.rooms))
        self._covered = 0
        self.listed: list[Room] = []
        self._in_order = True
        self._follows = False
        self._owed = 0  # by rooms
        self._slack = 0
        self._changed: Final[list[Room]] = []  # since the last `follow`
        self._unfiled: Final[list[Room]] = []
        self._version = hosts.version  # as of the last filing; -1: something has changed since
        self._availability = hosts.version
        self._found: Placement | None = None  # by `has_room`, until anything changes
        self._idle: int | None = None  # as of the last filing, once asked
        self._freed: list[Placement] = []  # since it first refused a demand; a new list voids all verdicts
        self._has_refused = False

    def apply(self, placement: Placement, sign: int) -> None:
        """Take (-1) or free (+1) what a placement holds."""
        demand = placement.demand
        self.used_slots += -placement.slots if sign > 0 else placement.slots
        self._version = -1
        self._found = None
        if placement.whole:
            self.held ^= placement.whole
        rooms, needs = self.rooms, demand.needs
        for part in placement.parts:
            if not part.whole:
                room = rooms[part.bit]
                room.add(part.slots, needs, part.cards, sign)
                room.jobs -= sign
                self._unfile(room)
                if not room.changed:
                    room.changed = True
                    self._changed.append(room)
        if demand.shared_needs:
            self.shared.add(0, demand.shared_needs, None, sign)
        if sign > 0 and self._has_refused:
            self._freed.append(placement)
            if len(self._freed) > _REMEMBERED:
                self._forget()

    def follow(self, other: Occupancy) -> None:
        """Become equal to the other again, at the cost of what has changed. It can have one follower."""
        self._follows = True
        for room in other._changed:
            room.changed = False
            if not (own := self.rooms[room.bit]).changed:
                self._copy_room(own, room)
        for room in self._changed:
            room.changed = False
            self._copy_room(room, other.rooms[room.bit])
        self._changed.clear()
        other._changed.clear()
        self._copy_totals(other)

    def copy(self) -> Occupancy:
        copy = Occupancy(self.hosts)
        for room in self.rooms:
            if room.jobs:
                copy._copy_room(copy.rooms[room.bit], room)
        copy._copy_totals(self)
        return copy

    def window(self, start_ns: int = 0, end_ns: int = 0) -> Window:
        """Return one that bars nothing yet."""
        return Window(start_ns, end_ns, self.rooms, self.shared)

    def idle(self) -> int:
        self._file()
        if self._idle is None:
            self._idle = without(self.hosts.available, self.held | self._in_part.value())
        return self._idle

    def open(self) -> int:
        """Return the hosts that are available, and that no job holds whole."""
        return without(self.hosts.available, self.held)

    def slack(self) -> int:
        """Return at most how many more slots are free than the total less those in use. Usually none."""
        self._file()
        return self._slack

    def net_slots(self) -> int:
        return self.hosts.available_slots - self.used_slots

    def has_room(self, demand: Demand) -> bool:
        """Say whether the demand fits. A refusal stands until its hosts may have gained enough."""
        slack = self.slack()
        if demand.slots > self.net_slots() + slack:
            return False
        if slack == 0 and demand.any_slots_will_do():
            return True
        if demand.shared_needs and self.shared.lacks(demand.shared_needs, 0):
            return False
        verdict, freed = self._verdict(demand), self._freed
        if verdict.fitting is not None and self._is_free(verdict.fitting):
            return True
        while verdict.lacking > 0 and verdict.shown < len(freed):
            verdict.lacking -= self.gain(freed[verdict.shown], demand, None)
            verdict.shown += 1
        if verdict.lacking > 0:
            return False
        self._found = verdict.fitting = self.place(demand, None)
        if verdict.fitting is None:
            verdict.shown, verdict.lacking, self._has_refused = len(freed), self.shortfall, True
        return verdict.fitting is not None

    def gain(self, freed: Placement, demand: Demand, window: Window | None) -> int:
        """Return at most how many more slots the demand could use on the hosts of what was freed."""
        gain = 0
        for part in freed.parts:
            if not part.whole:
                usable = self._usable_in(self.rooms[part.bit], demand, window)
                gain += min(usable, part.slots) if demand.by_the_slot else usable
            elif hosts := without(part.whole & demand.eligible(), 0 if window is None else window.barred):
                gain += hosts.bit_count() * min(part.slots, demand.large)
        return gain

    def usable_hosts(self, demand: Demand, idle_among: int) -> int:
        """Return the hosts that the demand could use a part of, and some idle ones."""
        idle = self.idle() & idle_among & demand.eligible()
        return idle | self.hosts.set_of([room.bit for room in self.listed if _usable(room, demand)])

    def overcommits(self, placement: Placement) -> bool:
        """Say whether a claim, which is already taken from its hosts, still overlaps a victim."""
        self._file()
        demand = placement.demand
        for part in placement.parts:
            room = self.rooms[part.bit]
            if room.covered or room.overdrawn(demand.needs, part.cards):
                return True
        return self.shared.overdrawn(demand.shared_needs, None)

    def place(self, demand: Demand, window: Window | None) -> Placement | None:
        """Offer the demand the rooms and the idle hosts, merged in its order of preference."""
        self.shortfall = max(demand.slots - self.net_slots() - self.slack(), 0)
        if window is None and self._found is not None and self._found.demand is demand:
            return self._found
        if window is not None and window.barred and not without(demand.eligible(), window.barred):
            self.shortfall = demand.slots
        if self.shortfall or (demand.shared_needs and self._lacks_shared(demand, window)):
            return None
        offers = self._idle_offers(demand, window)
        rooms, judged = self.listed, demand.ordered or not self._in_order
        if judged:
            rooms = self._usable_rooms(demand, window, offers)
            if self.shortfall:
                return None
        placement = empty_placement(demand)
        at = 0
        while placement.missing and (offers or at < len(rooms)):
            room = rooms[at] if at < len(rooms) else None
            if room is None or (offers and offers[-1].key < _key(room, demand)):
                _offer_first(offers, None if room is None else _key(room, demand), placement)
            elif demand.exceeds(room):
                at = _next_within(rooms, at, demand)
            else:
                at += 1
                if usable := room.usable if judged else self._usable_in(room, demand, window):
                    placement.offer(room.bit, usable)
        self.shortfall = placement.missing
        if self.shortfall:
            return None
        if demand.gpus is not None:
            self.choose_cards(placement, window)
        return placement

    def choose_cards(self, placement: Placement, window: Window | None) -> None:
        if not placement.demand.exclusive and (gpus := placement.demand.cards()):
            for part in placement.parts:
                if cards := self._cards(part.bit, window):
                    part.cards = gpus.choose(cards, part.slots)

    def _verdict(self, demand: Demand) -> Verdict:
        known = demand.floor_verdict if self._is_floor else demand.verdict
        if isinstance(known, Verdict) and known.freed is self._freed:
            return known
        verdict = Verdict(self._freed)
        if self._is_floor:
            demand.floor_verdict = verdict
        else:
            demand.verdict = verdict
        return verdict

    def _is_free(self, placement: Placement) -> bool:
        if placement.whole and without(placement.whole, self.idle()):
            return False
        for part in placement.parts:
            if not part.whole:
                room = self.rooms[part.bit]
                if room.jobs and (not room.key or placement.demand.usable_of(room) < part.slots):
                    return False
                if not room.jobs and not self.idle() >> part.bit & 1:
                    return False
        return True

    def _cards(self, bit: int, window: Window | None) -> Cards | None:
        cards = self.rooms[bit].cards
        return cards if cards is None or window is None else window.cards(bit, cards)

    def _with_cards(self, demand: Demand, bit: int, window: Window, usable: int) -> int:
        """Return how many of these slots are left if it must keep the same GPUs throughout."""
        gpus = demand.cards()
        room = gpus.room(self._cards(bit, window), usable) if gpus is not None and usable else usable
        if room == usable or demand.flexible:
            return room - room % demand.unit
        return demand.small if room >= demand.small else 0

    def _usable_rooms(self, demand: Demand, window: Window | None, offers: list[Offer]) -> list[Room]:
        """Return them in the demand's order, or set the shortfall if they and the offers are too little.

        A plan for later that takes them all before any idle host needs them in no order.
        """
        rooms, missing, worst = [], demand.slots, 0
        for room in self.listed:
            if not demand.exceeds(room) and (usable := self._usable_in(room, demand, window)):
                rooms.append(room)
                room.usable, missing, worst = usable, missing - usable, max(worst, room.key)
        takes_all = missing >= 0 and demand.flexible and not (demand.ordered or demand.uneven_count)
        for offer in offers:
            missing -= offer.usable * offer.hosts.bit_count()
        self.shortfall = max(missing, 0)
        if self.shortfall or (takes_all and self._follows and (not offers or worst < offers[-1].key)):
            return rooms
        keys = sorted([_key(room, demand) for room in rooms])
        return [self.rooms[LAST_NAME - (key & LAST_NAME)] for key in keys]

    def _usable_in(self, room: Room, demand: Demand, window: Window | None) -> int:
        usable = 0 if window is not None and window.bars(room.bit) else _usable(room, demand)
        if window is None or not usable:
            return usable
        usable = window.usable(demand, room if self._follows else window.rooms[room.bit], usable)
        return usable if demand.gpus is None else self._with_cards(demand, room.bit, window, usable)

    def _lacks_shared(self, demand: Demand, window: Window | None) -> bool:
        lack = self.shared.lacks(demand.shared_needs, 0)
        return bool(lack) or (window is not None and window.lacks_shared(demand))

    def _idle_offers(self, demand: Demand, window: Window | None) -> list[Offer]:
        """Return the offers of idle hosts, the best last."""
        offers: list[Offer] = []
        idle = self.idle() if window is None else without(self.idle(), window.barred)
        if not idle:
            return offers
        for alike in demand.offers():
            hosts = alike.hosts & idle
            if hosts and window is not None and window.touched:
                for bit in bits_of(hosts & window.touched):
                    usable = window.usable(demand, window.rooms[bit], alike.usable)
                    if usable := self._with_cards(demand, bit, window, usable):
                        offers.append(Offer(1 << bit, alike.slots, usable, alike.key))
                hosts = without(hosts, window.touched)
            if hosts:
                offers.append(Offer(hosts, alike.slots, alike.usable, alike.key))
        if len(offers) > 1:
            offers.sort(key=_worst_first)
        return offers

    def _copy_room(self, room: Room, model: Room) -> None:
        room.copy_from(model)
        room.jobs = model.jobs
        self._unfile(room)

    def _copy_totals(self, other: Occupancy) -> None:
        self.shared.copy_from(other.shared)
        self.held, self.used_slots, self._version = other.held, other.used_slots, -1

    def _forget(self) -> None:
        self._freed.clear()
        self._freed, self._has_refused, self._found = [], False, None

    def _unfile(self, room: Room) -> None:
        if not room.unfiled:
            room.unfiled = True
            self._unfiled.append(room)

    def _file(self) -> None:
        if self._version != self.hosts.version:
            self._file_changes()

    def _file_changes(self) -> None:
        hosts = self.hosts
        self._version, self._idle = hosts.version, None
        if self._availability != hosts.version:
            self._availability = hosts.version
            self._forget()
            for room in self.rooms:
                if room.available != room.host.available():
                    room.available = not room.available
                    self._unfile(room)
        for room in self._unfiled:
            if room.in_part != (room.jobs > 0):
                room.in_part = not room.in_part
                self._in_part.flip(room.bit)
        covered = self.held & self._in_part.value()
        if covered != self._covered:
            for bit in bits_of(covered ^ self._covered):
                room = self.rooms[bit]
                room.covered = not room.covered
                self._unfile(room)
            self._covered = covered
        if self._follows and len(self.listed) < _LOOSE * len(self._unfiled):
            self._in_order = False
        elif self._unfiled and not self._in_order:
            self._in_order = True
            self.listed.sort(key=_filed_key)
        for room in self._unfiled:
            self._list(room)
        if not self._in_order:
            self.listed = [room for room in self.listed if room.key]
        self._unfiled.clear()
        self._slack = self._owed
        if hosts.unavailable and (gone := self.held & hosts.unavailable):
            self._slack += sum(
                host.total.slots * (members & gone).bit_count() for host, members in hosts.kinds
            )

    def _list(self, room: Room) -> None:
        room.unfiled = False
        listed = self.listed
        serves = room.available and not room.covered
        owed = max(-room.slots, 0) if serves else room.host.total.slots - room.slots
        self._owed += owed - room.owed
        room.owed = owed
        key = room.full_key + room.slots * A_SLOT if serves and room.jobs and room.slots > 0 else 0
        if not self._in_order:
            if key and not room.key:
                listed.append(room)
            room.key = key
        elif key != room.key:
            old = _position(listed, room.key) if room.key else -1
            new = _position(listed, key) if key else -1
            room.key = key
            if 0 <= old < new:
                new -= 1
            if old != new and old >= 0:
                listed.pop(old)
            if old != new and new >= 0:
                insert(listed, new, room)


def _position(rooms: list[Room], key: int) -> int:
    low, high = 0, len(rooms)
    while low < high:
        middle = (low + high) >> 1
        if rooms[middle].key < key:
            low = middle + 1
        else:
            high = middle
    return low


def _next_within(rooms: list[Room], first: int, demand: Demand) -> int:
    """Return the place, in the default order, of the next room that the demand does not exceed."""
    at: i64 = first
    while at < len(rooms) and demand.exceeds(room := rooms[at]):
        if room.slots < demand.small:
            at = _position(rooms, preference(room.host.rank, demand.small, LAST_NAME))
        else:
            at += 1
    return at


def _usable(room: Room, demand: Demand) -> int:
    return 0 if (demand.exclusive and room.jobs) or not demand.may_use(room.bit) else demand.usable_of(room)


def _offer_first(offers: list[Offer], rival: int | None, placement: Placement) -> None:
    """Offer the best idle hosts, up to the first name of any host that is otherwise as good."""
    offer = offers.pop()
    hosts = offer.hosts
    if offers and (rival is None or offers[-1].key < rival):
        rival = offers[-1].key
    if rival is not None and rival >> NAME_BITS == offer.key >> NAME_BITS:
        bit = LAST_NAME - (rival & LAST_NAME)
        hosts = hosts >> bit << bit
        if hosts != offer.hosts:
            insort(offers, Offer(offer.hosts ^ hosts, offer.slots, offer.usable, offer.key), key=_worst_first)
    placement.offer_idle(offer, hosts)


def _filed_key(room: Room) -> int:
    return room.key


def _worst_first(offer: Offer) -> int:
    return -offer.key


def _key(room: Room, demand: Demand) -> int:
    return demand.key(room.host, room, room.bit) if demand.ordered else room.key
