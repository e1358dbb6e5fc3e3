"""A Slurm site's folder gives a config under which a live cluster treats users as Slurm did."""

import re
import shutil

import pytest
from msgspec.structs import replace

from tests.cluster import LiveCluster, clean_environment, run_command
from tests.manual import run_page
from xce.client import Client
from xce.config.cluster import load_cluster
from xce.core.model.specs import HostGrant
from xce.errors import XceError
from xce.slurm.variables import allocation
from xce.tls.identity import Role

SITE = {
    "slurm.conf": """
NodeName=c01 CPUs=8 RealMemory=8000 Features=intel,2680-v4 Weight=10
PartitionName=batch Nodes=c01 Default=YES MaxTime=1-0
PartitionName=staff Nodes=c01 AllowGroups=no-such-group DefMemPerNode=100
PartitionName=chem Nodes=c01 AllowAccounts=chem MaxMemPerCPU=2000
DefMemPerCPU=500
AccountingStorageEnforce=associations,limits,qos
""",
    "assoc.txt": """Account|ParentName|User|Share|GrpTRES|MaxSubmit|QOS|Def QOS
root|||1|||normal|
science|root||5|cpu=6||normal|
physics|science||2|||normal|
physics||ann|1|||high,normal|normal
physics||bob|1|||normal|normal
physics||cat|1||1|low|
chem|science||1|||normal|
chem||bob|1|||high,low,normal|low
chem||dan|1|||low,normal|low
closed|root||1|||normal|
""",
    "users.txt": "User|Def Acct\nann|physics\nbob|chem\ncat|physics\ndan|chem\n",
    "qos.txt": "Name|Priority|MaxWall\nnormal|0|\nhigh|9|01:00:00\nlow|0|\n",
    "sacct.txt": """JobID|User|Account|Partition|QOS|Submit|Start|End|AllocCPUS|NodeList|State
1|ann|physics|batch|normal|1900000000|1900000000|1900000600|2|c01|COMPLETED
2|eve|gone|retired|old|1900000000|1900000000|1900000600|2|c01|COMPLETED
""",
}


def write_cluster(folder, files):
    (folder / "site").mkdir()
    for name, text in files.items():
        (folder / "site" / name).write_text(text)
    command = ("xce", "simulate", "site", "--runs=1", "--write-cluster", "site.toml")
    run_command(*command, env=clean_environment(folder), cwd=folder)
    return (folder / "site.toml").read_text()


def comments(toml):
    return " ".join(line[1:].strip() for line in toml.splitlines() if line.startswith("#"))


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("moved"), tls=True) as cluster:
        toml = write_cluster(cluster.folder, SITE)
        cluster.start(workers=0)
        cluster.start_worker("c01", *re.findall(r"--\S+", comments(toml)))
        cluster.wait_ready()
        cluster.run("xceadmin", "config", "push", "site.toml")
        yield cluster


def submit(cluster, user, **options):
    with Client(credentials=cluster.credentials(user, Role.USER)) as client:
        (job,) = client.jobs(client.submit(["true"], hold=True, **options).id)
    return job


@pytest.mark.parametrize(
    ("user", "options", "project", "qos"),
    [
        ("ann", {}, "physics", "normal"),
        ("ann", {"qos": "high", "time": "1h"}, "physics", "high"),
        ("bob", {}, "chem", "low"),
        ("bob", {"project": "physics"}, "physics", "normal"),
        ("dan", {"queue": "chem"}, "chem", "low"),
    ],
)
def test_members_get_their_account_and_qos(moved, user, options, project, qos):
    job, config = submit(moved, user, **options), load_cluster(moved.folder / "site.toml").config
    defaults = {rule.name: rule.default_qos for rule in config.project_rules}
    assert (job.project, job.qos or defaults[project]) == (project, qos)


@pytest.mark.parametrize(
    ("user", "options", "refusal"),
    [
        ("eve", {}, "eve has no project"),
        ("eve", {"project": "gone"}, "only for the projects"),
        ("eve", {"project": "closed"}, "not a member"),
        ("ann", {"project": "chem"}, "not a member"),
        ("ann", {"project": "science"}, "not a member"),
        ("ann", {"project": "physics/cat"}, "not a member"),
        ("ann", {"qos": "low"}, "allows only the QOS"),
        ("dan", {"qos": "high"}, "may not use QOS high"),
        ("ann", {"qos": "high", "time": "2h"}, "at most 1h"),
        ("ann", {"queue": "chem"}, "only for the projects chem"),
        ("ann", {"queue": "staff"}, "may not use queue staff"),
        ("ann", {"queue": "retired"}, "no queue"),
    ],
)
def test_others_are_refused(moved, user, options, refusal):
    with pytest.raises(XceError, match=refusal):
        submit(moved, user, **options)


def test_a_users_own_limits_hold_under_the_name_of_the_account(moved):
    job = submit(moved, "cat", project="physics")
    assert (job.project, job.qos) == ("physics/cat", "low")
    told = allocation(job.id, job, [HostGrant("c01", 1)], {"SLURM_JOB_USER": "cat"})
    assert told["SLURM_JOB_ACCOUNT"] == "physics"
    with pytest.raises(XceError, match="allows 1 job"):
        submit(moved, "cat")


def test_hosts_and_default_memory_are_as_they_were(moved):
    written = load_cluster(moved.folder / "site.toml")
    live, (host,) = moved.hosts()["c01"].spec, written.hosts
    assert live == replace(host, attributes=live.attributes | host.attributes)
    assert [queue.resreq for queue in written.config.queues[:2]] == [
        "rusage[mem=500M/slot]",
        "rusage[mem=100M]",
    ]


def test_what_does_not_move_is_named(tmp_path):
    files = SITE | {"assoc.txt": SITE["assoc.txt"] + "chem||fay|1|||normal|normal\n", "users.txt": ""}
    said = comments(write_cluster(tmp_path, files))
    assert "default_for: bob." in said and "bob gains the QOS high in physics." in said
    assert "fay had the default QOS normal in chem" in said
    assert "MaxMemPerCPU=2000 of partition chem" in said and "AllowGroups" not in said


def test_the_page_moves_a_lab_and_its_config_simulates_as_its_folder_does(shared, tmp_path):
    shutil.copytree(shared / "slurm/lab/outages-1a", tmp_path / "site")
    with LiveCluster(tmp_path).start(workers=0) as cluster:
        cluster.start_worker("c01", "--slots=16")
        cluster.wait_ready()
        assert "batch*" in run_page("docs/moving.md", tmp_path, cluster.env)
        for name, options in (("a.csv", ()), ("b.csv", ("--cluster", "site.toml"))):
            cluster.run("xce", "simulate", "site", "--runs=1", "--jobs-csv", name, *options)
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
