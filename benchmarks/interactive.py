"""What `xce run` adds to its own start, and how fast and in how much memory it carries a gigabyte."""

import hashlib
import os
import subprocess
import sys
import time

from benchmarks.harness import SMALL, alternate, program, report, users_cluster

ROUNDS = 1 if SMALL else 41
MIB = 8 if SMALL else 1024
RUN = [program("xce"), "run"]


def peak_mib(pid):
    with open(f"/proc/{pid}/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("VmHWM")) >> 10


def pipe_through(cluster):
    block, sent, received = os.urandom(1 << 20), hashlib.sha1(), hashlib.sha1()
    source = f"import sys; block = sys.stdin.buffer.read(); sys.stdout.buffer.writelines([block] * {MIB})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    began = time.perf_counter()
    with (
        subprocess.Popen([sys.executable, "-c", source], **pipes) as writer,
        subprocess.Popen([*RUN, "cat"], stdin=writer.stdout, stdout=subprocess.PIPE) as client,
    ):
        writer.stdin.write(block)
        writer.stdin.close()
        for mib in range(MIB):
            received.update(client.stdout.read(1 << 20))
            if mib == MIB - 4:  # while it still runs
                peaks = {"client": peak_mib(client.pid)}
    rate = MIB / (time.perf_counter() - began)
    for _ in range(MIB):
        sent.update(block)
    assert received.digest() == sent.digest() and client.returncode == 0
    peaks |= {name: peak_mib(cluster.daemons[name].pid) for name in ("controller", "node1")}
    peaks["keeper"] = peak_mib(*cluster.keepers("node1"))
    report(f"{MIB:,} MiB through `xce run cat`, there and back, whole", f"{rate:,.0f} MiB/s")
    report("  peak memory", ", ".join(f"{name} {mib} MiB" for name, mib in peaks.items()))


def main(cluster):
    def only_start():  # it loads everything, and refuses these options before it connects
        assert subprocess.run([*RUN, "--pty", "--each-host", "true"], capture_output=True).returncode == 2

    start_s, true_s, run_s = alternate(only_start, ["true"], [*RUN, "true"], rounds=ROUNDS)
    report("the start of xce run, and true by itself", f"{start_s * 1000:.0f} ms, {true_s * 1000:.1f} ms")
    report("what `xce run -- true` adds to those", f"{(run_s - start_s - true_s) * 1000:.1f} ms", "20 ms")
    pipe_through(cluster)


if __name__ == "__main__":
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with users_cluster() as live:
        main(live)
