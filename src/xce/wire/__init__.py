"""The messages of live connections, the links that carry them, and the schemas of recordings."""
