"""Where the debugger stops.

Most events and decisions name only a job, so a breakpoint on a user, queue or host follows the jobs
that are about. One pend decision stands for a whole class, so a breakpoint on a job also asks for that
job's own reason after each session.
"""

from collections.abc import Callable, Iterable
from typing import get_args

from msgspec import Struct

from xce.core import queries
from xce.core.engine import Core
from xce.core.model.decisions import Decision, Pend
from xce.core.model.events import Event, HostClose, HostLoss, HostPush, QueueUpdate, RunWindow
from xce.core.model.reasons import Reason
from xce.errors import InputError
from xce.recording.describe import job_ids, kind_of
from xce.recording.roster import Roster
from xce.text.times import format_time
from xce.text.why import reason_in_full

EVENT_KINDS = [str(kind.__struct_config__.tag) for kind in get_args(Event)]
DECISION_KINDS = [str(kind.__struct_config__.tag) for kind in get_args(Decision)]


class Breakpoint(Struct, frozen=True):
    on: str  # job, user, queue, host, event, decision, time or divergence
    value: str | int = ""

    def __str__(self) -> str:
        return f"{self.on} {format_time(int(self.value)) if self.on == 'time' else self.value}".rstrip()


class Breakpoints:
    def __init__(self) -> None:
        self.numbered: dict[int, Breakpoint] = {}
        self._last_number = 0
        self._roster: Roster | None = None
        self._reasons: dict[int, Reason | None] = {}
        self._prepared = False

    def add(self, point: Breakpoint) -> int:
        self._last_number += 1
        self.numbered[self._last_number] = point
        self.lose_track()
        return self._last_number

    def delete(self, numbers: list[int]) -> None:
        if unknown := [number for number in numbers if number not in self.numbered]:
            raise InputError(f"there is no breakpoint {unknown[0]}; `break list` shows them")
        self.numbered = {number: point for number, point in self.numbered.items() if number not in numbers}
        self.lose_track()

    def lose_track(self) -> None:
        """The debugger has moved without showing `hit_by` each step."""
        self._prepared = False

    def prepare(self, core: Callable[[], Core], passed: Iterable[Event | Decision]) -> None:
        """Catch up with a boundary, and with what has passed since."""
        if self._prepared:
            return
        points = self.numbered.values()
        follows_jobs = any(point.on in ("user", "queue", "host") for point in points)
        self._roster = Roster(core().snapshot()) if follows_jobs else None
        ids = [int(point.value) for point in points if point.on == "job"]
        self._reasons = dict(zip(ids, queries.reasons(core(), ids), strict=True)) if ids else {}
        for item in passed:
            self.hit_by(item)
        self._prepared = True

    def hit_by(self, item: Event | Decision) -> str:
        """Return the name of the first breakpoint that an event or decision hits, or nothing."""
        if not self.numbered:
            return ""
        marks = {Breakpoint("decision" if isinstance(item, Decision) else "event", kind_of(item))}
        marks.update(Breakpoint("job", job_id) for job_id in job_ids(item) if job_id in self._reasons)
        if isinstance(item, Pend) and item.job_id in self._reasons:
            self._reasons[item.job_id] = item.reason
        if self._roster:
            marks.update(_whose(item, self._roster))  # before it ends a job, and after it starts one
            self._roster.follow(item)
            marks.update(_whose(item, self._roster))
        return self.first(marks.__contains__)

    def hit_by_reason(self, core: Core) -> str:
        """Return the first breakpoint on a job whose reason has changed with no decision naming it."""
        if not self._reasons:
            return ""
        before, ids = self._reasons, list(self._reasons)
        self._reasons = dict(zip(ids, queries.reasons(core, ids), strict=True))
        for job_id, reason in self._reasons.items():
            if reason and reason != before[job_id]:
                hit = self.first(Breakpoint("job", job_id).__eq__)
                return f"{hit}, now pending because {reason_in_full(reason)}"
        return ""

    def hit_between(self, from_ns: int, to_ns: int) -> str:
        return self.first(lambda point: point.on == "time" and from_ns < int(point.value) <= to_ns)

    def first(self, matches: Callable[[Breakpoint], bool]) -> str:
        return next((f"Breakpoint {n}: {point}" for n, point in self.numbered.items() if matches(point)), "")


def _whose(item: Event | Decision, roster: Roster) -> Iterable[Breakpoint]:
    for job_id in job_ids(item):
        if job := roster.live.get(job_id):
            yield Breakpoint("user", job.spec.user)
            yield from (Breakpoint("queue", queue.name) for queue in roster.queues_of(job.spec))
            yield from (Breakpoint("host", share.host) for share in job.shares)
    if isinstance(item, HostPush):
        yield from (Breakpoint("host", host.name) for host in item.hosts)
    elif isinstance(item, HostClose | HostLoss):
        yield Breakpoint("host", item.host)
    elif isinstance(item, QueueUpdate):
        yield Breakpoint("queue", item.queue.name)
    elif isinstance(item, RunWindow):
        yield Breakpoint("queue", item.queue)
