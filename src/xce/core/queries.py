"""Questions about a core, asked between sessions. None of them changes a later decision."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from xce.core.classes import never
from xce.core.demand import Demand
from xce.core.engine import Core
from xce.core.hosts import Amounts, Host, without
from xce.core.jobs import ANY_LIMIT, CLAIMING, GATED, READY, RUNNING, Allocation, Job, JobClass, Limit
from xce.core.ledger import queues_of
from xce.core.limits import amount_held, first_passed, in_use, minutes
from xce.core.model.answers import (
    MAX_COUNTED_AHEAD,
    BackfillReservation,
    Explanation,
    HostCause,
    HostCount,
    LimitUse,
)
from xce.core.model.config import Config, Reservation
from xce.core.model.reasons import Cause, Reason, reason
from xce.core.model.specs import BUILT_IN_RESOURCES, NEVER, WHOLE, JobSpec
from xce.core.placement import held_in_all
from xce.core.spans import end_of
from xce.errors import InputError

MAX_HOLDERS = 20


def check_config(core: Core, config: Config) -> None:
    """Raise an `InputError` if this core should not take the config."""
    core.require_usable(config)
    policy, jobs = core.ledger.classes.policy, core.ledger.jobs.values()
    for name in policy.queues.keys() - {queue.name for queue in config.queues}:
        if count := sum(name in queues_of(job.spec) for job in jobs):
            raise InputError(f"queue {name} still has jobs ({count}); move or cancel them before removing it")
    for name in policy.qos.keys() - {qos.name for qos in config.qos}:
        if count := sum(name == job.spec.qos for job in jobs):
            raise InputError(
                f"QOS {name} still has jobs ({count}); let them end or cancel them before removing it"
            )


def obstacle(core: Core, spec: JobSpec) -> str:
    """Return why this job could never run as the cluster stands, or "" if it could in any of its queues."""
    found = [_obstacle(core, spec, core.ledger.classes.of(spec, queue)) for queue in queues_of(spec)]
    return found[0].subject if found[0] is not None and None not in found else ""


def reasons(core: Core, job_ids: Iterable[int]) -> list[Reason | None]:
    """Return each job's own reason, or None for one that is not pending."""
    known: dict[tuple[int, int], Reason] = {}
    found: list[Reason | None] = []
    for job_id in job_ids:
        job = core.ledger.jobs.get(job_id)
        if job is None or job.phase == RUNNING:
            found.append(None)
        elif job.phase == CLAIMING:
            found.append(reason(Cause.PREEMPTING))
        elif job.phase == GATED:
            found.append(core.ledger.ineligible_reason(job))
        else:
            job = _likeliest(core, job)
            job_class = job.job_class
            key = (
                job_class.id,
                job.limit_ns if job_class.late_limits or job_class.shape.demand.closures else 0,
            )
            if key not in known:
                known[key] = _ready_reason(core, job)
            found.append(known[key])
    return found


def explain(core: Core, job_id: int) -> Explanation | None:
    why = reasons(core, [job_id])[0]
    if why is None:
        return None
    job = _likeliest(core, core.ledger.jobs[job_id])
    demand, free = job.job_class.shape.demand, core.ledger.free()
    closures = _crossed(core, job)
    causes = Counter(
        _host_cause(demand, host, free[host.bit], why, closures) for host in core.hosts.by_name.values()
    )
    counts = [HostCount(count, *cause) for cause, count in causes.most_common()]
    ahead = []
    if why.cause in (Cause.RESERVED, Cause.BEHIND):
        for blocked in core.session.backfill.still_blocked():
            if blocked is job:
                break
            ahead.append(blocked.job_id)
    limit = next((limit for limit in job.job_class.limits if limit.rule.why == why), None)
    lacking = next((each.subject for each in counts if each.cause is HostCause.BUSY), "slots")
    return Explanation(
        job_id,
        why,
        tuple(counts),
        _holders(core, job, why, limit, lacking),
        tuple(ahead[:MAX_HOLDERS]),
        _use(core, job, limit) if limit is not None and why.cause is Cause.LIMIT else None,
        closures[0][0] if why.cause is Cause.RESERVATION else None,
        core.pickers.factors(job),
        job.limit_ns % NEVER,
    )


