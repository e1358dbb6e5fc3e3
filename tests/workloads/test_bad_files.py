"""Whatever a file holds, it is read or refused with an `InputError`."""

import bz2
import gzip
import json
import lzma
import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from xce.config.cluster import dump_cluster, parse_cluster
from xce.config.settings import with_setting
from xce.core.model.specs import NEVER
from xce.errors import InputError
from xce.loading import load_workload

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
JUNK = st.sampled_from(
    [
        *(bytes([byte]) for byte in b"\0\n\xff \"'|,;:.-+_=[]{}%#\\0"),
        b"",
        b"9" * 30,
        b"9" * 5000,
        b"1e99",
        "²٣".encode(),
    ]
)
fuzzed = settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])


@st.composite
def damaged(draw, samples):
    data = draw(st.sampled_from(samples)).encode()
    chance = draw(st.randoms(use_true_random=True))
    for junk in draw(st.lists(JUNK, min_size=1, max_size=3)):
        at = chance.randrange(len(data) + 1)
        data = data[:at] + junk + data[at + chance.choice([0, 0, 1, 1, 2, 5, 1000]) :]
    return data


@fuzzed
@given(data=damaged(WORKLOADS))
def test_a_damaged_workload_is_refused_or_sound(load, data):
    with suppress(InputError):
        workload = load(data)
        assert workload.has_usable_ids()
        assert workload.jobs == sorted(workload.jobs, key=lambda job: (job.submit_ns, job.id))
        for job, run_ns in zip(workload.jobs, workload.run_ns, strict=True):
            assert min(job.slots, run_ns) > 0 <= min(job.submit_ns, job.limit_ns)
            assert job.submit_ns + run_ns + job.limit_ns < NEVER
            assert (job.user + job.queue + job.project).encode() is not None


@fuzzed
@given(data=damaged(CLUSTERS))
def test_a_damaged_cluster_is_refused_or_can_be_saved(load_cluster, data):
    try:
        cluster = load_cluster(data)
    except InputError:
        return
    assert len(parse_cluster(dump_cluster(cluster), "saved").hosts) == len(cluster.hosts)


@fuzzed
@given(data=damaged(["hosts.n[1-2].count=+2", "queues.a.max_time=1h", "hosts.x={slots=1}", "backfill=easy"]))
def test_a_damaged_setting_is_refused_or_can_be_saved(data):
    try:
        cluster = with_setting(parse_cluster(TOML, "site.toml"), data.decode(errors="surrogateescape"))
    except InputError:
        return
    assert len(parse_cluster(dump_cluster(cluster), "saved").hosts) == len(cluster.hosts)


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
