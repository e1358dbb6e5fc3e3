"""The arguments that commands for a live cluster share, and their completion in the shell."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import click

from xce.cli.base import Bounded
from xce.client import Client, InputError, XceError
from xce.client.values import JobId, parse_id
from xce.options import OPTIONS, Option, parse_gpus
from xce.text.times import parse_time
from xce.text.units import parse_duration, parse_size
from xce.wire.requests import MAX_IDS

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


class Checked(click.types.StringParamType):
    """Text that a parser accepts. Checking it here lets the error name the option."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            self._parse(value)
        except InputError as error:
            self.fail(str(error), param, ctx)
        return value


DURATION = Checked("duration", parse_duration)
JOB_ID = Checked("id", parse_id)


def parse_ids(_ctx: click.Context, _param: click.Parameter, words: Iterable[str]) -> tuple[JobId, ...]:
    """Read job ids such as `7`, `7,9`, `13_1` and `12-20`, which is how listings show pending tasks."""
    ids: list[JobId] = []
    for word in words:
        for part in word.replace(",", " ").split() or [word]:
            named = _named(part)
            if len(ids) + len(named) > MAX_IDS:
                raise click.BadParameter(f"give at most {MAX_IDS:,} ids; an array's id stands for its tasks")
            ids += named
    return tuple(dict.fromkeys(ids))


def _named(word: str) -> Sequence[JobId]:
    match = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", word)
    if match and (ids := range(int(match[1]), int(match[2]) + 1)):
        return ids
    try:
        number, index = parse_id(word)
    except InputError as error:
        raise click.BadParameter(f"{error}, nor a range such as 12-20") from None
    return [number if index is None else word]


def _completer(candidates: Callable[[Client], Iterable[object]]) -> Completer:
    def complete(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
        try:
            with Client(patience_s=0) as client:
                return [word for word in map(str, candidates(client)) if word.startswith(typed)]
        except XceError:
            return []

    return complete


complete_job = _completer(lambda client: (job.id for job in client.jobs(user=client.user, limit=500)))
complete_queue = _completer(lambda client: (queue.name for queue in client.queues().config.queues))
complete_host = _completer(lambda client: (host.spec.name for host in client.hosts().hosts))

job_argument = click.argument("job_id", metavar="ID", type=JOB_ID, shell_complete=complete_job)
_ids_argument = partial(click.argument, "ids", nargs=-1, callback=parse_ids, shell_complete=complete_job)
jobs_argument = _ids_argument(metavar="ID...", required=True)
any_jobs_argument = _ids_argument(metavar="[ID]...")

_KINDS: dict[object, dict[str, Any]] = {
    "name": {"metavar": "NAME"},
    "size": {"type": Checked("size", parse_size)},
    "duration": {"type": DURATION},
    "time": {"type": Checked("time", lambda text: parse_time(text, time.time_ns()))},
    "flag": {"is_flag": True},
}


def _click_option(option: Option) -> click.Parameter:
    kind, settings = option.kind, _KINDS.get(option.kind, {})
    if isinstance(kind, range):
        settings = {"type": Bounded(kind[0], kind[-1]), "metavar": "N"}
    elif option.name == "gpus":
        settings = {"type": Checked("gpus", parse_gpus), "metavar": "[MODEL:]N"}
    names = [*option.short.split(), f"--{option.name.replace('_', '-')}"]
    complete = complete_queue if option.name == "queue" else None
    return click.Option(names, help=option.help, shell_complete=complete, **settings)


REQUEST_OPTIONS = {option.name: _click_option(option) for option in OPTIONS}
