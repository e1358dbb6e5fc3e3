"""`tune`: search on the earlier part of a history, and judge the answer on the later one.

The later part does not choose the answer. It can only reject one for missing a requirement, and then the
next best that meets them takes its place, which the result says.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from math import inf
from typing import Unpack

from msgspec.structs import replace

from xce.analysis.comparison import Comparison, compare
from xce.analysis.noise import MAX_RUNS, usual_runs
from xce.analysis.parallel import Pool
from xce.analysis.run import Plugins
from xce.analysis.tuning.findings import EARLIER, LATER, WHOLE, Goal, Score, Tuning
from xce.analysis.tuning.goals import NO_LOST_WORK, Gauge, Groups, Part, read_metric, read_requirement
from xce.analysis.tuning.search import FINALISTS, Search
from xce.analysis.tuning.space import Settings, Space
from xce.analysis.variants import Choices, ClusterSource
from xce.errors import InputError
from xce.text.units import SECOND_NS, parse_duration
from xce.text.wording import blaming
from xce.workloads.period import before, moment_in
from xce.workloads.workload import Workload, rare_collections

MAX_TRIALS = 10_000  # the sampler's own time grows with the square of this

_FEWEST_RUNS = 3
_SEARCHING = 0.8  # of the progress bar


@rare_collections()
def tune(
    workload: Workload,
    vary: Sequence[str],
    cluster: ClusterSource | None = None,
    *,
    minimize: str = "",
    maximize: str = "",
    require: Sequence[str] = (),
    trials: int = 200,
    timeout: str = "",
    batch: int = 10,
    split: str = "",
    runs: int | None = None,
    seed: int = 0,
    prices: Mapping[str, float] = {},
    plugins: Plugins = (),
    executor: Executor | None = None,
    detail: bool = False,
    progress: Callable[[float], None] | None = None,
    **choices: Unpack[Choices],
) -> Tuning:
    """Search the values of `vary`, such as `["bf_window=60..2880"]`, for the best that meet `require`.

    The arguments are the options of `xce tune`. The goal is the lowest mean wait, unless another is given.
    `choices` are those of `simulate`, and are part of the present setting.
    """
    if not (0 < trials <= MAX_TRIALS and batch > 0):
        raise InputError(f"a search has from 1 to {MAX_TRIALS:,} trials, in batches of at least 1")
    if runs is not None and not 2 <= runs <= MAX_RUNS:
        raise InputError(f"telling a gain from chance takes from 2 to {MAX_RUNS:,} runs, not {runs}")
    goal = _read_goal(minimize, maximize, [require] if isinstance(require, str) else require, prices)
    with blaming("--timeout"):
        deadline = time.monotonic() + parse_duration(timeout) / SECOND_NS if timeout else inf
    runs = runs or usual_runs(len(workload.jobs), 2)
    space = Space([vary] if isinstance(vary, str) else vary, workload, cluster, choices, plugins)

    run = partial(compare, workload, plugins=plugins, hosts=False, seed=seed, prices=prices)
    first = run([space.variant(())])
    present, groups = first.baseline, Groups(first.baseline, first.left_out)
    goal = _for_each_group(goal, groups)
    earlier, *judged = parts = _parts(present.workload, groups, goal, split)
    split_ns = earlier.period_ns[1]

    def told(begin: float, end: float) -> Callable[[float], None] | None:
        return progress and (lambda fraction: progress(begin + (end - begin) * min(1, fraction)))

    def judge(candidates: Sequence[Settings], runs: int) -> tuple[Comparison, list[dict[str, Score]]]:
        names = ["tuned", *map(str, range(1, len(candidates)))]
        comparison = run(
            [present.variant, *map(space.variant, candidates, names)],
            executor=executor,
            runs=runs,
            detail=detail,
            measures=[Gauge(goal.metrics(), judged, prices)],
            progress=told(_SEARCHING, 1),
        )
        baseline, *others = (result.figures for result in comparison.results)
        now = [Score(goal, part.name, baseline) for part in judged]
        return comparison, [{one.part: Score(goal, one.part, runs, one) for one in now} for runs in others]

    with ExitStack() as stack:
        reruns = max(_FEWEST_RUNS, runs // 2)
        total = min(trials, space.size()) + reruns * (1 + FINALISTS + len(space.dimensions))
        seen = {present.variant.load: before(present.workload, split_ns)}
        pool = Pool(stack, seen, plugins, executor, total, told(0, _SEARCHING))
        search = Search(pool, space, goal, Gauge(goal.metrics(), [earlier], prices), seed, reruns)
        in_time = search.explore(trials, batch, deadline)
        winner, *others = search.finalists()
        comparison, (scores,) = judge([best := search.pruned(winner)], runs)
        others = [one for one in others if scores[LATER].missed() and not search.score(one).missed()]
        screened = zip(others, judge(others, _FEWEST_RUNS)[1], strict=True) if others else ()
        if sound := [one for one, scored in screened if not scored[LATER].missed()]:
            comparison, (scores,) = judge([best := sound[0]], runs)
        scores = {EARLIER: search.score(best), **scores}
    jobs = {part.name: len(part.rows["", ""]) for part in parts}
    return Tuning(best, scores, comparison, search.trials, split_ns, jobs, bool(sound), not in_time)


def _read_goal(minimize: str, maximize: str, require: Sequence[str], prices: Mapping[str, float]) -> Goal:
    if minimize and maximize:
        raise InputError("there is one goal: give --minimize or --maximize, and --require the rest")
    with blaming(f"--maximize {maximize[:80]}" if maximize else f"--minimize {minimize[:80]}"):
        metric = read_metric(maximize or minimize or "wait")
    goal = Goal(metric, -1 if maximize else 1, [NO_LOST_WORK, *map(read_requirement, dict.fromkeys(require))])
    if not prices and any(metric.statistic == "cost" for metric in goal.metrics()):
        raise InputError("a cost needs prices, such as --price gpu=1.5")
    if not (require or metric.field):
        raise InputError(f"say what the {metric.words} must still achieve, as in --require 'p95_wait<4h'")
    return goal


def _for_each_group(goal: Goal, groups: Groups) -> Goal:
    metric, *more = groups.each(goal.metric)
    if more:
        raise InputError(f"a goal is one figure: name the {metric.kind}, as in {metric}")
    each = [replace(one, metric=of) for one in goal.requirements for of in groups.each(one.metric)]
    return Goal(metric, goal.sign, each)


def _parts(workload: Workload, groups: Groups, goal: Goal, split: str) -> list[Part]:
    begin_ns, end_ns = workload.period_ns
    middle_ns = workload.jobs[groups.rows[len(groups.rows) // 2]].submit_ns
    split_ns = max(begin_ns, min(end_ns, moment_in(workload, "--split", split))) if split else middle_ns
    periods = {EARLIER: (begin_ns, split_ns), LATER: (split_ns, end_ns), WHOLE: (begin_ns, end_ns)}
    parts = [groups.part(name, *period, goal.metrics()) for name, period in periods.items()]
    for part in parts:
        if not part.rows[goal.metric.kind, goal.metric.name]:
            raise InputError(
                f"the {part.name} part of the history has no job to give the {goal.metric.words}; "
                "give a longer history, or another --split"
            )
    return parts
