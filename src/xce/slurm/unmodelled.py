"""The settings of slurm.conf that bear on scheduling, and that a simulation leaves out."""

import re

from xce.slurm import values
from xce.slurm.conf import Site
from xce.slurm.policy import BACKFILL

Unmodelled = dict[str, tuple[str, str]]  # as in `Cluster`
ALL = ("", "")  # the jobs that a setting of the whole cluster touches

_OFF = ("", "0", "0 min", "no", "none", "off", "n/a", "all", "unlimited", "infinite", "(null)")

# Each key, and the values with which it changes nothing or is modelled.
SETTINGS = {
    **dict.fromkeys(["defcpupergpu", "defmempergpu", "maxmempercpu", "maxmempernode", "overtimelimit"], ""),
    **dict.fromkeys(["jobsubmitplugins", "priorityusageresetperiod", "priorityweightassoc"], ""),
    "completewait": "0 sec",
    "preempttype": r"preempt/(none|partition_prio|qos)",
    "priorityflags": "no_fair_tree|fair_tree",
    "prioritysitefactorplugin": "site_factor/none",
    "priorityweighttres": r"((cpu|mem|node|gres/gpu)=[\d.]*+,?)*",
    "selecttype": r"select/(cons_res|cons_tres|linear)",
    "selecttypeparameters": r"cr_(cpu|core|cpu_memory|core_memory|memory)",
    "suspendtime": r"-1",
    "topologyplugin": r"topology/(none|default|flat)",
}
PARTITION_KEYS = {
    **dict.fromkeys(["allowgroups", "defcpupergpu", "defmempergpu", "maxcpuspernode", "maxmempercpu"], ""),
    **dict.fromkeys(["maxmempernode", "exclusiveuser", "gracetime", "lln", "overtimelimit", "reqresv"], ""),
    **dict.fromkeys(["oversubscribe", "shared"], "exclusive"),
    **dict.fromkeys(["denyaccounts", "rootonly"], ""),
    "minnodes": "1",
    "state": "up",
    "tresbillingweights": r"((cpu|mem|gres/gpu)=[^,]*,?)*",
}
MODELLED_PARAMETERS = (*BACKFILL, "bf_continue")
_NODE_KEYS = {"cpuspeclist": "", "gres": r"(gpu\b([^,(]|\([^)]*\))*+,?)*+"}


def list_unmodelled(site: Site) -> Unmodelled:
    settings = site.settings
    found = [f"{site.spelling(key)}={settings[key][:200]}" for key in _in_effect(settings, SETTINGS)]
    parameters = values.items(settings.get("schedulerparameters", ""))
    found += [each[:200] for each in parameters if each.partition("=")[0].lower() not in MODELLED_PARAMETERS]
    nodes = {key for record in site.records["nodename"] for key in _in_effect(record.values, _NODE_KEYS)}
    for key in sorted(nodes):
        found.append("Gres other than gpu" if key == "gres" else f"{site.spelling(key)} of nodes")
    unmodelled = dict.fromkeys(found + ["DownNodes"] * bool(site.records["downnodes"]), ALL)
    by_tier = "partition_prio" in settings.get("preempttype", "").lower()
    harmless = PARTITION_KEYS | ({"preemptmode": ".*requeue.*"} if by_tier else {})
    for _, row in site.records["partitionname"]:
        partition = {"preemptmode": settings.get("preemptmode", "")} | row
        for key in _in_effect(partition, harmless):
            unmodelled[of_partition(site, partition, key)] = "queue", row["partitionname"]
    return unmodelled


def of_partition(site: Site, partition: dict[str, str], key: str) -> str:
    return f"{site.spelling(key)}={partition[key][:200]} of partition {partition['partitionname']}"


def _in_effect(record: dict[str, str], harmless: dict[str, str]) -> list[str]:
    given = {key: value.lower() for key, value in record.items() if key in harmless}
    return [key for key, text in given.items() if text not in _OFF and not re.fullmatch(harmless[key], text)]
