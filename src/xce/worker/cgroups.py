"""Memory limits, through version 2 cgroups.

The worker only takes over a cgroup that it has to itself, as a systemd service with `Delegate=yes`
does. It moves into a child, since a cgroup that hands out memory may hold no process, and makes a
sibling for each job that asked for memory.
"""

import os
from contextlib import suppress
from pathlib import Path

OWN_CGROUP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


class NoCgroups(Exception):
    """Memory cannot be enforced here. The message says why."""


class JobCgroup:
    def __init__(self, folder: Path, mem_mib: int) -> None:
        self.mem_mib = mem_mib
        self._folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "memory.max").write_text(str(mem_mib << 20))
        (folder / "memory.oom.group").write_text("1")  # half a job is of no use
        with suppress(OSError):  # absent where swap is not accounted
            (folder / "memory.swap.max").write_text("0")

    def enter(self) -> None:
        _enter(self._folder)

    def pids(self) -> list[int]:
        return _pids(self._folder)

    def ran_out(self) -> bool:
        counts = dict(line.split() for line in (self._folder / "memory.events").read_text().splitlines())
        return counts["oom_kill"] != "0"

    def remove(self) -> None:
        with suppress(OSError):
            self._folder.rmdir()


class Cgroups:
    def __init__(self) -> None:
        """Take over the worker's own cgroup, or raise `NoCgroups`."""
        try:
            self._folder = _own_folder()
            if _pids(self._folder) != [os.getpid()]:
                raise NoCgroups("the worker shares its cgroup with other processes")
            (self._folder / "worker").mkdir(exist_ok=True)
            _enter(self._folder / "worker")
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


def _enter(folder: Path) -> None:
    (folder / "cgroup.procs").write_text(str(os.getpid()))


def _pids(folder: Path) -> list[int]:
    return [int(pid) for pid in (folder / "cgroup.procs").read_text().split()]
