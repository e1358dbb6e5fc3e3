"""Results that the controller has not yet committed.

They are kept in memory, and also in a file whenever no controller is there to take them, so that the
next worker on this host can deliver what this one could not.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

import msgspec

from xce.wire.working import Attempt, Result

log = logging.getLogger(__name__)


class Undelivered:
    def __init__(self, path: str) -> None:
        self.results: dict[Attempt, Result] = {}
        self._file = Path(path)
        self._on_disk = self._file.exists()
        if self._on_disk:
            try:
                self.add(msgspec.json.decode(self._file.read_bytes(), type=list[Result]))
            except msgspec.DecodeError:
                log.warning("%s is damaged; the jobs whose results it held will end as lost", path)

    def add(self, results: Iterable[Result]) -> None:
        for result in results:
            self.results[result.job_id, result.attempt] = result

    def forget(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self.results.pop(attempt, None)
        if self._on_disk and not self.results:
            self._file.unlink(missing_ok=True)
            self._on_disk = False

    def save(self) -> None:
        if not self.results:
            return
        draft = self._file.with_name(f"{self._file.name}.new")
        try:
            draft.write_bytes(msgspec.json.encode(list(self.results.values())))
            draft.replace(self._file)
            self._on_disk = True
        except OSError as error:
            log.warning("cannot keep results in %s: %s", self._file, error.strerror)
