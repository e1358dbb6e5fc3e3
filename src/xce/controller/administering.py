"""What only admins may ask. The controller keeps no recording state: that is the scheduler's.

A reservation that is added by command becomes part of the config, marked by `added_by`, so it is stored,
recorded and replayed with it.
"""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from xce.config import keys
from xce.config.reservations import MAX_RESERVATIONS, check_reservation
from xce.config.windows import WINDOWS, time_zone, turns
from xce.controller import log
from xce.controller.cluster import CONFIG, PICKERS, Cluster
from xce.controller.peers import Peer
from xce.controller.silence import Silence
from xce.controller.workers import MAX_NOTE
from xce.core.model.config import Config, ProjectTree, Reservation
from xce.core.model.events import ConfigUpdate, Event, QueueUpdate, SharedResources
from xce.core.model.specs import NEVER
from xce.core.projects import USAGE_STATE
from xce.core.resreq import parse_resreq
from xce.errors import InputError, XceError
from xce.text.units import counted
from xce.text.wording import blaming, suggest
from xce.wire import administration
from xce.wire.administration import (
    Metrics,
    PushConfig,
    Reserve,
    Reserved,
    SetHost,
    Unreserve,
)
from xce.wire.messages import Done


async def push_config(cluster: Cluster, peer: Peer, request: PushConfig) -> Done:
    def with_added(old: Config) -> Config:
        own = request.config.reservations
        added = [each for each in old.reservations if each.added_by]
        kept = [each for each in added if all(each.name != other.name for other in own)]
        return replace(request.config, reservations=(*own, *kept))

    await _reconfigure(cluster, with_added)
    log.info("%s pushed a config", peer.name)
    return Done()


async def _reconfigure(cluster: Cluster, change: Callable[[Config], Config]) -> None:
    """Change the config once the scheduler has checked it. Added reservations that are over are dropped."""
    old = None
    while old is not cluster.config:  # another change may come while the scheduler is asked
        old, now_ns = cluster.config, cluster.jobs.now_ns()
        current = (each for each in old.reservations if not (each.added_by and 0 < each.end_ns <= now_ns))
        config = change(replace(old, reservations=tuple(current)))
        await cluster.feed.ask(PushConfig(config), Done)
    # The scheduler has checked this too, but jobs may have come since.
    for name in sorted((+cluster.jobs.unfinished).keys() - {queue.name for queue in config.queues}):
        raise InputError(f"the queue {name} still has jobs; move or cancel them before removing it")
    _check_resources(cluster, config)
    cluster.feed.send_config(_change(cluster.config, config))
    cluster.config, cluster.configured = config, True
    cluster.admission.configure(config)
    cluster.journal.save_setting(CONFIG, config)
    # A picker that leaves the config loses its state, even if no scheduler could seat it.
    kept = (*config.picker_names(), USAGE_STATE)
    cluster.pickers = tuple(state for state in cluster.pickers if state.name in kept)
    cluster.journal.save_setting(PICKERS, cluster.pickers)


def _change(old: Config, new: Config) -> Event:
    """Return the smallest event that says it. New totals spare the scheduler from sorting every job again."""
    if new != old and new == replace(old, resources=old.resources | new.resources):
        return SharedResources(new.resources)
    changed = [queue for queue in new.queues if queue not in old.queues]
    return QueueUpdate(changed[0]) if changed and new == old.with_queue(changed[0]) else ConfigUpdate(new)


def _check_resources(cluster: Cluster, config: Config) -> None:
    old, new = cluster.config.resources, config.resources
    removed = {name for name, total in old.items() if total and not new.get(name)}
    users: Counter[str] = Counter()
    jobs = cluster.jobs.by_id.values() if removed else ()
    for resreq, count in Counter(job.request.resreq for job in jobs).items():
        users.update({usage.name: count for usage in parse_resreq(resreq).rusage})
    for name in sorted(removed & users.keys()):
        raise InputError(
            f"the shared resource {name} is still used by {counted(users[name], 'job')}; "
            "wait for them, or modify or cancel them, before removing it"
        )


async def reserve(cluster: Cluster, peer: Peer, request: Reserve) -> Reserved:
    reservation = replace(request.reservation, added_by=peer.name)
    [(name, _, _)] = keys.named({reservation.name: None}, "")
    where = f"reservation {name}"
    with blaming(where):
        check_reservation(reservation)
        WINDOWS.read(list(reservation.windows))
        if not (coming := turns(reservation, time_zone(cluster.config.timezone), cluster.jobs.now_ns())):
            raise InputError("it would never hold from now on; check its times")
    keys.check_known(where, reservation.hosts, cluster.hosts.by_name, "host")

    def add(config: Config) -> Config:
        keys.check_known(where, reservation.projects, config.projects, "project")
        if reservation in config.reservations:  # the request is a repeat
            return config
        if any(each.name == name for each in config.reservations):
            raise XceError(f"there is a {where} already; remove it first, or choose another name")
        if len(config.reservations) >= MAX_RESERVATIONS:
            raise XceError(f"the cluster is at its limit of {MAX_RESERVATIONS:,} reservations")
        return replace(config, reservations=(*config.reservations, reservation))

    await _reconfigure(cluster, add)
    log.info("%s added the %s", peer.name, where)
    return Reserved(_in_the_way(cluster, reservation, coming[0][0]))


def _in_the_way(cluster: Cluster, reservation: Reservation, start_ns: int) -> tuple[int, ...]:
    jobs, hosts, tree = cluster.jobs, cluster.hosts.by_name, ProjectTree(cluster.config)
    found = {
        job.id
        for name in hosts.keys() & (reservation.hosts or hosts)
        for job, run in jobs.on(hosts[name])
        if run.start_ns + (run.limit_ns or NEVER) > start_ns
        and jobs.submission_of(job).user not in reservation.users
        and not any(each.name in reservation.projects for each in tree.lineage(job.request.project))
    }
    return tuple(sorted(found))


async def unreserve(cluster: Cluster, peer: Peer, request: Unreserve) -> Done:
    def remove(config: Config) -> Config:
        by_name, name = {each.name: each for each in config.reservations}, request.name
        if (reservation := by_name.pop(name, None)) is None:
            raise XceError(f"there is no reservation {name[:80]!r}; {suggest(name, by_name)}")
        if not reservation.added_by:
            raise XceError(f"the reservation {name} is in the config file; remove it there, and push that")
        return replace(config, reservations=tuple(by_name.values()))

    await _reconfigure(cluster, remove)
    log.info("%s removed the reservation %s", peer.name, request.name)
    return Done()


async def set_host(silence: Silence, cluster: Cluster, peer: Peer, request: SetHost) -> Done:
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
            hosts.set_closed(host, True, request.note[:MAX_NOTE])
        elif action == "open":
            hosts.set_closed(host, False)
        else:
            silence.give_up(host, f"{peer.name} declared the host {name} lost")
        if action == "remove":
            hosts.remove(host)
        log.info("%s ran `host %s` on %s", peer.name, action, name)
    if action == "open":
        cluster.jobs.stop_avoiding(set(request.names))
    return Done()


async def get_metrics(cluster: Cluster, peer: Peer, request: administration.GetMetrics) -> Metrics:
    metrics = await cluster.feed.ask_aside(request, Metrics) or Metrics()
    return replace(metrics, ended=dict(cluster.jobs.ended))


async def record(cluster: Cluster, peer: Peer, request: administration.Record) -> administration.RecordStatus:
    return await cluster.feed.ask(request, administration.RecordStatus)
