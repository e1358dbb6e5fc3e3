"""`sacctmgr show`: the config's projects, users and QOS. They are changed in the config, and not here."""

from collections.abc import Iterable
from itertools import groupby

from xce.core.model.config import MINUTES, RESOURCES, ProjectConfig, QosConfig
from xce.core.model.specs import WHOLE
from xce.slurm.commands import CLUSTER, layout
from xce.slurm.commands.associations import Association, associations
from xce.slurm.commands.layout import RULED_OPTIONS, Ruled
from xce.slurm.commands.program import Failure
from xce.slurm.commands.site import Site
from xce.slurm.commands.syntax import VERBOSE, Option, Syntax, items, needless
from xce.slurm.policy import TRES
from xce.text.units import format_clock

SYNTAX = Syntax(
    "sacctmgr",
    "[OPTIONS] show|list account|association|cluster|qos|tres|user [NAME] [KEY=VALUES]... [format=FIELDS]",
    Option("-s --associations", "A row for each association of a user or an account."),
    *RULED_OPTIONS,
    *needless("-i --immediate", "-r --readonly", "-Q --quiet"),
    VERBOSE,
)
# Each field's header and width, and then its other names.
_SPELLINGS = """
Account:10:Acct Admin:9:AdminLevel Cluster:10 ControlHost:15 ControlPort:12 Coord_Accounts:20:Coordinators
Def_Acct:10:DefaultAccount Def_QOS:9:DefaultQOS Descr:20:Description Flags:40 GraceTime:10 GrpCPUMins:11
GrpCPUs:8 GrpJobs:7 GrpMem:7:GrpMemory GrpNodes:8 GrpSubmit:9:GrpSubmitJobs GrpTRES:13 GrpTRESMins:13
GrpTRESRunMins:13 GrpWall:11 ID:6 MaxCPUMins:11:MaxCPUMinsPerJob MaxCPUs:8:MaxCPUsPerJob
MaxCPUsPU:9:MaxCPUsPerUser MaxJobs:7 MaxJobsPA:9:MaxJobsPerAccount MaxJobsPU:9:MaxJobsPerUser
MaxNodes:8:MaxNodesPerJob MaxNodesPU:10:MaxNodesPerUser MaxSubmit:9:MaxSubmitJobs
MaxSubmitPA:11:MaxSubmitJobsPerAccount:MaxSubmitJobsPA MaxSubmitPU:11:MaxSubmitJobsPerUser:MaxSubmitJobsPU
MaxTRES:13:MaxTRESPerJob MaxTRESMins:13:MaxTRESMinsPerJob MaxTRESPA:13:MaxTRESPerAccount MaxTRESPerNode:14
MaxTRESPU:13:MaxTRESPerUser MaxTRESRunMinsPA:16:MaxTRESRunMinsPerAccount
MaxTRESRunMinsPU:16:MaxTRESRunMinsPerUser MaxWall:11:MaxWallDurationPerJob MinTRES:13:MinTRESPerJob Name:10
Org:20:Organization Partition:10 ParentName:10 Preempt:10 PreemptExemptTime:19 PreemptMode:11 Priority:10
QOS:20:QOSLevel RPC:5 Share:9:Shares:Fairshare Type:8 User:10 UsageFactor:11 UsageThres:10:UsageThreshold
"""
_FIELDS = [each.replace("_", " ").split(":") for each in _SPELLINGS.split()]
HEADERS = {name: header for header, _, *others in _FIELDS for name in (header, *others)}
WIDTHS = {name: int(width) for header, width, *others in _FIELDS for name in (header, *others)}

_OF_JOBS = "MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,Def QOS"
_USUAL = {  # without associations, and what they add
    "accounts": (
        "Account,Descr,Org",
        f"Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,GrpCPUMins,{_OF_JOBS}",
    ),
    "associations": (
        "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,"
        "MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,Def QOS,GrpTRESRunMins",
        "",
    ),
    "clusters": (
        "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,"
        "QOS,Def QOS",
        "",
    ),
    "qos": (
        "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,"
        "GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,"
        "MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES",
        "",
    ),
    "tres": ("Type,Name%15,ID", ""),
    "users": ("User,Def Acct,Admin", f"Cluster,Account,Partition,Share,Priority,{_OF_JOBS}"),
}
_NAMED_BY = {"accounts": "Account", "users": "User", "clusters": "Cluster", "associations": "Account"}
_KEYS = {"accounts": "Account", "users": "User", "clusters": "Cluster", "partitions": "Partition"}
_KEYS |= {"qoslevel": "QOS", "parent": "ParentName", "defaultaccount": "Def Acct"}
_KEYS |= {"ids": "ID", "type": "Type"}
_SWITCHES = "where withassoc withcoordinator withdeleted tree onlydefaults woplimits wolimits"
_TRES = ("cpu::1", "mem::2", "node::4", "billing::5", "gres:gpu:1001")  # each one's type, name and id

Values = dict[str, str]


