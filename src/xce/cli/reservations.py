"""`xceadmin reservation`, and reservations as every command words them."""

import time
from typing import Any

import click

from xce.cli.base import json_option, warn
from xce.cli.listings import seconds
from xce.client import Client
from xce.config.hostnames import collect_hosts
from xce.config.windows import time_zone, turns
from xce.core.model.config import Config, Reservation
from xce.core.model.specs import NEVER
from xce.text.terminal import print_json, print_table, print_wrapped, printable
from xce.text.times import format_time
from xce.text.wording import some_jobs

Turn = tuple[int, int]


@click.group()
def reservation() -> None:
    """Set hosts aside, for maintenance or for some users.

    \b
    Example:
      xceadmin reservation add disks --hosts node07 --start 18:00 --duration 4h
    """


@reservation.command()
@click.argument("name")
@click.option("--hosts", multiple=True, metavar="RANGE", help="The hosts to set aside. [all]")
@click.option("--start", required=True, metavar="TIME", help="As now, +2h, 18:00 or 2030-05-17T08:00.")
@click.option("--end", metavar="TIME", help="The same. [when it is removed]")
@click.option("--duration", metavar="DURATION", help="In place of --end, as 4h.")
@click.option(
    "--weekly", multiple=True, metavar="WINDOW", help="Only at these times, as 'Tue 14:00-16:00'. Repeatable."
)
@click.option("--users", multiple=True, metavar="A,B", help="Who may run there meanwhile. [nobody]")
@click.option(
    "--projects", multiple=True, metavar="A,B", help="The projects that may, with those under them."
)
@click.option("--note", default="", help="Why; `xce why` and `xce hosts` show it.")
def add(name: str, **options: Any) -> None:
    """Set hosts aside. Other jobs start there only if their time limit ends before it begins.

    It stays through restarts and pushes of the config. Running jobs are never stopped for it.

    \b
    Examples:
      xceadmin reservation add power --start 2030-05-17T08:00 --duration 4h
      xceadmin reservation add class --start now --weekly Tue --users ann,bob
    """
    with Client() as client:
        reserved = client.reserve(name, **options)
        config = client.queues().config
    for each, turn in coming(config):
        if each.name == name:
            print_wrapped(describe(each, turn))
    for queue in config.queues:
        if not (queue.default_time_ns or queue.max_time_ns):
            warn(
                f"queue {queue.name} has no default_time, so from now on its jobs need --time to start there"
            )
    if reserved.in_the_way:
        warn(f"{some_jobs(reserved.in_the_way)} may still be running there when it begins")


@reservation.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the reservations that are not over.

    Each is shown with its current or next turn.

    \b
    Example:
      xceadmin reservation list
    """
    with Client() as client:
        found = coming(client.queues().config)
    if as_json:
        print_json([_record(each, turn) for each, turn in found])
    elif found:
        rows = [
            (each.name, _hosts(each), *map(_moment, turn), ", ".join(each.windows), _for(each), each.note)
            for each, turn in found
        ]
        print_table(
            ("NAME", "HOSTS", "FROM", "TO", "WEEKLY", "FOR", "NOTE"), rows, cut=("HOSTS", "FOR", "NOTE")
        )
    else:
        click.echo("No reservations.", err=True)


@reservation.command()
@click.argument("name")
def remove(name: str) -> None:
    """End a reservation, or call it off.

    \b
    Example:
      xceadmin reservation remove power
    """
    with Client() as client:
        client.unreserve(name)
    click.echo(printable(f"Removed the reservation {name}."))


def coming(config: Config) -> list[tuple[Reservation, Turn]]:
    """Return the reservations that are not over, each with its current or next turn, the soonest first."""
    found = [
        (each, turn)
        for each in config.reservations
        for turn in turns(each, time_zone(config.timezone), time.time_ns())[:1]
    ]
    return sorted(found, key=lambda pair: pair[1])


def describe(each: Reservation, turn: Turn) -> str:
    start, end = map(_moment, turn)
    when = f"from {start}" if turn[0] > time.time_ns() else "now"
    when += f" until {end or 'it is removed'}"
    weekly = f", and each {', '.join(each.windows)}" if each.windows else ""
    note = f": {each.note}" if each.note else "."
    return f"Reservation {each.name} holds {_hosts(each)} for {_for(each)} {when}{weekly}{note}"


def _hosts(each: Reservation) -> str:
    return collect_hosts(each.hosts) or "all hosts"


def _for(each: Reservation) -> str:
    return ", ".join([*each.users, *(f"project {name}" for name in each.projects)]) or "maintenance"


def _moment(moment_ns: int) -> str:
    return format_time(moment_ns)[:-3] if 0 < moment_ns < NEVER else ""


def _record(each: Reservation, turn: Turn) -> dict[str, object]:
    return {
        "name": each.name,
        "hosts": each.hosts or None,
        "start": seconds(each.start_ns),
        "end": seconds(each.end_ns),
        "weekly": each.windows,
        "next_start": seconds(turn[0]),
        "next_end": seconds(turn[1] % NEVER),
        "users": each.users,
        "projects": each.projects,
        "note": each.note,
        "added_by": each.added_by or None,
    }
