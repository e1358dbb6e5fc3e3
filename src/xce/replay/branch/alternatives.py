"""The file of alternative events, which people write by hand: `TIME ACTION ARGUMENT...` on each line.

Words are split as a shell splits them, `#` starts a comment, and lines may come in any order. Relative
times count from the recording's first session. docs/debugging.md describes the actions.
"""

import os
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from xce.config.cluster import Cluster, load_cluster
from xce.config.hostnames import MAX_HOSTS, expand_hosts
from xce.config.keys import Table
from xce.config.reservations import read_reservations
from xce.config.settings import apply_setting, assign
from xce.config.tables import HOST_KEYS, read_host, write_host
from xce.core.model.config import Reservation, check_references
from xce.core.model.events import HostClose, HostLoss, JobStateChange, JobUpdate
from xce.core.model.specs import JobState, blank_spec
from xce.core.resreq import parse_resreq
from xce.errors import InputError
from xce.options import OPTIONS, make_request
from xce.recording.reader import Recording
from xce.replay.branch.scenario import Alternative, Scenario
from xce.replay.console import split_line, whole_number
from xce.text.times import format_time
from xce.text.units import MAX_AMOUNT, SECOND_NS, parse_duration, parse_size
from xce.text.wording import blaming, suggest

MAX_FILE_CHARACTERS = 16 << 20
MAX_LINE_CHARACTERS = 16 << 10
MAX_SUBMITTED = 1_000_000

Action = Callable[[Scenario], None]

_KINDS: dict[str, Any] = {"name": str, "text": str, "size": parse_size, "duration": parse_duration}
_RESERVATION = ("hosts", "start", "end", "duration", "windows", "users", "projects", "note")
_HOST_OPTIONS = [key for key in HOST_KEYS if key not in ("resources", "attributes")]
_PARENTS = ("after", "after_any", "after_fail")
_OPTIONS = {each.name: each for each in OPTIONS if isinstance(each.kind, range) or each.kind in _KINDS}


class Arguments:
    """The words after an action: plain ones, and `KEY=VALUE` options."""

    def __init__(self, words: list[str], folder: str, recording: Recording) -> None:
        self.words = words
        self.folder = folder
        self.recording = recording
        self.plain = [word for word in words if "=" not in word]
        self.options: dict[str, str] = {}
        self.host_count = 0
        for word in words:
            key, equals, value = word.partition("=")
            if "." not in key:  # a site's names stay as they are
                key = key.lower().lstrip("-").replace("-", "_")
            if equals and self.options.setdefault(key, value) != value:
                raise InputError(f"{key[:40]} is given twice")

    def expect(self, what: str, options: Collection[str] = ()) -> None:
        """Check that there are plain words if `what` names some, and no option but these."""
        for key in self.options:
            if key not in options:
                hint = suggest(key, options) if options else "it takes none"
                raise InputError(f"unknown option {key[:40]!r}; {hint}")
        if what and not self.plain:
            raise InputError(f"say which {what}")
        if self.plain and not what:
            raise InputError(
                f"{self.plain[0][:40]!r} is not an option; write each as KEY=VALUE, with no spaces"
            )

    def hosts(self) -> list[str]:
        names = expand_hosts(",".join(self.plain))
        self.host_count = len(names)
        return names

    def integer(self, key: str, default: int, least: int, most: int) -> int:
        return whole_number(key, self.options[key], least, most) if key in self.options else default

    def request_fields(self) -> dict[str, Any]:
        fields = {}
        for key in filter(_OPTIONS.__contains__, self.options):
            kind, field = _OPTIONS[key].kind, _OPTIONS[key].field
            if isinstance(kind, range):
                fields[field] = self.integer(key, 0, kind[0], kind[-1])
            else:
                fields[field] = _KINDS[kind](self.options[key])
        return fields


def load_alternatives(path: str, recording: Recording) -> list[Alternative]:
    """Return a file's alternatives in time order."""
    with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
        text = file.read(MAX_FILE_CHARACTERS + 1)
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(f"{path}: over the limit of {MAX_FILE_CHARACTERS >> 20} MiB; use count= and ranges")
    alternatives = parse_alternatives(text.split("\n"), path, recording)
    if not alternatives:
        raise InputError(f"{path}: there is no event in it; write one a line, such as: +1h set backfill=easy")
    if (first := alternatives[0]).at_ns > recording.end_ns:
        raise InputError(
            f"{first.where}: {format_time(first.at_ns)} is after the recording, "
            f"which runs from {format_time(recording.start_ns)} to {format_time(recording.end_ns)}"
        )
    return alternatives


