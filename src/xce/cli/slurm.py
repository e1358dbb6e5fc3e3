"""`xce slurm`: commands for a site that runs Slurm, or is used to it."""

import os
import shlex
import time
from pathlib import Path

import click

from xce.cli.base import warn
from xce.text.terminal import printable
from xce.text.units import SECOND_NS


@click.group()
def slurm() -> None:
    """Work with a Slurm site, or use Slurm's commands on XCE.

    \b
    Example:
      xce slurm collect site && xce simulate site
    """


@slurm.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--since", default="30d", show_default=True, metavar="TIME", help="A date, or how long ago.")
@click.option("--until", default="now", metavar="TIME", help="Likewise. By default, now.")
@click.option("--pseudonyms", is_flag=True, help="Put numbers for users, accounts, groups and reservations.")
def collect(folder: Path, since: str, until: str, pseudonyms: bool) -> None:
    """Save all that a what-if needs: history, config, nodes, accounts, QOS, outages and usage.

    Any user of the site may run it. It changes nothing, and saves no job's name or command.

    \b
    Example:
      xce slurm collect site --since 14d && xce simulate site
    """
    from xce.client.values import past_ns
    from xce.slurm import collect as collection

    def say(line: str) -> None:
        click.echo(printable(line), err=True)

    since_s, until_s = past_ns(since) // SECOND_NS, min(past_ns(until) // SECOND_NS, int(time.time()))
    collection.collect(folder, since_s, until_s, pseudonyms, say, warn)
    say(f"Next: xce simulate {shlex.quote(str(folder))}")


@slurm.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def link(folder: Path) -> None:
    """Put stand-ins for sbatch, srun, squeue and the rest in a folder.

    With the folder on PATH, scripts and tools that were written for Slurm use your XCE cluster. No other
    program is ever replaced. To undo it, delete them.

    \b
    Example:
      xce slurm link ~/slurm-bin && export PATH=~/slurm-bin:$PATH
    """
    from shutil import which

    from xce.slurm.commands import COMMANDS
    from xce.slurm.commands import link as linking

    folder = Path(os.path.abspath(folder))
    linking.link(folder)
    click.echo(printable(f"Wrote {', '.join(COMMANDS)} to {folder}."))
    if not (found := which("sbatch")) or not os.path.samefile(found, folder / "sbatch"):
        instead = f" in place of {found}" if found else ""
        click.echo(printable(f"To use them{instead}, put this in your profile:"))
        click.echo(printable(f'  export PATH={shlex.quote(str(folder))}:"$PATH"'))
