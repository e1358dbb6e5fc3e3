import os
from pathlib import Path

import pytest

from tests.waiting import wait_until
from xce.client import Client
from xce.core.model.specs import HostSpec
from xce.text.units import MAX_DURATION_NS, MINUTE_NS
from xce.wire.requests import HostInfo, HostList

WAITING = "until [ -e go ]; do sleep 0.02; done"


def text(name):
    return Path(name).read_text() if Path(name).exists() else ""


@pytest.mark.parametrize(
    ("line", "slots", "resreq"),
    [
        ("-c3 --mem=1G", 3, "span[hosts=1] rusage[mem=1024M]"),
        ("-n6 --mem-per-cpu=10", 6, "span[any] rusage[mem=10M/slot]"),
        ("-N2 -n6", 6, "span[hosts=2, uneven]"),
        ("-n3 -c2", 6, "span[any, unit=2]"),
        ("-N2 -n3 -c2", 6, "span[hosts=2, uneven, unit=2]"),
        ("-n3 -c2 --ntasks-per-node=2", 8, "span[hosts=2]"),
        ("-N1-2 -n5", 5, "span[hosts=2, uneven]"),
        ("-O -N2 -n20", 2, "span[hosts=2]"),
        ("--mem=0", 1, "rusage[mem=8000M]"),
        ("--exclusive -N2", 2, "span[hosts=2, exclusive]"),
        ("--gres=gpu:h100", 1, 'rusage[gpus=1] gpu[model="h100"]'),
        ("-G2 --cpus-per-gpu=2 --mem-per-gpu=1G", 4, "span[hosts=1] rusage[mem=2048M, gpus=2]"),
        ("-n2 -c2 --gpus-per-task=1", 4, "span[hosts=1] rusage[gpus=2]"),
        ("--gres=scratch:10 -L matlab:2", 1, "rusage[scratch=10, matlab=2]"),
        ("-C ib&amd", 1, "select[(ib && amd)]"),
        ("-x n1", 1, "select[hname != 'n1']"),
        ("-w n[1-2]", 2, "span[hosts=2] select[(hname == 'n1' || hname == 'n2')]"),
        ("--reservation=course -A course", 1, "select[(hname == 'n2')]"),
    ],
)
def test_what_is_asked_of_the_cluster(sbatch, client, line, slots, resreq):
    job = client.job(sbatch(f"{line} -H --wrap true"))
    assert (job.slots, job.resreq) == (slots, resreq)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-p none", "Invalid partition name specified"),
        ("-p short -t 31", "Requested time limit is invalid"),
        ("-c5", "Requested node configuration is not available"),
        ("-N1 -n4 --ntasks-per-node=2", "Requested node configuration is not available"),
        ("-C arm", "Invalid feature specification"),
        ("-w n9", "Invalid node name specified"),
        ("--gres=fpga", "Invalid generic resource"),
        ("-L matlab:3", "Invalid license specification"),
        ("-q gold", "Invalid qos specification"),
        ("-a 5-1", "Invalid job array specification"),
        ("-d afterok:999999", "Job dependency problem"),
        ("-d after:999999", "Job dependency problem"),
        ("-d afterok:", "Job dependency problem"),
        ("--reservation=none", "Requested reservation is invalid"),
        ("-N2 -w n1", "--nodelist with only some"),
        ("-N2 -G1", "Invalid generic resource"),
        ("-M other", "--clusters is not supported"),
        ("-o .", "is a folder"),
    ],
)
def test_a_job_that_cannot_run_as_asked_is_not_made(sbatch, client, line, words):
    assert words in sbatch(f"{line} --wrap true", status=1)
    assert client.jobs() == []


def test_more_host_names_than_a_requirement_holds_are_refused_as_that(sbatch, monkeypatch):
    hosts = tuple(HostInfo(HostSpec(f"n{n}", 1), "open", 0, {}, "") for n in range(1000))
    monkeypatch.setattr(Client, "hosts", lambda _: HostList(hosts, {}))
    assert "too many hosts are named" in sbatch("-x n[0-399] --wrap true", status=1)


def test_a_range_of_hosts_takes_those_that_are_free(sbatch, client):
    assert client.job(sbatch("-W -N1-3 --wrap true")).hosts == "n1,n2"
    assert client.job(sbatch("-W -N1-3 --use-min-nodes --wrap true")).hosts == "n1"
    busy = sbatch("-w n1 -c3 --wrap", WAITING)
    wait_until(lambda: client.job(busy).state == "running")
    assert client.job(sbatch("-W -N1-3 -c2 --wrap true")).hosts == "n2"


