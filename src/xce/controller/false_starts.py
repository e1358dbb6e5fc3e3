"""Jobs whose command never began: is the fault the host's, or the job's?

The other hosts are asked whether they could start it, which needs no free slot. If none could, the job
fails and no host is blamed. Otherwise it waits again, for the hosts that have not failed it. A host is
blamed only for what most others can start, and is closed when that keeps happening.
"""

import asyncio
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from xce.controller import log
from xce.controller.cluster import Cluster
from xce.controller.hosts import Host
from xce.controller.records import Job, Run
from xce.core.model.specs import HostGrant, JobState
from xce.core.resreq import MAX_LENGTH
from xce.errors import XceError
from xce.text.units import SECOND_NS
from xce.wire.messages import Launch
from xce.wire.working import Result, Start, Task, Tried, TryStart

FAILURES_TO_CLOSE: Final = 5  # in a row
HOSTS_ASKED: Final = 16
UNFORESEEN_TRIES: Final = 3  # for a job that fails on hosts that expected to start it
LAPSE_S: Final = 600  # of a closure on the word of one other host, whose folder it may be that is special
ANSWERS_LAST_S: Final = 1.0  # for the other tasks of an array

Answers = dict[str, bool | None]  # by host: whether it could start the job, if it said


class FalseStarts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._jobs = cluster.jobs
        self._hosts = cluster.hosts
        self._surveys: dict[tuple[int, str], asyncio.Task[Answers]] = {}
        self._suspects: dict[int, tuple[Host, Result, int]] = {}  # by job: to blame if it begins elsewhere
        for host in self._hosts.by_name.values():
            cluster.in_background(self._open_when_due(host))

    async def settle(self, host: Host, job: Job, run: Run, result: Result) -> None:
        answers = await self._survey(host, job)
        others = {name: answer for name, answer in answers.items() if name != host.name}
        avoid = tuple(sorted({*job.avoid, host.name, *(name for name in others if others[name] is False)}))
        if not self._jobs.is_running(job, run):
            return
        spec = replace(job, avoid=avoid).spec(self._jobs.submission_of(job))
        hopeless = (
            others.keys() <= set(avoid)
            or len(spec.resreq) > MAX_LENGTH
            or (answers.get(host.name) and job.false_starts + 1 >= UNFORESEEN_TRIES)
            or await self._cluster.feed.obstacle(spec)
        )
        if not self._jobs.is_running(job, run):
            return
        if run.stopping is not None:
            self._jobs.interrupted(job, run, result.note)
        elif hopeless:
            self._jobs.end(job, JobState.FAILED, result.note, result.exit_code, result.run_ns)
        else:
            self._jobs.try_elsewhere(job, run, avoid, f"{host.name} {result.start_error}")
            if 2 * sum(map(bool, others.values())) > len(others):
                if answers.get(host.name) is False:
                    self._blame(host, result, len(others))
                else:
                    self._suspects[job.id] = host, result, len(others)
                    self._jobs.ending(job.id).add_done_callback(lambda _: self._suspects.pop(job.id, None))

    def note_begun(self, host: Host, job: Job, run: Run) -> None:
        """Note that a job's command did begin on a host."""
        if host.failures and run.start_ns > host.failures[0]:
            host.failures.clear()
        if self._suspects and job.id in self._suspects:
            self._blame(*self._suspects.pop(job.id))

    def _blame(self, host: Host, result: Result, witnesses: int) -> None:
        hosts, record = self._hosts.by_name.values(), host.record
        if record.closed or host not in hosts:
            return
        host.failures.append(self._jobs.now_ns())
        faulty = sum(other.record.fault != "" for other in hosts)
        if len(host.failures) >= FAILURES_TO_CLOSE and 2 * (faulty + 1) <= len(hosts):
            closed = f"closed for failing jobs that other hosts can start, such as job {result.job_id}"
            log.warning("the host %s is %s: %r", host.name, closed, result.note)
            self._hosts.set_closed(host, True, f"{closed}: {result.start_error}", f"{closed}: {result.note}")
            record.reopens_ns = self._jobs.now_ns() + LAPSE_S * SECOND_NS if witnesses == 1 else 0
            self._cluster.in_background(self._open_when_due(host))

    async def _open_when_due(self, host: Host) -> None:
        while (wait_ns := host.record.reopens_ns - self._jobs.now_ns()) > 0:
            await asyncio.sleep(wait_ns / SECOND_NS)
        if host.record.reopens_ns and self._hosts.by_name.get(host.name) is host:
            self._hosts.set_closed(host, False)

    async def _survey(self, host: Host, job: Job) -> Answers:
        key = job.submission_id, host.name
        if key not in self._surveys:
            loop = asyncio.get_running_loop()
            task = self._surveys[key] = loop.create_task(self._ask_around(host, job))
            task.add_done_callback(lambda _: loop.call_later(ANSWERS_LAST_S, self._surveys.pop, key))
        return await asyncio.shield(self._surveys[key])

    async def _ask_around(self, host: Host, job: Job) -> Answers:
        asked = self._likeliest(host, job)
        if not asked or job.id not in self._jobs.by_id:
            return {}
        journal, submission = self._cluster.journal, self._jobs.submission_of(job)
        launches: list[Launch] = []
        journal.after_commit_with_launch(submission.id, launches.append)
        with suppress(XceError):  # the term is over
            await journal.committed()

        async def ask(other: Host) -> bool | None:
            if other.worker is not None and launches:
                task = Task(job.id, job.attempt, job.index, 0, (HostGrant(other.name, 1),))
                question = TryStart(Start(submission.user, launches[0], submission.array_id, (task,)))
                with suppress(XceError):
                    return (await other.worker.ask(question, Tried)).could_start
            return None

        asked.append(host)
        answers = await asyncio.gather(*map(ask, asked))
        return {other.name: answer for other, answer in zip(asked, answers, strict=True)}

    def _likeliest(self, host: Host, job: Job) -> list[Host]:
        """Return the other hosts to ask: its queue's, and first those most like the one that it was given."""
        queues, like = self._cluster.config.queues, host.record.spec
        own = job.asked.queue.split(",")
        allowed = {name for queue in queues if queue.name in own for name in queue.hosts}

        def unlikeness(other: Host) -> tuple[bool, ...]:
            spec = other.record.spec
            return not other.takes_jobs, spec.attributes != like.attributes, spec.slots != like.slots

        others = (
            other
            for name, other in self._hosts.by_name.items()
            if other is not host and not other.record.lost and name not in job.avoid
            if name in allowed or not allowed
        )
        return sorted(others, key=unlikeness)[:HOSTS_ASKED]
