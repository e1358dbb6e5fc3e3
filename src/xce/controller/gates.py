"""Dependencies that the core has no word for: on a job's start, and on any one of several things.

The scheduler is told that such a job is held, until every one of its gates is open. A gate opens when one of
its conditions is met. If none can be, the job is cancelled. Recordings thus hold only a hold and a release.
"""

import asyncio
from asyncio import FIRST_COMPLETED
from collections.abc import Sequence
from typing import Final

from xce.controller.cluster import Cluster
from xce.controller.jobs import Jobs
from xce.controller.records import Submission
from xce.core.model.specs import JobState
from xce.errors import InputError
from xce.text.units import MAX_DURATION_NS, SECOND_NS
from xce.wire.requests import Condition

MAX_CONDITIONS: Final = 1_000  # of one submission


def check_gates(gates: Sequence[Sequence[Condition]]) -> None:
    if sum(map(len, gates)) > MAX_CONDITIONS or not all(gates):
        raise InputError(f"a job may wait for from 1 to {MAX_CONDITIONS:,} starts and alternatives")
    for condition in (each for gate in gates for each in gate):
        if condition.event not in ("start", "success", "failure", "end"):
            raise InputError("a job can wait for another's start, success, failure or end")
        if not 0 <= condition.delay_ns <= MAX_DURATION_NS:
            raise InputError("a delay after another job's start must be from zero to ten years")


def watch_gates(cluster: Cluster, submission: Submission) -> None:
    if submission.gates and submission.id in cluster.jobs.submissions:
        task = cluster.in_background(_keep(cluster.jobs, submission))
        cluster.jobs.ending(submission.id).add_done_callback(lambda _: task.cancel())


async def _keep(jobs: Jobs, submission: Submission) -> None:
    while submission.gates and await _opens(jobs, submission.gates[0]):
        jobs.open_gate(submission)
    for job in jobs.unfinished_of(submission) if submission.gates else ():
        jobs.cancel(job, "none of the jobs that it was to follow ended as it asked")


async def _opens(jobs: Jobs, gate: Sequence[Condition]) -> bool:
    waits = [asyncio.create_task(_is_met(jobs, condition)) for condition in gate]
    try:
        for verdict in asyncio.as_completed(waits):
            if await verdict:
                return True
        return False
    finally:
        for wait in waits:
            wait.cancel()


async def _is_met(jobs: Jobs, condition: Condition) -> bool:
    parent = condition.job_id
    if condition.event == "start":
        await _wait_past_start(jobs, parent, condition.delay_ns)
        return True
    outcomes: dict[int, JobState] = {}
    while parent not in outcomes:
        if jobs.is_unfinished(parent):
            await asyncio.shield(jobs.ending(parent))
        await jobs.learn_outcomes([parent], outcomes)
    return condition.event in ("end", "success" if outcomes[parent] is JobState.DONE else "failure")


async def _wait_past_start(jobs: Jobs, parent: int, delay_ns: int) -> None:
    """Wait until this long after a job, or every task of an array, has started or been cancelled."""
    ranges, since_ns = await jobs.ranges([parent], purged_too=True), 0
    for job_id in reversed(ranges[0]):  # the last task tends to start last, so that few need a wait
        if (job := jobs.by_id.get(job_id)) and not job.attempt:
            await asyncio.wait([jobs.starting(job_id), jobs.ending(job_id)], return_when=FIRST_COMPLETED)
            since_ns = jobs.now_ns()
    if delay_ns and not since_ns:
        begun = (row.job for row in await jobs.stored(ranges))
        since_ns = max((job.run.start_ns if job.run else job.end_ns for job in begun), default=0)
    await asyncio.sleep((since_ns + delay_ns - jobs.now_ns()) / SECOND_NS)
