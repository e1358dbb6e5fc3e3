"""A cluster as the commands that report on it see it. Slurm names a task by its array and its index."""

import os
import re
import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from xce.client import Client, InputError, JobInfo, JobState, XceError
from xce.options import parse_array
from xce.slurm.commands import NORMAL
from xce.slurm.commands.program import Failure
from xce.slurm.commands.syntax import Options
from xce.slurm.commands.users import account_of, user_names
from xce.text.units import SECOND_NS
from xce.wire.messages import Message
from xce.wire.requests import MAX_IDS, MAX_PAGE, Changed, Factors, ListFactors, ListJobs

if TYPE_CHECKING:
    from xce.core.model.config import Config, ProjectTree, QueueConfig

MIN_JOB_AGE_NS = 300 * SECOND_NS  # for which `squeue` and `scontrol` know a job that has ended
_ID = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,18}|\[[^\]]*\]|\*))?(?:\.([0-9]{1,9}|batch|extern))?")


class JobName(NamedTuple):
    """`12`, `12_3` or `12_[1-5]`, each perhaps with a step such as `.0` or `.batch`."""

    id: int
    indices: tuple[int, ...] = ()
    step: str = ""

    def __str__(self) -> str:
        return f"{self.id}_{self.indices[0]}" if len(self.indices) == 1 else str(self.id)


def parse_ids(text: str, complaint: str, bare: bool = False) -> list[JobName]:
    """Read a list of ids. One that cannot be read goes into the `{}` of `complaint`."""
    names, tasks = [], 0
    for word in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text):
        try:
            if not (match := _ID.fullmatch(word)) or not int(match[1]):
                raise InputError
            indices = parse_array(match[2]).indices if match[2] not in (None, "*") else ()
        except InputError:
            raise Failure(complaint.format(word[:80]), bare=bare) from None
        if (tasks := tasks + (len(indices) or 1)) > MAX_IDS:
            raise Failure(f"one command takes at most {MAX_IDS:,} job ids")
        names.append(JobName(int(match[1]), indices, match[3] or ""))
    return names


def _outlast_own_job() -> None:
    """A job may stop itself, so the SIGTERM that follows must not end this command first."""
    if "XCE_JOB_ID" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def recent_jobs() -> ListJobs:
    """Return a query for the jobs that Slurm's controller would still know."""
    return ListJobs(states=tuple(JobState), brief=True, ended_since_ns=time.time_ns() - MIN_JOB_AGE_NS)


class Site(Client):
    """A client that keeps what it has learnt for one report."""

    def __init__(self) -> None:
        super().__init__()
        self.factors: dict[int, dict[str, int]] = {}  # of the jobs whose priorities were asked for
        self.expected_ns: dict[int, int] = {}  # likewise, their starts

    @cached_property
    def config(self) -> "Config":
        return self.queues().config

    @cached_property
    def partitions(self) -> dict[str, "QueueConfig"]:
        return {queue.name: queue for queue in self.config.queues}

    @cached_property
    def projects(self) -> "ProjectTree":
        from xce.core.model.config import ProjectTree

        return ProjectTree(self.config)

    @cached_property
    def implied_qos(self) -> tuple[str, ...]:
        """Unless the config has a QOS `normal`, that is the name for having none."""
        return () if any(each.name == NORMAL for each in self.config.qos) else (NORMAL,)

    def users(self, options: Options) -> list[str]:
        """Return the logins that `--me` or `--user` names."""
        return [self.user] if "me" in options else user_names(options.get("user", ""))

    def strangers(self, users: Iterable[str]) -> list[str]:
        """Return those who have no account here. The caller need have none."""
        return [user for user in users if not account_of(user) and user != self.user]

    def find(self, names: Sequence[JobName], query: ListJobs, users: Sequence[str] = ()) -> Iterator[JobInfo]:
        """Yield the jobs of a query that have one of these ids and users, if any are given."""
        wanted = sorted({(name.id, index) for name in names for index in name.indices or [-1]})
        query = replace(query, lenient=True, user=users[0] if len(users) == 1 else "")
        for at in range(0, len(wanted) or 1, MAX_PAGE):  # each page would look all of them up again
            some = wanted[at : at + MAX_PAGE]
            ids = tuple(each for each, index in some if index < 0)
            tasks = tuple(task for task in some if task[1] >= 0)
            found = self.stream_jobs(replace(query, ids=ids, tasks=tasks))
            yield from (job for job in found if not users or job.user in users)

    def change(self, request: Message) -> Changed:
        _outlast_own_job()
        return self.request(request, Changed)

    def control(self, action: str, ids: Iterable[int], **more: Any) -> Changed:
        _outlast_own_job()
        return super().control(action, ids, **more)

    def learn_priorities(self, jobs: Iterable[JobInfo], siblings_too: bool = False) -> None:
        """While the scheduler is away, jobs have the priorities that their users gave them."""
        waiting = (job for job in jobs if job.cause and not job.held)
        ids = tuple(each.id for job in waiting for each in job.members[: None if siblings_too else 1])
        with suppress(XceError):
            for at in range(0, len(ids), MAX_PAGE):
                some = ids[at : at + MAX_PAGE]
                self.factors.update(zip(some, self.request(ListFactors(some), Factors).factors, strict=True))
