"""The report's charts over time. All share one axis, which has as many steps for any run."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby
from math import ceil

from xce.analysis.metrics import Stay, count_gpus, count_slots
from xce.analysis.report import charts
from xce.analysis.report.breakdowns import mean_levels
from xce.analysis.report.charts import PERCENTS, Chart, Series
from xce.analysis.result import Result
from xce.analysis.wording import date_of, duration
from xce.core.model.specs import WHOLE
from xce.text.units import SECOND_NS

STEPS = 100
_MINUTE_S, _HOUR_S, _DAY_S = 60, 3600, 86400
ROUND_SECONDS = (
    *(0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(count * _MINUTE_S for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR_S for count in (1, 2, 3, 6, 12)),
    _DAY_S,
)

_FULLNESS = (
    Series("up to 25%", "#d3e3f5"),
    Series("up to 50%", "#9fc2e8"),
    Series("up to 75%", "#5b93cf"),
    Series("over 75% in use", "#1f5a9c"),
)


class Timeline:
    def __init__(self, results: Sequence[Result], keys: Sequence[Series]) -> None:
        self._results, self._keys = results, keys
        self._origin_ns = results[0].workload.jobs[0].submit_ns
        end_ns = max(max(result.schedule.end_ns) for result in results)
        self._step_ns = max(end_ns - self._origin_ns, 0) // STEPS + 1
        self._ticks = self._make_ticks()
        self.step = duration(self._step_ns / SECOND_NS)

    def in_use(self, gpus: bool = False) -> Chart:
        levels = []
        for result in self._results:
            jobs, held, hosts = result.workload.jobs, result.schedule.gpus, result.variant.cluster.hosts
            amounts = [round(WHOLE * held.get(job.id, 0)) for job in jobs] if gpus else result.slots()
            capacity = WHOLE * count_gpus(hosts) if gpus else count_slots(hosts)
            used = self._levels(result.schedule.start_ns, result.schedule.end_ns, amounts)
            levels.append([level / capacity if capacity else 0 for level in used])
        return self._lines("GPUs in use" if gpus else "Slots in use", levels, PERCENTS)

    def backlog(self) -> Chart:
        levels = []
        for result in self._results:
            submit_ns = [job.submit_ns for job in result.workload.jobs]
            levels.append(self._levels(submit_ns, result.schedule.start_ns, [1] * len(submit_ns)))
        ticks = charts.round_ticks(max(map(max, levels)), "{:,.0f}".format, steps=[1])
        return self._lines("Jobs waiting", levels, ticks)

    def hosts(self, result: Result) -> Chart:
        hosts = result.variant.cluster.hosts
        by_host: dict[str, list[Stay]] = {host.name: [] for host in hosts}
        for stay in result.schedule.stays:
            by_host[stay.host].append(stay)
        strips: list[list[tuple[int, int, int]]] = [[] for _ in _FULLNESS]
        for row, host in enumerate(hosts):
            own = by_host[host.name]
            used = self._levels([s.start_ns for s in own], [s.end_ns for s in own], [s.slots for s in own])
            shades = [ceil(min(slots / host.slots, 1) * len(_FULLNESS) - 1e-6) for slots in used]
            for shade, run in groupby(range(STEPS), shades.__getitem__):
                if shade and (steps := list(run)):
                    strips[shade - 1].append((row, steps[0], steps[-1] + 1))
        return charts.strips(result.name, charts.filled(_FULLNESS, strips), self._ticks, list(by_host))

    def _levels(self, from_ns: list[int], to_ns: list[int], weights: list[int]) -> list[float]:
        return mean_levels(from_ns, to_ns, weights, self._origin_ns, self._step_ns, STEPS)

    def _lines(self, title: str, levels: list[list[float]], y: charts.Ticks) -> Chart:
        points = ([(step + 0.5, level) for step, level in enumerate(own)] for own in levels)
        top = max(map(max, levels))
        y = [*y, (top, "")] if top > y[-1][0] * 1.01 else y  # a history can use more than its stated machine
        y = [(value, text.rjust(7, "\N{NO-BREAK SPACE}")) for value, text in y]  # so that the charts line up
        return charts.lines(title, charts.filled(self._keys, points), self._ticks, y, charts.FULL_WIDTH, 210)

    def _make_ticks(self) -> charts.Ticks:
        """Return round times as positions among the steps: dates, or the time since the first job came."""
        step_s = self._step_ns / SECOND_NS
        span_s = step_s * STEPS
        apart_s = charts.round_ticks(span_s * 0.6, duration, ROUND_SECONDS)[1][0]
        offsets_s = [index * apart_s for index in range(int(span_s / apart_s) + 2)]
        labels = [duration(offset_s) for offset_s in offsets_s]
        if (first := date_of(self._origin_ns)) and apart_s >= _MINUTE_S:
            past_s = self._origin_ns // SECOND_NS % _DAY_S % min(apart_s, _DAY_S)
            offsets_s = [offset_s - past_s for offset_s in offsets_s]
            form = "%d %b %H:%M" if apart_s < _DAY_S else "%d %b" if span_s < 200 * _DAY_S else "%d %b %Y"
            labels = [f"{first + timedelta(seconds=offset_s):{form}}".lstrip("0") for offset_s in offsets_s]
        ticks = {offset_s / step_s: label for offset_s, label in zip(offsets_s, labels, strict=True)}
        within = {at: label for at, label in ticks.items() if 0 <= at <= STEPS}
        return sorted(({0: "", STEPS: ""} | within).items())
