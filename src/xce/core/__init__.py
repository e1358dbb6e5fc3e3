"""The deterministic core: events in, decisions out. Start at `engine.py`."""
