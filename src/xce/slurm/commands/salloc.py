"""`salloc`: hold a job while a command runs on this machine, where its `srun`s start steps of that job."""

import os

from xce.client import Client
from xce.client.values import make_launch, parse_signal
from xce.slurm import variables
from xce.slurm.commands.job_options import NO_COMPONENTS, layered, syntax_of
from xce.slurm.commands.program import Failure
from xce.slurm.commands.submission import NewJob, in_slurms_words

SYNTAX = syntax_of("salloc", "[OPTIONS] [COMMAND [ARGUMENTS]]")


def main(argv: list[str]) -> int:
    line = SYNTAX.parse(argv)
    options = layered(SYNTAX.from_environment(), line.options)
    if line.words[:1] == [":"]:
        raise Failure(NO_COMPONENTS)
    command, stays = line.words or [os.environ.get("SHELL") or "/bin/sh"], "no-shell" in options
    on_revoke = parse_signal(options["kill-command"] or "TERM") if "kill-command" in options else 0
    with Client() as client:
        with in_slurms_words("salloc"):
            job = NewJob(SYNTAX, options, client, "no-shell" if stays else "interactive")
            env = job.environment() | variables.named(NODE_ALIASES="(null)")
            if stays:  # nothing will be attached to it
                job_id = job.submit(["sleep", "infinity"], output=os.devnull).id
            else:
                job_id = job.submit(command, interactive=True).id

        from xce.client.steps import Plan
        from xce.slurm.commands.allocation import Allocation
        from xce.slurm.commands.foreground import Foreground

        front = Foreground("salloc", options, job_id, is_own=True)
        if stays:
            front.wait_for_start()
            return 0
        plan = Plan(job_id, make_launch(command, b"", options.get("chdir"), {}), ends_job=True)
        allocation = Allocation(client.route, plan, front, env, "bell" in options)
        front.run(allocation)
        return allocation.wait(on_revoke)
