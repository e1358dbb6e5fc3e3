"""Deep backlogs against the naive loop: plans that outlast sessions, and users who rest between them."""

from random import Random

import pytest

from tests.core.bench import Bench, ended, host, job
from tests.core.naive import NaiveCore, split
from tests.core.test_properties import SEEDS
from xce.core.model.events import ConfigUpdate, HostPush, JobsPush
from xce.pickers.fairshare import FEW_QUEUES
from xce.testing.validation import validate
from xce.text.units import SECOND_NS


def follow_the_naive_loop(draw, hosts, backlog, new_job, whole_plans=False, **config):
    """Keep so many jobs in the core, and end each at some time before its limit."""
    bench, naive, ends, count = Bench(*hosts, **config), NaiveCore(), {}, 0
    naive.push(ConfigUpdate(bench.core.config))
    naive.push(HostPush(tuple(hosts)))
    for _ in range(25):
        second = min(ends.values(), default=1)
        events = [ended(job_id) for job_id, end in ends.items() if end == second]
        ends = {job_id: end for job_id, end in ends.items() if end != second}
        for _ in range(backlog - len(naive.jobs) + len(events)):
            count += 1
            events.append(JobsPush((new_job(count),)))
        for event in events:
            naive.push(event)
        _, dispatches = split(bench.go(*events, at=second))
        assert dispatches == naive.go(bench.core.now_ns)[1]
        validate(bench.core)
        if whole_plans:
            planned = bench.core.session.backfill.reservations(afresh=False)
            assert [
                (each.start_ns, {grant.host: grant.slots for grant in each.shares}) for each in planned
            ] == [
                (hold.start, {name: use["slots"] for name, use in hold.uses.items() if name})
                for hold in naive.reservations
            ]
        ends |= {each.job_id: second + draw.randint(1, each.limit_ns // SECOND_NS) for each in dispatches}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_plan_that_is_kept_in_part_decides_as_a_fresh_one(seed):
    draw = Random(seed)
    hosts = [host(f"n{n}", 4, mem=8) for n in range(4)] if seed % 4 else [host("pool", 16)]
    asks = ["", "", " rusage[mem=3]", " rusage[licence=1]"] if seed % 2 else [""]

    def new_job(job_id):
        slots, limit = draw.choice([1, 1, 2, 3, 5, 11, 14]), draw.choice([5, 9, 20, 40, 90])
        return job(job_id, slots, limit=limit, resreq="span[any]" + draw.choice(asks))

    resources = {"licence": 2} if seed % 2 else {}
    follow_the_naive_loop(draw, hosts, 14, new_job, backfill="conservative", resources=resources)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_so_does_one_on_hosts_that_differ(seed):
    draw = Random(seed)
    kinds = [(4, 8, 0), (4, 8, 0), (8, 8, 0), (6, 32, 0), (6, 16, 2)]
    hosts = [host(f"n{n}", slots, mem=mem, gpus=gpus) for n, (slots, mem, gpus) in enumerate(kinds)]
    asks = ["", "rusage[mem=3]", "rusage[mem=12]", "rusage[gpus=1]", "rusage[mem=2/slot] span[any]"]
    asks += ["span[exclusive]", "span[ptile=2]", "rusage[licence=1]", "order[-slots]", "rusage[gpus=0.5]"]
    shapes = [(draw.choice([1, 1, 2, 4]), draw.choice(asks)) for _ in range(5)] + [(9, "span[any]")]

    def new_job(job_id):
        slots, resreq = draw.choice(shapes)
        return job(job_id, slots, limit=draw.choice([5, 9, 20, 40, 90]), resreq=resreq)

    config = {"backfill": "conservative", "resources": {"licence": 2}}
    follow_the_naive_loop(draw, hosts, 18, new_job, whole_plans=seed % 4 > 0, **config)


@pytest.mark.parametrize("seed", range(-(-SEEDS // 8)))
def test_users_who_rest_get_their_turns(seed):
    draw = Random(seed)

    def new_job(job_id):
        owner = {"user": draw.choice("abc"), "project": f"p{draw.randrange(FEW_QUEUES)}"}
        return job(job_id, draw.choice([1, 2, 7]), limit=draw.choice([9, 40]), **owner)

    config = {"job_pick_plugin": "builtin_fairshare", "fairshare_half_life_ns": 320 * SECOND_NS}
    follow_the_naive_loop(draw, [host("pool", 12)], 2 * FEW_QUEUES, new_job, backfill="easy", **config)


def test_an_end_drops_reservations_only_from_the_first_that_it_could_move():
    bench = Bench(host("a", 4), host("b", 4), backfill="conservative")
    wide = [job(n, 7, limit=10, resreq="span[any]") for n in (3, 4)]
    long, short = job(5, 2, limit=500), job(6, 3, limit=20)
    assert bench.started(job(1, 4, limit=100), job(2, 2, limit=50), *wide, long, short) == [1, 2]
    timeline = bench.core.ledger.timeline
    bench.core.session.backfill.reservations(afresh=False)
    before = list(timeline.reserved)
    assert [span.start_ns // SECOND_NS for span in before] == [100, 110, 120, 50]
    assert bench.started(ended(2), at=1) == [6]
    assert timeline.reserved == before[:3]
