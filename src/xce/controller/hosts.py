"""The hosts: what is in use on each, and whether it takes jobs.

The scheduler is told that a host is closed whenever it takes none, whatever the cause.
"""

import asyncio
from collections import Counter
from typing import Final

from xce.controller.feed import Feed
from xce.controller.journal import Journal
from xce.controller.peers import Peer
from xce.controller.records import HostRecord, Job
from xce.core.model.events import HostClose, HostLoss, HostPush
from xce.core.model.specs import WHOLE, HostGrant
from xce.wire.messages import Message
from xce.wire.working import Attempt

HOSTS_A_PUSH: Final = 200


class Host:
    def __init__(self, record: HostRecord) -> None:
        self.name = record.spec.name
        self.record = record
        self.worker: Peer | None = None
        self.incarnation = ""
        self.worker_note = ""
        self.draining = False
        self.strays: set[Attempt] = set()  # attempts that its worker holds and must end
        self.helping: set[int] = set()  # jobs that began on another host, and that it holds for their steps
        self.unsent: dict[int, list[Job]] = {}  # started here but not yet sent, by submission
        self.has_unsent = asyncio.Event()
        self.failures: list[int] = []  # the times, since it last started a job, when it failed to
        self.takes_jobs = False
        self.jobs: set[int] = set()
        self.used_slots = 0
        self.used_mem_mib = 0
        self.used_gpus: Counter[int] = Counter()  # thousandths, by position

    @property
    def state(self) -> str:
        if self.record.lost:
            return "lost"
        if self.worker is None:
            return "unreachable"
        if self.record.closed:
            return "closed"
        return "draining" if self.draining or self.strays else "open"

    def has_room(self, share: HostGrant) -> bool:
        spec, gpus = self.record.spec, set(share.gpus)
        return (
            0 < share.slots <= spec.slots - self.used_slots
            and (not share.mem_mib or 0 < share.mem_mib <= spec.resources.get("mem", 0) - self.used_mem_mib)
            and len(gpus) == len(share.gpus)
            and all(0 < (share.gpu_part or WHOLE) <= WHOLE - self.used_gpus[gpu] for gpu in gpus)
            and all(0 <= gpu < spec.resources.get("gpus", 0) for gpu in gpus)
        )

    def send(self, job: Job) -> None:
        """Have a job that starts here sent to the worker."""
        self.unsent.setdefault(job.submission_id, []).append(job)
        self.has_unsent.set()

    def count(self, job_id: int, share: HostGrant, runs: int) -> None:
        """Count a job's part of the host as taken (1) or freed (-1)."""
        (self.jobs.add if runs > 0 else self.jobs.remove)(job_id)
        self.used_slots += runs * share.slots
        self.used_mem_mib += runs * share.mem_mib
        if share.gpus:  # a sum of counters leaves out the cards that are free again
            self.used_gpus += Counter(dict.fromkeys(share.gpus, runs * (share.gpu_part or WHOLE)))


class Hosts:
    def __init__(self, records: list[HostRecord], journal: Journal, feed: Feed) -> None:
        self.by_name = {record.spec.name: Host(record) for record in records}
        self._journal = journal
        self._feed = feed

    def tell(self, host: Host, message: Message, urgent: bool = True) -> None:
        """Send a message to the host's present worker, if it has one, after the next commit."""
        if (worker := host.worker) is not None:
            self._journal.after_commit(lambda: worker.link.send(message), urgent)

    def push(self, host: Host) -> None:
        """Note that a host is new, back, or has other resources. It takes no job before `update`."""
        self.by_name[host.name] = host
        host.record.lost = False
        self.save(host)
        self._feed.send_change(host.name, HostPush((host.record.spec,)))
        self._feed.send(HostClose(host.name, not host.takes_jobs))

    def lose(self, host: Host) -> None:
        host.record.lost = True
        self.save(host)
        self._feed.send_change(host.name, HostLoss(host.name))

    def set_closed(self, host: Host, closed: bool, why: str = "", fault: str = "") -> None:
        record = host.record
        record.closed, record.closed_because, record.fault, record.reopens_ns = closed, why, fault, 0
        if not closed:
            host.failures.clear()
        self.save(host)
        self.update(host)

    def remove(self, host: Host) -> None:
        del self.by_name[host.name]
        self._journal.save_host(host.name, None)

    def save(self, host: Host) -> None:
        self._journal.save_host(host.name, host.record)

    def update(self, host: Host) -> None:
        """Tell the scheduler if the host has begun or ceased to take jobs."""
        if host.takes_jobs != (host.state == "open"):
            host.takes_jobs = not host.takes_jobs
            self._feed.send_change(host.name, HostClose(host.name, not host.takes_jobs))

    def describe(self) -> None:
        """Tell a new scheduler of every host."""
        hosts = list(self.by_name.values())
        for start in range(0, len(hosts), HOSTS_A_PUSH):
            self._feed.send(HostPush(tuple(host.record.spec for host in hosts[start : start + HOSTS_A_PUSH])))
            self._feed.flush()
        for host in hosts:
            if not host.takes_jobs:
                self._feed.send(HostClose(host.name))
            if host.record.lost:
                self._feed.send(HostLoss(host.name))
