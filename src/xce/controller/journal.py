"""Group commit: persist, then send.

State changes in memory first and is marked here. Whatever tells a client or a worker about a change waits
for the commit that holds it. One commit is in flight at a time, and what happens meanwhile forms the next.
Changes that nobody waits for linger a moment, to share a commit with some that somebody does.
If one fails, memory is ahead of the store for good, so the term ends and nothing that waited is done.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Final, TypeVar, TypeVarTuple

from msgspec import msgpack

from xce.controller.records import Description, HostRecord, Job, Submission
from xce.controller.store.attempts import Attempt
from xce.controller.store.connection import Connection, Database, Lane, StoreError, ThreadLane
from xce.controller.store.schema import Term
from xce.controller.store.state import Batch, commit
from xce.wire.messages import Launch

LAUNCH_CACHE_BYTES: Final = 8 << 20
LINGER_S: Final = 0.02
BURST_GAP_S: Final = 0.002  # in which a program that submits in a loop sends its next job

_Args = TypeVarTuple("_Args")
_T = TypeVar("_T")
_encode = msgpack.Encoder().encode
_decode_launch = msgpack.Decoder(Launch).decode


class _Group:
    """The changes of one commit, and what waits for it."""

    def __init__(self) -> None:
        self.batch = Batch()
        self.jobs: dict[int, Job] = {}
        self.submissions: dict[int, Submission] = {}
        self.settings: dict[str, Any] = {}
        self.hosts: dict[str, HostRecord | None] = {}
        self.actions: list[Callable[[], None]] = []
        self.launches: dict[int, bytes] = {}
        self.due = False
        self.settled = asyncio.Event()

    def seal(self) -> Batch:
        batch = self.batch
        batch.jobs = [
            (job.id, job.submission_id, job.state.value, _encode(job)) for job in self.jobs.values()
        ]
        batch.changed_submissions = [(_encode(each), each.id) for each in self.submissions.values()]
        batch.settings = [(name, _encode(value)) for name, value in self.settings.items()]
        batch.hosts = [(name, _encode(host)) for name, host in self.hosts.items() if host is not None]
        batch.removed_hosts = [name for name, host in self.hosts.items() if host is None]
        return batch


class Journal:
    def __init__(self, database: Database, term: Term) -> None:
        self.term = term
        self.failure: Exception | None = None
        self.failed = asyncio.Event()
        self.commits = 0
        self._loop = asyncio.get_running_loop()
        self._writer = Lane(database) if database.is_local else ThreadLane(database)
        self._lookups = self._writer if database.is_local else ThreadLane(database)
        self._listings = ThreadLane(database)  # apart, so that a long scan delays no submission
        self._reports = ThreadLane(database)  # and a report no listing
        self._open: _Group | None = None
        self._in_flight: _Group | None = None
        self._launches: OrderedDict[int, bytes] = OrderedDict()
        self._launch_bytes = 0
        self._lingering = False
        self._burst_until = 0.0

    def save_job(self, job: Job) -> None:
        self._group().jobs[job.id] = job

    def add_attempt(self, attempt: Attempt) -> None:
        self._group().batch.attempts.append(attempt)

    def amend(self, job: Job, attempt: Attempt) -> None:
        """Change how a job and its last attempt ended, unless they have been purged."""
        self._group().batch.amended.append((_encode(job), attempt))

    def purge(self, ids: range) -> None:
        """Delete the ended jobs and submissions with these ids, and their attempts."""
        self._group().batch.purged.extend(ids)

    def save_setting(self, name: str, value: Any) -> None:
        self._group().settings[name] = value

    def save_host(self, name: str, host: HostRecord | None) -> None:
        self._group().hosts[name] = host

    def add_submission(
        self, submission: Submission, token: bytes, description: Description, launch: Launch
    ) -> None:
        batch, data = self._group().batch, _encode(launch)
        keys = submission.id, submission.tasks, submission.user, token
        batch.submissions.append((*keys, _encode(submission), _encode(description)))
        batch.launches.append((submission.id, data))
        self._cache_launch(submission.id, data)

    def save_submission(self, submission: Submission) -> None:
        self._group().submissions[submission.id] = submission

    def save_description(self, submission_id: int, description: Description) -> None:
        self._group().batch.changed_descriptions.append((_encode(description), submission_id))

    def finish_submission(self, submission_id: int) -> None:
        self._group().batch.finished_submissions.add(submission_id)
        self._launch_bytes -= len(self._launches.pop(submission_id, b""))

    def keep_launch(self, submission_id: int, until_day: int) -> None:
        """Have a launch outlast its submission's end."""
        kept = self._group().batch.kept_launches
        kept[submission_id] = max(until_day, kept.get(submission_id, 0))

    def expire_launches(self, today: int) -> None:
        self._group().batch.today = today

    def reopen_submission(self, submission_id: int) -> None:
        """Undo `finish_submission`, for one whose launch was kept."""
        batch = self._group().batch
        batch.finished_submissions.discard(submission_id)
        batch.reopened_submissions.append(submission_id)

    def after_commit(self, action: Callable[[], None], urgent: bool = True) -> None:
        """Act, in order, after a commit of all changes so far. There is one even if nothing has changed,
        so an action also proves that this controller was still the primary."""
        self._group().actions.append(action)
        if urgent:
            self.hurry()

    def after_commit_with_launch(self, submission_id: int, action: Callable[[Launch], None]) -> None:
        """The caller must wait for the commit."""
        group = self._group()
        if (data := self._launches.get(submission_id)) is not None:
            group.launches[submission_id] = data
        else:
            group.batch.wanted_launches.append(submission_id)
        self.after_commit(lambda: action(_decode_launch(group.launches[submission_id])), urgent=False)

    def expect_submission(self) -> None:
        self._burst_until = self._loop.time() + BURST_GAP_S

    def burst_left_s(self) -> float:
        """Return for how much longer a submission is expected, whose commit a start could share."""
        return max(self._burst_until - self._loop.time(), 0)

    async def committed(self, linger_s: float = 0) -> None:
        """Wait until all changes so far are durable. Raises what ended the term, if they never will be."""
        group = self._open or self._in_flight
        if group is not None and self.failure is None:
            if linger_s:
                timer = self._loop.call_later(linger_s, self.hurry)
                await group.settled.wait()
                timer.cancel()
            else:
                self.hurry()
                await group.settled.wait()
            if group is not self._open and group is not self._in_flight:
                return
        if self.failure is not None:
            raise self.failure

    async def confirm_lead(self) -> None:
        self._group()
        await self.committed()

    async def look_up(self, read: Callable[[Connection, *_Args], _T], *args: *_Args) -> _T:
        """Make a short read of what is committed now."""
        return await self._read(self._lookups, read, *args)

    async def scan(self, read: Callable[[Connection, *_Args], _T], *args: *_Args) -> _T:
        """Make a read that may be long, once all changes so far are committed."""
        await self.committed()
        return await self._read(self._listings, read, *args)

    async def report(self, read: Callable[[Connection, *_Args], _T], *args: *_Args) -> _T:
        """Likewise, for one that may take seconds."""
        await self.committed()
        return await self._read(self._reports, read, *args)

    def fail(self, error: Exception) -> None:
        """End the term."""
        if self.failure is None:
            self.failure = error
            self.failed.set()
            for group in (self._open, self._in_flight):
                if group is not None:
                    group.settled.set()

    def close(self) -> None:
        self.fail(StoreError("the controller is stopping"))
        for lane in (self._lookups, self._listings, self._reports, self._writer):
            lane.close()

    async def _read(self, lane: Lane, read: Callable[..., _T], *args: Any) -> _T:
        if self.failure is not None:
            raise self.failure
        try:
            return await lane.call(read, *args)
        except StoreError as error:
            self.fail(error)
            raise

    def _group(self) -> _Group:
        if self._open is None:
            self._open = _Group()
            if not self._lingering:
                self._lingering = True
                self._loop.call_later(LINGER_S, self._stop_lingering)
        return self._open

    def _stop_lingering(self) -> None:
        self._lingering = False
        self.hurry()

    def hurry(self) -> None:
        """Commit what has changed without lingering."""
        if self._open is not None and not self._open.due:
            self._open.due = True
            self._loop.call_soon(self._start_commit)

    def _start_commit(self) -> None:
        if self._open is not None and self._open.due and self._in_flight is None and self.failure is None:
            self._in_flight, self._open = self._open, None
            batch = self._in_flight.seal()
            self._writer.start(lambda connection: commit(connection, self.term, batch), self._finish_commit)

    def _finish_commit(self, launches: dict[int, bytes], error: Exception | None) -> None:
        if error is not None:
            self.fail(error)
        if self.failure is not None:
            return
        group, self._in_flight = self._in_flight, None
        assert group is not None
        self.commits += 1
        group.launches.update(launches)
        group.settled.set()
        try:
            for action in group.actions:
                action()
            group.actions.clear()  # they refer to the group, and that cycle would keep its launches
            for submission_id, data in launches.items():
                self._cache_launch(submission_id, data)
            if self._open is not None:
                self._loop.call_soon(self._start_commit)
        except Exception as fault:
            self.fail(fault)

    def _cache_launch(self, submission_id: int, data: bytes) -> None:
        if submission_id not in self._launches:
            self._launches[submission_id] = data
            self._launch_bytes += len(data)
        while self._launch_bytes > LAUNCH_CACHE_BYTES:
            self._launch_bytes -= len(self._launches.popitem(last=False)[1])
