"""The scheduler's recordings: the one an admin asked for, and the flight recorder's."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from xce.core.engine import Core
from xce.core.model.decisions import Decision
from xce.core.model.events import Event
from xce.core.registry import Registry
from xce.errors import InputError, XceError
from xce.recording.entries import SessionSummary
from xce.recording.recorder import Recorder
from xce.replay.story.telling import tell_story
from xce.scheduler.flight import FlightRecorder
from xce.scheduler.recorder import LiveRecorder, log
from xce.scheduler.requested import FAILURE_FILE, FLIGHT_FOLDER, RequestedRecorder
from xce.scheduler.stalling import describe_fault
from xce.wire.administration import RecordStatus
from xce.wire.queries import WITHDRAW
from xce.wire.requests import Story


class Recordings:
    def __init__(self, folder: str, registry: Registry, flight_cap_bytes: int = 0) -> None:
        self.unflushed = False
        self._registry = registry
        self._core = Core(registry)
        self._requested = RequestedRecorder(folder, registry)
        self._flight = FlightRecorder(os.path.join(folder, FLIGHT_FOLDER), registry, flight_cap_bytes)

    def control(self, action: str, name: str = "") -> RecordStatus:
        """Carry out `record start`, `stop` or `status`, or withdraw the last `start`. Raises `XceError`."""
        requested, flight = self._requested, self._flight
        if action == "start":
            requested.start(self._core, name)
        elif action == "stop":
            requested.stop()
        elif action == WITHDRAW:
            requested.withdraw()
        elif action != "status":
            raise InputError(f"{action[:40]!r} is not a recording action; use start, stop or status")
        self.flush()
        flight_path = flight.path if flight.recorder else ""
        return replace(requested.status(), flight_path=flight_path, flight_error=flight.error)

    def storyteller(self, job_id: int) -> Callable[[], Story]:
        """Return what reads a job's story from the flight recorder's files, which takes a while."""
        if not self._flight.cap_bytes:
            raise XceError(
                "this cluster keeps no stories; an admin can start its scheduler with --flight-recorder"
            )
        self.flush()
        return lambda: Story(tuple(tell_story(self._flight.folder, job_id, self._registry)))

    def begin(self, now_ns: int, events: Sequence[Event]) -> None:
        for live in self._open():
            live.attempt(Recorder.begin, now_ns, events)
            if live is self._requested:
                self._requested.leave_receipt()

    def finish(self, decisions: Sequence[Decision], summary: SessionSummary | None) -> None:
        """Record a session's outcome. With no summary, it failed, and the core can no longer be used."""
        for live in self._open():
            self.unflushed = True
            live.attempt(Recorder.finish, decisions, summary)
            if summary is not None:
                live.attempt(Recorder.snapshot_if_due)
        if summary is not None:
            self._flight.maintain(self._core, self._core.now_ns)

    def flush(self) -> None:
        self.unflushed = False
        for live in self._open():
            live.attempt(Recorder.flush)

    def pause(self) -> None:
        """The controller is gone. Another scheduler may be the next to write in the flight folder."""
        self.flush()
        self._flight.close()

    def follow(self, core: Core) -> None:
        """Let go of the last core, for a new one that has yet to catch up."""
        self._core = core
        if self._requested.recorder is not None:
            self._requested.recorder.core = core

    def resync(self, now_ns: int, clock_moved: bool) -> None:
        """Record that the core has caught up. A step of the clock begins another file."""
        if clock_moved and self._requested.recorder is not None:
            self._requested.close()
            try:
                self._requested.start(self._core)
            except XceError as error:
                self._requested.fail(str(error))
        else:
            self._requested.attempt(Recorder.resync, self._core)
        self._flight.maintain(self._core, now_ns)

    def end_in_failure(self, fault: BaseException) -> None:
        """Leave each recording with no end marker, since a replay cannot get past what has just happened."""
        for live in self._open():
            log.error("the recording %s ends with this failure", live.path)
            live.attempt(Recorder.sync)
            live.drop()
            if live is self._requested:
                live.error = live.error or f"the scheduler failed: {describe_fault(fault)}"
        self._requested.leave_receipt()

    def keep_failure(self, core: Core, now_ns: int, events: Sequence[Event]) -> None:
        """Record, in place of the last such file, the start of a scheduler whose picker failed at once."""
        live = LiveRecorder(self._requested.folder, self._registry)
        path = os.path.join(live.folder, FAILURE_FILE)
        with suppress(OSError, XceError):
            if os.path.lexists(path):
                os.unlink(path)
            live.open(FAILURE_FILE, core).begin(now_ns, events)
            log.error("to reproduce the failure: xcesched --sim %s, with the same --plugin options", path)
        live.drop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is not None:
            self.end_in_failure(error)
        for live in self._open():
            live.close()
        self._requested.leave_receipt("the scheduler was stopped")

    def _open(self) -> list[LiveRecorder]:
        return [live for live in (self._flight, self._requested) if live.recorder is not None]
