"""What the transcripts of Slurm's answers cannot show: other users, XCE's own jobs, and odd input."""

import getpass
import re

import pytest

from tests.waiting import wait_until
from xce.slurm.commands import layout, sacct, sacctmgr, sinfo, squeue, sshare
from xce.text.units import MINUTE_NS, SECOND_NS
from xce.wire.administration import SetHost
from xce.wire.requests import Wait

ME = getpass.getuser()


def every_name(command):
    return ",".join(f"{key}:|" for key in command.KNOWN if len(key) > 1)


EVERY_FIELD = (f"squeue -t all -O {every_name(squeue)}", "sacct -aDP -o all")


def test_another_user_sees_no_command_path_label_or_step(cluster, slurm):
    labels = dict.fromkeys(["comment", "line", "script", "constraint", "host", "input"], "secret")
    fields = {"labels": labels, "output": "secret-%j", "name": "public"}
    ended = cluster.wait(cluster.submit("no-such-secret", **fields)).id
    held = cluster.submit("echo", "secret", held=True, script="#!/bin/sh\n# secret", **fields)
    lines = (*EVERY_FIELD, "squeue -o '%j %k %f %Z'", f"scontrol show job {ended},{held}")
    assert all("secret" in slurm(line) and str(cluster.folder) in slurm(line) for line in lines)
    assert slurm(f"scontrol write batch_script {held} -") == "#!/bin/sh\n# secret"
    cluster.look_as("ann")
    for line in lines:
        assert "public" in (printed := slurm(line))
        assert "secret" not in printed and str(cluster.folder) not in printed
    assert slurm(f"scontrol write batch_script {held} -", 1) == ""
    assert slurm("squeue --me -h") == ""


def test_every_field_has_a_cell_for_every_kind_of_job(cluster, slurm):
    running, _ = cluster.start_waiting(slots=2, resreq="span[hosts=2] rusage[mem=1G, matlab=2]")
    cluster.submit("true", indices=(1, 2, 5), after=(running,), queue="batch,short")
    cluster.cancel(cluster.submit("true", held=True))
    nodes = f"sinfo -N -O {every_name(sinfo)}"
    people = [f"sacctmgr -sP show {what} 'format={','.join(sacctmgr.WIDTHS)}'" for what in ("user", "qos")]
    for line in (*EVERY_FIELD, nodes, *people, f"sshare -aP -o {','.join(sshare.WIDTHS)}"):
        header, *rows = slurm(line).splitlines()
        assert rows and {row.count("|") for row in rows} == {header.count("|")}, line
    assert slurm(f"sacct -nXP -j {running} -o alloctres,nodelist,reqmem") == (
        "billing=2,cpu=2,license/matlab=2,mem=2G,node=2|node[1-2]|2G\n"
    )
    assert slurm("squeue -h -L matlab -o %W") == "matlab:2\n"
    assert slurm("squeue -hP -t PD -o '%P %K %E'").splitlines() == [
        f"{queue} 1-2,5 afterok:{running}(unfulfilled)" for queue in ("batch", "short")
    ]
    assert set(slurm("sacct -e").split()) == set(sacct.BY_NAME)


def test_a_name_can_neither_start_a_row_nor_steer_a_terminal(cluster, slurm):
    first, _ = (cluster.submit("true", held=True, name=name) for name in ("plain", "a\n7 R\x1b[2J%s"))
    shown = r"a\n7 R\x1b[2J%s"
    assert slurm("squeue -h -o '%j\t.'") == f"plain\t.\n{shown}\t.\n"
    assert slurm(f"sacct -nP -j {first + 1} -o jobname") == f"{shown}\n"
    assert f"JobName={shown}\n" in slurm(f"scontrol show job {first + 1}")


