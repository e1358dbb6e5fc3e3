"""A history of jobs, whatever file it came from, as parallel columns in order of submission, and events."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, count

from msgspec import Struct
from msgspec.structs import replace

from xce.config.cluster import Cluster
from xce.core.model.config import Config, Reservation
from xce.core.model.events import Event
from xce.core.model.specs import NEVER, HostSpec, JobSpec, JobState, RunningJob
from xce.errors import InputError

POOL = "pool"  # the name of the one host of a machine that is only a number of slots
MAX_JOBS = 10_000_000
MAX_RANGE_TASKS = 2_000_000  # jobs written as ranges of tasks, which cost the file next to nothing
MAX_ID = 1 << 53
DEFAULT_MEM = -1  # as the memory of a job: it names none, and takes its queue's default
CUT_AT_LIMIT = "ran past the time limit: cut at the limit"
PARENT_SKIPPED = "depends on a job that is skipped: does not wait for it"
PARENTS = ("after", "after_any", "after_fail")  # the fields of a job that name others

_COLUMNS = ("jobs", "run_ns", "labels", "real_start_ns", "arrival_ns", "requests", "nodes")


class Needs(Struct, frozen=True, gc=False, cache_hash=True):
    """What a Slurm job asks for."""

    slots: int = 1
    least_slots: int = 1  # what it asked for, where Slurm rounded that up to cores or nodes
    hosts: int = 1  # 0: any number
    uneven: bool = False
    exclusive: bool = False
    mem_mib: int = 0  # on each host
    per_slot: bool = False  # that memory is for each slot
    gpus: int = 0  # in all
    gpu_model: str = ""
    select: str = ""
    shared: tuple[tuple[str, int], ...] = ()  # resources of the whole cluster

    def mem_for(self, slots: int) -> int:
        """Return its memory on a host where it has so many slots."""
        return max(self.mem_mib, 0) * (slots if self.per_slot else 1)

    def resreq(self) -> str:
        span = ["any" if not self.hosts else f"hosts={self.hosts}"] * (self.hosts != 1 or self.exclusive)
        usages = [f"mem={self.mem_mib}M{'/slot' * self.per_slot}"] * (self.mem_mib > 0)
        usages += [f"gpus={max(1, self.gpus // max(self.hosts, 1))}"] * (self.gpus > 0)
        sections = {
            "span": span + ["uneven"] * self.uneven + ["exclusive"] * self.exclusive,
            "select": [self.select] * bool(self.select),
            "rusage": usages + [f"{name}={amount}" for name, amount in self.shared],
            "gpu": [f'model="{self.gpu_model}"'] * bool(self.gpu_model),
        }
        return " ".join(f"{name}[{', '.join(parts)}]" for name, parts in sections.items() if parts)


class LostRun(Struct, frozen=True, gc=False):
    """A run that was cut short, after which the job was queued again."""

    start_ns: int
    end_ns: int
    nodes: str
    preempted: bool


class Workload(Struct):
    jobs: list[JobSpec]  # sorted by (submit_ns, id); ids are unique
    run_ns: list[int]  # how long each would run if no limit cut it short
    labels: Sequence[str] | None = None  # each job's id as the file spells it, where that is not `id`
    real_start_ns: list[int] | None = None  # when each really started (-1: unknown), if the file says
    outcomes: dict[int, JobState] = {}  # by id, for jobs that end other than `DONE`
    skipped: dict[str, int] = {}  # rows that are not simulated, counted by cause
    assumptions: dict[str, int] = {}  # what had to be assumed, and for how many jobs (0: not per job)
    hosts: tuple[HostSpec, ...] = ()  # the machine that the file states or implies
    config: Config | None = None  # the policy that the file states or implies
    cluster_note: str = ""  # how `hosts` was inferred, for whoever simulates on them
    flat: bool = False  # jobs ask for slots anywhere, and one wider than the machine is skipped
    events: list[tuple[int, Event]] = []  # what happens whatever the schedule; those of an instant in order
    arrival_ns: list[int] | None = None  # when the scheduler hears of each job, if not as it is submitted
    overran_ns: dict[int, int] = {}  # by id, a limit past which it held its hosts, and so does again
    rerunnable: set[int] = set()  # the jobs that are queued again when they lose a host
    period_ns: tuple[int, int] = (0, NEVER)  # the time that figures cover

    # What only a Slurm history tells.
    folder: str = ""  # that it was collected in
    site: Cluster | None = None  # as the folder describes it
    requests: list[Needs] | None = None  # what each job's slots and requirement were made from
    nodes: list[str] | None = None  # where each really ran, as ranges
    lost_runs: dict[int, list[LostRun]] = {}  # by id, those before its last
    never_ran: set[int] = set()  # they only waited, so their run times are guesses
    reservations: tuple[Reservation, ...] = ()
    usage: dict[str, dict[str, int]] = {}  # slot-seconds before the first job, by project and user
    running: dict[int, RunningJob] = {}  # by id, jobs that arrive with their hosts, once fitted to a cluster
    extended_ns: dict[int, int] = {}  # by id, the limit that an operator gives it once it runs
    admitted_by: Config | None = None  # the site's own rules, which turn away no job that really came in
    together: dict[int, tuple[int, ...]] = {}  # by id, all the components of its job
    requeue_delay_ns: int = 0  # how long a job is held after it is preempted or loses a host

    def own_cluster(self) -> Cluster:
        """Return the policy that the file states or implies, and the hosts if it describes them."""
        return self.site or Cluster(self.config or Config())

    def unmeasured(self) -> set[int]:
        """Return the positions of the jobs whose waits are in no figure."""
        if self.period_ns == (0, NEVER) and not self.never_ran:
            return set()
        begin_ns, end_ns = self.period_ns
        outside = (not begin_ns <= job.submit_ns < end_ns or job.id in self.never_ran for job in self.jobs)
        return set(compress(count(), outside))

    def real_gpus(self) -> dict[int, int]:
        """Return by id how many GPUs each job really had, where the history says."""
        pairs = zip(self.jobs, self.requests or (), strict=False)
        return {job.id: needs.gpus for job, needs in pairs if needs.gpus}

    def subset(self, rows: list[int]) -> "Workload":
        """Return the workload of the jobs at these positions, in this order."""
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return replace(self, **{name: one and [one[row] for row in rows] for name, one in columns.items()})

    def has_usable_ids(self) -> bool:
        return are_usable_ids([job.id for job in self.jobs])


def are_usable_ids(ids: list[int]) -> bool:
    return len(set(ids)) == len(ids) and min(ids, default=1) > 0 and max(ids, default=1) <= MAX_ID


def submission_order(jobs: list[JobSpec]) -> list[int]:
    """Return the jobs' positions, sorted by submit time, then id, then position."""
    rows = sorted(range(len(jobs)), key=[job.id for job in jobs].__getitem__)
    rows.sort(key=[job.submit_ns for job in jobs].__getitem__)
    return rows


@contextmanager
def rare_collections() -> Iterator[None]:
    """Keep the garbage collector from walking a workload's columns again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def check_size(jobs: int, range_tasks: int = 0) -> None:
    if range_tasks > MAX_RANGE_TASKS:
        raise InputError(f"the ranges of array tasks add up to over the limit of {MAX_RANGE_TASKS:,} jobs")
    if jobs > MAX_JOBS:
        raise InputError(f"over the limit of {MAX_JOBS:,} jobs; take a shorter period")
