"""Outages and maintenances that the history does not list: times when hosts took no job, though some waited.

A host may also be idle because the real scheduler kept it for another job than the core would. So the
evidence must last, and come from several jobs.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from xce.analysis.auditing.findings import Finding, Proposal, between, count_jobs, setting, without
from xce.analysis.auditing.history import History
from xce.analysis.auditing.spans import Stay
from xce.analysis.auditing.survey import MissedStart, Survey
from xce.analysis.wording import date_of, moment
from xce.config.hostnames import collect_hosts
from xce.core.model.events import HostClose, HostLoss
from xce.text.units import DAY_NS, MINUTE_NS, SECOND_NS, counted, format_duration

_LEAST_NS = 8 * MINUTE_NS  # for which the core would have used the hosts
_SHORTEST_NS = 20 * MINUTE_NS  # of an outage; no shorter one can be told from a plan of the scheduler's
_LONG_NS = 30 * MINUTE_NS  # the same, where those jobs had nowhere else to go
_RUNNING_THROUGH = 0.1  # the part of the slots whose jobs may ignore a maintenance
_TOGETHER_NS = 5 * MINUTE_NS  # hosts that come back within this of one another are one outage


def stalls(history: History, survey: Survey, missed: Sequence[MissedStart]) -> Iterator[Proposal]:
    """Yield the times in which the whole cluster, or all the hosts of a queue, started nothing."""
    queues = (frozenset(queue.hosts).intersection(history.hosts) for queue in history.config.queues)
    sets = dict.fromkeys([frozenset(history.hosts), *filter(None, queues)])
    for names in sorted(sets, key=len, reverse=True):
        if own := [each for each in missed if each.hosts and names.issuperset(each.hosts)]:
            proposals = list(_stalls_of(names, history, survey, own))
            missed = without(missed, (each for proposal in proposals for each in proposal.missed))
            yield from proposals


def _stalls_of(
    names: frozenset[str], history: History, survey: Survey, missed: Sequence[MissedStart]
) -> Iterator[Proposal]:
    """One was a maintenance if the jobs before it were those whose time limits let them end in time."""
    stays = [stay for stay in history.stays if any(host.name in names for host in stay.hosts)]
    slots, listed = sum(history.hosts[name].slots for name in names), collect_hosts(sorted(names))
    part = listed * (len(names) < len(history.hosts))
    longest_ns = max(each.wait.job.limit_ns for each in missed)
    undue: list[Stay] = []  # those that have started, and whose time limits have not passed
    resumed_ns = 0
    for last, following in pairwise(stays):
        undue.append(last)
        last_ns, to_ns = last.start_ns, following.start_ns
        if to_ns - last_ns < _SHORTEST_NS or to_ns > survey.until_ns:
            continue
        seen = between(missed, last_ns + 1, to_ns)
        if _span_ns(seen, survey) < _LEAST_NS:
            continue
        undue = [stay for stay in undue if _due_ns(stay) > last_ns]
        through = sum(sum(stay.slots) for stay in undue if _due_ns(stay) > to_ns and stay.end_ns > last_ns)
        drained = through <= _RUNNING_THROUGH * slots
        users = {each.wait.job.user or each.wait.row for each in seen}
        resumed = count_jobs(each for each in seen if each.wait.end_ns <= to_ns + _TOGETHER_NS)
        if len(users) < (2 if drained else 3) or resumed < 2:
            continue
        from_ns = max([last_ns + SECOND_NS, *(due_ns for due_ns in map(_due_ns, undue) if due_ns < to_ns)])
        before = between(missed, max(resumed_ns, from_ns - longest_ns), to_ns) if drained else ()
        barred = [each for each in before if each.at_ns + each.wait.job.limit_ns > from_ns]
        evidence = (
            f"No job started {'there ' * bool(part)}for {format_duration(to_ns - last_ns)}, while "
            f"{counted(count_jobs(seen), 'job')} could have; then {resumed:,} of them did."
        )
        if len(barred) >= len(seen) and to_ns - from_ns >= MINUTE_NS:
            evidence += " Before it, jobs started only if their time limits let them end in time."
            yield Proposal(_finding("maintenance", part, from_ns, to_ns, evidence, barred), barred)
        elif _span_ns(seen, survey) >= _SHORTEST_NS and (drained or not history.hosts_guessed):
            yield Proposal(_finding("outage", listed, last_ns + SECOND_NS, to_ns, evidence, seen), seen)
        else:
            continue
        resumed_ns = to_ns


class _Gap(NamedTuple):
    to_ns: int
    from_ns: int
    host: str
    started_ns: int  # its last job
    seen: Sequence[MissedStart]


def idle_hosts(history: History, survey: Survey, missed: Sequence[MissedStart]) -> Iterator[Proposal]:
    """Yield the times in which a host sat idle, and the core would have put waiting jobs on it.

    A user whose other jobs leave room on a working host unused as well is held by something else.
    """
    suspected = (each for gap in _gaps(history, survey, missed) for each in gap.seen)
    held = {(each.at_ns, each.wait.job.user) for each in without(missed, suspected) if each.hosts}
    telling = [each for each in missed if (each.at_ns, each.wait.job.user) not in held]
    outages: list[list[_Gap]] = []  # each of hosts that came back together, and started nothing in it
    ending: defaultdict[int, list[list[_Gap]]] = defaultdict(list)
    for gap in sorted(_gaps(history, survey, telling), key=attrgetter("from_ns", "host")):
        place = gap.to_ns // _TOGETHER_NS
        near = (gaps for at in (place - 1, place, place + 1) for gaps in ending[at])
        for gaps in near:
            if abs(gap.to_ns - gaps[0].to_ns) <= _TOGETHER_NS and gap.started_ns < gaps[0].from_ns:
                gaps.append(gap)
                break
        else:
            outages.append([gap])
            ending[place].append(outages[-1])
    pairs = [[gap] for gaps in outages if len(gaps) == 2 for gap in gaps]  # one wide job may end two outages
    for gaps in [*(gaps for gaps in outages if len(gaps) != 2), *pairs]:
        seen = list({id(each): each for gap in gaps for each in gap.seen}.values())
        to_ns = min(gap.to_ns for gap in gaps)
        evidence = (
            f"{'They' if gaps[1:] else 'It'} took no job, though for "
            f"{format_duration(_span_ns(seen, survey))} the scheduler would have put one there. "
            f"Of those {count_jobs(seen):,} jobs, {_count_elsewhere(seen, to_ns):,} ran elsewhere first."
        )
        hosts, from_ns = collect_hosts(sorted(gap.host for gap in gaps)), gaps[0].from_ns
        yield Proposal(_finding("outage", hosts, from_ns, to_ns, evidence, seen), seen)


def _gaps(history: History, survey: Survey, missed: Sequence[MissedStart]) -> Iterator[_Gap]:
    by_host: defaultdict[str, list[MissedStart]] = defaultdict(list)
    for miss in missed:
        for name in miss.hosts:
            by_host[name].append(miss)
    listed: defaultdict[str, list[int]] = defaultdict(list)  # Slurm lists a drain only from when it is empty
    for at_ns, event in history.workload.events:
        if isinstance(event, HostClose | HostLoss):
            listed[event.host].append(at_ns)
    for name, own in by_host.items():
        spans = _idle_spans(history.by_host[name], history.begin_ns, survey.until_ns)
        for started_ns, idle_ns, to_ns in spans:
            seen = between(own, started_ns + survey.patience_ns, to_ns)
            known = any(started_ns <= at_ns <= to_ns for at_ns in listed[name])
            if seen and not known and _is_outage(seen, survey, idle_ns, to_ns):
                from_ns = _passed_over_ns(history, name, idle_ns, seen[0].at_ns)
                yield _Gap(to_ns, from_ns, name, started_ns, seen)


def _is_outage(seen: Sequence[MissedStart], survey: Survey, idle_ns: int, to_ns: int) -> bool:
    """Room beside a host's last jobs counts for less than all of it: there, a plan looks like a drain."""
    idle = between(seen, idle_ns, to_ns)
    for own, least_ns in ((idle, _LEAST_NS), (seen, _LONG_NS)):
        if _span_ns(own, survey) >= least_ns and _count_elsewhere(own, to_ns) >= 2:
            return True
    return _span_ns(idle, survey) >= _LONG_NS and len({each.wait.job.user for each in idle}) >= 2


