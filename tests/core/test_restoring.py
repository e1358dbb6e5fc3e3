"""Stories in which what a core remembers could set it apart from one that is restored from its snapshot."""

from tests.core.bench import Bench, ended, host, job
from xce.core import queries
from xce.core.engine import Core
from xce.core.model.config import QueueConfig, Reservation
from xce.core.model.decisions import Dispatch
from xce.core.model.events import HostClose, JobsPush
from xce.core.model.specs import JobSpec
from xce.pickers.keyed import KeyPicker
from xce.text.units import SECOND_NS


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
