"""A place in a recording that moves both ways, one event or decision at a time.

Going back restores a snapshot and runs forward, so no move can change what a session decides. A branch
is simulated in full into a scratch recording, which then takes the place of the real one. Between two
decisions the core cannot be asked anything, so questions go to a second core at the last boundary.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import NoReturn

from msgspec import Struct

from xce.core.engine import Core
from xce.core.model.decisions import Decision
from xce.core.model.events import Event
from xce.errors import PickerError, XceError
from xce.pickers.registry import Registry
from xce.recording.entries import Session, SnapshotEntry
from xce.recording.reader import Recording
from xce.recording.recorder import make_header
from xce.recording.writer import Writer
from xce.replay.batch import Batch
from xce.replay.branch.scenario import Alternative
from xce.replay.clock import VirtualClock
from xce.replay.console import muted
from xce.replay.output import Output
from xce.replay.player import Bookmark, Divergence, Replay, replay_to
from xce.replay.verify import describe_divergence, describe_fault


class Boundary(Struct, frozen=True):
    """The step that ends a session."""

    diverged: bool
    resynced: bool  # it began with a snapshot that was loaded


Step = Event | Decision | Boundary


class Debugger(ExitStack):
    def __init__(
        self,
        recording: Recording,
        registry: Registry,
        clock: VirtualClock,
        alternatives: Sequence[Alternative] = (),
        verify: bool = False,
        output_path: str | None = None,
    ) -> None:
        super().__init__()
        self.recording = recording
        self.registry = registry
        self.clock = clock
        self.verify = verify
        self.failed = False  # it diverged while verifying, or a picker raised
        self.as_recorded = True  # it has neither diverged nor branched
        self.notices: list[str] = []  # for the user; whoever shows them clears them
        self.start_ns = recording.start_ns
        self.position = 0
        self.checked = 0  # sessions from the first on that have all been run
        self.session: Session | None = None  # under way
        self.passed: list[Event | Decision] = []  # in it so far
        self._replay: Replay | None = None
        self._steps: Iterator[Event | Decision] = iter(())
        self._first_core: Core | None = None
        self._bookmark = Bookmark()
        self._branched = False
        self._side_core: Core | None = None
        self._output: Output | None = None
        with ExitStack() as cleanup:
            self._scratch = cleanup.enter_context(TemporaryDirectory(prefix="xce-branch-"))
            if alternatives:
                self._branch(alternatives)
            if output_path is not None:
                core = Replay(recording, registry).core
                output = Output(output_path, recording, core, registry, bool(alternatives))
                self._output = cleanup.enter_context(output)
            self.push(cleanup.pop_all())

    @property
    def replay(self) -> Replay:
        if self._replay is None:
            self._replay = replay = self._main_replay_at(self.position)
            self.position = replay.position
            if replay.first_position <= self.checked:
                self.checked = max(self.checked, replay.position)
        return self._replay

    @property
    def now_ns(self) -> int:
        """The time of the session under way, else of the last boundary."""
        return self.session.now_ns if self.session else self.boundary_ns

    @property
    def boundary_ns(self) -> int:
        last = self.replay.last
        return last.now_ns if last else self.start_ns

    def core(self) -> Core:
        """Return a core at the last session boundary, for queries."""
        if self.session is None or len(self.passed) <= len(self.session.events):
            return self.replay.core
        if self._side_core is None:
            self._side_core = self.replay_at(self.position).core
        return self._side_core

    def replay_at(self, position: int) -> Replay:
        """Return a new replay, at a boundary or just past a divergence before it."""
        with muted():
            replay = replay_to(self.recording, self.registry, position, self._bookmark)
            if self._blames_snapshot(replay):
                replay = replay_to(self.recording, self.registry, position, self._bookmark)
        return replay

    def upcoming(self) -> Session | None:
        """Return the session that the next step belongs to, or None at the end."""
        if self.session is None and (divergence := self.replay.divergence):
            if self.verify:
                self.failed = True
                raise XceError(
                    f"session {divergence.number} diverged, so the rest of the recording does not apply; "
                    "go `back`, or say `verify off` to go on as a simulation"
                )
            if self._branched:
                self.failed = True
                raise XceError(
                    f"session {divergence.number} of the branch diverged too, so a picker does not "
                    "decide alike twice; `check_picker` shows where"
                )
            self._branch(())
        return self.replay.upcoming()

    def step(self, session: Session) -> Step:
        """Pass one event or decision of the upcoming session, or its end."""
        if self.session is None:
            self.session, self._steps, self._first_core = session, self._items(session), self.replay.core
        try:
            item = next(self._steps, None)
        except PickerError as error:
            self._fail(session, error)
        if item is None:
            return self._finish(session)
        self.passed.append(item)
        return item

    def goto(self, position: int) -> None:
        """Move to a boundary. Sessions that are yet to be verified or written are run, not jumped over."""
        left = self.position
        reachable = min(position, max(self.checked, left)) if self.verify or self._output else position
        if self.session or reachable != self.position:
            self.reset(reachable)
        if divergence := self.replay.divergence:
            self._note(divergence)
        if (unseen := max(left, self.checked)) < (landed := self.replay.first_position):
            self.notices.append(f"Jumped over sessions {unseen + 1} to {landed} without verifying them.")
        with muted():
            while self.position < position and (session := self.upcoming()):
                step = self.step(session)
                if self.verify and isinstance(step, Boundary) and step.diverged:
                    return

    def reset(self, position: int) -> None:
        """Drop the core, which an interruption may have left in any state. It is rebuilt when needed."""
        self._leave_session()
        self._replay, self.position = None, min(position, self.recording.sessions)

    def save_excerpt(self, core: Core, path: str) -> int:
        """Record `core`, at the last boundary, and the sessions that still apply. Return their count."""
        header = make_header("replay", self.registry, core.config.picker_names())
        with Writer(path) as writer:
            writer.write(header)
            writer.write(SnapshotEntry(core.snapshot()))
            if self.replay.divergence:
                return 0
            mark = self.recording.seek(sessions=max(self.position - 1, 0))
            entries = self.recording.entries(mark)
            next(entries)
            position = mark.sessions
            for entry in entries:
                position += isinstance(entry, Session)
                resync = isinstance(entry, SnapshotEntry) and entry.resync
                if position > self.position or (resync and position == self.position):
                    writer.write(entry)
        return position - self.position

    def _main_replay_at(self, position: int) -> Replay:
        replay = self.replay_at(position)
        replay.on_resync = self._output.resync if self._output else None
        return replay

    def _items(self, session: Session) -> Iterator[Event | Decision]:
        yield from session.events
        replay = self.replay
        replay.begin(session)
        replay.core.push_events(session.events, session.now_ns)
        for decision in replay.core.go(session.now_ns):
            replay.decisions.append(decision)
            yield decision

    def _finish(self, session: Session) -> Boundary:
        replay = self.replay
        try:
            replay.finish(session)
        except Divergence as divergence:
            if self._blames_snapshot(replay):
                self._replay = replay = self._main_replay_at(replay.position)
            else:
                self._note(divergence)
        if self._output:
            self._output.session(replay.position, replay.core, session, replay.decisions)
        if session.summary is None:
            self.notices.append(f"The recording has no end for session {replay.position}; here it ended.")
        self._arrive()
        return Boundary(replay.divergence is not None, replay.core is not self._first_core)

    def _blames_snapshot(self, replay: Replay) -> bool:
        """Say whether a replay diverged only because it began from a snapshot. If so, trust no other."""
        if replay.divergence is None or not replay.restored:
            return False
        with muted():
            try:
                Replay(self.recording, self.registry).run_past_crashes(replay.position)
            except (Divergence, PickerError):
                return False
        self._bookmark.trusted = False
        self.notices.append(
            f"A picker's saved state is incomplete: session {replay.position} goes as recorded from the\n"
            "start, but not from a snapshot. Jumps now run from the start; `check_picker` shows more."
        )
        return True

    def _fail(self, session: Session, error: PickerError) -> NoReturn:
        number = self.position + 1
        self.failed = True
        self.notices += describe_fault(error)
        if self._output:
            self._output.session(number, self.replay.core, session, None)
        if self.replay.skip_crash():
            self._arrive()
            after = "The recorded scheduler died here too; this is where it came back."
        else:
            self.reset(self.position)
            after = "This is the boundary before it."
        raise XceError(f"in session {number}: {error}\n{after}")

    def _arrive(self) -> None:
        if self.checked == self.position:
            self.checked += 1
        self.position += 1
        self._leave_session()

    def _leave_session(self) -> None:
        self.session, self.passed, self._steps, self._side_core = None, [], iter(()), None

    def _note(self, divergence: Divergence) -> None:
        self.as_recorded = False
        self.failed = self.failed or self.verify
        self.notices += describe_divergence(divergence)

    def _branch(self, alternatives: Sequence[Alternative]) -> None:
        path = os.path.join(self._scratch, f"{len(os.listdir(self._scratch))}.replay")
        batch = Batch(self.recording, self.registry, VirtualClock(), alternatives, self.verify)
        try:
            with muted():
                batch.run(path)
        except PickerError as error:
            batch.branch_report.append(f"The branch ends in session {batch.position + 1}: {error}")
        self.as_recorded = False
        self.failed = self.failed or (batch.diverged and self.verify)
        self.notices += batch.report if alternatives else batch.branch_report
        self.recording, self._bookmark, self._branched = Recording(path), Bookmark(), True
        self.reset(self.position)
