"""The cluster's hosts, and what they have in all.

A set of hosts is an integer with a bit for each. The first host by name has the highest bit, which is the
quickest to find.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from xce.core.gpus import Cards
from xce.core.model.specs import ONLY_USER, WHOLE, Gpu, HostSpec


class Need:
    """How much of one resource, other than slots, a job takes from a host."""

    def __init__(self, name: str, fixed: int, per_slot: int) -> None:
        self.name: Final = name
        self.is_mem: Final = name == "mem"
        self.is_gpus: Final = name == "gpus"
        self.fixed: Final = fixed
        self.per_slot: Final = per_slot

    def amount(self, slots: int) -> int:
        return self.fixed + self.per_slot * slots if self.per_slot else self.fixed


class Amounts:
    """Slots and other resources. Free amounts are negative while a preemptor waits for its victims.

    The usual ones have fields, which compile to machine words. Copies share `others`, so it never changes.
    """

    def __init__(self, slots: int, resources: dict[str, int]) -> None:
        self.slots = slots
        self.mem = resources.get("mem", 0) if resources else 0
        self.gpus = resources.get("gpus", 0) if resources else 0
        self.others = resources
        self.cards: Cards | None = None

    def copy_from(self, other: Amounts) -> None:
        self.slots, self.mem, self.gpus, self.others = other.slots, other.mem, other.gpus, other.others
        self.cards = other.cards

    def copy(self) -> Amounts:
        copy = Amounts(0, _NONE)
        copy.copy_from(self)
        return copy

    def of(self, name: str) -> int:
        return self.slots if name == "slots" else self.for_need(Need(name, 0, 0))

    def for_need(self, need: Need) -> int:
        return self.mem if need.is_mem else self.gpus if need.is_gpus else self.others.get(need.name, 0)

    def add(self, slots: int, needs: list[Need], cards: list[int] | None, sign: int) -> None:
        self.slots += slots if sign > 0 else -slots
        if needs:
            self._add_needs(slots, needs, sign)
        if cards is not None and self.cards is not None:
            self.cards = self.cards.add(cards, sign)

    def overdrawn(self, needs: list[Need], cards: list[int] | None) -> bool:
        """Say whether more is taken than there is, of slots or of anything that is named here."""
        if self.slots < 0 or any(self.for_need(need) < 0 for need in needs):
            return True
        return cards is not None and self.cards is not None and self.cards.overdrawn(cards)

    def _add_needs(self, slots: int, needs: list[Need], sign: int) -> None:
        for need in needs:
            amount = need.amount(slots) if sign > 0 else -need.amount(slots)
            if need.is_mem:
                self.mem += amount
            elif need.is_gpus:
                self.gpus += amount
            else:
                self.others = self.others | {need.name: self.for_need(need) + amount}

    def room(self, needs: list[Need]) -> int:
        """Return how many slots a job with these needs could take from here."""
        room = self.slots
        for need in needs:
            spare = self.for_need(need) - need.fixed
            if spare < 0:
                return 0
            if need.per_slot:
                room = min(room, spare // need.per_slot)
        return room

    def lacks(self, needs: list[Need], slots: int) -> str:
        """Return the first resource of which there is too little, or "" if there is enough of each."""
        if self.slots < slots:
            return "slots"
        for need in needs:
            if self.for_need(need) < need.amount(slots):
                return need.name
        return ""


class Host:
    def __init__(self, name: str) -> None:
        self.name: Final = name
        self.spec = HostSpec(name, 0)
        self.total = Amounts(0, {})
        self.bit = 0
        self.weight = 0
        self.rank = 0  # lower for a lower weight, then for fewer GPUs
        self.closed = False
        self.lost = True
        self.busy_gpus: Final[set[int]] = set()  # while they are only counted, of jobs that hold a part of it

    def available(self) -> bool:
        return not (self.closed or self.lost)


class Hosts:
    """A new host or a new size makes it `stale`: no set of hosts may be used until `renumber`."""

    def __init__(self) -> None:
        self.by_name: Final[dict[str, Host]] = {}  # in the order in which they first joined
        self.by_bit: list[Host] = []  # a new list for each layout
        self.names: tuple[str, ...] = ()  # by bit
        self.shared = Amounts(0, {})  # the resources of the cluster as a whole
        self.kinds: list[tuple[Host, int]] = []  # one host of each size and rank, and all that are like it
        self.pooled = False  # there is one host, and nothing to count but its slots
        self.may_pool = True  # no reservation or exclusive job tells a lone host from a count of slots
        self.order_by_attributes = True
        self.by_card = False  # GPUs are tracked one by one
        self.available = 0
        self.unavailable = 0
        self.available_slots = 0
        self.stale = False
        self.layout = 0  # counts renumberings
        self.version = 0  # counts those, and hosts that come and go
        self.private = 0  # how many run one user's jobs alone
        self._cards: Final[dict[tuple[Gpu, ...], Cards]] = {}

    def push(self, spec: HostSpec) -> None:
        host = self.named(spec.name)
        if spec != host.spec:
            self.private += (ONLY_USER in spec.attributes) - (ONLY_USER in host.spec.attributes)
            host.spec, host.total = spec, Amounts(spec.slots, spec.resources)
            if count := host.total.gpus:
                gpus = (spec.gpus + (Gpu(),) * count)[:count]
                host.total.cards = self._cards.setdefault(gpus, Cards(gpus, [WHOLE] * count))
            host.weight, self.stale = spec.weight, True
        self.set_state(host, host.closed, lost=False)

    def named(self, name: str) -> Host:
        """Return a host. One that has never joined counts as lost."""
        host = self.by_name.get(name)
        if host is None:
            host = self.by_name[name] = Host(name)
            self.by_bit.append(host)
            self.stale = True
        return host

    def set_state(self, host: Host, closed: bool, lost: bool) -> None:
        was_available = host.available()
        host.closed = closed
        host.lost = lost
        if host.available() != was_available and not self.stale:
            self.available ^= 1 << host.bit
            self.unavailable ^= 1 << host.bit
            self.available_slots += -host.total.slots if was_available else host.total.slots
            self.version += 1

    def set_shared(self, totals: dict[str, int]) -> None:
        self.shared = Amounts(0, totals)
        self.stale = True

    def look_closer(self, at_cards: bool, at_hosts: bool) -> None:
        if (at_cards and not self.by_card) or (at_hosts and self.may_pool):
            self.by_card, self.may_pool = self.by_card or at_cards, self.may_pool and not at_hosts
            self.stale = True

    def renumber(self) -> None:
        hosts = self.by_bit = sorted(self.by_bit, key=lambda host: host.name, reverse=True)
        self.names = tuple([host.name for host in hosts])
        ranks = {terms: rank for rank, terms in enumerate(sorted({_rank_terms(host) for host in hosts}))}
        kinds: dict[object, list[int]] = {}
        for bit, host in enumerate(hosts):
            host.bit, host.rank, total = bit, ranks[_rank_terms(host)], host.total
            kinds.setdefault((total.slots, host.rank, total.cards, *total.others.items()), []).append(bit)
        self.kinds = [(hosts[alike[0]], self.set_of(alike)) for alike in kinds.values()]
        self.pooled = self.may_pool and len(hosts) == 1 and not (hosts[0].total.others or self.shared.others)
        self.available = self.set_of([host.bit for host in hosts if host.available()])
        self.unavailable = self.available ^ ((1 << len(hosts)) - 1)
        self.available_slots = sum(host.total.slots for host in hosts if host.available())
        self.stale = False
        self.layout += 1
        self.version += 1

    def set_of(self, bits: list[int]) -> int:
        members = HostSet(len(self.by_bit))
        for bit in bits:
            members.flip(bit)
        return members.value()


class HostSet:
    """A set that changes host by host. Many changes are made in bytes, since each would copy an integer."""

    def __init__(self, size: int) -> None:
        self._size: Final = size
        self._value = 0
        self._flips = 0  # since the value was asked for
        self._octets = bytearray()  # the flips after the first few

    def flip(self, bit: int) -> None:
        self._flips += 1
        if self._flips <= _FEW or self._size <= _WORD:
            self._value ^= 1 << bit
            return
        if self._flips == _FEW + 1:
            self._octets = bytearray(self._size // 8 + 1)
        at = i64(bit)
        self._octets[at >> 3] = self._octets[at >> 3] ^ 1 << (at & 7)  # `^=` would not compile as well

    def value(self) -> int:
        if self._flips > _FEW and self._size > _WORD:
            self._value ^= int.from_bytes(self._octets, "little")
        self._flips = 0
        return self._value


def _rank_terms(host: Host) -> tuple[int, int]:
    return host.weight, host.total.gpus


def bits_of(hosts: int) -> list[int]:
    """Return the bits of a set, in the order of the hosts' names."""
    bits = []
    while hosts:
        low = max(hosts.bit_length() - _WORD, 0)
        word = hosts >> low
        hosts ^= word << low
        while word:
            bit = word.bit_length() - 1
            bits.append(low + bit)
            word ^= 1 << bit
    return bits


def without(hosts: int, others: int) -> int:
    return hosts ^ (hosts & others) if others else hosts


def first_of(hosts: int, most: int) -> tuple[int, int]:
    """Return the first hosts of a set, up to so many, and how many they are."""
    rest, count = hosts, 0
    while rest and count < most:
        low = max(rest.bit_length() - (most - count), 0)
        top = rest >> low
        count += top.bit_count()
        rest ^= top << low
    return hosts ^ rest, count


_NONE: Final[dict[str, int]] = {}
_FEW: Final = 4
_WORD: Final = 60  # bits that fit a machine word when compiled
