"""`xce`: the users' command."""

import click

from xce.cli.base import LazyGroup, version_option

MODULES = {  # by command, in the order of the help
    "demo": "demo",
    **dict.fromkeys(("up", "down"), "local"),
    **{name: name for name in ("submit", "run")},
    **dict.fromkeys(("jobs", "why"), "listings"),
    **dict.fromkeys(("story", "wait", "logs"), "control"),
    **dict.fromkeys(("cancel", "hold", "release", "modify", "signal", "requeue"), "control"),
    **dict.fromkeys(("hosts", "queues"), "capacity"),
    **{name: name for name in ("usage", "simulate", "audit", "tune", "slurm", "controller", "worker")},
}


@click.group("xce", cls=LazyGroup, modules=MODULES)
@version_option
def xce() -> None:
    """Run jobs on a cluster, or simulate one.

    \b
    Example:
      xce up && xce submit --wait -- echo hello
    """
