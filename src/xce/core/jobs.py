"""Jobs, their classes, shapes and queues, as the core holds them.

    GATED ◄──► READY ──────────────► RUNNING ──► GONE     (any phase may end, and a job that
                 └────► CLAIMING ──────┘                   holds hosts may be READY again)

A GATED job waits for something other than resources, and its picker does not know it. A CLAIMING job
has preempted others and holds what they are about to free. A READY job that names several queues has a twin
for each further one, which its picker takes for another job. The one that starts is the job from then on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from xce.core.demand import Demand
from xce.core.model.reasons import Reason
from xce.core.model.specs import BUILT_IN_RESOURCES, NEVER, HostGrant, JobSpec
from xce.core.spans import Span
from xce.core.terms import Queue as Queue
from xce.core.terms import Rule, Terms

GATED: Final = 0
READY: Final = 1
CLAIMING: Final = 2
RUNNING: Final = 3
GONE: Final = 4

ANY_LIMIT: Final = NEVER + 1  # a bound that every job's limit is under
TWIN: Final = 1 << 54  # is added to the id for each further queue


class Scope:
    """What the jobs under one limit hold together."""

    def __init__(self, rule: Rule) -> None:
        self.rule: Final = rule
        self.used = 0
        self.holders: Final[dict[Allocation, int]] = {}  # if it is timed: what each holds
        self.waiting: Final[dict[JobClass, None]] = {}  # the classes with READY jobs whose own limit it is
        self.largest = 0  # no job of those asks for more


class Limit:
    """Each job adds `amount` to its scope, or if that `varies`, at least so much."""

    def __init__(self, scope: Scope, rule: Rule, amount: int, varies: bool) -> None:
        self.scope: Final = scope
        self.rule: Final = rule
        self.amount: Final = amount
        self.varies: Final = varies
        self.late: Final = varies or rule.timed  # each job must be judged for itself
        self._room: Final = rule.most - amount if amount and not rule.timed else NEVER

    def reached(self) -> bool:
        return self.scope.used > self._room


class Progress:
    """Where the core is. A failure stands for a session, and its reason for a turn, which a start ends."""

    def __init__(self) -> None:
        self.session = 0  # 0 between sessions
        self.turn = 0
        self.ready = 0  # how many jobs are, with their twins
        self.counting = False  # jobs that limits stop use up a backfill pass, so each must be tried
        self.tried = 0  # jobs, over all sessions: a count of work


class Shape:
    """Jobs that placement cannot tell apart, but for their time limits.

    Limits may divide it into many classes. Each is told its reason by a `Pend`, and then needs no try
    while the shape fails as before.
    """

    def __init__(
        self, terms: Terms, by_qos: bool, demand: Demand, invalid_reason: Reason | None, progress: Progress
    ) -> None:
        self.queue: Final = terms.queue
        self.qos: Final = terms.qos
        self.min_run_ns: Final = terms.qos.min_run_ns
        self.usage_factor: Final = terms.qos.usage_factor
        billing = terms.queue.config.billing
        self.billing: Final = [billing.get(name, 0) for name in BUILT_IN_RESOURCES] if billing else None
        self.label: Final = terms.qos.name if by_qos else terms.queue.name  # by which others preempt it
        self.preempts: Final = terms.qos.preempts if by_qos else terms.queue.config.preempts
        self.demand: Final = demand
        self.invalid_reason: Final = invalid_reason  # what keeps it from running on any cluster
        self.progress: Final = progress
        self.limits: list[Limit] = []  # those that all of its classes are under

        # What follows only saves work, and is not in snapshots.
        self.judged_version = -1  # the `Hosts.version` for which the next one holds
        self.impossible: Reason | None = None
        self.barred: Reason | None = None  # what last stopped all of its classes, room or not
        self.crowded: Reason | None = None  # why it last found no room
        self.news = 0  # counts changes to those two
        self.classes = 0  # that have own limits and READY jobs
        self.untold = 0  # how many of those may have a reason that they have not been told
        self.tried_turn = -1  # for which the next two hold
        self.stopped: Reason | None = None  # what stops all of its classes
        self.room = 0  # whether it fits, as the hosts are and without victims
        self.failed_turn = -1
        self.bound_ns = 0  # in that turn, jobs with this time limit or more would fail

    def fail(self, barred: Reason | None, crowded: Reason | None, bound_ns: int) -> None:
        """Note a try. With neither reason, only the class's own limit stopped it."""
        if barred is not self.barred or (crowded is not None and crowded is not self.crowded):
            self.barred, self.crowded = barred, self.crowded if crowded is None else crowded
            self.news += 1
            self.untold = self.classes
        if barred is not None or crowded is not None:
            self.bound_ns = bound_ns
        elif self.failed_turn != self.progress.turn:
            self.bound_ns = ANY_LIMIT
        self.failed_turn = self.progress.turn

    def settled(self) -> bool:
        """Say whether trying any of its classes would change nothing, until another job starts."""
        progress = self.progress
        return (
            self.failed_turn == progress.turn and self.bound_ns == self.untold == 0 and not progress.counting
        )


