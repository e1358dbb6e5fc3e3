"""A generated month of a Slurm site: `xce simulate`, whole process, and the same site at twice the size.

The site has 1,000 hosts of six kinds, 500 users in a tree, limits by QOS, multifactor priority and Slurm's
backfill with its default settings. Each user has a few habits, and submits them in bursts and arrays, more
by day than by night. Together they ask for the part of the hosts that `LOAD` gives.
"""

import csv
import math
import os
import random
import subprocess
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import tomli_w

from benchmarks.harness import SMALL, program, report

HOUR, DAY = 3600, 86400
DAYS, JOBS, USERS = 30, 500_000, 500
LIMITS_H = [0.5, 1, 2, 4, 8, 12, 24, 48, 96]
HOSTS = {  # count, slots, GiB, weight, GPUs
    "old": (200, 32, 128, 10, 0),
    "intel": (400, 48, 192, 20, 0),
    "amd": (260, 128, 512, 30, 0),
    "fat": (20, 96, 2048, 50, 0),
    "a100": (80, 64, 512, 100, 4),
    "h100": (40, 96, 1024, 200, 8),
}
BATCH = ["old", "intel", "amd"]
# Of a kind of host, what whole-host jobs take; of all in `BATCH`, what the others do. That is 85% of those.
LOAD = {"intel": 0.2, "amd": 0.6, "shared": 0.45, "fat": 0.5, "gpu": 0.8}


class Habit(NamedTuple):
    pool: str  # a kind of host that it takes whole, or else a key of `LOAD`
    slots: int
    resreq: str
    gpus: int  # in all
    typical_s: float
    bursts: list[int]  # how many jobs come together


def site(scale):
    names = {kind: f"{kind}-[0001-{count * scale:04}]" for kind, (count, *_) in HOSTS.items()}
    hosts = {
        names[kind]: {"slots": slots, "mem": f"{gib}G", "weight": weight, "attributes": {"kind": kind}}
        | ({"gpus": gpus, "gpu_model": kind} if gpus else {})
        for kind, (_, slots, gib, weight, gpus) in HOSTS.items()
    }
    projects = {f"faculty{n}": {"priority": 10 + 5 * n} for n in range(5)}
    for lab in range(50):
        users = [f"user{n}" for n in range(lab, USERS, 50)]
        projects[f"lab{lab}"] = {"parent": f"faculty{lab % 5}", "priority": 1 + lab % 4, "default_for": users}
    return {
        "scheduler": {"job_pick_plugin": "builtin_multifactor", "backfill": "slurm", "default_qos": "normal"},
        "pickers": {"builtin_multifactor": {"age": 3000, "fairshare": 10_000, "qos": 5000, "size": 2000}},
        "queues": {
            "batch": {"hosts": [names[kind] for kind in BATCH]},
            "debug": {"hosts": f"old-[0001-{16 * scale:04}]", "priority": 1, "max_time": "30m"},
            "fat": {"hosts": names["fat"]},
            "gpu": {"hosts": [names["a100"], names["h100"]], "billing": {"slots": 1, "gpus": 16}},
        },
        "qos": {
            "normal": {
                "priority": 5,
                "max_per_user": {"jobs": 500, "slots": 8192 * scale, "gpus": 64 * scale},
            },
            "high": {"priority": 10, "usage_factor": 2, "max_per_user": {"jobs": 10}},
            "long": {"priority": 2, "max": {"slots": 20_000 * scale}, "max_per_user": {"jobs": 100}},
        },
        "projects": projects,
        "hosts": hosts,
    }


def habit(draw):
    """Return something that a user runs again and again."""
    style = draw.choices(["serial", "threads", "tasks", "nodes", "fat", "gpu"], [30, 28, 9, 10, 3, 20])[0]
    typical_s = min(draw.lognormvariate(8, 1.3), 2 * DAY)
    kind = draw.choice(["intel", "amd", "amd"])
    select = f"select[kind == {kind}] " * (draw.random() < 0.2)
    per_slot = f"rusage[mem={draw.choice([1000, 2000, 2000, 3500])}/slot]"
    if style == "serial":
        resreq = f"{select}rusage[mem={draw.choice([1, 2, 4, 8, 16])}G]"
        return Habit("shared", 1, resreq, 0, typical_s, [1, 1, 1, 2, 5, 20, 50, 200])
    if style == "threads":
        slots = draw.choice([2, 4, 4, 8, 8, 16, 24, 32])
        resreq = select + draw.choice([per_slot, f"rusage[mem={draw.choice([8, 16, 32, 64, 100])}G]"])
        return Habit("shared", slots, resreq, 0, typical_s, [1, 1, 1, 2, 4, 10, 25, 50])
    if style == "tasks":
        slots = draw.choice([48, 64, 96, 128, 200, 256, 512])
        return Habit("shared", slots, f"{select}{per_slot} span[any]", 0, typical_s, [1, 1, 1, 2, 4, 8])
    if style == "nodes":
        count, each = draw.choice([1, 2, 2, 4, 4, 8, 8, 16, 32, 64]), HOSTS[kind][1]
        resreq = f"select[kind == {kind}] span[hosts={count}, exclusive]"
        return Habit(kind, count * each, resreq, 0, typical_s, [1, 1, 1, 2, 3, 6])
    if style == "fat":
        resreq = f"rusage[mem={draw.choice([300, 500, 1000])}G]"
        return Habit("fat", draw.choice([8, 24, 48]), resreq, 0, typical_s, [1, 1, 2, 5])
    gpus, count = draw.choices([(1, 1), (2, 1), (4, 1), (4, 2), (4, 8)], [12, 3, 3, 1, 0.3])[0]
    model = draw.choice(["", "", " gpu[model=a100]", " gpu[model=h100]"])
    resreq = f"rusage[mem={gpus * draw.choice([32, 64, 100])}G, gpus={gpus}]{model} span[hosts={count}]"
    slots = count * gpus * draw.choice([4, 8, 12])
    return Habit(
        "gpu", slots, resreq, gpus * count, typical_s, [1, 1, 1, 2, 4, 10, 30][: 7 if gpus < 4 else 5]
    )


