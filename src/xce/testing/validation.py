"""Cross-checks a core's indexes against its jobs and hosts, between sessions. It is slow, and for tests."""

from collections import Counter
from itertools import accumulate

from xce.core import queries
from xce.core.engine import Core
from xce.core.jobs import CLAIMING, READY, RUNNING, Scope
from xce.core.ledger import may_preempt
from xce.core.limits import amount_held, limit_reason
from xce.core.model.reasons import Cause, reason
from xce.core.model.specs import WHOLE
from xce.core.occupancy import Occupancy


def validate(core: Core) -> None:
    """Raise an `AssertionError` that names the first index that is wrong."""
    _jobs(core)
    _limits(core)
    _hosts(core)
    _timeline(core)


def _equal(what: str, kept: object, worked_out: object) -> None:
    if kept != worked_out:
        raise AssertionError(f"{what}: the core has {kept}, but it should be {worked_out}")


def _jobs(core: Core) -> None:
    ledger = core.ledger
    jobs = ledger.jobs.values()
    holding = {job.job_id for job in jobs if job.phase in (CLAIMING, RUNNING)}
    _equal("jobs with allocations", {job.job_id for job in jobs if job.allocation}, holding)
    _equal("claims", set(ledger.claims), {job.job_id for job in jobs if job.phase == CLAIMING})
    ends = sorted(((job.allocation.span.end_ns, job.job_id) for job in jobs if job.allocation), reverse=True)
    _equal("running spans", [(span.end_ns, span.job_id) for span in ledger.timeline.running], ends)
    tasks = Counter(job.array_id for job in jobs if job.array_id)
    _equal("tasks of arrays", {array_id: array.tasks for array_id, array in ledger.arrays.items()}, tasks)
    ready = Counter(twin.job_class for job in jobs if job.phase == READY for twin in job.twins or [job])
    _equal("ready jobs", {each: each.ready for each in ledger.classes.by_key.values() if each.ready}, ready)
    _equal("all ready jobs", ledger.classes.progress.ready, ready.total())


def _limits(core: Core) -> None:
    classes = core.ledger.classes
    used: Counter[Scope] = Counter()
    for allocation in core.ledger.allocations():
        limits = [limit for limit in allocation.job.job_class.limits if not limit.rule.per_job]
        used.update({limit.scope: amount_held(limit, allocation) for limit in limits})
        if (spec := allocation.job.spec).array_id and not spec.throttle:  # its array may yet get a throttle
            used[classes.limits.scopes[reason(Cause.THROTTLE), str(spec.array_id)]] += 1
    for job_class in classes.by_key.values():
        for limit in job_class.limits:
            _equal(f"use of a {limit.rule.why}", limit.scope.used, used[limit.scope])
        for limit in job_class.own_limits:
            _equal("whether a scope lists a class", job_class in limit.scope.waiting, job_class.ready > 0)
    divided = [job_class for job_class in classes.by_key.values() if job_class.divides and job_class.ready]
    counts = Counter(job_class.shape for job_class in divided)
    untold = Counter(job_class.shape for job_class in divided if job_class.told != job_class.shape.news)
    for job_class in divided:
        shape = job_class.shape
        _equal("a class's own limit", job_class.limited, limit_reason(job_class.own_limits))
        _equal("a shape's classes", (shape.classes, shape.untold), (counts[shape], untold[shape]))


def _hosts(core: Core) -> None:
    hosts, allocations = core.hosts, core.ledger.allocations()
    _equal("available hosts", hosts.available, sum(host.available() << host.bit for host in hosts.by_bit))
    grants = [grant for allocation in allocations for grant in allocation.grants]
    slots: Counter[str] = Counter()
    for grant in grants:
        slots[grant.host] += grant.slots
    used = {name: table["slots"][0] for name, table in queries.usage(core).items() if name}
    _equal("used slots", +Counter(used), slots)
    gpus: Counter[tuple[str, int]] = Counter()
    for grant in (grant for each in allocations if each.job.phase == RUNNING for grant in each.grants):
        gpus.update({(grant.host, device): grant.gpu_part or WHOLE for device in grant.gpus})
    _equal("GPUs that are overcommitted", [gpu for gpu, held in gpus.items() if held > WHOLE], [])
    busy = {(host.name, device) for host in hosts.by_bit for device in host.busy_gpus}
    _equal("busy GPUs that no job holds", busy - set(gpus), set())
    for preempts, kept in [((), core.ledger.timeline.now), *core.ledger.floors]:
        fresh = Occupancy(hosts)
        for allocation in allocations:
            if not may_preempt(preempts, allocation):
                fresh.apply(allocation.span.placement, -1)
        _equal("what is free", _summary(kept), _summary(fresh))


def _summary(hosts: Occupancy) -> object:
    rooms = [
        (room.slots, room.mem, room.gpus, room.jobs, room.cards and room.cards.free) for room in hosts.rooms
    ]
    return hosts.idle(), hosts.slack(), hosts.held, rooms, [(room.bit, room.key) for room in hosts.listed]


def _timeline(core: Core) -> None:
    timeline = core.ledger.timeline
    order = [(point.at_ns, -point.sign) for point in timeline.points]
    _equal("the order of points", order, sorted(order))
    changes = (point.sign * point.placement.slots for point in timeline.points)
    counts = list(accumulate(changes, initial=timeline.now.net_slots()))[1:]
    _equal("free slots at the points", [point.free_slots for point in timeline.points], counts)
