"""What a history records outranks what is assumed: a job that ran runs again, whole, on its own cluster."""

import json

import pytest

from xce.analysis import compare, grid, simulate, wording
from xce.errors import InputError
from xce.loading import load_any_cluster, load_workload
from xce.workloads.period import narrowed

HOUR = 3600
T0 = 1_905_238_800
USUAL = {"User": "ann", "Partition": "p", "State": "COMPLETED", "Timelimit": "04:00:00"}
ONE_NODE = "NodeName=n1 CPUs=8 RealMemory=9000\nPartitionName=p Nodes=ALL Default=YES\n"


def row(label, submit, start, end, tres, nodes="n1", **cells):
    """Times are in hours."""
    moments = {"Submit": submit, "Start": start, "End": end}
    times = {name: "None" if at is None else str(T0 + round(at * HOUR)) for name, at in moments.items()}
    return {"JobID": str(label), **USUAL, **times, "AllocTRES": tres, "NodeList": nodes, **cells}


def table(*rows):
    columns = list({name: None for each in rows for name in each})
    lines = [columns, *([each.get(name, "") for name in columns] for each in rows)]
    return "".join("|".join(line) + "\n" for line in lines)


def hours(result):
    """Return each job's wait and run time."""
    columns = result.columns()
    rows = zip(columns["job_id"], columns["wait"], columns["start"], columns["end"], strict=True)
    return {
        label: None if start is None else (round(wait / HOUR, 2), round((end - start) / HOUR, 2))
        for label, wait, start, end in rows
    }


def notes(result):
    return "\n".join([*result.schedule.assumptions, *result.variant.cluster.notes])


@pytest.fixture
def run(load, load_cluster):
    return lambda conf, *rows, **options: simulate(load(table(*rows)), load_cluster(conf), **options)


@pytest.fixture
def case(shared):
    def case(name, history="sacct.txt", cluster="slurm.conf"):
        folder = shared / "slurm" / "cases" / name
        workload = load_workload(folder / history)
        comparison = compare(workload, grid(workload, clusters=[load_any_cluster(folder / cluster)]))
        for result in (comparison.as_it_ran, *comparison.results):
            assert not result.metrics.utilization > 1
            assert not result.metrics.gpu_utilization > 1
        return comparison.results[0]

    return case


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unlimited", {"11": (0, 10), "12": (9.5, 5)}),
        ("over-maxtime", {"71": (0, 9), "72": (8, 1)}),
        ("unequal-nodes", {"21": (0, 2), "22": (1.5, 1)}),
        ("uneven-gpus", {"31": (0, 2), "32": (0, 2)}),
        ("no-nnodes", {"101": (0, 2), "102": (1, 1)}),
        ("allocgres", {"41": (0, 2), "42": (0, 2)}),
        ("gpu-type", {"1": (0, 1), "2": (1, 1)}),
        ("preempted", {"1": (1.99, 2), "2": (0, 1)}),
    ],
)
def test_small_histories_run_as_they_did(case, shared, name, expected):
    assert hours(case(name)) == expected
    assert hours(simulate(load_workload(shared / "slurm" / "cases" / name))) == expected


@pytest.mark.parametrize(("name", "gpus"), [("uneven-gpus", [5, 3]), ("allocgres", [8, 4])])
def test_gpus_are_counted_for_the_whole_job(case, name, gpus):
    assert case(name).columns()["gpus"] == gpus


def test_gpus_that_are_not_tracked_are_pointed_out(case):
    assert "AccountingStorageTRES=gres/gpu" in notes(case("gpus-not-tracked"))
    assert "AccountingStorageTRES" not in notes(case("allocgres"))


def test_a_completion_log_tells_what_was_held(case, shared):
    metrics = case("jobcomp", "jobcomp.log").metrics
    assert (metrics.utilization, metrics.mean_wait_s) == (1, 1.5 * HOUR)
    assert load_workload(shared / "slurm/cases/jobcomp/old-jobcomp.log").jobs[0].slots == 16


def test_memory_that_is_not_allocated_holds_nothing_up(case):
    assert case("no-memory-tres", cluster="nodes.txt").metrics.max_wait_s == 0


def test_the_time_before_the_window_is_in_no_figure(case):
    metrics = case("window").metrics
    assert (metrics.utilization, metrics.max_wait_s) == (1, 0)


def test_what_ran_when_the_window_opened_is_where_it_was(run):
    conf = "NodeName=n[1-2] CPUs=8\nPartitionName=p Nodes=ALL\n"
    old = row(1, -500, -480, 3, "cpu=4,node=1", "n2", Timelimit="UNLIMITED")
    later = [row(2 + n, n, n, n + 1, "cpu=8,node=1") for n in range(30)]
    result = run(conf, old, *later)
    assert hours(result)["1"] == (20, 483)
    assert result.metrics.max_wait_s == 0
    assert 0.5 < result.metrics.utilization < 0.55


