"""Comparisons say what is chance, what is lost, what cannot matter, and how far to trust them."""

import json
import random
from itertools import pairwise
from math import isnan

import pytest
from msgspec.structs import replace

from tests.replay.recordings import job, record
from xce.analysis import compare, grid, load_workload, simulate
from xce.analysis.answers import idle_changes
from xce.analysis.judging import trust_in
from xce.analysis.noise import jittered, range_of, usual_runs
from xce.core.model.events import JobStateChange, JobUpdate
from xce.core.model.specs import JobState
from xce.errors import InputError

SLURM_CONF = "NodeName=n[1-2] CPUs=4\nPartitionName=main Nodes=n[1-2] Default=YES\n"


@pytest.fixture
def busy(workload_of):
    """Eighty jobs that keep eight slots busy, so that a second changes their order."""
    rng, rows = random.Random(1), []
    for number in range(1, 81):
        run_s = rng.randint(60, 200)
        rows.append(f"{number},{number * 50},{run_s},{rng.choice([1, 2, 3, 6])},{run_s + 10},u{number % 3}")
    return workload_of("job_id,submit,runtime,slots,time_limit,user", *rows)


def test_jitter_is_seeded_and_never_crosses_a_limit(workload_of):
    rows = (f"{number},0,{1000 + number % 3},1001" for number in range(1, 3001))
    workload = workload_of("job_id,submit,runtime,time_limit", *rows)
    moved = jittered(workload, "a").run_ns
    assert moved == jittered(workload, "a").run_ns != jittered(workload, "b").run_ns
    pairs = list(zip(workload.run_ns, moved, strict=True))
    assert {(after - before) / 10**9 for before, after in pairs} == {-2, -1, 0, 1, 2}
    assert all((before <= 1001 * 10**9) == (after <= 1001 * 10**9) for before, after in pairs)


@pytest.mark.parametrize("runs", [3, 12])
def test_a_range_holds_nine_further_runs_in_ten(runs):
    rng, inside = random.Random(0), 0
    for _ in range(2000):
        found = range_of([rng.gauss(5, 2) for _ in range(runs)])
        inside += found.low <= rng.gauss(5, 2) <= found.high
    assert inside / 2000 == pytest.approx(0.9, abs=0.025)


def test_the_count_of_runs_follows_the_work():
    assert [usual_runs(*work) for work in [(2000, 1), (2000, 2), (20_000, 2), (10**6, 9)]] == [1, 12, 5, 3]


def test_a_copy_is_not_called_different_even_under_other_jitter(busy, here):
    [variant] = grid(busy, slots=[8])
    variants = [variant, replace(variant, name="copy")]
    comparisons = [compare(busy, variants, executor=here, runs=4, seed=seed) for seed in range(20)]
    assert {one.summaries()[1]["verdict"] for one in comparisons} == {"no clear difference"}
    mixed = [replace(one, results=[one.results[0], other.results[1]]) for one, other in pairwise(comparisons)]
    rows = [one.summaries()[1] for one in mixed]
    assert all(row["mean_wait_change_s"] for row in rows)
    assert sum(row["verdict"] != "no clear difference" for row in rows) <= 1


def test_a_real_difference_is_clear_and_the_results_stay_exact(busy, here):
    comparison = compare(busy, grid(busy, slots=[8, 12], names=["now", "more"]), executor=here)
    baseline, more = comparison.summaries()
    assert (baseline["verdict"], more["verdict"], more["runs"]) == ("baseline", "shorter", 12)
    assert more["mean_wait_change_low_s"] < more["mean_wait_change_high_s"] < 0
    assert more["mean_wait_s"] == simulate(busy, slots=12).metrics.mean_wait_s
    assert comparison.answer().startswith("“more” cuts the mean wait by")


def test_one_run_claims_nothing(busy, here):
    comparison = compare(busy, grid(busy, slots=[8, 12]), executor=here, runs=1)
    assert isnan(comparison.summaries()[1]["mean_wait_change_low_s"])
    assert "perhaps by chance" in comparison.answer()


@pytest.fixture
def long_jobs(workload_of, tmp_path):
    (tmp_path / "site.toml").write_text("[hosts.n]\nslots = 1")
    return workload_of("job_id,submit,runtime,time_limit", "1,0,3000,3600", "2,10,600,600", "3,20,2400,")


