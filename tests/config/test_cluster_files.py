import re

import pytest
from msgspec.structs import replace

from xce.config.cluster import Cluster, dump_cluster, load_cluster, parse_cluster
from xce.config.hostnames import expand_hosts
from xce.config.settings import with_setting
from xce.core.model.config import Backfill, Config, QueueConfig
from xce.core.model.specs import HostSpec
from xce.errors import InputError
from xce.text.units import HOUR_NS

TEXT = """
[scheduler]
backfill = "Easy"
fairshare_half_life = "36h"
timezone = "Europe/Berlin"
[resources]
matlab = 4
[projects.physics]
priority = 2
[queues.normal]
default_time = "1h0m1.5s"
[queues.gpu]
priority = 50
hosts = "gpu[1-2]"
max_time = "4h"
run_windows = ["Mon-Fri 19:00-07:00"]
preempts = ["normal"]
[hosts."node[08-10]"]
slots = 32
mem = "191001M"
resources = { scratch = 900 }
attributes = { arch = "x86_64", ib = true }
[hosts."gpu[1-2]"]
slots = 16
gpus = 4
[simulation]
default_mem = { normal = "2G/slot" }
"""
CLUSTER = parse_cluster(TEXT, "site.toml")


def names(cluster):
    return [host.name for host in cluster.hosts]


def test_a_file_becomes_the_cores_values():
    config = CLUSTER.config
    assert (config.backfill, config.fairshare_half_life_ns) == (Backfill.EASY, 36 * HOUR_NS)
    assert (config.resources, config.projects) == ({"matlab": 4}, {"physics": 2})
    assert config.queues[1] == QueueConfig(
        "gpu",
        50,
        hosts=("gpu1", "gpu2"),
        max_time_ns=4 * HOUR_NS,
        run_windows=("Mon-Fri 19:00-07:00",),
        preempts=("normal",),
    )
    assert names(CLUSTER) == ["node08", "node09", "node10", "gpu1", "gpu2"]
    assert CLUSTER.hosts[0] == HostSpec(
        "node08", 32, {"mem": 191001, "scratch": 900}, {"arch": "x86_64", "ib": True}
    )


def test_an_empty_file_is_the_default_policy():
    assert parse_cluster("", "site.toml") == Cluster(Config())


