"""What the controller remembers, in memory and in the store.

The store holds these as MessagePack arrays, so a new field goes last and has a default. A job's request is a
map inside one, whose fields need only a default.
"""

from functools import lru_cache
from typing import Final

from msgspec import Struct, msgpack
from msgspec.structs import replace

from xce.core.model.specs import HostGrant, HostSpec, JobRequest, JobSpec, JobState, RunningJob, blank_spec
from xce.tasks import StepInfo
from xce.wire.requests import Condition
from xce.wire.working import Stop, Task

UNFINISHED = (JobState.PENDING, JobState.RUNNING)
FAILURES = (JobState.FAILED, JobState.TIMEOUT, JobState.LOST)  # the ends that `xce requeue` undoes


class Submission(Struct, array_like=True, gc=False):
    """What belongs to a whole array, or to a job on its own. A single job has its submission's id."""

    id: int
    tasks: int  # 0 for a single job
    user: str
    submit_ns: int
    after: tuple[int, ...]
    after_any: tuple[int, ...]
    throttle: int
    failed: bool = False  # one of an array's tasks has ended badly
    unfinished: int = 0  # counted afresh when loaded
    launch_bytes: int = 1 << 20  # roughly
    begin_is_relative: bool = False
    interactive: bool = False
    after_fail: tuple[int, ...] = ()
    after_each: tuple[int, ...] = ()
    notifies: bool = False
    failures: int = 0  # of its tasks that have ended badly
    once: bool = False  # it is never requeued
    gates: tuple[tuple[Condition, ...], ...] = ()  # those that are still shut

    @property
    def parents(self) -> tuple[int, ...]:
        gated = tuple(condition.job_id for gate in self.gates for condition in gate)
        return self.after + self.after_any + self.after_fail + self.after_each + gated

    @property
    def array_id(self) -> int:
        return self.id if self.tasks else 0

    @property
    def job_ids(self) -> range:
        return range(self.id + 1, self.id + self.tasks + 1) if self.tasks else range(self.id, self.id + 1)


class Description(Struct, array_like=True, gc=False):
    """The part of a submission that only listings need. It is never kept in memory."""

    name: str
    command: str
    cwd: bytes
    output: bytes
    error: bytes = b""
    labels: dict[str, str] = {}


class Run(Struct, array_like=True, gc=False):
    """A job's current or last attempt."""

    start_ns: int
    limit_ns: int
    shares: tuple[HostGrant, ...]
    incarnation: str  # of the host when it was sent there
    stopping: JobState | None = None  # what the job becomes once it has been stopped
    preempted_by: int = 0
    cpu_ns: int = 0
    mem_mib: int = 0  # the most on any one host
    cpu_ns_by_host: dict[str, int] | None = None  # once steps have run on another host than the first
    winding_up: bool = False  # it has ended on its first host, and the others are being cleared
    grace_ns: int = 0  # that its QOS gives it, once it is preempted
    retimed: bool = False  # its limit has changed since it started
    steps: tuple[StepInfo, ...] = ()  # those that stated their needs, in the order of their numbers
    signal: int = 0  # that ended it
    out_of_memory: bool = False

    def left_ns(self, now_ns: int) -> int:
        """Return the time until its limit, or 0 if it has none."""
        return self.limit_ns and max(1, self.start_ns + self.limit_ns - now_ns)

    def note_usage(self, host: str, cpu_ns: int, mem_mib: int) -> None:
        if host != self.host and self.cpu_ns_by_host is None:
            self.cpu_ns_by_host = {self.host: self.cpu_ns}
        if (by_host := self.cpu_ns_by_host) is not None:
            by_host[host] = max(by_host.get(host, 0), cpu_ns)
            cpu_ns = sum(by_host.values())
        self.cpu_ns, self.mem_mib = max(self.cpu_ns, cpu_ns), max(self.mem_mib, mem_mib)

    @property
    def host(self) -> str:
        return self.shares[0].host


