"""The column of a job's shares, in which a set of hosts is one row. `core.capnp` states the layout."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

from xce.config.hostnames import collect_hosts, expand_hosts
from xce.core.model.grants import Grants, Run
from xce.core.model.specs import HostGrant
from xce.errors import InputError
from xce.recording.encoding.columns import Joined, Numbers, Table, split

MAX_SET_BITS = 1 << 33  # of all the sets in one message, once they are read

_GRANTS = Table(HostGrant)
_PLAIN = Joined("shares", _GRANTS)
_COUNTS = Numbers("sharesCounts")
_RANGES = Joined("ranges", None)


class _Shares:
    def write(self, builder: Any, values: list[Sequence[HostGrant]]) -> None:
        """Use ranges if that saves more rows than it takes ranges to name the cluster."""
        wide = [shares for shares in values if type(shares) is Grants]
        names = wide[-1].names if wide else ()
        saved = sum(len(shares) - len(shares.runs) for shares in wide)
        cluster = _collect(names) if saved else ""
        if not cluster or saved <= cluster.count(","):
            _PLAIN.write(builder, values)
            return
        runs = [_runs(shares, names) for shares in values]
        grants, sets = zip(*chain.from_iterable(runs), strict=True)
        _COUNTS.write(builder, list(map(len, runs)))
        columns = builder.init("shares")
        columns.cluster = cluster
        _GRANTS.write(columns, grants)
        _RANGES.write(columns, [_bounds(hosts, len(names)) if hosts else () for hosts in sets])

    def read(self, reader: Any, rows: int) -> Iterable[Sequence[HostGrant]]:
        if not reader._has("shares") or not (columns := reader.shares)._has("cluster"):
            return _PLAIN.read(reader, rows)
        names, grants = _expand(columns.cluster), _GRANTS.read(columns)
        if len(columns.ranges) // 2 * len(names) > MAX_SET_BITS:
            raise ValueError("the sets of hosts are over the limit of 1 GiB")
        sets = [_set(bounds, len(names)) if bounds else 0 for bounds in _RANGES.read(columns, len(grants))]
        return [
            (runs[0][0],) if len(runs) == 1 and not runs[0][1] else Grants(names, runs)
            for runs in split(list(zip(grants, sets, strict=True)), _COUNTS.read(reader, rows))
        ]


SHARES = _Shares()


def _runs(shares: Sequence[HostGrant], names: tuple[str, ...]) -> list[Run]:
    if type(shares) is Grants and (shares.names is names or shares.names == names):
        return shares.runs
    return [(grant, 0) for grant in shares]


def _bounds(hosts: int, count: int) -> tuple[int, ...]:
    bounds = []
    edges = hosts ^ hosts << 1
    while edges:
        bit = edges.bit_length() - 1
        bounds.append(count - bit)
        edges ^= 1 << bit
    return tuple(bounds)


def _set(bounds: tuple[int, ...], count: int) -> int:
    if len(bounds) % 2 or bounds[-1] > count or any(end <= start for start, end in pairwise(bounds)):
        raise ValueError("the ranges of hosts are not in order within the cluster")
    hosts = 0
    for start, end in zip(bounds[::2], bounds[1::2], strict=True):
        hosts |= (1 << end - start) - 1 << count - end
    return hosts


@lru_cache(maxsize=2)
def _collect(names: tuple[str, ...]) -> str:
    """Return the names as ranges, or "" if ranges cannot spell them."""
    try:
        cluster = collect_hosts(names) if _expand(",".join(names)) == names else ""
        return cluster if _expand(cluster) == names else ""
    except ValueError:
        return ""


@lru_cache(maxsize=2)
def _expand(cluster: str) -> tuple[str, ...]:
    try:
        return tuple(sorted(expand_hosts(cluster), reverse=True))
    except InputError as error:
        raise ValueError(str(error)) from None
