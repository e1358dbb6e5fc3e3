"""Runs every benchmark, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

failed = []
for script in sorted(Path(__file__).parent.glob("*.py")):
    if script.stem not in ("__main__", "harness"):
        print(f"\n== {script.stem}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{script.stem}", *sys.argv[1:]]).returncode:
            failed.append(script.stem)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
