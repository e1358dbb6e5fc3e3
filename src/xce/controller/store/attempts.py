"""The table of attempts: a row for each time that a job ran, written in the commit that ends it.

A report bounds `end_day`, so it reads only its period, and neither decodes nor sorts anything. What it adds
up is stored ready, in floating point, which cannot overflow.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

from xce.controller.records import Job, Run, Submission
from xce.controller.store.connection import Connection
from xce.core.model.specs import WHOLE
from xce.text.units import DAY_NS, SECOND_NS

ATTEMPTS_KEY: Final = ("end_day", "owner", "project", "queue", "job_id", "attempt")
# Two outcomes; the others are the states in which a job can end.
PREEMPTED: Final = "preempted"
NOT_STARTED: Final = "not started"  # it is tried elsewhere
_OVERNIGHT: Final = f"start_ns < end_day * {DAY_NS}"

Key = tuple[str, str, str]  # owner, project and queue


class Attempt(NamedTuple):
    """A row, in the order of its columns."""

    end_day: int  # since 1970, in UTC
    owner: str
    project: str
    queue: str
    job_id: int
    attempt: int
    start_ns: int
    end_ns: int
    started: int  # 1 for a job's first run. This and the next belong to its start
    wait_s: float
    slot_s: float  # this and the next four are spread over its length
    gpu_s: float
    mem_mib_s: float
    used_cpu_s: float
    used_mem_mib_s: float  # its peak, as if on every host throughout; 0 if it was given no memory
    limit_s: float  # this and the next belong to its end, and are 0 if it had no limit
    used_limit_s: float
    submit_ns: int
    slots: int  # this and the next two are what it was given, on all its hosts together
    mem_mib: int
    gpus: float
    used_mem_mib: int
    outcome: str
    exit_code: int  # -1: none
    hosts: str  # joined by commas

    @classmethod
    def of(
        cls, job: Job, submission: Submission, run: Run, outcome: str, end_ns: int, exit_code: int
    ) -> "Attempt":
        slots, mem_mib, gpus = granted(run)
        run_s, began = (end_ns - run.start_ns) / SECOND_NS, outcome != NOT_STARTED
        first = int(began and job.runs == 1)
        return cls(
            end_ns // DAY_NS,
            submission.user,
            job.request.project.replace("\0", "\ufffd"),  # PostgreSQL's text cannot hold a NUL
            job.request.queue.replace("\0", "\ufffd"),
            job.id,
            job.attempt,
            run.start_ns,
            end_ns,
            first,
            first * max(0, run.start_ns - max(submission.submit_ns, job.request.begin_ns)) / SECOND_NS,
            slots * run_s,
            gpus * run_s,
            mem_mib * run_s,
            run.cpu_ns / SECOND_NS,
            run.mem_mib * len(run.shares) * run_s if mem_mib else 0.0,
            run.limit_ns * began / SECOND_NS,
            run_s if run.limit_ns else 0.0,
            submission.submit_ns,
            slots,
            mem_mib,
            gpus,
            run.mem_mib,
            outcome,
            exit_code,
            ",".join([share.host for share in run.shares]),
        )

    def within(self, since_ns: int, until_ns: int) -> list[float]:
        """Return the part of each of `SUMMED` that falls in a period."""
        overlap_ns = max(0, min(self.end_ns, until_ns) - max(self.start_ns, since_ns))
        part = overlap_ns / max(1, self.end_ns - self.start_ns)
        starts, ends = since_ns <= self.start_ns < until_ns, since_ns <= self.end_ns < until_ns
        parts = (starts, starts, part, part, part, part, part, ends, ends)
        return [getattr(self, name) * each for name, each in zip(SUMMED, parts, strict=True)]


SUMMED: Final = Attempt._fields[Attempt._fields.index("started") : Attempt._fields.index("submit_ns")]


def granted(run: Run) -> tuple[int, int, float]:
    """Return the slots, memory and GPUs that a run holds on all its hosts."""
    slots = mem_mib = gpu_parts = 0
    for share in run.shares:
        slots += share.slots
        mem_mib += share.mem_mib
        gpu_parts += share.gpu_part or WHOLE * len(share.gpus)
    return slots, mem_mib, gpu_parts / WHOLE


def create_attempts(connection: Connection) -> None:
    kinds = {int: "{int}", float: "DOUBLE PRECISION NOT NULL", str: "TEXT NOT NULL"}
    columns = ", ".join(f"{name} {kinds[kind]}" for name, kind in Attempt.__annotations__.items())
    connection.database.create_grouped(connection, "attempts", connection.typed(columns), ATTEMPTS_KEY)
    connection.execute("CREATE UNIQUE INDEX attempts_by_job ON attempts (job_id, attempt)")
    connection.execute(f"CREATE INDEX attempts_overnight ON attempts (end_day, start_ns) WHERE {_OVERNIGHT}")


def add_up(
    connection: Connection, since_ns: int, until_ns: int, running: Sequence[Attempt]
) -> dict[Key, list[float]]:
    """Return the totals of `SUMMED` in a period. Those of `running` that have ended meanwhile count once."""
    first, last = since_ns // DAY_NS, until_ns // DAY_NS
    inside = f"start_ns >= {since_ns:d} AND end_ns < {until_ns:d}"
    across = f"start_ns < {until_ns:d} AND end_ns >= {since_ns:d} AND NOT ({inside})"
    # A local file has its rows in this order, and a server would rather hash them into few groups.
    key = "end_day, owner, project, queue" if connection.database.is_local else "owner, project, queue"
    with connection.transaction(reading=True):
        groups = connection.execute(
            f"SELECT owner, project, queue, {', '.join(f'SUM({name})' for name in SUMMED)} FROM attempts "
            f"WHERE end_day BETWEEN {first} AND {last} AND {inside} GROUP BY {key}"
        )
        # What crosses an edge of the period either ends on the day of that edge, or has run past a midnight.
        overnight = (
            f"SELECT job_id, attempt FROM attempts WHERE {_OVERNIGHT} AND end_day > {first} "
            f"AND (start_ns < {since_ns:d} OR end_day > {last} AND start_ns < {until_ns:d})"
        )
        cut = {
            row
            for edge in (f"end_day IN ({first}, {last})", f"(job_id, attempt) IN ({overnight})")
            for row in connection.execute(f"SELECT * FROM attempts WHERE {edge} AND {across}")
        }
        ids = [attempt.job_id for attempt in running]
        ended = set(connection.execute_for(ids, "SELECT job_id, attempt FROM attempts WHERE job_id IN {ids}"))
    still = [attempt for attempt in running if (attempt.job_id, attempt.attempt) not in ended]
    groups += [
        (*row[1:4], *row.within(since_ns, until_ns)) for row in (*map(Attempt._make, sorted(cut)), *still)
    ]
    by_key: dict[Key, list[Sequence[float]]] = {}
    for group in groups:
        by_key.setdefault(group[:3], []).append(group[3:])
    return {key: [float(sum(column)) for column in zip(*rows, strict=True)] for key, rows in by_key.items()}
