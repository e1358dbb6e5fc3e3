"""The output of real Slurm clusters, against what is known to have happened on them."""

from collections import Counter

import pytest

from xce.analysis import simulate
from xce.core.model.specs import Gpu, HostSpec
from xce.errors import InputError
from xce.loading import load_any_cluster, load_workload
from xce.text.units import HOUR_NS
from xce.text.units import SECOND_NS as S

STILL_RUNNING = ("25", "26_1", "26_2")  # their length depends on when the sample was taken
PRODUCTION_FIELDS = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,"
    "ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)


@pytest.fixture(scope="module")
def slurm(shared):
    return shared / "slurm"


def facts(workload):
    """Return what a history says of each job that ran. Only `-D` shows a requeued one's first submission."""
    columns = zip(workload.labels, workload.jobs, workload.run_ns, workload.real_start_ns, strict=True)
    return {
        label: (
            *(job.user, job.project, job.queue, job.slots, job.limit_ns, job.resreq),
            *(
                label == "18" or job.submit_ns,
                start_ns,
                label in STILL_RUNNING or run_ns,
                workload.outcomes.get(job.id),
            ),
        )
        for label, job, run_ns, start_ns in columns
        if start_ns >= 0
    }


@pytest.fixture(scope="module")
def base(slurm):
    return facts(load_workload(slurm / "sacct-allocations.txt"))


def test_the_base_set(base):
    assert Counter(row[-1] for row in base.values()) == {None: 19, "failed": 3, "timeout": 1, "cancelled": 1}
    assert base["2"][:6] == ("alice", "physics", "batch", 2, 36 * HOUR_NS, "rusage[mem=3000M]")
    assert base["10"][:6] == ("dave", "genomics", "urgent", 4, 2 * HOUR_NS, "rusage[mem=16384M, gpus=1]")
    assert (base["6"][-2], base["18"][-2], base["19"][4]) == (70 * S, 15 * S, 0)


@pytest.mark.parametrize(
    ("name", "jobs", "skipped"),
    [
        *(
            (f"sacct-{form}.txt", 34, {})
            for form in (
                "steps",
                "trailing-bar-fields",
                "comma",
                "epoch",
                "units-g",
                "noconvert",
            )
        ),
        ("sacct-duplicates.txt", 34, {}),
        ("sacct.json", 34, {}),
        ("sacct-every-job.txt", 35, {"still pending": 24, "cancelled before it started": 7}),
    ],
)
def test_every_form_says_the_same(slurm, base, name, jobs, skipped):
    workload = load_workload(slurm / name)
    assert (len(workload.jobs), workload.skipped, facts(workload)) == (jobs, skipped, base)


def test_submit_lines_tell_more(slurm, base):
    told = facts(load_workload(slurm / "sacct-all-fields.txt"))
    assert {label: row[5] for label, row in told.items() if row != base[label]} == {
        "2": "rusage[mem=1500M/slot]",
        "3": "span[any] rusage[mem=2048M]",
        "10": 'rusage[mem=16384M, gpus=1] gpu[model="a100"]',
        "17": "rusage[mem=100M/slot]",
        "24": "rusage[mem=100M/slot]",
    }


def test_fixed_width_says_the_same_but_admits_that_it_hides_gpus(slurm, base):
    workload = load_workload(slurm / "sacct-fixed-width.txt")
    assert {label for label, row in facts(workload).items() if row != base[label]} == {"10", "25"}
    assert len(facts(workload)) == 24
    assert any("GPUs or memory may be missed" in assumption for assumption in workload.assumptions)


def test_the_completion_log_has_the_jobs_that_ended(slurm, base):
    ended = {label: row for label, row in base.items() if label not in STILL_RUNNING}
    assert facts(load_workload(slurm / "jobcomp.txt")) == ended


@pytest.mark.parametrize("name", ["sacct-default.txt", "sacct-trailing-bar.txt", "squeue.txt"])
def test_output_without_times_is_refused_with_a_better_command(slurm, name):
    with pytest.raises(InputError, match=r"(?s)needs the columns Submit, Start, Elapsed.*sacct -a -P"):
        load_workload(slurm / name)


@pytest.mark.parametrize("name", ["slurm.conf", "scontrol-nodes.txt", "scontrol-nodes-oneline.txt"])
def test_every_description_gives_the_same_node(slurm, name):
    cluster = load_any_cluster(slurm / name)
    attributes = {"avx2": True, "ssd": True}
    assert cluster.hosts == (
        HostSpec("node1", 32, {"mem": 131072, "gpus": 2}, attributes, (Gpu("a100"),) * 2, 1),
    )
    assert [queue.name for queue in cluster.config.queues] == ["batch", "urgent"]


@pytest.mark.parametrize("form", ["", "-oneline"])
def test_scontrols_partitions_are_those_of_slurm_conf(slurm, load_cluster, form):
    text = "".join((slurm / f"scontrol-{part}{form}.txt").read_text() for part in ("nodes", "partitions"))
    cluster = load_cluster(text)
    assert cluster.config == load_any_cluster(slurm / "slurm.conf").config
    assert not cluster.unmodelled


def test_every_job_of_the_production_dump_that_ran_is_simulated(slurm):
    workload = load_workload(slurm / "production-no-header.txt.gz", PRODUCTION_FIELDS)
    assert (len(workload.never_ran), workload.skipped) == (239, {})
    assert workload.assumptions["ran for under a second: runs for one"] == 22
    starts = zip(workload.jobs, simulate(workload).columns()["start"], strict=True)
    assert sum(start is not None for job, start in starts if job.id not in workload.never_ran) == 4046


@pytest.mark.parametrize("name", ["sacct.txt", "sacct-epoch.txt"])
def test_simulated_starts_are_within_a_second_of_slurms(slurm, name):
    workload = load_workload(slurm / "fidelity" / name)
    result = simulate(workload, cluster=slurm / "fidelity" / "slurm.conf", backfill="none", start_delay="1s")
    starts = zip(result.columns()["start"], workload.real_start_ns, strict=True)
    errors = [abs(start - real_ns / S) for start, real_ns in starts]
    assert len(errors) == 150
    assert sum(errors) / 150 < 1
