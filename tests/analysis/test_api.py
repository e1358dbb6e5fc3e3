import pickle
import subprocess
import sys
from math import isnan

import pytest

from tests.manual import ROOT
from xce.analysis import compare, grid, load_workload, simulate, wording
from xce.analysis.report.breakdowns import count_shifts, mean_levels
from xce.config.cluster import parse_cluster
from xce.errors import InputError
from xce.pickers import KeyPicker


def cluster(text):
    return parse_cluster(text, "test")


def test_metrics_follow_their_definitions(blocked):
    metrics = simulate(blocked, slots=4, backfill="none").metrics
    assert (metrics.mean_wait_s, metrics.median_wait_s, metrics.max_wait_s) == (
        pytest.approx(220 / 3),
        90,
        130,
    )
    assert metrics.p95_wait_s == pytest.approx(126)
    assert metrics.mean_bounded_slowdown == pytest.approx((1 + 140 / 50 + 135 / 10) / 3)
    assert metrics.makespan_s == 155
    assert metrics.utilization == pytest.approx(505 / (4 * 155))
    assert isnan(metrics.gpu_utilization)


def test_pandas_takes_the_columns_and_agrees_with_the_metrics(blocked):
    import pandas

    result = simulate(blocked, slots=3, backfill="none")
    jobs = pandas.DataFrame(result.columns())
    assert jobs["start"].isna().tolist() == [False, True, False]
    assert jobs["state"].tolist() == ["done", "pending", "done"]
    assert jobs["wait"].mean() == result.metrics.mean_wait_s == 40
    assert jobs["wait"].quantile(0.95) == pytest.approx(result.metrics.p95_wait_s)


def test_a_job_is_cut_at_its_limit(workload_of):
    columns = simulate(workload_of("job_id,submit,runtime,time_limit", "1,0,100,60"), slots=1).columns()
    assert (columns["end"], columns["state"]) == ([60], ["timeout"])


def test_a_job_whose_parent_times_out_is_cancelled_rather_than_stuck(workload_of):
    workload = workload_of("job_id,submit,runtime,time_limit,after", "1,0,100,60,", "2,0,5,5,1")
    result = simulate(workload, slots=1)
    assert result.columns()["state"] == ["timeout", "cancelled"]
    assert (result.summary()["cancelled"], result.never_started) == (1, {})


def test_gpus_count_on_every_host_of_a_job(workload_of):
    workload = workload_of("job_id,submit,runtime,slots,resreq", "1,0,10,4,rusage[gpus=1] span[ptile=2]")
    result = simulate(workload, cluster('[hosts."n[1-2]"]\nslots = 2\ngpus = 4'))
    assert (result.columns()["gpus"], result.metrics.gpu_utilization) == ([2], 0.25)


def test_load_scales_the_time_between_arrivals(workload_of):
    workload = workload_of("job_id,submit,runtime", "1,100,5", "2,130,5", "3,190,5")
    assert simulate(workload, slots=1, load=1.5).columns()["submit"] == [100, 120, 160]
    assert workload.jobs[1].submit_ns == 130 * 10**9


def test_a_start_delay_holds_the_slots(workload_of):
    workload = workload_of("job_id,submit,runtime", "1,0,10", "2,0,10")
    assert simulate(workload, slots=1, start_delay="2s").columns()["start"] == [2, 14]


def test_a_picker_may_be_a_local_function_or_class_even_in_other_processes(workload_of):
    class LastFirst(KeyPicker):
        def key(self, job):
            return -job.id

    workload = workload_of("job_id,submit,runtime", "1,0,10", "2,0,10")
    variants = grid(workload, slots=[1], pickers=["builtin_fcfs", lambda job: -job.id, LastFirst])
    starts = {result.name: result.columns()["start"] for result in compare(workload, variants).results}
    assert starts == {"fcfs": [0, 10], "lambda": [10, 0], "LastFirst": [10, 0]}


def test_a_script_needs_no_main_guard_where_processes_are_not_forked_by_default(blocked, tmp_path):
    """As from Python 3.14 on."""
    (tmp_path / "script.py").write_text(
        "import multiprocessing\nfrom xce.analysis import compare, grid, load_workload\n"
        "multiprocessing.set_start_method('spawn', force=True)\njobs = load_workload('jobs.csv')\n"
        "print(compare(jobs, grid(jobs, slots=[4, 8]), runs=2).answer())\n"
    )
    assert "“8 slots” cuts" in subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)


