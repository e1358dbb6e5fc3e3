"""The worker: it joins the controller, passes jobs to its keeper, and reports how they ended.

It owns no process, so it may stop at any moment, and the next worker adopts the jobs. The host holds an
attempt from its start until the controller has committed its result, and never starts one that it holds.
SIGTERM and SIGINT make the worker leave at once. SIGQUIT ends the host's jobs first, which are then lost.
"""

import asyncio
import logging
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import uvloop
from msgspec.structs import replace

from xce.core.model.specs import HostSpec
from xce.errors import RevokedError, XceError
from xce.keeper.channel import Order, Report, Settings
from xce.text.units import SECOND_NS, counted
from xce.tls.identity import login_name
from xce.wire import working
from xce.wire.link import Link, stay_connected
from xce.wire.messages import Message, Refusal
from xce.wire.queries import Answer, Query, ReadOutput
from xce.wire.requests import LogChunk
from xce.wire.route import SILENCE_S, Disconnected, Route
from xce.wire.working import Ended, Join, Lease
from xce.worker.keepers import Keepers
from xce.worker.questions import could_start, read_output

log = logging.getLogger(__name__)

FAREWELL_S: Final = 5  # how long a worker that has ended its jobs waits for the controller to take that in
RENEWALS_A_LEASE: Final = 11
_OTHER_GPUS: Final = "its GPUs have changed, so it waits for the jobs that started before"


def serve(route: Route, host: HostSpec, note: str, settings: Settings, in_scope: bool) -> None:
    """Run a worker until it is told to leave."""
    refusal = f"a worker for {host.name} is already running in {route.directory.path}"
    with route.directory.alone(f"worker-{host.name}.lock", refusal):
        os.dup2(os.open(os.devnull, os.O_RDWR), 0)  # for its children to inherit
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # it waits for none of them
        tempfile.gettempdir()  # settled now, so that it is the same as the keeper's
        only_user = login_name(os.geteuid()) if os.geteuid() else ""
        offer = f"{counted(host.slots, 'slot')} and {counted(len(host.gpus), 'GPU')}"
        log.info("%s offers %s to %s", host.name, offer, only_user or "all users")
        if note:
            log.warning("%s", note)
        join = Join(host, "", only_user=only_user, note=note, grace_ns=int(settings.grace_s * SECOND_NS))
        uvloop.run(Worker(route, join, settings, in_scope).run())


