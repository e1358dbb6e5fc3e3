"""What the scheduler and the controller say to each other, besides `queries`.

A spare scheduler hears nothing until its turn. The active one gets `Resync`, then `Events` that describe
the cluster to a new core, then `CaughtUp`, and runs no session before that. `Events` follow as things happen.
"""

from collections.abc import Sequence
from sys import intern

from msgspec import Struct
from msgspec.structs import force_setattr

from xce.core.model.decisions import Decision
from xce.core.model.events import Event, JobsPush
from xce.core.model.series import series
from xce.core.model.snapshot import PickerState
from xce.core.model.specs import JobSpec, RunningJob
from xce.wire.messages import Message


class Resync(Message, frozen=True):
    pickers: tuple[PickerState, ...]  # from the last `Checkpoint`
    now_ns: int = 0  # by the cluster's clock
    stepped_ns: int = 0  # the sum of that clock's steps
    pickers_stepped_ns: int = 0  # and what it was at that checkpoint


class Push(Struct, frozen=True, tag="push"):
    """A `JobsPush` in which a spec stands for so many jobs with consecutive ids, such as an array's tasks."""

    specs: list[JobSpec]
    counts: list[int]
    running: list[RunningJob]

    def unpacked(self) -> JobsPush:
        for spec in self.specs:
            for name in ("user", "queue", "project", "qos", "resreq"):  # decoding gave each its own copy
                if text := getattr(spec, name):
                    force_setattr(spec, name, intern(text))
        return JobsPush(series(self.specs, self.counts), tuple(self.running))


class Events(Message, frozen=True):
    sequence: int  # grows with each
    events: Sequence[Event | Push]
    now_ns: int = 0

    def unpacked(self) -> list[Event]:
        return [event.unpacked() if isinstance(event, Push) else event for event in self.events]


class CaughtUp(Message, frozen=True):
    """The core now knows the whole cluster. The scheduler sends the same back after its first session."""


class Stalled(Message, frozen=True):
    """Sent by a scheduler that cannot start, or whose picker has hung. It then only checks configs.

    The controller ends the connection when another try may go better.
    """

    fault: str


class Decisions(Message, frozen=True):
    """The controller has no use for `Pend`, which may be left out. With none, it only says what was seen."""

    seen: int  # the `sequence` of the last `Events` that the core had when it decided
    decisions: Sequence[Decision]


class Checkpoint(Message, frozen=True):
    pickers: tuple[PickerState, ...]
    stepped_ns: int = 0  # from `Resync`
