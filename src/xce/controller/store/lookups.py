"""Reading committed jobs, ended or not. Ids are handed out without gaps, so a set of jobs is a few ranges."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

from msgspec import Struct, msgpack
from msgspec.structs import replace

from xce.controller.records import UNFINISHED, Description, Job, Submission, decode_job, decode_submission
from xce.controller.store.connection import Connection, listed
from xce.core.model.specs import JobState
from xce.errors import XceError
from xce.text.units import DAY_NS
from xce.wire.messages import Launch


class Purged(XceError):
    def __init__(self, job_id: int, advice: str = "") -> None:
        super().__init__(f"job {job_id} has ended, and an admin has purged its record{advice}", about="job")


class Selection(Struct, frozen=True):
    limit: int
    ranges: Sequence[range] = ()  # in order and not overlapping; none: every job
    states: Sequence[JobState] = ()  # none: any
    user: str = ""
    newest_first: bool = False
    cursor: int = 0  # start past this id
    name: str = ""
    ended_since_ns: int = 0  # leave out those that had ended before
    first_unstarted: int = 0  # no job with a lower id has been cancelled since then, but for some that ran


class _Named(Struct, array_like=True, gc=False):
    name: str  # the start of a `Description`


_decode_named: Final = msgpack.Decoder(_Named).decode
_decode_description: Final = msgpack.Decoder(Description).decode


class Listed(Struct, frozen=True, gc=False):
    job: Job
    submission: Submission
    described: bytes

    @property
    def name(self) -> str:
        return _decode_named(self.described).name

    @property
    def description(self) -> Description:
        return _decode_description(self.described)


def find_submitted(connection: Connection, user: str, token: bytes) -> Submission | None:
    rows = connection.execute("SELECT data FROM submissions WHERE owner = ? AND token = ?", [user, token])
    return decode_submission(rows[0][0]) if rows else None


def find_arrays(connection: Connection, ids: Sequence[int]) -> dict[int, Submission]:
    """Return those of these ids that are arrays'."""
    rows = connection.execute_for(ids, "SELECT id, data FROM submissions WHERE id IN {ids} AND tasks > 0")
    return {array_id: decode_submission(data) for array_id, data in rows}


def find_kept_arrays(connection: Connection, ids: Sequence[int]) -> dict[int, Submission]:
    """Return those of these ids that are arrays'. Raises `Purged` if one has no record at all."""
    arrays = find_arrays(connection, ids)
    if purged := set(ids) - arrays.keys() - _find_states(connection, ids).keys():
        raise Purged(min(purged))
    return arrays


def find_outcomes(connection: Connection, ids: Sequence[int]) -> dict[int, JobState]:
    """Return how these ended jobs and arrays did. An array is `DONE` if all its tasks were, else `FAILED`."""
    arrays = find_arrays(connection, ids).values()
    outcomes = {array.id: JobState.FAILED if array.failed else JobState.DONE for array in arrays}
    return outcomes | _find_states(connection, ids)


def _find_states(connection: Connection, ids: Sequence[int]) -> dict[int, JobState]:
    rows = connection.execute_for(ids, "SELECT id, state FROM jobs WHERE id IN {ids}")
    return {job_id: JobState(state) for job_id, state in rows}


