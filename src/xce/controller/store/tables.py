"""The tables, their version, and the epoch that fences every write to them."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, Final

from msgspec import Struct

from xce.controller.store.database import Connection
from xce.errors import InputError

SCHEMA_VERSION: Final = 1

# Each table's first column is its key.
TABLES: Final = {
    "leadership": "cluster TEXT PRIMARY KEY, version {int}, epoch {int}, address TEXT NOT NULL",
    "settings": "name TEXT PRIMARY KEY, data {bytes}",
    "hosts": "name TEXT PRIMARY KEY, data {bytes}",
    "submissions": "id {int} PRIMARY KEY, tasks {int}, owner TEXT NOT NULL, token {bytes}, data {bytes}, "
    "description {bytes}, UNIQUE (owner, token)",
    # Only while a submission has unfinished jobs, so no environment is kept longer than it is needed.
    "launches": "id {int} PRIMARY KEY, data {bytes}",
    "jobs": "id {int} PRIMARY KEY, submission_id {int}, state TEXT NOT NULL, data {bytes}",
}
MOVED: Final = "moved"  # a setting: where this store's state went

_ROWS_A_STATEMENT: Final = 200
_ROWS_A_PAGE: Final = 10_000


class Term(Struct, frozen=True):
    """One controller's time as the primary."""

    cluster: str
    epoch: int
    address: str


def current_term(connection: Connection) -> Term | None:
    """Return the latest term, or None for an empty database. One of an unknown version is refused."""
    if not connection.database.has_tables(connection):
        return None
    [(cluster, version, epoch, address)] = connection.execute(
        "SELECT cluster, version, epoch, address FROM leadership"
    )
    if version != SCHEMA_VERSION:
        raise InputError(
            f"{connection.database.name} has schema version {version}, and this XCE knows only "
            f"{SCHEMA_VERSION}; upgrade XCE"
        )
    return Term(cluster, epoch, address)


def begin_term(connection: Connection, address: str) -> Term:
    """Raise the epoch, after which no earlier primary can write. Creates the tables if there are none."""
    with connection.transaction():
        if current_term(connection) is None:
            create_tables(connection)
            insert(connection, "leadership", [(secrets.token_hex(8), SCHEMA_VERSION, 0, "")])
        if moved := connection.execute("SELECT data FROM settings WHERE name = ?", [MOVED]):
            raise InputError(
                f"this cluster's state has moved out of {connection.database.name}; "
                f"start the controller with --store {moved[0][0].decode()}"
            )
        [(cluster, epoch)] = connection.execute(
            "UPDATE leadership SET epoch = epoch + 1, address = ? RETURNING cluster, epoch", [address]
        )
    return Term(cluster, epoch, address)


def create_tables(connection: Connection) -> None:
    database = connection.database
    for name, columns in TABLES.items():
        typed = columns.format(
            int=f"{database.integer_type} NOT NULL", bytes=f"{database.bytes_type} NOT NULL"
        )
        connection.execute(f"CREATE TABLE {name} ({typed})")
    connection.execute("CREATE INDEX jobs_by_state ON jobs (state, id)")


def key_of(table: str) -> str:
    return TABLES[table].split()[0]


def insert(
    connection: Connection, table: str, rows: Sequence[Sequence[Any]], replacing: Sequence[str] = ()
) -> None:
    """Insert rows, many to a statement. Where a key exists, only the columns in `replacing` change."""
    if not rows:
        return
    blank = "(" + ",".join("?" * len(rows[0])) + ")"
    changes = ", ".join(f"{column} = excluded.{column}" for column in replacing)
    conflict = f" ON CONFLICT ({key_of(table)}) DO UPDATE SET {changes}" if changes else ""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        sql = f"INSERT INTO {table} VALUES {','.join([blank] * len(some))}{conflict}"
        connection.execute(sql, [value for row in some for value in row])


def pages(connection: Connection, select: str, key: str, first: int | str = 0) -> Iterator[list[Any]]:
    """Yield the rows of `select`, which ends in WHERE or AND and starts with `key`, a page at a time."""
    while rows := connection.execute(f"{select} {key} > ? ORDER BY {key} LIMIT {_ROWS_A_PAGE}", [first]):
        yield rows
        first = rows[-1][0]


def listed(ids: Sequence[int]) -> Iterator[str]:
    """Yield these ids as the right-hand sides of IN, a bounded number in each."""
    for start in range(0, len(ids), _ROWS_A_PAGE):
        yield "(" + ",".join(f"{number:d}" for number in ids[start : start + _ROWS_A_PAGE]) + ")"
