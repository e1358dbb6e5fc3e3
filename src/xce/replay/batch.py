"""A replay from start to end with nobody at the controls.

It follows the recording up to the first alternative event or the first divergence. A divergence ends a
run that verifies; otherwise, as after an alternative event, a closed loop takes over.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from xce.core.model.decisions import Decision
from xce.core.model.specs import NEVER
from xce.errors import INTERRUPTED, PickerError
from xce.pickers.registry import Registry
from xce.plugins import frames_in_picker
from xce.recording.entries import Session
from xce.recording.history import History
from xce.recording.reader import Recording
from xce.replay.branch.scenario import Alternative, Scenario, summarize
from xce.replay.clock import VirtualClock
from xce.replay.console import log, log_items, say
from xce.replay.output import Output
from xce.replay.player import Divergence, Replay, position_before
from xce.replay.verify import describe_divergence, describe_fault, session_title
from xce.text.times import format_instant
from xce.text.units import counted


class Batch:
    """One run. What it has to tell is in `report` afterwards, even if a picker raised."""

    def __init__(
        self,
        recording: Recording,
        registry: Registry,
        clock: VirtualClock,
        alternatives: Sequence[Alternative] = (),
        verify: bool = False,
    ) -> None:
        self.replay_report: list[str] = []
        self.branch_report: list[str] = []
        self.diverged = False
        self._recording = recording
        self._registry = registry
        self._clock = clock
        self._alternatives = alternatives
        self._verify = verify
        self._output: Output | None = None
        self._last = position_before(recording, alternatives[0].at_ns) if alternatives else NEVER
        self._scenario = self._scenario_from(self._last) if alternatives else None
        self._replay = Replay(recording, registry)
        self._branch_position = 0

    @property
    def report(self) -> list[str]:
        return self.replay_report + self.branch_report

    @property
    def position(self) -> int:
        """How many sessions have ended."""
        return max(self._replay.position, self._branch_position)

    def now_ns(self) -> int:
        return max(self._replay.now_ns, self._clock.now_ns())

    def run(self, output_path: str | None = None) -> None:
        self._clock.set(self._recording.start_ns)
        if output_path is not None:
            core, branches = self._replay.core, bool(self._alternatives)
            self._output = Output(output_path, self._recording, core, self._registry, branches)
            self._replay.on_resync = self._output.resync
        with self._output or nullcontext():
            self._replay_and_branch()
            self._replay.core.pickers.close()

    def run_and_report(self, output_path: str | None) -> int:
        """Run, print the report however that ends, and return the exit status."""
        try:
            self.run(output_path)
        except PickerError as error:
            say(*self.report)
            say(*describe_fault(error), err=True)
            raise PickerError(f"in session {self.position + 1}: {error}") from None
        except KeyboardInterrupt as interrupt:
            where = f"Interrupted in session {self.position + 1}."
            say(*self.report, where, *frames_in_picker(interrupt), err=True)
            return INTERRUPTED
        say(*self.report)
        return int(self.diverged and self._verify)

    def _replay_and_branch(self) -> None:
        scenario = self._scenario
        try:
            self._follow_recording()
        except Divergence as divergence:
            self.diverged = True
            self.replay_report += describe_divergence(divergence)
            if self._verify:
                return
            self.branch_report.append("The rest of the recording no longer applies, so it is simulated.")
            scenario = self._scenario_from(self.position)
        else:
            verb, decisions = "Verified" if self._verify else "Replayed", self._replay.decisions_made
            done = f"{verb} {counted(self.position, 'session')} and {counted(decisions, 'decision')}"
            if scenario is None:
                self.replay_report.append(f"{done}: zero divergence.")
                return
            self.replay_report.append(f"{done} as recorded.")
            self.branch_report.append(f"The branch begins at {format_instant(self._alternatives[0].at_ns)}.")
        self._close_the_loop(scenario)

    def _follow_recording(self) -> None:
        replay = self._replay
        while replay.position < self._last and (session := replay.upcoming()):
            if session.summary is None:
                title = session_title(self.position + 1, session)
                self.replay_report.append(f"The recording has no end for {title}.")
                self._run_session(session, replay.advance)
                made = counted(len(replay.decisions), "decision")
                self.replay_report.append(f"Here it ended, with {made}.")
            elif self._is_watched():
                self._run_session(session, replay.advance)
            else:
                replay.run(self._last, whole_only=True)

    def _close_the_loop(self, scenario: Scenario) -> None:
        cluster = scenario.start(self._replay.core)
        self._branch_position = self.position
        if not self._is_watched():
            cluster.run(self._count_session)
        while (now_ns := cluster.next_instant()) != NEVER:
            session = Session(now_ns, cluster.take_events(now_ns), (), None)
            self._run_session(session, lambda session: cluster.run_session(session.now_ns, session.events))
            self._count_session(now_ns)
        self.branch_report += summarize(scenario, cluster)

    def _is_watched(self) -> bool:
        return bool(self._output or self._clock.speed or log.isEnabledFor(logging.INFO))

    def _count_session(self, now_ns: int, *_: object) -> None:
        self._branch_position += 1
        self._clock.reach(now_ns)

    def _run_session(self, session: Session, decide: Callable[[Session], Sequence[Decision]]) -> None:
        """Pace, log and write a session, even one that diverges or in which a picker raises."""
        number = self.position + 1
        self._clock.reach(session.now_ns)
        log_items(number, session.events)
        try:
            self._write(number, session, decide(session))
        except (Divergence, PickerError) as error:
            self._write(number, session, error.replayed if isinstance(error, Divergence) else None)
            raise

    def _write(self, number: int, session: Session, decisions: Sequence[Decision] | None) -> None:
        log_items(number, decisions or ())
        if self._output:
            self._output.session(number, self._replay.core, session, decisions)

    def _scenario_from(self, position: int) -> Scenario:
        history = History(self._recording, max(position - 1, 0))
        return Scenario(history, position, self._alternatives, self._registry)
