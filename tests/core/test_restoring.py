"""What a core remembers, or is asked, never sets it apart from one that is restored from its snapshot."""

import pytest
from msgspec.structs import replace

from tests.core.bench import URGENT_PREEMPTS, Bench, ended, host, job
from tests.core.test_properties import SEEDS, Amended
from xce.core import queries
from xce.core.engine import Core
from xce.core.model.config import Backfill, QueueConfig, Reservation
from xce.core.model.decisions import Dispatch
from xce.core.model.events import ConfigUpdate, HostClose, HostPush, JobsPush, SharedResources
from xce.core.model.specs import JobSpec, JobState
from xce.pickers.keyed import KeyPicker
from xce.pickers.registry import BUILT_IN, built_in_registry
from xce.testing.contract import play
from xce.testing.validation import validate
from xce.text.units import SECOND_NS

A_GPU, WHOLE_HOST = "rusage[gpus=1]", "span[exclusive]"


def started_by_both(bench, *happenings, at):
    restored, now_ns = Core.restore(bench.core.snapshot(), bench.core.registry), at * SECOND_NS
    restored.push_events(
        [JobsPush((one,)) if isinstance(one, JobSpec) else one for one in happenings], now_ns
    )
    decisions = bench.go(*happenings, at=at)
    assert list(restored.go(now_ns)) == decisions
    return [each.job_id for each in decisions if isinstance(each, Dispatch)]


def test_asking_about_a_longer_limit_leaves_a_jobs_estimate():
    bench = Bench(host("a", 4), backfill="easy", job_pick_plugin="builtin_easypp")
    bench.go(job(1), job(2))
    bench.go(ended(1), ended(2), at=10)
    assert bench.started(job(3, 3, limit=1000), job(4, 4, limit=1000), at=10) == [3]
    assert queries.delayed_by(bench.core, 3, 2000 * SECOND_NS) is not None
    assert started_by_both(bench, job(5, limit=500, user="new"), at=11) == []


def test_a_reservation_that_waits_for_a_licence_moves_to_the_host_that_becomes_best():
    bench = Bench(host("a", 4), host("b", 4), host("c", 1), backfill="easy", resources={"licence": 1})
    beside = [job(n, limit=1000, resreq=f"select[hname=={name}]") for n, name in ((2, "a"), (3, "b"))]
    assert bench.started(job(1, 3, limit=100, resreq="rusage[licence=1]"), *beside) == [1, 2, 3]
    assert bench.started(job(4, 2, limit=100, resreq="rusage[licence=1]"), job(5, limit=150), at=1) == [5]
    assert started_by_both(bench, ended(2), job(6, 3, limit=500), at=2) == []


def test_a_private_host_takes_its_users_job_in_the_default_queue():
    bench = Bench(host("a", 1, {"only_user": "ada"}))
    assert started_by_both(bench, job(1, user="bob"), job(2, user="ada"), at=1) == [2]


def test_a_job_that_could_be_reserved_nowhere_starts_on_a_host_that_opens():
    class Curious(KeyPicker):
        def init(self, context):
            self.context = context

        def end_session(self):
            self.context.cluster.reservations()

    repairs = Reservation("repairs", ("a",))
    bench = Bench(host("a", 1), host("b", 1), backfill="easy", picker=Curious, reservations=(repairs,))
    assert bench.started(HostClose("b"), job(1, limit=10), at=1) == []
    assert started_by_both(bench, HostClose("b", False), at=2) == [1]


def test_a_job_whose_time_comes_keeps_a_whole_host_in_its_second_queue():
    queues = (
        QueueConfig("few", max_slots=2),
        QueueConfig("whole", resreq="span[exclusive]"),
        QueueConfig("any"),
    )
    bench = Bench(host("a", 4), backfill="easy", queues=queues)
    later = job(2, queue="few,whole", limit=10, begin_ns=5 * SECOND_NS)
    assert bench.started(job(1, 2, queue="few", limit=99), later) == [1]
    assert started_by_both(bench, job(3, 2, at=5, queue="any", limit=500), at=5) == []


def test_asking_about_a_longer_limit_leaves_no_host_kept_for_a_job_that_started_elsewhere():
    queues = (QueueConfig("first", 3, hosts=("a",)), QueueConfig("second", 2, hosts=("b",)))
    bench = Bench(host("a", 2), host("b", 2), backfill="none", queues=(*queues, QueueConfig("last", 1)))
    assert bench.started(job(1, queue="first", limit=100), job(2, 2, queue="first,second")) == [1, 2]
    queries.delayed_by(bench.core, 1, 200 * SECOND_NS)
    assert started_by_both(bench, job(3, 2, queue="second"), job(4, queue="last"), at=2) == [4]


def test_an_exclusive_job_gives_back_the_gpus_of_a_host_that_has_grown():
    bench = Bench(host("a", 4, gpus=1))
    bench.go(job(1, resreq=WHOLE_HOST))
    bench.go(HostPush((host("a", 8, gpus=1),)))
    assert started_by_both(bench, ended(1), job(2, resreq=A_GPU), at=1) == [2]


