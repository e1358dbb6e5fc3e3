"""The Python API for a live cluster."""
