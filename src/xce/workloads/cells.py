"""Values as people and spreadsheets spell them in tables. What could mean two things is refused.

A date with no zone is read as UTC, so that a file gives the same result on every machine.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import cache, lru_cache

from xce.config.keys import MAX_NAME_LENGTH
from xce.errors import InputError
from xce.text.times import LATEST_NS, epoch_ns
from xce.text.units import HOUR_NS, MAX_DURATION_NS, SECOND_NS, parse_duration, scale

MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown"])

memo = lru_cache(maxsize=200_000)  # for the many cells that repeat

_PLAIN = re.compile(r"\d{1,24}(?:\.\d{1,24})?")
_DECIMAL = r"([+-]?)(\d{1,24}(?:\.\d{0,24})?|\.\d{1,24})(?:[eE]([+-]?\d\d?))?"
_NUMERIC = re.compile(r"[+-]?[\d.,][\d.,'\s]*(?:[eE][+-]?\d+)?")
_GROUPED = r"[+-]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?"
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|\d[-/.]\d\d?[-/.]\d\d|[A-Za-z]{3}\W.*\d{4}|\d-[A-Za-z]{3}")
_DAY_AND_CLOCK = r"(?s)(.+?)(?:[T,\s]{1,3}(\d\d?)(:.*))?\Z"
# Each has one reading. With slashes and the year last, the order of day and month would be a guess.
_DAY_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y")
_DAY_FORMS_IN_WORDS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")


class Doubts:
    """Watches a table's numbers for two misreadings that only the whole table can show."""

    def __init__(self, separator: str) -> None:
        self._points_may_group = separator == ";"  # it stands in where the comma is the decimal mark
        self._grouped = ""
        self._may_be_days = True
        self._day_number = ""

    def see(self, text: str, is_moment: bool) -> None:
        if self._points_may_group and re.fullmatch(r"\d*\.\d+", text):
            self._points_may_group = bool(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text))
            self._grouped = self._grouped or text
        if is_moment and self._may_be_days:
            self._may_be_days = bool(re.fullmatch(r"[345]\d{4}(?:[.,]\d+)?", text))
            self._day_number = text if len(text) > len("45000.0000") else self._day_number

    def check(self) -> None:
        if self._points_may_group and (text := self._grouped):
            raise InputError(
                f"{text!r} is ambiguous in a file with semicolons: the point may mark thousands or decimals; "
                f"write {text.replace('.', '')} or {text}0"
            )
        if self._may_be_days and (text := self._day_number):
            raise InputError(
                f"times such as {text} look like a spreadsheet's day numbers; save them as dates, "
                "or if they are seconds, add an s to one"
            )


def name(text: str) -> str:
    """Return the name of a user, queue, project or job, with bytes that are not UTF-8 spelled out."""
    if len(text) > MAX_NAME_LENGTH and len(text.strip()) > MAX_NAME_LENGTH:
        raise InputError(f"the name {text[:40]!r}... is over the limit of {MAX_NAME_LENGTH} characters")
    if "\n" in text.strip():
        raise InputError(f"the name {text[:40]!r} runs over lines; look for a quote that is not closed")
    return text.strip().encode(errors="surrogateescape").decode(errors="backslashreplace")


def decimal(text: str, unit: int) -> int:
    """Return a number such as `-1.5` or `2e3` times `unit`, exactly, rounding away from zero."""
    if _PLAIN.fullmatch(text):
        return scale(text, unit)
    match = re.fullmatch(_DECIMAL, text)
    if not match:
        raise InputError(f"{text[:40]!r} is not a number")
    exponent = int(match[3] or 0)
    size: int = -(-scale(match[2], unit * 10 ** max(exponent, 0)) // 10 ** max(-exponent, 0))
    return -size if match[1] == "-" else size


def number(text: str, unit: int) -> int:
    """Like `decimal`, but with a decimal comma or groups of thousands, where that is the only reading."""
    if _PLAIN.fullmatch(text):
        return scale(text, unit)
    plain = _plain(text).replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", plain):
        options = f"{plain.replace(',', '')} or {plain.replace(',', '.')}"
        raise InputError(f"{plain!r} is ambiguous: the comma may mark thousands or decimals; write {options}")
    if not re.fullmatch(_DECIMAL, plain) and (grouped := re.fullmatch(_GROUPED, plain)):
        plain = plain.replace(grouped[1], "")
    return decimal(plain.replace(",", ".") if _NUMERIC.fullmatch(plain) else plain, unit)


def integer(text: str, least: int, most: int) -> int:
    value, fraction = divmod(number(text, SECOND_NS), SECOND_NS)
    if fraction or not least <= value <= most:
        raise InputError(f"{text.strip()[:40]!r} is not a whole number from {least:,} to {most:,}")
    return value


def duration_ns(text: str) -> int:
    """Return seconds, which may be negative, or a duration with units."""
    if not _NUMERIC.fullmatch(_plain(text)):
        return parse_duration(text)
    if (total_ns := number(text, SECOND_NS)) > MAX_DURATION_NS:
        raise InputError(f"{text.strip()[:40]} seconds is over ten years; bare numbers are seconds")
    return total_ns


def is_date(text: str) -> bool:
    return bool(_DATE.search(text[:60]))


def moment_ns(text: str) -> int:
    """Return a date, or a time counted from zero in seconds or with units."""
    plain = _plain(text)
    if _NUMERIC.fullmatch(plain) and not re.match(r"\d\d?\.\d\d?\.\d{4}", plain):
        total_ns = number(plain, SECOND_NS)
    elif is_date(plain):
        total_ns = _date_ns(plain)
    else:
        total_ns = parse_duration(plain)
    if not 0 <= total_ns < LATEST_NS:
        raise InputError(f"the time {plain[:40]!r} is negative or past the year 2100; numbers are seconds")
    return total_ns


def by_the_hour(read: Callable[[str], int]) -> Callable[[str], int]:
    """Speed up a reader of times that end in `:MM:SS`. A history has few distinct hours, each read once."""
    hour_ns, within_hour = cache(lambda hour: read(hour + ":00:00")), _within_hour().get

    def read_quickly(text: str) -> int:
        if (rest_ns := within_hour(text[-6:])) is None:
            return read(text)
        try:
            return hour_ns(text[:-6]) + rest_ns
        except InputError:
            return read(text)  # which complains of it as it is written

    return read_quickly


@cache
def _within_hour() -> dict[str, int]:
    sixty = [f":{number:02}" for number in range(60)]
    texts = [minute + second for minute in sixty for second in sixty]
    return dict(zip(texts, range(0, HOUR_NS, SECOND_NS), strict=True))


def _plain(text: str) -> str:
    return text.strip().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _date_ns(text: str) -> int:
    plain = text.upper().removesuffix(" UTC")
    try:
        try:
            moment = datetime.fromisoformat(plain)
        except ValueError:
            day, hour, rest = re.findall(_DAY_AND_CLOCK, plain)[0]
            moment = datetime.combine(_day(day), time.fromisoformat(hour.zfill(2) + rest))
        return epoch_ns(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise InputError(
            f"{text[:40]!r} is not a date, or could be day or month first; write it as 2030-05-17T18:00:00, "
            "or give a spreadsheet's column the format yyyy-mm-dd hh:mm:ss"
        ) from None


@memo
def _day(text: str) -> datetime:
    for form in _DAY_FORMS + _DAY_FORMS_IN_WORDS:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    raise ValueError(text)
