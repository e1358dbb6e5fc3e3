"""From the records of a history to its jobs.

A job arrives at its first submission and runs for as long as its last run did: the runs that were cut short
are the simulation's to make. It waits for its parents, or for its array's throttle, where the history names
them, and otherwise until it really became eligible. One that never ran waits for as long as it really did.
"""

import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from xce.core.model.events import JobStateChange
from xce.core.model.specs import MAX_PRIORITY, MAX_QUEUES, JobSpec, JobState
from xce.slurm.requests import Size
from xce.slurm.submitline import Options
from xce.text.units import HOUR_NS, SECOND_NS
from xce.workloads.workload import LostRun, Workload, are_usable_ids

REQUEUE_DELAY_NS = 121 * SECOND_NS  # Slurm waits until the job's credential has expired, which takes 120 s

_OUTCOMES = {
    "TIMEOUT": JobState.TIMEOUT,
    "CANCELLED": JobState.CANCELLED,
    "NODE_FAIL": JobState.LOST,
    **dict.fromkeys(["COMPLETED", "RUNNING", "SUSPENDED", "RESIZING", "COMPLETING", ""], JobState.DONE),
}
_INTERRUPTED = ("REQUEUED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "RESIZING")
_DEPENDENCIES = {"afterok": "after", "afterany": "after_any", "afternotok": "after_fail"}
_BOOKKEEPING_NS = 5 * SECOND_NS  # by which the times that Slurm notes of one moment may differ


class Owner(Struct, frozen=True, gc=False):
    user: str
    queue: str
    project: str
    qos: str
    reservation: str


class Run(Struct, gc=False):
    label: str
    id: int
    state: str
    submit_ns: int
    eligible_ns: int  # this and the next three are -1 where there is none
    start_ns: int
    end_ns: int
    run_ns: int
    limit_ns: int
    owner: Owner
    size: Size
    nodes: str
    options: Options
    earlier: "Run | None" = None  # the job's run before this one, which was cut short


class Records(Struct, dict=True):
    runs: list[Run]
    skipped: Counter[str]
    assumed: Counter[str]
    throttles: dict[str, int]  # by the array's id
    has_start: bool
    local_times: bool = False  # they are dates with no zone

    @cached_property
    def last_ns(self) -> int:
        """The latest moment that the history tells of."""
        return max(max(run.submit_ns, run.start_ns + run.run_ns, run.end_ns) for run in self.runs)


def make_workload(records: Records) -> Workload:
    runs, assumed = _one_for_each_job(records), records.assumed
    if all(run.run_ns < 0 for run in runs):
        return Workload([], [], skipped=dict(records.skipped + Counter({"never started": len(runs)})))
    _number(runs)
    workload = Workload(
        jobs=[
            JobSpec(
                run.id, run.submit_ns, run.size.slots, run.limit_ns, run.owner.user, run.owner.queue,
                run.owner.project, resreq=run.size.resreq, qos=run.owner.qos,
            )
            for run in runs
        ],
        run_ns=[run.run_ns or SECOND_NS for run in runs],
        labels=[run.label for run in runs],
        requests=[run.size.needs for run in runs],
        nodes=[run.nodes for run in runs],
        lost_runs={run.id: _lost_runs(run) for run in runs if run.earlier},
        rerunnable={run.id for run in runs},
        requeue_delay_ns=REQUEUE_DELAY_NS,
    )  # fmt: skip
    if records.has_start:
        starts_ns = (-1 if run.start_ns < 0 else max(run.start_ns, run.submit_ns) for run in runs)
        workload.real_start_ns = list(starts_ns)
    _add_ends(workload, runs, records)
    _Links(workload, runs, records).add()
    workload.skipped, workload.assumptions = dict(records.skipped), dict(assumed)
    return workload


def _one_for_each_job(records: Records) -> list[Run]:
    counts = Counter(map(attrgetter("label"), records.runs))
    if len(counts) == len(records.runs):
        return records.runs
    kept: list[Run] = []
    repeated: defaultdict[str, list[Run]] = defaultdict(list)
    for run in records.runs:
        (kept if counts[run.label] == 1 or run.label.endswith("+") else repeated[run.label]).append(run)
    for runs in repeated.values():
        distinct = _distinct(runs)
        if len(distinct) < len(runs):
            records.skipped["listed twice"] += len(runs) - len(distinct)
        kept += _joined(distinct, records.assumed)
    return kept


def _distinct(runs: list[Run]) -> list[Run]:
    """Return one label's runs in order. Of one that overlapping dumps list twice, the later view is kept."""
    latest = {(run.submit_ns, run.start_ns): run for run in sorted(runs, key=attrgetter("run_ns", "end_ns"))}
    started = {run.submit_ns for run in runs if run.run_ns >= 0 and run.state not in _INTERRUPTED}
    distinct = (run for run in latest.values() if run.run_ns >= 0 or run.submit_ns not in started)
    return sorted(distinct, key=lambda run: (run.submit_ns, run.run_ns < 0, run.start_ns))


def _joined(runs: list[Run], assumed: Counter[str]) -> list[Run]:
    """Return the jobs of one label. Slurm uses an id again in time, so there may be several."""
    jobs = runs[:1]
    requeued = set()
    for run in runs[1:]:
        job = jobs[-1]
        ended_ns = max(job.end_ns, max(job.start_ns, job.submit_ns) + job.run_ns)
        if job.state not in _INTERRUPTED or run.submit_ns > ended_ns + 2 * HOUR_NS:
            jobs.append(run)
        elif job.state == "RESIZING":
            run_ns = job.run_ns + max(run.run_ns, 0)
            jobs[-1] = replace(job, state=run.state, end_ns=run.end_ns, run_ns=run_ns)
            assumed["was resized: keeps its first size"] += 1
        else:
            jobs[-1] = replace(run, submit_ns=job.submit_ns, eligible_ns=job.eligible_ns, earlier=job)
            requeued.add(len(jobs))
    if requeued:
        assumed["was preempted or requeued: one job, as long as its last run"] += len(requeued)
    return jobs


def _lost_runs(last: Run) -> list[LostRun]:
    lost, run = [], last.earlier
    while run is not None:
        if run.start_ns >= 0:
            lost.append(LostRun(run.start_ns, run.start_ns + run.run_ns, run.nodes, run.state == "PREEMPTED"))
        run = run.earlier
    return lost[::-1]


def _number(runs: list[Run]) -> None:
    """Put the jobs in Slurm's order, and number them afresh unless their own ids are in that order too.

    A task's own id tells when it really started, which no simulation may know.
    """
    runs.sort(key=lambda run: run.id if run.label.isdecimal() else _place(run.label))
    runs.sort(key=attrgetter("submit_ns"))
    in_order = not any(a.id > b.id and a.submit_ns == b.submit_ns for a, b in pairwise(runs))
    if not (in_order and are_usable_ids([run.id for run in runs])):
        for number, run in enumerate(runs, 1):
            run.id = number


def _place(label: str) -> float:
    array, _, task = label.replace("+", "_").partition("_")
    return int(array) + int(task.rstrip("_") or 0) / (1 << 23)


def _add_ends(workload: Workload, runs: list[Run], records: Records) -> None:
    assumed, waiters = records.assumed, []
    for row, run in enumerate(runs):
        for doubt in run.size.doubts:
            assumed[doubt] += 1
        if not run.limit_ns:
            assumed["no time limit: has its queue's maximum, or none"] += 1
        if run.run_ns < 0:
            waiters.append(row)
            continue
        if not run.run_ns:
            assumed["ran for under a second: runs for one"] += 1
        elif 0 < run.limit_ns < run.run_ns:
            workload.overran_ns[run.id] = run.limit_ns
        if run.state != "COMPLETED":
            if run.state == "RUNNING":
                assumed["still running: runs for as long as it had so far"] += 1
            if (outcome := _OUTCOMES.get(run.state, JobState.FAILED)) is not JobState.DONE:
                workload.outcomes[run.id] = outcome
    if not waiters:
        return
    ran = [run for run in runs if run.run_ns >= 0]
    usual_ns = _median([run.run_ns for run in ran])
    usual_part = _median([min(run.run_ns / run.limit_ns, 1) for run in ran if run.limit_ns] or [1])
    for row in waiters:
        run = runs[row]
        workload.run_ns[row] = max(1, round((run.limit_ns * usual_part or usual_ns) / SECOND_NS)) * SECOND_NS
        workload.never_ran.add(run.id)
        end_ns = records.last_ns if run.state == "PENDING" else run.end_ns
        workload.events.append((end_ns, JobStateChange(run.id, JobState.CANCELLED)))
    note = "never started: waits until it was cancelled or the history ends, and is in no figure of waits"
    assumed[note] = len(waiters)


def _median(values: list[float]) -> float:
    ordered = sorted(values)  # `statistics` is slow to import
    return (ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2


class _Parent(Struct, gc=False):
    """A job or an array, as it really ended."""

    id: int
    succeeded: bool
    ended_ns: int


class _Links:
    """What ties jobs to one another, or holds one back: arrays, components, dependencies and begin times."""

    def __init__(self, workload: Workload, runs: list[Run], records: Records) -> None:
        self._workload, self._runs, self._records = workload, runs, records
        self._last_id = max(run.id for run in runs)
        self._array_ids: dict[str, int] = {}  # new ones: in Slurm, one task has the array's
        self._parents: dict[str, _Parent] = {}  # by label

    def add(self) -> None:
        workload, depends = self._workload, any("dependency" in run.options for run in self._runs)
        components: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for row, run in enumerate(self._runs):
            if run.options or run.eligible_ns > run.submit_ns or not run.label.isdecimal():
                workload.jobs[row] = replace(workload.jobs[row], **self._fields(run))
                if "+" in run.label[:-1]:
                    components[run.label.partition("+")[0], run.submit_ns // HOUR_NS].append(run.id)
            if depends:
                self._remember(run)
        workload.together = {each: tuple(ids) for ids in components.values() for each in ids if ids[1:]}
        if workload.together:
            note = "is a component of a heterogeneous job: holds its hosts until all have theirs, up to a day"
            self._records.assumed[note] = len(workload.together)

    def _fields(self, run: Run) -> dict[str, object]:
        fields: dict[str, object] = {}
        options = run.options
        array, underscore, _ = run.label.partition("_")
        explained = False  # its wait to become eligible
        if underscore:
            throttle = self._records.throttles.get(array) or _throttle(options.get("array", ""))
            array_id = self._array_ids.setdefault(array, self._last_id + len(self._array_ids) + 1)
            fields, explained = {"array_id": array_id, "throttle": throttle}, throttle > 0
        if options:
            if run.owner.queue in (queues := options.get("partition", "").split(",")[:MAX_QUEUES]):
                fields["queue"] = ",".join(dict.fromkeys(queues))
            if "nice" in options:
                nice = int(options["nice"]) if re.fullmatch(r"[+-]?\d{1,10}", options["nice"]) else 100
                fields["priority"] = max(-MAX_PRIORITY, min(-nice, MAX_PRIORITY))
            if "dependency" in options:
                parents = self._parents_of(run)
                fields, explained = fields | parents, bool(parents)
            explained = explained and "begin" not in options and "hold" not in options
        late = run.eligible_ns > run.submit_ns + _BOOKKEEPING_NS and not 0 <= run.start_ns < run.eligible_ns
        if late and not explained:
            self._records.assumed["became eligible after submission: starts no sooner than that"] += 1
            fields["begin_ns"] = run.eligible_ns
        return fields

    def _remember(self, run: Run) -> None:
        own = self._parents[run.label] = _Parent(run.id, run.state == "COMPLETED", run.start_ns + run.run_ns)
        array, underscore, _ = run.label.partition("_")
        if underscore:
            rest = self._parents.get(array, own)
            succeeded, ended_ns = rest.succeeded and own.succeeded, max(rest.ended_ns, own.ended_ns)
            self._parents[array] = _Parent(self._array_ids[array], succeeded, ended_ns)

    def _parents_of(self, run: Run) -> dict[str, tuple[int, ...]]:
        """Return a job's parents by kind, or nothing unless all are in the history and it bears them out."""
        parents: dict[str, tuple[int, ...]] = {}
        for term in run.options["dependency"].split(","):
            kind, *labels = term.split(":") if ":" in term else ("afterany", term)
            for label in labels:
                parent = self._parents.get(label)
                if not parent or kind not in _DEPENDENCIES or label == run.label.partition("_")[0]:
                    return {}
                unmet = kind == ("afternotok" if parent.succeeded else "afterok")
                if unmet or 0 <= run.start_ns < parent.ended_ns - _BOOKKEEPING_NS:
                    return {}
                parents[_DEPENDENCIES[kind]] = (*parents.get(_DEPENDENCIES[kind], ()), parent.id)
        return parents


def _throttle(array: str) -> int:
    digits = array.partition("%")[2]
    return int(digits) if digits.isdecimal() and len(digits) < 10 else 0
