"""When a job could start as Slurm judges it: against the running jobs alone, taken off in batches.

Each host has a step for each job that ends on it. Each demand that asks has a list of the steps at which it
gains slots. Both last from one pass to the next, and only the hosts that have changed are looked at again.
"""

from __future__ import annotations

from typing import Final, TypeVar

from mypy_extensions import i64

from xce.core.demand import Demand
from xce.core.endings import Ending, insert
from xce.core.hosts import Amounts, Need, bits_of
from xce.core.jobs import Allocation
from xce.core.ledger import Ledger, may_preempt
from xce.core.model.specs import NEVER
from xce.core.neighbours import Vacancy, choose, size_of
from xce.core.placement import Part, Placement
from xce.text.units import SECOND_NS

_FIRST_BATCH_NS: Final = 30 * SECOND_NS
_SPARSE: Final = 24  # hosts that are further apart than this are quicker to sort than to pick out in order
_CHANGES_KEPT: Final = 16_384  # after so many, and so as not to keep those of past demands, gains are dropped


class HostEnding(Ending):
    """A place in the order in which jobs leave hosts."""

    def __init__(self, end_ns: int, job_id: int, vacancy: Vacancy) -> None:
        super().__init__(end_ns, job_id)
        self.vacancy: Final = vacancy
        self.bit: Final = vacancy.bit


class Step(HostEnding):
    """What a host has free once a job has left this part of it."""

    def __init__(self, end_ns: int, job_id: int, vacancy: Vacancy, part: Part, needs: list[Need]) -> None:
        super().__init__(end_ns, job_id, vacancy)
        self.later: Step | None = None  # on its host
        self.part: Final = part
        self.needs: Final = needs
        self.free: Final = vacancy.host.total.copy()

    def free_after(self, ending: Ending) -> Amounts:
        """Return what its host has free at a later point."""
        step = self
        while step.later is not None and not step.later.after(ending):
            step = step.later
        return step.free


class Stay(HostEnding):
    """A running job."""

    def __init__(self, allocation: Allocation, steps: list[Step]) -> None:
        super().__init__(allocation.span.end_ns, allocation.span.job_id, steps[0].vacancy)
        self.turn: Final = allocation.turn
        self.steps: Final = steps
        self.vacancies: Final = [step.vacancy for step in steps]
        self.wide: Final = len(steps) > 1
        self.next: Stay | None = None  # to end, on any host

    def next_end_ns(self, turn: int) -> int:
        """Return when the next job ends that had begun by this turn."""
        later = self.next
        while later is not None and later.turn > turn:
            later = later.next
        return NEVER if later is None else later.end_ns

    def groups(self) -> list[int]:
        return sorted({each.group for each in self.vacancies}) if self.wide else [self.vacancy.group]


class Group:
    """The running jobs on the hosts of one plan, in order."""

    def __init__(self) -> None:
        self.stays: Final[list[Stay]] = []
        self.hosts: Final[list[Vacancy | None]] = []  # of each that has but one, so a walk need not touch it

    def add(self, stay: Stay) -> None:
        at = _position(self.stays, stay)
        insert(self.stays, at, stay)
        insert(self.hosts, at, None if stay.wide else stay.vacancy)

    def remove(self, stay: Stay) -> None:
        at = _position(self.stays, stay)
        self.stays.pop(at)
        self.hosts.pop(at)


class Gain(HostEnding):
    """From this step on, a demand could use so many slots of a host."""

    def __init__(self, step: Step, usable: int) -> None:
        super().__init__(step.end_ns, step.job_id, step.vacancy)
        self.step = step
        self.usable = usable


_NOW: Final = Ending(-NEVER, 0)
_NO_USE: Final[list[Gain]] = []
_Ending = TypeVar("_Ending", bound=HostEnding)


class Mark:
    """Tells the hosts that one search has seen from the rest."""


class Track:
    """The steps of a host. The first is the present."""

    def __init__(self, vacancy: Vacancy) -> None:
        self.vacancy: Final = vacancy
        self.steps: Final = [Step(_NOW.end_ns, 0, vacancy, Part(0, 0, 0, 0), [])]
        self.stale = False  # their amounts are not worked out
        self.changed_at = -1  # its last place among the changes

    def work_out(self) -> None:
        self.stale = False
        steps = self.steps
        later = steps[-1]
        later.free.copy_from(self.vacancy.host.total)
        later.later = None
        for at in range(len(steps) - 2, -1, -1):
            step = steps[at]
            step.free.copy_from(later.free)
            step.free.add(later.part.slots, later.needs, later.part.cards, -1)
            step.later, later = later, step


