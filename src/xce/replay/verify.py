"""Words for a replay that is not the recording: what differs beforehand, a divergence, a picker's fault."""

import traceback
from itertools import zip_longest

import xce
from xce.core.model.decisions import Decision
from xce.errors import PickerError
from xce.pickers.registry import Registry
from xce.recording.describe import describe
from xce.recording.entries import Session
from xce.recording.reader import Recording
from xce.replay.player import Divergence
from xce.text.times import format_instant
from xce.text.units import counted

_CONTEXT = 5


def differences(recording: Recording, registry: Registry) -> list[str]:
    """Return how this program and its pickers differ from those that made the recording."""
    found = []
    for header in recording.headers:
        if header.product_version != xce.__version__:
            found.append(f"it was recorded by XCE {header.product_version}, and this is {xce.__version__}")
        loaded = registry.fingerprints(header.pickers)
        for name, fingerprint in header.pickers.items():
            if name not in loaded:
                found.append(f"it was recorded with the picker {name}, which is not loaded (see --plugin)")
            elif loaded[name] != fingerprint:
                found.append(f"the source of the picker {name} has changed since it was recorded")
    return list(dict.fromkeys(found))


def describe_divergence(divergence: Divergence) -> list[str]:
    """Return the first pair of decisions that differ, after what led up to it."""
    session = divergence.session
    pairs = enumerate(zip_longest(session.decisions, divergence.replayed))
    index, (recorded, replayed) = next(pair for pair in pairs if pair[1][0] != pair[1][1])
    texts = [_decision_text(recorded), _decision_text(replayed)]
    if texts[0] == texts[1]:
        texts = [repr(recorded), repr(replayed)]
    return [
        f"Divergence in {session_title(divergence.number, session)}, at decision {index + 1}:",
        *_latest("event", [describe(event) for event in session.events[-_CONTEXT:]], len(session.events)),
        *_latest("agreed", [describe(item) for item in session.decisions[:index][-_CONTEXT:]], index),
        f"  recorded  {texts[0]}",
        f"  replayed  {texts[1]}",
    ]


def describe_fault(error: PickerError) -> list[str]:
    """Return the traceback of what a picker raised, which is for its author."""
    return "".join(traceback.format_exception(error.__cause__)).splitlines() if error.__cause__ else []


def session_title(number: int, session: Session) -> str:
    return f"session {number} ({format_instant(session.now_ns)})"


def _decision_text(decision: Decision | None) -> str:
    return describe(decision) if decision else "nothing more"


def _latest(label: str, texts: list[str], total: int) -> list[str]:
    left_out = [f"({counted(total - len(texts), 'earlier one')})"] if total > len(texts) else []
    return [f"  {label:<10}{text}" for text in left_out + texts]