def test_a_scripts_lines_come_after_the_variables_and_the_command_line(sbatch, client, monkeypatch):
    lines = "#SBATCH -J 'a b' -t 1 # why\n#SBATCH -c\n#SBATCH 2 -p short\ntrue\n#SBATCH -n 9\n"
    Path("job.sh").write_text(f"#!/bin/sh\n{lines}echo $1 $SLURM_MEM_PER_CPU")
    monkeypatch.setenv("SBATCH_TIMELIMIT", "5")
    monkeypatch.setenv("SBATCH_PARTITION", "batch")
    job = client.job(sbatch("-W -p short job.sh one"))
    assert (job.name, job.slots, job.limit_ns, job.queue) == ("a b", 2, 5 * MINUTE_NS, "short")
    assert "#SBATCH on line 6 of job.sh is ignored" in sbatch.printed.err
    assert text(f"slurm-{job.id}.out") == "one 100\n"


@pytest.mark.parametrize(
    ("script", "words", "status"),
    [
        ("\N{BOM}#!/bin/sh\ntrue\n", "byte order mark", 1),
        ("#!/bin/sh\r#SBATCH -n2\rtrue\r", "line breaks", 1),
        ("#!/bin/sh\n#SBATCH\N{NO-BREAK SPACE}-n2\n", "Invalid directive", 255),
        ("#!/bin/sh\n#SBATCH -J 'a\n", "line 2: no closing quotation", 1),
        ("#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n", "heterogeneous jobs", 1),
        ("#!/bin/sh\n#SBATCH -n2\n#PBS -l ncpus=2,mem=1gb\n", "--ignore-pbs", 1),
    ],
)
def test_a_script_whose_lines_would_be_lost_is_refused(sbatch, script, words, status):
    Path("job.sh").write_bytes(script.encode())
    assert words in sbatch("job.sh", status=status)


def test_a_job_that_asks_for_no_time_limit_does_not_get_its_queues_default(sbatch, client, shell):
    asked, updated = sbatch("-H -t 0 --wrap true"), sbatch("-H -t 5 --wrap true")
    shell(f"scontrol update job={updated} timelimit=unlimited")
    client.release(running := sbatch("-H -t unlimited --wrap", WAITING))
    sbatch("-H -t 0 -p batch,short --wrap true")
    wait_until(lambda: client.job(running).state == "running")
    assert shell("squeue -h -S i -o %l").stdout.split() == [*["UNLIMITED"] * 3, "30:00"]
    assert client.job(asked).limit_ns == client.job(running).limit_ns == MAX_DURATION_NS


def test_a_job_with_no_qos_is_told_that_it_has_normal(sbatch):
    sbatch("-W -o out --wrap", "echo $SLURM_JOB_QOS; srun printenv SLURM_JOB_QOS")
    assert text("out") == "normal\nnormal\n"


def test_verbose_tells_the_request_and_not_the_environment(sbatch):
    sbatch("-v -H -c2 --wrap true")
    assert "slots=2" in sbatch.printed.err and "XCE_DIR" not in sbatch.printed.err


def test_files_and_their_patterns(sbatch, client):
    Path("in-2").write_text("fed\n")
    array = sbatch("-W -J 50% -a 2 -i in-%a -o %x.%A.%3a.%N.%% -e err -w n2 --wrap", "cat; echo oops >&2")
    assert (text(f"50%.{array}.002.n2.%"), text("err")) == ("fed\n", "oops\n")
    assert b"".join(client.logs(f"{array}_2")) == b"fed\n"
    sbatch("-W -o err --open-mode=append --wrap", "echo more")
    assert text("err") == "oops\nmore\n"
    sbatch("-W -o err -i missing --wrap true", status=126)
    assert "cannot read" in text("err") and "oops" not in text("err")


def test_export_passes_on_what_it_names_and_no_other_jobs_variables(sbatch, monkeypatch):
    for name, value in {"A": "1", "B": "2", "SLURM_NTASKS": "9", "SLURM_ARRAY_TASK_ID": "9"}.items():
        monkeypatch.setenv(name, value)
    show = "echo $A-$B-$C-$SLURM_NTASKS$SLURM_ARRAY_TASK_ID; [ $SLURM_TASK_PID = $$ ]"
    sbatch("-W -o out --export=ALL,'B=3,4' --wrap", show)
    assert text("out") == "1-3,4--\n"
    sbatch("-W -o out --export=A,C=5 --wrap", f"{show} && srun printenv C")
    assert text("out") == "1--5-\n5\n"


