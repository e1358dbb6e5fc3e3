"""The recording that an admin asks for. A request names only a bare file, in the scheduler's own folder.

A receipt beside it outlives a scheduler that dies, so that the next one can say what ended the recording.
It is only a courtesy: one that cannot be written or read is none.
"""

import os
import time
from contextlib import suppress
from itertools import chain, count
from typing import Final

from msgspec import DecodeError, json
from msgspec.structs import replace

from xce.core.engine import Core
from xce.core.registry import Registry
from xce.errors import InputError, XceError
from xce.recording.recorder import Recorder
from xce.scheduler.recorder import LiveRecorder, log
from xce.wire.administration import RecordStatus

FLIGHT_FOLDER: Final = "flight"
FAILURE_FILE: Final = "picker-failure.replay"
RECEIPT_FILE: Final = ".recording"
MAX_NAME_BYTES: Final = 255


class RequestedRecorder(LiveRecorder):
    def __init__(self, folder: str, registry: Registry) -> None:
        super().__init__(folder, registry)
        self._receipt = os.path.join(folder, RECEIPT_FILE)
        self._wanted = False  # it was started and nobody has stopped it, though it may have failed
        self._withdrawable = False  # the last `start` began the current recording

    def start(self, core: Core, name: str = "") -> None:
        self._withdrawable = False
        if self.recorder is not None:
            raise XceError(
                f"already recording to {self.path}; end that with `xceadmin scheduler record stop`"
            )
        self.open(_checked(name) if name else self._unused_name(), core)
        self.attempt(Recorder.sync)
        if self.error:
            os.unlink(self.path)
            raise XceError(f"cannot record to {self.path}: {self.error}")
        self._wanted = self._withdrawable = True
        self.leave_receipt()

    def stop(self) -> None:
        if self.recorder is None:
            last = self.status()
            ended = f"{last.path} ended early ({last.error}); " if last.error else ""
            raise XceError(f"not recording; {ended}begin with `xceadmin scheduler record start`")
        self.close()
        self._wanted = self._withdrawable = False
        with suppress(OSError):
            os.unlink(self._receipt)

    def withdraw(self) -> None:
        """Undo a `start` whose sender has been told that it failed."""
        if self._withdrawable and self.recorder is not None:
            log.warning("removing %s: whoever asked for it had stopped waiting", self.path)
            self.stop()
            with suppress(OSError):
                os.unlink(self.path)
            self.path, self.error, self.last_counts = "", "", (0, 0, 0)

    def status(self) -> RecordStatus:
        if not self.path:
            with suppress(OSError, DecodeError), open(self._receipt, "rb") as file:
                return json.decode(file.readline(), type=RecordStatus)
        return RecordStatus(self.recorder is not None, self.path, *self.counts(), self.error)

    def leave_receipt(self, cause: str = "the scheduler was killed, or its machine went down") -> None:
        """Say why it ended, should it end now. This overwrites one line, so there is always a receipt."""
        if self._wanted:
            with suppress(OSError, UnicodeError):
                line = json.encode(replace(self.status(), recording=False, error=self.error or cause))
                descriptor = os.open(self._receipt, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                with open(descriptor, "wb", buffering=0) as file:
                    file.write(line + b"\n")

    def _unused_name(self) -> str:
        stem = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        names = chain([f"{stem}.replay"], (f"{stem}_{copy}.replay" for copy in count(2)))
        return next(name for name in names if not os.path.lexists(os.path.join(self.folder, name)))


def _checked(name: str) -> str:
    if name in (FLIGHT_FOLDER, FAILURE_FILE, RECEIPT_FILE):
        problem = "the scheduler keeps that name for itself"
    elif "/" in name or ".." in name or name == "." or not name.isprintable():
        problem = "it must be a bare name, without `/`, `..` or control characters"
    elif len(name.encode()) > MAX_NAME_BYTES:
        problem = f"it is over the limit of {MAX_NAME_BYTES} bytes"
    else:
        return name
    raise InputError(f"invalid record file name {name[:60]!r}: {problem}; try one like tonight.replay")
