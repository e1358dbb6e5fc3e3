"""Lines that a job script has for other schedulers. None is read, so none may ask for more than the job gets.

A script may serve several schedulers: a foreign line does no harm if XCE's own option for it is given too.
"""

import re
from collections.abc import Collection, Sequence
from typing import Final

from xce.client.scripts import ForeignLine
from xce.errors import InputError

_MOST_SHOWN: Final = 12
_REMEDY: Final = "Add the #XCE lines. To do without the rest, remove them or add `#XCE --ignore-foreign`."
# By `xce submit`'s name for an option: how to write it, and what PBS and LSF call it.
_COUNTERPARTS: Final = {
    "slots": ("--slots 4", "ncpus ppn procs", "-n"),
    "time": ("--time 90m", "walltime", "-W"),
    "mem": ("--mem 4G", "mem pmem", "-M"),
    "gpus": ("--gpus 1", "ngpus gpus", "-gpu"),
    "resreq": ("--resreq 'span[hosts=2]'", "nodes select", "-R"),
    "name": ("--name NAME", "-N", "-J"),
    "queue": ("--queue QUEUE", "-q", "-q"),
    "project": ("--project NAME", "-A -P", "-P"),
    "exclusive": ("--exclusive", "", "-x"),
    "output": ("--output FILE", "-o", "-o -oo"),
    "error": ("--error FILE", "-e", "-e -eo"),
    "chdir": ("--chdir FOLDER", "-d", "-cwd"),
    "signal": ("--signal USR1@5m", "", "-wa -wt"),
    "array": ("--array 1-100", "-J -t", "-J[]"),
    "after": ("--after ID", "depend", "-w"),
    "begin": ("--begin 18:00", "-a", "-b"),
    "hold": ("--hold", "-h", "-H"),
    "rerunnable": ("--rerunnable", "", "-r"),
}
_OPTIONS: Final = {
    (scheduler, word): option
    for option, (_, *columns) in _COUNTERPARTS.items()
    for scheduler, words in zip(("PBS", "BSUB"), columns, strict=True)
    for word in words.split()
}


def check_covered(
    script: str, lines: Sequence[ForeignLine], given: Collection[str], remedy: str = ""
) -> None:
    """Raise an `InputError` that says what to write, unless the `given` options stand in for every line.

    `remedy` takes the place of the advice, which is for `xce submit`.
    """
    problems = []
    for line in lines:
        options = [_OPTIONS.get((line.scheduler, word), "") for word in _requests(line)]
        if missing := [option for option in dict.fromkeys(options) if option not in given]:
            examples = " ".join(_COUNTERPARTS[option][0] for option in missing if option)
            advice = f"write it like `#XCE {examples}`" if examples else "XCE knows no option for it"
            shown = f"  line {line.number}: #{line.scheduler}{line.text[:60]}"
            problems.append(shown if remedy else f"{shown}: {advice}")
    if problems:
        if len(problems) > _MOST_SHOWN:
            problems[_MOST_SHOWN:] = [f"  and {len(problems) - _MOST_SHOWN} more"]
        heading = f"{script} has lines for another scheduler, and would run without what they ask:"
        raise InputError("\n".join([heading, *problems, remedy or _REMEDY]))


def _requests(line: ForeignLine) -> list[str]:
    """Return the names of what a line asks for. One host is what a job gets anyway."""
    text = re.sub(r"""\s#.*|"[^"\[]*"|'[^'\[]*'""", " ", line.text)
    if line.scheduler == "PBS":
        text = re.sub(r"\b(?:nodes|select)=1\b", "", text)
        return re.findall(r"(?<!\S)-[^lW\s]|\w+(?==)", text)
    return re.findall(r"(?<!\S)-\w+(?:\[\])?", re.sub(r"-J +\S*\[", "-J[] ", text)) or [""]
