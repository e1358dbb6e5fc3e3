"""Sorts jobs into shapes and classes, and judges whether a shape could ever run."""

from typing import Final

from xce.core.demand import Demand, HostFilter
from xce.core.hosts import Hosts
from xce.core.jobs import JobClass, Limit, Progress, Shape
from xce.core.limits import Limits, limit_reason
from xce.core.model.reasons import Cause, Reason, reason
from xce.core.model.specs import NEVER, JobSpec
from xce.core.picker_set import PickerSet
from xce.core.resreq import Resreq, Spread, parse_resreq
from xce.core.terms import Policy, Terms
from xce.errors import InputError
from xce.text.obstacles import obstacle_in_words

_KEPT: Final = 16_384  # classes with no waiting job are dropped once there are this many more than needed


class Classes:
    """The classes under one config. A class is kept for a while after its last job, to be used again."""

    def __init__(self, policy: Policy, hosts: Hosts, pickers: PickerSet) -> None:
        self.policy: Final = policy
        self._pickers: Final = pickers
        self.queues: Final = policy.queues
        self.hosts: Final = hosts
        self.limits: Final = Limits()
        self.progress: Final = Progress()
        self.by_key: dict[tuple[Terms, int, str, int, int, bool], JobClass] = {}
        self._divided: dict[object, Shape] = {}  # the shapes that limits divide into classes
        self._demands: Final[dict[object, tuple[Demand, Reason | None]]] = {}
        self._filters: Final[dict[tuple[str, str, str], HostFilter]] = {}
        self._created = 0
        self._sweep_at = _KEPT

    def of(self, spec: JobSpec, queue: str) -> JobClass:
        terms = self.policy.terms(spec, queue)
        too_long = terms.max_time_ns != NEVER and spec.limit_ns > terms.max_time_ns
        throttle = spec.throttle
        array_id = spec.array_id if throttle or self.policy.as_slurm else 0
        key = (terms, spec.slots, spec.resreq, array_id, throttle, too_long)
        job_class = self.by_key.get(key)
        if job_class is None:
            job_class = self.by_key[key] = self._create(spec, terms, too_long)
        return job_class

    def sweep(self) -> None:
        """Forget idle classes if there are many. Only READY jobs rely on being in the same class object."""
        if len(self.by_key) + len(self.limits.scopes) >= self._sweep_at:
            self.by_key = {key: job_class for key, job_class in self.by_key.items() if job_class.ready}
            self._divided = {key: shape for key, shape in self._divided.items() if shape.classes}
            self._filters.clear()
            self._demands.clear()
            self.limits.sweep()
            self._sweep_at = 2 * (len(self.by_key) + len(self.limits.scopes)) + _KEPT

    def impossible(self, shape: Shape) -> Reason | None:
        """Return why the shape could not start even if nothing ran, if that is so."""
        if shape.judged_version != self.hosts.version:
            shape.judged_version = self.hosts.version
            shape.impossible = self._judge(shape)
        return shape.impossible

    def barred(self, shape: Shape, limits: list[Limit]) -> Reason | None:
        """Return what keeps a shape under these limits from starting, however free the hosts are."""
        impossible = self.impossible(shape)
        if impossible is not None:
            return impossible
        return limit_reason(limits) if shape.queue.open else shape.queue.window_closed

    def _create(self, spec: JobSpec, terms: Terms, too_long: bool) -> JobClass:
        names = (terms.queue.name, terms.qos.name, terms.user)
        key = (names, terms.most, *terms.closures, spec.slots, spec.resreq)
        known = self._demands.get(key)
        demand, invalid_reason = self._demands[key] = known or self._demand(spec, terms)
        limits = self.limits.of(spec, terms, demand)
        invalid_reason = invalid_reason or self._invalid(spec, terms, demand.resreq, limits, too_long)
        shared = [limit for limit in limits if not (limit.rule.own or limit.late)]
        shape_key = (key, invalid_reason, spec.array_id if self.policy.as_slurm else 0)
        shape = self._divided.get(shape_key) if len(shared) < len(limits) else None
        if shape is None:
            shape = Shape(terms, self.policy.by_qos, demand, invalid_reason, self.progress)
            shape.limits = shared
            if len(shared) < len(limits):
                self._divided[shape_key] = shape
        self._created += 1
        return JobClass(self._created, shape, terms, limits)

    def _demand(self, spec: JobSpec, terms: Terms) -> tuple[Demand, Reason | None]:
        """Return what a job demands, and what is wrong with its requirement, if anything."""
        queue, mistake = terms.queue, None
        try:
            resreq = parse_resreq(spec.resreq)
            resreq = resreq.or_else(parse_resreq(queue.config.resreq)) if queue.config.resreq else resreq
        except InputError as error:
            resreq, mistake = Resreq(), never("requirement", str(error).splitlines()[0])
        host_filter = None
        if queue.hosts or resreq.select is not None or self.hosts.private:
            filter_key = (queue.name, terms.user, resreq.select_text)
            host_filter = self._filters.setdefault(filter_key, HostFilter(queue.hosts, terms.user, resreq))
        advice = self._pickers.host_key(queue, terms.qos.name, spec.slots, spec.resreq)
        demand = Demand(max(spec.slots, 1), resreq, host_filter, terms.closures, self.hosts, advice)
        demand.most = terms.most
        return demand, mistake

    def _invalid(
        self, spec: JobSpec, terms: Terms, resreq: Resreq, limits: list[Limit], too_long: bool
    ) -> Reason | None:
        if terms.queue.name not in self.policy.queues:
            return never("no_queue", terms.queue.name)
        if terms.qos.name and terms.qos.name not in self.policy.qos:
            return never("no_qos", terms.qos.name)
        if too_long:
            return never("too_long", terms.max_time_owner, {"limit_ns": terms.max_time_ns})
        for rule in [limit.rule for limit in limits if limit.amount > limit.rule.most]:
            if rule.why.cause is Cause.LIMIT:
                return never("limit", rule.why.subject)
            return never(
                "user_slots" if rule.per_user else "queue_slots", terms.queue.name, {"slots": rule.most}
            )
        if spec.slots < 1:
            return never("no_slot")
        if resreq.span is Spread.HOSTS and resreq.span_count > spec.slots:
            return never("spread", "", {"hosts": resreq.span_count, "slots": spec.slots})
        return None

    def _judge(self, shape: Shape) -> Reason | None:
        demand, shared = shape.demand, self.hosts.shared
        if shape.invalid_reason is not None:
            return shape.invalid_reason
        if name := shared.lacks(demand.shared_needs, 0):
            return never("shared", name, {"total": shared.of(name)})
        if demand.could_fit(self.hosts.available):
            return None
        return reason(Cause.UNAVAILABLE) if demand.could_fit(demand.eligible()) else self._shortfall(demand)

    def _shortfall(self, demand: Demand) -> Reason:
        hosts, filtered = list(self.hosts.by_name.values()), False
        if not hosts:
            return never("no_hosts")
        if demand.filter is not None:
            if not any(demand.filter.serves_user(host) for host in hosts):
                return never("private")
            hosts = [host for host in hosts if demand.filter.accepts(host)]
            in_queue, select = len(demand.filter.allowed) > 0, demand.filter.resreq.select_text
            if not hosts:
                return never(
                    "queue_hosts" if not select else "queue_select" if in_queue else "select", select
                )
            filtered = in_queue or select != ""
        if any(demand.could_use(host) for host in hosts):
            return never("few_hosts", "", {"slots": demand.slots})
        asked = {"slots": demand.small} | {need.name: need.amount(demand.small) for need in demand.asks}
        for name, amount in asked.items():
            if all(host.total.of(name) < amount for host in hosts):
                return never("small_hosts", "", {name: amount}, filtered)
        if demand.exclusive and any(
            host.total.room(demand.asks) >= demand.small and demand.too_large(host.total) for host in hosts
        ):
            return never("large_hosts", "", None, filtered)
        gpus = demand.gpus
        if gpus is not None and gpus.picky and not any(gpus.room(host.total.cards, 1) for host in hosts):
            return never("cards", gpus.model, {"gpus": max(gpus.count, 1), "mem": gpus.mem_mib}, filtered)
        return never("small_hosts", "", asked, filtered)


def never(code: str, name: str = "", figures: dict[str, int] | None = None, filtered: bool = False) -> Reason:
    return reason(Cause.NEVER, obstacle_in_words(code, name, figures or {}, filtered))
