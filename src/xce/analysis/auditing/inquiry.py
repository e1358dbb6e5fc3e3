"""The search for causes: propose some, ask the core again under them, and go on while that shows more."""

from collections.abc import Callable, Sequence
from itertools import count
from os import fspath

from msgspec.structs import replace

from xce.analysis.auditing import habits, outages
from xce.analysis.auditing.findings import KINDS, Finding, Proposal, between, moments_of, without
from xce.analysis.auditing.history import History
from xce.analysis.auditing.limits import Limits
from xce.analysis.auditing.probe import Probe
from xce.analysis.auditing.survey import Survey, survey
from xce.analysis.comparison import as_simulated
from xce.analysis.run import FilePath
from xce.analysis.variants import ClusterSource, Variant, one_variant
from xce.core.model.specs import NEVER
from xce.errors import InputError
from xce.slurm.settings import with_setting
from xce.text.units import parse_duration
from xce.workloads.fit import fit_names, fit_workload, is_recording
from xce.workloads.workload import Workload

MAX_FINDINGS = 100
_ROUNDS = 5
_PROOF = 0.25  # of the waiting that suggested a cause, which must be explained under it

Progress = Callable[[float], None]


class Inquiry:
    """A history, and the cluster that it is said to have run on."""

    def __init__(
        self,
        workload: Workload,
        cluster: ClusterSource | None,
        settings: Sequence[str],
        start_delay: str | float,
        plugins: Sequence[FilePath],
    ) -> None:
        if is_recording(workload):
            raise InputError("a recording holds its own reasons; ask `xcesched --sim` for a job's `story`")
        if workload.real_start_ns is None:
            raise InputError("the history does not say when its jobs started, as sacct's Start does")
        self.plugins = [fspath(path) for path in plugins]
        if len({setting.partition("=")[0].strip() for setting in settings}) < len(set(settings)):
            raise InputError("a key is set twice; an audit is of one cluster, so give it one value")
        variant = one_variant(workload, cluster, {"settings": settings, "start_delay": start_delay})
        self.workload = as_simulated(workload, variant)
        self._whole = replace(self.workload, period_ns=(0, NEVER))
        self.history = History(*fit_workload(self._whole, variant.cluster), workload.period_ns)
        self._given = replace(variant, cluster=fit_names(self._whole, variant.cluster)[1], changes=())
        self._limits = Limits(self.history)
        self._surveys: dict[frozenset[str], Survey] = {}  # by the findings that they were made under

    def variant(self, findings: Sequence[Finding] = ()) -> Variant:
        variant = self._given
        for finding in findings:
            if finding.option == "--set":
                variant = replace(variant, cluster=with_setting(variant.cluster, finding.value))
            else:
                variant = replace(variant, start_delay_ns=parse_duration(finding.value))
        return variant

    def probe(self, findings: Sequence[Finding] = ()) -> Probe:
        return Probe(self.history, self._whole, self.variant(findings), self.plugins)

    def search(self, until_ns: int, progress: Progress) -> tuple[list[Finding], Survey, Survey]:
        """Return the causes that the history shows before this moment, and surveys without and with them."""
        rounds = count()

        def asked(proposals: list[Proposal]) -> Survey:
            done, findings = next(rounds), [one.finding for one in proposals]
            return self._survey(findings, until_ns, lambda part: progress(1 - 0.6 ** (done + part)))

        before = after = asked([])
        proposed = list(habits.preemptions(self.history, until_ns))
        proposed += () if self._given.start_delay_ns else habits.delay(self.history, until_ns)
        tried = 0
        for _ in range(_ROUNDS):
            known = {one.finding.key for one in proposed}
            fresh = self._propose(after, untried=len(proposed) > tried)
            proposed += [one for one in fresh if one.finding.key not in known][: MAX_FINDINGS - len(proposed)]
            if len(proposed) == tried:
                break
            after, tried = asked(proposed), len(proposed)
        # Jobs that wait as inexplicably under a cause were not waiting because of it.
        left = moments_of(after.missed)
        kept = [one for one in proposed if len(moments_of(one.missed) - left) >= _PROOF * len(one.missed)]
        if len(kept) < len(proposed):
            after = asked(kept)
        return [one.finding for one in sorted(kept, key=_importance)], before, after

    def _survey(self, findings: list[Finding], until_ns: int, progress: Progress) -> Survey:
        key = frozenset(finding.value for finding in findings)
        made = self._surveys.get(key)
        if made is None or made.until_ns < until_ns:
            made = self._surveys[key] = survey(self.history, self.probe(findings), until_ns, progress)
        return replace(made, until_ns=until_ns, missed=between(made.missed, 0, until_ns))

    def _propose(self, survey: Survey, untried: bool) -> list[Proposal]:
        """A limit or a maintenance leaves many hosts idle, so single hosts are judged only after those."""
        found = list(self._limits.proposals(survey))
        rest = without(survey.missed, (each for one in found for each in one.missed))
        found += outages.stalls(self.history, survey, rest)
        if not (found or untried or self.history.hosts_guessed):
            found += outages.idle_hosts(self.history, survey, rest)
        return sorted(found, key=_importance)


def _importance(proposal: Proposal) -> tuple[int, int]:
    return KINDS.index(proposal.finding.kind), -len(proposal.missed)
