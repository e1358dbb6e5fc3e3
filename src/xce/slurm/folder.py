"""A folder from `xce slurm collect`, which is both a cluster and the history that ran on it.

Any file but the history may be missing. The notes then say what that costs.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from xce.core.model.config import Reservation
from xce.core.model.events import Event, HostClose, HostLoss, HostPush
from xce.core.model.specs import HostSpec
from xce.errors import InputError
from xce.slurm import values
from xce.slurm.accounts import LIMITS
from xce.slurm.cluster import SlurmCluster, read_site
from xce.slurm.conf import MAX_BYTES, Record, Site, add_config, add_records
from xce.slurm.jobs import Records
from xce.slurm.policy import MULTIFACTOR
from xce.text.units import SECOND_NS
from xce.text.wording import blaming
from xce.workloads import cells
from xce.workloads.source import Source, find_header, opened, slurm_rows
from xce.workloads.workload import Workload

HISTORY = "sacct.txt"
PERIOD = "period.txt"
COSTS = {
    "config.txt": "jobs go in order of submission, under Slurm's default backfill",
    "nodes.txt": "the hosts are inferred from the history",
    "partitions.txt": "queues have no tiers or limits",
    "assoc.txt": "accounts have equal shares, no tree and no limits",
    "qos.txt": "no QOS has a priority or limits, or preempts",
    "events.txt": "no node is ever down or drained",
    "reservations.txt": "nothing is ever reserved, not even for maintenance",
}
_NAMING = {
    "assoc.txt": "account",
    "qos.txt": "name",
    "events.txt": "nodename",
    "reservations.txt": "name",
    "users.txt": "user",
}
_USUAL_COLUMNS = (
    "user",
    "defacct",
    "share",
    "priority",
    "rawusage",
    "timestart",
    "timeend",
    "start",
    "end",
    *LIMITS,
)
_HALF_LIVES = 4  # after which too little of the usage at the start is left to tell what it was


def find(folder: str, name: str) -> str:
    """Return the path of a file of the folder, which may be gzipped, or ""."""
    paths = (os.path.join(folder, name + ending) for ending in ("", ".gz"))
    return next(filter(os.path.isfile, paths), "") if folder else ""


def folder_cluster(folder: str, beside: str = "", inferred: dict[str, str] | None = None) -> SlurmCluster:
    """Read a folder's cluster. slurm.conf outranks what scontrol printed, so that a copy of it can be edited.

    If it has no accounts or QOS, they are those `beside` it. If it has no partitions, they are `inferred`.
    """
    site, conf = Site(), Site()
    text = _text(folder, "config.txt")
    with blaming(find(folder, "config.txt")):
        add_config(site, text)
    for name, into in (("nodes.txt", site), ("partitions.txt", site), ("slurm.conf", conf)):
        add_records(into, _text(folder, name), folder, f"{find(folder, name)}: ")
    site.settings |= conf.settings
    site.spellings |= conf.spellings
    for kind, records in conf.records.items():
        if records and not (conf.missing_includes and site.records[kind]):
            site.records[kind] = records
    if conf.records["nodename"] and not (conf.missing_includes and site.from_scontrol):
        site.from_scontrol, site.missing_includes = False, conf.missing_includes
    has = {
        "config.txt": site.settings,
        "nodes.txt": site.records["nodename"],
        "partitions.txt": site.records["partitionname"],
    }
    lacking = [name for name, found in has.items() if not found]
    _add_accounts(site, folder, beside)
    lacking += [f"{kind}.txt" for kind in ("assoc", "qos") if not site.records[kind]]
    cluster = read_site(site.with_partitions(inferred or {}))
    return replace(cluster, notes=(*cluster.notes, *(_cost(name) for name in lacking)))


def file_cluster(source: Source, folder: str, beside: str) -> SlurmCluster:
    """Read slurm.conf or scontrol's output. Included files are looked for in `folder`."""
    site = Site()
    add_records(site, source.text(MAX_BYTES), folder)
    _add_accounts(site, beside)
    cluster = read_site(site)
    if not cluster.hosts:
        raise InputError(
            " ".join(["no node is described; give slurm.conf or `scontrol show nodes`.", *cluster.notes])
        )
    return cluster


