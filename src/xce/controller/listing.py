"""Requests that change nothing. Jobs are listed a page at a time, ended or not, in the order of their ids."""

import asyncio
from asyncio import FIRST_COMPLETED
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final

from msgspec.structs import asdict, fields, replace

from xce.controller.cluster import Cluster
from xce.controller.feed import SIDE_QUESTION_TIMEOUT_S
from xce.controller.peers import Peer
from xce.controller.records import UNFINISHED, Description, Job, Run
from xce.controller.store import lookups
from xce.controller.store.attempts import granted
from xce.controller.store.lookups import Listed, Selection
from xce.controller.store.pasts import add_pasts
from xce.core.model.reasons import Cause, Reason
from xce.core.model.specs import NEVER, WHOLE, JobRequest, JobState
from xce.core.resreq import parse_resreq
from xce.errors import InputError, XceError
from xce.text.units import SECOND_NS
from xce.text.why import reason_in_short
from xce.wire import queries, requests
from xce.wire.administration import QueueList
from xce.wire.messages import output_path

MAX_PARENTS_SHOWN: Final = 100  # of each kind
MAX_EXTRAS: Final = 32
MAX_STEP_PARTS: Final = 50_000  # the hosts of all the steps on a page

_EMPTY: Final[dict[str, Any]] = {
    field.name: field.type() for field in fields(requests.JobInfo) if field.required and field.name != "state"
}
_BLANK: Final = requests.JobInfo(state=JobState.PENDING, **_EMPTY)
_NO_REASON: Final = ("", "", "")
_WAITS: Final = ("after", "after_any", "after_fail", "after_each")

Why = tuple[str, str, str]  # in words, then its cause and subject
Extras = dict[int, tuple[Any, ...]]  # by submission that the peer may see: its folder, and then some labels


async def list_jobs(cluster: Cluster, peer: Peer, request: requests.ListJobs) -> requests.JobList:
    if "\0" in request.user:
        raise InputError("a user's name cannot hold a NUL character")
    if len(request.extras) > MAX_EXTRAS:
        raise InputError(f"a brief listing has at most {MAX_EXTRAS} extras")
    if (ranges := await _ranges(cluster, request)) is None:
        return requests.JobList((), 0)
    selection = Selection(
        limit=max(1, min(request.limit, requests.MAX_PAGE)),
        ranges=ranges,
        states=request.states or (() if ranges else UNFINISHED),
        user=request.user,
        newest_first=request.newest_first,
        cursor=request.cursor,
        name=request.name,
        ended_since_ns=min(request.ended_since_ns, NEVER),
        first_unstarted=cluster.jobs.first_unstarted(request.ended_since_ns),
    )
    page, cursor = await _page(cluster, selection)
    if not request.brief and (length := _with_room_for_steps(page)) < len(page):
        page, cursor = page[:length], page[length - 1].job.id
    reasons = await _reasons(cluster, [row.job for row in page if row.job.state is JobState.PENDING])
    extras = _extras(peer, page, request.extras) if request.brief and request.extras else {}
    firsts, siblings = _fold(page, reasons, extras, request.brief) if request.fold else (page, {})
    now_ns, infos = cluster.jobs.now_ns(), []
    for row in firsts:
        info = _describe(cluster, peer, row, reasons.get(row.job.id, _NO_REASON), now_ns)
        if not request.brief:
            info = _add_details(cluster, peer, row, info)
        elif values := extras.get(row.submission.id):
            labels = {name: text for name, text in zip(request.extras, values[1:], strict=True) if text}
            info = replace(info, cwd=values[0], labels=labels)
        infos.append(replace(info, siblings=tuple(siblings[info.id])) if siblings.get(info.id) else info)
    if request.past:
        infos = await cluster.journal.scan(add_pasts, firsts, infos)
    return requests.JobList(tuple(infos), cursor)


def _with_room_for_steps(page: list[Listed]) -> int:
    """Return how many of these jobs one reply can hold, with their steps."""
    parts = 0
    for at, row in enumerate(page):
        if (run := row.job.run) and run.steps:
            parts += sum(len(step.shares) for step in run.steps)
            if parts > MAX_STEP_PARTS:
                return at + 1
    return len(page)