def delayed_by(core: Core, job_id: int, limit_ns: int) -> Reason | None:
    """Return why a running job should not have this longer time limit: what it would delay, or pass."""
    job, ledger = core.ledger.jobs.get(job_id), core.ledger
    if job is None or job.allocation is None or job.phase != RUNNING or limit_ns <= job.limit_ns:
        return None
    allocation, old_ns, plan_ns = job.allocation, job.limit_ns, job.plan_ns
    span = allocation.span
    for closure in span.placement.demand.closures:
        if (
            closure.crossed(span.end_ns, span.start_ns + limit_ns)
            and closure.hosts() & span.placement.hosts()
        ):
            return reason(Cause.RESERVATION, closure.config.name)
    before = reservations(core)
    ledger.replan(allocation, limit_ns, limit_ns)
    after = {planned.job_id: planned.start_ns for planned in reservations(core)}
    found = [
        limit.rule.why
        for limit in job.job_class.late_limits
        if limit.rule.timed
        and limit.rule.most
        < (
            amount_held(limit, allocation) * minutes(limit_ns)
            if limit.rule.per_job
            else in_use(limit.scope, core.now_ns)
        )
    ]
    ledger.replan(allocation, old_ns, plan_ns)
    found += [
        reason(Cause.RESERVED, str(one.job_id))
        for one in before
        if after.get(one.job_id, NEVER) > one.start_ns
    ]
    return found[0] if found else None


def usage(core: Core) -> dict[str, dict[str, tuple[int, int]]]:
    """Return (used, total) of each resource of each host. The shared resources are under the name ""."""
    free = core.ledger.free()
    pairs = {host.name: (host.total, free[host.bit]) for host in core.hosts.by_name.values()}
    pairs[""] = (core.hosts.shared, core.ledger.timeline.now.shared)
    return {
        host: {
            name: (total.of(name) - left.of(name), total.of(name))
            for name in [*(["slots"] if host else []), *total.others]
        }
        for host, (total, left) in pairs.items()
    }


def reservations(core: Core) -> list[BackfillReservation]:
    """Return the reservations of the jobs that the last session found blocked."""
    return core.session.backfill.reservations(afresh=not core.session.active)


def offered_before(core: Core, job_id: int, now_ns: int) -> list[int]:
    """Return the jobs that could start and are offered before this one, or none if it is not offered.

    Unlike the other queries, this one takes the pickers through a session, so pass a copy.
    """
    job = _likeliest(core, core.ledger.jobs[job_id])
    if job.phase != READY:
        return []
    pickers = core.pickers
    pickers.context.now_ns = now_ns
    core.sessions += 1
    ahead: list[int] = []
    pickers.begin()
    while (other := pickers.next_job(core.sessions)) is not None and other is not job:
        queue = other.job_class.queue
        shut_out = not queue.open and queue is not job.job_class.queue
        competes = not shut_out and core.ledger.classes.impossible(other.job_class.shape) is None
        if competes and other.job_id != job_id:
            ahead.append(other.job_id)
        if len(ahead) == MAX_COUNTED_AHEAD:
            break
        pickers.of(other).pended(other, ANY_LIMIT if competes else 0)
    pickers.end()
    return ahead


def _obstacle(core: Core, spec: JobSpec, job_class: JobClass) -> Reason | None:
    why = core.ledger.classes.impossible(job_class.shape)
    if why is not None and why.cause is Cause.NEVER:
        return why
    specs = [host.spec for host in core.hosts.by_bit] if job_class.shape.demand.order else []
    for name, _ in job_class.shape.demand.order:
        known = (name in each.resources or isinstance(each.attributes.get(name), int) for each in specs)
        if name not in BUILT_IN_RESOURCES and not any(known):
            return never("order", name)
    return _beyond_minutes(job_class, spec.limit_ns or job_class.default_time_ns)


def _beyond_minutes(job_class: JobClass, limit_ns: int) -> Reason | None:
    for limit in job_class.late_limits:
        asked = limit.amount * (NEVER if limit_ns == NEVER else minutes(limit_ns))
        if limit.rule.timed and asked > limit.rule.most:
            return never("endless_minutes" if limit_ns == NEVER else "minutes", limit.rule.why.subject)
    return None


def _likeliest(core: Core, job: Job) -> Job:
    """Return a job as it waits in the first of its queues where nothing bars it, or else could run at all."""
    if job.twins is None:
        return job
    classes = core.ledger.classes
    barred = [classes.barred(twin.job_class.shape, twin.job_class.limits) for twin in job.twins]
    ranks = [0 if why is None else 2 if why.cause is Cause.NEVER else 1 for why in barred]
    return job.twins[ranks.index(min(ranks))]


