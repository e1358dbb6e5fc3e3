"""A scribe: a process of one user that copies that user's jobs' output from pipes to files.

Having only the user's rights, it opens nothing that they could not, and their quotas hold. Each file has a
thread, so a file system that hangs holds up only its own jobs. A job costs it no new process.
"""

import asyncio
import gc
import itertools
import os
import resource
import select
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from queue import SimpleQueue
from typing import Final

from msgspec import Struct, msgpack

from xce.keeper import accounts, processes
from xce.keeper.launch import LaunchError, trying_to

_FLAGS: Final = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
_CHUNK_BYTES: Final = 1 << 16  # what a pipe holds; no request or report is longer either


class File(Struct, array_like=True):
    cwd: bytes  # the job's, which must exist before any folder is made
    path: bytes
    append: bool


class News(IntEnum):
    OPENED = 0  # each of the others is the last about its file
    REFUSED = 1
    WRITTEN = 2
    INCOMPLETE = 3  # some could not be written, as on a full disk
    ORPHANED = 4  # the scribe has been killed


Listener = Callable[[News, LaunchError | None], None]

_decode_request: Final = msgpack.Decoder(tuple[int, File]).decode
_decode_report: Final = msgpack.Decoder(tuple[int, News, str, str]).decode


class Scribe:
    """The keeper's end. Raises `LaunchError`."""

    def __init__(self, user: str, umask: int, tag: int) -> None:
        self.retired = False  # it takes no more files, and ends with its last
        self._listeners: dict[int, Listener] = {}
        self._numbers = itertools.count()
        with trying_to("start", "a process"):
            self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self.pid = accounts.fork(lambda: _Copier(theirs, user, umask, tag).serve(), theirs.fileno())
        self._socket.setblocking(False)
        asyncio.get_running_loop().add_reader(self._socket, self._hear)

    def copy(self, pipe: int, file: File, listener: Listener) -> int:
        """Return a number for `forget`. Raises `OSError` if the scribe is dead, or far behind."""
        number = next(self._numbers)
        socket.send_fds(self._socket, [msgpack.encode((number, file))], [pipe])
        self._listeners[number] = listener
        return number

    def forget(self, number: int) -> None:
        """Stop waiting for a file. Its thread may be stuck, and only the scribe's end frees that."""
        self._listeners.pop(number, None)
        self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self._listeners and self._socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    def _hear(self) -> None:
        while self._socket.fileno() >= 0:
            try:
                number, news, message, public = _decode_report(self._socket.recv(_CHUNK_BYTES))
            except BlockingIOError:
                return
            except (OSError, ValueError):
                listeners, self._listeners = self._listeners, {}
                self.retire()
                for each in listeners.values():
                    each(News.ORPHANED, None)
                return
            if (listener := self._listeners.get(number)) is not None:
                if news is not News.OPENED:
                    del self._listeners[number]
                listener(news, LaunchError(message, public) if message else None)
            if self.retired:
                self.retire()


class _Copier:
    """The scribe's own process. It takes no signal but SIGKILL, and ends when the keeper hangs up."""

    def __init__(self, keeper: socket.socket, user: str, umask: int, tag: int) -> None:
        self._keeper = keeper
        self._waiting: SimpleQueue[tuple[int, File, int]] = SimpleQueue()
        self._idle: list[None] = []  # one for each thread that is
        self._refusal: LaunchError | None = None
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        gc.freeze()  # collecting one of the keeper's objects could close a file that has its number by now
        processes.hand_down(tag)
        Path("/proc/self/comm").write_text("xce-output")
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        os.umask(umask)
        try:
            with trying_to("act as", "its owner"):
                accounts.become(user)
        except LaunchError as error:
            self._refusal = error
        processes.hide_memory()  # it is a copy of the keeper's, with other users' environments

    def serve(self) -> int:
        while True:
            data, pipes, *_ = socket.recv_fds(self._keeper, _CHUNK_BYTES, 1)
            if not pipes:
                return 0
            self._waiting.put((*_decode_request(data), pipes[0]))
            if self._idle:
                self._idle.pop()
            else:
                threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            number, file, pipe = self._waiting.get()
            try:
                output = self._open(file, pipe)
            except LaunchError as error:
                report = number, News.REFUSED, str(error), error.public
            else:
                self._keeper.send(msgpack.encode((number, News.OPENED, "", "")))
                report = number, _copy(pipe, output), "", ""
            os.close(pipe)
            self._idle.append(None)
            self._keeper.send(msgpack.encode(report))

    def _open(self, file: File, pipe: int) -> int:
        if self._refusal is not None:
            raise self._refusal
        with trying_to("enter", "its directory", file.cwd):
            os.stat(file.cwd + b"/.")
        with trying_to("write", "its output", file.path):
            flags = _FLAGS | os.O_NONBLOCK  # or a named pipe that nobody reads would hold the job for ever
            try:
                output = os.open(file.path, flags, 0o666)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(file.path), exist_ok=True)
                output = os.open(file.path, flags, 0o666)
            # If opening took so long that the job was given up, the file may be a later one's by now.
            if not file.append and os.fstat(output).st_size and has_writer(pipe):
                os.ftruncate(output, 0)
            return output


def has_writer(pipe: int) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLHUP)
    return not poller.poll(0)


def _copy(pipe: int, output: int) -> News:
    """The job goes on whatever happens to its file."""
    news = News.WRITTEN
    while data := os.read(pipe, _CHUNK_BYTES):
        try:
            while data:
                with suppress(BlockingIOError):
                    data = data[os.write(output, data) :]
                if data:
                    os.set_blocking(output, True)
        except OSError:
            news = News.INCOMPLETE
    try:
        os.close(output)
    except OSError:  # how NFS reports a full quota
        return News.INCOMPLETE
    return news