def test_lost_work_leads_the_answer(long_jobs, xce_simulate):
    arguments = ("jobs.csv", "--cluster", "site.toml", "--set", "queues.normal.max_time=20m", "--runs", 3)
    [row] = json.loads(xce_simulate(*arguments, "--json", status=1).stdout)
    assert (row["verdict"], row["lost_jobs"], row["lost_slot_s"]) == ("loses work", 2, 5400)
    assert row["answer"].startswith("“normal.max_time=20m” loses 2 of 3 jobs, 90% of the work.")
    assert "cuts" not in row["answer"]


def test_jobs_over_a_limit_can_be_split_into_chains(long_jobs, tmp_path):
    result = simulate(
        long_jobs, tmp_path / "site.toml", settings=["queues.normal.max_time=20m"], over_limit="split"
    )
    columns = result.columns()
    assert (columns["end"], columns["wait"]) == ([3000, 3600, 6000], [0, 2990, 3580])
    assert set(columns["state"]) == {"done"} and result.metrics.utilization == 1
    sjf = {"picker": "builtin_sjf", "settings": ["queues.normal.max_time=20m"], "over_limit": "split"}
    assert simulate(long_jobs, tmp_path / "site.toml", **sjf).columns()["wait"][:2] == [600, 1190]


def test_the_baseline_splits_jobs_too(long_jobs, tmp_path, here):
    (tmp_path / "site.toml").write_text('[queues.normal]\nmax_time = "20m"\n[hosts.n]\nslots = 1')
    choices = {"clusters": [tmp_path / "site.toml"], "settings": ["hosts.slots=2"], "over_limit": "split"}
    comparison = compare(long_jobs, grid(long_jobs, **choices), executor=here, runs=1)
    assert not comparison.losses and comparison.as_it_is.metrics.compared_jobs == 3


def test_a_difference_that_is_not_modelled_is_said_to_be(workload_of, xce_simulate, tmp_path):
    workload_of("job_id,submit,runtime", "1,0,10")
    (tmp_path / "a.conf").write_text(SLURM_CONF)
    (tmp_path / "b.conf").write_text(SLURM_CONF + "TopologyPlugin=topology/tree\n")
    done = xce_simulate("jobs.csv", "--cluster", "a.conf", "--cluster", "b.conf", "--runs", 2)
    assert "between the variants is not modelled" in done.stdout and "TopologyPlugin" in done.stderr
    done = xce_simulate(
        "jobs.csv", "--cluster", "a.conf", "--set", "TopologyPlugin=topology/tree", "--runs", 2
    )
    assert "between the variants is not modelled" in done.stdout


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("hosts.x[1-2]={slots=4}", "no queue may use x1, x2"),
        ("projects.phisics.priority=5", "no job is in the project phisics"),
        ("projects.physics.priority=5", ""),
        ("hosts.m.count=0", ""),
        ('reservations.r={start="2030-01-01", duration="1h"}', "the reservation r is outside"),
    ],
)
def test_a_setting_that_can_have_no_effect_is_warned_of(workload_of, xce_simulate, tmp_path, setting, words):
    workload_of("job_id,submit,runtime,time_limit,project", "1,0,10,10,physics")
    queues = '[queues.normal]\nhosts = "n"\n[queues.spare]\nhosts = "m"\n'
    (tmp_path / "site.toml").write_text(queues + '[hosts."n,m"]\nslots = 1')
    warned = xce_simulate("jobs.csv", "--cluster", "site.toml", "--set", setting, "--runs", 1).stderr
    assert words in warned and bool(words) == bool(warned)


@pytest.mark.parametrize(("key", "idle"), [("user.ann", []), ("account.lab", []), ("user.bob", ["lab/bob"])])
def test_a_limit_on_a_slurm_user_is_idle_only_if_it_reaches_no_job(tmp_path, here, key, idle):
    (tmp_path / "slurm.conf").write_text(SLURM_CONF + "AccountingStorageEnforce=limits\n")
    (tmp_path / "assoc.txt").write_text("Account|User|Par Name\nlab||root\nlab|ann|\nlab|bob|\n")
    row = "1|ann|lab|1900000000|1900000000|1900000060|1|COMPLETED"
    (tmp_path / "sacct.txt").write_text(f"JobID|User|Account|Submit|Start|End|AllocCPUS|State\n{row}\n")
    workload = load_workload(tmp_path)
    comparison = compare(workload, grid(workload, settings=[f"{key}.MaxJobs=3"]), executor=here, runs=1)
    assert [line.split()[6].rstrip(",") for line in idle_changes(comparison)] == idle


