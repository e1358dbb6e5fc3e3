"""Turning what the controller sends into commands: the submitter's environment, and what XCE adds to it."""

import os
from collections.abc import Iterator, Mapping, Sequence

from xce.core.model.specs import WHOLE
from xce.keeper.launch import Command
from xce.slurm import variables as slurm
from xce.wire.messages import Launch, output_path
from xce.wire.steps import Rank
from xce.wire.working import Start, Task

# A job that submits jobs must not pass these on as theirs.
_SOMETIMES_SET = (b"XCE_ARRAY_ID", b"XCE_ARRAY_INDEX", b"XCE_MEM_MIB", b"XCE_GPU_PART")
_GPUS = b"CUDA_VISIBLE_DEVICES"


def commands(start: Start, gpu_uuids: Sequence[str]) -> Iterator[tuple[Task, Command]]:
    launch = start.launch
    submitted = _submitted(launch)
    inherits = not launch.slurm and submitted.get(b"SLURM_JOB_ID", b"?") == submitted.get(b"XCE_JOB_ID")
    if inherits:
        submitted = {
            name: value for name, value in submitted.items() if not slurm.is_of_a_job(os.fsdecode(name))
        }
    host = start.tasks[0].shares[0].host if start.tasks else ""
    shared = {  # by all the tasks of an array
        path
        for pattern in (launch.output, launch.error) * (start.array_id != 0)
        if (path := output_path(launch.cwd, pattern, 1, start.array_id, 1, host))
        == output_path(launch.cwd, pattern, 2, start.array_id, 2, host)
    }
    for task in start.tasks:
        names = task.job_id, start.array_id, task.index, host
        env = submitted | job_variables(task, start.array_id, gpu_uuids)
        if launch.slurm and task.attempt >= 0:
            env |= _slurm_variables(start, task, submitted)
        command = Command(
            start.owner,
            launch.argv,
            env,
            launch.cwd,
            output_path(launch.cwd, launch.output, *names),
            append=task.earlier_runs > 0 if launch.append is None else launch.append,
            umask=launch.umask & 0o777,
            script=launch.script,
            limits=launch.limits,
            error=launch.error and output_path(launch.cwd, launch.error, *names),
            shared_files=shared,
            input=launch.input and output_path(launch.cwd, launch.input, *names),
        )
        yield task, command


def step_command(user: str, launch: Launch, rank: Rank, variables: Mapping[bytes, bytes]) -> Command:
    env = _submitted(launch) | rank.variables | dict(variables)
    if rank.gpus is not None:
        env[_GPUS] = b",".join(gpu for at, gpu in enumerate(variables[_GPUS].split(b",")) if at in rank.gpus)
    argv = rank.argv or launch.argv
    return Command(user, argv, env, launch.cwd, b"", umask=launch.umask & 0o777, limits=launch.limits)


def _slurm_variables(start: Start, task: Task, submitted: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    here = task.shares[0]
    asked = {
        os.fsdecode(name): os.fsdecode(value) for name, value in submitted.items() if name[:6] == b"SLURM_"
    }
    variables = slurm.allocation(task.job_id, start.request, task.shares, asked) | slurm.on_host(here)
    variables |= slurm.default_memory(task.shares, asked) | {"HOSTNAME": here.host, slurm.OWN_PID: ""}
    variables |= slurm.named(
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID", "GTIDS"), 0),
        JOB_GPUS=",".join(map(str, here.gpus)),
        RESTART_COUNT=task.earlier_runs or None,
        ARRAY_JOB_ID=start.array_id or None,
        ARRAY_TASK_ID=task.index if start.array_id else None,
    )
    return {name.encode(): value.encode() for name, value in variables.items()}


def _submitted(launch: Launch) -> dict[bytes, bytes]:
    entries = (entry.partition(b"=") for entry in launch.environment.split(b"\0"))
    return {name: value for name, _, value in entries if name and name not in _SOMETIMES_SET}


def job_variables(task: Task, array_id: int, gpu_uuids: Sequence[str]) -> dict[bytes, bytes]:
    here = task.shares[task.place]
    variables = {
        b"XCE_JOB_ID": b"%d" % task.job_id,
        b"XCE_ATTEMPT": b"%d" % (task.earlier_runs + 1),
        b"XCE_SLOTS": b"%d" % sum(share.slots for share in task.shares),
        b"XCE_HOST": here.host.encode(),
        b"XCE_HOSTS": ",".join(share.host for share in task.shares).encode(),
        b"XCE_HOST_SLOTS": b",".join(b"%d" % share.slots for share in task.shares),
        _GPUS: ",".join(gpu_uuids[position] for position in here.gpus).encode(),
    }
    if array_id:
        variables[b"XCE_ARRAY_ID"] = b"%d" % array_id
        variables[b"XCE_ARRAY_INDEX"] = b"%d" % task.index
    if here.mem_mib:
        variables[b"XCE_MEM_MIB"] = b"%d" % here.mem_mib
    if here.gpu_part:
        variables[b"XCE_GPU_PART"] = b"%g" % (here.gpu_part / WHOLE)
    return variables
