"""Keeping a local cluster's three daemons running: `python -m xce.local.supervisor`.

A daemon that dies is started again, after a pause that doubles while it keeps dying. The daemons do not
depend on the supervisor: if it is killed they carry on, and the next one adopts them. Asked to stop, it
leaves them running too, since `xce down` stops them in order.
"""

import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

from xce.directory import ClusterDirectory
from xce.local.state import Options, Process, load_state

log = logging.getLogger(__name__)

POLL_S = 0.25
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 30.0
HEALTHY_S = 10.0  # a daemon that lived this long starts again after the first pause


def program(name: str, *arguments: str) -> list[str]:
    """Return the command line of `xce`, `xceadmin` or `xcesched` in this very installation."""
    return [sys.executable, "-P", "-c", f"from xce.cli.launch import {name}; {name}()", *arguments]


def daemon_commands(options: Options) -> dict[str, list[str]]:
    scheduler = [f"--plugin={plugin}" for plugin in options.plugins]
    if options.flight_recorder:
        scheduler.append(f"--flight-recorder={options.flight_recorder}")
    worker = [f"--slots={options.slots}"] if options.slots else []
    return {
        "controller": program("xce", "controller"),
        "scheduler": program("xcesched", *scheduler),
        "worker": program("xce", "worker", *worker),
    }


def start_detached(command: list[str], directory: ClusterDirectory, name: str) -> subprocess.Popen[bytes]:
    with open(directory.log(name), "ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory.path,
            env={**os.environ, "XCE_DIR": directory.path},
            start_new_session=True,
        )


@dataclass
class Backoff:
    started: float = 0.0
    pause_s: float = 0.0
    not_before: float = 0.0

    def note_death(self, now: float) -> None:
        doubled = min(max(2 * self.pause_s, FIRST_PAUSE_S), LONGEST_PAUSE_S)
        self.pause_s = FIRST_PAUSE_S if now - self.started >= HEALTHY_S else doubled
        self.not_before = now + self.pause_s


class Supervisor:
    def __init__(self, directory: ClusterDirectory) -> None:
        self._directory = directory
        self._state = load_state(directory)
        self._state.processes = {**self._state.running(), "supervisor": Process.of(os.getpid())}
        self._commands = daemon_commands(self._state.options)
        self._backoffs = {name: Backoff() for name in self._commands}
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._unsaved = True
        self._stopping = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        while not self._stopping:
            for name in self._commands:
                self._tend(name, time.monotonic())
            if self._unsaved:
                with suppress(OSError):  # the disk may be full now and not later
                    self._state.save(self._directory)
                    self._unsaved = False
            time.sleep(POLL_S)

    def _tend(self, name: str, now: float) -> None:
        process, backoff = self._state.processes.get(name), self._backoffs[name]
        if process is not None and not process.alive():
            status = self._children.pop(name).wait() if name in self._children else "unknown"
            backoff.note_death(now)
            log.warning("the %s ended with status %s; next start in %g s", name, status, backoff.pause_s)
            del self._state.processes[name]
            self._state.exits[name] = self._state.exits.get(name, 0) + 1
            self._unsaved = True
        elif process is None and now >= backoff.not_before:
            backoff.started = now
            try:
                child = self._children[name] = start_detached(self._commands[name], self._directory, name)
            except OSError as error:
                backoff.note_death(now)
                log.warning("cannot start the %s: %s", name, error)
                return
            self._state.processes[name] = Process.of(child.pid)
            self._unsaved = True


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    Supervisor(ClusterDirectory()).run()
