"""How far a figure moves by chance.

A second's difference reorders a day, on a real cluster and in a simulation alike. So a comparison runs each
variant again with the jobs' run times moved by a few seconds, in the same way for every variant. A range
says what nine such runs in ten give. More runs make it surer, not much narrower.
"""

from collections.abc import Sequence
from math import fsum, isnan, nan, sqrt
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from xce.text.units import SECOND_NS
from xce.workloads.workload import Workload

MAX_RUNS = 1000

_FEWEST_RUNS, _USUAL_RUNS = 3, 12
_JOBS_TO_RUN = 200_000  # in all, unless that allows too few runs
_STUDENT_95 = {1: 6.31, 2: 2.92, 3: 2.35, 4: 2.13, 5: 2.02, 6: 1.94, 8: 1.86, 11: 1.8, 15: 1.75, 30: 1.7}


class Range(Struct, frozen=True):
    """A mean over runs, and how far to either side of it nine runs in ten fall: NaN for one run."""

    mean: float
    spread: float

    @property
    def low(self) -> float:
        return self.mean - self.spread

    @property
    def high(self) -> float:
        return self.mean + self.spread


def usual_runs(jobs: int, variants: int) -> int:
    """Choose by the work, and never by the clock, so that equal inputs give equal answers."""
    return 1 if variants == 1 else max(_FEWEST_RUNS, min(_USUAL_RUNS, _JOBS_TO_RUN // (jobs * variants or 1)))


def jittered(workload: Workload, seed: str) -> Workload:
    """Move run times either way, but never across a job's limit. Whole seconds stay whole, as ties matter."""
    moved = []
    draws = Random(seed).randbytes(len(workload.jobs))
    for job, run_ns, draw in zip(workload.jobs, workload.run_ns, draws, strict=True):
        most_ns = min(max(run_ns // 500, 2 * SECOND_NS), 30 * SECOND_NS, run_ns // 50)
        if run_ns % SECOND_NS:
            new_ns = run_ns + most_ns * (2 * draw - 255) // 255
        else:
            most_s = max(most_ns // SECOND_NS, run_ns >= 5 * SECOND_NS)
            new_ns = run_ns + round(most_s * (2 * draw - 255) / 255) * SECOND_NS
        moved.append(new_ns if (run_ns <= job.limit_ns) == (new_ns <= job.limit_ns) else run_ns)
    return replace(workload, run_ns=moved)


def range_of(values: Sequence[float]) -> Range:
    """Return Student's prediction interval of the values that exist."""
    known = [value for value in values if not isnan(value)]
    count = len(known)
    mean = fsum(known) / count if count else nan
    if count < 2:
        return Range(mean, nan)
    variance = fsum((value - mean) ** 2 for value in known) / (count - 1)
    factor = min(factor for degrees, factor in _STUDENT_95.items() if degrees < count)
    return Range(mean, factor * sqrt(variance * (1 + 1 / count)))
