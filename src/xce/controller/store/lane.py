"""A thread with a connection of its own, so that the event loop never waits for the database."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, TypeVar

from xce.controller.store.database import Connection, Database

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Work = tuple[Callable[[Connection], Any], Callable[[Any, Exception | None], None]]


class Lane:
    """Runs work in order. The thread is a daemon, so that a database that hangs cannot hold up an exit."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_Work | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def start(self, work: Callable[[Connection], _T], done: Callable[[_T, Exception | None], None]) -> None:
        """Have `work` run, then `done` called in the event loop with its result or its error."""
        self._queue.put((work, done))

    async def call(
        self, work: Callable[Concatenate[Connection, _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        future: asyncio.Future[_T] = self._loop.create_future()

        def done(result: _T, error: Exception | None) -> None:
            if future.cancelled():
                return
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)

        self.start(lambda connection: work(connection, *args, **kwargs), done)
        return await future

    def close(self, wait_s: float = 0) -> None:
        """End the thread and its connection, after the work that it has been given."""
        self._queue.put(None)
        self._thread.join(wait_s)

    def _run(self) -> None:
        connection = None
        while (item := self._queue.get()) is not None:
            work, done = item
            result, error = None, None
            try:
                connection = connection or self._database.connect()
                result = work(connection)
            except Exception as failure:
                error = failure
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(done, result, error)
            del item, work, done, result
        if connection is not None:
            connection.close()
