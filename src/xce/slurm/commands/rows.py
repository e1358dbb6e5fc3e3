"""The rows of Slurm's reports: a job, its earlier attempts, its script, its steps, or pending tasks."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise, repeat
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import asdict, replace

from xce.client import JobInfo, JobState
from xce.slurm.commands.layout import ranges
from xce.slurm.commands.site import JobName, Site
from xce.tasks import StepInfo
from xce.wire.requests import Sibling

_OUTCOMES = {"preempted": "PREEMPTED", "lost": "NODE_FAIL"}  # any other attempt was just requeued


class Row(Struct, gc=False):
    site: Site
    job: JobInfo
    own: JobInfo | Sibling  # the job itself, where `job` is only one like it
    tasks: str = ""  # the indices that it stands for, as in `1-9%2`
    step: str = ""
    outcome: str = ""  # of an earlier attempt
    task_count: int = 0  # of a step

    @classmethod
    def of(cls, site: Site, job: JobInfo, **more: Any) -> Self:
        return cls(site, job, job, **more)


def singly(jobs: Iterable[JobInfo]) -> list[JobInfo]:
    """Return folded jobs one by one, but for the tasks of arrays."""
    found = []
    for job in jobs:
        found.append(first := job if job.array_id else replace(job, siblings=()))
        for each in () if job.array_id else job.siblings:
            found.append(replace(first, id=each.id, name=each.name, submit_ns=each.submit_ns))
    return found


def rows_of(site: Site, jobs: Iterable[JobInfo], fold: bool, named: Sequence[JobName]) -> Iterator[list[Row]]:
    """Yield rows, those of a job and its siblings together. With `fold`, like tasks of an array are one."""
    by_task, by_id = {name.id for name in named if name.indices}, {name.id for name in named}
    for array_id, run in groupby(jobs, lambda job: job.array_id):
        kinds: dict[object, list[JobInfo]] = {}
        for job in run:
            if fold and array_id and job.state is JobState.PENDING and not job.attempt:
                kind = job.cause, job.queue, job.limit_ns, job.priority, job.resreq
                kinds.setdefault(kind, []).append(job)
            else:
                yield list(map(Row, repeat(site), repeat(job), job.members))
        for alike in kinds.values():
            first, indices = alike[0], [each.index for job in alike for each in job.members]
            alone = len(indices) == 1 and (array_id in by_task or first.id in by_id or len(kinds) > 1)
            throttle = f"%{first.throttle}" if first.throttle else ""
            yield [Row(site, first, first, "" if alone else _task_ranges(sorted(indices)) + throttle)]


def _task_ranges(indices: list[int]) -> str:
    """Return indices as `1-3,7` or `0-90:10`, cut to the length that `SLURM_BITSTR_LEN` allows."""
    first, last, step = indices[0], indices[-1], indices[1] - indices[0] if len(indices) > 5 else 1
    if step > 1 and last - first > 10 and all(after - before == step for before, after in pairwise(indices)):
        return f"{first}-{last}:{step}"
    text, setting = ranges(indices), os.environ.get("SLURM_BITSTR_LEN", "")
    most = int(setting[:9]) if setting.isdecimal() else 64
    return text if not most or len(text) <= most - 3 else f"{text[: max(0, most - 4)]}..."


def attempts_of(row: Row) -> Iterator[Row]:
    """Yield a row for each attempt. As in Slurm, a job counts as submitted anew each time it is requeued."""
    job, submit_ns = row.job, row.job.submit_ns
    blank = replace(job, state=JobState.FAILED, signal=0, out_of_memory=False, steps=(), cause="", held=False)
    for number, run in enumerate(job.earlier, 1):
        values = asdict(run)
        outcome = _OUTCOMES.get(values.pop("outcome"), "REQUEUED")
        past = replace(blank, **values, attempt=number, submit_ns=submit_ns)
        past = replace(past, host_count=run.hosts.count(",") + 1, elapsed_ns=run.end_ns - run.start_ns)
        yield Row.of(row.site, past, outcome=outcome)
        submit_ns = run.end_ns
    yield Row.of(row.site, replace(job, submit_ns=submit_ns)) if job.earlier else row


def steps_of(row: Row) -> Iterator[Row]:
    """Yield a row for a job's script, with all that the job used, and one for each of its steps."""
    job = row.job
    if job.start_ns and not job.interactive:
        stopped = row.outcome or job.state not in (JobState.RUNNING, JobState.DONE, JobState.FAILED)
        state = JobState.CANCELLED if stopped or job.signal else job.state
        count, slots = job.host_count, -(-job.held_slots // job.host_count)
        part = replace(_begun(job, "batch", job.start_ns), state=state, slots=slots, held_slots=slots)
        part = replace(part, hosts=job.hosts.partition(",")[0], host_count=1, gpus=job.gpus / count)
        part = replace(part, asked_mem_mib=job.asked_mem_mib // count)
        yield Row.of(row.site, part, step="batch", task_count=1)
    for step in job.steps:
        yield Row.of(row.site, _as_job(job, step), step=str(step.number), task_count=sum(step.tasks))


def _begun(job: JobInfo, name: str, at_ns: int) -> JobInfo:
    part = replace(job, name=name, cancelled_by="", labels={})
    return replace(part, submit_ns=at_ns, eligible_ns=at_ns, start_ns=at_ns)


def _as_job(job: JobInfo, step: StepInfo) -> JobInfo:
    end_ns, slots = step.end_ns or job.end_ns, sum(share.slots for share in step.shares)
    ending = JobState.FAILED if step.exit_code else JobState.DONE
    stopped = step.signal or step.exit_code < 0
    is_all = job.interactive and len(job.steps) == 1 and not step.number  # so what the job used is its own
    return replace(
        _begun(job, step.name, step.start_ns),
        state=JobState.RUNNING if not end_ns else JobState.CANCELLED if stopped else ending,
        exit_code=step.exit_code,
        signal=step.signal,
        out_of_memory=False,
        end_ns=end_ns,
        elapsed_ns=max(0, (end_ns or job.start_ns + job.elapsed_ns) - step.start_ns),
        hosts=",".join(share.host for share in step.shares),
        host_count=len(step.shares),
        slots=slots,
        held_slots=slots,
        asked_mem_mib=sum(share.mem_mib for share in step.shares),
        gpus=sum(len(share.gpus) for share in step.shares),
        cpu_ns=job.cpu_ns * is_all,
        mem_mib=job.mem_mib * is_all,
    )
