"""A Slurm history as a workload, with its site: as its folder describes it, or else inferred."""

from collections import defaultdict

from msgspec.structs import replace

from xce.config.hostnames import collect_hosts
from xce.core.model.events import HostClose
from xce.slurm import folder as folders
from xce.slurm.cluster import SlurmCluster, read_site
from xce.slurm.conf import Record, Site
from xce.slurm.inference import infer
from xce.slurm.jobs import Records, make_workload
from xce.slurm.period import complete_period, note_clock_changes
from xce.slurm.values import host_names
from xce.workloads.cells import memo
from xce.workloads.workload import Workload


def slurm_workload(records: Records, infer_cluster: bool, folder: str = "") -> Workload:
    workload = make_workload(records)
    if not workload.jobs:
        return workload
    workload.period_ns = complete_period(workload, records)
    if records.local_times:
        note_clock_changes(workload)
    site = folders.folder_cluster(folder) if folder else None
    if site and site.hosts and site.site.from_scontrol:
        site = _with_retired_nodes(site, workload, records)
    if not (site and site.hosts) and (infer_cluster or folder):
        workload.hosts, partitions, workload.cluster_note = infer(records.runs)
        site = (
            folders.folder_cluster(folder, inferred=partitions)
            if folder
            else read_site(Site().with_partitions(partitions))
        )
    if site:
        workload.site, workload.config, workload.hosts = site, site.config, site.hosts or workload.hosts
    if folder:
        folders.add_history(workload, records, folder)
    return workload


def _with_retired_nodes(cluster: SlurmCluster, workload: Workload, records: Records) -> SlurmCluster:
    """Add the nodes that ran jobs and are gone by now. Each is closed after its last job."""
    known = {host.name for host in cluster.hosts}
    gone = memo(lambda nodes: [name for name in host_names(nodes) if name not in known])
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
    end_ns = records.last_ns
    for host in hosts:
        sizes = {"cpus": str(host.slots), "realmemory": str(host.resources.get("mem", 0))}
        nodes.append(
            Record("", {"nodename": host.name, "gres": f"gpu:{host.resources.get('gpus', 0)}", **sizes})
        )
        workload.events += [(last_ns[host.name], HostClose(host.name)), (end_ns, HostClose(host.name, False))]
    for where, row in cluster.site.records["partitionname"]:
        names = [row.get("nodes", "").replace("(null)", ""), *sorted(members[row["partitionname"]])]
        partitions.append(Record(where, row | {"nodes": ",".join(filter(None, names))}))
    note = "ran on nodes that are gone, which are inferred and serve until their last job: "
    workload.assumptions[note + collect_hosts(last_ns)[:200]] = len(runs)
    site = replace(
        cluster.site, records=cluster.site.records | {"nodename": nodes, "partitionname": partitions}
    )
    return replace(read_site(site), notes=cluster.notes)
