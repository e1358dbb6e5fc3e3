"""The values of options, as people type them for Slurm. These are stricter than what Slurm prints."""

import os
import re
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from time import time as now_s
from typing import TYPE_CHECKING

from xce.client.values import parse_signal
from xce.core.model.specs import NEVER
from xce.errors import InputError
from xce.slurm.commands.program import Failure
from xce.text.units import MAX_DURATION_NS, MINUTE_NS, SECOND_NS

if TYPE_CHECKING:
    from xce.core.model.config import Config

BAD_GRES = "Invalid generic resource (gres) specification"
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_CLOCK = r"(?<![\d:])(\d\d?)(?=:| ?[ap]m)(?::(\d\d))?(?::(\d\d))? ?([ap]m)?"


def invalid(name: str) -> Failure:
    return Failure(f"Invalid --{name} specification", 255)


def count(options: Mapping[str, str], name: str, least: int = 1) -> int:
    """Return a whole number, or 0 if the option is not given."""
    if name not in options:
        return 0
    if not re.fullmatch(r"\s*[-+]?[0-9]{1,9}", options[name]) or int(options[name]) < least:
        raise Failure(f'Invalid numeric value "{options[name][:40]}" for --{name}.')
    return int(options[name])


def node_range(text: str) -> tuple[int, int]:
    """Read `2` or `2-4`. Both are 0 for no text."""
    if not (match := re.fullmatch(r"(?i)(?:([0-9]{1,9})(k?)(?:-([0-9]{1,9})(k?))?)?", text)):
        raise Failure(f'"{text[:40]}" is not a valid node count', 255)
    least = int(match[1] or 0) * _UNITS[(match[2] or "").lower()]
    most = int(match[3]) * _UNITS[match[4].lower()] if match[3] else least
    if most < least:
        raise Failure(f"Maximum node count {most} is less than minimum node count {least}", 255)
    return least, most


def limit_ns(text: str) -> int:
    """Read a time limit, which is whole minutes. No limit is 0."""
    from xce.slurm.values import duration_ns

    if not re.fullmatch(r"(?i)([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{1,9}){0,2}|unlimited|infinite|-1", text):
        raise invalid("time")
    return -(-duration_ns(text) // MINUTE_NS) * MINUTE_NS


def unlimited_ns(config: "Config", queues: str) -> int:
    """Return the limit of a job that asks for none. To XCE, 0 would mean its queue's default."""
    named = [each for each in config.queues if each.name in queues.split(",")] or config.queues[:1]
    if not any(each.default_time_ns for each in named):
        return 0
    return min(each.max_time_ns or MAX_DURATION_NS for each in named)


def size_mib(options: Mapping[str, str], name: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,12})(?:([kmgt])b?)?", options.get(name, "0").lower())):
        raise invalid(name)
    return -(-int(match[1]) * _UNITS[match[2] or "m"] >> 20)


def resource(text: str) -> tuple[str, str, int]:
    """Read `NAME[:MODEL][:COUNT]`."""
    match = re.fullmatch(r"(?:gres[:/])?(\w+)(?::([\w.+-]+?))??(?:[:=]([0-9]{1,9})([kmgtKMGT]?))?", text)
    if not match:
        raise Failure(BAD_GRES)
    return match[1], match[2] or "", int(match[3] or 1) * _UNITS[(match[4] or "").lower()]


def hosts(text: str) -> list[str]:
    """Read names and ranges, or with a slash in it, the file that has them."""
    from xce.config.hostnames import expand_hosts

    if "/" in text:
        with open(text, encoding="utf-8-sig", errors="replace") as file:
            text = ",".join(re.sub("#.*", "", file.read(1 << 20)).split())
    return expand_hosts(text) if text else []


def warning(text: str) -> tuple[str, str]:
    """Read `B:USR1@90`, and return it as `Client.submit` takes it, and who is to get it."""
    try:
        match = re.fullmatch(r"(?i)(?:([RB]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text)
        if match and int(match[3] or 0) <= 65_535:
            scope = "batch" if "B" in (match[1] or "").upper() else "steps"
            return f"{parse_signal(match[2])}@{max(1, int(match[3] or 60))}s", scope
    except InputError:
        pass
    raise invalid("signal")


def moment(text: str, name: str = "begin", past: bool = False) -> datetime | timedelta:
    """Read `now+1hour`, or a day, a time of day or both.

    Without a day or a year, it is the next such or, if it may be `past`, this day's or year's.
    """
    plain = text.strip().lower()
    if later := re.fullmatch(r"now(?:([+-][0-9]{1,9}) ?([a-z]*))?", plain):
        if not (units := [each for word, each in _SECONDS.items() if word.startswith(later[2] or "s")]):
            raise invalid(name)
        return timedelta(seconds=max(min(int(later[1] or 0) * units[0], 1 << 40), -(1 << 40) if past else 0))
    for word, hour in _HOURS.items():
        plain = plain.replace(word, f" {hour}:00")
    try:
        found = _next_moment(plain, datetime.now(), past)
    except ValueError:
        raise invalid(name) from None
    if found.year >= 2100 and not past:
        raise invalid(name)
    return max(found, datetime.fromtimestamp(0))


def moment_ns(text: str, past: bool = False) -> int:
    found = moment(text, past=past)
    seconds = found.timestamp() if isinstance(found, datetime) else now_s() + found.total_seconds()
    return min(max(0, int(seconds)) * SECOND_NS, NEVER - 1)


def _next_moment(text: str, now: datetime, past: bool) -> datetime:
    at = time()
    if clock := re.search(_CLOCK, text):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        at, text = time(hour, int(clock[2] or 0), int(clock[3] or 0)), text.replace(clock[0], "", 1)
    day = text.strip(" -").removesuffix("t")
    if day in ("today", "tomorrow") or (clock and not day):
        found = datetime.combine(now.date(), at)
        return found + timedelta(days=day == "tomorrow" or (not (day or past) and found < now))
    if american := re.fullmatch(r"(\d\d)[/.]?(\d\d)(?:[/.]?(\d\d))?", day):
        year = 2000 + int(american[3]) if american[3] else now.year
        found = datetime.combine(date(year, int(american[1]), int(american[2])), at)
        return found.replace(year=year + 1) if found < now and not (american[3] or past) else found
    return datetime.combine(date.fromisoformat(day), at)


def file_name(pattern: str, values: Mapping[str, int | str], for_worker: bool = False) -> str:
    """Fill in a pattern's letters. `for_worker` leaves a pattern of XCE's, with those that it knows."""
    percent = "%%" if for_worker else "%"
    folder, slash, name = pattern.rpartition("/")  # it is made if it is missing, and must not be called ~
    pattern = os.path.expandvars(os.path.expanduser(folder)) + slash + name
    if "\\" in pattern:
        return pattern.replace("\\", "").replace("%", percent)

    def fill(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), 10), match[2]
        if letter in values:
            value = values[letter]
            return f"{value:0{width}}" if isinstance(value, int) else value.replace("%", percent)
        if for_worker and letter in ("j", "J", "A", "a", "N"):
            return "%N" if letter == "N" else f"%{width or ''}{letter.replace('J', 'j')}"
        return percent if match[0] == "%%" else match[0].replace("%", percent)

    return re.sub(r"%([0-9]{0,9})(.?)", fill, pattern)
