"""A worker's keepers: the one that it starts for new jobs, and those of earlier workers that still hold some.

So an upgrade, or a change of options, applies to every new job at once. Each keeper has a number, a socket
and a file of results in the host's folder. If only the file is left, a keeper is started on it, which
delivers the results and clears up.
"""

import asyncio
import itertools
import logging
import os
import re
import socket
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from xce.clock import boot_id
from xce.directory import ClusterDirectory, socket_address
from xce.errors import XceError
from xce.keeper.channel import SETTINGS_VARIABLE, Channel, Order, Report, Settings
from xce.keeper.results import INCARNATION_FILE
from xce.wire.messages import output_path
from xce.wire.working import Attempt, Frame, Result, Start, Task

# A scope of its own is out of the reach of `systemctl stop`. At shutdown it stops before remote mounts do.
SYSTEMD_SCOPE: Final = (
    *("systemd-run", "--scope", "--quiet", "--collect", "--description=XCE jobs"),
    *("--property=Delegate=yes", "--property=TasksMax=infinity", "--property=After=remote-fs.target"),
)
_TRIES: Final = 3  # a keeper may be just leaving

log = logging.getLogger(__name__)


class Keeper:
    """A connection to one, and what it holds."""

    def __init__(self, channel: Channel[Report], first: Report) -> None:
        self.channel = channel
        self.first = first
        self.running = dict(first.running)  # the paths of each one's output
        self.results = {(result.job_id, result.attempt): result for result in first.results}

    def holds(self, task: Task) -> bool:
        attempt = task.job_id, task.attempt
        return attempt in self.running or attempt in self.results

    async def order(self, order: Order) -> None:
        """Send an order, and wait while the keeper is behind with them."""
        self.channel.send(order)
        with suppress(OSError):
            await self.channel.writer.drain()