def main(argv: list[str]) -> None:
    line = SYNTAX.parse(argv)
    options, (verb, entity, *words) = line.options, [*line.words, "", ""][: max(2, len(line.words))]
    if not _expand(verb, ("show", "list")):
        raise Failure("XCE has only `sacctmgr show`; change projects, users and QOS in the cluster's config")
    if not (entity := _expand(entity, _USUAL)):
        raise Failure(f"No valid entity in list command; XCE lists {', '.join(_USUAL)}", bare=True)
    switches, fields, wanted = _read(words, _NAMED_BY.get(entity, "Name"))
    joined = "associations" in options or "withassoc" in switches
    usual, more = _USUAL[entity]
    table = Ruled(",".join(fields) or f"{usual},{more * joined}", WIDTHS, options, "Unknown field '{}'")
    with Site() as site:
        rows = list(_rows(site, entity, joined, switches))
    for key, some in wanted.items():
        rows = [row for row in rows if some.intersection(row.get(key, "").strip().lower().split(","))]
    table.print(([row.get(HEADERS[name], "") for name in table.names] for row in rows), HEADERS)


def _expand(start: str, words: Iterable[str]) -> str:
    return next((word for word in words if word.startswith(start.lower()) and start), "")


def _read(words: list[str], name_field: str) -> tuple[set[str], list[str], dict[str, set[str]]]:
    """Return the switches, the fields to show, and for some fields the values that a row must have."""
    switches, fields, wanted = set(), [], dict[str, set[str]]()
    for word in words:
        key, equals, text = word.partition("=") if "=" in word else ("names", "", word)
        if not equals and len(word) > 3 and (switch := _expand(word, _SWITCHES.split())):
            switches.add(switch)
        elif _expand(key, ["format"]):
            fields.append(text)
        elif field := {"names": name_field, **_KEYS}.get(_expand(key, ["names", *_KEYS])):
            wanted.setdefault(field, set()).update(items(text.lower()) or [""])
        else:
            raise Failure(f"Unknown condition: {word[:80]}", bare=True)
    return switches, fields, wanted


def _rows(site: Site, entity: str, joined: bool, switches: set[str]) -> Iterable[Values]:
    if entity == "qos":
        return map(_of_qos, (*map(QosConfig, site.implied_qos), *site.config.qos))
    if entity == "tres":
        return (dict(zip(("Type", "Name", "ID"), each.split(":"), strict=True)) for each in _TRES)
    tree = associations(site)
    homes = {each.user: each.account for each in tree if each.is_default}
    if entity == "associations":
        chosen = [each for each in tree if each.is_default or "onlydefaults" not in switches]
    elif entity == "accounts":
        chosen = sorted((each for each in tree if joined or not each.user), key=lambda each: each.account)
    elif entity == "users":
        chosen = sorted((each for each in tree if each.user), key=lambda each: each.user)
        if not joined:
            chosen = [next(same) for _, same in groupby(chosen, lambda each: each.user)]
    else:
        chosen = tree[:1]
    return (
        _of_association(each)
        | {
            "Def Acct": homes.get(each.user, ""),
            "Admin": "Administrator" if each.user == site.user and site.is_admin else "None",
            "Account": " " * each.depth * ("tree" in switches) + each.account,
        }
        for each in chosen
    )


def _of_association(each: Association) -> Values:
    limits = _limits(each.rules)
    if each.user:  # a user's counts of jobs go by other names
        limits |= {"MaxJobs": limits.pop("GrpJobs"), "MaxSubmit": limits.pop("GrpSubmit")}
    return limits | {
        **dict.fromkeys(("Descr", "Org"), each.account),
        "Cluster": CLUSTER,
        "User": each.user,
        "ParentName": each.parent,
        "Share": str(each.shares),
        "QOS": ",".join(each.qos),
        "Def QOS": each.default_qos if each.user else "",
    }


def _of_qos(qos: QosConfig) -> Values:
    return _limits(qos) | {
        "Name": qos.name,
        "Priority": str(qos.priority),
        "GraceTime": format_clock(qos.grace_ns),
        "Preempt": ",".join(qos.preempts),
        "PreemptExemptTime": format_clock(qos.min_run_ns) if qos.min_run_ns else "",
        "PreemptMode": "cluster",
        "UsageFactor": f"{qos.usage_factor / WHOLE:f}",
    }


def _limits(rules: ProjectConfig | QosConfig) -> Values:
    values = {"MaxWall": format_clock(rules.max_time_ns) if rules.max_time_ns else ""}
    tables = rules.max, rules.max_per_job, rules.max_per_user, rules.max_per_project
    for name, table in zip(("Grp{}", "Max{}", "Max{}PU", "Max{}PA"), tables, strict=True):
        minutes = {tres: table.get(MINUTES[RESOURCES.index(key)], 0) for tres, key in TRES.items()}
        values[name.format("TRES")] = layout.tres({tres: table.get(key, 0) for tres, key in TRES.items()})
        values[name.format("TRESMins" if name == "Max{}" else "TRESRunMins")] = layout.tres(minutes)
        counts = {"Jobs": "jobs", "Submit": "submitted", "CPUs": "slots", "Nodes": "hosts", "Mem": "mem"}
        values |= {name.format(what): str(table.get(key, "")) for what, key in counts.items()}
    return values
