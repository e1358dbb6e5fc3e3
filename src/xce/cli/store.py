"""`xceadmin store`: where the cluster's state is kept, and for how long."""

import os

import click

from xce.client import Client
from xce.controller.store.database import move_state, open_url
from xce.controller.store.sqlite import Sqlite
from xce.directory import ClusterDirectory
from xce.errors import InputError
from xce.text.units import counted, format_duration, parse_duration


@click.group()
def store() -> None:
    """Purge old jobs, or move to another database.

    \b
    Examples:
      xceadmin store purge --older-than 90d
      xceadmin store move postgresql://xce@db/xce
    """


@store.command()
@click.argument("url")
def move(url: str) -> None:
    """Move the state from SQLite to an empty PostgreSQL database.

    Stop the controller first. Running jobs go on, and their workers rejoin it afterwards.

    \b
    Example:
      xceadmin store move postgresql://xce@db/xce
    """
    source = ClusterDirectory().database
    target = open_url(url)
    if not os.path.exists(source):
        raise InputError(f"there is no cluster's state at {source}; set XCE_DIR to the controller's")
    jobs = move_state(Sqlite(source), target)
    click.echo(f"Moved {counted(jobs, 'job')}. Now start `xce controller` with --store {target.name}")


@store.command()
@click.option("--older-than", required=True, metavar="TIME", help="How long ago they ended, such as 90d.")
@click.option("--dry-run", is_flag=True, help="Only count them.")
def purge(older_than: str, dry_run: bool) -> None:
    """Delete the records of jobs that ended long ago, for good.

    The cluster goes on meanwhile. An array is purged once all its tasks are old enough, and a job stays
    while an unfinished one depends on it. Output files and recordings are not touched.

    \b
    Example:
      xceadmin store purge --older-than 90d
    """
    # Elsewhere a bare number is seconds; someone who meant days would lose far too much.
    if not any(map(str.isalpha, older_than)):
        raise InputError(f"give --older-than a unit, as in 90d or 12h; {older_than[:40]!r} has none")
    with Client() as client:
        result = client.purge(older_than, dry_run=dry_run)
    jobs, age = counted(result.jobs, "job"), format_duration(parse_duration(older_than))
    click.echo(f"{'Would purge' if dry_run else 'Purged'} {jobs} that ended over {age} ago.")
    if result.kept:
        click.echo(f"Kept {result.kept:,} more, on which unfinished jobs depend.")
