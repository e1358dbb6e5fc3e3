"""This process's standard streams, for a step. Each has a thread, since they block and may be shared."""

import asyncio
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from xce.wire.steps import CHUNK_BYTES, Resize


class Input:
    def __init__(self, on_data: Callable[[bytes], None], descriptor: int = 0) -> None:
        """`on_data` gets each piece, and an empty one at the end. The next is read after `resume`."""
        self._on_data = on_data
        self._descriptor = descriptor
        self._wanted = threading.Event()
        self._reading = False
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def is_paused(self) -> bool:
        return not self._reading

    def resume(self) -> None:
        if not self._reading:
            self._reading = True
            self._wanted.set()

    def _read(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])  # a read from the background then fails
        data = b"."
        while data and self._wanted.wait():
            self._wanted.clear()
            data = b""
            with suppress(OSError):
                select.select([self._descriptor], [], [])
                data = os.read(self._descriptor, CHUNK_BYTES)
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._deliver, data)

    def _deliver(self, data: bytes) -> None:
        self._reading = not data
        self._on_data(data)


class Output:
    def __init__(self, on_broken: Callable[[OSError], None]) -> None:
        self._on_broken = on_broken
        self._queue: SimpleQueue[tuple[int, bytes, Callable[[], None]]] = SimpleQueue()
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._write, daemon=True).start()

    def write(self, stream: int, data: bytes, then: Callable[[], None] = lambda: None) -> None:
        """Write in order, and call `then` in the event loop afterwards."""
        self._queue.put((stream, data, then))

    async def drain(self) -> None:
        written = asyncio.Event()
        self.write(1, b"", written.set)
        await written.wait()

    def _write(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while True:
                stream, data, then = self._queue.get()
                rest = memoryview(data)
                try:
                    while rest:
                        try:
                            rest = rest[os.write(stream, rest) :]
                        except BlockingIOError:  # someone else has made it non-blocking
                            select.select([], [stream], [])
                except OSError as error:
                    self._loop.call_soon_threadsafe(self._on_broken, error)
                self._loop.call_soon_threadsafe(then)


class Terminal:
    """The terminal on standard input, if there is one. While it is raw, every key goes to the step."""

    def __init__(self) -> None:
        self._usual = termios.tcgetattr(0) if os.isatty(0) else None

    def size(self) -> Resize:
        return Resize(*termios.tcgetwinsize(0)) if self._usual else Resize(24, 80)

    def make_raw(self) -> None:
        if self._usual:
            tty.setraw(0, termios.TCSADRAIN)

    def restore(self) -> None:
        if self._usual:
            with suppress(termios.error):  # it has hung up
                termios.tcsetattr(0, termios.TCSADRAIN, self._usual)
