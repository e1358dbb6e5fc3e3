"""What every stand-in shares: how it is run, and how it speaks on standard error."""

import os
import sys
from importlib import import_module

from xce.errors import READER_LEFT, XceError
from xce.text.terminal import printable

# Slurm's words for a job that cannot be acted on. Programs look for them.
UNKNOWN_ID = "Invalid job id specified"
PENDING = "Job is pending execution"
DENIED = "Access/permission denied"
BAD_TIME = "Requested time limit is invalid (missing or exceeds some limit)"
ENDED = "Job/step already completing or completed"


class Failure(XceError):
    """Ends a command with this status. A `bare` message is printed with no `NAME: error: ` before it."""

    def __init__(self, message: str, status: int = 1, *, bare: bool = False, fatal: bool = False) -> None:
        super().__init__(message)
        self.status, self.bare, self.fatal = status, bare, fatal


class Rejected(XceError):
    """A refusal: the words by which programs know why, and perhaps more of the cause."""

    def __init__(self, words: str, cause: str = "") -> None:
        super().__init__(cause)
        self.words = words


def say(program: str, message: str) -> None:
    for line in printable(message).splitlines():
        print(f"{program}: {line}", file=sys.stderr, flush=True)


def run(name: str, argv: list[str]) -> int:
    """Run a stand-in, and turn what users can cause into a message and an exit status."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # or a connection would take a closed stream's
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    try:
        status: int = import_module(f"{__package__}.{name}").main(argv) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting would flush it again
        return READER_LEFT
    except Failure as failure:
        if failure.bare:
            print(printable(str(failure)), file=sys.stderr)
        else:
            say(f"{name}: {'fatal' if failure.fatal else 'error'}", str(failure))
        return failure.status
    except XceError as error:
        say(f"{name}: error", str(error))
        return 1
    except OSError as error:
        say(f"{name}: error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    return status
