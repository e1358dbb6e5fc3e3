"""Databases that an earlier release wrote open whole, even if their migration is killed.

`released-1.db` and `released-1.sql` are what real daemons left on schema version 1, on each kind of store:

    1 done, 2 failed, 3 an array of 4 (done) and 5 (failed), 6 cancelled while held, 7 requeued and then
    cancelled, 8 held, 9 pending after 8, 10 pending and too wide for node1, 11 running on node1
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import convert, msgpack

from tests.cluster import clean_environment, run_command
from tests.controller.stage import open_database
from tests.waiting import wait_until
from xce.controller.records import Job, decode_job
from xce.controller.store.attempts import Attempt
from xce.controller.store.schema import SCHEMA_VERSION, begin_term, stored_version, tables_of
from xce.core.model.specs import JobState
from xce.text.units import DAY_NS

HERE = Path(__file__).parent

# A controller that gets SIGKILL after so many statements that start with some words.
DOOMED = """
import os, signal, sys
from xce.cli.launch import xce
from xce.controller.store.connection import Connection

execute, fatal, times = Connection.execute, sys.argv.pop(1), int(sys.argv.pop(1))

def execute_and_die(self, sql, parameters=()):
    global times
    rows = execute(self, sql, parameters)
    times -= sql.startswith(fatal)
    if not times:
        os.kill(os.getpid(), signal.SIGKILL)
    return rows

