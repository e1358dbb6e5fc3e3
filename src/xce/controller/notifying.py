"""Running the command that an owner wants run when a job, or a whole array, has ended.

It goes to a worker as an attempt of its own, so it runs as the owner and is cleaned up as a job is. It needs
no slot, so each is short, and a user has only a few at once. Those that wait are stored. Each is sent once.
"""

import asyncio
from contextlib import suppress
from itertools import chain
from typing import Final

from msgspec.structs import replace

from xce.controller import log
from xce.controller.cluster import NOTICES, Cluster
from xce.controller.hosts import Host
from xce.controller.records import Job, Notice, Submission
from xce.controller.store.lookups import find_launch
from xce.core.model.specs import ONLY_USER, HostGrant, JobState
from xce.text.units import SECOND_NS
from xce.wire.messages import output_path
from xce.wire.working import Start, Task

LIMIT_S: Final = 60
AT_ONCE: Final = 4  # for each user, as is the next
MAX_WAITING: Final = 1_000
_LOOK_S: Final = 1  # for a host, while some wait


class Notifier:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting = cluster.notices
        self._journal = cluster.journal
        self._hosts = cluster.hosts
        self._jobs = cluster.jobs
        self._running: dict[int, str] = {}  # whose each attempt is
        self._changed = asyncio.Event()
        cluster.jobs.on_finish = self._add
        cluster.in_background(self._deliver())

    def note_end(self, attempt: int) -> None:
        self._running.pop(attempt, None)
        self._changed.set()

    async def _deliver(self) -> None:
        while True:
            self._changed.clear()
            for user, notices in list(self._waiting.items()):
                hostless: set[str] = set()
                for notice in list(notices):
                    if list(self._running.values()).count(user) >= AT_ONCE:
                        break
                    if notice.queues not in hostless and not await self._send(user, notice):
                        hostless.add(notice.queues)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _LOOK_S if self._waiting else None)

    def _add(self, submission: Submission, job: Job) -> None:
        notices = self._waiting.setdefault(submission.user, [])
        if len(notices) >= MAX_WAITING:
            log.warning("%s has too many notifications waiting for one of job %d", submission.user, job.id)
            return
        state, exit_code = job.state, job.exit_code
        if submission.tasks:
            state, exit_code = JobState.FAILED if submission.failed else JobState.DONE, -1
        host, last_day = job.run.host if job.run else "", self._jobs.today() + 1
        notices.append(Notice(submission.id, job.id, state, exit_code, host, job.asked.queue, last_day))
        self._journal.keep_launch(submission.id, last_day)
        self._journal.save_setting(NOTICES, self._waiting)
        self._changed.set()

    async def _send(self, user: str, notice: Notice) -> bool:
        """Send a notice, unless no host can run it now."""
        if self._host_for(user, notice) is None and self._jobs.today() <= notice.last_day:
            return False
        launch = await self._journal.scan(find_launch, notice.submission_id)
        row = await self._jobs.read(notice.job_id)
        if (host := self._host_for(user, notice)) is None and self._jobs.today() <= notice.last_day:
            return False
        self._waiting[user].remove(notice)
        if not self._waiting[user]:
            del self._waiting[user]
        self._journal.save_setting(NOTICES, self._waiting)
        if host is None or launch is None or row is None:  # it has waited for over a day
            return True
        job, pattern = row.job, launch.error or launch.output
        path = output_path(launch.cwd, pattern, job.id, row.submission.array_id, job.index, host.name)
        facts = {
            "JOB_NAME": row.description.name.replace("\0", ""),
            "JOB_STATE": notice.state,
            "EXIT_CODE": notice.exit_code if notice.exit_code >= 0 else "",
        }
        launch = replace(
            launch,
            argv=(b"/bin/sh", b"-c", launch.notify),
            script=b"",
            environment=launch.environment + "".join(f"\0XCE_{k}={v}" for k, v in facts.items()).encode(),
            output=path.replace(b"%", b"%%"),
            error=b"",
            input=b"",
            append=True,
        )
        attempt, earlier_runs = -self._jobs.now_ns(), max(0, job.runs - 1)
        shares = (HostGrant(host.name, 1),)
        task = Task(notice.submission_id, attempt, 0, LIMIT_S * SECOND_NS, shares, earlier_runs)
        self._hosts.tell(host, Start(user, launch, 0, (task,)))
        self._running[attempt] = user
        asyncio.get_running_loop().call_later(2 * LIMIT_S, self.note_end, attempt)  # its host may be lost
        return True

    def _host_for(self, user: str, notice: Notice) -> Host | None:
        """Return the host where the job ran or, if that has no worker, an open one of its queues."""
        if (own := self._hosts.by_name.get(notice.host)) is not None and own.worker is not None:
            return own
        queues = [queue for queue in self._cluster.config.queues if queue.name in notice.queues.split(",")]
        names = chain.from_iterable(queue.hosts or self._hosts.by_name for queue in queues)
        for host in filter(None, map(self._hosts.by_name.get, names)):
            if host.takes_jobs and host.record.spec.attributes.get(ONLY_USER, user) == user:
                return host
        return None
