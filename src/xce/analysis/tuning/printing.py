"""A search's answer for a terminal, and as JSON values."""

from typing import Any

import click
from msgspec.structs import asdict

from xce.analysis import judging, printing, wording
from xce.analysis.tuning.findings import EARLIER, LATER, WHOLE, Score, Tuning
from xce.analysis.tuning.goals import NO_LOST_WORK, WAIT, Metric, Requirement
from xce.text.terminal import print_table, print_wrapped, printable
from xce.text.units import counted


def print_tuning(tuning: Tuning, advice: str, command: str) -> None:
    jobs, comparison = tuning.jobs, tuning.comparison
    print_wrapped(
        f"{counted(len(tuning.trials), 'trial')} on the {counted(jobs[EARLIER], 'job')} before "
        f"{wording.moment(tuning.split_ns)}, checked on the {jobs[LATER]:,} after"
    )
    printing.print_trust(judging.trust_in(comparison))
    losers = printing.losers_lines(comparison, "Over all jobs, waits") if tuning.settings else []
    printing.print_paragraph(" ".join(["Answer:", tuning.answer(), *losers]))
    if advice:
        click.echo(f"\n{printable(advice)}")
    click.echo()
    best = "TUNED" if tuning.settings else "BEST"
    headers = ("FIGURE", "JOBS", "AS IT IS", best, "9 RUNS IN 10", "REQUIRED")
    rows = [_row(*figure) for figure in _figures(tuning)]
    shown = len(headers) - (not any(row[-1] for row in rows))
    print_table(headers[:shown], [row[:shown] for row in rows], right=headers[2:])
    notes = ["The time ran out before the trials did."] * tuning.out_of_time
    notes += [
        "A better setting on the earlier jobs missed a requirement on the later ones, "
        "so those had a say in choosing this one."
    ] * tuning.runner_up
    printing.print_lines(notes)
    click.echo(f"\nTo see it in full, with its skips and assumptions:\n  {printable(command)}")


def as_json(tuning: Tuning, advice: str) -> dict[str, Any]:
    figures = [
        {
            "metric": str(metric),
            "part": score.part,
            "as_it_is": score.present.means[metric],
            "tuned": score.means[metric],
            **printing.change_json(score.change(metric)),
            "requirement": requirement and requirement.text,
            "met": requirement and score.excess[requirement] <= 0,
        }
        for score, metric, requirement in _figures(tuning)
    ]
    return {
        "verdict": tuning.outcome,
        "answer": tuning.answer(),
        "settings": tuning.settings,
        "best": tuning.best,
        "diff": advice,
        "figures": figures,
        "split_s": tuning.split_ns / 1e9,
        "jobs": tuning.jobs,
        "runner_up": tuning.runner_up,
        "out_of_time": tuning.out_of_time,
        "trust": printing.trust_json(judging.trust_in(tuning.comparison)),
        "trials": list(map(asdict, tuning.trials)),
    }


def _figures(tuning: Tuning) -> list[tuple[Score, Metric, Requirement | None]]:
    """Return the goal on each part, the mean wait, and the requirements where they are hardest to meet."""
    earlier, later, whole = (tuning.scores[part] for part in (EARLIER, LATER, WHOLE))
    aim = tuning.goal.metric
    varies = earlier.means[aim] != later.means[aim] or earlier.change(aim).spread or later.change(aim).spread
    figures: list[tuple[Score, Metric, Requirement | None]]
    figures = [(score, aim, None) for score in ((earlier, later, whole) if varies else (whole,))]
    figures += [(whole, WAIT, None)] * (aim != WAIT)
    for score in (earlier, later):
        shown = [one for one in score.nearest() if one != NO_LOST_WORK or one in score.missed()]
        figures += [(score, one.metric, one) for one in shown]
    return figures


def _row(score: Score, metric: Metric, requirement: Requirement | None) -> tuple[str, ...]:
    change = score.change(metric)
    ends = ("-+"[end >= 0] + metric.roughly(abs(end)) for end in (change.low, change.high))
    return (
        str(metric),
        "all" if score.part == WHOLE else score.part,
        metric.show(change.before),
        metric.show(score.means[metric]),
        " to ".join(ends) if change.spread > 0 else "",
        requirement.test + metric.show(requirement.bound(change.before)) if requirement else "",
    )
