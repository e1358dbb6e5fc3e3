"""The cluster as time passes in a what-if: what was asked for outlasts what the history does later.

A setting is made again on each config of the history. A host that was given another size keeps it, and
still has its outages. One that was added, removed, closed or opened ignores the history's news of it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from xce.config.cluster import Cluster
from xce.config.windows import join_spans
from xce.core.model.events import ConfigUpdate, Event, HostClose, HostLoss, HostPush
from xce.core.model.specs import HostSpec
from xce.errors import InputError
from xce.recording.roster import updated_config

Reshape = Callable[[Cluster], Cluster]


class Overrides:
    def __init__(self, cluster: Cluster) -> None:
        self.config = cluster.config
        self.hosts = {host.name: host for host in cluster.hosts}
        self._reshapes: list[tuple[Cluster, Sequence[Reshape]]] = []  # each with what it was first made to
        self._sized: set[str] = set()
        self._pinned: set[str] = set()

    def cluster(self) -> Cluster:
        return Cluster(self.config, tuple(self.hosts.values()))

    def reshape(self, after: Cluster, changes: Sequence[Reshape]) -> list[Event]:
        """Become the cluster that these changes make of the present one. Return the events that do so."""
        self._reshapes.append((self.cluster(), changes))
        before, self.hosts = self.hosts, {host.name: host for host in after.hosts}
        fresh = tuple(host for host in after.hosts if before.get(host.name) != host)
        gone = [name for name in before if name not in self.hosts]
        self._sized.update(host.name for host in fresh)
        self._pinned.update(gone)
        events: list[Event] = [HostPush(fresh)] if fresh else []
        events += map(HostLoss, gone)
        if after.config != self.config:
            self.config = after.config
            events.append(ConfigUpdate(after.config))
        return events

    def pin(self, event: HostPush | HostClose | HostLoss) -> None:
        if isinstance(event, HostPush):
            self.hosts |= {host.name: host for host in event.hosts}
            self._pinned.update(host.name for host in event.hosts)
        else:
            self._pinned.add(event.host)

    def follow(self, event: Event) -> Event | None:
        """Return what is left of an event of the history, if anything."""
        if isinstance(event, HostPush):
            heard = (host for host in event.hosts if host.name not in self._pinned)
            hosts = {host.name: self.hosts[host.name] if host.name in self._sized else host for host in heard}
            self.hosts |= hosts
            return HostPush(tuple(hosts.values())) if hosts else None
        if isinstance(event, HostClose | HostLoss):
            return None if event.host in self._pinned else event
        before, self.config = self.config, updated_config(self.config, event)
        if self.config is before or not self._reshapes:
            return event
        for original, changes in self._reshapes:
            cluster = Cluster(self.config, original.hosts)
            for change in changes:
                with suppress(InputError):  # the queue that it was about is gone
                    cluster = change(cluster)
            self.config = cluster.config
        return None if self.config == before else ConfigUpdate(self.config)


def outage_events(host: HostSpec, spans: list[tuple[int, int]], lost: bool) -> Iterator[tuple[int, Event]]:
    """Yield the events by which a host is lost, or else closed, during these spans."""
    for start_ns, end_ns in join_spans(spans):
        yield start_ns, HostLoss(host.name) if lost else HostClose(host.name)
        yield end_ns, HostPush((host,)) if lost else HostClose(host.name, False)


def open_outages(events: Iterable[Event]) -> list[HostClose | HostLoss]:
    """Return those of the events that still keep a host closed or lost after the last."""
    down: dict[HostClose | HostLoss, None] = {}
    for event in events:
        if isinstance(event, HostPush):
            for host in event.hosts:
                down.pop(HostLoss(host.name), None)
        elif isinstance(event, HostClose) and not event.closed:
            down.pop(HostClose(event.host), None)
        elif isinstance(event, HostClose | HostLoss):
            down[event] = None
    return list(down)
