"""Starting a job's first process.

Nothing that a job names is touched with the worker's rights: the directory, the output file and the
program are all reached as the job's owner. A job that needs no change of user or cgroup is spawned,
which does not copy the worker. Any other is forked, and takes the same steps in the child.
"""

import errno
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from msgspec import Struct

from xce.worker import accounts
from xce.worker.cgroups import JobCgroup

CANNOT_START = 126
NOT_FOUND = 127
_MAX_COMPLAINT_BYTES = 2000  # well within what a pipe holds, so writing it never blocks
_OWN_FILES = (b"/dev/std", b"/dev/fd/", b"/proc/")  # what these name depends on who opens them

T = TypeVar("T")


class Command(Struct, frozen=True, gc=False):
    user: str
    argv: Sequence[bytes]
    env: Mapping[bytes, bytes]
    cwd: bytes
    output: bytes  # takes both standard output and standard error
    append: bool = False
    umask: int = 0o077
    script: bytes = b""  # run this text; argv[0] is then only its name


class LaunchError(Exception):
    def __init__(self, message: str, exit_code: int = CANNOT_START) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def launch(command: Command, own_user: str, cgroup: JobCgroup | None) -> tuple[int, int | None]:
    """Start a command in a session of its own, with this process's standard input.

    Returns its pid and, if it may yet fail to start, a pipe for `read_complaint` once it has ended.
    """
    if command.user != own_user or cgroup is not None or command.output.startswith(_OWN_FILES):
        return _fork(command, cgroup)
    umask = os.umask(command.umask)
    try:
        return _execute(command, _spawn), None
    finally:
        os.umask(umask)
        os.chdir("/")


def exit_code_of(error: Exception) -> int:
    return error.exit_code if isinstance(error, LaunchError) else CANNOT_START


def read_complaint(pipe: int) -> str:
    """Return why a forked command never started, or nothing if it did."""
    with open(pipe, "rb", buffering=0) as file:
        return (file.read(_MAX_COMPLAINT_BYTES) or b"").decode(errors="replace")


def _execute(command: Command, run: Callable[[bytes, Sequence[bytes], Mapping[bytes, bytes], int], T]) -> T:
    try:
        os.chdir(command.cwd)
    except (OSError, ValueError) as error:
        raise LaunchError(_failure("enter", command.cwd, error)) from None
    output = _open_output(command)
    name = command.argv[0]
    try:
        program = name if b"/" in name else _search(name, command.env)
        try:
            return run(program, command.argv, command.env, output)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return run(b"/bin/sh", [b"sh", program, *command.argv[1:]], command.env, output)  # as shells do
    except (OSError, ValueError) as error:
        message = _failure("run", name, error)
        with suppress(OSError):
            os.write(output, f"xce: {message}\n".encode())
        exit_code = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_START
        raise LaunchError(message, exit_code) from None
    finally:
        os.close(output)


def _open_output(command: Command) -> int:
    # Without O_NONBLOCK, a named pipe that nobody reads would hang the worker.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    flags |= 0 if command.append else os.O_TRUNC
    try:
        try:
            output = os.open(command.output, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(command.output), exist_ok=True)
            output = os.open(command.output, flags, 0o666)
    except (OSError, ValueError) as error:
        raise LaunchError(_failure("write", command.output, error)) from None
    os.set_blocking(output, True)
    return output


def _search(name: bytes, env: Mapping[bytes, bytes]) -> bytes:
    program = shutil.which(os.fsdecode(name), path=os.fsdecode(env.get(b"PATH", os.defpath)))
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "command not found")
    return os.fsencode(program)


def _failure(verb: str, path: bytes, error: Exception) -> str:
    cause = error.strerror if isinstance(error, OSError) else error
    return f"cannot {verb} {path[:500].decode(errors='replace')}: {cause}"


def _spawn(program: bytes, argv: Sequence[bytes], env: Mapping[bytes, bytes], output: int) -> int:
    redirections = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
    return os.posix_spawn(
        program, list(argv), env, file_actions=redirections, setsid=True, setsigdef=accounts.CHANGED_SIGNALS
    )


def _replace_self(program: bytes, argv: Sequence[bytes], env: Mapping[bytes, bytes], output: int) -> NoReturn:
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.execve(program, list(argv), env)


def _fork(command: Command, cgroup: JobCgroup | None) -> tuple[int, int]:
    reading, writing = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)

    def become_the_job() -> int:
        try:
            if cgroup is not None:
                cgroup.enter()
            accounts.become(command.user)
            os.umask(command.umask)
            _execute(command, _replace_self)
        except (LaunchError, OSError) as error:
            os.write(writing, str(error).encode(errors="replace")[:_MAX_COMPLAINT_BYTES])
            return exit_code_of(error)

    try:
        return accounts.fork(become_the_job, keep=writing), reading
    except OSError:
        os.close(reading)
        raise
    finally:
        os.close(writing)