def test_from_and_to_narrow_the_figures(load, load_cluster):
    rows = [
        row(1, 0, 1, 3, "cpu=8"),
        row(2, 2, 3, 4, "cpu=8"),
        row(3, 3, 4, 5, "cpu=4"),
        row(4, 9, 9, 10, "cpu=8"),
    ]
    result = simulate(narrowed(load(table(*rows)), "2h", "5h"), load_cluster(ONE_NODE))
    assert hours(result) == {"1": (1, 2), "2": (1, 1), "3": (1, 1), "4": (0, 1)}
    assert (result.metrics.compared_jobs, result.metrics.utilization) == (2, pytest.approx(2.5 / 3))
    with pytest.raises(InputError, match=r"no job was submitted between.*05-17 09:00 to 2030-05-17 18:00"):
        narrowed(load(table(*rows)), "20h")


def test_a_change_may_turn_away_what_the_site_let_in(run):
    conf = ONE_NODE.replace("Default=YES", "MaxTime=4:00:00")
    extended = row(1, 0, 0, 9, "cpu=8", Timelimit="12:00:00")
    assert hours(run(conf, extended)) == {"1": (0, 9)}
    assert hours(run(conf, extended, settings=["partition.p.MaxTime=20"])) == {"1": None}


@pytest.mark.parametrize(
    "cells", [{"AllocTRES": "cpu=8,mem=64G"}, {"Constraints": "gone"}, {"AllocTRES": "cpu=8,gres/gpu=1"}]
)
def test_a_job_runs_again_on_a_node_that_has_changed_since(run, cells):
    result = run(ONE_NODE.replace("CPUs=8", "CPUs=8 Features=new"), row(1, 0, 0, 1, "cpu=8") | cells)
    assert hours(result) == {"1": (0, 1)}
    assert "ran although the cluster" in notes(result)


def test_a_job_runs_again_in_a_partition_that_has_shrunk_since(run):
    result = run(
        "NodeName=n[1-2] CPUs=8\nPartitionName=p Nodes=n1\n", row(1, 0, 0, 1, "cpu=16,node=2", "n[1-2]")
    )
    assert hours(result) == {"1": (0, 1)}
    assert "without the rules of its queue" in notes(result)


@pytest.mark.parametrize(("start", "wait"), [(0, 0), (1, 1)])
def test_jobs_that_really_overfilled_a_node_show_that_memory_is_not_allocated(run, start, wait):
    rows = row(1, 0, 0, 1, "cpu=1,mem=8G"), row(2, 0, start, start + 1, "cpu=1,mem=8G")
    assert hours(run("NodeName=n1 CPUTot=8 RealMemory=8192 Partitions=p\n", *rows))["2"] == (wait, 1)


def test_a_job_that_another_cluster_cannot_hold_is_named(run):
    assert list(run(ONE_NODE, row(1, 0, 0, 1, "cpu=8,mem=64G", "big1")).never_started) == ["1"]


def test_a_job_runs_past_its_limit_as_it_did(run):
    assert hours(run(ONE_NODE, row(1, 0, 0, 4.5, "cpu=8", State="TIMEOUT"))) == {"1": (0, 4.5)}


def test_a_job_that_was_cancelled_while_waiting_is_in_the_way_until_then(run):
    waiter = row(2, 0.1, None, 1, "", "None assigned", ReqTRES="cpu=8", State="CANCELLED by 1")
    result = run(ONE_NODE, row(1, 0, 0, 2, "cpu=4", Timelimit="2:00:00"), waiter, row(3, 0.5, 1, 2, "cpu=4"))
    assert hours(result) == {"1": (0, 2), "2": None, "3": (0.5, 1)}
    assert result.metrics.compared_jobs == 2


@pytest.mark.parametrize("state", ["REQUEUED", "NODE_FAIL", "PREEMPTED"])
def test_a_requeued_job_is_one_job(run, state):
    assert hours(run(ONE_NODE, row(1, 0, 0, 1, "cpu=8", State=state), row(1, 1, 2, 5, "cpu=8"))) == {
        "1": (0, 3)
    }


