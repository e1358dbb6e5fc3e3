"""Bringing a local cluster up and down. One such command works on a directory at a time.

Both start from what is alive, not from what should be, so either can follow any crash or itself.
"""

import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from xce.config.cluster import load_cluster
from xce.core.model.config import Config
from xce.directory import ClusterDirectory
from xce.errors import InputError, XceError
from xce.keeper import processes
from xce.local.starter import starter_config
from xce.local.state import Options, Process, State, load_state
from xce.local.supervisor import start_detached
from xce.wire.administration import PushConfig
from xce.wire.blocking import BlockingLink, NoCluster
from xce.wire.messages import CLIENT, Done, Message
from xce.wire.requests import GetStatus, HostInfo, HostList, ListHosts, Status
from xce.wire.route import Disconnected, Route
from xce.worker.host import host_name

READY_TIMEOUT_S = 300  # a store of a million jobs takes a while to load
STOP_TIMEOUT_S = 30
_POLL_S = 0.02

_T = TypeVar("_T", bound=Message)


def up(directory: ClusterDirectory, options: Options, config: Config | None) -> bool:
    """Return once the cluster takes jobs, and say whether it had to be started."""
    with _exclusive(directory):
        state = load_state(directory)
        running = state.running()
        if running and options != state.options:
            raise XceError(
                "the cluster is already up with other options; run `xce down` first to change them"
            )
        if "controller" in running:
            _check_version(directory)
        elif _status(directory):
            raise XceError(f"a controller that `xce up` did not start is running in {directory.path}")
        try:
            if "supervisor" not in running:
                _start_supervisor(directory, State(options, running))
            deaths_allowed = 3 if running else 0
            status = _wait_until_ready(directory, deaths_allowed)
            if config is None and not status.configured:
                config = _first_config(directory)
            if config is not None:
                _request(directory, PushConfig(config), Done)
                status = _wait_until_ready(directory, deaths_allowed)
            if status.scheduler_fault:
                raise XceError(
                    f"the scheduler cannot start: {status.scheduler_fault}\nNo job is lost. Give `xce up` "
                    "a picker that works with --plugin, or a --config that names another."
                )
        except BaseException:
            # Pending jobs may have started meanwhile, and then the cluster stays up for them.
            with _seeing_it_through(directory):
                if not running and not _job_processes(directory):
                    _stop(directory, force=False)
                    state.save(directory)  # options that did not work are not remembered
            raise
        return not running


def down(directory: ClusterDirectory, force: bool) -> bool:
    """Stop the cluster, and say whether any of it was running."""
    if not os.path.isdir(directory.path):
        return False
    with _exclusive(directory):
        running = load_state(directory).running()
        status = None
        if not force or "controller" not in running:
            with suppress(XceError):  # its disk may be full
                status = _status(directory)
        if status and "controller" not in running and "supervisor" not in running:
            raise XceError(
                f"`xce up` did not start the controller in {directory.path}; stop it as it was started"
            )
        if status and not running.keys() & {"worker", "supervisor"}:
            status = None  # with no worker to report, only the processes themselves tell
        busy = status.running if status else _job_processes(directory)
        if busy and not force:
            raise XceError("jobs are running; wait for them, or end them with `xce down --force`")
        with _seeing_it_through(directory):
            _stop(directory, force)
        return bool(running or busy)


def own_host(directory: ClusterDirectory) -> HostInfo | None:
    hosts = _request(directory, ListHosts(), HostList).hosts
    return next((host for host in hosts if host.spec.name == host_name()), None)


def _exclusive(directory: ClusterDirectory) -> AbstractContextManager[None]:
    if os.path.exists(directory.credentials) or os.environ.get("XCE_CREDENTIALS"):
        raise InputError(
            f"XCE_CREDENTIALS or {directory.credentials} leads to a remote cluster; "
            "for a local one, unset the first and point XCE_DIR at another directory"
        )
    return directory.alone("local.lock")


@contextmanager
def _seeing_it_through(directory: ClusterDirectory) -> Iterator[None]:
    """Ctrl-C would leave half a cluster, so it is heeded only while a job may be holding things up."""
    next_look = 0.0  # a look is slow, and a key that is held down would leave time for nothing else

    def interrupt(*_: object) -> None:
        nonlocal next_look
        if time.monotonic() >= next_look:
            next_look = math.inf
            if _job_processes(directory):
                raise XceError("only part of the cluster runs; `xce down --force` or `xce up` settles it")
            next_look = time.monotonic() + 1

    usual = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _check_version(directory: ClusterDirectory) -> None:
    """A controller that speaks another protocol hangs up every time."""
    try:
        _request(directory, GetStatus(), Status, patience_s=1)
    except (NoCluster, Disconnected) as error:
        if isinstance(error.__cause__, ConnectionResetError):
            raise XceError("another version of XCE started this cluster; run `xce down` first") from error


