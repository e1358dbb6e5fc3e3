"""What a report, a grid and a CSV add to a simulation, at a usual size and at ten times that."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.harness import SMALL, alternate, program, report


def write_log(path, jobs):
    """Write an SWF log that keeps 1,024 slots about 80% busy."""
    random, submit = Random(1), 0.0
    with open(path, "w") as file:
        file.write("; MaxProcs: 1024\n")
        for job in range(1, jobs + 1):
            submit += random.expovariate(1 / 70)
            run, slots = 1 + int(random.expovariate(1 / 1800)), 1 << random.randrange(8)
            limit, user = 3600 * (run // 3600 + random.randint(1, 3)), int(random.paretovariate(0.4)) % 5000
            file.write(f"{job} {int(submit)} -1 {run} {slots} -1 -1 {slots} {limit} -1 1 {user} {user % 40}")
            file.write(" -1" * 5 + "\n")


def main():
    with TemporaryDirectory() as scratch:
        log, page = Path(scratch, "log.swf"), Path(scratch, "report.html")
        plain = [program("xce"), "simulate", log, "--backfill=easy"]
        extras = {
            "--report": ["--report", page],
            "--jobs-csv": ["--jobs-csv", Path(scratch, "jobs.csv")],
            "a second variant": ["--backfill=greedy"],
        }
        for jobs in (500,) if SMALL else (100_000, 1_000_000):
            write_log(log, jobs)
            plain_s, *times_s = alternate(plain, *(plain + extra for extra in extras.values()), rounds=1)
            for name, time_s in zip(extras, times_s, strict=True):
                report(
                    f"xce simulate with {name}, {jobs:,} jobs",
                    f"{time_s:.2f} s, {time_s / plain_s:.1f}x a plain run",
                )
            report(f"Size of the report, {jobs:,} jobs", f"{page.stat().st_size / 1e6:.2f} MB", "under 5 MB")


if __name__ == "__main__":
    main()
