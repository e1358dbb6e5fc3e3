"""A change to a Slurm cluster as its administrator makes it: a diff of slurm.conf, and sacctmgr commands.

The diff is of the site's own file where that holds every line that changes, so that `patch` applies it.
Otherwise it is of just the keys that change.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import unified_diff

from xce.config.hostnames import collect_hosts, expand_hosts
from xce.config.tables import alike_hosts
from xce.core.model.specs import HostSpec
from xce.slurm.cluster import SlurmCluster, features_of
from xce.slurm.conf import Site
from xce.slurm.edits import edited
from xce.slurm.values import attribute
from xce.text.hosts import host_list

_BY_NODE = ("NodeAddr", "NodeHostname", "Port")  # each may list a value for every node of its line
_LAYOUT = ("Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore", "Procs")  # of its CPUs

NodeEdit = tuple[tuple[str, str], ...] | None  # a node's new values; None: it is gone
Edit = tuple[str, str, str, str]  # the start of a line ("": a setting), a key, its value before and after


def is_slurms(site: Site, setting: str) -> bool:
    """Say whether slurm.conf or sacctmgr can make a setting."""
    key, _, value = map(str.strip, setting.partition("="))
    return key.startswith("hosts.") or edited(site, key, value) is not None


def sacctmgr_commands(settings: Sequence[str]) -> list[str]:
    changes: dict[tuple[str, str], list[str]] = {}
    for setting in settings:
        if match := re.fullmatch(r"(?is)(qos|account|user)\.([^=]+)\.(\w+=.*)", setting):
            changes.setdefault((match[1].lower(), match[2]), []).append(match[3])
    return [
        shlex.join(["sacctmgr", "modify", kind, "where", f"name={name}", "set", *values])
        for (kind, name), values in changes.items()
    ]


def conf_diff(before: SlurmCluster, after: SlurmCluster, text: str) -> str:
    """`text` is that of the site's slurm.conf, or empty."""
    ours, theirs = ({host.name: host for host in side.hosts} for side in (before, after))
    gone = [name for name in ours if theirs.get(name) != ours[name]]
    added = [host for name, host in theirs.items() if ours.get(name) != host]
    edits = list(_edits(before, after))
    lines, nodes = text.splitlines(keepends=True), before.site.records["nodename"]
    spelled = {attribute(name): name for _, node in nodes for name in features_of(node)}
    by_node = {name: _node_edit(ours[name], theirs.get(name), spelled) for name in gone}
    new_lines = _node_lines([host for host in added if host.name not in ours], spelled)
    if text and (changed := _edited(lines, edits, by_node, new_lines)):
        return "".join(unified_diff(lines, changed, "slurm.conf", "slurm.conf", n=1)).rstrip("\n")
    rows = [f"-{line}" for line in _node_lines([ours[name] for name in gone], spelled)]
    rows += [f"+{line}" for line in _node_lines(added, spelled)]
    for start, key, old, new in edits:
        sides = (("-", old), ("+", new)) if old else (("+", new),)
        rows += [f"{sign}{start and start + ' ... '}{key}={value}" for sign, value in sides]
    return "\n".join(["--- slurm.conf", "+++ slurm.conf", *rows]) if rows else ""


def _edits(before: SlurmCluster, after: SlurmCluster) -> Iterator[Edit]:
    site, spelling = before.site, after.site.spelling
    for key, value in after.site.settings.items():
        if value != site.settings.get(key):
            name = "SchedulerParameters" if key == "schedulerparameters" else spelling(key)
            yield "", name, site.settings.get(key, ""), value
    queues, hosts = {queue.name: queue for queue in after.config.queues}, [host.name for host in after.hosts]
    earlier = [host.name for host in before.hosts]
    members = {queue.name: set(queue.hosts or earlier) for queue in before.config.queues}
    for old, new in zip(site.records["partitionname"], after.site.records["partitionname"], strict=True):
        name, values = old.values["partitionname"], dict(new.values)
        if name in queues and values.get("nodes", "").upper() != "ALL":
            serving = set(queues[name].hosts or hosts).intersection(hosts)
            if serving != members.get(name):
                values["nodes"] = collect_hosts(serving)
        for key in (key for key in values if values[key] != old.values.get(key)):
            yield f"PartitionName={name}", spelling(key), old.values.get(key, ""), values[key]


