"""The stream of events to the active scheduler, and the questions that follow it.

Events leave at once, without waiting for a commit: a scheduler acts only through the controller, and
starts afresh with each term. The feed also knows what the scheduler had not yet seen when it decided.
With no scheduler, events are dropped; the next one is told how things stand. So it is with one that
is stalled, and with one that leaves too much unread: its link drops it, and nothing more is kept for it.
"""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final, TypeVar

from msgspec.structs import replace

from xce.clock import Clock
from xce.controller import peers
from xce.controller.peers import Peer
from xce.controller.records import Job, Submission
from xce.core.model.events import Event
from xce.core.model.specs import JobSpec
from xce.errors import InputError, XceError
from xce.wire.administration import PushConfig, Record
from xce.wire.framing import WireError
from xce.wire.messages import Message
from xce.wire.queries import WITHDRAW, FindObstacle, Obstacle, Query
from xce.wire.scheduling import Events, Push

EVENTS_A_MESSAGE: Final = 5_000
JOBS_A_PUSH: Final = 5_000
SIDE_QUESTION_TIMEOUT_S: Final = 2.0
LONGEST_WAIT_S: Final = 300.0  # for a scheduler that is alive
RESTART_S: Final = 5.0  # for one that has failed to be started again
_LOOK_S: Final = 0.1
_MAX_OBSTACLES: Final = 4_096

_Reply = TypeVar("_Reply", bound=Message)


class _Unanswered(XceError):
    """The question was sent, and the scheduler may yet read it."""


