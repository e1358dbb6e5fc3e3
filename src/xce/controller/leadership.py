"""Becoming the primary, and noticing when that is over. The database is the only judge."""

import asyncio
import threading
from collections.abc import Callable
from typing import Final

from xce.controller.revoking import stored_list
from xce.controller.store.connection import Connection, Database, ThreadLane
from xce.controller.store.schema import Term, begin_term, current_term

POLL_S: Final = 0.2
RENEW_S: Final = 0.5


class LeaderLock:
    """One try at leading: `win`, `hold`, then `release`."""

    def __init__(self, database: Database, address: str) -> None:
        self._address = address
        self._lane = ThreadLane(database)
        self._released = threading.Event()

    async def win(self, standing_by: Callable[[str, bytes], None]) -> Term:
        """Wait to lead. Until then, keep calling `standing_by` with the primary's address and
        the list of revoked controllers."""
        while True:
            won, term = await self._lane.call(self._try)
            if won and term is not None:
                return term
            revoked = await self._lane.call(stored_list) if term else b""
            standing_by(term.address if term and term.address != self._address else "", revoked)
            await asyncio.sleep(POLL_S)

    async def last_term(self) -> Term | None:
        return await self._lane.call(current_term)

    def hold(self, lost: Callable[[Exception], None]) -> None:
        """Renew the lock from its own thread, so that a busy event loop does not lose it."""
        self._lane.start(self._renew, lambda _, error: lost(error) if error else None)

    def release(self) -> None:
        self._released.set()
        self._lane.close()

    def _try(self, connection: Connection) -> tuple[bool, Term | None]:
        if connection.database.try_lead(connection):
            return True, begin_term(connection, self._address)
        return False, current_term(connection)

    def _renew(self, connection: Connection) -> None:
        while not self._released.wait(RENEW_S):
            connection.execute("SELECT 1")
