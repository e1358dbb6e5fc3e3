"""Answers worked out in a forked child, so that scheduling goes on and no picker can touch the real core.

Only a few of each task run at once. Each has a deadline, and holds no file or connection of the scheduler's.
"""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NamedTuple, NoReturn

from xce.errors import XceError
from xce.scheduler.watchdog import PickerHung, Watchdog
from xce.wire.framing import Decoder, WireError, encode
from xce.wire.link import Link
from xce.wire.messages import Message, Refusal
from xce.wire.queries import Answer

MAX_CHILDREN: Final = 4

log = logging.getLogger("xce.scheduler")


class Task(NamedTuple):
    name: str  # as a failure calls it
    deadline_s: float
    on_failure: Callable[[str], Message] = Refusal  # the answer then, given its cause
    picker_timeout_s: float = 0  # for one call into a picker; 0: half of the deadline


class Children:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._children: dict[int, tuple[int, Task, asyncio.TimerHandle]] = {}  # by the pipe of each

    def answer(self, query_id: int, task: Task, work: Callable[[], Message]) -> None:
        """Send one answer, now or in a later turn."""
        if sum(other.name == task.name for _, other, _ in self._children.values()) >= MAX_CHILDREN:
            self._fail(query_id, task, f"the scheduler is too busy for {task.name}; ask again")
            return
        pipe: tuple[int, ...] = ()
        try:
            pipe = os.pipe()
            child = os.fork()
        except OSError as error:
            for end in pipe:
                os.close(end)
            self._fail(query_id, task, f"the scheduler could not copy itself ({error.strerror})")
            return
        if child == 0:
            _work_and_exit(work, task, pipe[1])
        os.close(pipe[1])
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(task.deadline_s, os.kill, child, signal.SIGPROF)
        self._children[pipe[0]] = child, task, deadline
        loop.add_reader(pipe[0], self._read, pipe[0], Decoder(), query_id, task)

    def close(self) -> None:
        for pipe, (child, *_) in list(self._children.items()):
            os.kill(child, signal.SIGKILL)
            self._reap(pipe)

    def _read(self, pipe: int, decoder: Decoder, query_id: int, task: Task) -> None:
        if more := os.read(pipe, 1 << 16):
            decoder.buffer += more
            return
        late, reply = self._reap(pipe) == -signal.SIGPROF, None
        with suppress(WireError):
            reply = decoder.next_message()
        if reply is None:
            self._fail(query_id, task, f"{task.name} {'takes too long' if late else 'failed'}")
        elif isinstance(reply, Refusal):
            log.warning("%s failed: %s", task.name, reply.message)
            self._fail(query_id, task, reply.message)
        else:
            self._link.send(Answer(query_id, reply))

    def _fail(self, query_id: int, task: Task, cause: str) -> None:
        self._link.send(Answer(query_id, task.on_failure(cause)))

    def _reap(self, pipe: int) -> int:
        child, _, deadline = self._children.pop(pipe)
        deadline.cancel()
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _work_and_exit(work: Callable[[], Message], task: Task, pipe: int) -> NoReturn:
    try:
        gc.disable()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGPROF, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, task.deadline_s)  # in case the scheduler is not there to end it
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            with Watchdog(task.picker_timeout_s or task.deadline_s / 2):
                reply = work()
        except (XceError, PickerHung) as error:
            reply = Refusal(str(error).encode(errors="backslashreplace").decode())
        os.write(pipe, encode(reply))
    finally:
        os._exit(0)
