"""How long after the primary is killed or paused a job starts again, on default settings."""

import signal
import sys
import tempfile
import time

from benchmarks.harness import ROUNDS, report
from tests.cluster import LiveCluster
from tests.postgres import MISSING, Postgres
from tests.waiting import wait_until

NAMES = ["controller", "standby"]


def gap_s(cluster, fault):
    """Return the time from the fault until a job submitted after it says that it runs."""
    cluster.wait_ready()
    cluster.hosts()
    primary = NAMES[cluster.addresses.index(cluster.link.route.address)]
    [standby] = set(NAMES) - {primary}
    wait_until(lambda: "it is a standby" in cluster.log(standby).rpartition("listening on")[2])
    struck_ns = time.time_ns()
    cluster.daemons[primary].send_signal(fault)
    job = cluster.wait(cluster.submit("date", "+%s%N"))
    starts = cluster.log(primary).count("listening on")
    cluster.restart(primary)
    wait_until(lambda: cluster.log(primary).count("listening on") > starts)
    return (int(cluster.output(job.id)) - struck_ns) / 1e9


def measure(cluster, url):
    for number, name in enumerate(NAMES):
        cluster.start_controller("--store", url, name=name, number=number)
    cluster.start_scheduler()
    cluster.start_worker("node1")
    for what, fault, target in (("killed", signal.SIGKILL, "5 s"), ("paused", signal.SIGSTOP, "")):
        worst_s = max(gap_s(cluster, fault) for _ in range(ROUNDS))
        report(f"a job starts after the primary is {what}", f"{worst_s:.2f} s at worst", target)


if __name__ == "__main__":
    if MISSING:
        print(f"skipped: {MISSING}")
        sys.exit()
    with (
        Postgres() as postgres,
        tempfile.TemporaryDirectory() as scratch,
        LiveCluster(scratch, tls=True, controllers=2) as live,
    ):
        measure(live, postgres.create_database())
