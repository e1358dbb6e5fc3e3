import csv
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.manual import ROOT, blocks, run_page
from tests.waiting import wait_until

XCE = Path(sys.executable).with_name("xce")
SWF = """; MaxProcs: 4
1 0 0 100 3 -1 -1 3 100 -1 1 1 1 -1 1 -1 -1 -1
2 10 94 50 4 -1 -1 4 50 -1 1 2 1 -1 1 -1 -1 -1
3 20 2 5 1 -1 -1 1 30 -1 1 3 1 -1 1 -1 -1 -1
4 30 0 5 8 -1 -1 8 30 -1 1 3 1 -1 1 -1 -1 -1
5 30 0 0 1 -1 -1 1 30 -1 1 3 1 -1 1 -1 -1 -1
"""


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.swf").write_text(SWF)
    return "log.swf"


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_json_has_one_object_for_each_variant_with_its_error_against_the_history(xce_simulate, log):
    none, easy = json.loads(xce_simulate(log, "--backfill", "none", "--backfill", "EASY", "--json").stdout)
    assert (none["picker"], none["backfill"], none["jobs"], none["skipped"]) == ("builtin_fcfs", "none", 3, 2)
    assert (easy["mean_wait_s"], easy["makespan_s"], easy["gpu_utilization"]) == (30, 150, None)
    assert (easy["mean_start_error_s"], easy["max_start_error_s"], easy["start_bias_s"]) == (2, 4, -2)
    assert easy["as_it_ran"]["mean_wait_s"] == 32


def test_the_table_fits_80_columns_and_shows_the_history_and_every_skip(xce_simulate, log):
    limits = ["--set", "queues.normal.max_slots_per_user=4", "--set", "queues.normal.max_slots_per_user=5"]
    lines = xce_simulate(log, *limits).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert "normal.max_slots_per_user=5" in lines
    assert "as it ran 32s" in " ".join(" ".join(lines).split())
    assert sum(line.startswith("- Skipped 1:") for line in lines) == 2


def test_a_lone_variant_keeps_its_row_however_long_its_name(xce_simulate, log):
    assert "\nsimulated  " in xce_simulate(log, "--name", "long" * 9).stdout


def test_a_job_that_can_never_start_is_named_and_every_output_is_written(xce_simulate, blocked, tmp_path):
    outputs = ["--jobs-csv", "out.csv", "--report", "out.html", "--record", "out.replay"]
    done = xce_simulate("jobs.csv", "--slots", 3, "--json", *outputs, status=1)
    assert "job 2 never started" in done.stderr
    assert json.loads(done.stdout)[0]["never_started"] == 1
    assert [row["start"] for row in rows(tmp_path / "out.csv")] == ["0", "", "100"]
    assert "ob 2 never started" in (tmp_path / "out.html").read_text()
    assert (tmp_path / "out.replay").stat().st_size


def test_a_run_in_which_nothing_starts_still_ends_in_good_order(xce_simulate, workload_of):
    workload_of("job_id,submit,runtime,slots", "1,0,10,8")
    assert "job 1 never" in xce_simulate("jobs.csv", "--slots", 4, "--report", "out.html", status=1).stderr


def test_names_are_no_formulas_in_the_csv(xce_simulate, workload_of, tmp_path):
    workload_of("job_id,submit,runtime,user,project", '=1+1,0.5,10,"@SUM(A1,A2)",-x')
    xce_simulate("jobs.csv", "--slots", 1, "--jobs-csv", "out.csv")
    [row] = rows(tmp_path / "out.csv")
    assert (row["job_id"], row["user"], row["project"], row["end"]) == (
        "'=1+1",
        "'@SUM(A1,A2)",
        "'-x",
        "10.5",
    )


