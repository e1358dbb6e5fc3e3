"""A recording as a workload: the one route by which `xce simulate` and branches leave its schedule behind.

A job arrives when the scheduler heard of it, and runs for as long as it did. What the schedule did not
cause happens when it did: outages, new configs, changes to jobs, and the cancellation of jobs that waited.
"""

from collections import Counter
from os import PathLike

from msgspec.structs import replace

from xce.config.cluster import Cluster
from xce.core.model.events import Event, HostClose, HostLoss, HostPush, JobStateChange, JobUpdate
from xce.core.model.specs import NEVER, JobSpec, JobState
from xce.recording.history import History
from xce.recording.reader import Recording
from xce.recording.roster import TrackedJob
from xce.text.units import SECOND_NS
from xce.workloads.overrides import Overrides, open_outages
from xce.workloads.workload import PARENT_SKIPPED, PARENTS, Workload, submission_order

_DONE = JobState.DONE


def workload_after(history: History, position: int, settled: int) -> Workload:
    """Return the jobs that had not ended by `position`, on the cluster as it was at position `settled`."""
    tracked = [job for job in history.jobs.values() if job.end_position > position]
    tracked = [tracked[row] for row in submission_order([job.first_spec for job in tracked])]
    arrival_ns = [_arrival_ns(job, history) for job in tracked]
    lengths = list(map(history.run_ns, tracked))
    ran = [job for job in tracked if job.start_ns >= 0]
    workload = Workload(
        jobs=[  # the scheduler's clock may be behind the controller's
            job.first_spec if job.first_spec.submit_ns <= at_ns else replace(job.first_spec, submit_ns=at_ns)
            for job, at_ns in zip(tracked, arrival_ns, strict=True)
        ],
        run_ns=[run_ns for run_ns, _ in lengths],
        real_start_ns=[job.start_ns for job in tracked],
        outcomes={job.spec.id: job.outcome for job in ran if job.outcome and job.outcome is not _DONE},
        assumptions=dict(Counter(assumed for _, assumed in lengths if assumed)),
        # One that ended unseen may have succeeded; if not, its children ended unseen too.
        events=[
            (job.end_ns, JobStateChange(job.spec.id, JobState.CANCELLED if job.outcome else _DONE))
            for job in tracked
            if job.was_cut_short() and not job.orphaned
            if job.start_ns < 0 or job.outcome in (JobState.CANCELLED, None)
        ],
        arrival_ns=arrival_ns,
        overran_ns={job.spec.id: job.limit_ns for job in ran if 0 < job.limit_ns < job.end_ns - job.start_ns},
        rerunnable={job.spec.id for job in tracked if job.rerunnable},
    )
    present = jobs_and_arrays(workload.jobs)
    cluster = Overrides(Cluster(history.config))
    for at, now_ns, event in history.changes:
        if isinstance(event, JobStateChange) and event.job_id in present:
            continue  # news of a parent that had ended: the simulated cluster gives its own
        if at > (position if isinstance(event, JobStateChange | JobUpdate) else settled):
            workload.events.append((now_ns, event))
        else:
            cluster.follow(event)
    workload.config, workload.hosts = cluster.config, cluster.cluster().hosts
    return workload


def jobs_and_arrays(jobs: list[JobSpec]) -> set[int]:
    return {job.id for job in jobs} | {job.array_id for job in jobs if job.array_id}


def load_recording(path: str | PathLike[str]) -> Workload:
    """Return a whole recording, for a cluster that starts empty."""
    recording = Recording(path)
    history = History(recording)
    settled = min((job.position for job in history.jobs.values()), default=NEVER)
    workload = workload_after(history, 0, settled)
    assumptions = Counter(workload.assumptions)
    held = [job for job in history.live.values() if job.spec.held and job.start_ns < 0]
    if held:
        assumptions.subtract(history.run_ns(job)[1] for job in held)
        workload = _without(workload, {job.spec.id for job in held}, assumptions)
        workload.skipped = {"still held when the recording ended": len(held)}
    for job in (history.jobs[spec.id] for spec in workload.jobs if spec.submit_ns <= history.start_ns):
        if 0 <= job.start_ns < history.start_ns:
            assumptions["already ran when the recording began: starts no sooner than it did"] += 1
        elif job.position == 0 or job.spec.submit_ns < history.start_ns - SECOND_NS:
            assumptions["already waited when the recording began: starts no sooner than that"] += 1
    workload.assumptions = dict.fromkeys(recording.warnings, 0) | +assumptions
    if workload.jobs:
        _add_outages(workload, history, settled)
    return workload


def _arrival_ns(job: TrackedJob, history: History) -> int:
    if 0 <= job.start_ns < history.start_ns:
        return job.start_ns
    return job.arrival_ns or max(history.start_ns, job.spec.submit_ns)


def _without(workload: Workload, ids: set[int], assumptions: Counter[str]) -> Workload:
    kept = workload.subset([row for row, job in enumerate(workload.jobs) if job.id not in ids])
    gone = jobs_and_arrays(workload.jobs) - jobs_and_arrays(kept.jobs)
    for row, job in enumerate(kept.jobs):
        if not gone.isdisjoint(job.after + job.after_any + job.after_fail):
            assumptions[PARENT_SKIPPED] += 1
            parents = {kind: tuple(sorted(set(getattr(job, kind)) - gone)) for kind in PARENTS}
            kept.jobs[row] = replace(job, **parents)
    return kept


def _add_outages(workload: Workload, history: History, settled: int) -> None:
    """Give the workload every host that was ever there, and events that keep each away while it was not.

    Once the last job has ended all are there, or a slower variant would lose its jobs to the shutdown.
    """
    first = {host.name: host for host in workload.hosts}
    pushes = (event for _, event in workload.events if isinstance(event, HostPush))
    hosts = first | {host.name: host for push in pushes for host in push.hosts}
    early: list[Event] = []
    if resized := tuple(host for host in first.values() if host != hosts[host.name]):
        early.append(HostPush(resized))
    early += (HostLoss(name) for name in hosts if name not in first)
    early += open_outages(change.event for change in history.changes if change.position <= settled)
    # Jobs that already ran may have been on a host that was closed after they started.
    begin_ns = min(workload.arrival_ns or ())
    heard_ns = min(job.arrival_ns for job in history.jobs.values()) or history.start_ns
    events = [(heard_ns if isinstance(event, HostClose) else begin_ns, event) for event in early]
    last_ns = history.now_ns if history.live else max(job.end_ns for job in history.jobs.values())
    for at_ns, event in workload.events:
        if at_ns < last_ns or not isinstance(event, HostClose | HostLoss):
            events.append((at_ns, event))
    for outage in open_outages(event for _, event in events):
        back = HostPush((hosts[outage.host],)) if type(outage) is HostLoss else HostClose(outage.host, False)
        events.append((last_ns, back))
        workload.assumptions["hosts that were closed or lost are back after the last recorded job"] = 0
    workload.hosts, workload.events = tuple(hosts.values()), events
