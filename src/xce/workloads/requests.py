"""A Slurm job's request, as one cluster can take it."""

from functools import cache

from msgspec.structs import replace

from xce.config.cluster import Cluster
from xce.core.model.specs import HostSpec
from xce.workloads.workload import DEFAULT_MEM, POOL, Needs

GPUS_IN_ALL = "gpus_in_all"
ONE_POOL = "the machine is one pool of slots: requests for memory, GPUs and hosts are ignored"


def is_pool(hosts: tuple[HostSpec, ...]) -> bool:
    return [(host.name, host.resources, host.attributes) for host in hosts[:2]] == [(POOL, {}, {})]


class RequestFitter:
    """A requirement has as many GPUs on each host. So where a job's do not divide evenly, it takes the fewest
    that one of its hosts must have had, and all jobs take theirs from a total for the cluster as well."""

    def __init__(self, cluster: Cluster, uneven_gpus: bool = False) -> None:
        hosts = cluster.hosts
        gpus = [host.resources.get("gpus", 0) for host in hosts]
        total = {GPUS_IN_ALL: sum(gpus)} if uneven_gpus and any(gpus) else {}
        self.resources = cluster.config.resources | total
        self.fit = cache(self._fit)
        self._default_mem, self._default_queue = cluster.default_mem, cluster.config.queues[0].name
        self._most_gpus, self._pool = max(gpus, default=0), is_pool(hosts)
        self._memory = any("mem" in host.resources for host in hosts)
        self._features = any(host.attributes for host in hosts)
        self._models = {gpu.model.lower() for host in hosts for gpu in host.gpus} - {""}
        types = [model for model in self._models if " " not in model]
        self._confusable = {one for one in types if sum(one in other for other in types) > 1}

    def _fit(self, needs: Needs, queue: str) -> tuple[int, str, tuple[str, ...]]:
        """Return a job's slots (0: those that it held), its requirement, and what was assumed."""
        notes = []
        shared = tuple(pair for pair in needs.shared if pair[0] in self.resources)
        if shared != needs.shared:
            notes.append("the cluster has no such licence: the request is ignored")
        if self._pool:
            plain = Needs(shared=shared).resreq()
            return 0, plain, (*notes, *[ONE_POOL] * (replace(needs, shared=shared).resreq() != plain))
        if needs.gpus and GPUS_IN_ALL in self.resources:
            shared += ((GPUS_IN_ALL, needs.gpus),)
        needs = replace(needs, shared=shared)
        default = self._default_mem.get(queue.partition(",")[0] or self._default_queue)
        if needs.mem_mib == DEFAULT_MEM and default and self._memory:
            needs = replace(needs, mem_mib=default.mem_mib, per_slot=default.per_slot)
            notes.append("no memory request: takes the default")
        elif needs.mem_mib > 0 and not self._memory:
            needs = replace(needs, mem_mib=0)
            notes.append("no host counts memory: the request is ignored")
        if needs.select and not self._features and "hname" not in needs.select:
            needs = replace(needs, select="")
            notes.append("no host has features: its constraint is ignored")
        if needs.gpu_model and not self._models:
            needs = replace(needs, gpu_model="")
            notes.append("no host names the model of its GPUs: any will do")
        elif needs.gpu_model in self._confusable:
            needs = replace(needs, gpu_model=f"={needs.gpu_model}")  # to Slurm, an a100_80gb is no a100
        if needs.gpus % max(needs.hosts, 1):
            fewest = max(1, needs.gpus - (needs.hosts - 1) * self._most_gpus)
            needs = replace(needs, gpus=fewest * needs.hosts)
            notes.append("its GPUs do not divide evenly among its hosts: all count, but not where each is")
        return needs.slots, needs.resreq(), tuple(notes)
