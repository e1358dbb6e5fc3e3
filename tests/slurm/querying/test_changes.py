"""`scancel` and `scontrol` change the jobs that are meant, and no others."""

import os

from xce.core.model.specs import JobState
from xce.text.units import HOUR_NS, MINUTE_NS


def test_nobody_changes_anothers_job(cluster, slurm, monkeypatch):
    theirs = cluster.submit("true", held=True, name="same")
    mine = cluster.submit("true", held=True, name="same", link=cluster.connect("ann"))
    cluster.look_as("ann")
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    for line in (f"release {theirs}", f"update job={theirs} name=taken", f"requeue {theirs}"):
        slurm(f"scontrol {line}", 1)
        assert slurm.said == f"Access/permission denied for job {theirs}\n"
    slurm("scancel --name=same")
    slurm(f"scancel {theirs}", 210)
    assert (cluster.job(mine).state, cluster.job(theirs).state) == (JobState.CANCELLED, JobState.PENDING)


def test_filters_pick_among_jobs_that_are_alike(cluster, slurm):
    ids = [cluster.submit("true", held=True, name=name) for name in "aba"]
    slurm(f"scancel -n a {ids[0]},{ids[1]}")
    assert slurm("squeue -h -o %i").split() == [str(each) for each in ids[1:]]
    slurm(f"scancel -s USR1 {ids[1]}", 1)
    assert "Job is pending execution" in slurm.said


def test_a_verbose_cancel_tells_a_job_that_has_ended_from_one_that_never_was(cluster, slurm):
    ended = cluster.wait(cluster.submit("true")).id
    for job, why in (
        (ended, "Job/step already completing or completed"),
        (99999, "Invalid job id specified"),
    ):
        slurm(f"scancel -v {job}")
        assert slurm.said.splitlines() == [
            f"scancel: Terminating job {job}",
            f"scancel: error: Kill job error on job id {job}: {why}",
        ]


def test_only_a_running_jobs_nodes_are_ready(cluster, slurm):
    running, _ = cluster.start_waiting()
    slurm(f"scontrol wait_job {running}")
    assert slurm.said == f"scontrol: Nodes are ready for job {running}\n"
    slurm(f"scontrol wait_job {cluster.submit('true', held=True)}", 1)


def test_an_update_lasts_through_a_restart(cluster, slurm):
    job = cluster.submit("true", held=True, slots=2, resreq="rusage[mem=1G, matlab=1]", limit_ns=HOUR_NS)
    slurm(
        f"scontrol update job={job} Name=new 'Comment=a b' MinMemoryCPU=300 TimeLimit-=20 Nice=5 Account=chem"
    )
    cluster.restart("controller")
    cluster.wait_ready(2)
    assert slurm("squeue -h -o '%j|%k|%m|%W|%l|%y|%a'") == "new|a b|300M|matlab:1|40:00|5|chem\n"
    slurm(f"scontrol update job={job} Partition=short", 1)
    assert "at most 30m" in slurm.said
    assert (cluster.job(job).queue, cluster.job(job).limit_ns) == ("batch", 40 * MINUTE_NS)


def test_a_new_throttle_lets_more_tasks_run(cluster, slurm):
    array = cluster.submit("sleep", "600", indices=(1, 2, 3, 4), throttle=1)
    cluster.wait_state(array + 1, "running")
    slurm(f"scontrol update JobId={array} ArrayTaskThrottle=3")
    cluster.wait_state(array + 3, "running")
    assert slurm("squeue -h -t PD -o '%i %r'") == f"{array}_[4%3] JobArrayTaskLimit\n"
    slurm(f"scontrol update JobId={array}_4 JobName=alone", 1)
    assert "of its array" in slurm.said


def test_requeued_tasks_have_a_row_each(cluster, slurm):
    array = cluster.wait(cluster.submit("false", indices=(1, 2))).array_id
    slurm(f"scontrol requeuehold {array}")
    assert slurm(f"sacct -nP -j {array} -o jobid") == slurm("squeue -h -o %i") == f"{array}_1\n{array}_2\n"


def test_a_failed_job_can_be_requeued_into_a_hold(cluster, slurm):
    job = cluster.wait(cluster.submit("sh", "-c", "exit 137")).id
    assert slurm(f"sacct -nXP -j {job} -o state,exitcode") == "FAILED|137:0\n"
    slurm(f"scontrol requeuehold {job}")
    assert slurm(f"sacct -nXPD -j {job} -o state,reason") == "REQUEUED|None\nPENDING|JobHeldUser\n"


def test_each_of_several_jobs_gets_its_own_change(cluster, slurm):
    ids = ",".join(str(cluster.submit("true", held=True, limit_ns=n * MINUTE_NS)) for n in (10, 20, 10))
    slurm(f"scontrol update job={ids},999999 TimeLimit-=15 Comment=cut", 1)
    assert slurm.said.count("time limit is invalid") == 2 and "Invalid job id" in slurm.said
    slurm(f"scontrol update job={ids} TimeLimit+=1")
    assert slurm("squeue -h -S i -o %l,%k").split() == ["11:00,(null)", "6:00,cut", "11:00,(null)"]
