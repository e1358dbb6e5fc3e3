"""GPUs by model and by part, whole hosts, weights and uneven spans."""

import pytest
from msgspec.structs import replace

from tests.core.bench import URGENT_PREEMPTS, Bench, ended, host, job
from xce.core import queries
from xce.core.model.config import QueueConfig
from xce.core.model.decisions import Preempt
from xce.core.model.events import ConfigUpdate
from xce.core.model.specs import Gpu, HostGrant
from xce.core.resreq import parse_resreq
from xce.errors import InputError

A100, A10 = Gpu("NVIDIA A100-SXM4-40GB", 40960), Gpu("NVIDIA A10", 24576)


def with_gpus(name, *gpus):
    return replace(host(name, 8, gpus=len(gpus), mem=1024), gpus=gpus)


def granted(bench, job_id, resreq):
    (dispatch,) = bench.go(job(job_id, resreq=resreq))
    (grant,) = dispatch.shares
    return grant.host, grant.gpus, grant.gpu_part


def test_a_model_is_a_whole_word_and_memory_is_the_least_of_each_card():
    bench = Bench(with_gpus("a", A100, A10, A100, A10))
    assert granted(bench, 1, "rusage[gpus=1] gpu[model=a10]") == ("a", (1,), 0)
    assert granted(bench, 2, "rusage[gpus=2] gpu[mem=30G]") == ("a", (0, 2), 0)
    assert bench.started(job(3, resreq="rusage[gpus=1] gpu[model='A100 40GB']")) == []
    assert (
        queries.obstacle(bench.core, job(4, resreq="rusage[gpus=3] gpu[model=a100]"))
        == "no host has 3 a100 GPUs"
    )
    assert bench.started(ended(2)) == [3]


def test_parts_are_packed_on_the_card_that_they_fill_best_on_any_host():
    bench = Bench(with_gpus("a", A100, A100), with_gpus("b", A100, A10))
    assert granted(bench, 1, "rusage[gpus=1]") == ("a", (0,), 0)
    assert granted(bench, 2, "gpu[mem=12G]") == ("b", (1,), 500)
    assert granted(bench, 3, "rusage[gpus=0.25]") == ("b", (1,), 250)
    assert granted(bench, 4, "rusage[gpus=0.5]") == ("b", (0,), 500)
    assert bench.started(job(5, resreq="rusage[gpus=1]"), job(6, resreq="rusage[gpus=1]")) == [5]


def test_parts_do_not_starve_a_job_that_wants_the_whole_card():
    bench, half = Bench(with_gpus("a", A100), backfill="easy"), "rusage[gpus=0.5]"
    jobs = [job(1, limit=60, resreq=half), job(2, resreq="rusage[gpus=1]"), job(3, limit=61, resreq=half)]
    assert bench.started(*jobs, job(4, limit=60, resreq=half)) == [1, 4]


def test_an_exclusive_job_waits_for_an_idle_host_and_gets_all_of_it():
    bench = Bench(with_gpus("a", A10, A10))
    assert bench.started(job(1), job(2, resreq="span[exclusive]")) == [1]
    (dispatch,) = bench.go(ended(1))
    assert dispatch.shares == (HostGrant("a", 8, 1024, (0, 1)),)
    assert bench.started(job(3)) == []


def test_an_exclusive_job_passes_over_a_host_that_is_larger_than_its_limits():
    bench = Bench(
        host("a", 8), replace(host("b", 4), weight=1), queues=(QueueConfig("normal", max={"slots": 6}),)
    )
    assert bench.placed(job(1, 4, resreq="span[exclusive]")) == {"b": 4}
    assert "within its limits as a whole" in queries.obstacle(bench.core, job(2, 5, resreq="span[exclusive]"))


def test_the_lightest_host_goes_first_and_a_queue_fills_in_a_requirement():
    hosts = replace(host("a", 1, mem=9), weight=5), host("b", 4, gpus=1, mem=9)
    bench = Bench(*hosts, queues=(QueueConfig("normal", resreq="rusage[mem=3/slot]"),))
    assert [each.shares for each in bench.go(job(1, 2), job(2, resreq="rusage[mem=1]"))] == [
        (HostGrant("b", 2, 6),),
        (HostGrant("b", 1, 1),),
    ]


def test_an_uneven_span_takes_exactly_so_many_hosts_and_what_each_has():
    bench = Bench(host("a", 2), host("b", 8), host("c", 40))
    assert bench.placed(job(1, 48, resreq="span[hosts=2, uneven]")) == {"b": 8, "c": 40}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rusage[gpus=1.5]", "whole GPUs, or from 0.001 to 0.999 of one"),
        ("rusage[gpus=0.0]", "whole GPUs"),
        ("gpu[model=a100]", "say how many GPUs"),
        ("gpu[size=1]", "write gpu"),
        ("span[any, uneven]", "only span.hosts=N. can be uneven"),
    ],
)
def test_a_requirement_that_means_nothing_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_resreq(text)


@pytest.mark.parametrize(
    ("default", "own", "gpus", "part"),
    [
        ("rusage[gpus=1] gpu[model=a100]", "", (1,), 0),
        ("rusage[gpus=2] gpu[model=a100]", "rusage[gpus=1]", (1,), 0),
        ("rusage[gpus=1] gpu[model=a100]", "rusage[gpus=1] gpu[model=a10]", (0,), 0),
        ("rusage[gpus=0.5]", "", (0,), 500),
        ("rusage[gpus=0.5]", "rusage[gpus=2]", (0, 1), 0),
        ("rusage[gpus=0.5]", "gpu[mem=30G]", (1,), 750),
        ("gpu[mem=30G]", "rusage[mem=1]", (1,), 750),
    ],
)
def test_a_queue_fills_in_what_a_job_does_not_say_of_gpus(default, own, gpus, part):
    bench = Bench(with_gpus("a", A10, A100), queues=(QueueConfig("normal", resreq=default),))
    assert granted(bench, 1, own) == ("a", gpus, part)


def test_a_preemptor_claims_again_when_a_new_default_tells_gpus_apart():
    bench = Bench(with_gpus("a", A100), queues=URGENT_PREEMPTS)
    bench.go(job(1, resreq="rusage[gpus=1]"))
    assert isinstance(bench.go(job(2, queue="urgent", resreq="rusage[gpus=1]"), job(3, 8))[0], Preempt)
    normal = QueueConfig("normal", resreq="rusage[gpus=1] gpu[model=a100]")
    assert bench.started(ConfigUpdate(replace(bench.core.config, queues=(normal, URGENT_PREEMPTS[1])))) == []
    (dispatch, *_) = bench.go(ended(1))
    assert (dispatch.job_id, dispatch.shares[0].gpus) == (2, (0,))
