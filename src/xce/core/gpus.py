"""GPUs as things: what is left of each, and which of them a job would take.

While every job asks for whole GPUs of any kind, they are only counted, and named when a job starts. The
first job that asks for a model, for memory or for a part has them tracked one by one from then on.
"""

from __future__ import annotations

import re
from typing import Final

from xce.core.model.specs import WHOLE, Gpu
from xce.core.resreq import Resreq


class Cards:
    """The thousandths that are free of each of a host's GPUs. Copies share it, so it never changes."""

    def __init__(self, gpus: tuple[Gpu, ...], free: list[int], idle: Cards | None = None) -> None:
        self.gpus: Final = gpus
        self.free: Final = free
        self.idle: Final[Cards] = idle or self  # the same with none in use; hosts that are alike share it

    def add(self, taken: list[int], sign: int) -> Cards:
        return Cards(self.gpus, [free + sign * taken[at] for at, free in enumerate(self.free)], self.idle)

    def least(self, other: Cards) -> Cards:
        return Cards(self.gpus, [min(free, other.free[at]) for at, free in enumerate(self.free)], self.idle)

    def overdrawn(self, taken: list[int]) -> bool:
        return any(free < 0 < taken[at] for at, free in enumerate(self.free))


class GpuNeed:
    """`count` whole GPUs and `per_slot` more for each slot, or with neither, a part of one."""

    def __init__(self, resreq: Resreq, count: int, per_slot: int) -> None:
        self.count: Final = count
        self.per_slot: Final = per_slot
        self.part: Final = resreq.gpu_part
        self.mem_mib: Final = resreq.gpu_mem_mib
        self.model: Final = resreq.gpu_model
        self.shares: Final = not (count or per_slot)
        self.picky: Final = resreq.picks_gpus()
        self._takes: Final[dict[Cards, list[int]]] = {}

    def room(self, cards: Cards | None, slots: int) -> int:
        """Return how many of these slots it could use with these GPUs."""
        fitting = 0
        if cards is not None:
            for at, take in enumerate(self.takes(cards)):
                if 0 < take <= cards.free[at]:
                    fitting += 1
        if fitting < max(self.count, 1):
            return 0
        return min(slots, (fitting - self.count) // self.per_slot) if self.per_slot else slots

    def choose(self, cards: Cards, slots: int) -> list[int]:
        """Return what it takes of each: the first whole ones, or a part of the one that it fills best."""
        takes, fitting = self.takes(cards), self._fitting(cards)
        if self.shares:
            fitting.sort(key=lambda at: cards.free[at] - takes[at])
        chosen = fitting[: max(self.count + self.per_slot * slots, 1)]
        return [take if at in chosen else 0 for at, take in enumerate(takes)]

    def left_over(self, cards: Cards | None) -> int:
        """Return what it would leave of the GPU that it fills best."""
        if cards is None:
            return 0
        takes = self.takes(cards)
        return min([cards.free[at] - takes[at] for at in self._fitting(cards)], default=0)

    def takes(self, cards: Cards) -> list[int]:
        """Return what it would take of each GPU; 0 if that one will not do."""
        takes = self._takes.get(cards.idle)
        if takes is None:
            takes = self._takes[cards.idle] = [self._take(gpu) for gpu in cards.gpus]
        return takes

    def _fitting(self, cards: Cards) -> list[int]:
        return [at for at, take in enumerate(self.takes(cards)) if 0 < take <= cards.free[at]]

    def _take(self, gpu: Gpu) -> int:
        if self.mem_mib > gpu.mem_mib or not _words(self.model) <= _words(gpu.model):
            return 0
        if self.model.startswith("=") and self.model[1:].lower() != gpu.model.lower():
            return 0
        if not self.shares:
            return WHOLE
        return max(self.part, -(-self.mem_mib * WHOLE // gpu.mem_mib) if self.mem_mib else 0)


def _words(model: str) -> set[str]:
    return set(re.findall(r"[a-z0-9.]+", model.lower()))
