"""What a shape of job demands of hosts, and which hosts it prefers.

Unless its `order[...]` or its picker says otherwise, it prefers the lowest weight, then the fewest GPUs, then
the fewest free slots, then the first name. That packs jobs, which keeps whole hosts free, and spares GPU
hosts for the jobs that need them. Before all that, part of a GPU goes to the GPU that it fills best.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from xce.core.calendar import Closure
from xce.core.gpus import GpuNeed
from xce.core.hosts import Amounts, Host, Hosts, Need
from xce.core.model.config import RESOURCES
from xce.core.model.specs import NEVER, ONLY_USER, HostGrant
from xce.core.resreq import Resreq, Spread, selects

NAME_BITS: Final = 22  # the lowest bits of a preference, which stand for the host's name
A_SLOT: Final = 1 << NAME_BITS  # what each free slot adds to one
LAST_NAME: Final = A_SLOT - 1
_NO_NEEDS: Final[list[Need]] = []


def preference(rank: int, free_slots: int, bit: int) -> int:
    """Return a number that is lower for the host that is preferred by default."""
    return (rank << 31 | free_slots) << NAME_BITS | LAST_NAME - bit


class HostFilter:
    """The hosts that a queue allows, a user may use and a select expression accepts. Each is judged once."""

    def __init__(self, allowed: frozenset[str], user: str, resreq: Resreq) -> None:
        self.allowed: Final = allowed
        self.user: Final = user
        self.resreq: Final = resreq
        self.verdicts: Final[dict[Amounts, bool]] = {}  # by `Host.total`, which a changed host replaces
        self._layout = -1
        self._accepted = 0
        self._by_bit = b""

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

    def accepted(self, hosts: Hosts) -> int:
        self._follow(hosts)
        return self._accepted

    def accepts_bit(self, hosts: Hosts, bit: int) -> bool:
        self._follow(hosts)
        return self._by_bit[bit] > 0

    def _follow(self, hosts: Hosts) -> None:
        if self._layout != hosts.layout:
            self._layout, self._by_bit = hosts.layout, bytes([self.accepts(host) for host in hosts.by_bit])
            self._accepted = hosts.set_of([bit for bit, accepts in enumerate(self._by_bit) if accepts])


class Offer:
    """Idle hosts that are alike to a demand: each has `slots`, of which it could use `usable`."""

    def __init__(self, hosts: int, slots: int, usable: int, key: int) -> None:
        self.hosts = hosts
        self.slots: Final = slots
        self.usable: Final = usable
        self.key: Final = (key | LAST_NAME) - (hosts.bit_length() - 1)  # its preference for the first


class Demand:
    """Unless it is `flexible`, it takes `large_count` hosts of `large` slots and `small_count` of `small`."""

    def __init__(
        self,
        slots: int,
        resreq: Resreq,
        host_filter: HostFilter | None,
        closures: list[Closure],
        hosts: Hosts,
        advice: Callable[[Host, Amounts], int] | None = None,
    ) -> None:
        self.slots: Final = slots
        self.resreq: Final = resreq
        self.filter: Final = host_filter
        self.closures: Final = closures  # the reservations that are not for it
        self.order: Final = list(resreq.order)
        self.advice: Final = advice  # its picker's key for a host
        self.exclusive: Final = resreq.exclusive
        self.most: tuple[int, ...] = (NEVER,) * 3  # the slots, memory and GPUs that its limits allow
        self.asks: Final[list[Need]] = []  # what a host must have
        shared_needs = []
        for usage in resreq.rusage:
            if usage.name in hosts.shared.others:
                shared_needs.append(Need(usage.name, usage.amount * (slots if usage.per_slot else 1), 0))
            elif usage.per_slot:
                self.asks.append(Need(usage.name, 0, usage.amount))
            else:
                self.asks.append(Need(usage.name, usage.amount, 0))
        self.shared_needs: Final = shared_needs or _NO_NEEDS
        self.needs: Final = _NO_NEEDS if self.exclusive else self.asks  # that are counted
        self.gpus: GpuNeed | None = None
        if self.amount("gpus", 1) or resreq.gpu_part or resreq.gpu_mem_mib:
            fixed = self.amount("gpus", 0)
            self.gpus = GpuNeed(resreq, fixed, self.amount("gpus", 1) - fixed)
        self.ordered: Final = (
            bool(self.order) or advice is not None or (self.gpus is not None and self.gpus.shares)
        )
        self.flexible: Final = resreq.span is Spread.ANY or resreq.uneven
        self.unit: Final = resreq.unit_for(slots)
        self.uneven_count: Final = min(resreq.span_count, slots) if resreq.uneven else 0  # of hosts, exactly
        self.large = slots - max(self.uneven_count - 1, 0) * self.unit
        self.large_count = 0
        self.small = self.unit
        self.small_count = 0
        count = resreq.span_count
        if resreq.span is Spread.PTILE:
            self.large, self.large_count = min(count, slots), max(slots // count, 1)
            self.small = slots % self.large or self.large
            self.small_count = 1 if slots % self.large else 0
        elif not self.flexible:
            count = min(count, slots)
            self.large, self.large_count = -(-slots // count), slots % count or count
            self.small, self.small_count = slots // count, count - self.large_count
        self.small_mem: Final = self.amount("mem", self.small)
        self.mem_by_slot: Final = self.small_mem > self.amount("mem", 0)
        self.small_gpus: Final = self.amount("gpus", self.small)
        special = bool(resreq.rusage or closures) or self.exclusive or resreq.uneven or self.gpus is not None
        self._only_slots: Final = not special and host_filter is None and self.unit == 1
        self.by_the_slot: Final = (
            self.flexible and self.unit == 1 and not (self.asks or self.exclusive) and self.gpus is None
        )
        self.verdict: object = None  # the last on whether it has room; these four only save work
        self.floor_verdict: object = None
        self.granted: Sequence[HostGrant] = ()  # its last grant of one host, and that host's `total`
        self.granted_on: Amounts | None = None
        self._hosts: Final = hosts
        self._least: dict[str, int] | None = None
        self._layout = -1  # for which the next two hold
        self._offers: list[Offer] = []
        self._eligible = 0

    def least(self) -> dict[str, int]:
        """Return the least that it holds in all, by the names of limits. It must not be changed."""
        if self._least is None:
            self._least = self.resreq.least(self.slots)
        return self._least

    def any_slots_will_do(self) -> bool:
        if self.flexible:
            return self._only_slots
        return self._only_slots and self.large == self.slots and (self.slots == 1 or self._hosts.pooled)

    def could_use_all_of(self, other: Demand) -> bool:
        """Say whether it could use any slots that the other could."""
        if self is other or self.any_slots_will_do():
            return True
        if not self.flexible or self.uneven_count or self.unit > 1 or self.exclusive or self.gpus is not None:
            return False
        for need in self.asks:
            fixed = other.amount(need.name, 0)
            if fixed < need.fixed or other.amount(need.name, 1) - fixed < need.per_slot:
                return False
        return self.filter is None or self.filter is other.filter

    def cards(self) -> GpuNeed | None:
        """Return what it needs of GPUs, if it matters which they are."""
        gpus = self.gpus
        return gpus if gpus is not None and (gpus.picky or self._hosts.by_card) else None

    def closed(self, start_ns: int, end_ns: int) -> int:
        """Return the hosts that are reserved for others at any of this time."""
        hosts = 0
        for closure in self.closures:
            if closure.crossed(start_ns, end_ns) is not None:
                hosts |= closure.hosts()
        return hosts

    def may_use(self, bit: int) -> bool:
        return self.filter is None or self.filter.accepts_bit(self._hosts, bit)

    def exceeds(self, amounts: Amounts) -> bool:
        """Say whether its smallest part needs more slots, memory or GPUs than these."""
        return self._outgrows(amounts) or 0 <= amounts.gpus < self.small_gpus

    def _outgrows(self, amounts: Amounts) -> bool:
        return amounts.slots < self.small or (amounts.mem < self.small_mem and self.small_mem > 0)

    def usable_of(self, amounts: Amounts) -> int:
        """Return the most slots that this demand would take from a host that had `amounts`."""
        if self.exceeds(amounts):
            return 0
        return min(amounts.slots, self.large) if self.by_the_slot else self._usable_with_needs(amounts)

    def _usable_with_needs(self, amounts: Amounts) -> int:
        room = amounts.room(self.asks)
        if self.gpus is not None and room >= self.small and (gpus := self.cards()):
            room = gpus.room(amounts.cards, room)
        if room < self.small or (self.exclusive and self.too_large(amounts)):
            return 0
        if room >= self.large:
            return self.large
        return room - room % self.unit if self.flexible else self.small

    def too_large(self, total: Amounts) -> bool:
        return total.slots > self.most[0] or total.mem > self.most[1] or total.gpus > self.most[2]

    def could_use(self, host: Host) -> bool:
        return self.may_use(host.bit) and self.usable_of(host.total) > 0

    def amount(self, name: str, slots: int) -> int:
        """Return how much of a resource goes with so many slots of one host."""
        for need in self.asks:
            if need.name == name:
                return need.amount(slots)
        return 0

    def varies(self, name: str) -> bool:
        """Say whether how much it holds of something depends on where it goes."""
        shares = name == "gpus" and self.gpus is not None and self.gpus.shares
        if (self.exclusive and name != "hosts") or (shares and self.gpus is not None and self.gpus.mem_mib):
            return True
        return (
            self.flexible
            and not self.uneven_count
            and (name == "hosts" or shares or self.amount(name, 0) > 0)
        )

    def key(self, host: Host, free: Amounts, bit: int) -> int:
        """Return its preference for a host: the lower, the better."""
        asked = 0
        for name, most_first in self.order:
            value = host.spec.attributes.get(name) if self._hosts.order_by_attributes else None
            amount = value if isinstance(value, int) else free.of(name)
            asked = (asked << 64) + (-amount if most_first else amount)
        if self.advice is not None:
            asked = (asked << 64) + self.advice(host, free)
        if self.gpus is not None and self.gpus.shares:
            asked = (asked << 64) + self.gpus.left_over(free.cards)
        return (asked << 128 if asked else 0) + preference(host.rank, free.slots, bit)

    def offers(self) -> list[Offer]:
        """Return what the hosts would offer if all were idle. Those of one offer would get equal grants."""
        hosts = self._hosts
        if self._layout != hosts.layout:
            self._layout = hosts.layout
            alike: dict[tuple[int, int, int, object], int] = {}
            self._eligible = 0
            singly = self.advice is not None or any(name not in RESOURCES for name, _ in self.order)
            for host, members in [(host, 1 << host.bit) for host in hosts.by_bit] if singly else hosts.kinds:
                if self.filter is not None:
                    members &= self.filter.accepted(hosts)
                if members and (usable := self.usable_of(host.total)):
                    kind = host if self.exclusive else host.total.cards if self.cards() else None
                    terms = (host.total.slots, usable, self.key(host, host.total, 0), kind)
                    alike[terms] = alike[terms] | members if terms in alike else members
                    self._eligible = self._eligible | members if self._eligible else members
            self._offers = [Offer(members, terms[0], terms[1], terms[2]) for terms, members in alike.items()]
        return self._offers

    def eligible(self) -> int:
        """Return the hosts that it could use if they were idle."""
        self.offers()
        return self._eligible

    def considered(self) -> int:
        """Return the hosts over which Slurm plans for it: those with enough slots and memory, GPUs or not."""
        kinds = self._hosts.kinds
        large = sum([members for host, members in kinds if not self._outgrows(host.total)])
        return large if self.filter is None else large & self.filter.accepted(self._hosts)

    def could_fit(self, among: int) -> bool:
        """Say whether it would fit on these hosts if they were idle."""
        slots = hosts = large = 0
        offers = self.offers()
        for offer in sorted(offers, key=_largest_first) if self.uneven_count else offers:
            count = (offer.hosts & among).bit_count()
            count = min(count, self.uneven_count - hosts) if self.uneven_count else count
            slots += count * offer.usable
            hosts += count
            large += count if offer.usable == self.large else 0
        if self.flexible:
            return slots >= self.slots and hosts >= self.uneven_count
        return large >= self.large_count and hosts >= self.large_count + self.small_count


def _largest_first(offer: Offer) -> int:
    return -offer.usable
