"""`sacct --json`, as the rows that `sacct -P` would print. Steps and unused keys are never built.

From Slurm 23.02 a number may be an object that says whether it is set, and a state is a list: a base
state, then flags. The record of a requeued or resized run has only the flag, so its base reads `PENDING`.
"""

import msgspec
from msgspec import Struct

from xce.errors import InputError
from xce.slurm.columns import ADVICE
from xce.workloads.source import Rows

MAX_BYTES = 2 << 30
KEYS = [
    *("jobid", "jobidraw", "user", "account", "partition", "cluster", "state", "submit", "eligible", "start"),
    *("end", "elapsedraw", "timelimitraw", "reqcpus", "nnodes", "alloctres", "reqtres", "nodelist"),
    *("qos", "constraints", "submitline"),
]


class _Optional(Struct, gc=False):
    set: bool = True
    infinite: bool = False
    number: int = 0


_Number = int | _Optional | None


class _Times(Struct, gc=False):
    submission: _Number
    elapsed: _Number
    eligible: _Number = None
    start: _Number = None
    end: _Number = None
    limit: _Number = None


class _Amount(Struct, gc=False):
    type: str
    name: str | None = None
    count: _Number = None


class _Tres(Struct, gc=False):
    allocated: list[_Amount] = []
    requested: list[_Amount] = []


class _Running(Struct, frozen=True):
    tasks: _Number = None


class _Most(Struct, frozen=True):
    running: _Running = _Running()


class _Limits(Struct, frozen=True):
    max: _Most = _Most()


class _Array(Struct, frozen=True):
    job_id: _Number = None
    task_id: _Number = None
    task: str | None = None  # the tasks that have no record of their own yet
    limits: _Limits = _Limits()


class _State(Struct, gc=False):
    current: str | list[str]


class _Required(Struct, frozen=True):
    cpus: _Number = msgspec.field(name="CPUs", default=None)


class _Job(Struct, gc=False):
    job_id: int
    state: _State
    time: _Times
    tres: _Tres
    array: _Array = _Array()
    required: _Required = _Required()
    allocation_nodes: _Number = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    cluster: str | None = None
    nodes: str | None = None
    qos: str | None = None
    constraints: str | None = None
    submit_line: str | None = None


class _Dump(Struct):
    jobs: list[msgspec.Raw]


def json_rows(data: bytearray) -> Rows:
    decoder = msgspec.json.Decoder(_Job, strict=False)
    where = ""
    try:
        for number, raw in enumerate(msgspec.json.decode(data, type=_Dump).jobs, 1):
            where = f" in job record {number}"
            yield number, _cells(decoder.decode(raw))
    except (msgspec.MsgspecError, RecursionError, ValueError) as error:
        raise InputError(f"this is not the JSON of `sacct --json`: {error}{where}; {ADVICE}") from None


def _cells(job: _Job) -> list[str]:
    time, state = job.time, job.state.current
    return [
        _label(job),
        str(job.job_id),
        *(name or "" for name in (job.user, job.account, job.partition, job.cluster)),
        state if isinstance(state, str) else "".join(state[-1:] if state[:1] == ["PENDING"] else state[:1]),
        *(_text(moment).lstrip("0") for moment in (time.submission, time.eligible, time.start, time.end)),
        *map(_text, (time.elapsed, time.limit, job.required.cpus, job.allocation_nodes)),
        _tres(job.tres.allocated),
        _tres(job.tres.requested),
        *(text or "" for text in (job.nodes, job.qos, job.constraints, job.submit_line)),
    ]


def _text(value: _Number) -> str:
    if isinstance(value, _Optional):
        value = value.number if value.set and not value.infinite else None
    # The two largest 32-bit numbers stand for "unlimited" and "not set".
    return "" if value is None or value < 0 or value in (0xFFFFFFFE, 0xFFFFFFFF) else str(value)


def _tres(amounts: list[_Amount]) -> str:
    counts = {"/".join(filter(None, (each.type, each.name))): _text(each.count) or 0 for each in amounts}
    return ",".join(f"{name}={count}" for name, count in counts.items() if name not in ("energy", "billing"))


def _label(job: _Job) -> str:
    array_id, tasks = _text(job.array.job_id).lstrip("0"), job.array.task or ""
    if not array_id:
        return str(job.job_id)
    if index := _text(job.array.task_id):
        return f"{array_id}_{index}"
    if tasks.startswith("0x"):
        bits = reversed(f"{int(tasks, 16):b}")
        tasks = ",".join(str(index) for index, bit in enumerate(bits) if bit == "1")
    if "%" not in tasks and (throttle := _text(job.array.limits.max.running.tasks).lstrip("0")):
        tasks += f"%{throttle}"
    return f"{array_id}_[{tasks}]" if job.array.task else array_id
