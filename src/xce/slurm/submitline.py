"""The scheduling options in a job's SubmitLine. Its command, and all else that may be private, is never read.

Slurm keeps the line without its quotes, and without the #SBATCH lines of the script. So an option that is
there was asked for, and one that is not may have been.
"""

import re
from functools import cached_property

from xce.workloads.cells import memo

_SHORT = {
    **{"N": "nodes", "n": "ntasks", "c": "cpus-per-task", "t": "time", "p": "partition", "q": "qos"},
    **{"C": "constraint", "G": "gpus", "d": "dependency", "a": "array", "b": "begin", "H": "hold"},
    **{"L": "licenses", "w": "nodelist", "x": "exclude"},
}
UNMODELLED = ("time-min", "contiguous", "switches", "deadline", "oversubscribe", "prefer")
_OF_SIZE = {
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "mem", "exclusive", "constraint", "licenses"),
    *("gres", "gpus", "gpus-per-node", "gpus-per-task", "nodelist", "exclude", *UNMODELLED),
}
_KEPT = {*_SHORT.values(), *_OF_SIZE, "mem-per-cpu", "mem-per-gpu", "nice"}
_SHORT_FLAGS = "hHIkKlOQsuvVWXZE"
_FLAGS = re.compile(  # long options that take no value, or only after "="
    "contiguous|exclusive|get-user-env|hold|ignore-pbs|immediate|kill-on-bad-exit|label|multi-prog|nice|no-.*"
    "|overcommit|overlap|oversubscribe|parsable|preserve-env|propagate|pty|quiet|reboot|requeue|spread-job"
    "|test-only|unbuffered|use-min-nodes|verbose|wait|x11|exact|bell"
)
_VALUE = re.compile(r"[\w,:.%&|*?+@()\[\]/-]*")


class Options(dict[str, str]):
    """Values by long name. Lines that are alike share them, so do not change any."""

    @cached_property
    def of_size(self) -> frozenset[tuple[str, str]]:
        return frozenset(pair for pair in self.items() if pair[0] in _OF_SIZE)


NO_OPTIONS = Options()


def scheduling_options(line: str) -> Options:
    """Return the options before the command."""
    return _options(line.partition(" --wrap")[0][:4096])


def without_the_rest(line: str) -> str:
    """Return a line that has only the program and its scheduling options."""
    program = re.match(r"\s*(?:\S*/)?(sbatch|srun|salloc)\b", line)
    options = (f"--{name}={value}".rstrip("=") for name, value in scheduling_options(line).items())
    return " ".join([program[1], *options]) if program else ""


@memo
def _options(line: str) -> Options:
    options = Options()
    words = line.split()[:0:-1]
    while words and (word := words.pop()).startswith("-") and word.strip("-"):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            complete = bool(equals or _FLAGS.fullmatch(name))
        else:
            name, value = _SHORT.get(word[1], ""), word[2:]
            complete = bool(value) or word[1] in _SHORT_FLAGS
        if not complete and words and not words[-1].startswith("-"):
            value = words.pop()
        if name in _KEPT and _VALUE.fullmatch(value):
            options[name] = value
    return options or NO_OPTIONS
