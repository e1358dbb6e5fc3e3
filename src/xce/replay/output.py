"""`--sim-output`: each session is written once, when it first completes, however often it is run.

An interruption waits until a write is over, so Ctrl-C leaves a whole file.
"""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from xce.core.engine import Core
from xce.core.model.decisions import Decision
from xce.errors import InputError
from xce.pickers.registry import Registry
from xce.recording.entries import Session
from xce.recording.reader import Recording
from xce.recording.recorder import Recorder
from xce.replay.player import Replay


class Output(AbstractContextManager["Output"]):
    def __init__(self, path: str, recording: Recording, core: Core, registry: Registry, branch: bool) -> None:
        """Begin with `core`. The header names the recording's pickers, as they are now."""
        pickers = {name for header in recording.headers for name in header.pickers}
        pickers.update(core.config.picker_names())
        self.sessions = 0
        self._recording = recording
        self._resynced_at = -1
        self._recorder = Recorder(path, core, registry, "branch" if branch else "replay", pickers)

    def session(
        self, number: int, core: Core, session: Session, decisions: Sequence[Decision] | None
    ) -> None:
        """Write a session that `core` has just run, or with no decisions one that began and never ended."""
        if number > self.sessions:
            with self._writing():
                self._recorder.core = core
                if decisions is None:
                    self._recorder.write(Session(session.now_ns, session.events, (), None))
                else:
                    self._recorder.observe(session.now_ns, session.events, decisions)
                self.sessions = number

    def resync(self, replay: Replay) -> None:
        if self._resynced_at < replay.position == self.sessions:
            with self._writing():
                self._recorder.resync(replay.core)
                self._resynced_at = replay.position

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """End the file. After bad input remove it, since it would pass for the whole of the replay."""
        with self._writing():
            self._recorder.close()
            if isinstance(error, InputError) or self._recording.damaged:
                os.unlink(self._recorder.path)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        interrupts: list[int] = []
        usual = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
        try:
            yield
        except OSError:
            self._recorder.abandon()
            raise
        finally:
            signal.signal(signal.SIGINT, usual)
        if interrupts:
            raise KeyboardInterrupt
