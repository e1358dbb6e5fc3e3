"""The whole of a core between two sessions. A core restored from it decides as the original would."""

from collections.abc import Sequence

from msgspec import Struct

from xce.core.model.config import Config
from xce.core.model.reasons import Reason
from xce.core.model.specs import NEVER, HostSpec, JobSpec, RunningJob


class PickerState(Struct, frozen=True):
    name: str
    version: int
    data: bytes


class Snapshot(Struct, frozen=True):
    now_ns: int  # of the last session
    sessions: int  # how many have run
    config: Config
    hosts: tuple[HostSpec, ...]
    closed_hosts: tuple[str, ...]
    lost_hosts: tuple[str, ...]
    jobs: Sequence[JobSpec]  # pending and running, with only their unmet dependencies
    running: tuple[RunningJob, ...]
    pickers: tuple[PickerState, ...]
    internal_version: int
    internal: bytes  # the core's own: generator, claims, run windows, last reasons


INTERNAL_VERSION = 1


class LedgerNotes(Struct):
    """What the core knows of its jobs beyond their specs and where they run."""

    claims: list[tuple[int, RunningJob]] = []  # each with its place among all holds
    claim_order: list[int] = []
    next_specs: list[JobSpec] = []
    doomed: list[tuple[int, int]] = []
    failed_arrays: list[int] = []
    charges: dict[int, int] = {}  # of the jobs whose hosts have changed since they started
    eligible_ns: dict[int, int] = {}  # of the jobs that became so after their submit and begin times
    estimates: dict[int, int] = {}  # what backfill plans with, for the jobs whose pickers were asked
    reported: list[tuple[int, Reason]] = []  # by one job of each class


class Internal(Struct):
    """`Snapshot.internal`, which holds it as MessagePack."""

    random_state: int
    windows: dict[str, tuple[tuple[int, int], ...]]
    blocked: list[int]
    ledger: LedgerNotes
    by_card: bool = False
    last_pass_ns: int = 0  # of Slurm's backfill
    pass_owed: bool = False
    wake_ns: int = NEVER  # for which a picker has asked