async def _ranges(cluster: Cluster, request: requests.ListJobs) -> list[range] | None:
    """Return the ids that a request is narrowed to: none if it is not, and None if no job is left."""
    every = range(1, cluster.jobs.next_id)
    ids = [each for each in request.ids if each in every or not request.lenient]
    if request.tasks:
        tasks = [task for task in request.tasks if task[0] in every]
        cluster.jobs.check_known([array_id for array_id, _ in tasks])
        ids += await cluster.journal.scan(lookups.find_tasks, tasks)
    ranges = await cluster.jobs.ranges(ids, purged_too=request.lenient)
    if not ranges and (request.ids or request.tasks):
        return None
    if not (request.since_ns or request.until_ns):
        return ranges
    until_ns = request.until_ns or NEVER
    period = await cluster.journal.scan(lookups.find_period, request.since_ns, until_ns, every)
    within = (range(max(ids.start, period.start), min(ids.stop, period.stop)) for ids in ranges or [every])
    return list(filter(None, within)) or None


async def _page(cluster: Cluster, selection: Selection) -> tuple[list[Listed], int]:
    """Return a page and the cursor after it. Unfinished jobs need no decoding, since they are in memory."""
    journal, jobs = cluster.journal, cluster.jobs
    if not selection.states or not set(selection.states) <= set(UNFINISHED):
        page = await journal.scan(lookups.select_jobs, selection)
        return page, page[-1].job.id if len(page) == selection.limit else 0
    rows = await journal.scan(lookups.select_described, selection)
    live = [
        (job, jobs.submissions[job.submission_id], described)
        for job_id, described in rows
        if (job := jobs.by_id.get(job_id)) and job.state in selection.states
    ]
    arrays = list({submission.id for _, submission, described in live if described is None})
    of_arrays = await journal.scan(lookups.find_descriptions, arrays) if arrays else {}
    page = [Listed(job, each, described or of_arrays[each.id]) for job, each, described in live]
    return page, rows[-1][0] if len(rows) == selection.limit else 0


async def _reasons(cluster: Cluster, pending: list[Job]) -> dict[int, Why]:
    ids = tuple([job.id for job in pending])
    if not ids:
        return {}
    if answer := await cluster.feed.ask_aside(queries.FindReasons(ids), queries.Reasons):
        distinct = list(map(_why, answer.reasons))
        found = dict(zip(ids, map(distinct.__getitem__, answer.places), strict=True))
        if any(reason.cause is Cause.HELD for reason in answer.reasons):
            found |= {job.id: _why(reason) for job in pending if (reason := _gated(cluster, job))}
        return found
    if cluster.feed.fault:
        unknown = f"scheduler failed: {cluster.feed.fault}"
    elif cluster.unwritable:
        unknown = "the store's disk is full"
    else:
        unknown = "scheduler not connected" if cluster.feed.scheduler is None else "scheduler busy"
    held = _why(Reason(Cause.HELD))
    return {job.id: held if job.request.held else (unknown, "", "") for job in pending}


def _gated(cluster: Cluster, job: Job | None) -> Reason | None:
    """Return what a job waits for, if the scheduler takes it to be held only because of its gates."""
    submission = job and not job.request.held and cluster.jobs.submissions.get(job.submission_id)
    if not (submission and submission.gates):
        return None
    return Reason(Cause.DEPENDENCY, str(submission.gates[0][0].job_id))


def _why(reason: Reason) -> Why:
    return reason_in_short(reason), reason.cause.value, reason.subject


def _extras(peer: Peer, page: list[Listed], names: tuple[str, ...]) -> Extras:
    found, with_cwd = Extras(), "cwd" in names
    for row in page:
        if (submission := row.submission).id not in found and peer.may_touch(submission.user):
            description = row.description
            found[submission.id] = (description.cwd * with_cwd, *map(description.labels.get, names))
    return found


def _fold(
    page: list[Listed], reasons: dict[int, Why], extras: Extras, brief: bool
) -> tuple[list[Listed], dict[int, list[requests.Sibling]]]:
    """Return the first job of each kind, and its siblings. Jobs share details only within an array."""
    firsts: list[Listed] = []
    siblings: dict[int, list[requests.Sibling]] = {}
    kinds: dict[object, list[requests.Sibling]] = {}
    for row in page:
        job, submission = row.job, row.submission
        if job.state is not JobState.PENDING or job.attempt or submission.interactive:
            firsts.append(row)
            continue
        owner = submission.id if submission.tasks or not brief else submission.user
        kind = job.request, owner, reasons.get(job.id), extras.get(submission.id)
        if (others := kinds.get(kind)) is None:
            kinds[kind] = siblings[job.id] = []
            firsts.append(row)
        else:
            others.append(requests.Sibling(job.id, job.index, row.name, submission.submit_ns))
    return firsts, siblings