class Keepers:
    own: Keeper

    def __init__(
        self, settings: Settings, in_scope: bool, on_report: Callable[[Report | None], None]
    ) -> None:
        """`on_report` gets None when the host must join again: a keeper died, or `gpus_differ` no more."""
        self.incarnation = ""
        self.by_number: dict[int, Keeper] = {}
        self._settings = settings
        self._command = [*(SYSTEMD_SCOPE if in_scope else ()), sys.executable, "-P", "-m", "xce.keeper"]
        self._on_report = on_report
        self._gathering = asyncio.Lock()
        self._listening: set[asyncio.Task[None]] = set()

    @property
    def running(self) -> dict[Attempt, tuple[bytes, ...]]:
        return {key: path for keeper in self.by_number.values() for key, path in keeper.running.items()}

    @property
    def results(self) -> dict[Attempt, Result]:
        return {key: result for keeper in self.by_number.values() for key, result in keeper.results.items()}

    def gpus_differ(self) -> bool:
        """Say whether jobs run that were given their GPUs from another list than this worker's."""
        return any(self._has_other_gpus(keeper) and keeper.running for keeper in self.by_number.values())

    async def gather(self) -> None:
        """Connect to every keeper of the host, and start this worker's own if it has none."""
        async with self._gathering:
            folder = Path(self._settings.folder)
            folder.mkdir(mode=0o700, exist_ok=True)
            numbers = {
                int(match[1]) for name in os.listdir(folder) if (match := re.match(r"keeper-(\d+)\.", name))
            }
            for number in sorted(numbers - self.by_number.keys()):
                await self._attach(number, create=False)
            if getattr(self, "own", None) not in self.by_number.values():
                number = next(number for number in itertools.count() if number not in self.by_number)
                await self._attach(number, create=True)
                self.own = self.by_number[number]
            self.incarnation = self._read_incarnation(folder / INCARNATION_FILE)
            self._dismiss_the_idle()

    async def start(self, start: Start) -> None:
        """Pass on the tasks that no keeper holds."""
        held, launch = self.by_number.values(), start.launch
        tasks = [task for task in start.tasks if not any(each.holds(task) for each in held)]
        patterns = (launch.output, launch.error) if launch.error else (launch.output,)
        for task in tasks:
            self.own.running[task.job_id, task.attempt] = tuple(
                output_path(launch.cwd, pattern, task.job_id, start.array_id, task.index, task.shares[0].host)
                for pattern in patterns
            )
        await self.own.order(Order(start=replace(start, tasks=tuple(tasks))))

    async def pass_on(self, frame: Frame) -> None:
        for keeper in list(self.by_number.values()):
            if (frame.job_id, frame.attempt) in keeper.running:
                await keeper.order(Order(frame=frame))

    def tell(self, order: Order) -> None:
        for keeper in self.by_number.values():
            keeper.channel.send(order)

    def acknowledge(self, attempts: Iterable[Attempt]) -> None:
        for keeper in self.by_number.values():
            if own := tuple(attempt for attempt in attempts if keeper.results.pop(attempt, None)):
                keeper.channel.send(Order(acknowledged=own))
        self._dismiss_the_idle()

    def _has_other_gpus(self, keeper: Keeper) -> bool:
        theirs = keeper.first.gpu_uuids
        return theirs != self._settings.gpu_uuids[: len(theirs)]

    def _dismiss_the_idle(self) -> None:
        for number, keeper in list(self.by_number.items()):
            if keeper is not self.own and not keeper.running and not keeper.results:
                del self.by_number[number]
                keeper.channel.writer.close()

    async def _attach(self, number: int, create: bool) -> None:
        settings = replace(self._settings, number=number)
        for _ in range(_TRIES):
            with socket_address(settings.file("sock")) as address:
                try:
                    streams = await asyncio.open_unix_connection(address)
                except (FileNotFoundError, ConnectionRefusedError):
                    Path(settings.file("sock")).unlink(missing_ok=True)
                    if not create and not os.path.exists(settings.file("results")):
                        return
                    streams = await self._start_keeper(settings, address)
            channel = Channel(*streams, Report)
            if (first := await channel.receive()) is not None:
                self.by_number[number] = Keeper(channel, first)
                self._listening.add(task := asyncio.create_task(self._listen(number)))
                task.add_done_callback(self._listening.discard)
                return
            channel.writer.close()
        raise XceError(f"cannot start a keeper for the jobs; see {self._log_path()}")

    async def _start_keeper(
        self, settings: Settings, address: str
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect first: a keeper whose worker dies at any moment then sees it go, and ends."""
        with socket.socket(socket.AF_UNIX) as listener, open(self._log_path(), "ab") as errors:
            listener.bind(address)
            listener.listen()
            streams = await asyncio.open_unix_connection(address)
            subprocess.Popen(
                self._command,
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd="/",
                env=os.environ | {SETTINGS_VARIABLE: msgspec.json.encode(settings).decode()},
                start_new_session=True,
            ).returncode = 0  # nobody waits for it
        return streams

    async def _listen(self, number: int) -> None:
        keeper = self.by_number[number]
        while (report := await keeper.channel.receive()) is not None:
            for result in report.results:
                attempt = result.job_id, result.attempt
                keeper.results[attempt] = result
                keeper.running.pop(attempt, None)
            self._on_report(report)
            if report.results and not keeper.running and self._has_other_gpus(keeper):
                self._on_report(None)
        if self.by_number.get(number) is keeper:
            log.error("a keeper has gone, and any job that it had is lost; see %s", self._log_path())
            del self.by_number[number]
            keeper.channel.writer.close()
            self._on_report(None)
            with suppress(XceError):  # it is raised again on joining, but its jobs must end now
                await self.gather()

    def _read_incarnation(self, file: Path) -> str:
        """Return a name that lasts until the machine restarts, or a keeper removes the file.

        What follows its @ lets the controller tell a host that has lost its jobs from a worker that looks
        for them in another folder.
        """
        name = file.read_text() if file.exists() else ""
        if not name:
            name = os.urandom(8).hex()
            with suppress(OSError):  # the disk is full, so the next worker must count as another incarnation
                file.write_text(name)
        return f"{name}@{zlib.crc32(bytes(file.resolve())):x}.{boot_id()[:8]}"

    def _log_path(self) -> str:
        directory = ClusterDirectory(os.fsdecode(self._settings.cluster_directory))
        return directory.log(f"keeper-{self._settings.host}")
