"""What `scontrol show` prints: records of `Key=value`, each made from a template.

A line of a template that starts with `?` is left out if its first value is missing.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from msgspec.structs import replace

from xce.client import JobState
from xce.config.hostnames import check_listed
from xce.slurm.commands import CLUSTER, VERSION, amounts, fields, layout
from xce.slurm.commands.fields import FIELDS, Field
from xce.slurm.commands.filters import by_step
from xce.slurm.commands.nodes import describe_reservations, nodes_in, nodes_of, policy_of, preempt_mode
from xce.slurm.commands.program import Failure
from xce.slurm.commands.rows import Row, rows_of, steps_of
from xce.slurm.commands.site import MIN_JOB_AGE_NS, Site, parse_ids, recent_jobs
from xce.slurm.commands.syntax import items
from xce.text.hosts import host_list, naturally
from xce.text.terminal import one_line, one_line_each
from xce.text.units import SECOND_NS, format_clock, parse_size
from xce.wire.requests import MAX_ARRAY_TASKS

_JOB = """JobId={JobID} {array}JobName={Name}
UserId={UserName}({UserID}) GroupId={GroupName}({GroupID}) MCS_label=N/A
Priority={PriorityLong} Nice={Nice} Account={Account} QOS={QOS}
JobState={State} Reason={Reason} Dependency={Dependency}
Requeue={Requeue} Restarts={RestartCnt} BatchFlag={BatchFlag} Reboot=0 ExitCode={exit}
RunTime={TimeUsed} TimeLimit={TimeLimit} TimeMin=N/A
SubmitTime={SubmitTime} EligibleTime={EligibleTime}
AccrueTime={AccrueTime}
StartTime={StartTime} EndTime={EndTime} Deadline=N/A
SuspendTime=None SecsPreSuspend=0 LastSchedEval={SubmitTime} Scheduler=Main
Partition={Partition} AllocNode:Sid={AllocNodes}:0
ReqNodeList={nodelist} ExcNodeList={exclude}
NodeList={NodeList}
?BatchHost={BatchHost}
NumNodes={NumNodes} NumCPUs={NumCPUs} NumTasks={NumTasks} CPUs/Task={cpus-per-task} ReqB:S:C:T=0:0:*:*
TRES={tres-alloc}
Socks/Node=* NtasksPerN:B:S:C={NTPerNode}:0:*:* CoreSpec=*
MinCPUsNode={MinCpus} MinMemory{per}={MinMemory} MinTmpDiskNode=0
Features={Feature} DelayBoot=00:00:00
?Reservation={Reservation}
OverSubscribe={OverSubscribe} Contiguous=0 Licenses={Licenses} Network=(null)
Command={Command}
WorkDir={WorkDir}
?Comment={Comment}\x20
?StdErr={StdErr}
StdIn={StdIn}
?StdOut={StdOut}
Power=
?TresPerJob={tres-per-job}
?TresPerNode={tres-per-node}
?TresPerTask={tres-per-task}
"""
_STEP = """StepId={StepID} UserId={UserID} StartTime={StartTime} TimeLimit=UNLIMITED
State={State} Partition={Partition} NodeList={NodeList}
Nodes={NumNodes} CPUs={NumCPUs} Tasks={NumTasks} Name={Name} Network=(null)
TRES={tres-alloc}"""
_NODE = """NodeName={name} CoresPerSocket={cpus}\x20
CPUAlloc={used_cpus} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A
AvailableFeatures={features}
ActiveFeatures={features}
Gres={gres}
NodeAddr={name} NodeHostName={name} Version={version}
RealMemory={mem_mib} AllocMem={used_mem_mib} FreeMem={free_mib} Sockets=1 Boards=1
State={state} ThreadsPerCore=1 TmpDisk=0 Weight={weight} Owner=N/A MCS_label=N/A
?Partitions={partitions}\x20
CfgTRES={total}
AllocTRES={used}
?Reason={reason}"""
_PARTITION = """PartitionName={name}
AllowGroups={groups} AllowAccounts={projects} AllowQos={qos}
AllocNodes=ALL Default={default} QoS=N/A
DefaultTime={default_time} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO
MaxNodes={max_hosts} MaxTime={max_time} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED
Nodes={hosts}
PriorityJobFactor={factor} PriorityTier={tier} RootOnly=NO ReqResv=NO OverSubscribe={sharing}
OverTimeLimit=NONE PreemptMode={preempt}
State=UP TotalCPUs={cpus} TotalNodes={count} SelectTypeParameters=NONE
JobDefaults=(null)
{default_mem} MaxMemPerNode=UNLIMITED
TRES={total}"""
_RESERVATION = """ReservationName={name} StartTime={start} EndTime={end} Duration={duration}
Nodes={hosts} NodeCnt={count} CoreCnt={cpus} Features=(null) PartitionName=(null) Flags={flags}
TRES=cpu={cpus}
Users={users} Groups=(null) Accounts={projects} Licenses=(null) State={state} BurstBuffer=(null) Watts=n/a
MaxStartDelay=(null)"""
_LICENSE = "LicenseName={name}\n Total={total} Used={used} Free={free} Reserved=0 Remote=no"

_NO_DEFAULT = ("DefMemPerNode", "UNLIMITED")
_MISSING = ("(null)", "N/A", "n/a", "")
_BY_NAME = {field.spelling.split()[0].split("/")[0]: field for field in FIELDS if field.spelling}
_STYLES = fields.styles(format_clock, "Unknown")

Values = Mapping[str, object]


def show(site: Site, words: list[str], one_liner: bool) -> int:
    entity, equals, name = words[0].partition("=")
    name = name if equals else "".join(words[1:2])
    if words[2 - len(equals) :]:
        raise Failure("too many arguments for keyword:show", bare=True)
    start = entity.lower() if entity.lower().startswith("host") else entity.lower().removesuffix("name")
    word = next((each for each in ENTITIES if each.startswith(start) and start), None)
    if word is None:
        known = ", ".join(ENTITIES)
        raise Failure(f"invalid entity:{entity[:80]} for keyword:show; XCE shows {known}", bare=True)
    if word in _TEXTS:
        print(*map(one_line, _TEXTS[word](site, name)), sep="\n")
        return 0
    template, find, noun = _RECORDS[word]
    found = set()
    for values in find(site, name):
        found.add(values.get("name"))
        sys.stdout.write(_fill(template, values, one_liner) + "\n" * (not one_liner and word != "licenses"))
    named = amounts.hosts(name) if word == "nodes" else [name] * bool(name and template not in (_JOB, _STEP))
    lacking = [each for each in named if each not in found]
    for each in lacking:
        print(f"{noun} {one_line(each)} not found")
    if not (found or name):
        print(f"No {noun.lower()}s in the system")
    return int(bool(lacking))


def _fill(template: str, values: Values, one_liner: bool) -> str:
    texts = dict(zip(values, one_line_each(list(map(str, values.values()))), strict=True))
    lines = [line for line, key in _lines(template) if not key or texts[key] not in _MISSING]
    return (" " if one_liner else "\n   ").join(lines).format_map(texts) + "\n"


@cache
def _lines(template: str) -> list[tuple[str, str]]:
    """Return each line, and the name of the value without which it is left out."""
    lines = template.split("\n")
    return [(line[1:], re.split("[{}]", line)[1]) if line.startswith("?") else (line, "") for line in lines]


@cache
def _fields_in(template: str) -> dict[str, Field]:
    return {name: _BY_NAME[name] for name in re.findall(r"{(.*?)}", template) if name in _BY_NAME}


def _of_row(row: Row, template: str) -> dict[str, object]:
    return {name: _STYLES[field.kind](field.read(row)) for name, field in _fields_in(template).items()}


def _rows(site: Site, name: str, states: Iterable[JobState]) -> list[Row]:
    unknown = "slurm_load_jobs error: Invalid job id specified"
    names = parse_ids(name, unknown, bare=True)
    query = replace(recent_jobs(), states=tuple(states), brief=False, fold=True, past=True)
    rows = [row for row, *_ in rows_of(site, site.find(names, query), True, names)]
    if name and not rows:
        raise Failure(unknown, bare=True)
    return rows


def _jobs(site: Site, name: str) -> Iterable[Values]:
    rows = _rows(site, name, JobState)
    site.learn_priorities(row.job for row in rows)
    for row in rows:
        job, values = row.job, _of_row(row, _JOB)
        throttle = f"ArrayTaskThrottle={job.throttle} " * bool(job.throttle)
        array = f"ArrayJobId={job.array_id} ArrayTaskId={row.tasks or job.index} {throttle}"
        yield values | {
            "array": array if job.array_id else "",
            "exit": "{}:{}".format(*fields.exit_of(job)),
            "per": "CPU" if fields.has_memory_per_cpu(row) else "Node",
            **{option: job.labels.get(option, "(null)") for option in ("nodelist", "exclude")},
        }


def _steps(site: Site, name: str) -> Iterable[Values]:
    steps = (step for row in _rows(site, name, [JobState.RUNNING]) for step in steps_of(row))
    named = filter(by_step(parse_ids(name, "")), steps)
    return (_of_row(step, _STEP) for step in named if not step.job.end_ns)


def _nodes(site: Site, name: str) -> Iterable[Values]:
    nodes, queues = nodes_of(site), [(each.name, set(each.hosts)) for each in site.config.queues]
    for node in filter(None, map(nodes.get, amounts.hosts(name) or nodes)):
        total = {"cpu": node.cpus, "mem": node.mem_mib, "billing": node.cpus, "gres/gpu": len(node.gpus)}
        used = {"cpu": node.used_cpus, "mem": node.used_mem_mib, "gres/gpu": node.host.used.get("gpus", 0)}
        yield vars(node) | {
            "features": node.features or "(null)",
            "gres": node.gres or "(null)",
            "version": VERSION,
            "free_mib": node.mem_mib - node.used_mem_mib,
            "state": "+".join([node.base, *node.flags]).upper(),
            "weight": max(1, node.host.spec.weight),
            "partitions": ",".join(queue for queue, hosts in queues if not hosts or node.name in hosts),
            "total": layout.tres(total),
            "used": layout.tres(used),
            "reason": node.reason,
        }


def _partitions(site: Site, name: str) -> Iterable[Values]:
    everything, same_memory = nodes_of(site), _common_memory(site) != _NO_DEFAULT
    for queue in (each for each in site.config.queues if name in ("", each.name)):
        nodes, policy = nodes_in(queue, everything), policy_of(site, queue)
        cpus, mem_mib = sum(node.cpus for node in nodes), sum(node.mem_mib for node in nodes)
        total = {"cpu": cpus, "mem": mem_mib, "node": len(nodes), "billing": cpus}
        yield policy | {
            "name": queue.name,
            "groups": policy["groups"] or "ALL",
            "projects": ",".join(queue.projects) or "ALL",
            "qos": ",".join(queue.qos) or "ALL",
            "default": "YES" if queue is site.config.queues[0] else "NO",
            "default_time": format_clock(queue.default_time_ns) if queue.default_time_ns else "NONE",
            "max_time": _STYLES["limit"](queue.max_time_ns),
            "max_hosts": queue.max_per_job.get("hosts", "UNLIMITED"),
            "hosts": host_list([node.name for node in nodes]) or "(null)",
            "factor": queue.priority_factor,
            "tier": queue.priority,
            "cpus": cpus,
            "count": len(nodes),
            "default_mem": "{}={}".format(*(_NO_DEFAULT if same_memory else _default_memory(queue.resreq))),
            "total": layout.tres(total | {"gres/gpu": sum(len(node.gpus) for node in nodes)}),
        }


def _common_memory(site: Site) -> tuple[str, str]:
    """A default that every queue has is the cluster's."""
    first, *others = {_default_memory(queue.resreq) for queue in site.config.queues}
    return _NO_DEFAULT if others else first


