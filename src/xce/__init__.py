"""XCE: a batch scheduler whose one deterministic core decides live, in replay and in simulation."""

from xce import compiled

__version__ = "0.2.0"

compiled.bypass_stale_binaries()
