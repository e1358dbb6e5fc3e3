"""What `xcesched --sim` does with its options: warnings first, then a batch run or the debugger."""

import gc
import logging
from collections.abc import Sequence

from msgspec import Struct

from xce.cli.base import warn
from xce.errors import PickerError
from xce.plugins import load_registry
from xce.replay.reader import Recording
from xce.sim.batch import Batch
from xce.sim.clock import VirtualClock, parse_speed
from xce.sim.console import log_in_virtual_time, say
from xce.sim.scenario import Alternative
from xce.sim.verify import describe_fault, describe_hang, differences


class Options(Struct, frozen=True):
    plugins: Sequence[str]
    verify: bool
    speed: str
    alt_events: str | None
    output: str | None
    interactive: bool
    verbose: bool


def replay_command(paths: Sequence[str], options: Options) -> int:
    """Return the exit status."""
    clock = VirtualClock(parse_speed(options.speed))
    recording = Recording(paths)
    registry = load_registry(options.plugins)
    for difference in differences(recording, registry):
        warn(f"this replay may diverge: {difference}")
    for warning in recording.warnings:
        warn(warning)
    alternatives: list[Alternative] = []
    if options.alt_events:
        from xce.sim.alternatives import load_alternatives

        alternatives = load_alternatives(options.alt_events, recording)
    gc.freeze()
    level = logging.INFO if options.verbose or (clock.speed and not options.interactive) else logging.WARNING
    if options.interactive:
        from xce.sim.debugger import Debugger
        from xce.sim.prompt import converse

        with Debugger(recording, registry, clock, alternatives, options.verify, options.output) as debugger:
            log_in_virtual_time(clock.now_ns, level)
            return converse(debugger)

    batch = Batch(recording, registry, clock, alternatives, options.verify)
    log_in_virtual_time(batch.now_ns, level)
    try:
        batch.run(options.output)
    except PickerError as error:
        say(*batch.report)
        say(*describe_fault(error), err=True)
        raise PickerError(f"in session {batch.position + 1}: {error}") from None
    except KeyboardInterrupt as interrupt:
        say(
            *batch.report,
            f"Interrupted in session {batch.position + 1}.",
            *describe_hang(interrupt),
            err=True,
        )
        return 130
    say(*batch.report)
    return int(batch.diverged and options.verify)
