"""The forms in which Slurm prints its history, each turned into named columns and rows of text.

Slurm escapes nothing, so a job's name or command line may hold the separator or a line break. Such a
row is accepted when every way of reading it agrees on the columns that XCE uses, and else refused.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from xce.errors import InputError
from xce.slurm.columns import ADVICE, FREE_TEXT, HINTS, LISTS, PATTERNS, USED, check_columns
from xce.slurm.history import History
from xce.slurm.jobs import Records
from xce.workloads.source import Header, Rows, Source, slurm_rows

COLUMNS = PATTERNS.keys() | FREE_TEXT
MAX_EXTRA_SEPARATORS = 200
MAX_LINES_IN_ROW = 1000

_JOBCOMP_KEYS = {
    "JobId": "jobidraw",
    "UserId": "user",
    "JobState": "state",
    "Partition": "partition",
    "TimeLimit": "timelimitraw",
    "StartTime": "start",
    "EndTime": "end",
    "NodeList": "nodelist",
    "NodeCnt": "nnodes",
    "ProcCnt": "alloccpus",
    "Tres": "reqtres",
    "Gres": "reqgres",
    "QOS": "qos",
    "ReservationName": "reservation",
    "Account": "account",
    "SubmitTime": "submit",
    "EligibleTime": "eligible",
}
_JOBCOMP_OPTIONAL = ("Tres", "Gres", "Account", "QOS", "ReservationName", "EligibleTime")  # by version


def read_unlike_a_table(source: Source) -> Records | None:
    """Read JSON or a job completion log. Return None if the file is neither."""
    first = re.match(r'\s*[{\[]\s*["{\[\]}]', source.head)
    if start := first or re.search(r'\n{\s*"(?:meta|jobs|errors|warnings)"', source.head):
        from xce.slurm.json_rows import KEYS, MAX_BYTES, json_rows

        data = source.whole(MAX_BYTES)
        del data[: len(source.head[: start.start()].encode(errors="replace"))]  # a banner of the login shell
        return History(KEYS, "job record").read(json_rows(data))
    if re.match(r"\s*JobId=\d+ UserId=", source.head):
        return History(["jobid", *_JOBCOMP_KEYS.values()]).read(_jobcomp_rows(source.lines()))
    return None


def read_table(source: Source, header: Header) -> Records:
    check_columns(header.keys)
    split = _fixed_width_rows if header.separator == " " else _separated_rows
    return History(header.keys).read(split(source.lines(), header))


def _jobcomp_rows(lines: Iterable[str]) -> Rows:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        # The job's name comes early and may hold anything, so the last value of a key is the true one.
        pairs = re.findall(r"(?<!\S)(\w+)=(\S*)", line)
        values = dict.fromkeys(_JOBCOMP_OPTIONAL, "") | dict(pairs) | dict(pairs[:2])
        if missing := [key for key in _JOBCOMP_KEYS if key not in values]:
            raise InputError(f"line {number} has no {missing[0]}; {ADVICE}")
        values["UserId"] = values["UserId"].partition("(")[0]
        if values["JobState"] == "PENDING":
            values["JobState"] = "REQUEUED"
        label = values["JobId"]
        if values.get("ArrayTaskId", "").isdecimal() and values["ArrayTaskId"] != str(0xFFFFFFFE):
            label = f"{values.get('ArrayJobId')}_{values['ArrayTaskId']}"
        yield number, [label, *(values[key] for key in _JOBCOMP_KEYS)]


def _separated_rows(lines: Iterable[str], header: Header) -> Rows:
    layout = _Layout(header)
    width, checked, fits = len(header.names), layout.checked, layout.fits
    begun: list[str] = []  # a row that a line break has interrupted
    begun_at = 0
    for number, cells in slurm_rows(lines, header):
        if begun:
            is_a_row = len(cells) >= width and layout.readings(cells, number)
            if is_a_row or number - begun_at > MAX_LINES_IN_ROW:
                raise layout.misfit(begun_at, begun)
            begun[-1] += "\n" + "".join(cells[:1])
            number, cells, begun = begun_at, begun + cells[1:], []
        elif len(cells) == width and (checked < 0 or fits(checked, cells[checked])):
            yield number, cells
            continue
        elif not "".join(cells).strip() or cells == header.names or layout.continues_last_column(cells):
            continue
        readings = layout.readings(cells, number)
        if len(readings) > 1:
            raise InputError(
                f"line {number} is ambiguous: a value holds the separator {header.separator!r}, "
                f"and there is more than one way to tell the columns apart; {ADVICE}"
            )
        if readings:
            yield number, readings[0]
        elif layout.free_text:
            begun, begun_at = cells, number
        else:
            raise layout.misfit(number, cells)
    if begun:
        raise layout.misfit(begun_at, begun)


def _fixed_width_rows(lines: Iterable[str], header: Header) -> Rows:
    """Cut rows where the ruler under the header says. Slurm measures in bytes, not characters."""
    body = enumerate(islice(lines, header.line_number, None), header.line_number + 1)
    ruler = next((line for _, line in body if line.strip()), "")
    spans = [match.span() for match in re.finditer("-+", ruler)]
    if ruler.strip("- ") or len(spans) != len(header.names):
        raise InputError(f"line {header.line_number}: no line of dashes gives the columns' widths; {ADVICE}")
    ends = [end for _, end in spans]
    for number, line in body:
        if not line.strip("- ") or line.split() == header.names:
            continue
        data = line.encode(errors="surrogateescape")
        cut_in_a_cell = len(data) <= spans[-1][0] and len(data.rstrip()) not in ends
        if cut_in_a_cell or data[ends[-1] :].strip() or any(data[end : end + 1].strip() for end in ends):
            raise InputError(f"line {number} does not line up with the header; {ADVICE}")
        yield number, [data[start:end].strip().decode(errors="surrogateescape") for start, end in spans]


class _Layout:
    def __init__(self, header: Header) -> None:
        self._keys, self._separator = header.keys, header.separator
        self.fits = lru_cache(10_000)(self._fits)
        self.free_text = [column for column, key in enumerate(self._keys) if key in FREE_TEXT]
        lists = [column for column, key in enumerate(self._keys) if key in LISTS or key.startswith("tres")]
        self._elastic = set(self.free_text + (lists if header.separator == "," else []))
        self._ends_in_text = next(key for key in reversed(self._keys) if key) in FREE_TEXT
        # Extra separators can make up for the cells that a line break moved to the next line.
        typed = [column for column, key in enumerate(self._keys) if key in PATTERNS]
        exposed = set(self._keys) & (FREE_TEXT - {"jobname"}) and self.free_text[0] < typed[-1]
        self.checked = typed[-1] if exposed else -1  # the column that shows it

    def continues_last_column(self, cells: list[str]) -> bool:
        """Say whether a line can only be more of the text in which the row before it ended."""
        if not self._ends_in_text or len(cells) >= len(self._keys):
            return False
        leading = cells[: self.free_text[0]]
        return len(cells) == 1 or not all(self.fits(column, cell) for column, cell in enumerate(leading))

    def readings(self, cells: list[str], number: int) -> list[list[str]]:
        """Return up to two ways to share out the cells among the columns."""
        width = len(self._keys)
        extra = len(cells) - width
        if extra > MAX_EXTRA_SEPARATORS:
            raise InputError(f"line {number} has over {MAX_EXTRA_SEPARATORS} separators too many; {ADVICE}")
        if extra < 0:
            return []
        if extra and not "".join(cells[width:]).strip() and all(map(self.fits, range(width), cells)):
            return [cells[:width]]
        # For each count of extra separators that the columns so far may hold: their used cells, and all.
        partial: dict[int, dict[tuple[str, ...], list[str]]] = {0: {(): []}}
        for column, key in enumerate(self._keys):
            extended: dict[int, dict[tuple[str, ...], list[str]]] = {}
            for before, starts in partial.items():
                for after in range(before, extra + 1) if column in self._elastic else (before,):
                    unread = key in FREE_TEXT and key not in HINTS
                    text = "" if unread else self._separator.join(cells[column + before : column + after + 1])
                    if len(extended.get(after, ())) < 2 and self.fits(column, text):
                        for start, read in islice(starts.items(), 2):
                            used = (*start, text if key in USED else "")
                            ways, whole = extended.setdefault(after, {}), [*read, text]
                            pairs = zip(whole, ways.get(used, whole), strict=True)
                            ways[used] = [one if one == other else "" for one, other in pairs]
            partial = extended
        return list(partial.get(extra, {}).values())

    def misfit(self, number: int, cells: list[str]) -> InputError:
        return InputError(
            f"line {number}: its {len(cells)} cells do not fit the {len(self._keys)} columns, "
            f"so it is cut short or damaged, or they are misnamed; mend or remove it, or {ADVICE}"
        )

    def _fits(self, column: int, text: str) -> bool:
        pattern = PATTERNS.get(self._keys[column])
        return not pattern or (len(text) < 1 << 16 and bool(re.fullmatch(f"(?i:{pattern})", text.strip())))
