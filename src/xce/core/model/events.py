"""Everything that can happen to a cluster. Events are the core's only input besides the time.

An event about a job or host that the core does not hold is not an error, since a live cluster races
with its scheduler.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from xce.core.model.config import Config, QueueConfig
from xce.core.model.specs import HostSpec, JobSpec, JobState, RunningJob


class ConfigUpdate(Struct, frozen=True, tag="config"):
    config: Config


class QueueUpdate(Struct, frozen=True, tag="queue_update"):
    """Adds a queue, or replaces the one of that name."""

    queue: QueueConfig


class JobsPush(Struct, frozen=True, gc=False, tag="jobs_push"):
    """New jobs. When a scheduler catches up with a cluster, `running` says which of them already run."""

    jobs: Sequence[JobSpec]
    running: tuple[RunningJob, ...] = ()


class JobStateChange(Struct, frozen=True, gc=False, tag="job_state_change"):
    """A job has ended, or is `PENDING` again. Either way its processes are gone and its hosts are free.

    A job waits for a parent that the core does not hold, so whoever pushes a job whose parent has
    already ended follows the push with that parent's change again. The id may then be an array's:
    `DONE` if all its tasks were, else `FAILED`. For an array that still has tasks in the core, `FAILED`
    only notes that another of its tasks failed, and `PENDING` that all of those are pushed again. A job that
    the core itself cancelled is reported back like any other, since a child may have been pushed meanwhile.
    """

    job_id: int
    state: JobState
    exit_code: int = 0


class JobUpdate(Struct, frozen=True, tag="job_update"):
    """Changes the fields that are not None. A running job keeps what it holds."""

    job_id: int
    priority: int | None = None
    queue: str | None = None
    resreq: str | None = None
    held: bool | None = None
    limit_ns: int | None = None
    begin_ns: int | None = None
    project: str | None = None
    qos: str | None = None
    throttle: int | None = None

    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None and name != "job_id"}


class LimitChange(Struct, frozen=True, tag="limit_change"):
    """A running job has a new time limit, counted from its start, for this attempt and any later one."""

    job_id: int
    limit_ns: int


class JobRusage(Struct, frozen=True, tag="job_rusage"):
    job_id: int
    cpu_ns: int
    mem_mib: int


class HostPush(Struct, frozen=True, tag="host_push"):
    """Hosts that joined, came back or changed. One that was closed stays closed."""

    hosts: tuple[HostSpec, ...]


class HostClose(Struct, frozen=True, tag="host_close"):
    """Closes a host to new jobs, or opens it again."""

    host: str
    closed: bool = True


class HostLoss(Struct, frozen=True, tag="host_loss"):
    """A host is gone. Each of its jobs gets a `JobStateChange` of its own."""

    host: str


class SharedResources(Struct, frozen=True, tag="shared_resources"):
    """Sets the totals of some cluster-wide resources."""

    totals: dict[str, int]


class RunWindow(Struct, frozen=True, tag="run_window"):
    """When a queue may start jobs, or a repeating reservation holds: (opens, closes) in order.

    It replaces earlier spans. A reservation's name follows `config.RESERVATION`.
    """

    queue: str
    spans_ns: tuple[tuple[int, int], ...]


class DecisionRefused(Struct, frozen=True, tag="decision_refused"):
    """The controller turned down a dispatch (`attempt` is set) or a preemption (`victims` is set).

    Whatever made it refuse must reach the core as an event too, or the core will propose the same again.
    """

    job_id: int
    attempt: int = 0
    victims: tuple[int, ...] = ()
    cause: str = ""


Event = (
    ConfigUpdate
    | QueueUpdate
    | JobsPush
    | JobStateChange
    | JobUpdate
    | LimitChange
    | JobRusage
    | HostPush
    | HostClose
    | HostLoss
    | SharedResources
    | RunWindow
    | DecisionRefused
)
