"""Fitting a workload to the cluster on which it is to be simulated.

Ids never change, and every change is counted in the workload that is returned.
A job that asks for more than a described host has is left alone: that it cannot run is a result.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from xce.config.cluster import Cluster
from xce.config.tables import MAX_QUEUES
from xce.core.model.config import Config, ProjectTree, QosConfig, QueueConfig, Reservation
from xce.core.model.events import ConfigUpdate, Event, HostClose, HostLoss, JobUpdate
from xce.core.model.specs import JobSpec
from xce.core.resreq import Resreq, parse_resreq
from xce.errors import InputError
from xce.recording.roster import updated_config
from xce.text.units import MAX_DURATION_NS
from xce.text.wording import listed
from xce.workloads.overrides import Overrides, Reshape, outage_events
from xce.workloads.period import pinned
from xce.workloads.requests import ONE_POOL, RequestFitter, is_pool
from xce.workloads.workload import Workload

_ANYWHERE = "span[any]"
_SCOPES = attrgetter("queue", "qos", "project", "user")


def fit_workload(
    workload: Workload, cluster: Cluster, changes: Sequence[Reshape] = ()
) -> tuple[Workload, Cluster]:
    """`changes` are those that made `cluster` of the workload's own. With none, its policy stays as it is."""
    if workload.events:
        workload = _fit_events(workload, cluster, changes or [lambda _: cluster])
    if cluster.outages:
        workload = replace(workload, events=[*workload.events, *_closings(cluster)])
    if workload.flat:
        return _fit_flat(workload, cluster), _fit_projects(workload, cluster)
    workload, cluster = fit_names(workload, cluster)
    if workload.requests:
        return _fit_slurm(workload, cluster)
    if is_pool(cluster.hosts):
        workload = _fit_pool(workload, cluster.config.resources)
    return workload, cluster


def fit_names(workload: Workload, cluster: Cluster) -> tuple[Workload, Cluster]:
    """Give the cluster the queues, QOS and projects that the jobs name."""
    workload, cluster = fit_queues(workload, cluster)
    config = cluster.config
    known = {qos.name for qos in config.qos}
    if not is_recording(workload) and (unknown := sorted({job.qos for job in workload.jobs} - known - {""})):
        if len(unknown) > MAX_QUEUES:
            raise InputError(f"the jobs name {len(unknown):,} QOS; is that the right column?")
        cluster = replace(cluster, config=replace(config, qos=(*config.qos, *map(QosConfig, unknown))))
        if known or unknown[1:]:
            note = f"the cluster has no QOS {listed(unknown, len(unknown), 5)}: added, with no rules"
            workload = replace(workload, assumptions=workload.assumptions | {note: 0})
    return workload, _fit_projects(workload, cluster)


def project_of(config: Config, project: str, user: str) -> str:
    """Return the subproject that stands for a Slurm user with limits of their own, or else the project."""
    return own if (own := f"{project}/{user}") in config.projects else project


def fit_queues(workload: Workload, cluster: Cluster) -> tuple[Workload, Cluster]:
    """Give the cluster the queues that the jobs name, and that no config of it will have."""
    config, queues = cluster.config, cluster.config.queues
    known = {queue.name for queue in queues}
    named = [job.queue for job in workload.jobs]
    for _, event in workload.events:
        config = updated_config(config, event)
        known.update(queue.name for queue in config.queues)
        if isinstance(event, JobUpdate) and event.queue:
            named.append(event.queue)
    unknown = Counter[str]()
    for names, count in Counter(named).items():
        unknown.update({name: count for name in names.split(",") if name and name not in known})
    if not unknown:
        return workload, cluster
    if len(queues) + len(unknown) > MAX_QUEUES:
        raise InputError(f"the jobs name {len(unknown):,} queues, over the limit of {MAX_QUEUES:,}")
    assumptions = dict(workload.assumptions)
    meant = {}
    for name, count in sorted(unknown.items()):
        # Fixed-width sacct output ends a name that it had to cut with a plus.
        matches = [queue for queue in known if name.endswith("+") and queue.startswith(name[:-1])]
        matches += [queue for queue in known if queue.lower() == name.lower()]
        if len(matches) == 1:
            meant[name] = matches[0]
            assumptions[f"the queue {name!r} is taken to be {matches[0]!r}"] = count
        else:
            queues += (QueueConfig(name, queues[0].priority, queues[0].job_pick_plugin),)
            assumptions[f"the cluster has no queue {name!r}: added, with every host and no limits"] = count
    jobs = workload.jobs
    if meant:
        lists = {names: ",".join(meant.get(name, name) for name in names.split(",")) for names in set(named)}
        jobs = [replace(job, queue=lists[job.queue]) for job in jobs]
    config = replace(cluster.config, queues=queues)
    return replace(workload, jobs=jobs, assumptions=assumptions), replace(cluster, config=config)