def count_states(connection: Connection, ranges: Sequence[range]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for among in _among(ranges):
        rows = connection.execute(f"SELECT state, COUNT(*) FROM jobs j WHERE {among} GROUP BY state")
        counts.update(dict(rows))
    if counts.total() < sum(map(len, ranges)):  # a count without them could pass a failure off as a success
        ids = [each for some in ranges for each in some]
        raise Purged(min(set(ids) - _find_states(connection, ids).keys()))
    return dict(counts)


def find_ended_before(
    connection: Connection, before_ns: int, ids: range
) -> tuple[list[tuple[Submission, int]], int]:
    """Look at the first few submissions among `ids`. Return those whose jobs had all ended by then, each
    with the number of its jobs that are left, and the id to go on from."""
    rows = connection.execute(
        "SELECT id, data FROM submissions WHERE id >= ? AND id < ? ORDER BY id LIMIT 500",
        [ids.start, ids.stop],
    )
    submissions = [decode_submission(data) for _, data in rows]
    old = {each.id: each for each in submissions if each.submit_ns < before_ns}
    counts: Counter[int] = Counter()
    for among in _among([each.job_ids for each in old.values()]):
        for page in connection.pages(f"SELECT id, data FROM jobs j WHERE {among} AND", "id"):
            for job in (decode_job(data) for _, data in page):
                counts[job.submission_id] += 1
                if job.state in UNFINISHED or job.end_ns >= before_ns:
                    old.pop(job.submission_id, None)
    return [(each, counts[each.id]) for each in old.values()], rows[-1][0] + 1 if rows else ids.stop


def find_period(connection: Connection, since_ns: int, until_ns: int, ids: range) -> range:
    """Return those of `ids` that were submitted in a period. Ids rise with time."""

    def submit_ns(job_id: int) -> int:
        rows = connection.execute(
            "SELECT data FROM submissions WHERE id <= ? ORDER BY id DESC LIMIT 1", [job_id]
        )
        return decode_submission(rows[0][0]).submit_ns if rows else 0

    return ids[bisect_left(ids, since_ns, key=submit_ns) : bisect_left(ids, until_ns, key=submit_ns)]


def find_tasks(connection: Connection, tasks: Sequence[tuple[int, int]]) -> list[int]:
    """Return the ids of those of these tasks that exist, given as arrays' ids and indices."""

    @cache
    def index_of(job_id: int) -> int:
        rows = connection.execute("SELECT data FROM jobs WHERE id = ?", [job_id])
        return decode_job(rows[0][0]).index if rows else -1

    arrays, found = find_arrays(connection, list({array_id for array_id, _ in tasks})), []
    for array_id, index in tasks:
        ids = arrays[array_id].job_ids if array_id in arrays else ()
        if (at := bisect_left(ids, index, key=index_of)) < len(ids) and index_of(ids[at]) == index:
            found.append(ids[at])
    return found


def select_jobs(connection: Connection, selection: Selection) -> list[Listed]:
    jobs: list[Job] = []
    while rows := _select(connection, selection, "data"):
        found = (decode_job(data) for _, data in rows)
        jobs += (job for job in found if not 0 < job.end_ns < selection.ended_since_ns)
        if len(jobs) >= selection.limit or len(rows) < selection.limit:
            break
        selection = replace(selection, cursor=rows[-1][0])
    del jobs[selection.limit :]
    select = "SELECT id, data, description FROM submissions WHERE id IN {ids}"
    rows = connection.execute_for({job.submission_id for job in jobs}, select)
    shared = {key: (decode_submission(data), description) for key, data, description in rows}
    # A purge may have come between the two reads.
    return [Listed(job, *shared[job.submission_id]) for job in jobs if job.submission_id in shared]


def select_described(connection: Connection, selection: Selection) -> list[tuple[int, bytes | None]]:
    """Return only the jobs' ids, each with its description unless that is an array's."""
    return _select(connection, selection, "(SELECT description FROM submissions s WHERE s.id = j.id)")


def find_descriptions(connection: Connection, ids: Sequence[int]) -> dict[int, bytes]:
    return dict(connection.execute_for(ids, "SELECT id, description FROM submissions WHERE id IN {ids}"))


def find_launch(connection: Connection, submission_id: int) -> Launch | None:
    """Return that of a submission that is unfinished, or whose launch has been kept."""
    for table in ("launches", "kept_launches"):
        for (data,) in connection.execute(f"SELECT data FROM {table} WHERE id = ?", [submission_id]):
            return msgpack.decode(data, type=Launch)
    return None


def find_kept(connection: Connection, ids: list[int], today: int) -> set[int]:
    """Return the submissions whose launches will be kept for another day at least."""
    select = f"SELECT id FROM kept_launches WHERE until_day > {today:d} AND id IN {{ids}}"
    return {each for (each,) in connection.execute_for(ids, select)}


def _select(connection: Connection, selection: Selection, column: str) -> list[Any]:
    backwards = selection.newest_first
    order, past = ("DESC", "<") if backwards else ("ASC", ">")
    common = f" AND j.id {past} {selection.cursor:d}" if selection.cursor else ""
    wanted: dict[str, str | bytes] = {"owner": selection.user} if selection.user else {}
    if selection.name:  # a description starts with the name, so none need be decoded
        name = msgpack.encode(selection.name)
        wanted[f"SUBSTR(description, 2, {len(name)})"] = name
    for value in wanted:
        common += f" AND (SELECT {value} FROM submissions s WHERE s.id = j.submission_id) = ?"
    common += f" ORDER BY id {order} LIMIT {selection.limit:d}"
    conditions = list(_among(selection.ranges)) or ["1 = 1"]
    rows: list[Any] = []
    # They are read as of one moment, or a job could move from a state yet to be read into one that has been.
    with connection.transaction(reading=True) if len(selection.states) > 1 else nullcontext():
        states = list(_in_states(connection, selection)) or [""]
        for among in reversed(conditions) if backwards else conditions:
            for in_state in states:
                rows += connection.execute(
                    f"SELECT id, {column} FROM jobs j WHERE {among}{in_state}{common}", list(wanted.values())
                )
            if len(rows) >= selection.limit:
                break
    return sorted(dict(rows).items(), key=itemgetter(0), reverse=backwards)[: selection.limit]


def _in_states(connection: Connection, selection: Selection) -> Iterator[str]:
    """Yield conditions for each state, so that each statement follows an index and stops at the limit."""
    lately = _ran_lately(connection, selection) if selection.ended_since_ns else ""
    for state in dict.fromkeys(selection.states):
        yield f" AND state = '{state.value}'" + lately * (state not in UNFINISHED)
        if lately and state is JobState.CANCELLED:  # it may have no attempt to tell when
            yield f" AND state = '{state.value}' AND j.id >= {selection.first_unstarted:d}"


def _ran_lately(connection: Connection, selection: Selection) -> str:
    since = f"end_day >= {selection.ended_since_ns // DAY_NS:d} AND end_ns >= {selection.ended_since_ns:d}"
    exists = f" AND EXISTS (SELECT 1 FROM attempts a WHERE a.job_id = j.id AND {since})"
    if selection.cursor or selection.ranges:
        return exists
    few = connection.execute(f"SELECT job_id FROM attempts WHERE {since} LIMIT {selection.limit + 1:d}")
    if len(few) <= selection.limit:
        return f" AND j.id IN {next(listed([job_id for (job_id,) in few] or [0]))}"
    # Adding 0 keeps the database from looking through the older attempts in order of id.
    [(first,)] = connection.execute(f"SELECT MIN(job_id + 0) FROM attempts WHERE {since}")
    return f"{exists} AND j.id >= {first:d}"


def _among(ranges: Sequence[range]) -> Iterator[str]:
    """Yield conditions that between them pick these ranges, in order."""
    for single, group in groupby(ranges, key=lambda ids: len(ids) == 1):
        if single:
            yield from (f"j.id IN {some}" for some in listed([ids[0] for ids in group]))
        else:
            yield from (f"j.id BETWEEN {ids[0]:d} AND {ids[-1]:d}" for ids in group)
