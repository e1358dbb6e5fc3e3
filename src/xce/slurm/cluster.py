"""A Slurm cluster as XCE's: nodes are hosts, partitions are queues, and priority tiers are queue priorities.

Whatever bears on scheduling and has no counterpart here is listed with the cluster.
"""

import re
from typing import Any

from msgspec import field
from msgspec.structs import replace

from xce.config.cluster import Cluster, DefaultMem
from xce.config.hostnames import MAX_HOSTS, check_listed, collect_hosts, expand_hosts
from xce.config.keys import MAX_IDENTIFIERS
from xce.config.tables import MAX_QUEUES
from xce.core.model.config import Config, QueueConfig, check_references
from xce.core.model.specs import MAX_GPUS, MAX_SLOTS, WHOLE, Gpu, HostSpec
from xce.errors import InputError
from xce.slurm import values
from xce.slurm.accounts import ROOT, Accounts
from xce.slurm.conf import Site
from xce.slurm.policy import TRES, read_policy
from xce.slurm.unmodelled import list_unmodelled
from xce.slurm.values import attribute, items, number
from xce.text.wording import blaming, suggest
from xce.workloads import cells

_HEAVIEST = (1 << 31) - 1
_PER_GIB = {"k": 1 << 20, "m": 1 << 10, "g": 1, "t": 1 / 1024, "p": 1 / (1 << 20)}


class SlurmCluster(Cluster, frozen=True):
    site: Site = field(default_factory=Site)  # that it was read from


def read_site(site: Site) -> SlurmCluster:
    """Return the cluster of a site. If that describes no nodes, it has no hosts."""
    notes = [
        f"The included file {name} was not found; copy it next to slurm.conf if it bears on scheduling."
        for name in site.missing_includes
    ]
    hosts, members, future = _read_nodes(site, notes)
    if members and not site.records["partitionname"]:
        site = site.with_partitions({name: collect_hosts(names) for name, names in members.items() if names})
        notes.append("Queues have no tiers or limits: append `scontrol show partitions` to the file.")
    unmodelled = list_unmodelled(site)
    accounts = Accounts(site, unmodelled, notes)
    config = accounts.add_to(read_policy(site, notes))
    partitions = _Partitions(site, config, hosts, future)
    config = replace(config, queues=partitions.read(accounts, notes) or Config().queues)
    check_references(config)
    said = tuple(dict.fromkeys(notes))
    return SlurmCluster(config, tuple(hosts.values()), partitions.default_mem, said, unmodelled, site=site)


def _read_nodes(site: Site, notes: list[str]) -> tuple[dict[str, HostSpec], dict[str, list[str]], set[str]]:
    """Return the hosts by name, the names in each partition if the nodes say, and the future ones."""
    future: set[str] = set()
    consumable = site.settings.get("selecttypeparameters", "memory").lower()
    counts_memory = "memory" in consumable or not re.search(r"cr_(cpu|core|socket)\b", consumable)
    hosts: dict[str, HostSpec] = {}
    members: dict[str, list[str]] = {}
    unavailable: list[str] = []
    for record in site.records["nodename"]:
        with blaming(record.where):
            node = record.values
            if "file" in node or "name" in node:
                raise InputError("this is gres.conf; give slurm.conf, whose Gres= says what each node has")
            names = expand_hosts(node["nodename"])
            if twice := [name for name in names if name in hosts or name in future]:
                raise InputError(f"the node {twice[0]} is described twice")
            if (state := node.get("state", "").upper()).startswith("FUTURE"):
                future.update(names)
                names = []
            model = _host(node, counts_memory)
            hosts.update((name, replace(model, name=name)) for name in names)
            if len(hosts) + len(future) > MAX_HOSTS:
                raise InputError(f"over the limit of {MAX_HOSTS:,} hosts")
            if re.search("(?<!_)DOWN|DRAIN|FAIL", state):
                unavailable += names
            for partition in items(node.get("partitions", "")):
                members.setdefault(partition, []).extend(names)
    if unavailable:
        note = "Outside any outage in events.txt, these down or drained nodes are simulated as working"
        notes.append(f"{note}: {collect_hosts(unavailable)}.")
    return hosts, members, future


def features_of(node: dict[str, str]) -> list[str]:
    return items(node.get("availablefeatures") or node.get("features") or node.get("feature") or "")


def _host(node: dict[str, str], counts_memory: bool) -> HostSpec:
    threads = number(node, "threadspercore", default=1)
    sockets = number(node, "boards", default=1) * number(node, "socketsperboard", default=1)
    cores = (number(node, "sockets") or sockets) * number(node, "corespersocket", default=1)
    cpus = number(node, "cputot", "cpus", "procs") or cores * threads
    slots = number(node, "cpuefctv") or cpus - number(node, "corespeccount") * threads
    models = values.gpu_models(node.get("gres", ""))
    if not 0 < slots <= MAX_SLOTS or len(models) > MAX_GPUS:
        raise InputError(f"a node has 1 to {MAX_SLOTS:,} CPUs and at most {MAX_GPUS:,} GPUs")
    # RealMemory is 1 where the site has not set it.
    mem_mib = number(node, "realmemory") - number(node, "memspeclimit") if counts_memory else 0
    resources = {"mem": mem_mib if mem_mib > 1 else 0, "gpus": len(models)}
    attributes: dict[str, str | int | bool] = dict.fromkeys(map(attribute, features_of(node)), True)
    if len(attributes) >= MAX_IDENTIFIERS:
        raise InputError(f"a node has under {MAX_IDENTIFIERS} features")
    amounts = {name: amount for name, amount in resources.items() if amount}
    gpus = tuple(map(Gpu, models)) if any(models) else ()
    return HostSpec("", slots, amounts, attributes, gpus, min(number(node, "weight", default=1), _HEAVIEST))


