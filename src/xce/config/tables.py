"""The tables of a cluster file, to and from a `Config` and `HostSpec`s.

Writing leaves out what has its default and gives hosts that are alike as one range. Reading what was
written gives equal values.
"""

import json
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from xce.config import keys
from xce.config.hostnames import HOST_NAMES, MAX_HOSTS, check_listed, collect_hosts, expand_hosts
from xce.config.keys import DURATION, SIZE, TABLE, TEXT, Key, Table, checked_text, path_of, whole
from xce.config.reservations import read_reservations, write_reservations
from xce.config.sharing import BILLING, NAMES, RULE_KEYS, check_names, read_sharing, write_sharing
from xce.config.windows import WINDOWS, time_zone
from xce.core.model.config import Backfill, Config, QueueConfig, SlurmBackfill
from xce.core.model.specs import BUILT_IN_RESOURCES, MAX_GPUS, MAX_PRIORITY, MAX_SLOTS, Gpu, HostSpec
from xce.core.resreq import parse_resreq
from xce.errors import InputError
from xce.text.units import MAX_AMOUNT, SECOND_NS, format_duration, parse_duration
from xce.text.wording import blaming, suggest

MAX_QUEUES = 1000
MAX_BACKFILL_DEPTH = 100_000
MAX_PICKERS = 1000
MAX_PARAMETER_CHARACTERS = 1 << 16  # of one picker
POLICY_TABLES = ("scheduler", "resources", "pickers", "projects", "qos", "queues", "reservations")

_DEFAULT = Config()


def read_backfill(text: str) -> Backfill:
    modes = [mode.value for mode in Backfill]
    if (mode := text.strip().lower()) not in modes:
        raise InputError(f"{mode[:40]!r} is not a backfill mode; {suggest(mode, modes)}")
    return Backfill(mode)


def _read_cards(value: int | list[Any]) -> int | tuple[Gpu, ...]:
    if isinstance(value, int):
        return value
    cards: list[Gpu] = []
    for table in value:
        card = keys.read_table(table, _CARD_KEYS, "")
        cards += [Gpu(card.get("model", ""), card.get("mem", 0))] * card.get("count", 1)
        if len(cards) > MAX_GPUS:
            raise InputError(f"over the limit of {MAX_GPUS:,} GPUs")
    return tuple(cards)


def _read_minutes(value: object) -> int:
    """Slurm counts this one in minutes, so a bare number must not pass for seconds."""
    if str(value).strip().replace(".", "").isdecimal():
        raise InputError(f'give it a unit, as "{value}m" for Slurm\'s minutes')
    return parse_duration(str(value))


_SLURM_KEYS = {
    "interval": DURATION,
    "window": DURATION._replace(read=_read_minutes),
    "resolution": DURATION,
    **dict.fromkeys(("max_job_test", "max_job_array_resv"), whole(1, MAX_SLOTS)),
    **{f"max_job_{scope}": whole(0, MAX_SLOTS) for scope in ("user", "part", "user_part", "assoc")},
}
_OWN_KEYS = {
    "job_pick_plugin": TEXT._replace(read=lambda text: text.strip() or _DEFAULT.job_pick_plugin),
    "backfill": TEXT._replace(read=read_backfill, write=str),
    "backfill_depth": whole(1, MAX_BACKFILL_DEPTH),
    "fairshare_half_life": DURATION,
    "timezone": checked_text(time_zone),
    "record_snapshot_interval": whole(1, MAX_AMOUNT),
    "default_qos": TEXT,
    "open_projects": Key(bool, "true or false"),
    "seed": whole(0, MAX_AMOUNT),
}
SCHEDULER_KEYS = _OWN_KEYS | {f"bf_{name}": key for name, key in _SLURM_KEYS.items()}
QUEUE_KEYS = {
    "priority": whole(-MAX_PRIORITY, MAX_PRIORITY),
    "job_pick_plugin": TEXT,
    "project_name": TEXT,
    "hosts": HOST_NAMES,
    "default_time": DURATION,
    **RULE_KEYS,
    "max_slots": whole(0, MAX_SLOTS),
    "max_slots_per_user": whole(0, MAX_SLOTS),
    "run_windows": WINDOWS,
    "preempts": NAMES,
    "projects": NAMES,
    "qos": NAMES,
    "max_priority": whole(0, MAX_PRIORITY),
    "max_grace": DURATION,
    "priority_factor": whole(0, MAX_PRIORITY),
    "billing": BILLING,
    "resreq": checked_text(parse_resreq),
}
_CARD_KEYS = {"model": TEXT, "mem": SIZE, "count": whole(0, MAX_GPUS)}
HOST_KEYS = {
    "slots": whole(1, MAX_SLOTS),
    "mem": SIZE,
    "gpus": Key(
        Annotated[int, Meta(ge=0, le=MAX_GPUS)] | list[dict[str, Any]],
        f"a whole number between 0 and {MAX_GPUS:,}, "
        'or a list as [{{ model = "a100", mem = "80G", count = 2 }}]',
        _read_cards,
    ),
    "gpu_model": TEXT,
    "gpu_mem": SIZE,
    "weight": whole(0, MAX_AMOUNT),
    "resources": TABLE,
    "attributes": TABLE,
}
_ATTRIBUTE = Key(
    Annotated[int, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT)] | bool | str,
    f"true, false, text in quotes or a whole number up to {MAX_AMOUNT:,}",
)


