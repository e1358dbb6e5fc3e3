"""Simulating variants and setting them side by side.

Waits and slowdowns are about the jobs that every variant ran, or a cluster that turns its hardest jobs
away would look the best. Utilization and makespan are about all that a variant ran.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from math import inf, nan
from typing import TYPE_CHECKING, Any, TextIO, Unpack

from msgspec.structs import replace

from xce.analysis import answers, judging
from xce.analysis.metrics import Schedule, measure
from xce.analysis.noise import MAX_RUNS, usual_runs
from xce.analysis.result import GPU_JOBS, Figures, Loss, Measure, Result, Results, result_of
from xce.analysis.run import FilePath, Plugins, VariantRun, Watch, make_core, run_exactly, run_jittered
from xce.analysis.totals import ends_of, mean_by_group, waits_of
from xce.analysis.variants import AS_IT_RAN, Choices, ClusterSource, Variant, one_variant, with_load
from xce.errors import InputError
from xce.workloads.workload import Workload, rare_collections

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_GROUPS = 100  # of one kind; the largest are kept

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NO_CHANGE = judging.Change(nan, nan, nan)


class Comparison(Results, frozen=True):
    """The results, and the ways to save them."""

    def __repr__(self) -> str:
        return f"Comparison({self.results})"

    def summaries(self) -> list[dict[str, Any]]:
        """Return a row for each variant, for `pandas.DataFrame`."""
        verdicts, rows = judging.verdicts(self), []
        for result in self.results:
            change = judging.change_of(self, result) if result.name in verdicts else _NO_CHANGE
            loss = self.losses.get(result.name, Loss(0, 0, 0))
            row = {
                "runs": len(result.figures),
                "verdict": str(verdicts.get(result.name, "baseline")),
                "mean_wait_change_s": change.mean,
                "mean_wait_change_low_s": change.low,
                "mean_wait_change_high_s": change.high,
                "lost_jobs": loss.jobs,
                "lost_slot_s": loss.slot_s,
                "cost_per_hour_saved": judging.cost_per_hour_saved(self, result) if self.prices else None,
            }
            rows.append(result.summary() | row)
        return rows

    def answer(self) -> str:
        """Return what the comparison found, in a few sentences."""
        return " ".join(answers.answer(self))

    @rare_collections()
    def write_jobs_csv(self, path: FilePath) -> None:
        """Write a row for each job of each variant. No spreadsheet takes a name in it for a formula."""
        import csv

        with _created(path) as file:
            writer = csv.writer(file)
            for result in self.results:
                columns = result.columns()
                rows = len(columns["job_id"])
                if any(other.workload.real_start_ns for other in self.results):
                    columns.setdefault("real_start", [None] * rows)  # a changed load has none
                columns["variant"] = [result.name] * rows
                if result is self.results[0]:
                    writer.writerow(columns)
                writer.writerows(zip(*map(_inert, columns.values()), strict=True))

    @rare_collections()
    def write_report(self, path: FilePath, title: str = "") -> None:
        """Write one HTML page that needs no network. It is complete if compared with `detail=True`."""
        from xce.analysis.report.page import render_report

        page = render_report(self, title)
        with _created(path) as file:
            file.write(page)


class _GroupWaits:
    """Measures the mean wait of the GPU jobs, and by queue, QOS, project and user where there are several."""

    def __init__(self, results: list[Result], left_out: set[int]) -> None:
        self.sizes: dict[str, dict[str, int]] = {}  # by kind and name, the largest first
        self._members: dict[str, list[int]] = {}  # each job's place among those, or the one after the last
        self._left_out, jobs, columns = left_out, results[0].workload.jobs, results[0].owners()
        if gpus := set().union(*(result.schedule.gpus for result in results)):
            columns = {GPU_JOBS[0]: [GPU_JOBS[1] * (job.id in gpus) for job in jobs]} | columns
        for kind, names in columns.items():
            if len(counts := Counter(names)) > 1:
                counts -= Counter(map(names.__getitem__, left_out))
                self.sizes[kind] = dict(pair for pair in counts.most_common(MAX_GROUPS) if pair[0])
                places = {name: place for place, name in enumerate(self.sizes[kind])}
                self._members[kind] = list(map(places.get, names, repeat(len(places))))

    def __call__(self, result: Result) -> Figures:
        waits_s = waits_of(result.workload.jobs, result.schedule.start_ns, self._left_out)
        figures: Figures = {}
        for kind, names in self.sizes.items():
            means = mean_by_group(waits_s, self._members[kind], len(names) + 1)
            figures |= {(kind, name): mean for name, mean in zip(names, means, strict=False)}
        return figures


@rare_collections()
def compare(
    workload: Workload,
    variants: Sequence[Variant],
    *,
    plugins: Plugins = (),
    executor: "Executor | None" = None,
    detail: bool = False,
    hosts: bool = True,
    runs: int | None = None,
    seed: int = 0,
    prices: Mapping[str, float] = {},
    record: FilePath | None = None,
    progress: Callable[[float], None] | None = None,
    measures: Sequence[Measure] = (),
) -> Comparison:
    """Simulate each variant: on `executor`, else in local processes, or in this one if one run is all.

    Each runs `runs` times, by default as many as is cheap: once exactly, which gives its result, and then
    under jitter from `seed`, which gives each difference its range. `prices` are for an hour of a "host", a
    "slot" or a "gpu". `detail` also watches for what a report shows. Without `hosts`, the column of hosts is
    empty, which saves memory. `record` names a new .replay file for a single run. `progress` is told now and
    then what fraction is done. `measures` add figures of their own to those of each run.
    """
    _check(variants, runs, prices)
    unset = variants[0].unset if record is None else None
    asked = [(variant.model(), variant.cluster.unmodelled) for variant in variants]
    if unset and (unset.model(), unset.cluster.unmodelled) not in asked:
        variants = [unset, *variants]
    runs = runs or usual_runs(len(workload.jobs), len(variants))
    here = executor is None and len(variants) * runs == 1
    if record is not None and not here:
        raise InputError("a recording holds one run, on this machine; record one variant at a time")
    watch = Watch(hosts, detail)
    workload = as_simulated(workload, variants[0])
    workloads = {load: with_load(workload, load) for load in {variant.load for variant in variants}}
    with ExitStack() as stack:
        if here:
            ended = (lambda count: progress(count / len(workload.jobs))) if progress else None
            run = VariantRun(workloads[variants[0].load], variants[0], plugins, watch)
            schedules = [run.run(record, ended)]
        else:
            from xce.analysis.parallel import Pool

            for variant in variants:
                make_core(variant, plugins)  # so that a mistake in the last is not found after the others ran
            pool = Pool(stack, workloads, plugins, executor, len(variants) * runs, progress)
            schedules = pool.run((variant, partial(run_exactly, watch=watch)) for variant in variants)

        left_out = _not_run(schedules) | workload.unmeasured()
        pairs = zip(variants, schedules, strict=True)
        results = [result_of(one, workloads[one.load], schedule, left_out) for one, schedule in pairs]
        real = _as_it_ran(workload, results, left_out)
        # A bare log does not say how its site was run, so a plain run of one is not held against it.
        judged = detail or not here or (real and not workload.flat)
        groups = _GroupWaits(results, left_out) if judged else None
        measures = [groups, *measures] if groups else measures
        for result in (*results, real) if real and groups else results:
            result.figures.append(result.measured(measures))
        if runs > 1:
            again = partial(run_jittered, left_out=left_out, measures=measures)
            reruns = [(result, f"{seed}/{number}") for number in range(1, runs) for result in results]
            figures = pool.run((result.variant, partial(again, seed=draw)) for result, draw in reruns)
            for (result, _), more in zip(reruns, figures, strict=True):
                result.figures.append(more)
    sizes, losses = groups.sizes if groups else {}, judging.losses(results)
    as_it_is = results.pop(0) if variants[0] is unset else None
    return Comparison(results, real, left_out, as_it_is, sizes, dict(prices), losses)


def simulate(
    workload: Workload,
    cluster: ClusterSource | None = None,
    *,
    plugins: Plugins = (),
    record: FilePath | None = None,
    **choices: Unpack[Choices],
) -> Result:
    """Simulate one variant in this process.

    The choices are those of `grid`: `slots`, `picker`, `backfill`, `load`, `settings` and `start_delay`.
    """
    variant = replace(one_variant(workload, cluster, choices), unset=None)
    return compare(workload, [variant], plugins=plugins, record=record).results[0]


def as_simulated(workload: Workload, baseline: Variant) -> Workload:
    """Return the workload in which what really ran can run again on the cluster that it ran on."""
    if not workload.requests:
        return workload
    from xce.slurm.reconcile import reconciled

    return reconciled(workload, baseline.origin)


def _check(variants: Sequence[Variant], runs: int | None, prices: Mapping[str, float]) -> None:
    if not variants:
        raise InputError("there is no variant to simulate; make some with grid()")
    if len({variant.name for variant in variants}) < len(variants):
        raise InputError("two variants have the same name; tell them apart with grid(names=...)")
    if runs is not None and not 1 <= runs <= MAX_RUNS:
        raise InputError(f"a variant is run from 1 to {MAX_RUNS:,} times, not {runs}")
    for what, price in prices.items():
        if what not in judging.PRICED or not 0 <= price < inf:
            raise InputError(f"price an hour of a host, a slot or a gpu, as in gpu=1.5, not {what}={price:g}")


def _not_run(schedules: list[Schedule]) -> set[int]:
    return {
        index
        for schedule in schedules
        if schedule.unfit or schedule.cancelled or schedule.never_started
        for index, start_ns in enumerate(schedule.start_ns)
        if start_ns < 0
    }


def _as_it_ran(workload: Workload, results: list[Result], left_out: set[int]) -> Result | None:
    """Measure the real start times, on the machine that the log states or else on the first one given."""
    if workload.real_start_ns is None:
        return None
    cluster = results[0].variant.origin
    if workload.flat:
        cluster = replace(cluster, hosts=workload.hosts)
    end_ns = ends_of(workload.real_start_ns, workload.run_ns)
    held = {job_id: count for result in results for job_id, count in result.schedule.gpus.items()}
    gpus: dict[int, float] = {**workload.real_gpus()} or held
    schedule = Schedule(workload.real_start_ns, end_ns, gpus, outcomes=workload.outcomes)
    metrics = measure(workload, schedule, cluster.hosts, left_out)
    variant = Variant(AS_IT_RAN, cluster, cluster)
    return Result(variant, workload, schedule, metrics) if metrics.compared_jobs else None


def _created(path: FilePath) -> TextIO:
    return open(path, "w", newline="", encoding="utf-8", errors="backslashreplace")


def _inert(column: list[Any]) -> list[Any]:
    if not column or not isinstance(column[0], str):
        return column
    quoted = {text: f"'{text}" for text in set(column) if text.lstrip(" ").startswith(_FORMULA_STARTS)}
    return [quoted.get(text, text) for text in column] if quoted else column
