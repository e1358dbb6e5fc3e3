"""A comparison in words, the same in the terminal and in the report."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice
from math import isnan

from xce.analysis.metrics import count_gpus, count_slots
from xce.analysis.noise import Range
from xce.analysis.result import GPU_JOBS, Result, Results
from xce.core.model.specs import NEVER, HostSpec, JobState
from xce.text.units import HOUR_NS, SECOND_NS, counted, format_duration

_NAMED_JOBS = 5
_NO_FIGURE = "-"
_DATED_FROM_NS = 300_000_000 * SECOND_NS  # a clock that starts before 1979 is the log's own, not a date


def duration(seconds: float) -> str:
    if isnan(seconds):
        return _NO_FIGURE
    if 0.1 <= abs(seconds) < 10:
        return f"{round(seconds, 2):.2g}s"
    return format_duration(round(round(seconds, 3 if abs(seconds) < 0.1 else 0) * SECOND_NS))


def roughly(seconds: float) -> str:
    return duration(round(seconds / 60) * 60 if abs(seconds) >= 600 else seconds)


def signed(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + roughly(seconds)


def span(change: Range) -> str:
    return "" if isnan(change.spread) else f"{signed(change.low)} to {signed(change.high)}"


def group_name(kind: str, name: str) -> str:
    return "GPU jobs" if (kind, name) == GPU_JOBS else f"{kind.replace('qos', 'QOS')} {name}"


def date_of(time_ns: int) -> datetime | None:
    """Return a time of the workload's clock as a date, if it is one. A file's dates were read as UTC."""
    return datetime.fromtimestamp(time_ns // SECOND_NS, UTC) if time_ns >= _DATED_FROM_NS else None


def moment(time_ns: int) -> str:
    return f"{date:%Y-%m-%d %H:%M}" if (date := date_of(time_ns)) else format_duration(time_ns)


def percent(fraction: float) -> str:
    return _NO_FIGURE if isnan(fraction) else f"{fraction:.1%}"


def factor(value: float) -> str:
    return _NO_FIGURE if isnan(value) else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def machine(hosts: tuple[HostSpec, ...]) -> str:
    gpus = count_gpus(hosts)
    size = counted(count_slots(hosts), "slot") + (f" and {counted(gpus, 'GPU')}" if gpus else "")
    return f"{counted(len(hosts), 'host')} with {size}" if len(hosts) > 1 else size


def scope(comparison: Results) -> str:
    """Say how many jobs were simulated, and on what."""
    jobs = max(len(result.workload.jobs) - len(result.schedule.unfit) for result in comparison.simulated)
    machines = dict.fromkeys(machine(result.variant.cluster.hosts) for result in comparison.simulated)
    where = next(iter(machines)) if len(machines) == 1 else f"clusters of {len(machines)} sizes"
    load, *other_loads = {result.variant.load for result in comparison.simulated}
    where += f", arriving {load:g} times as fast" if load != 1 and not other_loads else ""
    period = (comparison.as_it_ran or comparison.baseline).workload.period_ns
    bounds = [
        f"{word} {moment(at_ns)}"
        for word, at_ns in zip(("from", "to"), period, strict=True)
        if 0 < at_ns < NEVER
    ]
    return f"{counted(jobs, 'job')} on {where}" + (f", measured {' '.join(bounds)}" if bounds else "")


def warnings(comparison: Results) -> list[str]:
    """Name the jobs that never started, and say if the variants did not all run the same jobs."""
    lines = _of_each(comparison, _never_started)
    unmeasured = comparison.baseline.workload.unmeasured() if comparison.left_out else set()
    rows = comparison.left_out - unmeasured
    missed = {one.name: sum(one.schedule.start_ns[row] < 0 for row in rows) for one in comparison.simulated}
    if any(count < len(rows) for count in missed.values()):
        who = "; ".join(f"{name} leaves out {count:,}" for name, count in missed.items() if count)
        compared = counted(comparison.baseline.metrics.compared_jobs, "job")
        lines.append(
            f"NOT EVERY VARIANT RAN THE SAME JOBS: {who}. "
            f"Waits and slowdowns cover only the {compared} that all of them ran."
        )
    return lines


def fidelity(comparison: Results) -> list[str]:
    """Say how far the baseline is from what really happened, and which variant is nearer, if any is."""
    errors = {result.name: result.start_error for result in comparison.simulated if result.start_error}
    nearest = sorted(errors, key=lambda name: errors[name].mean_s)
    lines: list[str] = []
    for name in dict.fromkeys([*islice(errors, 1), *nearest[:1]]):
        under = f"Under “{name}”{', the nearest,' if lines else ','} starts"
        lead = under if comparison.simulated[1:] else "Starts"
        mean, most = duration(errors[name].mean_s), duration(errors[name].max_s)
        lines.append(f"{lead} differ from the real ones by {mean} on average, and {most} at most.")
    return lines


def notes(comparison: Results) -> list[str]:
    """List every skip and assumption."""
    return _of_each(comparison, _notes)


def _of_each(comparison: Results, lines_of: Callable[[Result], Iterable[str]]) -> list[str]:
    """Give each line once, with the variants that it is true of unless that is all of them."""
    names_by_line: dict[str, list[str]] = {}
    for result in comparison.simulated:
        for line in dict.fromkeys(lines_of(result)):
            names_by_line.setdefault(line, []).append(result.name)
    return [
        line if len(names) == len(comparison.simulated) else f"{line} [{'; '.join(names)}]"
        for line, names in names_by_line.items()
    ]


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _never_started(result: Result) -> Iterable[str]:
    reasons = result.never_started
    for label, reason in islice(reasons.items(), _NAMED_JOBS):
        yield f"job {label} never started, because {reason}"
    if len(reasons) > _NAMED_JOBS:
        yield f"{len(reasons):,} jobs never started in all; --jobs-csv lists them with an empty start"


def assumed(skipped: dict[str, int], assumptions: dict[str, int], of_cluster: Iterable[str]) -> Iterable[str]:
    for cause, count in skipped.items():
        yield f"Skipped {count:,}: {cause}"
    for assumption, count in assumptions.items():
        yield _capitalized(assumption) + (f" ({counted(count, 'job')})" if count else "")
    yield from map(_capitalized, of_cluster)


def _notes(result: Result) -> Iterable[str]:
    variant, schedule = result.variant, result.schedule
    yield from assumed(schedule.skipped, schedule.assumptions, variant.cluster.notes)
    if schedule.orphaned:
        yield f"Cancelled {schedule.orphaned:,}: a job that they depend on did not end as they required"
    refusals = Counter(schedule.refused.values())
    for refusal, count in refusals.most_common(_NAMED_JOBS):
        yield f"Turned away {count:,}: {refusal}"
    if len(refusals) > _NAMED_JOBS:
        yield f"Turned away {len(schedule.refused):,} in all"
    cancelled = schedule.cancelled - result.workload.never_ran - schedule.refused.keys()
    if (withdrawn := len(cancelled) - schedule.orphaned) > 0:
        yield f"Cancelled {withdrawn:,}: they were still waiting when the real ones were cancelled"
    recorded = result.workload.outcomes
    if lost := sum(end is JobState.LOST is not recorded.get(job) for job, end in schedule.outcomes.items()):
        yield f"Lost {lost:,} more than in the history: their host went down while they ran"
    if schedule.preempted_slot_ns:
        yield f"Preemption threw away {factor(schedule.preempted_slot_ns / HOUR_NS)} slot-hours of work"
    if variant.start_delay_ns:
        yield f"Each job holds its slots for {format_duration(variant.start_delay_ns)} before it starts"
