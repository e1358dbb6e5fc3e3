"""Taking in submissions. One is checked whole before anything changes, and a token makes one job."""

import asyncio
import os
import shlex
import signal
from functools import partial
from itertools import chain
from sys import intern
from typing import Final

from msgspec.structs import replace

from xce.controller.cluster import Cluster
from xce.controller.gates import check_gates, watch_gates
from xce.controller.jobs import Jobs
from xce.controller.peers import Peer
from xce.controller.records import Description, Job, Submission, interned, unmet
from xce.controller.steps import Steps
from xce.controller.store.lookups import Purged, Selection, find_submitted, select_jobs
from xce.core.model.admission import Member, Refused, Rule
from xce.core.model.events import JobStateChange
from xce.core.model.specs import MAX_QUEUES, MAX_SLOTS, NEVER, JobRequest, JobSpec, JobState, blank_spec
from xce.core.resreq import parse_resreq
from xce.errors import InputError, XceError
from xce.options import OPTIONS
from xce.text.units import MAX_DURATION_NS, MINUTE_NS, format_duration
from xce.text.wording import suggest
from xce.wire.queries import FindStart, Foreseen
from xce.wire.requests import MAX_ARRAY_TASKS, MAX_RETRIES, Submit, Submitted

MAX_NAME: Final = 256  # characters, of a job, a project or the like
MAX_LABELS: Final = 16_384  # characters, in all
MAX_PATH: Final = 4_096
MAX_DEPENDENCIES: Final = 1_000_000  # an array's tasks times its parents
MAX_RESREQ_TEXT: Final = 50_000_000  # an array's tasks times its requirement's characters; each stores a copy
MAX_AFTER_EACH: Final = 16
MAX_UNFINISHED: Final = 5_000_000
MAX_GRACE_NS: Final = MINUTE_NS  # in a queue that sets none
DISPATCH_WAIT_S: Final = 0.002  # for a job's dispatch to share its submission's commit
_COMMAND_SHOWN: Final = 2_000


