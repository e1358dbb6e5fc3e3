"""`[reservations.NAME]`: hosts that are set aside, once or weekly, by the config's wall clock."""

import re
from datetime import date, datetime, tzinfo
from typing import Any

from xce.config import keys
from xce.config.hostnames import HOST_NAMES, check_listed
from xce.config.keys import DURATION, TEXT, Key, Table
from xce.config.sharing import NAMES, USERS, read_users
from xce.config.windows import WINDOWS, time_zone
from xce.core.model.config import Reservation
from xce.errors import InputError
from xce.text.times import LATEST_NS, epoch_ns
from xce.text.units import DAY_NS, SECOND_NS, scale
from xce.text.wording import blaming

MAX_RESERVATIONS = 1000
MAX_NOTE = 500
OUTAGES = "simulation.outages"


def reservation_keys(zone: tzinfo) -> dict[str, Key]:
    moment = Key(Any, "", lambda value: _read_moment(value, zone), lambda ns: _write_moment(ns, zone), "_ns")
    when = {"start": moment, "end": moment, "windows": WINDOWS}
    return {"hosts": HOST_NAMES, **when, "users": USERS, "projects": NAMES, "note": TEXT}


def read_reservations(tables: object, timezone: str, where: str = "reservations") -> tuple[Reservation, ...]:
    known = reservation_keys(time_zone(timezone)) | {"duration": DURATION}
    reservations = []
    for name, table, path in keys.named(tables, where, MAX_RESERVATIONS):
        fields = keys.read_table(table, known, path)
        with blaming(path):
            if "duration_ns" in fields:
                if "end_ns" in fields or "start_ns" not in fields:
                    raise InputError("a duration needs a start, and takes the place of an end")
                fields["end_ns"] = fields["start_ns"] + fields.pop("duration_ns")
            if fields.get("end_ns") == 0:
                raise InputError("its end must come after its start")
            if fields.keys() <= {"note"}:
                raise InputError('it would stop every host for good; say when: start = "2030-05-17 08:00"')
            reservations.append(Reservation(name, **fields))
            check_reservation(reservations[-1])
            check_listed(sum(len(each.hosts) for each in reservations))
    return tuple(reservations)


def write_reservations(reservations: tuple[Reservation, ...], timezone: str) -> Table:
    known = reservation_keys(time_zone(timezone)) if reservations else {}
    return {one.name: keys.write_table(one, known, Reservation("")) or {"start": 0} for one in reservations}


def read_outages(tables: object, timezone: str) -> tuple[Reservation, ...]:
    """Read `[simulation.outages.NAME]`, which has only the hosts and the times of a reservation."""
    for _, table, path in keys.named(tables, OUTAGES):
        keys.allow_only(keys.read_value(table, keys.TABLE, path), ("hosts", "start", "end", "duration"), path)
    outages = read_reservations(tables, timezone, OUTAGES)
    for outage in outages:
        if not (outage.hosts and outage.end_ns):
            raise InputError(f"{keys.path_of(OUTAGES, outage.name)}: an outage needs its hosts and an end")
    return outages


def check_reservation(reservation: Reservation) -> None:
    if not (0 <= reservation.start_ns < LATEST_NS and 0 <= reservation.end_ns < LATEST_NS):
        raise InputError("its times must be between the years 1970 and 2100")
    if 0 < reservation.end_ns <= reservation.start_ns:
        raise InputError("its end must come after its start")
    if len(reservation.note) > MAX_NOTE:
        raise InputError(f"its note is over the limit of {MAX_NOTE} characters")
    for user in read_users(list(reservation.users)):
        if user.startswith("@"):
            raise InputError(f"the scheduler knows no groups; name a project whose users are {user[:60]}")


def _read_moment(value: object, zone: tzinfo) -> int:
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if re.fullmatch(r"\d{1,10}(?:\.\d{1,9})?", text) and not re.fullmatch(r"20\d\d[01]\d[0-3]\d", text):
        return scale(text, SECOND_NS)
    try:
        moment = datetime.fromisoformat(text.upper())
        return epoch_ns(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    except (ValueError, OverflowError):
        forms = '"2030-05-17 18:00", or as seconds since 1970'
        raise InputError(f"{text[:40]!r} is not a time; write it as {forms}") from None


def _write_moment(moment_ns: int, zone: tzinfo) -> str | int:
    seconds, fraction_ns = divmod(moment_ns, SECOND_NS)
    if fraction_ns:
        return f"{seconds}.{fraction_ns:09}"
    if moment_ns < 200 * DAY_NS:  # a workload that counts from 0
        return seconds
    moment = datetime.fromtimestamp(seconds, zone)
    return (moment if moment.fold else moment.replace(tzinfo=None)).isoformat(" ")
