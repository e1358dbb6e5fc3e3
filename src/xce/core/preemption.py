"""Chooses whom a job preempts: as little running work as will do, and only if the job then fits.

Work is the slot-seconds that a victim has run and would lose. Jobs that are already leaving cost nothing,
and count first, the highest id first. The exact minimum is a covering problem, so victims are gathered in
two orders, the least work first and the youngest first; each set is cut to those that are needed, and the
cheaper set wins. A job that holds nothing that the preemptor could use is never looked at twice.

With Slurm's backfill there is one order, Slurm's: the lowest priority, the fewest hosts, the lowest id.
"""

from bisect import insort
from heapq import merge
from typing import Final

from xce.core.demand import Demand
from xce.core.hosts import bits_of, without
from xce.core.jobs import Allocation
from xce.core.ledger import Ledger, may_preempt
from xce.core.placement import Placement
from xce.core.rooms import Window
from xce.text.units import SECOND_NS

_SHARED: Final = -1  # in place of a host's bit


class PreemptionPlan:
    def __init__(self, victims: list[Allocation], placement: Placement, work: int) -> None:
        self.victims: Final = victims  # without those that are already leaving
        self.placement: Final = placement
        self.work: Final = work


class Candidates:
    """The running jobs that a queue or a QOS may preempt, sorted once for all of its jobs in a session."""

    def __init__(self, preempts: tuple[str, ...], ledger: Ledger) -> None:
        self.preempts: Final = preempts
        self._timeline: Final = ledger.timeline
        self.hosts: Final = ledger.timeline.now.copy()  # as they will be once the leaving jobs have left
        self._leaving: Final[dict[int, list[Allocation]]] = {}  # by host, the lowest id first
        staying = []
        for allocation in ledger.allocations():
            if may_preempt(preempts, allocation):
                if allocation.preempted_by:
                    self.leave(allocation)
                else:
                    staying.append(allocation)
        self._orders: Final = [staying]
        if ledger.classes.policy.as_slurm:
            staying.sort(
                key=lambda victim: (_priority(victim, ledger), len(victim.grants), victim.job.job_id)
            )
        else:
            staying.sort(key=lambda victim: (self._work(victim), -victim.job.job_id))
            self._orders.append(sorted(staying, key=lambda victim: self._work(victim) // victim.job.slots))
        self._passed: Final[dict[tuple[Demand, int], int]] = {}  # the first of each order that are of no use

    def plan(self, demand: Demand, window: Window | None) -> PreemptionPlan | None:
        """Return whom a job preempts. If it does, the caller must have each of them `leave`."""
        placement = self.hosts.place(demand, window)
        if placement is not None:
            return PreemptionPlan([], self._with_fewest_leaving(placement, window).host_by_host(), 0)
        lacking = self.hosts.shortfall
        chosen = self._gather(demand, window, 0, lacking)
        if chosen is None or len(self._orders) == 1:
            return chosen
        by_age = self._gather(demand, window, 1, lacking)
        return by_age if by_age is not None and by_age.work < chosen.work else chosen

    def _with_fewest_leaving(self, placement: Placement, window: Window | None) -> Placement:
        """Count on one leaving job less, again and again, while the demand still fits."""
        hosts, demand = self.hosts, placement.demand
        bits = bits_of(hosts.usable_hosts(demand, without(hosts.idle(), self._timeline.now.idle())))
        if demand.shared_needs:
            bits.append(_SHARED)
        stay: list[Allocation] = []
        for leaving in merge(*[self._leaving[bit] for bit in bits if bit in self._leaving], key=_id):
            if not stay or stay[-1] is not leaving:
                stay.append(leaving)
                hosts.apply(leaving.span.placement, -1)
                fewer = hosts.place(demand, window)
                if fewer is None:
                    break
                placement = fewer
        for leaving in stay:
            hosts.apply(leaving.span.placement, 1)
        return placement

    def _gather(
        self, demand: Demand, window: Window | None, which: int, lacking: int
    ) -> PreemptionPlan | None:
        hosts, order = self.hosts, self._orders[which]
        gathered: list[Allocation] = []
        placement: Placement | None = None
        at = self._passed.get((demand, which), 0)
        while placement is None and at < len(order):
            victim = order[at]
            at += 1
            if victim.preempted_by or not self._is_of_use(victim.span.placement, demand):
                if not gathered:
                    self._passed[demand, which] = at
                continue
            gathered.append(victim)
            hosts.apply(victim.span.placement, 1)
            lacking -= hosts.gain(victim.span.placement, demand, window)
            if lacking <= 0:
                placement = hosts.place(demand, window)
                lacking = hosts.shortfall
        plan: PreemptionPlan | None = None
        if placement is not None:
            placement = placement.host_by_host()
            gathered = self._needed(gathered, placement)
            plan = PreemptionPlan(gathered, placement, sum(self._work(victim) for victim in gathered))
        for victim in gathered:
            hosts.apply(victim.span.placement, -1)
        return plan

    def _needed(self, victims: list[Allocation], placement: Placement) -> list[Allocation]:
        """Spare each victim, the last chosen first, without which the placement still fits."""
        hosts, demand = self.hosts, placement.demand
        wanted = {part.bit: part for part in placement.parts}
        needed = []
        for victim in reversed(victims):
            held = victim.span.placement
            hosts.apply(held, -1)
            in_the_way = bool(held.whole & placement.hosts() or hosts.shared.lacks(demand.shared_needs, 0))
            for part in held.parts:
                if own := wanted.get(part.bit):
                    room = hosts.rooms[part.bit]
                    taken = (
                        room.cards is not None
                        and own.cards is not None
                        and room.cards.add(own.cards, -1).overdrawn(own.cards)
                    )
                    in_the_way = in_the_way or taken or bool(room.lacks(demand.needs, own.slots))
            if in_the_way:
                hosts.apply(held, 1)
                needed.append(victim)
        return needed

    def _is_of_use(self, held: Placement, demand: Demand) -> bool:
        if (demand.shared_needs and held.demand.shared_needs) or held.whole & demand.eligible():
            return True
        return any(demand.could_use(self.hosts.rooms[part.bit].host) for part in held.parts)

    def leave(self, victim: Allocation) -> None:
        held = victim.span.placement
        self.hosts.apply(held, 1)
        bits = [part.bit for part in held.host_by_host().parts]
        for bit in [*bits, _SHARED] if held.demand.shared_needs else bits:
            insort(self._leaving.setdefault(bit, []), victim, key=_id)

    def _work(self, victim: Allocation) -> int:
        return victim.job.slots * (max(self._timeline.now_ns - victim.span.start_ns, 0) // SECOND_NS + 1)


def _priority(victim: Allocation, ledger: Ledger) -> int:
    shape = victim.job.job_class.shape
    return shape.qos.priority if ledger.classes.policy.by_qos else shape.queue.config.priority


def _id(allocation: Allocation) -> int:
    return allocation.job.job_id
