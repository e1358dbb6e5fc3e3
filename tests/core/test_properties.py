"""Properties of the core over seeded, generated clusters, for every picker and backfill mode."""

import os
from collections import Counter
from itertools import product
from random import Random

import pytest

from tests.core.bench import Bench, ended, host, job
from tests.core.crowd import Crowd
from tests.core.naive import UNLIMITED, NaiveCore, split
from tests.core.site import Site
from xce.core import queries
from xce.core.engine import Core
from xce.core.model.config import Backfill
from xce.core.model.decisions import Dispatch
from xce.core.model.events import (
    ConfigUpdate,
    DecisionRefused,
    HostClose,
    HostPush,
    JobsPush,
    JobStateChange,
    JobUpdate,
)
from xce.core.model.specs import NEVER
from xce.core.resreq import parse_resreq
from xce.pickers import Picker
from xce.pickers.registry import BUILT_IN, built_in_registry
from xce.sim.forecast import forecast
from xce.testing.contract import check_scenario, play
from xce.testing.scenario import Scenario
from xce.testing.validation import validate

SEEDS = int(os.environ.get("XCE_TEST_SEEDS", "4"))  # for each picker and mode
PLAIN = [name for name in BUILT_IN if name != "builtin_easypp"]  # the naive loop knows no estimates


@pytest.fixture(params=[(picker, mode) for picker in PLAIN for mode in Backfill], ids="-".join)
def scenarios(request):
    first = request.param_index * SEEDS
    return (Scenario(seed, *request.param) for seed in range(first, first + SEEDS))


def test_the_core_decides_as_the_naive_loop_and_delays_no_reservation(scenarios):
    for scenario in scenarios:
        core, naive = Core(built_in_registry()), NaiveCore()
        for now_ns, events, decisions in play(scenario, core):
            for event in events:
                naive.push(event, now_ns)
            assert split(decisions) == naive.go(now_ns)
            validate(core)
            if naive.reservations:
                # The naive one was made before anything was backfilled; this one is planned after.
                promised, kept = naive.reservations[0], queries.reservations(core)[0]
                assert kept.job_id == promised.spec.id
                assert kept.start_ns == (NEVER if promised.start >= UNLIMITED else promised.start)


