"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 for unknown.

Width is the requested processors, else the allocated ones, and a missing limit is the run time. Times
are exact decimals. Memory, status, queue, partition and preceding job do not affect scheduling.
"""

import re
from collections.abc import Iterable
from typing import Any, Final

from msgspec import json
from msgspec.structs import replace

from xce.core.model.specs import MAX_SLOTS, HostSpec, JobSpec
from xce.errors import InputError
from xce.text.times import LATEST_NS
from xce.text.units import MAX_DURATION_NS, SECOND_NS
from xce.workloads.cells import decimal
from xce.workloads.workload import CUT_AT_LIMIT, MAX_ID, POOL, Workload, check_size, submission_order

FIELDS: Final = 18

_COMMENTS: Final = (";", "#")
# Final, so that the compiled loop does not look them up for each row.
_LATEST_NS: Final = LATEST_NS
_MAX_ID: Final = MAX_ID
_numbers_in: Final = json.Decoder(int | float).decode_lines  # takes any white space between them


def read_swf(blocks: Iterable[list[str]]) -> Workload:
    log = _Log()
    for lines in blocks:
        log.read(lines)
        check_size(len(log.jobs))
    return log.workload()


def _fields_of(line: str) -> list[Any]:
    """Return a row's numbers, or its words if a number is not as JSON spells them or may be inexact."""
    try:
        numbers = _numbers_in(line)
    except ValueError:
        return line.split()
    for at, number in enumerate(numbers):
        if not isinstance(number, int) and at not in (5, 6, 9):  # CPU time and memory are not read
            return line.split()
    return numbers


def _scaled(number: object, unit: int) -> int:
    return number * unit if isinstance(number, int) else decimal(str(number), unit)


class _Log:
    def __init__(self) -> None:
        self.jobs: list[JobSpec] = []
        self._run_ns: list[int] = []
        self._start_ns: list[int] = []
        self._header: dict[str, int] = {}
        self._skipped: dict[str, int] = {}
        self._names: dict[object, str] = {-1: "", "-1": ""}  # so that the jobs of a user share one string
        self._line_number = 0
        self._fields = -1  # as many as the first row has, since some logs add their own
        self._without_limit = 0
        self._over_limit = 0
        self._widest = 0
        self._last_id = 0
        self._last_submit_ns = 0
        self._in_order = True  # ids ascend from 1 or more, and submit times never fall

    def read(self, lines: list[str]) -> None:
        try:
            for line in lines:
                self._line_number += 1
                fields = _fields_of(line)
                if fields and isinstance(fields[0], str) and fields[0].startswith(_COMMENTS):
                    self._read_comment(line)
                elif fields:
                    if len(fields) != self._fields:
                        self._take_width(len(fields))
                    self._read_job(fields)
        except InputError as error:
            raise InputError(f"line {self._line_number}: {error}") from None

    def workload(self) -> Workload:
        slots = self._header.get("maxprocs") or self._header.get("maxnodes") or 0
        note = "The log has no MaxProcs or MaxNodes, so the machine is as wide as its widest job."
        assumed = {
            "no time limit: the run time is the limit": self._without_limit,
            CUT_AT_LIMIT: self._over_limit,
        }
        workload = Workload(
            jobs=self.jobs,
            run_ns=self._run_ns,
            real_start_ns=self._start_ns if max(self._start_ns, default=-1) >= 0 else None,
            skipped=self._skipped,
            assumptions={cause: count for cause, count in assumed.items() if count},
            hosts=(HostSpec(POOL, slots or self._widest),),
            cluster_note="" if slots else note,
            flat=True,
        )
        return workload if self._in_order else _put_in_order(workload)

    def _take_width(self, fields: int) -> None:
        if self._fields >= 0 or fields < FIELDS:
            expected = max(self._fields, FIELDS)
            raise InputError(f"{fields} fields where the log has {expected}; mend or remove the line")
        self._fields = fields

    def _read_comment(self, line: str) -> None:
        match = re.match(r"[\s;#]*(maxprocs|maxnodes)\s*:\s*(\d+(?:,\d{3})*)", line.lower())
        if match:
            size = decimal(match[2].replace(",", ""), 1)
            if size > MAX_SLOTS:
                raise InputError(f"the machine is over the limit of {MAX_SLOTS:,} slots")
            self._header.setdefault(match[1], size)

    def _read_job(self, fields: list[Any]) -> None:
        job_id = _scaled(fields[0], 1)
        submit_ns = _scaled(fields[1], SECOND_NS)
        wait_ns = _scaled(fields[2], SECOND_NS)
        run_ns = _scaled(fields[3], SECOND_NS)
        limit_ns = _scaled(fields[8], SECOND_NS)
        slots = _scaled(fields[7], 1)
        if slots <= 0:
            slots = _scaled(fields[4], 1)
        if run_ns <= 0 or submit_ns < 0 or slots <= 0 or slots > MAX_SLOTS:
            cause = _why_skipped(run_ns, submit_ns, slots)
            self._skipped[cause] = self._skipped.get(cause, 0) + 1
            return
        if limit_ns <= 0:
            limit_ns = run_ns
            self._without_limit += 1
        elif run_ns > limit_ns:
            self._over_limit += 1
        elif limit_ns > MAX_DURATION_NS:
            limit_ns = MAX_DURATION_NS
        if submit_ns > _LATEST_NS or wait_ns > MAX_DURATION_NS or run_ns > MAX_DURATION_NS:
            raise InputError("a time is decades too large; SWF times are in seconds")
        if slots > self._widest:
            self._widest = slots
        if job_id <= self._last_id or job_id > _MAX_ID or submit_ns < self._last_submit_ns:
            self._in_order = False
        self._last_id, self._last_submit_ns = job_id, submit_ns
        self.jobs.append(
            JobSpec(job_id, submit_ns, slots, limit_ns, self._name(fields[11]), "", self._name(fields[12]))
        )
        self._run_ns.append(run_ns)
        self._start_ns.append(submit_ns + wait_ns if wait_ns >= 0 else -1)

    def _name(self, number: object) -> str:
        known = self._names.get(number)
        if known is None:
            known = self._names[number] = str(number).encode(errors="backslashreplace").decode()
        return known


def _why_skipped(run_ns: int, submit_ns: int, slots: int) -> str:
    if run_ns <= 0:
        return "no run time"
    if submit_ns < 0:
        return "no submit time"
    return "no width" if slots <= 0 else "wider than the machine"


def _put_in_order(workload: Workload) -> Workload:
    workload = workload.subset(submission_order(workload.jobs))
    if workload.has_usable_ids():
        return workload
    jobs = [replace(job, id=row + 1) for row, job in enumerate(workload.jobs)]
    return replace(workload, jobs=jobs, labels=[str(job.id) for job in workload.jobs])