def _ready_reason(core: Core, job: Job) -> Reason:
    job_class, now = job.job_class, core.ledger.timeline.now
    demand, backfill = job_class.shape.demand, core.session.backfill
    why = core.ledger.classes.barred(job_class.shape, job_class.limits)
    if why is not None:
        return why
    if beyond := _beyond_minutes(job_class, job.limit_ns):
        return beyond
    window = now.window()
    window.barred = demand.closed(core.now_ns, end_of(core.now_ns, job.limit_ns))
    placement = now.place(demand, window) if window.barred or job_class.late_limits else None
    held = None if placement is None else held_in_all(demand, placement.grants(core.hosts, name_gpus=False))
    if limit := first_passed(job_class, held, job.limit_ns, core.now_ns):
        return limit.rule.why
    fits = now.has_room(demand)
    if window.barred and placement is None and (fits or backfill.shut_out(job)):
        return reason(Cause.RESERVATION, _crossed(core, job)[0][0].name)
    if fits:
        return reason(
            Cause.NEW if not backfill.blocked else Cause.BEHIND if backfill.strict else Cause.RESERVED
        )
    return core.session.why_blocked(demand, fits)


def _crossed(core: Core, job: Job) -> list[tuple[Reservation, int]]:
    """Return the turns of reservations that a job would run into, and their hosts, the decisive first."""
    demand, found = job.job_class.shape.demand, []
    for closure in demand.closures:
        turn = closure.crossed(core.now_ns, end_of(core.now_ns, job.limit_ns))
        if turn is not None and (hosts := closure.hosts() & demand.eligible()):
            found.append((replace(closure.config, start_ns=turn.start_ns, end_ns=turn.end_ns % NEVER), hosts))
    found.sort(key=lambda each: each[0].end_ns or NEVER)
    closed = 0
    for at in range(len(found) - 1, 0, -1):
        closed |= found[at][1]
        if not demand.could_fit(without(core.hosts.available, closed)):
            return found[at:] + found[:at]
    return found


def _use(core: Core, job: Job, limit: Limit) -> LimitUse:
    asked = limit.amount * minutes(job.limit_ns) if limit.rule.timed else limit.amount
    amounts = (min(in_use(limit.scope, core.now_ns), NEVER // WHOLE), asked, limit.rule.most)
    return LimitUse(limit.rule.member, *[amount * WHOLE // limit.rule.unit for amount in amounts])


def _host_cause(
    demand: Demand, host: Host, free: Amounts, why: Reason, closures: list[tuple[Reservation, int]]
) -> tuple[HostCause, str]:
    if demand.filter is not None and not demand.filter.accepts(host):
        if not demand.filter.in_queue(host):
            return HostCause.OUTSIDE_QUEUE, ""
        if not demand.filter.serves_user(host):
            return HostCause.OTHER_USER, ""
        return HostCause.NOT_SELECTED, demand.filter.resreq.select_text
    if not host.available():
        return HostCause.LOST if host.lost else HostCause.CLOSED, ""
    if not demand.usable_of(host.total):
        return HostCause.TOO_SMALL, host.total.lacks(demand.asks, demand.small) or "gpus"
    for reservation, hosts in closures:
        if hosts >> host.bit & 1:
            return HostCause.SET_ASIDE, reservation.name
    if demand.exclusive and free.slots < host.total.slots:
        return HostCause.BUSY, "slots"
    if not demand.usable_of(free):
        return HostCause.BUSY, free.lacks(demand.asks, demand.small) or "gpus"
    if why.cause in (Cause.RESERVED, Cause.BEHIND):
        return HostCause.RESERVED, ""
    return HostCause.ROOM_FOR_PART if demand.small < demand.slots else HostCause.ROOM, ""


def _holders(core: Core, job: Job, why: Reason, limit: Limit | None, lacking: str) -> tuple[int, ...]:
    usable = job.job_class.shape.demand.eligible() & core.hosts.available
    sizes = [
        (-_in_the_way(other, job, why, usable, limit, lacking), other.job.job_id)
        for other in core.ledger.allocations()
    ]
    return tuple([job_id for size, job_id in sorted(sizes) if size and job_id != job.job_id][:MAX_HOLDERS])


def _in_the_way(
    allocation: Allocation, job: Job, why: Reason, usable: int, limit: Limit | None, lacking: str
) -> int:
    """Return how much of what a job waits for another holds."""
    holder, placement = allocation.job, allocation.span.placement
    if limit is not None:
        return sum(
            [amount_held(own, allocation) for own in holder.job_class.limits if own.scope is limit.scope]
        )
    match why.cause:
        case Cause.RESOURCES if placement.hosts() & usable:
            held = held_in_all(placement.demand, allocation.grants)
            return held[lacking] if lacking in held else placement.demand.amount(lacking, holder.slots)
        case Cause.SHARED:
            return holder.slots * any(need.name == why.subject for need in placement.demand.shared_needs)
        case Cause.PREEMPTING:
            return holder.slots * (allocation.preempted_by == job.job_id)
    return 0
