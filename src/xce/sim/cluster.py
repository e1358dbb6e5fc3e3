"""A cluster that exists only as arithmetic: a job ends at its start plus its run time, cut at its limit.

The clock jumps from event to event. All events of one instant are applied, then one session runs. This
stands in for the controller and the workers, in simulations, branches and forecasts alike; it makes no
scheduling decision.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from typing import Final

from xce.config.windows import window_events
from xce.core.endings import Ending, add_among, place_among
from xce.core.engine import Core
from xce.core.model.decisions import Cancel, Decision, Dispatch, Preempt
from xce.core.model.events import Event, HostLoss, JobsPush, JobStateChange, JobUpdate, LimitChange
from xce.core.model.snapshot import Snapshot
from xce.core.model.specs import NEVER, HostGrant, JobSpec, JobState, RunningJob
from xce.errors import InputError
from xce.recording.roster import updated_config
from xce.sim.gate import Gate, gate_for
from xce.text.units import DAY_NS
from xce.workloads.workload import Workload

Observer = Callable[[int, list[Event], list[Decision]], None]

DONE: Final = JobState.DONE
TIMEOUT: Final = JobState.TIMEOUT
PENDING: Final = JobState.PENDING
_Dispatch: Final = Dispatch  # compiled code looks up an imported class each time, but not a Final
_JobsPush: Final = JobsPush
_JobStateChange: Final = JobStateChange
WHOLE_LIMIT: Final = -1  # as a run time: the job succeeds at its limit, and with no limit never ends
END_OF_TIME_NS: Final = 53_325 * DAY_NS  # the end of 2115, which is within the times that the core takes
PROGRESS_EVERY: Final = 4096  # sessions
IDLE_NS: Final = 15 * DAY_NS  # windows repeat weekly, so a job that waits this long alone waits forever


class Run(Ending):
    """A job from its arrival to its end. The times, state and hosts are those of its present attempt."""

    def __init__(self, job_id: int, row: int, run_ns: int) -> None:
        super().__init__(NEVER, job_id)
        self.row: Final = row  # -1: only the core knows of it, as in a forecast
        self.run_ns: Final = run_ns
        self.start_ns = -1
        self.state = DONE
        self.shares: Sequence[HostGrant] = ()


class Watcher:
    """Hears of each step in a job's life as the cluster takes it."""

    def queued(self, job_id: int) -> None:
        """It has arrived, or is pending again."""

    def dequeued(self, job_id: int) -> None:
        """It has been dispatched, or has ended while it waited."""

    def released(self, run: Run, from_ns: int, to_ns: int) -> None:
        """It has given back the hosts that it held for this time."""

    def session_ended(self, now_ns: int) -> None:
        pass


