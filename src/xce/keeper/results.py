"""A keeper's file: the attempts that it has begun, and the results that the controller has yet to commit.

It is how the host accounts for its attempts when a keeper has gone. If the file cannot be trusted to do that,
the host's incarnation ends. A full disk must not cause that, so the file's room is taken at the start, and it
is rewritten in place: JSON that ends at the first NUL.
"""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec

from xce.core.model.specs import JobState
from xce.wire.working import Attempt, Result

INCARNATION_FILE: Final = "incarnation"  # beside the keepers' files
RESERVED_BYTES: Final = 1 << 19  # thousands of results; a host has at most one for each slot

log = logging.getLogger(__name__)


class _Saved(msgspec.Struct):
    begun: list[Attempt] = []
    results: list[Result] = []


class Undelivered:
    def __init__(self, path: str, note_on_lost: str) -> None:
        """Take over a file. What its last keeper had begun is lost, since nobody can learn how it ends."""
        self._path = Path(path)
        saved = _Saved()
        try:
            saved = msgspec.json.decode(self._path.read_bytes().partition(b"\0")[0], type=_Saved)
        except msgspec.DecodeError:
            self._distrust("it is damaged")
        except FileNotFoundError:
            pass
        self.results: dict[Attempt, Result] = {}
        self._begun: set[Attempt] = set()
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        lost = (Result(*each, JobState.LOST, -1, note=note_on_lost) for each in saved.begun)
        self.add([*saved.results, *lost])
        with suppress(OSError):  # the disk is full already; there may be room by the time it matters
            os.posix_fallocate(self._file, 0, RESERVED_BYTES)

    def begin(self, attempts: Iterable[Attempt]) -> None:
        self._begun.update(attempts)
        self._save()

    def add(self, results: Iterable[Result]) -> None:
        for result in results:
            self._begun.discard((result.job_id, result.attempt))
            self.results[result.job_id, result.attempt] = result
        self._save()

    def forget(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.results.pop(attempt, None)

    def sync(self) -> None:
        """Make what is saved outlast a power cut. This may block."""
        with suppress(OSError):
            os.fdatasync(self._file)

    def close(self) -> None:
        if self.results:
            self._save()
            self.sync()
        else:
            self._path.unlink(missing_ok=True)

    def _save(self) -> None:
        data = msgspec.json.encode(_Saved(list(self._begun), list(self.results.values()))) + b"\0"
        try:
            if os.pwrite(self._file, data, 0) < len(data):
                self._distrust("its disk is full")
        except OSError as error:
            self._distrust(str(error.strerror))

    def _distrust(self, cause: str) -> None:
        log.warning("cannot rely on %s: %s", self._path, cause)
        with suppress(OSError):
            self._path.with_name(INCARNATION_FILE).unlink()
