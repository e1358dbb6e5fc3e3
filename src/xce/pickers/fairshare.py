"""`builtin_fairshare`: down the tree, the project or user that has used least for its shares goes first.

A running job counts for a minute more than it has run, so that equal users take turns within one session.
Queue priority comes before all this, and one user's jobs keep first-come order.

A session costs the users under those top projects that hold slots. The others rest: their order stands until
usage next fades, so they wait in one index, and a session wakes only those that have a job worth trying.
"""

from __future__ import annotations

from typing import ClassVar, Final, cast

from xce.core.model.config import Config
from xce.core.model.specs import WHOLE, JobState
from xce.core.picker import Context, JobView, Picker
from xce.core.projects import Account, Usage
from xce.pickers.index import Entry, JobIndex, Ordered, Shapes, add_in_order, failed_bound_ns, position

ADVANCE_S: Final = 60
FEW_QUEUES: Final = 64  # that cost less awake than they would to rest and wake


def _load(account: Account, now_s: int) -> int:
    return ((account.charge(now_s) + account.rate * ADVANCE_S) << 10) // (WHOLE * max(account.shares, 1))


class ProjectQueue:
    """The user queues of one project and one rank of queues."""

    def __init__(self, rank: int, account: Account) -> None:
        self.rank: Final = rank
        self.between: Final[list[Account]] = []  # from below the top project down to this one
        while account.parent is not None:
            self.between.insert(0, account)
            account = account.parent
        self.top: Final = account
        self.load = 0  # of the top project; these belong to the session
        self.loads: list[int] = []  # of those between
        self.head: UserQueue | None = None
        self.others: Final[list[UserQueue]] = []  # the last in order first

    def weigh(self, now_s: int) -> bool:
        """Take the loads as they are now, and say whether they have changed."""
        load, loads = self.load, self.loads
        self.load = _load(self.top, now_s)
        if self.between:
            self.loads = [_load(account, now_s) for account in self.between]
        return load != self.load or (loads is not self.loads and loads != self.loads)


class UserQueue(Ordered):
    """One user's waiting jobs in a project queue."""

    def __init__(self, project: ProjectQueue, account: Account) -> None:
        self.project: Final = project
        self.account: Final = account
        self.index: Final = JobIndex()
        self.load = 0
        self.first: Entry | None = None  # when the session began, to break ties
        self.awake = False
        self.unused = False  # when it began to rest, neither it nor its top project had any usage to fade
        self.entries: Final[list[Entry]] = []  # while it rests: one for each of its classes

    def turn(self) -> tuple[int, list[int], int, int, int]:
        first, project = cast(Entry, self.first), self.project
        loads = [project.load, *project.loads, self.load]
        return project.rank, loads, -first.priority, first.since_ns, first.id

    def before(self, other: UserQueue) -> bool:
        """Compare their turns, mostly without making them."""
        if self.project.rank != other.project.rank:
            return self.project.rank < other.project.rank
        if self.project.load != other.project.load:
            return self.project.load < other.project.load
        if self.project is not other.project and (self.project.between or other.project.between):
            return self.turn() < other.turn()
        if self.load != other.load:
            return self.load < other.load
        return cast(Entry, self.first).before(cast(Entry, other.first))


class Turns:
    """The queues that have jobs left in a session. Only the head of each project is among the `heads`.

    Loads only rise during a session, so they are put right when a queue comes to the front.
    """

    def __init__(self) -> None:
        self.heads: Final[list[UserQueue]] = []  # the last in order first

    def clear(self) -> None:
        while self.heads:
            project = self.heads.pop().project
            project.head = None
            if project.others:
                project.others.clear()

    def add(self, queue: UserQueue, now_s: int) -> None:
        project, head = queue.project, queue.project.head
        queue.load = _load(queue.account, now_s)
        if head is None:
            project.weigh(now_s)
        elif queue.before(head):
            project.others.append(self.heads.pop(position(self.heads, head)))
        else:
            add_in_order(project.others, queue)
            return
        self._lead(queue)

    def first(self, now_s: int) -> UserQueue | None:
        while self.heads:
            queue = self.heads[-1]
            project, load = queue.project, _load(queue.account, now_s)
            if not project.weigh(now_s) and load == queue.load:
                return queue
            queue.load = load
            add_in_order(project.others, queue)
            self.drop_first()
        return None

    def drop_first(self) -> None:
        project = self.heads.pop().project
        project.head = None
        if project.others:
            self._lead(project.others.pop())

    def _lead(self, queue: UserQueue) -> None:
        queue.project.head = queue
        add_in_order(self.heads, queue)