class Submitting:
    def __init__(self, cluster: Cluster, steps: Steps) -> None:
        self._steps = steps
        self._cluster = cluster
        self._under_way: dict[tuple[str, bytes], asyncio.Event] = {}

    async def submit(self, peer: Peer, submit: Submit) -> Submitted:
        if submit.trial:
            return await self._try_out(peer, submit)
        key = (peer.name, submit.token)
        while key in self._under_way:  # the client has given up on another connection
            await self._under_way[key].wait()
        self._under_way[key] = asyncio.Event()
        journal = self._cluster.journal
        alone = not journal.burst_left_s()  # else its dispatch shares the commit of the next
        try:
            submission, job = await self._find(*key) or await self._add(peer, submit)
            await journal.committed(DISPATCH_WAIT_S if alone and self._may_start(submission) else 0)
            journal.expect_submission()
        finally:
            self._under_way.pop(key).set()
        obstacle = await self._cluster.feed.obstacle(job.spec(submission))
        return Submitted(submission.id, submission.tasks, job.asked.queue, obstacle)

    async def _try_out(self, peer: Peer, submit: Submit) -> Submitted:
        """Foresee the start of one such job, as if it waited for no other."""
        cluster, now_ns = self._cluster, self._cluster.jobs.now_ns()
        self._check(submit)
        spec = await _possible(cluster, await cluster.members.find(peer.name, peer.is_admin), submit)
        begin_ns = now_ns + submit.delay_ns if submit.delay_ns else spec.begin_ns
        spec = replace(spec, id=cluster.jobs.next_id, submit_ns=now_ns, begin_ns=begin_ns, held=False)
        found = await cluster.feed.ask(FindStart(spec), Foreseen)
        return Submitted(spec.id, len(submit.indices), spec.queue, "", found.start_ns, found.hosts)

    def _check(self, submit: Submit) -> None:
        _check_submit(submit)
        check_gates(submit.gates)
        gated = tuple(condition.job_id for gate in submit.gates for condition in gate)
        self._cluster.jobs.check_known(
            submit.after + submit.after_any + submit.after_fail + submit.after_each + gated
        )

    def _may_start(self, submission: Submission) -> bool:
        """Guess that a dispatch is on its way: there is a scheduler, and nothing else is pending."""
        jobs = self._cluster.jobs
        return self._cluster.feed.ready and jobs.pending_count() == len(submission.job_ids)

    async def _find(self, user: str, token: bytes) -> tuple[Submission, Job] | None:
        if not 8 <= len(token) <= 64:
            raise InputError("a submission's token must have 8 to 64 bytes")
        journal = self._cluster.journal
        if (submission := await journal.look_up(find_submitted, user, token)) is None:
            return None
        [first] = await journal.look_up(select_jobs, Selection(1, [submission.job_ids]))
        return submission, first.job

    async def _add(self, peer: Peer, submit: Submit) -> tuple[Submission, Job]:
        cluster, jobs, launch = self._cluster, self._cluster.jobs, submit.launch
        if cluster.unwritable:
            raise XceError(cluster.unwritable)
        self._check(submit)
        parents = submit.after + submit.after_any + submit.after_fail
        owner = await cluster.members.find(peer.name, peer.is_admin)
        counterparts = await _counterparts(jobs, submit)
        if submit.only_if_possible:
            await _possible(cluster, owner, submit)
        outcomes: dict[int, JobState] = {}
        purged = await jobs.learn_outcomes([*parents, *chain.from_iterable(counterparts)], outcomes)
        if purged := purged - set(submit.after_any).difference(submit.after, submit.after_fail):
            raise Purged(min(purged), "; whether it succeeded is not known, so submit without waiting for it")
        # Nothing waits from here on, so the config and the parents stay as they are.
        outcomes = {each: state for each, state in outcomes.items() if not jobs.is_unfinished(each)}
        succeeded = {each for each, state in outcomes.items() if state is JobState.DONE}
        now_ns = jobs.now_ns()
        begin_ns = now_ns + submit.delay_ns if submit.delay_ns else submit.request.begin_ns
        request = _admitted(cluster, owner, replace(submit.request, begin_ns=begin_ns), len(counterparts))
        check_room(cluster, len(counterparts))
        submission = Submission(
            id=jobs.next_id,
            tasks=len(submit.indices),
            user=intern(peer.name),
            submit_ns=now_ns,
            after=tuple(sorted(set(submit.after) - outcomes.keys())),
            after_any=tuple(sorted(set(submit.after_any) - outcomes.keys())),
            after_fail=tuple(sorted(set(submit.after_fail) - outcomes.keys())),
            after_each=submit.after_each,
            notifies=bool(launch.notify),
            throttle=submit.throttle if submit.indices else 0,
            launch_bytes=sum(map(len, (*launch.argv, launch.environment, launch.script))),
            interactive=submit.interactive,
            begin_is_relative=submit.delay_ns > 0,
            once=submit.once,
            gates=submit.gates,
        )
        indices = submit.indices or (0,)
        added = [
            Job(job_id, submission.id, index, request, after=own and tuple(sorted(set(own) - succeeded)))
            for job_id, index, own in zip(submission.job_ids, indices, counterparts, strict=True)
        ]
        unmet_by = [each for each in submit.after if each in outcomes and each not in succeeded]
        unmet_by += [each for each in submit.after_fail if each in succeeded]
        doom = unmet(submit.after_fail, unmet_by[0]) if unmet_by else ""
        cluster.journal.add_submission(submission, submit.token, _describe(submit), launch)
        jobs.add(submission, added, cancelled_because=doom)
        for each in sorted(set(chain.from_iterable(counterparts)) & outcomes.keys() - succeeded):
            cluster.feed.send(JobStateChange(each, outcomes[each]))
        watch_gates(cluster, submission)
        if submission.interactive:
            self._steps.expect(submission.id)
        return submission, added[0]


