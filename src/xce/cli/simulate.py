"""`xce simulate`: a thin layer over `xce.analysis`.

A plain run is over in a fraction of a second, so nothing that only some runs need is imported up here.
"""

import gc
import sys
from typing import Any

import click

from xce.analysis import Variant, Workload, compare, grid, printing
from xce.cli import whatif
from xce.cli.base import warn
from xce.cli.whatif import CLUSTER_HELP, INPUT, OUTPUT
from xce.core.model.config import Backfill
from xce.text.terminal import print_json
from xce.workloads.fit import fit_workload, is_recording
from xce.workloads.workload import rare_collections


@click.command()
@click.argument("path", metavar="WORKLOAD", type=INPUT)
@click.option("--cluster", "clusters", multiple=True, type=INPUT, help=CLUSTER_HELP)
@click.option("--slots", multiple=True, type=int, metavar="N", help="Replace the hosts by a pool of N slots.")
@click.option("--picker", "pickers", multiple=True, metavar="NAME", help="The picker that orders jobs.")
@click.option(
    "--backfill",
    "backfills",
    multiple=True,
    type=click.Choice([mode.value for mode in Backfill], case_sensitive=False),
    help="Which jobs may pass a blocked one.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change the cluster, by XCE's keys or Slurm's. Values of one key are compared; others combine.",
)
@click.option("--load", "loads", multiple=True, type=float, metavar="X", help="Jobs arrive X times as fast.")
@click.option("--name", "names", multiple=True, metavar="NAME", help="Name the variants, one each, in order.")
@whatif.history_options
@whatif.comparison_options
@click.option("--jobs-csv", type=OUTPUT, help="Write each job's submit, start and end times.")
@click.option("--record", type=OUTPUT, metavar="FILE.replay", help="Record the run, for `xcesched --sim`.")
@click.option("--write-cluster", type=OUTPUT, metavar="FILE.toml", help="Save the first variant's cluster.")
@rare_collections()
def simulate(
    path: str,
    clusters: tuple[str, ...],
    prices: tuple[str, ...],
    dask: str | None,
    as_json: bool,
    jobs_csv: str | None,
    report: str | None,
    write_cluster: str | None,
    **options: Any,
) -> None:
    """Replay a history of jobs under another policy or cluster.

    WORKLOAD is a folder from `xce slurm collect`, the output of sacct, an SWF log, a CSV file, a recording
    or a folder of recordings.
    Repeat --cluster, --slots, --picker, --backfill, --set or --load to compare every combination, each of
    which is a variant.
    The exit status is 1 if some job can never start.

    \b
    Examples:
      xce simulate log.swf.gz --backfill none --backfill easy
      xce simulate site --set hosts.gpu.count=+8 --report what-if.html
    """
    outputs = [jobs_csv, report, options["record"], write_cluster]
    workload, given = whatif.load(path, clusters, outputs, options)
    how = {name: options.pop(name) for name in ("plugins", "runs", "seed", "record")}
    how |= {"detail": bool(report), "hosts": bool(jobs_csv), "prices": whatif.read_prices(prices)}
    variants = grid(workload, clusters=given, **options)
    used = (name for variant in variants for name in variant.cluster.config.picker_names())
    if how["plugins"] and all(name.startswith("builtin_") for name in used) and not is_recording(workload):
        warn("no variant uses a picker of --plugin; choose one with --picker NAME")
    if write_cluster:
        _write_cluster(write_cluster, workload, variants[0])
    with whatif.executor_at(dask) as executor, whatif.progress_bar() as progress:
        comparison = compare(workload, variants, executor=executor, progress=progress, **how)
    if jobs_csv:
        comparison.write_jobs_csv(jobs_csv)
    whatif.save_report(report, comparison, path)
    with whatif.warnings_around(comparison):
        if as_json:
            print_json(printing.as_json(comparison))
        else:
            printing.print_comparison(comparison)
    whatif.tell_written(cluster=write_cluster, jobs=jobs_csv, recording=how["record"], report=report)
    # The process is about to end, and need not free its jobs one by one: a frozen cycle is never collected.
    options["kept"] = comparison, workload, options
    gc.freeze()
    if any(result.schedule.never_started for result in comparison.results):
        sys.exit(1)


def _write_cluster(path: str, workload: Workload, variant: Variant) -> None:
    from xce.slurm.cluster import SlurmCluster
    from xce.slurm.moving import for_live_use

    cluster = variant.cluster
    if not (isinstance(cluster, SlurmCluster) and cluster.site.records["assoc"]):
        cluster = fit_workload(workload, cluster)[1]  # the history tells of queues and projects
    whatif.save_cluster(path, for_live_use(cluster) if isinstance(cluster, SlurmCluster) else cluster)
