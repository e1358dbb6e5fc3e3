"""One variant's simulation: fit the workload to its cluster, drive the core, and collect what happened.

Nothing watches a run unless its GPUs, its hosts, a report or a recording need it.
"""

import os
from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec import Struct

from xce.analysis.chains import Chains
from xce.analysis.metrics import Schedule, count_gpus, measure
from xce.analysis.noise import jittered
from xce.analysis.observers import Placements, WaitCauses
from xce.analysis.result import Figures, Measure, Result
from xce.analysis.variants import Variant
from xce.core import queries
from xce.core.engine import Core
from xce.core.model.events import ConfigUpdate, HostPush
from xce.core.model.reasons import Reason
from xce.core.model.specs import JobSpec
from xce.core.picker import Picker
from xce.core.registry import Registry
from xce.pickers.registry import factory_of
from xce.plugins import load_registry
from xce.sim.cluster import SimulatedCluster
from xce.workloads.fit import fit_workload
from xce.workloads.workload import Workload

MAX_DRAWN_HOSTS = 64
MAX_DRAWN_JOBS = 20_000

FilePath = str | os.PathLike[str]
Plugins = Sequence[FilePath]


def make_core(variant: Variant, plugins: Plugins) -> tuple[Core, Registry]:
    """Return an empty core that accepts the variant's config, or raise InputError."""
    registry = load_registry(plugins)
    if (own := variant.own_picker) is not None:
        factory = (lambda: own) if isinstance(own, Picker) else factory_of(own)
        registry.add(variant.cluster.config.job_pick_plugin, factory)
    core = Core(registry)
    queries.check_config(core, variant.cluster.config)
    return core, registry


class Watch(Struct, frozen=True):
    """What to keep of a run besides its times."""

    hosts: bool = False
    detail: bool = False  # what a report shows


class VariantRun:
    """A simulated cluster with a workload that already has the variant's load, ready to run."""

    def __init__(self, workload: Workload, variant: Variant, plugins: Plugins, watch: Watch) -> None:
        fitted, described = fit_workload(workload, variant.cluster, variant.changes)
        core, self._registry = make_core(variant, plugins)
        core.push_events([ConfigUpdate(described.config), HostPush(described.hosts)])
        self.cluster = SimulatedCluster(core, start_delay_ns=variant.start_delay_ns)
        self._chains = Chains(fitted, described.config) if variant.split else None
        self.cluster.add_workload(self._chains.workload if self._chains else fitted)
        self._workload, self._fitted = workload, fitted

        hosts, resreqs = described.hosts, {queue.resreq for queue in described.config.queues}
        resreqs.update(() if workload.flat else (job.resreq for job in fitted.jobs))
        exclusive = any("exclusive" in resreq.lower() for resreq in resreqs)
        drawn = watch.detail and len(hosts) <= MAX_DRAWN_HOSTS and len(fitted.jobs) <= MAX_DRAWN_JOBS
        self._placements = Placements(exclusive, watch.hosts and len(hosts) > 1, drawn)
        if exclusive or drawn or self._placements.with_hosts or count_gpus(hosts):
            self.cluster.watchers.append(self._placements)
        self._causes = WaitCauses(self.cluster) if watch.detail else None
        self.cluster.watchers.extend(filter(None, [self._causes]))

    def run(self, record: FilePath | None = None, progress: Callable[[int], None] | None = None) -> Schedule:
        if record is None:
            self.cluster.run(None, progress)
        else:
            from xce.recording.recorder import Recorder

            with Recorder(os.fspath(record), self.cluster.core, self._registry, "simulation") as recorder:
                self.cluster.run(recorder.observe, progress)
        self.cluster.core.pickers.close()
        return self.schedule()

    def schedule(self) -> Schedule:
        cluster, jobs, fitted, placements = self.cluster, self._workload.jobs, self._fitted, self._placements
        start_ns, end_ns = cluster.start_ns, cluster.end_ns
        if self._chains:
            start_ns, end_ns = self._chains.joined(start_ns, end_ns)
        unfit: set[int] = set()
        if len(fitted.jobs) < len(jobs):
            unfit = {job.id for job in jobs}.difference(job.id for job in fitted.jobs)
            start_ns, end_ns = _padded(start_ns, jobs, unfit), _padded(end_ns, jobs, unfit)
        return Schedule(
            start_ns,
            end_ns,
            gpus=placements.gpus and placements.gpus | self._workload.real_gpus(),
            slots=placements.slots,
            hosts=placements.hosts,
            queues=cluster.queues,
            admitted=_admitted(fitted.jobs, cluster.jobs),
            unfit=unfit,
            outcomes=cluster.outcomes,
            cancelled=cluster.cancelled,
            orphaned=cluster.orphaned,
            refused=cluster.refused,
            never_started=_never_started(cluster, len(fitted.jobs)),
            skipped=fitted.skipped,
            assumptions=(self._chains.workload if self._chains else fitted).assumptions,
            preempted_slot_ns=cluster.preempted_slot_ns,
            waited_s=self._causes.waited_s() if self._causes else None,
            stays=placements.stays,
        )


def run_exactly(workload: Workload, variant: Variant, plugins: Plugins, watch: Watch) -> Schedule:
    return VariantRun(workload, variant, plugins, watch).run()


def run_jittered(
    workload: Workload,
    variant: Variant,
    plugins: Plugins,
    seed: str,
    left_out: set[int],
    measures: Sequence[Measure],
) -> Figures:
    """Its pickers hear no `fini`, so that what one writes there is of the exact run."""
    run = VariantRun(jittered(workload, seed), variant, plugins, Watch())
    run.cluster.run()
    schedule = run.schedule()
    metrics = measure(workload, schedule, variant.cluster.hosts, left_out)
    return Result(variant, workload, schedule, metrics).measured(measures)


def _admitted(submitted: list[JobSpec], jobs: list[JobSpec]) -> dict[int, tuple[str, str]]:
    pairs = zip(submitted, jobs, strict=False) if submitted != jobs else ()
    owners = attrgetter("project", "qos")
    return {new.id: owners(new) for old, new in pairs if owners(new) != owners(old)}


def _never_started(cluster: SimulatedCluster, rows: int) -> dict[int, Reason]:
    """Return the jobs that are still pending when nothing more can happen, each with its reason."""
    if not cluster.core.ledger.jobs:
        return {}
    ids = [job.id for job, end_ns in zip(cluster.jobs[:rows], cluster.end_ns, strict=False) if end_ns < 0]
    reasons = queries.reasons(cluster.core, ids)
    return {job_id: reason for job_id, reason in zip(ids, reasons, strict=True) if reason}


def _padded(column: list[int], jobs: list[JobSpec], missing: set[int]) -> list[int]:
    values = iter(column)
    return [-1 if job.id in missing else next(values) for job in jobs]
