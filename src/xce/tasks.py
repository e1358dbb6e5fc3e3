"""Sharing out a job's slots and GPUs among its steps, and a step's tasks among the job's hosts.

A step that states its needs gets a number, and slots and GPUs that no other such step holds. It waits while
too few are free. Memory is the job's as a whole.
"""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from xce.core.model.specs import HostGrant

MAX_STEPS_KEPT: Final = 1_000  # of a job's that have ended
MAX_PARTS_KEPT: Final = 10_000  # their hosts, in all


class StepNeeds(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str = ""
    tasks: int = 1  # 0: as many as its hosts have slots for
    slots_per_task: int = 1
    least_hosts: int = 1
    most_hosts: int = 0  # 0 here and in the next: any number
    tasks_per_host: int = 0
    hosts: tuple[str, ...] = ()  # that it must use
    exclude: tuple[str, ...] = ()
    gpus_per_host: int = 0  # with neither of these, it sees all of the job's and holds none
    gpus_per_task: int = 0
    overlap: bool = False  # it neither waits for other steps nor holds them up
    overcommit: bool = False  # its tasks may outnumber its slots


class StepInfo(Struct, frozen=True, array_like=True):
    number: int
    name: str
    key: bytes  # what its client calls it
    start_ns: int
    shares: tuple[HostGrant, ...]
    tasks: tuple[int, ...]  # on each of those
    overlap: bool = False
    end_ns: int = 0  # 0: it runs, or ended with its job
    exit_code: int = -1
    signal: int = 0  # that ended the task with that code


def spread(tasks: int, room: Sequence[int]) -> list[int]:
    """Deal tasks to hosts in turn, passing over those that are full until all are."""
    counts = [0] * len(room)
    while tasks and room:
        hosts = [at for at, most in enumerate(room) if counts[at] < most]
        rounds = min((room[at] - counts[at] for at in hosts), default=tasks)
        hosts = hosts or list(range(len(room)))
        each = max(1, min(rounds, tasks // len(hosts)))
        for at in hosts[:tasks]:
            counts[at] += each
            tasks -= each
    return counts


def still_kept(steps: Sequence[StepInfo]) -> list[StepInfo]:
    """Return those that run, and the latest of the rest."""
    kept, parts = [], 0
    for count, step in enumerate(reversed(steps), 1):
        parts += len(step.shares)
        if not step.end_ns or (count <= MAX_STEPS_KEPT and parts <= MAX_PARTS_KEPT):
            kept.append(step)
    return kept[::-1]


def place_step(
    needs: StepNeeds, shares: Sequence[HostGrant], others: Iterable[StepInfo] = ()
) -> list[tuple[HostGrant, int]]:
    """Return a step's part of each of its hosts and its tasks there, or nothing if it does not fit."""
    slots = {share.host: share.slots for share in shares if share.host not in needs.exclude}
    gpus, required = {share.host: share.gpus for share in shares}, set(needs.hosts)
    if not needs.tasks:
        first = sorted(slots, key=lambda host: host not in required)[: needs.most_hosts or None]
        needs = replace(needs, tasks=sum(slots[host] // needs.slots_per_task for host in first) or 1)
    for other in others:
        if not (other.end_ns or other.overlap or needs.overlap):
            for held in (share for share in other.shares if share.host in slots):
                slots[held.host] -= held.slots
                gpus[held.host] = tuple(gpu for gpu in gpus[held.host] if gpu not in held.gpus)
    room = {host: most for host in slots if (most := _room(needs, slots[host], len(gpus[host])))}
    most_hosts = min(needs.most_hosts or len(room), needs.tasks)
    ranked = sorted(room, key=lambda host: host not in required)
    if sum(room[host] for host in ranked[:most_hosts]) < needs.tasks:
        ranked.sort(key=lambda host: (host not in required, -room[host]))
    chosen = set(ranked[:most_hosts])
    hosts = [host for host in room if host in chosen]
    if len(hosts) < needs.least_hosts or required - chosen or sum(room[host] for host in hosts) < needs.tasks:
        return []
    parts = []
    for host, tasks in zip(hosts, spread(needs.tasks, [room[host] for host in hosts]), strict=True):
        own_gpus = gpus[host][: needs.gpus_per_host or tasks * needs.gpus_per_task]
        parts.append((HostGrant(host, min(slots[host], tasks * needs.slots_per_task), gpus=own_gpus), tasks))
    return parts


def _room(needs: StepNeeds, slots: int, gpus: int) -> int:
    """Return how many of a step's tasks fit in what is free of a host."""
    if slots <= 0 or gpus < needs.gpus_per_host:
        return 0
    return min(
        needs.tasks if needs.overcommit else slots // needs.slots_per_task,
        needs.tasks_per_host or needs.tasks,
        gpus // needs.gpus_per_task if needs.gpus_per_task else needs.tasks,
    )
