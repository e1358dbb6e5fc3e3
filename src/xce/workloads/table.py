"""Finding the header of a table, whatever stands above it and whatever separates its columns."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from xce.errors import InputError

MAX_COLUMNS = 500

_SEARCHED_LINES = 50

Rows = Iterator[tuple[int, list[str]]]  # each with the number of its line


class Header(NamedTuple):
    names: list[str]  # as written
    separator: str  # " " for any run of spaces
    line_number: int  # 0 if the file has no header of its own
    quoted: bool = False

    @property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.names]

    @property
    def names_jobs(self) -> bool:
        return not {"jobid", "jobidraw"}.isdisjoint(self.keys)


def column_key(name: str) -> str:
    """Return a column's name without what varies: `Job ID`, `job_id` and `JobID%20` are all `jobid`."""
    return re.sub(r"%.*|[\W_]", "", name.lower())


def find_header(head: str, known: Collection[str]) -> Header | None:
    """Return the first line that names an id and two more known columns, else the one that comes nearest."""
    best, most = None, 1
    for number, line in enumerate(head.split("\n", _SEARCHED_LINES)[:_SEARCHED_LINES], 1):
        for separator in "|,;\t ":
            names = [
                name.strip().strip('"') for name in line.split(separator.strip(" ") or None, MAX_COLUMNS)
            ]
            count = sum(column_key(name) in known for name in names)
            if count > most and "sacct " not in line:
                best, most = Header(names, separator, number, '"' in line), count
        if best and best.names_jobs and most > 2:
            break
    if best and best.quoted and best.separator != " ":
        _, names = next(quoted_rows(head.split("\n"), best._replace(line_number=best.line_number - 1)))
        best = best._replace(names=[name.strip() for name in names])
    if best and len(best.names) > MAX_COLUMNS:
        raise InputError(f"line {best.line_number}: over the limit of {MAX_COLUMNS} columns")
    return best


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
