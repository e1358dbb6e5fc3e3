"""Events and decisions in words, one line each."""

from collections.abc import Collection, Sequence
from typing import assert_never

from xce.core.model import decisions, events
from xce.core.model.config import RESERVATION, Config
from xce.core.model.decisions import Decision
from xce.core.model.events import Event
from xce.core.model.specs import NEVER, WHOLE, HostGrant, HostSpec, JobSpec, JobState
from xce.options import OPTIONS
from xce.text.terminal import one_line
from xce.text.times import format_time
from xce.text.units import counted, format_duration, format_size
from xce.text.why import reason_in_full
from xce.text.wording import listed

_LISTED = 4
_PLAIN = [one.name for one in OPTIONS if one.name in set(JobSpec.__struct_fields__) - {"slots", "resreq"}]
RULES = {"queue": "queue", "qos": "QOS"}  # that let one job preempt another
STATE_WORDS = {
    JobState.PENDING: "is pending again",
    JobState.RUNNING: "is running",
    JobState.DONE: "is done",
    JobState.FAILED: "failed",
    JobState.TIMEOUT: "timed out",
    JobState.CANCELLED: "was cancelled",
    JobState.LOST: "was lost",
}


def kind_of(item: Event | Decision) -> str:
    return str(item.__struct_config__.tag)


def job_ids(item: Event | Decision) -> tuple[int, ...]:
    """Return the jobs that an event or decision is about, and the arrays of the jobs in a push."""
    match item:
        case events.JobsPush(jobs):
            arrays = dict.fromkeys(job.array_id for job in jobs if job.array_id)
            return (*(job.id for job in jobs), *arrays)
        case events.DecisionRefused(job_id, _, victim_ids):
            return (job_id, *victim_ids)
        case decisions.Preempt(job_id, victims):
            return (job_id, *(victim.job_id for victim in victims))
        case decisions.Cancel(job_id, parent_id):
            return (job_id, parent_id)
    return (item.job_id,) if hasattr(item, "job_id") else ()


def describe(item: Event | Decision) -> str:
    return one_line(_describe(item))


def item_line(item: Event | Decision) -> str:
    return f"  {'decision' if isinstance(item, Decision) else 'event':<10}{describe(item)}"


def describe_job(job: JobSpec) -> str:
    """Return what a job asks for, leaving out what is not set."""
    parts = [
        counted(job.slots, "slot"),
        job.limit_ns and f"limit {format_duration(job.limit_ns)}",
        job.user and f"user {job.user}",
        *(f"{name} {value}" for name in _PLAIN if (value := getattr(job, name))),
        job.resreq,
        job.begin_ns and f"begins {format_time(job.begin_ns)}",
        job.held and "held",
        job.after and f"after {_some(job.after)}",
        job.after_any and f"after any end of {_some(job.after_any)}",
        job.after_fail and f"after a failure of {_some(job.after_fail)}",
        job.array_id and f"array {job.array_id}",
    ]
    return one_line(", ".join(str(part) for part in parts if part))


