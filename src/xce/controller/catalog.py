"""Finding jobs by id: in memory while they are unfinished, and in the store afterwards."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from xce.controller.journal import Journal
from xce.controller.records import Job, Run, Submission
from xce.controller.store import lookups
from xce.controller.store.lookups import Listed, Purged, Selection, select_jobs
from xce.controller.store.state import State
from xce.core.model.specs import JobState
from xce.errors import InputError, XceError
from xce.wire.requests import MAX_IDS, MAX_PAGE


class Catalog:
    def __init__(self, state: State, journal: Journal) -> None:
        self.by_id = state.jobs
        self.submissions = state.submissions
        self.next_id = state.next_id
        self._journal = journal
        new_future = asyncio.get_running_loop().create_future
        self._startings: dict[int, asyncio.Future[None]] = defaultdict(new_future)
        self._endings: dict[int, asyncio.Future[None]] = defaultdict(new_future)

    def submission_of(self, job: Job) -> Submission:
        return self.submissions[job.submission_id]

    def unfinished_of(self, submission: Submission) -> list[Job]:
        return list(filter(None, map(self.by_id.get, submission.job_ids)))

    def is_running(self, job: Job, run: Run) -> bool:
        """Say whether a run that was a job's before some wait still is."""
        return job.run is run and job.id in self.by_id

    def is_unfinished(self, job_or_array_id: int) -> bool:
        return job_or_array_id in self.by_id or job_or_array_id in self.submissions

    def ending(self, job_or_array_id: int) -> asyncio.Future[None]:
        """Return the future, shared by all who wait, that is done when an unfinished job or array ends."""
        return self._endings[job_or_array_id]

    def starting(self, job_id: int) -> asyncio.Future[None]:
        """Likewise, for a pending job's start. It is never done if the job ends first."""
        return self._startings[job_id]

    def check_known(self, ids: Sequence[int]) -> None:
        if len(ids) > MAX_IDS:
            raise InputError(f"{len(ids):,} job ids are over the limit of {MAX_IDS:,} in one request")
        for job_id in ids:
            if not 0 < job_id < self.next_id:
                raise XceError(f"there is no job {job_id}; `xce jobs --all` lists them", about="job")

    async def ranges(self, ids: Sequence[int], purged_too: bool = False) -> list[range]:
        """Return the jobs that these ids of jobs and arrays stand for, in order and each once."""
        self.check_known(ids)
        arrays = {each: self.submissions[each] for each in ids if each in self.submissions}
        if ended := [each for each in ids if not self.is_unfinished(each)]:
            find = lookups.find_arrays if purged_too else lookups.find_kept_arrays
            arrays |= await self._journal.scan(find, ended)
        ranges: list[range] = []
        for each in sorted(set(ids)):
            if not ranges or each > ranges[-1][-1]:
                ranges.append(arrays[each].job_ids if each in arrays else range(each, each + 1))
        return ranges

    async def find(self, job_id: int) -> Listed:
        """Return one job as it is stored, ended or not."""
        [ids] = await self.ranges([job_id])
        if job_id not in ids:
            raise InputError(f"{job_id} is an array; give the id of one of its tasks, {ids[0]} to {ids[-1]}")
        if (row := await self.read(job_id)) is None:
            raise Purged(job_id)
        return row

    async def read(self, job_id: int) -> Listed | None:
        rows = await self._journal.scan(select_jobs, Selection(1, [range(job_id, job_id + 1)]))
        return rows[0] if rows else None

    async def stored(self, ranges: Sequence[range], states: Sequence[JobState] = ()) -> list[Listed]:
        """Return these jobs as they are stored, which takes a read for each page of them."""
        rows: list[Listed] = []
        selection = Selection(MAX_PAGE, ranges, states)
        while ranges and (page := await self._journal.scan(select_jobs, selection)):
            rows += page
            selection = replace(selection, cursor=page[-1].job.id)
        return rows

    async def learn_outcomes(self, ids: Iterable[int], outcomes: dict[int, JobState]) -> set[int]:
        """Fill `outcomes` until, on return, it holds each of these jobs and arrays that has ended.

        Returns those that have been purged, which count as lost. No unfinished job waits for such a one.
        """
        purged: set[int] = set()
        while missing := [each for each in ids if each not in outcomes and not self.is_unfinished(each)]:
            await self._journal.committed()
            found = await self._journal.look_up(lookups.find_outcomes, missing)
            outcomes.update({each: found.get(each, JobState.LOST) for each in missing})
            purged.update(set(missing) - found.keys())
        return purged

    def _announce_start(self, job_id: int) -> None:
        if (starting := self._startings.pop(job_id, None)) is not None:
            starting.set_result(None)

    def _announce_end(self, job_or_array_id: int) -> None:
        self._startings.pop(job_or_array_id, None)
        if (ending := self._endings.pop(job_or_array_id, None)) is not None:
            ending.set_result(None)
