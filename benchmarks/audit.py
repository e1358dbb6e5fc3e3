"""What `xce audit` finds on days of real Slurm, with and without their files, and how its time grows.

usage: python -m benchmarks.audit [FOLDER]
"""

import re
import shutil
import sys
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.harness import SHARED, SMALL, program, report, seconds
from xce.analysis import audit, load_workload

LAB = SHARED / "slurm" / "lab"
WITHHELD = shutil.ignore_patterns("qos.txt", "events.txt", "reservations.txt")
IDS_A_DAY = 5000


def describe(folder):
    found = audit(load_workload(folder))
    left = sum(share.share for share in found.shares_with_findings if share.cause == "unexplained")
    errors = " to ".join(f"{fit.error_by_job_s / 60:.1f}" for fit in found.check.fits[:2])
    kinds = dict(Counter(finding.kind for finding in found.findings))
    return f"unexplained {found.unexplained:.1%} to {left:.1%}, error by job {errors} min, {kinds}"


def repeat_day(text, days, file):
    """Write a day's jobs again for each of so many days."""
    header, _, rows = text.partition("\n")
    print(header, file=file)
    for day in range(days):
        dates = {
            date: f"{datetime.fromisoformat(date) + timedelta(day):%Y-%m-%d}"
            for date in set(re.findall(r"\d{4}-\d\d-\d\d", rows))
        }
        moved = re.sub(r"\d{4}-\d\d-\d\d", lambda match, dates=dates: dates[match[0]], rows)
        ids = r"(?m)^\d+|(?<=afterany:)\d+|(?<=\d\|)\d+(?=\|u\d)"
        file.write(re.sub(ids, lambda match, day=day: str(int(match[0]) + day * IDS_A_DAY), moved))


def main(folder=LAB):
    runs = sorted(path.parent for path in Path(folder).glob("*/sacct.txt"))
    for run in runs[:1] if SMALL else runs:
        report(run.name, describe(run))
        if "AccountingStorageEnforce" in (run / "slurm.conf").read_text():  # it has limits
            with tempfile.TemporaryDirectory() as scratch:
                report(
                    "  without its files", describe(shutil.copytree(run, f"{scratch}/run", ignore=WITHHELD))
                )
    for days in () if folder != LAB else (1,) if SMALL else (1, 16, 160):
        with tempfile.TemporaryDirectory() as scratch:
            for name in ("slurm.conf", "gres.conf", "assoc.txt"):
                shutil.copyfile(LAB / "outages-1a" / name, f"{scratch}/{name}")
            with open(f"{scratch}/sacct.txt", "w") as file:
                repeat_day((LAB / "outages-1a/sacct.txt").read_text(), days, file)
            took_s = seconds([program("xce"), "audit", scratch])
            report(f"xce audit, outages-1a without its files, {days} times over", f"{took_s:.0f} s")


if __name__ == "__main__":
    if not SHARED.is_dir():
        sys.exit(f"this benchmark needs {SHARED}")
    main(*(word for word in sys.argv[1:] if word != "--small"))
