"""Slurm's choice of hosts, which keeps a job on neighbours.

The hosts that a job could use fall into runs: hosts of one weight whose names follow each other. Of the
lightest runs it takes the smallest that is enough, or else the largest, and so on with what it still lacks.
Within a run it takes the fullest host that completes it, if it needs but one more, or else the first.
"""

from typing import Final

from mypy_extensions import i64

from xce.core.calendar import Turn
from xce.core.demand import Demand, Offer
from xce.core.hosts import Amounts, Host
from xce.core.model.specs import NEVER
from xce.core.placement import Placement, empty_placement


class Vacancy:
    """A host as Slurm's passes work on it. There is one for each host, so that a search allocates little."""

    def __init__(self, host: Host) -> None:
        self.host: Final = host
        self.bit: Final = host.bit
        self.weight: Final = host.weight

        # For `choose`: the demand could use `usable` slots, out of `size` that the host has to give.
        self.usable = 0
        self.size = 0
        self.idle = False
        self.tried: object = None  # the search that has set those
        self.offered: object = None  # the choice that it was last offered to
        self.run_at: i64 = 0  # these four are of the run that it begins
        self.run_hosts: i64 = 0
        self.run_usable = 0
        self.run_size = 0

        # For a `Plan`.
        self.group = -1
        self.booked: Final[list[Turn]] = []
        self.booked_ns = NEVER  # when the first of those begins that is not over
        self.bars: i64 = 0  # how many things keep it from jobs in the time that the plan looks at
        self.closed = 0  # 1 if one of them is an outage or an admin's reservation
        self.search: i64 = 0  # the last to count on it, and for how many slots
        self.counted: i64 = 0
        self.wanted = 0  # the slots that the job that is being decided could use

    def misfit(self, slots: int, hosts: int) -> int:
        """Return a number that is lower for a run that suits better what is still missing."""
        enough = self.run_usable >= slots and self.run_hosts >= hosts
        return self.run_size if enough else (1 << 60) - self.run_size


def size_of(demand: Demand, free: Amounts) -> int:
    """Return how many slots a host has to give, by which Slurm finds the fullest.

    It counts no more than a job with GPUs takes, and whole tasks of one whose memory goes by the slot.
    """
    if demand.flexible:
        return free.room(demand.asks)
    if demand.gpus is not None:
        return demand.usable_of(free)
    size = free.room(demand.asks)
    return size - size % demand.small if demand.mem_by_slot else size


def choose(demand: Demand, vacancies: list[Vacancy]) -> Placement | None:
    """Place a demand on these hosts. Those of one weight are in the order of their names."""
    count = demand.uneven_count
    if count and sum(sorted([vacancy.usable for vacancy in vacancies])[-count:]) < demand.slots:
        return None
    runs: list[Vacancy] = []
    run = vacancies[0]
    for at, vacancy in enumerate(vacancies):
        if not at or vacancy.bit != run.bit - run.run_hosts or vacancy.weight != run.weight:
            run = vacancy
            run.run_at, run.run_hosts, run.run_usable, run.run_size = at, 0, 0, 0
            runs.append(run)
        run.run_hosts += 1
        run.run_usable += vacancy.usable
        run.run_size += vacancy.size
    placement = empty_placement(demand)
    while placement.missing:
        slots, hosts = placement.missing, placement.hosts_missing()
        weight, misfit = NEVER, 0
        for other in runs:
            if other.run_hosts and other.weight <= weight:
                its = other.misfit(slots, hosts)
                if other.weight < weight or its < misfit:
                    run, weight, misfit = other, other.weight, its
        if weight == NEVER:
            return None
        first, last, fullest, size = run.run_at, run.run_at + run.run_hosts, -1, NEVER
        run.run_hosts = 0
        for at in range(first, last if hosts <= 1 else first):
            vacancy = vacancies[at]
            if vacancy.usable >= slots and vacancy.size < size:
                fullest, size = at, vacancy.size
        if fullest >= 0:
            _offer(placement, vacancies[fullest])
        while placement.missing and first < last:
            if first != fullest:
                _offer(placement, vacancies[first])
            first += 1
    return placement


def _offer(placement: Placement, vacancy: Vacancy) -> None:
    if vacancy.idle:
        host = 1 << vacancy.bit
        placement.offer_idle(Offer(host, vacancy.host.total.slots, vacancy.usable, 0), host)
    else:
        placement.offer(vacancy.bit, vacancy.usable)