def test_jobs_are_listed_by_priority_with_one_word_reasons(cluster, slurm):
    running = cluster.submit("sleep", "600", slots=2, qos="tiny", name="running")
    cluster.wait_state(running, "running")
    for name, fields in {
        "held": {"held": True},
        "limited": {"qos": "tiny"},
        "huge": {"slots": 64, "priority": -1},
        "next": {"slots": 3, "resreq": "span[any]", "qos": "high", "priority": -2},
        "urgent": {"slots": 4, "resreq": "span[any]", "qos": "high"},
    }.items():
        cluster.submit("true", name=name, limit_ns=MINUTE_NS, **fields)
    assert slurm("squeue -h -o '%j %r'").splitlines() == [
        *("urgent Resources", "next Priority", "limited QOSMaxJobsPerUserLimit", "huge PartitionConfig"),
        *("held JobHeldUser", "running None"),
    ]
    total, qos = map(int, slurm("sprio -h -S -y -o '%Y %Q'").split()[:2])
    assert (qos, slurm("squeue -h -n urgent -o %Q")) == (10_000, f"{total}\n")
    assert slurm("squeue -h --start -n urgent -o %S") == slurm("squeue -h -n running -o %e")
    assert slurm("squeue -h -S j -o %j") == "held\nhuge\nlimited\nnext\nrunning\nurgent\n"


def test_an_arrays_pending_tasks_are_one_row_across_pages(cluster, slurm, monkeypatch):
    array = cluster.submit("true", held=True, indices=tuple(range(0, 15_000, 3)), throttle=4)
    for line in ("squeue -h -o %i", f"sacct -nP -j {array} -o jobid"):
        assert slurm(line) == f"{array}_[0-14997:3%4]\n"
    assert slurm(f"squeue -h -j {array}_9,{array}_10,999999 -o %i") == f"{array}_9\n"
    assert slurm(f"squeue -h -j {array}_[0-8999] -o %i") == f"{array}_[0-8997:3%4]\n"
    assert slurm("squeue -h -j ''") == slurm("squeue -h -u ''") == ""
    slurm(f"scancel {array}_3")
    cut = "0,6,9,12,15,18,21,24,27,30,33,36,39,42,45,48,51,54,57,60,63,...%4\n"
    assert slurm("squeue -h -o %K") == cut
    monkeypatch.setenv("SLURM_BITSTR_LEN", "0")
    assert slurm("squeue -h -o %K").count(",") + 1 == slurm("squeue -hr").count("\n") == 4_999


def test_the_last_task_of_an_array_is_accounted_under_the_arrays_id(cluster, slurm):
    array = cluster.submit("true", indices=(2, 5, 9))
    cluster.request(Wait((array,)))
    assert slurm(f"sacct -nXP -j {array} -o jobid,jobidraw").split() == [
        f"{array}_{index}|{array + offset}" for index, offset in ((2, 1), (5, 2), (9, 0))
    ]
    assert slurm(f"sacct -nP -j {array}_9 -o jobidraw").split() == [f"{array}", f"{array}.batch"]


def test_jobs_that_differ_only_in_a_label_each_show_their_own(cluster, slurm):
    for name, comment in ("ax", "by", "cx"):
        cluster.submit("true", held=True, name=name, labels={"comment": comment, "reservation": comment})
    assert slurm("squeue -h -S k -o %j%k").split() == ["ax", "cx", "by"]
    assert slurm("squeue -h -R x -o %j").split() == ["a", "c"]


def test_no_qos_goes_by_the_name_normal(cluster, slurm):
    assert slurm("sacctmgr -nP show qos format=name,priority").split() == ["normal|0", "high|10", "tiny|0"]
    assert slurm("sacctmgr -nP show cluster format=qos") == "high,normal,tiny\n"
    job = cluster.submit("true", held=True, qos="high")
    assert slurm("squeue -h -q normal") == ""
    slurm(f"scontrol update job={job} qos=normal")
    assert slurm("squeue -h -q normal -o '%i %q'") == f"{job} normal\n"
    assert slurm(f"sacct -nP -j {job} -o qos") == "normal\n"


