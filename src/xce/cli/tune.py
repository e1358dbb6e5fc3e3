"""`xce tune`: a thin layer over `xce.analysis.tune`."""

import shlex
import sys
from typing import Any

import click

from xce.cli import whatif
from xce.text.terminal import print_json

_METRICS = "wait (the default), slowdown, p95_wait, gpu.wait, queue.NAME.wait, gpu_hosts, cost and so on"


@click.command()
@click.argument("path", metavar="WORKLOAD", type=whatif.INPUT)
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="KEY=LOW..HIGH",
    help="A key of `simulate --set`, with a range or a list of values such as easy,slurm. Repeatable.",
)
@click.option("--minimize", default="", metavar="METRIC", help=f"The goal: {_METRICS}.")
@click.option("--maximize", default="", metavar="METRIC", help="A metric to raise, such as utilization.")
@click.option(
    "--require",
    multiple=True,
    metavar="'METRIC<VALUE'",
    help="Such as 'gpu.p95_wait<4h', or 'project.*.wait<+20%' for each project. Repeatable.",
)
@click.option("--trials", default=200, show_default=True, metavar="N", help="The most combinations to try.")
@click.option("--timeout", default="", metavar="TIME", help="Start no trial after this long.")
@click.option("--batch", default=10, show_default=True, metavar="N", help="Trials that may run at once.")
@click.option("--split", default="", metavar="TIME", help="Search before this time, and check after it.")
@click.option("--cluster", type=whatif.INPUT, help=whatif.CLUSTER_HELP)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Correct the cluster beforehand.")
@click.option("--load", default=1.0, metavar="X", help="Jobs arrive X times as fast.")
@whatif.history_options
@whatif.comparison_options
def tune(
    path: str,
    cluster: str | None,
    prices: tuple[str, ...],
    dask: str | None,
    as_json: bool,
    report: str | None,
    **options: Any,
) -> None:
    """Search settings and hardware for the best.

    It searches on the first half of the jobs, and checks its answer on the rest. The exit status is 1 if it
    has no change to advise.

    \b
    Examples:
      xce tune site --vary PriorityWeightAge=0..20000 --vary bf_interval=10..120 \\
          --minimize slowdown --require 'project.*.wait<+20%'
      xce tune site --vary hosts.gpu.count=2..16 \\
          --minimize gpu_hosts --require 'gpu.p95_wait<4h'
    """
    from xce.analysis.tuning import printing, tuner

    workload, given = whatif.load(path, [cluster] if cluster else [], [report], options)
    options |= {"cluster": next(iter(given.values()), None), "prices": whatif.read_prices(prices)}
    with whatif.executor_at(dask) as executor, whatif.progress_bar("Searching") as progress:
        tuning = tuner.tune(workload, executor=executor, detail=bool(report), progress=progress, **options)
    advice = tuning.diff(cluster or "")
    with whatif.warnings_around(tuning.comparison):
        if as_json:
            print_json(printing.as_json(tuning, advice))
        else:
            command = whatif.simulate_command(settings=(*options["settings"], *tuning.best))
            printing.print_tuning(tuning, advice, " ".join(map(shlex.join, command)))
    whatif.save_report(report, tuning.comparison, path)
    whatif.tell_written(report=report)
    if not tuning.settings:
        sys.exit(1)
