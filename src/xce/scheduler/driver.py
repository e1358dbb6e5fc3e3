"""The normal driver: events from the controller in, decisions out. It holds no scheduling logic.

Events are buffered between sessions, and one session runs on all that have arrived. A session's events
and time are recorded before the core sees them, and each decision is published as it is made. A session
is interrupted only if its picker hangs, so whatever is recorded can be replayed. Each connection starts from
a new core.
"""

import asyncio
import gc
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Final, NoReturn

from xce.clock import TOLERANCE_NS, Clock
from xce.config.windows import window_events
from xce.core.engine import Core
from xce.core.model.decisions import Decision, Pend
from xce.core.model.events import ConfigUpdate, Event, QueueUpdate
from xce.core.model.snapshot import PickerState
from xce.core.model.specs import NEVER
from xce.core.registry import Registry
from xce.errors import PickerError
from xce.recording.entries import SessionSummary
from xce.recording.roster import updated_config
from xce.scheduler.answers import Answerer
from xce.scheduler.recordings import Recordings
from xce.scheduler.stalling import stall
from xce.scheduler.watchdog import PickerHung, Watchdog
from xce.text.units import SECOND_NS
from xce.wire.administration import Timings
from xce.wire.link import Link
from xce.wire.messages import Heartbeat, Message
from xce.wire.queries import Query
from xce.wire.route import Disconnected
from xce.wire.scheduling import CaughtUp, Checkpoint, Decisions, Events, Resync

CHECKPOINT_S: Final = 2.0
IDLE_S: Final = 0.1  # of quiet, before the last session's outcome is flushed

log = logging.getLogger("xce.scheduler")


