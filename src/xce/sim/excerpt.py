"""`snapshot save`: a recording that starts at the debugger's last boundary and goes on as this one does."""

from xce.core.engine import Core
from xce.replay.entries import Session, SnapshotEntry
from xce.replay.recorder import make_header
from xce.replay.writer import Writer
from xce.sim.debugger import Debugger


def save_excerpt(debugger: Debugger, core: Core, path: str) -> int:
    """Return how many sessions follow the snapshot. After a divergence, none of the recorded ones do."""
    recording = debugger.recording
    header = make_header("replay", debugger.registry, core.config.picker_names())
    with Writer(path) as writer:
        writer.write(header)
        writer.write(SnapshotEntry(core.snapshot()))
        if debugger.replay.divergence:
            return 0
        mark = recording.seek(sessions=max(debugger.position - 1, 0))
        entries = recording.entries(mark)
        next(entries)
        position = mark.sessions
        for entry in entries:
            position += isinstance(entry, Session)
            resync = isinstance(entry, SnapshotEntry) and entry.resync
            if position > debugger.position or (resync and position == debugger.position):
                writer.write(entry)
    return position - debugger.position