class SimulatedCluster:
    def __init__(self, core: Core, start_delay_ns: int = 0) -> None:
        self.core: Final = core
        self.start_delay_ns: Final = start_delay_ns
        self.watchers: Final[list[Watcher]] = []
        self.jobs: Final[list[JobSpec]] = []
        self.start_ns: Final[list[int]] = []  # of each job's last attempt; -1: none
        self.end_ns: Final[list[int]] = []
        self.runs: Final[list[Run]] = []  # those that have started, the next to end last
        self.outcomes: Final[dict[int, JobState]] = {}  # of jobs that end, or have ended, other than DONE
        self.cancelled: Final[set[int]] = set()  # while they waited
        self.orphaned = 0  # how many of those the core cancelled, for a parent's failure
        self.refused: Final[dict[int, str]] = {}  # those that were turned away as they arrived, and why
        self.queues: Final[dict[int, str]] = {}  # where each job started that waited in several
        self.preempted_slot_ns = 0
        self.ended = 0
        self._run_ns: Final[list[int]] = []
        self._arrival_ns: Final[list[int]] = []
        self._overran_ns: Final[dict[int, int]] = {}
        self._rerunnable: Final[set[int]] = set()
        self._placed: Final[dict[int, RunningJob]] = {}
        self._extended_ns: Final[dict[int, int]] = {}
        self._together: Final[dict[int, tuple[int, ...]]] = {}
        self._requeue_delay_ns = 0
        self._gate: Gate | None = None
        self._live: Final[dict[int, Run]] = {}  # the jobs that have arrived and not ended
        self._rows: Final[dict[int, int]] = {}  # by job, once anyone asks
        self._arrays: Final[dict[int, list[int]]] = {}  # the tasks that have arrived
        self._arrivals: list[int] = []  # rows, the next one last
        self._next_arrival_ns = NEVER
        self._already_running: list[RunningJob] = []  # of the jobs that are arriving, and their parents
        self._parents: list[int] = []
        self._planned: Final[list[tuple[int, int, Event]]] = []  # a heap
        self._planned_count = 0
        self._now_ns = core.now_ns  # of the session
        has_windows = any(queue.run_windows for queue in core.config.queues) or any(
            reservation.windows for reservation in core.config.reservations
        )
        self._windows_ns = 0 if has_windows else NEVER  # when run windows must next be supplied
        self._busy_ns = core.now_ns  # when something other than a wake-up last happened

    def add_workload(self, workload: Workload, snapshot: Snapshot | None = None) -> None:
        """Add jobs and events. Those jobs that the core already holds are in its `snapshot`."""
        self.add_jobs(workload.jobs, workload.run_ns, workload.outcomes, workload.arrival_ns)
        self._overran_ns.update(workload.overran_ns)
        self._rerunnable.update(workload.rerunnable)
        self._placed.update(workload.running)
        self._extended_ns.update(workload.extended_ns)
        self._together.update(workload.together)
        self._requeue_delay_ns = workload.requeue_delay_ns
        self._gate = gate_for(self.core.config, workload)
        if snapshot is not None:
            self._adopt(snapshot)
        for at_ns, event in workload.events:
            self.add_event(at_ns, event)

    def add_jobs(
        self,
        jobs: list[JobSpec],
        run_ns: list[int],
        outcomes: Mapping[int, JobState],
        arrival_ns: list[int] | None = None,
    ) -> None:
        """Add jobs that arrive at these times, or else when they are submitted."""
        self._arrivals.reverse()
        self._arrivals.extend(range(len(self.jobs), len(self.jobs) + len(jobs)))
        self._arrival_ns.extend(arrival_ns or [spec.submit_ns for spec in jobs])
        self._arrivals.sort(key=self._arrival_ns.__getitem__)
        self._arrivals.reverse()
        self._find_next_arrival()
        self.jobs.extend(jobs)
        self._run_ns.extend(run_ns)
        self.start_ns.extend([-1] * len(jobs))
        self.end_ns.extend([-1] * len(jobs))
        self.outcomes.update(outcomes)

    def add_running(self, running: Sequence[RunningJob]) -> None:
        """Let jobs go on that the core holds as running."""
        for run in running:
            self._start(run.job_id, run.start_ns, run.limit_ns, run.shares)
            if run.queue:
                self.queues[run.job_id] = run.queue
            if run.preempted_by:
                self.add_event(self.core.now_ns, JobStateChange(run.job_id, PENDING))

    def add_event(self, at_ns: int, event: Event) -> None:
        self._planned_count += 1
        heappush(self._planned, (at_ns, self._planned_count, event))

    def run(self, observer: Observer | None = None, progress: Callable[[int], None] | None = None) -> None:
        while (now_ns := self.next_instant()) != NEVER:
            events = self.take_events(now_ns)
            if observer is None:
                self.begin_session(now_ns, events)
                while self.next_decision() is not None:
                    pass
            else:
                observer(now_ns, events, self.run_session(now_ns, events))
            if progress is not None and self.core.sessions % PROGRESS_EVERY == 0:
                progress(self.ended)

    def next_instant(self) -> int:
        """Return when the next session runs, or `NEVER` if nothing more can happen."""
        at_ns = self._next_arrival_ns
        if self.runs:
            at_ns = min(at_ns, self.runs[-1].end_ns)
        if self._planned:
            at_ns = min(at_ns, self._planned[0][0])
        if at_ns != NEVER and at_ns > self._busy_ns:
            self._busy_ns = at_ns
        if self._windows_ns == NEVER or self.core.ledger.jobs:
            wake_ns = min(self.core.next_wake_ns(), self._windows_ns)
            if wake_ns < at_ns and (wake_ns < self._busy_ns + IDLE_NS or self._is_awaited(wake_ns)):
                at_ns = wake_ns
        return max(at_ns, self.core.now_ns)

    def _is_awaited(self, wake_ns: int) -> bool:
        """Say whether a begin time, or the end of a reservation, may yet let a job start by then."""
        times = [job.begin_ns for job in self.core.ledger.jobs.values()]
        times += [each.end_ns for each in self.core.config.reservations]
        self._busy_ns = max([self._busy_ns, *times])
        return wake_ns < self._busy_ns + IDLE_NS

    def take_events(self, now_ns: int) -> list[Event]:
        """Return everything that has happened by this instant: ends, then arrivals, then the rest."""
        events: list[Event] = []
        while self.runs and self.runs[-1].end_ns <= now_ns:
            run = self.runs.pop()
            self._release(run, run.state, now_ns)
            events.append(_JobStateChange(run.job_id, run.state))
        if self._next_arrival_ns <= now_ns:
            self._take_arrivals(now_ns, events)
        if self._planned or self._windows_ns <= now_ns:
            self._take_planned(now_ns, events)
        return events

    def run_session(self, now_ns: int, events: Sequence[Event]) -> list[Decision]:
        """Give the core an instant's events, and carry out what it decides."""
        self.begin_session(now_ns, events)
        decisions = []
        while (decision := self.next_decision()) is not None:
            decisions.append(decision)
        return decisions

    def begin_session(self, now_ns: int, events: Sequence[Event]) -> None:
        self.core.push_events(events, now_ns)
        self.core.go(now_ns)
        self._now_ns = now_ns

    def next_decision(self) -> Decision | None:
        """Carry out the session's next decision. None ends the session."""
        decision, now_ns = self.core.session.next_decision(), self._now_ns
        if decision is None:
            for watcher in self.watchers:
                watcher.session_ended(now_ns)
        elif type(decision) is _Dispatch:
            self._dispatch(decision, now_ns)
        elif type(decision) is Preempt:
            for victim in decision.victims:
                self.add_event(now_ns + victim.grace_ns, JobStateChange(victim.job_id, PENDING))
        elif type(decision) is Cancel:
            self._stop(decision.job_id, JobState.CANCELLED, now_ns)
            self.orphaned += 1
        return decision

    def _dispatch(self, dispatch: Dispatch, now_ns: int) -> None:
        job_id, start_ns, limit_ns = dispatch.job_id, now_ns + self.start_delay_ns, dispatch.limit_ns
        if dispatch.queue:
            self.queues[job_id] = dispatch.queue
        if self._extended_ns and job_id in self._extended_ns:
            self.add_event(now_ns, LimitChange(job_id, self._extended_ns[job_id]))
        if self._together and job_id in self._together:
            start_ns = self._gather(job_id, start_ns)
        self._start(job_id, start_ns, limit_ns, dispatch.shares)

    def _gather(self, job_id: int, start_ns: int) -> int:
        """Return when a component starts. It holds its hosts until the last has its own, or for a day."""
        others = [other for other in self._together[job_id] if other != job_id]
        runs = [self._live[other] for other in others if other in self._live]
        ran = [other for other in others if self._has_ended(other) and other not in self.cancelled]
        if len(runs) + len(ran) < len(others) or any(run.start_ns < 0 for run in runs):
            return start_ns + DAY_NS
        for run in runs:
            if run.start_ns > start_ns:
                self._unlist(run)
                run.end_ns += start_ns - run.start_ns
                self._list(run, start_ns)
        return start_ns

    def _adopt(self, snapshot: Snapshot) -> None:
        held = {spec.id for spec in snapshot.jobs}
        for row, spec in enumerate(self.jobs):
            if spec.id in held:
                self._arrive(spec, row)
        self._arrivals = [row for row in self._arrivals if self.jobs[row].id not in held]
        self._find_next_arrival()
        self.add_running(snapshot.running)

    def _find_next_arrival(self) -> None:
        self._next_arrival_ns = self._arrival_ns[self._arrivals[-1]] if self._arrivals else NEVER

    def _arrive(self, spec: JobSpec, row: int) -> None:
        job_id, array_id = spec.id, spec.array_id
        self._live[job_id] = Run(job_id, row, self._run_ns[row])
        if array_id:
            self._arrays.setdefault(array_id, []).append(job_id)
        if self._gate is not None:
            self._gate.entered(spec)
        for watcher in self.watchers:
            watcher.queued(job_id)

    def _take_arrivals(self, now_ns: int, events: list[Event]) -> None:
        specs = []
        running, parents = self._already_running, self._parents
        while self._next_arrival_ns <= now_ns:
            row = self._arrivals.pop()
            self._find_next_arrival()
            spec, refusal = self.jobs[row], ""
            if self._gate is not None:
                spec, refusal = self._gate.admit(self.core.config, spec)
                self.jobs[row] = spec
            self._arrive(spec, row)
            if refusal:
                self.refused[spec.id] = refusal
                self._stop(spec.id, JobState.CANCELLED, now_ns)
                parents += [spec.id, spec.array_id] if spec.array_id else [spec.id]
                continue
            specs.append(spec)
            if self._placed and spec.id in self._placed:
                run = self._placed[spec.id]
                running.append(run)
                self._start(spec.id, run.start_ns, run.limit_ns, run.shares)
            elif spec.after or spec.after_any or spec.after_fail:
                parents += spec.after + spec.after_any + spec.after_fail
        events.append(_JobsPush(tuple(specs), tuple(running) if running else ()))
        self._busy_ns = max(self._busy_ns, now_ns)
        if running or parents:
            self._already_running, self._parents = [], []
            for parent_id in dict.fromkeys(parents):
                self._repeat_end(parent_id, events)

    def _repeat_end(self, parent_id: int, events: list[Event]) -> None:
        """Tell the core again of a parent that ended before its child arrived."""
        job_ids = self._arrays.get(parent_id, [parent_id])
        if all(self._has_ended(job_id) for job_id in job_ids):
            failed = any(job_id in self.outcomes for job_id in job_ids)
            events.append(JobStateChange(parent_id, JobState.FAILED if failed else DONE))

    def _has_ended(self, job_id: int) -> bool:
        for row in range(len(self._rows), len(self.jobs)):
            self._rows[self.jobs[row].id] = row
        return job_id in self.cancelled or (job_id in self._rows and self.end_ns[self._rows[job_id]] >= 0)

    def _take_planned(self, now_ns: int, events: list[Event]) -> None:
        config = self.core.config
        while self._planned and self._planned[0][0] <= now_ns:
            event = heappop(self._planned)[2]
            if isinstance(event, JobStateChange):
                if event.job_id in self._live:
                    self._stop(event.job_id, event.state, now_ns)
                elif self._has_ended(event.job_id):
                    continue
            events.append(event)
            if isinstance(event, HostLoss):
                self._lose_jobs(event.host, now_ns, events)
            elif isinstance(event, LimitChange):
                self._change_limit(event.job_id, event.limit_ns)
            elif isinstance(event, JobStateChange) and event.state is PENDING:
                self._delay_requeue(event.job_id, now_ns, events)
            config = updated_config(config, event)
        if config is not self.core.config or self._windows_ns <= now_ns:
            windows, self._windows_ns = window_events(config, now_ns)
            events.extend(windows)

    def _lose_jobs(self, host: str, now_ns: int, events: list[Event]) -> None:
        for run in self.runs[::-1]:
            if any(share.host == host for share in run.shares):
                state = PENDING if run.job_id in self._rerunnable else JobState.LOST
                self._unlist(run)
                self._release(run, state, now_ns)
                events.append(JobStateChange(run.job_id, state))
                if state is PENDING:
                    self._delay_requeue(run.job_id, now_ns, events)

    def _delay_requeue(self, job_id: int, now_ns: int, events: list[Event]) -> None:
        if self._requeue_delay_ns:
            events.append(JobUpdate(job_id, held=True))
            self.add_event(now_ns + self._requeue_delay_ns, JobUpdate(job_id, held=False))

    def _change_limit(self, job_id: int, limit_ns: int) -> None:
        run = self._live.get(job_id)
        if run is not None and run.start_ns >= 0:
            self._unlist(run)
            self._plan_end(run, run.start_ns, limit_ns)

    def _run_of(self, job_id: int) -> Run:
        """A job that only the core knows of uses its whole limit."""
        run = self._live.get(job_id)
        if run is None:
            run = self._live[job_id] = Run(job_id, -1, WHOLE_LIMIT)
        return run

    def _start(self, job_id: int, start_ns: int, limit_ns: int, shares: Sequence[HostGrant]) -> None:
        run = self._run_of(job_id)
        run.shares = shares
        self._plan_end(run, start_ns, limit_ns)
        for watcher in self.watchers:
            watcher.dequeued(job_id)

    def _plan_end(self, run: Run, start_ns: int, limit_ns: int) -> None:
        job_id, run_ns = run.job_id, run.run_ns
        run.state = self.outcomes.get(job_id, DONE) if self.outcomes else DONE
        if 0 < limit_ns < run_ns and not (self._overran_ns and self._overran_ns.get(job_id) == limit_ns):
            run_ns, run.state = limit_ns, TIMEOUT
        run.end_ns = start_ns + run_ns
        if run_ns == WHOLE_LIMIT:
            run.end_ns = start_ns + limit_ns if 0 < limit_ns < END_OF_TIME_NS - start_ns else NEVER
        elif run.end_ns >= END_OF_TIME_NS:
            raise InputError(f"job {job_id} would end after the year 2115, where simulated time ends")
        self._list(run, start_ns)

    def _list(self, run: Run, start_ns: int) -> None:
        self._set_start(run, start_ns)
        add_among(self.runs, run)

    def _unlist(self, run: Run) -> None:
        self.runs.pop(place_among(self.runs, run))

    def _set_start(self, run: Run, start_ns: int) -> None:
        run.start_ns = start_ns
        if run.row >= 0:
            self.start_ns[run.row] = start_ns

    def _stop(self, job_id: int, state: JobState, now_ns: int) -> None:
        """End or preempt a job before its time."""
        run = self._run_of(job_id)
        if run.start_ns >= 0:
            if state is PENDING and run.row >= 0:
                self.preempted_slot_ns += self.jobs[run.row].slots * max(now_ns - run.start_ns, 0)
            self._unlist(run)
            self._release(run, state, now_ns)
        elif state is not PENDING:
            self.cancelled.add(job_id)
            self._end(job_id, state)
            for watcher in self.watchers:
                watcher.dequeued(job_id)

    def _release(self, run: Run, state: JobState, now_ns: int) -> None:
        for watcher in self.watchers:
            watcher.released(run, run.start_ns - self.start_delay_ns, now_ns)
            if state is PENDING:
                watcher.queued(run.job_id)
        if state is PENDING:
            self._set_start(run, -1)
            return
        if run.row >= 0:
            self.end_ns[run.row] = now_ns if run.end_ns <= now_ns else max(now_ns, run.start_ns)
        self._end(run.job_id, state)

    def _end(self, job_id: int, state: JobState) -> None:
        del self._live[job_id]
        self.ended += 1
        if state is not DONE:
            self.outcomes[job_id] = state
        if self._gate is not None:
            self._gate.left(job_id)
