"""The period that figures cover. Jobs that had started before it do so again, when and where they did."""

import time
from bisect import bisect_left
from heapq import heappop, heappush
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from xce.config.hostnames import expand_hosts
from xce.core.model.events import HostClose, HostLoss, HostPush
from xce.core.model.specs import HostGrant, HostSpec, JobSpec, RunningJob
from xce.core.resreq import parse_resreq
from xce.errors import InputError
from xce.text.units import MAX_DURATION_NS, SECOND_NS, format_duration
from xce.text.wording import blaming
from xce.workloads import cells
from xce.workloads.overrides import open_outages
from xce.workloads.workload import Workload

_AS_IT_RAN = "started before the period: runs when and where it did, and is in no figure of waits"
_PLACED_ANEW = "started before the period, on hosts that have no room for it here: is placed anew"


class _Room:
    """What is free on a host."""

    def __init__(self, host: HostSpec) -> None:
        self.name, self.slots, self.mem_mib = host.name, host.slots, host.resources.get("mem", 0)
        self.gpus = set(range(host.resources.get("gpus", 0)))

    def shift(self, grant: HostGrant, sign: int) -> None:
        self.slots += sign * grant.slots
        self.mem_mib += sign * grant.mem_mib
        self.gpus ^= set(grant.gpus)


def narrowed(workload: Workload, begin: str = "", end: str = "") -> Workload:
    """Return a workload whose figures cover only this part of its period.

    Each end is a date, or a time on the workload's clock. If that has dates, `2h` is so far in.
    """
    if not (begin or end):
        return workload
    first_ns, last_ns = workload.period_ns
    first_ns = max(first_ns, moment_in(workload, "--from", begin)) if begin else first_ns
    last_ns = min(last_ns, moment_in(workload, "--to", end)) if end else last_ns
    if not any(first_ns <= job.submit_ns < last_ns for job in workload.jobs):
        first_ns = max(workload.period_ns[0], workload.jobs[0].submit_ns)
        ends = (_shown(at_ns) for at_ns in (first_ns, workload.jobs[-1].submit_ns))
        raise InputError(f"no job was submitted between --from and --to; they are from {' to '.join(ends)}")
    return replace(workload, period_ns=(first_ns, last_ns))


def moment_in(workload: Workload, option: str, text: str) -> int:
    origin_ns = workload.period_ns[0] or workload.jobs[0].submit_ns
    with blaming(option):
        at_ns = cells.moment_ns(text)
    return at_ns + origin_ns * (at_ns <= MAX_DURATION_NS < origin_ns)


def _shown(at_ns: int) -> str:
    is_date = at_ns > MAX_DURATION_NS
    return time.strftime("%F %R", time.gmtime(at_ns // SECOND_NS)) if is_date else format_duration(at_ns)


def before(workload: Workload, end_ns: int) -> Workload:
    """Return a workload without the jobs that were submitted from then on."""
    count = bisect_left(workload.jobs, end_ns, key=attrgetter("submit_ns"))
    later = {job.id for job in workload.jobs[count:]}
    events = [pair for pair in workload.events if getattr(pair[1], "job_id", 0) not in later]
    return replace(workload.subset(list(range(count))), events=events)


def pinned(workload: Workload, hosts: tuple[HostSpec, ...]) -> Workload:
    """Return a fitted workload in which nothing else happens before its period begins."""
    begin_ns, jobs, starts = workload.period_ns[0], list(workload.jobs), workload.real_start_ns
    if not (starts and workload.nodes and jobs[0].submit_ns < begin_ns):
        return workload
    arrival_ns = [max(job.submit_ns, begin_ns) for job in jobs]
    rooms = {host.name: _Room(host) for host in hosts}
    running: dict[int, RunningJob] = {}
    overran_ns = dict(workload.overran_ns)
    ends: list[tuple[int, int]] = []
    early = sorted((start_ns, row) for row, start_ns in enumerate(starts) if 0 <= start_ns < begin_ns)
    for start_ns, row in early:
        while ends and ends[0][0] <= start_ns:
            for grant in running[heappop(ends)[1]].shares:
                rooms[grant.host].shift(grant, 1)
        job = jobs[row] = replace(jobs[row], after=(), after_any=(), after_fail=(), begin_ns=0)
        arrival_ns[row] = start_ns
        if grants := _grants(job, workload.nodes[row], rooms):
            limit_ns = overran_ns[job.id] = workload.extended_ns.get(job.id, job.limit_ns)
            queue = job.queue.partition(",")[0] if "," in job.queue else ""
            running[job.id] = RunningJob(job.id, 1, start_ns, limit_ns, grants, queue=queue)
            heappush(ends, (start_ns + workload.run_ns[row], job.id))
            for grant in grants:
                rooms[grant.host].shift(grant, -1)
    events = sorted(workload.events, key=itemgetter(0))
    past = [event for at_ns, event in events if at_ns < begin_ns]
    others = [each for each in past if not isinstance(each, HostClose | HostLoss | HostPush)]
    notes = {_AS_IT_RAN: len(running), _PLACED_ANEW: len(early) - len(running)}
    return replace(
        workload,
        jobs=jobs,
        arrival_ns=arrival_ns,
        running=running,
        overran_ns=overran_ns,
        events=[(begin_ns, event) for event in (*open_outages(past), *others)] + events[len(past) :],
        assumptions=workload.assumptions | {note: count for note, count in notes.items() if count},
    )


def _grants(job: JobSpec, nodes: str, rooms: dict[str, _Room]) -> tuple[HostGrant, ...]:
    """Split a job over its hosts as evenly as they allow. The history does not say how Slurm did."""
    try:
        chosen = [rooms[name] for name in (expand_hosts(nodes) if len(rooms) > 1 else rooms)]
    except (InputError, KeyError):
        return ()
    resreq = parse_resreq(job.resreq)
    usages = {usage.name: usage for usage in resreq.rusage}
    gpus = usages["gpus"].amount if "gpus" in usages else 0
    mem, left = usages.get("mem"), job.slots
    grants: list[HostGrant] = []
    for room in sorted(chosen, key=attrgetter("slots")):
        slots = min(room.slots, left // (len(chosen) - len(grants)))
        if slots < 1 or len(room.gpus) < gpus:
            return ()
        left -= slots
        mem_mib = min(room.mem_mib, mem.amount * (slots if mem.per_slot else 1)) if mem else 0
        if resreq.exclusive:
            grants.append(HostGrant(room.name, room.slots, room.mem_mib, tuple(sorted(room.gpus))))
        else:
            grants.append(HostGrant(room.name, slots, mem_mib, tuple(sorted(room.gpus)[:gpus])))
    return () if left else tuple(grants)
