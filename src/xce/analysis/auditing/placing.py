"""Where jobs held their slots, as far as a history does not say."""

from bisect import bisect_left
from collections import defaultdict
from heapq import heappop, heappush
from itertools import accumulate

from msgspec.structs import replace

from xce.analysis.auditing.spans import Stay
from xce.config.cluster import Cluster
from xce.core.engine import Core
from xce.core.model.config import Backfill, Config, QueueConfig
from xce.core.model.decisions import Dispatch
from xce.core.model.events import Event, HostPush, JobsPush, JobStateChange
from xce.core.model.specs import JobSpec, JobState
from xce.core.resreq import Spread, parse_resreq
from xce.pickers.registry import built_in_registry


def choose_hosts(stays: list[Stay], cluster: Cluster) -> None:
    """Have a core with no rules but the hosts of queues place each stay as it starts, if there is room."""
    queues = (QueueConfig(one.name, hosts=one.hosts, resreq=one.resreq) for one in cluster.config.queues)
    config = Config(backfill=Backfill.GREEDY, queues=tuple(queues), resources=cluster.config.resources)
    core, hosts = Core(built_in_registry(), config=config), {host.name: host for host in cluster.hosts}
    core.push_events([HostPush(cluster.hosts)])
    ends: list[tuple[int, int]] = []  # a heap
    for number, stay in enumerate(stays, 1):
        events: list[Event] = []
        while ends and ends[0][0] <= stay.start_ns:
            events.append(JobStateChange(heappop(ends)[1], JobState.DONE))
        spec = replace(JobSpec(number, 0, stay.job.slots), queue=stay.job.queue, resreq=stay.job.resreq)
        core.push_events([*events, JobsPush((spec,))], stay.start_ns)
        for decision in core.go(stay.start_ns):
            if isinstance(decision, Dispatch):
                stay.hosts = tuple(hosts[grant.host] for grant in decision.shares)
                stay.slots = [grant.slots for grant in decision.shares]
        heappush(ends, (stay.end_ns if stay.hosts else 0, number))


def split_uneven(stays: list[Stay]) -> None:
    """Give each stay that may be uneven over its hosts what the others leave there while it runs."""
    uneven = list(filter(_may_be_uneven, stays))
    hosts = {host.name: host for stay in uneven for host in stay.hosts}
    for stay in uneven:
        stay.slots = [1] * len(stay.hosts)
    changes = {name: defaultdict[int, int](int) for name in hosts}
    for stay in stays if uneven else ():
        for host, slots in zip(stay.hosts, stay.slots, strict=True):
            if host.name in changes:
                changes[host.name][stay.start_ns] -= slots
                changes[host.name][stay.end_ns] += slots
    times = {name: sorted(steps) for name, steps in changes.items()}
    free = {
        name: list(accumulate(map(steps.__getitem__, times[name]), initial=hosts[name].slots))[1:]
        for name, steps in changes.items()
    }
    for stay in uneven:
        names = [host.name for host in stay.hosts]
        spans = [
            slice(*(bisect_left(times[name], at) for at in (stay.start_ns, stay.end_ns))) for name in names
        ]
        rooms = [min(free[name][span], default=0) for name, span in zip(names, spans, strict=True)]
        left = stay.job.slots - len(rooms)
        for limits in (rooms, [host.slots for host in stay.hosts]):  # the second, if they leave too little
            for at in sorted(range(len(rooms)), key=rooms.__getitem__, reverse=True):
                more = max(min(left, limits[at], stay.hosts[at].slots - stay.slots[at]), 0)
                stay.slots[at] += more
                left -= more
        for name, span, slots in zip(names, spans, stay.slots, strict=True):
            free[name][span] = [each - slots + 1 for each in free[name][span]]


def _may_be_uneven(stay: Stay) -> bool:
    if len(stay.hosts) < 2 or sum(stay.slots) == sum(host.slots for host in stay.hosts):
        return False
    resreq = parse_resreq(stay.job.resreq)
    return resreq.uneven or resreq.span is Spread.ANY
