"""The whole of a core between two sessions. A core restored from it decides as the original would."""

from msgspec import Struct

from xce.core.config import Config
from xce.core.specs import HostSpec, JobSpec, RunningJob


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
    jobs: tuple[JobSpec, ...]  # pending and running, with only their unmet dependencies
    running: tuple[RunningJob, ...]
    pickers: tuple[PickerState, ...]
    internal_version: int
    internal: bytes  # the core's own: generator, claims, run windows, last reasons
