"""Where a job goes: its parts of hosts, gathered from those that are offered in order of preference.

Hosts of which it takes every slot go in one part, as a set. Any other host is a part of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Final

from xce.core.demand import Demand, Offer
from xce.core.hosts import Host, Hosts, bits_of, first_of
from xce.core.model.grants import Grants, Run, counted_grants
from xce.core.model.specs import WHOLE, HostGrant


class Part:
    """So many slots of one host, or all the slots of each of `count` hosts, of which `bit` is the first."""

    def __init__(self, bit: int, slots: int, whole: int, count: int) -> None:
        self.bit: Final = bit
        self.slots: Final = slots
        self.whole: Final = whole
        self.count: Final = count
        self.cards: list[int] | None = None  # its thousandths of each GPU, if they are tracked one by one


class Placement:
    def __init__(self, demand: Demand) -> None:
        self.demand: Final = demand
        self.parts: Final[list[Part]] = []
        self.slots = 0  # more than it asks for, if it is exclusive
        self.missing = demand.slots  # while hosts are offered
        self.whole = 0  # the hosts of which it takes every slot
        self.opened = 0  # the hosts that it found idle, or might if other jobs end early
        self.filled = 0  # once it is reserved, the hosts on which it leaves no slot
        self.listed = True  # until the timeline drops its reservation
        self._hosts = 0
        self._large_left = demand.large_count
        self._small_left = demand.small_count

    def add(self, bit: int, slots: int) -> Part:
        part = Part(bit, slots, 0, 1)
        self.parts.append(part)
        self.slots += slots
        return part

    def add_whole(self, hosts: int, count: int, slots: int) -> None:
        self.parts.append(Part(hosts.bit_length() - 1, slots, hosts, count))
        self.whole = self.whole | hosts if self.whole else hosts
        self.slots += count * slots

    def offer(self, bit: int, usable: int) -> None:
        """Take what is needed of a host's `usable` slots."""
        slots = self._size(usable)
        if slots:
            self._count(slots, 1)
            self.add(bit, slots)

    def offer_idle(self, offer: Offer, hosts: int) -> None:
        """Take what is needed of these hosts of an offer."""
        while hosts and (slots := self._size(offer.usable)):
            taken, count = first_of(hosts, self._wanted(slots))
            self._count(slots, count)
            self._open(taken, count, slots, offer.slots)
            hosts = hosts ^ taken if self.missing else 0

    def hosts_missing(self) -> int:
        """Return how many more hosts it needs, at the least."""
        return 1 if self.demand.flexible else self._large_left + self._small_left

    def hosts(self) -> int:
        """Return the set of all its hosts, once it is complete."""
        if not self._hosts:
            self._hosts = self.whole
            for part in self.parts:
                self._hosts |= 1 << part.bit
        return self._hosts

    def host_by_host(self) -> Placement:
        """Return the same with a part for each host, which may then overlap another job's."""
        single = Placement(self.demand)
        for part in self.parts:
            for bit in bits_of(part.whole) if part.whole else [part.bit]:
                single.add(bit, part.slots).cards = part.cards
        return single

    def grants(self, hosts: Hosts, name_gpus: bool) -> Sequence[HostGrant]:
        """Return it as values. If asked, GPUs that are only counted become the first idle ones."""
        if len(self.parts) == 1 and self.parts[0].count == 1:
            return self._only_grant(self.parts[0], hosts.by_bit, name_gpus)
        if self.demand.exclusive or self.demand.gpus is not None:  # these depend on the hosts as they are now
            return Grants(hosts.names, self._runs(hosts.by_bit, name_gpus))
        return Grants(hosts.names, partial(self._runs, hosts.by_bit, False))

    def by_name(self) -> Placement:
        """Put its parts in the order of their first hosts' names."""
        self.parts.sort(key=lambda part: -part.bit)
        return self

    def _runs(self, hosts: list[Host], name_gpus: bool) -> list[Run]:
        runs: list[Run] = []
        last, by_slots = self.parts[0], not self.demand.exclusive and self.demand.gpus is None
        for part in self.parts:
            alike = part.slots == last.slots and part.bit < last.bit and part.count == last.count == 1
            grant = None if alike and by_slots else self._grant(part, hosts, name_gpus)
            if grant is None or (alike and _extras(grant) == _extras(runs[-1][0])):
                first, members = runs[-1]
                runs[-1] = (first, (members or 1 << last.bit) | 1 << part.bit)
            else:
                runs.append((grant, part.whole))
            last = part
        return runs

    def dominant_share(self, hosts: Hosts) -> int:
        """Return its largest part of each host's slots, memory or GPUs, summed in thousandths of slots."""
        share, demand = self.slots * WHOLE, self.demand
        if not demand.needs and demand.gpus is None:
            return share
        for part in self.parts:
            total = hosts.by_bit[part.bit].total
            if part.slots < total.slots:
                gpus = demand.amount("gpus", part.slots) * WHOLE if part.cards is None else sum(part.cards)
                of_mem = demand.amount("mem", part.slots) * WHOLE * total.slots // max(total.mem, 1)
                of_gpus = gpus * total.slots // max(total.gpus, 1) if gpus else 0
                share += max(max(of_mem, of_gpus) - part.slots * WHOLE, 0)
        return share

    def _only_grant(self, part: Part, hosts: list[Host], name_gpus: bool) -> Sequence[HostGrant]:
        demand, host = self.demand, hosts[part.bit]
        if demand.granted_on is not host.total or part.slots != demand.slots:
            demand.granted = (self._grant(part, hosts, name_gpus),)
            demand.granted_on = host.total if demand.gpus is None and part.slots == demand.slots else None
        return demand.granted

    def _grant(self, part: Part, hosts: list[Host], name_gpus: bool) -> HostGrant:
        host, demand = hosts[part.bit], self.demand
        if demand.exclusive:
            return HostGrant(host.name, part.slots, host.total.mem, tuple(range(host.total.gpus)))
        if not demand.needs and part.cards is None:
            return HostGrant(host.name, part.slots)
        mem_mib = demand.amount("mem", part.slots)
        if part.cards is not None:
            gpus = tuple([at for at, taken in enumerate(part.cards) if taken])
            return HostGrant(host.name, part.slots, mem_mib, gpus, sum(part.cards) % WHOLE)
        count = demand.amount("gpus", part.slots) if name_gpus else 0
        idle = [device for device in range(host.total.gpus if count else 0) if device not in host.busy_gpus]
        if count and not part.whole:
            host.busy_gpus.update(idle[:count])
        return HostGrant(host.name, part.slots, mem_mib, tuple(idle[:count]))

    def _open(self, hosts: int, count: int, slots: int, host_slots: int) -> None:
        self.opened = self.opened | hosts if self.opened else hosts
        if slots == host_slots or self.demand.exclusive:
            self.add_whole(hosts, count, host_slots)
        else:
            for bit in bits_of(hosts):
                self.add(bit, slots)

    def _size(self, usable: int) -> int:
        demand = self.demand
        if demand.flexible:
            return min(usable, self.missing)
        if usable >= demand.large and self._large_left:
            return demand.large
        return demand.small if usable and self._small_left else 0

    def _wanted(self, slots: int) -> int:
        if self.demand.flexible:
            return self.missing // slots
        return self._large_left if slots == self.demand.large else self._small_left

    def _count(self, slots: int, hosts: int) -> None:
        self.missing -= slots * hosts
        if slots == self.demand.large:
            self._large_left -= hosts
        else:
            self._small_left -= hosts


