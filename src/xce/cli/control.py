"""The commands that wait for, read or change jobs that have been submitted."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import click

from xce.cli.arguments import (
    DURATION,
    REQUEST_OPTIONS,
    Checked,
    any_jobs_argument,
    complete_queue,
    job_argument,
    jobs_argument,
)
from xce.cli.base import warn
from xce.client import Client, JobState, XceError
from xce.client.client import ACTIVE
from xce.client.values import JobId, duration_ns, parse_signal
from xce.client.wording import describe_state
from xce.errors import INTERRUPTED
from xce.text.terminal import printable
from xce.text.units import counted
from xce.wire.requests import Changed

_MOST_FAILURES = 10
_NO_OUTPUT = (b"", b"/dev/null")  # another user's, or discarded


@click.command()
@jobs_argument
@click.option("--timeout", type=DURATION, help="Give up after this long.")
def wait(ids: tuple[JobId, ...], timeout: str | None) -> None:
    """Wait until jobs or arrays have ended.

    The exit status is 0 if all of them succeeded, and 1 if not. It waits through any outage of the
    cluster; if the timeout passes during one, the status is 3.

    \b
    Example:
      xce wait 7 8 && echo both went well
    """
    with Client() as client:
        wait_and_report(client, ids, timeout)


def wait_and_report(
    client: Client, ids: Sequence[JobId], timeout: str | None = None, quiet: bool = False
) -> None:
    """Wait, say how the jobs ended, and exit unless all succeeded. `quiet` keeps standard output empty."""
    try:
        with client.through_outages(timeout):
            counts = client.wait(*ids)
            total = sum(counts.values())
            bad_states = [state for state in counts if state is not JobState.DONE]
            told = total == 1 or bad_states
            named = client.jobs(*ids, states=bad_states, limit=_MOST_FAILURES) if told else []
    except KeyboardInterrupt:
        click.echo("\nStopped waiting. The jobs go on; `xce cancel` ends them.", err=True)
        sys.exit(INTERRUPTED)
    lines = list(map(describe_state, named))
    if total == 1 and named and named[0].start_ns and named[0].output not in _NO_OUTPUT:
        lines.append(f"`xce logs {named[0].id}` prints its output.")
    if total > 1:
        lines.append(f"{total:,} jobs: " + ", ".join(f"{count:,} {state}" for state, count in counts.items()))
    if bad_states or not quiet:
        click.echo(printable("\n".join(lines)), err=quiet)
    if any(state in ACTIVE for state in counts):
        raise XceError("the timeout has passed; the jobs go on")
    if bad_states:
        sys.exit(1)


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("-e", "--error", is_flag=True, help="Print the file that has its standard error.")
def logs(job_id: JobId, follow: bool, error: bool) -> None:
    """Print a job's output.

    \b
    Example:
      xce logs -f 7
    """
    with Client() as client:
        with client.through_outages() if follow else nullcontext():
            job = client.job(job_id)
        if not job.start_ns:
            click.echo(printable(describe_state(job)), err=True)
        for data in client.logs(job.id, follow=follow, error=error):
            click.echo(data, nl=False)


@click.command()
@job_argument
def story(job_id: JobId) -> None:
    """Tell what one of your jobs waited for, and when.

    It needs a scheduler that was started with --flight-recorder.

    \b
    Example:
      xce story 7
    """
    with Client() as client:
        click.echo(printable(client.story(job_id)))


@click.command()
@any_jobs_argument
@click.option("-u", "--user", metavar="NAME", help="This user's jobs, in place of yours; '*' for everyone's.")
@click.option("--name", metavar="PATTERN", help="Those with this name, such as 'fit-*'.")
@click.option("-q", "--queue", metavar="NAME", shell_complete=complete_queue, help="Those in this queue.")
@click.option("-s", "--state", type=click.Choice(ACTIVE, case_sensitive=False), help="Those in this state.")
def cancel(ids: tuple[JobId, ...], **filters: Any) -> None:
    """Cancel jobs or arrays, pending or running.

    Options pick among the ids or, if there are none, among your own jobs.

    \b
    Examples:
      xce cancel 7 12-20
      xce cancel --name 'sweep-*' --state pending
    """
    filters = {name: value for name, value in filters.items() if value is not None}
    if not (ids or filters) or not all(filters.values()):  # an unset variable must not widen the choice
        raise click.UsageError("name the jobs, or give a value to --user, --name, --queue or --state")
    with Client() as client:
        changed = client.cancel_matching(*ids, **filters) if filters else client.cancel(*ids)
    if not (changed.count or changed.notes):
        raise XceError("no job that is pending or running matches; `xce jobs` lists them")
    _report("Cancelled", changed)


@click.command()
@click.argument("name", type=Checked("signal", parse_signal))
@jobs_argument
def signal(name: str, ids: tuple[JobId, ...]) -> None:
    """Send a signal to running jobs.

    It goes to all their processes, on every host; USR1 and USR2 only to those that handle them.

    \b
    Example:
      xce signal USR1 7
    """
    with Client() as client:
        _report("Signalled", client.signal(name, *ids))


def _plain_change(name: str, verb: str, about: str) -> click.Command:
    """Return the command that only passes its ids to the client's method of that name."""

    @click.command(name, help=f"{about}\n\n\b\nExample:\n  xce {name} 7")
    @jobs_argument
    def command(ids: tuple[JobId, ...]) -> None:
        with Client() as client:
            _report(verb, getattr(client, name)(*ids))

    return command


hold = _plain_change("hold", "Held", "Keep pending jobs from starting.")
release = _plain_change("release", "Released", "Let held jobs start.")
requeue = _plain_change(
    "requeue",
    "Requeued",
    "Run jobs again, under the same ids.\n\nA job that is running is stopped first. One that failed, timed "
    "out or was lost can be requeued for a week. An array's id stands for those of its tasks that did.",
)


@click.command(params=[REQUEST_OPTIONS[name] for name in ("priority", "queue")])
@jobs_argument
@click.option(
    "-t",
    "--time",
    type=Checked("duration", lambda text: duration_ns(text.strip().removeprefix("+"))),
    help="Its time limit, counted from its start; +30m adds to it.",
)
@click.option("-R", "--resreq", metavar="TEXT", help="Replace all its needs, memory and GPUs included.")
def modify(ids: tuple[JobId, ...], **changes: Any) -> None:
    """Change pending jobs, or the time limit of running ones.

    \b
    Examples:
      xce modify 7 --queue urgent --time 30m
      xce modify 8 --time +1h
    """
    if all(value is None for value in changes.values()):
        raise click.UsageError("say what to change, with --priority, --queue, --resreq or --time")
    with Client() as client:
        _report("Modified", client.modify(*ids, **changes))


def _report(verb: str, changed: Changed) -> None:
    if changed.notes and not changed.count:
        raise XceError("\n".join(changed.notes))
    for note in changed.notes:
        warn(note)
    click.echo(f"{verb} {counted(changed.count, 'job')}.")