def parse_alternatives(lines: Iterable[str], path: str, recording: Recording) -> list[Alternative]:
    alternatives = []
    host_count = 0
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number}"
        with blaming(where):
            if words := split_line(line, MAX_LINE_CHARACTERS):
                at_ns, name, rest = _parse_line(words, recording)
                arguments = Arguments(rest, os.path.dirname(path), recording)
                alternatives.append(Alternative(at_ns, where, _ACTIONS[name](arguments)))
                host_count += arguments.host_count
                if host_count > MAX_HOSTS:
                    raise InputError(f"the lines together may name {MAX_HOSTS:,} hosts; use fewer")
    return sorted(alternatives, key=lambda alternative: alternative.at_ns)


def _parse_line(words: list[str], recording: Recording) -> tuple[int, str, list[str]]:
    """Return a line's time, its action's name, and the words after that."""
    names = [word.lower().replace("_", "-") for word in words]
    index = next((index for index, name in enumerate(names) if name in _ACTIONS), None)
    if index is None:
        guess = next((name for name in names if name[:1].isalpha()), names[-1])
        raise InputError(f"{guess[:40]!r} is not an action; {suggest(guess, _ACTIONS)}")
    if index == 0:
        raise InputError(f"a line starts with a time, as in: +90m {words[0]} ...")
    at_ns, start_ns = recording.parse_time(" ".join(words[:index])), recording.start_ns
    # A time that was copied from the start of the recording has lost its fraction of a second.
    if at_ns < start_ns - SECOND_NS:
        raise InputError(
            f"{format_time(at_ns)} is before the recording, which begins at {format_time(start_ns)}"
        )
    return max(at_ns, start_ns), names[index], words[index + 1 :]


def _job_ids(text: str) -> list[int]:
    return [whole_number("a job id", word, 1, MAX_AMOUNT) for word in text.replace(",", " ").split()]


def _add_host(arguments: Arguments) -> Action:
    if not arguments.plain:
        raise InputError("say which hosts, as in: add-host node[17-20] like=node01")
    names, options = arguments.hosts(), dict(arguments.options)
    like = options.pop("like", "")

    def add(scenario: Scenario) -> None:
        table: Table = write_host(scenario.host(like)) if like else {}
        for key, text in options.items():
            if key not in _HOST_OPTIONS and not key.startswith(("resources.", "attributes.")):
                known = ("like", *_HOST_OPTIONS, f"attributes.{key[:40]}", f"resources.{key[:40]}")
                raise InputError(f"unknown option {key[:40]!r}; use one of {', '.join(known)}")
            assign(table, key.split(".", 1), text)
        model = read_host(table, "add-host")
        scenario.push_hosts(tuple(replace(model, name=name) for name in names), like)

    return add


def _change_hosts(make: Callable[[str], HostClose | HostLoss], arguments: Arguments) -> Action:
    arguments.expect("hosts")
    return _each(Scenario.change_host, map(make, arguments.hosts()))


def _outage(arguments: Arguments) -> Action:
    arguments.expect("hosts", ["duration"])
    if not (duration_ns := parse_duration(arguments.options.get("duration", "0"))):
        raise InputError("say how long it lasts, as in: outage node03 duration=2h")
    return _each(partial(Scenario.take_down, duration_ns=duration_ns), arguments.hosts())


def _reserve(arguments: Arguments) -> Action:
    arguments.expect("reservation, as in: reserve upgrade start=08:00 duration=4h", _RESERVATION)
    if len(arguments.plain) > 1:
        raise InputError("a reservation has one name; give its hosts as hosts=node[01-04]")
    table: Table = dict(arguments.options)
    if table.keys().isdisjoint(("end", "duration", "windows", "hosts", "users", "projects")):
        raise InputError("this would stop every host for good; say when it ends, as in: duration=4h")
    for key in table.keys() & {"start", "end"}:
        table[key] = _exact_seconds(arguments.recording.parse_time(table[key]))
    if "hosts" in table:
        arguments.host_count = len(expand_hosts(table["hosts"]))

    def reserve(scenario: Scenario) -> None:
        tables = {arguments.plain[0]: {"start": _exact_seconds(scenario.now_ns)} | table}
        (reservation,) = read_reservations(tables, "UTC")
        for name in reservation.hosts:
            scenario.host(name)
        scenario.reshape(partial(_with_reservations, name=reservation.name, added=[reservation]))

    return reserve