def _passed_over_ns(history: History, name: str, idle_ns: int, wanted_ns: int) -> int:
    """Return a host's first sign of being out: it loses a job, one like it gets one, or it is wanted."""
    if any(stay.lost and stay.end_ns == idle_ns for stay in history.by_host[name]):
        return min(idle_ns, wanted_ns)
    first, last = (bisect_left(history.stays, at, key=attrgetter("start_ns")) for at in (idle_ns, wanted_ns))
    own = replace(history.hosts[name], name="")
    alike = (one for one in history.stays[first:last] if one.hosts and replace(one.hosts[0], name="") == own)
    return next((one.start_ns for one in alike), wanted_ns)


def _count_elsewhere(seen: Sequence[MissedStart], to_ns: int) -> int:
    return count_jobs(each for each in seen if each.wait.end_ns < to_ns)


def _idle_spans(stays: list[Stay], begin_ns: int, until_ns: int) -> Iterator[tuple[int, int, int]]:
    """Yield a host's last start before each long span without a job, and that span."""
    started_ns = idle_ns = begin_ns
    runs = [(one.start_ns, one.end_ns) for one in stays if one.start_ns < until_ns]
    for start_ns, end_ns in [*runs, (until_ns, 0)]:
        if start_ns - idle_ns >= _SHORTEST_NS:
            yield started_ns, idle_ns, start_ns
        started_ns, idle_ns = start_ns, max(idle_ns, end_ns)