def _fit_events(workload: Workload, cluster: Cluster, changes: Sequence[Reshape]) -> Workload:
    overrides = Overrides(Cluster(workload.config or Config(), workload.hosts))
    overrides.reshape(cluster, changes)
    fitted = replace(workload, events=[], assumptions=dict(workload.assumptions))
    for at_ns, recorded in sorted(workload.events, key=itemgetter(0)):
        if event := overrides.follow(recorded):
            fitted.events.append((at_ns, event))
        if isinstance(event, ConfigUpdate):
            fitted.assumptions["the config changes when it did in the history, except in what you set"] = 0
        elif isinstance(recorded, HostLoss) or (isinstance(recorded, HostClose) and recorded.closed):
            which = "are as in the history" if event else "that this cluster lacks are left out"
            fitted.assumptions[f"outages of hosts {which}"] = 0
    return fitted


def _closings(cluster: Cluster) -> Iterator[tuple[int, Event]]:
    spans: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for outage in cluster.outages:
        for name in outage.hosts:
            spans[name].append((outage.start_ns, outage.end_ns))
    for host in cluster.hosts:
        yield from outage_events(host, spans[host.name], lost=False)


def _fit_pool(workload: Workload, shared: Collection[str]) -> Workload:
    events = list(workload.events)
    for at, (at_ns, event) in enumerate(events):
        if isinstance(event, JobUpdate) and event.resreq:
            events[at] = at_ns, replace(event, resreq=_shared_part(event.resreq, shared))
    return _rewrite(replace(workload, events=events), ONE_POOL, lambda job: _shared_part(job.resreq, shared))


def _shared_part(resreq: str, shared: Collection[str]) -> str:
    """Return what a requirement asks of the cluster's shared resources."""
    if not shared:
        return ""
    parsed = parse_resreq(resreq)
    kept = tuple(usage for usage in parsed.rusage if usage.name in shared)
    if parsed == Resreq(rusage=kept):
        return resreq
    return " ".join(f"rusage[{usage.name}={usage.amount}{'/slot' * usage.per_slot}]" for usage in kept)


def _fit_flat(workload: Workload, cluster: Cluster) -> Workload:
    slots = sum(host.slots for host in cluster.hosts)
    if max(map(attrgetter("slots"), workload.jobs), default=0) > slots:
        rows = [row for row, job in enumerate(workload.jobs) if job.slots <= slots]
        skipped = Counter(workload.skipped)
        skipped["wider than the machine"] += len(workload.jobs) - len(rows)
        workload = replace(workload.subset(rows), skipped=dict(skipped))
    if len(cluster.hosts) > 1:
        note = "the log knows no hosts: a job may take its slots on any of them"
        workload = _rewrite(workload, note, lambda job: _ANYWHERE)
    return workload


def is_recording(workload: Workload) -> bool:
    return workload.config is not None and workload.requests is None


def _fit_projects(workload: Workload, cluster: Cluster) -> Cluster:
    """Take a history's projects as real, unless it is a recording or the cluster has rules for its own."""
    config = cluster.config
    if is_recording(workload) or (config.project_rules and not workload.requests):
        return cluster
    if {"", *config.projects}.issuperset(map(attrgetter("project"), workload.jobs)):
        return cluster
    return replace(cluster, config=replace(config, open_projects=True))


