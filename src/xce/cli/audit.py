"""`xce audit`: a thin layer over `xce.analysis.audit` and `audit_job`."""

from typing import Any

import click

from xce.analysis.auditing import overview, printing
from xce.analysis.auditing.story import audit_job
from xce.cli import whatif
from xce.text.terminal import print_json
from xce.workloads.workload import rare_collections


@click.command()
@click.argument("path", metavar="HISTORY", type=whatif.INPUT)
@click.argument("job", required=False)
@click.option("--cluster", type=whatif.INPUT, help=whatif.CLUSTER_HELP)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="What else you know of the site.")
@whatif.history_options
@click.option(
    "--write-cluster", type=whatif.OUTPUT, metavar="FILE.toml", help="Save the cluster with the proposals."
)
@rare_collections()
def audit(
    path: str, job: str | None, cluster: str | None, as_json: bool, write_cluster: str | None, **known: Any
) -> None:
    """Explain why the jobs of a real history waited.

    HISTORY is a folder from `xce slurm collect`, the output of sacct, or another log with start times. Each
    job starts when and where it did, and the scheduler says why the others waited. For what that leaves
    unexplained, limits, outages and delays are proposed, as settings for `xce simulate`.
    With JOB, tell that job's story.

    \b
    Examples:
      xce audit site
      xce audit site 412_3
    """
    if job is not None and write_cluster:
        raise click.UsageError("--write-cluster is for a whole history; leave out JOB.")
    workload, given = whatif.load(path, [cluster] if cluster else [], [write_cluster], known)
    site = next(iter(given.values()), None)
    if job is not None:
        with whatif.progress_bar("Auditing") as progress:
            story = audit_job(workload, job, site, progress=progress, **known)
        if as_json:
            print_json(story.summary())
        else:
            printing.print_story(story)
        return

    with whatif.progress_bar("Auditing") as progress:
        found = overview.audit(workload, site, progress=progress, **known)
    settings = {each.partition("=")[0].strip(): each for each in (*known["settings"], *found.settings)}
    command = whatif.simulate_command(
        cluster=write_cluster or cluster,
        settings=() if write_cluster else settings.values(),
        start_delay=f"{delay_ns / 1e9:g}s" if (delay_ns := found.variant.start_delay_ns) else None,
    )
    if as_json:
        print_json(found.summary() | {"command": [word for words in command for word in words]})
    else:
        printing.print_audit(found, command)
    if write_cluster:
        whatif.save_cluster(write_cluster, found.variant.cluster)
    whatif.tell_written(cluster=write_cluster)
