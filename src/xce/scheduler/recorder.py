"""Records a live scheduler, one file at a time. A failure ends the recording, never the scheduling."""

import logging
import os
from collections.abc import Callable
from typing import Any

from xce.core.engine import Core
from xce.core.registry import Registry
from xce.errors import XceError
from xce.recording.recorder import Recorder

log = logging.getLogger("xce.scheduler")


class LiveRecorder:
    def __init__(self, folder: str, registry: Registry) -> None:
        self.folder = folder
        self._registry = registry
        self.recorder: Recorder | None = None
        self.path = ""  # of the current recording, or else the last; so are the counts
        self.error = ""  # what ended it, if it was not stopped
        self.last_counts = (0, 0, 0)

    def counts(self) -> tuple[int, int, int]:
        """Return the bytes, events and sessions."""
        recorder = self.recorder
        return (recorder.size, recorder.events, recorder.sessions) if recorder else self.last_counts

    def open(self, name: str, core: Core) -> Recorder:
        """Start a recording. Raises `XceError`, and then leaves no file."""
        path = os.path.join(self.folder, name)
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            # A config may name any known picker later, so the header lists them all.
            self.recorder = Recorder(path, core, self._registry, "live", self._registry.names())
        except OSError as error:
            raise XceError(f"cannot record to {path}: {error.strerror}") from error
        self.path, self.error = path, ""
        log.info("recording to %s", path)
        return self.recorder

    def attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        """Call a method of the recorder, if there is one."""
        if self.recorder is not None:
            try:
                step(self.recorder, *arguments)
            except (OSError, XceError) as error:
                self.fail(getattr(error, "strerror", None) or str(error))

    def fail(self, cause: str) -> None:
        self.error = cause
        log.error("the recording %s has ended: %s", self.path, cause)
        self.drop()

    def close(self) -> None:
        self.attempt(Recorder.end)
        self.attempt(Recorder.sync)
        self.drop()

    def drop(self) -> None:
        """Let go of the file as it is."""
        self.last_counts = self.counts()
        recorder, self.recorder = self.recorder, None
        if recorder is not None:
            recorder.abandon()
