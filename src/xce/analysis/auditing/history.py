"""What really happened: when each job waited, and when and where it ran, lost runs included."""

from collections import Counter
from functools import cache, cached_property
from operator import attrgetter

from msgspec.structs import replace

from xce.analysis.auditing.placing import choose_hosts, split_uneven
from xce.analysis.auditing.spans import Stay, Wait
from xce.config.cluster import Cluster
from xce.core.model.events import JobStateChange
from xce.core.model.specs import NEVER, HostSpec, JobSpec
from xce.core.resreq import parse_resreq
from xce.errors import InputError
from xce.slurm.values import host_names
from xce.workloads.workload import LostRun, Workload

_Run = tuple[int, int, str, LostRun | None]  # its start, its end, its hosts, and whether it was cut short


class History:
    """The stays and the waits of a fitted workload, each in order of their starts."""

    def __init__(self, workload: Workload, cluster: Cluster, period_ns: tuple[int, int]) -> None:
        self.workload, self.config = workload, cluster.config
        self.hosts = {host.name: host for host in cluster.hosts}
        self.hosts_guessed = len(self.hosts) > 1 and not any(workload.nodes or ())
        self.stays: list[Stay] = []
        self.waits: list[Wait] = []
        self.notes = Counter[str]()
        self._queues = {queue.name: queue for queue in cluster.config.queues}
        self._hosts_of = cache(self._known_hosts)
        starts = workload.real_start_ns or []
        ran = [row for row, start_ns in enumerate(starts) if start_ns >= 0]
        self.measured = {row for row in ran if period_ns[0] <= workload.jobs[row].submit_ns < period_ns[1]}
        if not self.measured:
            raise InputError("no job that was submitted in the period has a start time, so no wait is known")
        self.begin_ns = max(period_ns[0], workload.jobs[0].submit_ns)
        self.end_ns = max(starts[row] for row in self.measured) + 1  # of the last wait that is measured
        self.waited_ns = sum(starts[row] - workload.jobs[row].submit_ns for row in self.measured)
        self._add_jobs(starts)
        self.stays.sort(key=attrgetter("start_ns"))
        self.waits.sort(key=attrgetter("start_ns"))
        if self.hosts_guessed:
            choose_hosts(self.stays, cluster)
            self.notes["the history does not say where jobs ran, so the scheduler chose their hosts"] = 0
        else:
            split_uneven(self.stays)
        if homeless := sum(not stay.hosts for stay in self.stays):
            self.notes["ran, but has no place on this cluster: holds nothing"] = homeless
        if 2 * homeless > len(self.stays):
            raise InputError("most jobs have no place on this cluster's hosts; give the one that they ran on")

    @cached_property
    def by_host(self) -> dict[str, list[Stay]]:
        stays: dict[str, list[Stay]] = {name: [] for name in self.hosts}
        for stay in self.stays:
            for host in stay.hosts:
                stays[host.name].append(stay)
        return stays

    def label(self, row: int) -> str:
        labels = self.workload.labels
        return labels[row] if labels else str(self.workload.jobs[row].id)

    def _add_jobs(self, starts: list[int]) -> None:
        workload = self.workload
        ended_ns = {each.job_id: at_ns for at_ns, each in workload.events if isinstance(each, JobStateChange)}
        for job, start_ns, run_ns in zip(workload.jobs, starts, workload.run_ns, strict=True):
            if start_ns >= 0:
                ended_ns[job.id] = start_ns + run_ns
            if job.array_id:
                ended_ns[job.array_id] = max(ended_ns.get(job.array_id, 0), ended_ns.get(job.id, 0))
        for row, job in enumerate(workload.jobs):
            if parents := job.after + job.after_any + job.after_fail:
                begin_ns = max(job.begin_ns, *(ended_ns.get(parent, 0) for parent in parents))
                job = replace(job, after=(), after_any=(), after_fail=(), begin_ns=begin_ns)
            lost = workload.lost_runs.get(job.id, ())
            runs: list[_Run] = [(run.start_ns, run.end_ns, run.nodes, run) for run in lost]
            if starts[row] >= 0:
                nodes = workload.nodes[row] if workload.nodes else ""
                runs.append((starts[row], ended_ns[job.id], nodes, None))
            since_ns, requeued = job.submit_ns, False
            for run in runs:
                self.stays.append(stay := self._stay(row, job, run, since_ns))
                self.waits.append(Wait(row, job, since_ns, stay.start_ns, stay, requeued))
                if stay.lost:
                    since_ns, requeued = max(stay.lost.end_ns, since_ns), True
                    job = replace(job, begin_ns=since_ns + workload.requeue_delay_ns)
            if starts[row] < 0 and since_ns < ended_ns.get(job.id, 0) < NEVER:
                self.waits.append(Wait(row, job, since_ns, ended_ns[job.id], None, requeued))

    def _stay(self, row: int, job: JobSpec, run: _Run, since_ns: int) -> Stay:
        start_ns, end_ns, nodes, lost = run
        hosts, named = self._hosts_of(nodes)
        if 0 < len(hosts) < named:
            self.notes["ran in part on hosts that the cluster lacks: holds only the others"] += 1
        if "," in job.queue or not job.queue:
            names = job.queue.split(",") if job.queue else [self.config.queues[0].name]
            queues, held = [self._queues[name] for name in names if name], {host.name for host in hosts}
            fitting = (one for one in queues if not one.hosts or held.issubset(one.hosts))
            job = replace(job, queue=next(fitting, queues[0]).name)
        if job.id in self.workload.extended_ns:
            job = replace(job, limit_ns=self.workload.extended_ns[job.id])
        each, more = divmod(job.slots, named)
        slots = [host.slots for host in hosts]
        if not (parse_resreq(job.resreq).exclusive or "exclusive" in self._queues[job.queue].resreq):
            slots = [min(each + (at < more) or 1, most) for at, most in enumerate(slots)]
        return Stay(row, job, max(since_ns, start_ns), max(since_ns, start_ns, end_ns), hosts, slots, lost)

    def _known_hosts(self, nodes: str) -> tuple[tuple[HostSpec, ...], int]:
        """Return the hosts of a range that the cluster has, and how many it names."""
        if len(self.hosts) == 1:
            return tuple(self.hosts.values()), 1
        names = dict.fromkeys(host_names(nodes))
        return tuple(self.hosts[name] for name in names if name in self.hosts), max(len(names), 1)
