"""Where a cluster's state lasts: one set of tables and statements, over SQLite or PostgreSQL."""