def test_hosts_are_drained_and_resumed_by_admins_alone(cluster, slurm):
    slurm("scontrol update NodeName=node2 State=DRAIN 'Reason=bad disk'")
    try:
        assert slurm("sinfo -h -o '%P %t %N %C'").splitlines() == [
            *("batch* drain node2 0/0/2/2", "batch* idle node1 0/2/0/2", "short drain node2 0/0/2/2")
        ]
        assert slurm("sinfo -hR -o '%E %N'") == "bad disk node2\n"
        assert "State=IDLE+DRAIN " in slurm("scontrol show node node2")
        slurm("scontrol update NodeName=node2 State=RESUME")
        assert slurm("sinfo -h -t idle -o %N") == "node[1-2]\n"
        cluster.look_as("ann")
        slurm("scontrol update NodeName=node2 State=DRAIN", 1)
    finally:
        cluster.request(SetHost("open", ("node2",)))
    assert re.fullmatch(r"course +INACTIVE +\S+ +\S+ +01:00:00 +node2\n", slurm("sinfo -hT"))
    assert "Accounts=chem " in slurm("scontrol show res course")


def test_a_users_own_limits_show_as_an_association_of_the_account(cluster, slurm):
    assert slurm(
        "sacctmgr -nP show assoc account=physics format=account,user,parentname,share,grptres,maxjobs"
    ).splitlines() == sorted(
        ["physics||science|3||", "physics|ann||1|cpu=2|1", f"physics|{ME}||1||"],
        key=lambda row: row.split("|")[1],
    )
    cluster.submit("true", held=True, link=cluster.connect("ann"))
    assert slurm("squeue -h -A physics -o '%u %a'") == "ann physics\n"
    cluster.wait(cluster.submit("true"))
    wait_until(
        lambda: re.fullmatch(r"physics\|[01]\.\d{6}\n", slurm("sshare -nUP -A physics -o account,fairshare"))
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("squeue --json", "--json is not supported"),
        ("squeue -S @", "Invalid sort specification: @"),
        ("squeue -o %99999999i", "at most 10,000 wide"),
        ("squeue -j 1_[1-999999999]", "Invalid job id"),
        ("squeue -i soon", "--iterate takes"),
        ("squeue -M other", "No cluster 'other'"),
        ("sacct -o state%wide", "Invalid field requested"),
        ("sacct --units=X", "--units takes"),
        ("sacct -S 2030-01-01 -E 2020-01-01", "is after end time"),
        ("sacct -u no-such-user", "Invalid user id"),
        ("sacct -i many", "--nnodes takes"),
        ("sinfo -n n[1-999999999]", "over the limit"),
        ("scancel -u ''", "--user needs a value"),
        ("scancel -t COMPLETED", "Invalid job state"),
        ("scontrol suspend 1", "suspend is not supported"),
        ("scontrol update job=1 NumCPUs=2", "not supported: numcpus=2"),
        ("scontrol update job=1 Nice=very", "Invalid Nice value"),
        ("scontrol show topology", "invalid entity:topology"),
        ("sacctmgr add user ann", "only `sacctmgr show`"),
        ("sacctmgr show user colour=red", "Unknown condition"),
    ],
)
def test_what_cannot_be_done_is_named(cluster, slurm, line, cause):
    assert slurm(line, 1) == ""
    assert cause in slurm.said


def test_a_field_that_is_not_measured_gets_a_warning(cluster, slurm):
    slurm("sacct -o jobid,maxdiskread,usercpu")
    assert re.fullmatch("sacct: warning: .*MaxDiskRead, UserCPU.*\n", slurm.said)


def test_amounts_are_written_as_slurm_writes_them():
    assert [layout.size(mib) for mib in (0, 1500, 1536, 2048, 3 << 20)] == ["0", "1500M", "1.50G", "2G", "3T"]
    spans = [7, 600, 5400, 93_600]
    assert [layout.short_clock(each * SECOND_NS) for each in spans] == [
        "0:07",
        "10:00",
        "1:30:00",
        "1-02:00:00",
    ]
