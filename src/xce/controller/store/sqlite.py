"""SQLite: one file, private to its owner and synced at every commit. A lock beside it decides who leads."""

import fcntl
import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import psutil

from xce.controller.store.connection import Connection, Database, StoreError, StoreFull
from xce.errors import InputError

# SQLite's write-ahead log needs memory that all its users share, and locks that cannot lapse.
_NETWORK_FILE_SYSTEMS: Final = re.compile(
    r"nfs4?|cifs|smb3|afs|lustre|gpfs|beegfs|ceph|panfs|pvfs2|wekafs|gfs2|ocfs2"
    r"|fuse\.(sshfs|glusterfs|ceph|ceph-fuse|juicefs|s3fs|gcsfuse|rclone)"
)


class _Connection(Connection):
    lock: int | None = None

    def close(self) -> None:
        super().close()
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None


class Sqlite(Database):
    is_local = True
    placeholder = "?"
    begin = "BEGIN IMMEDIATE"
    begin_reading = "BEGIN"
    types = {"int": "INTEGER", "bytes": "BLOB"}
    driver_error = sqlite3.Error

    def __init__(self, path: str) -> None:
        self.name = os.path.abspath(path)
        if _NETWORK_FILE_SYSTEMS.fullmatch(kind := _file_system(path)):
            raise InputError(
                f"{self.name} is on a network file system ({kind}), where SQLite is not safe; set XCE_DIR "
                "to a folder on a local disk, and move the files of any earlier cluster there"
            )

    def connect(self) -> Connection:
        try:
            if not os.path.exists(self.name):  # closing a file that SQLite has open would drop its locks
                os.close(os.open(self.name, os.O_CREAT | os.O_WRONLY, 0o600))
            elif (mode := os.stat(self.name).st_mode) & 0o007:  # a copy, and it holds environments
                with suppress(PermissionError):
                    os.chmod(self.name, mode & 0o770)
            driver = sqlite3.connect(self.name, isolation_level=None, cached_statements=512)
        except (OSError, sqlite3.Error) as error:
            raise self.explain(error) from error
        connection = _Connection(self, driver)
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA temp_store = MEMORY")  # the cluster's may be the only writable folder
            connection.execute("PRAGMA journal_size_limit = 67108864")  # a migration's log is given back
        except BaseException:
            connection.close()
            raise
        return connection

    def explain(self, error: Any) -> StoreError:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            raise InputError(
                f"{self.name} is damaged or is not a database; restore a backup, or move it away"
            )
        if code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
            return StoreFull(f"cannot write to {self.name} ({error}); free some space on its disk")
        return StoreError(f"cannot use {self.name}: {getattr(error, 'strerror', error)}")

    def has_tables(self, connection: Connection) -> bool:
        return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'leadership'"))

    def create_grouped(self, connection: Connection, table: str, columns: str, key: Sequence[str]) -> None:
        # SQLite groups by sorting, unless the rows lie in that order already.
        connection.execute(f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({', '.join(key)})) WITHOUT ROWID")

    def try_lead(self, connection: Connection) -> bool:
        assert isinstance(connection, _Connection)
        try:
            if connection.lock is None:
                connection.lock = os.open(self.name + ".lock", os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(connection.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            raise self.explain(error) from error
        return True


def _file_system(path: str) -> str:
    """Return the type of the file system that holds a path, or would."""
    real = Path(path).resolve()
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((mounts[place] for place in (real, *real.parents) if place in mounts), "")
