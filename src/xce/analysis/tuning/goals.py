"""What a search is for: a metric to lower or raise, and requirements that a setting must meet.

A metric is a statistic of all jobs or of some: `slowdown`, `gpu.p95_wait`, `project.physics.wait`, or
`project.*.wait` for that of each project. Hardware is counted by `hosts`, `gpu_hosts`, `cost` and the like.
"""

import operator
import re
from collections.abc import Callable, Mapping
from math import isnan
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from xce.analysis import wording
from xce.analysis.judging import NEAR_S, hourly_cost, lost_rows
from xce.analysis.metrics import Metrics, Schedule, count_gpus, count_slots, measure
from xce.analysis.result import Figures, Result
from xce.errors import InputError
from xce.text.units import SECOND_NS, parse_duration
from xce.text.wording import blaming, suggest
from xce.workloads.workload import Workload

GPU, EACH = "gpu", "*"
KINDS = ("queue", "qos", "project", "user")


def _count(value: float) -> str:
    return f"{round(value, 1):,g}"


class Statistic(NamedTuple):
    words: str
    show: Callable[[float], str]
    field: str = ""  # of `Metrics`
    of_groups: bool = False


STATISTICS = {
    "wait": Statistic("mean wait", wording.duration, "mean_wait_s", True),
    "median_wait": Statistic("median wait", wording.duration, "median_wait_s", True),
    "p95_wait": Statistic("p95 wait", wording.duration, "p95_wait_s", True),
    "max_wait": Statistic("longest wait", wording.duration, "max_wait_s", True),
    "slowdown": Statistic("mean slowdown", wording.factor, "mean_bounded_slowdown", True),
    "makespan": Statistic("makespan", wording.duration, "makespan_s"),
    "utilization": Statistic("use of slots", wording.percent, "utilization"),
    "gpu_utilization": Statistic("use of GPUs", wording.percent, "gpu_utilization"),
    "hosts": Statistic("number of hosts", _count),
    "gpu_hosts": Statistic("number of GPU hosts", _count),
    "slots": Statistic("number of slots", _count),
    "gpus": Statistic("number of GPUs", _count),
    "cost": Statistic("cost of an hour", wording.factor),
    "lost_jobs": Statistic("number of lost jobs", _count),
}
_NAMES = {  # as `--json` and people spell them
    spelling: name
    for name, one in STATISTICS.items()
    for spelling in (name, one.field, one.field.removesuffix("_s"), one.words.lower().replace(" ", "_"))
    if spelling
} | {"p95": "p95_wait"}
_TESTS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


class Metric(Struct, frozen=True):
    statistic: str
    kind: str = ""  # of the jobs that it is about: all, `GPU`, or one of `KINDS`
    name: str = ""

    def __str__(self) -> str:
        return ".".join(filter(None, (self.kind, self.name, self.statistic)))

    @property
    def words(self) -> str:
        whose = "GPU jobs" if self.kind == GPU else wording.group_name(self.kind, self.name)
        return STATISTICS[self.statistic].words + f" of {whose}" * bool(self.kind)

    @property
    def field(self) -> str:
        return STATISTICS[self.statistic].field

    @property
    def timed(self) -> bool:
        return self.field.endswith("_s")

    def show(self, value: float) -> str:
        return STATISTICS[self.statistic].show(value)

    def roughly(self, amount: float) -> str:
        return wording.roughly(amount) if self.timed else self.show(amount)


WAIT = Metric("wait")


class Requirement(Struct, frozen=True):
    text: str
    metric: Metric
    test: str
    amount: float  # the bound is this, plus
    share: float = 0.0  # this much of the present figure

    def bound(self, present: float) -> float:
        bound = self.amount + self.share * present
        may_rise = self.metric.timed and self.share and self.test.startswith("<") and bound >= present
        return max(bound, present + NEAR_S) if may_rise else bound  # a wait of next to nothing doubles easily

    def excess(self, value: float, present: float) -> float:
        """Return by what share of the bound a figure misses it, which is negative if it is met."""
        bound = self.bound(present)
        if isnan(value) or isnan(bound):
            return -1.0
        distance = max(abs(value - bound) / (abs(bound) or 1), 1e-9)
        return -distance if _TESTS[self.test](value, bound) else distance


NO_LOST_WORK = Requirement("no lost work", Metric("lost_jobs"), "<=", 0, 1)


def read_metric(text: str) -> Metric:
    kind, _, rest = text.strip().partition(".") if "." in text else ("", "", text)
    name, _, spelling = rest.rpartition(".")
    kind, spelling = kind.lower(), re.sub(r"[-\s]+", "_", spelling.strip().lower())
    kind = {"partition": "queue", "account": "project"}.get(kind, kind)
    if spelling not in _NAMES:
        raise InputError(f"there is no metric {spelling[:40]!r}; {suggest(spelling, STATISTICS)}")
    if kind and (kind not in KINDS if name else kind not in (GPU, *KINDS)):
        raise InputError(f"write it as gpu.wait, or as project.NAME.wait with any of {', '.join(KINDS)}")
    if kind and not STATISTICS[_NAMES[spelling]].of_groups:
        raise InputError(f"only the whole cluster has {spelling}; some jobs have waits and a slowdown")
    return Metric(_NAMES[spelling], kind, name or EACH * (kind in KINDS))