@pytest.mark.parametrize("picker", PLAIN)
@pytest.mark.parametrize("backfill", Backfill)
def test_so_it_does_on_crowded_clusters_with_plans_kept_between_sessions(picker, backfill):
    for seed in range(-(-SEEDS // 4)):
        check_crowd(picker, backfill, seed)


def test_so_it_does_where_one_user_of_a_shape_is_past_the_depth_of_a_backfill_pass():
    check_crowd("builtin_multifactor", Backfill.SLURM, 1)


def check_crowd(picker, backfill, seed):
    core, naive = Core(built_in_registry()), NaiveCore()
    for now_ns, events, decisions in play(Crowd(f"{picker}{backfill}{seed}", picker, backfill, 40, 9), core):
        for event in events:
            naive.push(event, now_ns)
        assert split(decisions) == naive.go(now_ns)
        validate(core)


@pytest.mark.parametrize("picker", PLAIN)
@pytest.mark.parametrize("backfill", Backfill)
def test_so_it_does_under_a_whole_policy_and_so_does_a_core_restored_at_every_session(picker, backfill):
    registry = built_in_registry()
    for seed in range(-(-SEEDS // 2)):
        check_against_naive_and_restored(Site(f"{picker}{backfill}{seed}", picker, backfill), registry)


class InUnits(Site):
    """Its jobs that may be split in any way are split in twos or threes."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        spans = ("any, unit=2", "any, unit=3", "hosts=2, uneven, unit=2", "any, unit=2, exclusive")
        needs = ("", "", "rusage[mem=1G/slot]", "rusage[gpus=1/slot] gpu[mem=10G]")
        pick = self._random.choice
        self.shapes[1::2] = [
            (pick([2, 4, 6]), f"span[{pick(spans)}] {pick(needs)}") for _ in self.shapes[1::2]
        ]


@pytest.mark.parametrize("backfill", Backfill)
def test_so_it_does_with_jobs_that_are_split_in_units(backfill):
    for seed in range(-(-SEEDS // 2)):
        check_against_naive_and_restored(
            InUnits(f"units{seed}", "builtin_fcfs", backfill), built_in_registry()
        )


class Amended(Site):
    """Its jobs' begin times, projects and throttles also change while they wait."""

    def _happening(self):
        if not self.jobs or self._random.random() < 0.7:
            return super()._happening()
        pick, job_id = self._random.choice, self._random.choice(list(self.jobs))
        begin = JobUpdate(job_id, begin_ns=self._now_ns + pick([0, 15, 40]) * 10**9)
        return [pick([begin, JobUpdate(job_id, project="physics", throttle=pick([0, 1, 3]))])]


@pytest.mark.parametrize("backfill", Backfill)
def test_so_it_does_when_waiting_jobs_are_amended(backfill):
    registry = built_in_registry()
    for seed in range(-(-SEEDS // 2)):
        check_against_naive_and_restored(
            Amended(f"{backfill}{seed}", "builtin_multifactor", backfill), registry
        )


def check_against_naive_and_restored(scenario, registry):
    core, naive = Core(registry), NaiveCore()
    snapshot = core.snapshot()
    for now_ns, events, decisions in play(scenario, core):
        for event in events:
            naive.push(event, now_ns)
        assert split(decisions) == naive.go(now_ns)
        validate(core)
        charges = {each.job.job_id: each.charge for each in core.ledger.allocations()}
        assert charges == {job_id: hold.charge for job_id, hold in naive.holds.items()}
        restored = Core.restore(snapshot, registry)
        restored.push_events(events, now_ns)
        assert list(restored.go(now_ns)) == decisions
        for spec in core.snapshot().jobs[-3:]:
            queries.explain(core, spec.id), queries.delayed_by(core, spec.id, 500 * 10**9)
        snapshot = core.snapshot()
        assert (restored.snapshot(), restored.next_wake_ns()) == (snapshot, core.next_wake_ns())


def test_nothing_is_ever_overcommitted(scenarios):
    for scenario in scenarios:
        totals = Counter({("", "licence"): 3})
        for spec in scenario.hosts:
            totals.update({(spec.name, name): amount for name, amount in spec.resources.items()})
            totals.update({(spec.name, "slots"): spec.slots})
            totals.update((spec.name, device) for device in range(spec.resources["gpus"]))
        holding, dispatches = {}, 0
        for _, events, decisions in play(scenario, Core(built_in_registry())):
            for event in events:
                if isinstance(event, JobStateChange | DecisionRefused):
                    holding.pop(event.job_id, None)
            for decision in decisions:
                if isinstance(decision, Dispatch):
                    assert decision.job_id not in holding
                    holding[decision.job_id] = taken_by(decision, scenario.jobs[decision.job_id])
                    dispatches += 1
            assert sum(holding.values(), Counter()) <= totals
        assert dispatches


def taken_by(dispatch, spec):
    assert sum(share.slots for share in dispatch.shares) == spec.slots
    taken = Counter()
    for share in dispatch.shares:
        taken[share.host, "slots"] += share.slots
        taken.update((share.host, device) for device in share.gpus)
        for usage in parse_resreq(spec.resreq).rusage:
            if usage.name == "licence":
                taken["", "licence"] = usage.amount
            else:
                taken[share.host, usage.name] += usage.amount * (share.slots if usage.per_slot else 1)
        assert len(share.gpus) == taken[share.host, "gpus"]
    return taken


def test_every_job_that_can_fit_runs_and_restoring_at_any_session_changes_nothing(scenarios):
    for scenario in scenarios:
        check_scenario(scenario, built_in_registry(), "the core")


@pytest.mark.parametrize("picker", ["builtin_fcfs", "builtin_fairshare", "builtin_easypp"])
@pytest.mark.parametrize("backfill", Backfill)
def test_a_restored_core_remembers_nothing_and_gives_the_same_decisions_and_pends(picker, backfill):
    registry = built_in_registry()
    for seed in range(-(-SEEDS // 4)):
        core = Core(registry)
        snapshot = core.snapshot()
        for now_ns, events, decisions in play(Crowd(seed, picker, backfill), core):
            restored = Core.restore(snapshot, registry)
            restored.push_events(events, now_ns)
            assert list(restored.go(now_ns)) == decisions
            snapshot = core.snapshot()
            assert restored.snapshot() == snapshot
            for run in snapshot.running[:2]:
                queries.delayed_by(core, run.job_id, 500 * 10**9)
            assert core.snapshot() == snapshot


class NeverSkips(Picker):
    """First come, first served, with every job offered in every session."""

    def init(self, context):
        self.waiting = {}

    def on_job_push(self, job):
        self.waiting[job.id] = job

    def on_job_state_change(self, job, state):
        del self.waiting[job.id]

    def begin_session(self):
        jobs = [job for job in self.waiting.values() if not job.running]
        self.left = iter(sorted(jobs, key=lambda job: (job.queue_rank, -job.priority, job.submit_ns, job.id)))

    def next_job(self):
        return next(self.left, None)


@pytest.mark.parametrize("backfill", Backfill)
def test_a_picker_that_ignores_the_bound_gets_the_same_decisions(backfill):
    registry = built_in_registry()
    registry.add("never_skips", NeverSkips)
    for seed, kind in product(range(SEEDS), (Scenario, Crowd, Site)):
        slow, fast = (
            [step[2] for step in play(kind(seed, picker, backfill), Core(registry))]
            for picker in ("never_skips", "builtin_fcfs")
        )
        assert slow == fast


@pytest.mark.parametrize("backfill", Backfill)
def test_queries_answer_for_every_pending_job_and_change_nothing(backfill):
    registry = built_in_registry()
    for seed in range(3):
        undisturbed = list(play(Scenario(seed, "builtin_fairshare", backfill), Core(registry)))
        core, scenario = Core(registry), Scenario(seed, "builtin_fairshare", backfill)
        for step, expected in zip(play(scenario, core), undisturbed, strict=True):
            assert step == expected
            before = core.snapshot()
            pending = {spec.id for spec in before.jobs} - {run.job_id for run in before.running}
            for spec in before.jobs:
                assert (queries.explain(core, spec.id) is not None) == (spec.id in pending)
                queries.obstacle(core, spec)
            queries.reservations(core)
            if pending:
                outlook = forecast(Core.restore(before, registry), max(pending), core.now_ns)
                assert (outlook.start_ns is None) == bool(outlook.unknown)
            assert core.snapshot() == before


@pytest.mark.parametrize("backfill", ["greedy", "easy"])
def test_jobs_that_span_many_hosts_are_placed_as_by_the_naive_loop(backfill):
    draw = Random(backfill)
    hosts = [host(f"n{number}", draw.choice([2, 3]), gpus=number % 7 // 6) for number in range(60)]
    bench, naive, running, widest = Bench(*hosts, backfill=backfill), NaiveCore(), [], 0
    naive.push(ConfigUpdate(bench.core.config))
    naive.push(HostPush(tuple(hosts)))
    for second in range(1, 40):
        spec = job(second, draw.choice([1, 5, 61, 70, 90]), limit=draw.randint(5, 50), resreq="span[any]")
        events = [JobsPush((spec,)), HostClose("n9", second < 20)]
        if running and draw.random() < 0.8:
            events.append(ended(running.pop(draw.randrange(len(running)))))
        for event in events:
            naive.push(event)
        _, dispatches = split(bench.go(*events, at=second))
        assert dispatches == naive.go(bench.core.now_ns)[1]
        running += [dispatch.job_id for dispatch in dispatches]
        widest = max([widest, *(len(dispatch.shares) for dispatch in dispatches)])
    assert widest > 30
