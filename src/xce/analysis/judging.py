"""What the runs of a comparison show: which differences are clear, what work is lost, how far to trust it."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from math import isnan

from msgspec import Struct

from xce.analysis.metrics import count_gpus, count_slots, ratio
from xce.analysis.noise import Range, range_of
from xce.analysis.result import MEAN_WAIT, Figures, Key, Loss, Result, Results
from xce.analysis.totals import unfinished
from xce.core.model.specs import HostSpec, JobState
from xce.text.units import SECOND_NS

PRICED = {"host": len, "slot": count_slots, "gpu": count_gpus}
NEAR_S = 10.0  # so that waits of next to nothing agree

_LEAST_CHANGE = 0.005  # of a figure; a smaller one matters to nobody, however steady it is
_NEAR = 0.15  # of a real mean wait
_NEAR_BY_JOB = 0.05  # of it too, for the mean error of a start
_MOST_JOBS = 0.8


class Verdict(StrEnum):
    LOSES_WORK = "loses work"
    SHORTER = "shorter"
    LONGER = "longer"
    UNCLEAR = "no clear difference"
    UNTESTED = "noise not measured"


class Change(Range, frozen=True):
    """A variant's figure minus the baseline's, run by run."""

    before: float

    @property
    def clear(self) -> bool:
        return abs(self.mean) > self.spread and abs(self.mean) > _LEAST_CHANGE * abs(self.before)

    @property
    def verdict(self) -> Verdict:
        if self.clear:
            return Verdict.SHORTER if self.mean < 0 else Verdict.LONGER
        return Verdict.UNTESTED if isnan(self.spread) and self.mean else Verdict.UNCLEAR


class Agreement(Struct, frozen=True):
    """A mean wait as it ran, and as simulated."""

    name: str
    jobs: int
    real_s: float
    simulated: Range

    @property
    def close(self) -> bool:
        off_s = abs(self.simulated.mean - self.real_s)
        return off_s <= self.simulated.spread or off_s <= max(_NEAR * self.real_s, NEAR_S)


class Trust(Struct, frozen=True):
    variant: str  # that stands for the site
    overall: Agreement
    groups: dict[str, list[Agreement]]  # by queue and by user, where there are several
    supports: list[str]  # claims about the "cluster", a "queue", a "user", a "job"


def change_of(comparison: Results, result: Result, key: Key = MEAN_WAIT) -> Change:
    return change_between(comparison.baseline.figures, result.figures, key)


def change_between(baseline: list[Figures], runs: list[Figures], key: Key) -> Change:
    pairs = list(zip(baseline, runs, strict=True))
    moved = range_of([after[key] - before[key] for before, after in pairs])
    return Change(moved.mean, moved.spread, range_of([before[key] for before, _ in pairs]).mean)


def losses(results: list[Result]) -> dict[str, Loss]:
    """Return what each variant loses, by name. What none of several completes is held against none."""
    lost = {result.name: set(lost_rows(result)) for result in results}
    if len(lost) > 1:
        by_all = set.intersection(*lost.values())
        lost = {name: rows - by_all for name, rows in lost.items()}
    if not any(lost.values()):
        return {}
    workload = results[0].workload
    work_s = [job.slots * ns / SECOND_NS for job, ns in zip(workload.jobs, workload.run_ns, strict=True)]
    unmeasured, found = workload.unmeasured(), {}
    total_s = sum(work_s) - sum(work_s[row] for row in unmeasured)
    for name, rows in lost.items():
        if measured := sorted(rows - unmeasured):
            slot_s = sum(work_s[row] for row in measured)
            found[name] = Loss(len(measured), slot_s, ratio(slot_s, total_s))
    return found


def verdicts(comparison: Results) -> dict[str, Verdict]:
    """Return by name the verdict on the mean wait of each variant but the baseline."""
    lost = comparison.losses
    return {
        result.name: Verdict.LOSES_WORK if result.name in lost else change_of(comparison, result).verdict
        for result in comparison.simulated[1:]
    }


def trust_in(comparison: Results) -> Trust | None:
    """Set what really happened, if known, against a variant that changes nothing, or else the baseline."""
    unchanged = (result for result in comparison.simulated if result.variant.changes_nothing())
    baseline, real = next(unchanged, comparison.baseline), comparison.as_it_ran
    if not (real and real.figures and baseline.start_error):
        return None
    known, error_s = real.figures[0], baseline.start_error.mean_s

    def agreement(key: Key, jobs: int) -> Agreement:
        return Agreement(key[1], jobs, known[key], range_of([run[key] for run in baseline.figures]))

    overall = agreement(MEAN_WAIT, real.metrics.compared_jobs)
    groups = {
        kind: [agreement((kind, name), jobs) for name, jobs in sizes.items() if not isnan(known[kind, name])]
        for kind, sizes in comparison.groups.items()
        if kind in ("queue", "user")
    }
    supports = ["cluster"]
    for kind, rows in groups.items():
        if sum(row.jobs for row in rows if row.close) >= _MOST_JOBS * sum(row.jobs for row in rows):
            supports.append(kind)
    if error_s <= max(_NEAR_BY_JOB * overall.real_s, NEAR_S):
        supports.append("job")
    return Trust(baseline.name, overall, groups, supports if overall.close else [])


def hourly_cost(hosts: Sequence[HostSpec], prices: Mapping[str, float]) -> float:
    return sum(price * PRICED[what](hosts) for what, price in prices.items())


def added_cost(comparison: Results, result: Result) -> float:
    """Return what a variant's hardware costs more than the baseline's, over the baseline's makespan."""
    before, after = comparison.baseline.variant.cluster.hosts, result.variant.cluster.hosts
    hourly = hourly_cost(after, comparison.prices) - hourly_cost(before, comparison.prices)
    return hourly * comparison.baseline.metrics.makespan_s / 3600


def cost_per_hour_saved(comparison: Results, result: Result) -> float | None:
    """Return the added cost for each hour that a job does not wait, if it costs more and clearly saves."""
    change, cost = change_of(comparison, result), added_cost(comparison, result)
    if cost <= 0 or change.verdict is not Verdict.SHORTER or result.name in comparison.losses:
        return None
    return cost / (-change.mean * result.metrics.compared_jobs / 3600)


def lost_rows(result: Result) -> Iterator[int]:
    """A job that its user withdraws, or that an outage hits, is chance and not the variant's doing."""
    workload, schedule = result.workload, result.schedule
    kept_out = schedule.unfit | schedule.never_started.keys() | schedule.refused.keys()

    def was_cut(job_id: int) -> bool:
        return schedule.outcomes.get(job_id) is JobState.TIMEOUT is not workload.outcomes.get(job_id)

    for row in unfinished(workload.jobs, schedule.start_ns, schedule.end_ns, workload.run_ns):
        job = workload.jobs[row]
        orphaned = job.id in schedule.cancelled and any(one in kept_out or was_cut(one) for one in job.after)
        if job.id in kept_out or was_cut(job.id) or orphaned:
            yield row
            kept_out.add(job.id)