def _fit_slurm(workload: Workload, cluster: Cluster) -> tuple[Workload, Cluster]:
    config, requests = cluster.config, workload.requests or []
    fitter = RequestFitter(cluster, any(needs.gpus % (needs.hosts or 1) for needs in set(requests)))
    # A history shows the limit that a job had, so one with none did not have its queue's default.
    unlimited = {one.name: one.max_time_ns or MAX_DURATION_NS for one in config.queues if one.default_time_ns}
    has_own = any("/" in name for name in config.projects)
    jobs, assumed = [], Counter[str]()
    for job, needs in zip(workload.jobs, requests, strict=True):
        slots, resreq, notes = fitter.fit(needs, job.queue)
        if notes:
            assumed.update(notes)
        if resreq != job.resreq or 0 < slots != job.slots or has_own or not job.limit_ns:
            project = project_of(config, job.project, job.user)
            limit_ns = job.limit_ns or unlimited.get(job.queue or config.queues[0].name, 0)
            job = replace(job, slots=slots or job.slots, resreq=resreq, project=project, limit_ns=limit_ns)
        jobs.append(job)
    notes_now = workload.assumptions | assumed | _count_unmodelled(cluster, jobs)
    workload = pinned(replace(workload, jobs=jobs, assumptions=notes_now), cluster.hosts)
    config = replace(config, resources=fitter.resources, reservations=_reservations(workload, cluster))
    return workload, replace(cluster, config=_with_usage(config, workload.usage))


def _count_unmodelled(cluster: Cluster, jobs: list[JobSpec]) -> dict[str, int]:
    """Return a note for each setting that is not modelled, with the number of jobs that it touches."""
    touched = Counter({("", ""): len(jobs)})
    if set(cluster.unmodelled.values()) - {("", "")}:
        tree = ProjectTree(cluster.config)
        for (queues, qos, project, user), count in Counter(map(_SCOPES, jobs)).items():
            scopes = {("qos", qos), ("project", f"{project}/{user}")}
            scopes.update(("queue", name) for name in queues.split(","))
            scopes.update(("project", each.name) for each in tree.lineage(project))
            touched.update(dict.fromkeys(scopes, count))
    counts = ((text, touched[scope]) for text, scope in cluster.unmodelled.items())
    return {f"not modelled: {text}{'' if count else ' (no job)'}": count for text, count in counts}


def _reservations(workload: Workload, cluster: Cluster) -> tuple[Reservation, ...]:
    """Return the cluster's own, and those of the history that are on hosts which it has."""
    names = {host.name for host in cluster.hosts}
    past = (each for each in workload.reservations if not each.hosts or names.intersection(each.hosts))
    return tuple({each.name: each for each in (*past, *cluster.config.reservations)}.values())


def _with_usage(config: Config, usage: dict[str, dict[str, int]]) -> Config:
    by_project: dict[str, dict[str, int]] = {}
    for project, users in usage.items():
        for user, used in users.items():
            by_project.setdefault(project_of(config, project, user), {})[user] = used
    pickers = {
        name: json.dumps({"usage": by_project} | json.loads(config.pickers.get(name, "{}")), sort_keys=True)
        for name in config.picker_names()
        if usage and name in ("builtin_multifactor", "builtin_fairshare")
    }
    return replace(config, pickers=config.pickers | pickers)


def _rewrite(workload: Workload, note: str, resreq_of: Callable[[JobSpec], str]) -> Workload:
    jobs, changed = list(workload.jobs), 0
    for row, job in enumerate(jobs):
        if (resreq := resreq_of(job)) != job.resreq:
            jobs[row] = replace(job, resreq=resreq)
            changed += 1
    notes = workload.assumptions | {note: changed}
    return replace(workload, jobs=jobs, assumptions=notes) if changed else workload
