"""Durations, sizes, moments and tables, as Slurm's commands print them.

Tables come in two kinds. `squeue`, `sinfo` and `sprio` take a format such as `%.18i %j`. `sacct`, `sacctmgr`
and `sshare` take a list of fields such as `JobID,State%20`, and rule their headers off with dashes.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from xce.slurm.commands import CLUSTER
from xce.slurm.commands.program import Failure, say
from xce.slurm.commands.syntax import Option, Options, items
from xce.text.terminal import one_line
from xce.text.units import SECOND_NS, format_clock

UNITS = "KMGTP"
MAX_WIDTH = 10_000
RULED_OPTIONS = (
    Option("-n --noheader", "Leave out the header."),
    Option("-p --parsable", "End each cell with `|`."),
    Option("-P --parsable2", "Put `|` between cells."),
)


def format_options(short: str, order: str, long: str = "") -> list[Option]:
    """Return the options of a `Formatted` table, with these examples."""
    return [
        Option("-o --format=FORMAT", f"The columns, as in `{short}`."),
        *([Option("-O --Format=FIELDS", f"The columns, as in `{long}`.")] if long else []),
        Option("-h --noheader", "Leave out the header."),
        Option("-S --sort=KEYS", f"The order, as in `{order}`."),
    ]


def ranges(numbers: Sequence[int]) -> str:
    """Return rising numbers as `1-3,7`."""
    starts = [at for at, number in enumerate(numbers) if not at or numbers[at - 1] != number - 1]
    spans = ((numbers[at], numbers[end - 1]) for at, end in pairwise([*starts, len(numbers)]))
    return ",".join(f"{first}-{last}" if first < last else str(first) for first, last in spans)


def short_clock(span_ns: int) -> str:
    """Return `0:07`, `1:30:00` or `1-02:00:00`."""
    return format_clock(span_ns).removeprefix("00:").removeprefix("0")


def size(mib: float, unit: str = "") -> str:
    """Return a size in this unit, or else in the largest of which it is a whole number of halves."""
    at = UNITS.index(unit or "M")
    amount = mib * 1024.0 ** (1 - at)
    while not unit and amount >= 1024 and amount % 512 == 0 and at < len(UNITS) - 1:
        amount, at = amount / 1024, at + 1
    return f"{amount:.{0 if amount.is_integer() else 2}f}{UNITS[at]}" if amount else "0"


def tres(amounts: Mapping[str, int], unit: str = "") -> str:
    """Return trackable resources as `cpu=2,mem=4G`, without those of which there is none."""
    return ",".join(f"{name}={size(n, unit) if name == 'mem' else n}" for name, n in amounts.items() if n)


def moment(moment_ns: int) -> str:
    return _moment(moment_ns // SECOND_NS, os.environ.get("SLURM_TIME_FORMAT", "standard"))


@lru_cache(maxsize=4096)
def _moment(seconds: int, pattern: str) -> str:
    then = time.localtime(seconds)
    if pattern == "relative":
        days = (date.fromtimestamp(seconds) - date.today()).days
        near = {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"} | dict.fromkeys(range(2, 7), "%a %H:%M")
        pattern = near.get(days, "%-d %b %H:%M" if abs(days) <= 365 else "%-d %b %Y")
    return time.strftime(pattern if "%" in pattern else "%Y-%m-%dT%H:%M:%S", then)


class Spelled(Protocol):
    @property
    def spelling(self) -> str:
        """A field's names for -O, joined by /; its header; and its letters for -o."""


F = TypeVar("F", bound=Spelled)


def by_key(fields: Iterable[F]) -> dict[str, F]:
    """Return fields by their names, in lower case, and by their letters."""
    found: dict[str, F] = {}
    for field in fields:
        names, *rest = field.spelling.split(" ")
        found |= dict.fromkeys(filter(None, (*names.lower().split("/"), *rest[1:])), field)
    return found


class _Column(NamedTuple):
    key: str  # "": only text
    right: bool = False
    width: int = 0  # 0: whatever it takes
    suffix: str = ""


