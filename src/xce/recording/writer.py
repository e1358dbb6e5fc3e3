"""Writes entries to a `.replay` file.

The file is new, private to its owner and not reached through a link. Its bytes depend on the entries
alone. After an `OSError` the file is a recording with a torn tail, and only `abandon` may be called.
"""

import os
import zlib
from collections.abc import Sequence
from typing import Self

from xce.core.model.decisions import Decision
from xce.core.model.events import Event
from xce.errors import InputError, XceError
from xce.recording.encoding import messages
from xce.recording.entries import End, Entry, Header, Session, SessionSummary, SnapshotEntry
from xce.recording.seals import MAX_RUN_BYTES, SEAL_BYTES, Seal

BATCH_SESSIONS = 2048
BATCH_ITEMS = 32_768  # events and decisions


class Writer:
    """`write` gathers whole sessions into columns; `begin` and `finish` record one as it happens."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        try:
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            raise InputError(f"{self.path} already exists; remove it, or choose another name") from None
        self.size = 0
        self.sessions = 0
        self._now_ns = 0
        self._snapshot_offset = 0
        self._batch: list[Session] = []
        self._batch_items = 0
        self._run: list[bytes] = []
        self._ended = False

    def write(self, entry: Entry) -> None:
        if isinstance(entry, Session):
            self._batch.append(entry)
            self._batch_items += len(entry.events) + len(entry.decisions)
            full = len(self._batch) == BATCH_SESSIONS or self._batch_items >= BATCH_ITEMS
            if full or entry.summary is None:
                self.flush()
            return
        self.flush()
        if isinstance(entry, Header):
            self._run.append(messages.pack_header(entry))
        elif isinstance(entry, SnapshotEntry):
            self._run += messages.pack_snapshot(entry)
            self._snapshot_offset = self.size
        else:
            self._run.append(messages.END_RUN)
            self._ended = True
        self.flush()

    def begin(self, now_ns: int, events: Sequence[Event]) -> None:
        """Put a session's input in the file, before the session runs."""
        self._pack_batch()
        self._pack_events([now_ns], [events])
        self.flush()

    def finish(self, decisions: Sequence[Decision], summary: SessionSummary | None) -> None:
        """Add the outcome of the session begun last. It reaches the file with the next flush."""
        self._run.append(messages.pack_outcomes([decisions], [summary]))

    def flush(self) -> None:
        """Seal what has been gathered, and hand it to the operating system."""
        self._pack_batch()
        if not self._run:
            return
        run = b"".join(self._run)
        self._run.clear()
        if len(run) > MAX_RUN_BYTES:
            raise XceError(
                f"{self.path}: a snapshot or session is over the limit of {MAX_RUN_BYTES >> 20} MiB"
            )
        offset = self.size + len(run)
        seal = Seal(offset, self._snapshot_offset, self.sessions, self._now_ns, zlib.crc32(run))
        unwritten = memoryview(run + seal.pack())
        try:
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        self.size = offset + SEAL_BYTES

    def sync(self) -> None:
        """Flush, and wait until the disk has it."""
        self.flush()
        os.fsync(self._descriptor)

    def end(self) -> None:
        if self._descriptor >= 0 and not self._ended:
            self.write(End())

    def close(self) -> None:
        """End the recording in good order."""
        self.__exit__(None)

    def abandon(self) -> None:
        """Close the file as it is, with no end marker."""
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.end()
            # An interrupt may have fallen inside a flush, and a failed write leaves part of a run.
            elif self._descriptor >= 0 and os.fstat(self._descriptor).st_size == self.size:
                self.flush()
        finally:
            self.abandon()

    def _pack_batch(self) -> None:
        batch, self._batch, self._batch_items = self._batch, [], 0
        if batch:
            outcomes = messages.pack_outcomes(
                [session.decisions for session in batch], [session.summary for session in batch]
            )
            self._pack_events([session.now_ns for session in batch], [session.events for session in batch])
            self._run.append(outcomes)

    def _pack_events(self, times_ns: list[int], events: Sequence[Sequence[Event]]) -> None:
        self._run.append(messages.pack_events(times_ns, events))
        self.sessions += len(times_ns)
        self._now_ns = times_ns[-1]
