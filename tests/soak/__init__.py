"""The fault soak: real daemons over TLS on PostgreSQL, killed and paused while jobs flow through them."""
