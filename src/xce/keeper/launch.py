"""Starting a command in a forked child, which takes every step by itself and says which one failed.

Nothing that a job names is touched with the keeper's rights, or in its process: the directory and the
program are reached by the child, as the job's owner. So a file system that hangs holds up that child alone.
"""

import errno
import fcntl
import os
import resource
import shutil
import tempfile
import termios
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Final, NoReturn

from msgspec import Struct

from xce.keeper import accounts, processes
from xce.keeper.cgroups import JobCgroup
from xce.keeper.scripts import interpreter_of, write_script
from xce.slurm import variables

DEVNULL: Final = os.fsencode(os.devnull)
OWN_PID: Final = variables.OWN_PID.encode()
CANNOT_START: Final = 126
NOT_FOUND: Final = 127
LIMITS: Final = {name[7:].lower(): kind for name, kind in vars(resource).items() if name[:7] == "RLIMIT_"}
_MAX_COMPLAINT_BYTES: Final = 2000  # well within what a pipe holds, so writing it never blocks


class Command(Struct, frozen=True, gc=False):
    user: str
    argv: Sequence[bytes]
    env: Mapping[bytes, bytes]
    cwd: bytes
    output: bytes  # takes standard error too, unless that has a file of its own
    append: bool = False
    umask: int = 0o077
    script: bytes = b""  # run this text; argv[0] is then only its name
    limits: Mapping[str, int] = {}  # soft ones
    error: bytes = b""
    shared_files: Collection[bytes] = ()  # other jobs write there too, so they are only added to
    input: bytes = b""  # a file


class LaunchError(Exception):
    """The message may name the owner's files, and `public` says the same without them."""

    def __init__(self, message: str, public: str = "", exit_code: int = CANNOT_START) -> None:
        super().__init__(message)
        self.public = public or message
        self.exit_code = exit_code


class Child(Struct, eq=False):
    """A process on its way, in a session of its own."""

    command: Command
    tag: int
    cgroup: JobCgroup | None = None
    streams: tuple[int, ...] = ()  # its standard ones, from the input on; the rest are /dev/null
    is_task: bool = False  # of a step: its client is told why it did not begin
    must_fork: bool = False  # for a terminal, or to have its pid at once
    script_path: bytes = b""
    pid: int = 0
    complaints: int | None = None  # for `read_complaint`
    error: LaunchError | None = None


def make_pipe() -> tuple[int, int]:
    with trying_to("make", "a pipe"):
        reading, writing = os.pipe()
    os.fchmod(writing, 0o666)  # so that a job's owner can open it again, as /dev/stderr
    return reading, writing


def fork(child: Child) -> None:
    """Start a child, and fill in its pid and its pipe for complaints. Raises `LaunchError`."""

    def become_the_command() -> int:
        try:
            _prepare(child)
            _execute(child)
        except LaunchError as error:
            os.write(writing, f"{error.public}\0{error}".encode(errors="replace")[:_MAX_COMPLAINT_BYTES])
            return error.exit_code

    with trying_to("start", "a process"):
        reading, writing = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        try:
            child.pid, child.complaints = accounts.fork(become_the_command, writing, *child.streams), reading
        finally:
            for end in (writing,) if child.pid else (reading, writing):
                os.close(end)


def read_complaint(child: Child) -> None:
    """Once a child has begun its command or failed to, fill in its error."""
    if child.complaints is not None:
        with open(child.complaints, "rb", buffering=0) as file:
            text = (file.read(_MAX_COMPLAINT_BYTES) or b"").decode(errors="replace")
        public, _, message = text.partition("\0")
        child.complaints, child.error = None, LaunchError(message, public) if public else None


