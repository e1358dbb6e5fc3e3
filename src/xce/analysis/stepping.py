"""A simulation that its caller drives, one decision at a time, in the caller's own thread."""

from collections.abc import Iterator, Sequence
from typing import Unpack

from xce.analysis.comparison import as_simulated
from xce.analysis.result import Result, result_of
from xce.analysis.run import Plugins, VariantRun, Watch
from xce.analysis.variants import Choices, ClusterSource, one_variant, with_load
from xce.core.model.decisions import Decision
from xce.core.model.events import Event
from xce.core.model.specs import NEVER
from xce.workloads.workload import Workload


class Simulation:
    """It takes the arguments of `simulate`, and decides the same. Iterating over it gives every decision.

    A picker is asked for a job only while a decision is being taken. So whoever passes an instance of one
    can tell it, between two decisions, what to offer next.
    """

    def __init__(
        self,
        workload: Workload,
        cluster: ClusterSource | None = None,
        *,
        plugins: Plugins = (),
        **choices: Unpack[Choices],
    ) -> None:
        self.variant = variant = one_variant(workload, cluster, choices)
        self.workload = with_load(as_simulated(workload, variant), variant.load)
        self.events: Sequence[Event] = ()  # that led to the present session
        self._run = VariantRun(self.workload, variant, plugins, Watch(hosts=True))
        self._cluster = self._run.cluster
        self._in_session = False

    @property
    def now_ns(self) -> int:
        """The time of the present session, on the workload's clock."""
        return self._cluster.core.now_ns

    def next_session(self) -> bool:
        """Finish the present session, and begin the next. Return False if nothing more can happen."""
        self._finish_session()
        if (now_ns := self._cluster.next_instant()) == NEVER:
            return False
        self.events = self._cluster.take_events(now_ns)
        self._cluster.begin_session(now_ns, self.events)
        self._in_session = True
        return True

    def next_decision(self) -> Decision | None:
        """Take the present session's next decision and carry it out, or return None if it has no more."""
        decision = self._cluster.next_decision() if self._in_session else None
        self._in_session = decision is not None
        return decision

    def __iter__(self) -> Iterator[Decision]:
        while self._in_session or self.next_session():
            yield from iter(self.next_decision, None)

    def finish(self) -> Result:
        """Run to the end, and return what `simulate` would."""
        self._finish_session()
        return result_of(self.variant, self.workload, self._run.run(), self.workload.unmeasured())

    def _finish_session(self) -> None:
        while self.next_decision() is not None:
            pass
