"""`srun`: tasks in the foreground, as a step of the job in SLURM_JOB_ID or else of a new one."""

import os
import re
import resource
import shlex
from typing import NamedTuple

from msgspec.structs import replace

from xce.client import Client, JobInfo, JobState, Unreachable, XceError
from xce.client.programs import find_program
from xce.client.values import make_launch
from xce.slurm import variables
from xce.slurm.commands import CLUSTER, NORMAL, amounts, environment
from xce.slurm.commands.batch import NO_INDEX
from xce.slurm.commands.job_options import GPUS, NO_COMPONENTS, layered, syntax_of
from xce.slurm.commands.program import ENDED, PENDING, UNKNOWN_ID, Failure, say
from xce.slurm.commands.step_needs import needs_of_job, needs_of_step
from xce.slurm.commands.submission import NewJob, check_shared, in_slurms_words
from xce.slurm.commands.syntax import Options
from xce.tasks import StepNeeds

SYNTAX = syntax_of("srun", "[OPTIONS] COMMAND [ARGUMENTS]")
_WHY = {JobState.TIMEOUT: " DUE TO TIME LIMIT", JobState.LOST: " DUE TO NODE FAILURE"}
_OF_ANOTHER_STEP = ("PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_JOBID", "SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS")


class Launching(NamedTuple):
    job: JobInfo
    needs: StepNeeds
    env: dict[str, str]
    commands: list[list[str]]  # each task's own, if they differ


def main(argv: list[str]) -> int:
    line = SYNTAX.parse(argv)
    given, inherited, command = line.options, SYNTAX.from_environment(), line.words
    if given.keys() & GPUS or given.get("jobid", inherited.get("jobid")) != inherited.get("jobid"):
        stale = GPUS if "jobid" not in given else (*GPUS, "nodes", "ntasks", "ntasks-per-node")
        inherited = {name: value for name, value in inherited.items() if name not in stale}
    options = layered(inherited, given)
    if options.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone\n\tpmi2")
        return 0
    _check(options, command)
    source = options["input"] = "0" if "pty" in options else options.get("input", "all")
    stdin = 0 if re.fullmatch("all|none|-|[0-9]+", source) else os.open(source, os.O_RDONLY)
    with Client() as client:
        # A job of Slurm's kind has labels. There, unsetting SLURM_JOB_ID is the way to a new job.
        around = "jobid" not in options and os.environ.get("XCE_JOB_ID")
        if around and not _running(client, around).labels:
            options["jobid"] = around
        if "jobid" in options:
            launching = _in_running_job(client, options, given, command)
        else:
            with in_slurms_words("srun"):
                launching = _in_new_job(client, options, command)
        return _run(client, options, command, launching, stdin)


def _in_new_job(client: Client, options: Options, command: list[str]) -> Launching:
    new = NewJob(SYNTAX, options, client, os.path.basename(command[0]))
    env = {name: value for name, value in new.environment().items() if not name.startswith("SLURM_MEM_PER_")}
    needs = needs_of_job(options, new.asked.counts, new.name, new.asked.hosts)
    commands = _commands(options, command, needs.tasks)
    return Launching(client.job(new.submit(command, env=env, interactive=True).id), needs, env, commands)


def _in_running_job(client: Client, options: Options, given: Options, command: list[str]) -> Launching:
    check_shared(SYNTAX, options)
    if "test-only" in options:
        raise Failure("--test-only is not supported by XCE for a step")
    job, env = _running(client, options["jobid"]), environment.exported(options, from_login=False)
    needs = needs_of_step(SYNTAX, options, given, job, given.get("job-name", os.path.basename(command[0])))
    if str(job.id) != os.environ.get("SLURM_JOB_ID"):
        env = {name: value for name, value in env.items() if not variables.is_of_a_job(name)}
        env |= variables.named(CLUSTER_NAME=CLUSTER, JOB_NAME=job.name, JOB_QOS=NORMAL)
        if job.array_id:
            env |= variables.named(ARRAY_JOB_ID=job.array_id, ARRAY_TASK_ID=job.index)
    env |= environment.echoed(given) | variables.named(JOB_NAME=given.get("job-name"))
    return Launching(job, needs, env, _commands(options, command, needs.tasks))


