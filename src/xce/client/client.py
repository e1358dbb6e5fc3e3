"""The client, and its requests about jobs.

A submission carries a random token, so a repeat after a failover finds the job that the first try made.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from xce.client import values
from xce.client.cluster import ClusterClient
from xce.client.outages import Outage, Unreachable
from xce.client.values import Duration, JobId, Moment, Path, Size, duration_ns, past_ns
from xce.core.model.specs import JobState
from xce.errors import InputError, XceError
from xce.options import make_request, parse_array
from xce.text.units import SECOND_NS, parse_size
from xce.wire import requests
from xce.wire.blocking import PATIENCE_S
from xce.wire.messages import Launch, Message
from xce.wire.requests import MAX_IDS, Changed, JobInfo, Submitted
from xce.wire.route import Disconnected

if TYPE_CHECKING:
    from xce.wire.queries import Explained

ACTIVE = (JobState.PENDING, JobState.RUNNING)
_FOLLOW_INTERVAL_S = 0.2


class Client(ClusterClient):
    """A connection for one thread, opened by its first request.

    `directory` defaults to `XCE_DIR`. With `credentials` (by default `XCE_CREDENTIALS`, or the
    directory's `credentials.pem`) it dials their controllers over TLS. `patience_s` is how long a request
    waits for a controller to come back. Bad arguments raise `InputError`, and other failures `XceError`.
    Wherever a method takes ids, an array's id stands for all of its tasks, and "13_1" for task 1 of array 13.
    """

    def resolve(self, *ids: JobId) -> tuple[int, ...]:
        """Return these ids as numbers."""
        parsed = (values.parse_id(each) if isinstance(each, str) else (each, None) for each in ids)
        return tuple(number if index is None else self._task(number, index) for number, index in parsed)

    def _task(self, array_id: int, index: int) -> int:
        for task in self.stream_jobs(requests.ListJobs(tasks=((array_id, index),), brief=True), 1):
            if task.array_id == array_id:
                return task.id
        if self.jobs(array_id, limit=1)[0].array_id != array_id:
            problem = f"{array_id}_{index} names a task of an array, and {array_id} is not an array"
            raise InputError(problem, about="job")
        problem = f"array {array_id} has no task {index}; `xce jobs {array_id}` lists its tasks"
        raise XceError(problem, about="job")

    def submit(
        self,
        command: Sequence[Path],
        *,
        slots: int = 1,
        queue: str = "",
        resreq: str = "",
        mem: Size = 0,
        gpus: float | str = 0,
        gpu_mem: Size = 0,
        exclusive: bool = False,
        time: Duration = 0,
        priority: int = 0,
        name: str = "",
        project: str = "",
        qos: str = "",
        array: str = "",
        after: Iterable[JobId] = (),
        after_any: Iterable[JobId] = (),
        after_fail: Iterable[JobId] = (),
        after_each: Iterable[JobId] = (),
        begin: Moment | None = None,
        hold: bool = False,
        rerunnable: bool = False,
        retries: int = 0,
        requeue_exit: int = 0,
        signal: str = "",
        grace: Duration = 0,
        notify: str = "",
        output: Path = "",
        error: Path = "",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        script: bytes = b"",
        ignore_scheduler_lines: bool = False,
        interactive: bool = False,
        amend: Callable[[requests.Submit], requests.Submit] | None = None,
    ) -> Submitted:
        """Submit a job or an array, and return once it is stored. The options are those of `xce submit`.

        `script` is a program's text, run in place of the command's first word. The reply's `obstacle`
        says why the job could never run as the cluster stands, if that is so. Only `xce submit` reads
        `#XCE` lines, so a script that has scheduler lines is refused here, unless they are to be ignored.
        An `interactive` job starts nothing, and is for `xce run` to attach to. `amend` may change the
        message before it is sent, for what has no keyword.
        """
        launch = values.make_launch(command, script, cwd, env)
        if not ignore_scheduler_lines:
            _refuse_scheduler_lines(launch)
        name = (os.fsencode(name) or os.path.basename(launch.argv[0])[:64]).decode(errors="replace")
        begin_ns, delay_ns = values.begin_and_delay_ns(begin)
        indices, throttle = parse_array(array) if array else ((), 0)
        warning_signal, warning_ns = values.parse_warning(signal) if signal else (0, 0)
        if output or error:
            from xce.client.outputs import check_output, expand_output

            variables = os.environ if env is None else {**os.environ, **env}
            paths = [expand_output(path, variables, name, lambda: self.user) for path in (output, error)]
            for pattern in filter(None, paths):
                check_output(pattern, os.fsdecode(launch.cwd))
            launch = replace(launch, output=os.fsencode(paths[0]), error=os.fsencode(paths[1]))
        request = make_request(
            slots=slots,
            limit_ns=duration_ns(time),
            queue=queue,
            project=project,
            priority=priority,
            resreq=resreq,
            mem_mib=parse_size(str(mem)) if mem else 0,
            gpus=gpus,
            gpu_mem_mib=parse_size(str(gpu_mem)) if gpu_mem else 0,
            exclusive=exclusive,
            qos=qos,
            begin_ns=begin_ns,
            held=hold,
            rerunnable=rerunnable,
            retries=retries,
            requeue_exit=requeue_exit,
            warning_signal=warning_signal,
            warning_ns=warning_ns,
            grace_ns=duration_ns(grace),
        )
        submission = requests.Submit(
            os.urandom(16),
            replace(launch, notify=os.fsencode(notify)),
            request,
            name=name,
            after=self.resolve(*after),
            after_any=self.resolve(*after_any),
            after_fail=self.resolve(*after_fail),
            after_each=self.resolve(*after_each),
            indices=indices,
            throttle=throttle,
            delay_ns=delay_ns,
            interactive=interactive,
        )
        return self.request(amend(submission) if amend else submission, Submitted)

    def jobs(
        self,
        *ids: JobId,
        states: Iterable[JobState] = (),
        user: str = "",
        name: str = "",
        since: Moment | None = None,
        until: Moment | None = None,
        newest_first: bool = False,
        limit: int | None = None,
    ) -> list[JobInfo]:
        """Return these jobs, or those in these states or submitted in this period, or else the unfinished."""
        query = requests.ListJobs(self.resolve(*ids), tuple(map(JobState, states)), user, newest_first)
        query = replace(query, name=name, since_ns=past_ns(since), until_ns=past_ns(until))
        return list(self.stream_jobs(query, limit))

    def stream_jobs(self, query: requests.ListJobs, limit: int | None = None) -> Iterator[JobInfo]:
        """Yield the jobs of a listing a page at a time, for one that is too long to hold."""
        left = sys.maxsize if limit is None else limit
        while left > 0:
            page = self.request(replace(query, limit=min(requests.MAX_PAGE, left)), requests.JobList)
            yield from page.jobs
            if not page.cursor:
                return
            query, left = replace(query, cursor=page.cursor), left - len(page.jobs)

    def job(self, job_id: JobId) -> JobInfo:
        """Return one job, however long ago it ended."""
        (number,) = self.resolve(job_id)
        (job,) = self.jobs(number, limit=1)
        if job.id != number:
            raise InputError(f"{number} is an array; name one of its tasks, such as {number}_{job.index}")
        return job

    def wait(self, *ids: JobId, timeout: Duration | None = None) -> dict[JobState, int]:
        """Wait for jobs to end, and count them by state. After a timeout, some are pending or running.

        It waits through any outage, and raises `Unreachable` if the timeout passes during one.
        """

        def compose() -> Message:
            left_s = self._persistence.left_s()
            return requests.Wait(numbers, 0 if left_s == float("inf") else max(1, int(left_s * SECOND_NS)))

        with self.through_outages(timeout):
            numbers = self.resolve(*ids)
            counts = self._request(compose, requests.Waited).counts
        return {state: counts[state] for state in JobState if counts.get(state)}

    def cancel(self, *ids: JobId) -> Changed:
        return self.request(requests.Control("cancel", self.resolve(*ids)), Changed)

    def cancel_matching(
        self, *ids: JobId, user: str = "", name: str = "*", queue: str = "", state: JobState | None = None
    ) -> Changed:
        """Cancel the jobs that match all that is given, among these or else among one's own.

        `user` and `name` may have a shell's wildcards.
        """
        from fnmatch import fnmatchcase

        state, user = state and JobState(state), user or ("*" if ids else self.user)
        if state not in (None, *ACTIVE):
            raise InputError(f"a job that is {state} has ended, and cannot be cancelled")
        if queue and queue not in (known := [each.name for each in self.queues().config.queues]):
            from xce.text.wording import suggest

            raise InputError(f"there is no queue {queue[:80]!r}; {suggest(queue[:80], known)}")
        one_user = "" if set(user) & set("*?[") else user
        query = requests.ListJobs(self.resolve(*ids), (state,) if state else ACTIVE, one_user, brief=True)
        found = [
            job.id
            for job in self.stream_jobs(query)
            if fnmatchcase(job.user, user) and (name == job.name or fnmatchcase(job.name, name))
            if queue in ("", *job.queue.split(","))
        ]
        return self.control("cancel", found, state=state)

    def control(self, action: str, ids: Iterable[int], **more: Any) -> Changed:
        """Send a `Control` for any number of jobs. The latest go first, so none starts as another goes."""
        rising = sorted(ids)
        replies = [
            self.request(requests.Control(action, tuple(rising[at : at + MAX_IDS]), **more), Changed)
            for at in reversed(range(0, len(rising), MAX_IDS))
        ]
        return Changed(sum(each.count for each in replies), sum((each.notes for each in replies), ()))

    def signal(self, name: str | int, *ids: JobId) -> Changed:
        """Signal running jobs on all their hosts. USR1 and USR2 go only to the processes that handle them."""
        return self.request(
            requests.Control("signal", self.resolve(*ids), values.parse_signal(name)), Changed
        )

    def requeue(self, *ids: JobId) -> Changed:
        """Run jobs again that are running, or have failed. An array's id stands only for its failed tasks."""
        return self.request(requests.Requeue(self.resolve(*ids)), Changed)

    def hold(self, *ids: JobId) -> Changed:
        return self.request(requests.Control("hold", self.resolve(*ids)), Changed)

    def release(self, *ids: JobId) -> Changed:
        return self.request(requests.Control("release", self.resolve(*ids)), Changed)

    def modify(
        self,
        *ids: JobId,
        priority: int | None = None,
        queue: str | None = None,
        resreq: str | None = None,
        time: Duration | None = None,
    ) -> Changed:
        """Change pending jobs, or the time limit of running ones. What is not given stays as it is.

        A `time` such as "+30m" adds to the limit of one job.
        """
        if isinstance(time, str) and time.strip().startswith("+"):
            if len(ids) != 1 or not (job := self.job(ids[0])).limit_ns:
                raise InputError(f"{time[:40]} adds to the time limit of one job, which must have one")
            limit_ns: int | None = job.limit_ns + duration_ns(time.strip()[1:])
        else:
            limit_ns = None if time is None else duration_ns(time)
        return self.request(requests.Modify(self.resolve(*ids), priority, queue, resreq, limit_ns), Changed)

    def story(self, job_id: JobId) -> str:
        """Return what one's own job waited for, and when, as far as the flight recorder knows."""
        return "\n".join(self.request(requests.GetStory(*self.resolve(job_id)), requests.Story).lines)

    def why(self, job_id: JobId) -> Explained:
        """Ask the scheduler why a job is pending. The reply's `explanation` is None if it is not."""
        from xce.wire.queries import Explained

        return self.request(requests.Why(*self.resolve(job_id)), Explained)

    def logs(self, job_id: JobId, *, follow: bool = False, error: bool = False) -> Iterator[bytes]:
        """Yield a job's output so far, in pieces. With `follow`, go on through any outage until it ends.

        With `error`, it is the file that has its standard error.
        """
        persisting = self.through_outages if follow else nullcontext
        with persisting():
            (number,) = self.resolve(job_id)
        offset = 0
        while True:
            with persisting():
                chunk = self._read_log(requests.ReadLog(number, offset, error), follow)
            if chunk.data:
                offset += len(chunk.data)
                yield chunk.data
            elif chunk.ended or not follow:
                return
            else:
                time.sleep(_FOLLOW_INTERVAL_S)

    def _read_log(self, question: requests.ReadLog, follow: bool) -> requests.LogChunk:
        """Read through the job's worker or, when it is away, from the file if this machine sees it."""
        outage = Outage()
        while True:
            try:
                chunk = self.request(question, requests.LogChunk)
            except (Disconnected, Unreachable):
                raise
            except XceError as error:
                job = self.job(question.job_id)
                if os.path.isfile(path := (question.error and job.error) or job.output):
                    with open(path, "rb") as file:
                        file.seek(question.offset)
                        return requests.LogChunk(file.read(1 << 20), job.state not in ACTIVE)
                rejoining = time.monotonic() - self._persistence.recovered < PATIENCE_S
                if not (follow and job.output and (job.state in ACTIVE or rejoining)):
                    raise
                outage.pause(error)
            else:
                outage.end()
                return chunk


def _refuse_scheduler_lines(launch: Launch) -> None:
    from xce.client.scripts import parse_script, read_script

    words, cwd = list(map(os.fsdecode, launch.argv)), os.fsdecode(launch.cwd)
    script = parse_script(words[0], launch.script) if launch.script else read_script(words, cwd)
    if script and script.has_lines:
        raise InputError(
            f"{script.name} has scheduler lines, which only `xce submit` reads; submit it with that, "
            "or give what they ask as arguments, with ignore_scheduler_lines=True"
        )
