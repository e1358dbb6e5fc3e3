import re

import pytest
from msgspec.structs import replace

from xce.config.cluster import Cluster, dump_cluster, parse_cluster
from xce.core.model.config import Backfill, QueueConfig
from xce.core.model.specs import Gpu, HostSpec
from xce.errors import InputError
from xce.text.units import DAY_NS, HOUR_NS, MINUTE_NS
from xce.workloads.fit import fit_workload

CONF = r"""
ClusterName=site   # a comment
PriorityWeightFairshare=1000
PriorityWeightAge=10
PriorityWeightQOS=0
PriorityDecayHalfLife=14-0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=bf_max_job_test=50
DefMemPerCPU=1000
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=64000
NodeName=c[01-02] Feature="ib,2680-v4"
nodename=g1 CPUs=12 MemSpecLimit=4000 \
    Gres=gpu:a100:2(S:0,1),gpu:1,mps:100
NodeName=later[1-9] State=FUTURE
NodeSet=fast Feature=ib
PartitionName=DEFAULT MaxTime=2-0
PartitionName=gpu Nodes=g1,later1 PriorityTier=5 DefMemPerNode=8000 MaxNodes=1
PartitionName=main Nodes=fast Default=YES DefaultTime=30
PartitionName=all Nodes=ALL MaxTime=1:00:00 PreemptMode=OFF
"""
JOBS = """JobID|Partition|Submit|Elapsed|NCPUS|ReqMem
1|main|0|00:01:00|4|
2|gpu|0|00:01:00|4|
3|ma+|0|00:01:00|4|1G
"""


def test_nodes_become_hosts(load_cluster):
    assert load_cluster(CONF).hosts == (
        HostSpec("c01", 32, {"mem": 64000}, {"ib": True, "_2680_v4": True}, weight=1),
        HostSpec("c02", 32, {"mem": 64000}, {"ib": True, "_2680_v4": True}, weight=1),
        HostSpec("g1", 12, {"mem": 60000, "gpus": 3}, {}, (Gpu("a100"), Gpu("a100"), Gpu()), 1),
    )


def test_partitions_become_queues_with_the_default_first(load_cluster):
    config = load_cluster(CONF).config
    assert tuple(replace(queue, billing={}) for queue in config.queues) == (
        QueueConfig("main", 1, hosts=("c01", "c02"), default_time_ns=30 * MINUTE_NS, max_time_ns=2 * DAY_NS),
        QueueConfig(
            "gpu", 5, hosts=("g1",), max_time_ns=2 * DAY_NS, preempts=("main",), max_per_job={"hosts": 1}
        ),
        QueueConfig("all", 1, max_time_ns=HOUR_NS),
    )
    assert (config.backfill, config.slurm.max_job_test) == (Backfill.SLURM, 50)
    assert (config.job_pick_plugin, config.fairshare_half_life_ns) == ("builtin_multifactor", 14 * DAY_NS)


def test_settings_that_are_not_modelled_are_listed(load_cluster):
    assert load_cluster(CONF + "PartitionName=odd Nodes=g1 LLN=YES PreemptMode=SUSPEND").unmodelled == {
        "Gres other than gpu": ("", ""),
        "PreemptMode=SUSPEND of partition odd": ("queue", "odd"),
        "LLN=YES of partition odd": ("queue", "odd"),
    }


def test_it_can_be_saved_as_toml(load_cluster):
    cluster = load_cluster(CONF)
    assert parse_cluster(dump_cluster(cluster), "site.toml") == Cluster(
        cluster.config, cluster.hosts, cluster.default_mem
    )


def test_jobs_take_the_default_memory_where_memory_counts(load, load_cluster):
    fitted, _ = fit_workload(load(JOBS), load_cluster(CONF))
    assert [(job.queue, job.resreq) for job in fitted.jobs] == [
        ("main", "rusage[mem=1000M/slot]"),
        ("gpu", "rusage[mem=8000M]"),
        ("main", "rusage[mem=1024M]"),
    ]
    fitted, _ = fit_workload(load(JOBS), load_cluster(CONF + "SelectTypeParameters=CR_Core"))
    assert [job.resreq for job in fitted.jobs] == ["", "", ""]


def test_includes_are_found_beside_the_file(save, load_cluster):
    save("NodeName=n1 CPUs=4", "nodes.conf")
    cluster = load_cluster("Include /etc/elsewhere/nodes.conf\nInclude gone.conf\n")
    assert cluster.hosts == (HostSpec("n1", 4, weight=1),)
    assert "gone.conf was not found" in cluster.notes[0]


def test_scontrol_output_with_an_operators_remark(load_cluster):
    node = (
        "NodeName=n{} Arch=x86_64\n   CPUTot=8 Gres=(null)\n   State={}\n   Partitions={} \n   Reason={}\n\n"
    )
    cluster = load_cluster(
        node.format(1, "IDLE", "a", "") + node.format(2, "IDLE+DRAIN", "a,b", "had CPUTot=2")
    )
    assert cluster.hosts == (HostSpec("n1", 8, weight=1), HostSpec("n2", 8, weight=1))
    assert [(queue.name, queue.hosts) for queue in cluster.config.queues] == [("a", ()), ("b", ("n2",))]
    assert "simulated as working: n2" in cluster.notes[0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("ClusterName=x", "no node is described"),
        ("NodeName=n1 CPUs=many", "line 1: cpus: 'many' is not a number"),
        ("NodeName=n[1-2]\nNodeName=n2", "line 2: the node n2 is described twice"),
        ("NodeName=node1\nPartitionName=p Nodes=nod1", "did you mean 'node1'?"),
        ("NodeName=n1\nthis is prose", "line 2: expected Key=Value"),
        ("NodeName=n[1-999999999]", "limit of 100,000 hosts"),
        ("Include cluster", "does a file include itself?"),
    ],
)
def test_a_mistake_is_named(load_cluster, text, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        load_cluster(text)


def test_rarer_values_that_slurm_takes(load_cluster):
    cluster = load_cluster(
        "PriorityWeightTRES=CPU=10,GRES/gpu=-5\nNodeName=n1 CPUs=8 State=IDLE+POWERED_DOWN\n"
        "PartitionName=p Nodes=n1 MaxNodes=1k\n"
    )
    assert (cluster.config.queues[0].max_per_job, cluster.notes) == ({"hosts": 1024}, ())
    assert list(cluster.unmodelled) == ["PriorityWeightTRES=CPU=10,GRES/gpu=-5"]
    assert '"gpus": 0' in cluster.config.pickers["builtin_multifactor"]