async def _counterparts(jobs: Jobs, submit: Submit) -> list[tuple[int, ...]]:
    """Return, for each job, the tasks with its index in the arrays that it follows task for task."""
    columns, refusal = [], partial(InputError, about="job")
    for array_id in dict.fromkeys(submit.after_each):
        ranges = await jobs.ranges([array_id])
        if array_id in ranges[0] or not submit.indices:
            raise refusal(f"--after-each is for an array that follows another, unlike this and {array_id}")
        ids = {row.job.index: row.job.id for row in await jobs.stored(ranges)}
        if missing := [index for index in submit.indices if index not in ids]:
            raise refusal(f"array {array_id} has no task {missing[0]}, for this array's to follow")
        columns.append([ids[index] for index in submit.indices])
    return list(zip(*columns, strict=True)) or [()] * max(1, len(submit.indices))


def _admitted(cluster: Cluster, owner: Member, request: JobRequest, jobs: int) -> JobRequest:
    queue = request.queue or cluster.config.queues[0].name
    return admit(cluster, owner, checked(cluster, replace(request, queue=queue)), jobs)


async def _possible(cluster: Cluster, owner: Member, submit: Submit) -> JobSpec:
    """Return one of its jobs as the scheduler would get it, or raise why it could never run."""
    request = _admitted(cluster, owner, submit.request, len(submit.indices) or 1)
    throttle = submit.throttle if submit.indices else 0
    spec = replace(blank_spec(request), id=cluster.jobs.next_id, user=owner.name, throttle=throttle)
    if obstacle := await cluster.feed.obstacle(spec):
        raise XceError(f"the job could never run as the cluster stands: {obstacle}", about="hosts")
    return spec


def check_room(cluster: Cluster, jobs: int) -> None:
    if len(cluster.jobs.by_id) + jobs > MAX_UNFINISHED:
        raise XceError(f"the cluster may hold {MAX_UNFINISHED:,} unfinished jobs; wait for some to end")


def admit(
    cluster: Cluster, owner: Member, request: JobRequest, jobs: int = 1, was: JobRequest | None = None
) -> JobRequest:
    """Return the request with its project and QOS filled in, or raise why the policy does not allow it."""
    queues = [queue for queue in cluster.config.queues if queue.name in request.queue.split(",")]
    resreq = parse_resreq(request.resreq)
    needs = (resreq.or_else(parse_resreq(queue.resreq)).least(request.slots).values() for queue in queues)
    project, qos = cluster.admission.admit(
        owner, request, list(map(min, zip(*needs, strict=True))), jobs, was
    )
    for queue in queues:
        if request.grace_ns > (most := queue.max_grace_ns or MAX_GRACE_NS):
            problem = f"allows a grace of at most {format_duration(most)}; an admin can raise its max_grace"
            raise Refused(Rule.SIZE, f"queue {queue.name} {problem}")
    return interned(replace(request, project=project, qos=qos))


