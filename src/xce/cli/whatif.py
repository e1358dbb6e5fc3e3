"""What the commands that simulate share: their options, reading a history, Dask and the progress bar."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import reduce
from typing import Any

import click

from xce.analysis import Comparison, Workload, answers, load_workload, narrowed, wording
from xce.analysis.variants import OVER_LIMIT, load_clusters
from xce.cli.base import json_option, plugin_option, warn
from xce.config.cluster import Cluster, dump_cluster
from xce.errors import InputError
from xce.text.terminal import printable

INPUT, OUTPUT = click.Path(exists=True), click.Path(dir_okay=False, writable=True)
CLUSTER_HELP = "A TOML file, slurm.conf, scontrol's output or a collected folder. By default, the history's."

_QUIET_S = 1.0  # a run that is over sooner shows no progress bar
_RESULTS = (".html", ".csv", ".toml")  # any other file in a folder that is read may be a part of the input
_PASSED_ON = {"--cluster", "--set", "--load", "--from", "--to", "--start-delay", "--fields", "--plugin"}
_PASSED_ON |= {"--over-limit", "--runs", "--seed", "--price", "--dask"}
_Command = Callable[..., Any]


def _together(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


history_options = _together(
    click.option("--from", "begin", default="", metavar="TIME", help="Measure from a date (UTC), or 2d in."),
    click.option("--to", "end", default="", metavar="TIME", help="Measure until then."),
    click.option("--start-delay", default="0", metavar="TIME", help="From dispatch to start, such as 1s."),
    click.option("--fields", default="", metavar="A,B,...", help="The columns of sacct with no header."),
    plugin_option,
    json_option,
)
comparison_options = _together(
    click.option(
        "--over-limit",
        type=click.Choice(OVER_LIMIT),
        default=OVER_LIMIT[0],
        help="Turn away a job that is over a time limit, or split it into a chain.",
    ),
    click.option("--runs", type=int, metavar="N", help="Run each variant N times, to measure chance."),
    click.option("--seed", default=0, metavar="N", help="The seed of all that is random."),
    click.option("--price", "prices", multiple=True, metavar="gpu=X", help="An hour of a host, slot or gpu."),
    click.option("--dask", metavar="ADDRESS", help="Run the simulations on this Dask cluster."),
    click.option("--report", type=OUTPUT, metavar="FILE.html", help="Write a page of charts."),
)


def load(
    path: str, clusters: Sequence[str], outputs: Sequence[str | None], options: dict[str, Any]
) -> tuple[Workload, dict[str, Cluster]]:
    """Read a history, and the clusters that were given for it. This takes its own out of `options`."""
    _check_outputs(outputs, [path, *clusters, *options["plugins"]])
    given = load_clusters(clusters, beside=path if os.path.isdir(path) else "")
    infer_cluster = not given or not all(cluster.hosts for cluster in given.values())
    workload = load_workload(path, options.pop("fields"), infer_cluster)
    return narrowed(workload, options.pop("begin"), options.pop("end")), given


def _check_outputs(outputs: Sequence[str | None], inputs: list[str]) -> None:
    """Refuse, before a long run, an output that has nowhere to go or would replace another file of it."""
    taken = {os.path.realpath(path) for path in inputs}
    for folder in filter(os.path.isdir, inputs):
        taken.update(os.path.realpath(one) for one in os.scandir(folder) if not one.name.endswith(_RESULTS))
    for path in filter(None, outputs):
        real = os.path.realpath(path)
        if real in taken:
            raise InputError(f"{path} is already an input or an output of this command; choose another name")
        if not os.path.isdir(os.path.dirname(real)):
            raise InputError(f"cannot write {path}: its folder does not exist; create it first")
        taken.add(real)


def read_prices(texts: Sequence[str]) -> dict[str, float]:
    prices = {}
    for text in texts:
        what, _, amount = text.lower().partition("=")
        try:
            prices[what.strip().removesuffix("s")] = float(amount)
        except ValueError:
            raise InputError(f"--price {text[:40]}: write it as gpu=1.5, with no currency") from None
    return prices


def simulate_command(**changed: Any) -> list[list[str]]:
    """Return `xce simulate` with those options of the running command that it shares, but for `changed`."""
    context = click.get_current_context()
    values = context.params | changed
    command = [["xce", "simulate", values["path"]]]
    for option in (one for one in context.command.params if one.opts[0] in _PASSED_ON):
        if (value := values[option.name or ""]) not in (None, option.default):
            command += ([option.opts[0], str(each)] for each in (value if option.multiple else [value]))
    return command


def save_cluster(path: str, cluster: Cluster) -> None:
    toml = dump_cluster(cluster).encode()
    if os.path.isfile(path):
        with open(path, "rb") as existing:
            if existing.read() not in (b"", toml):
                raise InputError(f"{path} exists and may hold your edits; remove it or choose another name")
    with open(path, "wb") as file:
        file.write(toml)


def save_report(path: str | None, comparison: Comparison, history: str) -> None:
    if path:
        comparison.write_report(path, os.path.basename(os.path.normpath(history)))


@contextmanager
def warnings_around(comparison: Comparison) -> Iterator[None]:
    """Warn of settings that can have no effect above the figures, and of jobs that did not run below them."""
    for line in answers.idle_changes(comparison):
        warn(line)
    yield
    for line in wording.warnings(comparison):
        warn(line)


def tell_written(**paths: str | None) -> None:
    for what, path in paths.items():
        if path:
            click.echo(printable(f"Wrote the {what} to {path}"), err=True)


def executor_at(dask: str | None) -> AbstractContextManager[Any]:
    if dask is None:
        return nullcontext()
    from xce.analysis.parallel import dask_executor

    return dask_executor(dask, warn)


@contextmanager
def progress_bar(label: str = "Simulating") -> Iterator[Callable[[float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    bar = None
    due = time.monotonic() + _QUIET_S

    def show(fraction: float) -> None:
        nonlocal bar, due
        if time.monotonic() < due:
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(
                Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            )
            bar.add_task(label, total=1)
        bar.update(bar.task_ids[0], completed=fraction, refresh=True)
        due = time.monotonic() + 0.1

    with ExitStack() as stack:
        yield show
