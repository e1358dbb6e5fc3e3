"""Many jobs, of which an array's tasks share one spec and are spelled out only for whoever looks."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, repeat
from typing import Any

from msgspec.structs import replace

from xce.core.model.specs import JobSpec


class Series(Sequence[JobSpec]):
    """Equal to the tuple of its jobs. Each of `firsts` stands for its count of jobs, with consecutive ids."""

    def __init__(self, firsts: list[JobSpec], counts: list[int]) -> None:
        self.firsts = firsts
        self.counts = counts
        self._starts = list(accumulate(counts, initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, at: Any) -> Any:
        places = range(len(self))[at]
        if isinstance(places, int):
            return self._between(places, places + 1).firsts[0]
        return self._between(places.start, places.stop) if places and places.step == 1 else tuple(self)[at]

    def __iter__(self) -> Iterator[JobSpec]:
        for first, count in counted_specs(self):
            yield first
            for job_id in range(first.id + 1, first.id + count):
                yield replace(first, id=job_id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Series | tuple) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))

    def _between(self, start: int, stop: int) -> "Series":
        low, high = bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1)
        firsts, counts, skipped = self.firsts[low:high], self.counts[low:high], start - self._starts[low]
        firsts[0] = replace(firsts[0], id=firsts[0].id + skipped)
        counts[0] -= skipped
        counts[-1] -= self._starts[high] - stop
        return Series(firsts, counts)


def series(firsts: list[JobSpec], counts: list[int]) -> Sequence[JobSpec]:
    return Series(firsts, counts) if sum(counts) > len(counts) else tuple(firsts)


def counted_specs(specs: Sequence[JobSpec]) -> Iterable[tuple[JobSpec, int]]:
    """Return specs with how many jobs each stands for, without spelling those out."""
    return zip(specs.firsts, specs.counts, strict=True) if type(specs) is Series else zip(specs, repeat(1))
