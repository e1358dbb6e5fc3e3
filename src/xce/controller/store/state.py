"""Loading the live part of a cluster's state, and committing changes to it.

A commit is all or nothing, and happens only while its term is the latest.
"""

from sys import intern
from typing import Final, TypeVar

from msgspec import Struct, msgpack

from xce.controller import records
from xce.controller.records import UNFINISHED, HostRecord, Job, Submission, decode_job, decode_submission
from xce.controller.store.attempts import Attempt
from xce.controller.store.connection import Connection, Fenced, listed
from xce.controller.store.schema import Term, read_setting, save_settings
from xce.core.model.specs import JobRequest

NEXT_ID: Final = "next_id"  # a setting: no lower id is free, though its job may have been purged

_T = TypeVar("_T")


class State(Struct):
    """All but the jobs that have ended."""

    next_id: int = 1
    settings: dict[str, bytes] = {}
    hosts: list[HostRecord] = []
    submissions: dict[int, Submission] = {}
    jobs: dict[int, Job] = {}

    def setting(self, name: str, kind: type[_T], default: _T) -> _T:
        return msgpack.decode(self.settings[name], type=kind) if name in self.settings else default


class Batch(Struct):
    """The rows of one commit, already encoded so that nothing changes under the thread that writes."""

    settings: list[tuple[str, bytes]] = []
    hosts: list[tuple[str, bytes]] = []
    removed_hosts: list[str] = []
    submissions: list[tuple[int, int, str, bytes, bytes, bytes]] = []
    changed_submissions: list[tuple[bytes, int]] = []
    changed_descriptions: list[tuple[bytes, int]] = []
    launches: list[tuple[int, bytes]] = []
    jobs: list[tuple[int, int, str, bytes]] = []
    attempts: list[Attempt] = []
    purged: list[int] = []  # ids of jobs and submissions
    amended: list[tuple[bytes, Attempt]] = []  # an ended job, and its last attempt
    finished_submissions: set[int] = set()
    reopened_submissions: list[int] = []
    kept_launches: dict[int, int] = {}  # the last day of each
    today: int = 0  # if those that are past it are to go
    wanted_launches: list[int] = []  # to be read back


def next_id(connection: Connection) -> int:
    floor = read_setting(connection, NEXT_ID)
    highest: int = connection.execute("SELECT MAX(id) FROM jobs")[0][0] or 0
    return max(highest + 1, msgpack.decode(floor, type=int) if floor else 0)


def load(connection: Connection) -> State:
    state = State(next_id(connection), dict(connection.execute("SELECT name, data FROM settings")))
    hosts = connection.execute("SELECT data FROM hosts ORDER BY name")
    state.hosts = [msgpack.decode(data, type=HostRecord) for (data,) in hosts]
    unfinished = "SELECT l.id, s.data FROM launches l CROSS JOIN submissions s WHERE s.id = l.id AND"
    for rows in connection.pages(unfinished, "l.id"):
        for _, data in rows:
            submission = decode_submission(data)
            submission.user, submission.unfinished = intern(submission.user), 0
            state.submissions[submission.id] = submission
    request = JobRequest()
    for job_state in UNFINISHED:
        for rows in connection.pages(f"SELECT id, data FROM jobs WHERE state = '{job_state}' AND", "id"):
            for _, data in rows:
                job = decode_job(data)
                submission = state.submissions[job.submission_id]
                submission.unfinished += 1
                request = request if job.request == request else records.interned(job.request)
                job.submission_id, job.request = submission.id, request
                state.jobs[job.id] = job
    return state


def commit(connection: Connection, term: Term, batch: Batch) -> dict[int, bytes]:
    """Write a batch durably, and return the launches that it wants."""
    with connection.transaction():
        # This locks the row too, so a successor's term begins either before this commit or after it.
        fence = "UPDATE leadership SET epoch = epoch WHERE epoch = ? RETURNING 1"
        if not connection.execute(fence, [term.epoch]):
            raise Fenced("another controller has become the primary")
        save_settings(connection, batch.settings)
        connection.insert("hosts", batch.hosts, "ON CONFLICT (name) DO UPDATE SET data = excluded.data")
        connection.insert("submissions", batch.submissions)
        connection.insert("launches", batch.launches)
        connection.insert("attempts", batch.attempts)
        for data, attempt in batch.amended:
            changed = [attempt.outcome, data, attempt.job_id]
            if connection.execute("UPDATE jobs SET state = ?, data = ? WHERE id = ? RETURNING 1", changed):
                key = [attempt.job_id, attempt.attempt]
                connection.execute("DELETE FROM attempts WHERE job_id = ? AND attempt = ?", key)
                connection.insert("attempts", [attempt])
        connection.insert(
            "jobs", batch.jobs, "ON CONFLICT (id) DO UPDATE SET state = excluded.state, data = excluded.data"
        )
        for name in batch.removed_hosts:
            connection.execute("DELETE FROM hosts WHERE name = ?", [name])
        for row in batch.changed_submissions:
            connection.execute("UPDATE submissions SET data = ? WHERE id = ?", row)
        for row in batch.changed_descriptions:
            connection.execute("UPDATE submissions SET description = ? WHERE id = ?", row)
        _keep_launches(connection, batch)
        read = connection.execute_for(batch.wanted_launches, "SELECT * FROM launches WHERE id IN {ids}")
        connection.execute_for(batch.finished_submissions, "DELETE FROM launches WHERE id IN {ids}")
        if batch.purged:
            connection.execute_for(batch.purged, "DELETE FROM attempts WHERE job_id IN {ids}")
            for table in ("jobs", "submissions", "kept_launches"):
                connection.execute_for(batch.purged, f"DELETE FROM {table} WHERE id IN {{ids}}")
    return dict(read)


def _keep_launches(connection: Connection, batch: Batch) -> None:
    kept = "SELECT id, data FROM kept_launches WHERE id IN {ids}"
    connection.execute_for(batch.reopened_submissions, f"INSERT INTO launches {kept} ON CONFLICT DO NOTHING")
    for day in set(batch.kept_launches.values()):
        for ids in listed([each for each, until_day in batch.kept_launches.items() if until_day == day]):
            connection.execute(
                f"INSERT INTO kept_launches SELECT id, {day:d}, data FROM launches WHERE id IN {ids} "
                f"ON CONFLICT (id) DO UPDATE SET until_day = {day:d} WHERE kept_launches.until_day < {day:d}"
            )
    if batch.today:
        connection.execute("DELETE FROM kept_launches WHERE until_day < ?", [batch.today])