def read_config(document: Table) -> Config:
    scheduler = keys.read_table(document.get("scheduler", {}), SCHEDULER_KEYS, "scheduler")
    slurm = {name[3:]: scheduler.pop(name) for name in list(scheduler) if name.startswith("bf_")}
    config = Config(
        **scheduler,
        slurm=SlurmBackfill(**slurm),
        **read_sharing(document),
        queues=_read_queues(document.get("queues", {})),
        resources=_read_resources(document.get("resources", {}), "resources"),
        reservations=read_reservations(document.get("reservations", {}), scheduler.get("timezone", "UTC")),
        pickers={
            name: keys.read_value(table, TABLE._replace(read=_read_parameters), path)
            for name, table, path in keys.named(document.get("pickers", {}), "pickers", MAX_PICKERS)
        },
    )
    check_names(config)
    if 0 < config.fairshare_half_life_ns < SECOND_NS:
        raise InputError("scheduler.fairshare_half_life: must be at least 1s, or 0 if usage never fades")
    return config


def write_config(config: Config) -> Table:
    policy = {"job_pick_plugin": config.job_pick_plugin, "backfill": config.backfill.value}
    slurm = keys.write_table(config.slurm, _SLURM_KEYS, _DEFAULT.slurm)
    policy |= keys.write_table(config, _OWN_KEYS, _DEFAULT) | {f"bf_{name}": slurm[name] for name in slurm}
    document = {
        "scheduler": policy,
        "resources": dict(config.resources),
        "pickers": {name: json.loads(text) for name, text in config.pickers.items()},
        **write_sharing(config),
        "queues": {one.name: keys.write_table(one, QUEUE_KEYS, QueueConfig("")) for one in config.queues},
        "reservations": write_reservations(config.reservations, config.timezone),
    }
    return {key: table for key, table in document.items() if table}


def read_hosts(tables: object) -> tuple[HostSpec, ...]:
    hosts: dict[str, HostSpec] = {}
    for names, table in keys.read_value(tables, TABLE, "hosts").items():
        model = read_host(table, path := path_of("hosts", names))
        with blaming(path):
            for name in expand_hosts(names):
                if name in hosts:
                    raise InputError(f"{name} is also in an earlier table; list each host once")
                hosts[name] = replace(model, name=name)
            if len(hosts) > MAX_HOSTS:
                raise InputError(f"over the limit of {MAX_HOSTS:,} hosts")
    return tuple(hosts.values())


