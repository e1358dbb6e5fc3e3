"""What a submission asks for is honoured or refused at once: its output, its script's lines and its times."""

import getpass
import resource
import time
from datetime import timedelta
from pathlib import Path

import pytest

from xce.client import InputError
from xce.client.values import make_launch
from xce.text.units import DAY_NS, HOUR_NS, MINUTE_NS


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "100%j"))
    return tmp_path / "100%j"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("~/a.out", "a.out"),
        ("$HOME/a.out", "a.out"),
        ("${HOME}/%x-%u-%j.out", "a_b%a-{user}-{id}.out"),
        ("~/$XCE_JOB_ID/$$HOME%%N~$", "{id}/$HOME%N~$"),
    ],
)
def test_an_output_path_is_expanded_wherever_it_is_given(submit, client, home, pattern, expected):
    Path("job.sh").write_text(f"#XCE -o {pattern}\necho hi\n")
    for start in (
        lambda: submit("--name a/b%a -o", pattern, "echo", "hi"),
        lambda: submit("--name a/b%a job.sh"),
        lambda: client.submit(["echo", "hi"], name="a/b%a", output=Path(pattern)).id,
    ):
        client.wait(job := start())
        written = home / expected.format(id=job, user=getpass.getuser())
        assert written.read_text() == "hi\n"
        written.unlink()


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("%x-%N.out", "stands for a host"),
        ("%J.out", "%J, which is not a pattern"),
        ("%4a.out", "%4a, which"),
        ("50%", "has %, which"),
        ("$NO_SUCH_THING/%j", "is not set"),
        ("${HOME:-x}/%j", "is not set"),
        ("$(date)-%j", "no shell reads it"),
        ("~no-such-user/%j", "an unknown user"),
        ("new/", "such as new/%j.out"),
        ("cluster", "is a folder"),
        ("%j/..", "is a folder"),
        ("job.sh/more/%j", "job.sh, which is not a folder"),
    ],
)
def test_an_output_path_that_cannot_work_is_refused(run, client, pattern, cause):
    Path("job.sh").write_text(f"#XCE --array 1-2 -o {pattern}\ntrue\n")
    assert cause in run("xce submit job.sh", status=2).err
    with pytest.raises(InputError) as refusal:
        client.submit(["true"], output=pattern, array="1-2")
    assert cause in str(refusal.value)
    assert client.jobs() == []


def test_the_tasks_of_an_array_may_share_a_device(run):
    run("xce submit --wait --array 1-2 -o /dev/null true")


@pytest.mark.parametrize("command", ["job.sh", "./job.sh", "bash job.sh"])
def test_a_script_for_another_scheduler_runs_only_once_nothing_is_dropped(run, submit, client, command):
    script = Path("job.sh")
    script.write_text("#!/bin/sh\n#BSUB -n 2\n#BSUB -W 5\n#XCE -n 2\necho $XCE_SLOTS\n")
    script.chmod(0o755)
    error = run(f"xce submit {command}", status=2).err
    assert "line 3: #BSUB -W 5: write it like `#XCE --time 90m`" in error and "line 2" not in error
    assert client.jobs() == []
    assert run("xce logs -f", submit(f"--time 5m {command}")).out == "2\n"
    script.write_text("#!/bin/sh\n#BSUB -u ada\n")
    assert "--ignore-foreign" in run(f"xce submit {command}", status=2).err
    run(f"xce submit --wait --ignore-foreign {command}")


@pytest.mark.parametrize("command", ["job.sh", "bash job.sh"])
def test_a_script_for_slurm_is_taken_as_sbatch_takes_it(submit, client, command):
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -c 2 -J fit\n#SBATCH --time=5\necho $SLURM_JOB_NAME $A\n")
    client.wait(job := submit(f"--env A=1 {command}"))
    assert (client.job(job).slots, client.job(job).limit_ns) == (2, 5 * MINUTE_NS)
    assert Path(f"slurm-{job}.out").read_text() == "fit 1\n"
    client.wait(job := submit(f"-n 3 --name mine -o out {command}"))
    assert (client.job(job).slots, client.job(job).limit_ns) == (3, 5 * MINUTE_NS)
    assert Path("out").read_text() == "mine\n"


