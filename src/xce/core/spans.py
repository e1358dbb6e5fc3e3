"""A placement in time."""

from typing import Final

from xce.core.endings import Ending
from xce.core.model.specs import NEVER
from xce.core.placement import Placement

FAR: Final = NEVER - (1 << 40)  # jobs with no limit are planned to end from here on


class TimePoint(Ending):
    def __init__(self, at_ns: int, placement: Placement, sign: int, job_id: int = 0) -> None:
        super().__init__(at_ns, job_id)
        self.at_ns = at_ns  # an end that is overdue is put off
        self.placement: Final = placement
        self.sign: Final = sign  # -1 for a start, +1 for an end
        self.free_slots = 0


class Span(TimePoint):
    """A placement, from one time until another. It is itself the point of its end."""

    def __init__(self, job_id: int, placement: Placement, start_ns: int, end_ns: int) -> None:
        super().__init__(end_ns, placement, 1, job_id)
        self.start_ns: Final = start_ns
        self.limit_ns = 0  # of a reservation: the time limit for which it was made
        self.lack_ns = NEVER  # and when those made before it first leave too few slots for it
        self.only_bit = -1  # of its one host, if only the free slots made it prefer that one
        self.has_rivals = False  # something else ends as it starts, so that another host may do as well


def end_of(start_ns: int, limit_ns: int) -> int:
    """Return until when a job needs its hosts."""
    return NEVER if limit_ns == NEVER or start_ns >= FAR else start_ns + limit_ns


def first_after(points: list[TimePoint], at_ns: int) -> int:
    low, high = 0, len(points)
    while low < high:
        middle = (low + high) >> 1
        if points[middle].at_ns <= at_ns:
            low = middle + 1
        else:
            high = middle
    return low
