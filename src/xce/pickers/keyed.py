"""Pickers that only sort. With no key, this is `builtin_fcfs`."""

from collections.abc import Callable
from typing import Any, Final, cast

from mypy_extensions import mypyc_attr

from xce.core.model.specs import JobState
from xce.core.picker import JobView, Picker
from xce.pickers.index import Entry, JobIndex, ShapeIndex, failed_bound_ns


@mypyc_attr(allow_interpreted_subclasses=True)
class KeyPicker(Picker):
    """Offers jobs by queue priority, then lowest key, then job priority, submit time and id.

    Pass a key function or override `key`. A key is an integer, a string or a tuple of those. It is taken
    when a job is pushed or its priority changes, so it must depend on nothing but the job and the config.
    """

    def __init__(self, key: Callable[[JobView], Any] | None = None) -> None:
        self._key: Final = key
        two_orders = type(self).backfill_key is not KeyPicker.backfill_key
        self._index: Final = JobIndex() if two_orders else ShapeIndex()
        self._second: Final = JobIndex() if two_orders else None
        self._second_in = -1  # the session that has turned to the second order

    def key(self, job: JobView) -> Any:
        return 0 if self._key is None else self._key(job)

    def backfill_key(self, job: JobView) -> Any:
        """Override this to offer the rest in another order, once the blocked jobs have their reservations."""

    def on_job_push(self, job: JobView) -> None:
        if job.running:
            return
        job._scene.keying = True
        try:
            job.picker_data = entry = self._index.insert(
                job, exact(self.key(job)), job.estimate_ns, job.submit_ns
            )
            if self._second is not None:
                entry.twin = self._second.insert(
                    job, exact(self.backfill_key(job)), entry.limit_ns, entry.since_ns
                )
        finally:
            job._scene.keying = False

    def on_job_update(self, job: JobView) -> None:
        self._forget(job)
        self.on_job_push(job)

    def on_job_state_change(self, job: JobView, state: JobState) -> None:
        if not job.running:
            self._forget(job)

    def begin_session(self) -> None:
        self._index.rewind()
        if self._second is not None:
            self._second.rewind()
            self._second_in = -1

    def next_job(self) -> JobView | None:
        if self._second is None:
            entry = self._index.next_entry()
            while entry is not None and entry.job._scene.cluster._needs_no_try(entry.queue.job_class):
                entry = self._index.next_entry()
        elif self._second_in < 0:
            entry = self._index.next_entry()
        else:
            while (entry := self._second.pop()) and entry.job._job.offered_session == self._second_in:
                self._second.follow(entry, failed_bound_ns(entry.queue.job_class))
        return None if entry is None else entry.job

    def on_dispatch(self, job: JobView) -> None:
        entry = cast(Entry, job.picker_data)
        job.picker_data = None
        self._index.dispatch(entry)
        if self._second is not None:
            self._second.dispatch(cast(Entry, entry.twin))

    def on_pend(self, job: JobView, bound_ns: int) -> None:
        entry = cast(Entry, job.picker_data)
        if self._second is not None and self._second_in >= 0:
            self._second.follow(cast(Entry, entry.twin), bound_ns)
        elif self._second is not None and job._scene.cluster.backfilling():
            self._second_in = job._job.offered_session
            self._second.rewind()
        elif bound_ns:
            self._index.follow(entry, bound_ns)

    def key_of(self, job: JobView) -> object:
        entry = job.picker_data
        if not isinstance(entry, Entry) or (self._key is None and type(self) is KeyPicker):
            return None
        return entry.key if entry.twin is None or self._second_in < 0 else entry.twin.key

    def describe(self) -> str:
        return f"jobs in order: {self._index.size}"

    def _forget(self, job: JobView) -> None:
        entry = cast(Entry, job.picker_data)
        job.picker_data = None
        self._index.delete(entry)
        if self._second is not None:
            self._second.delete(cast(Entry, entry.twin))


def shortest_first(job: JobView) -> int:
    """`builtin_sjf`: the shortest time limit first, and jobs with none last."""
    return job.limit_ns


def exact(key: object) -> Any:
    """Return a key, unless it could sort differently on another machine."""
    if isinstance(key, tuple):
        for part in key:
            exact(part)
    elif not (isinstance(key, int) or isinstance(key, str)):  # noqa: SIM101 - compiles to two flag tests
        raise TypeError(f"a key is an integer, a string or a tuple of those, not {key!r}; use int() or //")
    return key
