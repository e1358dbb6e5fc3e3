"""Array specifications as users write them: `1-100`, `0-90:10`, `1,5,20-30%4`."""

import re
from typing import NamedTuple

from xce.errors import InputError

MAX_TASKS = 1_000_000  # to read; a live cluster has a limit of its own
MAX_INDEX = (1 << 31) - 1

_FORMS = "write it as 1-100, 0-90:10 (a step), 1,5,20-30 (a list), and add %10 to run ten at a time"


class Array(NamedTuple):
    indices: tuple[int, ...]  # ascending, each once
    throttle: int = 0  # most tasks that run at once; 0: any number


def parse_array(text: str) -> Array:
    def refuse(cause: str) -> InputError:
        return InputError(f"the array {text[:40]!r} {cause}")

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