def read_host(table: object, path: str = "") -> HostSpec:
    """Return a host with no name."""
    host = keys.read_table(table, HOST_KEYS, path)
    if "slots" not in host:
        raise InputError(f"{path_of(path, 'slots')}: missing; say how many each host has, as slots = 32")
    cards, card = host.get("gpus", 0), Gpu(host.get("gpu_model", ""), host.get("gpu_mem", 0))
    if card != Gpu() and not isinstance(host.get("gpus"), int):
        raise InputError(f"{path_of(path, 'gpus')}: with gpu_model or gpu_mem, say how many, as gpus = 4")
    cards = (card,) * cards if isinstance(cards, int) else cards
    resources = {name: amount for name, amount in (("mem", host.get("mem")), ("gpus", len(cards))) if amount}
    resources |= _read_resources(host.get("resources", {}), path_of(path, "resources"))
    attributes = keys.read_identifiers(host.get("attributes", {}), _ATTRIBUTE, path_of(path, "attributes"))
    for name in attributes:
        if name in resources or name in BUILT_IN_RESOURCES:
            raise InputError(f"{path_of(path, 'attributes')}.{name}: a resource has this name; rename one")
    known = cards if set(cards) - {Gpu()} else ()
    return HostSpec("", host["slots"], resources, attributes, known, host.get("weight", 0))


def write_hosts(hosts: Iterable[HostSpec]) -> Table:
    return {collect_hosts(host.name for host in group): write_host(group[0]) for group in alike_hosts(hosts)}


def write_host(host: HostSpec) -> Table:
    resources = dict(host.resources)
    table: Table = {"slots": host.slots, "mem": resources.pop("mem", 0), "gpus": resources.pop("gpus", 0)}
    if len(set(host.gpus)) == 1:
        table |= {"gpu_model": host.gpus[0].model, "gpu_mem": host.gpus[0].mem_mib}
    elif host.gpus:
        table["gpus"] = [
            _written({"model": card.model, "mem": card.mem_mib, "count": len(list(run))}, _CARD_KEYS)
            for card, run in groupby(host.gpus)
        ]
    table |= {"weight": host.weight, "resources": resources, "attributes": dict(host.attributes)}
    return _written(table, HOST_KEYS)


def _written(table: Table, known: dict[str, Key]) -> Table:
    return {name: known[name].write(value) for name, value in table.items() if value}


def alike_hosts(hosts: Iterable[HostSpec]) -> list[list[HostSpec]]:
    """Group hosts that differ in nothing but their name."""
    groups: dict[object, list[HostSpec]] = {}
    for host in hosts:
        kind = (host.slots, frozenset(host.resources.items()), frozenset(host.attributes.items()))
        groups.setdefault((kind, host.gpus, host.weight), []).append(host)
    return list(groups.values())


def _read_resources(table: object, path: str) -> dict[str, int]:
    """Read a table of the site's own resources, a host's or the cluster's."""
    for name in BUILT_IN_RESOURCES:
        if isinstance(table, dict) and name in table:
            raise InputError(f"{path}.{name}: this is built in; set {name} directly in a [hosts.NAME] table")
    return keys.read_identifiers(table, whole(0, MAX_AMOUNT), path)


def _read_parameters(table: Table) -> str:
    try:
        text = json.dumps(table, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise InputError("a parameter is text, a finite number, true, false, a list or a table") from None
    if len(text) > MAX_PARAMETER_CHARACTERS:
        raise InputError(f"over the limit of {MAX_PARAMETER_CHARACTERS:,} characters")
    return text


def _read_queues(tables: object) -> tuple[QueueConfig, ...]:
    queues: list[QueueConfig] = []
    for name, table, path in keys.named(tables, "queues", MAX_QUEUES):
        if "," in name:
            raise InputError(f"{path}: a comma separates the queues that a job is offered to; rename it")
        queues.append(queue := QueueConfig(name, **keys.read_table(table, QUEUE_KEYS, path)))
        check_listed(sum(len(known.hosts) for known in queues))
        if queue.default_time_ns > queue.max_time_ns > 0:
            most = format_duration(queue.max_time_ns)
            raise InputError(f"{path}.default_time: must not be over max_time, {most}")
    return tuple(queues) or _DEFAULT.queues
