"""The tables, the numbered migrations that make them, and the epoch that fences every write to them.

A new database goes through every migration, so it equals one that was upgraded. To change the tables, append
a migration; never edit one that has been released. Migrations run in the transaction that begins a term: only
the controller that leads runs them, no earlier primary can write meanwhile, and a crash undoes them whole.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from msgspec import Struct, convert, msgpack

from xce.controller import log
from xce.controller.records import UNFINISHED, Job, Submission
from xce.controller.store.attempts import ATTEMPTS_KEY, Attempt, create_attempts
from xce.controller.store.connection import Connection
from xce.errors import InputError

MOVED: Final = "moved"  # a setting: where this store's state went


class Term(Struct, frozen=True):
    """One controller's time as the primary."""

    cluster: str
    epoch: int
    address: str


class Migration(NamedTuple):
    apply: Callable[[Connection], None]
    adds: dict[str, tuple[str, ...]]  # tables, each with its key, which is its first columns


def _create_first_tables(connection: Connection) -> None:
    for table in (
        "leadership (cluster TEXT PRIMARY KEY, version {int}, epoch {int}, address TEXT NOT NULL)",
        "settings (name TEXT PRIMARY KEY, data {bytes})",
        "hosts (name TEXT PRIMARY KEY, data {bytes})",
        "submissions (id {int} PRIMARY KEY, tasks {int}, owner TEXT NOT NULL, token {bytes}, data {bytes}, "
        "description {bytes}, UNIQUE (owner, token))",
        # Only while a submission has unfinished jobs, so no environment is kept longer than it is needed.
        "launches (id {int} PRIMARY KEY, data {bytes})",
        "jobs (id {int} PRIMARY KEY, submission_id {int}, state TEXT NOT NULL, data {bytes})",
    ):
        connection.execute(f"CREATE TABLE {connection.typed(table)}")
    connection.execute("CREATE INDEX jobs_by_state ON jobs (state, id)")
    connection.insert("leadership", [(secrets.token_hex(8), 0, 0, "")])


def _make_version_2(connection: Connection) -> None:
    """Version 1 spread a request over a job and its submission, and kept only a job's last attempt."""
    create_attempts(connection)
    kept_launches = "kept_launches (id {int} PRIMARY KEY, until_day {int}, data {bytes})"
    connection.execute(f"CREATE TABLE {connection.typed(kept_launches)}")
    names = ("queue", "priority", "resreq", "limit_ns", "held", "slots", "project", "begin_ns", "rerunnable")
    for rows in connection.pages("SELECT id, submission_id, data FROM jobs WHERE", "id"):
        jobs, attempts, submissions = [], [], {}
        select = "SELECT id, data FROM submissions WHERE id IN {ids}"
        for key, data in connection.execute_for({row[1] for row in rows}, select):
            old = msgpack.decode(data)
            submissions[key] = old[4:8], convert(old[:4] + old[8:], Submission)
        for _, key, data in rows:
            old, (common, submission) = msgpack.decode(data), submissions[key]
            job = convert([*old[:3], dict(zip(names, old[3:8] + common, strict=True)), *old[8:]], Job)
            jobs.append((job.id, key, state := job.state.value, msgpack.encode(job)))
            if job.run is not None and job.state not in UNFINISHED:
                attempts.append(Attempt.of(job, submission, job.run, state, job.end_ns, job.exit_code))
        connection.insert("jobs", jobs, "ON CONFLICT (id) DO UPDATE SET data = excluded.data")
        connection.insert("attempts", attempts)
    for rows in connection.pages("SELECT * FROM submissions WHERE", "id"):
        olds = [(row, msgpack.decode(row[4])) for row in rows]
        kept = [(*row[:4], msgpack.encode(old[:4] + old[8:]), row[5]) for row, old in olds]
        connection.insert("submissions", kept, "ON CONFLICT (id) DO UPDATE SET data = excluded.data")


# The first makes version 1.
MIGRATIONS: Final = (
    Migration(
        _create_first_tables,
        {"leadership": ("cluster",), "settings": ("name",), "hosts": ("name",)}
        | {"submissions": ("id",), "launches": ("id",), "jobs": ("id",)},
    ),
    Migration(_make_version_2, {"attempts": ATTEMPTS_KEY, "kept_launches": ("id",)}),
)
SCHEMA_VERSION: Final = len(MIGRATIONS)


def tables_of(version: int) -> dict[str, tuple[str, ...]]:
    return {table: key for migration in MIGRATIONS[:version] for table, key in migration.adds.items()}


def stored_version(connection: Connection) -> int:
    """Return 0 for an empty database. A version from the future is refused."""
    if not connection.database.has_tables(connection):
        return 0
    version: int = connection.execute("SELECT version FROM leadership")[0][0]
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{connection.database.name} has schema version {version}, and this XCE knows only up to "
            f"{SCHEMA_VERSION}; upgrade XCE"
        )
    return version


def migrate(connection: Connection, target: int = SCHEMA_VERSION) -> None:
    """Bring the tables up to a version, inside the caller's transaction."""
    found = stored_version(connection)
    for version in range(found + 1, target + 1):
        if found:
            log.info("migrating %s to schema version %d", connection.database.name, version)
        MIGRATIONS[version - 1].apply(connection)
        connection.execute("UPDATE leadership SET version = ?", [version])


def current_term(connection: Connection) -> Term | None:
    """Return the latest term, or None for an empty database."""
    if not stored_version(connection):
        return None
    return Term(*connection.execute("SELECT cluster, epoch, address FROM leadership")[0])


def begin_term(connection: Connection, address: str) -> Term:
    """Raise the epoch, after which no earlier primary can write, and bring the tables up to date."""
    with connection.transaction():
        if not stored_version(connection):
            migrate(connection)
        if moved := read_setting(connection, MOVED):
            raise InputError(
                f"this cluster's state has moved out of {connection.database.name}; "
                f"start the controller with --store {moved.decode()}"
            )
        [(cluster, epoch)] = connection.execute(
            "UPDATE leadership SET epoch = epoch + 1, address = ? RETURNING cluster, epoch", [address]
        )
        migrate(connection)
    return Term(cluster, epoch, address)


def read_setting(connection: Connection, name: str) -> bytes:
    rows = connection.execute("SELECT data FROM settings WHERE name = ?", [name])
    return rows[0][0] if rows else b""


def save_settings(connection: Connection, rows: Sequence[tuple[str, bytes]]) -> None:
    connection.insert("settings", rows, "ON CONFLICT (name) DO UPDATE SET data = excluded.data")
