"""The keeper's end of a step: tasks that belong to a running job, with pipes or a terminal to a client.

Its packets come from the job's owner, and are trusted with nothing more than the job has.
"""

import asyncio
import fcntl
import os
import signal
import socket
import termios
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Final

from xce.keeper import processes
from xce.keeper.children import Children, Exit
from xce.keeper.commands import step_command
from xce.keeper.input import Input
from xce.keeper.launch import CANNOT_START, Child, LaunchError, make_pipe, trying_to
from xce.wire import steps
from xce.wire.steps import CHUNK_BYTES, SOCKET, Conduit, Data, Packet

DRAIN_S: Final = 0.2  # for the output of what a task has left running
_MOST_UNSENT_AFTER_EXIT: Final = 1 << 20  # what a pipe can hold


@dataclass(eq=False, slots=True)
class Task:
    rank: int
    child: Child | None = None
    outputs: dict[int, int] = field(default_factory=dict)  # the stream that each descriptor carries
    exit: Exit | None = None
    left_bytes: int = _MOST_UNSENT_AFTER_EXIT


@dataclass(frozen=True, slots=True)
class JobContext:
    """What a job gives its steps."""

    first: Child  # its first process, for its owner, tag and cgroup
    variables: Mapping[bytes, bytes]
    grace_s: float
    room: Callable[[], int]  # for more tasks
    is_ending: Callable[[], bool]
    on_start: Callable[[int], None]
    on_exit: Callable[[int, Exit], None]
    on_finish: Callable[[Exit], None]


