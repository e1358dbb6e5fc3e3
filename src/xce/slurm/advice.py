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
    new_lines = _node_lines(added, before.site)
    lines = text.splitlines(keepends=True)
    if text and (changed := _edited(lines, edits, set(gone), new_lines)):
        return "".join(unified_diff(lines, changed, "slurm.conf", "slurm.conf", n=1)).rstrip("\n")
    rows = [f"-{line}" for line in _node_lines([ours[name] for name in gone], before.site)]
    rows += [f"+{line}" for line in new_lines]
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


def _edited(lines: list[str], edits: list[Edit], gone: set[str], node_lines: list[str]) -> list[str] | None:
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
    for at in nodes if gone else ():
        names = expand_hosts(_value(lines[at], "NodeName"))
        for key in () if gone.isdisjoint(names) else ("NodeName", *_BY_NODE):
            if len(values := _listed(_value(lines[at], key))) == len(names):
                kept = [value for name, value in zip(names, values, strict=True) if name not in gone]
                lines[at] = _with_value(lines[at], key, host_list(kept)) if kept else ""
        gone = gone.difference(names)
    if gone or (node_lines and not nodes):
        return None
    if node_lines:
        lines[nodes[-1] + 1 : nodes[-1] + 1] = [f"{line}\n" for line in node_lines]
    return [line for line in lines if line]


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


def _node_lines(hosts: list[HostSpec], site: Site) -> list[str]:
    features = {attribute(name): name for _, node in site.records["nodename"] for name in features_of(node)}
    return [_node_line(alike, features) for alike in alike_hosts(hosts)]


def _node_line(hosts: list[HostSpec], features: dict[str, str]) -> str:
    """`features` has each attribute as Slurm spells it."""
    host = hosts[0]
    models = Counter(gpu.model for gpu in host.gpus) or {"": host.resources.get("gpus", 0)}
    values = {
        "NodeName": collect_hosts(one.name for one in hosts),
        "CPUs": host.slots,
        "RealMemory": host.resources.get("mem"),
        "Gres": ",".join(f"gpu:{model and model + ':'}{count}" for model, count in models.items() if count),
        "Features": ",".join(features.get(name, name) for name, on in host.attributes.items() if on is True),
        "Weight": host.weight != 1 and host.weight,
    }
    return " ".join(f"{key}={value}" for key, value in values.items() if value)
