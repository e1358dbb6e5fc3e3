"""Durations, sizes and counts as people write them. Inside XCE they are integer nanoseconds and MiB."""

import re
from typing import Final

from xce.errors import InputError

SECOND_NS: Final = 1_000_000_000
MINUTE_NS: Final = 60 * SECOND_NS
HOUR_NS: Final = 60 * MINUTE_NS
DAY_NS: Final = 24 * HOUR_NS
MAX_DURATION_NS: Final = 3650 * DAY_NS
MAX_AMOUNT = 1 << 50

_NUMBER = r"(?:\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
_DURATION_UNITS = {
    name: unit_ns
    for names, unit_ns in (
        ("ms", 1_000_000),
        ("s sec secs second seconds", SECOND_NS),
        ("m min mins minute minutes", MINUTE_NS),
        ("h hr hrs hour hours", HOUR_NS),
        ("d day days", DAY_NS),
        ("w week weeks", 7 * DAY_NS),
    )
    for name in names.split()
}
_SIZE_UNITS = {"k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30, "p": 1 << 40}


def scale(number: str, unit: int) -> int:
    """Multiply a decimal such as `1.5` by `unit` exactly, rounding up."""
    whole, _, fraction = number.partition(".")
    divisor: int = 10 ** len(fraction)
    return -(-int(whole + fraction) * unit // divisor)


def parse_duration(text: str) -> int:
    """Return the nanoseconds in `90` (seconds), `1.5h`, `1h30m`, `01:30:00` or `2-00:00:00`."""
    plain = text.strip().lower()
    part = rf"({_NUMBER}) *([a-z]+) *"
    if re.fullmatch(_NUMBER, plain):
        total_ns = scale(plain, SECOND_NS)
    elif clock := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]?\d):([0-5]?\d)", plain):
        units = (DAY_NS, HOUR_NS, MINUTE_NS, SECOND_NS)
        total_ns = sum(int(count or 0) * unit for count, unit in zip(clock.groups(), units, strict=True))
    else:
        parts = re.findall(part, plain) if re.fullmatch(f"(?:{part}){{1,6}}", plain) else []
        if not parts or any(unit not in _DURATION_UNITS for _, unit in parts):
            raise InputError(f"{text[:40]!r} is not a duration; write it as 45s, 90m, 1h30m, 2d or HH:MM:SS")
        total_ns = sum(scale(count, _DURATION_UNITS[unit]) for count, unit in parts)
    if total_ns > MAX_DURATION_NS:
        raise InputError(f"the duration {text!r} is over the limit of {MAX_DURATION_NS // DAY_NS} days")
    return total_ns


def format_duration(duration_ns: int) -> str:
    """Return a duration for people, to its two largest units: `250ms`, `42s`, `3h05m`, `2d04h`."""
    if duration_ns < 0:
        return "-" + format_duration(-duration_ns)
    if 0 < duration_ns < SECOND_NS:
        return f"{duration_ns / 1_000_000:.3g}ms" if duration_ns < 999_500_000 else "1s"
    for large, large_ns, small, small_ns in (
        ("d", DAY_NS, "h", HOUR_NS),
        ("h", HOUR_NS, "m", MINUTE_NS),
        ("m", MINUTE_NS, "s", SECOND_NS),
    ):
        if duration_ns >= large_ns:
            rest = duration_ns % large_ns // small_ns
            return f"{duration_ns // large_ns}{large}" + (f"{rest:02}{small}" if rest else "")
    return f"{duration_ns // SECOND_NS}s"


def format_clock(duration_ns: int) -> str:
    """Return `01:30:00` or `1-02:00:00`, which both Slurm and XCE read."""
    minutes, seconds = divmod(duration_ns // SECOND_NS, 60)
    days, hours = divmod(minutes // 60, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes % 60:02}:{seconds:02}"


def parse_size(text: str) -> int:
    """Return the MiB in `512` (MiB), `4G`, `4GB` or `1.5TiB`, rounded up. Units are powers of 1024."""
    match = re.fullmatch(rf"({_NUMBER}) *(?:([kmgtp])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise InputError(f"{text[:40]!r} is not a size; write it as 512M, 4G or 1.5T")
    size_mib = -(-scale(match[1], _SIZE_UNITS[match[2] or "m"]) // 1024)
    if size_mib > MAX_AMOUNT:
        raise InputError(f"the size {text!r} is too large")
    return size_mib


def format_size(size_mib: int) -> str:
    """Return a size for people: `512M`, `4G`, `23.5G`."""
    for name, unit_mib in (("T", 1 << 20), ("G", 1 << 10)):
        if size_mib >= unit_mib:
            return f"{size_mib / unit_mib:.1f}".removesuffix(".0") + name
    return f"{size_mib}M"


def counted(count: int, noun: str) -> str:
    """Return `1 job` or `1,200 jobs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
