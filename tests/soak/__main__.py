"""`python -m tests.soak --seed 1 --jobs 10000 --faults 100`"""

import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.postgres import MISSING
from tests.soak.run import soak

SHOWN = 20


@click.command()
@click.option("--seed", default=1, show_default=True, help="Chooses the jobs and the faults, not the timing.")
@click.option("--jobs", default=10_000, show_default=True, type=click.IntRange(1))
@click.option("--faults", default=100, show_default=True, type=click.IntRange(0))
def main(seed, jobs, faults):
    """Run jobs through faults, and exit 1 if any promise was broken."""
    if MISSING:
        raise click.UsageError(MISSING)
    folder = Path(tempfile.mkdtemp(prefix="xce-soak-"))
    click.echo(f"Logs, recordings and the jobs' ledger are in {folder}, which is kept unless all is well.")
    found = soak(folder, seed, jobs, faults, say=click.echo)
    if found:
        (folder / "violations").write_text("\n".join(found) + "\n")
        click.echo("\n".join(f"VIOLATION: {text}" for text in found[:SHOWN]))
        sys.exit(1)
    shutil.rmtree(folder)


main()