class Job(Struct, array_like=True, gc=False):
    id: int
    submission_id: int
    index: int
    request: JobRequest  # as it now stands; see `interned`
    state: JobState = JobState.PENDING
    attempt: int = 0  # dispatches so far, counting one that is running
    run: Run | None = None  # None while pending
    end_ns: int = 0
    exit_code: int = -1
    note: str = ""  # why it is stopping, or ended as it did
    history: tuple[tuple[int, str], ...] = ()
    last_host: str = ""  # where the output of a requeued job is
    false_starts: int = 0  # of its dispatches, those on which its command never began
    avoid: tuple[str, ...] = ()  # hosts that cannot start it
    lost_run: Run | None = None  # the attempt that it is to repeat, whose result may yet come
    cancelled_by: str = ""
    after: tuple[int, ...] = ()  # what this task alone waits for
    offered: str = ""  # its queues, while its request names the one that it started in
    retried: int = 0  # since it was last submitted or requeued by a user
    requeued_itself: int = 0
    released_ns: int = 0  # when it was last released from a hold, or revived

    @property
    def asked(self) -> JobRequest:
        """Its request as it is while it waits."""
        return interned(replace(self.request, queue=self.offered)) if self.offered else self.request

    @property
    def runs(self) -> int:
        """Its attempts as users count them."""
        return self.attempt - self.false_starts

    def full_resreq(self) -> str:
        """Return what the scheduler is to find for it."""
        if not self.avoid:
            return self.request.resreq
        others = " && ".join(f'hname != "{name}"' for name in self.avoid)
        return f"{self.request.resreq} select[{others}]".lstrip()

    def spec(self, submission: Submission) -> JobSpec:
        return replace(
            blank_spec(self.asked),
            id=self.id,
            submit_ns=submission.submit_ns,
            user=submission.user,
            resreq=self.full_resreq(),
            held=self.request.held or bool(submission.gates),
            after=() if self.attempt else submission.after + self.after,
            after_any=() if self.attempt else submission.after_any,
            after_fail=() if self.attempt else submission.after_fail,
            array_id=submission.array_id,
            throttle=submission.throttle,
            attempt=self.attempt if self.run is None else self.attempt - 1,
        )

    def follows(self, other: "Job") -> bool:
        """Say whether it is known to have the other's spec, with the next id."""
        alike = self.request is other.request and self.submission_id == other.submission_id
        fresh = not (self.attempt or other.attempt or self.after or other.after)
        return alike and fresh and self.id == other.id + 1

    def task(self, run: Run) -> Task:
        return Task(self.id, self.attempt, self.index, run.limit_ns, run.shares, self.runs - 1)

    def stop(self, run: Run) -> Stop:
        preempted = run.stopping is JobState.PENDING and run.preempted_by != 0 and not run.winding_up
        return Stop(((self.id, self.attempt),), preempted and self.request.warning_signal != 0, run.grace_ns)

    def running(self, run: Run) -> RunningJob:
        queue = self.request.queue if self.offered else ""
        return RunningJob(
            self.id, self.attempt, run.start_ns, run.limit_ns, run.shares, run.preempted_by, queue
        )


class HostRecord(Struct, array_like=True):
    spec: HostSpec
    closed: bool = False
    closed_because: str = ""
    lost: bool = False
    grace_ns: int = 0  # from SIGTERM to SIGKILL
    fault: str = ""  # if it was closed for failing jobs: the cause in full, for admins
    reopens_ns: int = 0  # when that lapses, if it does


class Notice(Struct, array_like=True):
    """A command to run because a submission has ended."""

    submission_id: int
    job_id: int  # its last to end
    state: JobState
    exit_code: int
    host: str
    queues: str
    last_day: int  # on which it may still run


@lru_cache(maxsize=1024)
def interned(request: JobRequest) -> JobRequest:
    """Return an equal request that was seen lately, so that like jobs keep one between them."""
    return request


decode_job: Final = msgpack.Decoder(Job).decode
decode_submission: Final = msgpack.Decoder(Submission).decode


def unmet(after_fail: tuple[int, ...], parent_id: int) -> str:
    """Return the note of a job whose dependency can never be met."""
    if parent_id in after_fail:
        return f"job {parent_id}, whose failure it was to follow, succeeded"
    return f"job {parent_id}, which it was to run after, did not succeed"
