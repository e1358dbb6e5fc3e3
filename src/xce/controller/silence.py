"""What becomes of a host that has no worker connected.

Silence is not death: the host gets no new jobs, and those that it has count as running until it is known
that they do not. With a host timeout, that is also known once the host's lease has run out. Silence is not
counted while most hosts are silent, since the fault is then more likely the controller's own network.
"""

import asyncio
from typing import Final

from msgspec import Struct

from xce.controller import log
from xce.controller.cluster import Cluster
from xce.controller.hosts import Host
from xce.core.model.specs import JobState
from xce.text.units import SECOND_NS, counted

TICK_S: Final = 0.25
LEASE_FACTOR: Final = 1.1  # a lease is renewed at each tenth of the timeout, and lasts that much longer
LATE_START_S: Final = 15  # the most by which a job can begin after it was sent, and a little more


class Patience(Struct, frozen=True):
    """How long a host may be silent."""

    overdue_s: float = 120  # before jobs past their limits are lost, and so is the host once it has no job
    timeout_s: float = 0  # before it is lost with all its jobs; 0: never

    @property
    def lease_ns(self) -> int:
        return int(self.timeout_s * LEASE_FACTOR * SECOND_NS)


class Silence:
    def __init__(self, cluster: Cluster, patience: Patience) -> None:
        self._cluster = cluster
        self._jobs = cluster.jobs
        self._patience = patience
        self._silent_s = {host: 0.0 for host in cluster.hosts.by_name.values() if not host.record.lost}
        self._shut_out: set[Host] = set()
        cluster.in_background(self._watch(), vital=True)

    def begin(self, host: Host, shut_out: bool) -> None:
        """A worker that is `shut_out` has been told so, and ends its jobs."""
        self._silent_s[host] = 0.0
        if shut_out:
            self._shut_out.add(host)

    def end(self, host: Host) -> None:
        self._silent_s.pop(host, None)
        self._shut_out.discard(host)

    def give_up(self, host: Host, why: str = "") -> None:
        """Take a host with no worker as lost, with its jobs."""
        self.end(host)
        if host.record.lost:
            return
        log.warning("the host %s is lost, with %s", host.name, counted(len(host.jobs), "job"))
        self._cluster.hosts.lose(host)
        why = why or f"the host {host.name} was lost"
        for job, run in self._jobs.on(host):
            if run.host == host.name:
                self._jobs.interrupted(job, run, why)
            else:
                self._jobs.stop(job, run, JobState.LOST, why)

    async def _watch(self) -> None:
        """Time is counted in ticks, so a pause of this process does not count against a host."""
        while True:
            await asyncio.sleep(TICK_S)
            if self._silent_s and self._cluster.journal.failure is None:
                self._tick()

    def _tick(self) -> None:
        newly_silent = sum(silent_s < self._patience.overdue_s for silent_s in self._silent_s.values())
        connected = sum(host.worker is not None for host in self._cluster.hosts.by_name.values())
        for host in self._shut_out.copy() if newly_silent > max(connected, 1) else list(self._silent_s):
            self._silent_s[host] += TICK_S
            self._judge(host, self._silent_s[host] - TICK_S)

    def _judge(self, host: Host, silent_s: float) -> None:
        patience, stop_s = self._patience, host.record.grace_ns / SECOND_NS + 1
        if host in self._shut_out and silent_s >= stop_s + 1:
            self.give_up(host, f"the certificate of {host.name} was revoked")
        elif patience.timeout_s and silent_s >= patience.timeout_s:
            rerunnable = any(job.request.rerunnable for job, _ in self._jobs.on(host))
            if not rerunnable or silent_s >= patience.lease_ns / SECOND_NS + stop_s:
                self.give_up(host)
        elif silent_s >= patience.overdue_s:
            slack_ns = int((stop_s + min(LATE_START_S, patience.overdue_s)) * SECOND_NS)
            for job, run in self._jobs.on(host):
                ran_ns = self._jobs.now_ns() - run.start_ns - slack_ns - job.request.grace_ns
                if run.host == host.name and 0 < run.limit_ns < ran_ns:
                    why = f"its time limit passed while {host.name} was unreachable"
                    self._jobs.interrupted(job, run, why)
            if not host.jobs:
                self.give_up(host)
