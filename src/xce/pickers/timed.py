"""Orders that change with time, walked without sorting the backlog again.

The index holds bounds: no job goes before the entry that stands for it. A walk opens an entry only when it
comes first, and works out exact keys only for jobs that the session could still use.
"""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, Final, cast

from xce.core.jobs import ANY_LIMIT
from xce.core.model.specs import JobState
from xce.core.picker import Context, JobView, Picker, Scene
from xce.pickers.index import Entry, JobIndex, Shapes, add_in_order, failed_bound_ns
from xce.pickers.keyed import exact

_LEAST_LEAD_BITS: Final = 40  # a bound looks ahead to a multiple of 2 ** 40 ns of waiting, or 18 minutes


class BoundedPicker(Picker):
    def __init__(self, bounds: JobIndex) -> None:
        self._scene = Scene()
        self._bounds: Final = bounds
        self._shapes: Final = Shapes()
        self._ready: Final[list[Entry]] = []  # with exact keys, the last in order first

    def init(self, context: Context) -> None:
        self._scene = context._scene

    def on_job_update(self, job: JobView) -> None:
        self.on_job_state_change(job, JobState.PENDING)
        self.on_job_push(job)

    def begin_session(self) -> None:
        self._bounds.rewind()
        self._shapes.rewind()
        if self._ready:
            self._ready.clear()

    def next_job(self) -> JobView | None:
        ready = self._ready
        while not self._shapes.exhausted():
            entry = self._bounds.peek()
            if entry is not None and (not ready or entry.before(ready[-1])):
                self._bounds.pop()
                bound_ns = failed_bound_ns(entry.queue.job_class)
                self._bounds.follow(entry, bound_ns)
                if entry.limit_ns >= bound_ns or not self._open(entry, bound_ns):
                    continue
            elif ready:
                entry = ready.pop()
            else:
                break
            bound_ns = entry.queue.job_class.known_bound_ns()
            if entry.job.estimate_ns < bound_ns:
                return entry.job
            entry.queue.job_class.fail(bound_ns)
            self._go_on(entry.job, bound_ns)
        return None

    def on_dispatch(self, job: JobView) -> None:
        self._go_on(job, ANY_LIMIT)
        self._shapes.dispatch(job)
        self._forget(job)

    def on_pend(self, job: JobView, bound_ns: int) -> None:
        self._shapes.pend(job, bound_ns)
        self._go_on(job, bound_ns)

    def on_job_state_change(self, job: JobView, state: JobState) -> None:
        if not job.running:
            self._shapes.count(job, -1)
            self._forget(job)

    def _make_ready(self, entry: Entry) -> None:
        ready = self._ready
        if not ready or entry.before(ready[-1]):
            ready.append(entry)
        else:
            add_in_order(ready, entry)

    def _open(self, entry: Entry, bound_ns: int) -> bool:
        """Say whether the entry itself goes next. If not, make ready its first job under the bound."""
        raise NotImplementedError

    def _go_on(self, job: JobView, bound_ns: int) -> None:
        """Make ready the next such job after this one."""

    def _forget(self, job: JobView) -> None:
        raise NotImplementedError


class TimedKeyPicker(BoundedPicker):
    """Sorts by a function of a job and the time, which may only fall while the job waits.

    A job's bound is its key when it will have waited up to half as long again.
    """

    def __init__(self, key: Callable[[JobView, int], Any]) -> None:
        super().__init__(JobIndex())
        self._key: Final = key
        self._due: Final[list[int]] = []  # a heap of the times at which bounds lapse
        self._lapses: Final[dict[int, list[Lapse]]] = {}  # by those

    def on_job_push(self, job: JobView) -> None:
        if not job.running:
            self._shapes.count(job, 1)
            self._expect(Lapse(job, None), 0)

    def begin_session(self) -> None:
        now_ns = self._scene.now_ns
        while self._due and self._due[0] <= now_ns:
            for lapse in self._lapses.pop(heappop(self._due)):
                if lapse.job.picker_data is lapse:
                    self._renew(lapse.job, now_ns)
        super().begin_session()

    def key_of(self, job: JobView) -> object:
        return self._key(job, self._scene.now_ns)

    def describe(self) -> str:
        return f"jobs in order: {sum(self._shapes.waiting.values())}"

    def _open(self, entry: Entry, bound_ns: int) -> bool:
        job = entry.job
        if not (self._ready or self._bounds.peek()) or self._scene.cluster._passes_over(job._job):
            return True  # it has no rival, or its place makes no difference
        key = exact(self._key(job, self._scene.now_ns))
        if key < entry.key:
            raise ValueError(
                f"a key may only fall as a job waits, but job {job.id}'s goes from {key!r} to {entry.key!r}"
            )
        self._make_ready(Entry(job, key, entry.limit_ns, entry.queue, entry.since_ns))
        return False

    def _renew(self, job: JobView, now_ns: int) -> None:
        self._forget(job)
        waited_ns = max(now_ns - job.submit_ns, 0)
        bits = max(waited_ns.bit_length() - 2, _LEAST_LEAD_BITS)
        until_ns = job.submit_ns + ((waited_ns >> bits) + 1 << bits)
        bound = self._bounds.insert(job, exact(self._key(job, until_ns)), job.estimate_ns, job.submit_ns)
        self._expect(Lapse(job, bound), until_ns)

    def _expect(self, lapse: Lapse, at_ns: int) -> None:
        lapse.job.picker_data = lapse
        if (others := self._lapses.get(at_ns)) is not None:
            others.append(lapse)
        else:
            self._lapses[at_ns] = [lapse]
            heappush(self._due, at_ns)

    def _forget(self, job: JobView) -> None:
        bound = cast(Lapse, job.picker_data).bound
        job.picker_data = None
        if bound is not None:
            self._bounds.delete(bound)


class Lapse:
    """A job's bound, which lapses at some time. A new job has none yet."""

    def __init__(self, job: JobView, bound: Entry | None) -> None:
        self.job: Final = job
        self.bound: Final = bound
