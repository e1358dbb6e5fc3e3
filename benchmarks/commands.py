"""The whole-process time of the users' commands, against the imports that none of them can avoid."""

import os
import sys

from benchmarks.harness import SMALL, alternate, program, report, users_cluster

ROUNDS = 1 if SMALL else 21


def stand_ins(pending):
    lines = [
        "sbatch -H --wrap true",
        "sbatch -H -n1 -c1 -t 5 --mem=1M -J name -o /dev/null --wrap true",
        "srun --version",
        "salloc --version",
        f"squeue -j {pending}",
        f"sacct -j {pending}",
        f"scontrol show job {pending}",
        "scancel --name=nothing",
        "sinfo",
    ]
    submit = [program("xce"), "submit", "--hold", "--output", os.devnull, "true"]
    submit_s, *times_s = alternate(submit, *(f"slurm/{line}".split() for line in lines), rounds=ROUNDS)
    for line, time_s in zip(lines, times_s, strict=True):
        report(line, f"{time_s / submit_s:.2f}x xce submit", "1x")


def main(cluster):
    done = str(cluster.wait(cluster.submit("echo", "hello")).id)
    for _ in range(10):
        pending = str(cluster.submit("true", held=True))
    commands = {
        "submit": ["--output", os.devnull, "true"],
        "jobs": [],
        "why": [pending],
        "wait": [done],
        "logs": [done],
        "modify": [pending, "--priority", "1"],
        "hosts": [],
        "queues": [],
    }
    lines = [[program("xce"), name, *arguments] for name, arguments in commands.items()]
    floor_s, *times_s = alternate([sys.executable, "-c", "import click, msgspec"], *lines, rounds=ROUNDS)
    report('python -c "import click, msgspec"', f"{floor_s * 1000:.0f} ms")
    for name, time_s in zip(commands, times_s, strict=True):
        report(f"xce {name}", f"{time_s / floor_s:.2f}x", "1.3x" if name in ("submit", "jobs") else "")
    stand_ins(pending)


if __name__ == "__main__":
    with users_cluster() as live:
        main(live)
