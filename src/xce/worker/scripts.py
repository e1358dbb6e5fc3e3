"""Job scripts as files, for as long as their job runs.

Each has a temporary folder to itself, since an interpreter may import what lies beside its script, and
only its owner can read it. Its interpreter is run directly, so the folder may be mounted `noexec`.
"""

import os
import pwd
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from xce.worker.launch import Command


def with_script_file(command: Command, tags: range) -> tuple[Command, str]:
    """Write a command's script. Return the command that runs it, and the folder to remove afterwards."""
    folder = tempfile.mkdtemp(prefix=_prefix(tags))
    name = os.path.basename(command.argv[0]).replace(b"\0", b"").lstrip(b".")[-200:] or b"script"
    path = os.path.join(os.fsencode(folder), name)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o500), "wb") as file:
            file.write(command.script)
        with suppress(KeyError, PermissionError):  # the job will fail to start, and say why
            os.chown(path, pwd.getpwnam(command.user).pw_uid, -1)
        os.chmod(folder, 0o711)
    except OSError:
        remove_script(folder)
        raise
    first_line = command.script.partition(b"\n")[0]
    interpreter = first_line[2:].strip().split(maxsplit=1) if first_line.startswith(b"#!") else []
    return replace(command, argv=[*(interpreter or [b"/bin/sh"]), path, *command.argv[1:]]), folder


def remove_script(folder: str | Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def remove_leftover_scripts(tags: range) -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix(tags)}*"):
        if folder.lstat().st_uid == os.geteuid():
            remove_script(folder)


def _prefix(tags: range) -> str:
    return f"xce-script-{tags.start:x}-"
