"""What would have shortened one job's wait: likely changes, each tried alone in a branch of its own.

A change is a line of alternative events, made when the job was submitted. So `--sim-alt-events` with
that line gives the same start, and shows what it would have done to everyone else. A trial that takes
many times as long as changing nothing is given up, and named.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from math import inf

from msgspec import Struct

from xce.core.engine import Core
from xce.core.model.config import Backfill
from xce.core.model.decisions import Dispatch
from xce.core.model.events import JobStateChange
from xce.core.model.reasons import Cause
from xce.core.model.specs import MAX_PRIORITY, NEVER, WHOLE, JobState
from xce.errors import XceError
from xce.pickers.registry import Registry
from xce.recording.history import History
from xce.recording.reader import Recording
from xce.replay.branch.alternatives import parse_alternatives
from xce.replay.branch.scenario import Alternative, Scenario
from xce.replay.player import position_before, replay_to
from xce.replay.story.life import Story
from xce.text.times import format_time
from xce.text.units import MINUTE_NS, SECOND_NS

_MOST_QUEUES = 3
_LEAST_GAIN = 20  # a change helps if it takes at least one part in this many off the wait
_PATIENCE = 10  # times the CPU time of the trial that changes nothing
_LEAST_PATIENCE_S = 3.0


class Remedies(Struct, frozen=True):
    at: str  # when each change is made
    helpful: list[tuple[int, str]]  # how much sooner the job starts, and the change
    useless: list[str]
    too_slow: list[str]


def find_remedies(recording: Recording, registry: Registry, story: Story) -> Remedies:
    trials = _Trials(recording, registry, story)
    # A live cluster is not quite a simulated one, so a change must also beat changing nothing.
    began_s = time.process_time()
    usual_ns = min(trials.horizon_ns, trials.start_with([], inf))
    patience_s = max(_PATIENCE * (time.process_time() - began_s), _LEAST_PATIENCE_S)
    enough_ns = usual_ns - max((usual_ns - trials.at_ns) // _LEAST_GAIN, 1)
    at = format_time(trials.at_ns)
    helpful, useless, too_slow = [], [], []
    for change in _candidates(story, trials, registry):
        try:
            start_ns = trials.start_with(parse_alternatives([f"{at} {change}"], "", recording), patience_s)
        except TimeoutError:
            too_slow.append(change)
            continue
        except XceError:
            continue  # such as a queue that would not take the job
        if start_ns <= enough_ns:
            helpful.append((trials.horizon_ns - start_ns, change))
        else:
            useless.append(change)
    return Remedies(at, sorted(helpful, key=lambda remedy: -remedy[0]), useless, too_slow)


class _Trials:
    def __init__(self, recording: Recording, registry: Registry, story: Story) -> None:
        self.at_ns = max(story.queued_ns - story.queued_ns % SECOND_NS, story.first_ns)
        self.horizon_ns = story.start_ns if story.start_ns >= 0 else story.now_ns
        self._job_id = story.spec.id
        self._registry = registry
        self._position = position_before(recording, self.at_ns)
        config = story.roster.config
        self._preemptible = any(
            [one.preempts for one in config.queues] + [one.preempts for one in config.qos]
        )
        self.snapshot = replay_to(recording, registry, self._position).core.snapshot()
        until_ns = story.now_ns if self._preemptible else self.horizon_ns
        self.history = History(recording, max(self._position - 1, 0), until_ns)

    def start_with(self, alternatives: Sequence[Alternative], patience_s: float) -> int:
        """Return when the job would last have started, or the horizon if no sooner. Raises `TimeoutError`."""
        deadline_s = time.process_time() + patience_s
        scenario = Scenario(self.history, self._position, alternatives, self._registry)
        cluster = scenario.start(Core.restore(self.snapshot, self._registry))
        start_ns = self.horizon_ns
        while (now_ns := cluster.next_instant()) != NEVER:
            if time.process_time() > deadline_s:
                raise TimeoutError
            events = cluster.take_events(now_ns)
            for event in events:
                if isinstance(event, JobStateChange) and event.job_id == self._job_id:
                    if event.state is not JobState.PENDING:
                        return start_ns
                    start_ns = self.horizon_ns
            if now_ns >= start_ns == self.horizon_ns:
                break
            decisions = cluster.run_session(now_ns, events)
            if any(isinstance(item, Dispatch) and item.job_id == self._job_id for item in decisions):
                start_ns = now_ns
                if not self._preemptible:
                    break
        return start_ns


def _candidates(story: Story, trials: _Trials, registry: Registry) -> Iterator[str]:
    spec, config = story.spec, story.roster.config
    queue = story.roster.queues_of(spec)[0]
    top = max(other.spec.priority for other in story.roster.jobs.values())
    yield f"modify {spec.id} priority={min(top + 1, MAX_PRIORITY)}"
    for other in sorted(config.queues, key=lambda other: -other.priority)[:_MOST_QUEUES]:
        if other is not queue and other.priority >= queue.priority:
            yield f"modify {spec.id} {shlex.quote(f'queue={other.name}')}"
    run_ns, assumed = trials.history.run_ns(trials.history.jobs[spec.id])
    unit_ns, unit = (MINUTE_NS, "m") if run_ns > MINUTE_NS else (SECOND_NS, "s")
    enough = run_ns * 11 // 10 // unit_ns + 1
    if not assumed and story.dispatch and not 0 < story.dispatch.limit_ns <= enough * unit_ns:
        yield f"modify {spec.id} time={enough}{unit}"
    yield from _against_reasons(story, queue.name)
    yield from (f"set backfill={mode}" for mode in Backfill if mode is not config.backfill)
    own = f" {shlex.quote(f'queue={queue.name}')}" if queue.job_pick_plugin else ""
    in_use = queue.job_pick_plugin or config.job_pick_plugin
    yield from (f"picker {shlex.quote(name)}{own}" for name in registry.names() if name != in_use)
    if story.dispatch:
        shares = story.dispatch.shares
        yield f"add-host extra{f'[1-{len(shares)}]' if len(shares) > 1 else ''} like={shares[0].host}"
    elif trials.snapshot.hosts:
        largest = max(trials.snapshot.hosts, key=lambda host: host.slots)
        yield f"add-host extra like={largest.name}" + f" slots={spec.slots}" * (spec.slots > largest.slots)


def _against_reasons(story: Story, queue: str) -> Iterator[str]:
    table = f"queues.{queue}" if queue.isidentifier() else f'queues."{queue}"'
    for reason in dict.fromkeys(moment.reason for moment in story.moments if moment.reason):
        total = story.roster.config.resources.get(reason.subject, 0)
        setting = {
            Cause.USER_LIMIT: f"{table}.max_slots_per_user=0",
            Cause.QUEUE_LIMIT: f"{table}.max_slots=0",
            Cause.WINDOW: f"{table}.run_windows=",
            Cause.SHARED: f"resources.{reason.subject}={2 * total}",
        }.get(reason.cause)
        if most := story.limits.get(reason.subject):
            setting = f"{reason.subject}={2 * most // WHOLE}"
        if setting:
            yield f"set {shlex.quote(setting)}"
        elif reason.cause is Cause.HELD:
            yield f"release {story.spec.id}"
        elif reason.cause is Cause.RESERVATION:
            yield f"unreserve {shlex.quote(reason.subject)}"
