"""XCE's own CSV workloads: a row is one `xce submit`, and its columns mean what the options mean.

Ids are kept when they are plain numbers. Otherwise jobs are numbered in order of submission, as a live
cluster would, and keep their names as labels.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from xce.arrays import Array, parse_array
from xce.config.hosts import MAX_GPUS
from xce.config.section import suggest
from xce.core.resreq import parse_resreq, with_rusage
from xce.core.specs import MAX_PRIORITY, MAX_SLOTS, HostSpec, JobSpec, JobState
from xce.errors import InputError
from xce.units import parse_size
from xce.workloads import cells
from xce.workloads.table import Header, column_key, quoted_rows
from xce.workloads.workload import CUT_AT_LIMIT, MAX_ID, POOL, Workload, check_size

REQUIRED = ("job_id", "submit", "runtime")

_NUMBER = re.compile(r"\s*([0-9]{1,18})(?:\.0+)?\s*")
_SUMS = ("total", "totals", "grand total")


class _Row(Struct, gc=False):
    line_number: int
    job_id: str = ""
    submit: int = -1
    runtime: int = 0
    slots: int = 1
    time_limit: int = 0
    user: str = ""
    queue: str = ""
    project: str = ""
    priority: int = 0
    resreq: str = ""
    mem: int = 0
    gpus: int = 0
    begin: int = 0
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    array: Array | None = None
    outcome: JobState = JobState.DONE
    start: int = -1


def _label(text: str) -> str:
    # A column of ids with gaps comes back from pandas or a spreadsheet as 7.0.
    return str(int(match[1])) if (match := _NUMBER.fullmatch(text)) else cells.name(text)


def _labels(text: str) -> tuple[str, ...]:
    return tuple(_label(part) for part in re.split(r"[\s,;:|]+", text) if part)


def _time_limit_ns(text: str) -> int:
    return 0 if text.lower() in ("inf", "infinite", "unlimited") else max(0, cells.duration_ns(text))


def _outcome(text: str) -> JobState:
    outcomes = {"done": JobState.DONE, "completed": JobState.DONE, "failed": JobState.FAILED}
    if (word := text.strip().lower()) not in outcomes:
        raise InputError(f"{word[:40]!r} is not an outcome; write done or failed")
    return outcomes[word]


_TEXT_COLUMNS: dict[str, Callable[[str], Any]] = {
    "job_id": _label,
    "user": cells.name,
    "queue": cells.name,
    "project": cells.name,
}
COLUMNS: dict[str, Callable[[str], Any]] = _TEXT_COLUMNS | {
    "submit": cells.moment_ns,
    "runtime": cells.duration_ns,
    "slots": lambda text: cells.integer(text, 1, MAX_SLOTS),
    "time_limit": _time_limit_ns,
    "priority": lambda text: cells.integer(text, -MAX_PRIORITY, MAX_PRIORITY),
    "resreq": lambda text: text.replace("\N{NO-BREAK SPACE}", " "),
    "mem": parse_size,
    "gpus": lambda text: cells.integer(text, 0, MAX_GPUS),
    "begin": cells.moment_ns,
    "after": _labels,
    "after_any": _labels,
    "array": parse_array,
    "outcome": _outcome,
    "start": cells.moment_ns,
}
COLUMN_OF_KEY = {column_key(column): column for column in COLUMNS}


def read_csv(lines: Iterable[str], header: Header) -> Workload:
    assumptions = Counter(_check_columns(header))
    rows = _read_rows(lines, header, assumptions)
    skipped = sum(_size(row) for row in rows if row.runtime <= 0)
    ids, labelled = _assign_ids(rows)
    resreqs = cells.Memo(_full_resreq)
    jobs: list[JobSpec] = []
    origins: list[_Row] = []
    labels: list[str] = []
    for row in rows:
        if row.runtime <= 0:
            continue
        try:
            job = JobSpec(
                ids[row.job_id], row.submit, row.slots, row.time_limit, row.user, row.queue, row.project,
                row.priority, resreqs[row.resreq, row.mem, row.gpus], row.begin,
            )  # fmt: skip
            if row.after or row.after_any:
                job = _with_parents(job, row, ids, assumptions)
        except InputError as error:
            raise InputError(f"line {row.line_number}: {error}") from None
        if 0 < row.time_limit < row.runtime:
            assumptions[CUT_AT_LIMIT] += _size(row)
        if row.array:
            tasks = _task_labels(row)
            jobs += [
                replace(job, id=ids[task], array_id=job.id, throttle=row.array.throttle) for task in tasks
            ]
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
        outcomes={
            job.id: row.outcome
            for job, row in zip(jobs, origins, strict=True)
            if row.outcome != JobState.DONE
        },
        skipped={"no run time": skipped} if skipped else {},
        assumptions=dict(assumptions),
        hosts=(HostSpec(POOL, widest),),
        cluster_note=f"The machine is one pool of {widest} slots, the widest job: give --slots or --cluster.",
    )


def _check_columns(header: Header) -> dict[str, int]:
    """Refuse a header that lacks or repeats a column, and return a note for each one that is not used."""
    present = [COLUMN_OF_KEY[key] for key in header.keys if key in COLUMN_OF_KEY]
    if missing := [column for column in REQUIRED if column not in present]:
        raise InputError(
            f"line {header.line_number}: no column named {' or '.join(missing)}; "
            "a CSV workload needs job_id, submit and runtime"
        )
    if repeated := [column for column, count in Counter(present).items() if count > 1]:
        raise InputError(f"line {header.line_number}: two columns are named {repeated[0]}; remove one")
    notes = {}
    for name, key in zip(header.names, header.keys, strict=True):
        if key and key not in COLUMN_OF_KEY:
            hint = suggest(name, [column for column in COLUMNS if column not in present])
            notes[f"the column {name[:40]!r} is not used" + (f"; {hint}" if hint.endswith("?") else "")] = 0
    return notes


def _read_rows(lines: Iterable[str], header: Header, assumptions: Counter[str]) -> list[_Row]:
    doubts = cells.Doubts(header.separator)
    readers = [
        (position, COLUMN_OF_KEY[key], _cell_reader(COLUMN_OF_KEY[key], doubts))
        for position, key in enumerate(header.keys)
        if key in COLUMN_OF_KEY
    ]
    width = len(header.names)
    least = 1 + max(position for position, column, _ in readers if column in REQUIRED)
    rows = []
    tasks = 0
    for number, texts in quoted_rows(lines, header):
        if (
            not "".join(texts).strip()
            or texts == header.names
            or (texts[0].startswith("#") and len(texts) != width)
        ):
            continue
        if len(texts) < least or "".join(texts[width:]).strip():
            raise InputError(
                f"line {number}: {len(texts)} cells under a header of {width}; "
                f"mend or remove the line, and put quotes around a cell that holds {header.separator!r}"
            )
        if len(texts) < width and "".join(header.names[len(texts) :]):
            assumptions["the row has fewer cells than the header: the rest are taken as empty"] += 1
        texts += [""] * (width - len(texts))
        row = _Row(number)
        for position, column, values in readers:
            try:
                if (value := values[texts[position]]) is not None:
                    setattr(row, column, value)
            except InputError as error:
                raise InputError(f"line {number}, {column}: {error}") from None
        if row.job_id.lower() in _SUMS:
            raise InputError(f"line {number} looks like a row of totals; remove it, or rename the job")
        if not row.job_id or row.submit < 0:
            raise InputError(f"line {number}: every job needs a job_id and a submit time")
        rows.append(row)
        tasks += _size(row) - 1
        check_size(len(rows) + tasks, tasks)
    doubts.check()
    return rows


def _cell_reader(column: str, doubts: cells.Doubts) -> cells.Memo[str, Any]:
    parse = COLUMNS[column]
    if column in _TEXT_COLUMNS:
        return cells.Memo(parse)

    def read(text: str) -> Any:
        if (plain := text.strip()).lower() in cells.MISSING:
            return None
        doubts.see(plain, is_moment=column == "submit")
        return parse(plain)

    return cells.Memo(read)


def _size(row: _Row) -> int:
    return len(row.array.indices) if row.array else 1


def _task_labels(row: _Row) -> list[str]:
    return [f"{row.job_id}_{index}" for index in row.array.indices] if row.array else []


def _assign_ids(rows: list[_Row]) -> tuple[dict[str, int], bool]:
    """Sort the rows. Return the id of each job, array and task (0 if skipped), and whether any is new."""
    numeric = all(row.job_id.isascii() and row.job_id.isdigit() for row in rows)
    rows.sort(key=lambda row: (row.submit, int(row.job_id) if numeric else 0))
    keep = numeric and all(0 < int(row.job_id) <= MAX_ID and not row.array for row in rows)
    ids: dict[str, int] = {}
    for row in rows:
        for label in (row.job_id, *_task_labels(row)):
            if label in ids:
                raise InputError(
                    f"line {row.line_number}: another job is called {label!r}; give each its own job_id"
                )
            ids[label] = 0 if row.runtime <= 0 else int(label) if keep else len(ids) + 1
    return ids, not keep


def _with_parents(job: JobSpec, row: _Row, ids: dict[str, int], assumptions: Counter[str]) -> JobSpec:
    for label in row.after + row.after_any:
        if label == row.job_id or label not in ids:
            raise InputError(f"the job waits for {label!r}, which is no other job of this file")
    if not all(ids[label] for label in row.after + row.after_any):
        assumptions["depends on a job that is skipped: does not wait for it"] += _size(row)
    after, after_any = (
        tuple(ids[label] for label in labels if ids[label]) for labels in (row.after, row.after_any)
    )
    return replace(job, after=after, after_any=after_any)


def _full_resreq(request: tuple[str, int, int]) -> str:
    text = with_rusage(*request)
    parse_resreq(text)
    return text
