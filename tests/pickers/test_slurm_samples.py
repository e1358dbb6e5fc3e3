"""Multifactor priority against what real Slurm printed, every half hour of six days."""

import csv
import json
import re
from calendar import timegm
from time import strptime

import pytest

from tests.core.bench import Bench, host, job
from xce.analysis import load_workload
from xce.core import queries
from xce.core.model.config import ProjectConfig, QosConfig, QueueConfig
from xce.core.standings import ONE, standings

RUNS = ["multifactor-1a", "multifactor-1b", "multifactor-1-weights", "outages-1a", "outages-1b"]
RUNS += ["outages-1-more-nodes"]
FACTORS = {"age": "Age", "fairshare": "FairShare", "size": "JobSize", "queue": "Partition", "qos": "QOS"}
PERIOD_S, MAX_AGE_S = 300, 8 * 3600


def table(text):
    return list(csv.DictReader(text.splitlines(), delimiter="|", quoting=csv.QUOTE_NONE))


def seconds(text):
    return timegm(strptime(text, "%Y-%m-%dT%H:%M:%S"))


def samples(path):
    parts = re.split(r"^# (\S+)\n", path.read_text(), flags=re.MULTILINE)
    return {seconds(at): table(text) for at, text in zip(parts[1::2], parts[2::2], strict=True)}


def site(folder, shares):
    """Return a core with the site's policy and this sample's usage, whose hosts are full, and its weights."""
    settings = (folder / "config.txt").read_text()
    weights = {key: int(re.search(rf"Weight{name} += (\d+)", settings)[1]) for key, name in FACTORS.items()}
    usage = {}
    for row in shares:
        if row["User"]:
            usage.setdefault(row["Account"].strip(), {})[row["User"]] = int(row["RawUsage"])
    accounts = [row for row in table((folder / "assoc.txt").read_text()) if not row["User"]]
    bench = Bench(
        *(host(f"n{n}", 16) for n in range((folder / "nodes.txt").read_text().count("NodeName="))),
        job_pick_plugin="builtin_multifactor",
        pickers={
            "builtin_multifactor": json.dumps(weights | {"max_age": MAX_AGE_S, "period": 1, "usage": usage})
        },
        projects={row["Account"]: int(row["Share"]) for row in accounts},
        project_rules=tuple(
            ProjectConfig(
                row["Account"],
                row["ParentName"].replace("root", ""),
                users=tuple(usage.get(row["Account"], ())),
            )
            for row in accounts
        ),
        queues=tuple(
            QueueConfig(name, priority_factor=factor, run_windows=("never",))
            for name, factor in (("batch", 1), ("debug", 4), ("gpu", 1))
        ),
        qos=tuple(
            QosConfig(row["Name"], int(row["Priority"])) for row in table((folder / "qos.txt").read_text())
        ),
    )
    return bench, weights


@pytest.mark.parametrize("run", RUNS)
def test_fair_tree_gives_slurms_ranks(shared, run):
    folder, compared = shared / "slurm/lab" / run, 0
    for shares in samples(folder / "sshare.txt").values():
        core = site(folder, shares)[0].core
        ours = standings(core.config, core.picker_states())
        theirs = {
            (row["Account"].strip(), row["User"]): float(row["FairShare"]) for row in shares if row["User"]
        }
        assert {key: ours[key].factor / ONE for key in theirs} == theirs
        compared += len(theirs)
    assert compared >= 400


@pytest.mark.parametrize(("run", "enforces_limits"), [("multifactor-1a", False), ("outages-1a", True)])
def test_a_jobs_last_period_is_charged_only_where_limits_are_enforced(shared, run, enforces_limits):
    folder = shared / "slurm/lab" / run
    config = load_workload(folder).site.config
    assert json.loads(config.pickers["builtin_multifactor"])["charge_last_period"] is enforces_limits
    at_s, shares = list(samples(folder / "sshare.txt").items())[-1]
    runs = []
    for number, row in enumerate(table((folder / "sacct.txt").read_text()), 1):
        if row["NodeList"] != "None assigned" and seconds(row["Start"]) < at_s:
            billing = int(re.search(r"billing=(\d+)", row["AllocTRES"])[1])
            billing *= 2 if enforces_limits and row["QOS"] == "high" else 1  # its usage factor
            took_s = min(seconds(row["End"]), at_s) - seconds(row["Start"])
            runs.append((job(number, billing, seconds(row["Start"])), max(took_s, 1)))

    def error(charge_last_period):
        bench = Bench(
            host("all", 10_000),
            job_pick_plugin="builtin_multifactor",
            pickers={"builtin_multifactor": json.dumps({"charge_last_period": charge_last_period})},
            fairshare_half_life_ns=config.fairshare_half_life_ns,
        )
        bench.simulate(*runs)
        ours = standings(bench.core.config, bench.core.picker_states())["", None].usage_s
        return abs(ours / sum(int(row["RawUsage"]) for row in shares if row["User"]) - 1)

    assert error(enforces_limits) < 0.03 < error(not enforces_limits)


@pytest.mark.parametrize("run", RUNS)
def test_the_factors_give_slurms_priorities(shared, run):
    folder, compared = shared / "slurm/lab" / run, 0
    history, usage = table((folder / "sacct.txt").read_text()), samples(folder / "sshare.txt")
    for (now_s, printed), shares in zip(samples(folder / "sprio.txt").items(), usage.values(), strict=True):
        bench, weights = site(folder, shares)
        asked = {row["JobIDRaw"]: row for row in history if seconds(row["Submit"]) <= now_s}
        requeued = {
            row["JobIDRaw"] for row in history if row["End"][0].isdigit() and seconds(row["End"]) <= now_s
        }
        specs = []
        for row in (asked[each["JOBID"]] for each in printed):
            hosts = re.search(r"-N (\d+)", row["SubmitLine"])
            fields = {
                "user": row["User"],
                "project": row["Account"],
                "queue": row["Partition"],
                "qos": row["QOS"],
            }
            fields["resreq"] = f"span[hosts={hosts[1]}]" if hosts else "span[any]"
            throttled = re.search(
                r"--array=\S+%", row["SubmitLine"]
            )  # its tasks age while they are held back
            since_s = seconds(row["Submit" if throttled else "Eligible"])
            specs.append(job(int(row["JobIDRaw"]), int(row["ReqCPUS"]), since_s, **fields))
        bench.go(*specs, at=now_s)
        late = weights["age"] * PERIOD_S // MAX_AGE_S + 2
        for row in printed:
            ours = queries.explain(bench.core, int(row["JOBID"])).factors
            for key in ("fairshare", "size", "queue", "qos"):
                assert abs(ours[key] - int(row[FACTORS[key].upper()])) <= 1, (now_s, row, ours)
            if (
                row["JOBID"] in requeued
            ):  # Slurm shows its old age for a while, and the history has no new one
                continue
            assert -2 <= ours["age"] - int(row["AGE"]) <= late, (now_s, row, ours)
            assert -3 <= sum(ours.values()) - int(row["PRIORITY"]) <= late
            compared += 1
    assert compared >= 400