def _start_supervisor(directory: ClusterDirectory, state: State) -> None:
    state.save(directory)
    child = None
    try:
        with _seeing_it_through(directory):
            command = [sys.executable, "-P", "-m", "xce.local.supervisor"]
            child = start_detached(command, directory, "supervisor")
        _wait(lambda: "supervisor" in load_state(directory).running() or child.poll() is not None, None)
    except BaseException:
        if child:
            child.terminate()
            child.wait()
        raise


def _wait_until_ready(directory: ClusterDirectory, deaths_allowed: int) -> Status:
    """Return once every daemon serves, or the scheduler has said why it cannot."""
    deadline = time.monotonic() + READY_TIMEOUT_S
    while time.monotonic() < deadline:
        status = _status(directory)
        if status and status.scheduler_fault:
            return status
        state = load_state(directory)
        running = state.running()
        if status and status.scheduler_connected and "worker" in running:
            host = own_host(directory)
            if host and host.state not in ("unreachable", "lost"):
                return status
        failed = [name for name in state.exits.keys() - running if state.exits[name] > deaths_allowed]
        for name in sorted(failed) if "supervisor" in running else ["supervisor"]:
            last_line = Path(directory.log(name)).read_text(errors="replace").strip().rpartition("\n")[2]
            raise XceError(
                f"the {name} did not start: {last_line.removeprefix('error: ')}\nSee {directory.log(name)}"
            )
        time.sleep(_POLL_S)
    raise XceError(f"the cluster is not ready after {READY_TIMEOUT_S} s; see the logs in {directory.logs}")


def _first_config(directory: ClusterDirectory) -> Config:
    if not os.path.exists(directory.config):
        Path(directory.config).write_text(starter_config())
    return load_cluster(directory.config).config


def _stop(directory: ClusterDirectory, force: bool) -> None:
    """The scheduler goes before the worker, so no pending job is started only to be ended."""
    _end(load_state(directory).processes.get("supervisor"), signal.SIGTERM, STOP_TIMEOUT_S)
    running = load_state(directory).running()
    _end(running.get("scheduler"), signal.SIGTERM, STOP_TIMEOUT_S)
    tags = processes.tags_for(directory.path, host_name())
    if force:
        _end(running.get("worker"), signal.SIGQUIT, STOP_TIMEOUT_S)
        keepers = processes.keepers(tags)
        processes.send_signal(keepers, signal.SIGQUIT)  # those that had no worker
        _wait(lambda: not keepers & processes.tagged(tags), STOP_TIMEOUT_S)
        processes.clear_leftovers(tags, grace_s=10)
    else:
        _wait(lambda: not _job_processes(directory), None)  # one may have started just now
        _end(running.get("worker"), signal.SIGTERM, STOP_TIMEOUT_S)
        _wait(lambda: not processes.tagged(tags), None)
    _end(running.get("controller"), signal.SIGTERM, STOP_TIMEOUT_S)


def _end(process: Process | None, number: int, patience_s: float | None) -> None:
    if process is not None:
        process.signal(number)
        process.signal(signal.SIGCONT)
        if not _wait(lambda: not process.alive(), patience_s):
            process.signal(signal.SIGKILL)
            _wait(lambda: not process.alive(), None)


def _wait(condition: Callable[[], bool], patience_s: float | None) -> bool:
    began = time.monotonic()
    while not condition():
        if patience_s is not None and time.monotonic() - began > patience_s:
            return False
        time.sleep(_POLL_S)
    return True


def _job_processes(directory: ClusterDirectory) -> int:
    daemons = {each.pid for each in load_state(directory).running().values()}  # an old worker has a job's tag
    return len(processes.of_jobs(processes.tags_for(directory.path, host_name())) - daemons)


def _request(directory: ClusterDirectory, message: Message, kind: type[_T], patience_s: float = 30) -> _T:
    with closing(BlockingLink(Route(CLIENT, directory), patience_s)) as link:
        reply = link.request(message)
    assert isinstance(reply, kind)
    return reply


def _status(directory: ClusterDirectory) -> Status | None:
    with suppress(NoCluster, Disconnected):
        return _request(directory, GetStatus(), Status, patience_s=0)
    return None