def _default_memory(resreq: str) -> tuple[str, str]:
    if match := fields.MEMORY.search(resreq):
        return f"DefMemPer{'CPU' if match[3] else 'Node'}", str(parse_size(match[2]))
    return _NO_DEFAULT


def _reservations(site: Site, name: str) -> Iterable[Values]:
    return (each for each in describe_reservations(site) if name in ("", each["name"]))


def _licenses(site: Site, name: str) -> Iterable[Values]:
    for resource, (used, total) in site.hosts().shared.items():
        if name in ("", short := resource.removeprefix("license_")):
            yield {"name": short, "total": total, "used": used, "free": total - used}


def _config(site: Site, name: str) -> Iterable[str]:
    from xce.slurm.commands.sprio import weights_of

    config, weights = site.config, weights_of(site.config)
    preempts = "qos" if any(each.preempts for each in config.qos) else "partition_prio"
    licenses = [f"{each.removeprefix('license_')}:{count}" for each, count in config.resources.items()]
    settings = {
        "AccountingStorageEnforce": "associations,limits,qos",
        "AccountingStorageTRES": "cpu,mem,node,billing,gres/gpu",
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "ClusterName": CLUSTER,
        **dict([_common_memory(site)]),
        "GresTypes": "gpu",
        "JobRequeue": 1,
        "Licenses": ",".join(licenses) or "(null)",
        "MaxArraySize": MAX_ARRAY_TASKS + 1,
        "MinJobAge": f"{MIN_JOB_AGE_NS // SECOND_NS} sec",
        "PreemptMode": preempt_mode(site),
        "PreemptType": f"preempt/{'none' if preempt_mode(site) == 'OFF' else preempts}",
        "PriorityDecayHalfLife": format_clock(config.fairshare_half_life_ns),
        "PriorityType": f"priority/{'multifactor' if weights else 'basic'}",
        **{f"PriorityWeight{factor}": weight for factor, weight in sorted(weights.items())},
        "PrivateData": "none",
        "SchedulerParameters": _backfill(site),
        "SchedulerType": f"sched/{'builtin' if config.backfill == 'none' else 'backfill'}",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SLURM_VERSION": VERSION,
    }
    yield f"Configuration data as of {layout.moment(time.time_ns())}"
    yield from (f"{key:<23} = {value}" for key, value in settings.items())
    yield from ("", *_ping(site, name))


