"""`builtin_multifactor`: the highest sum of weighted factors goes first, as in Slurm's plugin of that name.

Before the sum come the QOS that preempt, then queue priority. Age and fair share are taken once a period.
Jobs that differ in nothing but age form a line, whose order never changes, so a period costs the lines that
wait and not their jobs.
"""

from __future__ import annotations

from graphlib import TopologicalSorter
from typing import ClassVar, Final, cast

from xce.core.jobs import JobClass
from xce.core.model.config import RESOURCES, Config
from xce.core.model.specs import WHOLE, JobState
from xce.core.picker import Context, JobView
from xce.core.projects import Account, Usage
from xce.core.standings import ONE, Classic, FairTree
from xce.pickers.index import ClassQueue, Entry, JobIndex
from xce.pickers.timed import BoundedPicker
from xce.pickers.weights import Weights

LineKey = tuple[JobClass, Account, int]  # with the job's own priority
_UNLISTED: Final[list[Entry]] = []


class Line(ClassQueue):
    """Its jobs, the oldest first. It is `listed` among the bounds under the key of that one."""

    def __init__(self, key: LineKey) -> None:
        super().__init__(key[0], 0, _UNLISTED)
        self.line_key: Final = key
        self.account: Final = key[1]
        self.points = 0  # for all but age


