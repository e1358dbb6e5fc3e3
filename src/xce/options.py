"""The options that make a job's request: one table for the command line, scripts, CSV and alternative events.

Each of those reads an option by its kind, in its own notation. A `range` is the kind of a whole number.
"""

import re
from typing import Any, Final, Literal, NamedTuple

from msgspec import Struct

from xce.core.model.specs import MAX_GPUS, MAX_PRIORITY, MAX_SLOTS, JobRequest
from xce.errors import InputError

MAX_TASKS = 1_000_000  # to read; a live cluster has a limit of its own
MAX_INDEX = (1 << 31) - 1

_FORMS = "write it as 1-100, 0-90:10 (a step), 1,5,20-30 (a list), and add %10 to run ten at a time"


class Option(Struct, frozen=True):
    name: str  # also that of `Client.submit`'s keyword
    field: str  # a keyword of `make_request`
    kind: range | Literal["name", "text", "size", "duration", "time", "flag"]
    help: str
    short: str = ""


OPTIONS: Final = (
    Option("slots", "slots", range(1, MAX_SLOTS + 1), "Slots (CPUs); 1 if not given.", "-n"),
    Option("queue", "queue", "name", "The queue to wait in; with a,b, the first to have room.", "-q"),
    Option("resreq", "resreq", "text", "Other needs, such as 'select[ib] span[hosts=2]'.", "-R"),
    Option("mem", "mem_mib", "size", "Memory on each host, such as 4G."),
    Option("gpus", "gpus", "text", "GPUs on each host: 2, a100:2 for a model, or 0.5 for part of one."),
    Option("gpu_mem", "gpu_mem_mib", "size", "Memory on each GPU; alone, that much of a shared GPU."),
    Option("exclusive", "exclusive", "flag", "Have its hosts to itself, with all that they hold."),
    Option("time", "limit_ns", "duration", "End it after this long, such as 90m.", "-t"),
    Option("project", "project", "name", "The project that it counts against."),
    Option("qos", "qos", "name", "Its quality of service."),
    Option("priority", "priority", range(-MAX_PRIORITY, MAX_PRIORITY + 1), "Higher goes first in its queue."),
    Option("begin", "begin_ns", "time", "Start no sooner than this: 18:00, +2h or a date."),
    Option("hold", "held", "flag", "Keep it pending until `xce release`."),
    Option("rerunnable", "rerunnable", "flag", "Run it again if its host is lost."),
)


def make_request(
    *,
    resreq: str = "",
    mem_mib: int = 0,
    gpus: float | str = 0,
    gpu_mem_mib: int = 0,
    exclusive: bool = False,
    **fields: Any,
) -> JobRequest:
    """Make a request, whose requirement also asks for this memory and these GPUs on each host."""
    model, count = parse_gpus(str(gpus)) if gpus else ("", "")
    if exclusive:
        shared_span = r"(?i)(\bspan\s*\[(?![^]]*exclusive)[^]]*)"
        resreq = re.sub(shared_span, r"\1, exclusive", resreq, count=1)
        resreq += "" if re.search(r"(?i)\bspan\s*\[", resreq) else " span[exclusive]"
    for section, parts in (
        ("rusage", [f"mem={mem_mib}M"] * (mem_mib > 0) + [f"gpus={count}"] * (count != "")),
        ("gpu", [f'model="{model}"'] * (model != "") + [f"mem={gpu_mem_mib}M"] * (gpu_mem_mib > 0)),
    ):
        resreq += f" {section}[{', '.join(parts)}]" if parts else ""
    return JobRequest(resreq=resreq.lstrip(), **fields)


def parse_gpus(text: str) -> tuple[str, str]:
    """Read `2`, `0.5`, `a100:2` or `a100`. Return the model and the count as text, each empty for none."""
    model, colon, count = (part.strip() for part in text.rpartition(":"))
    if not colon and re.search("[A-Za-z].*[0-9]", count):  # unlike a word such as "two"
        model, count = count, "1"
    number = float(count) if re.fullmatch(r"\+?(?=\.?[0-9])[0-9]{0,9}(?:\.[0-9]{0,3}0*)?", count) else -1
    is_count = 0 <= number < 1 or number in range(MAX_GPUS + 1)
    if not (is_count and re.fullmatch(r"(?:\w[\w .+-]{0,99})?", model)):
        raise InputError(
            f"{text[:40]!r} is not a number of GPUs; write 2 (at most {MAX_GPUS:,}), a100:2 for a model, "
            "or from 0.001 to 0.999 for part of one"
        )
    return (model, f"{number:g}") if number else ("", "")


class Array(NamedTuple):
    indices: tuple[int, ...]  # ascending, each once
    throttle: int = 0  # most tasks that run at once; 0: any number


def parse_array(text: str) -> Array:
    """Read `1-100`, `0-90:10` or `1,5,20-30%4`."""

    def refuse(cause: str) -> InputError:
        return InputError(f"the array {text[:40]!r} {cause}", about="array")

    ranges, percent, throttle = text.strip().strip("[]").partition("%")
    if percent and not re.fullmatch(r" *0*[1-9][0-9]{0,8} *", throttle):
        raise refuse(f"needs a positive number after %; {_FORMS}")
    indices: set[int] = set()
    named = 0
    for part in ranges.split(","):
        match = re.fullmatch(r" *([0-9]{1,18}) *(?:- *([0-9]{1,18}) *(?:: *([0-9]{1,18}) *)?)?", part)
        if not match:
            raise refuse(f"cannot be read at {part[:20]!r}; {_FORMS}")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise refuse(f"has no tasks in {part!r}; a range goes upwards, in steps of at least 1")
        if last > MAX_INDEX:
            raise refuse(f"has an index over the limit of {MAX_INDEX:,}")
        tasks = range(first, last + 1, step)
        named += len(tasks)
        if named > MAX_TASKS:
            raise refuse(f"has more than the limit of {MAX_TASKS:,} tasks; submit several arrays")
        indices.update(tasks)
    return Array(tuple(sorted(indices)), int(throttle or 0))
