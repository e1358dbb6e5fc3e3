"""A collected folder as a cluster and a history, and Slurm's keys for changing it."""

import json
import re
import shutil

import pytest

from tests.slurm.test_as_it_was import HOUR, T0, hours, notes, row, table
from xce.analysis import simulate
from xce.config.cluster import dump_cluster, parse_cluster
from xce.errors import InputError
from xce.loading import load_any_cluster, load_workload
from xce.slurm.folder import COSTS
from xce.slurm.settings import with_setting
from xce.text.units import HOUR_NS
from xce.workloads.fit import fit_workload

FILES = {
    "config.txt": """Configuration data as of now
AccountingStorageEnforce = associations,limits,qos
ClusterName             = c
JobSubmitPlugins        = (null)
OverTimeLimit           = 0 min
PreemptMode             = REQUEUE
PreemptType             = preempt/qos
PriorityDecayHalfLife   = 1-00:00:00
PriorityType            = priority/multifactor
PriorityWeightFairShare = 1000
SchedulerParameters     = bf_max_job_test=50
""",
    "nodes.txt": "NodeName=n1 CPUTot=8 Weight=5\n\nNodeName=n2 CPUTot=8 Weight=1\n",
    "partitions.txt": "PartitionName=p\n  Nodes=n[1-2] TotalCPUs=16 LLN=NO\n"
    "PartitionName=q\n  Nodes=n1 QoS=small LLN=YES\n",
    "assoc.txt": """Account|ParentName|User|Share|GrpTRES|MaxJobs
root|||1||
science|root||40|cpu=16|
lab|science||3||
lab||ann|2||
lab||bob|1||1
""",
    "qos.txt": """Name|Priority|Preempt|PreemptMode|UsageFactor|MaxTRESPU|MaxJobsPU|MaxWall|MaxSubmitPU
normal|30|low|cluster|1.000000|cpu=16,mem=1G,billing=9|20||
low|0||cluster|0.500000||||
small|0||cluster|1.000000||2|01:00:00|
""",
    "events.txt": "Cluster|NodeName|TimeStart|TimeEnd|State|Reason\n",
    "reservations.txt": "Cluster|Name|TRES|TimeStart|TimeEnd\n",
}
JOB = {"Account": "lab", "QOS": "normal"}


@pytest.fixture
def site(tmp_path):
    def site(*rows, without=(), **more):
        files = FILES | {"sacct.txt": table(*(JOB | each for each in rows or [row(1, 0, 0, 1, "cpu=8")]))}
        for name, text in more.items():
            files[f"{name}.txt"] = files.get(f"{name}.txt", "") + text
        for name in files.keys() - set(without):
            (tmp_path / name).write_text(files[name])
        return load_workload(tmp_path)

    return site


def multifactor(cluster):
    return json.loads(cluster.config.pickers["builtin_multifactor"])


def test_the_policy_is_the_sites(site):
    cluster = site().own_cluster()
    config = cluster.config
    assert (config.job_pick_plugin, multifactor(cluster)["fairshare"]) == ("builtin_multifactor", 1000)
    assert config.projects == {"root": 1, "science": 40, "lab": 3, "lab/bob": 1}
    assert [(each.parent, each.max, each.user_priority) for each in config.project_rules] == [
        ("", {}, {}),
        ("", {"slots": 16}, {}),
        ("science", {}, {"ann": 2}),
        ("lab", {"jobs": 1}, {"bob": 1}),
    ]
    normal, low, _ = config.qos
    assert (normal.preempts, normal.max_per_user, low.usage_factor) == (
        ("low",),
        {"slots": 16, "mem": 1024, "jobs": 20},
        500,
    )
    assert (config.queues[1].max_per_user, config.queues[1].max_time_ns) == ({"jobs": 2}, HOUR_NS)
    assert [host.weight for host in cluster.hosts] == [5, 1]
    saved = parse_cluster(dump_cluster(cluster), "site.toml")
    assert (saved.config, saved.hosts) == (config, cluster.hosts)


