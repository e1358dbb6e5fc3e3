"""Whether proposed causes make a simulation truer, on jobs that had no part in finding them."""

from itertools import compress, count
from math import fsum

from msgspec import Struct
from msgspec.structs import replace

from xce.analysis.auditing.findings import Finding
from xce.analysis.auditing.inquiry import Inquiry, Progress
from xce.analysis.noise import jittered
from xce.analysis.run import VariantRun, Watch
from xce.text.units import SECOND_NS
from xce.workloads.workload import Workload

AS_GIVEN, EARLIER, ALL = "as given", "earlier causes", "all causes"

_LEAST_JOBS, _MOST_JOBS = 30, 20_000  # in the later part
_HALF_LIVES = 5  # after which a job is next to nothing in fair share
_MOST_RUNS, _JOBS_TO_RUN = 6, 12_000  # for each model


class Fit(Struct, frozen=True):
    """A model's simulation of the later part, as means over its runs."""

    model: str
    causes: int
    mean_wait_s: float
    error_by_job_s: float  # the mean difference from a job's real wait


class Check(Struct, frozen=True):
    since: int  # the second at which the later part begins
    jobs: int
    runs: int
    real_mean_wait_s: float
    fits: list[Fit]


def later_part_ns(inquiry: Inquiry) -> int | None:
    """Return when the last third of the jobs begin to arrive, unless they are too few to tell anything."""
    submits = sorted(inquiry.workload.jobs[row].submit_ns for row in inquiry.history.measured)
    since_ns = submits[max(2 * len(submits) // 3, len(submits) - _MOST_JOBS)]
    return since_ns if len(submits) >= 3 * _LEAST_JOBS and since_ns > submits[0] else None


def check(
    inquiry: Inquiry, since_ns: int, models: dict[str, list[Finding]], progress: Progress
) -> Check | None:
    """Simulate from `since_ns` on, as `xce simulate --from` does, under each model's findings."""
    workload = _later_part(inquiry, since_ns)
    jobs, real_ns = workload.jobs, workload.real_start_ns or []
    unmeasured = workload.unmeasured()
    rows = [row for row, start_ns in enumerate(real_ns) if start_ns >= 0 and row not in unmeasured]
    runs = max(1, min(_MOST_RUNS, _JOBS_TO_RUN // len(rows)))
    starts: dict[str, list[list[int]]] = {name: [] for name in models}
    variants = {name: inquiry.variant(findings) for name, findings in models.items()}

    def report(ended: int) -> None:
        progress((sum(map(len, starts.values())) + ended / len(jobs)) / runs / len(models))

    for number in range(runs):
        moved_ns = jittered(workload, f"0/{number}").run_ns if number else workload.run_ns
        columns = zip(real_ns, workload.run_ns, moved_ns, strict=True)
        run_ns = [real if 0 <= start_ns < since_ns else moved for start_ns, real, moved in columns]
        for name, variant in variants.items():
            run = VariantRun(replace(workload, run_ns=run_ns), variant, inquiry.plugins, Watch())
            run.cluster.run(None, report)
            starts[name].append(run.schedule().start_ns)
            rows = [row for row in rows if starts[name][-1][row] >= 0]
            report(0)
    if not rows:
        return None

    def mean_s(columns: list[list[int]], others_ns: list[int]) -> float:
        total_ns = fsum(abs(column[row] - others_ns[row]) for column in columns for row in rows)
        return total_ns / len(rows) / len(columns) / SECOND_NS

    submit_ns = [job.submit_ns for job in jobs]
    fits = [
        Fit(name, len(models[name]), mean_s(own, submit_ns), mean_s(own, real_ns))
        for name, own in starts.items()
    ]
    return Check(since_ns // SECOND_NS, len(rows), runs, mean_s([real_ns], submit_ns), fits)


def _later_part(inquiry: Inquiry, since_ns: int) -> Workload:
    """Leave out the jobs that ended too long before to bear on it, unless others depend on them."""
    workload, half_life_ns = inquiry.workload, inquiry.history.config.fairshare_half_life_ns
    jobs, oldest_ns = workload.jobs, half_life_ns and since_ns - _HALF_LIVES * half_life_ns
    if inquiry.probe().core.pickers.context.usage is None:
        oldest_ns = since_ns
    runs = zip(workload.real_start_ns or (), workload.run_ns, strict=True)
    recent = [start_ns < 0 or start_ns + run_ns >= oldest_ns for start_ns, run_ns in runs]
    parents = {each for job in compress(jobs, recent) for each in job.after + job.after_any + job.after_fail}
    needed = [recent[row] or job.id in parents or job.array_id in parents for row, job in enumerate(jobs)]
    rows = list(compress(count(), needed))
    return replace(workload.subset(rows), period_ns=(since_ns, workload.period_ns[1]))
