"""`--set KEY=VALUE`: one change to a cluster, checked as if it had been made in the file.

KEY is a path in the file, such as `queues.normal.max_time`; `scheduler.` may be left out. Under `hosts`,
the next part chooses hosts by range, pattern, the start of their names or their queue, and may be left
out to choose all. Besides the keys of the file, hosts have a `count`.
"""

import itertools
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from xce.config import tables
from xce.config.cluster import TABLES, Cluster, check_cluster, parse_toml, with_simulation, write_simulation
from xce.config.hostnames import MAX_HOSTS, collect_hosts, expand_hosts
from xce.config.keys import Table, allow_only
from xce.config.tables import HOST_KEYS, SCHEDULER_KEYS, alike_hosts
from xce.core.model.config import Config
from xce.core.model.specs import HostSpec
from xce.errors import InputError
from xce.text.wording import blaming, suggest

_KEY_PART = re.compile(r""""([^"]+)"|'([^']+)'|([^."']+)""")
_HOST_KEYS = (*HOST_KEYS, "count")
_KINDS = {"queues": "queue", "qos": "QOS", "reservations": "reservation"}


def with_setting(cluster: Cluster, setting: str) -> Cluster:
    """Return a cluster with one `KEY=VALUE` changed, or blame the option that gave it."""
    with blaming(f"--set {setting[:80]}"):
        return apply_setting(cluster, setting)


def apply_setting(cluster: Cluster, setting: str) -> Cluster:
    key, equals, text = setting.partition("=")
    path = ["".join(part).strip() for part in _KEY_PART.findall(key)]
    if not equals or not 0 < len(path) <= 4:
        raise InputError("write it as KEY=VALUE, such as queues.normal.max_time=4h or hosts.gpu.count=+8")
    if path[0] in SCHEDULER_KEYS:
        path.insert(0, "scheduler")
    if path[0] not in TABLES:
        raise InputError(f"unknown key; {suggest(path[0], (*TABLES, *SCHEDULER_KEYS))}")
    changed = (_set_hosts if path[0] == "hosts" else _set_policy)(cluster, path, text.strip())
    check_cluster(changed, cluster.config)
    return changed


def also_using(config: Config, like: str, names: Sequence[str]) -> Config:
    """Let the queues that are confined to hosts, among which is `like`, use these too."""
    queues = tuple(
        replace(queue, hosts=tuple(dict.fromkeys([*queue.hosts, *names]))) if like in queue.hosts else queue
        for queue in config.queues
    )
    return replace(config, queues=queues)


def _set_policy(cluster: Cluster, path: list[str], text: str) -> Cluster:
    document = tables.write_config(cluster.config) | write_simulation(cluster)
    if path[0] in _KINDS and len(path) > 2 and path[1] not in (known := document.get(path[0], {})):
        hint = f"{suggest(path[1], known)} ({path[0]}.NAME={{...}} adds one)"
        raise InputError(f"there is no {_KINDS[path[0]]} {path[1]!r}; {hint}")
    if path[0] == "reservations" and path[2:] == ["duration"]:
        reservation = document["reservations"][path[1]]
        reservation.pop("end", None)
        reservation.setdefault("start", 0)
    assign(document, path, text)
    return with_simulation(replace(cluster, config=tables.read_config(document)), document)


