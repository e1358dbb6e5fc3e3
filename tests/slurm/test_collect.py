"""`xce slurm collect`, against commands that answer as Slurm's do."""

import os
import sys

import pytest

from xce.errors import InputError, XceError
from xce.loading import load_workload
from xce.slurm.collect import collect

DAY = 86_400
NOW = 1_905_238_800
SLURM = f"""#!{sys.executable} -SE
import os, sys, time, calendar
name, args = os.path.basename(sys.argv[0]), sys.argv[1:]
assert os.environ["SLURM_TIME_FORMAT"] == "%s"
if args == ["--helpformat"]:
    print("JobID  Constraints  Priority\\nSubmitLine")
elif name == "sacct":
    dates = (args[args.index(flag) + 1] for flag in ("-S", "-E"))
    start, end = (calendar.timegm(time.strptime(date, "%Y-%m-%dT%H:%M:%S")) for date in dates)
    if end - start > 2 * {DAY}:
        sys.exit("sacct: error: Too wide of a date range in query")
    job = dict(JobID="7", JobIDRaw="7", User="annabel", Account="secretlab", Partition="p",
        State="CANCELLED by 61002", Submit="{NOW - 3 * DAY}", Start="{NOW - 3 * DAY}", End="{NOW - 60}",
        AllocCPUS="4", NodeList="n1", Constraints="ib|opa", Priority="9",
        SubmitLine="/home/annabel/sbatch -J cure -n4 --exclusive a.sh --key=hush\\nhush")
    print("\\x1f".join(job.get(field, "") for field in args[args.index("-o") + 1].split(",")))
elif "config" in args:
    print("ClusterName = c\\nPrivateData = jobs\\nSlurmUser = annabel(5)\\nPriorityWeightAge = 10")
elif "nodes" in args:
    print("NodeName=n1 CPUTot=8 AvailableFeatures=ib Owner=N/A\\n   Reason=ask\\n     hush [annabel@1]")
elif "partitions" in args:
    print("PartitionName=p AllowAccounts=secretlab\\n   Nodes=n1 TotalCPUs=8")
elif "assoc" in args:
    print("Account|ParentName|User|Share\\nsecretlab|root||5\\nsecretlab||annabel|1")
else:
    sys.exit("Access denied")
"""


@pytest.fixture
def collected(tmp_path, monkeypatch):
    (tmp_path / "slurm").write_text(SLURM)
    (tmp_path / "slurm").chmod(0o755)
    for name in ("sacct", "scontrol", "sacctmgr"):
        (tmp_path / name).symlink_to("slurm")
    monkeypatch.setenv("PATH", str(tmp_path))

    def collected(pseudonyms):
        warnings = []
        collect(tmp_path / "site", NOW - 4 * DAY, NOW, pseudonyms, lambda _: None, warnings.append)
        saved = "".join(file.read_text() for file in (tmp_path / "site").iterdir())
        return load_workload(tmp_path / "site"), saved, "\n".join(warnings)

    return collected


def test_a_long_period_is_asked_for_in_pieces_and_what_fails_is_named(collected):
    workload, saved, warnings = collected(pseudonyms=False)
    (job,) = workload.jobs
    assert (job.user, job.resreq, workload.skipped) == (
        "annabel",
        "span[hosts=1, exclusive] select[ib || opa]",
        {},
    )
    assert workload.period_ns == ((NOW - 4 * DAY) * 10**9, NOW * 10**9)
    assert not any(word in saved for word in ("hush", "cure", "a.sh", "/home"))
    for warning in (
        "no qos.txt (sacctmgr failed: Access denied)",
        "sshare was not found",
        "other users' jobs",
    ):
        assert warning in warnings
    with pytest.raises(InputError, match="is not empty"):
        collected(pseudonyms=False)


def test_pseudonyms_are_the_same_in_every_file(collected):
    workload, saved, _ = collected(pseudonyms=True)
    assert not any(word in saved for word in ("annabel", "secretlab", "61002"))
    (job,), config = workload.jobs, workload.config
    assert (config.queues[0].projects, config.project_rules[0].user_priority) == (
        (job.project,),
        {job.user: 1},
    )


def test_without_slurm_nothing_is_made(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(XceError, match="sacct was not found"):
        collect(tmp_path / "site", 0, NOW, False, print, print)
    assert not os.listdir(tmp_path)
