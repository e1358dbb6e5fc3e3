"""The core: `push_events` between sessions, `go` for one session.

It reads no clock and does no I/O. The same snapshot, events and times give the same decisions, whichever
driver supplies them, and whether or not it is compiled.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from xce.core import saving
from xce.core.calendar import Calendar
from xce.core.hosts import Hosts
from xce.core.jobs import CLAIMING, READY, RUNNING, Allocation
from xce.core.ledger import DONE, PENDING, Ledger
from xce.core.model.config import Config, check_references
from xce.core.model.events import (
    ConfigUpdate,
    DecisionRefused,
    Event,
    HostClose,
    HostLoss,
    HostPush,
    JobRusage,
    JobsPush,
    JobStateChange,
    JobUpdate,
    LimitChange,
    QueueUpdate,
    RunWindow,
    SharedResources,
)
from xce.core.model.series import counted_specs
from xce.core.model.snapshot import INTERNAL_VERSION, Internal, LedgerNotes, PickerState, Snapshot
from xce.core.model.specs import NEVER, JobSpec
from xce.core.picker_set import PickerSet
from xce.core.registry import Registry
from xce.core.resreq import parse_resreq
from xce.core.session import Session
from xce.core.spans import FAR
from xce.core.terms import Policy
from xce.errors import InputError

_JobsPush: Final = JobsPush  # compiled code looks up an imported class each time, but not a Final
_JobStateChange: Final = JobStateChange


class Core:
    def __init__(
        self, registry: Registry, picker_states: Sequence[PickerState] = (), config: Config | None = None
    ) -> None:
        self.registry: Final = registry
        self.hosts: Final = Hosts()
        self.pickers: Final = PickerSet(registry, picker_states)
        self.calendar: Final = Calendar(self.hosts)
        self.sessions = 0
        self.config = config or Config()
        self.ledger = self._new_ledger()
        self._prepare_for_queues(self.config)
        self.session = Session(self.ledger, self.config)

    @property
    def now_ns(self) -> int:
        return self.pickers.context.now_ns

    def push_events(self, events: Sequence[Event], now_ns: int = 0) -> None:
        """Apply events. `now_ns` is the time of the session that will follow."""
        self.require_idle()
        self.pickers.context.event_ns = now_ns
        for event in events if isinstance(events, list) else list(events):  # a list compiles to less
            if type(event) is _JobStateChange:
                self._change_state(event)
            elif type(event) is _JobsPush:
                self._push_jobs(event)
            else:
                self._apply(event)
        self.ledger.follow_hosts()

    def go(self, now_ns: int) -> Session:
        """Start a session. Its decisions are made as they are taken from the result."""
        self.require_idle()
        context = self.pickers.context
        if not context.now_ns <= now_ns < FAR:
            raise InputError(f"a session at {now_ns} ns cannot follow one at {context.now_ns} ns")
        context.now_ns = now_ns
        self.sessions += 1
        if self.ledger.begins:
            self.ledger.open_begun(now_ns)
        if self.ledger.safe_ends:
            self.ledger.expose(now_ns)
        if context.estimates:
            self.ledger.correct_estimates(now_ns)
        if self.calendar.windowed:
            self._open_queues()
        self.session.begin(self.sessions, now_ns)
        return self.session

    def next_wake_ns(self) -> int:
        """Return when a session is needed even if no event comes, or `NEVER`."""
        ledger, calendar = self.ledger, self.calendar
        if not ledger.jobs:
            return NEVER
        wake_ns = min(self.pickers.context.wake_ns, self.session.backfill.next_pass_ns())
        if ledger.begins or ledger.safe_ends:
            wake_ns = min(wake_ns, min(ledger.next_begin_ns(), ledger.next_safe_end_ns()))
        if ledger.classes.limits.timed:
            wake_ns = min(wake_ns, ledger.classes.limits.next_wake_ns(self.now_ns))
        if calendar.windowed or calendar.closures:
            wake_ns = min(wake_ns, calendar.next_change_ns(self.now_ns))
        return wake_ns

    def snapshot(self) -> Snapshot:
        self.require_idle()
        jobs, running, notes = saving.save(self.ledger)
        backfill, context = self.session.backfill, self.pickers.context
        blocked = [job.id for job in backfill.still_blocked()]
        internal = Internal(context.random_state, self.calendar.spans, blocked, notes, self.hosts.by_card)
        internal.wake_ns, internal.last_pass_ns = context.wake_ns, backfill.last_pass_ns
        internal.pass_owed = backfill.owed
        hosts = list(self.hosts.by_name.values())
        return Snapshot(
            now_ns=self.now_ns,
            sessions=self.sessions,
            config=self.config,
            hosts=tuple(host.spec for host in hosts),
            closed_hosts=tuple(host.name for host in hosts if host.closed),
            lost_hosts=tuple(host.name for host in hosts if host.lost),
            jobs=jobs,
            running=running,
            pickers=self.pickers.states(),
            internal_version=INTERNAL_VERSION,
            internal=msgpack.encode(internal),
        )

    @staticmethod
    def restore(snapshot: Snapshot, registry: Registry) -> Core:
        if snapshot.internal_version != INTERNAL_VERSION:
            raise InputError(
                f"this snapshot has core state of version {snapshot.internal_version}, and this release "
                f"reads version {INTERNAL_VERSION}; upgrade XCE"
            )
        try:
            internal = msgpack.decode(snapshot.internal, type=Internal)
            core = Core(registry, snapshot.pickers, snapshot.config)
            core._load(snapshot, internal)
        except (DecodeError, KeyError) as error:
            raise InputError(f"this snapshot contradicts itself ({error!r})") from None
        return core

    def picker_states(self) -> tuple[PickerState, ...]:
        self.require_idle()
        return self.pickers.states()

    def follow_clock_step(self, step_ns: int) -> None:
        """Tell the pickers of a new core, before its first session and snapshot."""
        self.pickers.follow_clock_step(step_ns)

    def describe_pickers(self) -> dict[str, str]:
        return {handle.name: str(handle.call("describe")) for handle in self.pickers.all}

    def require_idle(self) -> None:
        if self.session.active:
            raise RuntimeError("a session is running; take all of its decisions or close it first")

    def require_usable(self, config: Config) -> None:
        check_references(config)
        self.registry.check(config)

    def _load(self, snapshot: Snapshot, internal: Internal) -> None:
        self.sessions = snapshot.sessions
        self.pickers.context.now_ns = self.ledger.timeline.now_ns = snapshot.now_ns
        self.pickers.context.random_state = internal.random_state
        self.hosts.by_card, self.pickers.context.wake_ns = internal.by_card, internal.wake_ns
        self._supply(internal.windows)
        closed, lost = set(snapshot.closed_hosts), set(snapshot.lost_hosts)
        for spec in snapshot.hosts:
            self.hosts.push(spec)
            self.hosts.set_state(self.hosts.named(spec.name), spec.name in closed, spec.name in lost)
        saving.load(self.ledger, snapshot.jobs, snapshot.running, internal.ledger)
        backfill = self.session.backfill
        backfill.last_pass_ns, backfill.owed = internal.last_pass_ns, internal.pass_owed
        backfill.blocked.extend(self.ledger.find(job_id) for job_id in internal.blocked)

    def _push_jobs(self, event: JobsPush) -> None:
        jobs = event.jobs
        if event.running:
            saving.load(self.ledger, jobs, event.running, LedgerNotes())
        elif type(jobs) is tuple:
            for spec in jobs:
                self._admit(spec, spec.id)
        else:
            for spec, count in counted_specs(jobs):
                for job_id in range(spec.id, spec.id + count):
                    self._admit(spec, job_id)

    def _admit(self, spec: JobSpec, job_id: int) -> None:
        if job_id not in self.ledger.jobs:
            self.ledger.admit(spec, job_id)

    def _change_state(self, event: JobStateChange) -> None:
        ledger = self.ledger
        job, state = ledger.jobs.get(event.job_id), event.state
        if state is PENDING:
            if job is not None and job.allocation is not None and job.phase == RUNNING:
                ledger.restart_age(job)
                self._requeue(job.allocation)
            elif event.job_id in ledger.arrays:
                ledger.arrays[event.job_id].failed = False
        elif job is not None:
            ledger.end(job, state)
        elif event.job_id not in ledger.arrays:
            ledger.settle(event.job_id, state is DONE)
        elif state is not DONE:
            ledger.arrays[event.job_id].failed = True

    def _apply(self, event: Event) -> None:
        if isinstance(event, JobUpdate):
            self._update_job(event)
        elif isinstance(event, LimitChange):
            self._update_job(JobUpdate(event.job_id, limit_ns=event.limit_ns))
            job = self.ledger.jobs.get(event.job_id)
            if job is not None and job.allocation is not None:
                self.ledger.set_limit(job.allocation, event.limit_ns or NEVER)
        elif isinstance(event, JobRusage):
            job = self.ledger.jobs.get(event.job_id)
            if job is not None and job.phase == RUNNING:
                self.pickers.of(job).call("on_job_rusage", job, event)
        elif isinstance(event, DecisionRefused):
            self._take_back(event)
        elif isinstance(event, HostPush):
            self._push_hosts(event)
        elif isinstance(event, HostClose | HostLoss):
            self._change_host(event)
        elif isinstance(event, RunWindow):
            self._supply({event.queue: event.spans_ns})
        elif isinstance(event, SharedResources):
            self._share(self.config.resources | event.totals)
        elif isinstance(event, QueueUpdate):
            self._reconfigure(self.config.with_queue(event.queue))
        elif isinstance(event, ConfigUpdate):
            self._reconfigure(event.config)

    def _update_job(self, event: JobUpdate) -> None:
        job = self.ledger.jobs.get(event.job_id)
        if job is None:
            return
        changes, allocation = event.changes(), job.allocation
        if allocation is not None and job.phase == RUNNING:
            allocation.next_spec = replace(allocation.next_spec or job.own_spec(), **changes)
        elif job.phase == READY and job.twins is None and list(changes) == ["priority"]:
            job.spec = replace(job.spec, **changes)
            job.priority = job.spec.priority
            self.pickers.of(job).call("on_job_update", job)
        else:
            if job.spec.held and event.held is False:
                self.ledger.restart_age(job)
            self.ledger.requeue(job, replace(job.spec, **changes))

    def _requeue(self, allocation: Allocation) -> None:
        self.ledger.requeue(
            allocation.job, replace(allocation.next_spec or allocation.job.spec, attempt=allocation.attempt)
        )

    def _take_back(self, event: DecisionRefused) -> None:
        jobs = self.ledger.jobs
        job = jobs.get(event.job_id)
        if job is not None and job.allocation is not None:
            if job.phase == RUNNING and job.allocation.attempt == event.attempt:
                self._requeue(job.allocation)
            elif job.phase == CLAIMING and event.victims:
                self.ledger.requeue(job, job.spec)
        for victim_id in event.victims:
            allocation = jobs[victim_id].allocation if victim_id in jobs else None
            if allocation is not None and allocation.preempted_by == event.job_id:
                allocation.preempted_by = 0
                self._drop_claims(allocation.host_names())

    def _push_hosts(self, event: HostPush) -> None:
        had_private = self.hosts.private > 0
        for spec in event.hosts:
            self.hosts.push(spec)
        self._drop_claims({spec.name for spec in event.hosts})
        if had_private != (self.hosts.private > 0):  # classes now tell users apart, or need not
            self._reconfigure(self.config)

    def _change_host(self, event: HostClose | HostLoss) -> None:
        host = self.hosts.named(event.host)
        if isinstance(event, HostClose):
            self.hosts.set_state(host, closed=event.closed, lost=host.lost)
        else:
            self.hosts.set_state(host, closed=host.closed, lost=True)
        if not host.available():
            self._drop_claims({host.name})

    def _drop_claims(self, names: set[str]) -> None:
        """Send back the preemptors that counted on these hosts. The next session decides on them anew."""
        for claim in list(self.ledger.claims.values()):
            if not names.isdisjoint(claim.host_names()):
                self.ledger.requeue(claim.job, claim.job.spec)

    def _share(self, totals: dict[str, int]) -> None:
        config = replace(self.config, resources=totals)
        if totals.keys() != self.config.resources.keys():  # a new name changes what requirements mean
            self._reconfigure(config)
        else:
            self.config = config
            self.hosts.set_shared(totals)
            self._drop_claims({""})

    def _reconfigure(self, config: Config) -> None:
        """Move every job into a ledger under the new config."""
        self.require_usable(config)
        self._prepare_for_queues(config)
        defaults = {queue.name: queue.resreq for queue in config.queues}
        for job in [claim.job for claim in self.ledger.claims.values()]:
            if job.job_class.queue.config.resreq != defaults.get(job.job_class.queue.name, ""):
                self.ledger.requeue(job, job.spec)  # it claimed for another requirement
        jobs, running, notes = saving.save(self.ledger)
        notes.reported.clear()
        notes.charges.clear()
        self.ledger.clear()
        self.config = config
        self.ledger = self._new_ledger()
        self.session = Session(self.ledger, config)
        self._open_queues()
        saving.load(self.ledger, jobs, running, notes)

    def _prepare_for_queues(self, config: Config) -> None:
        """A job may enter a further queue during a session, when the hosts can no longer be laid out anew."""
        for queue in config.queues:
            with suppress(InputError):  # its jobs are told
                self.ledger.prepare_for(parse_resreq(queue.resreq))

    def _new_ledger(self) -> Ledger:
        check_references(self.config)
        self.hosts.set_shared(self.config.resources)
        self.hosts.order_by_attributes = self.config.order_by_attributes
        self.calendar.configure(self.config)
        policy = Policy(self.config, self.pickers.configure(self.config), self.hosts, self.calendar)
        return Ledger(self.hosts, self.calendar, self.pickers, policy)

    def _supply(self, spans: dict[str, tuple[tuple[int, int], ...]]) -> None:
        self.calendar.supply(spans)
        self._open_queues()
        if self.calendar.closures:
            self.ledger.timeline.clear()

    def _open_queues(self) -> None:
        for name in self.calendar.windowed:
            self.ledger.classes.policy.queues[name].open = self.calendar.is_open(name, self.now_ns)
