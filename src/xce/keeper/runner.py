"""Running attempts, and seeing each one through until its last process is gone and its output is written.

An attempt is over only when its whole process tree is, so its slots are never given out while something
of it still runs. Ending a tree is polite first (SIGTERM) and forced after the grace period. A run has
one timer, for the next thing that is due: its warning, its limit, SIGTERM or SIGKILL.
"""

import asyncio
import itertools
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Final, NamedTuple

from msgspec.structs import replace

from xce.core.model.specs import JobRequest, JobState
from xce.keeper import processes
from xce.keeper.cgroups import Cgroups, Shortage
from xce.keeper.children import Children, Exit
from xce.keeper.launch import Child, Command, LaunchError, trying_to
from xce.keeper.output import Output, Scribes
from xce.keeper.scripts import place_for_script, remove_script
from xce.keeper.steps import Step
from xce.slurm.variables import cancellation
from xce.text.units import format_size
from xce.wire.working import Attempt, Result, Sample, Start, Task

LINGER_S: Final = 0.5  # for what outlives a job's command by a moment, such as a `tee` of its output
OUTPUT_FAILED: Final = 74  # the exit code of a job that succeeded but for that: EX_IOERR
_AGAIN_S: Final = 0.1
# A shutdown signals a machine's processes one by one. So the verdict waits a moment, for a run that SIGTERM
# ended, and for one that has run long enough not to notice.
_VERDICT_S: Final = 0.1
_LONG_NS: Final = 10_000_000_000
_SETTLING_NS: Final = 30_000_000_000  # to set handlers in, for a run whose warning is due as it starts


class Ending(NamedTuple):
    """What becomes of a run that is ended before its time."""

    state: JobState
    note: str = ""


TIMED_OUT: Final = Ending(JobState.TIMEOUT)
STOPPED: Final = Ending(JobState.CANCELLED)
SHUT_DOWN: Final = Ending(JobState.LOST, "its host was shut down")


@dataclass(eq=False, slots=True)
class Run:
    attempt: Attempt
    child: Child
    request: JobRequest
    task: Task
    array_id: int
    grace_s: float
    began_ns: int = field(default_factory=time.monotonic_ns)
    exit: Exit | None = None  # of the first process
    ending: Ending | None = None
    cpu_ns: int = 0  # of its processes that have been reaped
    peak_mib: int = 0
    orphans: set[int] = field(default_factory=set)  # and the tasks of its steps
    terminating: bool = False
    in_a_hurry: bool = False  # it is not to wait long for its output
    gone_at: float = 0.0  # when no process of it was left
    timer: asyncio.TimerHandle | None = None  # the next step towards ending it
    output: Output = field(init=False)
    launched: bool = False  # its output is open, and its first process is on its way
    warned: bool = False  # of its present limit
    verdict_at: float = 0.0
    only_steps: bool = False  # it has no first process, and lasts until it is told to end
    tells_of_stop: bool = False  # in its output, as Slurm does
    steps: dict[bytes, Step] = field(default_factory=dict)


