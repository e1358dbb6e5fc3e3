"""Trying a config before it takes effect, and stalling: what a scheduler does when it cannot schedule.

One that cannot start, or whose picker hangs, says why and only tries configs. Only a scheduler knows which
pickers there are, so one that simply exited could never be given a config that works. It does exit in the
end, since only a new process loads a mended plugin.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Final

from xce.config.windows import window_events
from xce.core.engine import Core
from xce.core.model.config import Config
from xce.core.model.events import ConfigUpdate
from xce.core.model.snapshot import PickerState
from xce.core.registry import Registry
from xce.errors import XceError
from xce.scheduler.children import Children, Task
from xce.wire.administration import PushConfig
from xce.wire.link import Link
from xce.wire.messages import Done, Refusal
from xce.wire.queries import Query
from xce.wire.scheduling import Resync, Stalled

STALL_S: Final = 30  # from the fault, or from the end of the time that the last config had for its trial
TRIAL_SLACK_S: Final = 5  # so that a busy machine does not get a sound config refused

log = logging.getLogger("xce.scheduler")


def config_trial(picker_timeout_s: float) -> Task:
    deadline_s = 2 * picker_timeout_s + TRIAL_SLACK_S
    return Task("trying the config", deadline_s, partial(Refusal, bad_input=True), picker_timeout_s)


def try_config(config: Config, registry: Registry, states: Sequence[PickerState], now_ns: int) -> Done:
    """Raise an `XceError` unless its run windows can be read here, and its pickers get through a session."""
    window_events(config, now_ns)
    core = Core(registry, states, config)
    list(core.go(now_ns))
    core.picker_states()
    core.push_events([ConfigUpdate(Config())])  # which has no more use for them
    return Done()


def describe_fault(fault: BaseException) -> str:
    text = str(fault) if isinstance(fault, XceError) else f"{type(fault).__name__}: {fault}"
    return text.encode(errors="backslashreplace").decode()


async def stall(
    link: Link, resync: Resync, registry: Registry, fault: Exception, picker_timeout_s: float
) -> None:
    """Return when the time is up. Raises `Disconnected` if it is to try again."""
    text = describe_fault(fault)
    log.error("cannot start: %s", text, exc_info=fault.__cause__ if isinstance(fault, XceError) else fault)
    log.error(
        "no job will start; waiting %d s for `xceadmin config push` to give a config that works", STALL_S
    )
    link.send(Stalled(text))
    link.heartbeats = False  # so a spare, which may have the picker, takes over
    with suppress(TimeoutError), closing(Children(link)) as children:
        async with asyncio.timeout(STALL_S) as timeout:
            while True:
                message = await link.receive()
                if isinstance(message, Query) and isinstance(message.question, PushConfig):
                    work = partial(
                        try_config, message.question.config, registry, resync.pickers, resync.now_ns
                    )
                    children.answer(message.id, config_trial(picker_timeout_s), work)
                    timeout.reschedule(asyncio.get_running_loop().time() + picker_timeout_s + STALL_S)
