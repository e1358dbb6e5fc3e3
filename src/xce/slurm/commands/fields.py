"""The one table of a job's fields, for `squeue`, `sacct` and `scontrol show job`.

A field gives a plain value, by which rows are sorted. Each command has its own way to write each kind.
"""

import os
import re
import time
from collections.abc import Callable
from math import ceil
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from xce.client import JobInfo, JobState
from xce.core.model.specs import WHOLE
from xce.slurm.commands import CLUSTER, layout
from xce.slurm.commands.rows import Row
from xce.slurm.commands.states import CODES, reason_of, state_of
from xce.slurm.commands.users import gid_of, group_of, uid_of
from xce.text.hosts import host_list
from xce.text.units import MAX_DURATION_NS, MINUTE_NS, SECOND_NS

if TYPE_CHECKING:
    from xce.core.model.config import QueueConfig

# Text and moments may be missing, which each command has its own word for. A limit of 0 is none.
Kind = Literal["plain", "text", "moment", "span", "seconds", "limit", "cpu", "size", "peak", "tres"]
MOST_PRIORITY = (1 << 32) - 1
MEMORY = re.compile(r"(?i)(rusage *\[[^\]]*?\bmem *= *)([\w.]+)( */ *slot)?")  # in a requirement
_WAITS = {"after": "afterok", "after_any": "afterany", "after_fail": "afternotok", "after_each": "aftercorr"}
_PEAKS = ("MaxRSS", "MinCPU")  # sacct also tells on which host, and in which task
_OUT_OF_MEMORY = 125  # what Slurm gives in place of a signal


class Field(NamedTuple):
    spelling: str  # squeue's: its names for -O, joined by /; its header; its letters for -o
    sacct: str  # its name, and its width; "job" if steps do not have it, and "step" if only they do
    kind: Kind
    read: Callable[[Row], Any]
    needs: Literal["", "own", "details", "past", "priority"] = ""  # "own": it differs among siblings
    order: Callable[[Row], Any] | None = None
    extra: str = ""  # the one detail that it needs, which a brief listing can have


def styles(span: Callable[[int], str], unknown: str, unit: str = "") -> dict[str, Callable[[Any], str]]:
    """Return how to write each kind, given how to write a length of time, a missing moment and a size."""
    return {
        "plain": str,
        "text": lambda text: text or "(null)",
        "moment": lambda at_ns: layout.moment(at_ns) if at_ns else unknown,
        "span": span,
        "limit": lambda length_ns: span(length_ns) if length_ns else "UNLIMITED",
        "size": lambda mib: layout.size(mib, unit),
        "tres": lambda amounts: layout.tres(amounts, unit),
    }


def label(row: Row) -> str:
    array_id, own = row.job.array_id, row.own
    name = f"{array_id}_{f'[{row.tasks}]' if row.tasks else own.index}" if array_id else str(own.id)
    return f"{name}.{row.step}" if row.step else name


def raw_id(row: Row) -> int:
    return row.job.array_id if row.tasks else row.own.id


def _accounted_id(row: Row) -> str:
    """In Slurm's accounts an array's last task has the array's id, and tools wait for that id to end."""
    job = row.job
    number = job.array_id if row.own.id == job.array_id + job.array_size else raw_id(row)
    return f"{number}.{row.step}" if row.step else str(number)


def state(row: Row) -> str:
    return "COMPLETING" if row.job.stopping else state_of(row.job)


def _queue(row: Row) -> "QueueConfig | None":
    return row.site.partitions.get(row.job.queue.partition(",")[0])


def limit_ns(row: Row) -> int:
    job = row.job
    if job.limit_ns or job.start_ns or not (queue := _queue(row)):
        return 0 if job.limit_ns >= MAX_DURATION_NS else job.limit_ns
    return queue.default_time_ns or queue.max_time_ns


def account(row: Row) -> str:
    """A user's own limits within an account are a project `account/user`."""
    return row.job.project.removesuffix(f"/{row.job.user}")


def qos(row: Row) -> str:
    return row.job.qos or row.site.projects.default_qos(row.job.project) or "".join(row.site.implied_qos)


