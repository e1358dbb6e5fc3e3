"""The scheduling rules as a plain loop, with no class, cache or index: the oracle for the fast core."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from tests.core.naive_policy import INFINITY, SECOND, NaivePolicy, covers
from tests.core.naive_slurm import NaiveSlurm
from tests.pickers.naive_orders import PICKERS, Job, NaiveOrders
from xce.core.jobs import TWIN
from xce.core.model import events as ev
from xce.core.model.decisions import Cancel, Dispatch, Preempt, PreemptVictim
from xce.core.model.specs import Gpu, HostGrant, JobState
from xce.core.resreq import selects

UNLIMITED = 10**25  # jobs with no limit end from here on, in the order in which they started
POOL = ""


@dataclass
class Hold:
    spec: object  # with the one queue that it is in
    uses: dict  # host (or POOL) -> {resource or a GPU's number: amount}
    start: int
    end: int
    held: dict = field(default_factory=dict)  # in all, by the names of limits
    charge: int = 0
    claim: bool = False
    limit: int = 0  # a claim keeps its own, whatever the queue's default becomes
    gpus: dict = field(default_factory=dict)
    preempted_by: int = 0
    changes: dict = field(default_factory=dict)


class NaiveCore(NaivePolicy, NaiveSlurm):
    def __init__(self):
        self.hosts, self.closed, self.lost, self.windows = {}, set(), set(), {}
        self.jobs, self.holds, self.ended, self.array_of = {}, {}, {}, {}
        self.now = self.unlimited = 0
        self.by_card = False
        self.orders, self.eligible_ns, self.reservations = NaiveOrders(), {}, []

    def push(self, event, now=0):
        self.event_ns = max(now, self.now)
        hold = self.holds.get(getattr(event, "job_id", 0))
        match event:
            case ev.ConfigUpdate(config):
                self.config, self.queues = config, {queue.name: queue for queue in config.queues}
                self.orders.configure(config)
                self.last_pass, self.pass_owed = 0, False
                for each in self.holds.values():
                    each.charge = self.charge_of(each)
            case ev.HostPush(hosts):
                for host in hosts:
                    self.hosts[host.name] = host
                    self.lost.discard(host.name)
                    self.drop_claims([host.name])
            case ev.HostClose(name, closed):
                (self.closed.add if closed else self.closed.discard)(name)
                self.drop_claims([name] * closed)
            case ev.HostLoss(name):
                self.lost.add(name)
                self.drop_claims([name])
            case ev.SharedResources(totals):
                self.config = replace(self.config, resources=totals)
                self.drop_claims([POOL])
            case ev.RunWindow(queue, spans):
                self.windows[queue] = spans
            case ev.JobsPush(specs):
                self.jobs |= {spec.id: spec for spec in specs}
                self.array_of |= {spec.id: spec.array_id for spec in specs}
                if not self.by_card and any(map(self.picky, specs)):
                    self.track_cards()
            case ev.JobStateChange(_, JobState.PENDING):
                self.eligible_ns[hold.spec.id] = self.event_ns
                self.requeue(hold)
            case ev.JobStateChange(job_id, state) if job_id in self.jobs:
                self.end(job_id, state)
            case ev.JobUpdate(job_id) if job_id in self.jobs:
                changes = {key: value for key, value in asdict(event).items() if value is not None}
                del changes["job_id"]
                if hold and not hold.claim:
                    hold.changes |= changes
                else:
                    moved = event.begin_ns not in (None, self.jobs[job_id].begin_ns)
                    if moved or (self.jobs[job_id].held and event.held is False):
                        self.eligible_ns[job_id] = self.event_ns
                    self.holds.pop(job_id, None)
                    self.jobs[job_id] = replace(self.jobs[job_id], **changes)
            case ev.LimitChange(job_id, limit):
                self.push(ev.JobUpdate(job_id, limit_ns=limit))
                if hold and not hold.claim:
                    hold.end = hold.start + limit
            case ev.DecisionRefused(job_id, attempt, victims):
                if hold and hold.claim:
                    del self.holds[job_id]
                elif attempt:
                    self.requeue(hold)
                for victim in filter(None, map(self.holds.get, victims)):
                    victim.preempted_by = 0
                    self.drop_claims(victim.uses)

    def requeue(self, hold):
        del self.holds[hold.spec.id]
        self.jobs[hold.spec.id] = replace(
            self.jobs[hold.spec.id], attempt=hold.spec.attempt + 1, **hold.changes
        )

    def end(self, job_id, state):
        del self.jobs[job_id]
        self.holds.pop(job_id, None)
        waiting = list(filter(self.waits, self.jobs.values()))
        self.ended[job_id] = state
        self.eligible_ns |= {spec.id: self.event_ns for spec in waiting if not self.waits(spec)}

    def track_cards(self):
        self.by_card = True
        self.drop_claims(self.hosts)
        for hold in self.holds.values():
            for host, gpus in hold.gpus.items():
                hold.uses[host] |= {} if self.resreq(hold.spec).exclusive else dict.fromkeys(gpus, 1000)

    def drop_claims(self, hosts):
        self.holds = {
            key: hold for key, hold in self.holds.items() if not (hold.claim and set(hosts) & set(hold.uses))
        }

    def go(self, now):
        """Return the session's cancelled jobs, and its dispatches and preemptions in order."""
        self.event_ns = now
        self.now, self.reservations, self.blocked, decisions, cancelled = now, [], [], [], set()
        while doomed := [spec for spec in self.jobs.values() if self.doomed(spec)]:
            self.end(doomed[0].id, JobState.CANCELLED)
            cancelled.add(doomed[0].id)
        for hold in [hold for hold in self.holds.values() if hold.claim]:
            if self.reserved_from(hold.spec, now) & set(hold.uses):
                del self.holds[hold.spec.id]
            elif all(self.free(host, now)[name] >= 0 for host in hold.uses for name in hold.uses[host]):
                del self.holds[hold.spec.id]
                decisions.append(self.start(hold.spec, hold.uses, hold.limit))
        waiting = [spec for spec in self.jobs.values() if spec.id not in self.holds and self.ready(spec)]
        waiting = [replace(spec, queue=name) for spec in waiting for name in spec.queue.split(",")]
        offers = [(self.offer(spec), spec) for spec in waiting]
        self.orders.begin(now, [job for job, _ in offers], self.holding(), self.hosts.values())
        self.refused = set()
        self.begin_passes()
        holding = len(self.holds)
        while offers:
            _, spec = offers.pop(self.first(offers))
            if spec.id not in self.holds and self.allowed(spec):
                decisions += self.attempt(spec)
            elif spec.id not in self.holds and self.config.backfill == "slurm":
                self.slurm_stop(spec)
        self.orders.end(self.holding())
        self.pass_owed = bool(self.blocked) and (len(self.holds) > holding or not self.backfilling)
        return cancelled, decisions

    def attempt(self, spec):
        if self.config.backfill == "none" and not self.place(spec, self.now, empty=True, reserved=True):
            return []
        slurm = self.config.backfill == "slurm"
        self.tested += [spec] * (slurm and self.tests(spec))
        uses = self.place(spec, self.now)
        victims, uses = (None, uses) if uses else self.displace(spec) or (None, None)
        if uses and not self.within_limits(spec, self.held(spec, uses)):
            self.refused.add(self.class_of(spec))
            return []
        if uses and victims is None:
            return [self.start(spec, uses)]
        if uses:
            self.hold(spec, uses).claim = True
            new = [victim for victim in victims if not victim.preempted_by]
            for victim in new:
                victim.preempted_by = spec.id
            named = tuple(
                PreemptVictim(
                    v.spec.id, v.spec.attempt + 1, next(iter(v.uses)), self.qos(v.spec).grace_ns, self.rule()
                )
                for v in new
            )
            return [Preempt(spec.id, named)] if new else []
        depth = {"easy": 1, "conservative": self.config.backfill_depth}.get(self.config.backfill, 0)
        if len(self.blocked) < depth:
            self.reserve(spec)
        if slurm:
            self.slurm_block(spec)
        self.blocked.append(spec)
        return []

    def reserve(self, spec):
        times = {max(hold.end, self.now + 1) for hold in self.holds.values()} | {
            r.end for r in self.reservations
        }
        times |= {end for each in self.config.reservations for _, end in self.turns(each) if end > self.now}
        for time in sorted(times - {INFINITY}):
            if uses := self.place(spec, time):
                self.reservations.append(Hold(spec, uses, time, self.until(spec, time)))
                return

    def displace(self, spec):
        def work(hold):
            return 0 if hold.preempted_by else hold.spec.slots * ((self.now - hold.start) // SECOND + 1)

        by_work = [hold for hold in self.holds.values() if not hold.claim and self.may_preempt(spec, hold)]
        by_work.sort(key=lambda hold: (work(hold), -hold.spec.id))
        options = []
        orders = [by_work, sorted(by_work, key=lambda hold: work(hold) // hold.spec.slots)]
        if self.config.backfill == "slurm":
            orders = [sorted(by_work, key=self.slurm_victim_order)]
        for order in orders:
            for count in range(1, len(order) + 1):
                if uses := self.place(spec, self.now, without=order[:count]):
                    victims = order[:count][::-1]
                    for victim in list(victims):
                        rest = [other for other in victims if other is not victim]
                        if all(covers(self.free(host, self.now, rest), uses[host]) for host in uses):
                            victims = rest
                    options.append((victims, uses))
                    break
        return min(options, key=lambda option: sum(map(work, option[0])), default=None)

    def hold(self, spec, uses, limit=None):
        self.unlimited += 1
        limit = self.limit(spec) if limit is None else limit
        end = self.now + limit if limit else UNLIMITED + self.unlimited
        hold = self.holds[spec.id] = Hold(spec, uses, self.now, end, self.held(spec, uses), limit=limit)
        hold.charge = self.charge_of(hold)
        return hold

    def start(self, spec, uses, limit=None):
        hold, shares = self.hold(spec, uses, limit), []
        for host in filter(None, uses):
            use, total = uses[host], self.total(host)
            busy = [gpu for other in self.holds.values() for gpu in other.gpus.get(host, ())]
            idle = [gpu for gpu in range(total["gpus"]) if gpu not in busy]
            gpus = [gpu for gpu in use if isinstance(gpu, int)] or idle[: use.get("gpus", 0)]
            part = sum(use.get(gpu, 0) for gpu in gpus) % 1000
            if self.resreq(spec).exclusive:
                use, gpus = total, range(total["gpus"])
            hold.gpus[host] = tuple(sorted(gpus))
            shares.append(HostGrant(host, use["slots"], use.get("mem", 0), hold.gpus[host], part))
        queue = spec.queue * ("," in self.jobs[spec.id].queue)
        return Dispatch(spec.id, spec.attempt + 1, hold.limit, tuple(shares), queue)

    def total(self, host):
        if host == POOL:
            return Counter(self.config.resources)
        total = Counter(self.hosts[host].resources, slots=self.hosts[host].slots)
        total.update(dict.fromkeys(range(total["gpus"]), 1000))
        return total

    def free(self, host, time, without=()):
        free = self.total(host)
        for hold in self.holds.values():
            if time < max(hold.end, self.now + 1) and not any(hold is other for other in without):
                free.subtract(hold.uses.get(host, {}))
        for reservation in self.reservations:
            if reservation.start <= time < reservation.end:
                free.subtract(reservation.uses.get(host, {}))
        return free

    def use(self, spec, slots, shared=False):
        return ({} if shared else {"slots": slots}) | {
            usage.name: usage.amount * (slots if usage.per_slot else 1)
            for usage in self.resreq(spec).rusage
            if (usage.name in self.config.resources) == shared
        }

    def sizes(self, spec):
        resreq = self.resreq(spec)
        count = resreq.span_count
        if resreq.span == "ptile":
            return [min(count, spec.slots - done) for done in range(0, spec.slots, count)]
        if count and not resreq.uneven:
            return [spec.slots // count + (n < spec.slots % count) for n in range(count)]
        return None

    def picky(self, spec):
        resreq = self.resreq(spec)
        return resreq.gpu_part or resreq.gpu_mem_mib or resreq.gpu_model

    def cards(self, spec, host, free):
        """Return (what it would leave, number, what it would take) of each GPU that would do."""
        resreq, found = self.resreq(spec), []
        for at in range(self.total(host)["gpus"]):
            gpu = (*self.hosts[host].gpus, *[Gpu()] * 9)[at]
            if gpu.mem_mib >= resreq.gpu_mem_mib and resreq.gpu_model in ("", *gpu.model.lower().split()):
                by_mem = resreq.gpu_mem_mib and -(-resreq.gpu_mem_mib * 1000 // gpu.mem_mib)
                take = 1000 if "gpus" in self.use(spec, 1) else max(resreq.gpu_part, by_mem)
                found += [(free[at] - take, at, take)] * (0 < take <= free[at])
        return sorted(found)

    def take(self, spec, host, size, frees):
        """Return what it would hold of a host that has each of these amounts free at some time, or None."""
        use, total = self.use(spec, size), self.total(host)
        free = Counter({name: min(each[name] for each in frees) for name in total})
        if self.picky(spec) or (self.by_card and "gpus" in use):
            cards = self.cards(spec, host, free)[: use.get("gpus", 1)]
            if len(cards) < use.get("gpus", 1):
                return None
            use |= {at: take for _, at, take in cards}
        if self.resreq(spec).exclusive:
            if any(total[name] > most for (*_, name), most in self.limits(spec).items()):
                return None
            return (
                {"slots": total["slots"]} if covers(total, use) and free["slots"] == total["slots"] else None
            )
        return use if covers(free, use) else None

    def selected(self, spec):
        select, allowed = self.resreq(spec).select, self.queue(spec).hosts
        return [
            name
            for name, host in self.hosts.items()
            if name not in self.closed | self.lost
            and (not allowed or name in allowed)
            and (not select or selects(select, host))
        ]

    def eligible(self, spec):
        least = min(self.sizes(spec) or [1])
        return [name for name in self.selected(spec) if self.take(spec, name, least, [self.total(name)])]

    def place(self, spec, time, without=(), empty=False, reserved=False):
        def frees(host):
            if empty:
                return [self.total(host)]
            crossed = [
                r for r in self.reservations if time < r.start < self.until(spec, time) and host in r.uses
            ]
            return [self.free(host, time, without), *(self.free(host, r.start) for r in crossed)]

        def preference(host):
            free, resreq = self.free(host, time, without), self.resreq(spec)
            asked = [-free[name] if most else free[name] for name, most in resreq.order]
            if self.picky(spec) and "gpus" not in self.use(spec, 1):
                asked += [left for left, *_ in self.cards(spec, host, free)[:1]]
            return asked, self.hosts[host].weight, self.total(host)["gpus"], free["slots"], host

        keeping = self.blocked if self.config.backfill == "none" and not empty else []
        shared = self.use(spec, spec.slots, shared=True)
        if not all(covers(free, shared) for free in frees(POOL)) or any(
            shared.keys() & self.use(other, 1, shared=True) for other in keeping
        ):
            return None
        hosts = set(self.eligible(spec)).difference(*map(self.eligible, keeping))
        if reserved or not empty:
            hosts -= self.reserved_from(spec, time)
        offered = {host: frees(host) for host in sorted(hosts, key=preference)}
        spread = self.spread_unevenly if self.resreq(spec).uneven else self.spread
        if self.config.backfill == "slurm" and not empty:
            offered = {host: offered[host] for host in offered if host not in self.slurm_barred(spec)}
            ordered = self.resreq(spec).order or (self.picky(spec) and "gpus" not in self.use(spec, 1))
            spread = spread if ordered or without else self.neighbours
        sizes = spread(spec, offered)
        uses = {host: self.take(spec, host, size, offered[host]) for host, size in sizes.items()}
        return uses | ({POOL: shared} if shared else {}) if sum(sizes.values()) == spec.slots else None

    def unit(self, spec):
        return self.resreq(spec).unit_for(spec.slots)

    def spread(self, spec, offered):
        sizes, found, unit = self.sizes(spec), {}, self.unit(spec)
        for host, frees in offered.items():
            for size in range(spec.slots - sum(found.values()), 0, -unit) if sizes is None else sizes:
                if size and self.take(spec, host, size, frees):
                    found[host] = size
                    if sizes:
                        sizes.remove(size)
                    break
        return found

    def spread_unevenly(self, spec, offered):
        unit, usable = self.unit(spec), {}
        count = self.resreq(spec).span_count
        parts = range(unit, spec.slots - (count - 1) * unit + 1, unit)
        for host, frees in offered.items():
            sizes = [size for size in parts if self.take(spec, host, size, frees)]
            usable |= {host: max(sizes)} if sizes else {}
            largest = sorted(usable, key=lambda name: -usable[name])[:count]
            if len(largest) == count and sum(map(usable.get, largest)) >= spec.slots:
                found = {}
                for name in filter(largest.__contains__, usable):
                    found[name] = min(
                        usable[name], spec.slots - sum(found.values()) - (count - len(found) - 1) * unit
                    )
                return found
        return {}

    def until(self, spec, start):
        return start + self.limit(spec) if self.limit(spec) and start < UNLIMITED else INFINITY

    def succeeded(self, parent):
        """None while the job or array has not ended."""
        states = [
            self.ended.get(job_id) for job_id, array in self.array_of.items() if parent in (job_id, array)
        ]
        return None if None in states else set(states) == {JobState.DONE}

    def doomed(self, spec):
        return False in map(self.succeeded, spec.after) or True in map(self.succeeded, spec.after_fail)

    def waits(self, spec):
        return None in map(self.succeeded, spec.after + spec.after_any + spec.after_fail)

    def ready(self, spec):
        return not (self.waits(spec) or spec.held or spec.begin_ns > self.now)

    def allowed(self, spec, held=None):
        queue = self.queue(spec)
        return (
            (not queue.run_windows or any(a <= self.now < b for a, b in self.windows[queue.name]))
            and spec.limit_ns <= self.longest(spec)
            and 0 not in (self.sizes(spec) or ())
            and self.within_limits(spec, held or self.least(spec))
            and self.class_of(spec) not in self.refused
            and self.place(spec, self.now, empty=True)
        )

    def picker(self, queue):
        return queue.job_pick_plugin or self.config.job_pick_plugin

    def stage(self, spec):
        queue = self.queue(spec)
        stages = [(other.priority, self.picker(other)) for other in self.config.queues]
        return -queue.priority, stages.index((queue.priority, self.picker(queue)))

    def offer(self, spec, charge=0):
        twin_id = spec.id + TWIN * self.jobs[spec.id].queue.split(",").index(spec.queue)
        eligible_ns = max(spec.submit_ns, spec.begin_ns, self.eligible_ns.get(spec.id, 0))
        terms = (self.queue(spec), self.stage(spec), self.qos(spec).name, spec.priority, spec.submit_ns)
        return Job(
            twin_id, spec.user, spec.project, *terms, eligible_ns, self.resreq(spec).least(spec.slots), charge
        )

    def holding(self):
        return [self.offer(hold.spec, hold.charge) for hold in self.holds.values()]

    def first(self, offers):
        """Return where the next job to be offered is."""
        firsts = []
        for picker in self.config.picker_names():
            own = [(job, spec) for job, spec in offers if self.picker(job.queue) == picker]
            if own and picker in PICKERS:
                firsts.append(self.orders.first(picker, [job for job, _ in own], self.holding()))
            elif own:
                firsts.append(min(own, key=lambda offer: self.order(picker, *offer))[0])
        return [job for job, _ in offers].index(min(firsts, key=lambda job: job.stage))

    def order(self, picker, job, spec):
        key = (self.limit(spec) or INFINITY) if picker == "builtin_sjf" else 0
        return job.stage, key, -job.priority, job.submit_ns, job.id


def split(decisions):
    """Return a fast core's decisions as `NaiveCore.go` does."""
    cancelled = {decision.job_id for decision in decisions if isinstance(decision, Cancel)}
    return cancelled, [decision for decision in decisions if isinstance(decision, Dispatch | Preempt)]