def checked(cluster: Cluster, request: JobRequest) -> JobRequest:
    """Return a request that makes sense, whoever asks, with each of its queues named once."""
    queues = [queue.name for queue in cluster.config.queues]
    names = dict.fromkeys(name.strip() for name in request.queue.split(",", MAX_QUEUES))
    _check_range("the number of a job's queues", len(names), 1, MAX_QUEUES)
    for name in names:
        if name not in queues:
            raise InputError(f"there is no queue {name[:80]!r}; {suggest(name[:80], queues)}", about="queue")
    if request.resreq:
        parse_resreq(request.resreq)
    _check_range("a time limit in nanoseconds", request.limit_ns, 0, MAX_DURATION_NS)
    _check_range("a begin time in nanoseconds", request.begin_ns, 0, NEVER - 1)
    _check_range("a grace in nanoseconds", request.grace_ns, 0, MAX_DURATION_NS)
    _check_range("a warning in nanoseconds", request.warning_ns, 0, MAX_DURATION_NS)
    _check_range("a warning's signal", request.warning_signal, 0, signal.SIGRTMAX)
    _check_range("a job's retries", request.retries, 0, MAX_RETRIES)
    _check_range("the exit code that requeues a job", request.requeue_exit, 0, 255)
    if request.warning_scope not in ("", "batch", "steps", "all"):
        raise InputError("a warning goes to the batch script, to the steps or to all")
    if request.warning_ns >= request.limit_ns > 0 and not request.warning_scope:
        warning, limit = format_duration(request.warning_ns), format_duration(request.limit_ns)
        raise InputError(
            f"a warning {warning} before a time limit of {limit} would come before the job starts"
        )
    for option in OPTIONS:
        kind, value = option.kind, getattr(request, option.field, None)
        if kind == "name" and value:
            _check_range(f"the length of a job's {option.name}", len(value), 0, MAX_NAME)
        elif isinstance(kind, range) and value is not None:
            _check_range(f"a job's {option.name}", value, kind[0], kind[-1])
    return replace(request, queue=",".join(names))


def _check_submit(submit: Submit) -> None:
    launch, indices, request = submit.launch, submit.indices, submit.request
    _check_range("a delay in nanoseconds", submit.delay_ns, 0, MAX_DURATION_NS)
    _check_range("the number of an array's tasks", len(indices), 0, MAX_ARRAY_TASKS, "array")
    _check_range("an array's lowest index", min(indices, default=0), 0, NEVER)
    _check_range("an array's throttle", submit.throttle, 0, MAX_SLOTS)
    parents = len(submit.after + submit.after_any + submit.after_fail + submit.after_each)
    _check_range("an array's tasks times its parents", len(indices) * parents, 0, MAX_DEPENDENCIES)
    _check_range("the number of arrays to follow task for task", len(submit.after_each), 0, MAX_AFTER_EACH)
    text = len(indices) * len(submit.request.resreq)
    _check_range("an array's tasks times the length of its requirement", text, 0, MAX_RESREQ_TEXT)
    _check_range("the length of a name", len(submit.name), 0, MAX_NAME)
    paths = (launch.cwd, launch.output, launch.error, launch.input)
    _check_range("the length of a path", max(map(len, paths)), 0, MAX_PATH)
    _check_range("the length of a job's labels", sum(map(len, chain(*submit.labels.items()))), 0, MAX_LABELS)
    _check_range("a umask", launch.umask, 0, 0o777)
    if len(set(indices)) < len(indices):
        raise InputError("an array names the same index twice")
    if submit.interactive and (indices or request.rerunnable or request.retries or request.requeue_exit):
        raise InputError("an interactive job cannot be an array, rerunnable or retried")
    if not launch.argv or not launch.argv[0]:
        raise InputError("a job needs a command")
    if not launch.cwd.startswith(b"/"):
        raise InputError("a job's directory must be an absolute path")
    if b"\0" in b"".join((*launch.argv, *paths, launch.notify)):
        raise InputError("a job's command, directory and output cannot hold a NUL character")


def _check_range(what: str, value: int, lowest: int, highest: int, about: str = "") -> None:
    if not lowest <= value <= highest:
        raise InputError(f"{what} must be from {lowest:,} to {highest:,}, not {value:,}", about=about)


def _describe(submit: Submit) -> Description:
    launch = submit.launch
    words = [word[:_COMMAND_SHOWN].decode(errors="replace") for word in launch.argv[:_COMMAND_SHOWN]]
    command = shlex.join(words)
    shown = command if len(command) <= _COMMAND_SHOWN else command[:_COMMAND_SHOWN] + "..."
    name = submit.name or os.path.basename(words[0])[:MAX_NAME]
    return Description(name, shown, launch.cwd, launch.output, launch.error, submit.labels)
