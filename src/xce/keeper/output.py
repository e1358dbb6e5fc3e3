"""A job's output on its way to its files.

The job writes to a pipe for each, since `echo x > /dev/stderr` would empty a file. A scribe copies from
there, and has the files open before the job starts. If the scribe is killed, another takes over.
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from msgspec.structs import replace

from xce.keeper.children import Children
from xce.keeper.launch import DEVNULL, Command, LaunchError, make_pipe, trying_to
from xce.keeper.scribe import File, News, Scribe, has_writer

SERVICE_S: Final = 60  # for which a scribe takes new files; so a change of its user's groups takes effect
RETRY_S: Final = 1.0


class Scribes:
    def __init__(self, tag: int, children: Children) -> None:
        self._children = children
        self._tag = tag
        self._current: dict[tuple[str, int], Scribe] = {}

    def serving(self, command: Command) -> Scribe:
        key = command.user, command.umask
        if key not in self._current or self._current[key].retired:
            scribe = self._current[key] = Scribe(*key, self._tag)
            self._children.adopt(scribe.pid, lambda _: None)
            asyncio.get_running_loop().call_later(SERVICE_S, scribe.retire)
        return self._current[key]


class Output:
    def __init__(self, command: Command, scribes: Scribes, on_written: Callable[[], None]) -> None:
        self.complete = True  # nothing has been dropped
        self._command = replace(command, script=b"", env={})
        self._scribes = scribes
        self._on_written = on_written
        self.paths = tuple({command.output, command.error} - {DEVNULL, b""})
        self._writing: dict[bytes, int] = {}  # these three: by path
        self._reading: dict[bytes, int] = {}  # until all is written
        self._copying: dict[bytes, tuple[Scribe, int]] = {}
        self._unopened = set(self.paths)

    def open(self, on_open: Callable[[LaunchError | None], None]) -> None:
        """Call `on_open` once, now or later, unless this is closed first."""
        self._on_open, command = on_open, self._command
        try:
            for path in self.paths:
                self._reading[path], self._writing[path] = make_pipe()
                self._copy(path, File(command.cwd, path, command.append or path in command.shared_files))
        except LaunchError as error:
            self._fail(error)
        if not self.paths:
            on_open(None)

    def streams(self) -> tuple[int, int, int]:
        """Return the job's standard ones. This process's input is /dev/null."""
        command = self._command
        return 0, self._writing.get(command.output, 0), self._writing.get(command.error or command.output, 0)

    def add(self, line: str) -> None:
        """Add a line to the job's standard error, unless its pipe is full."""
        with suppress(KeyError, OSError):
            reading = self._reading[self._command.error or self._command.output]
            with open(os.open(f"/proc/self/fd/{reading}", os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(f"{line}\n".encode())

    def close_writing_ends(self) -> None:
        while self._writing:
            os.close(self._writing.popitem()[1])

    @property
    def is_written(self) -> bool:
        return not self._reading

    def has_writer(self) -> bool:
        return any(map(has_writer, self._reading.values()))

    def close(self) -> None:
        """Let go of the pipes. A scribe that is still at work goes on, unless it seems to be stuck."""
        self.close_writing_ends()
        while self._reading:
            os.close(self._reading.popitem()[1])
        copying, self._copying = self._copying, {}
        if self._unopened or not self.complete:
            for scribe, number in copying.values():
                scribe.forget(number)

    def _copy(self, path: bytes, file: File) -> None:
        with trying_to("write", "its output", path):
            scribe, hear = self._scribes.serving(self._command), partial(self._hear, path)
            try:
                self._copying[path] = scribe, scribe.copy(self._reading[path], file, hear)
            except OSError:
                scribe.retire()
                scribe = self._scribes.serving(self._command)
                self._copying[path] = scribe, scribe.copy(self._reading[path], file, hear)

    def _hear(self, path: bytes, news: News, error: LaunchError | None) -> None:
        if path not in self._copying:
            return
        if news is News.OPENED:
            if path in self._unopened:
                self._unopened.remove(path)
                if not self._unopened:
                    self._on_open(None)
            return
        del self._copying[path]
        self.complete &= news is News.WRITTEN
        if path in self._unopened:
            self._fail(error or LaunchError("cannot write its output: the process for that has ended"))
        elif news in (News.WRITTEN, News.INCOMPLETE):
            os.close(self._reading.pop(path))
            self._on_written()
        else:  # if the file can no longer be opened, the job must not wait for ever
            asyncio.get_running_loop().call_later(RETRY_S, self._retry, path, DEVNULL if error else path)

    def _retry(self, path: bytes, target: bytes) -> None:
        if path in self._reading:
            try:
                self._copy(path, File(b"/", target, True))
            except LaunchError:
                asyncio.get_running_loop().call_later(RETRY_S, self._retry, path, target)

    def _fail(self, error: LaunchError) -> None:
        self.close()
        self._on_open(error)
