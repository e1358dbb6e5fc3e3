"""The contract between the core and a picker. A picker decides order, and can change nothing that it sees.

A picker knows the jobs of its queues from `on_job_push` until `on_job_state_change`. Jobs that are held,
or wait for a begin time or a parent, are pushed only when that is over. Its order must follow from those
jobs, the context and its saved state alone: no clock, float, set order or global random source.
"""

from __future__ import annotations

from typing import ClassVar, Final, NamedTuple

from mypy_extensions import mypyc_attr

from xce.core.jobs import RUNNING, Job, JobClass
from xce.core.model.answers import BackfillReservation
from xce.core.model.config import Config, QueueConfig
from xce.core.model.events import JobRusage
from xce.core.model.specs import NEVER, WHOLE, HostSpec, JobSpec, JobState
from xce.core.projects import Account, Usage

_WORD: Final = (1 << 64) - 1


class JobView:
    """A job as its picker sees it. Only `picker_data` can be set."""

    __slots__ = ("_account", "_charge", "_id", "_job", "_scene", "picker_data")

    def __init__(self, job: Job, scene: Scene) -> None:
        self._job: Final = job
        self._id: Final = job.id
        self._scene: Final = scene
        self._account: Account | None = None  # that it is charged to, if it is
        self._charge = 0
        self.picker_data: object = None

    def __repr__(self) -> str:
        return f"<job {self._id}>"

    @property
    def id(self) -> int:
        return self._id

    @property
    def spec(self) -> JobSpec:
        return self._job.own_spec()

    @property
    def slots(self) -> int:
        return self._job.slots

    @property
    def priority(self) -> int:
        return self._job.priority

    @property
    def user(self) -> str:
        return self._job.spec.user

    @property
    def project(self) -> str:
        return self._job.project

    @property
    def queue(self) -> str:
        return self._job.job_class.queue.name

    @property
    def qos(self) -> str:
        return self._job.job_class.shape.qos.name

    @property
    def asks(self) -> dict[str, int]:
        """The least that it holds in all: `slots`, `mem` in MiB, `gpus` in thousandths, and `hosts`."""
        return dict(self._job.job_class.shape.demand.least())

    @property
    def charge(self) -> int:
        """What it is charged while it holds hosts, in thousandths of a slot."""
        allocation = self._job.allocation
        return 0 if allocation is None else allocation.charge

    @property
    def queue_rank(self) -> int:
        """Its queue's place in a session: 0 for the highest priority."""
        return self._job.job_class.queue.rank

    @property
    def class_id(self) -> int:
        """Equal for jobs of one class. Use it to group jobs, never to order them."""
        return self._job.job_class.id

    @property
    def submit_ns(self) -> int:
        return self._job.submit_ns

    @property
    def eligible_ns(self) -> int:
        """Since when it has waited for nothing but its turn."""
        return self._job.eligible_ns

    @property
    def limit_ns(self) -> int:
        """With the queue's default applied; `NEVER` for a job with none."""
        return self._job.limit_ns

    @property
    def estimate_ns(self) -> int:
        """The run time that backfill plans with: its limit, unless its picker has estimated less."""
        return self._job.plan_ns

    @property
    def running(self) -> bool:
        """Whether it holds hosts, as against waiting to be offered."""
        return self._job.allocation is not None

    @property
    def started(self) -> bool:
        """Whether it has begun to use them. A preemptor holds them while its victims leave."""
        return self._job.phase == RUNNING

    @property
    def start_ns(self) -> int:
        """Since when it has held them, or `NEVER`."""
        allocation = self._job.allocation
        return NEVER if allocation is None else allocation.span.start_ns


class Request(NamedTuple):
    """What the jobs have in common for which hosts are being chosen."""

    queue: str
    qos: str
    slots: int
    resreq: str


class Cluster:
    """The cluster during a session. Amounts are by name: "slots", "mem" in MiB, "gpus" and the site's own."""

    def total(self, queue: str = "") -> dict[str, int]:
        """Return what the hosts have, open or not, and under "hosts" their number: of one queue, or all."""
        raise NotImplementedError

    def free(self, host: str = "") -> dict[str, int]:
        """Return what no job holds of one host, or of all open hosts and the shared resources."""
        raise NotImplementedError

    def running(self) -> list[JobView]:
        """Return the jobs of every queue that hold hosts, the first that is planned to end first."""
        raise NotImplementedError

    def reservations(self) -> list[BackfillReservation]:
        """Return those of the jobs that this session has found blocked so far."""
        raise NotImplementedError

    def backfilling(self) -> bool:
        """Say whether a job that cannot start now would get no reservation, so that later ones pass it."""
        raise NotImplementedError

    def _version(self) -> int:
        """Return a number that changes with the hosts."""
        raise NotImplementedError

    def _needs_no_try(self, job_class: JobClass) -> bool:
        raise NotImplementedError

    def _passes_over(self, job: Job) -> bool:
        """Say whether a job's place in the rest of this session makes no difference."""
        raise NotImplementedError


class Scene:
    """The core's side of the context."""

    def __init__(self) -> None:
        self.now_ns = 0  # of the session that is running, or else of the last one
        self.event_ns = 0  # of the events that are being pushed
        self.format_1 = False  # whose pickers had only the last session's time, but had it in keys too
        self.random_state = 0
        self.wake_ns = NEVER
        self.in_session = False
        self.keying = False  # a key is being taken that is kept, and so must not depend on the context
        self.estimates: Final[dict[int, int]] = {}  # what is planned with, by job, if its picker was asked
        self.usage: Usage | None = None
        self.cluster = Cluster()


