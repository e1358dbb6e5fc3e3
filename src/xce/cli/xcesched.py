"""`xcesched`: the scheduler daemon, or with `--sim` the same core on a recording."""

from collections.abc import Mapping

import click

from xce.cli.base import HELP_OPTIONS, plugin_option, run, version_option
from xce.units import parse_size


@click.command("xcesched", context_settings=HELP_OPTIONS)
@click.option("--record-dir", metavar="DIR", help="Where recordings go. [default: XCE_DIR/recordings]")
@click.option(
    "--flight-recorder",
    metavar="SIZE",
    help="Record all the time, into rolling files of at most this size in all, such as 1G.",
)
@click.option("--credentials", metavar="FILE", help="Reach a controller on another machine with these.")
@plugin_option
@click.option(
    "--sim",
    metavar="FILE",
    help="Replay a recording: a file, consecutive files, or a folder of them.",
)
@click.argument("more_files", nargs=-1, metavar="")
@click.option("--sim-verify", is_flag=True, help="Stop at the first divergence, with exit status 1.")
@click.option(
    "--sim-speed",
    metavar="X",
    help="Run at X times real time, logging what happens. [default: 0, no waiting]",
)
@click.option("--sim-alt-events", metavar="FILE", help="Branch at the first of these events, and simulate.")
@click.option("--sim-output", metavar="FILE", help="Record the replay, or the branch, into a new file.")
@click.option("-i", "--interactive", is_flag=True, help="Step through the recording in a debugger.")
@click.option("-v", "--verbose", is_flag=True, help="Log every event and decision of a replay.")
@version_option
def xcesched(
    record_dir: str | None,
    flight_recorder: str | None,
    credentials: str | None,
    plugins: tuple[str, ...],
    sim: str | None,
    more_files: tuple[str, ...],
    sim_verify: bool,
    sim_speed: str | None,
    sim_alt_events: str | None,
    sim_output: str | None,
    interactive: bool,
    verbose: bool,
) -> None:
    """Schedule a cluster, or replay a recording of one.

    \b
    Examples:
      xcesched --flight-recorder 1G
      xcesched --sim night.replay --sim-verify
      echo 'story 4711' | xcesched --sim night.replay --interactive
      echo '+2h add-host node17 like=node01' > more.events
      xcesched --sim night.replay --sim-alt-events more.events
    """
    if sim is None:
        if more_files:
            raise click.UsageError(f"to replay a recording, write --sim {more_files[0]}")
        replaying = {"--sim-verify": sim_verify, "--sim-speed": sim_speed, "--sim-output": sim_output}
        replaying |= {"--sim-alt-events": sim_alt_events, "--interactive": interactive, "--verbose": verbose}
        _refuse(replaying, "needs a recording: add --sim FILE")

        from xce.live.daemon import serve

        flight_mib = parse_size(flight_recorder or "0")
        serve(plugins=plugins, record_dir=record_dir, flight_recorder_mib=flight_mib, credentials=credentials)
        return

    live = {"--record-dir": record_dir, "--flight-recorder": flight_recorder, "--credentials": credentials}
    _refuse(live, "is for a live scheduler, and cannot go with --sim")

    from xce.sim.command import Options, replay_command

    options = Options(plugins, sim_verify, sim_speed or "0", sim_alt_events, sim_output, interactive, verbose)
    raise SystemExit(replay_command([sim, *more_files], options))


def _refuse(options: Mapping[str, object], why: str) -> None:
    for name, value in options.items():
        if value:
            raise click.UsageError(f"{name} {why}")


def main() -> None:
    run(xcesched)


if __name__ == "__main__":
    main()
