"""Which file a command runs: its first word, or the script that an interpreter or a wrapper is handed."""

import os
import re
from collections.abc import Sequence
from typing import Final

_SHELLS: Final = {"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"}
_INTERPRETERS: Final = {
    *_SHELLS,
    *("python", "ipython", "pypy", "perl", "ruby", "Rscript", "julia", "node", "php", "lua", "octave"),
}
_WRAPPERS: Final = {
    *("env", "exec", "source", "nice", "ionice", "nohup", "time", "timeout", "stdbuf", "setsid", "taskset"),
    *("numactl", "mpirun", "mpiexec", "srun", "torchrun"),
    *("uv", "poetry", "pixi", "conda", "mamba", "micromamba", "apptainer", "singularity"),
}


def find_program(word: str, cwd: str = "") -> str | None:
    """Return the file that a shell would run for a command's first word."""
    paths = [word] if os.sep in word else [os.path.join(folder, word) for folder in os.get_exec_path()]
    paths = [os.path.join(cwd, path) for path in paths]
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def start_of(path: str, size: int) -> bytes | None:
    """Return the first bytes of a file, if it is a regular one that can be read."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        return file.read(size)


def is_text(path: str) -> bool:
    return (start := start_of(path, 256)) is not None and b"\0" not in start


def inner_script(command: Sequence[str], cwd: str = "") -> str | None:
    """Return the script of a command like `bash -e job.sh`, `env A=1 ./job.sh` or `uv run fit.py`."""
    for at, word in enumerate(command):
        name = os.path.basename(word)
        if name.rstrip("0123456789.") in _INTERPRETERS:  # of any version
            return _interpreted(name in _SHELLS, command[at + 1 :], cwd)
        if name in _WRAPPERS:
            continue
        if not at:
            return None
        program = find_program(word, cwd)
        may_be_value = command[at - 1].startswith("-")
        if is_text(path := program or os.path.join(cwd, word)):
            if not may_be_value or os.access(path, os.X_OK) or word.endswith((".sh", ".py")):
                return path
        elif program and os.sep not in word and not may_be_value:
            return None
    return None


def _interpreted(is_shell: bool, arguments: Sequence[str], cwd: str) -> str | None:
    previous = ""
    for word in arguments:
        if is_shell and re.fullmatch("-[a-z]*c[a-z]*", previous):
            return _first_of_line(word, cwd)
        if not word.startswith(("-", "+")):
            if not is_shell and previous in ("-c", "-m", "-e"):
                return None
            if is_text(path := os.path.join(cwd, word)):
                return path
            if not previous.startswith(("-", "+")):  # or else it may be that option's value
                return None
        previous = word
    return None


def _first_of_line(line: str, cwd: str) -> str | None:
    import shlex

    try:
        return inner_script(["env", *shlex.split(re.split(r"[;&|<>\n]", line)[0])], cwd)
    except ValueError:
        return None
