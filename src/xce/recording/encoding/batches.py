"""Events and decisions, to and from the batches of `core.capnp`.

Jobs, state changes, dispatches and pends are most of all traffic, and go as columns. The rest go as a
struct each. A batch that contradicts itself raises `ValueError`.
"""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, get_args

from xce.core.model.decisions import Decision, Dispatch, Pend
from xce.core.model.events import Event, JobsPush, JobStateChange
from xce.core.model.reasons import Cause, Reason, reason
from xce.core.model.specs import JobSpec, RunningJob
from xce.recording.encoding.columns import Distinct, Joined, Table
from xce.recording.encoding.ranges import SHARES
from xce.recording.encoding.structs import read_struct, write_struct

_OTHER = "O"


class Batch:
    """Values of several classes in order: a letter for each, and a table for each frequent class."""

    def __init__(self, union: object, **tables: tuple[str, Table[Any]]) -> None:
        """Each table is given under its letter, with the name of its field."""
        self._tables = tables
        self._letters = {table.row_type: letter for letter, (_, table) in tables.items()}
        self._others = {_member(kind): kind for kind in get_args(union)}

    def write(self, builder: Any, items: Sequence[Any]) -> None:
        if not items:
            return
        kinds = "".join(map(self._letters.get, map(type, items), repeat(_OTHER)))
        builder._set("kinds", kinds)
        for letter, (name, table) in self._tables.items():
            if letter in kinds:
                table.write(builder.init(name), [item for item in items if type(item) is table.row_type])
        if _OTHER in kinds:
            others = [item for item in items if type(item) not in self._letters]
            builders = builder.init("others", len(others))
            for at, item in enumerate(others):
                write_struct(builders[at].init("body").init(_member(type(item))), item)

    def read(self, reader: Any) -> list[Any]:
        kinds: str = reader._get("kinds")
        sources: dict[str, Iterator[Any]] = {}
        for letter, (name, table) in self._tables.items():
            if letter in kinds:
                sources[letter] = iter(table.read(reader._get(name), kinds.count(letter)))
        if _OTHER in kinds:
            sources[_OTHER] = map(self._read_other, reader._get("others"))
        items = list(map(next, map(sources.get, kinds, repeat(iter(())))))
        if len(items) != len(kinds):
            raise ValueError("a batch lists kinds that it does not hold")
        return items

    def _read_other(self, other: Any) -> Any:
        body = other._get("body")
        name = body._which_str()
        return read_struct(body._get(name), self._others[name])


def _member(kind: type) -> str:
    return kind.__name__[0].lower() + kind.__name__[1:]


def _store_reason(why: Reason) -> dict[str, str]:
    return {"cause": why.cause.value, "subject": why.subject}


def _load_reason(reader: Any) -> Reason:
    return reason(Cause(reader.cause), reader.subject)


JOBS = Table(JobSpec)
RUNNING = Table(RunningJob, shares=SHARES)
EVENTS = Batch(
    Event,
    J=("jobsPushes", Table(JobsPush, running=Joined("running", RUNNING))),
    S=("stateChanges", Table(JobStateChange)),
)
DECISIONS = Batch(
    Decision,
    D=("dispatches", Table(Dispatch, shares=SHARES)),
    P=("pends", Table(Pend, reason=Distinct("reason", _store_reason, _load_reason))),
)
