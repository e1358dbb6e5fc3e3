"""One real job's wait, moment by moment."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct, field, to_builtins

from xce.analysis.auditing.findings import Finding
from xce.analysis.auditing.history import History
from xce.analysis.auditing.inquiry import Inquiry, Progress
from xce.analysis.auditing.probe import UNEXPLAINED, Kind, Probe, Why
from xce.analysis.auditing.spans import Stay, Wait
from xce.analysis.auditing.survey import lead_up
from xce.analysis.run import FilePath
from xce.analysis.variants import ClusterSource
from xce.config.hostnames import collect_hosts
from xce.core import queries
from xce.core.model.answers import Explanation
from xce.core.model.specs import WHOLE, JobSpec
from xce.errors import InputError
from xce.replay.story.life import Blocker, lacking
from xce.text.units import SECOND_NS
from xce.text.wording import listed
from xce.workloads.workload import Workload, rare_collections

LOST = {True: "preempted", False: "requeued"}  # the outcomes of runs that are not a job's last

_MOST_ASKS, _FEWEST_ASKS, _MOST_ANSWERS = 1000, 100, 300_000
_NOTABLE = 0.1  # of a wait; for so much that is unexplained, causes are looked for


class Spell(Struct):
    """A stretch of a job's wait that has one cause. Its times are seconds on the history's clock."""

    start: float
    end: float
    cause: Kind
    subject: str
    proposed: bool = False  # the cause is a finding, and not in the cluster as it was given


class Run(Struct, frozen=True):
    start: float
    end: float
    hosts: str
    outcome: str


class JobAudit(Struct):
    job_id: str
    spec: JobSpec
    runs: list[Run]
    spells: list[Spell] = []
    findings: list[Finding] = []  # that its proposed causes rest on
    blockers: dict[int, Blocker] = {}  # the jobs of the next two
    held_ns: Counter[int] = field(default_factory=Counter)  # how long each running job held what it needed
    yielded_ns: Counter[int] = field(default_factory=Counter)  # how long it left room for each job ahead
    lacked_ns: Counter[str] = field(default_factory=Counter)  # how long it lacked each resource
    limits: dict[str, float] = {}  # those that stopped it, by key

    @property
    def waited_s(self) -> float:
        return sum(spell.end - spell.start for spell in self.spells)

    def summary(self) -> dict[str, Any]:
        """Return it as JSON values."""
        spec = self.spec
        return {
            "job_id": self.job_id,
            **{name: getattr(spec, name) for name in ("user", "queue", "project", "qos", "slots", "resreq")},
            "submit": spec.submit_ns / SECOND_NS,
            "waited_s": self.waited_s,
            "causes": [
                {"cause": why.kind.value, "subject": why.subject, "proposed": proposed, "waited_s": waited_s}
                for why, proposed, waited_s in by_cause(self.spells)
            ],
            **to_builtins({"spells": self.spells, "runs": self.runs, "findings": self.findings}),
            "held_by": self._others(self.held_ns),
            "left_room_for": self._others(self.yielded_ns),
        }

    def _others(self, durations_ns: Counter[int]) -> list[dict[str, Any]]:
        pairs = ((self.blockers[job_id], ns / SECOND_NS) for job_id, ns in durations_ns.most_common())
        return [{"job_id": job.label, "user": job.spec.user, "for_s": for_s} for job, for_s in pairs]


def by_cause(spells: list[Spell]) -> list[tuple[Why, bool, float]]:
    """Return each cause, whether it is only proposed, and its seconds, the longest first."""
    totals: dict[tuple[Why, bool], float] = {}
    for spell in spells:
        key = Why(spell.cause, spell.subject), spell.proposed
        totals[key] = totals.get(key, 0) + spell.end - spell.start
    return sorted(((*key, total) for key, total in totals.items()), key=lambda each: -each[2])


@rare_collections()
def audit_job(
    workload: Workload,
    job_id: str | int,
    cluster: ClusterSource | None = None,
    *,
    settings: Sequence[str] = (),
    start_delay: str | float = 0,
    plugins: Sequence[FilePath] = (),
    progress: Progress | None = None,
) -> JobAudit:
    """Tell why one job of a history waited. The other arguments are those of `audit`."""
    inquiry = Inquiry(workload, cluster, settings, start_delay, plugins)
    history = inquiry.history
    row = _find(history, str(job_id).strip())
    given = _tell(history, inquiry.probe(), row)
    unexplained_s = sum(waited_s for why, _, waited_s in by_cause(given.spells) if why == UNEXPLAINED)
    if unexplained_s <= _NOTABLE * given.waited_s:
        return given
    findings = inquiry.search(history.end_ns, progress or (lambda _: None))[0]
    story = _tell(history, inquiry.probe(findings), row)
    for spell in story.spells:
        own = [finding for finding in findings if _rests_on(spell, finding)]
        spell.proposed = bool(own)
        story.findings += [finding for finding in own if finding not in story.findings]
    return story if story.findings else given


def _rests_on(spell: Spell, finding: Finding) -> bool:
    facts = finding.facts
    if finding.kind == "outage":
        return spell.cause is Kind.OUTAGE and facts["start"] < spell.end and spell.start < facts["end"]
    if finding.kind == "delay":
        return spell.cause is Kind.DISPATCH
    return spell.subject in (facts.get("key"), facts.get("name"))


def _find(history: History, label: str) -> int:
    """Return the row of the last job with this id, since Slurm uses an id again in time."""
    labels = [history.label(row) for row in range(len(history.workload.jobs))]
    if label in labels:
        return len(labels) - 1 - labels[::-1].index(label)
    if parts := [each for each in labels if each.startswith((f"{label}_", f"{label}+"))]:
        raise InputError(f"{label} has several parts; ask about one of {listed(parts, len(parts), 3)}")
    raise InputError(f"there is no job {label[:40]!r} in this history; write an array's task as 412_3")


def _tell(history: History, probe: Probe, row: int) -> JobAudit:
    stays = [stay for stay in history.stays if stay.row == row]
    waits = [wait for wait in history.waits if wait.row == row]
    story = JobAudit(history.label(row), history.workload.jobs[row], [_run(history, stay) for stay in stays])
    for now_ns in lead_up(history, story.spec.submit_ns):
        probe.go_to(now_ns)
    for wait in waits:
        for now_ns, next_ns in pairwise(_moments(history, wait)):
            probe.go_to(now_ns)
            _add(story, now_ns, next_ns, _ask(history, probe, story, wait, next_ns - now_ns))
        if wait.then and wait.then.lost:
            _add(story, wait.then.start_ns, wait.then.end_ns, Why(Kind.REQUEUE))
    return story


def _moments(history: History, wait: Wait) -> list[int]:
    """Return when a wait began, when anything changed in it (or some of those times), and its end."""
    others = [each for each in history.waits if each.start_ns < wait.end_ns and each.end_ns > wait.start_ns]
    times = {at_ns for each in (*history.stays, *others) for at_ns in (each.start_ns, each.end_ns)}
    times.update(each.job.begin_ns for each in others)
    times.update(at_ns for at_ns, _ in history.workload.events)
    times.update(at_ns for each in history.config.reservations for at_ns in (each.start_ns, each.end_ns))
    length_ns = wait.end_ns - wait.start_ns
    steady_ns = max(length_ns // _FEWEST_ASKS // SECOND_NS, 1) * SECOND_NS
    times.update(range(wait.start_ns, wait.end_ns, steady_ns))
    step_ns = length_ns // max(_FEWEST_ASKS, min(_MOST_ASKS, _MOST_ANSWERS // (len(others) or 1))) + 1
    firsts: dict[int, int] = {}
    for at_ns in sorted(at_ns for at_ns in times if wait.start_ns <= at_ns < wait.end_ns):
        firsts.setdefault((at_ns - wait.start_ns) // step_ns, at_ns)
    return [*firsts.values(), wait.end_ns]


def _ask(history: History, probe: Probe, story: JobAudit, wait: Wait, length_ns: int) -> Why:
    found: list[Explanation | None] = []
    [why], _ = probe.ask([wait], lambda: found.append(queries.explain(probe.core, wait.job.id)))
    [explanation] = found
    if explanation is None or why.kind not in (Kind.BUSY, Kind.LIMIT, Kind.ORDER):
        return why
    if explanation.limit:
        story.limits[explanation.reason.subject] = explanation.limit.most / WHOLE
    holders = [one for one in explanation.holders if one in probe.running and why.kind is not Kind.ORDER]
    for job_id in holders:
        stay, grants = probe.running[job_id]
        story.blockers[job_id] = Blocker(stay.job, stay.job.queue, grants, history.label(stay.row))
    for job_id in explanation.reserved_for:
        ahead = probe.waiting[job_id]
        story.blockers.setdefault(job_id, Blocker(ahead.job, ahead.job.queue, (), history.label(ahead.row)))
    story.held_ns.update(dict.fromkeys(holders, length_ns))
    story.yielded_ns.update(dict.fromkeys(explanation.reserved_for, length_ns))
    story.lacked_ns[lacking(explanation)] += length_ns * bool(holders)
    return why


def _add(story: JobAudit, from_ns: int, to_ns: int, why: Why) -> None:
    last, at_edge = story.spells[-1:], any(from_ns / SECOND_NS in (run.start, run.end) for run in story.runs)
    if last and (last[0].cause, last[0].subject) == why and not at_edge:
        last[0].end = to_ns / SECOND_NS
    else:
        story.spells.append(Spell(from_ns / SECOND_NS, to_ns / SECOND_NS, *why))


def _run(history: History, stay: Stay) -> Run:
    outcome = LOST[stay.lost.preempted] if stay.lost else history.workload.outcomes.get(stay.job.id, "done")
    hosts = "" if history.hosts_guessed else collect_hosts(host.name for host in stay.hosts)
    return Run(stay.start_ns / SECOND_NS, stay.end_ns / SECOND_NS, hosts, str(outcome))
