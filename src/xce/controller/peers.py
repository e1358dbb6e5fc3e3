"""Who is at the other end of a connection, what they may send, and how to ask them something.

Identity comes from the certificate, or from the kernel for the Unix socket, and never from a message.
"""

import asyncio
import os
import socket
import struct
from typing import Final, TypeVar

from xce.errors import XceError
from xce.tls.identity import Identity, Role, login_name, peer_identity
from xce.wire import queries, scheduling, working
from xce.wire.link import Link
from xce.wire.messages import CLIENT, SCHEDULER, WORKER, Message, Refusal

QUERY_TIMEOUT_S: Final = 5.0
MAX_OPEN_QUERIES: Final = 256  # to one peer

# What daemons may send. Clients' requests are in `primary`.
_PERMITTED: Final = {
    Role.WORKER: (working.Join, working.Ended, working.Usage, working.Lease, working.Frame),
    Role.SCHEDULER: (scheduling.Decisions, scheduling.Checkpoint, scheduling.CaughtUp, scheduling.Stalled),
}
# The roles that may come as each kind of peer. The controller's own user has the first.
_ROLES: Final = {CLIENT: (Role.ADMIN, Role.USER), WORKER: (Role.WORKER,), SCHEDULER: (Role.SCHEDULER,)}

_Reply = TypeVar("_Reply", bound=Message)


def identify(link: Link, kind: str) -> Identity:
    """Return who the peer is, if it may come as this kind."""
    roles = _ROLES.get(kind)
    if roles is None:
        raise XceError(f"no peer is of the kind {kind[:40]!r}")
    if certificate := link.transport.get_extra_info("peercert"):
        identity = peer_identity(certificate)
    else:
        layout = struct.Struct("iII")
        connection = link.transport.get_extra_info("socket")
        _, uid, _ = layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
        identity = Identity(login_name(uid), roles[0] if uid in (0, os.geteuid()) else Role.USER, "")
    if identity.role not in roles:
        raise XceError(
            f"{identity.name} has the role {identity.role} and cannot connect as a {kind}; "
            f"that takes credentials from `xceadmin cert issue NAME --role {roles[-1]}`"
        )
    return identity


class Peer:
    def __init__(self, link: Link, identity: Identity) -> None:
        self.link = link
        self.identity = identity
        self.name = identity.name
        self.is_admin = identity.role is Role.ADMIN
        self._queries: dict[int, asyncio.Future[Message]] = {}
        self._last_query = 0
        link.closed.add_done_callback(self._abandon_queries)

    def may_not_send(self, message: Message) -> XceError:
        return XceError(f"the role {self.identity.role} may not send {type(message).__name__}")

    def may_touch(self, owner: str) -> bool:
        return self.is_admin or owner == self.name

    def check_owner(self, job_id: int, owner: str, act: str = "change it") -> None:
        if not self.may_touch(owner):
            raise XceError(f"job {job_id} belongs to {owner}; only its owner or an admin may {act}")

    async def receive(self) -> Message:
        """Return a daemon's next message, other than answers to `ask`."""
        while True:
            if not isinstance(message := await self.link.receive(), queries.Answer):
                if type(message) not in _PERMITTED[self.identity.role]:
                    raise self.may_not_send(message)
                return message
            if (future := self._queries.get(message.id)) is not None and not future.done():
                future.set_result(message.reply)

    async def ask(self, question: Message, expected: type[_Reply], timeout_s: float = 0) -> _Reply:
        """Return the peer's answer, or raise: on every path the caller has something to reply."""
        role, timeout_s = self.identity.role, timeout_s or QUERY_TIMEOUT_S
        if self.link.ended:
            raise self._gone().error()
        if len(self._queries) >= MAX_OPEN_QUERIES:
            raise XceError("server busy, try again")
        query_id = self._last_query = self._last_query + 1
        self.link.send(queries.Query(query_id, question))
        future = self._queries[query_id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout_s):
                reply = await future
        except TimeoutError:
            raise XceError(
                f"request timeout: the {role} did not answer in {timeout_s:g} s; try again"
            ) from None
        finally:
            del self._queries[query_id]
        if isinstance(reply, Refusal):
            raise reply.error()
        if not isinstance(reply, expected):
            raise XceError(f"the {role} gave the wrong kind of answer; check that it runs the same version")
        return reply

    def _gone(self) -> Refusal:
        return Refusal(f"{self.identity.role} not connected: {self.link.ended}; try again")

    def _abandon_queries(self, _: object) -> None:
        for future in self._queries.values():
            if not future.done():
                future.set_result(self._gone())
