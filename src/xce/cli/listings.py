"""`xce jobs` and `xce why`. In JSON, times are seconds since the epoch, and what has not happened is null."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count, groupby
from operator import itemgetter

import click
from msgspec.structs import asdict, replace

from xce.cli.arguments import any_jobs_argument, job_argument
from xce.cli.base import Bounded, json_option
from xce.client import Client, JobInfo, JobState
from xce.client.values import JobId, past_ns
from xce.client.wording import describe_state
from xce.core.model.specs import JobRequest
from xce.text.terminal import print_json, print_json_list, print_table, print_wrapped
from xce.text.times import format_time
from xce.text.units import SECOND_NS, counted, format_duration, format_size
from xce.wire.requests import ListJobs, Sibling

_PLAIN = [name for name in JobRequest.__struct_fields__ if not name.endswith("_ns")]
_TERMINAL_LIMIT = 2_000
_HEADERS = ("ID", "NAME", "USER", "QUEUE", "STATE", "SLOTS", "GPUS", "TIME")
_LONG = ("LIMIT", "CPU", "MEMORY", "PROJECT", "QOS")
_RIGHT = ("ID", "SLOTS", "GPUS", "TIME", "LIMIT", "CPU", "MEMORY")
_GPUS = _HEADERS.index("GPUS")  # shown only if a job has some
_TIME = _HEADERS.index("TIME")


@click.command()
@any_jobs_argument
@click.option("-a", "--all", "ended_too", is_flag=True, help="Include jobs that have ended.")
@click.option(
    "-s",
    "--state",
    "states",
    multiple=True,
    type=click.Choice(JobState, case_sensitive=False),
    metavar="STATE",
    help=f"Only {', '.join(JobState)}. Repeatable.",
)
@click.option("-u", "--user", default="", metavar="NAME", help="Only this user's jobs.")
@click.option("--name", default="", help="Only the jobs of this name.")
@click.option("--since", metavar="TIME", help="Only those submitted since 2h (ago) or today. Implies --all.")
@click.option("--until", metavar="TIME", help="Only those submitted before. Implies --all.")
@click.option("-l", "--long", is_flag=True, help="Add time limits, CPU and memory use, projects and QOS.")
@click.option(
    "--limit",
    type=Bounded(0, 10**9),
    metavar="N",
    help=f"At most N jobs; 0 for all. A table on a terminal stops at {_TERMINAL_LIMIT:,}.",
)
@json_option
def jobs(
    ids: tuple[JobId, ...],
    ended_too: bool,
    states: Sequence[JobState],
    user: str,
    name: str,
    since: str | None,
    until: str | None,
    long: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List jobs, with the reason that each pending one waits.

    TIME is how long a job has run or, while it is pending, waited.

    \b
    Examples:
      xce jobs
      xce jobs --state failed --limit 20
      xce jobs -u ann --since yesterday --long
      xce jobs 7 --json
    """
    if limit is None and sys.stdout.isatty() and not as_json:
        limit = _TERMINAL_LIMIT
    states = states or (list(JobState) if ended_too else ())
    with Client() as client:
        query = ListJobs(client.resolve(*ids), tuple(states), user, name=name, brief=not as_json)
        found = _find(client, replace(query, since_ns=past_ns(since), until_ns=past_ns(until)), limit)
        if as_json:
            print_json_list(map(_record, found))
            return
        rows = list(_rows(found, fold=not ids, long=long))
    if rows:
        headers = [*_HEADERS, *(_LONG if long else ()), "WHERE OR WHY"]
        if not any(row[_GPUS] for row in rows):
            for row in (headers, *rows):
                del row[_GPUS]
        print_table(headers, rows, right=_RIGHT, cut=("NAME", "USER", "QUEUE", "PROJECT", "WHERE OR WHY"))
    elif states or ids or since or until:
        click.echo("No jobs.", err=True)
    else:
        click.echo("No jobs pending or running; --all includes those that have ended.", err=True)


def _find(client: Client, query: ListJobs, limit: int | None) -> Iterable[JobInfo]:
    """Return jobs by id. Under a limit, they are the end of a history, or else the head of the queue."""
    if not limit:
        return client.stream_jobs(replace(query, fold=query.brief))
    latest = bool(query.states or query.since_ns or query.until_ns)
    found = list(client.stream_jobs(replace(query, newest_first=latest), limit + 1))
    if len(found) > limit:
        click.echo(f"Only the {'last' if latest else 'first'} {limit:,} jobs; --limit 0 lists all.", err=True)
    return sorted(found[:limit], key=lambda job: job.id)


