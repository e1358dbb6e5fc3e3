"""Serving workers: joining, starts and results.

An attempt is sent after the commit that records it, to one incarnation of a host only, and again only if that
says that it does not hold it. Since a host holds an attempt until its result is committed, none starts twice.
"""

import asyncio
import re
from contextlib import suppress
from typing import Final

from msgspec import msgpack
from msgspec.structs import replace

from xce.controller import log
from xce.controller.cluster import Cluster
from xce.controller.false_starts import FalseStarts
from xce.controller.hosts import Host
from xce.controller.notifying import Notifier
from xce.controller.peers import Peer
from xce.controller.records import UNFINISHED, HostRecord, Job, Run
from xce.controller.silence import Patience, Silence
from xce.controller.steps import Steps
from xce.core.model.events import JobRusage
from xce.core.model.specs import MAX_SLOTS, ONLY_USER, JobState
from xce.errors import XceError
from xce.text.units import MAX_AMOUNT
from xce.wire import working
from xce.wire.link import Link
from xce.wire.messages import Launch
from xce.wire.route import Disconnected
from xce.wire.working import Acknowledge, Ended, Frame, Join, Lease, Result, Retime, Start, Stop, Usage

SILENCE_S: Final = 10
MAX_NOTE: Final = 1_000
MAX_HOST_BYTES: Final = 64_000  # of its resources and attributes
WINDOW_BYTES: Final = 1 << 20  # of launches that a worker has yet to take

_OWN_ENDS: Final = (JobState.DONE, JobState.FAILED, JobState.TIMEOUT)


