"""`xce submit`. An option on the command line wins over a script's, but those that repeat add up."""

import os
import re
from typing import Any

import click
from click.core import ParameterSource

from xce.cli.arguments import DURATION, REQUEST_OPTIONS, Checked, complete_job, parse_ids
from xce.cli.base import PATH, Bounded, warn
from xce.client import Client, InputError, Unreachable
from xce.client.programs import find_program
from xce.client.scripts import read_script
from xce.client.values import duration_ns, parse_warning
from xce.options import parse_array, parse_gpus
from xce.text.terminal import printable
from xce.text.units import counted, format_duration, format_size, parse_size
from xce.wire.blocking import NoCluster
from xce.wire.requests import MAX_RETRIES, Submitted
from xce.wire.route import Disconnected

Options = dict[str, Any]

_PARENTS: Options = {"multiple": True, "metavar": "ID", "callback": parse_ids, "shell_complete": complete_job}
_REPEATABLE = ("after", "after_any", "after_fail", "after_each", "env")


def _check_variable(text: str) -> None:
    if not re.match(r"[^=\s]+=", text):
        raise InputError(f"{text[:40]!r} does not set a variable; write it as NAME=VALUE")


@click.command(context_settings={"allow_interspersed_args": False}, params=[*REQUEST_OPTIONS.values()])
@click.option("--name", help="What listings call it.")
@click.option(
    "--array", type=Checked("indices", parse_array), help="One task per index: 1-100%10 runs ten at a time."
)
@click.option("--after", **_PARENTS, help="Start only if this job succeeds. Repeatable.")
@click.option("--after-any", **_PARENTS, help="Start once this job has ended. Repeatable.")
@click.option("--after-fail", **_PARENTS, help="Start only if this job does not succeed. Repeatable.")
@click.option("--after-each", **_PARENTS, help="Start each task once this array's of that index succeeds.")
@click.option("--retries", type=Bounded(0, MAX_RETRIES), metavar="N", help="If it fails, try N more times.")
@click.option("--requeue-exit", type=Bounded(1, 255), metavar="CODE", help="Requeue it on this exit code.")
@click.option(
    "--signal",
    type=Checked("signal", parse_warning),
    metavar="NAME@TIME",
    help="Warn it before its limit or a preemption: USR1@5m.",
)
@click.option("--grace", type=DURATION, help="How long it has between SIGTERM and SIGKILL.")
@click.option("--notify", metavar="COMMAND", help="Run this line of shell when it has ended.")
@click.option("-D", "--chdir", type=PATH, metavar="FOLDER", help="Run it there, and not here.")
@click.option(
    "--env",
    multiple=True,
    type=Checked("variable", _check_variable),
    metavar="NAME=VALUE",
    help="Set a variable for it. Repeatable.",
)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Its output file; %j is its id. [xce-%j.out]")
@click.option("-e", "--error", type=PATH, metavar="FILE", help="A file of its own for its standard error.")
@click.option("--ignore-foreign", is_flag=True, help="Do without what #SBATCH and #PBS lines ask.")
@click.option("--parsable", is_flag=True, help="Print the id alone.")
@click.option("--wait", is_flag=True, help="Return when it ends; exit 1 unless it succeeds.")
@click.argument("command", nargs=-1, required=True, type=PATH)
@click.pass_context
def submit(ctx: click.Context, /, command: tuple[str, ...], **_: object) -> None:
    """Submit a command or a job script.

    The job runs in this directory, with this environment. A job script gives these same options in
    `#XCE` lines before its first command, or Slurm's in `#SBATCH` lines.

    \b
    Examples:
      xce submit -n 4 --mem 8G --time 2h -- python train.py --epochs 10
      xce submit --array 1-100%10 -- sh -c './fit $XCE_ARRAY_INDEX'
      xce submit job.sh
    """
    options: Options = {}
    script = read_script(command)
    if ctx.params["chdir"] and not (script and script.text):  # a job script is copied from here
        script = read_script(command, _folder(ctx.params["chdir"]))
    if script:
        for number, words in script.directives:
            options = _merged(options, _directive(words, f"{script.name}, line {number}"))
    options = {name: value for name, value in _merged(options, given(ctx)).items() if value != ()}
    heeds_others = not options.pop("ignore_foreign", False)
    if script and script.foreign and heeds_others and not script.slurm:
        from xce.client.foreign import check_covered

        check_covered(script.name, script.foreign, options)
    added, named = dict(text.split("=", 1) for text in options.get("env", ())), set(options)
    cwd, env = take_surroundings(options)
    if not (script and script.text):
        _check_program(command[0], cwd or "")
        if script and cwd and not read_script(command, cwd):
            raise InputError(f"the job would run in {cwd}, and not find {script.name}; give its whole path")
    parsable, wait = options.pop("parsable", False), options.pop("wait", False)
    with Client() as client:
        try:
            options |= {"cwd": cwd, "env": env}
            if script and script.slurm and heeds_others:
                from xce.slurm.commands.batch import as_sbatch_would

                options, asked = as_sbatch_would(script, options, named, added, client, warn)
                parsable, wait = parsable or "parsable" in asked, wait or "wait" in asked
            text = script.text if script else b""
            job = client.submit(command, script=text, ignore_scheduler_lines=True, **options)
        except (Disconnected, NoCluster) as error:
            if wait:  # then status 1 would say that the job had failed
                raise Unreachable(str(error)) from error
            raise
        click.echo(job.id if parsable else printable(_receipt(job, options)))
        if job.obstacle:
            warn(
                f"job {job.id} can never run as the cluster stands: {job.obstacle}\n"
                f"It waits in case that changes; `xce cancel {job.id}` withdraws it."
            )
        if wait:
            from xce.cli.control import wait_and_report

            wait_and_report(client, [job.id], quiet=parsable)


