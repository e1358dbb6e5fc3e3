"""Questions about a job's files: what its output says, and whether it could start here.

A child answers each with the owner's rights, so a link in a file's place reveals nothing that the owner
could not read, and a file system that hangs stalls only that child.
"""

import asyncio
import os
import signal
import socket
import stat
from collections.abc import Callable
from typing import Final

from xce.errors import XceError
from xce.keeper import accounts, processes
from xce.keeper.commands import commands
from xce.keeper.launch import LaunchError, rehearse
from xce.wire.working import Start

CHUNK_BYTES: Final = 1 << 20
TIMEOUT_S: Final = 4
_DONE, _MISSING, _FAILED = b"D", b"M", b"F"


async def read_output(owner: str, path: bytes, offset: int, missing_ok: bool) -> bytes:
    def read() -> bytes:
        try:
            accounts.become(owner)
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            is_regular = stat.S_ISREG(os.fstat(file).st_mode)
            return _DONE + (os.pread(file, CHUNK_BYTES, offset) if is_regular else b"")
        except OSError as error:
            kind = _MISSING if isinstance(error, FileNotFoundError) else _FAILED
            return kind + (error.strerror or str(error)).encode()

    reply = await _in_a_child(read) or _FAILED + b"its file system does not answer"
    kind, body = reply[:1], reply[1:]
    if kind == _DONE:
        return body
    if kind == _MISSING and missing_ok:
        return b""
    raise XceError(f"cannot read {path.decode(errors='replace')}: {body.decode()}")


async def could_start(start: Start) -> bool:
    [(_, command)] = commands(start, ())

    def attempt() -> bytes:
        try:
            rehearse(command)
        except LaunchError:
            return _FAILED
        return _DONE

    if not (reply := await _in_a_child(attempt)):
        raise XceError("a file system does not answer")
    return reply == _DONE


async def _in_a_child(work: Callable[[], bytes]) -> bytes:
    """Return what `work` does, or nothing if it takes too long."""
    ours, theirs = socket.socketpair()

    def answer() -> int:
        theirs.sendall(work())
        return 0

    received = bytearray()
    with ours:
        with theirs:
            child = accounts.fork(answer, theirs.fileno())
        ours.setblocking(False)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                while data := await asyncio.get_running_loop().sock_recv(ours, CHUNK_BYTES):
                    received += data
        except TimeoutError:
            processes.send_signal([child], signal.SIGKILL)
            return b""
    return bytes(received)