class Context:
    """What a picker may know besides its jobs. All but the time is there only during a session."""

    __slots__ = ("_scene",)

    def __init__(self, scene: Scene) -> None:
        self._scene: Final = scene

    @property
    def now_ns(self) -> int:
        """The time of this session, or of the one that this event leads to."""
        scene = self._scene
        if scene.format_1:
            return scene.now_ns
        if scene.keying:
            raise RuntimeError("a key may not read the time; sort by a function of both, key(job, now_ns)")
        return scene.now_ns if scene.in_session else max(scene.now_ns, scene.event_ns)

    @property
    def cluster(self) -> Cluster:
        return self._in_session("cluster").cluster

    def usage(self, project: str, user: str | None = None) -> int:
        """Return the faded usage of a project's subtree, or of one user in it, in slot-seconds."""
        usage = self._in_session("usage").usage
        if usage is None:
            raise RuntimeError("a picker that asks for usage must set reads_usage = True in its class")
        account = usage.accounts.get((usage.charged_project(project, ""), user))
        return 0 if account is None else account.charge(usage.now_s) // WHOLE

    def wake_at(self, at_ns: int) -> None:
        """Ask for a session at a later time, unless one comes sooner. A session forgets all requests."""
        scene = self._in_session("wake_at")
        if at_ns <= scene.now_ns:
            raise ValueError(f"wake_at takes a time after now_ns, which is {scene.now_ns}, not {at_ns}")
        scene.wake_ns = min(scene.wake_ns, at_ns)

    def random_below(self, limit: int) -> int:
        """Draw from the core's generator (SplitMix64), which snapshots keep. Draw only during a session."""
        scene = self._scene
        if scene.keying and not scene.format_1:
            raise RuntimeError("a key may not draw random numbers, since it is kept and may be taken again")
        scene.random_state = value = (scene.random_state + 0x9E3779B97F4A7C15) & _WORD
        value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
        value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _WORD
        return (value ^ (value >> 31)) * limit >> 64

    def _in_session(self, name: str) -> Scene:
        if self._scene.keying:
            raise RuntimeError(f"a key may not use context.{name}, since it is kept and may be taken again")
        if not self._scene.in_session:
            raise RuntimeError(f"context.{name} is there only from begin_session to end_session")
        return self._scene


def view_of(job: Job) -> JobView:
    view = job.picker_data
    assert isinstance(view, JobView)
    return view


@mypyc_attr(allow_interpreted_subclasses=True)
class Picker:
    """Every hook but `next_job` is optional."""

    state_version: ClassVar[int] = 1  # raise it when saved state changes its meaning
    reads_usage: ClassVar[bool] = False  # the core keeps usage only while a picker in use reads it

    def init(self, context: Context) -> None:
        """Called once, first."""

    def fini(self) -> None:
        """Called last: at shutdown, or when a new config has no more use for this picker."""

    def on_config(self, config: Config) -> None:
        """Called after `init` and for each new config, while the picker knows no jobs."""

    def on_queue_update(self, queue: QueueConfig) -> None:
        """Called after `on_config` for each of this picker's queues."""

    def on_job_push(self, job: JobView) -> None:
        """A job is new to the picker. It waits to be offered, unless `job.running`."""

    def on_job_update(self, job: JobView) -> None:
        """The priority of a waiting job changed."""

    def on_job_state_change(self, job: JobView, state: JobState) -> None:
        """Forget a job. If `state` is `PENDING` it was held, changed or requeued, and may be pushed again."""

    def on_job_end(self, job: JobView, state: JobState) -> None:
        """Any job of its queues has ended, even a held one. If the picker knows it, it is then withdrawn."""

    def on_job_rusage(self, job: JobView, rusage: JobRusage) -> None:
        """A worker measured a running job."""

    def begin_session(self) -> None:
        """Start from the first job again."""

    def next_job(self) -> JobView | None:
        """Return the next waiting job, each at most once in a session, or None to end it."""
        raise NotImplementedError("a picker must define next_job")

    def on_dispatch(self, job: JobView) -> None:
        """The job just offered now holds hosts."""

    def on_pend(self, job: JobView, bound_ns: int) -> None:
        """The job just offered cannot start in this session.

        Neither can any job of its class whose `estimate_ns` is `bound_ns` or more; 0 is the whole class.
        A picker that offers those all the same is slower, never wrong.
        """

    def end_session(self) -> None:
        """The session is over, perhaps before `next_job` ran out."""

    def estimate(self, job: JobView) -> int:
        """Return the run time that backfill should plan with. Asked just before a waiting job is pushed."""
        return job.limit_ns

    def host_key(self, request: Request, host: HostSpec, free: dict[str, int]) -> int:
        """Jobs take the hosts with the lowest first. It may depend on nothing but these and the config."""
        return 0

    def save_state(self) -> bytes:
        """Return what cannot be rebuilt from the jobs, for snapshots and restarts."""
        return b""

    def restore_state(self, data: bytes) -> None:
        """Take back what `save_state` returned. Called after `on_config`, before any job is pushed."""

    def on_clock_step(self, step_ns: int) -> None:
        """The cluster's clock was moved since the restored state was saved. Move the times in it likewise."""

    def factors(self, job: JobView) -> dict[str, int]:
        """Return the parts of a waiting job's priority, for `xce why`. It must change no later decision."""
        return {}

    def key_of(self, job: JobView) -> object:
        """Return what put the job just offered in its place, for the debugger's `info order`."""
        return None

    def describe(self) -> str:
        """Return the picker's state in words, for the debugger."""
        return ""