def _describe(item: Event | Decision) -> str:
    match item:
        case events.ConfigUpdate(config):
            return f"config: {_config(config)}"
        case events.QueueUpdate(queue):
            return f"queue {queue.name} set, with priority {queue.priority}"
        case events.JobsPush([job], []):
            return f"job {job.id} submitted: {describe_job(job)}"
        case events.JobsPush(jobs, running):
            ids = listed((job.id for job in jobs), len(jobs), _LISTED)
            return f"{counted(len(jobs), 'job')} submitted: {ids}" + (
                f"; {len(running)} running" if running else ""
            )
        case events.JobStateChange(job_id, state, exit_code):
            return f"job {job_id} {STATE_WORDS[state]}" + (f", exit code {exit_code}" if exit_code else "")
        case events.JobUpdate():
            return f"job {item.job_id} changed: {describe_changes(item)}"
        case events.LimitChange(job_id, limit_ns):
            return f"job {job_id} may run for {format_duration(limit_ns)} in all"
        case events.JobRusage(job_id, cpu_ns, mem_mib):
            return f"job {job_id} has used {format_duration(cpu_ns)} of CPU and {format_size(mem_mib)}"
        case events.HostPush([host]):
            return f"host {host.name} joined: {_host(host)}"
        case events.HostPush(hosts):
            return f"{counted(len(hosts), 'host')} joined: {_some([host.name for host in hosts])}"
        case events.HostClose(name, closed):
            return f"host {name} {'closed' if closed else 'opened'}"
        case events.HostLoss(name):
            return f"host {name} lost"
        case events.SharedResources(totals):
            return f"shared resources set: {_some([f'{name}={total}' for name, total in totals.items()])}"
        case events.RunWindow(name, spans_ns):
            whose = "times of" if name.startswith(RESERVATION) else "run windows of queue"
            return f"{whose} {name}: {_windows(spans_ns)}"
        case events.DecisionRefused(job_id, _, victim_ids, cause):
            refused = "preemption for" if victim_ids else "dispatch of"
            return f"{refused} job {job_id} refused" + (f": {cause}" if cause else "")
        case decisions.Dispatch(job_id):
            return f"dispatch job {job_id} to {describe_place(item)}"
        case decisions.Pend(job_id, reason):
            return f"pend job {job_id}: {reason_in_full(reason)}"
        case decisions.Preempt(job_id, victims):
            return f"preempt {_some([f'job {victim.job_id}' for victim in victims])} for job {job_id}"
        case decisions.Cancel(job_id, parent_id):
            return f"cancel job {job_id}: job {parent_id} did not end as it required"
        case _:
            assert_never(item)


def _some(items: Collection[object]) -> str:
    return listed(items, len(items), _LISTED)


def _config(config: Config) -> str:
    queues = _some([queue.name for queue in config.queues])
    reserved = _some([reservation.name for reservation in config.reservations])
    policy = f"{config.job_pick_plugin}, backfill {config.backfill}, queues {queues}"
    return policy + (f"; reservations {reserved}" if reserved else "")


def describe_changes(update: events.JobUpdate) -> str:
    parts = [
        update.priority is not None and f"priority {update.priority}",
        update.queue is not None and f"queue {update.queue or 'default'}",
        update.resreq is not None and f"resreq {update.resreq or 'none'}",
        update.held is not None and ("held" if update.held else "released"),
        update.limit_ns is not None
        and f"limit {format_duration(update.limit_ns) if update.limit_ns else 'none'}",
        update.begin_ns is not None and f"begin {format_time(update.begin_ns)}",
        update.project is not None and f"project {update.project or 'none'}",
        update.qos is not None and f"QOS {update.qos or 'default'}",
        update.throttle is not None and f"throttle {update.throttle or 'none'}",
    ]
    return ", ".join(part for part in parts if part) or "nothing"


def _host(host: HostSpec) -> str:
    amounts = (f"{name} {format_size(n) if name == 'mem' else n}" for name, n in host.resources.items() if n)
    return ", ".join([counted(host.slots, "slot"), *amounts])


def describe_place(dispatch: decisions.Dispatch) -> str:
    hosts = listed(map(describe_grant, dispatch.shares), len(dispatch.shares), _LISTED)
    parts = [hosts, dispatch.queue and f"in queue {dispatch.queue}"]
    return ", ".join(filter(None, parts)) + (f", attempt {dispatch.attempt}" if dispatch.attempt > 1 else "")


def describe_grant(share: HostGrant) -> str:
    parts = [counted(share.slots, "slot")]
    if share.mem_mib:
        parts.append(format_size(share.mem_mib))
    if share.gpus:
        part = f"{share.gpu_part / WHOLE:g} of " if share.gpu_part else ""
        parts.append(f"{part}GPU {'+'.join(map(str, share.gpus))}")
    return f"{share.host} ({', '.join(parts)})"


def _windows(spans_ns: Sequence[tuple[int, int]]) -> str:
    if not spans_ns:
        return "none"
    opens_ns, closes_ns = spans_ns[0]
    first = f"{format_time(opens_ns)} to {'no end' if closes_ns >= NEVER else format_time(closes_ns)}"
    return first + (f" and {len(spans_ns) - 1} more" if len(spans_ns) > 1 else "")