def read_requirement(text: str) -> Requirement:
    """Read `gpu.p95_wait<4h`, or with a sign, a change from the present figure: `project.*.wait<+20%`."""
    with blaming(f"--require {text[:80]}"):
        if not (match := re.fullmatch(r"([^<>]+)([<>]=?) *([-+]?) *([^<>%]+?) *(%?) *", text)):
            raise InputError("write it as 'p95_wait<4h' or 'project.*.wait<+20%', in quotes")
        metric, (test, sign, number, percent) = read_metric(match[1]), match.groups()[1:]
        show = STATISTICS[metric.statistic].show
        if metric.timed and not percent:
            amount = parse_duration(number) / SECOND_NS
        elif re.fullmatch(r"[0-9]{1,15}(\.[0-9]{0,15})?|\.[0-9]{1,15}", number):
            amount = float(number) / (100 if percent else 1)
        else:
            raise InputError(f"{number[:40]!r} is not a number")
        if not sign and percent and show is not wording.percent:
            raise InputError(f"a change from the present figure has a sign: write +{number}% or -{number}%")
        if not sign and show is wording.percent and amount > 1:
            raise InputError(f"write a share as {number}%")
    amount *= -1 if sign == "-" else 1
    added, share = (0, 1 + amount) if sign and percent else (amount, bool(sign))
    return Requirement(text.strip(), metric, test, added, share)


class Part(Struct, frozen=True):
    """Some of a history's time, and the jobs that were submitted in it."""

    name: str
    period_ns: tuple[int, int]
    rows: dict[tuple[str, str], list[int]]  # of each group that a metric is about; ("", ""): all


class Groups:
    """The jobs that figures are about, by the groups that they fall in under the present setting."""

    def __init__(self, present: Result, left_out: set[int]) -> None:
        self._jobs, self._owners = present.workload.jobs, present.owners()
        # The GPU jobs, like all jobs, are a group with no name.
        self._owners[GPU] = ["" if job.id in present.schedule.gpus else "others" for job in self._jobs]
        self._owners[""] = [""] * len(self._jobs)
        self.rows = [row for row in range(len(self._jobs)) if row not in left_out]
        if not self.rows:
            raise InputError("no job runs on the cluster as it is; `xce simulate` says why")

    def each(self, metric: Metric) -> list[Metric]:
        """Return the metrics that one stands for."""
        names = dict.fromkeys(self._owners[metric.kind][row] for row in self.rows)
        if metric.kind not in KINDS and "" not in names:
            raise InputError("no job of the history holds a GPU")
        if metric.kind in KINDS:
            names.pop("", None)
            if not names:
                raise InputError(f"no job of the history has a {metric.kind}")
        if metric.name not in (EACH, *names):
            raise InputError(f"no job is of the {metric.kind} {metric.name!r}; {suggest(metric.name, names)}")
        return [replace(metric, name=name) for name in names] if metric.name == EACH else [metric]

    def part(self, name: str, begin_ns: int, end_ns: int, metrics: list[Metric]) -> Part:
        within = [row for row in self.rows if begin_ns <= self._jobs[row].submit_ns < end_ns]
        rows: dict[tuple[str, str], list[int]] = {(metric.kind, metric.name): [] for metric in metrics}
        for kind in {metric.kind for metric in metrics}:
            for row in within:
                rows.get((kind, self._owners[kind][row]), []).append(row)
        return Part(name, (begin_ns, end_ns), rows)


class Gauge(Struct, frozen=True):
    """Measures a run. Its figures are by the name of a part, and that of a metric."""

    metrics: list[Metric]
    parts: list[Part]
    prices: Mapping[str, float]

    def __call__(self, result: Result) -> Figures:
        hosts, lost = result.variant.cluster.hosts, set(lost_rows(result))
        counts = {
            "hosts": len(hosts),
            "gpu_hosts": sum(count_gpus([host]) > 0 for host in hosts),
            "slots": count_slots(hosts),
            "gpus": count_gpus(hosts),
            "cost": hourly_cost(hosts, self.prices),
        }
        figures: Figures = {}
        for part in self.parts:
            counts["lost_jobs"] = len(lost.intersection(part.rows["", ""]))
            measured = {group: _metrics_of(result, part, group) for group in part.rows}
            for metric in self.metrics:
                of_group = measured[metric.kind, metric.name]
                value = getattr(of_group, metric.field) if metric.field else counts[metric.statistic]
                figures[part.name, str(metric)] = value
        return figures


def _metrics_of(result: Result, part: Part, group: tuple[str, str]) -> Metrics:
    """Use of the machine counts every job that ran in the period. A group has only waits."""
    workload, schedule, rows = result.workload, result.schedule, part.rows[group]
    if group[0]:
        times = Schedule([schedule.start_ns[row] for row in rows], [schedule.end_ns[row] for row in rows])
        return measure(Workload([workload.jobs[row] for row in rows], []), times, (), set())
    hosts, others = result.variant.cluster.hosts, set(range(len(workload.jobs))).difference(rows)
    return measure(replace(workload, period_ns=part.period_ns), schedule, hosts, others)