def rehearse(command: Command) -> None:
    """In a child of its own, check what starting a command would need, and change nothing.

    Raises `LaunchError`.
    """
    if command.script:
        with trying_to("write", "its script"), tempfile.TemporaryFile() as file:
            file.write(command.script)
    _enter(command)
    for path in filter(None, (command.output, command.error)):
        nearest = path
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if not os.access(nearest, os.W_OK) or os.path.isdir(nearest) == (nearest == path):
            raise LaunchError("cannot write its output")
    if command.input and not os.access(command.input, os.R_OK):
        raise LaunchError("cannot read its input")
    with trying_to("run", "its command"):
        _check_interpreter(_search(_words(command, b"")[0], command.env))


@contextmanager
def trying_to(verb: str, what: str, path: bytes = b"") -> Iterator[None]:
    """Turn the failure of one part of a start into a `LaunchError`."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        missing = verb == "run" and isinstance(error, FileNotFoundError)
        raise LaunchError(
            f"cannot {verb} {path[:500].decode(errors='replace') or what}: {cause}",
            f"cannot {verb} {what}: {cause}",
            NOT_FOUND if missing else CANNOT_START,
        ) from None


def _prepare(child: Child) -> None:
    command = child.command
    processes.hand_down(child.tag)
    if child.cgroup is not None:
        with trying_to("enter", "its cgroup"):
            child.cgroup.enter()
    for number, descriptor in enumerate(child.streams):
        os.dup2(descriptor, number)
    if os.isatty(0):
        with trying_to("take", "its terminal"):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            accounts.give(0, command.user)
    if command.script:
        with trying_to("write", f"its script in {tempfile.gettempdir()}"):
            write_script(child.script_path, command.script, command.user)
    _enter(command)
    if command.input:
        try:
            with trying_to("read", "its input", command.input):
                os.dup2(os.open(command.input, os.O_RDONLY | os.O_NOCTTY), 0)
        except LaunchError as error:
            os.write(2, f"xce: {error}\n".encode())
            raise


def _enter(command: Command) -> None:
    with trying_to("act as", "its owner"):
        accounts.become(command.user)
    os.umask(command.umask)
    with trying_to("enter", "its directory", command.cwd):
        os.chdir(command.cwd)


def _words(command: Command, script_path: bytes) -> list[bytes]:
    if not command.script:
        return list(command.argv)
    return [*(interpreter_of(command.script) or [b"/bin/sh"]), script_path, *command.argv[1:]]


def _execute(child: Child) -> NoReturn:
    env, argv = child.command.env, _words(child.command, child.script_path)
    if env.get(OWN_PID) == b"":
        env = {**env, OWN_PID: b"%d" % os.getpid()}
    try:
        with trying_to("run", "its command", argv[0]):
            program = argv[0] if b"/" in argv[0] else _search(argv[0], env)
            _set_limits(child.command.limits)
            try:
                os.execve(program, argv, env)
            except OSError as error:
                if error.errno == errno.ENOEXEC:
                    os.execve(b"/bin/sh", [b"sh", program, *argv[1:]], env)  # as shells do
                _check_interpreter(program)
                raise
    except LaunchError as error:
        if not child.is_task:
            os.write(2, f"xce: {error}\n".encode())
        raise


def _check_interpreter(program: bytes) -> None:
    """The kernel says that a program is missing when only its interpreter is."""
    words = []
    with suppress(OSError), open(program, "rb") as file:
        words = interpreter_of(file.read(256))
    if words:
        with trying_to("run", "its interpreter", b"%s, the interpreter of %s" % (words[0], program)):
            os.stat(words[0])


def _search(name: bytes, env: Mapping[bytes, bytes]) -> bytes:
    program = shutil.which(os.fsdecode(name), path=os.fsdecode(env.get(b"PATH", os.defpath)))
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "command not found")
    return os.fsencode(program)


def _set_limits(limits: Mapping[str, int]) -> None:
    """Take the submitter's soft limits, as far as this host's hard ones allow."""
    for name in limits.keys() & LIMITS.keys():
        hard = resource.getrlimit(LIMITS[name])[1]
        finite = [limit for limit in (limits[name], hard) if limit >= 0]
        resource.setrlimit(LIMITS[name], (min(finite, default=resource.RLIM_INFINITY), hard))