def test_a_written_cluster_gives_the_same_result_and_edits_to_it_are_kept(xce_simulate, tmp_path):
    history = ROOT / "examples/history/sacct.txt"
    inferred = xce_simulate(history, "--write-cluster", "site.toml", "--jobs-csv", "a.csv")
    written = xce_simulate(history, "--cluster", "site.toml", "--jobs-csv", "b.csv")
    assert "inferred" in inferred.stdout and "inferred" not in written.stdout
    assert rows(tmp_path / "a.csv") == rows(tmp_path / "b.csv")
    (tmp_path / "site.toml").write_text("# mine\n")
    xce_simulate(history, "--write-cluster", "site.toml", status=2)
    assert (tmp_path / "site.toml").read_text() == "# mine\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--jobs-csv", "./log.swf"], "already an input"),
        (["--report", "nowhere/out.html"], "folder does not exist"),
        (["--record", "out.replay", "--load", "1", "--load", "2"], "one variant at a time"),
        (["--runs", "0"], "from 1 to 1,000"),
        (["--price", "gpu=$2"], "with no currency"),
        (["--price", "rack=2"], "a host, a slot or a gpu"),
        (["--name", "a", "--name", "b"], "one for each variant"),
        (["--start-delay", "soon"], "not a duration"),
    ],
)
def test_bad_usage_is_refused_and_nothing_is_touched(xce_simulate, log, tmp_path, arguments, message):
    assert message in xce_simulate(log, *arguments, status=2).stderr
    assert os.listdir(tmp_path) == [log] and (tmp_path / log).read_text() == SWF


def test_no_output_replaces_a_file_of_a_folder_that_is_read(xce_simulate, tmp_path):
    site = shutil.copytree(ROOT / "examples/history", tmp_path / "site")
    for name in ("sacct.txt", "slurm.conf"):
        assert "already an input" in xce_simulate("site", "--jobs-csv", site / name, status=2).stderr
        assert (site / name).read_bytes() == (ROOT / "examples/history" / name).read_bytes()
    (site / "jobs.csv").write_text("an earlier result")
    xce_simulate("site", "--jobs-csv", "site/jobs.csv")
    assert len(rows(site / "jobs.csv")) == 1401


def test_a_plugin_that_no_variant_uses_is_warned_of(xce_simulate, log, last_first):
    assert "choose one with --picker" in xce_simulate(log, "--plugin", last_first).stderr
    assert not xce_simulate(log, "--plugin", last_first, "--picker", "last_first").stderr


def test_a_picker_that_fails_in_another_process_is_named(xce_simulate, log, last_first):
    last_first.write_text(last_first.read_text().replace("-job.id", "1 // 0"))
    done = xce_simulate(
        log, "--plugin", last_first, "--picker", "builtin_fcfs", "--picker", "last_first", status=1
    )
    assert "last_first" in done.stderr and "ZeroDivisionError" in done.stderr


def test_a_plain_run_imports_nothing_heavy(xce_simulate, log):
    lines = xce_simulate(log, "--backfill", "easy", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "click" in imported
    assert not imported & {
        "rich",
        "numpy",
        "capnp",
        "concurrent",
        "multiprocessing",
        "pygal",
        "jinja2",
        "lark",
    }


@pytest.fixture
def endless_grid(log, last_first, tmp_path):
    """A command whose second variant never ends, with its standard error on a terminal."""
    stall = "open('stalled', 'w'); __import__('signal').pause()"
    last_first.write_text(last_first.read_text().replace("return -job.id", stall))
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    command = [XCE, "simulate", log, "--plugin", last_first, "--picker=builtin_fcfs", "--picker=last_first"]
    command.append("--runs=1")
    process = psutil.Popen(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    workers = []
    try:
        wait_until((tmp_path / "stalled").exists)
        workers += process.children()
        with open(screen, "rb", buffering=0) as output:
            yield process, workers, output
    finally:
        os.close(terminal)
        for one in filter(alive, [process, *workers]):
            one.kill()
        process.wait()


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_long_run_shows_progress_and_leaves_no_process_when_stopped(endless_grid, stop):
    process, workers, output = endless_grid
    wait_until(lambda: b"50%" in (output.read() or b""))
    process.send_signal(stop)
    wait_until(lambda: not any(map(alive, [process, *workers])))
    assert workers and b"Traceback" not in (output.read() or b"")


def test_the_manual_runs(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert "as it ran" in run_page("docs/what-if.md", tmp_path)
    script = "\n".join(blocks("docs/what-if.md", "python"))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "pickers.html").exists()


def test_the_keys_of_slurms_backfill_can_be_set_on_any_cluster(xce_simulate, tmp_path):
    rows = "1,0,600,3,600\n2,1,9,2,600\n3,2,9,1,60\n"
    (tmp_path / "jobs.csv").write_text(f"job_id,submit,runtime,slots,time_limit\n{rows}")
    options = ("--slots", 4, "--backfill", "slurm", "--set", "bf_interval=0", "--runs", 1, "--json")
    [row] = json.loads(xce_simulate("jobs.csv", *options).stdout)
    assert row["mean_wait_s"] == (599 + 598) / 3