class _Partitions:
    def __init__(self, site: Site, config: Config, hosts: dict[str, HostSpec], future: set[str]) -> None:
        self._site, self._config, self._hosts, self._future = site, config, hosts, future
        self._sets = {"ALL": list(hosts)}
        self.default_mem: dict[str, DefaultMem] = {}

    def read(self, accounts: Accounts, notes: list[str]) -> tuple[QueueConfig, ...]:
        settings, partitions = self._site.settings, self._site.records["partitionname"]
        if len(partitions) + len(self._site.records["nodeset"]) > MAX_QUEUES:
            raise InputError(f"over the limit of {MAX_QUEUES:,} partitions and node sets")
        for record in self._site.records["nodeset"]:
            with blaming(record.where):
                feature = attribute(record.values["feature"]) if record.values.get("feature") else None
                having = [name for name, host in self._hosts.items() if feature in host.attributes]
                self._sets[record.values["nodeset"]] = having + self._members(record.values)
                check_listed(sum(map(len, self._sets.values())))
        queues: dict[str, QueueConfig] = {}
        victims = []
        listed = 0
        for where, row in sorted(partitions, key=lambda one: one.values.get("default", "").upper() != "YES"):
            with blaming(where):
                name = cells.name(row["partitionname"])
                if name in queues or not (name and name.isprintable()) or "," in name:
                    raise InputError(f"the partition {name!r} is described twice, or that is no name")
                if not (names := self._members(row)) and self._hosts:
                    notes.append(f"The partition {name} has no nodes, and is left out.")
                    continue
                limits = accounts.of_partition(name, row.get("qos", ""))
                queues[name] = self._queue(name, row, [] if len(names) == len(self._hosts) else names, limits)
                check_listed(listed := listed + len(names))
                if default := _default_mem(row) or _default_mem(settings):
                    self.default_mem[name] = default
                mode = row.get("preemptmode") or settings.get("preemptmode", "")
                if "partition_prio" in settings.get("preempttype", "").lower() and "requeue" in mode.lower():
                    victims.append(queues[name])
        return tuple(
            replace(queue, preempts=tuple(each.name for each in victims if each.priority < queue.priority))
            for queue in queues.values()
        )

    def _members(self, row: dict[str, str]) -> list[str]:
        nodes = row.get("nodes", "").strip()
        members: dict[str, None] = {}
        for name in expand_hosts(nodes) if nodes not in ("", "(null)") else []:
            if name not in self._hosts and (name in self._sets or name.upper() == "ALL"):
                members |= dict.fromkeys(self._sets.get(name, self._sets["ALL"]))
            elif name in self._hosts or not self._hosts:
                members[name] = None
            elif name not in self._future and not self._site.from_scontrol:  # which hides future nodes
                absent = "".join(f" ({path} was not found)" for path in self._site.missing_includes[:3])
                raise InputError(f"no NodeName line describes {name}{absent}; {suggest(name, self._hosts)}")
        return list(members)

    def _queue(self, name: str, row: dict[str, str], hosts: list[str], limits: dict[str, Any]) -> QueueConfig:
        times_ns = (values.duration_ns(row.get("maxtime", "")), limits.pop("max_time_ns", 0))
        max_time_ns = min(filter(None, times_ns), default=0)
        default_time_ns = values.duration_ns(row.get("defaulttime", ""))
        if most := number(row, "maxnodes"):
            per_job = limits.setdefault("max_per_job", {})
            per_job["hosts"] = min(most, per_job.get("hosts", most))
        sharing = row.get("oversubscribe") or row.get("shared", "")
        exclusive = "exclusive" in sharing.lower() or "linear" in self._site.settings.get("selecttype", "")
        accounts = items(row.get("allowaccounts", "").lower())
        known_qos = [qos.name for qos in self._config.qos]
        allowed = [qos for qos in items(row.get("allowqos", "")) if qos in known_qos]
        if not allowed and (denied := items(row.get("denyqos", ""))):
            allowed = [qos for qos in known_qos if qos not in denied]
        return QueueConfig(
            name,
            priority=min(number(row, "prioritytier", "priority", default=1), 65533),
            priority_factor=min(number(row, "priorityjobfactor", "priority", default=1), 65533),
            hosts=tuple(hosts),
            default_time_ns=min(default_time_ns, max_time_ns or default_time_ns),
            max_time_ns=max_time_ns,
            projects=() if ROOT in accounts else tuple(filter(self._config.projects.__contains__, accounts)),
            qos=tuple(allowed),
            billing=_billing(row.get("tresbillingweights", "")),
            resreq="span[exclusive]" * exclusive,
            **limits,
        )


def _billing(text: str) -> dict[str, int]:
    """Read TRESBillingWeights. Without it, Slurm bills CPUs alone."""
    weights = values.parse_tres(text)
    billing = {TRES[key]: cells.number(weights[key], WHOLE) for key in ("cpu", "gres/gpu") if key in weights}
    if mem := weights.get("mem"):
        fine = cells.number(mem.rstrip("kmgtp"), WHOLE << 20)
        billing["mem"] = round(fine * _PER_GIB.get(mem[-1], 1024)) >> 20
    return {name: weight for name, weight in billing.items() if weight > 0} or {"slots": WHOLE}


def _default_mem(record: dict[str, str]) -> DefaultMem | None:
    if mem_mib := number(record, "defmempercpu"):
        return DefaultMem(mem_mib, per_slot=True)
    return DefaultMem(mem_mib, per_slot=False) if (mem_mib := number(record, "defmempernode")) else None
