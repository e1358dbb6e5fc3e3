"""The keeper's process. It serves one worker at a time, and ends when it has neither a worker nor a job.

SIGTERM from the machine's first process means a shutdown: it ends its jobs, which are lost, and leaves. From
anyone else it is ignored, since it was likely meant for the worker. SIGQUIT ends its jobs.
"""

import asyncio
import logging
import os
import signal
import socket
from functools import partial
from itertools import islice
from typing import Final

import msgspec
from msgspec.structs import replace

from xce.core.model.specs import JobState
from xce.keeper import processes
from xce.keeper.cgroups import Cgroups, NoCgroups
from xce.keeper.channel import SETTINGS_VARIABLE, Channel, Order, Report, Settings
from xce.keeper.commands import commands, job_variables
from xce.keeper.results import Undelivered
from xce.keeper.runner import STOPPED, Ending, Run, Runner
from xce.keeper.scripts import remove_leftover_scripts
from xce.keeper.steps import JobContext, Step
from xce.wire.steps import Packet, decode_packet
from xce.wire.working import Frame, Result, Start

ABANDONED: Final = Ending(JobState.LOST, "its worker was shut down")
CUT_OFF: Final = Ending(JobState.LOST, "its host was cut off from the controller for too long")
SYNC_S: Final = 1.0  # how long a result may be neither acknowledged nor synced
_STARTS_A_TURN: Final = 64  # of the event loop, and the most that may wait for the spawner
_LOOK_S: Final = 0.5
_TASKS_A_SLOT: Final = 4
_SPARE_TASKS: Final = 16

log = logging.getLogger("xce.keeper")


