"""A Slurm history as a workload, with its site and what else happened there, or else an inferred site."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from xce.config.hostnames import collect_hosts
from xce.core.model.config import Reservation
from xce.core.model.events import HostClose
from xce.core.model.specs import WHOLE
from xce.errors import InputError
from xce.slurm.cluster import SlurmCluster, read_site
from xce.slurm.conf import Record, Site
from xce.slurm.folder import PERIOD, cost, find, folder_cluster, read_table, read_text
from xce.slurm.inference import infer
from xce.slurm.jobs import Records, make_workload
from xce.slurm.period import complete_period, note_clock_changes
from xce.slurm.policy import MULTIFACTOR
from xce.slurm.values import host_names, moment_ns, parse_tres
from xce.text.units import DAY_NS, SECOND_NS
from xce.text.wording import blaming
from xce.workloads import cells
from xce.workloads.overrides import outage_events
from xce.workloads.workload import Workload

_HALF_LIVES = 4  # after which too little of the usage at the start is left to tell what it was

_Span = tuple[int, int, dict[str, str]]


def slurm_workload(records: Records, infer_cluster: bool, folder: str = "") -> Workload:
    workload = make_workload(records)
    if not workload.jobs:
        return workload
    workload.folder, workload.period_ns = folder, _stated_period(folder) or complete_period(workload, records)
    if records.local_times:
        note_clock_changes(workload)
    site = folder_cluster(folder) if folder else None
    if site and site.hosts and site.site.from_scontrol:
        site = _with_retired_nodes(site, workload, records)
    if not (site and site.hosts) and (infer_cluster or folder):
        workload.hosts, partitions, workload.cluster_note = infer(records.runs)
        plain = Site().with_partitions(partitions)
        site = folder_cluster(folder, inferred=partitions) if folder else read_site(plain)
    if site:
        workload.site, workload.config, workload.hosts = site, site.config, site.hosts or workload.hosts
    if folder:
        _add_outages(workload, records)
        _add_reservations(workload, records)
        _add_usage(workload, records)
    return workload


def _stated_period(folder: str) -> tuple[int, int] | None:
    if not (stated := re.findall(r"(?m)^(?:since|until)\W+(\S+)", read_text(folder, PERIOD))):
        return None
    with blaming(find(folder, PERIOD)):
        begin_ns, end_ns = moment_ns(stated[0]), moment_ns(stated[-1])
        if not 0 <= begin_ns < end_ns:
            raise InputError("it should have a line `since TIME` and a line `until TIME`, which is later")
    return begin_ns, end_ns


def _with_retired_nodes(cluster: SlurmCluster, workload: Workload, records: Records) -> SlurmCluster:
    """Add the nodes that ran jobs and are gone by now. Each is closed after its last job."""
    known = {host.name for host in cluster.hosts}
    gone = cells.memo(lambda nodes: [name for name in host_names(nodes) if name not in known])
    runs = [run for run in records.runs if run.start_ns >= 0 and gone(run.nodes)]
    last_ns: dict[str, int] = {}
    members: defaultdict[str, set[str]] = defaultdict(set)
    for run in runs:
        members[run.owner.queue].update(gone(run.nodes))
        for name in gone(run.nodes):
            last_ns[name] = max(last_ns.get(name, 0), run.start_ns + run.run_ns)
    if not (hosts := [host for host in infer(runs)[0] if host.name in last_ns] if runs else []):
        return cluster
    nodes, partitions = list(cluster.site.records["nodename"]), []
    for host in hosts:
        mem_mib, gpus = host.resources.get("mem", 0), host.resources.get("gpus", 0)
        sizes = {"cpus": str(host.slots), "realmemory": str(mem_mib), "gres": f"gpu:{gpus}"}
        nodes.append(Record("", {"nodename": host.name, **sizes}))
        workload.events.append((last_ns[host.name], HostClose(host.name)))
        workload.events.append((records.last_ns, HostClose(host.name, False)))
    for where, row in cluster.site.records["partitionname"]:
        names = [row.get("nodes", "").replace("(null)", ""), *sorted(members[row["partitionname"]])]
        partitions.append(Record(where, row | {"nodes": ",".join(filter(None, names))}))
    note = "ran on nodes that are gone, which are inferred and serve until their last job: "
    workload.assumptions[note + collect_hosts(last_ns)[:200]] = len(runs)
    tables = cluster.site.records | {"nodename": nodes, "partitionname": partitions}
    return replace(read_site(replace(cluster.site, records=tables)), notes=cluster.notes)


def _spans(workload: Workload, records: Records, name: str, naming: str) -> Iterator[_Span]:
    """Yield the rows of a table that fall in the history's time, each with its start and end in that."""
    if not read_text(workload.folder, name).strip():
        workload.assumptions[cost(name).rstrip(".")] = 0
    first_ns, last_ns = workload.jobs[0].submit_ns, records.last_ns
    for where, row in read_table(workload.folder, name, naming):
        with blaming(where):
            start_ns = moment_ns(row.get("timestart") or row.get("start", ""))
            end_ns = moment_ns(row.get("timeend") or row.get("end", ""))
            if start_ns < 0:
                raise InputError("it has no TimeStart")
        # What had not ended does so with the history, or a slower variant would lose its last jobs to it.
        end_ns = end_ns if 0 <= end_ns <= last_ns + 7 * DAY_NS else last_ns
        if max(start_ns, first_ns) < end_ns:
            yield max(start_ns, first_ns), end_ns, row


