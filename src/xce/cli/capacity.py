"""`xce hosts` and `xce queues`: what the cluster has, and how much of it is in use."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat, starmap
from typing import Any

import click

from xce.cli.base import json_option, warn
from xce.cli.listings import seconds
from xce.cli.reservations import Turn, coming, describe
from xce.client import Client
from xce.config.hostnames import collect_hosts
from xce.core.model.config import ProjectConfig, QosConfig, QueueConfig, Reservation, Rules
from xce.core.model.specs import WHOLE, Gpu
from xce.text.terminal import print_json, print_table, print_wrapped
from xce.text.units import counted, format_duration, format_size
from xce.wire.requests import HostInfo

_PLAIN = ("hosts", "run_windows", "preempts", "projects", "qos", "max_priority", "resreq")


@click.command()
@json_option
def hosts(as_json: bool) -> None:
    """List hosts, with what is in use of each resource.

    \b
    Example:
      xce hosts
    """
    with Client() as client:
        found = client.hosts()
        config = client.queues().config
    reserved = coming(config)
    if as_json:
        print_json([_host_record(host, reserved) for host in found.hosts])
        return
    if not found.hosts:
        click.echo("No hosts; start one with `xce worker`.", err=True)
        return
    print_table(
        ("HOST", "STATE", "JOBS", "SLOTS", "MEMORY", "GPUS", "OTHER"),
        map(_host_row, found.hosts),
        right=("JOBS", "SLOTS", "MEMORY", "GPUS"),
        cut=("HOST", "OTHER"),
    )
    lines = [f"Shared {name}: {used} of {total} in use" for name, (used, total) in found.shared.items()]
    by_note: dict[str, list[str]] = {}
    for host in found.hosts:
        uses = enumerate(host.gpu_use)
        if parts := [f"GPU {at} is {used / WHOLE:.0%} taken" for at, used in uses if used % WHOLE]:
            lines.append(f"{host.spec.name}: {', '.join(parts)}")
        if host.note:
            by_note.setdefault(host.note, []).append(host.spec.name)
    lines += [f"{collect_hosts(names)}: {note}" for note, names in by_note.items()]
    _print_notes(lines + [describe(*each) for each in reserved])


def _print_notes(notes: list[str]) -> None:
    if notes:
        click.echo()
    for note in notes:
        print_wrapped(note)


def _totals(host: HostInfo) -> dict[str, int]:
    return {"slots": host.spec.slots} | host.spec.resources


def _host_record(host: HostInfo, reserved: list[tuple[Reservation, Turn]]) -> dict[str, object]:
    return {
        "name": host.spec.name,
        "state": host.state,
        "jobs": host.jobs,
        "slots": host.spec.slots,
        "resources": host.spec.resources,
        "used": {name: host.used.get(name, 0) for name in _totals(host)},
        "attributes": host.spec.attributes,
        "gpus": [
            {"model": card.model, "mem_mib": card.mem_mib or None, "used": used / WHOLE}
            for card, used in zip(chain(host.spec.gpus, repeat(Gpu())), host.gpu_use, strict=False)
        ],
        "weight": host.spec.weight,
        "reservations": [each.name for each, _ in reserved if not each.hosts or host.spec.name in each.hosts],
        "note": host.note,
    }


def _host_row(host: HostInfo) -> tuple[object, ...]:
    totals = _totals(host)

    def use(name: str, text: Callable[[int], str] = str) -> str:
        return f"{text(host.used.get(name, 0))}/{text(totals[name])}" if totals.get(name) else ""

    other = [
        f"{count}x {card.model or 'GPU'}" + (f" ({format_size(card.mem_mib)})" if card.mem_mib else "")
        for card, count in Counter(host.spec.gpus).items()
    ]
    other += [f"{name}={use(name) or 0}" for name in totals if name not in ("slots", "mem", "gpus")]
    other += [
        name if value is True else f"{name}={value}"
        for name, value in host.spec.attributes.items()
        if not (host.spec.gpus and name in ("gpu_model", "gpu_mem"))
    ]
    other += [f"weight={host.spec.weight}"] if host.spec.weight else []
    gpus = f"{round(sum(host.gpu_use) / WHOLE, 2):g}/{totals['gpus']}" if totals.get("gpus") else ""
    return host.spec.name, host.state, host.jobs, use("slots"), use("mem", format_size), gpus, " ".join(other)


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """List queues, with their load and rules. The first is the default.

    \b
    Example:
      xce queues
    """
    with Client() as client:
        found = client.queues()
        if not client.status().scheduler_connected:
            warn("the scheduler is not connected, so no job starts")
    config = found.config
    records = [
        {
            "name": queue.name,
            "priority": queue.priority,
            "pending": found.pending.get(queue.name, 0),
            "running": found.running.get(queue.name, 0),
            "used_slots": found.used_slots.get(queue.name, 0),
            "picker": queue.job_pick_plugin or config.job_pick_plugin,
            "project": queue.project_name,
            "default_time_s": seconds(queue.default_time_ns),
            "max_time_s": seconds(queue.max_time_ns),
            "max_slots": queue.max_slots or None,
            "max_slots_per_user": queue.max_slots_per_user or None,
            **{name: getattr(queue, name) for name in (*_PLAIN, *Rules.__struct_fields__)},
            "billing": {name: weight / WHOLE for name, weight in queue.billing.items()},
        }
        for queue in config.queues
    ]
    if as_json:
        print_json(records)
        return
    shown = ("name", "priority", "pending", "running", "used_slots", "picker")
    headers = ("QUEUE", "PRIORITY", "PENDING", "RUNNING", "SLOTS", "PICKER")
    rows = [[record[key] for key in shown] for record in records]
    print_table(headers, rows, right=headers[1:5], cut=("QUEUE", "PICKER"))
    notes = {queue.name: _queue_rules(queue) for queue in config.queues}
    notes |= {f"QOS {qos.name}": _qos_rules(qos) for qos in config.qos}
    notes |= {f"Project {each.name}": _limits(each) for each in config.project_rules}
    _print_notes([f"{name}: {'; '.join(filter(None, rules))}" for name, rules in notes.items() if any(rules)])


def _queue_rules(queue: QueueConfig) -> list[str]:
    billing = ", ".join(f"{name} {weight / WHOLE:g}" for name, weight in queue.billing.items())
    return [
        _if_set("{} by default", queue.default_time_ns, format_duration),
        *_limits(queue),
        _if_set("{} in all", queue.max_slots, partial(_amount, "slots")),
        _if_set("{} per user", queue.max_slots_per_user, partial(_amount, "slots")),
        _if_set("on {}", queue.hosts, collect_hosts),
        _if_set("open {}", queue.run_windows),
        _if_set("preempts {}", queue.preempts),
        _if_set("for {}", queue.users),
        _if_set("for the projects {}", queue.projects),
        _if_set("with the QOS {}", queue.qos),
        _if_set("priority up to {}", queue.max_priority, str),
        _if_set("billed by {}", billing, str),
        _if_set("{} by default", queue.resreq, str),
    ]


def _qos_rules(qos: QosConfig) -> list[str]:
    return [
        f"priority {qos.priority}",
        *_limits(qos),
        _if_set("for {}", qos.users),
        _if_set("preempts {}", qos.preempts),
        f"charged {qos.usage_factor / WHOLE:g} times" if qos.usage_factor != WHOLE else "",
    ]


def _limits(rules: QueueConfig | QosConfig | ProjectConfig) -> list[str]:
    scopes = {"in all": rules.max, "per user": rules.max_per_user}
    scopes |= {"per project": rules.max_per_project, "per job": rules.max_per_job}
    return [_if_set("at most {}", rules.max_time_ns, format_duration)] + [
        f"{', '.join(starmap(_amount, limits.items()))} {scope}" for scope, limits in scopes.items() if limits
    ]


def _amount(name: str, amount: int) -> str:
    if name.startswith("mem"):
        return f"{format_size(amount)}{'-minutes' * (name != 'mem')} of memory"
    noun = {"jobs": "running job", "submitted": "submitted job"}.get(name, name.removesuffix("s"))
    return counted(amount, noun.replace("_", "-").replace("gpu", "GPU"))


def _if_set(pattern: str, value: Any, word: Callable[[Any], str] = ", ".join) -> str:
    return pattern.format(word(value)) if value else ""