class Prospect:
    """The gains of one demand."""

    def __init__(self, demand: Demand, tracks: list[Track], seen: int) -> None:
        self.demand: Final = demand
        self.seen = seen  # how many of the outlook's changes
        self.gains: Final[list[Gain]] = []  # in order
        self.by_bit: Final[list[list[Gain] | None]] = [None] * len(tracks)  # None: it is not considered
        for bit in bits_of(demand.considered()):
            self.by_bit[bit] = _NO_USE
        for bit in bits_of(demand.eligible()):
            self.by_bit[bit] = []
            self.follow(tracks[bit])

    def follow(self, track: Track) -> None:
        own, demand = self.by_bit[track.vacancy.bit], self.demand
        if own is None or own is _NO_USE:
            return
        if track.stale:
            track.work_out()
        at = best = 0
        least = track.vacancy.host.total.slots if demand.exclusive else demand.small
        for step in track.steps:
            if step.free.slots >= least and (usable := demand.usable_of(step.free)) > best:
                while at < len(own) and step.after(own[at]):
                    self.gains.pop(_position(self.gains, own.pop(at)))
                if at < len(own) and not own[at].after(step):
                    own[at].usable, own[at].step = usable, step
                else:
                    own.insert(at, Gain(step, usable))
                    insert(self.gains, _position(self.gains, step), own[at])
                at, best = at + 1, usable
                if best == demand.large:
                    break
        while at < len(own):
            self.gains.pop(_position(self.gains, own.pop()))

    def next_open(self, group: Group, at: i64, way: i64) -> i64:
        """Return the place of the next job on a host that is considered, and that nothing bars."""
        by_bit, hosts = self.by_bit, group.hosts
        while 0 <= at < len(hosts):
            vacancy = hosts[at]
            if vacancy is None:
                for each in group.stays[at].vacancies:
                    if not each.bars and by_bit[each.bit] is not None:
                        return at
            elif not vacancy.bars and by_bit[vacancy.bit] is not None:
                break
            at += way
        return at


