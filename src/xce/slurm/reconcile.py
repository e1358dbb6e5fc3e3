"""What a history records outranks what is assumed of its cluster: a job that ran there runs again, whole.

This is judged once, on the cluster as it was given. A change to it may still turn jobs away.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from xce.config.cluster import Cluster
from xce.core import queries
from xce.core.engine import Core
from xce.core.model.config import Config, ProjectTree, QosConfig, QueueConfig
from xce.core.model.events import HostPush
from xce.core.model.specs import JobSpec
from xce.pickers.registry import built_in_registry
from xce.slurm.cluster import SlurmCluster
from xce.slurm.inference import Use, peak
from xce.slurm.values import host_names
from xce.text.units import SECOND_NS
from xce.workloads.fit import fit_names, project_of
from xce.workloads.requests import RequestFitter
from xce.workloads.workload import Needs, Workload

_TRACKING = (
    "the hosts have GPUs but no job shows one, so GPUs hold nothing up, and more of them would gain nothing; "
    "Slurm records them once slurm.conf has AccountingStorageTRES=gres/gpu"
)
_EXTENDED = "its limit is over the maximum: taken to have been extended by an operator as it started"
_SHARED_MEMORY = "jobs really shared nodes that could not hold their memory, so the site does not allocate it"
_FORBIDDEN = "ran although the cluster, as it is described, would not let it: does without "
_EXCEPTION = "exception"  # a queue or QOS with no rules
_SAMPLE = 20_000  # jobs

_Fields = dict[str, str]  # of a job's spec


def reconciled(workload: Workload, cluster: Cluster) -> Workload:
    if not workload.requests or workload.admitted_by:
        return workload
    own = workload.site if workload.site and workload.site.hosts else cluster
    named, own = fit_names(replace(workload, events=[]), own)
    judge, assumed = _Judge(own), Counter(workload.assumptions)
    jobs, requests, extended_ns = list(workload.jobs), list(workload.requests), {}
    if _shared_memory(workload, own):
        requests, assumed[_SHARED_MEMORY] = [replace(needs, mem_mib=0) for needs in requests], 0
    for row, (job, nodes) in enumerate(zip(named.jobs, workload.nodes or (), strict=True)):
        needs = requests[row]
        if needs.least_slots < needs.slots and job.queue in judge.exclusive:
            needs = requests[row] = replace(needs, slots=needs.least_slots)
        if job.id in workload.never_ran:
            continue
        project = judge.alike_project(job.project, job.user)
        most_ns = judge.most_ns(job.queue, job.qos, project)
        if 0 < most_ns < (job.limit_ns or workload.run_ns[row]):
            extended_ns[job.id] = job.limit_ns or workload.run_ns[row]
            jobs[row] = replace(jobs[row], limit_ns=most_ns)
            assumed[_EXTENDED] += 1
        fewer, fields, why = judge.relaxed(job.queue, job.qos, project, needs)
        if why and judge.slots_of(nodes) >= job.slots:  # else this is not its own cluster
            requests[row], jobs[row] = fewer, replace(jobs[row], **fields)
            assumed[_FORBIDDEN + why] += 1
    if any(host.resources.get("gpus") for host in own.hosts) and not any(needs.gpus for needs in requests):
        assumed[_TRACKING] = 0
    changes = {"jobs": jobs, "requests": requests, "extended_ns": extended_ns, "assumptions": dict(assumed)}
    return replace(workload, admitted_by=own.config, **changes)


def _shared_memory(workload: Workload, cluster: Cluster) -> bool:
    """Say whether the history shows that memory is not allocated. `scontrol show nodes` does not tell."""
    site = cluster.site if isinstance(cluster, SlurmCluster) else None
    if not site or not site.from_scontrol or "selecttypeparameters" in site.settings:
        return False
    uses: defaultdict[str, list[Use]] = defaultdict(list)
    columns = workload.jobs, workload.requests, workload.nodes, workload.real_start_ns, workload.run_ns
    sample = zip(*((column or [])[:_SAMPLE] for column in columns), strict=False)
    for job, needs, nodes, start_ns, run_ns in sample:
        if start_ns >= 0:
            uses[nodes].append((start_ns, start_ns + run_ns - SECOND_NS, job.slots, needs.mem_mib, 0))
    for host in cluster.hosts:
        if own := uses.get(host.name):
            (slots, mem_mib, _), largest_mib = peak(own), max(use[3] for use in own)
            if slots <= host.slots and largest_mib <= host.resources.get("mem", mem_mib) < mem_mib:
                return True
    return False


class _Judge:
    def __init__(self, cluster: Cluster) -> None:
        self._config = config = cluster.config
        self._slots = {host.name: host.slots for host in cluster.hosts}
        self._fitter = RequestFitter(cluster)
        self._tree = ProjectTree(config)
        self._alike: dict[str, str] = {"[]": ""}  # a project for each chain of limits
        self._enough_mib: dict[tuple[str, str, str, Needs], int] = {}  # the most that was found to fit
        self.exclusive = {queue.name for queue in config.queues if "exclusive" in queue.resreq}
        self.most_ns, self.relaxed = cache(self._most_ns), cache(self._relaxed)
        self.alike_project = cache(self._alike_project)
        queues = tuple(replace(queue, job_pick_plugin="") for queue in config.queues)
        qos = {each.name: each for each in (QosConfig(_EXCEPTION), *config.qos)}
        plain = replace(config, job_pick_plugin=Config().job_pick_plugin, pickers={})
        plain = replace(plain, queues=queues, qos=tuple(qos.values()))
        self._core = Core(built_in_registry(), config=plain.with_queue(QueueConfig(_EXCEPTION)))
        self._core.push_events([HostPush(cluster.hosts)])

    def slots_of(self, nodes: str) -> int:
        """Return how many slots these hosts have, or 0 unless the cluster has them all."""
        sizes = [self._slots.get(name, 0) for name in host_names(nodes)]
        return sum(sizes) * all(sizes)

    def _alike_project(self, project: str, user: str) -> str:
        """Return the first project with the same limits as this job's, so that many are judged together."""
        project = project_of(self._config, project, user)
        rules = self._tree.lineage(project)
        limits = ((each.max, each.max_per_user, each.max_per_job, each.max_time_ns) for each in rules)
        return self._alike.setdefault(str(list(filter(any, limits))), project)

    def _most_ns(self, queues: str, qos: str, project: str) -> int:
        config = self._config
        names = (queues or config.queues[0].name).split(",")
        limits = [queue.max_time_ns for queue in config.queues if queue.name in names]
        limits = [max(limits) if all(limits) else 0]
        limits += [each.max_time_ns for each in config.qos if each.name == (qos or config.default_qos)]
        limits += [each.max_time_ns for each in self._tree.lineage(project)]
        return min(filter(None, limits), default=0)

    def _relaxed(self, queue: str, qos: str, project: str, needs: Needs) -> tuple[Needs, _Fields, str]:
        """Return the nearest request that can run, and what it does without, if anything."""
        rest = queue, qos, project, replace(needs, mem_mib=0)
        if 0 < needs.mem_mib <= self._enough_mib.get(rest, -1):
            return needs, {}, ""
        for fewer, fields, why in _relaxations(needs):
            slots, resreq, _ = self._fitter.fit(fewer, queue)
            spec = JobSpec(1, 0, slots or needs.slots, 1, "", queue, project, resreq=resreq, qos=qos)
            if not queries.obstacle(self._core, replace(spec, **fields)):
                if not why:
                    self._enough_mib[rest] = max(needs.mem_mib, self._enough_mib.get(rest, -1))
                return fewer, fields, why
        return needs, {}, ""


def _relaxations(needs: Needs) -> Iterator[tuple[Needs, _Fields, str]]:
    yield needs, {}, ""
    yield replace(needs, uneven=needs.hosts > 1), {}, "an even split"
    yield replace(needs, select="", gpu_model=""), {}, "its features or model of GPU"
    yield replace(needs, mem_mib=0), {}, "its memory"
    exceptions = {"qos": _EXCEPTION, "project": "", "queue": _EXCEPTION}
    for field, value in exceptions.items():
        yield needs, {field: value}, f"the rules of its {field.replace('qos', 'QOS')}"
    bare = replace(needs, select="", gpu_model="", mem_mib=0, uneven=needs.hosts > 1, shared=())
    yield bare, {}, "its memory, features or licences"
    yield replace(bare, gpus=0), {}, "its GPUs"
    yield replace(bare, gpus=0), exceptions, "all rules and requests but its slots"
