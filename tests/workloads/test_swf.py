import gzip

import pytest

from xce.config.cluster import Cluster
from xce.core.model.config import Config
from xce.core.model.specs import HostSpec, JobSpec
from xce.errors import InputError
from xce.loading import load_workload
from xce.text.units import SECOND_NS as S
from xce.workloads.fit import fit_workload


def row(job=1, submit=0, run=100, given=-1, asked=4, limit=120):
    return f"{job} {submit} 5 {run} {given} -1 -1 {asked} {limit} -1 1 7 3 -1 1 -1 -1 -1\n"


def test_a_row_is_a_job(load):
    workload = load("1 0 5 100 -1 -1 -1 4 120 -1 1 1 1 -1 1 -1 -1 -1")
    assert workload.jobs == [JobSpec(1, 0, 4, 120 * S, user="1", project="1")]
    assert (workload.run_ns, workload.real_start_ns) == ([100 * S], [5 * S])


def test_a_loose_header_decimals_and_disorder_are_read(load):
    header = "; MaxJobs: 1\n; MaxNodes: 9\n; MaxProcs: 1664 (72, 1368, 224)\n"
    workload = load(header + row(1, "31656837.000001") + "\n" + row(2, "10.5", asked="2.00") + row(3, "1e1"))
    assert workload.hosts == (HostSpec("pool", 1664),)
    assert [(job.id, job.submit_ns, job.slots) for job in workload.jobs] == [
        (3, 10 * S, 4),
        (2, 10_500_000_000, 2),
        (1, 31_656_837_000_001_000, 4),
    ]


def test_a_number_is_read_exactly_however_it_is_spelled(load):
    rows = row("007", "1700000000.123456789") + row("+8", 1700000001, run=".5") + row(9, 1700000002)
    workload = load(rows.replace(" -1 -1 4", " 9.25 -1 4"))
    assert [job.id for job in workload.jobs] == [7, 8, 9]
    assert (workload.jobs[0].submit_ns, workload.run_ns[1]) == (1_700_000_000_123_456_789, S // 2)
    assert {job.user for job in workload.jobs} == {"7"}


def test_skips_and_assumptions_are_counted(load):
    rows = [row(1, run=0), row(2, submit=-1), row(3, asked=-1), row(4, asked=-1, given=2, limit=-1)]
    workload = load("".join(rows))
    assert workload.skipped == {"no run time": 1, "no submit time": 1, "no width": 1}
    assert [(job.slots, job.limit_ns) for job in workload.jobs] == [(2, 100 * S)]
    assert list(workload.assumptions.values()) == [1]
    assert "widest job" in workload.cluster_note


def test_repeated_ids_are_different_jobs(load):
    workload = load(row(7, 5) + row(7, 0) + row(0, 9))
    assert ([job.id for job in workload.jobs], workload.labels) == ([1, 2, 3], ["7", "7", "0"])


def test_what_is_too_wide_depends_on_the_machine(load):
    workload = load("; MaxProcs: 4\n" + row(1, asked=4) + row(2, asked=6))
    fitted, _ = fit_workload(workload, Cluster(Config(), workload.hosts))
    assert (fitted.jobs, fitted.skipped) == (workload.jobs[:1], {"wider than the machine": 1})
    fitted, _ = fit_workload(workload, Cluster(Config(), (HostSpec("a", 3), HostSpec("b", 3))))
    assert ([job.resreq for job in fitted.jobs], fitted.skipped) == (["span[any]"] * 2, {})


def test_gzip_and_line_ends_make_no_difference(load):
    text = "; MaxProcs: 8\n" + row(1) + row(2)
    assert load(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig"))) == load(text)


@pytest.mark.parametrize("bad", [row(2)[:20], row(2, run="ten"), row(2, submit=10**13)])
def test_a_bad_row_is_named(load, bad):
    with pytest.raises(InputError, match="line 2"):
        load(row(1) + bad)


@pytest.mark.parametrize(
    ("name", "jobs", "slots"),
    [("NASA-iPSC-1993-3.1-cln.swf.gz", 18_066, 128), ("lublin_256.swf", 10_000, 256)],
)
def test_logs_of_the_archive(shared, name, jobs, slots):
    workload = load_workload(shared / "traces" / name)
    assert (len(workload.jobs), workload.hosts[0].slots) == (jobs, slots)
