"""A connection to any kind of database, and where work on it runs.

`Database` is all that differs between the kinds: connecting, their errors, and who may lead. A `Connection`
blocks, so the controller uses each through a `Lane`: a thread of its own, or the event loop.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, Final, TypeVar, TypeVarTuple

from xce.errors import XceError

URL_FORM: Final = "write the store's address as postgresql://USER@HOST:PORT/DATABASE"

_ROWS_A_STATEMENT: Final = 200
_ROWS_A_PAGE: Final = 2_000

_Args = TypeVarTuple("_Args")
_T = TypeVar("_T")
_Work = tuple[Callable[["Connection"], Any], Callable[[Any, Exception | None], None]]


class StoreError(XceError):
    """The store failed. The controller stops serving, and starts again from what the store holds."""


class StoreFull(StoreError):
    """A write certainly did not happen, for lack of space."""


class Fenced(StoreError):
    """Another controller has become the primary."""


class Connection:
    """A connection in autocommit mode, for one thread at a time. Statements use `?` for parameters."""

    def __init__(self, database: "Database", driver: Any) -> None:
        self.database = database
        self._driver = driver

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run a statement and return all its rows."""
        try:
            cursor = self._driver.execute(sql.replace("?", self.database.placeholder), parameters or ())
            return list(cursor.fetchall()) if cursor.description else []
        except self.database.driver_error as error:
            raise self.database.explain(error) from error

    def execute_for(self, ids: Collection[int], sql: str) -> list[Any]:
        """Run a statement in which {ids} stands for these, a bounded number at a time."""
        return [row for some in listed(ids) for row in self.execute(sql.replace("{ids}", some))]

    def typed(self, definition: str) -> str:
        """Replace {int} and {bytes} with what this database calls them."""
        return definition.format_map({name: f"{kind} NOT NULL" for name, kind in self.database.types.items()})

    def insert(self, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        """Insert rows, many to a statement."""
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            blanks = ",".join(["(" + ",".join("?" * len(some[0])) + ")"] * len(some))
            self.execute(f"INSERT INTO {table} VALUES {blanks} {on_conflict}", list(chain(*some)))

    def pages(self, select: str, *key: str) -> Iterator[list[Any]]:
        """Yield the rows of `select`, which starts with the columns of `key` and ends in WHERE or AND."""
        columns, past, last = ", ".join(key), "1 = 1", ()
        while rows := self.execute(f"{select} {past} ORDER BY {columns} LIMIT {_ROWS_A_PAGE}", last):
            yield rows
            past, last = f"({columns}) > ({','.join('?' * len(key))})", rows[-1][: len(key)]

    @contextmanager
    def transaction(self, reading: bool = False) -> Iterator[None]:
        """One that is only `reading` sees the store as of one moment, and holds up no writer."""
        self.execute(self.database.begin_reading if reading else self.database.begin)
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(StoreError):
                self.execute("ROLLBACK")
            raise

    def close(self) -> None:
        with suppress(self.database.driver_error):
            self._driver.close()


class Database(ABC):
    name: str  # for messages; it holds no password
    is_local: bool  # no statement waits for a network
    placeholder: str
    begin: str
    begin_reading: str
    types: dict[str, str]  # its names for "int" and "bytes"
    driver_error: type[Exception]

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def explain(self, error: Exception) -> StoreError:
        """Return the `StoreError` for one of the driver's errors."""

    @abstractmethod
    def has_tables(self, connection: Connection) -> bool: ...

    @abstractmethod
    def create_grouped(self, connection: Connection, table: str, columns: str, key: Sequence[str]) -> None:
        """Make a table in which it is cheap to read a range of `key[0]`, grouped by a prefix of `key`."""

    @abstractmethod
    def try_lead(self, connection: Connection) -> bool:
        """Take the right to lead, if it is free. It lasts while `connection` is used every second."""


class Lane:
    """Runs work at once, holding up the event loop. For a local file that costs less than a thread's turn."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._connection: Connection | None = None

    def start(self, work: Callable[[Connection], _T], done: Callable[[_T, Exception | None], None]) -> None:
        """Have `work` run, then `done` called in the event loop with its result or its error."""
        done(*self._attempt(work))

    async def call(self, work: Callable[[Connection, *_Args], _T], *args: *_Args) -> _T:
        future: asyncio.Future[_T] = self._loop.create_future()

        def done(result: _T, error: Exception | None) -> None:
            if future.cancelled():
                return
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)

        self.start(lambda connection: work(connection, *args), done)
        return await future

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _attempt(self, work: Callable[[Connection], Any]) -> tuple[Any, Exception | None]:
        try:
            self._connection = self._connection or self._database.connect()
            return work(self._connection), None
        except Exception as error:
            return None, error


class ThreadLane(Lane):
    """Runs work in order. The thread is a daemon, so that a database that hangs cannot hold up an exit."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._queue: SimpleQueue[_Work | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def start(self, work: Callable[[Connection], _T], done: Callable[[_T, Exception | None], None]) -> None:
        self._queue.put((work, done))

    def close(self) -> None:
        """End the thread after the work that it has been given, waiting only a moment for that."""
        self._queue.put(None)
        self._thread.join(0.2)

    def _run(self) -> None:
        while self._run_next():
            pass
        super().close()

    def _run_next(self) -> bool:
        if (item := self._queue.get()) is None:
            return False
        work, done = item
        outcome = self._attempt(work)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(done, *outcome)
        return True


def listed(ids: Collection[int]) -> Iterator[str]:
    """Yield these ids as the right-hand sides of IN, a bounded number in each."""
    numbers = map("{:d}".format, ids)
    while some := ",".join(islice(numbers, _ROWS_A_PAGE)):
        yield f"({some})"
