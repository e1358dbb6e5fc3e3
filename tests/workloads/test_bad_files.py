"""Whatever a file holds, it is read or refused with an `InputError`."""

import bz2
import gzip
import json
import lzma
import os
import random
from contextlib import suppress
from functools import partial

import pytest

from tests.slurm.test_folders import FILES
from xce.config.cluster import dump_cluster, parse_cluster
from xce.core.model.specs import NEVER
from xce.errors import InputError
from xce.loading import load_any_cluster, load_workload
from xce.slurm.settings import with_setting

SWF = """; MaxProcs: 8
1 0 5 100 -1 -1 -1 4 120 -1 1 1 1 -1 1 -1 -1 -1
2 9.5 5 1 2 -1 -1 4 9 -1 1 1 1 -1 1 -1 -1 -1
"""
RECORD = {
    "job_id": 1,
    "array": {"job_id": 1, "task": "0x6"},
    "state": {"current": "FAILED"},
    "time": {"submission": 1, "start": 2, "elapsed": 3},
    "tres": {"allocated": [{"type": "cpu", "count": 2}]},
}
WORKLOADS = [
    SWF,
    "job_id,submit,runtime,slots,mem,array,after,user\n"
    "1,2030-05-17 10:00,5m,2,1G,1-3%2,,ann\n2,9,1.5,,,,1,bob\n",
    "JobID|JobName|User|State|Submit|Start|End|Elapsed|Timelimit|ReqMem|AllocTRES|NodeList\n"
    "1_[1-2%1]|a|ann|FAILED|2030-05-17T10:00:00|1905242500|Unknown|00:01:00|1-00:00:00|2Gc|cpu=4,node=2|n[1-2]\n"
    "2|b|bob|RUNNING|2030-05-17T10:00:00|2030-05-17T10:00:09|None|00:01:00|10|1G|cpu=1,gres/gpu=1|n1\n",
    "JobID     Submit  Elapsed NCPUS\n----- ---------- -------- -----\n1     1905242500 00:01:00     2\n",
    json.dumps({"jobs": [RECORD]}),
]
TOML = (
    '[scheduler]\ntimezone = "Asia/Tokyo"\n[queues.a]\nmax_time = "4h"\nhosts = "n[1-2]"\n'
    'run_windows = ["Mon 1:00-2:00"]\n[hosts."n[1-3]"]\nslots = 2\nmem = "1G"\nattributes = { ib = true }\n'
)
CLUSTERS = [
    TOML,
    "DefMemPerCPU=10\nNodeName=n[1-3] CPUs=2 RealMemory=99 Gres=gpu:a:1 Features=ib,x\nNodeSet=s Feature=ib\n"
    "PartitionName=p Nodes=s,n1 MaxTime=1-0 PriorityTier=2\n",
    "NodeName=n1 CPUTot=2\n  Gres=gpu:2(S:0) Partitions=p,q\n",
]
SETTINGS = ["hosts.n[1-2].count=+2", "queues.a.max_time=1h", "hosts.x={slots=1}", "backfill=easy"]
SLURM_SETTINGS = ["qos.low.MaxTRESPU=mem=1G", "bf_window=60", "partition.p.Nodes=n1", "PriorityWeightAge=1"]
JUNK = [bytes([byte]) for byte in b"\0\n\xff \"'|,;:.-+_=[]{}%#\\0"]
JUNK += [b"", b"9" * 30, b"9" * 5000, b"1e99", "²٣".encode()]
EXAMPLES = 400


def damaged(samples, count=EXAMPLES):
    chance = random.Random(1)
    for _ in range(count):
        data = chance.choice(samples).encode()
        for junk in chance.choices(JUNK, k=chance.randint(1, 3)):
            at = chance.randrange(len(data) + 1)
            data = data[:at] + junk + data[at + chance.choice([0, 0, 1, 1, 2, 5, 1000]) :]
        yield data


def accepted(read, inputs):
    """Return what is read of those inputs that are not refused."""
    found = []
    for data in inputs:
        with suppress(InputError):
            found.append(read(data))
    assert found
    return found


def check_can_be_saved(clusters):
    for cluster in clusters:
        assert len(parse_cluster(dump_cluster(cluster), "saved").hosts) == len(cluster.hosts)


def test_a_damaged_workload_is_refused_or_sound(load):
    for workload in accepted(load, damaged(WORKLOADS)):
        assert workload.has_usable_ids()
        assert workload.jobs == sorted(workload.jobs, key=lambda job: (job.submit_ns, job.id))
        for job, run_ns in zip(workload.jobs, workload.run_ns, strict=True):
            assert min(job.slots, run_ns) > 0 <= min(job.submit_ns, job.limit_ns)
            assert job.submit_ns + run_ns + job.limit_ns < NEVER
            assert (job.user + job.queue + job.project).encode() is not None


def test_a_damaged_cluster_is_refused_or_can_be_saved(load_cluster):
    check_can_be_saved(accepted(load_cluster, damaged(CLUSTERS)))


@pytest.mark.parametrize("name", ["config.txt", "assoc.txt", "qos.txt"])
def test_a_damaged_folder_is_refused_or_can_be_saved(save, name):
    for each, text in FILES.items():
        save(text, each)
    inputs = damaged([FILES[name]], EXAMPLES // 8)
    check_can_be_saved(accepted(lambda data: load_any_cluster(save(data, name).parent), inputs))


@pytest.mark.parametrize(("settings", "files"), [(SETTINGS, {"site.toml": TOML}), (SLURM_SETTINGS, FILES)])
def test_a_damaged_setting_is_refused_or_can_be_saved(save, settings, files):
    path, *others = (save(text, name) for name, text in files.items())
    cluster = load_any_cluster(path.parent if others else path)
    texts = (data.decode(errors="surrogateescape") for data in damaged(settings))
    check_can_be_saved(accepted(partial(with_setting, cluster), texts))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: b"", "empty"),
        (lambda: SWF.encode("utf-16"), "save it as UTF-8"),
        (lambda: b"PK\3\4\0\0", "save the sheet as CSV"),
        (lambda: lzma.compress(SWF.encode()), "unpack it"),
        (lambda: bz2.compress(SWF.encode()), "unpack it"),
        (lambda: CLUSTERS[1], "describes a cluster; give it with --cluster"),
        (lambda: gzip.compress(SWF.encode())[:-9], "cut short or damaged"),
        (lambda: gzip.compress(SWF.encode())[:-8] + bytes(8), "cut short or damaged"),
        (
            lambda: gzip.compress(SWF.encode()) + gzip.compress(b" " * 100_000 + b"\n") * 100_000,
            "expands over",
        ),
        (lambda: SWF + "1" * (3 << 20), "line is over the limit"),
        (lambda: '{"jobs": ' + "[" * 100_000, "not the JSON"),
        (lambda: "job_id,submit,runtime,array\n1,0,1,1-99999999\n", "limit of 1,000,000 tasks"),
        (lambda: "job_id,submit,runtime,array\n" + "1,0,1,1-9999\n" * 300, "limit of 2,000,000 jobs"),
        (lambda: "JobID|JobName|Submit|Elapsed|NCPUS\n1" + "|" * 100_000, "separators too many"),
    ],
)
def test_what_cannot_be_a_history_is_refused_with_the_cause(load, make, complaint):
    with pytest.raises(InputError, match=complaint):
        load(make())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="gone: No such file"):
        load_workload(tmp_path / "gone")


def test_a_pipe_is_read_like_a_file(load):
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(gzip.compress(SWF.encode()))
        assert load_workload(f"/dev/fd/{reading}") == load(SWF)