Connection.execute = execute_and_die
xce()
"""


@pytest.fixture
def released(request, tmp_path):
    """The location of a store of version 1."""
    if request.param == "sqlite":
        (tmp_path / "old").mkdir()
        return str(shutil.copy(HERE / "released-1.db", tmp_path / "old" / "cluster.db"))
    url = request.getfixturevalue("url")
    request.getfixturevalue("postgres").execute((HERE / "released-1.sql").read_text())
    return url


on_both = pytest.mark.parametrize("released", ["sqlite", "postgres"], indirect=True)


def connect(location):
    return closing(open_database(location).connect())


def contents(location):
    with connect(location) as connection:
        tables = tables_of(stored_version(connection))
        return {table: sorted(connection.execute(f"SELECT * FROM {table}")) for table in tables}


def check_the_story(stage):
    jobs = {job.id: job for job in stage.jobs(states=tuple(JobState))}
    assert {job.id: (job.state, job.attempt, job.exit_code) for job in jobs.values()} == {
        1: ("done", 1, 0),
        2: ("failed", 1, 3),
        4: ("done", 1, 0),
        5: ("failed", 1, 1),
        6: ("cancelled", 0, -1),
        7: ("cancelled", 2, 143),
        8: ("pending", 0, -1),
        9: ("pending", 0, -1),
        10: ("pending", 0, -1),
        11: ("running", 1, -1),
    }
    assert (jobs[8].held, jobs[8].command, jobs[10].slots, jobs[5].array_id) == (True, "echo held", 4, 3)
    assert stage.cluster.jobs.submissions[9].after == (8,)
    assert stage.host("node1").used["slots"] == 1
    rows = sorted(map(Attempt._make, contents(stage.store)["attempts"]), key=lambda row: row.job_id)
    assert [(row.job_id, row.attempt, row.outcome, row.exit_code) for row in rows] == [
        (1, 1, "done", 0),
        (2, 1, "failed", 3),
        (4, 1, "done", 0),
        (5, 1, "failed", 1),
        (7, 2, "cancelled", 143),
    ]
    job = jobs[1]
    assert rows[0][:8] == (job.end_ns // DAY_NS, "root", "physics", "normal", 1, 1, job.start_ns, job.end_ns)
    assert (rows[0].limit_s, rows[0].used_cpu_s) == (60, job.cpu_ns / 10**9)
    assert rows[0][17:] == (job.submit_ns, 2, 64, 0, job.mem_mib, "done", 0, "node1")
    assert stage.submit() == 12


@on_both
def test_a_released_database_opens_whole(stages, released):
    before = contents(released)
    stage = stages(released).start()
    after = contents(released)
    assert after.pop("leadership")[0][:2] == (before.pop("leadership")[0][0], SCHEMA_VERSION)
    submissions = {row[0]: msgpack.decode(row[4]) for row in before["submissions"]}
    for old, new in zip(before.pop("jobs"), after["jobs"], strict=True):
        was, job = msgpack.decode(old[3]), decode_job(new[3])
        assert (old[:3], job) == (new[:3], convert([*was[:3], request := job.request, *was[8:]], Job))
        assert was[3:8] == [request.queue, request.priority, request.resreq, request.limit_ns, request.held]
        assert submissions[old[1]][4:8] == [
            request.slots,
            request.project,
            request.begin_ns,
            request.rerunnable,
        ]
    for old, new in zip(before.pop("submissions"), after["submissions"], strict=True):
        was = submissions[old[0]]
        assert (old[:4], was[:4] + was[8:], old[5:]) == (new[:4], msgpack.decode(new[4]), new[5:])
    after["settings"] = [row for row in after["settings"] if row[0] != "clock"]  # saved soon after the start
    assert {table: after[table] for table in before} == before
    check_the_story(stage)


@on_both
def test_a_migration_that_is_killed_loses_nothing(stages, released, tmp_path):
    with connect(released) as connection, connection.transaction():  # enough that SQLite spills to its log
        job = msgpack.decode(connection.execute("SELECT data FROM jobs WHERE id = 4")[0][0])
        more = range(100, 16_100)
        connection.insert("jobs", [(each, 3, "done", msgpack.encode([each, *job[1:]])) for each in more])
    before = contents(released)
    env = clean_environment(tmp_path / "old") | ({"XCE_STORE": released} if "://" in released else {})
    for statement, times in (
        ("CREATE TABLE attempts", 1),
        ("SELECT id, submission_id, data FROM jobs", 8),  # a page each
        ("INSERT INTO submissions", 1),
        ("UPDATE leadership SET version", 1),
    ):
        command = [sys.executable, "-c", DOOMED, statement, str(times), "controller"]
        done = subprocess.run(command, env=env, capture_output=True, timeout=60)
        assert done.returncode == -signal.SIGKILL, done.stderr
        assert "://" in released or "CREATE" in statement or os.path.getsize(f"{released}-wal") > 0
        assert contents(released) == before
    stage = stages(released).start()
    with connect(released) as connection:
        assert connection.execute("SELECT COUNT(*) FROM attempts WHERE job_id >= 100") == [(len(more),)]
        connection.execute("DELETE FROM attempts WHERE job_id >= 100")
        connection.execute("DELETE FROM jobs WHERE id >= 100")
    stage.restart()
    check_the_story(stage)


@on_both
def test_a_standby_does_not_migrate_under_a_live_primary(stages, released):
    before = contents(released)
    with connect(released) as primary:  # all that a standby can see of an earlier release's primary

        def leads():
            return primary.database.try_lead(primary)

        wait_until(leads)
        standby = stages(released).start(primary=False)
        assert leads() and contents(released) == before
    wait_until(lambda: standby.server.primary)
    check_the_story(standby)


@pytest.mark.parametrize("released", ["sqlite"], indirect=True)
@pytest.mark.parametrize("migrated", [False, True])
def test_a_file_of_either_version_moves_to_postgresql(stages, released, url, migrated):
    if migrated:
        stages(released).start().stop()
    with connect(url) as connection:  # a controller was started there too early
        begin_term(connection, "")
    done = run_command("xceadmin", "store", "move", url, env=clean_environment(Path(released).parent))
    assert "Moved 10 jobs" in done.stdout
    assert contents(released)["leadership"][0][1] == (SCHEMA_VERSION if migrated else 1)
    check_the_story(stages(url).start())


def test_every_table_is_known_to_the_move(stage):
    with connect(stage.store) as connection:
        tables = {
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        for table, key in tables_of(SCHEMA_VERSION).items():
            columns = connection.execute(f"SELECT name, pk FROM pragma_table_info('{table}')")
            assert columns[: len(key)] == [(name, place) for place, name in enumerate(key, 1)]
    assert tables == tables_of(SCHEMA_VERSION).keys()
