"""What a comparison found, in the sentences that come first in the terminal and in the report."""

from collections.abc import Iterator
from itertools import chain
from math import isnan

from xce.analysis.judging import Change, Trust, Verdict, change_of, cost_per_hour_saved, verdicts
from xce.analysis.result import GPU_JOBS, MEAN_WAIT, Result, Results
from xce.analysis.wording import duration, factor, group_name, moment, roughly, span
from xce.core.model.config import ProjectTree
from xce.text.units import counted
from xce.text.wording import listed
from xce.workloads.fit import project_of

_NAMED = 4
_CLAIMS = {"cluster": "the cluster as a whole", "queue": "queues", "user": "users", "job": "single jobs"}


def contender(comparison: Results) -> Result:
    """Return the variant that the answer is about: clearly best, else clearly worst, else best."""
    found = verdicts(comparison)
    ranked = sorted(comparison.simulated[1:], key=lambda result: change_of(comparison, result).mean)
    shorter = (result for result in ranked if found[result.name] is Verdict.SHORTER)
    longer = (result for result in reversed(ranked) if found[result.name] is Verdict.LONGER)
    whole = (result for result in ranked if found[result.name] is not Verdict.LOSES_WORK)
    return next(chain(shorter, longer, whole, ranked), comparison.baseline)


def answer(comparison: Results) -> list[str]:
    """Return the headline, and what must be said with it. Lost work comes before any wait."""
    lost, rival = comparison.losses, contender(comparison)
    workload = comparison.baseline.workload
    jobs = len(workload.jobs) - len(workload.unmeasured()) if lost else 0
    lines = [
        f"“{name}” loses {loss.jobs:,} of {counted(jobs, 'job')}, {_share(loss.share)} of the work."
        for name, loss in sorted(lost.items(), key=lambda pair: -pair[1].slot_s)[:_NAMED]
    ]
    if len(lost) > _NAMED:
        lines.append(f"{len(lost) - _NAMED:,} more lose work.")
    if isnan(comparison.baseline.metrics.mean_wait_s):
        return [*lines, "No job ran in every variant, so there are no waits to compare."]
    if rival is not comparison.baseline and rival.name in lost:
        return [*lines, "A wait that is shorter for that is no gain."]
    lines.append(_about_waits(comparison, rival))
    if GPU_JOBS in rival.figures[0] and (change := change_of(comparison, rival, GPU_JOBS)).clear:
        gpu_jobs = counted(comparison.groups[GPU_JOBS[0]][GPU_JOBS[1]], "GPU job")
        lines.append(f"With it, the mean wait of the {gpu_jobs} is {_amount(change, change.verdict)}.")
    if cost := cost_per_hour_saved(comparison, rival):
        lines.append(f"At the prices given, each hour of waiting that it saves costs {factor(cost)}.")
    return lines


def losers(comparison: Results, result: Result) -> list[tuple[str, int, Change]]:
    """Return the groups that clearly wait longer, each with its jobs: those with most added waiting first."""
    changes = [
        (group_name(kind, name), jobs, change)
        for kind, sizes in comparison.groups.items()
        for name, jobs in sizes.items()
        if (change := change_of(comparison, result, (kind, name))).verdict is Verdict.LONGER
    ]
    return sorted(changes, key=lambda row: -row[1] * row[2].mean)


def trust_lines(trust: Trust | None) -> list[str]:
    """Return a verdict of a few words, then its grounds."""
    if trust is None:
        return ["Not checked.", "No real start times are known for the baseline, so nothing tests the model."]
    overall, simulated = trust.overall, trust.overall.simulated
    noise = "" if isnan(simulated.spread) else f", give or take {roughly(simulated.spread)}"
    grounds = (
        f"“{trust.variant}” gives a mean wait of {duration(simulated.mean)}{noise}, "
        f"against {duration(overall.real_s)} as it ran."
    )
    groups = [
        f"{sum(row.close for row in rows)} of {counted(len(rows), kind)}"
        for kind, rows in trust.groups.items()
    ]
    grounds += f" It is close for {' and '.join(groups)}." if groups else ""
    if not trust.supports and isnan(simulated.spread):
        return ["Unsure.", f"{grounds} One run cannot tell a gap in the model from chance; try --runs 12."]
    if not trust.supports:
        advice = "That is not how the site runs, so believe the direction of a large change at most."
        return ["Low.", f"{grounds} {advice}"]
    others = [_CLAIMS[kind] for kind in (*trust.groups, "job") if kind not in trust.supports]
    claims = f"That supports claims about {_joined([_CLAIMS[kind] for kind in trust.supports], 'and')}"
    claims += f", but not about {_joined(others, 'or')}" if others else ""
    return ["Good." if trust.groups.keys() <= set(trust.supports) else "Fair.", f"{grounds} {claims}."]


