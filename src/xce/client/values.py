"""Turns the arguments that callers give, as text or as Python values, into what the protocol carries."""

import os
import re
import resource
import time
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta

from xce.errors import InputError
from xce.text.times import epoch_ns, parse_time
from xce.text.units import DAY_NS, MAX_DURATION_NS, MINUTE_NS, SECOND_NS, parse_duration
from xce.wire.messages import Launch

Path = str | os.PathLike[str]
Duration = str | float | timedelta  # "90m", or seconds
Moment = str | float | datetime | timedelta  # "18:00", "+2h", or seconds since the epoch
JobId = int | str  # 13, or "13_1" for task 1 of array 13
Size = str | int  # "4G", or MiB

# People raise these for their programs. The rest are how a login machine protects itself: such a cap would
# kill a long or large job, so only its absence is passed on.
_OWN_LIMITS = ("stack", "nofile", "core")
_CAPS = ("as", "cpu", "data", "fsize", "memlock", "nproc")
_NO_LIMIT = -1


def parse_id(text: str) -> tuple[int, int | None]:
    """Return a job's id and None, or an array's id and a task's index."""
    match = re.fullmatch(r"([0-9]{1,18})(?:_([0-9]{1,18}))?", text.strip())
    if not match:
        raise InputError(f"{text[:40]!r} is not a job id, such as 13, or 13_1 for task 1 of array 13")
    return int(match[1]), int(match[2]) if match[2] else None


def parse_signal(name: str | int) -> int:
    """Read `USR1`, `sigusr1` or `10`."""
    import signal  # slow to import, and few commands need it

    word = str(name).strip().upper().removeprefix("SIG") if isinstance(name, str) else f"{name:d}"
    number = int(word) if re.fullmatch("[0-9]{1,3}", word) else signal.Signals.__members__.get(f"SIG{word}")
    if number is None or number not in signal.valid_signals():
        raise InputError(f"{str(name)[:40]!r} is not a signal, such as USR1; `kill -l` lists them")
    return int(number)


def parse_warning(text: str) -> tuple[int, int]:
    """Read `USR1@5m`, and return the signal and how long before the end it comes."""
    import signal

    name, at, lead = text.partition("@")
    number, lead_ns = parse_signal(name), parse_duration(lead) if at else MINUTE_NS
    if number in (signal.SIGKILL, signal.SIGSTOP) or not lead_ns:
        raise InputError(f"{text[:40]!r} gives a job no chance to act; write it like USR1@5m")
    return number, lead_ns


def duration_ns(duration: Duration) -> int:
    if isinstance(duration, str):
        return parse_duration(duration)
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 <= seconds * SECOND_NS <= MAX_DURATION_NS:
        raise InputError(f"{duration} is not a duration from zero to ten years")
    return round(seconds * SECOND_NS)


def begin_and_delay_ns(moment: Moment | None) -> tuple[int, int]:
    """Return a moment and 0 or, for one that is counted from now, 0 and a delay for the cluster's clock."""
    if moment is None:
        return 0, 0
    if isinstance(moment, timedelta):
        return 0, duration_ns(moment)
    if isinstance(moment, datetime):
        return epoch_ns(moment), 0
    text = moment if isinstance(moment, str) else f"{moment:f}"
    if parse_time(text, 0) != parse_time(text, 1):  # it moves with the present
        return 0, parse_time(text, 0)
    return parse_time(text, time.time_ns()), 0


def past_ns(moment: Moment | None) -> int:
    """Return the moment meant by `7d` (ago), `today`, `18:00` (the last one) or a date; for None, 0."""
    if moment is None:
        return 0
    if isinstance(moment, datetime):
        return max(1, epoch_ns(moment))
    now_ns = time.time_ns()
    if isinstance(moment, timedelta):
        return now_ns - duration_ns(moment)
    text = moment.strip().lower() if isinstance(moment, str) else f"{moment:f}"
    if text in ("today", "yesterday"):
        text = str(date.today() - timedelta(days=text == "yesterday"))
    try:
        if ago := re.fullmatch(r"(?:now *)?-? *([\d.]+ *[a-z][\w. ]*?)(?: ago)?", text):
            return now_ns - duration_ns(ago[1])
        is_clock = re.fullmatch(r"[\d:]+:\d+", text)
        text += "-01" * bool(re.fullmatch(r"\d{4}-\d\d", text))
        return max(1, parse_time(text, now_ns - DAY_NS if is_clock else now_ns))
    except InputError:
        raise InputError(
            f"{str(moment)[:40]!r} is not a time; write it as 7d (ago), today, 08:00 or 2030-05-17T18:00"
        ) from None


def make_launch(
    command: Sequence[Path], script: bytes, cwd: Path | None, env: Mapping[str, str] | None
) -> Launch:
    """Describe a process that starts as a child of this one would, unless `cwd` or `env` say otherwise."""
    if isinstance(command, str) or not command:
        raise InputError('a command is a list of words, such as ["sh", "-c", "make all > log"]')
    try:
        directory = os.getcwdb() if cwd is None else os.fsencode(os.path.abspath(cwd))
    except FileNotFoundError:
        raise InputError("the working directory has been deleted; change to one that exists") from None
    variables = os.environb if env is None else {os.fsencode(name): os.fsencode(env[name]) for name in env}
    if env is not None and any(b"=" in name or b"\0" in name + value for name, value in variables.items()):
        raise InputError("an environment variable holds a NUL character, or its name holds `=`")
    umask = os.umask(0o077)
    os.umask(umask)
    environment = b"\0".join(map(b"=".join, variables.items()))
    argv = tuple(map(os.fsencode, command))
    return Launch(argv, directory, environment, script, umask=umask, limits=_soft_limits())


def _soft_limits() -> dict[str, int]:
    own = {name: soft_limit(name) for name in _OWN_LIMITS}
    return own | {name: _NO_LIMIT for name in _CAPS if soft_limit(name) == _NO_LIMIT}


def soft_limit(name: str) -> int:
    limit = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[0]
    return _NO_LIMIT if limit == resource.RLIM_INFINITY else limit
