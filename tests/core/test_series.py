"""An array's tasks share one spec, and nothing shows it."""

import pytest
from msgspec.structs import replace

from tests.core.bench import Bench, host, job
from tests.core.test_properties import SEEDS, Amended
from xce.core.engine import Core
from xce.core.model.config import Backfill
from xce.core.model.events import JobsPush
from xce.core.model.series import Series
from xce.pickers.registry import BUILT_IN, built_in_registry
from xce.recording.encoding import messages
from xce.recording.entries import SnapshotEntry
from xce.testing.contract import play
from xce.testing.validation import validate

THREE = Series([job(2, user="ada"), job(9), job(20, 2, after=(9,))], [3, 1, 2])
SPELLED = (*(job(n, user="ada") for n in (2, 3, 4)), job(9), *(job(n, 2, after=(9,)) for n in (20, 21)))


class Arrays(Amended):
    """The tasks of its arrays are alike."""

    def _submit(self):
        push, *others = super()._submit()
        specs = tuple(replace(push.jobs[0], id=spec.id) for spec in push.jobs)
        self.jobs |= {spec.id: spec for spec in specs}
        return [JobsPush(specs), *others]


def shared(event):
    return JobsPush(Series([event.jobs[0]], [len(event.jobs)])) if isinstance(event, JobsPush) else event


def stored(snapshot):
    parts = messages.split_run(b"".join(messages.pack_snapshot(SnapshotEntry(snapshot, False))))
    return messages.read_snapshot(next(parts).snapshot, parts).snapshot


def test_a_series_reads_as_the_tuple_of_its_jobs():
    places = range(-len(SPELLED), len(SPELLED))
    assert [THREE[at] for at in places] == [SPELLED[at] for at in places]
    for cut in (slice(low, high, step) for low in places for high in (*places, 99) for step in (1, -2)):
        assert tuple(THREE[cut]) == SPELLED[cut]
    assert len({THREE, SPELLED}) == 1
    assert SPELLED[1:] != THREE


def test_a_picker_sees_each_tasks_own_id():
    bench = Bench(host("a", 2), picker=lambda task: -task.spec.id)
    assert bench.started(JobsPush(Series([job(2, array_id=1)], [5]))) == [6, 5]


def test_the_tasks_of_an_array_share_their_spec_after_a_snapshot_too():
    bench = Bench(host("a", 2))
    bench.go(JobsPush(Series([job(2, array_id=1)], [500])))
    restored = Core.restore(bench.core.snapshot(), bench.core.registry)
    assert len({id(task.spec) for task in restored.ledger.jobs.values()}) <= 2


@pytest.mark.parametrize("backfill", Backfill)
def test_sharing_changes_no_decision_and_nothing_that_is_stored(backfill, monkeypatch):
    monkeypatch.setattr(messages, "SNAPSHOT_PART_JOBS", 3)
    registry, pickers, kinds = built_in_registry(), list(BUILT_IN), set()
    for seed in range(SEEDS):
        plain, sharing = Core(registry), Core(registry)
        for now_ns, events, decisions in play(Arrays(seed, pickers[seed % len(pickers)], backfill), plain):
            sharing.push_events(list(map(shared, events)), now_ns)
            assert list(sharing.go(now_ns)) == decisions
            validate(sharing)
            snapshot = sharing.snapshot()
            kinds.add(type(snapshot.jobs))
            assert stored(snapshot) == plain.snapshot() == Core.restore(snapshot, registry).snapshot()
    assert Series in kinds
