"""The cluster's hosts, kept in the order in which placement prefers them.

That order is: the fewest GPUs, then the fewest free slots, then the name. It packs jobs, which keeps
whole hosts free, and spares GPU hosts for the jobs that need them.
"""

from typing import Final

from xce.core.resources import Demand, Holding, Host, Placement
from xce.core.specs import ONLY_USER, HostSpec


class Hosts:
    def __init__(self) -> None:
        self.by_name: Final[dict[str, Host]] = {}
        self.pool: Final = Host(HostSpec("", 0))
        self.ordered: Final[list[Host]] = []  # those that are available and have a free slot
        self.free_slots = 0  # of `ordered`
        self.gained: Final[list[Host]] = []  # those that may have more to give than in the last session
        self.version = 0  # counts changes to what the cluster has in all
        self.private = 0  # how many run one user's jobs alone

    def push(self, spec: HostSpec) -> Host:
        host = self.by_name.get(spec.name)
        if host is None:
            host = self.by_name[spec.name] = Host(spec)
        else:
            self.private -= ONLY_USER in host.spec.attributes
            self._unfile(host)
            _resize(host, spec)
        self.private += ONLY_USER in spec.attributes
        self.set_state(host, closed=host.closed, lost=False)
        return host

    def set_state(self, host: Host, closed: bool, lost: bool) -> None:
        host.closed = closed
        host.lost = lost
        self._refile(host)
        self.gained.append(host)
        self.version += 1

    def set_shared(self, totals: dict[str, int]) -> None:
        _resize(self.pool, HostSpec("", 0, totals))
        self.version += 1

    def take(self, holdings: list[Holding]) -> None:
        for holding in holdings:
            holding.host.free.add(holding, -1)
            self._refile(holding.host)

    def give_back(self, holdings: list[Holding]) -> None:
        for holding in holdings:
            host = holding.host
            host.free.add(holding, 1)
            if holding.gpus:
                host.busy_gpus.difference_update(holding.gpus)
            self._refile(host)
            self.gained.append(host)

    def gained_any_for(self, demand: Demand) -> bool:
        for host in self.gained:  # noqa: SIM110 - a plain loop compiles to faster code
            if demand.usable(host, host.free):
                return True
        return False

    def could_ever_hold(self, demand: Demand, only_available: bool) -> bool:
        """Say whether the demand would fit on these hosts if nothing ran."""
        placement = Placement(demand)
        for host in self.by_name.values():
            usable = demand.usable(host, host.total) if host.available() or not only_available else 0
            if placement.offer(host, usable):
                return True
        return False

    def position(self, gpus: int, free_slots: int, name: str) -> int:
        """Return where in `ordered` such a host belongs."""
        low, high = 0, len(self.ordered)
        while low < high:
            middle = (low + high) >> 1
            host = self.ordered[middle]
            if host.gpus != gpus:
                before = host.gpus < gpus
            elif host.filed_slots != free_slots:
                before = host.filed_slots < free_slots
            else:
                before = host.name is not name and host.name < name
            if before:
                low = middle + 1
            else:
                high = middle
        return low

    def _refile(self, host: Host) -> None:
        self._unfile(host)
        slots = host.free.slots
        if slots > 0 and host.available():
            self.ordered.insert(self.position(host.gpus, slots, host.name), host)
            host.filed_slots = slots
            self.free_slots += slots

    def _unfile(self, host: Host) -> None:
        if host.filed_slots:
            self.ordered.pop(self.position(host.gpus, host.filed_slots, host.name))
            self.free_slots -= host.filed_slots
            host.filed_slots = 0


def in_preferred_order(hosts: list[Host], demand: Demand) -> list[Host]:
    """Sort hosts by the demand's `order[...]`, then as `Hosts.ordered` would if they were as free as now."""
    if len(hosts) < 2:
        return hosts
    hosts = sorted(hosts, key=_default_order)
    for name, most_first in reversed(demand.order):
        hosts.sort(key=lambda host: host.free.of(name), reverse=most_first)
    return hosts


def _default_order(host: Host) -> tuple[int, int, str]:
    return host.gpus, host.free.slots, host.name


def _resize(host: Host, spec: HostSpec) -> None:
    """Give a host new totals, and keep what its jobs hold."""
    resized = Host(spec)
    resized.free.slots -= host.total.slots - host.free.slots
    for name in host.free.others:
        resized.free.others = resized.free.others or {}
        resized.free.others[name] = resized.total.of(name) - (host.total.of(name) - host.free.of(name))
    host.spec, host.total, host.free, host.gpus = spec, resized.total, resized.free, resized.gpus
