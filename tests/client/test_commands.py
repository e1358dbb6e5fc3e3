"""The commands that are layers over the client. Most run in this process, against real daemons."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.waiting import wait_until
from xce.local.supervisor import program
from xce.text.units import MINUTE_NS


def rows(table):
    return [line.split() for line in table.splitlines()[1:]]


def test_submit_and_wait_exit_as_the_job_did(run):
    assert "succeeded" in run("xce submit --wait true").out
    failed = run("xce submit --parsable --wait sh -c", "exit 3", status=1)
    assert "failed with exit code 3" in failed.err
    (job,) = json.loads(run("xce jobs --json", int(failed.out)).out)
    assert (job["state"], job["exit_code"], job["command"]) == ("failed", 3, "sh -c 'exit 3'")


def test_waiting_for_an_array_names_the_tasks_that_failed(run, submit):
    array = submit("--array 1-3 --name t sh -c", "test $XCE_ARRAY_INDEX != 2")
    first, summary = run("xce wait", array, status=1).out.splitlines()
    assert first.startswith(f"Job {array + 2} (t[2]) failed with exit code 1")
    assert summary == "3 jobs: 2 done, 1 failed"


def test_a_script_is_copied_and_the_command_line_wins_over_its_lines(run, submit, client):
    first, second = submit("--hold true"), submit("--hold true")
    script = Path("job.sh")
    script.write_text(f"#!/bin/sh\n#XCE -n 2 --time 5m\n#XCE --after {first} -q short\necho $1 $XCE_SLOTS\n")
    job = submit(f"-n 3 --after {second} job.sh --hold")
    script.write_text("exit 1\n")
    assert (client.job(job).limit_ns, client.job(job).queue) == (5 * MINUTE_NS, "short")
    run("xce release", second)
    run("xce wait", second)
    assert f"waits for job {first}" in run("xce why", job).out
    run("xce release", first)
    assert run("xce logs -f", job).out == "--hold 3\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [("--tmie 5m", "--tmie"), ("--time soon", "'soon' is not a duration"), ("-n 2 stray", "stray")],
)
def test_a_mistake_in_a_script_is_given_with_its_line(run, client, line, cause):
    Path("bad.sh").write_text(f"#!/bin/sh\n\n#XCE {line}\n")
    error = run("xce submit bad.sh", status=2).err
    assert error.startswith("error: bad.sh, line 3: ") and cause in error
    assert client.jobs() == []


def test_what_cannot_run_is_said_at_once(run):
    assert "no host has 8 slots" in run("xce submit -n 8 true").err
    assert "sh -c" in run("xce submit", "sort a > b", status=2).err
    Path("fit.py").write_text("print(1)\n")
    assert "python fit.py" in run("xce submit fit.py", status=2).err


def test_jobs_gives_reasons_and_folds_pending_tasks(run, submit, cluster):
    running = submit("-n 4 --time 1h sleep 999")
    cluster.wait_state(running, "running")
    array = submit("--name", "a\x1b[2J", "--array", "1-5", "true")
    run("xce hold", array + 3)
    assert [(row[0], row[1], row[-1]) for row in rows(run("xce jobs").out)] == [
        (f"{running}", "sleep", "node1"),
        (f"{array + 1}-{array + 2}", r"a\x1b[2J[1..2]", "resources"),
        (f"{array + 3}", r"a\x1b[2J[3]", "held"),
        (f"{array + 4}-{array + 5}", r"a\x1b[2J[4..5]", "resources"),
    ]
    explanation = run("xce why", array).out
    assert f"Job {array + 1} is pending" in explanation and "Expected start: in 59m" in explanation
    assert json.loads(run("xce why --json", array).out)["explanation"]["holders"] == [running]
    assert run(f"xce cancel {array + 1}-{array + 2},{array + 5}").out == "Cancelled 3 jobs.\n"
    latest = run("xce jobs --all --limit 2")
    assert [row[4] for row in rows(latest.out)] == ["pending", "cancelled"] and "last 2 jobs" in latest.err


def test_a_table_fits_eighty_columns(run, submit, monkeypatch):
    submit("--hold --name", "n" * 200, "true")
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, run("xce jobs").out.splitlines())) == 80


def test_long_queue_names_fit_eighty_columns(run, cluster, monkeypatch):
    Path("usual.toml").write_text(run("xceadmin config show").out)
    name = "long-" * 9 + "queue"
    Path("long.toml").write_text(f'[queues.{name}]\nmax_slots = 4\nmax_time = "4h"\ndefault_time = "1h"\n')
    run("xceadmin config push long.toml")
    monkeypatch.setenv("COLUMNS", "80")
    printed = run("xce queues").out
    run("xceadmin config push usual.toml")
    assert max(map(len, printed.splitlines())) == 80 and f"{name}: 1h by default" in printed


def test_modify_changes_only_what_is_given(run, submit, client):
    job = submit("--hold --priority 7 --time 5m true")
    run("xce modify", job, status=2)
    run(f"xce modify {job} --priority 0 -q short")
    changed = client.job(job)
    assert (changed.priority, changed.queue, changed.limit_ns) == (0, "short", 5 * MINUTE_NS)
    assert "modified by" in run("xce why", job).out


@pytest.mark.parametrize("command", ["jobs", "wait", "why", "logs", "cancel", "hold", "release"])
def test_an_unknown_id_is_an_error(run, command):
    assert "there is no job 987654" in run(f"xce {command} 987654", status=1).err
    assert run(f"xce {command} seven", status=2).out == ""


def test_hosts_and_queues_show_what_is_in_use(run, submit, cluster):
    cluster.wait_state(submit("-n 3 --mem 1G -q short -R rusage[matlab=1] sleep 999"), "running")
    hosts = run("xce hosts").out
    assert rows(hosts)[0][:4] == ["node1", "open", "1", "3/4"] and "matlab: 1 of 2" in hosts
    assert json.loads(run("xce hosts --json").out)[0]["used"]["mem"] == 1024
    queues = run("xce queues").out
    assert rows(queues)[1][:5] == ["short", "5", "0", "1", "3"] and "short: at most 1h" in queues
    assert [queue["used_slots"] for queue in json.loads(run("xce queues --json").out)] == [0, 3]


def test_a_closed_host_takes_no_job_until_it_is_opened(run, submit):
    run("xceadmin host close node[1-1] --note fan")
    job = submit("true")
    assert "node1: fan" in run("xce hosts").out
    assert "closed" in run("xce why", job).out
    run("xceadmin host open node1")
    run("xce wait", job)


def test_a_shown_config_can_be_pushed_and_a_bad_one_changes_nothing(run):
    shown = run("xceadmin config show").out
    Path("bad.toml").write_text(shown.replace("builtin_fcfs", "builtin_magic"))
    assert "builtin_magic" in run("xceadmin config push bad.toml", status=2).err
    assert run("xceadmin config show").out == shown
    Path("new.toml").write_text(shown + "[projects.physics]\npriority = 2\n")
    run("xceadmin config push new.toml")
    config = json.loads(run("xceadmin config show --hosts --json").out)
    assert (config["projects"], config["hosts"]["node1"]["slots"]) == ({"physics": {"priority": 2}}, 4)


@pytest.mark.parametrize("typed", ["xce cancel ", "xce submit -q sh"])
def test_the_shell_completes_ids_and_queues(submit, cluster, typed):
    job = submit("--hold true")
    asking = {"_XCE_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    offered = subprocess.run(["xce"], env=cluster.env | asking, capture_output=True, text=True).stdout
    assert offered == f"plain,{job if 'cancel' in typed else 'short'}\n"


def start(cluster, *words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(program("xce", *map(str, words)), env=cluster.env, **pipes)


def test_a_reader_that_leaves_early_causes_no_traceback(submit, cluster):
    with start(cluster, "logs", "-f", submit("seq 1000000")) as logs:
        assert logs.stdout.readline() == b"1\n"
        logs.stdout.close()
        assert logs.stderr.read() == b""
    assert logs.returncode == 128 + signal.SIGPIPE


def test_interrupting_a_wait_leaves_the_job_alone(cluster, client):
    with start(cluster, "submit", "--parsable", "--wait", "sleep", "999") as waiting:
        job = int(waiting.stdout.readline())
        wait_until(lambda: client.job(job).state == "running")
        waiting.send_signal(signal.SIGINT)
        assert b"Traceback" not in waiting.stderr.read()
    assert waiting.returncode == -signal.SIGINT and client.job(job).state == "running"


@pytest.mark.parametrize("line", ["jobs", "submit --mem 1G --time 1h true"])
def test_the_everyday_commands_import_nothing_heavy(cluster, line):
    report = cluster.run("xce", *line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {row.rpartition("|")[2].strip() for row in report.splitlines()}
    assert "xce.client.client" in imported
    assert not imported & {"rich", "lark", "cryptography", "tomllib", "xce.core.engine", "capnp"}


def test_an_ending_names_the_signal_or_who_cancelled(run, submit, client):
    assert "exit code 137 (SIGKILL)" in run("xce submit --wait sh -c", "kill -9 $$", status=1).out
    job = submit("--hold true")
    run("xce cancel", job)
    assert run("xce why", job).out == f"Job {job} (true) was cancelled by {client.user} before it started.\n"


def test_an_arrays_id_and_an_index_name_a_task_wherever_an_id_goes(run, submit, client):
    array = submit("--hold --array 1,4-6,90 sh -c", "echo task $XCE_ARRAY_INDEX")
    dense = submit("--hold --array 7-9 true")
    child = submit(f"--after {array}_5 true")
    assert [job["array_index"] for job in json.loads(run(f"xce jobs --json {array}_90,{dense}_8").out)] == [
        90,
        8,
    ]
    assert f"Job {array + 2} is pending" in run(f"xce why {array}_4").out
    run(f"xce modify {array}_1 --priority 3")
    run(f"xce cancel {array}_6")
    assert (client.job(array + 1).priority, client.job(f"{array}_6").state) == (3, "cancelled")
    run(f"xce release {array}_5")
    run(f"xce wait {array}_5 {child}")
    assert run(f"xce logs {array}_5").out == "task 5\n"
    for missing in (f"{array}_0", f"{array}_2", f"{array}_91", f"{dense}_6", f"{dense}_10"):
        assert "has no task" in run("xce cancel", missing, status=1).err
    for not_an_array in (child, array + 1):
        assert "is not an array" in run(f"xce logs {not_an_array}_1", status=2).err


@pytest.mark.parametrize("word", ["\uff11\uff13", "\u0661", "1_2_3", "1_", "_1", "+1", "1.0", "1_1-3", "3-1"])
def test_what_is_not_an_id_is_not_read_as_one(run, word):
    for command in ("logs", "why", "cancel", "submit --after"):
        assert "is not a job id" in run(f"xce {command}", word, *["true"] * (" " in command), status=2).err


@pytest.mark.parametrize("word", ["1_3", "\uff13"])
def test_a_number_is_written_in_plain_digits(run, word):
    assert "not a valid integer" in run("xce submit -n", word, "true", status=2).err


def test_a_story_needs_a_flight_recorder(run, submit):
    assert "--flight-recorder" in run("xce story", submit("--hold true"), status=1).err
