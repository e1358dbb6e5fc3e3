"""Reading a job's output for `xce logs`.

A child reads it with the owner's rights, so a link in the file's place reveals nothing that the owner
could not read, and a file system that hangs stalls only that child.
"""

import asyncio
import os
import signal
import socket
import stat

from xce.errors import XceError
from xce.worker import accounts, processes

CHUNK_BYTES = 1 << 20
TIMEOUT_S = 4
_DATA, _MISSING, _FAILED = b"D", b"M", b"F"


async def read_output(owner: str, path: bytes, offset: int, missing_ok: bool) -> bytes:
    ours, theirs = socket.socketpair()

    def read() -> int:
        try:
            accounts.become(owner)
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            is_regular = stat.S_ISREG(os.fstat(file).st_mode)
            reply = _DATA + (os.pread(file, CHUNK_BYTES, offset) if is_regular else b"")
        except OSError as error:
            kind = _MISSING if isinstance(error, FileNotFoundError) else _FAILED
            reply = kind + (error.strerror or str(error)).encode()
        theirs.sendall(reply)
        return 0

    received = bytearray()
    with ours:
        with theirs:
            processes.hand_down(0)
            child = accounts.fork(read, keep=theirs.fileno())
        ours.setblocking(False)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                while data := await asyncio.get_running_loop().sock_recv(ours, CHUNK_BYTES):
                    received += data
        except TimeoutError:
            processes.send_signal([child], signal.SIGKILL)
            received = bytearray(_FAILED + b"its file system does not answer")
    kind, body = received[:1], bytes(received[1:])
    if kind == _DATA:
        return body
    if kind == _MISSING and missing_ok:
        return b""
    raise XceError(f"cannot read {path.decode(errors='replace')}: {body.decode() or 'the reader failed'}")
