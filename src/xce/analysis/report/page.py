"""One HTML page that answers a what-if question: a sheet for whoever decides first, then the evidence.

The page holds no script and fetches nothing, and its size does not depend on the number of jobs. The
template escapes every value, so names from the input stay text.
"""

from collections.abc import Callable
from functools import partial
from math import isnan

import jinja2

import xce
from xce.analysis import answers, wording
from xce.analysis.judging import added_cost, change_of, cost_per_hour_saved, trust_in, verdicts
from xce.analysis.report.charts import Series
from xce.analysis.report.timelines import Timeline
from xce.analysis.report.waits import Waits
from xce.analysis.result import GPU_JOBS, Result, Results
from xce.text.units import SECOND_NS

_COLORS = ("#c2500f", "#2467b3", "#1a9180", "#8a63b8", "#e6a532", "#e0709c")
_REAL_COLOR = "#7d8794"
_FILTERS = ("duration", "percent", "factor", "signed", "span", "machine", "warnings", "fidelity", "notes")
_QUESTIONS: list[Callable[..., object]] = [change_of, added_cost, cost_per_hour_saved, answers.losers]


def render_report(comparison: Results, title: str) -> str:
    baseline, real, results = comparison.baseline, comparison.as_it_ran, comparison.simulated
    ranked = sorted(results, key=lambda result: result.metrics.mean_wait_s)
    contender = answers.contender(comparison)
    charted = list(dict.fromkeys(result.name for result in (baseline, contender, *ranked)))[: len(_COLORS)]
    shown = [result for result in results if result.name in charted]
    keys = [Series(result.name, color) for result, color in zip(shown, _COLORS, strict=False)]
    if real:
        shown.insert(0, real)
        keys.insert(0, Series(real.name, _REAL_COLOR, dashed=True))

    waits = Waits(shown, keys, comparison.left_out)
    # With one variant, the only thing to gain or lose against is the history.
    reference = 1 if real and len(shown) > 2 else 0
    rival = next((index for index in range(reference + 1, len(shown)) if shown[index] is contender), None)
    trust = trust_in(comparison)
    changes = {result.name: change_of(comparison, result) for result in results[1:]}
    ends_s = [abs(end) for one in changes.values() for end in (one.low, one.mean, one.high) if not isnan(end)]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xce.analysis.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(wording, name) for name in _FILTERS}
    environment.filters |= {"count": "{:,}".format, "change": _change}
    environment.globals |= {function.__name__: partial(function, comparison) for function in _QUESTIONS}
    return environment.get_template("page.html").render(
        title=title,
        version=xce.__version__,
        scope=wording.scope(comparison) + _period(real or baseline),
        question=_question(comparison),
        answer=answers.answer(comparison),
        spread=_spread(baseline, contender, waits.shifted(reference, rival)) if rival and changes else "",
        idle=answers.idle_changes(comparison),
        trust=trust,
        trust_lines=answers.trust_lines(trust),
        verdicts=verdicts(comparison),
        changes=changes,
        widest_s=max([1e-9, *ends_s]),
        gpu_jobs=GPU_JOBS if GPU_JOBS in baseline.figures[0] else None,
        comparison=comparison,
        contender=contender,
        shown=shown,
        keys=keys,
        colors={key.name: key.color for key in keys},
        longest_s=max([1e-9, *(r.metrics.mean_wait_s for r in (*results, *shown))]),
        timeline=Timeline(shown, keys),
        waits=waits,
        reference=reference,
        rival=rival,
    )


def _period(result: Result) -> str:
    first_ns, last_ns = result.workload.jobs[0].submit_ns, result.workload.jobs[-1].submit_ns
    first, last = wording.date_of(first_ns), wording.date_of(last_ns)
    if not (first and last):
        return f", submitted over {wording.duration((last_ns - first_ns) / SECOND_NS)}"
    days = dict.fromkeys(f"{date.day} {date:%B %Y}" for date in (first, last))
    return f", submitted {'from' if len(days) > 1 else 'on'} {' to '.join(days)}"


def _question(comparison: Results) -> str:
    first, *others = (f"“{result.name}”" for result in comparison.simulated)
    if not others:
        return f"How long would jobs wait under {first}?"
    rivals = " or ".join(others) if len(others) < 3 else f"any of {len(others)} variants"
    return f"Would jobs wait less under {rivals} than under {first}?"


def _spread(baseline: Result, rival: Result, shifted: list[float]) -> str:
    """Say what a mean hides."""
    before, after = (wording.duration(result.metrics.max_wait_s) for result in (baseline, rival))
    longest = f"stays at {after}" if before == after else f"goes from {before} to {after}"
    return (
        f"In one run of “{rival.name}”, {sum(shifted[:2]):.0%} of jobs start over a minute sooner and "
        f"{sum(shifted[3:]):.0%} over a minute later. The longest wait {longest}."
    )


def _change(after: float, before: float) -> str:
    if not before > 0 or isnan(after):
        return ""
    if after >= 3 * before:
        return f"\N{MULTIPLICATION SIGN}{wording.factor(after / before)}"
    sign, percent = "+" if after > before else "\N{MINUS SIGN}", round(abs(after / before - 1) * 100)
    return f"{sign}{percent}%" if percent else ""
