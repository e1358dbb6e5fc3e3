"""One `.replay` file, read run by run.

No byte is parsed before its run's checksum has been checked. What follows the last intact seal is a
torn tail and is left out; any other fault is damage, and an error that gives the offset.
"""

import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from capnp import KjException

from xce.core.model.events import Event
from xce.directory import ClusterDirectory
from xce.errors import InputError
from xce.recording.encoding import messages
from xce.recording.entries import Header, Session, SnapshotEntry
from xce.recording.seals import MAX_RUN_BYTES, SEAL_BYTES, Seal, find_last_seal, find_seals, unpack_seal
from xce.recording.versions import FORMAT_VERSION, upgrade

MAX_HEADER_BYTES = 1 << 20


class NoSnapshotError(InputError):
    """A file that stops before its first snapshot does."""


def is_recording(path: str | os.PathLike[str]) -> bool:
    """Say whether a file begins as a recording does."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return any(find_seals(file.fileno(), 0, MAX_HEADER_BYTES))


class RecordingFile:
    """The part of a file that was sealed when it was opened."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.damaged = False  # as far as it has been read
        with self._open() as descriptor:
            size = os.fstat(descriptor).st_size
            found = any(find_seals(descriptor, 0, MAX_HEADER_BYTES)) and find_last_seal(descriptor, size)
            if not found:
                raise NoSnapshotError(
                    f"{path} is not an XCE recording, or its header is lost; if it is compressed, unpack it"
                )
            found_at, self.last_seal = found
            self._size = found_at + SEAL_BYTES
            _, run, seal = next(self._runs(descriptor, 0))
            self.header = self._read_header(run)
            self.first_snapshot_offset = seal.offset + SEAL_BYTES
            if self.last_seal.offset != found_at:
                for _ in self._runs(descriptor, 0):  # raises where the bytes were added or lost
                    pass
            if not self.last_seal.snapshot_offset:
                raise NoSnapshotError(f"{path} stops before its first snapshot, so it has nothing to replay")
            self.torn_bytes = size - self._size
            self.ended = self._has_end_marker(descriptor)

    def warning(self) -> str:
        """Say how the file falls short of one that was stopped in good order, if it does."""
        whole = f"its {self.last_seal.sessions:,} sealed sessions are used"
        if self.torn_bytes:
            return f"{self.path} has a torn tail of {self.torn_bytes:,} bytes at offset {self._size}; {whole}"
        if not self.ended:
            return f"{self.path} has no end marker: it is still being written, or was cut short; {whole}"
        return ""

    def seals_before_snapshots(self) -> Iterator[Seal]:
        """Yield the seal that each snapshot follows, from the last snapshot to the first."""
        with self._open() as descriptor:
            seal = self.last_seal
            while seal.snapshot_offset:
                offset = seal.snapshot_offset - SEAL_BYTES
                linked = 0 < offset < seal.offset and unpack_seal(os.pread(descriptor, SEAL_BYTES, offset))
                if not linked or linked.offset != offset:
                    raise self._damaged(max(offset, 0), "the seal before a snapshot is not intact")
                yield (seal := linked)

    def entries(self, offset: int, sessions: int, periodic: bool) -> Iterator[SnapshotEntry | Session]:
        """Yield the snapshot at `offset`, which follows that many sessions, and everything after it."""
        times_ns: list[int] = []
        events: list[list[Event]] = []
        last_ns = 0
        with self._open() as descriptor:
            for start, run, seal in self._runs(descriptor, offset):
                found: list[SnapshotEntry | Session] = []
                with self._decoding(start):
                    parts = messages.split_run(run)
                    for message in parts:
                        kind = message.which()
                        if start == offset and kind != "snapshot":
                            raise ValueError("a snapshot should begin here")
                        if kind == "session" and times_ns:
                            found += messages.read_sessions(times_ns, events, message.session)
                            times_ns = []
                        elif kind == "event" and not times_ns:
                            times_ns, events = messages.read_events(message.event)
                            if times_ns[0] < last_ns or times_ns != sorted(times_ns):
                                raise ValueError("time goes backwards")
                            sessions, last_ns = sessions + len(times_ns), times_ns[-1]
                        elif kind == "snapshot" and not times_ns:
                            first = message.snapshot
                            if periodic or first.resync or start == offset:
                                found.append(messages.read_snapshot(first, parts))
                            break
                        elif kind != "end" or seal != self.last_seal:
                            raise ValueError(f"an entry of the kind {kind} is out of place")
                    if sessions != seal.sessions:
                        raise ValueError("its seal counts other sessions than it holds")
                yield from upgrade(found, self.header.format_version)
        for now_ns, pushed in zip(times_ns, events, strict=False):
            yield upgrade(Session(now_ns, pushed, [], None), self.header.format_version)

    def _runs(self, descriptor: int, start: int) -> Iterator[tuple[int, bytes, Seal]]:
        for found_at, seal in find_seals(descriptor, start, self._size - SEAL_BYTES + 1):
            if found_at != seal.offset or found_at < start:
                raise self._damaged(start, "bytes have been added or lost")
            if found_at - start > MAX_RUN_BYTES:
                raise self._damaged(start, f"no seal follows within the limit of {MAX_RUN_BYTES >> 20} MiB")
            run = os.pread(descriptor, found_at - start, start)
            if zlib.crc32(run) != seal.run_checksum:
                raise self._damaged(start, f"the {len(run):,} bytes there do not match their checksum")
            yield start, run, seal
            start = found_at + SEAL_BYTES
        if start != self._size:
            raise self._damaged(start, "the file changed while it was being read")

    def _read_header(self, run: bytes) -> Header:
        with self._decoding(0):
            header = messages.read_header(run)
        if header.format_version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {header.format_version}, from XCE {header.product_version}, and this"
                f" release reads formats up to {FORMAT_VERSION}; upgrade XCE to open it"
            )
        return header

    def _has_end_marker(self, descriptor: int) -> bool:
        offset = self.last_seal.offset - len(messages.END_RUN)
        intact = self.last_seal.run_checksum == zlib.crc32(messages.END_RUN)
        return intact and os.pread(descriptor, len(messages.END_RUN), offset) == messages.END_RUN

    @contextmanager
    def _open(self) -> Iterator[int]:
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            kept = os.path.join(ClusterDirectory().recordings, self.path)
            hint = f"; did you mean {kept}?" if kept != self.path and os.path.exists(kept) else ""
            raise InputError(f"cannot read the recording {self.path}: {error.strerror}{hint}") from None
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise InputError(f"{self.path} is not a plain file; save the recording to one first")
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def _decoding(self, offset: int) -> Iterator[None]:
        try:
            yield
        except KjException as error:
            raise self._damaged(offset, "an entry is not a valid message") from error
        except (ValueError, LookupError, AttributeError, RuntimeError) as error:
            raise self._damaged(offset, str(error)) from error

    def _damaged(self, offset: int, cause: str) -> InputError:
        self.damaged, advice = True, "use another copy"
        if offset > getattr(self, "first_snapshot_offset", offset):
            advice += f", or keep the part before the damage with `head -c {offset}`"
        return InputError(f"{self.path} is damaged at offset {offset}: {cause}; {advice}")
