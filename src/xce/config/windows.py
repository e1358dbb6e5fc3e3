"""Weekly times of queues and reservations, on the config's wall clock, turned into spans for the core.

A window belongs to the day on which it opens. A time that the clocks skip is the moment that they jump,
and a time that they repeat is its first occurrence.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from xce.config.keys import TEXTS, read_texts
from xce.core.model.config import RESERVATION, Config, Reservation
from xce.core.model.events import RunWindow
from xce.core.model.specs import NEVER
from xce.errors import InputError
from xce.text.units import DAY_NS, SECOND_NS
from xce.text.wording import suggest

HORIZON_DAYS = 28  # how far ahead the core is told
RENEWAL_NS = 7 * DAY_NS
MAX_WINDOWS = 100

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60


class Window(NamedTuple):
    weekdays: frozenset[int]  # Monday is 0
    opens: int  # minutes after that day's midnight
    closes: int  # likewise, so over 24 hours if it closes the next day


def parse_window(text: str) -> Window:
    """Read `Mon-Fri 19:00-07:00`, `Sat,Sun` (all day) or `22:00-06:00` (every day)."""
    plain = "".join(text.lower().split()).replace("\N{EN DASH}", "-")
    match = re.fullmatch(r"([a-z,-]*)(?:(\d\d?):([0-5]\d)-(\d\d?):([0-5]\d))?", plain)
    if not plain or not match:
        raise InputError(f"{text[:60]!r} is not a run window; write it as 'Mon-Fri 19:00-07:00' or 'Sat,Sun'")
    opens = int(match[2] or 0) * 60 + int(match[3] or 0)
    closes = int(match[4] or 0) * 60 + int(match[5] or 0)
    if opens >= _DAY_MINUTES or closes > _DAY_MINUTES:
        raise InputError(f"the run window {text!r} has a time past 24:00")
    return Window(_weekdays(match[1] or "mon-sun"), opens, closes + _DAY_MINUTES * (closes <= opens))


def time_zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggest(name, sorted(available_timezones()))
        raise InputError(f"{name[:60]!r} is not a time zone such as 'Europe/Berlin'; {hint}") from None


def window_events(config: Config, now_ns: int) -> tuple[list[RunWindow], int]:
    """Return the coming spans of each queue and reservation that has windows, and when to ask for more."""
    queues = [queue for queue in config.queues if queue.run_windows]
    weekly = [reservation for reservation in config.reservations if reservation.windows]
    if not queues and not weekly:
        return [], NEVER
    zone = time_zone(config.timezone)
    events = [RunWindow(queue.name, _spans(queue.run_windows, zone, now_ns)) for queue in queues]
    events += [RunWindow(RESERVATION + each.name, turns(each, zone, now_ns)) for each in weekly]
    return events, now_ns + RENEWAL_NS


def turns(reservation: Reservation, zone: tzinfo, now_ns: int) -> tuple[tuple[int, int], ...]:
    """Return the next spans in which a reservation holds, with the one under way."""
    start_ns, end_ns = reservation.start_ns, reservation.end_ns or NEVER
    spans = _spans(reservation.windows, zone, max(now_ns, start_ns)) if reservation.windows else [(0, NEVER)]
    clipped = [(max(opens_ns, start_ns), min(closes_ns, end_ns)) for opens_ns, closes_ns in spans]
    return tuple(span for span in clipped if span[1] > max(span[0], now_ns))


def join_spans(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return spans of time in order, with those that touch as one, and none that is empty."""
    joined: list[tuple[int, int]] = []
    for start_ns, end_ns in sorted(spans):
        if joined and start_ns <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end_ns)
        elif start_ns < end_ns:
            joined.append((start_ns, end_ns))
    return joined


def _read_windows(value: str | list[str]) -> tuple[str, ...]:
    if len(windows := read_texts(value)) > MAX_WINDOWS:
        raise InputError(f"over the limit of {MAX_WINDOWS} windows")
    for window in windows:
        parse_window(window)
    return windows


WINDOWS = TEXTS._replace(read=_read_windows)


def _weekdays(text: str) -> frozenset[int]:
    days: set[int] = set()
    for part in text.split(","):
        first_name, dash, last_name = part.partition("-")
        first, last = _weekday(first_name), _weekday(last_name if dash else first_name)
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)


def _weekday(name: str) -> int:
    for number, full_name in enumerate(_DAY_NAMES):
        if len(name) >= 3 and full_name.startswith(name):
            return number
    raise InputError(f"{name[:40]!r} is not a day; use Mon, Tue, Wed, Thu, Fri, Sat or Sun")


def _spans(texts: tuple[str, ...], zone: tzinfo, now_ns: int) -> tuple[tuple[int, int], ...]:
    today = datetime.fromtimestamp(now_ns // SECOND_NS, zone).date()
    days = [today + timedelta(days=offset) for offset in range(-1, HORIZON_DAYS + 1)]
    spans = join_spans(
        (_moment_ns(day, window.opens, zone), _moment_ns(day, window.closes, zone))
        for window in map(parse_window, texts)
        for day in days
        if day.weekday() in window.weekdays
    )
    return tuple((max(opens_ns, 0), closes_ns) for opens_ns, closes_ns in spans if closes_ns > now_ns)


def _moment_ns(day: date, minutes: int, zone: tzinfo) -> int:
    """Return the first moment at which the wall clock shows this time, or has passed it."""
    wall = datetime.combine(day, time()) + timedelta(minutes=minutes)
    early, late = sorted(int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))

    def clock_at(second: int) -> datetime:
        return datetime.fromtimestamp(second, zone).replace(tzinfo=None)

    if clock_at(early) == wall:
        return early * SECOND_NS
    return (early + bisect_left(range(early, late), wall, key=clock_at)) * SECOND_NS