def _span_ns(missed: Sequence[MissedStart], survey: Survey) -> int:
    """Return for how long there were any. One moment stands for no time, however long the steps are."""
    moments = len({each.at_ns for each in missed})
    return moments * survey.step_ns * (moments > 1)


def _due_ns(stay: Stay) -> int:
    return stay.start_ns + stay.job.limit_ns if stay.job.limit_ns else stay.end_ns


def _finding(
    kind: str, hosts: str, from_ns: int, to_ns: int, evidence: str, seen: Sequence[MissedStart]
) -> Finding:
    from_s, to_s = from_ns // SECOND_NS, to_ns // SECOND_NS
    times = {"start": _written(from_ns), "end": _written(to_ns)}
    stamp = f"{date:%Y%m%d-%H%M}" if (date := date_of(from_ns)) else str(from_s)
    name = "-".join(filter(None, [re.sub(r"\W+", "_", hosts)[:40].strip("_") or kind, stamp]))
    path = ("reservations", name) if kind == "maintenance" else ("simulation", "outages", name)
    until = f"to {moment(to_ns).split()[-1] if from_ns // DAY_NS == to_ns // DAY_NS else moment(to_ns)}"
    until = until if date else f"for {format_duration(to_ns - from_ns)}"
    return Finding(
        kind,
        f"{'A maintenance' if kind == 'maintenance' else 'An outage'} of {hosts or 'all hosts'} "
        f"from {moment(from_ns)} {until}",
        evidence,
        "--set",
        setting(path, ({"hosts": hosts} if hosts else {}) | times),
        {"name": name, "hosts": hosts, "start": from_s, "end": to_s, "jobs": count_jobs(seen)},
    )


def _written(at_ns: int) -> str | int:
    return f"{date:%Y-%m-%dT%H:%M:%SZ}" if (date := date_of(at_ns)) else at_ns // SECOND_NS
