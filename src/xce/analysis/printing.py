"""A comparison for a terminal, and as JSON values."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import click
from msgspec.structs import asdict

from xce.analysis import answers, judging, wording
from xce.analysis.comparison import Comparison
from xce.analysis.judging import Agreement, Change, Trust, Verdict, change_of
from xce.analysis.result import GPU_JOBS, MEAN_WAIT, Result, Results
from xce.text.terminal import format_table, print_wrapped, printable
from xce.text.wording import listed

_WIDTH = 80
_NAMED_LOSERS = 3
_COLUMNS = {
    "WAIT": ("mean_wait_s", wording.duration),
    "MEDIAN": ("median_wait_s", wording.duration),
    "P95": ("p95_wait_s", wording.duration),
    "MAX": ("max_wait_s", wording.duration),
    "SLOWDOWN": ("mean_bounded_slowdown", wording.factor),
    "SLOTS": ("utilization", wording.percent),
    "GPUS": ("gpu_utilization", wording.percent),
    "MAKESPAN": ("makespan_s", wording.duration),
}


def print_comparison(comparison: Results) -> None:
    """Print how far to trust it and the answer, then the figures, and what was skipped and assumed."""
    compares, trust = len(comparison.simulated) > 1, judging.trust_in(comparison)
    print_wrapped(wording.scope(comparison))
    if trust or compares:
        print_trust(trust)
    if compares:
        print_paragraph(" ".join(["Answer:", *answers.answer(comparison), *losers_lines(comparison)]))
    _print_figures(comparison)
    if compares:
        _print_changes(comparison)
    print_lines(wording.fidelity(comparison))
    print_notes(wording.notes(comparison))


def print_notes(notes: list[str]) -> None:
    print_lines(["Skips and assumptions:", *(f"- {line}" for line in notes)] if notes else [])


def print_trust(trust: Trust | None) -> None:
    verdict, grounds = answers.trust_lines(trust)
    print_paragraph(f"Trust: {verdict.lower()} {grounds}")


def trust_json(trust: Trust | None) -> dict[str, Any] | None:
    if trust is None:
        return None
    return {
        "variant": trust.variant,
        "supports": trust.supports,
        "overall": _agreement(trust.overall),
        **{f"by_{kind}": {row.name: _agreement(row) for row in rows} for kind, rows in trust.groups.items()},
    }


def as_json(comparison: Comparison) -> list[dict[str, Any]]:
    shared = {
        "as_it_ran": comparison.as_it_ran and asdict(comparison.as_it_ran.metrics),
        "as_it_is": comparison.as_it_is and comparison.as_it_is.summary(),
        "answer": " ".join(answers.answer(comparison)),
        "trust": trust_json(judging.trust_in(comparison)),
    }
    return [
        summary
        | {
            "skipped_by_cause": result.schedule.skipped,
            "assumptions": result.schedule.assumptions | dict.fromkeys(result.variant.cluster.notes, 0),
            "changes": None if result is comparison.baseline else _changes(comparison, result),
            "gpu_jobs": _groups(comparison, result, GPU_JOBS[0]).get(GPU_JOBS[1]),
            "queues": _groups(comparison, result, "queue"),
        }
        | shared
        for result, summary in zip(comparison.results, comparison.summaries(), strict=True)
    ]


def losers_lines(comparison: Results, subject: str = "Waits") -> list[str]:
    """Name who waits longer under the variant that the answer is about, unless all do."""
    rival = answers.contender(comparison)
    rows = answers.losers(comparison, rival)
    if not rows or judging.verdicts(comparison)[rival.name] in (Verdict.LONGER, Verdict.LOSES_WORK):
        return []
    named = (f"{name} ({wording.signed(change.mean)})" for name, _, change in rows)
    return [f"{subject} clearly grow for {listed(named, len(rows), _NAMED_LOSERS)}."]


def _print_figures(comparison: Results) -> None:
    results = [*filter(None, [comparison.as_it_ran]), *comparison.simulated]
    has_gpus = any(result.schedule.gpus for result in comparison.simulated)
    columns = {header: how for header, how in _COLUMNS.items() if has_gpus or header != "GPUS"}
    rows = [[show(getattr(one.metrics, field)) for field, show in columns.values()] for one in results]
    short = "" if comparison.simulated[1:] or not comparison.as_it_ran else "simulated"
    click.echo()
    _print_table([result.name for result in results], list(columns), rows, short)


def _print_changes(comparison: Results) -> None:
    runs = len(comparison.baseline.figures)
    how = f"over {runs} runs" if runs > 1 else "in one run"
    print_lines([f"Changes in the mean wait from “{comparison.baseline.name}”, {how}:"])
    names, rows = [], []
    for result in comparison.simulated[1:]:
        for key in (key for key in (MEAN_WAIT, GPU_JOBS) if key in result.figures[0]):
            change = change_of(comparison, result, key)
            verdict = Verdict.LOSES_WORK if result.name in comparison.losses else change.verdict
            names.append(result.name if key == MEAN_WAIT else "  GPU jobs")
            rows.append([wording.signed(change.mean), wording.span(change), verdict])
    _print_table(names, ("CHANGE", "9 RUNS IN 10", "VERDICT"), rows)


def _print_table(names: list[str], headers: Sequence[str], rows: list[list[str]], short: str = "") -> None:
    """A name that would leave the figures no room gives way to `short`, or stands on a line above them."""
    right = set(headers) - {"VERDICT"}
    width = os.get_terminal_size(sys.stdout.fileno()).columns if sys.stdout.isatty() else 0
    room = max(width, _WIDTH) - max(map(len, format_table(headers, rows, right=right))) - 2
    shown = [name if len(name) <= room else short or " " for name in names]
    named = [(name, *row) for name, row in zip(shown, rows, strict=True)]
    head, *lines = format_table(("VARIANT", *headers), named, right=right)
    click.secho(head, bold=True)
    for name, line in zip(names, lines, strict=True):
        click.echo(line if len(name) <= room or short else f"{printable(name)}\n{line}")


def print_paragraph(text: str) -> None:
    click.echo()
    print_wrapped(text, width=_WIDTH - 2)  # so that it still fits when it is quoted


def print_lines(lines: list[str]) -> None:
    for line in ["", *lines] if lines else ():
        print_wrapped(line)


def _agreement(row: Agreement) -> dict[str, Any]:
    simulated = {"simulated_s": row.simulated.mean, "noise_s": row.simulated.spread}
    return {"jobs": row.jobs, "real_s": row.real_s, **simulated, "close": row.close}


def change_json(change: Change) -> dict[str, Any]:
    return {"change": change.mean, "low": change.low, "high": change.high, "clear": change.clear}


def _changes(comparison: Results, result: Result) -> dict[str, Any]:
    names = (name for name in asdict(result.metrics) if name != "compared_jobs")
    return {name: change_json(change_of(comparison, result, ("metric", name))) for name in names}


def _groups(comparison: Results, result: Result, kind: str) -> dict[str, Any]:
    return {
        name: {"jobs": jobs, "mean_wait_s": result.figures[0][kind, name]}
        | ({} if result is comparison.baseline else change_json(change_of(comparison, result, (kind, name))))
        for name, jobs in comparison.groups.get(kind, {}).items()
    }