def test_the_first_line_tells_of_a_load_that_no_name_does(blocked):
    comparison = compare(blocked, grid(blocked, slots=[4], loads=[1.5]))
    assert wording.scope(comparison) == "3 jobs on 4 slots, arriving 1.5 times as fast"


def test_values_of_one_key_are_alternatives_and_different_keys_combine(blocked):
    settings = ["hosts.count=1", "backfill=easy", "hosts.count=3"]
    variants = grid(blocked, clusters=[cluster("[hosts.n1]\nslots = 4")], settings=settings, loads=[1, 2])
    assert {
        one.name: (len(one.cluster.hosts), one.cluster.config.backfill, one.load) for one in variants
    } == {
        "1 host / load 1": (1, "easy", 1),
        "3 hosts / load 1": (3, "easy", 1),
        "1 host / load 2": (1, "easy", 2),
        "3 hosts / load 2": (3, "easy", 2),
    }


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"loads": [0]}, "a load is from"),
        ({"loads": [float("nan")]}, "a load is from"),
        ({"slots": [0]}, "a pool has"),
        ({"backfills": ["eager"]}, "choose from none"),
        ({"backfills": "easy"}, "takes a list"),
        ({"backfills": ["easy"], "settings": ["backfill=none"]}, "contradicts"),
        ({"slots": range(1, 21), "loads": range(1, 21)}, "400 variants"),
        ({"pickers": ["builtin_fcfs", "nope"]}, "builtin_sjf"),
    ],
)
def test_a_bad_choice_is_refused_with_its_cause(blocked, choices, message):
    with pytest.raises(InputError, match=message):
        compare(blocked, grid(blocked, **choices))


def test_waits_are_compared_on_the_jobs_that_every_variant_ran(blocked):
    comparison = compare(blocked, grid(blocked, slots=[3, 4], backfills=["none"]))
    assert [(row["compared_jobs"], row["mean_wait_s"]) for row in comparison.summaries()] == [
        (2, 40),
        (2, 65),
    ]
    assert "NOT EVERY VARIANT RAN THE SAME JOBS: 3 slots leaves out 1" in wording.warnings(comparison)[-1]


def waited(workload, **choices):
    return compare(workload, grid(workload, **choices), detail=True).results[0].schedule.waited_s


def test_waiting_is_put_down_to_each_jobs_own_reason(blocked):
    assert waited(blocked, slots=[4], backfills=["none"]) == {"resources": 90 + 50, "behind": 80}


def test_sampled_reasons_are_near_the_truth_and_cost_less_than_asking_every_job(workload_of, monkeypatch):
    from xce.core import queries

    # Two equal streams of one class each: one waits for the host, and the other at its user's limit.
    rows = [f"{job},0,10,{'wide' if job % 2 else 'capped'},{10 if job % 2 else 1}" for job in range(1, 1501)]
    workload = workload_of("job_id,submit,runtime,queue,slots", *rows)
    machine = cluster(
        '[queues.wide]\nhosts = ["a"]\n[queues.capped]\nhosts = ["b"]\nmax_slots_per_user = 1\n'
        "[hosts.a]\nslots = 10\n[hosts.b]\nslots = 10"
    )
    asked, reasons = [], queries.reasons
    monkeypatch.setattr(queries, "reasons", lambda core, ids: asked.append(len(ids)) or reasons(core, ids))
    each_s = pytest.approx(10 * sum(range(750)), rel=0.05)
    assert waited(workload, clusters=[machine]) == {"resources": each_s, "user_limit": each_s}
    assert sum(asked) < 30_000  # of more than 500,000


def test_levels_are_means_over_each_step():
    assert mean_levels([105, 100, -1], [130, 110, -1], [2, 1, 9], 100, 10, 4) == [2, 2, 2, 0]


def test_shifts_are_counted_by_size_and_direction():
    assert count_shifts([4000, 100, 30, 0, 0, 0, -1], [0, 0, 0, 60, 61, 3600, 5]) == [1, 1, 1, 2, 1]


