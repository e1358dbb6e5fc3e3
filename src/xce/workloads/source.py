"""A workload file as a stream of text, gzipped or not, and the header and rows of a table in it.

It is read once, front to back, so a pipe will do. Bytes that are not UTF-8 pass through as lone
surrogates, because `sacct` cuts names in the middle of a character; `cells.name` makes them safe.
"""

import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice, repeat
from typing import IO, NamedTuple

from xce.errors import InputError
from xce.text.wording import blaming

MAX_LINE = 1 << 20
MAX_CHARACTERS = 16 << 30
MAX_EXPANSION = 250  # real logs shrink 5 to 50 times
MAX_COLUMNS = 500
JOB_IDS = frozenset(["jobid", "jobidraw"])

_BLOCK = 1 << 18
_SEARCHED_LINES = 50
_PACKED = ("PK\3\4", "BZh91AY", "\udcfd7zXZ", "(\udcb5/\udcfd")  # zip, bzip2, xz and zstd

Rows = Iterator[tuple[int, list[str]]]  # each with the number of its line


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
        self.is_packed = self.head.startswith(_PACKED) or "\0ustar" in self.head[:512]
        self.is_text = "\0" not in self.head[:512] and not self.is_packed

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

    def text(self, limit: int) -> str:
        if not self.is_text:
            raise InputError("this is not UTF-8 text; save it as UTF-8")
        return self.whole(limit).decode()

    def _read(self) -> str:
        with _blaming_gzip():
            text = self._text.read(_BLOCK)
        self._characters += len(text)
        _check_size(self._characters, self._file.count if self.gzipped else self._characters)
        return text


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Source]:
    """Open a file, and name it in every complaint."""
    try:
        with blaming(path), open(path, "rb", buffering=0) as file:
            yield Source(file)
    except OSError as error:
        raise InputError(f"{error.filename or os.fspath(path)}: {error.strerror}") from None


def gunzipped(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """Yield the bytes in a gzipped file that is not text, within the same limits."""
    with gzip.open(path) as file, _blaming_gzip():
        while block := file.read(_BLOCK):
            _check_size(file.tell(), os.path.getsize(path))
            yield block


class Header(NamedTuple):
    names: list[str]  # as written
    separator: str  # " " for any run of spaces
    line_number: int  # 0 if the file has no header of its own
    quoted: bool = False

    @property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.names]


@lru_cache(MAX_COLUMNS)
def column_key(name: str) -> str:
    """Return a column's name without what varies: `Job ID`, `job_id` and `JobID%20` are all `jobid`."""
    return re.sub(r"%.*|[\W_]", "", name.lower())


def find_header(head: str, known: Collection[str], ids: Collection[str] = JOB_IDS) -> Header | None:
    """Return the first line that names one of `ids` and two more known columns, else the nearest to that."""
    best, most = None, 1
    for number, line in enumerate(head.split("\n", _SEARCHED_LINES)[:_SEARCHED_LINES], 1):
        for separator in "|,;\t ":
            parts = line.split(separator.strip(" ") or None, MAX_COLUMNS)
            names = [part.strip().strip('"') for part in parts]
            count = sum(column_key(name) in known for name in names)
            if count > most and "sacct " not in line:
                best, most = Header(names, separator, number, '"' in line), count
        if best and most > 2 and any(key in ids for key in best.keys):
            break
    if best and best.quoted and best.separator != " ":
        _, names = next(quoted_rows(head.split("\n"), best._replace(line_number=best.line_number - 1)))
        best = best._replace(names=[name.strip() for name in names])
    if best and len(best.names) > MAX_COLUMNS:
        raise InputError(f"line {best.line_number}: over the limit of {MAX_COLUMNS} columns")
    return best


def slurm_rows(lines: Iterable[str], header: Header) -> Rows:
    """Yield the rows below the header. Between Slurm's own bars, a quote is only a character."""
    if header.separator != "|" or header.quoted:
        return quoted_rows(lines, header)
    body = islice(lines, header.line_number, None)
    return enumerate(map(str.split, body, repeat("|")), header.line_number + 1)


def quoted_rows(lines: Iterable[str], header: Header) -> Rows:
    """Yield the rows below the header, by the rules of CSV."""
    body = (line + "\n" for line in islice(lines, header.line_number, None))
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True)
    number = header.line_number + 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith("\n"):
                raise csv.Error("the row runs on")
            yield number, cells
            number = header.line_number + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {number}: {error}; look for a quote that is not closed") from None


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