class Worker:
    def __init__(self, route: Route, join: Join, settings: Settings, in_scope: bool) -> None:
        self._route = route
        self._join = join
        self._keepers = Keepers(settings, in_scope, self._pass_on)
        self._link: Link | None = None
        self._abandoning = False
        self._awake_at = time.monotonic()
        self._was_paused = False  # since this connection began
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, signals.put_nowait, number)
        self._tick()
        signalled, connection = asyncio.create_task(signals.get()), asyncio.create_task(self._connect())
        await asyncio.wait([signalled, connection], return_when=asyncio.FIRST_COMPLETED)
        revoked = connection.done() and isinstance(connection.exception(), RevokedError)
        if revoked or (signalled.done() and signalled.result() == signal.SIGQUIT):
            await self._abandon()
        elif running := len(self._keepers.running):
            log.info("leaving %s running, for the next worker to adopt", counted(running, "job"))
        connection.cancel()
        with suppress(asyncio.CancelledError):
            await connection

    async def _connect(self) -> None:
        await self._keepers.gather()
        if running := len(self._keepers.running):
            log.info("adopted %s", counted(running, "running job"))
        await stay_connected(self._route, self._converse)

    async def _abandon(self) -> None:
        self._abandoning = True
        self._keepers.tell(Order(abandon=True))
        await _until(lambda: not self._keepers.running)
        with suppress(TimeoutError):
            await asyncio.wait_for(_until(lambda: not (self._link and self._keepers.results)), FAREWELL_S)

    async def _converse(self, link: Link) -> None:
        keepers = self._keepers
        await keepers.gather()
        self._check_cluster()
        results, draining = keepers.results, keepers.gpus_differ()
        notes = (_OTHER_GPUS if draining else "", self._join.note, keepers.own.first.note)
        join = replace(
            self._join,
            incarnation=keepers.incarnation,
            attempts=(*keepers.running, *results),
            draining=draining,
            note="; ".join(filter(None, notes)),
        )
        link.send(join)
        if results:
            link.send(Ended(tuple(results.values())))
        _ask_for_lease(link)
        self._link, self._was_paused = link, False
        try:
            while True:
                message = await link.receive()
                if self._link is None:
                    raise Disconnected("this host must join again")
                await self._obey(link, message)
        finally:
            self._link = None

    def _check_cluster(self) -> None:
        """A controller with another store would not know the jobs here, and would have them killed."""
        assert self._route.welcome is not None
        cluster = self._route.welcome.cluster
        for keeper in self._keepers.by_number.values():
            if keeper.running and keeper.first.cluster not in ("", cluster):
                raise XceError(
                    "jobs of a cluster with another store are running here; check the controller's --store, "
                    "or end them by sending SIGQUIT to the process `xce.keeper`"
                )
        self._keepers.tell(Order(cluster=cluster))

    async def _obey(self, link: Link, message: Message) -> None:
        match message:
            case working.Start():
                self._notice_pause()
                if self._was_paused:  # by now the controller may have given the job to another host
                    raise Disconnected("this worker was paused")
                if not self._abandoning:
                    await self._keepers.start(message)
            case working.Acknowledge():
                self._keepers.acknowledge(message.attempts)
            case working.Frame():
                await self._keepers.pass_on(message)
            case working.Stop():
                self._keepers.tell(Order(stop=message))
            case working.SendSignal():
                self._keepers.tell(Order(signal=message))
            case working.Retime():
                self._keepers.tell(Order(retime=message))
            case Lease(since_ns, lasts_ns):
                self._keepers.tell(Order(lease_until_ns=lasts_ns and since_ns + lasts_ns))
                if lasts_ns:
                    wait_s = (since_ns + lasts_ns / RENEWALS_A_LEASE - time.monotonic_ns()) / SECOND_NS
                    asyncio.get_running_loop().call_later(wait_s, _ask_for_lease, link)
            case Query():
                self._tasks.add(task := asyncio.create_task(self._answer(link, message)))
                task.add_done_callback(self._tasks.discard)
            case Refusal():
                raise message.error()

    def _pass_on(self, report: Report | None) -> None:
        if (link := self._link) is None:
            return
        if report is None:
            self._link = None
            link.close("this host must join again")
        elif report.results:
            link.send(Ended(tuple(report.results)))
            link.flush()
        elif report.frame:
            link.send(report.frame)
        elif not link.transport.get_write_buffer_size():
            link.send(working.Usage(tuple(report.samples)))

    async def _answer(self, link: Link, query: Query) -> None:
        reply: Message = Refusal("this worker cannot answer that; upgrade it")
        try:
            match query.question:
                case ReadOutput(owner, path, offset):
                    starting = any(path in paths for paths in self._keepers.running.values())
                    reply = LogChunk(await read_output(owner, path, offset, starting))
                case working.TryStart(start):
                    reply = working.Tried(await could_start(start))
        except (XceError, OSError) as error:
            reply = Refusal(f"{self._join.host.name}: {error}")
        link.send(Answer(query.id, reply))

    def _tick(self) -> None:
        self._notice_pause()
        asyncio.get_running_loop().call_later(1, self._tick)

    def _notice_pause(self) -> None:
        last, self._awake_at = self._awake_at, time.monotonic()
        self._was_paused |= self._awake_at - last > SILENCE_S


def _ask_for_lease(link: Link) -> None:
    link.send(Lease(time.monotonic_ns()))


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(0.01)
