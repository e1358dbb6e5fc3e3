"""Memory limits, through version 2 cgroups.

A keeper only takes over a cgroup that it shares with nobody but its worker, such as the scope that systemd
delegates to it. Both move into a child, since a cgroup that hands out memory may hold no process, and each
job that asked for memory gets a sibling.
"""

import os
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

OWN_CGROUP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")
_DAEMONS = "xce-daemons"


class NoCgroups(Exception):
    """Memory cannot be enforced here. The message says why."""


class Shortage(Enum):
    """Whose memory ran out, when the kernel killed a job for lack of it."""

    JOB = auto()
    HOST = auto()


class JobCgroup:
    def __init__(self, folder: Path, mem_mib: int) -> None:
        self.mem_mib = mem_mib
        self._folder = folder
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        (folder / "memory.max").write_text(str(mem_mib << 20))
        (folder / "memory.oom.group").write_text("1")  # half a job is of no use
        with suppress(OSError):  # absent where swap is not accounted
            (folder / "memory.swap.max").write_text("0")

    def enter(self) -> None:
        _move(os.getpid(), self._folder)

    def pids(self) -> list[int]:
        return _pids(self._folder)

    def shortage(self) -> Shortage | None:
        """`oom` counts the times that this cgroup met its own limit, and `oom_kill` kills for any cause."""
        counts = dict(line.split() for line in _read(self._folder / "memory.events").splitlines())
        if counts.get("oom_kill", "0") == "0":
            return None
        return Shortage.HOST if counts["oom"] == "0" else Shortage.JOB

    def remove(self) -> None:
        with suppress(OSError):
            self._folder.rmdir()


class Cgroups:
    def __init__(self) -> None:
        """Take over this process's own cgroup, or raise `NoCgroups`."""
        try:
            folder = _own_folder()
            self._folder = folder.parent if folder.name == _DAEMONS else folder
            if not set(daemons := _pids(self._folder)) <= {os.getpid(), os.getppid()}:
                raise NoCgroups("the worker shares its cgroup with other processes")
            (self._folder / _DAEMONS).mkdir(exist_ok=True)
            for pid in daemons:
                _move(pid, self._folder / _DAEMONS)
            (self._folder / "cgroup.subtree_control").write_text("+memory")
        except OSError as error:
            raise NoCgroups(f"{error.filename or 'its cgroup'}: {error.strerror}") from error

    def limit(self, name: str, mem_mib: int) -> JobCgroup:
        return JobCgroup(self._folder / name, mem_mib)


def _own_folder() -> Path:
    for line in OWN_CGROUP.read_text().splitlines():
        controllers = MOUNT / line.removeprefix("0::").lstrip("/") / "cgroup.controllers"
        if line.startswith("0::") and controllers.exists() and "memory" in controllers.read_text().split():
            return controllers.parent
    raise NoCgroups("the worker's cgroup has no version 2 memory controller")


def _move(pid: int, folder: Path) -> None:
    (folder / "cgroup.procs").write_text(str(pid))


def _pids(folder: Path) -> list[int]:
    return [int(pid) for pid in _read(folder / "cgroup.procs").split()]


def _read(file: Path) -> str:
    with suppress(FileNotFoundError):  # someone has removed its cgroup, which takes an empty one
        return file.read_text()
    return ""
