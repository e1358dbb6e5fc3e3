"""Settings come back as a diff that `patch` applies to the site's slurm.conf, and as sacctmgr commands."""

import subprocess
from functools import reduce

import pytest

from tests.slurm.test_folders import FILES
from xce.analysis.tuning.advice import advice
from xce.loading import load_any_cluster
from xce.slurm.settings import with_setting

CONF = """ClusterName=demo
# PriorityWeightAge=1
PriorityType=priority/multifactor
priorityweightage = 100  # as agreed
SchedulerParameters=bf_continue,bf_window=720
DefMemPerCPU=1000
NodeName=DEFAULT RealMemory=64000
NodeName=c[1-4] NodeAddr=ib[1-4] CPUs=8 Features=intel,ib Weight=5
NodeName=g[1-2] CPUs=8 Gres=gpu:a100:4
NodeName=h1 CPUs=8 Gres=gpu:2
PartitionName=batch Nodes=c[1-4] Default=YES DefMemPerCPU=500
PartitionName=batch2 Nodes=ALL MaxTime=60  # for all
PartitionName=gpu Nodes=g[1-2],h1
"""


def advised(path, *settings):
    before = load_any_cluster(path)
    after = reduce(with_setting, settings, before)
    return advice(before, after, settings, str(path)), after


def model(cluster):
    names = {host.name for host in cluster.hosts}
    queues = {
        one.name: (names.intersection(one.hosts or names), one.max_time_ns) for one in cluster.config.queues
    }
    hosts = sorted(cluster.hosts, key=lambda host: host.name)
    return hosts, queues, cluster.config.pickers, cluster.config.slurm, cluster.default_mem


@pytest.mark.parametrize(
    "settings",
    [
        ["PriorityWeightAge=5000", "PriorityWeightJobSize=20", "bf_window=60", "bf_interval=10"],
        ["DefMemPerCPU=2000", "partition.batch.MaxTime=1-00:00:00", "partition.batch2.MaxTime=90"],
        ["hosts.g.count=+3", "hosts.c.count=6"],
        ["hosts.c.count=2", "hosts.h.count=0"],
        ["hosts.c[3-4].mem=128G"],
        ["hosts.c.count=3", "hosts.c[2-3].slots=16", "hosts.h.gpus=0"],
    ],
)
def test_the_patched_file_is_the_cluster_that_was_simulated(save, settings):
    path = save(CONF, "slurm.conf")
    diff, after = advised(path, *settings)
    subprocess.run(["patch", "--fuzz=0"], input=f"{diff}\n", text=True, cwd=path.parent, check=True)
    assert model(load_any_cluster(path)) == model(after)
    assert all(
        comment in path.read_text() for comment in ("# PriorityWeightAge=1\n", "# as agreed", "# for all")
    )


def test_nodes_that_go_take_their_addresses_along(save):
    assert "\n+NodeName=c[1-2] NodeAddr=ib[1-2] CPUs=8" in advised(save(CONF), "hosts.c.count=2")[0]


def test_nodes_that_stay_keep_their_own_addresses(save):
    conf = CONF.replace("NodeAddr=ib[1-4]", "NodeAddr=ib9,ib2,ib5,ib1")
    assert "\n+NodeName=c[1-3] NodeAddr=ib9,ib[2,5] CPUs=8" in advised(save(conf), "hosts.c.count=3")[0]


def test_nodes_that_change_keep_all_else_but_a_layout_that_no_longer_adds_up(save):
    conf = save(CONF.replace("CPUs=8 Features", "CPUs=8 Sockets=2 CoresPerSocket=4 TmpDisk=9 Features"))
    diff, _ = advised(conf, "hosts.c2.mem=128G", "hosts.c[3-4].slots=16")
    rest = "TmpDisk=9 Features=intel,ib Weight=5"
    assert [line for line in diff.splitlines() if line.startswith("+NodeName")] == [
        f"+NodeName=c1 NodeAddr=ib1 CPUs=8 Sockets=2 CoresPerSocket=4 {rest}",
        f"+NodeName=c2 NodeAddr=ib2 CPUs=8 Sockets=2 CoresPerSocket=4 {rest} RealMemory=131072",
        f"+NodeName=c[3-4] NodeAddr=ib[3-4] CPUs=16 {rest}",
    ]


def test_new_nodes_have_the_features_as_slurm_spells_them(save):
    diff, _ = advised(save(CONF.replace("intel,ib", "2680-v4,ib")), "hosts.c.count=+1")
    assert "\n+NodeName=c5 CPUs=8 RealMemory=64000 Features=2680-v4,ib Weight=5" in diff


def test_a_collected_folder_gets_the_keys_that_change_and_commands(save, tmp_path):
    for name, text in FILES.items():
        save(text, name)
    settings = ("PriorityWeightFairshare=5", "partition.q.MaxTime=30", "qos.normal.MaxJobsPU=40")
    settings += ("qos.normal.MaxTRESPU=gres/gpu=8", "account.lab.Fairshare=9", "backfill=easy")
    assert advised(tmp_path, *settings)[0].splitlines() == [
        "--- slurm.conf",
        "+++ slurm.conf",
        "-PriorityWeightFairShare=1000",
        "+PriorityWeightFairShare=5",
        "+PartitionName=q ... MaxTime=30",
        "",
        "sacctmgr modify qos where name=normal set MaxJobsPU=40 MaxTRESPU=gres/gpu=8",
        "sacctmgr modify account where name=lab set Fairshare=9",
        "",
        "Slurm has no key for this, which XCE can run:",
        "--- cluster.toml",
        "+++ cluster.toml",
        " [scheduler]",
        '-backfill = "slurm"',
        '+backfill = "easy"',
    ]


def test_a_key_in_an_included_file_is_not_added_a_second_time(save):
    save("PriorityWeightQOS=7\n", "more.conf")
    diff, _ = advised(save(f"{CONF}Include more.conf\n", "slurm.conf"), "PriorityWeightQOS=9")
    assert diff.splitlines()[2:] == ["-PriorityWeightQOS=7", "+PriorityWeightQOS=9"]