def test_what_is_not_modelled_is_listed_with_the_jobs_that_it_touches(site):
    rows = row(1, 0, 0, 1, "cpu=1", Partition="q", Timelimit="30"), row(2, 0, 0, 1, "cpu=1")
    assumed = simulate(site(*rows), settings=["OverTimeLimit=5"]).schedule.assumptions
    assert {note: count for note, count in assumed.items() if note.startswith("not modelled")} == {
        "not modelled: OverTimeLimit=5": 2,
        "not modelled: LLN=YES of partition q": 1,
        "not modelled: MaxTRESPU for billing of QOS normal": 2,
    }


@pytest.mark.parametrize("name", COSTS)
def test_any_file_but_the_history_may_be_missing(site, name):
    result = simulate(site(without=[name]))
    assert hours(result)["1"][1] == 1
    assert re.findall(r"here is no (\w+\.txt)", notes(result)) == [name]


def test_a_folder_with_no_history_says_so(site):
    with pytest.raises(InputError, match=r"has no sacct\.txt"):
        site(without=["sacct.txt"])


def test_a_folder_of_other_files_says_what_it_lacks(save):
    with pytest.raises(InputError, match=r"no sacct\.txt from `xce slurm collect`, and no \.replay file"):
        load_workload(save("", "january.txt").parent)


@pytest.mark.parametrize(("name", "complaint"), [("qos.txt", "no cluster"), ("config.txt", "no node")])
def test_a_file_that_is_no_cluster_says_what_is(load_cluster, name, complaint):
    with pytest.raises(InputError, match=f"{complaint}.*give .*slurm.conf"):
        load_cluster(FILES[name])


def test_a_users_own_limit_binds_that_user_alone(site):
    rows = [row(n, 0, 0, 1, "cpu=1", User=user) for n, user in enumerate(["ann", "ann", "bob", "bob"], 1)]
    assert [round(wait) for wait, _ in hours(simulate(site(*rows))).values()] == [0, 0, 0, 1]


def test_a_qos_overrides_a_users_limit(site, tmp_path):
    site()
    (tmp_path / "assoc.txt").write_text("Account|User|MaxJobs|QOS\nlab|ann|1|normal\nlab|bob|1|low,normal\n")
    cluster = load_any_cluster(tmp_path)
    assert [(each.name, each.max) for each in cluster.config.project_rules] == [
        ("lab", {}),
        ("lab/bob", {"jobs": 1}),
    ]
    assert "that some QOS override MaxJobs of lab/bob" in cluster.unmodelled


@pytest.mark.parametrize("setting", ["MaxTRESPU=cpu=4", "MaxWall=10"])
def test_a_job_runs_again_under_limits_that_have_tightened_since(site, setting):
    key, _, value = setting.partition("=")
    cells = dict.fromkeys(["MaxTRESPU", "MaxJobsPU", "MaxWall", "MaxSubmitPU"], "") | {key: value}
    workload = site(
        row(1, 0, 0, 1, "cpu=8", QOS="tight"), qos=f"tight|0||cluster|1|{'|'.join(cells.values())}\n"
    )
    assert hours(simulate(workload)) == {"1": (0, 1)}


def test_a_job_runs_again_in_an_account_whose_limit_has_tightened_since(site):
    workload = site(row(1, 0, 0, 1, "cpu=8", Account="tiny"), assoc="tiny|root||1|cpu=2|\n")
    assert hours(simulate(workload)) == {"1": (0, 1)}


