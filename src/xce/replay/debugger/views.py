"""What the debugger shows of a core between two sessions. Nothing here changes the debugger's own core."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec import Struct

from xce.config.hostnames import collect_hosts
from xce.core import queries
from xce.core.engine import Core
from xce.core.jobs import Job
from xce.core.model.decisions import Decision, Dispatch, Preempt
from xce.core.model.snapshot import Snapshot
from xce.core.model.specs import NEVER, HostGrant, JobSpec, RunningJob
from xce.errors import InputError
from xce.recording.describe import describe_job
from xce.recording.roster import Roster
from xce.replay.console import muted
from xce.replay.debugger.cursor import Debugger
from xce.sim.forecast import forecast
from xce.text.times import format_time
from xce.text.units import format_duration, format_size
from xce.text.why import describe_pending, reason_in_full, reason_in_short
from xce.text.wording import some_jobs


class Listing(Struct, frozen=True):
    headers: Sequence[str]
    rows: list[Sequence[object]]
    empty: str  # what to say when there is no row


def jobs(core: Core) -> Listing:
    roster = Roster(core.snapshot())
    listed = sorted(roster.live.values(), key=lambda job: (job.start_ns < 0, job.spec.id))
    rows: list[Sequence[object]] = []
    for job, reason in zip(listed, queries.reasons(core, [job.spec.id for job in listed]), strict=True):
        spec, state = job.spec, "pending" if reason else "running"
        since = format_time(spec.submit_ns if reason else job.start_ns)
        detail = reason_in_short(reason) if reason else _hosts_of(job.shares)
        rows.append((spec.id, state, spec.user, roster.queue_of(spec), spec.slots, since, detail))
    headers = ("JOB", "STATE", "USER", "QUEUE", "SLOTS", "SINCE", "WHERE/WHY")
    return Listing(headers, rows, "No job is pending or running.")


def queues(core: Core) -> Listing:
    roster, config = Roster(core.snapshot()), core.config
    counts: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0])  # pending, running, their slots
    for job in roster.live.values():
        for queue in roster.queues_of(job.spec):
            own, running = counts[queue.name], job.start_ns >= 0
            own[running] += 1
            own[2] += job.spec.slots * running
    rows: list[Sequence[object]] = []
    for queue in config.queues:
        picker = queue.job_pick_plugin or config.job_pick_plugin
        rows.append((queue.name, queue.priority, picker, *counts[queue.name], queue.max_slots or None))
    return Listing(("QUEUE", "PRIORITY", "PICKER", "PENDING", "RUNNING", "SLOTS", "LIMIT"), rows, "")


def hosts(core: Core) -> Listing:
    snapshot = core.snapshot()
    usage = queries.usage(core)
    states = dict.fromkeys(snapshot.closed_hosts, "closed") | dict.fromkeys(snapshot.lost_hosts, "lost")
    placed: dict[str, list[str]] = {}
    for run in snapshot.running:
        for share in run.shares:
            placed.setdefault(share.host, []).append(str(run.job_id))
    rows: list[Sequence[object]] = []
    for host in snapshot.hosts:
        amounts = (
            _fraction(name, *usage.get(host.name, {}).get(name, (0, 0))) for name in ("slots", "mem", "gpus")
        )
        rows.append((host.name, states.get(host.name, "open"), *amounts, ",".join(placed.get(host.name, ()))))
    return Listing(("HOST", "STATE", "SLOTS", "MEM", "GPUS", "JOBS"), rows, "There is no host.")


def resources(core: Core) -> Listing:
    lost = set(core.snapshot().lost_hosts)
    sums: dict[tuple[str, str], tuple[int, int]] = {}
    for host, amounts in queries.usage(core).items():
        for name, (used, total) in amounts.items():
            if total and host not in lost:
                key = (name, "hosts" if host else "shared")
                used_so_far, total_so_far = sums.get(key, (0, 0))
                sums[key] = (used_so_far + used, total_so_far + total)
    rows: list[Sequence[object]] = [
        (name, scope, *(format_size(n) if name == "mem" else n for n in (used, total - used, total)))
        for (name, scope), (used, total) in sums.items()
    ]
    return Listing(("RESOURCE", "OF", "USED", "FREE", "TOTAL"), rows, "There is no host.")


def reservations(core: Core) -> Listing:
    rows: list[Sequence[object]] = [
        (
            held.job_id,
            format_time(held.start_ns) if held.start_ns < NEVER else "after jobs with no limit",
            sum(share.slots for share in held.shares),
            _hosts_of(held.shares),
        )
        for held in queries.reservations(core)
    ]
    empty = f"The last session made no reservation; backfill is {core.config.backfill}."
    return Listing(("JOB", "START", "SLOTS", "HOSTS"), rows, empty)


def offered(debugger: Debugger) -> Listing:
    """Run the session under way, or else the last, again, and note what became of each job offered."""
    headers = ("PLACE", "JOB", "USER", "QUEUE", "SLOTS", "KEY", "OUTCOME")
    if not (debugger.session or debugger.position):
        return Listing(headers, [], "No session has run yet.")
    replay = debugger.replay_at(debugger.position - (debugger.session is None))
    session = replay.upcoming()
    assert session is not None
    with muted():
        replay.begin(session)
        core = replay.core
        offers: list[tuple[Job, object]] = []
        decisions: dict[Job, Decision] = {}
        core.pickers.on_offer = lambda job: offers.append((job, core.pickers.of(job).call("key_of", job)))
        core.push_events(session.events, session.now_ns)
        for decision in core.go(session.now_ns):
            if offers:
                decisions[offers[-1][0]] = decision
    starts = {held.job_id: held.start_ns for held in queries.reservations(core)}
    blocked = set(core.session.backfill.blocked)  # a job in several queues has its reservation in one
    rows: list[Sequence[object]] = []
    for place, (job, key) in enumerate(offers, 1):
        outcome = _outcome(job, decisions.get(job), starts.get(job.job_id) if job in blocked else None)
        shown = None if key is None else str(key)
        rows.append((place, job.job_id, job.spec.user, job.job_class.queue.name, job.slots, shown, outcome))
    return Listing(headers, rows, "No job was offered.")


def _outcome(job: Job, decision: Decision | None, reserved_ns: int | None) -> str:
    if isinstance(decision, Dispatch):
        return f"started on {_hosts_of(decision.shares)}"
    if isinstance(decision, Preempt):
        return f"preempts {some_jobs([victim.job_id for victim in decision.victims])}"
    if reserved_ns is not None:
        return "reserved" + (f" for {format_time(reserved_ns)}" if reserved_ns < NEVER else "")
    why = job.job_class.reported
    return f"pending: {reason_in_short(why)}" if why else "pending"


def picker(core: Core) -> list[str]:
    config = core.config
    lines = [f"Backfill is {config.backfill}."]
    for name, state in core.describe_pickers().items():
        served = [
            queue.name for queue in config.queues if (queue.job_pick_plugin or config.job_pick_plugin) == name
        ]
        lines.append(f"{name} orders {'queue' if len(served) == 1 else 'queues'} {', '.join(served)}.")
        lines += [f"  {line}" for line in state.splitlines()]
    return lines


LISTINGS: dict[str, Callable[[Core], Listing]] = {
    "jobs": jobs,
    "queues": queues,
    "hosts": hosts,
    "resources": resources,
    "reservations": reservations,
}


def show(core: Core, job_id: int, now_ns: int) -> list[str]:
    spec, run = _find(core.snapshot(), job_id)
    lines = [f"Job {job_id}: {describe_job(spec)}", f"  Submitted {format_time(spec.submit_ns)}"]
    if run is None:
        [reason] = queries.reasons(core, [job_id])
        waited = format_duration(max(now_ns - spec.submit_ns, 0))
        return [*lines, f"  Pending, {waited} after that" + (f": {reason_in_full(reason)}" if reason else "")]
    lines.append(
        f"  Running since {format_time(run.start_ns)} on {_hosts_of(run.shares)}, attempt {run.attempt}"
    )
    if run.limit_ns:
        lines.append(f"  Reaches its limit at {format_time(run.start_ns + run.limit_ns)}")
    if run.preempted_by:
        lines.append(f"  Told to stop for job {run.preempted_by}")
    return lines


def why(core: Core, twin: Core, job_id: int, now_ns: int) -> list[str]:
    """This uses up `twin`. A restored core would not do: its picker would know jobs that it has dropped."""
    _, run = _find(core.snapshot(), job_id)
    if run:
        return [
            f"Job {job_id} has run since {format_time(run.start_ns)}; `story {job_id}` tells of its wait."
        ]
    explanation = queries.explain(core, job_id)
    assert explanation is not None
    return describe_pending(explanation, forecast(twin, job_id, now_ns), now_ns)


def _find(snapshot: Snapshot, job_id: int) -> tuple[JobSpec, RunningJob | None]:
    for spec in snapshot.jobs:
        if spec.id == job_id:
            return spec, next((run for run in snapshot.running if run.job_id == job_id), None)
    raise InputError(f"job {job_id} is neither pending nor running here; `story {job_id}` looks everywhere")


def _hosts_of(shares: Sequence[HostGrant]) -> str:
    return shares[0].host if len(shares) == 1 else collect_hosts(share.host for share in shares)


def _fraction(name: str, used: int, total: int) -> str | None:
    text = format_size if name == "mem" else str
    return f"{text(used)}/{text(total)}" if total else None