def _unreserve(arguments: Arguments) -> Action:
    arguments.expect("reservations")
    return _each(Scenario.reshape, [partial(_with_reservations, name=name) for name in arguments.plain])


def _with_reservations(cluster: Cluster, name: str, added: Collection[Reservation] = ()) -> Cluster:
    """Put these in the place of the reservation of this name."""
    kept = {one.name: one for one in cluster.config.reservations}
    if kept.pop(name, None) is None and not added:
        raise InputError(f"there is no reservation {name[:60]!r} then; {suggest(name, kept)}")
    config = replace(cluster.config, reservations=(*kept.values(), *added))
    check_references(config)
    return replace(cluster, config=config)


def _exact_seconds(time_ns: int) -> str:
    return f"{time_ns // SECOND_NS}.{time_ns % SECOND_NS:09}"


def _set(arguments: Arguments) -> Action:
    settings = [" ".join(arguments.words)] if arguments.plain or not arguments.words else arguments.words
    return _each(Scenario.reshape, [partial(apply_setting, setting=setting) for setting in settings])


def _picker(arguments: Arguments) -> Action:
    arguments.expect("picker", ["queue"])
    table = f'queues."{arguments.options["queue"]}"' if "queue" in arguments.options else "scheduler"
    setting = f'{table}.job_pick_plugin="{" ".join(arguments.plain)}"'
    return _each(Scenario.reshape, [partial(apply_setting, setting=setting)])


def _config(arguments: Arguments) -> Action:
    arguments.expect("file")
    path = os.path.join(arguments.folder, " ".join(arguments.plain))
    if not os.path.isfile(path):
        raise InputError(f"there is no file {path}")
    config = load_cluster(path).config
    return lambda scenario: scenario.reshape(lambda cluster: Cluster(config, cluster.hosts))


def _submit(arguments: Arguments) -> Action:
    arguments.expect("", ["runtime", *_OPTIONS, "user", *_PARENTS, "id", "count"])
    options = arguments.options
    if not (run_ns := parse_duration(options.get("runtime", "0"))):
        raise InputError("say how long the job runs, as in: submit runtime=30m slots=4")
    count = arguments.integer("count", 1, 1, MAX_SUBMITTED)
    spec = replace(
        blank_spec(make_request(**arguments.request_fields())),
        id=arguments.integer("id", 0, 1, MAX_AMOUNT),
        user=options.get("user", ""),
        **{name: tuple(_job_ids(options.get(name, ""))) for name in _PARENTS},
    )
    parse_resreq(spec.resreq)

    def submit(scenario: Scenario) -> None:
        if scenario.submitted + count > MAX_SUBMITTED:
            raise InputError(f"over the limit of {MAX_SUBMITTED:,} submitted jobs")
        for index in range(count):
            scenario.submit(replace(spec, id=spec.id and spec.id + index), run_ns)

    return submit


def _modify(arguments: Arguments) -> Action:
    arguments.expect("jobs", ["priority", "queue", "time", "resreq"])
    if not (changes := arguments.request_fields()):
        raise InputError("say what changes, as in: modify 4711 priority=10")
    parse_resreq(changes.get("resreq", ""))
    return _each(Scenario.change_job, map(partial(JobUpdate, **changes), _job_ids(" ".join(arguments.plain))))


def _change_jobs(make: Callable[[int], JobUpdate | JobStateChange], arguments: Arguments) -> Action:
    arguments.expect("jobs")
    return _each(Scenario.change_job, map(make, _job_ids(" ".join(arguments.plain))))


def _each(method: Callable[..., None], values: Iterable[object]) -> Action:
    listed = list(values)

    def apply(scenario: Scenario) -> None:
        for value in listed:
            method(scenario, value)

    return apply


_ACTIONS: dict[str, Callable[[Arguments], Action]] = {
    "add-host": _add_host,
    "lose-host": partial(_change_hosts, HostLoss),
    "close-host": partial(_change_hosts, HostClose),
    "open-host": partial(_change_hosts, partial(HostClose, closed=False)),
    "outage": _outage,
    "reserve": _reserve,
    "unreserve": _unreserve,
    "set": _set,
    "picker": _picker,
    "config": _config,
    "submit": _submit,
    "modify": _modify,
    "cancel": partial(_change_jobs, partial(JobStateChange, state=JobState.CANCELLED)),
    "hold": partial(_change_jobs, partial(JobUpdate, held=True)),
    "release": partial(_change_jobs, partial(JobUpdate, held=False)),
}
