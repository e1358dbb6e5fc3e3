"""A workload file as a stream of text, gzipped or not.

It is read once, front to back, so a pipe will do. Bytes that are not UTF-8 pass through as lone
surrogates, because `sacct` cuts names in the middle of a character; `cells.name` makes them safe.
"""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO

from xce.errors import InputError

MAX_LINE = 1 << 20
MAX_CHARACTERS = 16 << 30
MAX_EXPANSION = 250  # real logs shrink 5 to 50 times

_BLOCK = 1 << 18


class _CountedReader(io.BufferedReader):
    count = 0

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.count += len(data)
        return data


class Source:
    def __init__(self, file: io.FileIO) -> None:
        self._file = _CountedReader(file)
        self.gzipped = self._file.peek(2).startswith(b"\x1f\x8b")
        stream: IO[bytes] | gzip.GzipFile = gzip.GzipFile(fileobj=self._file) if self.gzipped else self._file
        self._text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
        self._characters = 0
        self.head = self._read()  # enough of the start to tell formats apart

    def blocks(self) -> Iterator[list[str]]:
        """Yield the lines, without their ends, many at a time."""
        rest, text = "", self.head
        while text:
            lines = (rest + text).split("\n")
            rest = lines.pop()
            if len(rest) > MAX_LINE:
                raise InputError(f"a line is over the limit of {MAX_LINE >> 20} MiB; is this the right file?")
            yield lines
            text = self._read()
        if rest:
            yield [rest]

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(self.blocks())

    def whole(self, limit: int) -> bytearray:
        """Return all the text as valid UTF-8, if that is at most `limit` bytes."""
        data, text = bytearray(), self.head
        while text:
            data += text.encode(errors="replace")
            if len(data) > limit:
                raise InputError(f"over the limit of {limit >> 20:,} MiB for a file of this kind")
            text = self._read()
        return data

    def _read(self) -> str:
        with _blaming_gzip():
            text = self._text.read(_BLOCK)
        self._characters += len(text)
        _check_size(self._characters, self._file.count if self.gzipped else self._characters)
        return text


def gunzipped(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """Yield the bytes in a gzipped file that is not text, within the same limits."""
    with gzip.open(path) as file, _blaming_gzip():
        while block := file.read(_BLOCK):
            _check_size(file.tell(), os.path.getsize(path))
            yield block


@contextmanager
def _blaming_gzip() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip data is cut short or damaged ({error}); copy it again") from None


def _check_size(size: int, stored_size: int) -> None:
    if size > MAX_CHARACTERS:
        raise InputError(f"over the limit of {MAX_CHARACTERS >> 30} GiB; take a shorter period")
    if size > max(16 << 20, MAX_EXPANSION * stored_size):
        raise InputError(f"it expands over {MAX_EXPANSION} times, unlike any log; if it is one, gunzip it")
