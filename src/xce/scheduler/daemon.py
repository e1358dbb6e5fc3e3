"""The scheduler daemon: keeps the normal driver connected to the primary controller until told to stop."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import uvloop

from xce.directory import ClusterDirectory
from xce.errors import InputError, PickerError
from xce.plugins import load_registry
from xce.scheduler.driver import Driver
from xce.scheduler.recordings import Recordings
from xce.scheduler.watchdog import PICKER_TIMEOUT_S, PickerHung, Watchdog
from xce.text.units import SECOND_NS, parse_duration
from xce.wire.link import stay_connected
from xce.wire.messages import SCHEDULER
from xce.wire.route import Route

STOPPING_PATIENCE_S: Final = 2.0  # with one call into a picker, once told to stop

GC_THRESHOLDS = (50_000, 20, 100)  # a full collection walks every job, and the core makes few cycles
log = logging.getLogger("xce.scheduler")


def serve(
    *,
    plugins: Sequence[str] = (),
    record_dir: str | None = None,
    flight_recorder_mib: int = 0,
    credentials: str | None = None,
) -> None:
    """Schedule until SIGTERM or SIGINT. A picker's fault is raised, once the recordings hold its cause."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    directory = ClusterDirectory()
    watchdog = Watchdog(_picker_timeout_s())
    try:
        with watchdog:
            registry = load_registry(plugins)
            log.info("starting, with the pickers %s", ", ".join(registry.names()))
    except PickerHung as hung:
        raise hung.error() from None
    route = Route(SCHEDULER, directory, credentials)
    folder = os.path.abspath(record_dir or directory.recordings)
    gc.set_threshold(*GC_THRESHOLDS)
    with watchdog, Recordings(folder, registry, flight_recorder_mib << 20) as recordings:
        try:
            uvloop.run(_until_signalled(route, Driver(registry, recordings, watchdog), watchdog))
        except PickerError as error:
            log.error("%s", error, exc_info=error.__cause__)
            raise
    log.info("stopped")


def _picker_timeout_s() -> float:
    setting = os.environ.get("XCE_PICKER_TIMEOUT")
    try:
        timeout_s = parse_duration(setting) / SECOND_NS if setting else PICKER_TIMEOUT_S
    except InputError as error:
        raise InputError(f"XCE_PICKER_TIMEOUT: {error}") from None
    if timeout_s < 1:
        raise InputError("XCE_PICKER_TIMEOUT must be at least 1s")
    return timeout_s


async def _until_signalled(route: Route, driver: Driver, watchdog: Watchdog) -> None:
    connected = asyncio.create_task(stay_connected(route, driver.converse))

    def stop(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # the same signal again ends the process at once
        watchdog.limit_s = min(watchdog.limit_s, STOPPING_PATIENCE_S)
        connected.get_loop().call_soon_threadsafe(connected.cancel)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    with suppress(asyncio.CancelledError):
        await connected
    driver.close_pickers()
