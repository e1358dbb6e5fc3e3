"""What lies behind listed jobs: their earlier attempts, and since when each attempt was eligible to start.

No one records the latter. It is the last, before the start, of all that may have let the job go: its
submission, its begin time, its release, and the ends of its parents, of its last attempt, and of the task
that made room under its array's throttle.
"""

from functools import cache

from msgspec.structs import replace

from xce.controller.records import decode_job
from xce.controller.store.attempts import NOT_STARTED, Attempt
from xce.controller.store.connection import Connection
from xce.controller.store.lookups import Listed, find_arrays
from xce.core.model.reasons import Cause
from xce.core.model.specs import NEVER
from xce.text.units import SECOND_NS
from xce.wire.requests import JobInfo, PastRun


def add_pasts(connection: Connection, rows: list[Listed], infos: list[JobInfo]) -> list[JobInfo]:
    @cache
    def ends_of(job_or_array_id: int) -> list[int]:
        array = find_arrays(connection, [job_or_array_id]).get(job_or_array_id)
        ids = array.job_ids if array else range(job_or_array_id, job_or_array_id + 1)
        between = f"BETWEEN {ids[0]:d} AND {ids[-1]:d}"
        ran = connection.execute(f"SELECT MAX(end_ns) FROM attempts WHERE job_id {between} GROUP BY job_id")
        cancelled = connection.execute(f"SELECT data FROM jobs WHERE state = 'cancelled' AND id {between}")
        unstarted = (job.end_ns for (data,) in cancelled if not (job := decode_job(data)).attempt)
        return sorted([*(end_ns for (end_ns,) in ran), *unstarted])

    repeated = [info.id for info in infos if info.attempt > (info.start_ns > 0)]
    select = "SELECT * FROM attempts WHERE job_id IN {ids} ORDER BY job_id, attempt"
    attempts: dict[int, list[Attempt]] = {}
    for attempt in map(Attempt._make, connection.execute_for(repeated, select)):
        attempts.setdefault(attempt.job_id, []).append(attempt)
    found = []
    for row, info in zip(rows, infos, strict=True):
        job, submission = row.job, row.submission
        parents = submission.after + submission.after_any + submission.after_fail + job.after
        moments = [job.released_ns, *(end_ns for each in parents for end_ns in ends_of(each)[-1:])]
        if info.start_ns and info.throttle and (turn := job.id - submission.job_ids[0] - info.throttle) >= 0:
            moments += ends_of(submission.id)[turn : turn + 1]
        found.append(_with_past(info, attempts.get(info.id, []), moments))
    return found


def _with_past(info: JobInfo, attempts: list[Attempt], moments: list[int]) -> JobInfo:
    def eligible_ns(start_ns: int) -> int:
        passed = (moment for moment in (info.submit_ns, info.begin_ns, *moments) if moment <= start_ns)
        return max(passed, default=start_ns)

    earlier = []
    for each in attempts:
        if each.outcome != NOT_STARTED and each.start_ns < (info.start_ns or NEVER):
            times = eligible_ns(each.start_ns), each.start_ns, each.end_ns, round(each.limit_s * SECOND_NS)
            held = each.hosts, each.slots, each.mem_mib, each.gpus
            used = round(each.used_cpu_s * SECOND_NS), each.used_mem_mib
            earlier.append(PastRun(each.queue, *times, each.outcome, each.exit_code, *held, *used))
            moments.append(each.end_ns)
    since_ns = eligible_ns(info.start_ns or NEVER)
    never = not info.start_ns and (info.held or info.cause == Cause.DEPENDENCY or since_ns > info.end_ns > 0)
    return replace(info, eligible_ns=0 if never else since_ns, earlier=tuple(earlier))
