import pytest

from tests.core.bench import Bench, ended, host, job
from xce.core import queries


def test_jobs_pack_on_the_fullest_host_and_spare_gpu_hosts():
    bench = Bench(host("a", 2, gpus=1), host("b", 8), host("c", 4), host("d", 4))
    assert [bench.placed(job(n, 2)) for n in (1, 2, 3)] == [{"c": 2}, {"c": 2}, {"d": 2}]


@pytest.mark.parametrize(
    ("slots", "resreq", "expected"),
    [
        (7, "span[hosts=2]", {"a": 4, "b": 3}),
        (7, "span[ptile=3]", {"a": 3, "b": 3, "c": 1}),
        (7, "span[any]", {"a": 4, "b": 3}),
        (7, "span[any] rusage[mem=1G/slot]", {"a": 2, "b": 4, "c": 1}),
        (7, "", {"c": 7}),
        (1, "order[slots]", {"c": 1}),
        (1, "order[-mem]", {"a": 1}),
        (1, "order[mem]", {"b": 1}),
    ],
)
def test_span_and_order(slots, resreq, expected):
    bench = Bench(host("a", 4, mem=2048), host("b", 4, mem=8192), host("c", 8, mem=4096))
    assert bench.placed(job(1, slots, resreq=resreq)) == expected


def test_two_jobs_never_share_a_gpu():
    bench = Bench(host("a", 8, gpus=3))
    first, second, _ = bench.go(
        *(job(n, resreq=f"rusage[gpus={count}]") for n, count in ((1, 1), (2, 2), (3, 1)))
    )
    assert (first.shares[0].gpus, second.shares[0].gpus) == ((0,), (1, 2))
    assert bench.go(ended(2))[0].shares[0].gpus == (1,)


@pytest.mark.parametrize(
    ("slots", "resreq", "obstacle"),
    [
        (4, "", ""),
        (8, "", "no host has 8 slots"),
        (9, "span[any]", "too few hosts can take a part of its 9 slots"),
        (1, "rusage[mem=4G]", "no host has 4G of memory"),
        (1, "rusage[mem=2G, gpus=1]", "no host has 1 slot and 2G of memory and 1 GPU"),
        (1, "rusage[matlab=3]", "the cluster has only 2 of the shared resource matlab"),
        (1, "select[model == h200]", "no host matches select[model == h200]"),
        (2, "span[hosts=3]", "it asks for 3 hosts, but only 2 slots"),
    ],
)
def test_what_could_never_run_is_told_why(slots, resreq, obstacle):
    bench = Bench(host("a", 4, mem=2048), host("b", 4, gpus=1), resources={"matlab": 2})
    assert queries.obstacle(bench.core, job(1, slots, resreq=resreq)) == obstacle
