"""The client's end of a step: it lays tasks out on a job's hosts, and joins their streams to this process's.

The step's exit status is that of the first task to fail, and the others are then ended. A subclass
may lay them out, and deal with their output and their failures, in its own way.
"""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from functools import partial
from typing import Final

from msgspec import Struct

from xce.client import Client
from xce.client.streams import Input, Output, Terminal
from xce.errors import READER_LEFT, InputError, XceError
from xce.tasks import StepNeeds
from xce.wire import steps
from xce.wire.link import Link, stay_connected
from xce.wire.messages import Done, Launch, Refusal
from xce.wire.route import Route
from xce.wire.steps import Conduit, Data, Rank, decode_packet
from xce.wire.working import Attach, Detach, Frame, Placed

_WARNINGS: Final = (signal.SIGUSR1, signal.SIGUSR2)
_FORWARDED: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, *_WARNINGS)
MAX_LINE_BYTES: Final = 1 << 16  # of several tasks' output, that is kept together
QUIET_S: Final = 0.5  # how long a start may take before the wait is explained
_INSISTING: Final = 3  # signals within as many seconds, after which the client just leaves


class Each(StrEnum):
    """What a step has one task for."""

    JOB = "job"
    HOST = "host"
    SLOT = "slot"
    GPU = "gpu"


class Plan(Struct, frozen=True):
    job_id: int
    launch: Launch
    ends_job: bool  # the job is an interactive one, submitted for this step
    each: Each = Each.JOB
    host: str = ""  # the only one to use
    terminal: bool = False
    needs: StepNeeds | None = None
    input: int = 0  # a descriptor


class Outcome(Struct, frozen=True):
    exit_code: int | None  # None: the job ended first
    errors: tuple[str, ...] = ()  # why tasks did not begin


class Interrupted(Exception):
    """A signal came when there was no task to pass it to."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def attending(job_id: int, is_own: bool) -> Iterator[None]:
    """If the block fails or is interrupted, cancel a job that was submitted for it."""
    try:
        yield
    except (Interrupted, KeyboardInterrupt, XceError, OSError) as error:
        if is_own:
            with suppress(XceError), Client(patience_s=0) as impatient:
                impatient.cancel(job_id)
        if isinstance(error, Interrupted):
            raise SystemExit(128 + error.number) from None
        raise


def mark_as_step_client(job_id: int) -> None:
    """Inside the job, take the process name by which its keeper tells a step's client from its programs."""
    if str(job_id) == os.environ.get("XCE_JOB_ID"):
        with open("/proc/self/comm", "w") as file:
            file.write(steps.STEP_CLIENT)


def _lay_out(plan: Plan, placed: Placed) -> dict[str, list[Rank]]:
    """Return each host's tasks."""
    names = [share.host for share in placed.shares]
    if plan.host and plan.host not in names:
        known = ", ".join(names[:20])
        raise InputError(f"job {plan.job_id} is not on {plan.host[:80]}; its hosts are {known}")
    counts: dict[str, int] = {}
    for share in placed.shares:
        tasks = {Each.SLOT: share.slots, Each.GPU: len(share.gpus)}.get(plan.each, 1)
        if tasks and plan.host in ("", share.host) and not (counts and plan.each is Each.JOB):
            counts[share.host] = tasks
    if not counts:
        raise InputError(f"job {plan.job_id} has no GPU, so there is no task to start for each")
    layout: dict[str, list[Rank]] = {}
    total, first = sum(counts.values()), 0
    for host_rank, (host, tasks) in enumerate(counts.items()):
        common = {"TASKS": total, "LOCAL_TASKS": tasks, "HOST_RANK": host_rank, "HOST_COUNT": len(counts)}
        layout[host] = [
            Rank(
                first + local,
                _variables(common | {"RANK": first + local, "LOCAL_RANK": local}, placed.first_address),
                [local] if plan.each is Each.GPU else None,
                reads=first + local == 0,
            )
            for local in range(tasks)
        ]
        first += tasks
    return layout