class JobClass:
    """The jobs of one shape that are under the same limits."""

    def __init__(self, number: int, shape: Shape, terms: Terms, limits: list[Limit]) -> None:
        self.id: Final = number
        self.shape: Final = shape
        self.queue: Final = shape.queue
        self.default_time_ns: Final = terms.default_time_ns
        self.limits: Final = limits  # in the order in which they are named
        self.own_limits: Final = [limit for limit in limits if limit.rule.own or limit.late]
        self.late_limits: Final = [limit for limit in limits if limit.late]
        self.divides: Final = bool(self.own_limits)  # those set it apart from other classes of its shape
        self.plain: Final = not (limits or shape.demand.shared_needs or shape.queue.config.run_windows)
        self.one_user: Final = any(rule.per_user for rule in terms.rules)
        self.ready = 0  # how many of its jobs are READY
        self.reported: Reason | None = None  # its last `Pend`, while it has READY jobs

        # What follows only saves work, and is not in snapshots.
        self.limited: Reason | None = None  # the first of its own limits that is reached
        self.told = -1  # the `Shape.news` as of which `reported` is right
        self.failed_session = -1  # the last session in which one of its jobs failed ...
        self.bound_ns = 0  # ... and the time limit from which on the others would fail too

    def known_bound_ns(self) -> int:
        """Return the time limit from which on a try of its jobs would change nothing."""
        shape = self.shape
        if self.failed_session == shape.progress.session:
            return self.bound_ns
        if self.told != shape.news or shape.failed_turn != shape.progress.turn or shape.progress.counting:
            return ANY_LIMIT
        return shape.bound_ns if self.limited is None else 0

    def fail(self, bound_ns: int) -> None:
        self.failed_session = self.shape.progress.session
        self.bound_ns = bound_ns

    def set_told(self, told: bool) -> None:
        if told != (self.told == self.shape.news):
            self.told = self.shape.news if told else -1
            self.shape.untold += -1 if told else 1


class Job:
    """`limit_ns` has the queue's default applied. `picker_data` is the view that its picker has of it."""

    def __init__(self, spec: JobSpec, job_id: int, job_class: JobClass, in_several: bool) -> None:
        self.spec = spec  # an array's tasks may share one, so its id is not to be read
        self.job_id: Final = job_id
        self.id = self.job_id  # but a twin has its own
        self.submit_ns: Final = spec.submit_ns
        self.begin_ns = spec.begin_ns
        self.array_id: Final = spec.array_id
        self.slots: Final = job_class.shape.demand.slots
        self.priority = spec.priority
        self.in_several = in_several
        self.limit_ns = spec.limit_ns or job_class.default_time_ns
        self.plan_ns = self.limit_ns  # what backfill plans with
        self.eligible_ns = max(self.submit_ns, self.begin_ns)  # or when a hold, parent or attempt last ended
        self.picker_data: object = None
        self.job_class = job_class
        self.phase = GATED
        self.parents: dict[int, bool | None] | None = None  # that it waits for; whether each must succeed
        self.twins: list[Job] | None = None  # with itself, in the order of its queues
        self.offered_session = -1
        self.allocation: Allocation | None = None

    @property
    def project(self) -> str:
        return self.spec.project or self.job_class.queue.config.project_name

    def own_spec(self) -> JobSpec:
        return self.spec if self.spec.id == self.job_id else replace(self.spec, id=self.job_id)


class Allocation:
    """What a CLAIMING or RUNNING job holds, and until when."""

    def __init__(self, job: Job, span: Span, grants: Sequence[HostGrant], attempt: int, gpus: bool) -> None:
        self.job: Final = job
        self.span = span
        self.grants: Final = grants
        self.attempt: Final = attempt
        self.has_gpus = gpus  # that may be among the busy ones of its hosts
        self.turn: Final = job.job_class.shape.progress.turn  # in which it began
        self.charge = 0
        self.safe_until_ns = 0  # while it has not had the least run time of its QOS
        self.preempted_by = 0
        self.next_spec: JobSpec | None = None  # changes that take effect if it is pending again

    def named_queue(self) -> str:
        """Return its queue, if it waited in several."""
        return self.job.job_class.queue.name if self.job.in_several else ""

    def host_names(self) -> set[str]:
        """Return the names of its hosts, and "" if it holds a shared resource."""
        names = {grant.host for grant in self.grants}
        return names | {""} if self.span.placement.demand.shared_needs else names