def given(ctx: click.Context) -> Options:
    return {
        name: value
        for name, value in ctx.params.items()
        if name != "command" and ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def take_surroundings(options: Options) -> tuple[str | None, dict[str, str] | None]:
    """Take out --chdir and --env, and return the directory and the environment that they ask for."""
    cwd = _folder(options.pop("chdir")) if "chdir" in options else None
    if cwd and not os.path.isdir(cwd):
        warn(f"there is no folder {cwd} here; the job will fail unless its host has one")
    changes = ({"PWD": cwd} if cwd else {}) | dict(text.split("=", 1) for text in options.pop("env", ()))
    return cwd, {**os.environ, **changes} if changes else None


def _folder(text: str) -> str:
    """No shell reads a `#XCE` line."""
    return os.path.abspath(os.path.expanduser(os.path.expandvars(text)))


def _merged(earlier: Options, later: Options) -> Options:
    added = {name: earlier.get(name, ()) + later.get(name, ()) for name in _REPEATABLE}
    return earlier | later | added


def _directive(words: list[str], place: str) -> Options:
    options: list[click.Parameter] = [param for param in submit.params if isinstance(param, click.Option)]
    line = click.Command("#XCE", params=options, add_help_option=False)
    try:
        found = given(line.make_context("#XCE", words))
    except click.UsageError as error:
        raise InputError(f"{place}: {error.format_message()}") from None
    return found | {"env": tuple(map(os.path.expandvars, found.get("env", ())))}  # no shell has read the line


def _check_program(word: str, cwd: str) -> None:
    """Catch a command that cannot start now, and not after hours in the queue."""
    if find_program(word, cwd):
        return
    if os.path.isfile(os.path.join(cwd, word)):
        raise InputError(
            f"{word} cannot be run by that name; put its interpreter first (as in `python {word}`), "
            "or make it executable and give its path"
        )
    if len(word.split()) != 1:
        raise InputError(f"there is no program {word!r}; for a line of shell, submit `-- sh -c LINE`")
    warn(f"there is no program {word} here; the job will fail unless its host has one")


def _receipt(job: Submitted, options: Options) -> str:
    """Say what was understood, so that `--time 90` (seconds) or `--mem 4` (MiB) does not pass unseen."""
    facts = [counted(job.tasks, "task")] if job.tasks else []
    if options.get("slots", 1) > 1:
        facts.append(f"{options['slots']} slots")
    model, gpus = parse_gpus(options.get("gpus", "0"))
    if gpus:
        facts.append(" ".join(filter(None, (gpus, model, "GPUs" if float(gpus) > 1 else "GPU"))))
    if "gpu_mem" in options:
        facts.append(f"{format_size(parse_size(options['gpu_mem']))} of GPU memory")
    if "mem" in options:
        facts.append(f"{format_size(parse_size(options['mem']))} of memory")
    if limit_ns := duration_ns(options.get("time", 0)):
        facts.append(f"up to {format_duration(limit_ns)}")
    details = f" ({', '.join(facts)})" if facts else ""
    return f"Submitted {'array' if job.tasks else 'job'} {job.id} to queue {job.queue}{details}."
