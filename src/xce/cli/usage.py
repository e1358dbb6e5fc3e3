"""`xce usage`: who used what in a period."""

import click

from xce.cli.base import json_option
from xce.cli.listings import percent, seconds
from xce.client import Client
from xce.text.terminal import print_json, print_table
from xce.text.times import format_time
from xce.text.units import SECOND_NS, format_duration
from xce.wire.administration import Use

_FIGURES = ("JOBS", "WAIT", "SLOT-H", "GPU-H", "GIB-H", "CPU", "MEM", "TIME", "SHARES", "FAIR")


@click.command()
@click.option("--since", metavar="TIME", help="7d (ago), today or 2030-05-17T08:00. [30 days before the end]")
@click.option("--until", metavar="TIME", help="The same. A date or a month (2030-05) means its start. [now]")
@click.option(
    "--by", type=click.Choice(("user", "project", "queue")), default="user", help="What a row is. [user]"
)
@click.option("-u", "--user", default="", metavar="NAME", help="Only this user's jobs.")
@click.option("--project", default="", metavar="NAME", help="Only this project's jobs, and its subprojects'.")
@json_option
def usage(since: str | None, until: str | None, by: str, user: str, project: str, as_json: bool) -> None:
    """Report who used what, and where each stands under fair share.

    JOBS started in the period, after a mean WAIT. The hours are of slots, GPUs and GiB held in it. CPU, MEM
    and TIME are what was used of what was asked for. FAIR runs from 0 to 1, and the highest goes first.

    \b
    Examples:
      xce usage
      xce usage --since 2030-05 --until 2030-06 --by project
    """
    with Client() as client:
        report = client.usage(since, until, by=by, user=user, project=project)
    if as_json:
        period = {"since": seconds(report.since_ns), "until": seconds(report.until_ns), "by": by}
        print_json(period | {"rows": report.rows, "total": report.total})
        return
    span = f"{format_time(report.since_ns)} to {format_time(report.until_ns)}"
    if not report.rows:
        click.echo(f"No such job ran from {span}.", err=True)
        return
    depths: dict[str, int] = {}
    rows = []
    for use in report.rows:
        depths[use.name] = depths.get(use.parent, -1) + 1 if use.parent else 0
        rows.append(["  " * depths[use.name] + (use.name or "(none)"), *_figures(use)])
    rows.append(["Total", *_figures(report.total)])
    width = 1 + len(_FIGURES) - 2 * all(use.fair_share is None for use in report.rows)
    click.echo(f"From {span}\n")
    headers = (by.upper(), *_FIGURES)[:width]
    print_table(headers, [row[:width] for row in rows], right=_FIGURES, cut=headers[:1])


def _figures(use: Use) -> list[object]:
    return [
        f"{use.jobs:,}",
        None if use.mean_wait_s is None else format_duration(round(use.mean_wait_s) * SECOND_NS),
        *map(_hours, (use.slot_hours, use.gpu_hours, use.mem_gib_hours)),
        *map(percent, (use.cpu_efficiency, use.mem_efficiency, use.time_efficiency)),
        use.shares,
        None if use.fair_share is None else f"{use.fair_share:.2f}",
    ]


def _hours(hours: float) -> str:
    return "<0.1" if 0 < hours < 0.05 else f"{hours:,.{int(0 < hours < 100)}f}"
