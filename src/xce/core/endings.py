"""Lists that are kept in order, of which those of running jobs are the longest and change the most."""

from __future__ import annotations

from typing import Final, TypeVar

from mypy_extensions import i64

_Item = TypeVar("_Item")
_FEW: Final = 128  # items that are quicker to move one by one


class Ending:
    """A job's end. Those at one time are in the order of their jobs' ids."""

    def __init__(self, end_ns: int, job_id: int) -> None:
        self.end_ns = end_ns
        self.job_id: Final = job_id

    def after(self, other: Ending) -> bool:
        return self.end_ns > other.end_ns if self.end_ns != other.end_ns else self.job_id > other.job_id


_Ending = TypeVar("_Ending", bound=Ending)


def place_among(latest_first: list[_Ending], ending: Ending) -> int:
    """Written out, as the core's other searches are, since `bisect` would call back for each key."""
    low: i64 = 0
    high: i64 = len(latest_first)
    end_ns = ending.end_ns
    while low < high:
        middle = (low + high) >> 1
        other = latest_first[middle]
        if other.end_ns > end_ns or (other.end_ns == end_ns and other.job_id > ending.job_id):
            low = middle + 1
        else:
            high = middle
    return low


def add_among(latest_first: list[_Ending], ending: _Ending) -> None:
    insert(latest_first, place_among(latest_first, ending), ending)


def insert(items: list[_Item], at: int, item: _Item) -> None:
    """`list.insert` moves what follows one by one, while a slice moves it at once."""
    if len(items) - at > _FEW:
        items[at:at] = [item]
    else:
        items.insert(at, item)
