"""The controller daemon: it listens all the time, and is the primary for one term after another.

A term ends when the store fails or another controller takes over. Every peer is then dropped and all that
was in memory is thrown away, so recovery from any fault is the same as a start. Between terms, peers are
redirected, and running jobs go on. While the disk is too full for a term to begin, clients may still read.
"""

import asyncio
import gc
import logging
import resource
import signal
import sys
from contextlib import AsyncExitStack, suppress
from typing import Final

import uvloop
from msgspec import Struct
from msgspec.structs import replace

from xce.controller import log
from xce.controller.cluster import Cluster
from xce.controller.journal import Journal
from xce.controller.leadership import LeaderLock
from xce.controller.listeners import Listening, listen_locally, listen_on_tcp
from xce.controller.peers import Peer, identify
from xce.controller.primary import Primary
from xce.controller.revoking import heed
from xce.controller.silence import Patience
from xce.controller.store.connection import Database, StoreError, StoreFull
from xce.controller.store.schema import Term
from xce.controller.store.state import load
from xce.directory import ClusterDirectory
from xce.errors import XceError
from xce.wire.link import Link
from xce.wire.messages import CLIENT, PROTOCOL_VERSION, Hello, Redirect, Refusal
from xce.wire.route import Disconnected

MAX_CONNECTIONS: Final = 16_384
MAX_HELLO_BYTES: Final = 1_024
HELLO_TIMEOUT_S: Final = 10
RETRY_S: Final = 0.5

_STEPPED_DOWN: Final = Redirect("", "it has stopped being the primary")


class Options(Struct, frozen=True):
    directory: ClusterDirectory
    database: Database
    patience: Patience = Patience()
    shared_socket: bool = False  # other users of this machine may connect, as users
    listening: Listening | None = None


def serve(options: Options) -> None:
    """Run until SIGTERM or SIGINT. Stopping at any moment is safe, so there is nothing to drain."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sys.setswitchinterval(0.0005)  # a commit takes the interpreter's lock back after each statement
    gc.freeze()
    uvloop.run(_until_signalled(options))


async def _until_signalled(options: Options) -> None:
    serving = asyncio.create_task(Server(options).run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


class Server:
    def __init__(self, options: Options) -> None:
        self.primary: Primary | None = None
        self._options = options
        self._credentials = options.listening.credentials if options.listening else None
        self._redirect = Redirect("", "it is starting")
        self._disk_full = False
        self._connections: dict[Link, asyncio.Task[None]] = {}
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._max_connections = min(MAX_CONNECTIONS, open_files - 64)

    async def run(self) -> None:
        """Serve until cancelled."""
        options = self._options
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(
                listen_locally(options.directory, options.shared_socket, self._new_link)
            )
            if options.listening is not None:
                stack.callback((await listen_on_tcp(options.listening, self._new_link)).close)
                log.info("listening on %s:%d", options.listening.host, options.listening.port)
            while True:
                try:
                    await self._stand_for_one_term()
                except StoreError as error:
                    served = self._redirect == _STEPPED_DOWN  # then the next try may at least serve reads
                    self._turn_away(Redirect("", str(error)), isinstance(error, StoreFull) and not served)
                await asyncio.sleep(RETRY_S)

    async def _stand_for_one_term(self) -> None:
        options = self._options
        async with AsyncExitStack() as stack:
            lock = LeaderLock(options.database, options.listening.advertised if options.listening else "")
            stack.callback(lock.release)
            journal = Journal(options.database, await self._win(lock))
            stack.callback(journal.close)
            lock.hold(journal.fail)
            self._redirect, self._disk_full = Redirect("", "it is loading the cluster's state"), False
            primary = await self._step_up(stack, journal)
            epoch, jobs = journal.term.epoch, len(primary.cluster.jobs.by_id)
            log.info("primary in epoch %d on %s, with %d unfinished jobs", epoch, options.database.name, jobs)
            await journal.failed.wait()
            assert journal.failure is not None
            raise journal.failure

    async def _win(self, lock: LeaderLock) -> Term:
        async with AsyncExitStack() as reading:
            while True:
                try:
                    return await lock.win(self._stand_by)
                except StoreFull as error:
                    if self.primary is None and (term := await lock.last_term()):
                        journal = Journal(self._options.database, term)
                        reading.callback(journal.close)
                        await self._step_up(reading, journal, str(error))
                    if self.primary is None or self.primary.cluster.journal.failure:
                        raise
                    self._turn_away(Redirect("", str(error)))
                await asyncio.sleep(RETRY_S)

    async def _step_up(self, stack: AsyncExitStack, journal: Journal, unwritable: str = "") -> Primary:
        """Serve what the store holds until `stack` closes."""
        cluster = Cluster(journal, await journal.scan(load), unwritable, self._credentials)
        if not unwritable:
            cluster.revocations.begin()
        stack.callback(cluster.close)
        primary = self.primary = Primary(cluster, self._options.patience)
        stack.push_async_callback(self._step_down)
        return primary

    def _stand_by(self, address: str, revocation_list: bytes) -> None:
        if self._credentials is not None:
            heed(self._credentials, revocation_list)
        cause = f"it is a standby, and the primary is {address or 'another controller'}"
        self._turn_away(Redirect(address, cause))

    def _turn_away(self, redirect: Redirect, disk_full: bool = False) -> None:
        if redirect != self._redirect:
            log.warning("not serving: %s", redirect.cause)
        self._redirect, self._disk_full = redirect, disk_full

    async def _step_down(self) -> None:
        self.primary = None
        self._redirect = _STEPPED_DOWN
        await asyncio.sleep(0.01)  # requests that the failure woke say so first
        tasks = list(self._connections.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _new_link(self) -> Link:
        return Link(MAX_HELLO_BYTES, self._accept)

    def _accept(self, link: Link) -> None:
        def forget(_: object) -> None:
            del self._connections[link]
            link.close()

        self._connections[link] = asyncio.create_task(self._converse(link))
        self._connections[link].add_done_callback(forget)

    async def _converse(self, link: Link) -> None:
        who, is_client, primary = "a peer", True, None
        try:
            if len(self._connections) > self._max_connections:
                link.send(Redirect("", f"it is at its limit of {self._max_connections:,} connections"))
                return
            async with asyncio.timeout(HELLO_TIMEOUT_S):
                hello = await link.receive()
            if not isinstance(hello, Hello) or hello.version != PROTOCOL_VERSION:
                raise XceError(
                    f"this controller speaks version {PROTOCOL_VERSION} of the protocol; use the same XCE"
                )
            peer = Peer(link, identify(link, hello.kind))
            who, is_client = f"the {peer.identity.role} {peer.name}", hello.kind == CLIENT
            if (primary := self.primary) is not None and (is_client or not primary.cluster.unwritable):
                await primary.serve(peer)
            elif self._disk_full and is_client:
                link.send(Refusal(self._redirect.cause))
            else:
                revoked = self._credentials.revoked.pem if self._credentials else b""
                link.send(replace(self._redirect, revocation_list=revoked))
        except (Disconnected, TimeoutError) as error:
            if not is_client:
                log.warning("%s has gone: %s", who, error)
        except StoreError:
            pass  # the term is over, which is logged once
        except XceError as error:
            log.warning("refused %s: %r", who, str(error))
            link.send(Refusal.of(error))
        except Exception as fault:
            log.exception("a fault while serving %s", who)
            if is_client:
                link.send(Refusal("the controller met a fault; its log has the details"))
            elif primary is not None:
                primary.cluster.journal.fail(StoreError(f"it met a fault: {fault!r}"))
