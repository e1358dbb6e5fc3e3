"""A proposed cause, and what proposals are made from."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter
from typing import Any

from msgspec import Struct

from xce.analysis.auditing.survey import MissedStart
from xce.config.keys import path_of

KINDS = ("limit", "maintenance", "outage", "delay", "preemption")


class Finding(Struct, frozen=True):
    kind: str  # one of `KINDS`
    claim: str
    evidence: str
    option: str  # of `xce simulate`
    value: str
    facts: dict[str, Any]  # the claim and its evidence as values, with times in seconds

    @property
    def key(self) -> str:
        return self.value.partition("=")[0]


class Proposal(Struct, frozen=True):
    """A finding that is still to be tried, and the waiting that it should explain."""

    finding: Finding
    missed: Sequence[MissedStart] = ()


def setting(path: Iterable[str], value: object) -> str:
    """Return the text for `--set`."""
    if isinstance(value, dict):
        text = "{" + ", ".join(f"{key}={json.dumps(each)}" for key, each in value.items()) + "}"
    else:
        text = json.dumps(value, ensure_ascii=False)
    return f"{reduce(path_of, path)}={text}"


def between(missed: Sequence[MissedStart], from_ns: int, to_ns: int) -> Sequence[MissedStart]:
    first, last = (bisect_left(missed, at_ns, key=attrgetter("at_ns")) for at_ns in (from_ns, to_ns))
    return missed[first:last]


def count_jobs(missed: Iterable[MissedStart]) -> int:
    return len({each.wait.row for each in missed})


def moments_of(missed: Iterable[MissedStart]) -> set[tuple[int, int]]:
    """Return what tells these missed starts from others, in any survey."""
    return {(each.at_ns, each.wait.row) for each in missed}


def without(missed: Sequence[MissedStart], explained: Iterable[MissedStart]) -> list[MissedStart]:
    gone = moments_of(explained)
    return [each for each in missed if (each.at_ns, each.wait.row) not in gone]
