"""All the waiting of a history, by cause.

Asking about every waiting job after every event would be quadratic. So the time in which any job waits is
cut into equal steps, and the core is asked once in each. Every survey of a history asks at the same moments.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random

from msgspec import Struct

from xce.analysis.auditing.history import History
from xce.analysis.auditing.probe import UNEXPLAINED, Kind, Probe, Why
from xce.analysis.auditing.spans import Wait
from xce.config.windows import join_spans
from xce.text.units import SECOND_NS

_FEWEST_ASKS, _JOBS_PER_ASK = 2000, 10
_FEWEST_ANSWERS, _ANSWERS_PER_JOB = 250_000, 4  # an ask gets an answer for each waiting job
_UNASKED = 500  # further moments, so that fair share follows what runs while nothing waits


class MissedStart(Struct, frozen=True, gc=False):
    """The core would have started a job, and it went on waiting."""

    at_ns: int
    wait: Wait
    hosts: tuple[str, ...]


class Survey(Struct):
    step_ns: int  # the waiting that one answer stands for
    patience_ns: int  # in which a job that may start does so
    until_ns: int
    answers: defaultdict[Why, Counter[int]]  # by the row of a measured job
    missed: Sequence[MissedStart]  # in order

    def total(self) -> int:
        return sum(rows.total() for rows in self.answers.values())


def survey(history: History, probe: Probe, until_ns: int, progress: Callable[[float], None]) -> Survey:
    lost = (stay for stay in history.stays if stay.lost)
    spans = [(each.start_ns, each.end_ns) for each in (*history.waits, *lost) if each.row in history.measured]
    jobs, joined = len(history.measured), join_spans(spans)
    step_ns = max(
        _length_ns(joined) // max(_FEWEST_ASKS, jobs // _JOBS_PER_ASK),
        _length_ns(spans) // max(_FEWEST_ANSWERS, jobs * _ANSWERS_PER_JOB),
    )
    step_ns = step_ns - step_ns % SECOND_NS or min(SECOND_NS, _length_ns(joined) // 10 + 1)
    missed: list[MissedStart] = []
    found = Survey(step_ns, probe.patience_ns, until_ns, defaultdict(Counter), missed)
    asks = set(_moments(joined, step_ns))
    times = sorted(at_ns for at_ns in asks.union(lead_up(history, history.end_ns)) if at_ns < until_ns)
    for count, now_ns in enumerate(times):
        probe.go_to(now_ns)
        if now_ns in asks:
            missed += _ask(history, probe, found)
        progress(count / len(times))
    return found


def _moments(spans: Iterable[tuple[int, int]], step_ns: int) -> Iterator[int]:
    """Yield a seeded moment in each step of the spans. A fixed place could keep time with a cycle."""
    random, step, passed_ns = Random(0), 0, 0
    due_ns = random.randrange(step_ns)
    for start_ns, end_ns in spans:
        while due_ns < passed_ns + end_ns - start_ns:
            yield start_ns + due_ns - passed_ns
            step += 1
            due_ns = step * step_ns + random.randrange(step_ns)
        passed_ns += end_ns - start_ns


def lead_up(history: History, until_ns: int) -> range:
    first_ns = history.workload.jobs[0].submit_ns
    return range(first_ns, until_ns, max((until_ns - first_ns) // _UNASKED, SECOND_NS))


def _ask(history: History, probe: Probe, found: Survey) -> Iterator[MissedStart]:
    waits = [wait for wait in probe.waiting.values() if wait.row in history.measured]
    whys, starts = probe.ask(waits)
    for wait, why in zip(waits, whys, strict=True):
        found.answers[why][wait.row] += 1
        if why is UNEXPLAINED and wait.job.id in starts:
            yield MissedStart(probe.now_ns, wait, tuple(grant.host for grant in starts[wait.job.id]))
    for stay, _ in probe.running.values():
        if stay.lost and stay.row in history.measured:
            found.answers[Why(Kind.REQUEUE)][stay.row] += 1


def _length_ns(spans: Iterable[tuple[int, int]]) -> int:
    return sum(end_ns - start_ns for start_ns, end_ns in spans)
