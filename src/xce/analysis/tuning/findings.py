"""What a search found, and the verdict on it."""

import os
from collections.abc import Sequence
from enum import StrEnum
from itertools import groupby
from math import inf, isnan
from operator import attrgetter

from msgspec import Struct

from xce.analysis.comparison import Comparison
from xce.analysis.judging import Change, Verdict, change_between
from xce.analysis.noise import range_of
from xce.analysis.result import Figures
from xce.analysis.run import FilePath
from xce.analysis.tuning.advice import advice
from xce.analysis.tuning.goals import NO_LOST_WORK, WAIT, Metric, Requirement
from xce.analysis.tuning.space import Settings
from xce.text.units import counted

EARLIER, LATER, WHOLE = "earlier", "later", "whole"  # the parts of a history


class Outcome(StrEnum):
    BETTER = "better"
    NEEDED = "meets the requirements"  # which the present setting does not
    NO_GAIN = "nothing beats the present setting"
    UNMET = "nothing meets the requirements"


class Goal(Struct, frozen=True):
    metric: Metric
    sign: int  # 1 to lower it, -1 to raise it
    requirements: list[Requirement]  # one for each group that a written one is about

    def metrics(self) -> list[Metric]:
        return list(dict.fromkeys([self.metric, WAIT, *(one.metric for one in self.requirements)]))


class Score:
    """A setting's runs on one part of the history, beside those of the present setting unless it is that."""

    def __init__(self, goal: Goal, part: str, runs: list[Figures], present: "Score | None" = None) -> None:
        self.goal, self.part, self._runs, self.present = goal, part, runs, present or self
        self.means = {one: range_of([run[part, str(one)] for run in runs]).mean for one in goal.metrics()}
        now = self.present.means
        self.excess = {one: one.excess(self.means[one.metric], now[one.metric]) for one in goal.requirements}

    def change(self, metric: Metric) -> Change:
        return change_between(self.present._runs, self._runs, (self.part, str(metric)))

    def nearest(self) -> list[Requirement]:
        """Return, of each requirement as it was written, the group that is furthest from meeting it."""
        groups = groupby(self.goal.requirements, attrgetter("text"))
        return [max(each, key=self.excess.__getitem__) for _, each in groups]

    def missed(self) -> list[Requirement]:
        return [one for one in self.nearest() if self.excess[one] > 0]

    def shortfall(self) -> float:
        return sum(max(0, excess) for excess in self.excess.values())

    def present_misses(self) -> list[Requirement]:
        """Return what the present setting misses. A bound that is the present figure does not count."""
        return [one for one in self.present.missed() if (one.amount, one.share) != (0, 1)]

    def loss(self) -> float:
        """Return the goal's figure over the present one, so that lower is better. Waits break ties."""
        aim, wait = (self.means[one] / (self.present.means[one] or 1) for one in (self.goal.metric, WAIT))
        return inf if isnan(aim) else self.goal.sign * aim + (0 if isnan(wait) else 1e-6 * wait / (1 + wait))


class Trial(Struct, frozen=True):
    settings: Settings
    value: float  # of the goal's metric, in one run of the earlier part
    meets: bool


class Tuning(Struct, frozen=True):
    """The best setting of a search, whether or not it is worth making."""

    best: Settings
    scores: dict[str, Score]  # by part
    comparison: Comparison  # of the whole history, as it is and under `best`
    trials: Sequence[Trial]
    split_ns: int
    jobs: dict[str, int]  # by part
    runner_up: bool  # it stands in for a better one, which missed a requirement on the later part
    out_of_time: bool

    def __repr__(self) -> str:
        return f"Tuning({self.outcome.value!r}, {self.best})"

    @property
    def goal(self) -> Goal:
        return self.scores[LATER].goal

    @property
    def outcome(self) -> Outcome:
        earlier, later = self.scores[EARLIER], self.scores[LATER]
        meets = not (earlier.missed() or later.missed())
        if earlier.present_misses() or later.present_misses():
            return Outcome.NEEDED if meets else Outcome.UNMET
        change = later.change(self.goal.metric)
        better = meets and change.clear and self.goal.sign * change.mean < 0
        return Outcome.BETTER if better else Outcome.NO_GAIN

    @property
    def settings(self) -> Settings:
        """What to change, for `simulate` or `--set`: nothing, unless the later part bears it out."""
        return self.best if self.outcome in (Outcome.BETTER, Outcome.NEEDED) else ()

    def answer(self) -> str:
        """Return what the search found, in a few sentences."""
        earlier, later, metric = self.scores[EARLIER], self.scores[LATER], self.goal.metric
        change = later.change(metric)
        before, after = metric.show(change.before), metric.show(later.means[metric])
        moves = f"takes the {metric.words} from {before} to {after}"
        moves += f" ({change.mean / change.before:+.0%})" if change.before and change.spread else ""
        moves += f", give or take {metric.roughly(change.spread)}" if change.spread else ""
        moves = moves if change.mean else f"leaves the {metric.words} at {before}"
        unseen, written = "On the later jobs, which the search did not see,", len(later.nearest()) - 1
        if missed := _first_miss([(score, score.missed()) for score in (earlier, later)]):
            found = f"The nearest setting {moves}, but {missed}."
        elif self.outcome is Outcome.NO_GAIN:
            chance = ", which is no clear difference" * bool(change.mean and not change.clear)
            found = f"{unseen} the best that was found {moves}{chance}."
        else:
            meets = f" It meets {'every' if written > 1 else 'the'} requirement." * bool(written)
            found = f"{unseen} the setting below {moves}.{meets}"
            if metric != WAIT and (wait := self.scores[WHOLE].change(WAIT)).verdict is Verdict.LONGER:
                found += f" The mean wait grows by {WAIT.roughly(wait.mean)}."
        now = _first_miss([(score.present, score.present_misses()) for score in (later, earlier)])
        lead = {
            Outcome.BETTER: "",
            Outcome.NEEDED: f"As it is, {now}. ",
            Outcome.NO_GAIN: "Nothing beats the present setting. ",
            Outcome.UNMET: f"Nothing that was tried meets the requirements. As it is, {now}. ",
        }
        return lead[self.outcome] + found

    def diff(self, source: FilePath = "") -> str:
        """Return the change to make to the site's files. `source` is that of the cluster, if it was given."""
        present, tuned = self.comparison.results
        path = os.fspath(source) or present.workload.folder
        return advice(present.variant.cluster, tuned.variant.cluster, self.settings, path)


def _first_miss(misses: list[tuple[Score, list[Requirement]]]) -> str:
    for score, (one, *_) in ((score, missed) for score, missed in misses if missed):
        value, present = score.means[one.metric], score.present.means[one.metric]
        if one == NO_LOST_WORK:
            return f"it loses {counted(round(value - present) or 1, 'job')}"
        bound = f"{'under' if '<' in one.test else 'over'} {one.metric.show(one.bound(present))}"
        return f"on the {score.part} jobs the {one.metric.words} is {one.metric.show(value)}, not {bound}"
    return ""
