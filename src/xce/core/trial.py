"""Asks "would it fit if ...?" by changing what hosts have free, until `undo` puts the truth back."""

from typing import Final

from xce.core.hosts import Hosts
from xce.core.resources import Demand, Holding, Host


class Trial:
    def __init__(self, hosts: Hosts, demand: Demand) -> None:
        self.hosts: Final = hosts
        self.demand: Final = demand
        self._touched: Final[list[Host]] = []  # those changed, and those that were usable anyway
        self._usable = 0  # slots, over all hosts
        for host in hosts.ordered:
            if demand.usable(host, host.free):
                self._touch(host)

    def change(self, holdings: list[Holding], sign: int) -> None:
        """Free (+1) or take (-1) these holdings."""
        for holding in holdings:
            host = holding.host
            if host.free is host.actual:
                if not host.available():
                    continue
                self._touch(host)
            host.free.add(holding, sign)
            usable = self.demand.usable(host, host.free)
            self._usable += usable - host.trial_usable
            host.trial_usable = usable

    def may_fit(self) -> bool:
        """A quick test that the demand must pass to fit."""
        demand = self.demand
        if self._usable < demand.slots:
            return False
        return not (demand.shared_needs and self.hosts.pool.free.lacks(demand.shared_needs, 0))

    def candidates(self) -> list[Host]:
        """Return the hosts that the demand could use, in order of preference."""
        if len(self._touched) == 1:
            return self._touched
        return self.hosts.sort([host for host in self._touched if host.trial_usable], self.demand)

    def undo(self) -> None:
        for host in self._touched:
            host.free = host.actual

    def _touch(self, host: Host) -> None:
        host.imagined.copy_from(host.actual)
        host.free = host.imagined
        host.trial_usable = self.demand.usable(host, host.free)
        self._usable += host.trial_usable
        self._touched.append(host)