class Outlook:
    """The hosts as the running jobs leave them, with those gone at once that may be preempted."""

    def __init__(self, ledger: Ledger, preempts: tuple[str, ...], vacancies: list[Vacancy]) -> None:
        self._preempts: Final = preempts
        self._vacancies: Final = vacancies
        self._tracks: Final = [Track(vacancy) for vacancy in vacancies]
        self._stays: Final[list[Stay]] = []  # in order
        self._by_group: Final = {each.group: Group() for each in vacancies}
        self._stay_of: Final[dict[Allocation, Stay]] = {}
        self._changes: Final[list[Track]] = []
        self._prospects: Final[dict[Demand, Prospect]] = {}
        self.start_ns = 0  # of the last fit
        for allocation in ledger.allocations():
            self.follow(allocation)

    def follow(self, allocation: Allocation) -> None:
        """Take in that a job has come or gone, or has another end, or may now be preempted."""
        if len(self._changes) > _CHANGES_KEPT:
            self._changes.clear()
            self._prospects.clear()
        if allocation in self._stay_of:
            self._remove(self._stay_of.pop(allocation))
        holds = allocation.job.allocation is allocation and len(allocation.span.placement.parts) > 0
        if holds and not may_preempt(self._preempts, allocation):
            self._add(allocation)

    def prospect(self, demand: Demand) -> Prospect:
        changes, prospect = self._changes, self._prospects.get(demand)
        if prospect is None:
            prospect = self._prospects[demand] = Prospect(demand, self._tracks, len(changes))
        for at in range(prospect.seen, len(changes)):
            if changes[at].changed_at == at:
                prospect.follow(changes[at])
        prospect.seen = len(changes)
        return prospect

    def first_fit(self, prospect: Prospect, turn: int, now_ns: int, before_ns: int) -> Placement | None:
        """Return where a demand first fits on the hosts that nothing bars, unless that is after this time.

        Each batch is about twice as long as the last. Jobs that began after this turn, which must be on
        other hosts, do not count.
        """
        gains, demand = prospect.gains, prospect.demand
        search = Mark()
        at = gained = slots = largest = base_ns = 0
        last, batch_ns, self.start_ns = _NOW, _FIRST_BATCH_NS, now_ns
        group = self._by_group[gains[0].vacancy.group]
        stays = group.stays
        while True:
            while gained < len(gains) and not (gain := gains[gained]).after(last):
                gained += 1
                vacancy = gain.vacancy
                if not vacancy.bars:
                    slots += gain.usable - (vacancy.usable if vacancy.tried is search else 0)
                    vacancy.tried, vacancy.usable = search, gain.usable
                    largest = max(largest, gain.usable)
            most = min(slots, largest * demand.uneven_count) if demand.uneven_count else slots
            if most >= demand.slots and (placement := self._choose(prospect, gained, last)):
                return placement
            if gained == len(gains) or gains[gained].end_ns > before_ns:
                return None
            if not base_ns:
                at = prospect.next_open(group, 0, 1)
                first_ns = max(stays[at].end_ns, now_ns + 1) if at < len(stays) else now_ns
                base_ns = first_ns + batch_ns - first_ns % batch_ns
            edge = _first_after(stays, at, base_ns + batch_ns)
            if edge > at and stays[edge - 1].next_end_ns(turn) > base_ns + batch_ns:
                edge -= 1  # the batch ends with it. If it ended with another group's job, it would go on
            found = prospect.next_open(group, edge, 1)
            if found == len(stays):
                found = prospect.next_open(group, edge - 1, -1)
            if found < at or stays[found].end_ns > before_ns or now_ns >= before_ns:
                return None
            last, at, batch_ns = stays[found], found + 1, batch_ns + batch_ns
            self.start_ns = max(last.end_ns, now_ns + 1)
            next_ns = min(stays[found].next_end_ns(turn), before_ns + 1)
            while base_ns + batch_ns < next_ns:
                batch_ns += batch_ns  # a product this large would not compile to a machine word

    def _add(self, allocation: Allocation) -> None:
        span, steps = allocation.span, []
        for part in span.placement.parts:
            for bit in bits_of(part.whole) if part.count > 1 else [part.bit]:
                track = self._change(bit)
                steps.append(Step(span.end_ns, span.job_id, track.vacancy, part, span.placement.demand.needs))
                track.steps.insert(_position(track.steps, steps[-1]), steps[-1])
        stay = self._stay_of[allocation] = Stay(allocation, steps)
        at = _position(self._stays, stay)
        stay.next = self._stays[at] if at < len(self._stays) else None
        insert(self._stays, at, stay)
        if at:
            self._stays[at - 1].next = stay
        for group in stay.groups():
            self._by_group[group].add(stay)

    def _remove(self, stay: Stay) -> None:
        at = _position(self._stays, stay)
        self._stays.pop(at)
        if at:
            self._stays[at - 1].next = stay.next
        for group in stay.groups():
            self._by_group[group].remove(stay)
        for step in stay.steps:
            steps = self._change(step.bit).steps
            steps.pop(_position(steps, step))

    def _choose(self, prospect: Prospect, gained: int, last: Ending) -> Placement | None:
        demand, gains, found, hosts = prospect.demand, prospect.gains, [], self._vacancies
        low, high, mark = len(hosts), 0, Mark()
        for at in range(gained):
            gain = gains[at]
            vacancy = gain.vacancy
            if not vacancy.bars and gain.usable == vacancy.usable:  # the last gain of its host so far
                vacancy.size, vacancy.idle = size_of(demand, gain.step.free_after(last)), False
                vacancy.offered, low, high = mark, min(low, gain.bit), max(high, gain.bit)
                found.append(vacancy)
        if high - low > _SPARSE * len(found):
            return choose(demand, sorted(found, key=_name_order))
        return choose(demand, [hosts[bit] for bit in range(high, low - 1, -1) if hosts[bit].offered is mark])

    def _change(self, bit: int) -> Track:
        track = self._tracks[bit]
        track.stale, track.changed_at = True, len(self._changes)
        self._changes.append(track)
        return track


def _name_order(vacancy: Vacancy) -> int:
    return -vacancy.bit


def _first_after(stays: list[Stay], low: i64, end_ns: int) -> i64:
    high = low + 1
    while high < len(stays) and stays[high].end_ns <= end_ns:  # it is mostly near
        low, high = high, high + 4 * (high - low)
    high = min(high, len(stays))
    while low < high:
        middle = (low + high) >> 1
        if stays[middle].end_ns <= end_ns:
            low = middle + 1
        else:
            high = middle
    return low


def _position(endings: list[_Ending], ending: HostEnding) -> int:
    low, high = 0, len(endings)
    while low < high:
        middle = (low + high) >> 1
        other = endings[middle]
        if ending.after(other) or (ending.bit > other.bit and not other.after(ending)):
            low = middle + 1
        else:
            high = middle
    return low
