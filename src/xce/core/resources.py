"""Hosts as the core counts them, and what a class of jobs demands of them.

The cluster's shared resources are counted as one more host, the pool, which has no slots.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import mypyc_attr

from xce.core.resreq import Resreq, Span
from xce.core.select import selects
from xce.core.specs import ONLY_USER, HostSpec


class Need:
    """How much of one resource, other than slots, a job takes from a host."""

    def __init__(self, name: str, fixed: int, per_slot: int) -> None:
        self.name: Final = name
        self.fixed: Final = fixed
        self.per_slot: Final = per_slot

    def amount(self, slots: int) -> int:
        return self.fixed + self.per_slot * slots


@mypyc_attr(acyclic=True)
class Amounts:
    """Slots and other resources. Free amounts are negative while a preemptor waits for its victims."""

    def __init__(self, slots: int, others: dict[str, int]) -> None:
        self.slots = slots
        self.others = others

    def copy_from(self, other: Amounts) -> None:
        self.slots = other.slots
        self.others = other.others.copy() if other.others else other.others

    def of(self, name: str) -> int:
        return self.slots if name == "slots" else self.others.get(name, 0)

    def add(self, holding: Holding, sign: int) -> None:
        self.slots += holding.slots if sign > 0 else -holding.slots
        if holding.needs:
            self.others = self.others or {}  # copies share one empty dict
            for need in holding.needs:
                self.others[need.name] = self.of(need.name) + sign * need.amount(holding.slots)

    def room(self, needs: list[Need]) -> int:
        """Return how many slots a job with these needs could take from here."""
        room = self.slots
        for need in needs:
            spare = self.of(need.name) - need.fixed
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
            if self.of(need.name) < need.amount(slots):
                return need.name
        return ""


@mypyc_attr(acyclic=True)
class Mark(Amounts):
    """What a host has to spare at the moment when a reservation on it begins."""

    def __init__(self, at_ns: int, spare: Amounts) -> None:
        self.at_ns: Final = at_ns
        self.copy_from(spare)


class Host:
    def __init__(self, spec: HostSpec) -> None:
        self.spec = spec
        self.name: Final = spec.name
        self.rank = 0  # its place in the order of names
        self.total = Amounts(0, {})
        self.gpus = 0
        self.actual = Amounts(0, {})  # what is free
        self.imagined: Final = Amounts(0, {})  # what a trial takes to be free
        self.free = self.actual  # one of those two
        self.trial_usable = 0
        self.busy_gpus: Final[set[int]] = set()
        self.closed = False
        self.lost = False
        self.filed_slots = 0  # the free slots under which `Hosts.ordered` lists it; 0: it is not listed
        self.marks: Final[list[Mark]] = []  # from this session's reservations, earliest first

    def available(self) -> bool:
        return not (self.closed or self.lost)

    def resize(self, spec: HostSpec) -> None:
        """Take new totals, and keep what jobs hold."""
        old, new = self.total, Amounts(spec.slots, dict(spec.resources))
        others = {
            name: self.free.of(name) + new.of(name) - old.of(name) for name in self.free.others | new.others
        }
        self.free = self.actual = Amounts(self.free.slots + new.slots - old.slots, others)
        self.spec, self.total, self.gpus = spec, new, new.of("gpus")

    def first_mark_after(self, at_ns: int) -> int:
        low, high = 0, len(self.marks)
        while low < high:
            middle = (low + high) >> 1
            if self.marks[middle].at_ns <= at_ns:
                low = middle + 1
            else:
                high = middle
        return low


@mypyc_attr(acyclic=True)
class Holding:
    """What one job holds, or would hold, on one host."""

    def __init__(self, host: Host, slots: int, needs: list[Need]) -> None:
        self.host: Final = host
        self.slots: Final = slots
        self.needs: Final = needs
        self.gpus: tuple[int, ...] | None = None

    def amount(self, name: str) -> int:
        for need in self.needs:
            if need.name == name:
                return need.amount(self.slots)
        return 0


class HostFilter:
    """The hosts that a queue allows, a user may use and a select expression accepts. Each is judged once."""

    def __init__(self, allowed: frozenset[str], user: str, resreq: Resreq) -> None:
        self.allowed: Final = allowed
        self.user: Final = user
        self.resreq: Final = resreq
        self.verdicts: Final[dict[Amounts, bool]] = {}  # by `Host.total`, which a changed host replaces

    def in_queue(self, host: Host) -> bool:
        return not self.allowed or host.name in self.allowed

    def serves_user(self, host: Host) -> bool:
        return host.spec.attributes.get(ONLY_USER, self.user) == self.user

    def accepts(self, host: Host) -> bool:
        verdict = self.verdicts.get(host.total)
        if verdict is None:
            select = self.resreq.select
            verdict = self.in_queue(host) and self.serves_user(host)
            verdict = verdict and (select is None or selects(select, host.spec))
            self.verdicts[host.total] = verdict
        return verdict


class Demand:
    """What each job of a class asks for.

    Unless it is `flexible`, it takes `large_count` hosts of `large` slots and `small_count` of `small`.
    """

    def __init__(
        self, slots: int, resreq: Resreq, host_filter: HostFilter | None, shared: dict[str, int]
    ) -> None:
        self.slots: Final = slots
        self.filter: Final = host_filter
        self.order: Final = list(resreq.order)
        self.needs: Final[list[Need]] = []
        self.shared_needs: Final[list[Need]] = []
        for usage in resreq.rusage:
            if usage.name in shared:
                self.shared_needs.append(Need(usage.name, usage.amount * (slots if usage.per_slot else 1), 0))
            elif usage.per_slot:
                self.needs.append(Need(usage.name, 0, usage.amount))
            else:
                self.needs.append(Need(usage.name, usage.amount, 0))
        self.flexible: Final = resreq.span is Span.ANY
        self.large = slots
        self.large_count = 0
        self.small = 1
        self.small_count = 0
        count = resreq.span_count
        if resreq.span is Span.PTILE:
            self.large, self.large_count = min(count, slots), max(slots // count, 1)
            self.small = slots % self.large or self.large
            self.small_count = 1 if slots % self.large else 0
        elif resreq.span is Span.HOSTS:
            count = min(count, slots)
            self.large, self.large_count = -(-slots // count), slots % count or count
            self.small, self.small_count = slots // count, count - self.large_count

    def usable(self, host: Host, amounts: Amounts) -> int:
        """Return the most slots that this demand would take from a host that had `amounts`."""
        room = amounts.room(self.needs) if self.needs else amounts.slots
        if room < self.small or (self.filter is not None and not self.filter.accepts(host)):
            return 0
        if room >= self.large:
            return self.large
        return room if self.flexible else self.small

    def could_use(self, host: Host) -> bool:
        return self.usable(host, host.total) > 0


@mypyc_attr(acyclic=True, free_list_len=1)
class Placement:
    """Gathers the holdings for a demand from hosts that are offered in order of preference."""

    def __init__(self, demand: Demand) -> None:
        self.demand: Final = demand
        self.holdings: Final[list[Holding]] = []
        self.missing = demand.slots
        self.large_left = demand.large_count
        self.small_left = demand.small_count

    def offer(self, host: Host, usable: int) -> bool:
        """Take what is needed of a host's `usable` slots, and say whether the demand is now met."""
        demand = self.demand
        if demand.flexible:
            slots = min(usable, self.missing)
        elif usable >= demand.large and self.large_left:
            slots = demand.large
            self.large_left -= 1
        elif usable and self.small_left:
            slots = demand.small
            self.small_left -= 1
        else:
            slots = 0
        if slots:
            self.holdings.append(Holding(host, slots, demand.needs))
            self.missing -= slots
        return self.missing == 0
