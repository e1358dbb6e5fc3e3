"""A wide job's hosts, held as sets and spelled out only for whoever looks."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from xce.core.model.specs import HostGrant

Run = tuple[HostGrant, int]


class Grants(Sequence[HostGrant]):
    """Equal to the tuple of its grants. For msgspec, turn it into one.

    A run is a grant and a set of hosts that each get the same, from the highest bit down: bit `n` stands
    for `names[n]`. The grant names the first of them, and stands alone if the set is 0.
    """

    def __init__(self, names: tuple[str, ...], runs: list[Run] | Callable[[], list[Run]]) -> None:
        self.names = names
        self._runs = runs

    @cached_property
    def runs(self) -> list[Run]:
        return self._runs() if callable(self._runs) else self._runs

    def __len__(self) -> int:
        return sum(hosts.bit_count() or 1 for _, hosts in self.runs)

    def __getitem__(self, at: Any) -> Any:
        return self.runs[0][0] if at == 0 else self._all[at]

    def __iter__(self) -> Iterator[HostGrant]:
        for first, hosts in self.runs:
            yield first
            digits, last, at = f"{hosts:b}", hosts.bit_length() - 1, 0
            while (at := digits.find("1", at + 1)) > 0:
                yield HostGrant(self.names[last - at], first.slots, first.mem_mib, first.gpus, first.gpu_part)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Grants) and (self.runs, self.names) == (other.runs, other.names):
            return True
        return isinstance(other, Grants | tuple) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(self._all)

    def __reduce__(self) -> tuple[Any, ...]:
        return Grants, (self.names, self.runs)  # without the placement that would work them out

    def __repr__(self) -> str:
        return repr(self._all)

    @cached_property
    def _all(self) -> tuple[HostGrant, ...]:
        return tuple(self)


def counted_grants(grants: Sequence[HostGrant]) -> list[tuple[HostGrant, int]]:
    """Return grants with how many hosts get each, without spelling those out."""
    if type(grants) is Grants:
        return [(grant, hosts.bit_count() or 1) for grant, hosts in grants.runs]
    return [(grant, 1) for grant in grants]