def test_the_retries_of_a_script_for_slurm_add_to_its_output(submit, client):
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -o tries\necho $XCE_ATTEMPT; false\n")
    client.wait(submit("--retries 1 job.sh"))
    assert Path("tries").read_text() == "1\n2\n"


def test_a_script_with_both_kinds_of_line_for_everything_is_a_plain_job(run, submit):
    lines = "#SBATCH -N1 -c 2 --time=5\n#XCE -n 3 -t 1m\n"
    Path("job.sh").write_text(f"#!/bin/sh\n{lines}echo $XCE_SLOTS $SLURM_JOB_ID\n")
    assert run("xce logs -f", job := submit("job.sh")).out == "3\n"
    assert Path(f"xce-{job}.out").exists()


def test_an_option_of_slurms_that_cannot_be_honoured_is_refused_by_name(run, client):
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH --container=c\ntrue\n")
    assert "job.sh, in its #SBATCH lines: --container" in run("xce submit job.sh", status=2).err
    assert client.jobs() == []
    run("xce submit --wait --ignore-foreign job.sh")


@pytest.mark.parametrize("interpreter", ["bash", "env A=1 sh -e", "python"])
def test_a_script_behind_an_interpreter_gets_what_it_asks_and_runs_where_it_lies(
    run, submit, client, interpreter
):
    body = "import sys; print(sys.argv[0])" if interpreter == "python" else "echo $0"
    Path("work").write_text(f"#XCE -n 3 --time 5m\n{body}\n")
    job = submit(f"{interpreter} work")
    assert run("xce logs -f", job).out == "work\n"
    assert (client.job(job).slots, client.job(job).limit_ns) == (3, 5 * MINUTE_NS)
    Path("work").write_text(f"{body}\n#XCE -n 3\n")
    assert "work, line 2" in run(f"xce submit {interpreter} work", status=2).err


def test_the_python_client_drops_no_line_unless_told_to(client, tmp_path):
    (tmp_path / "job.sh").write_text("#SBATCH -n 2\ntrue\n")
    for command, script in ((["sh", "job.sh"], b""), (["any"], b"#XCE -n 2\ntrue\n")):
        with pytest.raises(InputError, match="has scheduler lines"):
            client.submit(command, script=script, cwd=tmp_path)
        job = client.submit(command, script=script, cwd=tmp_path, ignore_scheduler_lines=True)
        assert client.wait(job.id) == {"done": 1}


@pytest.mark.parametrize("begin", ["+1h", "now + 60m", timedelta(hours=1)])
def test_a_delay_is_counted_by_the_clusters_clock(client, monkeypatch, begin):
    slow_ns = time.time_ns() - DAY_NS
    monkeypatch.setattr(time, "time_ns", lambda: slow_ns)
    job = client.job(client.submit(["true"], begin=begin).id)
    assert job.begin_ns - job.submit_ns == pytest.approx(HOUR_NS, rel=0.01)


def test_the_submitters_limits_are_sent_and_a_login_machines_caps_are_not(monkeypatch):
    soft = {resource.RLIMIT_NOFILE: 5000, resource.RLIMIT_CORE: 0}
    soft |= dict.fromkeys((resource.RLIMIT_CPU, resource.RLIMIT_AS, resource.RLIMIT_NPROC), 600)
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (soft.get(kind, resource.RLIM_INFINITY), 9999))
    limits = make_launch(["true"], b"", None, None).limits
    assert limits == {"stack": -1, "nofile": 5000, "core": 0, "data": -1, "fsize": -1, "memlock": -1}
