"""The time for which a history is complete, and what is uncertain about its clock.

`sacct -S` also lists older jobs that were still there, but not those that had ended. So the time before
the window looks all but idle, and belongs in no figure.
"""

from bisect import bisect_left, bisect_right
from datetime import UTC, datetime

from xce.core.model.specs import NEVER
from xce.slurm.jobs import Records
from xce.text.units import DAY_NS, HOUR_NS, SECOND_NS
from xce.workloads.workload import Workload

_LEAST_LEAD_NS = 6 * HOUR_NS
# The month, and the first possible day, of each Sunday on which many zones change their clocks.
_CHANGES = ((3, 8), (3, 25), (4, 1), (10, 1), (10, 25), (11, 1))


def complete_period(workload: Workload, records: Records) -> tuple[int, int]:
    """Return when a history that does not say begins and ends."""
    unfinished = any(run.state in ("RUNNING", "PENDING") for run in records.runs)
    end_ns = records.last_ns + 1 if unfinished else NEVER
    ran = [run for run in records.runs if run.start_ns >= 0]
    if not ran:
        return 0, end_ns
    submits = [job.submit_ns for job in workload.jobs]
    first_start_ns = min(run.start_ns for run in ran)
    first_end_ns = min(run.start_ns + run.run_ns for run in ran)  # the window had opened by then
    lead_ns, early = first_end_ns - submits[0], bisect_left(submits, first_end_ns)
    if lead_ns > _LEAST_LEAD_NS and submits[-1] > first_end_ns:
        expected = (len(submits) - early) * lead_ns / max(submits[-1] - first_end_ns, DAY_NS)
        if expected >= max(10, 5 * early):
            return first_end_ns, end_ns
    waited_alone = first_start_ns - submits[0] > DAY_NS and submits[-1] >= first_start_ns
    return (first_start_ns if waited_alone else 0), end_ns


def note_clock_changes(workload: Workload) -> None:
    """Count the waits that may be an hour off: dates with no zone do not show when the clocks changed."""
    first, last = (_year(workload.jobs[at].submit_ns) for at in (0, -1))
    nights = [_sunday_night_ns(year, *change) for year in range(first, last + 2) for change in _CHANGES]
    waits = zip(workload.jobs, workload.real_start_ns or (), strict=False)
    count = sum(
        bisect_right(nights, job.submit_ns - HOUR_NS) < bisect_right(nights, start_ns)
        for job, start_ns in waits
        if start_ns - job.submit_ns >= HOUR_NS
    )
    if count:
        workload.assumptions[
            "waited through a night on which some zones change their clocks, so its real wait is uncertain "
            "by an hour; with SLURM_TIME_FORMAT=%s, sacct prints exact times"
        ] = count


def _year(moment_ns: int) -> int:
    return datetime.fromtimestamp(moment_ns // SECOND_NS, UTC).year


def _sunday_night_ns(year: int, month: int, day: int) -> int:
    first = datetime(year, month, day, tzinfo=UTC)
    return int(first.timestamp()) * SECOND_NS + (6 - first.weekday()) * DAY_NS + 2 * HOUR_NS
