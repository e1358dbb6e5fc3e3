"""`xce run`: a command in the foreground, as a job of its own or as a step of one that is running."""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import click

from xce.cli.arguments import JOB_ID, complete_host, complete_job
from xce.cli.base import PATH
from xce.cli.submit import given, submit, take_surroundings
from xce.client import Client, InputError, JobState, XceError
from xce.client.steps import Each, Outcome, Plan, Step, attending, mark_as_step_client
from xce.client.values import make_launch
from xce.client.wording import describe_state
from xce.text.terminal import printable

_FOR_BATCH_JOBS = (
    *("array", "after_each", "hold", "rerunnable", "retries", "requeue_exit", "notify", "output", "error"),
    *("ignore_foreign", "parsable", "wait", "command"),
)


@click.command(
    context_settings={"allow_interspersed_args": False},
    params=[param for param in submit.params if param.name not in _FOR_BATCH_JOBS],
)
@click.option("--pty", is_flag=True, help="Give it a terminal, as for a shell or an editor.")
@click.option("--job", type=JOB_ID, metavar="ID", shell_complete=complete_job, help="Run inside this job.")
@click.option("--host", metavar="NAME", shell_complete=complete_host, help="Only on this host of the job.")
@click.option("--each-host", is_flag=True, help="Start one task on each of the job's hosts.")
@click.option("--each-slot", is_flag=True, help="Start one task for each slot.")
@click.option("--each-gpu", is_flag=True, help="Start one task for each GPU, and give it that one.")
@click.argument("command", nargs=-1, type=PATH)
def run(command: tuple[str, ...], pty: bool, job: str | None, host: str | None, **options: Any) -> None:
    """Run a command on the cluster, in the foreground.

    It waits for resources, and the command gets this terminal's input, output and signals. The exit status
    is the command's. Inside a job, or with --job, it starts a step on that job's hosts instead. With no
    command, it starts your shell in a terminal.

    \b
    Examples:
      xce run --gpus 1 --time 1h --pty -- bash
      xce run --job 7 -- nvidia-smi
      xce run --each-host -- hostname
    """
    kinds = [each for each in Each if options.pop(f"each_{each}", False)]
    options = {name: value for name, value in given(click.get_current_context()).items() if name in options}
    cwd, env = take_surroundings(options)
    job = job or os.environ.get("XCE_JOB_ID")
    if not command:
        command, pty = (os.environ.get("SHELL") or "/bin/sh",), True
    if len(kinds) + pty > 1:
        raise click.UsageError("give only one of --pty, --each-host, --each-slot and --each-gpu")
    if job and options:
        raise InputError(
            f"a step has what job {job} has, so it takes no --{next(iter(options)).replace('_', '-')}; "
            "for a job of its own, leave out --job and unset XCE_JOB_ID"
        )
    if host and not job:
        raise InputError(f"--host is for a step; for a new job, use -R 'select[hname == \"{host}\"]'")
    logging.basicConfig(format="warning: %(message)s\r" if pty else "warning: %(message)s")
    with Client() as client:
        options |= {"cwd": cwd, "env": env}
        job_id = _running(client, job) if job else _submit(client, command, options)
        mark_as_step_client(job_id)
        launch, each = make_launch(command, b"", cwd, env), kinds[0] if kinds else Each.JOB
        plan = Plan(job_id, launch, not job, each, host or "", pty)
        with attending(job_id, plan.ends_job):
            outcome = asyncio.run(Step(client.route, plan, partial(_explain_wait, job_id)).run())
        sys.exit(_report(client, plan, outcome))


def _running(client: Client, job_id: str) -> int:
    with client.through_outages():
        job = client.job(job_id)
    if job.state is not JobState.RUNNING:
        raise XceError(f"{describe_state(job)} A step needs a job that is running.")
    return job.id


def _submit(client: Client, command: tuple[str, ...], options: dict[str, Any]) -> int:
    submitted = client.submit(command, interactive=True, ignore_scheduler_lines=True, **options)
    if submitted.obstacle:
        client.cancel(submitted.id)
        raise XceError(f"the job could never run as the cluster stands: {submitted.obstacle}")
    return submitted.id


def _explain_wait(job_id: int) -> None:
    from xce.text.why import describe_pending

    with suppress(XceError), Client(patience_s=0) as client:
        answer = client.why(job_id)
        if answer.explanation and client.job(job_id).state is JobState.PENDING:
            lines = describe_pending(answer.explanation, answer.forecast, answer.now_ns)
            click.echo(printable("\n".join(lines)), err=True)


def _report(client: Client, plan: Plan, outcome: Outcome) -> int:
    """Return the exit status, after saying what went wrong if the command could not."""
    for error in outcome.errors:
        click.echo(printable(f"error: {error}"), err=True)
    if outcome.exit_code == 0 or (outcome.exit_code and outcome.errors):
        return outcome.exit_code
    if plan.ends_job or outcome.exit_code is None:
        job = client.job(plan.job_id)
        if job.state is not JobState.FAILED or job.reason:
            click.echo(printable(describe_state(job)), err=True)
    return outcome.exit_code or 1
