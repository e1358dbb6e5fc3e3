"""The whole-process time of listing a long queue, as one array and as single jobs of many kinds."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.harness import ROUNDS, SMALL, alternate, program, report, users_cluster
from xce.text.units import MINUTE_NS

JOBS = 100 if SMALL else 100_000
SUBMITTERS = 20
LINES = ("squeue", "squeue -r", "squeue -o %i,%j,%Q", "squeue -o %i,%k", "squeue -o %i,%o")
LINES += ("xce jobs", "xce jobs --json")


def submit_array(cluster):
    return [cluster.submit("true", indices=tuple(range(JOBS)), limit_ns=MINUTE_NS)]


def submit_singly(cluster):
    """Each job has a name of its own, and one of 40 requests."""

    def submit(first):
        own, labels = cluster.connect(), {"line": "sbatch -t 10 fit.sh", "host": "login", "script": "/fit.sh"}
        return [
            cluster.submit(
                "true",
                link=own,
                name=f"fit{n}",
                slots=n % 2 + 1,
                limit_ns=(n // 2 % 20 + 1) * MINUTE_NS,
                labels=labels,
            )
            for n in range(first, JOBS, SUBMITTERS)
        ]

    with ThreadPoolExecutor(SUBMITTERS) as pool:
        return [each for some in pool.map(submit, range(SUBMITTERS)) for each in some]


def cpu_s(cluster):
    daemons = (psutil.Process(cluster.daemons[name].pid).cpu_times() for name in ("controller", "scheduler"))
    return sum(os.times()[2:4]) + sum(each.user + each.system for each in daemons)


def main(cluster):
    cluster.wait_state(cluster.submit("sleep", "3600", slots=2), "running")
    commands = [
        [program(name) if name == "xce" else f"slurm/{name}", *rest] for name, *rest in map(str.split, LINES)
    ]
    for shape, submit in (("in an array", submit_array), ("single jobs", submit_singly)):
        ids = submit(cluster)
        for line, command in zip(LINES, commands, strict=True):
            before_s = cpu_s(cluster)
            [time_s] = alternate(command)
            figure = f"{time_s:.2f} s; {(cpu_s(cluster) - before_s) / ROUNDS:.2f} s of CPU with the daemons'"
            report(f"{line}, {JOBS:,} pending {shape}", figure, "1 s" * (line == "squeue"))
        cluster.cancel(*ids)


if __name__ == "__main__":
    with users_cluster() as live:
        main(live)
