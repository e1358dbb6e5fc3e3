"""Drivers that need no cluster. Each layer uses only those listed before it.

- `cluster` closes the loop: a job ends at its start plus its run time.
- `replay` follows a recording, and `verify` says how the two differ.
- `branch/` leaves a recording for the closed loop, with alternative events.
- `batch` runs a replay, and then any branch, from start to end.
- `story/` tells why one job waited, and tries what would have helped.
- `debugger/` moves through a recording at a user's command.
"""