def _add_accounts(site: Site, *folders: str) -> None:
    """Give a site the associations, QOS and users of the first folder that has them."""
    for kind in ("assoc", "qos", "users"):
        site.records[kind] = next(
            filter(None, (_table(folder, f"{kind}.txt", site) for folder in folders)), []
        )
    clusters = Counter(record.values.get("cluster", "") for record in site.records["assoc"])
    if len(clusters) > 1:  # slurmdbd serves several
        own = max(clusters, key=lambda name: (name == site.settings.get("clustername"), clusters[name]))
        site.records["assoc"] = [each for each in site.records["assoc"] if each.values["cluster"] == own]


def add_history(workload: Workload, records: Records, folder: str) -> None:
    """Add what the folder says happened besides jobs."""
    workload.folder = folder
    if stated := re.findall(r"(?m)^(?:since|until)\W+(\S+)", _text(folder, PERIOD)):
        with blaming(find(folder, PERIOD)):
            begin_ns, end_ns = values.moment_ns(stated[0]), values.moment_ns(stated[-1])
            if not 0 <= begin_ns < end_ns:
                raise InputError("it should have a line `since TIME` and a line `until TIME`, which is later")
        workload.period_ns = begin_ns, end_ns
    for name in ("events.txt", "reservations.txt"):
        if not _text(folder, name).strip():
            workload.assumptions[_cost(name).rstrip(".")] = 0
    span_ns = workload.jobs[0].submit_ns, records.last_ns
    workload.events += _outages(_rows(folder, "events.txt", span_ns), workload.hosts)
    workload.reservations = _reservations(_rows(folder, "reservations.txt", span_ns), workload, records)
    _add_usage(workload, records, folder)


def _cost(name: str) -> str:
    return f"There is no {name}, so {COSTS[name]}."


def _text(folder: str, name: str) -> str:
    if not (path := find(folder, name)):
        return ""
    with opened(path) as source:
        return source.text(MAX_BYTES)


def _table(folder: str, name: str, site: Site | None = None) -> list[Record]:
    """Read the output of `sacctmgr -P`. A reason, which may hold bars or lines, is among the last cells."""
    text, path, naming = _text(folder, name), find(folder, name), _NAMING.get(name, "account")
    if not text.strip():
        return []
    with blaming(path):
        header = find_header(text, {naming, *_USUAL_COLUMNS}, [naming])
        if not header or naming not in (keys := header.keys) or header.separator == " ":
            raise InputError(f"no header names the column {naming}; make the file with sacctmgr -P")
        if site:
            site.spellings = dict(zip(keys, header.names, strict=True)) | site.spellings
        records = []
        for number, row in slurm_rows(text.split("\n"), header):
            if not "".join(row).strip() or row[0].startswith("#"):
                continue
            if len(row) < len(keys) - (not keys[-1]) and "reason" not in keys:
                raise InputError(
                    f"line {number} has {len(row)} cells under a header of {len(keys)}; mend or remove it"
                )
            record = dict(zip(keys, map(str.strip, row), strict=False))
            if record.get(naming) and row != header.names:
                records.append(Record(f"{path}: line {number}", record))
    return records


def _rows(folder: str, name: str, span_ns: tuple[int, int]) -> Iterator[tuple[int, int, dict[str, str]]]:
    """Yield the rows of a table that fall in a span of time, each with its start and end in it."""
    for where, row in _table(folder, name):
        with blaming(where):
            start_ns, end_ns = (
                values.moment_ns(row.get(f"time{key}") or row.get(key, "")) for key in ("start", "end")
            )
            if start_ns < 0:
                raise InputError("it has no TimeStart")
        # What had not ended does so with the history, or a slower variant would lose its last jobs to it.
        end_ns = span_ns[1] if end_ns < 0 or end_ns - span_ns[1] > 7 * 86_400 * SECOND_NS else end_ns
        if max(start_ns, span_ns[0]) < end_ns:
            yield max(start_ns, span_ns[0]), end_ns, row


def _outages(
    rows: Iterator[tuple[int, int, dict[str, str]]], hosts: tuple[HostSpec, ...]
) -> list[tuple[int, Event]]:
    known = {host.name: host for host in hosts}
    spans: defaultdict[tuple[str, bool], list[list[int]]] = defaultdict(list)
    for start_ns, end_ns, row in sorted(rows, key=lambda row: row[0]):
        state = row.get("state", "DOWN").upper()
        if row["nodename"] in known and re.search(r"(?<!_)DOWN|DRAIN|DRNG|FAIL|FUTURE", state):
            joined = spans[row["nodename"], state.startswith("DOWN")]
            if joined and start_ns <= joined[-1][1]:
                joined[-1][1] = max(joined[-1][1], end_ns)
            else:
                joined.append([start_ns, end_ns])
    events: list[tuple[int, Event]] = []
    for (name, down), joined in spans.items():
        for start_ns, end_ns in joined:
            events.append((start_ns, HostLoss(name) if down else HostClose(name)))
            events.append((end_ns, HostPush((known[name],)) if down else HostClose(name, False)))
    return events


