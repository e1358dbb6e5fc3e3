"""What srun's options ask of a job's hosts, for its step."""

import os

from msgspec.structs import replace

from xce.client import JobInfo
from xce.slurm import variables
from xce.slurm.commands import amounts
from xce.slurm.commands.job_options import GPUS
from xce.slurm.commands.program import Failure, say
from xce.slurm.commands.resources import Counts
from xce.slurm.commands.syntax import Options, Syntax
from xce.tasks import StepNeeds


def needs_of_job(options: Options, counts: Counts, name: str, hosts: int) -> StepNeeds:
    """For a step that has a job to itself. Without a number, `-c` fills its hosts, and else each has one."""
    fills = counts.per_task and not (counts.gpus_per_task or options.keys() & {"multi-prog", "pty"})
    return StepNeeds(
        name=os.fsencode(name).decode(errors="replace"),
        tasks=counts.tasks or (0 if fills else hosts),
        slots_per_task=counts.per_task or 1,
        tasks_per_host=counts.per_host,
        gpus_per_task=counts.gpus_per_task,
        overlap=bool(options.keys() & {"overlap", "pty"}),
        overcommit="overcommit" in options,
    )


def needs_of_step(syntax: Syntax, options: Options, given: Options, job: JobInfo, name: str) -> StepNeeds:
    """For a step of a running job. `given` has those of the options that do not come from its variables."""
    counts, hosts = Counts(syntax, options), job.hosts.split(",")
    if counts.least_hosts > len(hosts) and "nodes" in given:
        raise Failure(f"Only allocated {len(hosts)} nodes asked for {counts.least_hosts}")
    if amounts.size_mib(given, "mem") > job.asked_mem_mib > 0:
        raise Failure(f"Unable to create step for job {job.id}: Memory required by task is not available")
    if "constraint" in given:
        syntax.ignore("--constraint", "a step may use any of its job's hosts; choose with --nodelist")
    excluded = (*counts.excluded, *hosts[: amounts.count(options, "relative", 0)])
    usable = len(set(hosts).difference(excluded)) or 1
    least = counts.least_hosts if "nodes" in given else min(counts.least_hosts, usable)
    most, count = counts.most_hosts or len(counts.named), least or usable
    if counts.per_host and "ntasks" not in options:
        counts.tasks = counts.per_host * count
    if counts.tasks > counts.per_host * min(most or usable, usable) > 0:
        if "ntasks-per-node" in given:
            problem = f"can't honor --ntasks-per-node set to {counts.per_host} with {counts.tasks} tasks"
            say(syntax.program, f"Warning: {problem}")
        counts.per_host = 0
    needs = needs_of_job(options, counts, name, count)
    each = variables.number(os.environ, "CPUS_PER_TASK")
    if not counts.per_task and needs.tasks * each == job.slots and least >= len(hosts):
        needs = replace(needs, slots_per_task=each)  # the job's own tasks go where it has the slots for them
    if given.keys() & GPUS and not counts.gpus_per_task:
        needs = replace(needs, gpus_per_host=counts.gpus_on_each(min(count, needs.tasks or count)))
    needs = replace(needs, hosts=tuple(counts.named), exclude=excluded)
    return replace(needs, least_hosts=least or 1, most_hosts=most)