def assign(table: Table, path: list[str], text: str) -> None:
    """Set a key to what `text` means as TOML, or else to the text itself. No text removes the key."""
    for part in path[:-1]:
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise InputError(f"{part} is not a table, so it has no keys")
    if not text and table.pop(path[-1], None) is not None:
        return
    try:
        value = parse_toml(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
    except InputError:
        value = text
    # The shell has eaten the quotes, so 04:00:00 is a duration here, not TOML's time of day.
    is_parameter = path[0] == "pickers" and isinstance(value, float)
    table[path[-1]] = value if is_parameter or isinstance(value, str | int | list | dict) else text


def _set_hosts(cluster: Cluster, path: list[str], text: str) -> Cluster:
    if len(path) > 1 and path[1] in _HOST_KEYS:
        path = ["hosts", "*", *path[1:]]
    if len(path) == 2 and text.startswith("{"):
        described: Table = {}
        assign(described, path[1:], text)
        if cluster.stand_in is not None and len(cluster.hosts) == 1:
            notes = tuple(note for note in cluster.notes if note != cluster.stand_in)
            cluster = replace(cluster, hosts=(), notes=notes, stand_in=None)
        by_name = {host.name: host for host in (*cluster.hosts, *tables.read_hosts(described))}
        return replace(cluster, hosts=tuple(by_name.values()))
    if len(path) < 3:
        raise InputError("name the hosts and a key, such as hosts.gpu.count=+8 or hosts.node.mem=512G")
    allow_only([path[2]], _HOST_KEYS, "hosts")
    chosen = _choose(cluster, path[1])
    if path[2:] == ["count"]:
        return _resize(cluster, chosen, text)
    changed: dict[str, HostSpec] = {}
    for group in alike_hosts(chosen):
        table = tables.write_host(group[0])
        if path[2] == "gpus" and text.startswith("["):
            table = {key: value for key, value in table.items() if not key.startswith("gpu_")}
        assign(table, path[2:], text)
        model = tables.read_host(table, "hosts")
        changed |= {host.name: replace(model, name=host.name) for host in group}
    return replace(cluster, hosts=tuple(changed.get(host.name, host) for host in cluster.hosts))


def _choose(cluster: Cluster, choice: str) -> list[HostSpec]:
    hosts, every = cluster.hosts, [host.name for host in cluster.hosts]
    serving = {name for one in cluster.config.queues if one.name == choice for name in one.hosts or every}
    if "*" in choice or "?" in choice:
        chosen = [host for host in hosts if fnmatchcase(host.name, choice)]
    else:
        names = set(expand_hosts(choice))
        chosen = (
            [host for host in hosts if host.name in names]
            or [host for host in hosts if host.name.rstrip("0123456789") == choice]
            or [host for host in hosts if host.name.startswith(choice)]
            or [host for host in hosts if host.name in serving]
        )
    if not chosen:
        raise InputError(f"no host matches {choice!r}; {suggest(choice, tables.write_hosts(hosts))}")
    return chosen


def _resize(cluster: Cluster, chosen: list[HostSpec], text: str) -> Cluster:
    """Drop the last of the chosen hosts, or add more like it, which serve the queues that it serves."""
    if not re.fullmatch(r"[+-]?\d{1,9}", text):
        raise InputError("a count is a number of hosts such as 24, or a change such as +8 or -2")
    if len(groups := alike_hosts(chosen)) > 1:
        kinds = "; ".join(collect_hosts(host.name for host in group) for group in groups[:6])
        raise InputError(f"these hosts are not all alike, so name one kind, as hosts.NAME.count: {kinds}")
    count = int(text) + (len(chosen) if text[0] in "+-" else 0)
    total = len(cluster.hosts) - len(chosen) + count
    if count < 0 or not 0 < total <= MAX_HOSTS:
        raise InputError(f"there are {len(chosen)} such hosts, and a cluster has 1 to {MAX_HOSTS:,} in all")
    model = chosen[-1]
    dropped = {host.name for host in chosen[count:]}
    added = _names_after(model.name, count - len(chosen), {host.name for host in cluster.hosts})
    hosts = [host for host in cluster.hosts if host.name not in dropped]
    hosts += [replace(model, name=name) for name in added]
    return replace(cluster, config=also_using(cluster.config, model.name, added), hosts=tuple(hosts))


def _names_after(last: str, count: int, taken: set[str]) -> list[str]:
    stem = last.rstrip("0123456789")
    digits = last[len(stem) :]
    names = (stem + str(number).zfill(len(digits)) for number in itertools.count(int(digits or 1) + 1))
    return list(itertools.islice((name for name in names if name not in taken), max(count, 0)))