def _check(options: Options, command: list[str]) -> None:
    if not command:
        raise Failure("No command given to execute.", fatal=True)
    if ":" in command:
        raise Failure(NO_COMPONENTS)
    if options.get("mpi", "none") not in ("none", "pmi2"):
        raise Failure(f"--mpi={options['mpi'][:40]} is not supported by XCE: use pmi2, or mpirun")
    if not set(options.get("cpu-bind", "no").lower().split(",")) <= {"no", "none", "q", "quiet"}:
        SYNTAX.ignore("--cpu-bind", "no task is bound to CPUs")
    if "%" in options.get("input", ""):
        raise Failure("--input with a pattern is not supported by XCE: name one file for all tasks")
    amounts.count(options, "wait", 0)
    amounts.limit_ns(options.get("time", "0"))


def _running(client: Client, job_id: str) -> JobInfo:
    try:
        with client.through_outages():
            job = client.job(job_id)
    except XceError as error:
        cause = str(error) if isinstance(error, Unreachable) else UNKNOWN_ID
    else:
        if job.state is JobState.RUNNING:
            return job
        cause = PENDING if job.state is JobState.PENDING else ENDED
    raise Failure(f"Unable to confirm allocation for job {job_id[:40]}: {cause}")


def _commands(options: Options, command: list[str], tasks: int) -> list[list[str]]:
    """Read the file of `--multi-prog`: on each line some ranks, and their command."""
    if "multi-prog" not in options:
        return []
    found: dict[int, list[str]] = {}
    with open(command[0], encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = file.read(1 << 20).splitlines()
    for number, line in enumerate(lines, 1):
        try:
            ranks, *words = shlex.split(line, comments=True) or [""]
            bounds = [part.replace("*", f"0-{tasks}").split("-") for part in ranks.split(",") if part]
            named = [rank for part in bounds for rank in range(int(part[0]), min(int(part[-1]) + 1, tasks))]
        except ValueError:
            problem = "write ranks such as 0,2-3 or *, then a command"
            raise Failure(f"{command[0]}, line {number}: {problem}") from None
        for offset, rank in enumerate(named if words else ()):
            filled = [word.replace("%t", str(rank)).replace("%o", str(offset)) for word in words]
            found.setdefault(rank, [*filled, *command[1:]])
    if lacking := [rank for rank in range(tasks) if rank not in found]:
        raise Failure(f"{command[0]} has no command for task {lacking[0]}")
    return [found[rank] for rank in range(tasks)]


def _resolved(command: list[str], options: Options, env: dict[str, str]) -> list[str]:
    """A program is also looked for in the directory, and on this PATH if the tasks get none."""
    word, cwd = command[0], options.get("chdir", "")
    if program := find_program(word, cwd):
        return command if "PATH" in env or "/" in word else [program, *command[1:]]
    return [f"./{word}", *command[1:]] if find_program(f"./{word}", cwd) else command


def _run(client: Client, options: Options, command: list[str], launching: Launching, stdin: int) -> int:
    from xce.client.steps import Plan, mark_as_step_client
    from xce.slurm.commands.foreground import Foreground
    from xce.slurm.commands.step import SlurmStep

    (job, needs, env, commands), is_own = launching, "jobid" not in options
    env = {name: value for name, value in env.items() if name not in _OF_ANOTHER_STEP}
    env = {"TMPDIR": "/tmp"} | env | environment.owner(client.user)
    mark_as_step_client(job.id)
    launch = make_launch(_resolved(command, options, env), b"", options.get("chdir"), env)
    if "propagate" in options:
        launch = replace(launch, limits=environment.propagated(options["propagate"]))
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # each task may have files of its own
    plan = Plan(job.id, launch, is_own, terminal="pty" in options, needs=needs, input=stdin)
    names: dict[str, int | str] = {"j": job.id, "A": job.array_id or job.id, "x": job.name, "u": job.user}
    names["a"] = job.index if job.array_id else NO_INDEX
    front = Foreground("srun", options, job.id, is_own)
    step = SlurmStep(client.route, plan, front, env, names, commands)
    exit_code = front.run(step).exit_code
    if exit_code is None or (exit_code and is_own):
        state = client.job(job.id).state
        if state is not JobState.FAILED and step.info:
            why = _WHY.get(state, "")
            line = variables.cancellation(f"STEP {job.id}.{step.info.number}", step.info.shares[0].host, why)
            say(*line.split(": ", 1))
    return 143 if exit_code is None else exit_code
