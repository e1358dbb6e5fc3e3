"""The `SLURM_*` variables that are known only once a job has its hosts. The stand-ins set the rest."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from xce.core.model.specs import HostGrant, JobRequest
from xce.tasks import spread
from xce.text.hosts import host_list

# These tell of one job or step, so another that is submitted from there must not inherit them.
_OF_A_JOB = re.compile(
    "SLURM_(JOB|STEP|ARRAY|SUBMIT|NTASKS|GPUS|CPUS|MEM_PER|TOPOLOGY|SRUN_COMM|LAUNCH_NODE)(_.*|ID)?"
    "|SLURM_(NNODES|NODELIST|NODE_ALIASES|NPROCS|TASKS_PER_NODE|RESTART_COUNT|PROCID|LOCALID|NODEID|GTIDS)"
    "|SLURM_(TASK_PID|DISTRIBUTION|DIST_PLANESIZE|OVERCOMMIT|OPEN_MODE|GET_USER_ENV|UMASK)"
    "|SLURMD_NODENAME|PMI_(FD|RANK|SIZE|JOBID)"
)
OWN_PID = "SLURM_TASK_PID"  # if it is empty, a process fills it in as it starts


def is_of_a_job(name: str) -> bool:
    return _OF_A_JOB.fullmatch(name) is not None


def named(**values: object) -> dict[str, str]:
    """Return variables by their full names, without those that are empty or None."""
    return {f"SLURM_{name}": str(value) for name, value in values.items() if value not in ("", None)}


def counts(numbers: Iterable[int]) -> str:
    """Return 4, 4, 2 as `4(x2),2`."""
    runs = ((number, len(list(same))) for number, same in groupby(numbers))
    return ",".join(f"{number}(x{length})" if length > 1 else str(number) for number, length in runs)


def number(env: Mapping[str, str], name: str) -> int:
    text = env.get(f"SLURM_{name}", "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0


def allocation(
    job_id: int, request: JobRequest, shares: Sequence[HostGrant], env: Mapping[str, str]
) -> dict[str, str]:
    """Return what tells of a job's hosts. `env` has what the stand-in set, and so its tasks."""
    per_node, per_task = number(env, "NTASKS_PER_NODE"), number(env, "CPUS_PER_TASK") or 1
    room = [per_node or max(1, share.slots // per_task) for share in shares]
    nodes = host_list([share.host for share in shares])
    return named(
        **dict.fromkeys(("JOB_ID", "JOBID"), job_id),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), nodes),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(shares)),
        JOB_CPUS_PER_NODE=counts(share.slots for share in shares),
        TASKS_PER_NODE=counts(spread(number(env, "NTASKS") or sum(room), room)),
        JOB_PARTITION=request.queue,
        JOB_ACCOUNT=request.project.removesuffix(f"/{env.get('SLURM_JOB_USER')}"),  # a user's subproject
        JOB_QOS=request.qos,
    )


def cancellation(what: str, host: str, why: str) -> str:
    """Return the line by which people and programs learn from a job's output that it was ended."""
    return f"slurmstepd: error: *** {what} ON {host} CANCELLED AT {time.strftime('%FT%T')}{why} ***"


def default_memory(shares: Sequence[HostGrant], env: Mapping[str, str]) -> dict[str, str]:
    """Return what tells of the memory that a job got from its queue, without asking."""
    if not shares[0].mem_mib or any(name.startswith("SLURM_MEM_PER_") for name in env):
        return {}
    each = shares[0].mem_mib // shares[0].slots
    if all(share.mem_mib == each * share.slots for share in shares):
        return named(MEM_PER_CPU=each)
    return named(MEM_PER_NODE=min(share.mem_mib for share in shares))


def on_host(share: HostGrant) -> dict[str, str]:
    return {"SLURMD_NODENAME": share.host} | named(
        CPUS_ON_NODE=share.slots,
        GPUS_ON_NODE=len(share.gpus) or None,
        TOPOLOGY_ADDR=share.host,
        TOPOLOGY_ADDR_PATTERN="node",
        PRIO_PROCESS=0,
    )
