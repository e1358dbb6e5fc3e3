"""What srun and salloc share: waiting for a job's start, and giving it up if they fail or are interrupted."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from xce.client import Client, JobState, XceError
from xce.client.steps import QUIET_S, Outcome, Step, attending
from xce.slurm.commands.program import Failure, say
from xce.slurm.commands.syntax import Options


class Foreground:
    def __init__(self, program: str, options: Options, job_id: int, is_own: bool) -> None:
        self._program, self.options, self._job_id, self._is_own = program, options, job_id, is_own
        self._has_waited = self._has_started = False
        self._patience_s = (int(options["immediate"] or 0) or 1) if "immediate" in options else None

    def inform(self, line: str) -> None:
        if "quiet" not in self.options:
            say(self._program, line)

    def on_wait(self) -> None:
        if self._is_own and "immediate" not in self.options and self._is_pending() and not self._has_started:
            self._has_waited = True
            if self._program == "salloc":
                self.inform(f"Pending job allocation {self._job_id}")
            self.inform(f"job {self._job_id} queued and waiting for resources")

    def on_start(self) -> None:
        self._has_started = True
        if self._has_waited:
            self.inform(f"job {self._job_id} has been allocated resources")

    def grant(self) -> None:
        self.on_start()
        self.inform(f"Granted job allocation {self._job_id}")

    def run(self, step: Step) -> Outcome:
        with self._or_give_up():
            return asyncio.run(self._run(step))

    def wait_for_start(self) -> None:
        """Wait for a job that nothing attaches to."""
        began = time.monotonic()
        with self._or_give_up(), Client() as client, client.through_outages():
            while (job := client.job(self._job_id)).state is JobState.PENDING:
                waited_s = time.monotonic() - began
                if self._patience_s is not None and waited_s > self._patience_s:
                    raise self._busy()
                if waited_s > QUIET_S and not self._has_waited:
                    self.on_wait()
                time.sleep(min(1, 0.02 + waited_s / 4))
            if job.state is JobState.RUNNING:
                self.grant()

    @contextmanager
    def _or_give_up(self) -> Iterator[None]:
        with attending(self._job_id, self._is_own):
            yield
        if not self._has_started:
            raise Failure(f"Job allocation {self._job_id} has been revoked")

    async def _run(self, step: Step) -> Outcome:
        running = asyncio.create_task(step.run())
        await asyncio.wait([running], timeout=self._patience_s)
        if not (self._has_started or running.done()) and (not self._is_own or self._is_pending()):
            raise self._busy()
        return await running

    def _busy(self) -> Failure:
        what = "allocate resources" if self._is_own else f"create step for job {self._job_id}"
        return Failure(f"Unable to {what}: Requested nodes are busy")

    def _is_pending(self) -> bool:
        with suppress(XceError), Client(patience_s=0) as client:
            return client.job(self._job_id).state is JobState.PENDING
        return False
