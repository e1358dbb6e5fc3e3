"""All that differs between databases: connecting, their errors, and who may lead.

Everything here blocks; `lane` decides where it runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final

from xce.errors import InputError, XceError

URL_FORM: Final = "write the store's address as postgresql://USER@HOST:PORT/DATABASE"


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

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute(self.database.begin)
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
    integer_type: str
    bytes_type: str
    driver_error: type[Exception]

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def explain(self, error: Exception) -> StoreError:
        """Return the `StoreError` for one of the driver's errors."""

    @abstractmethod
    def has_tables(self, connection: Connection) -> bool: ...

    @abstractmethod
    def try_lead(self, connection: Connection) -> bool:
        """Take the right to lead, if it is free. It lasts while `connection` is used every second."""


def open_url(url: str) -> Database:
    """Return the shared database at an address that a user gave."""
    if not url.lower().startswith(("postgresql://", "postgres://")):
        raise InputError(URL_FORM)
    try:
        from xce.controller.store.postgres import Postgres
    except ImportError as error:
        raise XceError("PostgreSQL needs its driver; install XCE with its extra, as `.[postgres]`") from error
    return Postgres(url)
