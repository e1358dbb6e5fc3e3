"""Hosts, queues and reservations as Slurm's nodes, partitions and reservations."""

import re
import time
from collections import Counter
from functools import cached_property

from xce.core.model.config import QueueConfig, Reservation
from xce.slurm.commands.layout import moment, ranges
from xce.slurm.commands.site import Site
from xce.text.hosts import host_list, naturally
from xce.text.units import format_clock
from xce.wire.requests import HostInfo

# Each state's short form, and its rank in `sinfo`, which lists the highest first.
STATES = {
    "maint": ("maint", 9),
    "draining": ("drng", 8),
    "drained": ("drain", 7),
    "reserved": ("resv", 6),
    "mixed": ("mix", 5),
    "allocated": ("alloc", 3),
    "idle": ("idle", 2),
    "down": ("down", 1),
}


class Node:
    def __init__(self, host: HostInfo, held: list[Reservation]) -> None:
        """`held` has the reservations that hold it now."""
        self.host, spec = host, host.spec
        self.name, self.cpus, self.mem_mib = spec.name, spec.slots, spec.resources.get("mem", 0)
        self.used_cpus, self.used_mem_mib = host.used.get("slots", 0), host.used.get("mem", 0)
        self.silent = host.state in ("unreachable", "lost")
        use = "allocated" if self.used_cpus >= self.cpus else "mixed" if host.jobs else "idle"
        self.base = "down" if host.state == "lost" else use
        self.flags = [
            *["drain"] * (host.state in ("closed", "draining")),
            *["maintenance"] * any(not (each.users or each.projects) for each in held),
            *["reserved"] * bool(held),
            *["not_responding"] * self.silent,
        ]

    @cached_property
    def state(self) -> str:
        if "drain" in self.flags:
            return "draining" if self.host.jobs else "drained"
        if self.base == "idle" and "reserved" in self.flags:
            return "maint" if "maintenance" in self.flags else "reserved"
        return self.base

    @property
    def is_usable(self) -> bool:
        return self.host.state == "open"

    @property
    def reason(self) -> str:
        usual = "Not responding" if self.silent else self.host.state
        return "" if self.is_usable else self.host.note or usual

    @property
    def features(self) -> str:
        return ",".join(name for name, value in self.host.spec.attributes.items() if value is True)

    @cached_property
    def gpus(self) -> list[str]:
        """Each GPU as `gpu` or `gpu:MODEL`, in a form that `--gres` takes."""
        models = [_short_model(gpu.model) for gpu in self.host.spec.gpus]
        models += [""] * (self.host.spec.resources.get("gpus", 0) - len(models))
        return [f"gpu:{model}" if model else "gpu" for model in models]

    @property
    def gres(self) -> str:
        return ",".join(f"{kind}:{count}" for kind, count in Counter(self.gpus).items())

    @property
    def gres_used(self) -> str:
        used: dict[str, list[int]] = {kind: [] for kind in self.gpus}
        for at, part in enumerate(self.host.gpu_use):
            used[self.gpus[at]] += [at] * (part > 0)
        parts = (f"{kind}:{len(some)}(IDX:{ranges(some) or 'N/A'})" for kind, some in used.items())
        return ",".join(parts) or "gpu:0"


def _short_model(model: str) -> str:
    """Return `h100` for `NVIDIA H100 80GB HBM3`: the first word with a digit, as sites name their GPUs."""
    words = re.findall(r"[a-z0-9.]+", model.lower())
    at = next((at for at, word in enumerate(words) if not word.isalpha()), None)
    return "_".join(words if at is None else words[max(0, at - words[at].isdecimal()) : at + 1])


def nodes_of(site: Site) -> dict[str, Node]:
    active = [(each, set(each.hosts)) for each in site.config.reservations if is_active(each)]
    hosts = {host.spec.name: host for host in site.hosts().hosts}
    return {
        name: Node(hosts[name], [each for each, names in active if not names or name in names])
        for name in sorted(hosts, key=naturally)
    }


def nodes_in(queue: QueueConfig | Reservation, nodes: dict[str, Node]) -> list[Node]:
    return [nodes[name] for name in sorted(queue.hosts, key=naturally) or nodes if name in nodes]


def is_active(reservation: Reservation) -> bool:
    """One with weekly turns never counts as active."""
    now_ns = time.time_ns()
    return not reservation.windows and reservation.start_ns <= now_ns < (reservation.end_ns or now_ns + 1)


def describe_reservations(site: Site) -> list[dict[str, str]]:
    def describe(each: Reservation) -> dict[str, str]:
        nodes, is_bounded = nodes_in(each, everything), each.start_ns and each.end_ns
        flags = {"MAINT": not (each.users or each.projects), "WEEKLY": each.windows, "SPEC_NODES": each.hosts}
        return {
            "name": each.name,
            "state": "ACTIVE" if is_active(each) else "INACTIVE",
            "start": moment(each.start_ns) if each.start_ns else "Unknown",
            "end": moment(each.end_ns) if each.end_ns else "Unknown",
            "duration": format_clock(each.end_ns - each.start_ns) if is_bounded else "UNLIMITED",
            "hosts": host_list([node.name for node in nodes]),
            "count": str(len(nodes)),
            "cpus": str(sum(node.cpus for node in nodes)),
            "flags": ",".join(flag for flag, is_set in flags.items() if is_set),
            "users": ",".join(each.users) or "(null)",
            "projects": ",".join(each.projects) or "(null)",
        }

    everything = nodes_of(site)
    return list(map(describe, site.config.reservations))


def policy_of(site: Site, queue: QueueConfig) -> dict[str, str]:
    return {
        "groups": ",".join(each.removeprefix("@") for each in queue.users),
        "sharing": "EXCLUSIVE" if "exclusive" in queue.resreq else "NO",
        "preempt": preempt_mode(site, queue),
    }


def preempt_mode(site: Site, queue: QueueConfig | None = None) -> str:
    by_queue = any(queue.name in each.preempts if queue else each.preempts for each in site.config.queues)
    return "REQUEUE" if by_queue or any(each.preempts for each in site.config.qos) else "OFF"