class FairShare(Picker):
    """It keeps its queues in the `picker_data` of their accounts, by rank."""

    reads_usage: ClassVar[bool] = True

    def __init__(self, first_usage: dict[str, dict[str, int]]) -> None:
        self._first_usage: Final = first_usage
        self._usage = Usage()
        self._steps = 0  # of the usage, when the resting queues were weighed
        self._awake: list[UserQueue] = []
        self._resting = JobIndex()
        self._resting_under: Final[dict[Account, dict[UserQueue, None]]] = {}  # by top project
        self._shapes: Final = Shapes()
        self._in_session = False
        self._turns: Final = Turns()
        self._current: UserQueue | None = None

    def init(self, context: Context) -> None:
        self._usage = cast(Usage, context._scene.usage)

    def on_config(self, config: Config) -> None:
        self._usage.start_from(self._first_usage)

    def on_job_push(self, job: JobView) -> None:
        if not job.running:
            job.picker_data = self._queue_of(job).index.insert(job, 0, job.estimate_ns, job.submit_ns)
            self._shapes.count(job, 1)

    def on_job_update(self, job: JobView) -> None:
        self.on_job_state_change(job, JobState.PENDING)
        self.on_job_push(job)

    def on_job_state_change(self, job: JobView, state: JobState) -> None:
        if not job.running:
            self._queue_of(job).index.delete(cast(Entry, job.picker_data))
            job.picker_data = None
            self._shapes.count(job, -1)

    def begin_session(self) -> None:
        if not self._shapes.waiting:
            return
        self._wake_changed()
        awake, self._awake = self._awake, []
        for queue in awake:
            queue.index.rewind()
            queue.first, top = queue.index.peek(), queue.project.top
            if queue.first is None:
                queue.awake = False
            elif len(awake) <= FEW_QUEUES or top.rate or top.charged_rate:
                self._awake.append(queue)
                self._turns.add(queue, self._usage.now_s)
            else:
                self._rest(queue)
        self._resting.rewind()
        self._shapes.rewind()
        self._in_session = True

    def next_job(self) -> JobView | None:
        while (queue := self._current or self._next_queue()) is not None:
            self._current = queue
            entry = queue.index.pop()
            if entry is None:
                self._turns.drop_first()
                self._current = None
            elif entry.limit_ns < (bound_ns := entry.queue.job_class.known_bound_ns()):
                return entry.job
            else:
                entry.queue.job_class.fail(bound_ns)
                queue.index.follow(entry, bound_ns)
        return None

    def on_dispatch(self, job: JobView) -> None:
        queue, self._current = cast(UserQueue, self._current), None
        queue.index.dispatch(cast(Entry, job.picker_data))
        job.picker_data = None
        self._shapes.dispatch(job)

    def on_pend(self, job: JobView, bound_ns: int) -> None:
        cast(UserQueue, self._current).index.follow(cast(Entry, job.picker_data), bound_ns)
        self._shapes.pend(job, bound_ns)

    def end_session(self) -> None:
        if self._in_session:
            self._in_session, self._current = False, None
            self._turns.clear()

    def restore_state(self, data: bytes) -> None:
        if data:  # in format 1, usage was this picker's own
            self._usage.restore(data)

    def key_of(self, job: JobView) -> object:
        """Return the usage for each share, in slot-seconds, from the top project down to the user."""
        return tuple([load >> 10 for load in cast(UserQueue, self._current).turn()[1]])

    def describe(self) -> str:
        return self._usage.describe()

    def _next_queue(self) -> UserQueue | None:
        """Return the first queue that is awake, after waking any before it that has a job worth trying."""
        if not self._in_session or self._shapes.exhausted():
            return None
        self._wake_changed()
        first = self._turns.first(self._usage.now_s)
        while (entry := self._resting.peek()) is not None:
            if first is not None and first.turn() < entry.key:
                break
            self._resting.pop()
            bound_ns = failed_bound_ns(entry.queue.job_class)
            self._resting.follow(entry, bound_ns)
            if entry.limit_ns < bound_ns:
                self._queue_of(entry.job)
                first = self._turns.first(self._usage.now_s)
        return first

    def _queue_of(self, job: JobView) -> UserQueue:
        """Return a job's queue, awake."""
        account, rank = cast(Account, job._account), job.queue_rank
        found = _by_rank(account).get(rank)
        if found is None:
            parent = cast(Account, account.parent)
            project = _by_rank(parent).setdefault(rank, ProjectQueue(rank, parent))
            found = _by_rank(account)[rank] = UserQueue(cast(ProjectQueue, project), account)
        queue = cast(UserQueue, found)
        if not queue.awake:
            self._wake(queue)
        return queue

    def _rest(self, queue: UserQueue) -> None:
        queue.awake = False
        self._resting_under.setdefault(queue.project.top, {})[queue] = None
        queue.load = _load(queue.account, self._usage.now_s)
        queue.project.weigh(self._usage.now_s)
        turn, queue.unused = queue.turn(), not (queue.project.top.usage or queue.account.usage)
        for jobs in queue.index.queues.values():
            if jobs.listed is not None and jobs.root is not None:
                queue.entries.append(self._resting.insert(jobs.listed.job, turn, jobs.root.shortest_ns, 0))

    def _wake(self, queue: UserQueue) -> None:
        queue.awake = True
        self._awake.append(queue)
        if queue.entries:
            resting = self._resting_under[queue.project.top]
            del resting[queue]
            if not resting:
                del self._resting_under[queue.project.top]
            while queue.entries:
                self._resting.delete(queue.entries.pop())
            if self._in_session:
                self._turns.add(queue, self._usage.now_s)

    def _wake_changed(self) -> None:
        """Wake the queues whose loads may have changed, by fading or by a job of any picker."""
        usage = self._usage
        if self._resting_under:
            for top in list(self._resting_under) if self._steps != usage.steps else usage.begun:
                for queue in list(self._resting_under.get(top, ())):
                    if top.usage or top.rate or top.charged_rate or not queue.unused:
                        self._wake(queue)
        self._steps = usage.steps
        if usage.begun:
            usage.begun.clear()


def _by_rank(account: Account) -> dict[int, object]:
    if account.picker_data is None:
        account.picker_data = {}
    return cast(dict[int, object], account.picker_data)
