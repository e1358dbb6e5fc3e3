"""The files of a folder from `xce slurm collect`, and the cluster that they describe.

Any file but the history may be missing. The notes then say what that costs.
"""

import os
from collections import Counter

from msgspec.structs import replace

from xce.errors import InputError
from xce.slurm.accounts import LIMITS
from xce.slurm.cluster import SlurmCluster, read_site
from xce.slurm.conf import MAX_BYTES, Record, Site, add_config, add_records
from xce.text.wording import blaming
from xce.workloads.source import Source, find_header, opened, slurm_rows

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
_FILES = {"nodename": "nodes.txt", "partitionname": "partitions.txt", "assoc": "assoc.txt", "qos": "qos.txt"}
# A table's header has the column that names its rows, and one of these.
_USUAL = {"user", "defacct", "share", "priority", "rawusage", "timestart", "timeend", "start", "end", *LIMITS}


def find(folder: str, name: str) -> str:
    """Return the path of a file of the folder, which may be gzipped, or ""."""
    paths = (os.path.join(folder, name + ending) for ending in ("", ".gz"))
    return next(filter(os.path.isfile, paths), "") if folder else ""


def folder_cluster(folder: str, beside: str = "", inferred: dict[str, str] | None = None) -> SlurmCluster:
    """Read a folder's cluster. slurm.conf outranks what scontrol printed, so that a copy of it can be edited.

    If it has no accounts or QOS, they are those `beside` it. If it has no partitions, they are `inferred`.
    """
    site, conf = Site(), Site()
    add_config(site, read_text(folder, "config.txt"), f"{find(folder, 'config.txt')}: ")
    for name, into in (("nodes.txt", site), ("partitions.txt", site), ("slurm.conf", conf)):
        add_records(into, read_text(folder, name), folder, f"{find(folder, name)}: ")
    site.settings |= conf.settings
    site.spellings |= conf.spellings
    for kind, records in conf.records.items():
        if records and not (conf.missing_includes and site.records[kind]):
            site.records[kind] = records
    if conf.records["nodename"] and not (conf.missing_includes and site.from_scontrol):
        site.from_scontrol, site.missing_includes = False, conf.missing_includes
    _add_accounts(site, folder, beside)
    lacking = [] if site.settings else ["config.txt"]
    lacking += [name for kind, name in _FILES.items() if not site.records[kind]]
    cluster = read_site(site.with_partitions(inferred or {}))
    return replace(cluster, notes=(*cluster.notes, *map(cost, lacking)))


def file_cluster(source: Source, folder: str, beside: str) -> SlurmCluster:
    """Read slurm.conf or scontrol's output. Included files are looked for in `folder`."""
    site = Site()
    add_records(site, source.text(MAX_BYTES), folder)
    _add_accounts(site, beside)
    cluster = read_site(site)
    if not cluster.hosts:
        complaint = "no node is described; give slurm.conf or `scontrol show nodes`."
        raise InputError(" ".join([complaint, *cluster.notes]))
    return cluster


def _add_accounts(site: Site, *folders: str) -> None:
    """Give a site the associations, QOS and users of the first folder that has them."""
    for kind, naming in (("assoc", "account"), ("qos", "name"), ("users", "user")):
        tables = (read_table(folder, f"{kind}.txt", naming, site) for folder in folders)
        site.records[kind] = next(filter(None, tables), [])
    clusters = Counter(record.values.get("cluster", "") for record in site.records["assoc"])
    if len(clusters) > 1:  # slurmdbd serves several
        own = max(clusters, key=lambda name: (name == site.settings.get("clustername"), clusters[name]))
        site.records["assoc"] = [each for each in site.records["assoc"] if each.values["cluster"] == own]


def cost(name: str) -> str:
    return f"There is no {name}, so {COSTS[name]}."


def read_text(folder: str, name: str) -> str:
    if not (path := find(folder, name)):
        return ""
    with opened(path) as source:
        return source.text(MAX_BYTES)


def read_table(folder: str, name: str, naming: str, site: Site | None = None) -> list[Record]:
    """Read the output of `sacctmgr -P`. A reason, which may hold bars or lines, is among the last cells."""
    text, path = read_text(folder, name), find(folder, name)
    if not text.strip():
        return []
    with blaming(path):
        header = find_header(text, {naming, *_USUAL}, [naming])
        if not header or naming not in (keys := header.keys) or header.separator == " ":
            raise InputError(f"no header names the column {naming}; make the file with sacctmgr -P")
        if site:
            site.spellings = dict(zip(keys, header.names, strict=True)) | site.spellings
        records = []
        for number, row in slurm_rows(text.split("\n"), header):
            if not "".join(row).strip() or row[0].startswith("#"):
                continue
            if len(row) < len(keys) - (not keys[-1]) and "reason" not in keys:
                raise InputError(f"line {number} has {len(row)} cells, not {len(keys)}; mend or remove it")
            record = dict(zip(keys, map(str.strip, row), strict=False))
            if record.get(naming) and row != header.names:
                records.append(Record(f"{path}: line {number}", record))
    return records
