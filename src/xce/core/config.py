"""A cluster's scheduling policy, as the core sees it: checked, and in nanoseconds."""

from enum import StrEnum

from msgspec import Struct

from xce.units import DAY_NS


class Backfill(StrEnum):
    NONE = "none"
    GREEDY = "greedy"
    EASY = "easy"
    CONSERVATIVE = "conservative"


class QueueConfig(Struct, frozen=True):
    """A queue. Zero and empty mean "no limit" or "not set"."""

    name: str
    priority: int = 0
    job_pick_plugin: str = ""
    project_name: str = ""  # the project of jobs that name none
    hosts: tuple[str, ...] = ()  # the only hosts that it may use, with ranges expanded
    default_time_ns: int = 0
    max_time_ns: int = 0
    max_slots: int = 0
    max_slots_per_user: int = 0
    run_windows: tuple[str, ...] = ()  # as written; drivers turn them into `RunWindow` events
    preempts: tuple[str, ...] = ()


class Config(Struct, frozen=True):
    job_pick_plugin: str = "builtin_fcfs"
    backfill: Backfill = Backfill.GREEDY
    backfill_depth: int = 100  # reservations under `conservative`
    fairshare_half_life_ns: int = 7 * DAY_NS
    timezone: str = "UTC"  # of run windows; only drivers read it
    record_snapshot_interval: int = 10_000  # events; only recorders read it
    queues: tuple[QueueConfig, ...] = (QueueConfig("normal"),)  # the first is the default
    projects: dict[str, int] = {}  # name to priority; one that is not listed has 1
    resources: dict[str, int] = {}  # shared by the whole cluster

    def picker_names(self) -> list[str]:
        """Return the pickers in use, each once."""
        return list(dict.fromkeys(queue.job_pick_plugin or self.job_pick_plugin for queue in self.queues))
