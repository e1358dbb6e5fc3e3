"""One connection, and the requests that are about the cluster as a whole.

A request that meets a restart or a failover is repeated until a controller answers. What only some requests
need is imported when they are made, because every command's start-up goes through here.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Self, TypeVar

from xce.client.outages import Persistence
from xce.client.values import Duration, Moment, Path, begin_and_delay_ns, duration_ns, past_ns
from xce.directory import ClusterDirectory
from xce.errors import InputError, XceError
from xce.text.units import SECOND_NS
from xce.wire import requests
from xce.wire.blocking import PATIENCE_S, BlockingLink
from xce.wire.messages import CLIENT, Done, Message
from xce.wire.requests import HostList, Status
from xce.wire.route import Route

if TYPE_CHECKING:
    from xce.core.model.config import Config
    from xce.wire.administration import PurgeResult, QueueList, RecordStatus, Reserved, UsageReport

Names = str | Iterable[str]
_Reply = TypeVar("_Reply", bound=Message)


class ClusterClient:
    def __init__(
        self, directory: Path | None = None, credentials: Path | None = None, patience_s: float = PATIENCE_S
    ) -> None:
        path = os.fspath(credentials) if credentials else None
        self.route = Route(CLIENT, ClusterDirectory(directory), path)
        self._link = BlockingLink(self.route, patience_s)
        self._persistence = Persistence(self._link)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._link.close()

    def request(self, message: Message, reply_type: type[_Reply]) -> _Reply:
        """Send any request of the protocol, and return its reply."""
        return self._request(lambda: message, reply_type)

    def _request(self, compose: Callable[[], Message], reply_type: type[_Reply]) -> _Reply:
        reply = self._persistence.request(compose)
        if not isinstance(reply, reply_type):
            raise XceError(f"the controller answered {type(reply).__name__}; check that it is this version")
        return reply

    def through_outages(self, timeout: Duration | None = None) -> AbstractContextManager[None]:
        """In this block, requests outlast outages and log the cause, or raise `Unreachable` at `timeout`."""
        return self._persistence.lasting(None if timeout is None else duration_ns(timeout) / SECOND_NS)

    @property
    def user(self) -> str:
        """Who the cluster takes this client to be."""
        return self._link.welcome().user

    @property
    def is_admin(self) -> bool:
        return self._link.welcome().admin

    def status(self) -> Status:
        return self.request(requests.GetStatus(), Status)

    def hosts(self) -> HostList:
        return self.request(requests.ListHosts(), HostList)

    def queues(self) -> QueueList:
        """Return the config, and each queue's load."""
        from xce.wire.administration import QueueList

        return self.request(requests.ListQueues(), QueueList)

    def usage(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        *,
        by: str = "user",
        user: str = "",
        project: str = "",
    ) -> UsageReport:
        """Return what was used in a period, by "user", "project" or "queue". A duration means so long ago."""
        from xce.wire.administration import GetUsage, UsageReport

        return self.request(GetUsage(past_ns(since), past_ns(until), by, user, project), UsageReport)

    # The rest are for admins.

    def reserve(
        self,
        name: str,
        *,
        start: Moment,
        end: Moment | None = None,
        duration: Duration | None = None,
        hosts: Names = (),
        weekly: Names = (),
        users: Names = (),
        projects: Names = (),
        note: str = "",
    ) -> Reserved:
        """Set hosts aside. The options are those of `xceadmin reservation add`."""
        from xce.config.hostnames import HOST_NAMES
        from xce.config.keys import read_names, read_texts
        from xce.core.model.config import Reservation
        from xce.wire.administration import Reserve, Reserved

        if end is not None and duration is not None:
            raise InputError("give an end or a duration, not both")
        hosts = _listed(hosts)
        if "" in map(str.strip, hosts):  # as from a shell variable that is not set
            raise InputError("the list of hosts is empty; to reserve them all, leave it out")
        start_ns, end_ns = _moment_ns(start), 0 if end is None else _moment_ns(end)
        if duration is not None:
            end_ns = start_ns + duration_ns(duration)
        when = start_ns, end_ns, read_texts(_listed(weekly))
        users, projects = (read_names(",".join(_listed(each))) for each in (users, projects))
        reservation = Reservation(name, HOST_NAMES.read(hosts), *when, users, projects, note)
        return self.request(Reserve(reservation), Reserved)

    def unreserve(self, name: str) -> None:
        from xce.wire.administration import Unreserve

        self.request(Unreserve(name), Done)

    def push_config(self, config: Config) -> None:
        """Replace the cluster's config. One that the scheduler refuses changes nothing."""
        from xce.wire.administration import PushConfig

        self.request(PushConfig(config), Done)

    def close_hosts(self, *names: str, note: str = "") -> None:
        """Give these hosts no more jobs. Those that are running go on."""
        self._set_hosts("close", names, note)

    def open_hosts(self, *names: str) -> None:
        self._set_hosts("open", names)

    def lose_hosts(self, *names: str) -> None:
        """Declare that unreachable hosts are down, so that their jobs are lost."""
        self._set_hosts("lost", names)

    def remove_hosts(self, *names: str) -> None:
        """Forget hosts whose workers are gone."""
        self._set_hosts("remove", names)

    def _set_hosts(self, action: str, names: tuple[str, ...], note: str = "") -> None:
        from xce.wire.administration import SetHost

        self.request(SetHost(action, names, note), Done)

    def purge(self, older_than: Duration, *, dry_run: bool = False) -> PurgeResult:
        """Delete the records of jobs that ended at least this long ago, or with `dry_run` only count them."""
        from xce.wire.administration import Purge, PurgeResult

        return self.request(Purge(duration_ns(older_than), dry_run), PurgeResult)

    def start_recording(self, name: str = "") -> RecordStatus:
        """Start recording the scheduler, into a file of this bare name in its folder of recordings."""
        return self._record("start", name)

    def stop_recording(self) -> RecordStatus:
        return self._record("stop")

    def recording_status(self) -> RecordStatus:
        return self._record("status")

    def _record(self, action: str, name: str = "") -> RecordStatus:
        from xce.wire.administration import Record, RecordStatus

        return self.request(Record(action, name), RecordStatus)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _moment_ns(moment: Moment) -> int:
    at_ns, delay_ns = begin_and_delay_ns(moment)
    return at_ns or time.time_ns() // SECOND_NS * SECOND_NS + delay_ns