def busy_moment(draw):
    while True:
        at = draw.uniform(0, DAYS * DAY)
        if draw.random() < (0.65 - 0.35 * math.cos(at / DAY * math.tau)) * (0.5 if at // DAY % 7 > 4 else 1):
            return at


def bursts(scale, draw):
    """Return (time, user, habit, jobs) for each time that somebody submits."""
    habits = [[habit(draw) for _ in range(draw.randint(1, 5))] for _ in range(USERS)]
    activity = list(accumulate(draw.lognormvariate(0, 1.2) for _ in range(USERS)))
    found, left = [], JOBS * scale
    while left:
        user = draw.choices(range(USERS), cum_weights=activity)[0]
        chosen = draw.choice(habits[user])
        count = min(draw.choice(chosen.bursts), left)
        found.append((busy_moment(draw), user, chosen, count))
        left -= count
    return found


def rows(scale, seed):
    draw = random.Random(seed)
    submitted = bursts(scale, draw)
    # Run times are stretched, pool by pool, until the work is the planned part of what the hosts can do.
    sizes = {kind: count * scale * (gpus or slots) for kind, (count, slots, _, _, gpus) in HOSTS.items()}
    room = {kind: LOAD[kind] * sizes[kind] for kind in ("intel", "amd")} | {
        "shared": LOAD["shared"] * sum(sizes[kind] for kind in BATCH),
        "fat": LOAD["fat"] * sizes["fat"],
        "gpu": LOAD["gpu"] * (sizes["a100"] + sizes["h100"]),
    }
    work = dict.fromkeys(room, 0)
    for _, _, chosen, count in submitted:
        work[chosen.pool] += count * (chosen.gpus or chosen.slots) * chosen.typical_s
    for at, user, (pool, width, resreq, _, typical_s, _), count in submitted:
        typical_s *= room[pool] * DAYS * DAY / work[pool]
        queue = pool if pool in ("fat", "gpu") else "batch"
        wanted_s = min(typical_s * draw.uniform(1.5, 6), max(1.5 * typical_s, 2 * DAY))
        limit_s = int(HOUR * next((hours for hours in LIMITS_H if hours * HOUR >= wanted_s), LIMITS_H[-1]))
        qos = "long" if limit_s > 2 * DAY else "high" if count < 5 and draw.random() < 0.05 else ""
        if limit_s <= HOUR / 2 and queue == "batch" and width <= 32 and count < 5 and "select" not in resreq:
            queue = "debug"
        tasks = count if count >= 20 and draw.random() < 0.5 else 1
        array = f"1-{tasks}{draw.choice(['', '', '%20', '%50'])}" * (tasks > 1)
        for _ in range(count // tasks):
            at += draw.expovariate(1 / 2)
            failed = draw.random() < 0.05
            run_s = draw.uniform(1, 60) if failed else typical_s * draw.lognormvariate(-0.07, 0.5)
            run_s = min(math.ceil(run_s), limit_s)
            yield int(at), run_s, width, limit_s, f"user{user}", queue, qos, resreq, array


def write(folder, scale, days=DAYS, seed=1):
    """Write the site and the jobs of its first days, and return the arguments of `xce simulate`."""
    jobs, cluster = Path(folder, f"jobs-{scale}.csv"), Path(folder, f"site-{scale}.toml")
    cluster.write_text(tomli_w.dumps(site(scale)))
    with jobs.open("w", newline="") as file:
        file.write("job_id,submit,runtime,slots,time_limit,user,queue,qos,resreq,array\n")
        early = sorted(row for row in rows(scale, seed) if row[0] < days * DAY)
        csv.writer(file).writerows((f"j{number}", *row) for number, row in enumerate(early))
    return [jobs, "--cluster", cluster]


def simulate(*arguments):
    """Return the seconds and the peak GB of the whole process."""
    started = time.perf_counter()
    run = subprocess.Popen([program("xce"), "simulate", *arguments], stdout=subprocess.DEVNULL)
    _, run.returncode, usage = os.wait4(run.pid, 0)
    assert run.returncode == 0
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 10**9


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        days = 0.1 if SMALL else DAYS
        took, peak = simulate(*write(folder, 1, days))
        report("A month: 500,000 jobs on 1,000 hosts", f"{took:.1f} s, {peak:.2f} GB", "60 s, 2 GB")
        twice, peak = simulate(*write(folder, 2, days))
        figure = f"{twice:.1f} s, {twice / took:.1f} times as long, {peak:.2f} GB"
        report("Twice the jobs on twice the hosts", figure, "at most 5")
        took, _ = simulate(*write(folder, 1, days / 3), "--load", "1.2")
        report("Its first ten days at --load 1.2, more than it can run", f"{took:.1f} s")
        for mode in ("easy", "conservative"):
            took, _ = simulate(*write(folder, 1, days / 15), "--backfill", mode)
            report(f"Its first two days under {mode}", f"{took:.1f} s")
