"""Which reservations might move, were they planned afresh after a job has started or ended.

Counts of slots show that most stay which begin after the job was to end. The profiles of its hosts show
that those stay whose jobs have no use for any of them so soon. A doubt only costs a new booking.
"""

from typing import Final

from xce.core.endings import add_among, place_among
from xce.core.model.specs import NEVER
from xce.core.occupancy import Occupancy
from xce.core.profiles import Profile
from xce.core.spans import Span, TimePoint, end_of, first_after


class Moves:
    """It reads a timeline's lists, and is asked after each change of its running jobs."""

    def __init__(self, now: Occupancy, running: list[Span], reserved: list[Span]) -> None:
        self._now: Final = now
        self._running: Final = running
        self._reserved: Final = reserved
        self.by_host: list[list[Span]] | None = None  # those that hold a part of each, once anyone asks
        self._profiles: Final[dict[int, Profile]] = {}  # by bit, since the last change

    def follow(self, span: Span, by_host: list[list[Span]], started: bool) -> None:
        if self._profiles:
            self._profiles.clear()
        for part in span.placement.parts:
            if not part.whole:
                spans = by_host[part.bit]
                if started:
                    add_among(spans, span)
                else:
                    spans.pop(place_among(spans, span))

    def first_after_start(self, started: Span, count: int, now_ns: int) -> int:
        """Return the first of so many that might now prefer other hosts, or `NEVER`."""
        for at in range(count):
            if self._reserved[at].start_ns < started.end_ns and self._might_move(at, started, now_ns, True):
                return at
        return NEVER

    def first_after_end(self, ended: Span, points: list[TimePoint] | None, now_ns: int) -> int:
        """Return the first that might move, or else how many there are. With no points, no count is used."""
        end_ns, free_slots = ended.at_ns, -1
        for at, span in enumerate(self._reserved):
            if span.lack_ns < end_ns:
                span.lack_ns = NEVER
            if points is not None and span.start_ns >= end_ns:
                free_slots = self._most_free_before(ended, points) if free_slots < 0 else free_slots
                if span.placement.demand.slots > free_slots or not self._might_fit_before(at, end_ns, now_ns):
                    continue
            if self._might_move(at, ended, now_ns, False):
                return at
        return len(self._reserved)

    def _most_free_before(self, ended: Span, points: list[TimePoint]) -> int:
        """Return how many slots would be free just before it was to end, if nothing were reserved."""
        now, at = self._now, first_after(points, ended.at_ns - 1)
        if at == len(points):  # they may not reach so far
            return NEVER
        free_slots = points[at - 1].free_slots + ended.placement.slots if at else now.net_slots()
        for span in self._reserved:
            if span.start_ns < ended.at_ns <= span.end_ns:
                free_slots += span.placement.slots
        return free_slots if now.hosts.pooled else free_slots + now.slack()

    def _might_fit_before(self, at: int, freed_ns: int, now_ns: int) -> bool:
        """If it did not fit then, it can fit sooner only by ending before a start that it would cross."""
        span = self._reserved[at]
        soonest_ns, latest_ns = end_of(now_ns, span.limit_ns), end_of(freed_ns, span.limit_ns)
        if span.lack_ns < soonest_ns:
            return False
        for before in range(at):
            if soonest_ns <= self._reserved[before].start_ns < latest_ns:
                return True
        return span.start_ns <= freed_ns

    def _might_move(self, at: int, changed: Span, now_ns: int, started: bool) -> bool:
        span, held = self._reserved[at], changed.placement
        demand = span.placement.demand
        if self._now.hosts.pooled or demand.any_slots_will_do():
            return True
        if held.demand.shared_needs and demand.shared_needs:
            return True
        if held.whole and held.whole & demand.eligible():
            return True
        before_ns = min(span.start_ns + 1, max(changed.end_ns, now_ns + 1))
        for part in held.parts:
            if part.whole or not demand.could_use(self._now.rooms[part.bit].host):
                continue
            own = part.bit == span.only_bit
            if own and started:  # the host is fuller, and so still the best
                continue
            until_ns = min(before_ns, span.start_ns) if own and not span.has_rivals else before_ns
            if self._profile(part.bit, now_ns).serves(self._reserved, at, until_ns):
                return True
        return False

    def _profile(self, bit: int, now_ns: int) -> Profile:
        by_host = self.by_host
        if by_host is None:
            by_host = self.by_host = [[] for _ in self._now.rooms]
            for span in self._running:
                self.follow(span, by_host, True)
        profile = self._profiles.get(bit)
        if profile is None:
            profile = self._profiles[bit] = Profile(self._now.rooms[bit], by_host[bit], now_ns)
        return profile
