"""Limits that the config does not have: a level that use never passes, at which jobs wait beside free room.

Every scope has a highest level, so that alone proves nothing. The sign of a limit is that such jobs start as
soon as their scope falls far enough below it, time after time.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from operator import attrgetter, itemgetter, neg
from typing import NamedTuple

from xce.analysis.auditing.findings import Finding, Proposal, count_jobs, setting, without
from xce.analysis.auditing.history import History
from xce.analysis.auditing.spans import Stay
from xce.analysis.auditing.survey import MissedStart, Survey
from xce.analysis.metrics import count_gpus, count_slots
from xce.core.model.config import ProjectTree
from xce.core.model.specs import NEVER, WHOLE, JobSpec
from xce.core.resreq import parse_resreq
from xce.text.units import MINUTE_NS, SECOND_NS, counted, format_size
from xce.text.why import limit_in_words

_LEAST_RELEASES = 3
_LEAST_RELEASED = 0.3  # of the moments at which such jobs started; the others first found the hosts busy
_LEAST_SPAN_NS = 20 * MINUTE_NS  # from the first such wait to the last: one incident is not a limit
_FULL = 0.9
_COVERED = 0.95
_AS_GOOD = 0.6  # a more usual kind of limit is taken if it explains this much of what the best does
_BRIEF_NS = 2 * SECOND_NS  # a level that lasts no longer may be an end and a start that were noted late

# The usual first, each with Slurm's names for its limit on jobs and on anything else.
_TABLES = {
    ("qos", "max_per_user"): ("MaxJobsPU", "MaxTRESPU"),
    ("queues", "max_per_user"): ("MaxJobsPU", "MaxTRESPU"),
    ("projects", "max"): ("GrpJobs", "GrpTRES"),
    ("qos", "max"): ("GrpJobs", "GrpTRES"),
    ("queues", "max"): ("GrpJobs", "GrpTRES"),
    ("qos", "max_per_project"): ("MaxJobsPA", "MaxTRESPA"),
    ("projects", "max_per_user"): ("MaxJobs", "GrpTRES"),
}
_RESOURCES = ("jobs", "gpus", "slots", "hosts", "mem")


class _Scope(NamedTuple):
    kind: str
    owner: str
    table: str


class _Use:
    """What the running jobs of one member of a scope held, from each change on."""

    def __init__(self, stays: list[Stay]) -> None:
        held = list(map(_held, stays))
        times = [*map(attrgetter("end_ns"), stays), *map(attrgetter("start_ns"), stays)]
        order = sorted(range(len(times)), key=times.__getitem__)  # so ends come before starts
        self.times = [0, *map(times.__getitem__, order)]
        self.levels = [
            array("q", accumulate(map([*map(neg, amounts), *amounts].__getitem__, order), initial=0))
            for amounts in zip(*held, strict=True)
        ]
        self._stays = stays

    def peaks(self, from_ns: int, until_ns: int) -> list[int]:
        """Return the highest lasting level of each resource, which no single job is above either."""
        times = self.times
        steps = range(bisect_right(times, from_ns) - 1, min(bisect_right(times, until_ns), len(times) - 1))
        lasting = [at for at in steps if times[at + 1] - times[at] > _BRIEF_NS]
        singles = {_held(stay) for stay in self._stays if stay.start_ns <= until_ns and stay.end_ns > from_ns}
        return [
            max([0, *map(levels.__getitem__, lasting), *(held[at] for held in singles)])
            for at, levels in enumerate(self.levels)
        ]

    def most(self, resource: int, from_ns: int, to_ns: int) -> int:
        first, last = bisect_right(self.times, from_ns) - 1, bisect_right(self.times, to_ns)
        return max(self.levels[resource][first:last])


class _Limit(NamedTuple):
    scope: _Scope
    resource: int
    most: int
    held: list[MissedStart]  # the jobs that would have passed it
    releases: int = 0  # how often one of those started as soon as use fell


class Limits:
    def __init__(self, history: History) -> None:
        self._history = history
        self._tree = ProjectTree(history.config)
        self._scopes = cache(self._scopes_of)
        self._uses = cache(self._uses_in)
        self._peaks = cache(self._peaks_of)

    def proposals(self, survey: Survey) -> Iterator[Proposal]:
        """Choose a limit that explains much, then one that explains much of the rest, and so on.

        One that a later choice covers was only a part of that.
        """
        candidates = list(self._candidates(survey))
        whole = {each[:2]: each.held for each in candidates}
        chosen: list[_Limit] = []
        while candidates:
            enough = _AS_GOOD * max(len(each.held) for each in candidates)
            best = min((each for each in candidates if len(each.held) >= enough), key=_usualness)
            own = whole[best[:2]]
            kept = [one for one in chosen if len(without(one.held, own)) > (1 - _COVERED) * len(one.held)]
            chosen = [*kept, best._replace(held=without(own, (one for each in kept for one in each.held)))]
            rest = (each._replace(held=without(each.held, own)) for each in candidates)
            candidates = [judged for each in rest if (judged := self._judged(each, survey))]
        for one in chosen:
            if limit := self._judged(one, survey):
                yield Proposal(self._finding(limit), limit.held)

    def _candidates(self, survey: Survey) -> Iterator[_Limit]:
        by_scope: defaultdict[_Scope, list[tuple[MissedStart, str, Stay]]] = defaultdict(list)
        for miss in survey.missed:
            if miss.hosts and (stay := miss.wait.then):  # one that would preempt frees what it takes
                for scope, member in self._members(stay.job).items():
                    by_scope[scope].append((miss, member, stay))
        for scope, seen in by_scope.items():
            if count_jobs(map(itemgetter(0), seen)) < _LEAST_RELEASES:
                continue
            uses, peaks = self._uses(scope), self._peaks(scope, survey.until_ns)
            held: list[list[MissedStart]] = [[] for _ in _RESOURCES]
            for miss, member, stay in seen:
                use, asked = uses[member], _held(stay)
                at = bisect_right(use.times, miss.at_ns) - 1
                for resource, levels in enumerate(use.levels):
                    if levels[at] and asked[resource] and levels[at] + asked[resource] > peaks[resource]:
                        held[resource].append(miss)
            for resource, most in enumerate(peaks):
                if limit := self._judged(_Limit(scope, resource, most, held[resource]), survey):
                    yield limit

    def _judged(self, limit: _Limit, survey: Survey) -> _Limit | None:
        """Return it with its releases counted, if they are enough to show it."""
        scope, resource, most, held, _ = limit
        if not held or held[-1].at_ns - held[0].at_ns < _LEAST_SPAN_NS:
            return None
        starts, releases = set(), set()
        for stay in {id(each.wait): each.wait.then for each in held}.values():
            if stay and stay.start_ns < survey.until_ns:
                member = self._members(stay.job)[scope]
                use, since_ns = self._uses(scope)[member], stay.start_ns - survey.patience_ns
                starts.add((member, stay.start_ns))
                if use.most(resource, since_ns, stay.start_ns - 1) + _held(stay)[resource] > most:
                    releases.add((member, stay.start_ns))
        if len(releases) < max(_LEAST_RELEASES, _LEAST_RELEASED * len(starts)):
            return None
        return limit._replace(releases=len(releases))

    def _finding(self, limit: _Limit) -> Finding:
        (kind, owner, table), name, most = limit.scope, _RESOURCES[limit.resource], limit.most
        key, jobs = f"{kind}.{owner}.{table}.{name}", count_jobs(limit.held)
        slurm = _TABLES[kind, table][name != "jobs"]
        amount = format_size(most) if name == "mem" else f"{most:,}"
        return Finding(
            "limit",
            f"A limit of {amount} {limit_in_words(key, most != 1)}"
            + f" (Slurm's {slurm})" * bool(self._history.workload.requests),
            f"Use never went above that. {counted(jobs, 'job')} that would have exceeded it waited although "
            f"there was room, and {limit.releases:,} times one started as soon as use fell.",
            "--set",
            setting((kind, owner, table, name), most),
            {"key": key, "most": most, "jobs": jobs, "releases": limit.releases},
        )

    def _members(self, job: JobSpec) -> dict[_Scope, str]:
        return self._scopes(job.qos, job.queue, job.project, job.user)

    def _scopes_of(self, qos: str, queue: str, project: str, user: str) -> dict[_Scope, str]:
        projects = [each.name for each in self._tree.lineage(project)] or [project]
        owners = {"qos": [qos], "queues": [queue], "projects": projects}
        members = {"max": "all", "max_per_user": user, "max_per_project": project}
        return {
            _Scope(kind, owner, table): members[table]
            for kind, table in _TABLES
            for owner in owners[kind]
            if owner and members[table]
        }

    @cached_property
    def _stays(self) -> dict[_Scope, dict[str, list[Stay]]]:
        stays: dict[_Scope, dict[str, list[Stay]]] = defaultdict(lambda: defaultdict(list))
        for stay in self._history.stays:
            for scope, member in self._members(stay.job).items():
                stays[scope][member].append(stay)
        return stays

    def _uses_in(self, scope: _Scope) -> dict[str, _Use]:
        return {member: _Use(stays) for member, stays in self._stays[scope].items()}

    def _peaks_of(self, scope: _Scope, until_ns: int) -> list[int]:
        """A level near all that the scope's hosts have is no sign of a limit, and is given as `NEVER`."""
        peaks = (use.peaks(self._history.begin_ns, until_ns) for use in self._uses(scope).values())
        queues = {stay.job.queue for stays in self._stays[scope].values() for stay in stays}
        every, config = self._history.hosts, self._history.config
        names = {name for one in config.queues if one.name in queues for name in one.hosts or every}
        hosts = [every[name] for name in names if name in every]
        mem_mib = sum(host.resources.get("mem", 0) for host in hosts)
        totals = NEVER, count_gpus(hosts), count_slots(hosts), len(hosts), mem_mib
        highest = map(max, zip(*peaks, strict=True))
        return [most if most < _FULL * total else NEVER for most, total in zip(highest, totals, strict=True)]


def _usualness(limit: _Limit) -> tuple[int, int]:
    return list(_TABLES).index((limit.scope.kind, limit.scope.table)), limit.resource


def _held(stay: Stay) -> tuple[int, ...]:
    return _amounts(stay.job.resreq, max(stay.job.slots, sum(stay.slots)), len(stay.hosts))


@lru_cache(maxsize=65_536)
def _amounts(resreq: str, slots: int, hosts: int) -> tuple[int, ...]:
    least = parse_resreq(resreq).least(slots)
    return 1, least["gpus"] // WHOLE, slots, hosts, min(least["mem"], 1 << 38)  # sums fit 64 bits
