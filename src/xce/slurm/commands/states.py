"""Slurm's names for a job's state, and for why it waits."""

from xce.client import JobInfo, JobState
from xce.core.model.reasons import Cause
from xce.slurm.commands.program import Failure
from xce.slurm.commands.syntax import items

_NAMES = {
    JobState.PENDING: "PENDING",
    JobState.RUNNING: "RUNNING",
    JobState.DONE: "COMPLETED",
    JobState.FAILED: "FAILED",
    JobState.TIMEOUT: "TIMEOUT",
    JobState.CANCELLED: "CANCELLED",
    JobState.LOST: "NODE_FAIL",
}
_CODES = """PENDING=PD RUNNING=R SUSPENDED=S COMPLETED=CD CANCELLED=CA FAILED=F TIMEOUT=TO NODE_FAIL=NF
    PREEMPTED=PR BOOT_FAIL=BF DEADLINE=DL OUT_OF_MEMORY=OOM COMPLETING=CG CONFIGURING=CF RESIZING=RS
    RESV_DEL_HOLD=RD REQUEUED=RQ REQUEUE_FED=RF REQUEUE_HOLD=RH REVOKED=RV SIGNALING=SI SPECIAL_EXIT=SE
    STAGE_OUT=SO STOPPED=ST"""  # a filter may also name those that no job of XCE's is ever in
CODES = dict(pair.split("=") for pair in _CODES.split())
_REASONS: dict[str, str] = {
    Cause.HELD: "JobHeldUser",
    Cause.BEGIN: "BeginTime",
    Cause.DEPENDENCY: "Dependency",
    Cause.THROTTLE: "JobArrayTaskLimit",
    Cause.WINDOW: "PartitionDown",
    Cause.QUEUE_LIMIT: "QOSGrpCpuLimit",
    Cause.USER_LIMIT: "QOSMaxCpuPerUserLimit",
    Cause.SHARED: "Licenses",
    Cause.NEVER: "PartitionConfig",
    **dict.fromkeys((Cause.RESERVATION, Cause.UNAVAILABLE), "ReqNodeNotAvail"),
    **dict.fromkeys((Cause.RESOURCES, Cause.PREEMPTING), "Resources"),
    **dict.fromkeys((Cause.RESERVED, Cause.BOOKED, Cause.BEHIND), "Priority"),
}
_LIMITED = ("slots", "mem", "gpus", "hosts", "jobs")
_LIMITS = {  # for each table of limits, a reason for each of those. {} is QOS or Assoc
    "max": ("{}GrpCpuLimit", "{}GrpMemLimit", "{}GrpGRES", "{}GrpNodeLimit", "{}GrpJobsLimit"),
    "max_per_job": ("{}MaxCpuPerJobLimit", "{}MaxMemoryPerJob", "{}MaxGRESPerJob", "{}MaxNodePerJobLimit"),
    "max_per_project": tuple(f"Max{each}PerAccount" for each in ("Cpu", "Memory", "GRES", "Node", "Jobs")),
    "max_per_user": (
        *("QOSMaxCpuPerUserLimit", "QOSMaxMemoryPerUser", "QOSMaxGRESPerUser"),
        *("QOSMaxNodePerUserLimit", "QOSMaxJobsPerUserLimit"),
    ),
}
_ENDINGS = {"TIMEOUT": "TimeLimit", "NODE_FAIL": "NodeDown", "OUT_OF_MEMORY": "OutOfMemory"}


def state_of(job: JobInfo) -> str:
    return "OUT_OF_MEMORY" if job.out_of_memory else _NAMES[job.state]


def reason_of(job: JobInfo) -> str:
    if job.cause == Cause.LIMIT:
        owner, table, name = job.subject.rsplit(".", 2)
        of_project = owner.startswith("projects.")
        reason = dict(zip(_LIMITED, _LIMITS[table], strict=False)).get(name, "")
        vague = "AssociationResourceLimit" if of_project else "QOSResourceLimit"
        return reason.format("Assoc" if of_project else "QOS") or vague
    if job.cause == Cause.RESOURCES and job.subject:
        return "Priority"
    if state_of(job) == "FAILED":
        return "JobLaunchFailure" if job.signal else "NonZeroExitCode"
    return _REASONS.get(job.cause) or _ENDINGS.get(state_of(job), "None")


def parse_states(text: str, complaint: str, bare: bool = False) -> set[str]:
    """Read a list of names and codes. One that is neither goes into the `{}` of `complaint`."""
    names = {code: name for name, code in CODES.items()} | {name: name for name in CODES}
    for word in items(text):
        if word.upper() not in (*names, "ALL"):
            raise Failure(complaint.format(word[:80]), bare=bare)
    return set(CODES) if "ALL" in items(text.upper()) else {names[word] for word in items(text.upper())}


def stored_as(names: set[str]) -> tuple[JobState, ...]:
    """Return the states of XCE's in which a job may have one of these names."""
    also = {JobState.RUNNING: "COMPLETING", JobState.FAILED: "OUT_OF_MEMORY"}
    return tuple(state for state, name in _NAMES.items() if name in names or also.get(state) in names)
