"""Acting as a job's owner. Root can become anyone; any other user is only ever itself."""

import os
import pwd
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from signal import SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ
from typing import Final, NoReturn

from xce.tls.identity import login_name

# A daemon handles or ignores these, or may have been started ignoring them. Its children must not.
CHANGED_SIGNALS: Final = (SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM, SIGCHLD, SIGXFSZ)


def become(user: str) -> None:
    """Take on a user's rights for good, and no others. Raises `PermissionError` with a message for them."""
    if user == login_name(os.geteuid()):
        return
    if os.geteuid() != 0:
        raise PermissionError(f"this worker is not root, so it acts only for {login_name(os.geteuid())}")
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise PermissionError(f"the host has no user {user}; add the account there") from None
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


def give(file: int | bytes, user: str) -> None:
    """Make a file a user's. If that cannot be done, then `become` will fail too, and say why."""
    with suppress(KeyError, PermissionError):
        os.chown(file, pwd.getpwnam(user).pw_uid, -1)


def fork(work: Callable[[], int], *keep: int) -> int:
    """Run `work` in a child with a session of its own and none of this process's files but `keep`.

    Returns the child's pid. What `work` returns is its exit status.
    """
    # Until the child drops our handlers, a signal to it would be taken for one to this process.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, CHANGED_SIGNALS)
    try:
        return os.fork() or _run_child(work, keep)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run_child(work: Callable[[], int], keep: tuple[int, ...]) -> NoReturn:
    status = 1
    try:
        os.setsid()
        for number in CHANGED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.dup2(0, 1)
        os.dup2(0, 2)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        for below, above in pairwise((*sorted({2, *keep} - {0, 1}), most_files)):
            os.closerange(below + 1, above)
        status = work()
    finally:
        os._exit(status)
