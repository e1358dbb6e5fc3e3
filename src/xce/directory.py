"""The cluster directory: where one cluster keeps its files, and where commands look for it.

It is `XCE_DIR`, or else `xce` in the user's state directory. Paths are absolute strings, so they
stay right after a change of working directory and cost no import of `pathlib`.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from xce.errors import XceError

_MAX_SOCKET_PATH = 107  # bytes, in `sockaddr_un`


class ClusterDirectory:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = os.path.abspath(os.path.expanduser(path or os.environ.get("XCE_DIR") or _default_path()))
        self.socket = self.file("controller.sock")
        self.database = self.file("cluster.db")
        self.config = self.file("cluster.toml")
        self.credentials = self.file("credentials.pem")  # this peer's way into a remote cluster
        self.authority = self.file("authority")  # the cluster's certificate authority
        self.logs = self.file("logs")  # the daemons' own
        self.recordings = self.file("recordings")

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def log(self, daemon: str) -> str:
        return os.path.join(self.logs, f"{daemon}.log")

    def create(self) -> None:
        """Make the directory and its usual folders, private to the user, unless they exist."""
        for folder in (self.path, self.logs, self.recordings):
            os.makedirs(folder, mode=0o700, exist_ok=True)

    @contextmanager
    def alone(self, lock: str, refusal: str = "") -> Iterator[None]:
        """Hold a lock file here. If another process does, raise the refusal, or with none wait."""
        import fcntl

        self.create()
        with open(os.open(self.file(lock), os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
            except BlockingIOError:
                raise XceError(refusal) from None
            yield

    def socket_address(self) -> AbstractContextManager[str]:
        return socket_address(self.socket)


@contextmanager
def socket_address(path: str) -> Iterator[str]:
    """Yield a name for a socket that is short enough to bind or connect to, inside the block."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def _default_path() -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "xce")
