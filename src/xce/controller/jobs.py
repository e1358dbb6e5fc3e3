"""The jobs that have not ended, and every change of a job's state.

    pending ──start──► running ──end──► done, failed, timeout, cancelled or lost
       │  ▲               │                       │
       │  ├───requeue─────┘                       │  preempted, unable to start, to be retried, or on request
       │  └───revive──────────────────────────────┘  a failure, on request
       └──────end──► cancelled

Each change is made in memory, marked for the next commit and told to the scheduler, with no wait between.
A running job keeps its hosts until its processes are gone. One that has ended is only in the store, and
changes only if it is revived, or was taken as lost and its result comes after all.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Final

from msgspec.structs import replace

from xce.clock import Clock
from xce.controller.catalog import Catalog
from xce.controller.feed import Feed
from xce.controller.hosts import Host, Hosts
from xce.controller.journal import Journal
from xce.controller.records import FAILURES, Job, Run, Submission, interned
from xce.controller.store.attempts import NOT_STARTED, PREEMPTED, Attempt
from xce.controller.store.lookups import find_arrays
from xce.controller.store.state import State
from xce.core.model.admission import Admission
from xce.core.model.decisions import Dispatch
from xce.core.model.events import JobStateChange, JobUpdate, LimitChange
from xce.core.model.specs import NEVER, JobRequest, JobState
from xce.tasks import StepInfo
from xce.text.units import DAY_NS, HOUR_NS, format_duration, format_size
from xce.wire.messages import Message
from xce.wire.requests import MAX_RETRIES
from xce.wire.working import Result, Retime, Stop

MAX_HISTORY: Final = 50  # entries a job; the latest are kept
REQUEUED: Final = "requeued"  # the outcome of an attempt that its owner, or the job itself, had run again
REQUEUE_DAYS: Final = 7  # for which a failed job's command and environment are kept


class Jobs(Catalog):
    def __init__(
        self, state: State, journal: Journal, feed: Feed, hosts: Hosts, clock: Clock, admission: Admission
    ) -> None:
        super().__init__(state, journal)
        self.on_finish: Callable[[Submission, Job], None] | None = None  # gets its last job to end
        self.now_ns = clock.now_ns
        self.unfinished = Counter[str]()  # these three: by queue
        self.running: Counter[str] = Counter()
        self.used_slots: Counter[str] = Counter()
        self.ended: Counter[str] = Counter()  # by state
        self._unstarted: dict[int, int] = {}  # by hour, the lowest id to end while pending
        self._began_ns = self.now_ns()
        self._feed = feed
        self._hosts = hosts
        self._admission = admission
        for _, alike in groupby(self.by_id.values(), attrgetter("submission_id", "request", "offered")):
            first, *rest = alike
            self._count(self.submission_of(first).user, first.asked, 1 + len(rest))
        for job in self.by_id.values():
            if job.run is not None:
                self._count_run(job, job.run, 1)

    def add(self, submission: Submission, jobs: Sequence[Job], cancelled_because: str = "") -> None:
        """Take in a submission's jobs, whose ids start from `next_id`."""
        self.submissions[submission.id] = submission
        self.next_id = jobs[-1].id + 1
        submission.unfinished = len(jobs)
        self._count(submission.user, jobs[0].request, len(jobs))
        for job in jobs:
            self.by_id[job.id] = job
            self._journal.save_job(job)
        if cancelled_because:
            for job in jobs:
                self.end(job, JobState.CANCELLED, cancelled_because)
        elif self._feed.backlog is not None:
            self._feed.backlog.extend(submission.job_ids)
        elif self._feed.scheduler is not None:
            self._feed.push(submission, jobs)

    def revive(self, submission: Submission, jobs: Sequence[Job], why: str) -> None:
        """Make some of a submission's failed jobs pending again. Its launch must have been kept."""
        if submission.id not in self.submissions:
            self.submissions[submission.id], submission.unfinished = submission, 0
            self._journal.reopen_submission(submission.id)
        submission.unfinished += len(jobs)
        for job in jobs:
            assert job.run is not None
            self._remember(job, f"{why}: {_account(job.run, job.state, job.exit_code, job.end_ns)}")
            job.lost_run, job.last_host = job.run if job.state is JobState.LOST else None, job.run.host
            job.state, job.run, job.end_ns, job.exit_code, job.note = JobState.PENDING, None, 0, -1, ""
            job.request, job.offered, job.avoid = interned(job.asked), "", ()
            job.retried = job.requeued_itself = 0
            self.by_id[job.id], job.released_ns = job, self.now_ns()
            self._count(submission.user, job.request, 1)
        if self._feed.backlog is not None and self._feed.scheduler is not None:
            self._feed.scheduler.link.abort("a job that it was to hear of as ended has been requeued")
        self._feed.push(submission, jobs)
        if submission.tasks:
            self._take_back_failures(submission, len(jobs))

    def update(self, job: Job, update: JobUpdate, why: str) -> None:
        """Change a pending job."""
        user = self.submission_of(job).user
        self._count(user, job.request, -1)
        job.request = interned(replace(job.request, **update.changes()))
        self._count(user, job.request, 1)
        if update.held is False:
            job.released_ns = self.now_ns()
        if job.avoid:  # its owner may have mended what kept it from starting
            job.avoid, update = (), replace(update, resreq=job.request.resreq)
        self._remember(job, why)
        if update.held is False and self.submission_of(job).gates:
            update = replace(update, held=True)
        self._feed.send_change(job.id, update)

    def open_gate(self, submission: Submission) -> None:
        """Open the first of its gates. After the last, only their owner holds its jobs."""
        submission.gates = submission.gates[1:]
        self._journal.save_submission(submission)
        for job in () if submission.gates else self.unfinished_of(submission):
            if not job.request.held:
                self._feed.send_change(job.id, JobUpdate(job.id, held=False))

    def hold_next(self, job: Job) -> None:
        """Have a running job held, should it be requeued."""
        job.request = interned(replace(job.request, held=True))
        self._journal.save_job(job)
        self._feed.send(JobUpdate(job.id, held=True))

    def set_throttle(self, array: Submission, throttle: int) -> None:
        array.throttle = throttle
        self._journal.save_submission(array)
        for job in self.unfinished_of(array):
            self._feed.send_change(job.id, JobUpdate(job.id, throttle=throttle))

    def retime(self, job: Job, run: Run, limit_ns: int, why: str, lasting: bool) -> None:
        """Change a running job's time limit. Unless that is `lasting`, a later run has the old one."""
        run.limit_ns, run.retimed = limit_ns, True
        self._feed.send(LimitChange(job.id, limit_ns))
        if lasting:
            job.request = interned(replace(job.request, limit_ns=limit_ns))
        else:
            self._feed.send(JobUpdate(job.id, limit_ns=job.request.limit_ns))
        self._remember(job, why if lasting else f"{why}, for this run only")
        self.tell_hosts(job, run, Retime((job.id, job.attempt), run.left_ns(self.now_ns())))

    def set_steps(self, job: Job, run: Run, steps: Iterable[StepInfo]) -> None:
        run.steps = tuple(steps)
        self._journal.save_job(job)

    def stop_avoiding(self, hosts: set[str]) -> None:
        """Let jobs try these hosts again, which could not start them."""
        for job in self.by_id.values():
            if not hosts.isdisjoint(job.avoid):
                self._avoid(job, tuple(other for other in job.avoid if other not in hosts))

    def start(self, job: Job, dispatch: Dispatch) -> None:
        host = self._hosts.by_name[dispatch.shares[0].host]
        job.false_starts += dispatch.attempt - job.attempt - 1  # those were refused
        job.state, job.attempt, job.lost_run = JobState.RUNNING, dispatch.attempt, None
        job.run = Run(self.now_ns(), dispatch.limit_ns, tuple(dispatch.shares), host.incarnation)
        if dispatch.queue and dispatch.queue != job.request.queue:
            job.offered, job.request = job.request.queue, interned(replace(job.request, queue=dispatch.queue))
        self._count_run(job, job.run, 1)
        self._journal.save_job(job)
        host.send(job)
        self._announce_start(job.id)

    def stop(self, job: Job, run: Run, becomes: JobState, why: str) -> None:
        """Have a running job's processes ended. Only a cancellation overrides an earlier purpose."""
        if run.stopping is None or becomes is JobState.CANCELLED:
            told = run.stopping is not None and not job.stop(run).warn  # a cancellation ends a warning
            run.stopping, job.note = becomes, why
            self._journal.save_job(job)
            if not told:
                self.tell_hosts(job, run, job.stop(run))

    def tell_hosts(self, job: Job, run: Run, message: Message) -> None:
        for host in self.hosts_running(job, run):
            self._hosts.tell(host, message)

    def cancel(self, job: Job, why: str) -> None:
        if job.run is None:
            self.end(job, JobState.CANCELLED, why)
        else:
            self.stop(job, job.run, JobState.CANCELLED, why)

    def ended_by_itself(self, job: Job, run: Run, result: Result) -> None:
        """End a job as its result says, unless it is to be tried again."""
        request, state, code = job.request, result.state, result.exit_code
        may_repeat = state in (JobState.FAILED, JobState.TIMEOUT) and run.stopping is not JobState.CANCELLED
        if run.stopping is JobState.PENDING and not run.preempted_by:  # as a job may ask just before it exits
            self.interrupted(job, run, "", code, result.run_ns)
            return
        if may_repeat and 0 < request.requeue_exit == code and job.requeued_itself < MAX_RETRIES:
            job.requeued_itself += 1
            outcome, why = REQUEUED, "as it asked"
        elif may_repeat and job.retried < request.retries:
            job.retried += 1
            outcome, why = state.value, f"for retry {job.retried} of {request.retries}"
        else:
            self.end(job, state, result.note, code, result.run_ns)
            return
        why = f"requeued {why}: {_account(run, state, code, self._end_ns(run, result.run_ns))}"
        self._requeue(job, run, outcome, why, code, result.run_ns)

    def interrupted(self, job: Job, run: Run, why: str, exit_code: int = -1, run_ns: int = -1) -> None:
        """Settle a running job that did not end by itself: it was stopped, or else it is lost."""
        becomes, why = (JobState.LOST, why) if run.stopping is None else (run.stopping, job.note)
        submission = self.submission_of(job)
        if becomes is JobState.PENDING and (submission.interactive or submission.once):
            self.end(job, JobState.CANCELLED, why, exit_code, run_ns)
        elif becomes is JobState.PENDING and run.preempted_by:
            self._requeue(job, run, PREEMPTED, f"requeued: {why}", exit_code, run_ns)
        elif becomes is JobState.PENDING:
            why += f": {_account(run, becomes, exit_code, self._end_ns(run, run_ns))}"
            self._requeue(job, run, REQUEUED, why, exit_code, run_ns)
        elif becomes is JobState.LOST and job.request.rerunnable:
            self._requeue(job, run, becomes.value, f"requeued: {why}", exit_code, run_ns)
            job.lost_run = run
        else:
            self.end(job, becomes, why, exit_code, run_ns)

    def try_elsewhere(self, job: Job, run: Run, avoid: tuple[str, ...], why: str) -> None:
        """Requeue a job whose command never began, rerunnable or not."""
        last_host = job.last_host
        self._avoid(job, avoid)
        self._requeue(job, run, NOT_STARTED, f"requeued: {why}", run_ns=0)
        job.false_starts, job.last_host = job.false_starts + 1, last_host

    async def end_after_all(self, host: Host, result: Result) -> None:
        """Take the result of an attempt that was given up as lost, unless the job has been started again."""
        if (job := self.by_id.get(result.job_id)) is not None:
            run, submission = job.lost_run, self.submission_of(job)
        elif 0 < result.job_id < self.next_id and (row := await self.read(result.job_id)):
            job, submission = row.job, row.submission
            run = job.run if job.state is JobState.LOST and job.id not in self.by_id else None
        else:
            return
        if run is None or (run.host, job.attempt) != (host.name, result.attempt):
            return
        was_lost = job.state is JobState.LOST
        if not was_lost:
            self.end(job, result.state)
        run.cpu_ns, run.mem_mib = result.cpu_ns, result.mem_mib
        run.signal, run.out_of_memory = result.signal, result.out_of_memory
        job.state, job.run, job.lost_run, job.note = result.state, run, None, result.note
        job.exit_code, job.end_ns = result.exit_code, self._end_ns(run, result.run_ns)
        self._add_history(job, f"its result came from {host.name} after it was taken as lost")
        self._journal.amend(job, Attempt.of(job, submission, run, job.state.value, job.end_ns, job.exit_code))
        if was_lost and submission.tasks and job.state is JobState.DONE:
            is_live = submission.id in self.submissions  # another task may have ended since that read
            stored = {} if is_live else await self._journal.scan(find_arrays, [submission.id])
            if array := self.submissions.get(submission.id) or stored.get(submission.id):
                self._take_back_failures(array, 1)

    def end(self, job: Job, state: JobState, why: str = "", exit_code: int = -1, run_ns: int = -1) -> None:
        job.state, job.note, job.exit_code, job.end_ns = state, why, exit_code, self._end_ns(job.run, run_ns)
        if job.run is not None:
            self._end_attempt(job, job.run, state.value, job.end_ns, exit_code)
        elif job.id < self._unstarted.get(hour := job.end_ns // HOUR_NS, NEVER):
            self._unstarted[hour] = job.id
        del self.by_id[job.id]
        self.ended[state.value] += 1
        self._journal.save_job(job)
        self._feed.send(JobStateChange(job.id, state, max(exit_code, 0)))
        self._announce_end(job.id)
        submission = self.submission_of(job)
        submission.unfinished -= 1
        self._count(submission.user, job.asked, -1)
        if submission.tasks and state is not JobState.DONE:
            self._add_failures(submission, 1)
        if state in FAILURES and not submission.interactive:
            self._journal.keep_launch(submission.id, self.today() + REQUEUE_DAYS + 1)
        if not submission.unfinished:
            del self.submissions[submission.id]
            self._journal.finish_submission(submission.id)
            self._announce_end(submission.id)
            if submission.notifies and self.on_finish is not None:
                self.on_finish(submission, job)

    def shift_times(self, step_ns: int) -> None:
        """Move the past with the clock. A begin time that was given as a time of day stays."""
        for submission in self.submissions.values():
            submission.submit_ns += step_ns
            self._journal.save_submission(submission)
        for job in self.by_id.values():
            if self.submission_of(job).begin_is_relative:
                job.request = interned(replace(job.request, begin_ns=job.request.begin_ns + step_ns))
                self._journal.save_job(job)
            if (run := job.run or job.lost_run) is not None:
                run.start_ns += step_ns
                self._journal.save_job(job)

    def first_unstarted(self, since_ns: int) -> int:
        """Return an id below which no job has ended since then while it was pending."""
        lately = (job_id for hour, job_id in self._unstarted.items() if hour >= since_ns // HOUR_NS)
        return min(lately, default=self.next_id) if since_ns >= self._began_ns else 0

    def today(self) -> int:
        return self.now_ns() // DAY_NS

    def on(self, host: Host) -> list[tuple[Job, Run]]:
        """Return the jobs that hold part of a host."""
        jobs = [self.by_id[job_id] for job_id in sorted(host.jobs)]
        return [(job, job.run) for job in jobs if job.run is not None]

    def hosts_running(self, job: Job, run: Run) -> list[Host]:
        """Return a job's first host, then the others that hold it for its steps."""
        hosts = (self._hosts.by_name[share.host] for share in run.shares)
        return [host for host in hosts if host.name == run.host or job.id in host.helping]

    def pending_count(self) -> int:
        return len(self.by_id) - self.running.total()

    def _requeue(
        self, job: Job, run: Run, outcome: str, why: str, exit_code: int = -1, run_ns: int = -1
    ) -> None:
        self._end_attempt(job, run, outcome, self._end_ns(run, run_ns), exit_code)
        job.state, job.run, job.note, job.last_host = JobState.PENDING, None, "", run.host
        job.request, job.offered = job.asked, ""
        self._remember(job, why)
        self._feed.send(JobStateChange(job.id, JobState.PENDING))

    def _count(self, user: str, request: JobRequest, jobs: int) -> None:
        self._admission.count(user, request, jobs)
        for queue in request.queue.split(","):
            self.unfinished[queue] += jobs

    def _add_failures(self, array: Submission, tasks: int) -> None:
        array.failures += tasks
        array.failed = array.failures != 0
        self._journal.save_submission(array)

    def _take_back_failures(self, array: Submission, tasks: int) -> None:
        self._add_failures(array, -tasks)
        if array.id in self.submissions:
            self._feed.send(JobStateChange(array.id, JobState.FAILED if array.failed else JobState.PENDING))

    def _avoid(self, job: Job, hosts: tuple[str, ...]) -> None:
        job.avoid = hosts
        self._journal.save_job(job)
        self._feed.send_change(job.id, JobUpdate(job.id, resreq=job.full_resreq()))

    def _end_ns(self, run: Run | None, run_ns: int) -> int:
        """Return when a run ended, given its length: its result may have been a long time on the way."""
        return self.now_ns() if run is None or run_ns < 0 else min(run.start_ns + run_ns, self.now_ns())

    def _remember(self, job: Job, what: str) -> None:
        self._add_history(job, what)
        self._journal.save_job(job)

    def _add_history(self, job: Job, what: str) -> None:
        job.history = (*job.history[1 - MAX_HISTORY :], (self.now_ns(), what))

    def _count_run(self, job: Job, run: Run, runs: int) -> None:
        """Count a run that begins (1) or ends (-1). A job waits in all its queues, but runs in one."""
        self.running[job.request.queue] += runs
        for queue in set(job.offered.split(",")) - {job.request.queue, ""}:
            self.unfinished[queue] -= runs
        for share in run.shares:
            self._hosts.by_name[share.host].count(job.id, share, runs)
            self.used_slots[job.request.queue] += runs * share.slots

    def _end_attempt(self, job: Job, run: Run, outcome: str, end_ns: int, exit_code: int) -> None:
        """Record an attempt, and free its hosts."""
        self._journal.add_attempt(Attempt.of(job, self.submission_of(job), run, outcome, end_ns, exit_code))
        self._count_run(job, run, -1)
        for share in run.shares:
            host = self._hosts.by_name[share.host]
            if job.id in host.helping:  # it takes no job until the steps there have ended
                host.helping.remove(job.id)
                host.strays.add((job.id, job.attempt))
                self._hosts.tell(host, Stop(((job.id, job.attempt),)))
                self._hosts.update(host)


def _account(run: Run, state: JobState, exit_code: int, end_ns: int) -> str:
    """Say how an attempt went, for the history of a job that has another."""
    ending = {JobState.TIMEOUT: "reached its limit", JobState.LOST: "was lost", JobState.PENDING: "stopped"}
    used = f"{format_duration(run.cpu_ns)} of CPU" + f" and {format_size(run.mem_mib)}" * (run.mem_mib > 0)
    how = ending.get(state, f"exited with {exit_code}")
    return f"it {how} after {format_duration(end_ns - run.start_ns)} on {run.host}, having used {used}"