class Workers:
    def __init__(self, cluster: Cluster, patience: Patience, steps: Steps) -> None:
        self._steps = steps
        self.silence = Silence(cluster, patience)
        self._cluster = cluster
        self._jobs = cluster.jobs
        self._hosts = cluster.hosts
        self._false_starts = FalseStarts(cluster)
        self._lease_ns = patience.lease_ns
        self._clearing: dict[int, asyncio.Event] = {}  # by job: set when one of its hosts may have let go
        self._notifier = Notifier(cluster)

    async def serve(self, peer: Peer) -> None:
        peer.link.silence_limit_s = SILENCE_S
        join = await peer.receive()
        if not isinstance(join, Join):
            raise XceError("a worker's first message must be Join")
        _check_join(peer, join)
        host = await self._vacate(join)
        own = (run for _, run in self._jobs.on(host) if run.host == host.name)
        if not join.attempts and any(_looks_elsewhere(join, run) for run in own):
            raise XceError(
                f"the jobs of {host.name} may still be running under a worker with another XCE_DIR; start "
                f"this one with that, or if they are gone, run `xceadmin host lost {host.name}` first"
            )
        self._join(host, peer, join)
        delivering = self._cluster.in_background(self._deliver(host, peer.link), vital=True)
        try:
            while True:
                message = await peer.receive()
                if isinstance(message, Ended):
                    await self._settle(host, message.results)
                elif isinstance(message, Usage):
                    self._note_usage(host, message.samples)
                elif isinstance(message, Frame):
                    self._steps.pass_back(host, message)
                elif isinstance(message, Lease):  # the commit proves that no other primary is counting
                    self._hosts.tell(host, Lease(message.since_ns, self._lease_ns), urgent=False)
                else:
                    raise XceError("a worker may join only once on a connection")
        finally:
            delivering.cancel()
            host.worker = None
            host.unsent.clear()
            host.helping.clear()
            for cleared in self._clearing.values():
                cleared.set()
            self._hosts.update(host)
            self.silence.begin(host, shut_out=peer.identity.serial in self._cluster.revocations.serials)

    async def _vacate(self, join: Join) -> Host:
        """Return the joining worker's host, once no other connection speaks for it."""
        name, waited_s = join.host.name, 0.0
        while (host := self._hosts.by_name.get(name)) is not None and host.worker is not None:
            if host.incarnation == join.incarnation:
                host.worker.link.abort("it has connected again")
            elif waited_s > SILENCE_S + 2:
                raise XceError(f"another worker is running as the host {name}; stop it, or use another name")
            await asyncio.sleep(0.02)
            waited_s += 0.02
        return host or Host(HostRecord(join.host, lost=True))

    def _join(self, host: Host, peer: Peer, join: Join) -> None:
        log.info("the worker of %s has joined, with %d slots", host.name, join.host.slots)
        self.silence.end(host)
        host.worker, host.incarnation = peer, join.incarnation
        host.draining, host.worker_note = join.draining, join.note[:MAX_NOTE]
        host.strays = {attempt for attempt in join.attempts if attempt[1] >= 0}
        gpus = join.host.resources.get("gpus", 0)
        for job, run in self._jobs.on(host):
            attempt = (job.id, job.attempt)
            self._steps.renew(job.id)
            if attempt in host.strays:
                host.strays.remove(attempt)
                if run.host != host.name:
                    host.helping.add(job.id)
                if run.stopping is not None or run.winding_up:
                    self._hosts.tell(host, job.stop(run))
                elif run.retimed:
                    self._hosts.tell(host, Retime(attempt, run.left_ns(self._jobs.now_ns())))
            elif run.host != host.name:
                continue
            elif run.incarnation != join.incarnation or run.stopping is not None:
                self._jobs.interrupted(job, run, f"the host {host.name} came back without it")
            elif run.shares[0].gpus and (join.draining or max(run.shares[0].gpus) >= gpus):
                self._jobs.try_elsewhere(job, run, job.avoid, f"the GPUs of {host.name} changed")
            else:
                run.start_ns = self._jobs.now_ns()
                self._cluster.journal.save_job(job)
                host.send(job)
        if host.strays:
            self._hosts.tell(host, Stop(tuple(sorted(host.strays))))
        spec, record = join.host, host.record
        if join.only_user:
            spec = replace(spec, attributes=spec.attributes | {ONLY_USER: join.only_user})
        if record.lost or spec != record.spec:
            record.spec = spec
            self._hosts.push(host)
        if record.grace_ns != join.grace_ns:
            record.grace_ns = join.grace_ns
            self._hosts.save(host)
        self._hosts.update(host)

    async def _deliver(self, host: Host, link: Link) -> None:
        """Send what `Host.send` is given. Launches can be large, so they are read a window at a time."""
        with suppress(Disconnected):
            while True:
                await host.has_unsent.wait()
                room = WINDOW_BYTES
                while host.unsent and room > 0:
                    room -= self._send_starts(link, host.unsent.pop(next(iter(host.unsent))))
                if not host.unsent:
                    host.has_unsent.clear()
                await self._cluster.journal.committed(self._cluster.journal.burst_left_s())
                await link.drain()

    def _send_starts(self, link: Link, jobs: list[Job]) -> int:
        """Send jobs of one submission, and return its size. One that was stopped meanwhile is settled."""
        tasks = []
        for job in jobs:
            if (run := job.run) is not None and job.id in self._jobs.by_id:
                if run.stopping is None:
                    tasks.append(job.task(run))
                else:
                    job.false_starts += 1
                    self._jobs.interrupted(job, run, "")
        if not tasks:
            return 0
        first = self._jobs.by_id[tasks[0].job_id]
        submission, request = self._jobs.submission_of(first), self._cluster.admission.with_qos(first.request)

        def send(launch: Launch) -> None:
            owner, only_steps = submission.user, submission.interactive
            link.send(Start(owner, launch, submission.array_id, tuple(tasks), request, only_steps))
            link.flush()
            for task in tasks:
                self._steps.renew(task.job_id)

        self._cluster.journal.after_commit_with_launch(submission.id, send)
        return submission.launch_bytes

    async def _settle(self, host: Host, results: tuple[Result, ...]) -> None:
        settled = []
        for result in results:
            result = replace(result, note=result.note[:MAX_NOTE], start_error=result.start_error[:MAX_NOTE])
            host.strays.discard((result.job_id, result.attempt))
            if result.job_id in self._clearing:
                self._clearing[result.job_id].set()
            if result.attempt < 0:
                self._notifier.note_end(result.attempt)
            elif (own := self._own_run(host, result)) is None:
                if result.state in _OWN_ENDS and not result.start_error:
                    await self._jobs.end_after_all(host, result)
            elif own[1].host != host.name:
                own[1].note_usage(host.name, result.cpu_ns, result.mem_mib)
                host.helping.remove(result.job_id)
                self._steps.renew(result.job_id)
            elif result.start_error or len(self._jobs.hosts_running(*own)) > 1:
                self._cluster.in_background(self._settle_slowly(host, *own, result), vital=True)
                continue
            else:
                self._end(host, *own, result)
            settled.append((result.job_id, result.attempt))
        self._hosts.update(host)
        if settled:
            self._hosts.tell(host, Acknowledge(tuple(settled)), urgent=False)

    def _end(self, host: Host, job: Job, run: Run, result: Result) -> None:
        self._false_starts.note_begun(host, job, run)
        run.note_usage(host.name, result.cpu_ns, result.mem_mib)
        state, run.signal, run.out_of_memory = result.state, result.signal, result.out_of_memory
        if state is JobState.LOST or state in UNFINISHED or (state is JobState.CANCELLED and run.stopping):
            why = result.note or f"the worker of {host.name} lost it"
            self._jobs.interrupted(job, run, why, result.exit_code, result.run_ns)
        else:
            self._jobs.ended_by_itself(job, run, result)

    async def _settle_slowly(self, host: Host, job: Job, run: Run, result: Result) -> None:
        """Clear a job's other hosts of its steps, and find out about a false start, before acknowledging."""
        attempt, run.winding_up = ((result.job_id, result.attempt),), True
        for other in self._jobs.hosts_running(job, run)[1:]:
            self._hosts.tell(other, Stop(attempt))
        cleared = self._clearing.setdefault(job.id, asyncio.Event())
        while (own := self._own_run(host, result)) and len(self._jobs.hosts_running(*own)) > 1:
            cleared.clear()
            await cleared.wait()
        if self._clearing.get(job.id) is cleared:
            del self._clearing[job.id]
        if own and result.start_error:
            await self._false_starts.settle(host, job, run, result)
        elif own:
            self._end(host, job, run, result)
        self._hosts.tell(host, Acknowledge(attempt), urgent=False)

    def _note_usage(self, host: Host, samples: tuple[working.Sample, ...]) -> None:
        for sample in samples:
            if (own := self._own_run(host, sample)) is not None and min(sample.cpu_ns, sample.mem_mib) >= 0:
                job, run = own
                run.note_usage(host.name, sample.cpu_ns, sample.mem_mib)
                if run.host == host.name:
                    self._cluster.feed.send(JobRusage(job.id, run.cpu_ns, sample.mem_mib))

    def _own_run(self, host: Host, report: Result | working.Sample) -> tuple[Job, Run] | None:
        """Return the attempt that a report is about, if it is running and this host's to report on."""
        job = self._jobs.by_id.get(report.job_id)
        if job is None or job.run is None or job.attempt != report.attempt:
            return None
        return (job, job.run) if job.run.host == host.name or job.id in host.helping else None


def _looks_elsewhere(join: Join, run: Run) -> bool:
    """Say whether a worker is on the machine that got this run, unrestarted, but has another folder."""
    old, new = (re.search(r"@(\w+)\.(\w+)$", each.incarnation) for each in (run, join))
    return old is not None and new is not None and old[1] != new[1] and old[2] == new[2]


def _check_join(peer: Peer, join: Join) -> None:
    spec = join.host
    if peer.identity.serial and spec.name != peer.name:
        raise XceError(f"these credentials are for the host {peer.name}, not {spec.name[:80]}")
    if not re.fullmatch(r'[^\s,"\0]{1,253}', spec.name):
        raise XceError(f"{spec.name[:80]!r} cannot be a host's name")
    if not 0 < spec.slots <= MAX_SLOTS or any(not 0 <= n <= MAX_AMOUNT for n in spec.resources.values()):
        raise XceError(f"the slots or resources of {spec.name} are out of range")
    if len(msgpack.encode((spec, join.only_user))) > MAX_HOST_BYTES:
        raise XceError(f"the resources and attributes of {spec.name} take over {MAX_HOST_BYTES:,} bytes")
