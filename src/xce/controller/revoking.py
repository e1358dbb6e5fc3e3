"""Revoked certificates. A controller refuses their holders, and passes on the signed list of controllers.

That list is in the store, where standbys read it. A controller that finds itself on it stops.
"""

from typing import Final

from msgspec import msgpack

from xce.controller import log
from xce.controller.journal import Journal
from xce.controller.peers import Peer
from xce.controller.store.connection import Connection
from xce.controller.store.schema import read_setting
from xce.controller.store.state import State
from xce.errors import InputError, RevokedError, XceError
from xce.text.units import counted
from xce.tls.credentials import Credentials
from xce.wire.administration import Revoke
from xce.wire.messages import Done, RevocationList
from xce.wire.route import REVOKED

_SERIALS: Final = "revoked"  # these two are settings
_SIGNED_LIST: Final = "revocation_list"


class Revocations:
    def __init__(
        self, journal: Journal, state: State, peers: set[Peer], credentials: Credentials | None
    ) -> None:
        """A controller with no credentials cannot check a list, and only stores it."""
        self.serials = state.setting(_SERIALS, set[str], set())
        self.signed_list = state.setting(_SIGNED_LIST, bytes, b"")
        self._journal = journal
        self._peers = peers
        self._credentials = credentials

    def begin(self) -> None:
        """Before the term's first peer, take the newer of the store's list and this machine's."""
        if self._credentials is not None:
            heed(self._credentials, self.signed_list)
            revoked = self._credentials.revoked
            if revoked.serials.issuperset(revoked.signed(self.signed_list) or ()):
                self._store(revoked.pem)

    def check(self, peer: Peer) -> None:
        if peer.identity.serial in self.serials:
            raise RevokedError(f"the certificate of {peer.name} has been revoked; ask an admin for a new one")

    async def revoke(self, peer: Peer, request: Revoke) -> Done:
        if request.revocation_list:
            self._take_list(request.revocation_list)
        self.serials.update(serial for serial in request.serials if serial)
        self._journal.save_setting(_SERIALS, self.serials)
        for other in self._peers - {peer}:
            if other.identity.serial in self.serials:
                other.link.abort(REVOKED)
        log.info("%s revoked %s", peer.name, counted(len(request.serials), "certificate"))
        if request.revocation_list and self._credentials is not None:
            await self._journal.committed()
            self._spread_list(self._credentials, peer)
        return Done()

    def _take_list(self, pem: bytes) -> None:
        if self._credentials is not None:
            revoked = self._credentials.revoked
            if (serials := revoked.signed(pem)) is None:
                raise InputError("this controller's credentials come from another authority")
            if not revoked.learn(pem) and not serials <= revoked.serials:
                raise XceError("another controller was revoked at the same time; try again")
            pem = revoked.pem
        self._store(pem)

    def _store(self, pem: bytes) -> None:
        if pem != self.signed_list:
            self.signed_list = pem
            self._journal.save_setting(_SIGNED_LIST, pem)

    def _spread_list(self, credentials: Credentials, admin: Peer) -> None:
        for other in self._peers - {admin}:
            if other.identity.serial:
                other.link.send(RevocationList(self.signed_list))
        credentials.revoked.save()
        try:
            credentials.check_not_revoked()
        except InputError as error:
            admin.link.send(Done())
            admin.link.close()
            self._journal.fail(error)


def stored_list(connection: Connection) -> bytes:
    setting = read_setting(connection, _SIGNED_LIST)
    return setting and msgpack.decode(setting, type=bytes)


def heed(credentials: Credentials, pem: bytes) -> None:
    """Keep a list if it is newer. Raises if this controller is revoked."""
    if credentials.revoked.learn(pem):
        credentials.revoked.save()
    credentials.check_not_revoked()