def _variables(numbers: dict[str, int], first_address: str) -> dict[bytes, bytes]:
    values = {**numbers, "FIRST_ADDRESS": first_address}
    return {f"XCE_{name}".encode(): str(value).encode() for name, value in values.items()}


class Step:
    def __init__(self, route: Route, plan: Plan, explain_wait: Callable[[], None]) -> None:
        """`explain_wait` is called in a thread, if the job does not start at once."""
        self._route = route
        self._plan = plan
        self._explain_wait = explain_wait
        self._name = os.urandom(12)
        self._link: Link | None = None
        self._terminal = Terminal() if plan.terminal else None
        self._signalled_at: list[float] = []
        self._reset(0)

    async def run(self) -> Outcome:
        loop = asyncio.get_running_loop()
        self._over: asyncio.Future[None] = loop.create_future()
        self._input, self._output = Input(self._send_input, self._plan.input), Output(self._output_broke)
        for number in _FORWARDED:
            if signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, self._forward, number)
        loop.add_signal_handler(signal.SIGWINCH, self._resize)
        loop.call_later(QUIET_S, lambda: self._attempt or loop.run_in_executor(None, self._explain_wait))
        connection = asyncio.create_task(stay_connected(self._route, self._converse))
        try:
            done, _ = await asyncio.wait([connection, self._over], return_when=asyncio.FIRST_COMPLETED)
            for each in done:
                each.result()
            for key in list(self._lines):
                self._emit(*key, self._lines.pop(key), lambda: None)
            await self._output.drain()
        finally:
            connection.cancel()
            if self._terminal:
                self._terminal.restore()
        return Outcome(None if self._left or not self._attempt else self._exit_code, tuple(self._errors))

    def _reset(self, attempt: int) -> None:
        self._attempt = attempt
        self._conduits: dict[str, Conduit] = {}
        self._left: dict[int, str] = {}  # the host of each task that has not ended
        self._lines: dict[tuple[int, int], bytes] = {}  # unfinished ones, by rank and stream
        self._readers: set[int] = set()
        self._whole_lines = False
        self._begun = False
        self._exit_code = self._signal = 0
        self._errors: list[str] = []

    async def _converse(self, link: Link) -> None:
        self._link = link
        link.send(Attach(self._plan.job_id, self._name, self._plan.ends_job, self._plan.needs))
        while True:
            match await link.receive():
                case Placed() as placed:
                    self._place(placed)
                case Frame(attempt=self._attempt) as frame if frame.host in self._conduits:
                    self._take(frame.host, decode_packet(frame.packet))
                case Refusal() as refusal:
                    raise refusal.error()
                case Done():
                    return

    def _place(self, placed: Placed) -> None:
        if placed.attempt == self._attempt:
            for conduit in self._conduits.values():
                conduit.repeat()
            return
        if self._begun:
            raise XceError(f"job {self._plan.job_id} was stopped, and has started again")
        if (layout := self._lay_out(placed)) is None:
            return
        self._reset(placed.attempt)
        self._left = {rank.number: host for host, ranks in layout.items() for rank in ranks}
        self._readers = {rank.number for ranks in layout.values() for rank in ranks if rank.reads}
        self._whole_lines = self._wants_whole_lines()
        for host, ranks in layout.items():
            conduit = self._conduits[host] = Conduit(partial(self._transmit, host))
            self._open(conduit, ranks)

    def _lay_out(self, placed: Placed) -> dict[str, list[Rank]] | None:
        """Return each host's tasks, or None to go on waiting."""
        return _lay_out(self._plan, placed)

    def _open(self, conduit: Conduit, ranks: list[Rank]) -> None:
        conduit.send(steps.Open(self._plan.launch, ranks, self._terminal.size() if self._terminal else None))

    def _wants_whole_lines(self) -> bool:
        return len(self._left) > 1

    def _transmit(self, host: str, packet: bytes) -> None:
        if self._link is not None:
            self._link.send(Frame(self._plan.job_id, self._attempt, self._name, host, packet))

    @property
    def _first(self) -> Conduit:
        return next(iter(self._conduits.values()))

    def _take(self, host: str, packet: steps.Packet) -> None:
        if packet.unknown and host in self._left.values():
            raise XceError(f"the step was lost on {host}")
        conduit = self._conduits[host]
        for item in conduit.take(packet):
            match item:
                case Data():
                    self._write(item, partial(conduit.note_written, len(item.data)))
                case steps.Started():
                    if self._terminal and not self._begun:
                        self._terminal.make_raw()
                    self._begun = True
                case steps.Exited() if self._left.pop(item.rank, None):
                    self._exited(host, item)
        self._resume_input()

    def _reading(self) -> list[Conduit]:
        hosts = {self._left[rank] for rank in self._readers if rank in self._left}
        return [self._conduits[host] for host in hosts]

    def _resume_input(self) -> None:
        reading = self._reading() if self._begun and self._input.is_paused else []
        if reading and all(conduit.has_room for conduit in reading):
            self._input.resume()

    def _write(self, item: Data, then: Callable[[], None]) -> None:
        data, key = item.data, (item.rank, 2 if item.stream == 2 else 1)
        if self._whole_lines:
            data = self._lines.pop(key, b"") + data
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            if 0 < len(data) - end < MAX_LINE_BYTES:
                data, self._lines[key] = data[:end], data[end:]
        self._emit(*key, data, then)

    def _emit(self, rank: int, stream: int, data: bytes, then: Callable[[], None]) -> None:
        self._output.write(stream, data, then)

    def _exited(self, host: str, item: steps.Exited) -> None:
        self._judge(host, item)
        if not self._left:
            self._finish()

    def _judge(self, host: str, item: steps.Exited) -> None:
        if item.error and f"{host}: {item.error}" not in self._errors:
            self._errors.append(f"{host}: {item.error}")
        if item.exit_code:
            self._signal = self._signal if self._exit_code else item.signal
            self._fail(item.exit_code)
        if item.error:  # its host starts no more
            self._left = {rank: other for rank, other in self._left.items() if other != host}

    def _finish(self) -> None:
        assert self._link is not None
        if self._plan.needs:
            self._link.send(Detach(self._exit_code, self._signal))
        if self._plan.ends_job:
            self._first.send(steps.Finish(self._exit_code, self._signal))
        else:
            for each in self._conduits:
                self._transmit(each, b"")
            self._link.flush()
            self._end()

    def _fail(self, exit_code: int) -> None:
        if not self._exit_code:
            self._exit_code = exit_code
            self._tell_all(steps.Hangup())

    def _tell_all(self, item: steps.Item) -> None:
        for host in set(self._left.values()):
            self._conduits[host].send(item)

    def _send_input(self, data: bytes) -> None:
        if self._terminal and not data:
            self._first.send(Data(0, 0, b"\x04"))  # a terminal has no end, but Ctrl-D ends what reads it
            return
        for conduit in self._reading():
            conduit.send(Data(0, 0, data))
        self._resume_input()

    def _output_broke(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            self._fail(READER_LEFT)
        else:
            self._end(XceError(f"cannot write the output: {error.strerror}"))

    def _resize(self) -> None:
        if self._terminal and self._conduits:
            self._first.send(self._terminal.size())

    def _forward(self, number: int) -> None:
        now = time.monotonic()
        self._signalled_at = [at for at in self._signalled_at if now - at < _INSISTING] + [now]
        is_warning = number in _WARNINGS
        if not is_warning and (not self._left or len(self._signalled_at) >= _INSISTING):
            self._end(Interrupted(number))
        elif self._terminal and not is_warning:
            self._fail(128 + number)
        else:
            self._tell_all(steps.Signal(number))

    def _end(self, error: Exception | None = None) -> None:
        if not self._over.done():
            self._over.set_exception(error) if error else self._over.set_result(None)