class Step:
    def __init__(self, job: JobContext, children: Children, transmit: Callable[[bytes], None]) -> None:
        self.tasks: list[Task] = []  # until their end has been sent
        self.starting: set[Child] = set()  # not yet known to `JobContext.on_start`
        self._job = job
        self._children = children
        self._conduit = Conduit(transmit)
        self._input = Input(self._conduit.note_written)
        self._terminal: int | None = None
        self._reading = True
        self._begun = False  # a task's command has
        self._error: LaunchError | None = None
        self._loop = asyncio.get_running_loop()

    def take(self, packet: Packet) -> None:
        for item in self._conduit.take(packet):
            match item:
                case steps.Open() if not self.tasks:
                    self._open(item)
                case Data() if item.stream == SOCKET:
                    self._answer(item)
                case Data():
                    self._input.put(item.data)
                case steps.Resize() if self._terminal is not None:
                    _resize(self._terminal, item)
                case steps.Signal(signal.SIGTERM) if self._job.is_ending():
                    pass  # a client in the job got it along with the tasks
                case steps.Signal() if item.number in signal.valid_signals():
                    self.send_signal(item.number)
                case steps.Hangup():
                    self.hang_up(item.gently)
                case steps.Finish():
                    error = None if self._begun else self._error
                    self._job.on_finish(Exit(item.exit_code & 0xFF, error=error, signal=item.signal & 0x7F))
        self._set_reading(self._conduit.has_room)

    def send_signal(self, number: int) -> None:
        processes.send_signal([-pid for pid in self._leaders()], number)

    def hang_up(self, gently: bool = False) -> None:
        pids = processes.with_descendants(self._leaders())
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGCONT)[gently:]:
            processes.send_signal(pids, number)
        self._loop.call_later(
            self._job.grace_s,
            lambda: processes.send_signal(processes.with_descendants(self._leaders()), signal.SIGKILL),
        )

    def close(self) -> None:
        """Let go of the streams, for want of a client or because the job is over."""
        for rank in list(self._input.descriptors):
            self._input.close(rank)
        for task in self.tasks:
            for descriptor in list(task.outputs):
                self._close_output(task, descriptor)

    def _leaders(self) -> list[int]:
        children = [task.child for task in self.tasks if task.child and task.exit is None]
        return [pid for child in children for pid in self._children.pids_of(child)]

    def _open(self, request: steps.Open) -> None:
        room = self._job.room()
        for rank in request.ranks[: room + 1]:
            task = Task(rank.number)
            self.tasks.append(task)
            try:
                if len(request.ranks) > room:
                    raise LaunchError("the job is running as many tasks on this host as it may")
                self._start(task, request, rank)
            except LaunchError as error:
                self._ended(task, Exit(CANNOT_START, error=error))
                self.hang_up()
                return

    def _start(self, task: Task, request: steps.Open, rank: steps.Rank) -> None:
        job, theirs = self._job, list[int]()
        terminal = request.terminal if rank.number == 0 else None

        def close_theirs() -> None:
            while theirs:
                os.close(theirs.pop())

        def launched() -> None:
            self.starting.discard(child)
            job.on_start(child.pid)
            close_theirs()

        try:
            with trying_to("open", "its streams"):
                self._make_streams(task, rank, terminal, theirs)
        except LaunchError:
            close_theirs()
            raise
        streams = tuple(theirs * 3 if terminal else theirs)
        command = step_command(job.first.command.user, request.launch, rank, job.variables)
        child = task.child = Child(command, job.first.tag, job.first.cgroup, streams, is_task=True)
        child.must_fork = request.terminal is not None or len(request.ranks) > 1 or rank.number > 0
        self.starting.add(child)
        self._children.start(child, partial(self._ended, task), launched, partial(self._began, task))

    def _make_streams(
        self, task: Task, rank: steps.Rank, terminal: steps.Resize | None, theirs: list[int]
    ) -> None:
        if terminal:
            ours, other = os.openpty()
            theirs.append(other)
            task.outputs[ours] = 1
            _resize(ours, terminal)
            if rank.reads:
                self._terminal = ours
                self._input.add(task.rank, os.dup(ours))
        else:
            if rank.reads:
                other, ours = _pipe()
                self._input.add(task.rank, ours)
            theirs.append(other if rank.reads else os.dup(0))
            for stream in (1, 2):
                ours, other = _pipe()
                theirs.append(other)
                task.outputs[ours] = stream
            if rank.socket:
                ours, other = (end.detach() for end in socket.socketpair())
                theirs.append(other)
                task.outputs[ours] = SOCKET
        for descriptor in task.outputs:
            os.set_blocking(descriptor, False)
        self._watch(task)

    def _answer(self, item: Data) -> None:
        """Write to a task's socket. Answers are short and asked for, so one that finds no room is dropped."""
        for task in (task for task in self.tasks if task.rank == item.rank):
            for descriptor in (each for each, stream in task.outputs.items() if stream == SOCKET):
                with suppress(OSError):
                    os.write(descriptor, item.data)
        self._conduit.note_written(len(item.data))

    def _began(self, task: Task) -> None:
        self._begun = True
        self._conduit.send(steps.Started(task.rank))

    def _ended(self, task: Task, ending: Exit) -> None:
        task.exit, self._error = ending, ending.error or self._error
        if task.child is not None:
            self._job.on_exit(task.child.pid, ending)
        self._loop.call_later(DRAIN_S, self._drain, task)
        self._report_if_over(task)

    def _drain(self, task: Task) -> None:
        """Send the rest of a task's output, without waiting for leftovers that hold it open."""
        for descriptor in list(task.outputs):
            while descriptor in task.outputs and self._reading:
                if not self._read(task, descriptor) or task.left_bytes <= 0:
                    self._close_output(task, descriptor)
        if task.outputs:
            self._loop.call_later(DRAIN_S, self._drain, task)

    def _report_if_over(self, task: Task) -> None:
        if task.exit is not None and not task.outputs and task in self.tasks:
            self.tasks = [other for other in self.tasks if other is not task]
            ending = task.exit
            self._conduit.send(steps.Exited(task.rank, ending.code, str(ending.error or ""), ending.signal))
            self._input.close(task.rank)

    def _set_reading(self, reading: bool) -> None:
        if reading != self._reading:
            self._reading = reading
            for task in self.tasks:
                self._watch(task)

    def _watch(self, task: Task) -> None:
        for descriptor in task.outputs:
            if self._reading:
                self._loop.add_reader(descriptor, self._read, task, descriptor)
            else:
                self._loop.remove_reader(descriptor)

    def _read(self, task: Task, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # how a terminal says that its other end has closed
            data = b""
        if data:
            task.left_bytes -= len(data) if task.exit else 0
            self._conduit.send(Data(task.rank, task.outputs[descriptor], data))
            self._set_reading(self._conduit.has_room)
        else:
            self._close_output(task, descriptor)
        return bool(data)

    def _close_output(self, task: Task, descriptor: int) -> None:
        if task.outputs.pop(descriptor, None) is not None:
            self._terminal = None if descriptor == self._terminal else self._terminal
            self._loop.remove_reader(descriptor)
            os.close(descriptor)
            self._report_if_over(task)


def _pipe() -> tuple[int, int]:
    reading, writing = make_pipe()
    with suppress(OSError):
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)
    return reading, writing


def _resize(terminal: int, size: steps.Resize) -> None:
    termios.tcsetwinsize(terminal, (size.rows & 0xFFFF, size.columns & 0xFFFF))
