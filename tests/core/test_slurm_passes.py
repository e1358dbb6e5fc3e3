"""Slurm's strict pass, its backfill pass and its choice of hosts."""

from msgspec.structs import replace

from tests.core.bench import Bench, host, job
from xce.core.model.config import QosConfig, QueueConfig, SlurmBackfill
from xce.text.units import SECOND_NS

T = 6000  # long after the last backfill pass


def starts(hosts, *runs, queues=(QueueConfig("normal"),), qos=(), **parameters):  # noqa: B008
    bench = Bench(*hosts, backfill="slurm", slurm=SlurmBackfill(**parameters), queues=queues, qos=qos)
    found = bench.simulate(
        *((replace(spec, submit_ns=spec.submit_ns + T * SECOND_NS), took) for spec, took in runs)
    )
    return [start - T for start in found.values()]


def test_a_job_behind_a_blocked_one_waits_for_the_next_backfill_pass():
    runs = (job(1, 3, limit=600), 600), (job(2, 2, 1, 600), 9), (job(3, 1, 2, 60), 9)
    assert starts([host("a", 4)], *runs) == [0, 600, 30]
    assert starts([host("a", 4)], *runs, interval_ns=0) == [0, 600, 600]


def test_what_an_end_frees_goes_to_a_strict_pass_before_a_backfill_pass():
    queues = tuple(QueueConfig(name, hosts=(name,)) for name in "ab")
    ann = {"user": "ann", "qos": "one"}
    runs = [(job(1, 3, limit=600), 600), (job(2, limit=600, queue="b", **ann), 100), (job(3, 4, limit=60), 9)]
    runs += [(job(n, limit=60, queue=queue, **ann), 9) for n, queue in [(4, "a"), (5, "b")]]
    qos = (QosConfig("one", max_per_user={"jobs": 1}),)
    assert starts([host("a", 4), host("b", 1)], *runs, queues=queues, qos=qos) == [0, 0, 600, 131, 100]


def test_so_does_a_job_that_comes_after_a_quiet_spell():
    runs = (job(1, 3, limit=600), 600), (job(2, 2, 1, 600), 9), (job(3, 1, 200, 60), 9)
    assert starts([host("a", 4)], *runs) == [0, 600, 201]


def test_a_blocked_job_closes_the_hosts_of_its_own_queue_alone():
    queues = tuple(QueueConfig(name, hosts=tuple(name)) for name in ("a", "ab", "c"))
    runs = [
        (job(n, slots, 1, 600, queue=name), 600)
        for n, slots, name in [(2, 2, "a"), (3, 1, "ab"), (4, 1, "ab"), (5, 1, "c")]
    ]
    hosts = host("a", 2), host("b", 1), host("c", 1)
    assert starts(hosts, (job(1, limit=600), 600), *runs, queues=queues) == [0, 600, 1, 601, 1]


def test_a_reservation_takes_the_whole_host_unless_it_is_beyond_the_window():
    runs = (job(1, 3, limit=600), 600), (job(2, 2, limit=60), 9), (job(3, 1, limit=900), 9)
    assert starts([host("a", 4)], *runs) == [0, 600, 600]
    assert starts([host("a", 4)], *runs, window_ns=300 * SECOND_NS) == [0, 600, 0]


def test_a_batch_of_ends_runs_on_over_hosts_that_lack_only_the_gpus():
    def start_of_the_last(resreq):
        hosts = host("a", 2, gpus=1, mem=8), host("b", 1, mem=1), host("c", 1)
        queues = QueueConfig("ab", hosts=("a", "b")), QueueConfig("c", hosts=("c",))
        ends = [(1, 1000, "ab", "rusage[gpus=1]"), (2, 5000, "ab", "select[hname==b]"), (3, 1010, "c", "")]
        runs = [(job(n, limit=took, queue=queue, resreq=asks), took) for n, took, queue, asks in ends]
        runs += [(job(4, limit=60, queue="ab", resreq=resreq), 9), (job(5, limit=2000, queue="ab"), 9)]
        return starts(hosts, *runs, queues=queues)[-1]

    assert start_of_the_last("rusage[gpus=1]") == 0  # job 4 is booked for when job 2 ends
    assert start_of_the_last("rusage[gpus=1,mem=2]") == 1000


def test_a_job_beyond_the_depths_is_not_backfilled():
    blocked = [(job(n, 4, limit=60, user="ann"), 60) for n in (2, 3)]
    runs = (job(1, 3, limit=600), 600), *blocked, (job(4, limit=60, user="bo"), 9)
    assert (
        starts([host("a", 4)], *runs, max_job_test=3)[-1] == 30
    )  # then the first is running, and not counted
    assert starts([host("a", 4)], *runs, max_job_test=2)[-1] == 720
    assert starts([host("a", 4)], *runs, max_job_test=3, max_job_user=1)[-1] == 0


def test_jobs_that_a_limit_on_resources_stops_count_against_the_depths_but_not_those_over_a_limit_on_jobs():
    def start_of_the_last(limit, array_id=0, **depths):
        ann = {"user": "ann", "limit": 60}
        runs = [(job(1, 2, limit=600, user="ann", qos="few"), 600), (job(2, 4, limit=60), 60)]
        runs += [(job(n, qos="few", array_id=array_id, **ann), 9) for n in (3, 4)] + [(job(5, **ann), 9)]
        return starts([host("a", 4)], *runs, qos=(QosConfig("few", max_per_user=limit),), **depths)[-1]

    assert start_of_the_last({"slots": 2}) == 0
    assert start_of_the_last({"slots": 2}, max_job_user=2) == 660
    assert start_of_the_last({"slots": 2}, max_job_test=3) == 660
    assert start_of_the_last({"slots": 2}, 9, max_job_user=2) == 30
    assert start_of_the_last({"jobs": 1}, max_job_user=2) == 0


def test_it_takes_the_fullest_host_but_counts_whole_tasks_and_no_more_than_a_job_with_gpus_needs():
    def host_of(slots, resreq):
        bench = Bench(*(host(name, 16, mem=64, gpus=2) for name in "ab"), backfill="slurm")
        bench.go(job(1, 1, resreq="select[hname==a]"), job(2, 2, resreq="select[hname==b]"))
        return next(iter(bench.placed(job(3, slots, resreq=resreq))))

    assert host_of(4, "rusage[mem=4]") == host_of(5, "rusage[mem=1/slot]") == "b"
    assert host_of(4, "rusage[mem=1/slot]") == host_of(2, "rusage[gpus=1]") == "a"


def test_it_takes_the_smallest_run_of_neighbours_that_is_enough_among_the_lightest():
    hosts = [
        replace(host(name, 2), weight=weight)
        for name, weight in zip("abcdef", [1, 1, 1, 9, 1, 1], strict=True)
    ]
    assert Bench(*hosts, backfill="slurm").placed(job(1, 3, resreq="span[any]")) == {"e": 2, "f": 1}
    assert list(Bench(*hosts, backfill="slurm").placed(job(1, 11, resreq="span[any]"))) == list("abcefd")
