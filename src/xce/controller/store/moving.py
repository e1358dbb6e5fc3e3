"""Moving a cluster's state to another database, while no controller runs on either.

The source is marked before the copy is committed, so there is never a moment when both could run its jobs.
"""

from contextlib import closing

from xce.controller.store.database import Database
from xce.controller.store.tables import MOVED, TABLES, create_tables, current_term, insert, key_of, pages
from xce.errors import InputError, XceError


def move_state(source: Database, target: Database) -> int:
    """Copy every row, and return how many jobs there were."""
    with closing(source.connect()) as old, closing(target.connect()) as new:
        for database, connection in ((source, old), (target, new)):
            if not database.try_lead(connection):
                raise XceError(f"a controller is running on {database.name}; stop it first")
        if current_term(old) is None:
            raise InputError(f"{source.name} holds no cluster")
        moved = old.execute("SELECT data FROM settings WHERE name = ?", [MOVED])
        if moved and moved[0][0].decode() != target.name:
            raise XceError(f"this cluster's state has already moved to {moved[0][0].decode()}")
        with new.transaction():
            if current_term(new) is None:
                create_tables(new)
            elif new.execute("SELECT 1 FROM jobs LIMIT 1"):
                raise XceError(f"{target.name} already holds a cluster's jobs; give an empty database")
            for table in TABLES:
                new.execute(f"DELETE FROM {table}")
                key = key_of(table)
                for rows in pages(old, f"SELECT * FROM {table} WHERE", key, 0 if key == "id" else ""):
                    insert(new, table, rows)
            new.execute("DELETE FROM settings WHERE name = ?", [MOVED])
            insert(old, "settings", [(MOVED, target.name.encode())], ["data"])
        return int(new.execute("SELECT COUNT(*) FROM jobs")[0][0])