@pytest.mark.parametrize("other", ["a100_80gb", "a100_1g.5gb"])
def test_a_type_of_gpu_is_no_other_whose_name_starts_so(run, other):
    conf = f"NodeName=n1 CPUs=8 Gres=gpu:a100:1,gpu:{other}:1\nPartitionName=p Nodes=ALL\n"
    tres = "cpu=1,gres/gpu:a100=1,gres/gpu=1"
    result = run(conf, row(1, 0, 0, 1, tres, ReqTRES=tres), row(2, 0, 1, 2, tres, ReqTRES=tres))
    assert hours(result) == {"1": (0, 1), "2": (1, 1)}


def test_components_start_together(run):
    rows = [row(1, 0, 0, 1, "cpu=4"), row("2+0", 0, 1, 2, "cpu=4"), row("2+1", 0, 1, 2, "cpu=4")]
    assert hours(run(ONE_NODE, *rows)) == {"1": (0, 1), "2+0": (1, 1), "2+1": (1, 1)}


def test_a_job_is_simulated_as_it_asked(run):
    conf = "NodeName=small[1-2] CPUs=8 Features=ib\nNodeName=x CPUs=8\nPartitionName=p Nodes=ALL\n"
    whole = row(
        1, 0, 0, 1, "cpu=64,node=1", "big", ReqTRES="cpu=1,node=1", SubmitLine="sbatch --exclusive -C ib a"
    )
    tasks = row(
        2, 0, 0, 1, "cpu=12,node=6", "c[1-6]", ReqTRES="cpu=12,node=1", SubmitLine="sbatch -n 12 a -N 9"
    )
    child = row(3, 0, 5, 6, "cpu=1,node=1", SubmitLine="sbatch -d afterok:1 a", Eligible=str(T0 + 5 * HOUR))
    rest = row(4, 0, 0, 1, "cpu=5,node=1")
    assert hours(run(conf, whole, tasks, child, rest)) == {"1": (0, 1), "2": (0, 1), "3": (1, 1), "4": (1, 1)}


def test_a_command_tells_a_simulation_nothing(load):
    one, other = (
        row(1, 0, 0, 1, "cpu=4", SubmitLine=f"sbatch -n 4 --wrap {rest}") for rest in ("sleep 9", "x -N 2 -H")
    )
    assert load(table(one)) == load(table(other))


def test_licences_are_shared_resources(run):
    rows = [row(n, 0, n - 1, n, "cpu=1", SubmitLine="sbatch -L cad:2 a") for n in (1, 2)]
    assert hours(run(f"Licenses=cad:3\n{ONE_NODE}", *rows)) == {"1": (0, 1), "2": (1, 1)}


def test_a_wait_across_a_change_of_the_clocks_is_said_to_be_uncertain(load):
    text = "JobID|Submit|Start|Elapsed|NCPUS\n1|2030-03-{0}T01:30:00|2030-03-{0}T03:30:00|00:10:00|1\n"
    assert any("uncertain by an hour" in note for note in load(text.format(31)).assumptions)
    assert not any("uncertain" in note for note in load(text.format(30)).assumptions)


def test_odd_but_real_clusters_are_read(load_cluster):
    assert load_cluster(ONE_NODE.replace("Default=YES", "MaxTime=-1")).config.queues[0].max_time_ns == 0
    hidden = load_cluster("NodeName=n1 CPUTot=8.0\n\nPartitionName=p\n   Nodes=n[1-2] TotalCPUs=16\n")
    assert ([host.slots for host in hidden.hosts], hidden.config.slurm.max_job_test) == ([8], 500)


@pytest.mark.parametrize("text", ["", "\n# nothing\n"])
def test_an_empty_cluster_file_is_refused(load_cluster, text):
    with pytest.raises(InputError, match="the file is empty"):
        load_cluster(text)


def test_numbers_that_a_spreadsheet_has_changed(load):
    text = "JobID|Submit|Elapsed|NCPUS\n{}|1905238800|00:10:00|32.0\n"
    assert load(text.format(1)).jobs[0].slots == 32
    with pytest.raises(InputError, match=r"every JobID has a point, as '1\.0' has"):
        load(text.format("1.0"))


def test_a_banner_may_stand_above_json(load):
    times = {"submission": 100, "start": 100, "end": 160, "elapsed": 60}
    job = {
        "job_id": 1,
        "state": {"current": "COMPLETED"},
        "time": times,
        "tres": {"allocated": [{"type": "cpu", "count": 4}]},
    }
    text = json.dumps({"jobs": [job]}, indent=2)
    assert load(f"Welcome to the clüster {{1}}\n\n{text}") == load(text)


def test_a_queue_in_other_letters_is_the_same_queue(load):
    workload = load("job_id,submit,runtime,queue\n1,0,5,Normal\n")
    comparison = compare(workload, grid(workload, slots=[1]))
    assert "The queue 'Normal' is taken to be 'normal' (1 job)" in wording.notes(comparison)
