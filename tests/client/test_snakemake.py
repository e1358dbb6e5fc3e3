import shutil
import subprocess

import pytest

from tests.manual import ROOT
from xce.client import JobState

EXAMPLE = ROOT / "examples" / "snakemake"
FAILING = """
rule broken:
    output: "never.txt"
    threads: 2
    resources: mem="2GB", xce_queue="short"
    shell: "exit 3"
"""


def snakemake(cluster, folder, *arguments):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    env = cluster.env | {"XDG_CACHE_HOME": str(folder / "cache")}
    command = ["snakemake", "--profile", EXAMPLE / "profile", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def profile_command(cluster, name, *ids):
    command = [EXAMPLE / "profile" / name, *map(str, ids)]
    return subprocess.run(command, env=cluster.env, capture_output=True, text=True)


def test_a_workflow_runs_to_the_end(cluster, client, tmp_path):
    shutil.copy(EXAMPLE / "Snakefile", tmp_path)
    done = snakemake(cluster, tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "total.txt").read_text() == "430\n"  # primes below 3,000
    jobs = [job for job in client.jobs(states=[JobState.DONE]) if job.name in ("count", "total")]
    assert [job.name for job in jobs] == ["count", "count", "total"]
    assert jobs[0].limit_ns == 300 * 10**9


def test_a_failing_rule_is_reported_as_failed(cluster, client, tmp_path):
    (tmp_path / "Snakefile").write_text(FAILING)
    done = snakemake(cluster, tmp_path)
    assert done.returncode == 1 and "Error in rule broken" in done.stderr
    (job,) = (job for job in client.jobs(states=[JobState.FAILED]) if job.name == "broken")
    assert (job.slots, job.queue, job.resreq) == (2, "short", "rusage[mem=1908M]")


def test_the_profile_cancels_jobs_and_knows_no_status_for_an_unknown_id(cluster, client):
    ids = [client.submit(["true"], hold=True).id for _ in range(2)]
    assert profile_command(cluster, "xce-status", ids[0]).stdout == "running\n"
    assert profile_command(cluster, "xce-cancel", *ids).returncode == 0
    assert profile_command(cluster, "xce-status", ids[1]).stdout == "failed\n"
    unknown = profile_command(cluster, "xce-status", 987654)
    assert (unknown.returncode, unknown.stdout) == (1, "")