class Formatted(Generic[F]):
    """A table of the first kind. What is no field is reported; then -o prints it, and -O leaves it out."""

    def __init__(self, program: str, options: Options, usual: str, known: Mapping[str, F]) -> None:
        self._program, self._known, self._headed = program, known, "noheader" not in options
        if "format" in options or options.get("Format", "all").lower() == "all":
            self._columns = list(self._short(options.get("format", "%all" if "Format" in options else usual)))
        else:
            self._columns = list(self._long(options["Format"]))
        self.shown = [known[column.key] for column in self._columns if column.key]

    def sort_field(self, key: str) -> F:
        if field := self._known.get(key if len(key) == 1 else key.lower()):
            return field
        raise Failure(f"Invalid sort specification: {key[:40]}")

    def print(self, rows: Iterable[tuple[str, ...]], order: Iterable[int], uncut: Collection[F] = ()) -> None:
        """Print the rows at these positions. Each has a cell for each field that is shown."""
        lines = list(map(self._template(uncut).__mod__, rows))
        if self._headed:
            sys.stdout.write(self._template(()) % tuple(field.spelling.split(" ")[1] for field in self.shown))
        sys.stdout.write("".join(map(lines.__getitem__, order)))

    def _template(self, uncut: Collection[F]) -> str:
        text = ""
        for key, right, width, suffix in self._columns:
            if key:
                cut = "" if self._known[key] in uncut else f".{width}"
                text += f"%{'' if right else '-'}{width}{cut}s" if width else "%s"
            text += suffix.replace("%", "%%")
        return f"{text}\n"

    def _short(self, text: str) -> Iterator[_Column]:
        """Read `%.18i %j`."""
        if text.lower() == "%all":
            text = "|".join(f"%{key}" for key in sorted(self._known, key=str.swapcase) if len(key) == 1)
        prefix, *parts = text.split("%")
        yield _Column("", suffix=prefix)
        for part in filter(None, parts):
            right, width, rest = _split_width(part)
            is_field = self._check(rest[:1])
            yield _Column(rest[0], right, width, rest[1:]) if is_field else _Column("", suffix=f"%{part}")

    def _long(self, text: str) -> Iterator[_Column]:
        """Read `JobID:.10|,Name`."""
        for name, colon, shape in (part.partition(":") for part in text.split(",") if part):
            if self._check(name, is_name=True):
                yield _Column(name.lower(), *_split_width(shape if colon else "20"))

    def _check(self, key: str, is_name: bool = False) -> bool:
        is_known = len(key) > 1 and key.lower() in self._known if is_name else key in self._known
        if not is_known:
            say(self._program, f"error: Invalid job format specification: {key}")
        return is_known


def _split_width(text: str) -> tuple[bool, int, str]:
    rest = text.removeprefix(".").lstrip("0123456789")
    return text.startswith("."), _width(text.removeprefix(".").removesuffix(rest) or "0"), rest


def _width(digits: str) -> int:
    if len(digits) > 9 or int(digits) > MAX_WIDTH:
        raise Failure(f"a column may be at most {MAX_WIDTH:,} wide")
    return int(digits)


def sorted_by(order: Iterable[int], keys: str, values_of: Callable[[str], Sequence[Any]]) -> Iterable[int]:
    """Return positions in the order that `P,-t` says, given how to find each key's values."""
    for key in reversed(items(keys)):
        order = sorted(order, key=values_of(key.lstrip("+-")).__getitem__, reverse=key.startswith("-"))
    return order


def repeating(options: Options) -> Iterator[None]:
    """Yield once or, under `--iterate`, for ever. A long or repeated report starts with the time."""
    every = options.get("iterate")
    if every is not None and not re.fullmatch(r"0*[1-9][0-9]{0,8}", every):
        raise Failure(f"--iterate takes a number of seconds above 0, not {every[:40]!r}")
    while True:
        if (every or "long" in options) and "noheader" not in options:
            print(time.strftime("%a %b %d %H:%M:%S %Y"))
        if "clusters" in options and "noheader" not in options:
            print(f"CLUSTER: {CLUSTER}")
        yield
        if not every:
            return
        print(flush=True)
        time.sleep(int(every))


def widths_of(text: str) -> dict[str, int]:
    """Read `Account:-20 User:10`."""
    return {name: int(width) for name, width in (each.split(":") for each in text.split())}


class Ruled:
    """A table of the second kind. `widths` has each field's name, and its width: below 0 to align left.

    A field may be abbreviated, and then means the first that starts so.
    """

    def __init__(self, fields: str, widths: Mapping[str, int], options: Options, unknown: str) -> None:
        self.names: list[str] = []
        self._widths: list[int] = []
        for field in items(fields):
            start, _, width = field.lower().partition("%")
            matches = [name for name in widths if name.lower().startswith(start)]
            if not (start and matches and re.fullmatch(r"(-?[0-9]+)?", width)):
                raise Failure(unknown.format(field), bare=True)
            self.names.append(next((name for name in matches if name.lower() == start), matches[0]))
            given = _width(width.lstrip("-") or "0") * (-1 if width.startswith("-") else 1)
            self._widths.append(given or widths[self.names[-1]])
        self._parsable = "parsable" in options or "parsable2" in options
        self._gap = options.get("delimiter", "|") if self._parsable else " "
        self._end = "\n" if "parsable2" in options else f"{self._gap}\n"
        self._headed = "noheader" not in options

    def print(self, rows: Iterable[Iterable[str]], headers: Mapping[str, str] | None = None) -> None:
        if self._headed:
            self._print_row([(headers or {}).get(name, name) for name in self.names], mark="")
            if not self._parsable:
                self._print_row(["-" * abs(width) for width in self._widths])
        for row in rows:
            self._print_row(map(one_line, row))

    def _print_row(self, cells: Iterable[str], mark: str = "+") -> None:
        if not self._parsable:
            cells = map(_fit, cells, self._widths, repeat(mark))
        sys.stdout.write(self._gap.join(cells) + self._end)


def _fit(cell: str, width: int, mark: str) -> str:
    if len(cell) > abs(width):
        return cell[: abs(width) - len(mark)] + mark
    return cell.rjust(width).ljust(-width)
