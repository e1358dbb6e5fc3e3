"""Starting a job's first process.

Nothing that a job names is touched with the worker's rights: the directory, the output file and the
program are all reached as the job's owner. A job that needs no change of user or cgroup is spawned,
which does not copy the worker. Any other is forked, and takes the same steps in the child.
"""

import errno
import os
import pwd
import resource
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from msgspec import Struct

from xce.worker.cgroups import JobCgroup

CANNOT_START = 126
NOT_FOUND = 127
_MAX_COMPLAINT_BYTES = 2000  # well within what a pipe holds, so writing it never blocks
_OWN_FILES = (b"/dev/std", b"/dev/fd/", b"/proc/")  # what these name depends on who opens them
_CHANGED_SIGNALS = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGPIPE,
    signal.SIGTERM,
    signal.SIGCHLD,
    signal.SIGXFSZ,
)

T = TypeVar("T")


class Command(Struct, frozen=True, gc=False):
    user: str
    argv: Sequence[bytes]
    env: Mapping[bytes, bytes]
    cwd: bytes
    output: bytes  # takes both standard output and standard error
    append: bool = False
    umask: int = 0o077


class LaunchError(Exception):
    def __init__(self, message: str, exit_code: int = CANNOT_START) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Launcher:
    """Starts commands in sessions of their own. The process's standard input becomes theirs."""

    def __init__(self) -> None:
        self.own_user = login_name()
        self.is_root = os.geteuid() == 0

    def start(self, command: Command, cgroup: JobCgroup | None = None) -> tuple[int, int | None]:
        """Return the pid and, if failure is still possible, a pipe for `read_complaint` once it has ended."""
        if command.user != self.own_user:
            return _fork(command, self._account(command.user), cgroup)
        if cgroup is not None or command.output.startswith(_OWN_FILES):
            return _fork(command, None, cgroup)
        umask = os.umask(command.umask)
        try:
            return _execute(command, _spawn), None
        finally:
            os.umask(umask)
            os.chdir("/")

    def _account(self, user: str) -> pwd.struct_passwd:
        if not self.is_root:
            raise LaunchError(f"this worker is not root, so it runs only the jobs of {self.own_user}")
        try:
            return pwd.getpwnam(user)
        except KeyError:
            raise LaunchError(f"the host has no user {user}; add the account there") from None


def login_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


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
        program, list(argv), env, file_actions=redirections, setsid=True, setsigdef=_CHANGED_SIGNALS
    )


def _replace_self(program: bytes, argv: Sequence[bytes], env: Mapping[bytes, bytes], output: int) -> NoReturn:
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.execve(program, list(argv), env)


def _fork(command: Command, owner: pwd.struct_passwd | None, cgroup: JobCgroup | None) -> tuple[int, int]:
    reading, writing = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    # Until the child drops the worker's handlers, a signal to it would be taken for one to the worker.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CHANGED_SIGNALS)
    try:
        pid = os.fork()
        if pid == 0:
            _become_job(command, owner, cgroup, writing)
    except OSError:
        os.close(reading)
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(writing)
    return pid, reading


def _become_job(
    command: Command, owner: pwd.struct_passwd | None, cgroup: JobCgroup | None, complaints: int
) -> NoReturn:
    exit_code = CANNOT_START
    try:
        os.setsid()
        for number in _CHANGED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if cgroup is not None:
            cgroup.enter()
        if owner is not None:
            os.initgroups(owner.pw_name, owner.pw_gid)
            os.setgid(owner.pw_gid)
            os.setuid(owner.pw_uid)
        os.dup2(0, 1)  # no name for the output may reach the worker's own files
        os.dup2(0, 2)
        os.closerange(3, complaints)
        os.closerange(complaints + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        os.umask(command.umask)
        _execute(command, _replace_self)
    except Exception as error:
        exit_code = error.exit_code if isinstance(error, LaunchError) else CANNOT_START
        os.write(complaints, str(error).encode(errors="replace")[:_MAX_COMPLAINT_BYTES])
    finally:
        os._exit(exit_code)
