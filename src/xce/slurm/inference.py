"""Inferring a cluster from where and when its jobs ran.

A host is as large as the most that was in use on it at once, so the result is a lower bound. Only jobs
on one host add up, because the history does not say how a larger job was split. Without the hosts'
names, the cluster is one pool as large as the most slots in use at once.
"""

from collections import defaultdict
from heapq import heappop, heappush
from operator import itemgetter

from xce.config.hostnames import MAX_HOSTS, MAX_LISTED_HOSTS, collect_hosts
from xce.config.tables import MAX_QUEUES
from xce.core.model.config import Config
from xce.core.model.specs import MAX_GPUS, MAX_SLOTS, HostSpec
from xce.errors import InputError
from xce.slurm.jobs import Run
from xce.slurm.values import host_names
from xce.text.units import DAY_NS
from xce.workloads.workload import POOL

_ADVICE = "Give a folder from `xce slurm collect` or --cluster slurm.conf, or edit it after --write-cluster."

Use = tuple[int, int, int, int, int]  # of a host: start, end, slots, memory and GPUs


def infer(runs: list[Run]) -> tuple[tuple[HostSpec, ...], dict[str, str], str]:
    """Return the hosts, the nodes of each partition as ranges, and a note that says where they come from."""
    ran = [run for run in runs if run.run_ns >= 0]
    groups: defaultdict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in ran:
        groups[run.owner.queue, run.nodes].append(run)
    partitions: dict[str, set[str]] = {queue: set() for queue, _ in groups}
    if len(partitions) > MAX_QUEUES:
        raise InputError(f"the jobs name over {MAX_QUEUES:,} partitions; is that the right column?")
    timed = ran[0].start_ns >= 0
    if hosts := _hosts(groups, partitions) if timed else ():
        found = f"every host that ran a job ({len(hosts):,}), as large as its busiest moment"
    else:
        slots = peak(_uses(ran))[0] if timed else max(run.size.slots for run in ran)
        hosts = (HostSpec(POOL, min(slots, MAX_SLOTS)),)
        found = f"one pool of {slots:,} slots, " + ("the most in use at once" if timed else "the widest job")
    nodes = {Config().queues[0].name: ""} if "" in partitions else {}
    for queue, names in sorted(partitions.items()):
        if queue and "," not in queue:
            nodes.setdefault(queue, collect_hosts(sorted(names)) if 0 < len(names) < len(hosts) else "")
    return hosts, nodes, f"The cluster is inferred from the history: {found}. {_ADVICE}"


def _hosts(groups: dict[tuple[str, str], list[Run]], partitions: dict[str, set[str]]) -> tuple[HostSpec, ...]:
    """Add each partition's hosts to it. Return none if a job names none, or they are too many to list."""
    alone: defaultdict[str, list[Run]] = defaultdict(list)
    shares: defaultdict[tuple[int, int, int], set[str]] = defaultdict(set)
    budget = MAX_LISTED_HOSTS + 100 * len(groups)
    for (queue, nodes), runs in groups.items():
        partitions[queue].update(names := host_names(nodes))
        budget -= len(names)
        if not names or budget < 0 or len(partitions[queue]) > MAX_HOSTS:
            return ()
        if len(names) == 1:
            alone[names[0]] += runs
            continue
        for size in {run.size for run in runs}:
            slots, gpus = -(-size.slots // len(names)), -(-size.needs.gpus // len(names))
            shares[slots, size.needs.mem_for(slots), gpus].update(names)
    sizes = {name: peak(_uses(runs)) for name, runs in alone.items()}
    for share, hosts in shares.items():
        for name in hosts:
            sizes[name] = list(map(max, sizes.get(name, share), share))
    return tuple(_host(name, *sizes[name]) for name in sorted(sizes))


def _host(name: str, slots: int, mem_mib: int, gpus: int) -> HostSpec:
    amounts = {"mem": mem_mib, "gpus": min(gpus, MAX_GPUS)}
    return HostSpec(name, min(slots, MAX_SLOTS), {key: amount for key, amount in amounts.items() if amount})


def _uses(runs: list[Run]) -> list[Use]:
    uses = []
    for run in runs:
        start_ns, slots, needs = run.start_ns, run.size.slots, run.size.needs
        end_ns = run.end_ns if start_ns <= run.end_ns < start_ns + run.run_ns else start_ns + run.run_ns
        uses.append((start_ns, end_ns, slots, needs.mem_for(slots), needs.gpus))
    return uses


def peak(uses: list[Use]) -> list[int]:
    """Return the most slots, memory and GPUs in use at once.

    In a long history the busiest day is left out: on the night that the clocks go back, jobs that
    followed one another seem to overlap.
    """
    running: list[tuple[int, int, int, int]] = []
    daily: list[list[int]] = []
    slots_used = mem_used = gpus_used = 0
    day, most = -1, [0, 0, 0]
    for start_ns, end_ns, slots, mem_mib, gpus in sorted(uses):
        while running and running[0][0] <= start_ns:
            ended = heappop(running)
            slots_used, mem_used, gpus_used = slots_used - ended[1], mem_used - ended[2], gpus_used - ended[3]
        heappush(running, (end_ns, slots, mem_mib, gpus))
        slots_used, mem_used, gpus_used = slots_used + slots, mem_used + mem_mib, gpus_used + gpus
        if start_ns // DAY_NS != day:
            day, most = start_ns // DAY_NS, [slots_used, mem_used, gpus_used]
            daily.append(most)
        elif slots_used > most[0] or mem_used > most[1] or gpus_used > most[2]:
            most[:] = max(most[0], slots_used), max(most[1], mem_used), max(most[2], gpus_used)
    rank = -2 if len(daily) >= 7 else -1
    peaks = (sorted(amounts)[rank] for amounts in zip(*daily, strict=True))
    return [max(amount, *map(itemgetter(field), uses)) for field, amount in enumerate(peaks, 2)]
