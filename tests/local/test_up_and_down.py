import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.cluster import clean_environment, is_alive, run_command
from tests.waiting import wait_until
from xce.config.cluster import parse_cluster
from xce.directory import ClusterDirectory
from xce.keeper import processes
from xce.local import lifecycle
from xce.local.starter import starter_config
from xce.local.state import Process, load_state
from xce.local.supervisor import FIRST_PAUSE_S, LONGEST_PAUSE_S, Backoff, program
from xce.worker.host import host_name

SLOW_TO_LOAD = """
import os, time
open("loading", "w").close()
while os.path.exists("loading"):
    time.sleep(0.02)
"""


@pytest.fixture
def directory(tmp_path):
    directory = ClusterDirectory(tmp_path / ("Rechenzentrum Köln 計算 " * 5))
    yield directory
    lifecycle.down(directory, force=True)


@pytest.fixture
def xce(directory, tmp_path):
    def run(*argv, **options):
        return run_command("xce", *argv, env=clean_environment(directory.path), cwd=tmp_path, **options)

    return run


def running(directory):
    return load_state(directory).running()


def kill(directory, *names):
    for name in names:
        process = running(directory)[name]
        process.signal(signal.SIGKILL)
        wait_until(lambda process=process: not process.alive())


def start_sleeper(xce, folder):
    xce("submit", "-o", "pid", "--", "sh", "-c", "echo $$; exec sleep 999")
    return wait_until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())


def test_up_twice_makes_one_cluster_and_down_keeps_pending_jobs(xce, directory, tmp_path):
    with ThreadPoolExecutor() as pool:
        said = [done.stdout for done in pool.map(lambda _: xce("up", "--slots", 1), range(2))]
    assert sorted("already up" in text for text in said) == [False, True]
    assert set(running(directory)) == {"supervisor", "controller", "scheduler", "worker"}
    assert "other options" in xce("up", "--slots", 2, check=False).stderr

    pid = start_sleeper(xce, tmp_path)
    pending = xce("submit", "--parsable", "--", "true").stdout.strip()
    refusal = xce("down", check=False)
    assert (refusal.returncode, "--force" in refusal.stderr, is_alive(pid)) == (1, True, True)
    xce("down", "--force")
    assert (running(directory), is_alive(pid)) == ({}, False)

    xce("up")
    xce("wait", pending)
    xce("down")
    assert "No cluster" in xce("down").stdout


def test_a_cluster_recovers_from_the_death_of_any_or_all_of_its_processes(xce, directory, tmp_path):
    xce("up", "--slots", 1)
    kill(directory, "controller", "scheduler", "worker")
    wait_until(lambda: len(running(directory)) == 4)

    kill(directory, "supervisor")
    daemons = running(directory)
    xce("up")
    assert daemons.items() < running(directory).items()

    pid = start_sleeper(xce, tmp_path)
    kill(directory, "supervisor", "controller", "scheduler", "worker")
    assert xce("down", check=False).returncode == 1
    xce("up", "--slots", 2)
    xce("submit", "--wait", "--", "true")
    assert is_alive(pid)
    assert [job["state"] for job in json.loads(xce("jobs", "--all", "--json").stdout)] == ["running", "done"]

    kill(directory, "supervisor", "worker")
    xce("down", "--force")
    assert not processes.tagged(processes.tags_for(directory.path, host_name()))
    xce("up")
    assert "its worker was shut down" in xce("wait", 1, check=False).stdout


def test_a_start_that_fails_says_why_and_leaves_nothing_running(xce, directory, tmp_path):
    (tmp_path / "broken.py").write_text("raise RuntimeError('not today')\n")
    assert "not today" in xce("up", "--plugin", "broken.py", check=False).stderr
    assert running(directory) == {}
    (tmp_path / "odd.toml").write_text('[scheduler]\njob_pick_plugin = "nonesuch"\n')
    assert "builtin_fcfs" in xce("up", "--config", "odd.toml", check=False).stderr
    assert running(directory) == {}


def test_ctrl_c_again_and_again_during_a_start_leaves_nothing_running(directory, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_TO_LOAD)
    command = program("xce", "up", f"--plugin={tmp_path / 'slow.py'}")
    with subprocess.Popen(command, env=clean_environment(directory.path), stderr=subprocess.PIPE) as up:
        wait_until(Path(directory.file("loading")).exists)
        up.send_signal(signal.SIGINT)
        Path(directory.file("loading")).unlink()
        wait_until(lambda: up.send_signal(signal.SIGINT) or up.poll() is not None, 120)
        assert b"Traceback" not in up.stderr.read()
    assert up.returncode == -signal.SIGINT and running(directory) == {}


def test_a_plugin_is_remembered_and_the_flight_recorder_records(xce, directory, tmp_path):
    example = Path(__file__).resolve().parents[2] / "examples" / "smallest-first" / "smallest_first.py"
    xce("up", "--plugin", example)
    xce("down")
    xce("up", "--flight-recorder", "10M")
    assert load_state(directory).options.plugins == (str(example),)
    assert wait_until(lambda: list(Path(directory.recordings).rglob("*.replay")))


@pytest.mark.parametrize(
    ("setting", "zone"),
    [("Asia/Tokyo", "Asia/Tokyo"), (":/usr/share/zoneinfo/Europe/Oslo", "Europe/"), ("X-3", "UTC")],
)
def test_the_starter_config_chooses_easy_and_the_local_time_zone(monkeypatch, setting, zone):
    monkeypatch.setenv("TZ", setting)
    config = parse_cluster(starter_config(), "starter").config
    assert config.backfill == "easy"
    assert config.timezone.startswith(zone)


def test_pauses_double_up_to_a_limit_and_start_over_after_a_healthy_run():
    backoff, pauses = Backoff(), []
    for lived_s in [1] * 9 + [100]:
        backoff.note_death(backoff.started + lived_s)
        pauses.append(backoff.pause_s)
    assert pauses[:2] + pauses[-2:] == [FIRST_PAUSE_S, 2 * FIRST_PAUSE_S, LONGEST_PAUSE_S, FIRST_PAUSE_S]


def test_a_pid_that_was_given_to_another_process_is_not_ours():
    assert Process.of(1).alive()
    assert not Process(1, "an earlier boot+7").alive()
