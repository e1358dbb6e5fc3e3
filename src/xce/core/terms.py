"""What the config says of a job, by its queue, QOS, project and user. Jobs that it treats alike share one."""

from typing import Final

from xce.core.calendar import Calendar, Closure
from xce.core.hosts import Hosts
from xce.core.model.config import (
    MINUTES,
    RESOURCES,
    Backfill,
    Config,
    ProjectTree,
    QosConfig,
    QueueConfig,
    Rules,
)
from xce.core.model.reasons import Cause, Reason, reason
from xce.core.model.specs import BUILT_IN_RESOURCES, NEVER, WHOLE, JobSpec

_TIMED: Final = dict(zip(MINUTES, RESOURCES, strict=True))
_KEPT: Final = 65_536  # combinations that are remembered


class Queue:
    def __init__(self, config: QueueConfig, rank: int, picker: int) -> None:
        self.config: Final = config
        self.name: Final = config.name
        self.rank: Final = rank  # its place in a session; queues that share one order have the same
        self.picker: Final = picker  # which of the pickers in use orders it
        self.number = 0  # its place in the config
        self.hosts: Final = frozenset(config.hosts)
        self.open = not config.run_windows
        self.window_closed: Final = reason(Cause.WINDOW, config.name)


class Rule:
    """One limit of the config, for one member if it is for each user or project."""

    def __init__(self, why: Reason, member: str, name: str, most: int, own: bool, table: str = "max") -> None:
        self.why: Final = why
        self.member: Final = member
        self.timed: Final = name in _TIMED  # it counts the resource times the minutes that are left
        self.resource: Final = _TIMED.get(name, name)
        self.unit: Final = WHOLE if self.resource == "gpus" else 1
        self.most: Final = most * self.unit
        self.own: Final = own  # another job of the same queue and QOS need not be under it
        self.per_job: Final = table == "max_per_job"
        self.per_user: Final = table == "max_per_user"


class Terms:
    def __init__(
        self,
        queue: Queue,
        qos: QosConfig,
        user: str,
        closures: list[Closure],
        rules: list[Rule],
        longest: tuple[int, str],
    ) -> None:
        self.queue: Final = queue
        self.qos: Final = qos
        self.user: Final = user  # only if some hosts are for one user alone
        self.closures: Final = closures
        self.rules: Final = rules  # in the order in which they are named
        self.max_time_ns: Final = longest[0]
        self.most: Final = tuple([_most(rules, name) for name in BUILT_IN_RESOURCES])  # for any one job
        self.max_time_owner: Final = longest[1]
        self.default_time_ns: Final = min(queue.config.default_time_ns or NEVER, longest[0])


class Policy:
    def __init__(self, config: Config, queues: list[Queue], hosts: Hosts, calendar: Calendar) -> None:
        self.queues: Final = {queue.name: queue for queue in queues}
        for number, queue in enumerate(self.queues.values()):
            queue.number = number
        self.qos: Final = {qos.name: qos for qos in config.qos}
        self.by_qos: Final = any(qos.preempts for qos in config.qos)  # else queues preempt, if any do
        self.as_slurm: Final = config.backfill is Backfill.SLURM  # an array is a shape; victims go by size
        self._default_queue: Final = queues[0]
        self._tree: Final = ProjectTree(config)
        self._open_projects: Final = config.open_projects
        self._hosts: Final = hosts
        self._calendar: Final = calendar
        self._known: Final[dict[tuple[str, str, str, str], Terms]] = {}
        self._distinct: Final[dict[object, Terms]] = {}
        self._only: Terms | None = None  # of the default queue, if users and projects make no difference
        rules = config.project_rules or config.reservations or config.qos
        if not rules and not any(rule.own for rule in self.terms(JobSpec(0, 0), "").rules):
            self._only = self.terms(JobSpec(0, 0), "")

    def terms(self, spec: JobSpec, queue_name: str) -> Terms:
        if self._only is not None and not (queue_name or spec.qos or self._hosts.private):
            return self._only
        key = (queue_name, spec.qos, spec.project, spec.user)
        terms = self._known.get(key)
        if terms is None:
            if len(self._known) >= _KEPT:
                self._known.clear()
            terms = self._known[key] = self._work_out(spec, queue_name)
        return terms

    def _work_out(self, spec: JobSpec, queue_name: str) -> Terms:
        default = self._default_queue
        queue = self.queues.get(queue_name or default.name) or Queue(
            QueueConfig(queue_name), default.rank, default.picker
        )
        config, user = queue.config, spec.user
        project = spec.project or config.project_name
        qos_name = spec.qos or self._tree.default_qos(project)
        qos, lineage = self.qos.get(qos_name) or QosConfig(qos_name), self._tree.lineage(project)

        # An invented name gains nothing.
        counted_as = project if lineage or self._open_projects else f"user {user}"
        rules = [
            Rule(reason(Cause.QUEUE_LIMIT, queue.name), "", "slots", config.max_slots, False),
            Rule(
                reason(Cause.USER_LIMIT, queue.name),
                user,
                "slots",
                config.max_slots_per_user,
                True,
                "max_per_user",
            ),
        ]
        rules = [rule for rule in rules if rule.most]
        rules += _rules(config, f"queues.{queue.name}", user, counted_as, False)
        rules += _rules(qos, f"qos.{qos.name}", user, counted_as, False)
        longest = [(config.max_time_ns, f"queue {queue.name}"), (qos.max_time_ns, f"QOS {qos.name}")]
        for above in lineage:
            rules += _rules(above, f"projects.{above.name}", user, project, True)
            longest.append((above.max_time_ns, f"project {above.name}"))
        projects = {above.name for above in lineage}
        closures = [
            closure
            for closure in self._calendar.closures
            if user not in closure.config.users and projects.isdisjoint(closure.config.projects)
        ]
        tightest = min([each for each in longest if each[0]], default=(NEVER, ""))
        terms = Terms(queue, qos, user if self._hosts.private else "", closures, rules, tightest)
        scopes = tuple([(rule.why, rule.member) for rule in rules])
        return self._distinct.setdefault(
            (queue.name, qos.name, terms.user, tuple(closures), scopes, tightest), terms
        )


def _most(rules: list[Rule], resource: str) -> int:
    return min(
        [rule.most // rule.unit for rule in rules if rule.resource == resource and not rule.timed],
        default=NEVER,
    )


def _rules(rules: Rules, path: str, user: str, project: str, own: bool) -> list[Rule]:
    tables = [
        ("max", rules.max, "", own),
        ("max_per_project", rules.max_per_project, project, True),
        ("max_per_user", rules.max_per_user, user, True),
        ("max_per_job", rules.max_per_job, "", own),
    ]
    return [
        Rule(reason(Cause.LIMIT, f"{path}.{key}.{name}"), member, name, most, apart, key)
        for key, table, member, apart in tables
        for name, most in table.items()
        if name != "submitted"
    ]