def test_a_login_shell_still_finds_the_stand_ins(sbatch, site, tmp_path, monkeypatch):
    Path(".bash_profile").write_text("PATH=/usr/bin:/bin; unset BASH_ENV_SEEN\n")
    Path("own").write_text("BASH_ENV_SEEN=yes\n")
    Path("job.sh").write_text("#!/bin/bash -l\necho $(command -v srun) $BASH_ENV_SEEN $BASH_ENV\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BASH_ENV", "./own")
    sbatch("-W -o out job.sh")
    assert text("out").splitlines()[-1] == f"{site.folder}/bin/srun yes ./own"


def test_after_waits_for_a_start_even_across_a_restart(sbatch, client, site):
    first = sbatch("-H --wrap", WAITING)
    second, later = sbatch(f"-H -d after:{first} --wrap true"), sbatch(f"-d after:{first}+60 --wrap true")
    client.release(second)
    site.restart("controller")
    site.wait_ready(2)
    sbatch("-W --wrap true")  # it has passed them
    assert client.job(second).reason == f"after job {first}"
    client.release(first)
    assert client.wait(second) == {"done": 1}
    assert [client.job(job).state for job in (first, later)] == ["running", "pending"]


def test_one_alternative_is_enough_and_none_cancels(sbatch, client):
    held, failing = sbatch("-H --wrap true"), sbatch("-H --wrap false")
    either = sbatch(f"-d afterok:{held}?afternotok:{failing} --wrap true")
    neither = sbatch(f"-d afterok:{held}?afterok:{failing} --wrap true")
    client.release(failing)
    assert client.wait(either) == {"done": 1}
    assert client.why(neither).explanation.reason.cause == "dependency"
    client.cancel(held)
    assert client.wait(neither) == {"cancelled": 1}


def test_a_singleton_waits_for_its_namesakes(sbatch, client):
    first = sbatch("-H -J one --wrap true")
    second = sbatch("-J one -d singleton --wrap true")
    sbatch("-W -J two -d singleton --wrap true")
    assert client.job(second).state == "pending"
    client.cancel(first)
    assert client.wait(second) == {"done": 1}


@pytest.mark.parametrize(("prefix", "told"), [("", "task"), ("B:", "script")])
def test_a_warning_goes_to_the_steps_or_to_the_script(sbatch, client, prefix, told):
    task = f"trap 'echo task; touch go' USR1; touch ready; {WAITING}"
    script = f"trap 'echo script; touch go' USR1; srun sh -c \"{task}\" 2>/dev/null & wait; wait"
    job = sbatch(f"-o out -t 10 --signal={prefix}USR1@300 --wrap", script)
    wait_until(Path("ready").exists)
    client.modify(job, time="5m")
    assert client.wait(job) == {"done": 1}
    assert text("out") == f"{told}\n"


def test_a_job_is_requeued_unless_it_asks_not_to_be(sbatch, client):
    script = f"echo run $SLURM_RESTART_COUNT; {WAITING}"
    again = sbatch("-o again --open-mode=append --wrap", script)
    once = sbatch("-o once --no-requeue --wrap", script)
    wait_until(lambda: text("again") and text("once"))
    assert "--no-requeue" in client.requeue(again, once).notes[0]
    wait_until(lambda: "run 1" in text("again"))
    assert f"*** JOB {again} ON n1 CANCELLED AT" in text("again")
    assert text("once") == "run\n"


def test_a_trial_foresees_the_start_and_makes_no_job(sbatch, client, shell):
    busy = sbatch("-n8 -t 60 --wrap", WAITING)
    start_ns = wait_until(lambda: client.job(busy).start_ns)

    def foreseen():  # a forecast is given up on a machine that is very busy
        words = shell("sbatch --test-only -C amd -c2 --wrap true").stderr.split()
        return "Unknown" not in words and words

    words = wait_until(foreseen)
    assert words[7:] == ["using", "2", "processors", "on", "nodes", "n2", "in", "partition", "batch"]
    assert int(shell(f"date -d {words[6]} +%s").stdout) == pytest.approx(start_ns / 1e9 + 3600, abs=120)
    assert [job.id for job in client.jobs()] == [busy]


def test_mail_is_sent_for_the_ends_that_are_asked_for(sbatch, tmp_path, monkeypatch):
    Path("mail").write_text('#!/bin/sh\necho "$@" >> sent\n')
    Path("mail").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    sbatch("-W --mail-type=FAIL --mail-user=ada --wrap true")
    sbatch("-W --mail-type=BEGIN,FAIL --mail-user=ada -J bad --wrap", "exit 3", status=3)
    assert "--mail-type=BEGIN is ignored" in sbatch.printed.err
    assert wait_until(lambda: text("sent")).split()[3:] == ["(bad):", "failed", "ada"]
