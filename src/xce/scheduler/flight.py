"""The flight recorder: always on, into rolling files that each begin with a snapshot.

Its folder stays under a cap. The oldest files go first, but those that ended in a crash are kept while
they fill no more than half of it. It deletes only files that it named. After a failure it tries again,
less and less often. Files from before the clock was set back go into a subfolder, so the rest stay in order.
"""

import os
import re
import time
from contextlib import suppress
from typing import Final, NamedTuple

from xce.core.engine import Core
from xce.core.registry import Registry
from xce.errors import InputError, XceError
from xce.recording.file import RecordingFile
from xce.recording.recorder import Recorder
from xce.scheduler.recorder import LiveRecorder, log
from xce.text.units import format_size

FILES_PER_CAP: Final = 8
MAX_FILES: Final = 1000
SET_ASIDE_FOLDER: Final = "before-clock-change"
FIRST_RETRY_S: Final = 2.0
LAST_RETRY_S: Final = 600.0

_NAME: Final = re.compile(r"flight-(\d{9})-\d{8}T\d{6}Z\.replay")


class _File(NamedTuple):
    path: str
    size: int
    crashed: bool
    end_ns: int


class FlightRecorder(LiveRecorder):
    def __init__(self, folder: str, registry: Registry, cap_bytes: int) -> None:
        """With a cap of 0 it is off."""
        super().__init__(folder, registry)
        self.cap_bytes = cap_bytes
        self._share_bytes = cap_bytes // FILES_PER_CAP
        self._roll_bytes = 0  # the size at which the current file is full
        self._retry_at = 0.0
        self._retry_s = FIRST_RETRY_S

    def maintain(self, core: Core, now_ns: int) -> None:
        """Between sessions: begin a file if there is none, or if the current one is full."""
        if self.recorder is not None:
            if self.recorder.size < self._roll_bytes:
                return
            self.attempt(Recorder.end)
            self.drop()
            self._retry_s = FIRST_RETRY_S
        if self.cap_bytes and time.monotonic() >= self._retry_at:
            try:
                self._begin_file(core, now_ns)
            except (OSError, XceError) as error:
                self.fail(str(error))

    def fail(self, cause: str) -> None:
        self.error = cause
        log.error("the flight recorder tries again in %d s: %s", self._retry_s, cause)
        self.drop()
        self._retry_at = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, LAST_RETRY_S)

    def _begin_file(self, core: Core, now_ns: int) -> None:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        earlier = self._earlier_files(now_ns)
        number = int(os.path.basename(earlier[-1].path).split("-")[1]) + 1 if earlier else 1
        name = time.strftime(f"flight-{number:09}-%Y%m%dT%H%M%SZ.replay", time.gmtime())
        snapshot_bytes = self.open(name, core).size
        # Sessions take at least as much of a file as its snapshot, or a deep backlog would only ever roll.
        self._roll_bytes = snapshot_bytes + max(snapshot_bytes, self._share_bytes)
        # The session that fills a file runs past the mark, and the next file begins before any is deleted.
        room_bytes = self._roll_bytes + self._share_bytes + snapshot_bytes
        if room_bytes > self.cap_bytes * 3 // 4:
            os.unlink(self.path)
            self._trim(earlier, self.cap_bytes)
            needed = format_size((8 * snapshot_bytes >> 20) + 1)
            raise XceError(f"the cluster has outgrown the cap; raise --flight-recorder to {needed} or more")
        self._trim(earlier, self.cap_bytes - room_bytes)

    def _earlier_files(self, now_ns: int) -> list[_File]:
        """Return the files in the order written, once any that end after `now_ns` have been set aside."""
        aside = os.path.join(self.folder, SET_ASIDE_FOLDER)
        files = _files_in(aside) if os.path.isdir(aside) else []
        for file in _files_in(self.folder):
            path = file.path
            if file.end_ns > now_ns:
                log.warning("the clock has been set back since %s was written; moving it to %s", path, aside)
                path = os.path.join(aside, os.path.basename(path))
                os.makedirs(aside, mode=0o700, exist_ok=True)
                os.rename(file.path, path)
            files.append(file._replace(path=path))
        return sorted(files, key=lambda file: os.path.basename(file.path))

    def _trim(self, files: list[_File], limit_bytes: int) -> None:
        crashes = _newest([file for file in files if file.crashed], limit_bytes // 2, MAX_FILES // 2)
        others = _newest(
            [file for file in files if file not in crashes],
            limit_bytes - sum(file.size for file in crashes),
            MAX_FILES - 1 - len(crashes),
        )
        for file in set(files) - crashes - others:
            with suppress(FileNotFoundError):
                os.unlink(file.path)


def _files_in(folder: str) -> list[_File]:
    return [_examine(os.path.join(folder, name)) for name in os.listdir(folder) if _NAME.fullmatch(name)]


def _examine(path: str) -> _File:
    try:
        file = RecordingFile(path)
    except InputError:
        return _File(path, os.path.getsize(path), False, 0)
    return _File(path, os.path.getsize(path), not file.ended, file.last_seal.now_ns)


def _newest(files: list[_File], limit_bytes: int, limit_count: int) -> set[_File]:
    kept = set()
    for file in reversed([file for file in files if file.size <= limit_bytes][-limit_count:]):
        limit_bytes -= file.size
        if limit_bytes < 0:
            break
        kept.add(file)
    return kept