def priority(row: Row) -> int:
    """Return the sum of a job's factors, if it has any, and else what its user gave it, from 1."""
    factors = row.site.factors.get(row.own.id) or row.site.factors.get(row.job.id)
    return 0 if row.job.held else max(1, sum(factors.values()) if factors else 1 + row.job.priority)


def hosts(job: JobInfo) -> list[str]:
    return job.hosts.split(",") if job.hosts else []


def licenses(row: Row) -> dict[str, int]:
    job = row.job
    if not job.resreq or not any(name in job.resreq for name in row.site.config.resources):
        return {}
    from xce.core.resreq import parse_resreq

    return {
        use.name.removeprefix("license_"): use.amount * (job.slots if use.per_slot else 1)
        for use in parse_resreq(job.resreq).rusage
        if use.name in row.site.config.resources
    }


def has_memory_per_cpu(row: Row) -> bool:
    asked = row.job.resreq
    if row.job.asked_mem_mib and not MEMORY.search(asked) and (queue := _queue(row)):
        asked = queue.resreq
    return any(per_slot for _, _, per_slot in MEMORY.findall(asked))


def _accounted_state(row: Row) -> str:
    job = row.job
    by = f" by {uid_of(job.cancelled_by)}" if job.state is JobState.CANCELLED and job.cancelled_by else ""
    return row.outcome or state_of(job) + by


def exit_of(job: JobInfo) -> tuple[int, int]:
    if job.out_of_memory:
        return 0, _OUT_OF_MEMORY
    return (0, job.signal) if job.signal else (max(0, job.exit_code), 0)


def _exit_code(row: Row) -> str:
    """A job that was stopped has none of its own; its script's step tells how that ended."""
    stopped = not row.step and (row.outcome or row.job.state not in (JobState.DONE, JobState.FAILED))
    return "0:0" if stopped else "{}:{}".format(*exit_of(row.job))


def _worst_step(row: Row) -> str:
    codes = [(0, step.signal) if step.signal else (max(0, step.exit_code), 0) for step in row.job.steps]
    return "{}:{}".format(*max(codes, default=(0, 0)))


def _where_or_why(row: Row) -> str:
    tells_why = row.job.state in (JobState.PENDING, JobState.FAILED, JobState.TIMEOUT)
    return f"({reason_of(row.job)})" if tells_why else _node_list(row)


def _node_list(row: Row) -> str:
    return host_list(hosts(row.job))


def _used_ns(row: Row) -> int:
    """Slurm counts in whole seconds, so that a job's start and its length add up to its end."""
    job = row.job
    return job.start_ns and (job.start_ns % SECOND_NS + job.elapsed_ns) // SECOND_NS * SECOND_NS


def _start_ns(row: Row) -> int:
    job = row.job
    expected_ns = row.site.expected_ns.get(job.id) or (job.begin_ns if job.cause == "begin" else 0)
    return job.start_ns or job.end_ns or expected_ns


def _end_ns(row: Row) -> int:
    return row.job.end_ns or (_start_ns(row) and limit_ns(row) and _start_ns(row) + limit_ns(row))


