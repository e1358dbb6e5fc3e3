"""The rows of a Slurm history as records: one for each run of a job or task, or for a wait that had none.

A record's run time is Elapsed, which suspensions and changes of the clock do not distort. Steps are not jobs.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from sys import intern

from msgspec.structs import replace

from xce.errors import InputError
from xce.options import Array, parse_array
from xce.slurm import values
from xce.slurm.columns import ADVICE
from xce.slurm.jobs import Owner, Records, Run
from xce.slurm.requests import job_size
from xce.slurm.submitline import NO_OPTIONS, scheduling_options
from xce.text.units import HOUR_NS, SECOND_NS
from xce.workloads import cells
from xce.workloads.source import JOB_IDS, Rows, column_key
from xce.workloads.workload import check_size

_WHY_NEVER_RAN = {"PENDING": "still pending", "CANCELLED": "cancelled before it started"}
_NO_NODE = frozenset(["None assigned", "(null)"])
# The columns that are read together. Of `a|b`, the first that the file has.
_OWN = (
    *("jobidraw", "state", "submit", "eligible", "start", "end", "elapsedraw|elapsed"),
    *("timelimit|timelimitraw", "nodelist", "submitline"),
)
_OWNER = ("user|uid", "partition", "account", "qos", "reservation", "cluster")
_SIZE = (
    *("nnodes|allocnodes", "reqnodes", "alloccpus|ncpus", "reqcpus", "reqmem"),
    *("alloctres", "reqtres", "allocgres", "reqgres", "constraints"),
)
_ENERGY = re.compile(r"energy=\d+,?")
_LABEL = re.compile(r"\s*([0-9]{1,15})(?:_[0-9]+|\+[0-9]+|_\[(.*))?\+?\s*")


class History:
    def __init__(self, keys: list[str], row_noun: str = "line") -> None:
        def column(*choices: str) -> int:
            """Return where the first of these columns is. Each row gets an empty last cell, for none."""
            return next((keys.index(key) for key in choices if key in keys), -1)

        def cells_of(columns: tuple[str, ...]) -> Callable[[list[str]], tuple[str, ...]]:
            return itemgetter(*(column(*choices.split("|")) for choices in columns))

        self._keys = set(keys)
        self._row_noun = row_noun
        self._label_column, self._tres_column = column("jobid", "jobidraw"), column("alloctres")
        self._suspended_column = column("suspended")
        self._cells, self._owner_cells, self._size_cells = map(cells_of, (_OWN, _OWNER, _SIZE))
        self._has_start = "start" in keys
        self._counts_nodes = column("nnodes", "allocnodes") >= 0

        # Most cells repeat, so each text is read once.
        self._moments = cells.by_the_hour(values.moment_ns)
        self._elapsed = cache(cells.by_the_hour(lambda text: values.duration_ns(text, SECOND_NS)))
        self._limits, self._states = cache(values.duration_ns), cache(_state)
        self._owners, self._sizes, self._arrays = cache(self._owner), cache(job_size), cache(self._array)
        self._node_counts = cache(lambda nodes: str(len(values.host_names(nodes)) or ""))

        self._records = Records([], Counter(), Counter(), {}, self._has_start)
        self._assumed = self._records.assumed
        self._tasks_read = self._tasks_kept = 0  # of those that are written as ranges
        self._clusters: set[str] = set()

    def read(self, rows: Rows) -> Records:
        step = ""
        for number, row in rows:
            label = row[self._label_column]
            if "." in label and "[" not in label:
                step = label
                continue
            row.append("")
            try:
                self._read_row(label, row)
            except InputError as error:
                if "".join(row).strip() and column_key(label) not in JOB_IDS:
                    raise InputError(f"{self._row_noun} {number}: {error}; mend it, or {ADVICE}") from None
        if step and not (self._records.runs or self._records.skipped):
            raise InputError(
                f"every JobID has a point, as {step[:40]!r} has, so these are steps and no jobs. "
                f"If a spreadsheet added it, remove it; or {ADVICE}"
            )
        if not {"alloctres", "reqtres", "allocgres", "reqgres"} & self._keys:
            self._assumed["there is no AllocTRES column: no job has GPUs"] = 0
        if len(self._clusters - {""}) > 1:
            self._assumed["the jobs of several clusters are simulated as one; choose one with sacct -M"] = 0
        del self._owners, self._arrays  # they refer to `self`, so every run would outlive the loading
        return self._records

    def _read_row(self, label: str, row: list[str]) -> None:
        raw_id, state, submit, eligible, start, end, elapsed, limit, nodes, line = self._cells(row)
        label = label.strip()
        tasks: tuple[int, ...] = ()
        if label.isdecimal() and len(label) < 16:
            job_id = int(label)
        else:
            if label.endswith("+") and self._is_cut_step(raw_id, row):
                return
            job_id, tasks = self._parse_label(label)
        if raw_id != label and raw_id.strip().isdecimal() and len(raw_id) < 16:
            job_id = int(raw_id)
        state, run_ns, moment_ns = self._states(state), self._elapsed(elapsed), self._moments
        submit_ns, start_ns, end_ns = moment_ns(submit), moment_ns(start), moment_ns(end)
        eligible_ns = submit_ns if eligible == submit else moment_ns(eligible)
        if submit_ns < 0:
            submit_ns = eligible_ns
        ran = (start_ns >= 0 or not self._has_start) and state != "PENDING"
        if ran and (run_ns or self._ran(state, nodes, end, start, row)):
            if not elapsed or elapsed.endswith("+"):
                run_ns = self._run_between(start_ns, end_ns, row) if end_ns >= 0 else run_ns
                if end_ns < 0 and not run_ns:
                    self._records.skipped["no end or elapsed time"] += len(tasks) or 1
                    return
            if submit_ns < 0:
                raise InputError("the job ran, but has no submit time")
        else:
            start_ns = run_ns = -1
        options = scheduling_options(line) if line else NO_OPTIONS
        size = self._sizes(self._size_texts(row, nodes), options.of_size)
        if run_ns < 0 and not (size.slots and self._waited(state, submit_ns, eligible_ns, end_ns)):
            self._records.skipped[_WHY_NEVER_RAN.get(state, "never started")] += len(tasks) or 1
            return
        if not size.slots:
            raise InputError("the job ran, but the row does not say on how many CPUs")
        owner, limit_ns, runs = self._owners(self._owner_cells(row)), self._limits(limit), self._records.runs
        run = Run(
            label, job_id, state, submit_ns, eligible_ns, start_ns, end_ns, run_ns, limit_ns, owner, size,
            intern(nodes), options,
        )  # fmt: skip
        if tasks:
            self._tasks_kept += len(tasks)
            check_size(len(runs), self._tasks_kept)
            runs += (replace(run, label=f"{label.partition('_')[0]}_{task}") for task in tasks)
        else:
            runs.append(run)
        if ":" in submit:
            self._records.local_times = True
        check_size(len(runs))

    def _waited(self, state: str, submit_ns: int, eligible_ns: int, end_ns: int) -> bool:
        """Say whether a job that never ran was ever in the way of others."""
        since_ns = eligible_ns if "eligible" in self._keys else submit_ns
        return since_ns >= 0 and (state == "PENDING" or end_ns > since_ns)

    def _size_texts(self, row: list[str], nodes: str) -> tuple[str, ...]:
        if "energy=" in row[self._tres_column]:  # it would make each job's size a new one to parse
            row[self._tres_column] = _ENERGY.sub("", row[self._tres_column])
        texts = self._size_cells(row)
        return texts if self._counts_nodes else (self._node_counts(nodes), *texts[1:])

    def _is_cut_step(self, raw_id: str, row: list[str]) -> bool:
        """Say whether an id that was cut short is a step's. Steps have no user and no partition."""
        if "." in raw_id:
            return True
        if not {"user", "partition"} & self._keys:
            raise InputError("the JobID is cut short, so this may be a job or a step")
        return not any(self._owner_cells(row)[:2])

    def _parse_label(self, label: str) -> tuple[int, tuple[int, ...]]:
        """Return the number in a JobID, and its tasks if it is like `9_[1-3%2]`."""
        match = _LABEL.fullmatch(label)
        if not match:
            raise InputError(f"{label[:40]!r} is not a JobID")
        if match[2] is None:
            return int(match[1]), ()
        array = self._arrays(match[2])
        if array.throttle:
            self._records.throttles[match[1]] = array.throttle
        return int(match[1]), array.indices

    def _array(self, ranges: str) -> Array:
        if "..." in ranges or not ranges.endswith("]"):
            self._assumed["an array's list of waiting tasks is cut short: only those shown are counted"] = 0
            ranges = re.sub(r"(?:^|[-,:%])\d*(?:\+|\.\.\..*)?$", "", ranges) or "0"
        array = parse_array(ranges)
        self._tasks_read += len(array.indices)
        check_size(self._tasks_read)
        return array

    def _ran(self, state: str, nodes: str, end: str, start: str, row: list[str]) -> bool:
        """Say whether a job of no length ran. Older Slurm gives a start to one cancelled in the queue."""
        if nodes.strip():
            return nodes.strip() not in _NO_NODE
        if self._tres_column >= 0 and start == end:
            return bool(row[self._tres_column].strip())
        return state != "CANCELLED" or (self._has_start and start != end)

    def _run_between(self, start_ns: int, end_ns: int, row: list[str]) -> int:
        if start_ns < 0 or end_ns <= start_ns - HOUR_NS:
            raise InputError("the job ends before it starts, and there is no Elapsed column")
        if end_ns < start_ns:
            self._assumed["ended before it started: the clocks are taken to have gone back an hour"] += 1
            end_ns += HOUR_NS
        return max(0, end_ns - start_ns - self._elapsed(row[self._suspended_column]))

    def _owner(self, texts: tuple[str, ...]) -> Owner:
        *names, cluster = map(cells.name, texts)
        self._clusters.add(cluster)
        if any(name.endswith("+") for name in names[:3]):
            self._assumed["some names are cut short, so two may be taken for one (sacct -P cuts nothing)"] = 0
        return Owner(*names)


def _state(text: str) -> str:
    """Return `CANCELLED` for `CANCELLED by 1000` and `CANCELLED+`."""
    return text.strip().upper().partition(" ")[0].rstrip("+")
