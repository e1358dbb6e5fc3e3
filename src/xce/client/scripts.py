"""Job scripts: text files whose leading comments give options of `xce submit`, in `#XCE` lines.

A command's first word is a job script if it is a text file that has such lines, or a script that a
shell could not run by that word (it is not executable, or not on the PATH). A job script is copied when it is
submitted. Any other command, an ordinary executable script included, is run where it lies.
"""

import os
import re
import shlex
from typing import NamedTuple

from xce.errors import InputError

MAX_SCRIPT_BYTES = 1 << 20

_DIRECTIVE = rb"(?im)^[ \t]*#XCE(?![\w.]):?(.*)$"
_FOREIGN = rb"(?m)^#(SBATCH|BSUB|PBS)\b"
_FIRST_COMMAND = rb"(?m)^[ \t]*[^#\s]"


class JobScript(NamedTuple):
    text: bytes
    directives: list[tuple[int, list[str]]]  # each line's number and words
    warnings: list[str]


def find_program(word: str) -> str | None:
    """Return the file that a shell would run for a command's first word."""
    paths = [word] if os.sep in word else [os.path.join(folder, word) for folder in os.get_exec_path()]
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def read_script(word: str) -> JobScript | None:
    """Return the job script that a command's first word names, if it names one."""
    program = find_program(word)
    path = program or word
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        if b"\0" in file.peek()[:256]:  # a binary
            return None
        saved = file.read(MAX_SCRIPT_BYTES + 1)
    text = saved.removeprefix(b"\xef\xbb\xbf")
    if b"\r" in text.partition(b"\n")[0]:
        text = b"\n".join([*text.splitlines(), b""])
    unrunnable = not program and (text.startswith(b"#!") or word.endswith(".sh"))
    if not (unrunnable or re.search(_DIRECTIVE, text) or re.search(_FOREIGN, text)):
        return None
    if len(saved) > MAX_SCRIPT_BYTES:
        raise InputError(f"{word} is over the limit of 1 MiB for a job script; call it from a shorter one")
    if not text.strip():
        raise InputError(f"{word} is empty; put the job's commands in it")
    return _parse(text, word)


def _parse(text: bytes, name: str) -> JobScript:
    first_command = re.search(_FIRST_COMMAND, text)
    header_end = first_command.start() if first_command else len(text)
    # Only the first line can choose the interpreter, so empty ones before it are dropped.
    script = JobScript(text.lstrip() if text.lstrip().startswith(b"#!") else text, [], [])
    for number, line in enumerate(text[:header_end].split(b"\n"), 1):
        if match := re.match(_DIRECTIVE, line):
            script.directives.append((number, _words(os.fsdecode(match[1]), f"{name}, line {number}")))
    if late := re.compile(_DIRECTIVE).search(text, header_end):
        number = text.count(b"\n", 0, late.start()) + 1
        script.warnings.append(f"{name}, line {number}: #XCE lines after the first command are not read")
    if not script.directives and (foreign := re.search(_FOREIGN, text)):
        script.warnings.append(f"{name}: its #{foreign[1].decode()} lines are not read; write them as #XCE")
    return script


def _words(line: str, place: str) -> list[str]:
    """Split as a shell does, where only a word that starts with `#` begins a comment."""
    code = re.match(r"""(?:"[^"]*"|'[^']*'|[^#]|(?<=\S)#)*+""", line)
    assert code is not None
    try:
        return shlex.split(code[0])
    except ValueError:
        raise InputError(
            f"{place}: a quotation mark is not closed, or the line ends in a backslash"
        ) from None