def _rows(found: Iterable[JobInfo], fold: bool, long: bool) -> Iterator[list[str]]:
    """Yield a row for each job or, if `fold`, one for neighbouring tasks that wait for the same reason."""

    def likeness(entry: tuple[int, JobInfo | Sibling, JobInfo]) -> object:
        job_id, _, job = entry
        if fold and job.array_id and job.state is JobState.PENDING:
            return job.array_id, job_id - next(positions), job.queue, job.reason
        return job_id

    positions, alike = count(), dict[int, list[str]]()
    entries = sorted([(each.id, each, job) for job in found for each in job.members], key=itemgetter(0))
    for _, run in groupby(entries, likeness):
        (_, own, job), *others = run
        ids, name = str(own.id), f"{own.name}[{own.index}]" if job.array_id else own.name
        if others:
            ids, name = f"{own.id}-{others[-1][0]}", f"{own.name}[{own.index}..{others[-1][1].index}]"
        row = (alike.get(job.id) or alike.setdefault(job.id, _row(job, long))).copy()
        row[:2] = ids, name
        if own is not job:
            row[_TIME] = _whole_seconds((job.elapsed_ns + job.submit_ns - own.submit_ns) // SECOND_NS)
        yield row


def _row(job: JobInfo, long: bool) -> list[str]:
    """Return a job's cells, with room for its id and its name."""
    gpus = f"{round(job.gpus, 2):g}" if job.gpus else ""
    row = ["", "", job.user, job.queue, job.state.value, str(job.slots), gpus, _time(job)]
    if long:
        row += [format_duration(job.limit_ns) if job.limit_ns else "", *_used(job), job.project, job.qos]
    return [*row, _where_or_why(job)]


def _used(job: JobInfo) -> tuple[str, str]:
    """Return how busy a job kept its slots, and its peak of memory over what it has, both on one host."""
    busy = job.cpu_ns / (job.elapsed_ns * job.slots) if job.cpu_ns and job.elapsed_ns else None
    peak = format_size(job.mem_mib) if job.mem_mib else "-"
    asked = job.asked_mem_mib // (job.hosts.count(",") + 1)
    return percent(busy), f"{peak}/{format_size(asked)}" if asked else peak


def percent(part: float | None) -> str:
    return "" if part is None else f"{part:.0%}"


def _time(job: JobInfo) -> str:
    never_ran = job.state is not JobState.PENDING and not job.start_ns
    return "" if never_ran else _whole_seconds(job.elapsed_ns // SECOND_NS)


@lru_cache(maxsize=1024)
def _whole_seconds(length_s: int) -> str:
    return format_duration(max(0, length_s) * SECOND_NS)


def _where_or_why(job: JobInfo) -> str:
    if job.state is JobState.FAILED and not job.reason:
        return f"exit code {job.exit_code}"
    return job.reason or job.hosts


def _record(job: JobInfo) -> dict[str, object]:
    return {
        "id": job.id,
        "state": job.state,
        "exit_code": job.exit_code if job.exit_code >= 0 else None,
        "reason": job.reason,
        "name": job.name,
        "user": job.user,
        "array_id": job.array_id or None,
        "array_index": job.index if job.array_id else None,
        **{name: getattr(job, name) for name in _PLAIN},
        "time_limit_s": seconds(job.limit_ns),
        "warning_s": seconds(job.warning_ns),
        "grace_s": seconds(job.grace_ns),
        "begin": seconds(job.begin_ns),
        "submit": seconds(job.submit_ns),
        "start": seconds(job.start_ns),
        "end": seconds(job.end_ns),
        "attempt": job.attempt,
        "signal": job.signal or None,
        "out_of_memory": job.out_of_memory,
        "interactive": job.interactive,
        "array_throttle": job.throttle or None,
        "hosts": job.hosts.split(",") if job.hosts else [],
        "gpus": job.gpus,
        "mem_mib": job.asked_mem_mib or None,
        "cpu_s": seconds(job.cpu_ns),
        "peak_mem_mib": job.mem_mib or None,
        "command": job.command,
        "output": _path(job.output),
        "error": _path(job.error) or None,
        "history": [{"time": seconds(at_ns), "event": event} for at_ns, event in job.history],
    }


def _path(path: bytes) -> str:
    return os.fsdecode(path).encode(errors="backslashreplace").decode()


def seconds(time_ns: int | None) -> float | None:
    return time_ns / SECOND_NS if time_ns else None


@click.command()
@job_argument
@json_option
def why(job_id: JobId, as_json: bool) -> None:
    """Explain why a job is pending, and when it should start.

    For an array, it explains the first pending task. For any other job, it says what became of it.

    \b
    Example:
      xce why 7
    """
    from xce.text.why import describe_hosts, describe_pending, describe_unknown

    with Client() as client:
        pending = client.jobs(job_id, states=[JobState.PENDING], limit=1)
        answer = client.why(pending[0].id) if pending else None
        (job,) = client.jobs(pending[0].id if pending else job_id, limit=1)
    if as_json:
        found: dict[str, object] = {"explanation": None, "forecast": None}
        if answer and answer.explanation:
            found["explanation"] = asdict(answer.explanation) | {"hosts": describe_hosts(answer.explanation)}
        if answer and answer.forecast:
            unknown = describe_unknown(answer.forecast)
            found["forecast"] = asdict(answer.forecast) | {"unknown_because": unknown}
        print_json(_record(job) | found)
        return
    if answer and answer.explanation and job.state is JobState.PENDING:
        lines = describe_pending(answer.explanation, answer.forecast, answer.now_ns)
        if job.begin_ns > answer.now_ns:
            lines.insert(1, f"  Begin time:     {format_time(job.begin_ns)}")
    else:
        lines = [describe_state(job)]
        if job.cpu_ns and job.mem_mib:
            busy, memory = _used(job)
            slots = counted(job.slots, "slot")
            lines.append(f"  Used:           {busy} of {slots}, and {memory.replace('/', ' of ')} of memory")
    for line in lines:
        print_wrapped(line, indent=18 if line.startswith(" ") else 0)
    for at_ns, event in job.history:
        when = f"  {format_time(at_ns)}  "
        print_wrapped(when + event, indent=len(when))
