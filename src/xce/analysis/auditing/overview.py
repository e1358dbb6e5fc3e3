"""The audit of a whole history."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from xce.analysis import wording
from xce.analysis.auditing.check import ALL, AS_GIVEN, EARLIER, Check, check, later_part_ns
from xce.analysis.auditing.findings import Finding
from xce.analysis.auditing.history import History
from xce.analysis.auditing.inquiry import Inquiry, Progress
from xce.analysis.auditing.probe import UNEXPLAINED, Kind, Why
from xce.analysis.auditing.survey import Survey
from xce.analysis.run import FilePath
from xce.analysis.variants import ClusterSource, Variant
from xce.text.units import SECOND_NS
from xce.workloads.workload import Workload, rare_collections

_MOST_NAMED = 5  # users and queues, of each cause


class Share(Struct, frozen=True):
    """The part of all waiting that has one cause."""

    cause: Kind
    subject: str  # the key of a limit, or the name of a reservation or a shared resource
    share: float
    waited_s: float
    users: dict[str, float]  # those who did the most of that waiting, each with their part of it
    queues: dict[str, float]


class Audit(Struct, frozen=True):
    jobs: int
    waited_s: float  # by all of them, from first submission to last start
    shares: list[Share]  # under the cluster as it was given, the largest first
    findings: list[Finding]
    shares_with_findings: list[Share]
    check: Check | None  # None: there are too few jobs
    notes: list[str]
    variant: Variant  # the cluster with the findings, for `compare`
    inferred: bool  # the hosts are only as large as the history shows
    hosts_guessed: bool  # the history does not say where jobs ran

    def __repr__(self) -> str:
        claims = [finding.claim for finding in self.findings]
        return f"Audit({self.jobs} jobs, {self.unexplained:.0%} unexplained, {claims})"

    @property
    def unexplained(self) -> float:
        return sum(share.share for share in self.shares if share.cause is Kind.UNEXPLAINED)

    @property
    def settings(self) -> list[str]:
        """The findings, as `settings` of `simulate` and `grid`. A dispatch delay is in `variant`."""
        return [finding.value for finding in self.findings if finding.option == "--set"]

    def summary(self) -> dict[str, Any]:
        """Return it all as JSON values."""
        values = asdict(self) | {"unexplained": self.unexplained, "settings": self.settings}
        return {name: to_builtins(value) for name, value in values.items() if name != "variant"}


@rare_collections()
def audit(
    workload: Workload,
    cluster: ClusterSource | None = None,
    *,
    settings: Sequence[str] = (),
    start_delay: str | float = 0,
    plugins: Sequence[FilePath] = (),
    progress: Progress | None = None,
) -> Audit:
    """Explain the real waits of a history, propose causes for the rest, and try those on its last third.

    `cluster`, `settings` and `start_delay` say what is known of the site, as for `simulate`. `progress` is
    told now and then what fraction is done.
    """

    def stage(number: int) -> Progress:
        return lambda part: progress((number + part) / 3) if progress else None

    inquiry = Inquiry(workload, cluster, settings, start_delay, plugins)
    history, notes, checked = inquiry.history, inquiry.variant().cluster.notes, None
    findings, before, after = inquiry.search(history.end_ns, stage(0))
    if (since_ns := later_part_ns(inquiry)) is not None:
        earlier = _in_force(inquiry.search(since_ns, stage(1))[0], since_ns) if findings else []
        models = {AS_GIVEN: [], **({EARLIER: earlier} if earlier else {})}
        if {each.value for each in _in_force(findings, since_ns)} - {each.value for each in earlier}:
            models[ALL] = findings
        checked = check(inquiry, since_ns, models, stage(2))
    return Audit(
        len(history.measured),
        history.waited_ns / SECOND_NS,
        _shares(history, before),
        findings,
        _shares(history, after),
        checked,
        _notes(history, before, notes),
        inquiry.variant(findings),
        workload.cluster_note in notes,
        history.hosts_guessed,
    )


def _in_force(findings: list[Finding], since_ns: int) -> list[Finding]:
    return [each for each in findings if each.facts.get("end", inf) * SECOND_NS > since_ns]


def _shares(history: History, survey: Survey) -> list[Share]:
    total, jobs = survey.total(), history.workload.jobs

    def parts(rows: Counter[int], field: str) -> dict[str, float]:
        counts = Counter(getattr(jobs[row], field) for row in rows.elements())
        return {name: count / rows.total() for name, count in counts.most_common(_MOST_NAMED) if name}

    def share(why: Why, rows: Counter[int]) -> Share:
        part = rows.total() / total
        waited_s = part * history.waited_ns / SECOND_NS
        return Share(*why, part, waited_s, parts(rows, "user"), parts(rows, "queue"))

    answers = {UNEXPLAINED: Counter[int]()} | survey.answers if total else {}
    return sorted((share(*pair) for pair in answers.items()), key=lambda each: -each.share)


def _notes(history: History, survey: Survey, of_cluster: Sequence[str]) -> list[str]:
    assumptions = history.workload.assumptions | history.notes
    if survey.step_ns > SECOND_NS:
        step = wording.duration(survey.step_ns / SECOND_NS)
        assumptions[f"the causes are sampled: the scheduler was asked once in each {step} of waiting"] = 0
    return list(wording.assumed(history.workload.skipped, assumptions, of_cluster))