def _reservations(
    rows: Iterator[tuple[int, int, dict[str, str]]], workload: Workload, records: Records
) -> tuple[Reservation, ...]:
    """Reserve hosts for the users who ran jobs in each reservation. One that had none is a maintenance."""
    users: defaultdict[str, set[str]] = defaultdict(set)
    used: defaultdict[str, set[str]] = defaultdict(set)
    for run in records.runs:
        if run.owner.reservation:
            users[run.owner.reservation].add(run.owner.user)
            used[run.owner.reservation].update(values.host_names(run.nodes))
    slots = {host.name: host.slots for host in workload.hosts}
    found: dict[str, Reservation] = {}
    for start_ns, end_ns, row in rows:
        name, cpus = row["name"], values.parse_tres(row.get("tres", "")).get("cpu", "")
        size = int(cpus) if cpus.isdecimal() and len(cpus) < 12 else 0
        hosts = values.host_names(row.get("nodename") or row.get("nodes", ""))
        hosts = hosts or (list(slots) if size >= sum(slots.values()) else sorted(used[name]))
        hosts = [host for host in hosts if host in slots]
        if not hosts or 0 < 2 * size <= sum(map(slots.__getitem__, hosts)):
            workload.assumptions[
                f"not modelled: the reservation {name[:80]}, whose nodes are unknown or partly its own"
            ] = 0
            continue
        unique = re.sub(r"[^\w.-]", "_", name[:80]) + (f"-{len(found) + 1}" if found else "")
        own = tuple(hosts) if len(hosts) < len(slots) else ()
        found[unique] = Reservation(unique, own, start_ns, end_ns, users=tuple(sorted(users[name])))
    if jobs := sum(bool(run.owner.reservation) for run in records.runs):
        workload.assumptions[
            "ran in a reservation: its user has the reserved hosts, but it may take others"
        ] = jobs
    return tuple(found.values())


def _add_usage(workload: Workload, records: Records, folder: str) -> None:
    """Find the usage before the first job: what `sshare` said at collection, less the history's own."""
    config = workload.own_cluster().config
    if config.job_pick_plugin != MULTIFACTOR:
        return
    stamps = re.findall(r"(?m)^# *(\d\S*)", _text(folder, "sshare.txt"))
    ran = [run for run in records.runs if run.start_ns >= 0]
    first_ns, half_life_ns = min((run.start_ns for run in ran), default=0), config.fairshare_half_life_ns
    with blaming(find(folder, "sshare.txt")):
        at_ns = values.moment_ns(stamps[0]) if len(stamps) == 1 else -1
    if at_ns < 0 or not ran or at_ns - first_ns > _HALF_LIVES * half_life_ns:
        why = "no sshare.txt of one sample" if at_ns < 0 else "sshare.txt is from too long after"
        workload.assumptions[
            f"fair share starts from no usage ({why}), which matters for the first half-life"
        ] = 0
        return

    def weight(moment_ns: int) -> float:
        """Return the seconds that one slot, used until this moment for ever, would add at the first start."""
        return float(
            2 ** ((min(moment_ns, at_ns) - first_ns) / half_life_ns) * half_life_ns / SECOND_NS / 0.693147
        )

    factors = {qos.name: qos.usage_factor / 1000 for qos in config.qos}
    added: defaultdict[tuple[str, str], float] = defaultdict(float)
    for run in ran:
        rate = run.size.billing * factors.get(run.owner.qos, 1)
        added[run.owner.project, run.owner.user] += rate * (
            weight(run.start_ns + run.run_ns) - weight(run.start_ns)
        )
    for where, row in _table(folder, "sshare.txt"):
        with blaming(where):
            total = cells.number(row.get("rawusage") or "0", 1) * 2 ** ((at_ns - first_ns) / half_life_ns)
        earlier = total - added[row["account"], row.get("user", "")]
        if row.get("user") and earlier > total / 20:  # less than that is the error of this sum
            workload.usage.setdefault(row["account"], {})[row["user"]] = round(earlier)
