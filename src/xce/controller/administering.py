"""What only admins may ask. The controller keeps no recording state: that is the scheduler's."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from xce.controller.cluster import CONFIG, PICKERS, Cluster
from xce.controller.feed import SIDE_QUESTION_TIMEOUT_S
from xce.controller.peers import Peer
from xce.controller.workers import MAX_NOTE, Workers
from xce.core.model.config import Config
from xce.core.model.events import ConfigUpdate, Event, QueueUpdate, SharedResources
from xce.core.projects import USAGE_STATE
from xce.core.resreq import parse_resreq
from xce.errors import InputError, XceError
from xce.text.units import counted
from xce.text.wording import suggest
from xce.wire.administration import GetMetrics, Metrics, PushConfig, Record, RecordStatus, SetHost
from xce.wire.messages import Done

log = logging.getLogger("xce.controller")


async def push_config(cluster: Cluster, peer: Peer, request: PushConfig) -> Done:
    def with_added(old: Config) -> Config:
        own = request.config.reservations
        added = [each for each in old.reservations if each.added_by]
        kept = [each for each in added if all(each.name != other.name for other in own)]
        return replace(request.config, reservations=(*own, *kept))

    await reconfigure(cluster, with_added)
    log.info("%s pushed a config", peer.name)
    return Done()


async def reconfigure(cluster: Cluster, change: Callable[[Config], Config]) -> None:
    """Change the config once the scheduler has checked it. Added reservations that are over are dropped."""
    old = None
    while old is not cluster.config:  # another change may come while the scheduler is asked
        old, now_ns = cluster.config, cluster.jobs.now_ns()
        current = tuple(
            each for each in old.reservations if not (each.added_by and 0 < each.end_ns <= now_ns)
        )
        config = change(replace(old, reservations=current))
        await cluster.feed.ask(PushConfig(config), Done)
    # The scheduler has checked this too, but jobs may have come since.
    for name in sorted((+cluster.jobs.unfinished).keys() - {queue.name for queue in config.queues}):
        raise InputError(f"the queue {name} still has jobs; move or cancel them before removing it")
    _check_resources(cluster, config)
    cluster.feed.send(_change(cluster.config, config))
    cluster.config, cluster.configured = config, True
    cluster.admission.configure(config)
    cluster.journal.save_setting(CONFIG, config)
    # A picker that leaves the config loses its state, even if no scheduler could seat it.
    kept = (*config.picker_names(), USAGE_STATE)
    cluster.pickers = tuple(state for state in cluster.pickers if state.name in kept)
    cluster.journal.save_setting(PICKERS, cluster.pickers)
    cluster.feed.retry()
    cluster.feed.forget_obstacles()


def _change(old: Config, new: Config) -> Event:
    """Return the smallest event that says it. New totals spare the scheduler from sorting every job again."""
    if new != old and new == replace(old, resources=old.resources | new.resources):
        return SharedResources(new.resources)
    changed = [queue for queue in new.queues if queue not in old.queues]
    return QueueUpdate(changed[0]) if changed and new == old.with_queue(changed[0]) else ConfigUpdate(new)


def _check_resources(cluster: Cluster, config: Config) -> None:
    removed = {
        name for name, total in cluster.config.resources.items() if total and not config.resources.get(name)
    }
    users: Counter[str] = Counter()
    jobs = cluster.jobs.by_id.values()
    for resreq, count in Counter(job.request.resreq for job in jobs if removed).items():
        users.update({usage.name: count for usage in parse_resreq(resreq).rusage})
    for name in sorted(removed & users.keys()):
        raise InputError(
            f"the shared resource {name} is still used by {counted(users[name], 'job')}; "
            "wait for them, or modify or cancel them, before removing it"
        )


async def set_host(cluster: Cluster, workers: Workers, peer: Peer, request: SetHost) -> Done:
    hosts = cluster.hosts
    action = request.action
    if action not in ("close", "open", "lost", "remove"):
        raise InputError(f"{action[:40]!r} is not close, open, lost or remove")
    for name in request.names:
        if (host := hosts.by_name.get(name)) is None:
            raise XceError(f"there is no host {name[:80]!r}; {suggest(name[:80], list(hosts.by_name))}")
        if action in ("lost", "remove") and host.worker:
            raise XceError(f"the host {name} still has a worker; stop it first")
        if action == "remove" and host.jobs:
            raise XceError(
                f"the host {name} still has jobs; start its worker, or if they are gone for good, "
                f"say so with `xceadmin host lost {name}`"
            )
    for name in dict.fromkeys(request.names):
        host = hosts.by_name[name]
        if action == "close":
            hosts.close(host, request.note[:MAX_NOTE])
        elif action == "open":
            hosts.open(host)
        else:
            workers.silence.give_up(host, f"{peer.name} declared the host {name} lost")
        if action == "remove":
            hosts.remove(host)
        log.info("%s ran `host %s` on %s", peer.name, action, name)
    if action == "open":
        cluster.jobs.stop_avoiding(set(request.names))
    return Done()


async def get_metrics(cluster: Cluster, peer: Peer, request: GetMetrics) -> Metrics:
    metrics = Metrics()
    with suppress(XceError):
        metrics = await cluster.feed.ask(request, Metrics, SIDE_QUESTION_TIMEOUT_S)
    return replace(metrics, ended=dict(cluster.jobs.ended))


async def record(cluster: Cluster, peer: Peer, request: Record) -> RecordStatus:
    return await cluster.feed.ask(request, RecordStatus)