def _backfill(site: Site) -> str:
    """XCE's own kinds of backfill act at once, and plan to the second."""
    if site.config.backfill != "slurm":
        return "bf_interval=1,bf_resolution=1"
    from xce.slurm.policy import BACKFILL

    terms = site.config.slurm
    values = {key: getattr(terms, name) // unit for key, (name, unit) in BACKFILL.items()}
    return ",".join(f"{key}={value or -(key == 'bf_interval')}" for key, value in values.items())


def _ping(site: Site, name: str) -> Iterable[str]:
    site.status()
    host = site.route.address.rpartition(":")[0] if site.route.context else "localhost"
    return [f"Slurmctld(primary) at {host} is UP"]


def _listed_hosts(text: str) -> list[str]:
    """Unlike elsewhere, a name counts each time that it comes."""
    text = text or os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
    if not items(text):
        raise Failure("host list is empty", 0)
    names: list[str] = []
    for part in [text] if "/" in text else re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text):
        names += amounts.hosts(part)
        check_listed(len(names))
    return names


_RECORDS: dict[str, tuple[str, Callable[[Site, str], Iterable[Values]], str]] = {
    "jobs": (_JOB, _jobs, "Job"),
    "jobid": (_JOB, _jobs, "Job"),
    "steps": (_STEP, _steps, "Job step"),
    "nodes": (_NODE, _nodes, "Node"),
    "partitions": (_PARTITION, _partitions, "Partition"),
    "reservations": (_RESERVATION, _reservations, "Reservation"),
    "licenses": (_LICENSE, _licenses, "License"),
}
_TEXTS: dict[str, Callable[[Site, str], Iterable[str]]] = {
    "config": _config,
    "hostnames": lambda site, text: _listed_hosts(text),
    "hostlist": lambda site, text: [host_list(_listed_hosts(text))],
    "hostlistsorted": lambda site, text: [host_list(sorted(_listed_hosts(text), key=naturally))],
    "ping": _ping,
}
ENTITIES = (*_RECORDS, *_TEXTS)
