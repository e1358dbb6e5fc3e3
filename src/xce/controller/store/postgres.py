"""PostgreSQL, version 14 or later: one database for each cluster.

The leader holds an advisory lock. The server frees it at once when the leader dies, and after `LEASE_S`
when it falls silent, so no two clocks are ever compared. The lock only decides who should lead: it is
the epoch, checked in every transaction, that keeps an old leader from writing.
"""

import re
from collections.abc import Sequence
from typing import Any, Final

import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict

from xce.controller.store.connection import URL_FORM, Connection, Database, StoreError, StoreFull
from xce.errors import InputError

LEASE_S: Final = 3
OLDEST_VERSION: Final = 14

_ROWS_WORTH_A_COPY: Final = 4
_LOCK: Final = int.from_bytes(b"xce")
_APPLICATION: Final = "xce-controller"
_DEFAULTS: Final = {
    "connect_timeout": 2,
    "tcp_user_timeout": 4000,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
}
# Whatever the server, the database or the role has set. The last came with version 17.
_NO_TIMEOUTS: Final = (
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', "
    "'idle_in_transaction_session_timeout', 'statement_timeout', 'lock_timeout', 'transaction_timeout')"
)


class _EscapingDumper(Dumper):
    """Writes what an encoding such as LATIN1 lacks as an escape, so that no user's text can fail a commit."""

    def dump(self, obj: str) -> bytes:
        assert self.connection is not None
        return obj.encode(self.connection.info.encoding, "backslashreplace")


class _Connection(Connection):
    def insert(self, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        """The driver parses a statement's parameters in Python, so COPY is far cheaper for many rows."""
        if on_conflict or len(rows) < _ROWS_WORTH_A_COPY:
            super().insert(table, rows, on_conflict)
            return
        try:
            with self._driver.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise self.database.explain(error) from error


class Postgres(Database):
    is_local = False
    placeholder = "%s"
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    types = {"int": "BIGINT", "bytes": "BYTEA"}
    driver_error = psycopg.Error

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        refusal = InputError(
            "the store's address holds a password, which other users can see in the process list; "
            "put it in ~/.pgpass or PGPASSWORD instead"
        )
        if re.search(":.*@", rest, re.DOTALL):
            raise refusal
        try:
            given = conninfo_to_dict(f"{scheme.lower()}://{rest}")
        except psycopg.Error:
            raise InputError(URL_FORM) from None
        if any("password" in key for key in given):
            raise refusal
        self.name = url
        # Left to itself, the driver gives a SQL_ASCII database's text as bytes.
        self._parameters = _DEFAULTS | given | {"application_name": _APPLICATION, "client_encoding": "UTF8"}

    def connect(self) -> Connection:
        try:
            driver = psycopg.connect(autocommit=True, **self._parameters)  # type: ignore[arg-type]
        except psycopg.Error as error:
            raise self.explain(error) from error
        connection = _Connection(self, driver)
        if driver.info.server_version < OLDEST_VERSION * 10_000:
            connection.close()
            raise InputError(f"{self.name} is too old; XCE needs PostgreSQL {OLDEST_VERSION} or later")
        connection.execute(_NO_TIMEOUTS)
        if (encoding := driver.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            connection.execute("SELECT set_config('client_encoding', ?, false)", [encoding])
            driver.adapters.register_dumper(str, _EscapingDumper)
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
        return connection

    def explain(self, error: Exception) -> StoreError:
        text = " ".join(str(error).partition("\n")[0].split())
        if isinstance(error, psycopg.errors.DiskFull):
            return StoreFull(f"cannot write to {self.name} ({text}); free some space on its disk")
        return StoreError(f"cannot use {self.name}: {text}")

    def has_tables(self, connection: Connection) -> bool:
        return bool(connection.execute("SELECT to_regclass('leadership') IS NOT NULL")[0][0])

    def create_grouped(self, connection: Connection, table: str, columns: str, key: Sequence[str]) -> None:
        # PostgreSQL groups by hashing, and could not index a long name.
        connection.execute(f"CREATE TABLE {table} ({columns})")
        connection.execute(f"CREATE INDEX {table}_by_{key[0]} ON {table} ({key[0]})")

    def try_lead(self, connection: Connection) -> bool:
        for setting in ("idle_session_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"SET {setting} = '{LEASE_S}s'")
        if not connection.execute(f"SELECT pg_try_advisory_lock({_LOCK})")[0][0]:
            return False
        # A leader that was paused inside a transaction still holds the row that the epoch is in.
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() "
            "AND usename = current_user AND application_name = ? AND backend_xid IS NOT NULL",
            [_APPLICATION],
        )
        return True
