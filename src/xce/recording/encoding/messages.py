"""The messages of a recording, to and from entries. `wire/replay.capnp` states the format."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

import capnp
from msgspec.structs import replace

import xce.wire
from xce.core.model.decisions import Decision
from xce.core.model.events import Event
from xce.core.model.snapshot import Snapshot
from xce.recording.encoding.batches import DECISIONS, EVENTS, JOBS, RUNNING
from xce.recording.encoding.columns import Numbers, split
from xce.recording.encoding.structs import read_struct, write_struct
from xce.recording.entries import Header, Session, SessionSummary, SnapshotEntry

MAX_SEGMENTS = 512
SNAPSHOT_PART_JOBS = 4096  # keeps a message far under the 64 MiB that other readers accept by default


def load_schema(name: str) -> Any:
    """The parser warns if $PWD is gone, and aborts the process if the working directory has been deleted."""
    with ExitStack() as undo:
        if "PWD" in os.environ:
            undo.callback(os.environ.update, PWD=os.environ.pop("PWD"))
        try:
            os.getcwd()
        except FileNotFoundError:
            deleted = os.open(".", os.O_PATH)
            undo.callback(os.close, deleted)
            undo.callback(os.fchdir, deleted)
            os.chdir("/")
        return capnp.load(os.path.join(xce.wire.__path__[0], f"{name}.capnp"))


_ENTRY = load_schema("replay").ReplayEntry
END_RUN: bytes = _ENTRY.new_message(end=None).to_bytes()
_EVENT_COUNTS = Numbers("eventCounts")
_DECISION_COUNTS = Numbers("decisionCounts")
_DURATIONS = Numbers("durationNs")
_RESPONSES = Numbers("responseNs")
_UNMEASURED = SessionSummary()


def split_run(run: bytes) -> Iterator[Any]:
    """Yield a run's `ReplayEntry` messages, each valid until the next is taken."""
    start = 0
    while start < len(run):
        size = _message_size(run, start)
        # The traversal limit, three times the message's words, stops pointers that share or invent data.
        with _ENTRY.from_bytes(run[start : start + size], size * 3 // 8) as message:
            yield message
        start += size


def _message_size(run: bytes, start: int) -> int:
    """A message opens with its count of segments less one, then the words in each, padded to a word."""
    segments = int.from_bytes(run[start : start + 4], "little") + 1
    size = (segments // 2 + 1) * 8
    if segments <= MAX_SEGMENTS and start + size <= len(run):
        size += 8 * sum(struct.unpack_from(f"<{segments}I", run, start + 4))
        if start + size <= len(run):
            return size
    raise ValueError("an entry is not a valid message")


def read_header(run: bytes) -> Header:
    (header,) = [read_struct(message.header, Header) for message in split_run(run)]
    return header


def pack_header(header: Header) -> bytes:
    message = _ENTRY.new_message()
    write_struct(message.init("header"), header)
    return bytes(message.to_bytes())


def pack_snapshot(entry: SnapshotEntry) -> Iterator[bytes]:
    snapshot = entry.snapshot
    for start in range(0, len(snapshot.jobs) or 1, SNAPSHOT_PART_JOBS):
        message = _ENTRY.new_message()
        part = message.init("snapshot")
        data = part.init("data")
        if start == 0:
            part.resync = entry.resync
            write_struct(data, replace(snapshot, jobs=(), running=()))
        rows = slice(start, start + SNAPSHOT_PART_JOBS)
        JOBS.write(data.init("jobs"), snapshot.jobs[rows])
        RUNNING.write(data.init("running"), snapshot.running[rows])
        yield message.to_bytes()


def read_snapshot(first: Any, others: Iterator[Any]) -> SnapshotEntry:
    """Join a snapshot's first `SnapshotEntry` with the rest of its run."""
    snapshot, resync = read_struct(first.data, Snapshot, jobs=(), running=()), first.resync
    jobs, running = [], []
    for part in chain([first], (message.snapshot for message in others)):
        jobs += JOBS.read(part.data.jobs)
        running += RUNNING.read(part.data.running)
    return SnapshotEntry(replace(snapshot, jobs=tuple(jobs), running=tuple(running)), resync)


def pack_events(times_ns: list[int], events: Sequence[Sequence[Event]]) -> bytes:
    message = _ENTRY.new_message()
    begun = message.init("event")
    begun.nowNs = times_ns
    _EVENT_COUNTS.write(begun, list(map(len, events)))
    EVENTS.write(begun.init("events"), list(chain.from_iterable(events)))
    return bytes(message.to_bytes())


def read_events(begun: Any) -> tuple[list[int], list[list[Event]]]:
    times_ns = list(begun.nowNs)
    counts = _EVENT_COUNTS.read(begun, len(times_ns))
    return times_ns, list(split(EVENTS.read(begun.events), counts))


def pack_outcomes(decisions: Sequence[Sequence[Decision]], summaries: list[SessionSummary | None]) -> bytes:
    message = _ENTRY.new_message()
    ended = message.init("session")
    _DECISION_COUNTS.write(ended, list(map(len, decisions)))
    DECISIONS.write(ended.init("decisions"), list(chain.from_iterable(decisions)))
    if summaries[-1] is None:
        ended.unfinished = True
    if summaries.count(_UNMEASURED) < len(summaries):
        measured = [summary or _UNMEASURED for summary in summaries]
        columns = ended.init("summary")
        _DURATIONS.write(columns, [summary.duration_ns for summary in measured])
        _RESPONSES.write(columns, [summary.response_ns for summary in measured])
    return bytes(message.to_bytes())


def read_sessions(times_ns: list[int], events: list[list[Event]], ended: Any) -> list[Session]:
    """Join what a `ReplayEvent` began with the `ReplaySession` that follows it."""
    count = len(times_ns)
    decisions = split(DECISIONS.read(ended.decisions), _DECISION_COUNTS.read(ended, count))
    summaries: list[SessionSummary | None] = [_UNMEASURED] * count
    if ended._has("summary"):
        columns = ended.summary
        summaries = [*map(SessionSummary, _DURATIONS.read(columns, count), _RESPONSES.read(columns, count))]
    if ended.unfinished:
        summaries[-1] = None
    return list(map(Session, times_ns, events, decisions, summaries))