def test_each_job_is_judged_by_its_own_account_and_memory(site):
    asked = [("roomy", "2G"), ("tiny", "1G"), ("twin", "2G"), ("tiny", "512M"), ("twin", "4G")]
    rows = [
        row(n, n, n, n + 1, f"cpu=1,mem={mem}", "n3", Account=account, Partition="big", QOS="low")
        for n, (account, mem) in enumerate(asked, 1)
    ]
    accounts = "roomy|root||1|mem=8G|\ntiny|root||1|mem=1G|\ntwin|root||1|mem=1G|\n"
    node, partition = "NodeName=n3 CPUTot=1 RealMemory=9000\n", "PartitionName=big Nodes=n3\n"
    workload = site(*rows, assoc=accounts, nodes=node, partitions=partition)
    assumed = simulate(workload).schedule.assumptions
    assert [count for note, count in assumed.items() if "does without its memory" in note] == [2]


def test_a_node_that_is_gone_serves_until_its_last_job(site):
    runs = [(0, 0, "n1"), (0, 0, "n2"), (0, 0, "old1"), (2, 2, "n1"), (2, 2, "n2"), (2, 3, "n1")]
    rows = [
        row(n, submit, start, start + 1, "cpu=8", node) for n, (submit, start, node) in enumerate(runs, 1)
    ]
    result = simulate(site(*rows, without=["assoc.txt", "qos.txt"]))
    assert [wait for wait, _ in hours(result).values()] == [0, 0, 0, 0, 0, 1]


def test_outages_and_maintenance_happen_when_they_did(site):
    def at(hour):
        return T0 + hour * HOUR

    events = f"c|n1|{at(0)}|{at(1)}|DOWN|a|b\nc|n1|{at(1)}|{at(2)}|DOWN$|\nc|n2|{at(2)}|{at(3)}|DRAIN|\n"
    rows = [row(n, submit, 0, 1, "cpu=16,node=2", "n[1-2]", Timelimit="90") for n, submit in ((1, 0), (2, 4))]
    result = simulate(site(*rows, events=events, reservations=f"c|maint|cpu=16|{at(5)}|{at(6)}\n"))
    assert [round(wait) for wait, _ in hours(result).values()] == [3, 2]


def test_usage_at_the_start_is_what_the_history_does_not_explain(site):
    shares = f"# {T0 + 24 * HOUR}\nAccount|User|RawUsage\n lab||9\n lab|ann|14610\n lab|bob|5000\n"
    workload = site(sshare=shares)
    _, fitted = fit_workload(workload, workload.own_cluster())
    assert multifactor(fitted)["usage"] == {"lab/bob": {"bob": 10_000}}
    assert not site(sshare=shares + shares).usage
    with pytest.raises(InputError, match=r"sshare\.txt: line 4: '14\.610' is not a whole number"):
        site(sshare=shares.replace("14610", "14.610"))