class Runner:
    def __init__(
        self, on_end: Callable[[list[Result]], None], tags: range, grace_s: float, cgroups: Cgroups | None
    ) -> None:
        self.runs: dict[Attempt, Run] = {}
        self.children = Children(tags[0], self.collect)
        self.shutting_down = False
        self._on_end = on_end
        self._tags = tags
        self._scribes = Scribes(tags[1], self.children)
        self._serials = itertools.count()
        self._by_tag: dict[int, Run] = {}
        self._grace_s = grace_s
        self._cgroups = cgroups
        self._exited: list[Run] = []  # their first process has gone, and others may remain
        self._loop = asyncio.get_running_loop()

    def start(self, task: Task, command: Command, start: Start) -> None:
        attempt, mem_mib = (task.job_id, task.attempt), task.shares[task.place].mem_mib
        child = Child(command, self._unused_tag())
        grace_s = max(self._grace_s, start.request.grace_ns / 1e9)
        run = Run(attempt, child, start.request, task, start.array_id, grace_s, only_steps=start.only_steps)
        run.tells_of_stop = start.launch.slurm and task.attempt >= 0
        self.runs[attempt] = self._by_tag[child.tag] = run
        run.output = Output(command, self._scribes, lambda: self.children.look_soon() if run.exit else None)
        try:
            if mem_mib and self._cgroups:
                with trying_to("make", "its cgroup"):
                    child.cgroup = self._cgroups.limit("job-{}.{}".format(*attempt), mem_mib)
        except LaunchError as error:
            self._launch(run, error)
            return
        self.set_limit(run, task.limit_ns)
        if not run.only_steps:
            self.children.prepare(child)
            run.output.open(partial(self._launch, run))

    def set_limit(self, run: Run, left_ns: int) -> None:
        if run.exit is not None or run.ending is not None:
            return
        warning_ns = run.request.warning_ns if run.request.warning_signal else 0
        run.warned &= left_ns <= warning_ns
        if not left_ns:
            self._clear_timer(run)
        elif warning_ns and not run.warned:
            if warning_ns >= run.task.limit_ns > 0 and run.request.warning_scope:
                warning_ns = max(run.task.limit_ns // 2, run.task.limit_ns - _SETTLING_NS)
            notice_ns = min(left_ns, warning_ns)
            self._set_timer(run, (left_ns - notice_ns) / 1e9, self._warn, notice_ns / 1e9, TIMED_OUT)
        else:
            self._set_timer(run, left_ns / 1e9, self.stop, TIMED_OUT)

    def send_signal(
        self, run: Run, number: int, scope: str = "", step: bytes = b"", is_warning: bool = False
    ) -> None:
        """A warning, USR1 or USR2 would kill the shell around a program that expects it, so it is spared,
        unless a scope says who is to get it."""
        self._adopt()
        if step or scope == "steps":
            for key, each in run.steps.items():
                if step in (b"", key):
                    each.send_signal(number)
        elif scope == "batch":
            first = self.children.pids_of(run.child) if run.launched and run.exit is None else ()
            processes.send_signal(first, number)
        else:
            only_handlers = not scope and (is_warning or number in (signal.SIGUSR1, signal.SIGUSR2))
            processes.send_signal(processes.receivers(self._processes(run), number, only_handlers), number)

    def warn_and_stop(self, run: Run, ending: Ending, grace_s: float) -> None:
        """The time between the two is taken out of the run's grace, down to the host's own."""
        self.children.reap()
        if run.exit is not None:
            self.stop(run, ending, grace_s)
        elif run.ending is None:
            grace_s = max(run.grace_s, grace_s)
            notice_s = min(run.request.warning_ns / 1e9, grace_s)
            run.ending, run.grace_s = ending, max(grace_s - notice_s, self._grace_s)
            self._warn(run, notice_s, ending)

    def stop(self, run: Run, ending: Ending, grace_s: float = 0) -> None:
        self.children.reap()  # one that has just ended by itself keeps its result; its SIGCHLD is yet to come
        run.in_a_hurry, run.grace_s = True, max(run.grace_s, grace_s)
        if ending.state is JobState.LOST:  # the controller counts on the host's own grace
            run.grace_s = self._grace_s
            if run.terminating and run.timer and run.timer.when() > self._loop.time() + run.grace_s:
                self._set_timer(run, run.grace_s, self._kill)
        if run.exit is None:
            run.ending = run.ending or ending
            if run.tells_of_stop and run.launched:
                why = " DUE TO TIME LIMIT" if run.ending.state is JobState.TIMEOUT else ""
                run.output.add(cancellation(f"JOB {run.task.job_id}", run.task.shares[0].host, why))
                run.tells_of_stop = False
            if not run.launched:  # it has only steps, or its output is not open yet
                run.output.close()
                self._end_unlaunched(run, Exit(128 + signal.SIGTERM))
        self._terminate(run)

    def finish(self, run: Run, ending: Exit) -> None:
        """End a run that has only steps, as if its first process had."""
        if run.only_steps and run.exit is None:
            self._end_unlaunched(run, ending)

    def notice_shutdown(self) -> None:
        """If the machine has sent its SIGTERM, end every run as lost, even one that got it just before."""
        received = signal.sigtimedwait([signal.SIGTERM], 0)
        if received is not None and received.si_pid == 1:
            self.shutting_down = True
            for run in list(self.runs.values()):
                if run.exit is None or time.monotonic() < run.verdict_at + _VERDICT_S:
                    run.ending = run.ending or SHUT_DOWN
                self.stop(run, SHUT_DOWN)

    def sample(self) -> list[Sample]:
        """Return the CPU time that each run has used so far, and the memory that it holds now."""
        self._adopt()
        samples = []
        for run in self.runs.values():
            pids, first = self._processes(run), self.children.pids_of(run.child)
            cpu_ns, mem_mib = processes.measure(pids - first | set(filter(processes.has_executed, first)))
            run.peak_mib = max(run.peak_mib, mem_mib)
            samples.append(Sample(*run.attempt, run.cpu_ns + cpu_ns, mem_mib))
        return samples

    def collect(self) -> None:
        """Reap what has exited, and report the runs of which nothing is left."""
        self.children.reap()
        if not self._exited:
            return
        self.notice_shutdown()
        self._adopt()
        exited, self._exited = self._exited, []
        results = []
        for run in exited:
            if run.orphans or self._starting(run) or (run.child.cgroup and run.child.cgroup.pids()):
                if run.timer is None:
                    self._set_timer(run, LINGER_S, self._terminate)
            elif time.monotonic() < run.verdict_at:
                self._set_timer(run, _VERDICT_S, self._look_again)
            elif self._is_output_settled(run):
                results.append(self._close(run))
                continue
            else:
                self._set_timer(run, LINGER_S, self._look_again)
            self._exited.append(run)
        if results:
            self._on_end(results)

    def _warn(self, run: Run, notice_s: float, ending: Ending) -> None:
        run.warned = True
        self._set_timer(run, notice_s, self.stop, ending)
        self.send_signal(run, run.request.warning_signal, run.request.warning_scope, is_warning=True)

    def _look_again(self, run: Run) -> None:
        run.timer, run.terminating = None, False
        self.collect()

    def _unused_tag(self) -> int:
        tags = self._tags[processes.OWN_TAGS :]
        while (tag := tags[next(self._serials) % len(tags)]) in self._by_tag:
            pass
        return tag

    def _launch(self, run: Run, error: LaunchError | None) -> None:
        if error is not None:
            self._end_unlaunched(run, Exit(error.exit_code, error=error))
            return
        child = run.child

        def launched() -> None:
            child.command = replace(child.command, script=b"", env={})
            run.output.close_writing_ends()

        self.children.preparing.discard(child)
        child.streams, run.launched = run.output.streams(), True
        if child.command.script:
            child.script_path = place_for_script(child.command.argv[0], self._tags)
        self.children.start(child, partial(self._first_ended, run), launched)

    def _end_unlaunched(self, run: Run, ending: Exit) -> None:
        self.children.preparing.discard(run.child)
        self._first_ended(run, ending)
        self.children.look_soon()

    def _first_ended(self, run: Run, ending: Exit) -> None:
        run.exit = ending
        waits = ending.code == 128 + signal.SIGTERM or time.monotonic_ns() - run.began_ns > _LONG_NS
        run.verdict_at = time.monotonic() + (_VERDICT_S if waits and run.ending is None else 0)
        self.count(run, 0, ending)
        self._exited.append(run)
        if not run.terminating:
            self._clear_timer(run)

    def count(self, run: Run, orphan: int, ending: Exit) -> None:
        """Note the end of one of a run's processes."""
        run.orphans.discard(orphan)
        run.cpu_ns += ending.cpu_ns
        run.peak_mib = max(run.peak_mib, ending.peak_mib)

    def _adopt(self) -> None:
        """Find whose the new orphans are. One that has shed every mark goes with the keeper's last run."""
        for pid in self.children.orphans():
            session = processes.id_of(os.getsid, pid)
            leading = (run for run in self.runs.values() if run.child.pid == session)
            owner = self._by_tag.get(processes.tag_of(pid)) or next(leading, None)
            if owner is None and self._exited and len(self._exited) == len(self.runs):
                owner = self._exited[-1]
            if owner is not None:
                self.children.adopt(pid, partial(self.count, owner, pid))
                owner.orphans.add(pid)

    def _starting(self, run: Run) -> list[Child]:
        return [child for each in run.steps.values() for child in each.starting]

    def _processes(self, run: Run) -> set[int]:
        children = [run.child] * (run.launched and run.exit is None) + self._starting(run)
        first = [pid for child in children for pid in self.children.pids_of(child)]
        cgroup = run.child.cgroup
        return processes.with_descendants([*first, *run.orphans, *(cgroup.pids() if cgroup else ())])

    def _terminate(self, run: Run) -> None:
        if run.terminating:
            return
        if self._signal(run, signal.SIGTERM) or run.exit is not None:
            run.terminating = True
            self._signal(run, signal.SIGCONT)
            self._set_timer(run, run.grace_s, self._kill)
        else:  # it is waiting for its turn to start
            self._set_timer(run, _AGAIN_S / 10, self._terminate)

    def _kill(self, run: Run) -> None:
        self._signal(run, signal.SIGKILL)
        self._set_timer(run, _AGAIN_S, self._kill)
        self.collect()

    def _signal(self, run: Run, number: int) -> bool:
        """Signal each process once. The group goes first and as a whole, which no fork can outrun."""
        self._adopt()
        pids = self._processes(run)
        group = {pid for pid in pids if processes.id_of(os.getpgid, pid) == run.child.pid}
        if group:
            processes.send_signal([-run.child.pid], number)
        processes.send_signal(pids - group, number)
        return bool(pids)

    def _is_output_settled(self, run: Run) -> bool:
        written = run.output.is_written
        if written and not any(each.tasks for each in run.steps.values()):
            return True
        run.gone_at = run.gone_at or time.monotonic()
        waited_s = time.monotonic() - run.gone_at
        if written:
            return waited_s >= LINGER_S  # a step's client is slow to read, or has gone
        if run.in_a_hurry and waited_s > max(self._grace_s, LINGER_S):
            run.output.complete = False
            return True
        return waited_s >= LINGER_S and run.output.has_writer()  # the job gave its pipe to a stranger

    def _close(self, run: Run) -> Result:
        del self.runs[run.attempt], self._by_tag[run.child.tag]
        self._clear_timer(run)
        result = self._result(run)
        if run.child.script_path:
            remove_script(run.child.script_path)
        run.output.close()
        for each in run.steps.values():
            each.close()
        if run.child.cgroup is not None:
            run.child.cgroup.remove()
        return result

    def _result(self, run: Run) -> Result:
        assert run.exit is not None
        code, error, cgroup, start_error = run.exit.code, run.exit.error, run.child.cgroup, ""
        state, note = run.ending or (JobState.FAILED if code else JobState.DONE, "")
        shortage = cgroup.shortage() if cgroup and not error else None
        if error and state is JobState.FAILED:
            note, start_error = str(error), error.public
        elif cgroup and shortage is Shortage.JOB:
            run.peak_mib = cgroup.mem_mib
            note = f"killed for using more than its {format_size(cgroup.mem_mib)} of memory"
        elif shortage and state is JobState.FAILED:
            state, note = JobState.LOST, "its host ran out of memory, though the job kept within its own"
        elif not run.output.complete and not note:
            note = "some of its output could not be written; is that disk or quota full?"
            if state is JobState.DONE:
                state, code = JobState.FAILED, OUTPUT_FAILED
        run_ns = time.monotonic_ns() - run.began_ns
        how = run.exit.signal, shortage is Shortage.JOB
        return Result(*run.attempt, state, code, run_ns, run.cpu_ns, run.peak_mib, note, start_error, *how)

    def _set_timer(self, run: Run, delay_s: float, action: Callable[..., None], *args: object) -> None:
        self._clear_timer(run)
        run.timer = self._loop.call_later(delay_s, action, run, *args)

    def _clear_timer(self, run: Run) -> None:
        if run.timer is not None:
            run.timer.cancel()
            run.timer = None
