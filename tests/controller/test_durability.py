"""Nothing is acknowledged or started before its commit, and a store that fails loses nothing."""

import os
import select
import shutil
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tests.cluster import LiveCluster
from tests.controller.stage import LAUNCH, open_database
from tests.waiting import wait_until
from xce.controller import journal
from xce.controller.store.connection import Fenced, StoreFull
from xce.controller.store.database import move_state, open_url
from xce.controller.store.schema import begin_term, current_term
from xce.controller.store.sqlite import Sqlite
from xce.controller.store.state import Batch, commit, load
from xce.core.model.events import JobsPush, JobStateChange
from xce.core.model.specs import JobState
from xce.errors import InputError, XceError
from xce.wire.messages import Heartbeat
from xce.wire.requests import GetStatus, ListQueues, Submit, Submitted
from xce.wire.working import Acknowledge, Ended, Result, Start

FORMAT_1 = Path(__file__).with_name("format-1.db")


@pytest.fixture
def gate(monkeypatch):
    """Commits wait while this is clear. They run in a thread, as PostgreSQL's do."""
    monkeypatch.setattr(Sqlite, "is_local", False)
    opened = threading.Event()
    opened.set()
    monkeypatch.setattr(journal, "commit", lambda *args: opened.wait(30) and commit(*args))
    yield opened
    opened.set()


def heard_nothing(peer):
    while select.select([peer.socket], [], [], 0)[0]:
        peer.decoder.buffer += peer.socket.recv(1 << 16)
    return all(isinstance(message, Heartbeat) for message in iter(peer.decoder.next_message, None))


def test_nobody_hears_of_a_change_before_its_commit_and_changes_share_one(gate, stage):
    worker, scheduler = stage.worker(), stage.scheduler()
    running = stage.run(scheduler, worker)
    clients = [stage.puppet() for _ in range(20)]
    commits = stage.cluster.journal.commits
    gate.clear()
    for client in clients:
        client.send(Submit(os.urandom(16), LAUNCH))
    worker.send(Ended((Result(running, 1, JobState.DONE, 0),)))
    wait_until(lambda: list(stage.cluster.jobs.by_id) == list(range(2, 22)))
    scheduler.dispatch(2)
    wait_until(lambda: stage.cluster.jobs.by_id[2].run)
    stage.puppet()  # a round trip, after which anything already sent has arrived
    assert all(map(heard_nothing, [worker, *clients]))
    gate.set()
    assert {client.expect(Submitted).id for client in clients} == set(range(2, 22))
    worker.expect(Acknowledge)
    worker.expect(Start)
    assert stage.cluster.journal.commits - commits <= 2


def test_a_submission_its_dispatch_and_an_earlier_result_take_one_commit(stage, monkeypatch):
    monkeypatch.setattr(journal, "LINGER_S", 60)
    monkeypatch.setattr(journal, "BURST_GAP_S", 0)
    worker, scheduler, client = stage.worker(), stage.scheduler(), stage.puppet()
    earlier = stage.run(scheduler, worker)
    stage.ready(scheduler)
    monkeypatch.setattr("xce.controller.submitting.DISPATCH_WAIT_S", 60)
    commits = stage.cluster.journal.commits
    worker.send(Ended((Result(earlier, 1, JobState.DONE, 0),)))
    scheduler.until(JobStateChange)
    client.send(Submit(os.urandom(16), LAUNCH))
    scheduler.dispatch(scheduler.until(JobsPush).jobs[0].id)
    worker.expect(Acknowledge)
    worker.expect(Start)
    assert stage.cluster.journal.commits - commits == 1


def test_in_a_burst_no_submission_waits_for_its_dispatch_which_shares_the_commit_of_the_next(
    stage, monkeypatch
):
    monkeypatch.setattr(journal, "LINGER_S", 60)
    monkeypatch.setattr(journal, "BURST_GAP_S", 60)
    worker, scheduler = stage.worker(), stage.scheduler()
    stage.ready(scheduler)
    job_id = stage.submit()
    monkeypatch.setattr("xce.controller.submitting.DISPATCH_WAIT_S", 60)
    commits = stage.cluster.journal.commits
    scheduler.dispatch(scheduler.until(JobsPush).jobs[0].id)
    wait_until(lambda: stage.cluster.jobs.by_id[job_id].run)
    stage.submit()
    assert worker.expect(Start).tasks[0].job_id == job_id
    assert stage.cluster.journal.commits - commits == 1


def test_an_earlier_term_cannot_write(store):
    database = open_database(store)
    with closing(database.connect()) as connection:
        old, new = begin_term(connection, "a:1"), begin_term(connection, "b:1")
        with pytest.raises(Fenced):
            commit(connection, old, Batch(settings=[("old", b"")]))
        commit(connection, new, Batch(settings=[("new", b"")]))
        assert list(load(connection).settings) == ["new"]
        assert current_term(connection) == new


def test_a_primary_that_was_succeeded_unawares_starts_and_acknowledges_nothing(stored):
    worker, scheduler, client = stored.worker(), stored.scheduler(), stored.puppet()
    job_id = stored.submit()
    scheduler.until(JobsPush)
    with closing(open_database(stored.store).connect()) as connection:
        begin_term(connection, "elsewhere:1")
    client.send(Submit(os.urandom(16), LAUNCH))
    scheduler.dispatch(job_id)
    assert (worker.receive(), client.receive()) == (None, None)
    assert [(job.id, job.attempt) for job in stored.jobs()] == [(job_id, 0)]


