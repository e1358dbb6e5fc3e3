"""Job scripts: text files whose leading comments give options of `xce submit`, in `#XCE` or `#SBATCH` lines.

A command's first word is a job script if it is a text file that has scheduler lines, or a script that a shell
could not run by that word (it is not executable, or not on the PATH). A job script is copied when it is
submitted. Any other command is run where it lies; so is a script that is handed to an interpreter, though its
lines count. A scheduler line is honoured or refused, unless it is only text, as in a here-document.
"""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from xce.client.programs import find_program, inner_script, is_text, start_of
from xce.errors import InputError

MAX_SCRIPT_BYTES = 1 << 20
TOO_LONG = "is over the limit of 1 MiB for a job script; call it from a shorter one"

_DIRECTIVE = r"(?i)[ \t]*#XCE(?![\w.]):?(.*)"
_SLURM = r"([ \t]*)#SBATCH(?!\w)(.*\S.*)"
_FOREIGN = r"[ \t]*#((?:PBS|BSUB|MSUB|COBALT|OAR|PJM|HQ|\$|\s?(?i:flux):)(?=[ \t]*-))(.*)"
_HERE_DOCUMENT = r"""(?<!<)<<[-~]?[ \t]*['"\\]?(\w+)"""


class ForeignLine(Struct, frozen=True):
    number: int
    scheduler: str  # the word after `#`
    text: str  # what follows that


class JobScript(Struct, frozen=True):
    name: str
    text: bytes  # to run in place of the command's first word; empty if the command is run as it is
    directives: list[tuple[int, list[str]]]  # each line's number and words
    foreign: list[ForeignLine]
    slurm: list[tuple[int, str | None]]  # each `#SBATCH` line's number and text; None if Slurm passes it over

    @property
    def has_lines(self) -> bool:
        return bool(self.directives or self.foreign or self.slurm)


def read_script(command: Sequence[str], cwd: str = "") -> JobScript | None:
    """Return the job script that a command runs, if it runs one."""
    word = command[0]
    program = find_program(word, cwd)
    if is_text(path := program or os.path.join(cwd, word)):
        text, whole = _read(path)
        script = parse_script(word, text)
        unrunnable = not program and (text.startswith(b"#!") or word.endswith(".sh"))
        if unrunnable or script.has_lines:
            if not whole:
                raise InputError(f"{word} {TOO_LONG}")
            if not text.strip():
                raise InputError(f"{word} is empty; put the job's commands in it")
            return script
    if inner := inner_script(command, cwd):
        return replace(parse_script(inner, _read(inner)[0]), text=b"")
    return None


def parse_script(name: str, text: bytes) -> JobScript:
    # Only the first line can choose the interpreter, so empty ones before it are dropped.
    script = JobScript(name, text.lstrip() if text.lstrip().startswith(b"#!") else text, [], [], [])
    for number, line, first_command in _comments(os.fsdecode(text).split("\n")):
        if match := re.match(_DIRECTIVE, line):
            place = f"{name}, line {number}"
            if first_command:
                raise InputError(
                    f"{place}: #XCE lines belong before the first command, which is on line {first_command}; "
                    "move this one up, or turn it off as ##XCE"
                )
            script.directives.append((number, _words(match[1], place)))
        elif match := re.match(_SLURM, line):
            script.slurm.append((number, None if first_command or match[1] else match[2]))
        elif match := re.match(_FOREIGN, line):
            script.foreign.append(ForeignLine(number, match[1], match[2].rstrip()))
    return script


def _read(path: str) -> tuple[bytes, bool]:
    """Return a script as it would have been saved here, and whether that is all of it."""
    saved = start_of(path, MAX_SCRIPT_BYTES + 1) or b""
    text = saved.removeprefix(BOM_UTF8)
    if b"\r" in text.partition(b"\n")[0]:
        text = b"\n".join([*text.splitlines(), b""])
    return text, len(saved) <= MAX_SCRIPT_BYTES


def _comments(lines: list[str]) -> Iterator[tuple[int, str, int]]:
    """Yield each comment's number and text, and the number of the first command above it, or 0.

    Here-documents and triple-quoted strings hold no comments: a script may write other scripts.
    """
    last_seen = {line.strip(): number for number, line in enumerate(lines, 1)}
    first_command, delimiter, quotes = 0, "", ""
    for number, line in enumerate(lines, 1):
        code = line.strip()
        if delimiter:
            delimiter = "" if code == delimiter else delimiter
        elif quotes:
            quotes = "" if code.count(quotes) % 2 else quotes
        elif code.startswith("#"):
            yield number, line, first_command
        elif code:
            first_command = first_command or number
            if (opened := re.search(_HERE_DOCUMENT, code)) and last_seen.get(opened[1], 0) > number:
                delimiter = opened[1]
            else:
                quotes = next((each for each in ('"""', "'''") if code.count(each) % 2), "")


def _words(line: str, place: str) -> list[str]:
    """Split as a shell does, where only a word that starts with `#` begins a comment."""
    import shlex

    code = re.match(r"""(?:"[^"]*"|'[^']*'|[^#]|(?<=\S)#)*+""", line)
    assert code is not None
    try:
        return shlex.split(code[0])
    except ValueError:
        raise InputError(f"{place}: a quotation mark is not closed, or a backslash ends the line") from None