def _add_outages(workload: Workload, records: Records) -> None:
    hosts = {host.name: host for host in workload.hosts}
    spans: defaultdict[tuple[str, bool], list[tuple[int, int]]] = defaultdict(list)
    rows = _spans(workload, records, "events.txt", "nodename")
    for start_ns, end_ns, row in sorted(rows, key=lambda span: span[0]):
        state = row.get("state", "DOWN").upper()
        if row["nodename"] in hosts and re.search(r"(?<!_)DOWN|DRAIN|DRNG|FAIL|FUTURE", state):
            spans[row["nodename"], state.startswith("DOWN")].append((start_ns, end_ns))
    for (name, down), own in spans.items():
        workload.events += outage_events(hosts[name], own, down)


def _add_reservations(workload: Workload, records: Records) -> None:
    """Reserve hosts for the users who ran jobs in each reservation. One that had none is a maintenance."""
    inside = [run for run in records.runs if run.owner.reservation]
    users: defaultdict[str, set[str]] = defaultdict(set)
    used: defaultdict[str, set[str]] = defaultdict(set)
    for run in inside:
        users[run.owner.reservation].add(run.owner.user)
        used[run.owner.reservation].update(host_names(run.nodes))
    slots = {host.name: host.slots for host in workload.hosts}
    found: dict[str, Reservation] = {}
    for start_ns, end_ns, row in _spans(workload, records, "reservations.txt", "name"):
        name, cpus = row["name"], parse_tres(row.get("tres", "")).get("cpu", "")
        size = int(cpus) if cpus.isdecimal() and len(cpus) < 12 else 0
        hosts = host_names(row.get("nodename") or row.get("nodes", ""))
        hosts = hosts or (list(slots) if size >= sum(slots.values()) else sorted(used[name]))
        hosts = [host for host in hosts if host in slots]
        if not hosts or 0 < 2 * size <= sum(map(slots.__getitem__, hosts)):
            note = f"not modelled: the reservation {name[:80]}, which is of unknown nodes or parts of nodes"
            workload.assumptions[note] = 0
            continue
        unique = re.sub(r"[^\w.-]", "_", name[:80]) + (f"-{len(found) + 1}" if found else "")
        own = tuple(hosts) if len(hosts) < len(slots) else ()
        found[unique] = Reservation(unique, own, start_ns, end_ns, users=tuple(sorted(users[name])))
    if inside:
        note = "ran in a reservation: its user has the reserved hosts, but it may take others"
        workload.assumptions[note] = len(inside)
    workload.reservations = tuple(found.values())


def _add_usage(workload: Workload, records: Records) -> None:
    """Find the usage before the first job: what `sshare` said at collection, less the history's own."""
    config, folder = workload.own_cluster().config, workload.folder
    if config.job_pick_plugin != MULTIFACTOR:
        return
    stamps = re.findall(r"(?m)^# *(\d\S*)", read_text(folder, "sshare.txt"))
    ran = [run for run in records.runs if run.start_ns >= 0]
    first_ns, half_life_ns = min((run.start_ns for run in ran), default=0), config.fairshare_half_life_ns
    with blaming(find(folder, "sshare.txt")):
        at_ns = moment_ns(stamps[0]) if len(stamps) == 1 else -1
    if at_ns < 0 or not ran or at_ns - first_ns > _HALF_LIVES * half_life_ns:
        why = "no sshare.txt with one date" if at_ns < 0 else "sshare.txt is from too long after"
        note = f"fair share starts from no usage ({why}), which matters for the first half-life"
        workload.assumptions[note] = 0
        return

    def growth(at: int) -> float:
        """Return how much more a second of use at this moment counts than one at the first start."""
        return float(2 ** ((min(at, at_ns) - first_ns) / half_life_ns))

    factors = {qos.name: qos.usage_factor / WHOLE for qos in config.qos}
    mean_life_s = half_life_ns / SECOND_NS / 0.693147
    added: defaultdict[tuple[str, str], float] = defaultdict(float)
    for run in ran:
        seconds = (growth(run.start_ns + run.run_ns) - growth(run.start_ns)) * mean_life_s
        added[run.owner.project, run.owner.user] += run.size.billing * factors.get(run.owner.qos, 1) * seconds
    for where, row in read_table(folder, "sshare.txt", "account"):
        with blaming(where):
            total = cells.integer(row.get("rawusage") or "0", 0, 1 << 64) * growth(at_ns)
        earlier = total - added[row["account"], row.get("user", "")]
        if row.get("user") and earlier > total / 20:  # less than that is the error of this sum
            workload.usage.setdefault(row["account"], {})[row["user"]] = round(earlier)
