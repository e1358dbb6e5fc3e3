"""Who used what in a period, ended or still running, and where each stands under fair share.

The store does the adding up in its own thread, so a report holds up no dispatch.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from xce.controller.cluster import Cluster
from xce.controller.peers import Peer
from xce.controller.store.attempts import SUMMED, Attempt, Key, add_up
from xce.core.model.config import Config, ProjectTree
from xce.core.model.snapshot import PickerState
from xce.core.model.specs import JobState
from xce.core.standings import ONE, Standing, standings
from xce.errors import InputError
from xce.text.units import DAY_NS
from xce.wire.administration import GetUsage, ListShares, Share, Shares, UsageReport, Use

GROUPINGS: Final = ("user", "project", "queue")
DEFAULT_PERIOD_NS: Final = 30 * DAY_NS
_JOBS_A_TURN: Final = 500  # of the event loop


async def get_usage(cluster: Cluster, peer: Peer, request: GetUsage) -> UsageReport:
    if request.by not in GROUPINGS:
        raise InputError(f"{request.by[:40]!r} is not user, project or queue")
    jobs, now_ns = cluster.jobs, cluster.jobs.now_ns()
    until_ns = min(request.until_ns or now_ns, now_ns)
    since_ns = max(request.since_ns or until_ns - DEFAULT_PERIOD_NS, 0)
    if since_ns >= until_ns:
        raise InputError("the period must begin in the past, and before it ends")
    running: list[Attempt] = []
    for done, job_id in enumerate(set().union(*(host.jobs for host in cluster.hosts.by_name.values())), 1):
        if (job := jobs.by_id.get(job_id)) and job.run:
            running.append(Attempt.of(job, jobs.submission_of(job), job.run, JobState.RUNNING, now_ns, -1))
        if done % _JOBS_A_TURN == 0:
            await asyncio.sleep(0)
    totals = await cluster.journal.report(add_up, since_ns, until_ns, running)
    report = _Report(request, cluster.config, totals)
    rows = await asyncio.to_thread(report.rows, cluster.pickers, now_ns)
    return UsageReport(since_ns, until_ns, rows, await asyncio.to_thread(report.total))


async def list_shares(cluster: Cluster, peer: Peer, request: ListShares) -> Shares:
    found = await asyncio.to_thread(standings, cluster.config, cluster.pickers, cluster.jobs.now_ns())
    return Shares(
        tuple(Share(*key, each.shares, each.usage_s, each.factor / ONE) for key, each in found.items())
    )


class _Report:
    def __init__(self, request: GetUsage, config: Config, totals: Mapping[Key, Sequence[float]]) -> None:
        self._request = request
        self._config = config
        self._tree = ProjectTree(config)
        self._totals = totals

    def total(self) -> Use:
        return _use("", [sums for _, sums in self._chosen()])

    def rows(self, pickers: Sequence[PickerState], now_ns: int) -> tuple[Use, ...]:
        groups: dict[str, list[Sequence[float]]] = {}
        for (user, project, queue), sums in self._chosen():
            names = {"user": [user], "project": self._lineage(project), "queue": [queue]}
            for name in names[self._request.by]:
                groups.setdefault(name, []).append(sums)
        uses = {name: _use(name, rows) for name, rows in groups.items()}
        for name, standing in self._standings(pickers, now_ns).items():
            if name or name in uses:
                use = uses.get(name) or _use(name, [])
                uses[name] = replace(use, shares=standing.shares, fair_share=standing.factor / ONE)
        heaviest = sorted(uses.values(), key=lambda use: (-use.gpu_hours, -use.slot_hours, use.name))
        if self._request.by != "project":
            return tuple(heaviest)
        ranks = {use.name: rank for rank, use in enumerate(heaviest)}
        heaviest.sort(
            key=lambda use: [ranks[name] for name in self._lineage(use.name)[::-1] if name in ranks]
        )
        return tuple(replace(use, parent="".join(self._lineage(use.name)[1:2])) for use in heaviest)

    def _standings(self, pickers: Sequence[PickerState], now_ns: int) -> dict[str, Standing]:
        """A user in several projects has the standing of the one in which they have used most."""
        by, only = self._request.by, self._request.user
        found = sorted(standings(self._config, pickers, now_ns).items(), key=lambda item: item[1].usage_s)
        if by == "user":
            return {user: each for (project, user), each in found if user and self._wants(user, project)}
        own = {name for (project, user), _ in found if user == only for name in self._lineage(project)}
        projects = {project: each for (project, user), each in found if by == "project" and user is None}
        shown = projects.keys() & own if only else projects
        return {project: projects[project] for project in shown if self._wants(only, project)}

    def _chosen(self) -> list[tuple[Key, Sequence[float]]]:
        return [(key, sums) for key, sums in self._totals.items() if any(sums) and self._wants(*key[:2])]

    def _wants(self, user: str, project: str) -> bool:
        return self._request.user in ("", user) and self._request.project in ("", *self._lineage(project))

    def _lineage(self, project: str) -> list[str]:
        return [each.name for each in self._tree.lineage(project)] or [project]


def _use(name: str, rows: Sequence[Sequence[float]]) -> Use:
    sums = {column: sum(row[at] for row in rows) for at, column in enumerate(SUMMED)}

    def ratio(part: str, whole: str) -> float | None:
        return sums[part] / sums[whole] if sums[whole] else None

    return Use(
        name,
        jobs=round(sums["started"]),
        mean_wait_s=ratio("wait_s", "started"),
        slot_hours=sums["slot_s"] / 3600,
        gpu_hours=sums["gpu_s"] / 3600,
        mem_gib_hours=sums["mem_mib_s"] / 1024 / 3600,
        cpu_efficiency=ratio("used_cpu_s", "slot_s"),
        mem_efficiency=ratio("used_mem_mib_s", "mem_mib_s"),
        time_efficiency=ratio("used_limit_s", "limit_s"),
    )
