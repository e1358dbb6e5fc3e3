"""The controller as a process: its limits, its log and its signals."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from contextlib import suppress

import uvloop

from xce.controller.server import Options, Server


def serve(options: Options) -> None:
    """Run until SIGTERM or SIGINT. Stopping at any moment is safe, so there is nothing to drain."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sys.setswitchinterval(0.0005)  # a commit takes the interpreter's lock back after each statement
    gc.freeze()
    uvloop.run(_until_signalled(options))


async def _until_signalled(options: Options) -> None:
    serving = asyncio.create_task(Server(options).run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving
