"""The pickers that save work, against ones that sort every job afresh and offer them all."""

import json
from random import Random

import pytest
from msgspec.structs import replace

from tests.core.bench import Bench, host, job
from tests.core.site import Site
from tests.core.test_properties import SEEDS
from tests.pickers import naive_orders
from xce.core.engine import Core
from xce.core.model.config import Backfill, ProjectConfig, QosConfig, QueueConfig
from xce.core.model.decisions import Pend
from xce.core.model.events import ConfigUpdate, HostPush, JobStateChange, JobUpdate
from xce.core.model.specs import JobState
from xce.pickers import Picker
from xce.pickers.fairshare import FEW_QUEUES
from xce.pickers.registry import built_in_registry, factory_of
from xce.sim.cluster import SimulatedCluster
from xce.testing.contract import play
from xce.text.units import SECOND_NS

HOSTS = (host("a", 8, mem=64, gpus=2), host("b", 8, mem=64))
TREE = (
    ProjectConfig("physics", "science", users=("u1", "idle"), user_priority={"u2": 3}),
    ProjectConfig("biology", "science"),
    ProjectConfig("cells", "biology"),
)
SHARES = {"science": 3, "physics": 2, "biology": 1, "cells": 1, "arts": 1, "law": 1, "music": 2}


class Plain(Picker):
    def init(self, context):
        self.context, self.known = context, {}

    def on_job_push(self, job):
        self.known[job.id] = job

    def on_job_state_change(self, job, state):
        del self.known[job.id]

    def begin_session(self):
        self.left = [job for job in self.known.values() if not job.running]

    def next_job(self):
        return self.left.pop(self.left.index(self.first())) if self.left else None


def plain_order(name):
    class Naive(Plain):
        orders = naive_orders.NaiveOrders()

        def on_config(self, config):
            self.queues = {queue.name: queue for queue in config.queues}
            self.orders.configure(replace(config, job_pick_plugin=name))

        def records(self, jobs):
            names = ("qos", "priority", "submit_ns", "eligible_ns", "asks", "charge")
            return [
                naive_orders.Job(
                    *(job.id, job.user, job.spec.project, self.queues[job.queue], job.queue_rank),
                    *(getattr(job, name) for name in names),
                )
                for job in jobs
            ]

        def holding(self):
            return self.records(self.context.cluster.running())

        def begin_session(self):
            super().begin_session()
            hosts = [*HOSTS, host("c", 4)][: self.context.cluster.total()["hosts"]]
            self.orders.begin(self.context.now_ns, self.records(self.left), self.holding(), hosts)

        def first(self):
            return self.known[self.orders.first(name, self.records(self.left), self.holding()).id]

        def end_session(self):
            self.orders.end(self.holding())

    return Naive


