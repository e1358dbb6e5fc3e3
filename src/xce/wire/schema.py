"""What all users of Cap'n Proto share: the schemas beside this file, and where a message ends."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import capnp

MAX_SEGMENTS = 512


@cache
def load_schema(name: str) -> Any:
    with _sound_working_directory():
        return capnp.load(os.path.join(os.path.dirname(__file__), f"{name}.capnp"))


@contextmanager
def _sound_working_directory() -> Iterator[None]:
    """The parser warns if $PWD is gone, and aborts the process if the working directory has been deleted."""
    with ExitStack() as undo:
        if "PWD" in os.environ:
            undo.callback(os.environ.update, PWD=os.environ.pop("PWD"))
        try:
            os.getcwd()
        except FileNotFoundError:
            deleted = os.open(".", os.O_PATH)
            undo.callback(os.close, deleted)
            undo.callback(os.fchdir, deleted)
            os.chdir("/")
        yield


def message_size(data: bytes | bytearray, start: int = 0) -> int | None:
    """Return the length of the message at `start`, or None if it is too soon to tell. Raises `ValueError`."""
    if len(data) < start + 8:
        return None
    segments = struct.unpack_from("<I", data, start)[0] + 1
    if segments > MAX_SEGMENTS:
        raise ValueError(f"a message has over {MAX_SEGMENTS} segments")
    table_bytes: int = (segments // 2 + 1) * 8
    if len(data) < start + table_bytes:
        return None
    words: int = sum(struct.unpack_from(f"<{segments}I", data, start + 4))
    return table_bytes + 8 * words
