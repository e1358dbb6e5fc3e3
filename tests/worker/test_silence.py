"""Silence is not death. The links of these clusters pause, as a network's do."""

import shutil

import pytest

from tests.cluster import LiveCluster, is_alive
from tests.waiting import wait_until
from xce.cli.controller import controller
from xce.controller.silence import Patience
from xce.text.units import SECOND_NS, parse_duration

HOSTS = ("node1", "node2", "node3")
QUICK_TO_NOTICE = "import xce.controller.workers as w; w.SILENCE_S = 3"


@pytest.fixture
def start(tmp_path):
    with LiveCluster(tmp_path, relayed=True, prelude=QUICK_TO_NOTICE) as cluster:
        yield lambda *options: cluster.start(slots=4, workers=3, controller_args=options)


def on(host):
    return {"resreq": f"select[hname == {host}]"}


def wait_for_the_timeout_to_have_had_its_chance(cluster, seconds):
    """The wait of a held job is the controller's own measure of time."""
    clock = cluster.submit("true", held=True)
    wait_until(lambda: cluster.job(clock).elapsed_ns > seconds * SECOND_NS)


def test_by_default_no_host_is_given_up_with_its_jobs():
    options = controller.make_context("controller", []).params
    assert options["host_timeout"] is None
    assert (
        Patience() == Patience(parse_duration(options["overdue_timeout"]) / SECOND_NS, 0) == Patience(120, 0)
    )


@pytest.mark.parametrize(
    "options", [("--overdue-timeout=1s",), ("--overdue-timeout=1s", "--host-timeout=2s")]
)
def test_nothing_is_lost_or_run_twice_when_the_heads_network_pauses(start, tmp_path, options):
    cluster = start(*options)
    other, _ = cluster.start_waiting(rerunnable=len(options) == 1, **on("node2"))
    parent, parent_pid = cluster.start_waiting("first", limit_ns=4 * SECOND_NS, **on("node1"))
    child = cluster.submit("true", after=(parent,))
    cluster.cut_off(*HOSTS)
    (tmp_path / "first").touch()
    for host in HOSTS:
        cluster.wait_host(host, "unreachable")
    wait_for_the_timeout_to_have_had_its_chance(cluster, 4)
    assert not is_alive(parent_pid)
    assert "node1 is unreachable" in cluster.says("xce", "why", parent)

    cluster.reconnect(*HOSTS)
    (tmp_path / "go").touch()
    cluster.wait(parent, child, other)
    assert {(cluster.job(job).state, cluster.job(job).attempt) for job in (parent, child, other)} == {
        ("done", 1)
    }


def test_a_silent_hosts_jobs_are_lost_only_when_that_is_known(start, tmp_path):
    cluster = start("--overdue-timeout=1s")
    endless, endless_pid = cluster.start_waiting(**on("node1"))
    rebooted, _ = cluster.start_waiting(**on("node2"))
    overdue, _ = cluster.start_waiting("first", limit_ns=3 * SECOND_NS, **on("node1"))
    cluster.cut_off("node1")
    (tmp_path / "first").touch()
    assert "time limit passed" in cluster.wait(overdue).reason
    assert (cluster.job(endless).state, cluster.hosts()["node1"].state) == ("running", "unreachable")
    assert cluster.wait(cluster.submit("true", slots=2)).hosts != "node1"

    cluster.crash_host("node2")
    shutil.rmtree(cluster.directory.file("worker-node2"))
    cluster.restart("node2")
    assert (cluster.wait(rebooted).state, cluster.job(rebooted).reason) == (
        "lost",
        "the host node2 came back without it",
    )

    assert "node1 lost, with 1 job" in cluster.run("xceadmin", "host", "lost", "node1").stdout
    assert cluster.job(endless).state == "lost"
    cluster.reconnect("node1")
    cluster.wait_host("node1", "open")
    assert not is_alive(endless_pid)
    assert [cluster.job(job).state for job in (overdue, endless)] == ["done", "lost"]


def test_under_a_host_timeout_a_rerunnable_job_is_stopped_before_it_starts_elsewhere(start, tmp_path):
    cluster = start("--host-timeout=5s")
    alone = "flock --nonblock lock sh -c 'echo $XCE_HOST; until [ -e go ]; do sleep 0.02; done'"
    job = cluster.submit("sh", "-c", f"trap '' TERM; exec {alone}", rerunnable=True)
    host = wait_until(lambda: cluster.output(job)).strip()
    plain, plain_pid = cluster.start_waiting(**on(host))
    cluster.cut_off(host)
    assert cluster.wait(plain).state == "lost"
    wait_until(lambda: cluster.output(job).count("node") == 2)
    assert is_alive(plain_pid)

    (tmp_path / "go").touch()
    assert (cluster.wait(job).state, cluster.job(job).attempt) == ("done", 2)
    wait_until(lambda: not is_alive(plain_pid))
    cluster.reconnect(host)
    cluster.wait_state(plain, "done")