def test_the_history_is_measured_on_its_own_cluster_whatever_the_variants_change():
    workload = load_workload(ROOT / "examples/history/sacct.txt")
    machine = [ROOT / "examples/history/slurm.conf"]
    same, pool = (
        compare(workload, grid(workload, clusters=machine, backfills=["none"], slots=slots)).as_it_ran.metrics
        for slots in ([], [4096])
    )
    assert same == pool and 0.5 < pool.gpu_utilization < 1


def test_preempted_work_is_counted_apart_from_use(workload_of):
    workload = workload_of("job_id,submit,runtime,queue", "1,0,100,low", "2,30,10,high")
    machine = cluster('[queues.low]\n[queues.high]\npriority = 9\npreempts = ["low"]\n[hosts.a]\nslots = 1')
    [result] = compare(workload, grid(workload, clusters=[machine]), detail=True).results
    assert (result.columns()["start"], result.summary()["preempted_slot_s"]) == ([40, 30], 30)
    assert result.metrics.utilization == pytest.approx(110 / 140)
    assert result.schedule.waited_s == {"resources": 10}
    assert [stay.end_ns // 10**9 for stay in result.schedule.stays] == [30, 40, 140]


def test_a_queue_that_the_chosen_picker_does_not_reach_is_named(workload_of):
    workload, own = workload_of("job_id,submit,runtime", "1,0,5"), "queues.normal.job_pick_plugin=builtin_sjf"
    result = simulate(workload, slots=1, picker="builtin_fairshare", settings=[own])
    assert result.variant.cluster.notes == ("The queue normal keeps its own picker, builtin_sjf.",)


def test_results_tell_the_hosts_the_queue_and_what_each_job_held(workload_of, tmp_path):
    (tmp_path / "site.toml").write_text(
        '[queues.a]\n[queues.b]\npriority = 1\n[hosts."n[1-3]"]\nslots = 4\ngpus = 1'
    )
    workload = workload_of(
        "job_id,submit,runtime,slots,queue,resreq",
        '1,0,100,2,"a,b","span[hosts=2, exclusive]"',
        "2,1,99,1,a,rusage[gpus=0.25]",
        "3,2,10,9,a,",
    )
    result = simulate(workload, tmp_path / "site.toml")
    columns = result.columns()
    assert (columns["host"], columns["queue"]) == (["n[1-2]", "n3", ""], ["b", "a", "a"])
    assert (columns["slots"], columns["gpus"]) == ([8, 1, 9], [2, 0.25, 0])
    assert result.metrics.utilization == pytest.approx((800 + 99) / 1200)
    assert result.metrics.gpu_utilization == pytest.approx((200 + 99 / 4) / 300)


def test_figures_cover_only_the_period(workload_of):
    workload = workload_of("job_id,submit,runtime,slots", "1,0,100,2", "2,60,100,1", "3,150,10,2")
    workload.period_ns = (50 * 10**9, 150 * 10**9)
    metrics = simulate(workload, slots=2).metrics
    assert (metrics.compared_jobs, metrics.mean_wait_s) == (1, 40)
    assert (metrics.makespan_s, metrics.utilization) == (100, 0.75)


def test_results_name_the_project_that_a_job_got_by_default(workload_of, tmp_path):
    (tmp_path / "site.toml").write_text('[projects.bio]\ndefault_for = "ann"\n[hosts.n]\nslots = 2')
    workload = workload_of("job_id,submit,runtime,user", "1,0,10,ann", "2,0,10,ben")
    assert simulate(workload, tmp_path / "site.toml").columns()["project"] == ["bio", ""]


def test_a_result_travels_between_processes_without_the_core(tmp_path):
    """Compiled classes cannot be unpickled, so a worker that sent one would break its pool."""
    (tmp_path / "jobs.csv").write_text("job_id,submit,runtime,slots,resreq\n1,0,60,6,span[any]\n")
    result = simulate(load_workload(tmp_path / "jobs.csv"), cluster('[hosts."n[1-3]"]\nslots = 2'))
    sent = pickle.dumps(result)
    assert b"Placement" not in sent
    assert pickle.loads(sent).columns()["host"] == ["n[1-3]"]
