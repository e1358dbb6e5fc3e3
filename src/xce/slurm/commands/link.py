"""Putting the stand-ins in a folder. Each is a short script that names this Python, and says what it is."""

import os
import re
import shlex
import sys
from collections.abc import Mapping

import xce
from xce.client.programs import find_program, start_of
from xce.errors import XceError
from xce.slurm.commands import COMMANDS

_MARK = "# A stand-in for Slurm's command, written by `xce slurm link`."
# Bash reads the file in BASH_ENV after a login's profile, which may have set PATH afresh.
_AFTER_PROFILE = ".xce-after-profile"
_RESTORE = """PATH=${BASH_SOURCE%/*}:$PATH BASH_ENV=$XCE_BASH_ENV
unset XCE_BASH_ENV
if [ -n "$BASH_ENV" ]; then . "$BASH_ENV"; else unset BASH_ENV; fi
"""
_LONGEST_SHEBANG = 127


def link(folder: str | os.PathLike[str]) -> None:
    """Write every stand-in, or none if that would replace another program."""
    paths = {name: os.path.join(folder, name) for name in COMMANDS}
    for name, path in paths.items():
        if os.path.lexists(path) and not is_stand_in(path):
            problem = f"{folder} has a {name} that is not XCE's"
            raise XceError(f"{problem}, so nothing was written; use another folder")
    os.makedirs(folder, exist_ok=True)
    _write(os.path.join(folder, _AFTER_PROFILE), _RESTORE, 0o666)
    for name, path in paths.items():
        code = f"from xce.cli.launch import stand_in\n\nstand_in({name!r})"
        _write(path, f"{_shebang()}\n{_MARK}\n{code}\n", 0o777)


def for_login_shell(script: bytes, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which a script of `#!/bin/bash -l` keeps the stand-ins on its PATH."""
    if not re.match(rb"#!.*\bbash[ \t].*(?<!\S)(-[a-zA-Z]*l|--login)", script):
        return {}
    srun = find_program("srun") or ""
    path = os.path.abspath(os.path.join(os.path.dirname(srun), _AFTER_PROFILE))
    if not (is_stand_in(srun) and os.path.exists(path)) or env.get("BASH_ENV") == path:
        return {}
    return {"BASH_ENV": path, "XCE_BASH_ENV": env.get("BASH_ENV", "")}


def _write(path: str, text: str, mode: int) -> None:
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(os.fsencode(text))
    os.replace(draft, path)  # jobs may be running it


def is_stand_in(path: str) -> bool:
    return _MARK.encode() in (start_of(path, 8192) or b"")


def _shebang() -> str:
    """Job scripts set PYTHONPATH and PYTHONHOME for other Pythons, so they count only if XCE needs them."""
    home = os.path.dirname(os.path.dirname(xce.__file__))
    extra = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    flags = "-P" if home in extra or os.environ.get("PYTHONHOME") else "-PE"
    line = f"#!{sys.executable} {flags}"
    if len(os.fsencode(line)) <= _LONGEST_SHEBANG and len(line.split()) == 2:
        return line
    return f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} {flags} \"$0\" \"$@\"\n' '''"