def _describe(cluster: Cluster, peer: Peer, row: Listed, why: Why, now_ns: int) -> requests.JobInfo:
    job, submission, run = row.job, row.submission, row.job.run
    reason, cause, subject = why if job.state is JobState.PENDING else (job.note, "", "")
    live = cluster.jobs.by_id.get(job.id)
    if job.state is JobState.FAILED and not peer.may_touch(submission.user):
        reason = ""  # a worker's note may name the owner's files
    elif live and run and (silent := _unreachable(cluster, run)):
        reason = f"{silent}; {reason}" if reason else silent
    # Copying a few fields at a time is far quicker than naming them all at once.
    info = replace(
        _blank_info(job.request, "" if run else _default_resreq(cluster, job.request.queue)),
        id=job.id,
        array_id=submission.array_id,
        index=job.index,
        name=row.name,
        user=submission.user,
        state=job.state,
        reason=reason,
        submit_ns=submission.submit_ns,
        end_ns=job.end_ns,
        exit_code=job.exit_code,
        attempt=job.runs,
        cancelled_by=job.cancelled_by,
        elapsed_ns=max(0, (job.end_ns or now_ns) - (run.start_ns if run else submission.submit_ns)),
    )
    if cause or submission.tasks or submission.interactive:
        info = replace(
            info,
            cause=cause,
            subject=subject,
            throttle=submission.throttle,
            array_size=submission.tasks,
            interactive=submission.interactive,
        )
    if run is None:
        return info
    used = live.run if live and live.run else run  # samples are not stored
    slots, mem_mib, gpus = granted(run)
    return replace(
        info,
        start_ns=run.start_ns,
        limit_ns=run.limit_ns,
        hosts=",".join([share.host for share in run.shares]),
        cpu_ns=used.cpu_ns,
        mem_mib=used.mem_mib,
        gpus=gpus,
        asked_mem_mib=mem_mib,
        host_count=len(run.shares),
        held_slots=slots,
        signal=run.signal,
        out_of_memory=run.out_of_memory,
        stopping=job.state is JobState.RUNNING and run.stopping is not None,
    )


def _add_details(cluster: Cluster, peer: Peer, row: Listed, info: requests.JobInfo) -> requests.JobInfo:
    job, submission, jobs = row.job, row.submission, cluster.jobs
    if not peer.may_touch(submission.user):
        return replace(info, history=job.history)
    description = row.description
    waits = _WAITS if job.state is JobState.PENDING and not job.attempt else ()
    return replace(
        info,
        history=job.history,
        command=description.command,
        output=_output(row, description),
        error=_output(row, description, error=True) if description.error else b"",
        cwd=description.cwd,
        labels=description.labels,
        steps=job.run.steps if job.run else (),
        parents=tuple(
            (how, each, each not in jobs.by_id)
            for how in waits
            for each in getattr(submission, how)[:MAX_PARENTS_SHOWN]
            if jobs.is_unfinished(each)
        ),
    )


def _default_resreq(cluster: Cluster, queues: str) -> str:
    first = queues.partition(",")[0]
    return next((queue.resreq for queue in cluster.config.queues if queue.name == first), "")


@lru_cache(maxsize=1024)
def _blank_info(request: JobRequest, default_resreq: str) -> requests.JobInfo:
    least = parse_resreq(request.resreq).or_else(parse_resreq(default_resreq)).least(request.slots)
    gpus = round(least["gpus"] / WHOLE, 2)  # a part that goes by memory is not yet known
    info = replace(_BLANK, **asdict(request))
    return replace(
        info, gpus=gpus, asked_mem_mib=least["mem"], host_count=least["hosts"], held_slots=request.slots
    )


def _unreachable(cluster: Cluster, run: Run) -> str:
    hosts = cluster.hosts.by_name
    silent = [share.host for share in run.shares if share.host in hosts and hosts[share.host].worker is None]
    if len(silent) > 1:
        return f"{silent[0]} and {len(silent) - 1:,} more of its hosts are unreachable"
    return f"{silent[0]} is unreachable" if silent else ""


def _output(row: Listed, description: Description, error: bool = False) -> bytes:
    job = row.job
    pattern = (error and description.error) or description.output
    host = job.run.host if job.run else job.last_host
    return output_path(description.cwd, pattern, job.id, row.submission.array_id, job.index, host)


async def list_factors(cluster: Cluster, peer: Peer, request: requests.ListFactors) -> requests.Factors:
    if len(request.job_ids) > requests.MAX_PAGE:
        raise InputError(f"ask for the priorities of at most {requests.MAX_PAGE:,} jobs at a time")
    return await cluster.feed.ask(request, requests.Factors, SIDE_QUESTION_TIMEOUT_S)


