"""XCE's own CSV workloads: a row is one `xce submit`, and its columns mean what the options mean.

Ids are kept when they are plain numbers. Otherwise jobs are numbered in order of submission, as a live
cluster would, and keep their names as labels.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice, repeat
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from xce.core.model.specs import HostSpec, JobSpec, JobState, blank_spec
from xce.core.resreq import parse_resreq
from xce.errors import InputError
from xce.options import OPTIONS, Array, make_request, parse_array
from xce.text.units import SECOND_NS, parse_size
from xce.text.wording import blaming, did_you_mean
from xce.workloads import cells
from xce.workloads.source import Header, Rows, column_key, quoted_rows
from xce.workloads.workload import CUT_AT_LIMIT, MAX_ID, PARENT_SKIPPED, PARENTS, POOL, Workload, check_size

REQUIRED = ("job_id", "submit", "runtime")

_NUMBER = re.compile(r"\s*([0-9]{1,18})(?:\.0+)?\s*")
_SUMS = ("total", "totals", "grand total")
_LEFT_OUT = ("time", "begin", "hold", "rerunnable")  # options; the first two have fields of a `_Row`
_BATCH_ROWS = 2048
_MOMENTS = ("submit", "begin", "start")
_SECONDS = (*_MOMENTS, "runtime", "time_limit")


class _Row(Struct, gc=False):
    line_number: int = 0
    options: tuple[Any, ...] = ()  # one for each of `_OPTIONS`, or None
    job_id: str = ""
    submit: int = -1
    runtime: int = 0
    time_limit: int = 0  # this and the next seldom repeat, so they are not among `options`
    begin: int = 0
    user: str = ""
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    after_fail: tuple[str, ...] = ()
    array: Array | None = None
    outcome: JobState | None = None  # unless it is done
    start: int = -1


def _label(text: str) -> str:
    # A column of ids with gaps comes back from pandas or a spreadsheet as 7.0.
    return str(int(match[1])) if (match := _NUMBER.fullmatch(text)) else cells.name(text)


def _labels(text: str) -> tuple[str, ...]:
    return tuple(_label(part) for part in re.split(r"[\s,;:|]+", text) if part)


def _time_limit_ns(text: str) -> int:
    return 0 if text.lower() in ("inf", "infinite", "unlimited") else max(0, cells.duration_ns(text))


def _outcome(text: str) -> JobState | None:
    outcomes = {"done": None, "completed": None, "failed": JobState.FAILED}
    if (word := text.strip().lower()) not in outcomes:
        raise InputError(f"{word[:40]!r} is not an outcome; write done or failed")
    return outcomes[word]


def _flag(text: str) -> bool:
    if text.lower() not in ("1", "yes", "true", "0", "no", "false"):
        raise InputError(f"{text[:40]!r} is neither yes nor no")
    return text.lower() in ("1", "yes", "true")


def _reader(kind: range | str) -> Callable[[str], Any]:
    return partial(cells.integer, least=kind[0], most=kind[-1]) if isinstance(kind, range) else _KINDS[kind]


_KINDS: dict[str, Callable[[str], Any]] = {
    "name": cells.name,
    "text": lambda text: text.replace("\N{NO-BREAK SPACE}", " "),
    "size": parse_size,
    "flag": _flag,
}
_OPTIONS = {one.name: one for one in OPTIONS if one.name not in _LEFT_OUT}
COLUMNS: dict[str, Callable[[str], Any]] = {name: _reader(one.kind) for name, one in _OPTIONS.items()} | {
    "job_id": _label,
    "user": cells.name,
    **dict.fromkeys(_MOMENTS, cells.moment_ns),
    "runtime": cells.duration_ns,
    "time_limit": _time_limit_ns,
    **dict.fromkeys(PARENTS, _labels),
    "array": parse_array,
    "outcome": _outcome,
}
COLUMN_OF_KEY = {column_key(column): column for column in COLUMNS}
_DEFAULTS = dict(islice(asdict(_Row()).items(), 2, None))


def read_csv(lines: Iterable[str], header: Header) -> Workload:
    assumptions = Counter(_check_columns(header))
    rows = _read_rows(lines, header, assumptions)
    skipped = sum(_size(row) for row in rows if row.runtime <= 0)
    ids, labelled = _assign_ids(rows)
    blanks = cells.memo(_blank_spec)
    jobs: list[JobSpec] = []
    origins: list[_Row] = []
    labels: list[str] = []
    for row in rows:
        if row.runtime <= 0:
            continue
        try:
            job = replace(
                blanks(row.options), id=ids[row.job_id], submit_ns=row.submit, user=row.user,
                limit_ns=row.time_limit, begin_ns=row.begin,
            )  # fmt: skip
            if row.after or row.after_any or row.after_fail:
                job = _with_parents(job, row, ids, assumptions)
        except InputError as error:
            raise InputError(f"line {row.line_number}: {error}") from None
        if 0 < job.limit_ns < row.runtime:
            assumptions[CUT_AT_LIMIT] += _size(row)
        if row.array:
            tasks, throttle = _task_labels(row), row.array.throttle
            jobs += [replace(job, id=ids[task], array_id=job.id, throttle=throttle) for task in tasks]
            origins += [row] * len(tasks)
            labels += tasks
        else:
            jobs.append(job)
            origins.append(row)
            labels.append(row.job_id)
    widest = max((job.slots for job in jobs), default=1)
    return Workload(
        jobs=jobs,
        run_ns=[row.runtime for row in origins],
        labels=labels if labelled else None,
        real_start_ns=[row.start for row in origins] if any(row.start >= 0 for row in origins) else None,
        outcomes={job.id: row.outcome for job, row in zip(jobs, origins, strict=True) if row.outcome},
        skipped={"no run time": skipped} if skipped else {},
        assumptions=dict(assumptions),
        hosts=(HostSpec(POOL, widest),),
        cluster_note=f"The machine is one pool of {widest} slots, the widest job: give --slots or --cluster.",
    )


def _check_columns(header: Header) -> dict[str, int]:
    """Refuse a header that lacks or repeats a column, and return a note for each one that is not used."""
    present = [COLUMN_OF_KEY[key] for key in header.keys if key in COLUMN_OF_KEY]
    if missing := [column for column in REQUIRED if column not in present]:
        needs = "a CSV workload needs job_id, submit and runtime"
        raise InputError(f"line {header.line_number}: no column named {' or '.join(missing)}; {needs}")
    if repeated := [column for column, count in Counter(present).items() if count > 1]:
        raise InputError(f"line {header.line_number}: two columns are named {repeated[0]}; remove one")
    notes = {}
    for name, key in zip(header.names, header.keys, strict=True):
        if key and key not in COLUMN_OF_KEY:
            hint = did_you_mean(name, [column for column in COLUMNS if column not in present])
            notes[f"the column {name[:40]!r} is not used" + (f"; {hint}" if hint else "")] = 0
    return notes


def _read_rows(lines: Iterable[str], header: Header, assumptions: Counter[str]) -> list[_Row]:
    """Read a batch of rows at a time, column by column, which is several times as fast as cell by cell."""
    doubts = cells.Doubts(header.separator)
    places = {COLUMN_OF_KEY[key]: at for at, key in enumerate(header.keys) if key in COLUMN_OF_KEY}
    columns = {name: _Column(name, doubts) for name in places}
    least = 1 + max(places[name] for name in REQUIRED)
    numbered = _full_rows(lines, header, least, assumptions)
    rows: list[_Row] = []
    tasks = 0
    while batch := list(islice(numbered, _BATCH_ROWS)):
        numbers, records = zip(*batch, strict=True)
        texts = list(zip(*records, strict=False))
        values = {name: columns[name].read(texts[at], numbers) for name, at in places.items()}
        if None in values.get("slots", ()):
            vague = (text for text in map(str.strip, texts[places["slots"]]) if text.lower() in cells.MISSING)
            assumptions.update(f"slots is {text!r}, which is no number: taken as 1" for text in vague if text)
        options = zip(*(values.get(name) or repeat(None) for name in _OPTIONS), strict=False)
        fields = (values.get(name) or repeat(default) for name, default in _DEFAULTS.items())
        for row in map(_Row, numbers, options, *fields):
            if row.job_id.lower() in _SUMS:
                raise InputError(f"line {row.line_number} looks like a row of totals; remove or rename it")
            if not row.job_id or row.submit < 0:
                raise InputError(f"line {row.line_number}: every job needs a job_id and a submit time")
            rows.append(row)
        tasks += sum(len(array.indices) - 1 for array in values.get("array", ()) if array)
        check_size(len(rows) + tasks, tasks)
    doubts.check()
    return rows


def _full_rows(lines: Iterable[str], header: Header, least: int, assumptions: Counter[str]) -> Rows:
    """Yield the rows that describe a job, each with a cell for every column."""
    width = len(header.names)
    for number, texts in quoted_rows(lines, header):
        if not "".join(texts).strip() or texts == header.names:
            continue
        if len(texts) != width:
            if texts[0].startswith("#"):
                continue
            if len(texts) < least or "".join(texts[width:]).strip():
                raise InputError(
                    f"line {number}: {len(texts)} cells under a header of {width}; "
                    f"mend or remove the line, and put quotes around a cell that holds {header.separator!r}"
                )
            if "".join(header.names[len(texts) :]):
                assumptions["the row has fewer cells than the header: the rest are taken as empty"] += 1
            texts += [""] * (width - len(texts))
        yield number, texts


class _Column:
    def __init__(self, name: str, doubts: cells.Doubts) -> None:
        self._name, self._doubts = name, doubts
        self._value: Callable[[str], Any] = cells.memo(self._parse)
        if name in _MOMENTS:
            self._value = cells.by_the_hour(self._value)

    def read(self, texts: Sequence[str], numbers: Sequence[int]) -> list[Any]:
        try:
            return self._whole_numbers(texts) or list(map(self._value, texts))
        except InputError:
            for number, text in zip(numbers, texts, strict=True):
                with blaming(f"line {number}, {self._name}"):
                    self._value(text)
            raise

    def _whole_numbers(self, texts: Sequence[str]) -> list[Any]:
        """Convert ids or seconds at once if all are plain digits. The extremes are checked for the rest."""
        digits = "".join(texts) if self._name == "job_id" or self._name in _SECONDS else ""
        if not (digits.isascii() and digits.isdigit() and all(texts) and max(map(len, texts)) <= 18):
            return []
        values = list(map(int, texts))
        for extreme in (min(values), max(values)):
            self._value(str(extreme))
        return list(map(str, values)) if self._name == "job_id" else [value * SECOND_NS for value in values]

    def _parse(self, text: str) -> Any:
        if COLUMNS[self._name] in (_label, cells.name):
            return COLUMNS[self._name](text)
        if (plain := text.strip()).lower() in cells.MISSING:
            return _DEFAULTS.get(self._name)
        self._doubts.see(plain, is_moment=self._name == "submit")
        return COLUMNS[self._name](plain)


def _size(row: _Row) -> int:
    return len(row.array.indices) if row.array else 1


def _task_labels(row: _Row) -> list[str]:
    return [f"{row.job_id}_{index}" for index in row.array.indices] if row.array else []


def _assign_ids(rows: list[_Row]) -> tuple[dict[str, int], bool]:
    """Sort the rows. Return the id of each job, array and task (0 if skipped), and whether any is new."""
    digits = "".join(row.job_id for row in rows)
    if numeric := digits.isascii() and digits.isdigit():
        rows.sort(key=lambda row: int(row.job_id))
    keep = numeric and int(rows[0].job_id) > 0 and int(rows[-1].job_id) <= MAX_ID
    keep = keep and not any(row.array for row in rows)
    rows.sort(key=attrgetter("submit"))
    ids: dict[str, int] = {}
    for row in rows:
        for label in (row.job_id, *_task_labels(row)) if row.array else (row.job_id,):
            if label in ids:
                raise InputError(f"line {row.line_number}: another job is called {label!r}; rename one")
            ids[label] = 0 if row.runtime <= 0 else int(label) if keep else len(ids) + 1
    return ids, not keep


def _with_parents(job: JobSpec, row: _Row, ids: dict[str, int], assumptions: Counter[str]) -> JobSpec:
    labels = row.after + row.after_any + row.after_fail
    for label in labels:
        if label == row.job_id or label not in ids:
            raise InputError(f"the job waits for {label!r}, which is no other job of this file")
    if not all(ids[label] for label in labels):
        assumptions[PARENT_SKIPPED] += _size(row)
    return replace(job, **{kind: tuple(filter(None, map(ids.get, getattr(row, kind)))) for kind in PARENTS})


def _blank_spec(values: tuple[Any, ...]) -> JobSpec:
    pairs = zip(_OPTIONS.values(), values, strict=True)
    request = make_request(**{option.field: value for option, value in pairs if value is not None})
    parse_resreq(request.resreq)
    return blank_spec(request)
