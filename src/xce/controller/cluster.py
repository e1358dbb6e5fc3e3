"""A primary's picture of its cluster. It is built from the store when a term begins, and ends with it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Final

from xce.controller import log
from xce.controller.feed import Feed
from xce.controller.hosts import Hosts
from xce.controller.jobs import Jobs
from xce.controller.journal import Journal
from xce.controller.members import Members
from xce.controller.peers import Peer
from xce.controller.records import Notice
from xce.controller.revoking import Revocations
from xce.controller.store.connection import StoreError
from xce.controller.store.state import State
from xce.controller.timekeeping import Timekeeper
from xce.core.model.admission import Admission
from xce.core.model.config import Config
from xce.core.model.snapshot import PickerState
from xce.tls.credentials import Credentials

CONFIG: Final = "config"  # these four are settings
PICKERS: Final = "pickers"
PICKERS_STEPPED: Final = "pickers stepped"  # how much of the clock's steps their states have followed
NOTICES: Final = "notices"


class Cluster:
    def __init__(
        self, journal: Journal, state: State, unwritable: str = "", credentials: Credentials | None = None
    ) -> None:
        self.journal = journal
        self.unwritable = unwritable  # why nothing may change, if this picture is only for reading
        self.timekeeper = Timekeeper(state, journal)
        self.feed = Feed(self.timekeeper.clock)
        self.hosts = Hosts(state.hosts, journal, self.feed)
        self.peers: set[Peer] = set()
        self.configured = CONFIG in state.settings
        self.config = state.setting(CONFIG, Config, Config())
        self.admission = Admission(self.config)
        self.members = Members(self.admission)
        self.jobs = Jobs(state, journal, self.feed, self.hosts, self.timekeeper.clock, self.admission)
        self.notices = state.setting(NOTICES, dict[str, list[Notice]], {})  # that wait, by user
        self.changing_ended_jobs = asyncio.Lock()  # by a requeue or a purge
        self.pickers = state.setting(PICKERS, tuple[PickerState, ...], ())
        self.pickers_stepped_ns = state.setting(PICKERS_STEPPED, int, 0)
        self.revocations = Revocations(journal, state, self.peers, credentials)
        self._tasks: set[asyncio.Task[None]] = set()

    def in_background(self, work: Coroutine[Any, Any, None], vital: bool = False) -> asyncio.Task[None]:
        """Run something while the term lasts, if changes can be saved. A `vital` fault ends the term."""

        def finish(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (fault := task.exception()) and self.journal.failure is None:
                log.error("a fault in the background", exc_info=fault)
                if vital:
                    self.journal.fail(StoreError(f"it met a fault: {fault!r}"))

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finish)
        if self.unwritable:
            task.cancel()
        return task

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def follow_step(self, step_ns: int) -> None:
        self.jobs.shift_times(step_ns)
        if self.feed.scheduler is not None:
            self.feed.scheduler.link.abort("the cluster's clock has been moved")
