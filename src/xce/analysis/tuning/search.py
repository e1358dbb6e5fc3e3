"""The search for a setting, on the part of a history that it is given.

One run is mostly chance, and the best of many runs is mostly luck. So each trial has jitter of its own, the
best few are run again, and a key that makes no difference to the winner is left as it is. Trials are chosen
in batches of a fixed size, so the answer depends on the seed and not on the number of cores.
"""

import time
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product
from math import inf

from xce.analysis.parallel import Pool
from xce.analysis.result import Figures
from xce.analysis.run import run_jittered
from xce.analysis.tuning.findings import EARLIER, Goal, Score, Trial
from xce.analysis.tuning.goals import Gauge
from xce.analysis.tuning.space import Dimension, Settings, Space
from xce.analysis.variants import Variant
from xce.errors import InputError

FINALISTS = 8

_PENALTY = 2  # for missing a requirement by as much as its bound, in multiples of the present figure
_NO_WORSE = 0.02  # of the present figure

Point = tuple[int, ...]  # the place of each key's value


class Search:
    def __init__(self, pool: Pool, space: Space, goal: Goal, gauge: Gauge, seed: int, reruns: int) -> None:
        self._pool, self._space, self._goal, self._gauge = pool, space, goal, gauge
        self._seed, self._draws = seed, [f"again {number}" for number in range(reruns)]
        self._present = Score(goal, EARLIER, self._run(product([space.variant(())], self._draws)))
        self._repeated: dict[Settings, Score] = {}  # all under the same jitters as the present setting
        self._tried: dict[Settings, list[Figures]] = {}
        self.trials: list[Trial] = []

    def explore(self, trials: int, batch: int, deadline: float) -> bool:
        """Try every setting, or if there are too many, the sampler's. Return False if the time ran out."""
        space, size = self._space.dimensions, self._space.size()
        every = product(*(range(len(one.values)) for one in space))
        sampler = _Sampler(space, trials, self._seed) if size > trials else None
        for done in range(0, min(size, trials), batch):
            if done and time.monotonic() > deadline:
                return False
            if sampler:
                sampler.tell(self._try(sampler.ask(min(batch, trials - done))))
            else:
                self._try(list(islice(every, batch)))
        return True

    def finalists(self) -> list[Settings]:
        """Run the best again, and return them: those that meet the requirements first, and best first."""
        if not self._tried:
            raise InputError("no combination of these values that was tried makes a valid cluster")
        scores = {one: self._of(runs) for one, runs in self._tried.items()}
        ranked = sorted(scores, key=lambda one: _penalized(scores[one]))
        meeting = [one for one in ranked if not scores[one].missed()]
        chosen = list(dict.fromkeys([*ranked[: FINALISTS // 4], *meeting, *ranked]))[:FINALISTS]
        self._repeat(chosen)
        return sorted(chosen, key=lambda one: (self.score(one).shortfall(), self.score(one).loss()))

    def pruned(self, best: Settings) -> Settings:
        """Return the settings without those that it does as well without."""
        kept, score = best, self.score(best)
        for setting in best:
            if fewer := tuple(one for one in kept if one != setting):
                with suppress(InputError):  # the rest is valid only with it
                    kept = fewer if self._as_good(self.score(fewer), score) else kept
        return kept

    def score(self, settings: Settings) -> Score:
        self._repeat([settings])
        return self._repeated[settings]

    def _as_good(self, score: Score, best: Score) -> bool:
        """A little worse may be chance, except where the goal does not move from run to run."""
        change = best.change(self._goal.metric)
        slack = min(change.spread / (abs(change.before) or 1), _NO_WORSE) + 1e-5
        return score.shortfall() <= best.shortfall() and score.loss() < best.loss() + slack

    def _of(self, runs: list[Figures]) -> Score:
        return Score(self._goal, EARLIER, runs, self._present)

    def _try(self, points: Sequence[Point]) -> list[float]:
        """Run each once, and return their losses. Values that do not go together are the worst there is."""
        chosen = [tuple(map(Dimension.setting, self._space.dimensions, point)) for point in points]
        valid: dict[int, Variant] = {}
        for at, settings in enumerate(chosen):
            with suppress(InputError):
                valid[at] = self._space.variant(settings)
        figures = self._run((variant, f"trial {len(self.trials) + at}") for at, variant in valid.items())
        losses = [inf] * len(points)
        for at, run in zip(valid, figures, strict=True):
            self._tried.setdefault(chosen[at], []).append(run)
            score = self._of([run])
            self.trials.append(Trial(chosen[at], score.means[self._goal.metric], not score.missed()))
            losses[at] = _penalized(score)
        return losses

    def _repeat(self, candidates: list[Settings]) -> None:
        fresh = [one for one in candidates if one not in self._repeated]
        figures = iter(self._run(product(map(self._space.variant, fresh), self._draws)))
        self._repeated |= {one: self._of([next(figures) for _ in self._draws]) for one in fresh}

    def _run(self, tasks: Iterable[tuple[Variant, str]]) -> list[Figures]:
        work = partial(run_jittered, left_out=set(), measures=[self._gauge])
        return self._pool.run((one, partial(work, seed=f"{self._seed}/{draw}")) for one, draw in tasks)


class _Sampler:
    """Optuna's TPE sampler, which chooses points in the light of the losses of earlier ones."""

    def __init__(self, space: list[Dimension], trials: int, seed: int) -> None:
        import optuna
        from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=max(10, trials // 5), seed=seed % (1 << 32), multivariate=True
            )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)  # or it announces the study
        self._study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        self._indices: dict[str, BaseDistribution] = {
            one.key: IntDistribution(0, len(one.values) - 1)
            if one.ordered
            else CategoricalDistribution(range(len(one.values)))
            for one in space
        }

    def ask(self, count: int) -> list[Point]:
        self._asked = [self._study.ask(self._indices) for _ in range(count)]
        return [tuple(trial.params[key] for key in self._indices) for trial in self._asked]

    def tell(self, losses: list[float]) -> None:
        for trial, loss in zip(self._asked, losses, strict=True):
            self._study.tell(trial, loss)


def _penalized(score: Score) -> float:
    return score.loss() + _PENALTY * score.shortfall()
