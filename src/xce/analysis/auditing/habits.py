"""What the real scheduler did time after time, and the config does not say: preempt, or start jobs late."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from xce.analysis.auditing.findings import Finding, Proposal, setting
from xce.analysis.auditing.history import History
from xce.text.units import MINUTE_NS, SECOND_NS, format_duration

_LEAST_VICTIMS = 3
_HANDOVER_NS = MINUTE_NS  # from a victim's end to the start of the job that displaced it
_LEAST_STARTS = 20
_LONGEST_DELAY_NS = 10 * MINUTE_NS
_LEAST_DELAY = 0.02  # of the mean wait; a shorter one changes no answer


def preemptions(history: History, until_ns: int) -> Iterator[Proposal]:
    """Yield who preempts whom: by QOS, or where that tells too few of the pairs apart, by queue."""
    config = history.config
    if any(qos.preempts for qos in config.qos) or any(queue.preempts for queue in config.queues):
        return
    victims = [stay for stay in history.stays if stay.lost and stay.lost.preempted and stay.end_ns < until_ns]
    pairs = {"qos": Counter[tuple[str, str]](), "queue": Counter[tuple[str, str]]()}
    for victim in victims:
        takers = []
        for stays in (history.by_host[host.name] for host in victim.hosts):
            at = bisect_left(stays, victim.end_ns, key=attrgetter("start_ns"))
            takers += [stay for stay in stays[at : at + 1] if stay.start_ns - victim.end_ns <= _HANDOVER_NS]
        for field, counts in pairs.items():
            loser = getattr(victim.job, field)
            winners = {getattr(each.job, field) for each in takers} - {loser, ""}
            counts.update((winner, loser) for winner in winners)
    field = "qos" if 2 * pairs["qos"].total() >= pairs["queue"].total() else "queue"
    losses = Counter(getattr(victim.job, field) for victim in victims)
    found: dict[str, dict[str, int]] = {}
    for (winner, loser), count in sorted(pairs[field].items()):
        if loser and count >= _LEAST_VICTIMS and losses[winner] < losses[loser]:  # so there is no circle
            found.setdefault(winner, {})[loser] = count
    kind, noun = ("qos", "QOS") if field == "qos" else ("queues", "Queue")
    for winner, losers in found.items():
        count = sum(losers.values())
        claim = f"{noun} {winner} preempts {', '.join(losers)}"
        evidence = f"{count:,} times, its job was the next on a host where theirs had just been preempted."
        value = setting((kind, winner, "preempts"), list(losers))
        facts = {"key": f"{kind}.{winner}.preempts", "preempts": list(losers), "victims": count}
        yield Proposal(Finding("preemption", claim, evidence, "--set", value, facts))


def delay(history: History, until_ns: int) -> Iterator[Proposal]:
    """Yield how late most jobs started, after their own arrival or the last end on their hosts."""
    ends = {name: sorted(stay.end_ns for stay in stays) for name, stays in history.by_host.items()}
    lags = []
    for wait in history.waits:
        if wait.then and wait.end_ns < until_ns and wait.row in history.measured:
            since_ns = max(wait.start_ns, wait.job.begin_ns)
            for times in (ends[host.name] for host in wait.then.hosts):
                at = bisect_right(times, wait.end_ns)
                since_ns = max(since_ns, times[at - 1] if at else 0)
            lags.append(wait.end_ns - since_ns)
    if len(lags) < _LEAST_STARTS:
        return
    lags.sort()
    low_ns, usual_ns, high_ns = (lags[len(lags) * quarter // 4] for quarter in (1, 2, 3))
    matters = usual_ns >= _LEAST_DELAY * history.waited_ns / len(history.measured)
    if matters and usual_ns <= _LONGEST_DELAY_NS and low_ns > usual_ns // 4:
        claim, delay_s = f"A dispatch delay of {format_duration(usual_ns)}", usual_ns / SECOND_NS
        evidence = (
            "That is the median time to a job's start from its arrival, or from the last end on its "
            f"hosts. Half took from {format_duration(low_ns)} to {format_duration(high_ns)}."
        )
        facts = {"delay_s": delay_s, "starts": len(lags)}
        yield Proposal(Finding("delay", claim, evidence, "--start-delay", f"{delay_s:g}s", facts))