class Driver:
    def __init__(self, registry: Registry, recordings: Recordings, watchdog: Watchdog) -> None:
        self._registry = registry
        self._recordings = recordings
        self._watchdog = watchdog
        self._core = Core(registry)
        self._clock = Clock()
        self._clock_stepped_ns = 0
        self._clock_moved = False  # since the recordings last followed it
        self._stepped_ns = 0  # the sum of the clock's steps that the core's pickers have followed
        self._timings = Timings(), Timings()  # of sessions, and of responses
        self._events: list[Event] = []
        self._arrived_ns = 0  # of the first of them, on the monotonic clock
        self._busy_ns = 0  # for how long nothing was read, before the messages at hand
        self._sequence = 0
        self._acknowledged = 0  # the last sequence that the controller knows to have been seen
        self._config = self._core.config  # as it will be once the events are pushed
        self._renew_windows_ns = NEVER
        self._checkpoints: deque[tuple[PickerState, ...]] = deque(maxlen=2)
        self._checkpoint_due = 0.0
        self._checkpointed_session = 0

    async def converse(self, link: Link) -> None:
        """Schedule for as long as one connection lasts."""
        log.info("waiting for the controller to make this scheduler the active one")
        message = await link.receive()
        if not isinstance(message, Resync):
            raise _unexpected(message)
        self._set_clock(message)
        self._watchdog.on_wait = partial(_say_alive, link)
        try:
            fault = await self._schedule_until_stalled(link, message)
            self._recordings.end_in_failure(fault)
            self._start_core(())
            await stall(link, message, self._registry, fault, self._watchdog.limit_s)
            raise fault
        except Disconnected:
            self._recordings.pause()
            raise
        finally:
            self._watchdog.on_wait = None

    def _set_clock(self, resync: Resync) -> None:
        """Time goes back only with the cluster's clock, and not for a controller that is a little behind."""
        if resync.stepped_ns != self._clock_stepped_ns or resync.now_ns < self._core.now_ns - TOLERANCE_NS:
            self._clock, self._clock_moved, self._clock_stepped_ns = Clock(), True, resync.stepped_ns
        self._clock.catch_up(resync.now_ns)

    async def _schedule_until_stalled(self, link: Link, resync: Resync) -> Exception:
        """Return a fault at the start, or a hang. Others are raised: a new process may well get past them."""
        try:
            try:
                await self._catch_up(link, resync)
            except Disconnected:
                raise
            except Exception as fault:
                return fault
            with closing(Answerer(link, self._recordings, self._watchdog.limit_s, self._timings)) as answerer:
                await self._schedule(link, answerer)
        except PickerHung as hung:
            return hung.error()

    async def _catch_up(self, link: Link, resync: Resync) -> None:
        """Build a core from the controller's account of the cluster, and run its first session."""
        pickers = self._latest_picker_states(resync)
        self._start_core(pickers)
        history: list[Event] = []
        gc.disable()
        try:
            while not isinstance(message := await link.receive(), CaughtUp):
                self._take(message)
                events, self._events = self._events, []
                history += events
                self._core.push_events(events, self._clock.now_ns())
            if resync.stepped_ns != self._stepped_ns:
                self._core.follow_clock_step(resync.stepped_ns - self._stepped_ns)
                self._stepped_ns = resync.stepped_ns
            self._recordings.resync(self._clock.now_ns(), self._clock_moved)
            self._clock_moved = False
            self._run_session(link)
        except (PickerError, PickerHung):
            self._recordings.keep_failure(Core(self._registry, pickers), self._clock.now_ns(), history)
            raise
        finally:
            gc.freeze()
            gc.enable()
        link.send(CaughtUp())
        log.info("active, with %s in use", ", ".join(self._config.picker_names()))

    def _latest_picker_states(self, resync: Resync) -> tuple[PickerState, ...]:
        """If no other scheduler has left a checkpoint since, this one's own state is at least as new."""
        if resync.pickers in self._checkpoints and self._core.sessions:
            return self._core.picker_states()
        self._checkpoints.append(resync.pickers)
        self._stepped_ns = resync.pickers_stepped_ns
        return resync.pickers

    def close_pickers(self) -> None:
        try:
            self._core.pickers.close()
        except (PickerError, PickerHung) as error:
            log.error("%s", error)

    def _start_core(self, pickers: tuple[PickerState, ...]) -> None:
        self.close_pickers()
        self._core = Core(self._registry, pickers)
        self._config = self._core.config
        self._events = []
        self._renew_windows_ns = NEVER
        self._checkpointed_session = 0
        self._recordings.follow(self._core)
        gc.unfreeze()
        gc.collect()

    async def _schedule(self, link: Link, answerer: Answerer) -> NoReturn:
        read_ns = time.monotonic_ns()
        while True:
            try:
                await _let_controller_catch_up(link)
                self._busy_ns = time.monotonic_ns() - read_ns
                message = await self._receive(link)
                read_ns = time.monotonic_ns()
            except asyncio.CancelledError:
                self._checkpoint(link)
                raise
            while message is not None:
                if isinstance(message, Query):
                    self._run_session_if_due(link)
                    answerer.answer(message, self._core, self._clock.now_ns())
                else:
                    self._take(message)
                message = link.poll()
            self._run_session_if_due(link)
            if time.monotonic() >= self._checkpoint_due:
                self._checkpoint(link)

    async def _receive(self, link: Link) -> Message | None:
        """Wait for a message, but not past the time when something else may be due."""
        longest_s = IDLE_S if self._recordings.unflushed else 1
        try:
            async with asyncio.timeout(min(longest_s, (self._wake_ns() - self._clock.now_ns()) / SECOND_NS)):
                return await link.receive()
        except TimeoutError:
            self._recordings.flush()
            return None

    def _take(self, message: Message) -> None:
        if not isinstance(message, Events):
            raise _unexpected(message)
        if not self._events:  # two machines' clocks may drift apart, so the time that it was sent is bounded
            unread_ns = min(max(self._clock.now_ns() - message.now_ns, 0), self._busy_ns)
            self._arrived_ns = time.monotonic_ns() - unread_ns
        self._sequence = message.sequence
        self._clock.catch_up(message.now_ns)
        self._events += message.unpacked()
        config = self._config
        for event in message.events:
            if isinstance(event, (ConfigUpdate, QueueUpdate)):
                self._config = updated_config(self._config, event)
        if self._config is not config:
            self._add_windows()

    def _add_windows(self) -> None:
        windows, self._renew_windows_ns = window_events(self._config, self._clock.now_ns())
        self._events += windows

    def _wake_ns(self) -> int:
        return min(self._core.next_wake_ns(), self._renew_windows_ns)

    def _run_session_if_due(self, link: Link) -> None:
        if self._events or self._clock.now_ns() >= self._wake_ns():
            self._run_session(link)

    def _run_session(self, link: Link) -> None:
        began_ns = time.monotonic_ns()
        arrived_ns = self._arrived_ns if self._events else began_ns
        now_ns = self._clock.now_ns()
        if now_ns >= self._renew_windows_ns:
            self._add_windows()
        events, self._events = self._events, []
        decisions: list[Decision] = []
        self._recordings.begin(now_ns, events)
        try:
            self._decide(link, now_ns, events, decisions)
        except BaseException:
            self._recordings.finish(decisions, None)
            raise
        ended_ns = time.monotonic_ns()
        self._timings[0].add(ended_ns - began_ns)
        self._timings[1].add(ended_ns - arrived_ns)
        self._recordings.finish(decisions, SessionSummary(ended_ns - began_ns, ended_ns - arrived_ns))

    def _decide(self, link: Link, now_ns: int, events: Sequence[Event], decisions: list[Decision]) -> None:
        self._core.push_events(events, now_ns)
        for decision in self._core.go(now_ns):
            decisions.append(decision)
            if not isinstance(decision, Pend):
                link.send(Decisions(self._sequence, (decision,)))
                self._acknowledged = self._sequence
                link.flush()

    def _checkpoint(self, link: Link) -> None:
        self._checkpoint_due = time.monotonic() + CHECKPOINT_S
        if self._acknowledged != self._sequence:  # so the controller can forget the changes that it keeps
            self._acknowledged = self._sequence
            link.send(Decisions(self._sequence, ()))
        if self._core.sessions != self._checkpointed_session:
            self._checkpointed_session = self._core.sessions
            pickers = self._core.picker_states()
            if pickers != self._checkpoints[-1]:
                self._checkpoints.append(pickers)
                link.send(Checkpoint(pickers, self._stepped_ns))


async def _let_controller_catch_up(link: Link) -> None:
    """Decide no more while earlier decisions lie unread."""
    if link.transport.get_write_buffer_size():
        try:
            async with asyncio.timeout(link.silence_limit_s or None):
                await link.drain()
        except TimeoutError:
            raise Disconnected("it does not read what it is sent") from None


def _say_alive(link: Link) -> None:
    """While a picker holds up the event loop, tell the controller that an answer is worth waiting for."""
    link.send(Heartbeat())
    link.flush()


def _unexpected(message: Message) -> Disconnected:
    return Disconnected(f"it sent {type(message).__name__} out of turn")