def _edited(
    lines: list[str], edits: list[Edit], by_node: dict[str, NodeEdit], node_lines: list[str]
) -> list[str] | None:
    """Return the file with these changes, or None if something that they touch is elsewhere, or folded."""
    if not lines[-1].endswith("\n") or any(line.rstrip().endswith("\\") for line in lines):
        return None
    lines, nodes = list(lines), _found(lines, "NodeName=")
    includes = _found(lines, r"Include\s")
    for start, key, old, new in edits:
        pattern = rf"{re.escape(start)}(?!\S)" if start else rf"(?!\w+Name=)(?:[^#]*\s)?{key}\s*="
        if places := _found(lines, pattern):
            lines[places[-1]] = _with_value(lines[places[-1]], key, new)
        elif start or (old and includes):
            return None
        else:
            lines.append(_with_value("\n", key, new))
    missing = set(by_node)
    for at in nodes if by_node else ():
        if not missing.isdisjoint(names := expand_hosts(_value(lines[at], "NodeName"))):
            lines[at] = "".join(_divided(lines[at], names, by_node))
            missing.difference_update(names)
    if missing or (node_lines and not nodes):
        return None
    if node_lines:
        lines[nodes[-1]] += "".join(f"{line}\n" for line in node_lines)
    return "".join(lines).splitlines(keepends=True)


def _divided(line: str, names: list[str], by_node: dict[str, NodeEdit]) -> Iterator[str]:
    """Yield a line for each group of its nodes that change alike, with all else that it said of them."""
    changes = [by_node.get(name, ()) for name in names]
    for change in dict.fromkeys(each for each in changes if each is not None):
        own = line
        for key in ("NodeName", *_BY_NODE):
            if len(values := _listed(_value(line, key))) == len(names):
                kept = [value for value, its in zip(values, changes, strict=True) if its == change]
                own = _with_value(own, key, host_list(kept))
        for key, value in change:
            own = _with_value(own, key, value) if value else _without(own, key)
        yield own


def _found(lines: list[str], pattern: str) -> list[int]:
    return [at for at, line in enumerate(lines) if re.match(rf"(?i)\s*{pattern}", line)]


def _pair(line: str, key: str) -> re.Match[str] | None:
    return re.search(rf"""(?i)(?<!\S){key}[ \t]*=[ \t]*("[^"]*"|[^\s#]*)""", line.partition("#")[0])


def _value(line: str, key: str) -> str:
    return match[1].strip('"') if (match := _pair(line, key)) else ""


def _listed(text: str) -> list[str]:
    return expand_hosts(text) if re.fullmatch(r"[\w.,\[\]-]+", text) else []


def _with_value(line: str, key: str, value: str) -> str:
    value = f'"{value}"' if re.search(r"\s", value) else value
    if match := _pair(line, key):
        return line[: match.start(1)] + value + line[match.end(1) :]
    own = line.partition("#")[0].rstrip()
    return f"{own} {key}={value}".lstrip() + line[len(own) :]


def _without(line: str, key: str) -> str:
    return line[: match.start()].rstrip() + line[match.end() :] if (match := _pair(line, key)) else line


def _node_edit(old: HostSpec, new: HostSpec | None, spelled: dict[str, str]) -> NodeEdit:
    if new is None:
        return None
    before, after = _node_values(old, spelled), _node_values(new, spelled)
    changed = {key: value for key, value in after.items() if value != before[key]}
    return tuple((dict.fromkeys(_LAYOUT if "CPUs" in changed else (), "") | changed).items())


def _node_lines(hosts: list[HostSpec], spelled: dict[str, str]) -> list[str]:
    rows = (
        {"NodeName": collect_hosts(host.name for host in alike)} | _node_values(alike[0], spelled)
        for alike in alike_hosts(hosts)
    )
    return [" ".join(f"{key}={value}" for key, value in row.items() if value) for row in rows]


def _node_values(host: HostSpec, spelled: dict[str, str]) -> dict[str, str]:
    """`spelled` has each attribute as Slurm spells it."""
    models = Counter(gpu.model for gpu in host.gpus) or {"": host.resources.get("gpus", 0)}
    return {
        "CPUs": str(host.slots),
        "RealMemory": str(host.resources.get("mem") or ""),
        "Gres": ",".join(f"gpu:{model and model + ':'}{count}" for model, count in models.items() if count),
        "Features": ",".join(spelled.get(name, name) for name, on in host.attributes.items() if on is True),
        "Weight": "" if host.weight in (0, 1) else str(host.weight),
    }
