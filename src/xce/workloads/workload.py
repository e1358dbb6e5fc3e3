"""A history of jobs, whatever file it came from, as parallel columns in order of submission."""

from collections.abc import Sequence

from msgspec import Struct

from xce.core.config import Config
from xce.core.specs import HostSpec, JobSpec, JobState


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