def test_one_setting_is_set_against_the_site_and_gpu_jobs_have_their_own_figures(
    workload_of, xce_simulate, tmp_path
):
    (tmp_path / "site.toml").write_text("[hosts.g1]\nslots = 8\ngpus = 1")
    rows = ("1,0,3600,1,0", "2,0,3600,1,3600", "3,0,3600,0,0", "4,0,3600,0,0")
    workload_of("job_id,submit,runtime,gpus,start", *rows)
    arguments = ("jobs.csv", "--cluster", "site.toml", "--set", "hosts.g.count=+1", "--price", "gpu=3")
    [row] = json.loads(xce_simulate(*arguments, "--json").stdout)
    assert (row["mean_wait_s"], row["as_it_is"]["mean_wait_s"]) == (0, 900)
    assert row["changes"]["mean_wait_s"]["change"] == pytest.approx(-900, rel=0.01)
    assert (row["gpu_jobs"]["jobs"], row["gpu_jobs"]["change"]) == (2, pytest.approx(-1800, rel=0.01))
    assert row["cost_per_hour_saved"] == pytest.approx(6, rel=0.01)  # a GPU for two hours saves one
    assert (row["trust"]["variant"], row["trust"]["supports"]) == ("as it is", ["cluster", "job"])
    printed = xce_simulate(*arguments).stdout
    assert printed.index("Trust: good") < printed.index("Answer:") < printed.index("\nas it is ")
    assert "Under “as it is”, starts differ from the real ones by 0s" in printed


@pytest.mark.parametrize(
    ("starts", "supports"),
    [
        ((0, 1000, 2000), ["cluster", "user", "job"]),
        ((2000, 1000, 0), ["cluster"]),
        ((5000, 6000, 7000), []),
    ],
)
def test_trust_says_which_claims_the_history_supports(workload_of, here, starts, supports):
    rows = (f"{number},0,1000,u{number},{start}" for number, start in enumerate(starts, 1))
    workload = workload_of("job_id,submit,runtime,user,start", *rows)
    comparison = compare(workload, grid(workload, slots=[1]), executor=here, runs=4)
    assert trust_in(comparison).supports == supports


SPLIT = {"slots": 4, "settings": ["queues.normal.max_time=10m"], "over_limit": "split"}


def test_a_split_array_keeps_its_throttle(workload_of):
    workload = workload_of("job_id,submit,runtime,array", "sweep,0,30m,1-4%2")
    assert max(simulate(workload, **SPLIT).columns()["end"]) == 3600


def test_what_was_done_to_a_job_is_done_to_its_whole_chain(tmp_path):
    jobs = [job(1, 0, 1800, held=True), job(2, 0, 1800), job(3, 0, 1800, 1800, slots=4, held=True)]
    events = [(60, JobUpdate(1, held=False)), (60, JobUpdate(3, held=False))]
    events.append((90, JobStateChange(3, JobState.CANCELLED)))
    jobs.append(job(4, 1900, 60, slots=4))
    path = record(tmp_path / "a.replay", "[hosts.a]\nslots = 4", jobs, events)
    result = simulate(load_workload(path), **SPLIT, backfill="greedy")
    assert result.columns()["wait"] == [60, 0, None, 0]


def test_hosts_that_a_setting_describes_replace_a_pool_that_stood_in(workload_of, tmp_path):
    workload = workload_of("job_id,submit,runtime,slots", "1,0,10,2", "2,0,10,2")
    (tmp_path / "policy.toml").write_text('[scheduler]\nbackfill = "none"')
    for cluster in (tmp_path / "policy.toml", None):
        result = simulate(workload, cluster, settings=["hosts.x={slots=2}"])
        assert [host.name for host in result.variant.cluster.hosts] == ["x"]
        assert result.columns()["start"] == [0, 10] and not result.variant.cluster.notes
    assert simulate(workload, slots=2, settings=["hosts.x={slots=2}"]).columns()["start"] == [0, 0]


def test_an_outage_comes_unannounced_and_lasts_until_the_last_of_a_hosts_has_ended(workload_of, tmp_path):
    workload = workload_of("job_id,submit,runtime,time_limit,qos", "1,0,50,50,low", "2,20,10,10,low")
    (tmp_path / "site.toml").write_text("[hosts.a]\nslots = 2")
    first, second = 'simulation.outages.x={hosts="a", start=10, end=60}', "simulation.outages.y="
    settings = [first, second + '{hosts="a", start=30, duration=70}', "qos.low.priority=1"]
    assert simulate(workload, tmp_path / "site.toml", settings=settings).columns()["start"] == [0, 100]
    for table, words in [
        ("{end=5}", "needs its hosts"),
        ('{hosts="z", end=5}', "none of these hosts"),
        ('{users="u"}', "unknown key"),
    ]:
        with pytest.raises(InputError, match=words):
            simulate(workload, tmp_path / "site.toml", settings=[second + table])