class Keeper:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        tags = processes.tags_for(os.fsdecode(settings.cluster_directory), settings.host, settings.number)
        processes.hand_down(tags[0])
        if count := processes.clear_leftovers(tags[1:], settings.grace_s):
            log.warning("ended the processes that an earlier keeper's jobs had left: %d", count)
        remove_leftover_scripts(tags)
        self._undelivered = Undelivered(settings.file("results"), f"{settings.host} or its keeper went down")
        try:
            cgroups, self._note = Cgroups(), ""
        except NoCgroups as error:
            cgroups, self._note = None, "memory is not enforced"
            log.warning("%s: %s", self._note, error)
        self._runner = Runner(self._report, tags, settings.grace_s, cgroups)
        self._worker: Channel[Order] | None = None
        self._attending: asyncio.Task[None] | None = None
        self._cluster = ""
        self._lease: asyncio.TimerHandle | None = None
        self._sync_due = False

    async def serve(self, listener: socket.socket) -> None:
        self._look_for_shutdown()
        self._loop.add_signal_handler(signal.SIGQUIT, self._stop_all, ABANDONED)
        self._sample()
        await (await asyncio.start_unix_server(self._accept, sock=listener)).serve_forever()

    def _sample(self) -> None:
        """This is a callback, so that a fault in it is only logged, and does not end the keeper."""
        self._loop.call_later(self._settings.usage_interval_s, self._sample)
        samples = self._runner.sample()
        if samples and self._worker and not self._worker.writer.transport.get_write_buffer_size():
            self._worker.send(Report(samples=samples))

    def _look_for_shutdown(self) -> None:
        self._loop.call_later(_LOOK_S, self._look_for_shutdown)
        self._runner.notice_shutdown()
        if self._runner.shutting_down:
            self._leave_if_idle()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Drop the last worker's unread orders first, since this one is about to hear what is held."""
        if self._worker is not None and self._attending is not None:
            self._attending.cancel()
            self._worker.writer.transport.abort()
        self._worker = Channel(reader, writer, Order)
        self._attending = asyncio.create_task(self._attend(self._worker))

    async def _attend(self, worker: Channel[Order]) -> None:
        results, uuids = list(self._undelivered.results.values()), self._settings.gpu_uuids
        running = [(attempt, run.output.paths) for attempt, run in self._runner.runs.items()]
        worker.send(Report(results, running=running, gpu_uuids=uuids, cluster=self._cluster, note=self._note))
        try:
            while (order := await worker.receive()) is not None:
                if order.start is not None:
                    await self._start(order.start)
                elif order.frame is not None:
                    self._pass_on(order.frame)
                else:
                    self._obey(order)
        except Exception:  # the jobs go on, and the worker connects again
            log.exception("a fault while obeying the worker")
        worker.writer.close()
        self._worker = None
        self._leave_if_idle()

    async def _start(self, start: Start) -> None:
        spawner = self._runner.children.spawner
        waiting = commands(start, self._settings.gpu_uuids)
        while not self._runner.shutting_down and (some := list(islice(waiting, _STARTS_A_TURN))):
            self._undelivered.begin((task.job_id, task.attempt) for task, _ in some)
            for task, command in some:
                self._runner.start(task, command, start)
            if len(some) == _STARTS_A_TURN:
                await asyncio.sleep(0)
            while spawner.backlog > _STARTS_A_TURN:
                await asyncio.sleep(0.005)

    def _pass_on(self, frame: Frame) -> None:
        def transmit(packet: bytes) -> None:
            if self._worker is not None:
                self._worker.send(Report(frame=replace(frame, packet=packet)))

        if (run := self._runner.runs.get((frame.job_id, frame.attempt))) is None:
            return
        step = run.steps.get(frame.step)
        try:
            packet = decode_packet(frame.packet)
        except msgspec.DecodeError:  # an empty one says that the client has gone
            if step is not None:
                step.hang_up()
                run.steps.pop(frame.step).close()
            return
        if step is None and packet.first == 0 and run.exit is None and len(run.steps) < self._most_tasks(run):
            frame = replace(frame, packet=b"")
            step = run.steps[frame.step] = Step(self._context(run), self._runner.children, transmit)
        if step is None:
            transmit(msgspec.msgpack.encode(Packet(unknown=True)))
        else:
            step.take(packet)

    def _context(self, run: Run) -> JobContext:
        return JobContext(
            run.child,
            job_variables(run.task, run.array_id, self._settings.gpu_uuids),
            self._settings.grace_s,
            room=lambda: self._most_tasks(run) - sum(len(step.tasks) for step in run.steps.values()),
            is_ending=lambda: run.terminating,
            on_start=run.orphans.add,
            on_exit=partial(self._runner.count, run),
            on_finish=partial(self._runner.finish, run),
        )

    def _most_tasks(self, run: Run) -> int:
        return _SPARE_TASKS + _TASKS_A_SLOT * run.task.shares[run.task.place].slots

    def _obey(self, order: Order) -> None:
        self._undelivered.forget(order.acknowledged)
        self._cluster = order.cluster or self._cluster
        runner, runs = self._runner, self._runner.runs
        if (stop := order.stop) is not None:
            for run in filter(None, map(runs.get, stop.attempts)):
                (runner.warn_and_stop if stop.warn else runner.stop)(run, STOPPED, stop.grace_ns / 1e9)
        if (sent := order.signal) is not None and sent.attempt in runs:
            runner.send_signal(runs[sent.attempt], sent.number, sent.scope, sent.step)
        if order.retime is not None and order.retime.attempt in runs:
            runner.set_limit(runs[order.retime.attempt], order.retime.left_ns)
        if order.abandon:
            self._stop_all(ABANDONED)
        if order.lease_until_ns is not None:
            if self._lease is not None:
                self._lease.cancel()
            if order.lease_until_ns:
                self._lease = self._loop.call_at(order.lease_until_ns / 1e9, self._stop_all, CUT_OFF)

    def _stop_all(self, ending: Ending) -> None:
        for run in list(self._runner.runs.values()):
            if run.request.rerunnable or ending is not CUT_OFF:
                self._runner.stop(run, ending)

    def _report(self, results: list[Result]) -> None:
        self._undelivered.add(results)
        if self._worker is not None:
            self._worker.send(Report(results=results))
        if not self._sync_due:
            self._sync_due = True
            self._loop.call_later(SYNC_S, self._sync)
        self._leave_if_idle()

    def _sync(self) -> None:
        self._sync_due = False
        if self._undelivered.results:
            self._loop.run_in_executor(None, self._undelivered.sync)

    def _leave_if_idle(self) -> None:
        if (self._worker is None or self._runner.shutting_down) and not self._runner.runs:
            self._undelivered.close()
            os._exit(0)


async def main() -> None:
    import concurrent.futures.thread  # noqa: F401  (asyncio would load it later, perhaps after an upgrade)

    settings = msgspec.json.decode(os.environ.pop(SETTINGS_VARIABLE), type=Settings)
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s %(levelname)s {os.getpid()} %(message)s")
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)  # for jobs to inherit
    await Keeper(settings).serve(listener)


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
for number in (signal.SIGHUP, signal.SIGINT):
    signal.signal(number, signal.SIG_IGN)
asyncio.run(main())
