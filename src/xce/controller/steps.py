"""Passing frames between the clients that run steps and the workers of their jobs' hosts.

Only a job's owner may attach to it. A host other than the first is told of the job when a step first needs
it, and then holds it until the job ends. A client that goes away takes its step or interactive job along.
A step that states its needs is placed here, and waits until other such steps have left it room.
"""

import asyncio
import ipaddress
import signal
from typing import Final

from msgspec.structs import replace

from xce.controller.cluster import Cluster
from xce.controller.hosts import Host
from xce.controller.peers import Peer
from xce.controller.records import Job, Run
from xce.errors import InputError, XceError
from xce.tasks import StepInfo, StepNeeds, place_step, still_kept
from xce.wire.messages import Done, Launch
from xce.wire.working import Attach, Detach, Frame, Placed, Start

RETURN_S: Final = 5  # for a client whose connection has closed
FIRST_RETURN_S: Final = 120  # for one that this primary has yet to see, and one that has fallen silent
MAX_STEPS_A_JOB: Final = 1_024
MAX_TASKS: Final = 100_000  # of a step
MAX_NAME_BYTES: Final = 32
_MAX_NAME: Final = 64  # characters of what listings call a step


class Steps:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._jobs = cluster.jobs
        self._clients: dict[int, dict[bytes, Peer]] = {}  # by job and step
        self._unplaced: dict[int, dict[bytes, StepNeeds]] = {}  # likewise, in the order of their coming
        self._waits: dict[tuple[int, bytes], asyncio.Task[None]] = {}
        for submission in self._jobs.submissions.values():
            if submission.interactive:
                self.expect(submission.id, FIRST_RETURN_S)
        for job in self._jobs.by_id.values():
            for step in job.run.steps if job.run else ():
                if not step.end_ns:
                    self.expect(job.id, FIRST_RETURN_S, step.key)

    def expect(self, job_id: int, patience_s: float = 3 * RETURN_S, step: bytes = b"") -> None:
        """End a step, or with none an interactive job, unless its client attaches in time."""
        self._forget_wait(job_id, step)
        self._waits[job_id, step] = self._cluster.in_background(self._give_up(job_id, step, patience_s))

    async def serve(self, peer: Peer, request: Attach) -> Done:
        """Relay for a client until its job ends."""
        job_id, step = request.job_id, request.step
        self._jobs.check_known([job_id])
        if job_id in self._jobs.submissions and job_id not in self._jobs.by_id:
            raise InputError(f"{job_id} is an array; name one of its tasks")
        if (job := self._jobs.by_id.get(job_id)) is None:
            return Done()
        self._check(peer, job, request)
        clients = self._clients.setdefault(job_id, {})
        if step in clients:
            clients[step].link.abort("it has connected again")
        clients[step], waited_for = peer, b"" if request.ends_job else step
        self._forget_wait(job_id, waited_for)
        self._forget_wait(job_id, step)
        peer.link.silence_limit_s = FIRST_RETURN_S if peer.identity.serial else 0
        relaying = asyncio.create_task(self._relay(peer, job, step))
        try:
            if request.needs and not (job.run and _find(job.run, step)):
                self._unplaced.setdefault(job_id, {})[step] = request.needs
            self._place(job, step, peer)
            await asyncio.wait([relaying, self._jobs.ending(job_id)], return_when=asyncio.FIRST_COMPLETED)
            if relaying.done():
                relaying.result()
            return Done()
        finally:
            relaying.cancel()
            if clients.get(step) is peer:
                del clients[step]
                self._unplaced.get(job_id, {}).pop(step, None)
                if not clients:
                    del self._clients[job_id]
                    self._unplaced.pop(job_id, None)
                if job_id in self._jobs.by_id:
                    self.expect(job_id, RETURN_S, waited_for)

    def renew(self, job_id: int) -> None:
        """Tell a job's clients where it runs, so that they repeat whatever may have been dropped."""
        if job_id in self._clients and job_id in self._jobs.by_id:
            for step, peer in self._clients[job_id].items():
                self._place(self._jobs.by_id[job_id], step, peer)

    def pass_back(self, host: Host, frame: Frame) -> None:
        if frame.job_id in host.jobs and (peer := self._clients.get(frame.job_id, {}).get(frame.step)):
            peer.link.send(replace(frame, host=host.name))

    def _check(self, peer: Peer, job: Job, request: Attach) -> None:
        submission = self._jobs.submission_of(job)
        if submission.user != peer.name:
            raise XceError(f"job {job.id} belongs to {submission.user}; only its owner may run a step in it")
        if not 0 < len(request.step) <= MAX_NAME_BYTES or (request.ends_job and not submission.interactive):
            raise InputError("that is not a step of this job")
        if job.run is None and not request.ends_job:
            raise XceError(f"job {job.id} is not running; `xce why {job.id}` says what it waits for")
        if len(self._clients.get(job.id, ())) >= MAX_STEPS_A_JOB:
            raise XceError(f"job {job.id} is at the limit of {MAX_STEPS_A_JOB:,} steps at once")
        if (needs := request.needs) and not (0 <= needs.tasks <= MAX_TASKS and needs.slots_per_task > 0):
            raise InputError(f"a step has at most {MAX_TASKS:,} tasks, and a slot for each")

    def _place(self, job: Job, step: bytes, peer: Peer) -> None:
        if (run := job.run) is not None:
            self._allot(job, run, step)
            address, request = self._first_address(run), self._cluster.admission.with_qos(job.request)
            peer.link.send(Placed(job.attempt, run.shares, address, request, _find(run, step)))

    def _allot(self, job: Job, run: Run, step: bytes) -> bool:
        """Give a waiting step its number and its part of the job, if that is free."""
        needs = self._unplaced.get(job.id, {}).get(step)
        if needs is None or not (parts := place_step(needs, run.shares, run.steps)):
            return False
        del self._unplaced[job.id][step]
        number, (shares, tasks) = run.steps[-1].number + 1 if run.steps else 0, zip(*parts, strict=True)
        name = needs.name[:_MAX_NAME]
        added = StepInfo(number, name, step, self._jobs.now_ns(), shares, tasks, needs.overlap)
        self._jobs.set_steps(job, run, still_kept((*run.steps, added)))
        return True

    def _release(self, job: Job, run: Run, step: bytes, ending: Detach) -> None:
        """Note the end of a step, and place those that waited for what it held."""
        if (old := _find(run, step)) is None or old.end_ns:
            return
        new = replace(old, end_ns=self._jobs.now_ns(), exit_code=ending.exit_code, signal=ending.signal)
        self._jobs.set_steps(job, run, (new if each is old else each for each in run.steps))
        too_large: set[StepNeeds] = set()
        for other, needs in list(self._unplaced.get(job.id, {}).items()):
            if needs not in too_large and self._allot(job, run, other):
                self._place(job, other, self._clients[job.id][other])
            else:
                too_large.add(needs)

    def _first_address(self, run: Run) -> str:
        """Return the address by which a job's hosts reach its first: the one that it reaches us from."""
        hosts = self._cluster.hosts.by_name
        workers = [host.worker for share in run.shares if (host := hosts.get(share.host)) and host.worker]
        if (first := hosts[run.host].worker) is not None and (address := _address(first, "peername")):
            return address
        # The first host is this machine, so the others know it by the address that they dial.
        dialled = filter(None, (_address(each, "sockname") for each in workers))
        return next(dialled, "127.0.0.1" if first else run.host)

    async def _relay(self, peer: Peer, job: Job, step: bytes) -> None:
        while True:
            frame = await peer.link.receive()
            self._cluster.revocations.check(peer)
            if isinstance(frame, Detach):
                if job.run is not None and job.id in self._jobs.by_id:
                    self._release(job, job.run, step, frame)
                continue
            if not isinstance(frame, Frame):
                raise XceError("a client that is attached to a job may send only frames")
            run, host = job.run, self._cluster.hosts.by_name.get(frame.host)
            if run is None or frame.attempt != job.attempt or host is None or job.id not in host.jobs:
                continue
            if host.name != run.host and job.id not in host.helping:
                self._enlist(host, job, run)
            elif (worker := host.worker) is not None:
                worker.link.send(replace(frame, job_id=job.id, step=step))
                await worker.link.wait_writable()

    def _enlist(self, host: Host, job: Job, run: Run) -> None:
        if (worker := host.worker) is None or run.stopping is not None or run.winding_up:
            return
        host.helping.add(job.id)
        place = [share.host for share in run.shares].index(host.name)
        task = replace(job.task(run), limit_ns=run.left_ns(self._jobs.now_ns()), place=place)
        submission = self._jobs.submission_of(job)
        start = Start(submission.user, Launch((), b"/"), submission.array_id, (task,), job.request, True)

        def send() -> None:
            worker.link.send(start)
            self.renew(job.id)

        self._cluster.journal.after_commit(send)

    def _forget_wait(self, job_id: int, step: bytes) -> None:
        if (wait := self._waits.pop((job_id, step), None)) is not None:
            wait.cancel()

    async def _give_up(self, job_id: int, step: bytes, patience_s: float) -> None:
        await asyncio.sleep(patience_s)
        del self._waits[job_id, step]
        if (job := self._jobs.by_id.get(job_id)) is None:
            return
        if not step:
            self._jobs.cancel(job, "its `xce run` has gone")
        elif job.run is not None:
            self._jobs.tell_hosts(job, job.run, Frame(job_id, job.attempt, step))
            self._release(job, job.run, step, Detach(128 + signal.SIGTERM, signal.SIGTERM))


def _find(run: Run, step: bytes) -> StepInfo | None:
    return next((each for each in reversed(run.steps) if each.key == step), None)


def _address(peer: Peer, end: str) -> str:
    """Return the address at one end of a peer's connection, unless the peer is on this machine."""
    name = peer.link.transport.get_extra_info(end)
    return name[0] if isinstance(name, tuple) and not ipaddress.ip_address(name[0]).is_loopback else ""