def decisions(seed, users=6, count=45, until_s=9999, restoring=False, **options):
    """Return what is decided in a seeded day, in which the tree, the hosts and some jobs change."""
    draw = Random(seed)
    weights = {name: draw.choice([0, 50, 1000]) for name in ("age", "size", "queue", "qos", "mem", "gpus")}
    weights |= {"max_age": 100, "period": draw.choice([1, 30]), "favor_small": draw.random() < 0.5}
    weights |= {"fairshare": 2000, "algorithm": ["fair_tree", "classic"][seed % 2]}
    bench = Bench(
        *HOSTS,
        backfill=["easy", "conservative", "greedy"][seed % 3],
        fairshare_half_life_ns=320 * SECOND_NS,
        pickers={"builtin_multifactor": json.dumps(weights)},
        projects=SHARES,
        project_rules=TREE,
        queues=(
            QueueConfig("main", max_per_user=draw.choice([{}, {"slots": 7}])),
            QueueConfig("side", draw.choice([0, 1]), project_name="arts", priority_factor=3, hosts=("a",)),
        ),
        qos=(QosConfig("low", usage_factor=500), QosConfig("high", 9, preempts=draw.choice([(), ("low",)]))),
        **options,
    )
    specs = [
        job(
            *(
                job_id,
                draw.choice([1, 1, 2, 4, 7]),
                1 if job_id < 10 else draw.choice([1, draw.randrange(1, 200)]),
                draw.choice([20, 60]),
            ),
            user=f"u{draw.randrange(users)}",
            project=draw.choice([*SHARES, "", "invented"]),
            queue=draw.choice(["main", "main", "side"]),
            qos=draw.choice(["", "low", "high"]),
            priority=draw.choice([0, 0, 0, 40]),
            resreq=draw.choice(["", "", "rusage[mem=48]", "rusage[gpus=1]"]),
            held=job_id == 5,
        )
        for job_id in range(1, count + 1)
    ]
    cluster = SimulatedCluster(bench.core)
    cluster.add_jobs(specs, [draw.randint(1, 20) * SECOND_NS for _ in specs], {})
    moved = replace(bench.core.config, project_rules=(TREE[0], ProjectConfig("cells", "law")))
    events = [
        JobUpdate(9, priority=70),
        HostPush((host("c", 4),)),
        JobUpdate(5, held=False),
        ConfigUpdate(moved),
    ]
    for at, event in enumerate([*events, JobStateChange(7, JobState.CANCELLED)], 1):
        cluster.add_event(25 * at * SECOND_NS, event)
    made = []
    while (now_ns := cluster.next_instant()) <= until_s * SECOND_NS:
        snapshot, events = restoring and bench.core.snapshot(), cluster.take_events(now_ns)
        decided = cluster.run_session(now_ns, events)
        made += [(now_ns, each) for each in decided]
        if restoring:
            restored = Core.restore(snapshot, bench.core.registry)
            restored.push_events(events, now_ns)
            assert list(restored.go(now_ns)) == decided
            assert restored.snapshot() == bench.core.snapshot()
    assert cluster.ended == count or until_s < 99
    return made


@pytest.mark.parametrize("name", naive_orders.PICKERS)
@pytest.mark.parametrize("seed", range(4))
def test_the_fair_pickers_decide_as_plain_sums_do_and_so_from_every_snapshot(name, seed):
    assert decisions(seed, restoring=True, job_pick_plugin=name) == decisions(seed, picker=plain_order(name))


def test_so_does_fair_share_when_most_users_rest():
    crowd = {"users": 40, "count": 2 * FEW_QUEUES + 20, "until_s": 6}
    naive = decisions(0, picker=plain_order("builtin_fairshare"), **crowd)
    assert decisions(0, restoring=True, job_pick_plugin="builtin_fairshare", **crowd) == naive


def slowdown(job, now_ns):
    return -job.slots * (1000 * (now_ns - job.submit_ns) // job.limit_ns) ** 3


class Resorts(Plain):
    def begin_session(self):
        super().begin_session()
        now_ns = self.context.now_ns
        self.left.sort(key=lambda job: (job.queue_rank, slowdown(job, now_ns), *naive_orders.first_come(job)))

    def first(self):
        return self.left[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_key_of_the_time_starts_the_jobs_that_sorting_afresh_does(seed):
    fast = decisions(seed, count=70, restoring=seed == 0, picker=slowdown)
    plain = decisions(seed, count=70, picker=Resorts)
    assert [each for each in fast if type(each[1]) is not Pend] == [
        each for each in plain if type(each[1]) is not Pend
    ]


@pytest.mark.parametrize("backfill", Backfill)
def test_so_it_does_under_a_whole_policy(backfill):
    def core_with(definition):
        registry = built_in_registry()
        registry.add("mine", factory_of(definition))
        return Core(registry)

    for seed in range(SEEDS):
        plain = core_with(Resorts)
        for now_ns, events, made in play(Site(seed, "mine", backfill), core_with(slowdown)):
            plain.push_events(events, now_ns)
            expected = [each for each in plain.go(now_ns) if type(each) is not Pend]
            assert [each for each in made if type(each) is not Pend] == expected


@pytest.mark.parametrize("size", [1 << 53, 1 << 70, 1 << 2000], ids=["53 bits", "70 bits", "2,000 bits"])
@pytest.mark.parametrize("sign", [1, -1])
def test_long_keys_that_differ_in_their_last_bit_keep_their_order(size, sign):
    bench = Bench(host("a", 4), picker=lambda job: sign * size - job.id)
    assert bench.started(*map(job, range(1, 5))) == [4, 3, 2, 1]
