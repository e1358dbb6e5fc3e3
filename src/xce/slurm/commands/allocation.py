"""salloc's end of a job: a step with no tasks, which lasts as long as a command on this machine."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

from xce.client.steps import Plan, Step
from xce.slurm import variables
from xce.slurm.commands.foreground import Foreground
from xce.slurm.commands.program import say
from xce.wire.route import Route
from xce.wire.steps import Conduit, Rank
from xce.wire.working import Placed


class Allocation(Step):
    def __init__(self, route: Route, plan: Plan, front: Foreground, env: dict[str, str], bell: bool) -> None:
        super().__init__(route, plan, front.on_wait)
        self._front, self._env, self._bell = front, env, bell
        self._child: subprocess.Popen[bytes] | None = None
        self._is_relinquished = False

    def wait(self, number: int) -> int:
        """Once the job has ended, wait for the command too, which gets this signal, if any."""
        if self._child is None or self._is_relinquished:
            return self._exit_code
        self._front.inform(f"Job allocation {self._plan.job_id} has been revoked.")
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if number:
            self._child.send_signal(number)
        code = self._child.wait()
        return code if code >= 0 else 128 - code

    def _lay_out(self, placed: Placed) -> dict[str, list[Rank]]:
        job_id = self._plan.job_id
        self._env |= variables.allocation(job_id, placed.request, placed.shares, self._env)
        self._env["XCE_JOB_ID"] = str(job_id)
        return {placed.shares[0].host: []}

    def _open(self, conduit: Conduit, ranks: list[Rank]) -> None:
        launch, loop = self._plan.launch, asyncio.get_running_loop()
        self._begun = True
        self._front.grant()
        if self._bell and sys.stdout.isatty():
            print("\a", end="", flush=True)
        try:
            self._child = subprocess.Popen(launch.argv, cwd=launch.cwd, env=self._env, close_fds=False)
        except OSError as error:
            program = os.fsdecode(error.filename or launch.argv[0])
            say("salloc", f'error: Unable to run "{program}": {error.strerror}')
            self._relinquish(1)
        else:
            loop.add_signal_handler(signal.SIGCHLD, self._look)
            self._look()

    def _look(self) -> None:
        if self._child and self._child.poll() is not None and not self._is_relinquished:
            self._relinquish(self._child.returncode)

    def _relinquish(self, code: int) -> None:
        self._is_relinquished = True
        self._exit_code, self._signal = (code, 0) if code >= 0 else (128 - code, -code)
        self._front.inform(f"Relinquishing job allocation {self._plan.job_id}")
        self._finish()

    def _forward(self, number: int) -> None:
        """The terminal sends its own signals to the command."""
        if self._child is None or self._is_relinquished:
            super()._forward(number)
        elif number not in (signal.SIGINT, signal.SIGQUIT):
            with suppress(OSError):
                self._child.send_signal(signal.SIGHUP if number == signal.SIGTERM else number)