def _waited_s(job: JobInfo, since_ns: int) -> int:
    until_ns = job.start_ns or job.end_ns or time.time_ns()
    return since_ns and max(0, until_ns // SECOND_NS - since_ns // SECOND_NS)


def _resources(row: Row, cpus: int) -> dict[str, int]:
    job, queue = row.job, _queue(row)
    billed = {"slots": cpus, "mem": job.asked_mem_mib / 1024, "gpus": job.gpus}
    weights = queue.billing if queue and queue.billing else {"slots": WHOLE}
    billing = int(sum(billed.get(name, 0) * each for name, each in weights.items()) / WHOLE)
    amounts = {"cpu": cpus, "mem": job.asked_mem_mib, "node": job.host_count, "billing": billing}
    amounts["gres/gpu"] = ceil(job.gpus)
    if row.step:
        return amounts | {"billing": 0}
    return amounts | {f"license/{name}": amount for name, amount in licenses(row).items()}


def _gres(row: Row) -> str:
    job, model = row.job, re.search(r"""model *= *["']?([\w.+-]+)""", row.job.resreq)
    kind = f"gpu:{model[1]}" if model else "gpu"
    return f"gres:{kind}:{ceil(job.gpus / job.host_count)}" if job.gpus else "N/A"


def _dependency(row: Row) -> str:
    job = row.job
    if job.cause == "dependency" and "?" in (asked := job.labels.get("dependency", "")):
        return "?".join(f"{each}(unfulfilled)" for each in asked.split("?"))
    if not job.parents and job.cause == "dependency":  # of another user's job, only the reason is known
        return f"after:{job.subject}(unfulfilled)"
    waits = (f"{_WAITS[how]}:{parent}{'_*' * is_array}" for how, parent, is_array in job.parents)
    return ",".join(f"{each}(unfulfilled)" for each in waits)


def _labelled(spelling: str, sacct: str, kind: Kind, option: str, default: str = "") -> Field:
    return Field(spelling, sacct, kind, lambda row: row.job.labels.get(option, default), extra=option)


def _gpus_asked(option: str) -> Callable[[Row], str]:
    return lambda row: f"gres:gpu:{row.job.labels[option]}" if option in row.job.labels else "N/A"


def _number(row: Row, option: str, default: int) -> int:
    text = row.job.labels.get(option, "")
    return int(text[:18]) if text.isdecimal() else default


def _cpus_per_task(row: Row) -> int:
    """A job that did not come from Slurm's commands counts as one task on each host."""
    job = row.job
    return max(1, _number(row, "cpus-per-task", 1 if "line" in job.labels else job.slots // job.host_count))


def _tasks(row: Row) -> int:
    return row.task_count or _number(row, "ntasks", max(1, row.job.slots // _cpus_per_task(row)))


def _memory(row: Row) -> int:
    job = row.job
    return job.asked_mem_mib // (job.held_slots if has_memory_per_cpu(row) else job.host_count)


def _if_measured(read: Callable[[JobInfo], Any]) -> Callable[[Row], Any]:
    """What a job used is known only as a whole. It goes with its script, or else with its only step."""
    return lambda row: read(row.job) if row.step and row.job.mem_mib else None


def _planned_ns(row: Row) -> int:
    return _waited_s(row.job, row.job.eligible_ns) * SECOND_NS


def _planned_cpu_ns(row: Row) -> int:
    return _planned_ns(row) * row.job.slots


def _least_cpus(row: Row) -> int:
    return _cpus_per_task(row) * _number(row, "ntasks-per-node", 1)


def _license_list(row: Row) -> str:
    return ",".join(f"{name}:{amount}" for name, amount in licenses(row).items())


def _sharing(row: Row) -> str:
    return "NO" if "exclusive" in row.job.resreq else "OK"


def _error_path(row: Row) -> str:
    return os.fsdecode(row.job.error or row.job.output)


def _restarts(row: Row) -> int:
    return row.job.attempt - (row.job.start_ns > 0)


def _priority_part(row: Row) -> str:
    return f"{priority(row) / MOST_PRIORITY:.14f}"


def _rank(row: Row) -> tuple[int, int]:
    return priority(row), row.job.priority


def _task(row: Row) -> str:
    return row.tasks or (str(row.own.index) if row.job.array_id else "N/A")


def _cpu_time_ns(row: Row) -> int:
    return _used_ns(row) * row.job.held_slots


FIELDS = (
    Field("JobArrayID JOBID i", "JobID -12", "plain", label, "own", lambda r: (r.own.id, r.step)),
    Field("JobID JOBID A", "", "plain", raw_id, "own"),
    Field("", "JobIDRaw -12", "plain", _accounted_id),
    Field("StepID STEPID", "", "plain", label, "own"),
    Field("ArrayJobID ARRAY_JOB_ID F", "", "plain", lambda r: r.job.array_id or r.own.id, "own"),
    Field("ArrayTaskID ARRAY_TASK_ID K", "", "plain", _task, "own", lambda r: r.own.index),
    Field("Name/StepName NAME j", "JobName 10", "plain", lambda r: r.own.name, "own"),
    Field("UserName USER u", "User 9 job", "plain", lambda r: r.job.user),
    Field("UserID UID U", "UID 6 job", "plain", lambda r: uid_of(r.job.user)),
    Field("GroupName GROUP g", "Group 9 job", "plain", lambda r: group_of(r.job.user)),
    Field("GroupID GROUP G", "GID 6 job", "plain", lambda r: gid_of(r.job.user)),
    Field("Account ACCOUNT a", "Account 10", "text", account),
    Field("Partition PARTITION P", "Partition 10 job", "plain", lambda r: r.job.queue),
    Field("QOS QOS q", "QOS 10 job", "text", qos),
    Field("Cluster CLUSTER", "Cluster 10", "plain", lambda r: CLUSTER),
    Field("PriorityLong PRIORITY Q", "Priority 10 job", "plain", priority, "priority", _rank),
    Field("Priority PRIORITY p", "", "plain", _priority_part, "priority", _rank),
    Field("Nice NICE y", "", "plain", lambda r: -r.job.priority),
    # How it stands
    Field("State/StepState STATE T", "", "plain", state),
    Field("StateCompact ST t", "", "plain", lambda r: CODES[state(r)]),
    Field("", "State 10", "plain", _accounted_state),
    Field("Reason REASON r", "", "plain", lambda r: reason_of(r.job)),
    Field("", "Reason 22 job", "plain", lambda r: reason_of(r.job) if r.job.cause else "None"),
    Field("ReasonList NODELIST(REASON) R", "", "plain", _where_or_why),
    Field("Dependency DEPENDENCY E", "", "text", _dependency, "details"),
    Field("", "ExitCode 8", "plain", _exit_code),
    Field("exit_code EXIT_CODE", "", "plain", lambda r: exit_of(r.job)[0] << 8 | exit_of(r.job)[1]),
    Field("", "DerivedExitCode 15 job", "plain", _worst_step),
    Field("RestartCnt RESTART_COUNT", "Restarts 8 job", "plain", _restarts),
    Field("Requeue REQUEUE", "", "plain", lambda r: int(r.job.rerunnable)),
    Field("BatchFlag BATCH_FLAG", "", "plain", lambda r: int(not r.job.interactive)),
    # When
    Field("SubmitTime SUBMIT_TIME V", "Submit 19", "moment", lambda r: r.own.submit_ns, "own"),
    Field("EligibleTime ELIGIBLE_TIME", "Eligible 19", "moment", lambda r: r.job.eligible_ns, "past"),
    Field("AccrueTime ACCRUE_TIME", "", "moment", lambda r: r.job.eligible_ns, "past"),
    Field("StartTime START_TIME S", "", "moment", _start_ns),
    Field("EndTime END_TIME e", "", "moment", _end_ns),
    Field("", "Start 19", "moment", lambda r: r.job.start_ns or r.job.end_ns),
    Field("", "End 19", "moment", lambda r: r.job.end_ns),
    Field("TimeUsed TIME M", "Elapsed 10", "span", _used_ns),
    Field("", "ElapsedRaw 10", "seconds", _used_ns),
    Field("TimeLimit TIME_LIMIT l", "Timelimit 10 job", "limit", limit_ns),
    Field("", "TimelimitRaw 10 job", "plain", lambda r: -(-limit_ns(r) // MINUTE_NS) or "UNLIMITED"),
    Field("TimeLeft TIME_LEFT L", "", "limit", lambda r: limit_ns(r) and max(1, limit_ns(r) - _used_ns(r))),
    Field("PendingTime PENDING_TIME", "", "plain", lambda r: _waited_s(r.job, r.own.submit_ns), "own"),
    *(Field("", f"{name} 10 job", "span", _planned_ns) for name in ("Reserved", "Planned")),
    *(Field("", f"{name}CPU 10 job", "span", _planned_cpu_ns) for name in ("Resv", "Planned")),
    *(Field("", f"{name}CPURAW 10 job", "seconds", _planned_cpu_ns) for name in ("Resv", "Planned")),
    Field("", "Suspended 10", "span", lambda r: 0),
    # What it has
    Field("NodeList/Nodes NODELIST N", "", "plain", _node_list),
    Field("", "NodeList 15", "plain", lambda r: _node_list(r) or "None assigned"),
    Field("BatchHost EXEC_HOST B", "", "plain", lambda r: r.job.hosts.partition(",")[0] or "n/a"),
    Field("NumNodes NODES D", "NNodes 8", "plain", lambda r: r.job.host_count),
    Field("MaxNodes MAX_NODES", "ReqNodes 8", "plain", lambda r: r.job.host_count),
    Field("", "AllocNodes 10", "plain", lambda r: len(hosts(r.job))),
    Field("NumCPUs CPUS C", "NCPUS 10", "plain", lambda r: r.job.held_slots),
    Field("MaxCPUs MAX_CPUS", "AllocCPUS 10", "plain", lambda r: r.job.held_slots),
    Field("", "ReqCPUS 8", "plain", lambda r: r.job.slots),
    Field("NumTasks TASKS", "NTasks 8 step", "plain", _tasks, "details"),
    Field("cpus-per-task CPUS_PER_TASK", "", "plain", _cpus_per_task, "details"),
    Field("MinCpus MIN_CPUS c", "", "plain", _least_cpus, "details"),
    _labelled("NTPerNode NTASKS_PER_NODE", "", "plain", "ntasks-per-node", "0"),
    Field("MinMemory MIN_MEMORY m", "", "size", _memory),
    Field("", "ReqMem 10 job", "size", lambda r: r.job.asked_mem_mib),
    Field("tres-alloc/tres TRES_ALLOC", "", "tres", lambda r: _resources(r, r.job.held_slots)),
    Field("", "AllocTRES 10", "tres", lambda r: _resources(r, r.job.held_slots) if r.job.hosts else {}),
    Field("", "ReqTRES 10 job", "tres", lambda r: _resources(r, r.job.slots)),
    Field("tres-per-node/gres TRES_PER_NODE b", "", "plain", _gres),
    Field("tres-per-job TRES_PER_JOB", "", "plain", _gpus_asked("gpus"), extra="gpus"),
    Field("tres-per-task TRES_PER_TASK", "", "plain", _gpus_asked("gpus-per-task"), extra="gpus-per-task"),
    Field("Licenses LICENSES W", "Licenses 10 job", "text", _license_list),
    Field("OverSubscribe OVER_SUBSCRIBE h", "", "plain", _sharing),
    # What it used
    Field("", "CPUTime 10", "span", _cpu_time_ns),
    Field("", "CPUTimeRAW 10", "seconds", _cpu_time_ns),
    Field("", "TotalCPU 10", "cpu", lambda r: r.job.cpu_ns),
    *(Field("", f"{name} 10", "span", _if_measured(lambda j: j.cpu_ns)) for name in ("AveCPU", "MinCPU")),
    *(Field("", f"{name} 10", "peak", _if_measured(lambda j: j.mem_mib)) for name in ("MaxRSS", "AveRSS")),
    *(Field("", f"{name}Node 10", "plain", _if_measured(lambda j: j.hosts.split(",")[0])) for name in _PEAKS),
    *(Field("", f"{name}Task 10", "plain", _if_measured(lambda j: 0)) for name in _PEAKS),
    # As it was submitted
    Field("Command COMMAND o", "", "text", lambda r: r.job.labels.get("script", r.job.command), "details"),
    _labelled("", "SubmitLine 20", "text", "line"),
    _labelled("AllocNodes ALLOC_NODES", "", "text", "host"),
    Field("WorkDir WORK_DIR Z", "WorkDir 20 job", "text", lambda r: os.fsdecode(r.job.cwd), extra="cwd"),
    _labelled("StdIn STDIN", "StdIn 20 job", "plain", "input", "/dev/null"),
    Field("StdOut STDOUT", "StdOut 20 job", "text", lambda r: os.fsdecode(r.job.output), "details"),
    Field("StdErr STDERR", "StdErr 20 job", "text", _error_path, "details"),
    _labelled("Comment COMMENT k", "Comment 14 job", "text", "comment"),
    _labelled("Feature FEATURES f", "Constraints 19 job", "text", "constraint"),
    _labelled("Reservation RESERVATION v", "Reservation 20 job", "text", "reservation"),
    _labelled("WCKey WCKEY w", "WCKey 10 job", "text", "wckey"),
    _labelled("ReqNodes REQ_NODES n", "", "plain", "nodelist"),
    _labelled("ExcNodes EXC_NODES x", "", "plain", "exclude"),
)  # fmt: skip