def idle_changes(comparison: Results) -> list[str]:
    """Say what was asked for that can have no effect."""
    lines = [line for result in comparison.results for line in _idle_changes(result)]
    baseline = comparison.baseline
    for result in filter(lambda result: _same_model(baseline, result), comparison.simulated[1:]):
        ours, theirs = (set(one.variant.cluster.unmodelled) for one in (baseline, result))
        if names := sorted(theirs - ours or ours - theirs):
            what = f"is not modelled: {listed(names, len(names), _NAMED)}"
            lines.append(f"what sets “{result.name}” apart from “{baseline.name}” {what}")
        elif result.variant.cluster_name != baseline.variant.cluster_name:
            lines.append(f"whatever sets “{result.name}” apart from “{baseline.name}” is not modelled")
    return list(dict.fromkeys(lines))


def _about_waits(comparison: Results, rival: Result) -> str:
    baseline, others = comparison.baseline, comparison.simulated[1:]
    before = duration(baseline.metrics.mean_wait_s)
    if not others:
        real = comparison.as_it_ran
        history = f", against {duration(real.metrics.mean_wait_s)} as it ran" if real else ""
        return f"Under “{baseline.name}” the mean wait is {before}{history}."
    if all(_same_model(baseline, result) for result in others):
        return "The difference between the variants is not modelled, so this cannot tell them apart."
    change, name = change_of(comparison, rival), f"“{rival.name}”"
    match change.verdict:
        case Verdict.SHORTER:
            return f"{name} cuts the mean wait by {_amount(change)}."
        case Verdict.LONGER:
            lead = "No variant clearly cuts the mean wait; " * (len(others) > 1)
            return f"{lead}{name} lengthens {'it' if lead else 'the mean wait'} by {_amount(change)}."
        case Verdict.UNTESTED:
            after = duration(rival.metrics.mean_wait_s)
            return f"In one run, {name} takes the mean wait from {before} to {after}, perhaps by chance."
    waits = [[run[MEAN_WAIT] for run in result.figures] for result in comparison.simulated]
    if waits.count(waits[0]) == len(waits):
        return f"Every variant gives the same mean wait, {before}."
    moved = span(change) or "nothing"
    return f"No clear difference: {name} changes the mean wait of {duration(change.before)} by {moved}."


def _amount(change: Change, way: str = "") -> str:
    share = f"({abs(change.mean) / change.before:.0%})" if change.before else ""
    words = " ".join(filter(None, (roughly(abs(change.mean)), share, way)))
    return f"{words}, give or take {roughly(change.spread)}" if change.spread else words


def _share(fraction: float) -> str:
    return "under 1%" if fraction < 0.01 else "over 99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def _joined(words: list[str], last: str) -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else words[0]


def _same_model(first: Result, second: Result) -> bool:
    """Say whether two variants were asked to differ, and reach the simulation alike."""
    one, other = first.variant, second.variant
    asked = one.cluster_name != other.cluster_name or one.cluster.unmodelled != other.cluster.unmodelled
    return asked and one.model() == other.model()


def _idle_changes(result: Result) -> Iterator[str]:
    cluster, origin, jobs = result.variant.cluster, result.variant.origin, result.workload.jobs
    if not result.variant.settings:
        return
    config = cluster.config
    if all(queue.hosts for queue in config.queues):
        used = {host.name for host in origin.hosts}.union(*(queue.hosts for queue in config.queues))
        if unused := [host.name for host in cluster.hosts if host.name not in used]:
            yield f"no queue may use {listed(unused, len(unused), _NAMED)}; add them to queues.NAME.hosts"
    for one in (one for one in config.reservations if jobs and one not in origin.config.reservations):
        last_ns = max(jobs[-1].submit_ns, *result.schedule.end_ns)
        if 0 < one.end_ns <= jobs[0].submit_ns or one.start_ns > last_ns:
            times = f"{moment(jobs[0].submit_ns)} to {moment(last_ns)}"
            yield f"the reservation {one.name} is outside the time of the jobs, which is {times}"
    tree, before = ProjectTree(config), ProjectTree(origin.config)
    changed = [
        name
        for name, rules in tree.rules.items()
        if (rules, config.projects.get(name)) != (before.rules.get(name), origin.config.projects.get(name))
    ]
    if changed:
        named = {project_of(config, job.project, job.user) for job in jobs}
        named |= {project for project, _ in result.schedule.admitted.values()}
        named |= {queue.project_name for queue in config.queues}
        in_use = {project.name for name in named for project in tree.lineage(name)}
        # A limit on each user of a Slurm account makes a subproject for each, and some may have no job.
        for name in changed:
            if name not in in_use and any(name.rpartition("/")[2] in one for one in result.variant.settings):
                yield f"no job is in the project {name}, so setting it changes nothing"
