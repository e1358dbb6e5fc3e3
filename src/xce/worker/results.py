"""Results that the controller has not yet committed.

They are kept in memory, and also in a file whenever no controller is there to take them, so that the
next worker on this host can deliver what this one could not. A full disk is one reason for that, so the
file's room is taken at the start, and it is rewritten in place: a JSON list that ends at the first NUL.
"""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from xce.wire.working import Attempt, Result

RESERVED_BYTES = 1 << 19  # thousands of results; a host has at most one for each slot

log = logging.getLogger(__name__)


class Undelivered:
    def __init__(self, path: str) -> None:
        self.results: dict[Attempt, Result] = {}
        self._path = path
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        with suppress(OSError):  # the disk is full already; there may be room by the time it matters
            os.posix_fallocate(self._file, 0, RESERVED_BYTES)
        try:
            saved = Path(path).read_bytes().partition(b"\0")[0]
            self.add(msgspec.json.decode(saved or b"[]", type=list[Result]))
        except msgspec.DecodeError:
            log.warning("%s is damaged; the jobs whose results it held will end as lost", path)
        self._on_disk = bool(self.results)

    def add(self, results: Iterable[Result]) -> None:
        for result in results:
            self.results[result.job_id, result.attempt] = result

    def forget(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.results.pop(attempt, None)
        if not self.results:
            self.save()

    def save(self) -> None:
        if self.results or self._on_disk:
            try:
                os.pwrite(self._file, msgspec.json.encode(list(self.results.values())) + b"\0", 0)
                self._on_disk = bool(self.results)
            except OSError as error:
                log.warning("cannot keep results in %s: %s", self._path, error.strerror)