async def wait(cluster: Cluster, peer: Peer, request: requests.Wait) -> requests.Waited:
    jobs = cluster.jobs
    ranges = await jobs.ranges(request.ids)
    with suppress(TimeoutError):
        async with asyncio.timeout(request.timeout_ns / SECOND_NS or None):
            for each in request.ids:
                if jobs.is_unfinished(each) and not peer.link.ended:
                    await asyncio.wait([jobs.ending(each), peer.link.closed], return_when=FIRST_COMPLETED)
    return requests.Waited(await cluster.journal.scan(lookups.count_states, ranges))


async def why(cluster: Cluster, peer: Peer, request: requests.Why) -> queries.Explained:
    await cluster.jobs.ranges([request.job_id])  # refuses an id that is unknown or purged
    answer = await cluster.feed.ask(request, queries.Explained)
    if answer.explanation and (reason := _gated(cluster, cluster.jobs.by_id.get(request.job_id))):
        return replace(answer, explanation=replace(answer.explanation, reason=reason), forecast=None)
    return answer


async def get_story(cluster: Cluster, peer: Peer, request: requests.GetStory) -> requests.Story:
    row = await cluster.jobs.find(request.job_id)
    peer.check_owner(request.job_id, row.submission.user, "read its story")
    return await cluster.feed.ask(request, requests.Story)


async def read_log(cluster: Cluster, peer: Peer, request: requests.ReadLog) -> requests.LogChunk:
    job_id, row = request.job_id, await cluster.jobs.find(request.job_id)
    owner, run, ended = row.submission.user, row.job.run, row.job.state not in UNFINISHED
    peer.check_owner(job_id, owner, "read its output")
    if not (name := run.host if run else row.job.last_host):
        return requests.LogChunk(b"", ended)
    host = cluster.hosts.by_name.get(name)
    if host is None or host.worker is None:
        path = _output(row, row.description, request.error).decode(errors="replace")
        raise XceError(f"the worker of {name} is not connected; the output of job {job_id} is {path} there")
    question = queries.ReadOutput(owner, _output(row, row.description, request.error), max(request.offset, 0))
    return requests.LogChunk((await host.worker.ask(question, requests.LogChunk)).data, ended)


async def read_script(cluster: Cluster, peer: Peer, request: requests.ReadScript) -> requests.LogChunk:
    [ids] = await cluster.jobs.ranges([request.job_id])
    submission = (await cluster.jobs.find(ids[0])).submission
    peer.check_owner(request.job_id, submission.user, "read its script")
    launch = await cluster.journal.scan(lookups.find_launch, submission.id)
    if not (launch and launch.script):
        raise XceError(f"job {request.job_id} has no script, or has ended and its script is no longer kept")
    return requests.LogChunk(launch.script)


async def list_hosts(cluster: Cluster, peer: Peer, request: requests.ListHosts) -> requests.HostList:
    usage = await cluster.feed.ask_aside(queries.FindUsage(), queries.ResourceUsage)
    used = usage.used if usage else {}
    hosts = tuple(
        requests.HostInfo(
            host.record.spec,
            host.state,
            len(host.jobs),
            used.get(name, {})
            | {"slots": host.used_slots, "mem": host.used_mem_mib, "gpus": len(host.used_gpus)},
            (peer.is_admin and host.record.fault) or host.record.closed_because or host.worker_note,
            tuple(host.used_gpus[at] for at in range(host.record.spec.resources.get("gpus", 0))),
        )
        for name, host in sorted(cluster.hosts.by_name.items())
    )
    shared = {
        name: (used.get("", {}).get(name, 0), total) for name, total in cluster.config.resources.items()
    }
    return requests.HostList(hosts, shared)


async def list_queues(cluster: Cluster, peer: Peer, request: requests.ListQueues) -> QueueList:
    jobs, pending = cluster.jobs, cluster.jobs.unfinished - cluster.jobs.running
    return QueueList(cluster.config, dict(pending), dict(+jobs.running), dict(+jobs.used_slots))


async def get_status(cluster: Cluster, peer: Peer, request: requests.GetStatus) -> requests.Status:
    pending, running = cluster.jobs.pending_count(), cluster.jobs.running.total()
    open_hosts = sum(host.takes_jobs for host in cluster.hosts.by_name.values())
    fault = cluster.feed.fault if cluster.feed.stalled else ""
    return requests.Status(cluster.feed.ready, open_hosts, pending, running, cluster.configured, fault)