def test_what_is_written_reads_back_exactly(tmp_path):
    (tmp_path / "site.toml").write_text(dump_cluster(CLUSTER), encoding="utf-8-sig", newline="\r\n")
    assert load_cluster(tmp_path / "site.toml") == CLUSTER


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[shceduler]", "shceduler: unknown key; did you mean 'scheduler'?"),
        ("[queues.a]\nmaxtime = 1", "queues.a.maxtime: unknown key; did you mean 'max_time'?"),
        ("[scheduler]\nbackfill = 'eazy'", "did you mean 'easy'?"),
        ("[scheduler]\nbackfill_depth = 0", "between 1 and"),
        ("[scheduler]\ntimezone = 'Europe/Berln'", "did you mean 'Europe/Berlin'?"),
        ("[scheduler]\ntimezone = '../x'", "not a time zone"),
        ("[queues.a]\npriority = true", "expected a whole number"),
        ("[queues.a]\nmax_time = 04:00:00", "a duration in quotes"),
        ("[queues.a]\nmax_time = '1h'\ndefault_time = '2h'", "must not be over max_time"),
        ("[queues.a]\npreempts = ['b']", "there is no queue 'b'"),
        ("[queues.a]\npreempts = ['b']\n[queues.b]\npreempts = ['a']", "in a circle"),
        ("[queues.a]\nrun_windows = ['Mon-Fry']", "'fry' is not a day"),
        ("[queues.a]\nhosts = 'gpu9'\n[hosts.gpu1]\nslots = 1", "none of these hosts"),
        ("[[queues]]", "expected a table"),
        ("[resources]\nmem = 1", "built in"),
        ("[resources]\nx = 1\n[hosts.a]\nslots = 1\nresources.x = 1", "has its own x"),
        ("[hosts.a]\nmem = '1G'", "hosts.a.slots: missing"),
        ("[hosts.'n[1-3]']\nslots = 1\n[hosts.n2]\nslots = 2", "n2 is also in an earlier table"),
        ("[hosts.'n[3-1]']\nslots = 1", "runs backwards"),
        ("[hosts.'n[1-999][1-999]']\nslots = 1", "limit of 100,000 hosts"),
        ("[projects.'a b']\npriority = 0", 'projects."a b".priority: expected a whole number between 1 and'),
        ("[hosts.a]\nslots = 1\nattributes.x = 1.5", "hosts.a.attributes.x: expected true, false"),
        ("[hosts.a]\nslots = 1\nmem = true", 'hosts.a.mem: expected a size, as "64G", not True'),
        ("[queues.a]\nhosts = [1]", "queues.a.hosts: expected a list of texts"),
        ("[resources]\n2x = 1", "resources.2x: use only letters"),
        ("[simulation]\ndefault_mem.normal = 'lots'", "simulation.default_mem.normal: 'lots' is not a size"),
        pytest.param("[queues.a]\nmax_time = 0x" + "f" * 9000, "not one so large", id="huge number"),
        ("[scheduler\n", "not valid TOML"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="deep list"),
        pytest.param("a." * 500_000 + "a = 1", "nested too deeply", id="deep key"),
        pytest.param("#" * (5 << 20), "limit of 4 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named(text, complaint):
    with pytest.raises(InputError, match=f"^site.toml: .*{re.escape(complaint)}"):
        parse_cluster(text, "site.toml")


def test_hosts_may_be_separated_by_commas_or_spaces():
    assert expand_hosts("a[1, 3-4], b c") == ["a1", "a3", "a4", "b", "c"]


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        ("backfill=none", '"Easy"', '"none"'),
        ("scheduler.timezone=UTC", "Europe/Berlin", "UTC"),
        ("resources.matlab=9", "matlab = 4", "matlab = 9"),
        ("projects.physics.priority=7", "priority = 2", "priority = 7"),
        ("queues.gpu.max_time=05:00:00", '"4h"', '"5h"'),
        ("queues.gpu.preempts=[]", 'preempts = ["normal"]', ""),
        ("queues.gpu.run_windows=Sat,Sun", "Mon-Fri 19:00-07:00", "Sat,Sun"),
        ("queues.more={}", '[hosts."node', '[queues.more]\n[hosts."node'),
        ("hosts.gpu.gpus=8", "gpus = 4", "gpus = 8"),
        ('hosts."node[08-10]".mem=1T', "191001M", "1T"),
        ("hosts.n*.attributes.ib=false", "ib = true", "ib = false"),
        ("hosts.gpu.count=+8", "gpu[1-2]", "gpu[1-10]"),
        ("hosts.node.count=2", "node[08-10]", "node[08-09]"),
        ("hosts.big[1-2]={slots=9}", "[simulation]", '[hosts."big[1-2]"]\nslots = 9\n[simulation]'),
        ("simulation.default_mem.normal=1G", "2G/slot", "1G"),
    ],
)
def test_a_setting_is_the_same_as_editing_the_file(setting, old, new):
    assert with_setting(CLUSTER, setting) == parse_cluster(TEXT.replace(old, new), "edited")


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("backfill", "KEY=VALUE"),
        ("bakfill=easy", "did you mean 'backfill'?"),
        ("queues.gpus.priority=1", "did you mean 'gpu'?"),
        ("queues.gpu.priority.x=1", "not a table"),
        ("hosts.count=3", "not all alike"),
        ("hosts.fat.count=3", "no host matches"),
        ("hosts.gpu.count=-3", "there are 2 such hosts"),
        ("hosts.gpu.count=999999", "1 to 100,000"),
        ("hosts.gpu.slot=1", "did you mean 'slots'?"),
    ],
)
def test_a_bad_setting_is_named(setting, complaint):
    with pytest.raises(InputError, match=f"^--set .*{re.escape(complaint)}"):
        with_setting(CLUSTER, setting)


def test_hosts_that_a_setting_describes_replace_only_a_pool_that_stands_in():
    pool = parse_cluster("[hosts.pool]\nslots = 4", "pool.toml")
    assert names(with_setting(pool, "hosts.a={slots=1}")) == ["pool", "a"]
    changed = with_setting(replace(pool, notes=("guessed", "other"), stand_in="guessed"), "hosts.a={slots=1}")
    assert (names(with_setting(changed, "hosts.b={slots=1}")), changed.notes) == (["a", "b"], ("other",))


def test_a_setting_may_leave_a_queue_without_hosts_but_not_misname_them():
    emptied = with_setting(with_setting(CLUSTER, "hosts.gpu.count=0"), "backfill=none")
    assert names(emptied) == ["node08", "node09", "node10"]
    with pytest.raises(InputError, match="none of these hosts"):
        with_setting(CLUSTER, "queues.gpu.hosts=gpu9")