def test_an_environment_is_kept_only_until_its_jobs_end(stored):
    stored.control("cancel", stored.submit(indices=(1, 2)))
    waiting = stored.submit()
    with closing(open_database(stored.store).connect()) as connection:
        assert connection.execute("SELECT id FROM launches") == [(waiting,)]


def test_a_full_disk_refuses_submissions_clearly_and_loses_nothing(tmp_path):
    with LiveCluster(tmp_path) as cluster:
        cluster.start_controller()
        wait_until(lambda: "primary in epoch" in cluster.log("controller"))
        controller = psutil.Process(cluster.daemons["controller"].pid)
        controller.rlimit(psutil.RLIMIT_FSIZE, (400_000, psutil.RLIM_INFINITY))
        acknowledged = []
        with pytest.raises(XceError, match="free some space"):
            while True:
                acknowledged.append(cluster.submit("true", env={"BULK": "x" * 20_000}))
        controller.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        wait_until(lambda: cluster.log("controller").count("primary in epoch") > 1)
        assert cluster.request(GetStatus()).pending == len(acknowledged) > 0
        assert cluster.submit("true") == acknowledged[-1] + 1


def test_while_no_term_can_begin_for_lack_of_space_what_is_committed_can_be_read(stored, monkeypatch):
    def full(*_):
        raise StoreFull("free some space")

    repeated = Submit(b"12345678", LAUNCH)
    job = stored.request(repeated).id
    with monkeypatch.context() as patch:
        patch.setattr("xce.controller.journal.commit", full)
        patch.setattr("xce.controller.leadership.begin_term", full)
        for _ in range(2):  # the one that finds out, and one that comes later
            with pytest.raises(XceError, match="free some space"):
                stored.submit()
            assert [(each.id, each.reason) for each in stored.jobs()] == [(job, "the store's disk is full")]
        with pytest.raises(XceError, match="free some space"):
            stored.control("cancel", job)
        assert stored.request(repeated).id == job
        assert "free some space" in stored.puppet("worker").greeting.cause
    wait_until(lambda: (primary := stored.server.primary) and not primary.cluster.unwritable)
    assert stored.submit() == job + 1
    assert stored.job(job).state == "pending"


def test_a_store_of_a_later_version_is_refused_and_left_alone(store):
    with closing(open_database(store).connect()) as connection:
        begin_term(connection, "")
        connection.execute("UPDATE leadership SET version = 99")
        with pytest.raises(InputError, match="schema version 99"):
            begin_term(connection, "")
        assert connection.execute("SELECT epoch FROM leadership") == [(1,)]


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "cluster.db"
    path.write_text("precious notes\n" * 100)
    with pytest.raises(InputError, match="not a database"):
        open_database(str(path)).connect()
    assert path.read_text() == "precious notes\n" * 100


def check_the_cluster_of_format_1(stage):
    jobs = stage.jobs(states=tuple(JobState))
    assert [(job.id, job.state) for job in jobs] == [
        (1, "failed"),
        (2, "running"),
        (4, "cancelled"),
        (5, "pending"),
    ]
    assert (jobs[0].exit_code, jobs[0].user, jobs[3].array_id, jobs[3].held) == (3, "ada", 3, True)
    assert [queue.name for queue in stage.request(ListQueues()).config.queues] == ["normal", "urgent"]
    assert stage.host().used == {"slots": 1, "mem": 64, "gpus": 1}
    assert stage.scheduler().pickers[0].data == b"usage"
    assert stage.cluster.revocations.serials == {"abc"}
    assert stage.worker(mem=128, gpus=2).expect(Start).launch == replace(LAUNCH, script=b"echo")
    assert stage.submit() == 6


def test_a_database_of_format_1_opens(stages):
    stage = stages()
    shutil.copy(FORMAT_1, stage.store)
    check_the_cluster_of_format_1(stage.start())


def test_a_cluster_moves_to_postgresql_and_cannot_then_run_in_both(stages, postgres, url):
    old = stages()
    shutil.copy(FORMAT_1, old.store)
    source, target = open_database(old.store), open_database(url)
    old.start()
    with pytest.raises(XceError, match="stop it first"):
        move_state(source, target)
    old.stop()
    assert move_state(source, target) == 4
    with pytest.raises(XceError, match=r"already holds|stop it first"):
        move_state(source, target)
    with pytest.raises(XceError, match="already moved"):
        move_state(source, open_database(postgres.create_database()))
    with closing(source.connect()) as connection, pytest.raises(InputError, match=f"--store {url}"):
        begin_term(connection, "")
    check_the_cluster_of_format_1(stages(url).start())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://xce:hunter2@127.0.0.1/xce",
        "postgresql://xce:hun/ter2@hunter2@127.0.0.1/xce",
        "POSTGRES://127.0.0.1/xce?password=hunter2",
        "postgresql://127.0.0.1/xce?pass%77ord=hunter2",
        "postgresql://[127.0.0.1/xce?password=hunter2",
        "postgresql+psycopg://xce:hunter2@127.0.0.1/xce",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_an_address_with_a_password_is_refused_without_showing_it(url):
    pytest.importorskip("psycopg")
    with pytest.raises(InputError) as refusal:
        open_url(url)
    assert "ter2" not in str(refusal.value)
