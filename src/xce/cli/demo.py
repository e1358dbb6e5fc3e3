"""`xce demo`: a tour that runs the real commands on a scratch cluster, and shows what they print.

Nothing is left running. A signal only sets a flag that is looked at between short steps, so no step is
cut in half, and the cluster is always stopped by its own `xce down`.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import click

from xce.client import Client, JobInfo, JobState, XceError
from xce.client.client import ACTIVE
from xce.client.programs import find_program
from xce.local.supervisor import program
from xce.text.terminal import printable
from xce.text.units import SECOND_NS

SLOTS = 8
RECORDING = "recordings/flight"
REPORT = "report.html"
SITE = Path(__file__).with_name("demo_site")  # untold.txt and slurm.conf of examples/history
_CHART_WIDTH = 56
_WAIT_STEP_S = 0.2
_MOST_WAIT_STEPS = 600


class Tour:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.signal = 0  # the one that asked it to stop

    def check(self) -> None:
        if self.signal:
            raise click.Abort

    def heading(self, title: str, text: str) -> None:
        self.check()
        click.secho(f"\n{title}", bold=True, fg="cyan")
        click.echo(textwrap.fill(text, 78))

    def show(self, line: str, *starts: str) -> None:
        """Run a command, and print it with its output, or with only the paragraphs that start so."""
        self.check()
        click.echo("\n  " + click.style("$ " + line.replace("\n", " \\\n      "), bold=True))
        text = self.run(line).rstrip()
        if starts:
            text = "\n\n".join(one for one in text.split("\n\n") if one.startswith(starts)) + "\n..."
        click.echo(textwrap.indent(printable(text), "  "))

    def run(self, line: str) -> str:
        done = subprocess.run(
            program(*shlex.split(line)),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        if self.signal and done.returncode == -self.signal:  # hit just before it had its own session
            return self.run(line)
        if done.returncode:
            raise XceError(f"`{line}` failed; the demo's files are in {self.folder}\n{done.stdout.rstrip()}")
        return done.stdout


@click.command()
def demo() -> None:
    """Run and replay real jobs, then audit a Slurm history.

    It uses a new scratch directory, touches no other cluster, and leaves nothing running.

    \b
    Example:
      xce demo
    """
    tour = Tour(Path(tempfile.mkdtemp(prefix="xce-demo-")))
    os.environ["XCE_DIR"] = str(tour.folder)
    os.environ.pop("XCE_CREDENTIALS", None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: setattr(tour, "signal", received))
    click.secho("XCE: a batch scheduler that can show its work", bold=True)
    click.echo(printable(f"This takes about fifteen seconds, in {tour.folder}."))
    try:
        try:
            puzzled = _run_live(tour)
        finally:
            tour.run("xce down --force")
        _look_back(tour)
        _ask_of_a_site(tour)
    except click.Abort:
        shutil.rmtree(tour.folder, ignore_errors=True)
        click.echo("\nInterrupted. The demo's cluster is stopped, and its files are removed.", err=True)
        sys.exit(128 + tour.signal)
    _suggest(tour, puzzled)


def _run_live(tour: Tour) -> int:
    """Record a busy cluster until it is idle, and return the job whose wait is the most puzzling."""
    tour.heading("1. Start a cluster that records itself", "No root, no setup, no open port.")
    tour.show(f"xce up --slots {SLOTS} --flight-recorder 100M")
    with Client() as client:
        ids = _submit_jobs(client, tour.folder)
        tour.heading(
            f"2. Let {len(client.jobs(*ids.values()))} jobs compete for {SLOTS} slots",
            "Each is a real process, and every one that waits has a reason. They will end in seconds, "
            "but the scheduler knows only their time limits.",
        )
        tour.show("xce jobs")
        tour.show(f"xce why {ids['align']}")
        _wait(tour, client, list(ids.values()))
        click.echo("\nAll succeeded. `assemble` needed every slot, so while it waited, only jobs")
        click.echo("with limits too short to delay it were let past:\n")
        click.echo("\n".join(_chart(client.jobs(*ids.values()))))
    tour.heading("3. Ask why one waited", "The answer comes from the recording, as do the remedies.")
    tour.show(f"xce story {ids['align']}", "Job", "Why it waited", "What would have changed")
    return ids["align"]


def _submit_jobs(client: Client, folder: Path) -> dict[str, int]:
    ids: dict[str, int] = {}
    for name, slots, run_s, limit, array, parents in (
        ("train", 4, 3.0, "2m", "", ()),
        ("assemble", 8, 1.0, "1m", "", ()),
        ("align", 3, 1.5, "10m", "", ()),
        ("render", 3, 1.0, "5m", "", ()),
        ("sweep", 1, 0.5, "20s", "1-42", ()),
        ("summary", 2, 0.5, "20s", "", ("sweep", "align")),
    ):
        ids[name] = client.submit(
            ["sh", "-c", f"echo {name} is job $XCE_JOB_ID, on $XCE_SLOTS slots; exec sleep {run_s}"],
            name=name,
            slots=slots,
            time=limit,
            array=array,
            after=[ids[parent] for parent in parents],
            cwd=folder,
            output="output/%j.out",
        ).id
    return ids


def _wait(tour: Tour, client: Client, ids: list[int]) -> None:
    total = len(client.jobs(*ids))
    hidden = not sys.stdout.isatty()
    with click.progressbar(length=total, label="  Running", show_eta=False, hidden=hidden) as bar:
        for _ in range(_MOST_WAIT_STEPS):
            tour.check()
            counts = client.wait(*ids, timeout=_WAIT_STEP_S)
            active = sum(counts.get(state, 0) for state in ACTIVE)
            bar.update(total - active - bar.pos)
            if not active:
                break
    if counts != {JobState.DONE: total}:
        summary = ", ".join(f"{count} {state}" for state, count in counts.items())
        raise XceError(f"the demo's jobs did not all succeed ({summary}); see the logs in {tour.folder}")


def _chart(jobs: list[JobInfo]) -> list[str]:
    """Draw when the jobs of each name waited and ran."""
    first_ns = min(job.submit_ns for job in jobs)
    span_ns = max(job.end_ns for job in jobs) - first_ns
    moments = [first_ns + span_ns * (2 * step + 1) // (2 * _CHART_WIDTH) for step in range(_CHART_WIDTH)]
    running, waiting = click.style("#", fg="green", bold=True), click.style(".", dim=True)

    def mark(group: list[JobInfo], at_ns: int) -> str:
        if any(job.start_ns <= at_ns < job.end_ns for job in group):
            return running
        return waiting if any(at_ns < job.start_ns for job in group) else " "

    lines = []
    for name in dict.fromkeys(job.name for job in jobs):
        group = [job for job in jobs if job.name == name]
        size = f"{len(group)} tasks" if len(group) > 1 else f"{group[0].slots} slots"
        lines.append(f"  {name:<9}{size:>9}  " + "".join(mark(group, at_ns) for at_ns in moments).rstrip())
    legend = f"({waiting} waiting, {running} running)"
    return [*lines, f"{'':22}0s{'':15}{legend}{span_ns / SECOND_NS:>16.1f}s"]


def _look_back(tour: Tour) -> None:
    tour.heading(
        "4. Replay it, as it was and under another policy",
        "The cluster is stopped. The recorded events go through the same scheduler, and each decision is "
        "checked against the live one. Then the same jobs run in order of arrival (fcfs), as they did, "
        "and shortest time limit first (sjf).",
    )
    tour.show(f"xcesched --sim {RECORDING} --sim-verify")
    tour.show(f"xce simulate {RECORDING} --picker builtin_fcfs --picker builtin_sjf", "Answer", "VARIANT")


def _ask_of_a_site(tour: Tour) -> None:
    for path in SITE.iterdir():
        shutil.copyfile(path, tour.folder / path.name)
    tour.heading(
        "5. Audit a week of a Slurm site",
        "The history is invented. It ran under a limit, a maintenance and an outage that are in no file.",
    )
    tour.show("xce audit sacct.txt.gz --cluster slurm.conf --write-cluster site.toml", "Answer", "Proposed")
    tour.heading("6. Ask what if", "Would two more GPU hosts, at 1.50 for an hour of a GPU, be worth it?")
    question = f"--set hosts.gpu.count=+2 --price gpu=1.5 --report {REPORT}"
    tour.show(f"xce simulate sacct.txt.gz --cluster site.toml\n{question}", "Trust", "Answer", "VARIANT")


def _suggest(tour: Tour, job_id: int) -> None:
    click.secho("\nWhat to try next\n", bold=True, fg="cyan")
    recording = shlex.quote(str(tour.folder / RECORDING))
    ideas = {
        f"Step through the recording; ask it for `story {job_id}`": f"xcesched --sim {recording} -i",
        "Run jobs of your own; `xce down` stops the cluster": "xce up && xce submit -- sleep 60 && xce jobs",
        "On a Slurm site, ask why its jobs waited": "xce slurm collect site && xce audit site",
        "Have a better setting searched for": "xce tune site --vary PriorityWeightAge=0..20000",
    }
    if not find_program("xce"):
        commands = shlex.quote(os.path.dirname(os.path.abspath(sys.argv[0])))
        ideas = {"Put the commands on your PATH": f"export PATH={commands}:$PATH"} | ideas
    for idea, command in ideas.items():
        click.echo(f"  {idea}:\n    {click.style(printable(command), bold=True)}")
    click.secho("\nThe live jobs replayed with zero divergence.", bold=True, fg="green")
    click.echo(f"The what-if's charts are in {printable(str(tour.folder / REPORT))}")
