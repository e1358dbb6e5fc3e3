"""Finding every process of a job, wherever it has gone.

A job's process may leave its group and session, clear its environment and lose its parent. Two things
still hold. The keeper adopts orphans, so each such process descends from one of the keeper's children.
And it carries a tag that names its host, keeper and job, kept in the limit on file locks: Linux has not
enforced that limit since 2.4, yet hands it down through every fork and exec and shows it in /proc.
The tag outlives the keeper, which is how the next one finds leftovers.
"""

import ctypes
import os
import re
import resource
import signal
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from xce.wire.steps import STEP_CLIENT

OWN_TAGS = 2  # a keeper's first are for itself and its scribes, and the rest for jobs

_PF_FORKNOEXEC = 0x40
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10
_SERIAL_BITS = 31
_TAGS_A_KEEPER = 1 << 20
_TAG = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)
_SIGNAL_MASKS = re.compile(rb"^SigBlk:\s*(\w+).*^SigCgt:\s*(\w+)", re.MULTILINE | re.DOTALL)


def hide_memory() -> None:
    """Keep this process's own user from reading it."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def adopt_orphans() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt the orphaned processes of jobs")


def tags_for(folder: str, host: str, keeper: int | None = None) -> range:
    """Return the tags of the host with this cluster directory and name, or those of one of its keepers."""
    first = (1 << 31 | zlib.crc32(os.fsencode(f"{os.path.realpath(folder)}/{host}"))) << _SERIAL_BITS
    tags = range(first, first + (1 << _SERIAL_BITS))
    return tags if keeper is None else tags[keeper * _TAGS_A_KEEPER :][:_TAGS_A_KEEPER]


def keepers(tags: range) -> set[int]:
    return {pid for pid in tagged(tags) if _is_own(pid, 1)}


def of_jobs(tags: range) -> set[int]:
    """Return the tagged processes that are neither keepers nor scribes."""
    return {pid for pid in tagged(tags) if not _is_own(pid, OWN_TAGS)}


def _is_own(pid: int, first_tags: int) -> bool:
    """A worker of the first release gave these tags to jobs. A process that is ending has no command."""
    if not (tag := tag_of(pid)) or tag % _TAGS_A_KEEPER >= first_tags:
        return False
    return b"xce.keeper" in (command := _read(f"/proc/{pid}/cmdline")) or not command


def hand_down(tag: int) -> None:
    """Give this tag to the processes that are started from now on."""
    with suppress(ValueError):  # the site has capped the limit; sessions still tell jobs apart
        resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.RLIM_INFINITY))


def tag_of(pid: int) -> int:
    match = _TAG.search(_read(f"/proc/{pid}/limits"))
    return int(match[1]) if match else 0


def id_of(kind: Callable[[int], int], pid: int) -> int:
    """Return a process's session or group, by `os.getsid` or `os.getpgid`, or -1 if it has gone."""
    try:
        return kind(pid)
    except OSError:
        return -1


def has_executed(pid: int) -> bool:
    """Say whether a process has begun a program of its own. Until then, its memory is its parent's."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return bool(fields) and not int(fields[6]) & _PF_FORKNOEXEC


def children_of_thread(thread_id: int) -> set[int]:
    """Return the children of a thread of this process, unreaped ones included. Orphans go to the first."""
    return set(map(int, _read(f"/proc/self/task/{thread_id}/children").split()))


def with_descendants(roots: Iterable[int]) -> set[int]:
    found: set[int] = set()
    waiting = list(roots)
    while waiting:
        pid = waiting.pop()
        if pid not in found:
            found.add(pid)
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    waiting += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def receivers(pids: Iterable[int], number: int, only_handlers: bool) -> list[int]:
    """Return those of a job's processes that are to get a signal for the job.

    A step's client would pass it on to tasks that get it anyway, so it is left out.
    """
    chosen = []
    for pid in sorted(pids):
        status = _read(f"/proc/{pid}/status")
        blocked, caught = (int(mask, 16) for mask in next(iter(_SIGNAL_MASKS.findall(status)), (b"0", b"0")))
        # One that blocks a signal is waiting for it, unless it blocks all, as a shell does around a fork.
        handles = (caught | (0 if blocked >> (signal.SIGSEGV - 1) & 1 else blocked)) >> (number - 1) & 1
        is_client = status.startswith(f"Name:\t{STEP_CLIENT}\n".encode())
        if (handles and not is_client) or not (handles or only_handlers):
            chosen.append(pid)
    return chosen


def measure(pids: Iterable[int]) -> tuple[int, int]:
    """Return the CPU nanoseconds and resident MiB of these processes and the children they have reaped."""
    cpu_s = 0.0
    resident = 0
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
            resident += process.memory_info().rss
    return int(cpu_s * 1e9), resident >> 20


def clear_leftovers(tags: range, grace_s: float) -> int:
    """End what was left running with these tags, and return how many there were."""
    first = left = tagged(tags)
    send_signal(left, signal.SIGTERM)
    send_signal(left, signal.SIGCONT)
    force_at = time.monotonic() + grace_s
    while left:
        time.sleep(0.05)
        left = tagged(tags)
        if time.monotonic() >= force_at:
            send_signal(left, signal.SIGKILL)
    return len(first)


def tagged(tags: range) -> set[int]:
    """Return the live processes, other than this one, that carry one of these tags or descend from one."""
    roots = (pid for pid in psutil.pids() if tag_of(pid) in tags)
    return {pid for pid in with_descendants(roots) if pid != os.getpid() and _can_end(pid)}


def _can_end(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False


def _read(path: str) -> bytes:
    """Return a file of /proc, or nothing if its process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
