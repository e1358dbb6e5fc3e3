"""Loading the live part of a cluster's state, and committing changes to it.

A commit is all or nothing, and happens only while its term is the latest.
"""

from sys import intern
from typing import Final

from msgspec import Struct, msgpack

from xce.controller.records import UNFINISHED, HostRecord, Job, Submission
from xce.controller.store.database import Connection, Fenced
from xce.controller.store.tables import Term, insert, listed, pages

decode_job: Final = msgpack.Decoder(Job).decode
decode_submission: Final = msgpack.Decoder(Submission).decode


class State(Struct):
    """All but the jobs that have ended."""

    next_id: int = 1
    settings: dict[str, bytes] = {}
    hosts: list[HostRecord] = []
    submissions: dict[int, Submission] = {}
    jobs: dict[int, Job] = {}


class Batch(Struct):
    """The rows of one commit, already encoded so that nothing changes under the thread that writes."""

    settings: list[tuple[str, bytes]] = []
    hosts: list[tuple[str, bytes]] = []
    removed_hosts: list[str] = []
    submissions: list[tuple[int, int, str, bytes, bytes, bytes]] = []
    changed_submissions: list[tuple[bytes, int]] = []
    launches: list[tuple[int, bytes]] = []
    jobs: list[tuple[int, int, str, bytes]] = []
    finished_submissions: list[int] = []
    wanted_launches: list[int] = []  # to be read back


def load(connection: Connection) -> State:
    state = State(settings=dict(connection.execute("SELECT name, data FROM settings")))
    state.next_id += connection.execute("SELECT MAX(id) FROM jobs")[0][0] or 0
    state.hosts = [
        msgpack.decode(data, type=HostRecord)
        for (data,) in connection.execute("SELECT data FROM hosts ORDER BY name")
    ]
    unfinished = "SELECT l.id, s.data FROM launches l CROSS JOIN submissions s WHERE s.id = l.id AND"
    for rows in pages(connection, unfinished, "l.id"):
        for _, data in rows:
            submission = decode_submission(data)
            submission.user, submission.project = intern(submission.user), intern(submission.project)
            submission.unfinished = 0
            state.submissions[submission.id] = submission
    for job_state in UNFINISHED:
        for rows in pages(connection, f"SELECT id, data FROM jobs WHERE state = '{job_state}' AND", "id"):
            for _, data in rows:
                job = decode_job(data)
                submission = state.submissions[job.submission_id]
                submission.unfinished += 1
                job.submission_id, job.queue, job.resreq = (
                    submission.id,
                    intern(job.queue),
                    intern(job.resreq),
                )
                state.jobs[job.id] = job
    return state


def commit(connection: Connection, term: Term, batch: Batch) -> dict[int, bytes]:
    """Write a batch durably, and return the launches that it wants."""
    launches: dict[int, bytes] = {}
    with connection.transaction():
        # This locks the row too, so a successor's term begins either before this commit or after it.
        if not connection.execute(
            "UPDATE leadership SET epoch = epoch WHERE epoch = ? RETURNING 1", [term.epoch]
        ):
            raise Fenced("another controller has become the primary")
        insert(connection, "settings", batch.settings, ["data"])
        insert(connection, "hosts", batch.hosts, ["data"])
        insert(connection, "submissions", batch.submissions)
        insert(connection, "launches", batch.launches)
        insert(connection, "jobs", batch.jobs, ["state", "data"])
        for name in batch.removed_hosts:
            connection.execute("DELETE FROM hosts WHERE name = ?", [name])
        for row in batch.changed_submissions:
            connection.execute("UPDATE submissions SET data = ? WHERE id = ?", row)
        for ids in listed(batch.wanted_launches):
            launches.update(connection.execute(f"SELECT id, data FROM launches WHERE id IN {ids}"))
        for ids in listed(batch.finished_submissions):
            connection.execute(f"DELETE FROM launches WHERE id IN {ids}")
    return launches