def test_an_exclusive_preemptor_takes_no_gpu_while_it_waits_and_a_host_joins():
    bench = Bench(host("a", 4, gpus=1), queues=URGENT_PREEMPTS)
    bench.go(job(1))
    bench.go(job(2, queue="urgent", resreq=WHOLE_HOST))
    bench.go(HostPush((host("b", 0),)))
    assert bench.started(ended(1)) == [2]
    assert started_by_both(bench, ended(2), job(3, resreq=A_GPU), at=1) == [3]


def test_an_exclusive_preemptor_that_is_cancelled_frees_no_gpu_of_its_victim():
    bench = Bench(host("a", 4, gpus=2), queues=URGENT_PREEMPTS)
    bench.go(job(1, resreq=A_GPU))
    bench.go(job(2, queue="urgent", resreq=WHOLE_HOST))
    assert started_by_both(bench, ended(2, JobState.CANCELLED), job(3, resreq=A_GPU), at=1) == [3]


@pytest.mark.parametrize(
    ("before", "after", "other"),
    [
        ("rusage[mem=3/slot]", "", "rusage[mem=3]"),
        ("rusage[mem=6]", "rusage[mem=1]", "rusage[mem=3]"),
        ("rusage[mem=6]", WHOLE_HOST, "rusage[mem=3]"),
        (A_GPU, "", A_GPU),
        ("rusage[gpus=0.5]", "", A_GPU),
    ],
)
def test_a_running_job_keeps_what_an_earlier_default_gave_it(before, after, other):
    hosts, queues = [host("a", 4, mem=8, gpus=1)], (QueueConfig("normal", resreq=after), QueueConfig("other"))
    bench = Bench(*hosts, queues=(QueueConfig("normal", resreq=before),))
    assert bench.started(job(1, 2)) == [1]
    late = (job(2, queue="other", resreq=other), job(3, queue="other", resreq="rusage[mem=2]"))
    assert started_by_both(bench, ConfigUpdate(replace(bench.core.config, queues=queues)), *late, at=1) == [3]
    snapshot, restarted = bench.core.snapshot(), Bench(*hosts, queues=queues)
    assert restarted.started(JobsPush(snapshot.jobs, snapshot.running)) == []
    assert bench.started(ended(1)) == restarted.started(ended(1)) == [2]


def test_an_exclusive_job_keeps_the_gpus_and_memory_of_a_host_that_has_grown():
    bench = Bench(host("a", 4, gpus=1, mem=8))
    bench.go(job(1, resreq=WHOLE_HOST))
    others = (job(2, resreq=A_GPU), job(3, resreq="rusage[mem=1]"))
    assert started_by_both(bench, HostPush((host("a", 8, gpus=1, mem=8),)), *others, at=1) == []


class Restless(Amended):
    """Its hosts, licences and queues' defaults change under jobs that want GPUs, licences or whole hosts."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        pick, asks = self._random.choice, (A_GPU, WHOLE_HOST, "rusage[licence=1]", "span[any]")
        self.shapes = [*self.shapes[: pick([0, 3])], *[(pick([1, 2, 4]), ask) for ask in asks]]

    def _happening(self):
        draw, pick = self._random, self._random.choice
        if draw.random() < 0.85:
            return super()._happening()
        if draw.random() < 0.3:
            at = draw.randrange(len(self.hosts))
            self.hosts[at] = replace(self.hosts[at], slots=self.hosts[at].slots + 1)
            return [HostPush((self.hosts[at],))]
        return self._configure() if draw.random() < 0.3 else [SharedResources({"licence": pick([1, 3])})]

    def _configure(self):
        update, *windows = super()._configure()
        defaults = [*[""] * 12, A_GPU, WHOLE_HOST, "rusage[gpus=0.5]"]
        queues = tuple(replace(queue, resreq=self._random.choice(defaults)) for queue in update.config.queues)
        config = replace(update.config, queues=queues)
        if "builtin_multifactor" in config.picker_names():
            config = replace(
                config, pickers={"builtin_multifactor": '{"period": 20, "charge_last_period": false}'}
            )
        return [ConfigUpdate(config), *windows]


@pytest.mark.parametrize("backfill", Backfill)
def test_nor_do_queries_and_changes_to_the_cluster_in_any_order(backfill):
    registry, pickers = built_in_registry(), list(BUILT_IN)
    for seed in range(3 * SEEDS):
        core = Core(registry)
        snapshot, scenario = (
            core.snapshot(),
            Restless(f"{backfill}{seed}", pickers[seed % len(pickers)], backfill),
        )
        for now_ns, events, decisions in play(scenario, core):
            validate(core)
            restored = Core.restore(snapshot, registry)
            restored.push_events(events, now_ns)
            assert list(restored.go(now_ns)) == decisions
            snapshot = restored.snapshot()
            for spec in snapshot.jobs[:2] + snapshot.jobs[-2:]:
                queries.explain(core, spec.id), queries.delayed_by(core, spec.id, 500 * SECOND_NS)
            assert (core.snapshot(), core.next_wake_ns()) == (snapshot, restored.next_wake_ns())
