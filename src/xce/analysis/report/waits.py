"""The report's views of waiting: how long, by whom, for what, and who is better or worse off."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from xce.analysis.report import charts
from xce.analysis.report.breakdowns import count_shifts
from xce.analysis.report.charts import PERCENTS, Chart, Series
from xce.analysis.report.timelines import ROUND_SECONDS
from xce.analysis.result import Result
from xce.analysis.totals import mean_by_group, waits_of
from xce.analysis.wording import duration
from xce.core.model.reasons import Cause

MAX_GROUPS = 12
_MOVERS = 5
_WAIT_MARKS_S = (1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)
_SHIFTS = (
    Series("over an hour less", "#1f5a9c"),
    Series("over a minute less", "#9fc2e8"),
    Series("about the same", "#e3e6eb"),
    Series("over a minute more", "#f3bd94"),
    Series("over an hour more", "#c2500f"),
)
_CAUSES = {
    Cause.RESOURCES: ("busy hosts", "#44546a"),
    Cause.RESERVED: ("would delay a job ahead", "#e6a532"),
    Cause.BEHIND: ("would fit, but backfill is off", "#c2500f"),
    Cause.USER_LIMIT: ("the user's limit", "#8a63b8"),
    Cause.QUEUE_LIMIT: ("the queue's limit", "#c4aee0"),
    Cause.LIMIT: ("another limit", "#6b3fa0"),
    Cause.RESERVATION: ("a reservation", "#b5651d"),
    Cause.SHARED: ("a shared resource", "#1a9180"),
    Cause.DEPENDENCY: ("another job", "#5b93cf"),
    Cause.THROTTLE: ("the array's throttle", "#9fc2e8"),
    Cause.WINDOW: ("a run window", "#8fcfa0"),
    Cause.BEGIN: ("the begin time", "#d9c8a5"),
    Cause.HELD: ("a hold", "#8c6d46"),
    Cause.PREEMPTING: ("preempted jobs to stop", "#e58fb1"),
    Cause.UNAVAILABLE: ("closed or lost hosts", "#9aa3af"),
    Cause.NEVER: ("can never run", "#a31621"),
    Cause.NEW: ("not offered by the picker", "#d5dae1"),
}


class Group(Struct, frozen=True):
    name: str
    jobs: int
    waits_s: list[float]  # the mean in each result


class Waits:
    def __init__(self, results: Sequence[Result], keys: Sequence[Series], left_out: set[int]) -> None:
        self._results, self._keys, self._left_out = results, keys, left_out
        self._jobs = results[0].workload.jobs
        self._waits_s = [waits_of(one.workload.jobs, one.schedule.start_ns, left_out) for one in results]
        baseline = results[keys[0].dashed]
        self.names = {kind: column for kind, column in baseline.owners().items() if any(column)}
        self.owner = "user" if "user" in self.names else "queue"

    def distribution(self) -> Chart:
        longest_s = max(map(max, self._waits_s))
        marks = _WAIT_MARKS_S[: max(3, bisect_right(_WAIT_MARKS_S, longest_s) + 1)]
        powers = [math.log10(marks[-1]) * index / 120 for index in range(121)]
        curves = []
        for waits_s in self._waits_s:
            ordered = sorted(wait_s for wait_s in waits_s if wait_s >= 0)
            curves.append([(at, bisect_right(ordered, 10**at) / max(1, len(ordered))) for at in powers])
        x = [(math.log10(mark), duration(mark)) for mark in marks]
        series = charts.filled(self._keys, curves)
        return charts.lines("Jobs that started within…", series, x, PERCENTS, charts.HALF_WIDTH, 270)

    def by_width(self) -> Chart:
        widths = sorted({job.slots for job in self._jobs})
        bits = max(1, math.ceil((widths[-1] - 1).bit_length() / 5))
        names: dict[int, str] = {}  # of each width's band, which spans so many powers of two
        for _, (least, *more) in groupby(widths, lambda slots: math.ceil((slots - 1).bit_length() / bits)):
            names |= dict.fromkeys([least, *more], f"{least}-{more[-1]}" if more else str(least))
        groups = self._groups([names[job.slots] for job in self._jobs], list(dict.fromkeys(names.values())))
        means = [[group.waits_s[index] for group in groups] for index in range(len(self._results))]
        top = max((wait_s for own in means for wait_s in own if wait_s >= 0), default=0)
        y = charts.round_ticks(top, duration, ROUND_SECONDS)
        series, labels = charts.filled(self._keys, means), [group.name for group in groups]
        return charts.columns("Mean wait by width, in slots", series, labels, y, charts.HALF_WIDTH)

    def by_name(self, kind: str) -> list[Group]:
        """Return the groups with the most jobs, then all the others as one."""
        counts = Counter(self.names[kind])
        largest = [name for name, _ in counts.most_common(MAX_GROUPS - (len(counts) > MAX_GROUPS))]
        return self._groups(self.names[kind], largest, f"{len(counts) - len(largest):,} others")

    def shifted(self, reference: int, other: int) -> list[float]:
        """Return the shares of jobs that wait much less, less, about the same, more and much more."""
        counts = count_shifts(self._waits_s[reference], self._waits_s[other])
        return [count / max(1, sum(counts)) for count in counts]

    def shifts(self, reference: int) -> Chart:
        others = range(reference + 1, len(self._results))
        series = charts.filled(_SHIFTS, zip(*(self.shifted(reference, one) for one in others), strict=True))
        return charts.stacks("Share of jobs that wait…", series, [self._results[one].name for one in others])

    def movers(self, reference: int, other: int) -> tuple[list[Group], list[Group]]:
        """Return the owners whose waiting falls and rises most in all, with their waits before and after."""

        def added_s(group: Group) -> float:
            return (group.waits_s[1] - group.waits_s[0]) * group.jobs

        names = self.names[self.owner]
        moved = sorted(self._groups(names, list(dict.fromkeys(names)), among=(reference, other)), key=added_s)
        gainers = [group for group in moved[:_MOVERS] if added_s(group) <= -1]
        return gainers, [group for group in reversed(moved[-_MOVERS:]) if added_s(group) >= 1]

    def causes(self) -> Chart | None:
        waited = {one.name: own for one in self._results if (own := one.schedule.waited_s) is not None}
        series = [
            Series(name, color, [own.get(cause, 0) / (sum(own.values()) or 1) for own in waited.values()])
            for cause, (name, color) in _CAUSES.items()
            if any(cause in own for own in waited.values())
        ]
        return charts.stacks("Share of all the time spent waiting", series, list(waited)) if series else None

    def _groups(
        self, names: list[str], listed: list[str], rest: str = "", among: Sequence[int] = ()
    ) -> list[Group]:
        numbers = {name: number for number, name in enumerate(listed)}
        members = [numbers.get(name, len(listed)) for name in names]
        sizes = Counter(members) - Counter(members[index] for index in self._left_out)
        columns = [self._waits_s[index] for index in among] or self._waits_s
        means = [mean_by_group(waits_s, members, len(listed) + 1) for waits_s in columns]
        return [
            Group(name, sizes[number], [own[number] for own in means])
            for number, name in enumerate([*listed, rest])
            if sizes[number]
        ]