@pytest.mark.parametrize(
    ("setting", "read", "expected"),
    [
        (
            "PriorityWeightAge=5000",
            lambda c: (multifactor(c)["age"], multifactor(c)["fairshare"]),
            (5000, 1000),
        ),
        ("PriorityFlags=NO_FAIR_TREE", lambda c: multifactor(c)["algorithm"], "classic"),
        ("PriorityType=priority/basic", lambda c: c.config.job_pick_plugin, "builtin_fcfs"),
        (
            "bf_window=2880",
            lambda c: (c.config.slurm.window_ns, c.config.slurm.max_job_test),
            (48 * HOUR_NS, 50),
        ),
        ("qos.normal.MaxJobsPU=40", lambda c: c.config.qos[0].max_per_user["jobs"], 40),
        (
            "qos.normal.MaxTRESPerUser=cpu=-1",
            lambda c: c.config.qos[0].max_per_user,
            {"mem": 1024, "jobs": 20},
        ),
        ("qos.low.GrpTRESRunMins=cpu=5000000000", lambda c: c.config.qos[1].max, {"slot_minutes": 5 * 10**9}),
        ("PriorityWeightTRES=cpu=999.5", lambda c: multifactor(c)["slots"], 1000),
        ("partition.p.AllowQos=ALL", lambda c: c.config.queues[0].qos, ()),
        ("hosts.q.slots=4", lambda c: [host.slots for host in c.hosts], [4, 8, 4]),
        ("qos.small.MaxJobsPU=9", lambda c: c.config.queues[1].max_per_user, {"jobs": 9}),
        ("account.science.Fairshare=7", lambda c: c.config.projects["science"], 7),
        (
            "account.science.MaxJobs=3",
            lambda c: [p.max for p in c.config.project_rules[3:]],
            [{"jobs": 3}, {"jobs": 1}],
        ),
        ("user.bob.MaxJobs=-1", lambda c: c.config.project_rules[-1].user_priority, {"ann": 2, "bob": 1}),
        ("partition.q.PriorityTier=3", lambda c: c.config.queues[1].priority, 3),
        ("PreemptType=preempt/none", lambda c: c.config.qos[0].preempts, ()),
    ],
)
def test_slurms_keys_change_the_cluster_and_keep_other_changes(site, setting, read, expected):
    cluster = site().own_cluster()
    for each in ("hosts.n1.count=+1", "queues.q.max_slots=5", setting):
        cluster = with_setting(cluster, each)
    assert read(cluster) == expected
    assert (len(cluster.hosts), cluster.config.queues[1].max_slots) == (3, 5)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("PriorityWeightAg=1", "did you mean 'priorityweightage'"),
        ("bf_windw=1", "no key of Slurm's"),
        ("qos.norml.MaxJobsPU=1", "there is no qos 'norml'; did you mean 'normal'"),
        ("qos.normal.MaxJobsPU=many", "'many' is not a number"),
        ("qos.normal.Preempt=lwo", "there is no qos 'lwo'; did you mean 'low'"),
        ("partition.q.AllowQos=normal,hihg", "there is no qos 'hihg'"),
        ("partition.q.AllowAccounts=sceince", "did you mean 'science'"),
        ("partition.q.Nodes=n[2-3]", "there is no node 'n3'"),
        ("PriorityType=priority/basik", "did you mean 'basic'"),
        ("SchedulerType=sched/builtn", "did you mean 'builtin'"),
        ("PreemptMode=REQEUE", "did you mean 'requeue'"),
        ("qos.normal.GrpTRES=4", "a list such as cpu=64"),
    ],
)
def test_a_mistaken_key_is_named(site, setting, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        with_setting(site().own_cluster(), setting)


@pytest.mark.parametrize("setting", ["qos.low.UsageFactor=1e9", "qos.low.Flags=a\0b"])
def test_odd_values_leave_a_cluster_that_can_be_saved(site, setting):
    cluster = with_setting(site().own_cluster(), setting)
    assert parse_cluster(dump_cluster(cluster), "saved").config == cluster.config


def test_a_lower_limit_on_submissions_turns_jobs_away(site):
    workload = site(*(row(n, 0, 0, 1, "cpu=1") for n in (1, 2, 3)))
    assert list(hours(simulate(workload, settings=["qos.normal.MaxSubmitPU=2"])).values())[2] is None


def test_another_slurm_conf_keeps_the_folders_accounts(site, tmp_path):
    workload = site()
    (other := tmp_path / "other.conf").write_text("NodeName=m1 CPUs=8\nPartitionName=p Nodes=ALL\n")
    config = simulate(workload, other).variant.cluster.config
    assert (config.projects, len(config.qos)) == (workload.config.projects, 3)


def test_a_real_site_reads_the_same_from_scontrol_as_from_slurm_conf(shared, tmp_path):
    day = shared / "slurm" / "lab" / "outages-1a"
    shutil.copytree(day, tmp_path / "day", ignore=shutil.ignore_patterns("*.conf"))
    one, other = load_any_cluster(day), load_any_cluster(tmp_path / "day")
    assert (one.config, one.hosts, one.unmodelled) == (other.config, other.hosts, {})
