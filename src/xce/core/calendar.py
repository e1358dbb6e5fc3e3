"""What holds only at certain times: the run windows of queues, and reservations of hosts.

Drivers supply the spans of whatever repeats, since the core knows no time zone.
"""

from bisect import bisect_right
from typing import Final

from xce.core.hosts import Hosts
from xce.core.model.config import RESERVATION, Config, Reservation
from xce.core.model.specs import NEVER

Spans = tuple[tuple[int, int], ...]


class Turn:
    def __init__(self, start_ns: int, end_ns: int) -> None:
        self.start_ns: Final = start_ns
        self.end_ns: Final = end_ns


class Closure:
    """A reservation, as the jobs see it that it is not for."""

    def __init__(self, config: Reservation, hosts: Hosts) -> None:
        self.config: Final = config
        self.turns: list[Turn] = []
        self._hosts: Final = hosts
        self._layout = -1
        self._set = 0

    def hosts(self) -> int:
        hosts = self._hosts
        if self._layout != hosts.layout:
            self._layout = hosts.layout
            named = [hosts.by_name[name] for name in self.config.hosts if name in hosts.by_name]
            self._set = hosts.set_of([host.bit for host in (named if self.config.hosts else hosts.by_bit)])
        return self._set

    def crossed(self, start_ns: int, end_ns: int) -> Turn | None:
        """Return its first turn that has any of this time."""
        for turn in self.turns:
            if turn.end_ns > start_ns:
                return turn if turn.start_ns < end_ns else None
        return None


class Calendar:
    def __init__(self, hosts: Hosts) -> None:
        self.spans: Final[dict[str, Spans]] = {}  # as drivers gave them
        self.windowed: list[str] = []  # the queues that have run windows
        self.closures: list[Closure] = []
        self.last_end_ns = 0  # of any closure
        self._hosts: Final = hosts
        self._ends: list[int] = []  # of all the closures' turns, in order

    def configure(self, config: Config) -> None:
        self.windowed = [queue.name for queue in config.queues if queue.run_windows]
        self.closures = [Closure(reservation, self._hosts) for reservation in config.reservations]
        self._hosts.look_closer(False, bool(self.closures))
        self.supply({})

    def supply(self, spans: dict[str, Spans]) -> None:
        self.spans.update(spans)
        for closure in self.closures:
            config = closure.config
            turns = self.spans.get(RESERVATION + config.name, ()) if config.windows else ((0, NEVER),)
            cut = [(max(start, config.start_ns), min(end, config.end_ns or NEVER)) for start, end in turns]
            closure.turns = [Turn(start, end) for start, end in cut if start < end]
        self._ends = sorted([turn.end_ns for closure in self.closures for turn in closure.turns])
        self.last_end_ns = max(self._ends, default=0)

    def is_open(self, queue: str, now_ns: int) -> bool:
        return any(opens <= now_ns < closes for opens, closes in self.spans.get(queue, ()))

    def next_end_ns(self, after_ns: int) -> int:
        """Return when a reservation next ends, or `NEVER`."""
        at = bisect_right(self._ends, after_ns)
        return self._ends[at] if at < len(self._ends) else NEVER

    def next_change_ns(self, now_ns: int) -> int:
        """Return that, or when a queue next opens or closes. A closing queue may stop holding others back."""
        edges = [edge for queue in self.windowed for span in self.spans.get(queue, ()) for edge in span]
        return min([self.next_end_ns(now_ns), *[edge for edge in edges if edge > now_ns]])