class Kept:
    """A host of which a job could use so many slots."""

    def __init__(self, bit: int, usable: int, idle_slots: int) -> None:
        self.bit: Final = bit
        self.usable: Final = usable
        self.idle_slots: Final = idle_slots  # all that it has, if it is idle


class UnevenPlacement(Placement):
    """Keeps the first hosts that are offered. A larger one takes the place of the last of the smallest."""

    def __init__(self, demand: Demand) -> None:
        super().__init__(demand)
        self._kept: Final[list[Kept]] = []
        self._usable = 0  # of them all
        self._least = 0  # of any one, once they are as many as it needs
        self._least_at = 0

    def offer(self, bit: int, usable: int) -> None:
        if usable > self._least:
            self._keep(Kept(bit, usable, 0))

    def offer_idle(self, offer: Offer, hosts: int) -> None:
        for bit in bits_of(first_of(hosts, self.demand.uneven_count)[0]):
            if self.missing and offer.usable > self._least:
                self._keep(Kept(bit, offer.usable, offer.slots))

    def hosts_missing(self) -> int:
        return self.demand.uneven_count - len(self._kept)

    def _keep(self, host: Kept) -> None:
        kept, left = self._kept, self.demand.slots
        if self._least:
            self._usable -= kept.pop(self._least_at).usable
        kept.append(host)
        self._usable += host.usable
        self.missing = max(left - self._usable, 1 if self.hosts_missing() else 0)
        if self.hosts_missing():
            return
        self._least = host.usable
        for at, each in enumerate(kept):
            if each.usable <= self._least:
                self._least, self._least_at = each.usable, at
            if not self.missing:
                slots = min(each.usable, left - (len(kept) - at - 1) * self.demand.unit)
                left -= slots
                if each.idle_slots:
                    self._open(1 << each.bit, 1, slots, each.idle_slots)
                else:
                    self.add(each.bit, slots)


def empty_placement(demand: Demand) -> Placement:
    return UnevenPlacement(demand) if demand.uneven_count else Placement(demand)


def held_in_all(demand: Demand, grants: Sequence[HostGrant]) -> dict[str, int]:
    """Return what these grants come to, as `Resreq.least` does."""
    slots = mem = gpus = hosts = 0
    for grant, count in counted_grants(grants):
        slots += count * grant.slots
        mem += count * grant.mem_mib
        gpus += count * (grant.gpu_part or WHOLE * (len(grant.gpus) or demand.amount("gpus", grant.slots)))
        hosts += count
    return {"slots": slots, "mem": mem, "gpus": gpus, "hosts": hosts}


def _extras(grant: HostGrant) -> tuple[int, tuple[int, ...], int]:
    return grant.mem_mib, grant.gpus, grant.gpu_part
