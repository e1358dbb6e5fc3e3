"""`xce simulate`, whole process, against the yardstick and against itself under harder conditions."""

import gzip
import random
import tempfile
from pathlib import Path

import tomli_w

from benchmarks.harness import SMALL, alternate, flat_pool, program, report, seconds, trace

PLUGIN = """
from xce.pickers import picker

@picker("shortest")
def shortest(job):
    return job.limit_ns
"""
UNLIKE = {
    "a[1-2400]": {"slots": 16, "mem": "64G"},
    "b[1-1200]": {"slots": 32, "mem": "256G"},
    "fat[1-129]": {"slots": 64, "mem": "1024G"},
    "gpu[1-344]": {"slots": 24, "mem": "192G", "gpus": 4},
}


def simulate(workload, *options):
    return [program("xce"), "simulate", str(workload), "--json", "--backfill", *options]


def against_the_yardstick():
    runs = [("KTH-SP2", "easy", "at most 1")]
    if not SMALL:
        runs += [("SDSC-BLUE", "easy", "at most 0.8"), ("CEA-Curie", "easy", "at most 0.58")]
        runs += [("SDSC-BLUE", "greedy", "at most 2"), ("SDSC-BLUE", "none", "at most 2")]
    for log, mode, target in runs:
        ours, theirs = alternate(simulate(trace(log), mode), flat_pool(log, mode))
        report(
            f"{log}, {mode}, against flat_pool.py",
            f"{ours:.2f} s / {theirs:.2f} s = {ours / theirs:.2f}",
            target,
        )


def harder_policies(scratch):
    log, hosts = ("KTH-SP2", '[1-25]"]\nslots = 4') if SMALL else ("CEA-Curie", '[1-5832]"]\nslots = 16')
    cluster = scratch / "cluster.toml"
    cluster.write_text(f'[hosts."node{hosts}\n')
    variants = {
        "easy on hosts": ("at most 3", "easy", "--cluster", cluster),
        "conservative on one pool": ("at most 2.5", "conservative"),
        "conservative on hosts": ("at most 15", "conservative", "--cluster", cluster),
        "easy on one pool": ("at most 0.58", "easy"),
        "fair share on one pool": ("", "easy", "--picker", "builtin_fairshare"),
    }
    runs = (simulate(trace(log), *options) for _, *options in variants.values())
    theirs, *ours = alternate(flat_pool(log, "easy"), *runs, rounds=1)
    for (name, (target, *_)), took in zip(variants.items(), ours, strict=True):
        figure = f"{took:.1f} s / {theirs:.1f} s = {took / theirs:.2f}"
        report(f"{log}, {name}, against flat_pool.py", figure, target)


def unlike_hosts(scratch):
    """Part of a log, with the memory and GPUs that each user is taken to ask for at each width."""
    lines = gzip.decompress(Path(trace("CEA-Curie")).read_bytes()).decode("latin-1").splitlines()
    jobs = [line.split() for line in lines[100_000 : 100_300 if SMALL else 125_000]]
    rows = ["job_id,submit,runtime,slots,time_limit,user,resreq\n"]
    for number, submit, _, run, _, _, _, slots, limit, _, _, user, *_ in jobs:
        draw = random.Random(f"{user} {slots}")
        mem = draw.choice([1000, 2000, 2000, 4000, 7000]) if int(slots) < 20_000 else 2000
        resreq = f"rusage[mem={mem}/slot]" + " span[any]" * (int(slots) > 16)
        if int(slots) <= 16 and draw.random() < 0.15:
            resreq = f"rusage[mem=8G, gpus={draw.choice([1, 2, 4])}]"
        if min(int(run), int(slots), int(limit)) > 0:
            rows.append(f'{number},{submit},{run},{slots},{limit},u{user},"{resreq}"\n')
    (scratch / "unlike.csv").write_text("".join(rows))
    (scratch / "unlike.toml").write_text(tomli_w.dumps({"hosts": UNLIKE}))
    for mode in ("easy", "conservative"):
        run = simulate(scratch / "unlike.csv", mode, "--cluster", scratch / "unlike.toml", "--load", "1.15")
        report(f"Part of CEA-Curie on unlike hosts, {mode}", f"{seconds(run):.1f} s")


def a_plugin(scratch):
    log = "KTH-SP2" if SMALL else "SDSC-BLUE"
    (scratch / "plugin.py").write_text(PLUGIN)
    plugin, built_in = alternate(
        simulate(trace(log), "easy", "--plugin", scratch / "plugin.py", "--picker", "shortest"),
        simulate(trace(log), "easy", "--picker", "builtin_sjf"),
    )
    report(f"{log}, a key function, against builtin_sjf", f"{plugin / built_in:.2f}", "at most 1.5")


def growth(what, small, large):
    tenth, whole = alternate(small, large)
    report(
        f"Ten times the jobs: {what}", f"{whole:.2f} s / {tenth:.2f} s = {whole / tenth:.1f}", "at most 15"
    )


def deep_backlogs(scratch):
    def burst(count):
        draw = random.Random(count)
        path = scratch / f"burst-{count}.csv"
        limits = [draw.randint(60, 86400) for _ in range(count)]
        rows = [
            f"{n},0,{draw.randint(1, limit)},{draw.randint(1, 64)},{limit}\n"
            for n, limit in enumerate(limits, 1)
        ]
        path.write_text("job_id,submit,runtime,slots,time_limit\n" + "".join(rows))
        return simulate(path, "easy", "--slots", "256")

    for count in (200,) if SMALL else (2_000, 20_000):
        growth(f"a burst of {10 * count:,}", burst(count), burst(10 * count))
    if not SMALL:
        lines = gzip.decompress(Path(trace("SDSC-BLUE")).read_bytes()).splitlines(keepends=True)
        (scratch / "tenth.swf").write_bytes(b"".join(lines[: len(lines) // 10]))
        logs = scratch / "tenth.swf", trace("SDSC-BLUE")
        growth("SDSC-BLUE at load 1.5", *(simulate(log, "easy", "--load", "1.5") for log in logs))


if __name__ == "__main__":
    against_the_yardstick()
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in (a_plugin, deep_backlogs, harder_policies, unlike_hosts):
            benchmark(Path(folder))