class Feed:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.fault = ""  # why the last scheduler to try could not start
        self._starting = asyncio.Lock()
        self.attach(None)

    def attach(self, scheduler: Peer | None) -> None:
        self.scheduler = scheduler
        self.ready = False  # it has caught up, and answers questions
        self.stalled = False  # it has reported `fault`, and answers only whether a config is valid
        self.backlog: deque[int] | None = None  # while it catches up: the jobs that it has yet to be sent
        self._events: list[Event | Push] = []
        self._sequence = 0
        self._changes: OrderedDict[int | str, int] = OrderedDict()  # a job's id or host's name, to a sequence
        self._obstacles: dict[JobSpec, str] = {}

    def send(self, event: Event | Push) -> None:
        if self.scheduler is None or self.stalled:
            return
        if not self._events:
            asyncio.get_running_loop().call_soon(self.flush)
        self._events.append(event)
        if len(self._events) >= EVENTS_A_MESSAGE:
            self.flush()

    def push(self, submission: Submission, jobs: Iterable[Job]) -> None:
        left = iter(jobs)
        while (push := next_push(left, {submission.id: submission})).specs:
            self.send(push)
            self.flush()

    def send_change(self, subject: int | str, event: Event) -> None:
        """Send an event that voids any decision about this job or host made without it."""
        if isinstance(subject, str):
            self._obstacles = {}
        if self.scheduler is not None and not self.stalled:
            self._changes[subject] = self._sequence + 1
            self._changes.move_to_end(subject)
            self.send(event)

    def flush(self) -> None:
        if self._events and self.scheduler is not None:
            events, self._events = self._events, []
            self._sequence += 1
            link = self.scheduler.link
            try:
                link.send(Events(self._sequence, events, self._clock.now_ns()))
            except WireError as error:  # a scheduler must not go on with a gap in what it knows
                link.abort(str(error))
            link.flush()

    def unseen(self, seen: int) -> OrderedDict[int | str, int]:
        """Return the jobs and hosts that have changed since the scheduler saw this sequence."""
        changes = self._changes
        while changes and next(iter(changes.values())) <= seen:
            changes.popitem(last=False)
        return changes

    async def ask(self, question: Message, expected: type[_Reply], timeout_s: float = 0) -> _Reply:
        """Return the scheduler's answer. With no `timeout_s`, wait for as long as it shows signs of life."""
        if timeout_s:
            return await self._answerer(question).ask(question, expected, timeout_s)
        if isinstance(question, PushConfig):
            await self._wait_for_checker()
        if isinstance(question, Record) and question.action == WITHDRAW:
            raise InputError(f"{WITHDRAW!r} is not a recording action; use start, stop or status")
        if isinstance(question, Record) and question.action == "start":
            return await self._start_recording(question, expected)
        return await self._ask_patiently(question, expected)

    async def ask_aside(self, question: Message, expected: type[_Reply]) -> _Reply | None:
        """Return an answer that only adds to a reply, or None if it does not come soon."""
        with suppress(XceError):
            return await self.ask(question, expected, SIDE_QUESTION_TIMEOUT_S)
        return None

    def _answerer(self, question: Message) -> Peer:
        """Return the scheduler, with every event so far on its way there, or raise why it cannot answer."""
        checks_config = self.stalled and isinstance(question, PushConfig)
        if self.fault and not checks_config:
            remedy = (
                "`xceadmin config push` a config" if self.scheduler else "start `xcesched`, and push a config"
            )
            raise XceError(
                f"the scheduler cannot start: {self.fault}\n"
                f"No job is lost. Mend the picker, or {remedy} that names another."
            )
        if self.scheduler is None:
            raise XceError("scheduler not connected; start `xcesched`, or see its log")
        if not self.ready and not checks_config:
            raise XceError("scheduler not connected: it is still catching up; try again in a moment")
        self.flush()
        return self.scheduler

    async def _ask_patiently(self, question: Message, expected: type[_Reply]) -> _Reply:
        """A scheduler that waits for its picker sends heartbeats, until it answers or names the picker."""
        scheduler, stalled = self._answerer(question), self.stalled
        asking = asyncio.create_task(scheduler.ask(question, expected, 2 * LONGEST_WAIT_S))
        began = time.monotonic()
        try:
            while not (await asyncio.wait([asking], timeout=_LOOK_S))[0]:
                if self.stalled and not stalled:  # the question went down with the session
                    return await self._ask_patiently(question, expected)
                waited_s = time.monotonic() - began
                silent = not stalled and scheduler.link.silent_s >= peers.QUERY_TIMEOUT_S // 2
                if waited_s > (peers.QUERY_TIMEOUT_S if silent else LONGEST_WAIT_S):
                    raise _Unanswered(
                        f"request timeout: the scheduler did not answer in {waited_s:.0f} s; try again"
                    )
            return asking.result()
        finally:
            asking.cancel()

    async def _wait_for_checker(self) -> None:
        """A scheduler that is starting will soon be ready or stalled, and one that failed may come back."""
        for looks in range(int(LONGEST_WAIT_S / _LOOK_S)):
            expected = self.scheduler is not None or (self.fault and looks * _LOOK_S < RESTART_S)
            if self.ready or self.stalled or not expected:
                return
            await asyncio.sleep(_LOOK_S)

    async def _start_recording(self, question: Record, expected: type[_Reply]) -> _Reply:
        """A question cannot be taken back, so one that was not answered is followed by its undoing."""
        async with self._starting:  # the scheduler undoes only the last start
            scheduler = self._answerer(question)
            try:
                return await self._ask_patiently(question, expected)
            except _Unanswered:
                scheduler.link.send(Query(0, Record(WITHDRAW)))
                raise

    def send_config(self, event: Event) -> None:
        self._obstacles = {}
        self.send(event)
        self.retry()

    def retry(self) -> None:
        """Have a stalled scheduler start again, after a change that may have removed the cause."""
        if self.stalled and self.scheduler is not None:
            self.fault, self.stalled = "", False
            self.scheduler.link.abort("it is to try again")

    async def obstacle(self, job: JobSpec) -> str:
        """Return why a job could never run, or "" if it could or nobody can say."""
        shape = replace(
            job, id=0, submit_ns=0, priority=0, begin_ns=0, after=(), after_any=(), after_fail=(), array_id=0
        )
        known = self._obstacles
        if shape in known:
            return known[shape]
        if (answer := await self.ask_aside(FindObstacle(job), Obstacle)) is None:
            return ""
        if len(known) >= _MAX_OBSTACLES:
            known.clear()
        known[shape] = answer.text
        return answer.text


def next_push(jobs: Iterator[Job], submissions: dict[int, Submission]) -> Push:
    """Take as many of these jobs as go in one push, where each parent counts as a job more."""
    push, room, size = Push([], [], []), JOBS_A_PUSH, 0
    last: Job | None = None
    for job in jobs:
        if last is not None and job.follows(last):
            push.counts[-1] += 1
        else:
            spec = job.spec(submissions[job.submission_id])
            size = 1 + len(spec.after) + len(spec.after_any) + len(spec.after_fail)
            push.specs.append(spec)
            push.counts.append(1)
            if job.run is not None:
                push.running.append(job.running(job.run))
        last, room = job, room - size
        if room <= 0:
            break
    return push
