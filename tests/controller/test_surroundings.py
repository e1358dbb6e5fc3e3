"""Real controllers on the file systems and the PostgreSQL settings that sites have."""

import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster import LiveCluster, clean_environment, run_command
from tests.confinement import with_read_only
from tests.manual import ROOT
from tests.waiting import wait_until
from xce.controller.store.attempts import Attempt
from xce.controller.store.database import open_url
from xce.errors import XceError
from xce.local.supervisor import program
from xce.wire.requests import Control, GetStatus, ListQueues, Wait


def test_a_controller_that_can_write_only_its_directory_cancels_a_large_array(tmp_path):
    assert "ProtectSystem=strict" in (ROOT / "systemd" / "xce-controller.service").read_text()
    with LiveCluster(tmp_path) as cluster, open(cluster.directory.log("controller"), "w") as log:
        # Every place where SQLite looks for room for a temporary file.
        folders = [each for each in ("/var/tmp", "/usr/tmp", "/tmp") if os.path.isdir(each)]
        env = {name: value for name, value in cluster.env.items() if not name.endswith("TMPDIR")}
        command = ["env", "--chdir=/tmp", *program("xce", "controller")]
        command = with_read_only(folders, command, but=[cluster.directory.path])
        cluster.daemons["controller"] = subprocess.Popen(command, env=env, stderr=log)
        wait_until(lambda: "primary in epoch 1" in cluster.log("controller"))
        array = cluster.submit("true", indices=tuple(range(5_000)))
        impatient = cluster.connect(patience_s=0)
        assert impatient.request(Control("cancel", (array,))).count == 5_000
        assert impatient.request(Wait((array,))).counts == {"cancelled": 5_000}


@pytest.mark.parametrize(("encoding", "stored"), [("SQL_ASCII", "é物"), ("LATIN1", r"é\u7269")])
def test_a_database_in_another_encoding_forgets_nothing(postgres, tmp_path, encoding, stored):
    url = postgres.create_database(f"ENCODING '{encoding}' TEMPLATE template0")
    with LiveCluster(tmp_path, tls=True) as cluster:
        cluster.start_controller("--store", url)
        cluster.start_scheduler()
        cluster.start_worker("node1", "--slots=1")
        cluster.wait_ready()
        cluster.push_config("[queues.normal]\n[queues.urgent]\n")
        job = cluster.wait(cluster.submit("true", project="é物"))
        bob = cluster.connect("bob")
        cluster.run("xceadmin", "cert", "revoke", "bob")
        cluster.restart("controller")
        with pytest.raises(XceError, match="revoked"):
            bob.request(GetStatus())
        assert [queue.name for queue in cluster.request(ListQueues()).config.queues] == ["normal", "urgent"]
        assert (cluster.job(job.id), job.project) == (job, "é物")
        assert cluster.request(Wait((job.id,))).counts == {"done": 1}
    with closing(open_url(url).connect()) as connection:
        [row] = map(Attempt._make, connection.execute("SELECT * FROM attempts"))
        connection.insert("attempts", [row._replace(job_id=-each, project="é物") for each in range(9)])
        assert connection.execute("SELECT project FROM attempts") == [(stored,)] * 10


def test_a_databases_timeouts_do_not_depose_a_quiet_primary(postgres, tmp_path):
    url = postgres.create_database()
    name = url.rpartition("/")[2]
    for setting in ("idle_session", "idle_in_transaction_session", "statement", "lock"):
        postgres.execute(f"ALTER DATABASE {name} SET {setting}_timeout = '300ms'")

    def sessions(condition):
        ours = f"datname = '{name}' AND application_name = 'xce-controller'"
        rows = (
            f"SELECT 1 FROM pg_stat_activity WHERE {ours} AND now() - state_change > '0.6s' AND {condition}"
        )
        return len(postgres.execute(rows))

    with LiveCluster(tmp_path) as cluster:
        cluster.start_controller("--store", url)
        wait_until(lambda: "primary in epoch 1" in cluster.log("controller"))
        job = cluster.submit("true")
        wait_until(lambda: sessions("state = 'idle'") >= 3)  # all but the one that holds the lease
        with closing(open_url(url).connect()) as maintenance, maintenance.transaction():
            maintenance.execute("LOCK TABLE jobs")
            cancel = subprocess.Popen(program("xce", "cancel", str(job)), env=cluster.env)
            wait_until(lambda: sessions("wait_event_type = 'Lock'"))
        assert cancel.wait(30) == 0
        assert (cluster.job(job).state, cluster.link.route.welcome.epoch) == ("cancelled", 1)


@pytest.fixture
def on_nfs(tmp_path):
    """Returns the environment of commands that see `home` as NFS, and `home/disk` as a local disk in it."""
    mounts = [
        {"mountpoint": str(tmp_path / folder), "fstype": kind}
        for folder, kind in (("home", "autofs"), ("home", "nfs4"), ("home/disk", "ext4"))
    ]
    (tmp_path / "sitecustomize.py").write_text(
        "import psutil, types\n"
        f"table = psutil.disk_partitions(True) + [types.SimpleNamespace(**each) for each in {mounts!r}]\n"
        "psutil.disk_partitions = lambda all: table\n"
    )
    (tmp_path / "home").mkdir()
    (tmp_path / "link").symlink_to("home")
    return lambda folder: clean_environment(tmp_path / folder) | {"PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize("folder", ["home/xce", "link/xce"])
def test_no_machine_starts_a_cluster_on_nfs(on_nfs, folder):
    env = on_nfs(folder)
    try:
        done = run_command("xce", "up", env=env, check=False)
    finally:
        run_command("xce", "down", "--force", env=env)
    assert done.returncode == 1
    assert "network file system (nfs4)" in done.stderr and "set XCE_DIR to a folder on a local" in done.stderr
    assert not Path(env["XCE_DIR"], "cluster.db").exists()


@pytest.mark.parametrize("folder", ["home/disk/xce", "home2/xce"])
def test_a_local_disk_next_to_nfs_serves(on_nfs, folder):
    with subprocess.Popen(
        program("xce", "controller"), env=on_nfs(folder), stderr=subprocess.PIPE
    ) as controller:
        first_line = controller.stderr.readline()
        controller.kill()
    assert b"primary in epoch 1" in first_line


def test_a_database_that_was_copied_in_is_closed_to_other_users(stages):
    stage = stages()
    Path(stage.store).touch()
    Path(stage.store).chmod(0o644)
    stage.start().submit()
    files = Path(stage.directory.path).glob("cluster.db*")
    assert {file.name for file in files if not file.stat().st_mode & 0o007} >= {
        "cluster.db",
        "cluster.db-wal",
    }
