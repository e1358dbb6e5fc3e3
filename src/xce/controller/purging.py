"""Deleting the records of jobs that ended long ago, a slice to a commit, while the cluster goes on.

An array goes whole or not at all. A job stays while an unfinished one depends on it, since a scheduler that
starts must be told how it ended. No id is used again. A purge that is cut short can simply be repeated.
"""

import asyncio
import time
from bisect import bisect_left
from typing import Final

from xce.controller import log
from xce.controller.cluster import Cluster
from xce.controller.journal import Journal
from xce.controller.peers import Peer
from xce.controller.records import Submission
from xce.controller.store.lookups import find_ended_before
from xce.controller.store.state import NEXT_ID
from xce.errors import InputError
from xce.text.units import SECOND_NS, format_duration
from xce.wire.administration import Purge, PurgeResult

# A submission's token goes with it, so it must outlast any client that may still repeat the request.
MIN_AGE_NS: Final = 3_600 * SECOND_NS
IDS_A_COMMIT: Final = 500
_EXPIRY_S: Final = 3_600


async def purge(cluster: Cluster, peer: Peer, request: Purge) -> PurgeResult:
    if request.older_than_ns < MIN_AGE_NS:
        raise InputError(f"jobs are kept for at least {format_duration(MIN_AGE_NS)}; give a greater age")
    async with cluster.changing_ended_jobs:
        return await _purge(cluster, peer, request)


async def expire_launches(cluster: Cluster) -> None:
    """Keep deleting the commands and environments that were kept after their jobs had ended."""
    while True:
        cluster.journal.expire_launches(cluster.jobs.today())
        await asyncio.sleep(_EXPIRY_S)


async def _purge(cluster: Cluster, peer: Peer, request: Purge) -> PurgeResult:
    jobs, journal = cluster.jobs, cluster.journal
    before_ns, end_id = jobs.now_ns() - request.older_than_ns, jobs.next_id
    # A job that is submitted from now on can wait only for these, or for ids from `end_id` on.
    needed = set(jobs.submissions)
    for submission in jobs.submissions.values():
        needed.update(submission.parents)
    in_order = [*sorted(needed), end_id]
    purged = kept = cursor = 0
    while cursor < end_id:
        old, cursor = await journal.scan(find_ended_before, before_ns, range(cursor, end_id))
        going: list[Submission] = []
        for submission, count in old:
            if in_order[bisect_left(in_order, submission.id)] < submission.job_ids.stop:
                kept += count
            else:
                purged += count
                going.append(submission)
        if going and not request.dry_run:
            journal.save_setting(NEXT_ID, jobs.next_id)
            await _delete(journal, going)
    if not request.dry_run:
        log.info("%s purged %d jobs", peer.name, purged)
    return PurgeResult(purged, kept)


async def _delete(journal: Journal, submissions: list[Submission]) -> None:
    room = IDS_A_COMMIT
    for submission in submissions:
        # From the end, so that an array's own row goes in the same commit as the last of its tasks.
        for stop in range(submission.job_ids.stop, submission.job_ids.start, -IDS_A_COMMIT):
            start = stop - IDS_A_COMMIT
            ids = range(start if start > submission.job_ids.start else submission.id, stop)
            journal.purge(ids)
            if (room := room - len(ids)) <= 0:
                room, began = IDS_A_COMMIT, time.monotonic()
                await journal.committed()
                await asyncio.sleep(time.monotonic() - began)  # leave half of the time to others
