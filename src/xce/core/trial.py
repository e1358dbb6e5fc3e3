"""Asks "would it fit if ...?" by changing what hosts have free, until `undo` puts the truth back.

A trial keeps an upper bound on what its demand could use of each host, so most answers cost one comparison.
A bound that a mark has lowered stays low until that host changes, which is right as long as each question
is about a time that starts and ends no sooner than the last.
"""

from typing import Final

from xce.core.hosts import Hosts
from xce.core.resources import Demand, Holding, Host


class Trial:
    def __init__(self, hosts: Hosts, demand: Demand) -> None:
        self.hosts: Final = hosts
        self.demand: Final = demand
        self._changed: Final[list[Host]] = []
        self._promising: Final[list[Host]] = []  # every host whose bound is above 0, and some whose was
        self._usable = 0  # the sum of the bounds
        for host in hosts.ordered:
            self._bound(host, demand.usable(host, host.free))

    def change(self, holdings: list[Holding], sign: int) -> None:
        """Free (+1) or take (-1) these holdings."""
        for holding in holdings:
            host = holding.host
            if host.free is host.actual:
                if not host.available():
                    continue
                host.imagined.copy_from(host.actual)
                host.free = host.imagined
                self._changed.append(host)
            host.free.add(holding, sign)
            self._bound(host, self.demand.usable(host, host.free))

    def candidates(self, start_ns: int, end_ns: int) -> list[Host] | None:
        """Return the hosts that are of use for this time, in order of preference, unless they are too few."""
        demand = self.demand
        if self._usable < demand.slots:
            return None
        if demand.shared_needs and self.hosts.pool.free.lacks(demand.shared_needs, 0):
            return None
        hosts = self._promising
        for at in range(len(hosts) - 1, -1, -1):
            host = hosts[at]
            if host.trial_usable:
                self._bound(host, demand.usable_during(host, start_ns, end_ns))
            if host.trial_usable == 0:
                host.promising = False
                hosts[at] = hosts[-1]
                hosts.pop()
            if self._usable < demand.slots:
                return None
        return hosts if len(hosts) == 1 else self.hosts.sort(hosts, demand)

    def undo(self) -> None:
        for host in self._changed:
            host.free = host.actual
        for host in self._promising:
            host.trial_usable = 0
            host.promising = False

    def _bound(self, host: Host, usable: int) -> None:
        self._usable += usable - host.trial_usable
        host.trial_usable = usable
        if usable and not host.promising:
            host.promising = True
            self._promising.append(host)
