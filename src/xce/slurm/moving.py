"""What a Slurm site's cluster needs besides, to be the config of a live one."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from xce.config.cluster import Cluster
from xce.config.hostnames import collect_hosts
from xce.config.tables import alike_hosts
from xce.core.model.config import Config, ProjectTree, QueueConfig
from xce.core.model.specs import HostSpec
from xce.slurm import values
from xce.slurm.accounts import associations
from xce.slurm.cluster import SlurmCluster
from xce.slurm.policy import enforces
from xce.slurm.unmodelled import Unmodelled, of_partition
from xce.text.wording import listed


def for_live_use(cluster: SlurmCluster) -> Cluster:
    """Add the rules that a history's jobs have already met, and notes on what the file cannot say."""
    unmodelled = dict(cluster.unmodelled)
    queues = tuple(_queue(queue, cluster, unmodelled) for queue in cluster.config.queues)
    config = replace(cluster.config, queues=queues)
    notes = (*cluster.notes, *_doubts(cluster, config), *map(_worker, alike_hosts(cluster.hosts)))
    return replace(cluster, config=config, notes=notes, unmodelled=unmodelled)


def _queue(queue: QueueConfig, cluster: SlurmCluster, unmodelled: Unmodelled) -> QueueConfig:
    """Give a queue its default memory and its users. What that settles is taken out of `unmodelled`."""
    site, config = cluster.site, cluster.config
    default = cluster.default_mem.get(queue.name)
    if default and "mem=" not in queue.resreq and any("mem" in host.resources for host in cluster.hosts):
        wanted = f"rusage[mem={default.mem_mib}M{'/slot' * default.per_slot}]"
        queue = replace(queue, resreq=f"{queue.resreq} {wanted}".lstrip())
    if not queue.projects and enforces(site, "associations", "limits", "qos", "safe", "wckeys"):
        tree = ProjectTree(config).rules.values()
        queue = replace(queue, projects=tuple(project.name for project in tree if not project.parent))
    partitions = (row for _, row in site.records["partitionname"] if row["partitionname"] == queue.name)
    partition = next(partitions, {})
    groups = tuple(f"@{group}" for group in values.items(partition.get("allowgroups", "")))
    for key, users in (("rootonly", ("root",)), ("allowgroups", groups)):
        setting = of_partition(site, partition, key) if key in partition else ""
        if not queue.users and setting in unmodelled:
            del unmodelled[setting]
            queue = replace(queue, users=users)
    return queue


def _doubts(cluster: SlurmCluster, config: Config) -> Iterator[str]:
    """Name the users whose default account or whose QOS may not be as they were."""
    site, tree = cluster.site, ProjectTree(config)
    rows = associations(site, cluster.config)
    accounts = Counter(user for members in rows.values() for user in members)
    settled = {user for project in config.project_rules for user in project.default_for}
    if users := [user for user, count in accounts.items() if count > 1 and user not in settled]:
        yield f"Put these users in their default project's default_for: {listed(users, len(users), 50)}."
    holders = {qos.name: set(qos.users) for qos in config.qos}
    for name, members in rows.items():
        offered = tree.rules[name].qos if name in tree.rules else ()
        for user, row in members.items():
            had, default = values.items(row.get("qos", "")), row.get("defqos", "")
            if gained := [qos for qos in offered if qos not in had and user in (holders[qos] or [user])]:
                yield f"{user} gains the QOS {', '.join(gained)} in {name}."
            if default not in ("", tree.default_qos(name)):
                yield f"{user} had the default QOS {default} in {name}, and now has to ask for it."


def _worker(hosts: list[HostSpec]) -> str:
    host = hosts[0]
    options = [f"--slots={host.slots}", f"--weight={host.weight}"]
    options += [f"--mem={host.resources['mem']}M"] if "mem" in host.resources else []
    options += [] if "gpus" in host.resources else ["--gpus=none"]
    options += [f"--attribute={name}={str(value).lower()}" for name, value in host.attributes.items()]
    return f"On {collect_hosts(each.name for each in hosts)}: xce worker {' '.join(options)}"
