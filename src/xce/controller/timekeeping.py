"""Keeping the cluster's clock near the time of day, without letting a step change any length.

A step of the time of day is ignored until it has lasted. The cluster's clock then follows, and so do the
times of unfinished jobs and the pickers' own, so waits, run times, delays and usage stay as they were.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Final

from msgspec import Struct

from xce.clock import TOLERANCE_NS, Clock, boot_id
from xce.controller import log
from xce.controller.journal import Journal
from xce.controller.store.state import State
from xce.text.units import format_duration

CLOCK: Final = "clock"  # a setting
SETTLE_S: Final = 600


class _Saved(Struct):
    boot: str = ""
    boot_ns: int = 0
    stepped_ns: int = 0


class Timekeeper:
    def __init__(self, state: State, journal: Journal) -> None:
        """Go on from where the last controller was, if that was on this machine and since its boot."""
        saved = state.setting(CLOCK, _Saved, _Saved())
        self.clock = Clock(time.time_ns())
        self.stepped_ns = saved.stepped_ns  # the sum of all the steps that this cluster has followed
        if saved.boot == boot_id():
            self.clock.boot_ns = saved.boot_ns
        self.clock.catch_up(max((each.submit_ns for each in state.submissions.values()), default=0))
        self.clock.catch_up(max((job.run.start_ns for job in state.jobs.values() if job.run), default=0))
        self._journal = journal

    async def follow_time_of_day(self, on_step: Callable[[int], None]) -> None:
        self._save()
        known_ns, lasted_s = 0, 0
        while True:
            await asyncio.sleep(1)
            step_ns = time.time_ns() - self.clock.now_ns()
            way = f"{format_duration(abs(step_ns))} {'ahead' if step_ns > 0 else 'back'}"
            if abs(step_ns - known_ns) > TOLERANCE_NS:
                known_ns, lasted_s = step_ns, 0
                if abs(step_ns) > TOLERANCE_NS:
                    log.warning("the time of day has moved %s; the cluster follows if that lasts", way)
            lasted_s += 1
            if abs(step_ns) > TOLERANCE_NS and lasted_s >= SETTLE_S:
                log.warning("moving the cluster's clock %s", way)
                self.clock.boot_ns += step_ns
                self.stepped_ns += step_ns
                self._save()
                on_step(step_ns)

    def _save(self) -> None:
        self._journal.save_setting(CLOCK, _Saved(boot_id(), self.clock.boot_ns, self.stepped_ns))
