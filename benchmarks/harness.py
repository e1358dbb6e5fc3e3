"""What the benchmarks share. Rivals run in alternation, so that a ratio comes from one run."""

import compileall
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
SMALL = "--small" in sys.argv  # tiny inputs and one round: checks that a benchmark works, measures nothing
ROUNDS = 1 if SMALL else 3
signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that a scratch cluster is stopped

TRACES = {
    "KTH-SP2": ("KTH-SP2-1996-2.1-cln.swf.gz", 100),
    "SDSC-BLUE": ("SDSC-BLUE-2000-4.2-cln.swf.gz", 1152),
    "CEA-Curie": ("CEA-Curie-2011-2.1-cln.swf.gz", 93312),
}


def program(name):
    """Return the path of an installed command such as `xce`."""
    return str(Path(sys.executable).with_name(name))


def trace(name):
    path = SHARED / "traces" / TRACES[name][0]
    if not path.exists():
        sys.exit(f"this benchmark needs {path}")
    return str(path)


def flat_pool(name, backfill):
    """Return the command that runs the yardstick scheduler on a log."""
    return [
        sys.executable,
        str(SHARED / "reference" / "flat_pool.py"),
        trace(name),
        str(TRACES[name][1]),
        backfill,
    ]


@contextmanager
def users_cluster():
    """Start a scratch cluster, and work as its user does: in its folder, with Slurm's commands in slurm/."""
    import xce
    from tests.cluster import LiveCluster
    from xce.slurm.commands.link import link

    compileall.compile_dir(os.path.dirname(xce.__file__), quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as scratch, LiveCluster(scratch).start() as cluster, chdir(scratch):
        os.environ.pop("XCE_CREDENTIALS", None)
        os.environ["XCE_DIR"] = cluster.directory.path
        link("slurm")
        yield cluster


def seconds(work):
    """Return the wall time of a function, or of a command given as a list."""
    started = time.perf_counter()
    if callable(work):
        work()
    else:
        subprocess.run(work, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def alternate(*works, rounds=ROUNDS):
    """Time each in turn, several times over, and return the median of each."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def report(what, figure, target=""):
    print(f"{what:<58} {figure}" + (f"  (target: {target})" if target else ""), flush=True)
