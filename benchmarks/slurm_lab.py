"""How near simulations come to days that real Slurm scheduled, against how near Slurm comes to itself.

usage: python -m benchmarks.slurm_lab [SEEDS [FOLDER]]

FOLDER holds runs such as `multifactor-1a` and `multifactor-1b`, which got the same commands, and
`multifactor-1-weights`, which got them on a changed site. Seed 0 is a plain `xce simulate`. Each further
one moves every run time by up to two seconds, as Slurm's do.
"""

import random
import re
import runpy
import sys
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from statistics import fmean, stdev

from msgspec.structs import replace

from benchmarks.harness import SHARED, SMALL, alternate, program, report
from xce.analysis import load_workload, simulate
from xce.text.terminal import format_table
from xce.text.units import SECOND_NS


def simulated_waits(run, real, seed, cluster=None):
    workload, jitter = load_workload(run), random.Random(seed)
    if seed:
        workload = replace(
            workload, run_ns=[each + jitter.randint(-2, 2) * SECOND_NS for each in workload.run_ns]
        )
    columns = simulate(workload, cluster).columns()
    starts = zip(columns["job_id"], columns["start"], strict=True)
    return {job: start - real[job]["submit"] for job, start in starts if start and job in real}


def main(seeds="1" if SMALL else "4", folder=SHARED / "slurm" / "lab"):
    if not SHARED.is_dir():
        sys.exit(f"this benchmark needs {SHARED}")
    scorer = runpy.run_path(str(SHARED / "reference" / "slurm-lab" / "score.py"))
    score, waits_of, seeds = scorer["score"], scorer["waits_of"], range(int(seeds))
    real = {path.parent: scorer["read_run"](path.parent) for path in sorted(Path(folder).glob("*/sacct.txt"))}
    sites = defaultdict(list)
    for run in real:
        sites[re.sub(r"(?<=\d)[a-z]$|-[a-z]$", "", run.name)].append(run)
    what_ifs = {after: before for before in sites for after in sites if after.startswith(f"{before}-")}

    rows, errors = [], []
    for site, runs in sites.items():
        if site in what_ifs or (SMALL and rows):
            continue
        own = fmean(
            score(real[one], waits_of(other, real[one]))["job_error"] for one, other in permutations(runs, 2)
        )
        ours = [score(real[run], simulated_waits(run, real[run], seed)) for run in runs for seed in seeds]
        error, wait_s, real_s, matched = (
            fmean(each[key] for each in ours) for key in ("job_error", "wait_s", "real_s", "matched")
        )
        errors.append((own, error))
        figures = (
            f"{own:.1%}",
            f"{error:.1%}",
            f"{error / own:.2f}",
            f"{wait_s / real_s - 1:+.1%}",
            f"{matched:.1%}",
        )
        rows.append([site, str(len(runs)), *figures])
    own, error = map(fmean, zip(*errors, strict=True))
    rows.append(["mean", "", f"{own:.1%}", f"{error:.1%}", f"{error / own:.2f}", "", ""])
    print(*format_table(["SITE", "RUNS", "SLURM", "XCE", "RATIO", "MEAN WAIT", "MATCHED"], rows), sep="\n")

    for site, (run, *_) in sites.items():
        if site not in what_ifs:
            (took,) = alternate([program("xce"), "simulate", run])
            report(f"xce simulate {run.name}, whole process", f"{took:.2f} s", "under 0.5 s")

    for after, before in what_ifs.items():
        if not SMALL:
            run = sites[before][0]
            was, now = (
                [fmean(job["wait"] for job in real[each].values()) for each in sites[name]]
                for name in (before, after)
            )
            noise = (
                f" ± {sum(stdev(means) ** 2 / len(means) for means in (was, now)) ** 0.5:.0f}"
                if now[1:]
                else ""
            )
            base, changed = (
                fmean(fmean(simulated_waits(run, real[run], seed, cluster).values()) for seed in seeds)
                for cluster in (None, sites[after][0])
            )
            really = f"{fmean(now) - fmean(was):+.0f}{noise}"
            print(f"{after}: the mean wait changes by {changed - base:+.0f} s; really {really} s")


if __name__ == "__main__":
    main(*(word for word in sys.argv[1:] if word != "--small"))