class Multifactor(BoundedPicker):
    reads_usage: ClassVar[bool] = True

    def __init__(self, weights: Weights) -> None:
        super().__init__(JobIndex(self._rank_of))
        self._weights: Final = weights
        self._age: Final = weights.age
        self._fairshare: Final = weights.fairshare
        self._max_age_ms: Final = max(weights.max_age // 1_000_000, 1)
        self._period_ns: Final = max(weights.period, 1)
        self._usage = Usage()
        self._standings = FairTree(self._usage)
        self._config = Config()
        self._tiers: dict[str, int] = {}  # by QOS: the longest chain of others that it preempts
        self._as_of_ns = -1  # when this period began
        self._lines: Final[dict[LineKey, Line]] = {}
        self._waiting: Final[dict[Account, int]] = {}  # how many jobs of each
        self._alone = False  # only one account waits, so the lines are listed without its standing
        self._stale: Final[list[Line]] = []
        self._listings = 0  # how often all lines were listed anew
        self._usage_version = -1  # as the lines were listed
        self._hosts_version = -1  # for which the next two hold
        self._totals: Final[dict[str, dict[str, int]]] = {}  # by queue
        self._fixed: Final[dict[JobClass, int]] = {}  # the sum of `_fixed_factors`

    def init(self, context: Context) -> None:
        super().init(context)
        self._usage = usage = cast(Usage, self._scene.usage)
        classic = self._weights.algorithm == "classic"
        self._standings = Classic(usage, self._weights.dampening) if classic else FairTree(usage)

    def on_config(self, config: Config) -> None:
        self._config, self._hosts_version, self._tiers = config, -1, {}
        preempts = {qos.name: qos.preempts for qos in config.qos}
        for name in TopologicalSorter(preempts).static_order():
            self._tiers[name] = max([self._tiers[other] + 1 for other in preempts[name]], default=0)
        self._usage.start_from(self._weights.usage)

    def on_job_push(self, job: JobView) -> None:
        if job.running:
            return
        key = (job._job.job_class, cast(Account, job._account), job.priority)
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = Line(key)
        job.picker_data = entry = Entry(job, 0, job.estimate_ns, line, job.eligible_ns)
        line.add(entry)
        self._spoil(line)
        self._shapes.count(job, 1)
        self._waiting[line.account] = self._waiting.get(line.account, 0) + 1

    def on_job_end(self, job: JobView, state: JobState) -> None:
        if job.started and not self._weights.charge_last_period:
            period_ns = max(self._scene.now_ns, self._scene.event_ns) // self._period_ns * self._period_ns
            self._usage.charge_until(cast(Account, job._account), job._charge, max(period_ns, job.start_ns))

    def begin_session(self) -> None:
        as_of_ns = self._scene.now_ns // self._period_ns * self._period_ns
        new_period = as_of_ns != self._as_of_ns
        if new_period:
            self._as_of_ns = as_of_ns
            self._usage.settle()
        alone = len(self._waiting) < 2
        if (
            self._follow_hosts()
            or new_period
            or self._usage_version != self._usage.version
            or alone != self._alone
        ):
            self._usage_version, self._alone = self._usage.version, alone
            self._listings += 1
            for line in self._lines.values():
                self._spoil(line)
        while self._stale:
            self._list(self._stale.pop())
        super().begin_session()

    def factors(self, job: JobView) -> dict[str, int]:
        if self._follow_hosts():
            self._usage_version = -1
        factors = {"age": self._age_points(job), "fairshare": self._share_points(cast(Account, job._account))}
        factors |= self._fixed_factors(job)
        weighed = {name: points for name, points in factors.items() if getattr(self._weights, name)}
        return weighed | ({"priority": job.priority} if job.priority else {})

    def key_of(self, job: JobView) -> object:
        return sum(self.factors(job).values())

    def save_state(self) -> bytes:
        return str(self._as_of_ns).encode()

    def restore_state(self, data: bytes) -> None:
        self._as_of_ns = int(data)

    def describe(self) -> str:
        return self._usage.describe()

    def _list(self, line: Line) -> None:
        line.stale = False
        first, listed = line.first(), line.listed
        if first is not None:
            job, shortest_ns = first.job, cast(Entry, line.root).shortest_ns
            line.points = self._fixed_points(job) + first.priority
            if not self._alone:
                line.points += self._share_points(line.account)
            key = -line.points - self._age_points(job)
            if (
                listed is not None
                and listed.job is job
                and listed.key == key
                and listed.limit_ns == shortest_ns
            ):
                return
            if listed is not None:
                self._bounds.delete(listed)
            line.listed = self._bounds.insert(job, key, shortest_ns, first.since_ns)
        else:
            if listed is not None:
                self._bounds.delete(listed)
            del self._lines[line.line_key]

    def _open(self, entry: Entry, bound_ns: int) -> bool:
        if entry.job.estimate_ns < bound_ns:
            return True
        self._go_on(entry.job, bound_ns)
        return False

    def _go_on(self, job: JobView, bound_ns: int) -> None:
        entry = cast(Entry, job.picker_data)
        line = cast(Line, entry.queue)
        after = line.first_after(entry, bound_ns)
        if after is not None:
            exact, queue = after.twin, cast(Entry, line.listed).queue
            if exact is None or exact.queue is not queue or after.twin_version != self._listings:
                key = -line.points - self._age_points(after.job)
                exact = after.twin = Entry(after.job, key, after.limit_ns, queue, after.since_ns)
                after.twin_version = self._listings
            self._make_ready(exact)

    def _forget(self, job: JobView) -> None:
        entry = cast(Entry, job.picker_data)
        job.picker_data = None
        line = cast(Line, entry.queue)
        line.remove(entry)
        self._spoil(line)
        if count := self._waiting[line.account] - 1:
            self._waiting[line.account] = count
        else:
            del self._waiting[line.account]

    def _spoil(self, line: Line) -> None:
        if not line.stale:
            line.stale = True
            self._stale.append(line)

    def _rank_of(self, job: JobView) -> int:
        return job.queue_rank - (self._tiers.get(job.qos, 0) << 32 if self._tiers else 0)

    def _follow_hosts(self) -> bool:
        """Forget what followed from the hosts, and say so, if they have changed."""
        version = self._scene.cluster._version()
        if version == self._hosts_version:
            return False
        self._hosts_version = version
        self._totals.clear()
        self._fixed.clear()
        return True

    def _age_points(self, job: JobView) -> int:
        age_ms = max(self._as_of_ns - job.eligible_ns, 0) // 1_000_000
        return self._age * min(age_ms, self._max_age_ms) // self._max_age_ms

    def _share_points(self, account: Account) -> int:
        return self._fairshare and self._fairshare * self._standings.factor(account) // ONE

    def _fixed_points(self, job: JobView) -> int:
        points = self._fixed.get(job._job.job_class)
        if points is None:
            if len(self._fixed) > 4096 + 2 * len(self._lines):  # classes come and go
                self._fixed.clear()
            points = self._fixed[job._job.job_class] = sum(self._fixed_factors(job).values())
        return points

    def _fixed_factors(self, job: JobView) -> dict[str, int]:
        """Return the factors that are the same for all jobs of one class."""
        weights, config, asks = self._weights, self._config, job.asks
        qos = {each.name: each.priority for each in config.qos}
        queues = {each.name: each.priority_factor for each in config.queues}
        cluster, own = self._total(""), self._total(job.queue if job.queue in queues else "")
        slots, hosts = max(cluster["slots"], 1), max(cluster["hosts"], 1)
        size = min(asks["slots"], slots) * hosts + min(asks["hosts"], hosts) * slots
        factors = {
            "qos": _part(weights.qos, qos.get(job.qos, 0), max(qos.values(), default=0)),
            "queue": _part(weights.queue, queues.get(job.queue, 0), max(queues.values())),
            "size": _part(
                weights.size, 2 * slots * hosts - size if weights.favor_small else size, 2 * slots * hosts
            ),
        }
        for name in RESOURCES:
            factors[name] = _part(
                getattr(weights, name), asks[name], own[name] * (WHOLE if name == "gpus" else 1)
            )
        return factors

    def _total(self, queue: str) -> dict[str, int]:
        if queue not in self._totals:
            self._totals[queue] = self._scene.cluster.total(queue)
        return self._totals[queue]


def _part(weight: int, amount: int, whole: int) -> int:
    return weight * max(min(amount, whole), 0) // whole if whole > 0 else 0
