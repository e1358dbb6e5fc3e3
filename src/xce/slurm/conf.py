"""The `Key=Value` records of slurm.conf and of `scontrol show nodes` and `scontrol show partitions`.

Keys are matched without regard to case. `Include` lines are followed, and `DEFAULT` lines are folded into
the records after them, so that each record is complete.
"""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from xce.config.hostnames import MAX_HOSTS
from xce.errors import InputError

MAX_BYTES = 128 << 20  # scontrol prints about 1 kB a node
MAX_INCLUDES = 200
MAX_INCLUDED_CHARACTERS = 16 << 20
MAX_KEYS = 1000  # different ones
MAX_RECORD_KEYS = 100

_KINDS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")
_TABLES = ("assoc", "qos", "users")  # of sacctmgr
_PAIR = re.compile(r'(?<!\S)(\w+)[ \t]*=(?:[ \t]*"([^"]*)"|[ \t]*+(?!\w+=)(\S*)|(\S*))')


class Record(NamedTuple):
    where: str
    values: dict[str, str]  # by key in lower case


class Site(Struct):
    """All that Slurm says of a cluster, as text."""

    settings: dict[str, str] = {}  # by key in lower case
    records: dict[str, list[Record]] = field(default_factory=lambda: {kind: [] for kind in _KINDS + _TABLES})
    spellings: dict[str, str] = {}  # each key as it was written
    missing_includes: list[str] = []
    from_scontrol: bool = False

    def spelling(self, key: str) -> str:
        return self.spellings.get(key, key)

    def with_partitions(self, nodes: dict[str, str]) -> "Site":
        """Return the site with partitions of these nodes, by name, unless it describes its own."""
        made = [Record("", {"partitionname": name, "nodes": names}) for name, names in nodes.items()]
        return replace(self, records=self.records | {"partitionname": self.records["partitionname"] or made})


def add_records(site: Site, text: str, folder: str, source: str = "") -> None:
    """Read slurm.conf, or what scontrol shows. Included files are looked for in `folder`."""
    from_scontrol = any(mark in text for mark in ("CPUTot=", "TotalCPUs=", "Configuration data as of"))
    site.from_scontrol |= from_scontrol
    _Reader(site, folder, from_scontrol).read(text, source)
    if from_scontrol:
        add_config(site, "\n".join(line for line in text.split("\n") if " = " in line))


def add_config(site: Site, text: str, source: str = "") -> None:
    """Read `scontrol show config`."""
    pairs = re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*)", text)
    if text.strip() and not pairs:
        raise InputError(f"{source}expected the Key = Value lines of `scontrol show config`")
    for key, value in pairs[:MAX_KEYS]:
        site.spellings.setdefault(key.lower(), key)
        site.settings[key.lower()] = "" if value.strip() == "(null)" else value.strip()


class _Reader:
    def __init__(self, site: Site, folder: str, from_scontrol: bool) -> None:
        self._site, self._folder, self._from_scontrol = site, folder, from_scontrol
        self._defaults: dict[str, dict[str, str]] = {kind: {} for kind in _KINDS}
        self._includes = self._included_characters = 0

    def read(self, text: str, source: str) -> None:
        for number, line in _scontrol_lines(text) if self._from_scontrol else _conf_lines(text):
            where = f"{source}line {number}"
            if include := re.match(r"include\s+(.+)", line, re.IGNORECASE):
                self._include(include[1].strip('"'), where)
                continue
            pairs = [(key, "".join(value)) for key, *value in _PAIR.findall(line)]
            if not pairs or not line.startswith(pairs[0][0]):
                raise InputError(f"{where}: expected Key=Value, not {line[:40]!r}")
            for key, _ in pairs:
                self._site.spellings.setdefault(key.lower(), key)
            if len(self._site.spellings) > MAX_KEYS:
                raise _too_many(where, f"{MAX_KEYS:,} different keys")
            self._add(pairs[0][0].lower(), Record(where, {key.lower(): value for key, value in pairs}))

    def _add(self, kind: str, record: Record) -> None:
        if kind not in _KINDS:
            self._site.settings |= record.values
        elif record.values[kind].upper() == "DEFAULT" and not self._from_scontrol:
            self._defaults[kind] |= record.values
        else:
            values = self._defaults[kind] | record.values
            if len(values) > MAX_RECORD_KEYS or len(self._site.records[kind]) == MAX_HOSTS:
                raise _too_many(record.where, f"{MAX_HOSTS:,} lines of {MAX_RECORD_KEYS} keys")
            self._site.records[kind].append(Record(record.where, values))

    def _include(self, name: str, where: str) -> None:
        """Read an included file. A copy of slurm.conf usually has it alongside, not where the line says."""
        name = name.replace("%c", self._site.settings.get("clustername", "%c"))
        parts = [part for part in name.split("/") if part][-8:]
        nearby = [os.path.join(glob.escape(self._folder), *parts[first:]) for first in range(len(parts))]
        # Only a file's own name may be a pattern, so that no line can have a whole tree searched.
        patterns = [pattern for pattern in (*nearby, name) if not re.search(r"\0|[*?][^*?/]*/", pattern)]
        found = (sorted(filter(os.path.isfile, glob.glob(pattern))) for pattern in patterns)
        paths = next(filter(None, found), [])
        self._includes += max(1, len(paths))
        if self._includes > MAX_INCLUDES:
            raise _too_many(where, f"{MAX_INCLUDES} includes; does a file include itself?")
        if not paths:
            self._site.missing_includes.append(name)
        for path in paths:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_INCLUDED_CHARACTERS + 1)
            self._included_characters += len(text)
            if self._included_characters > MAX_INCLUDED_CHARACTERS:
                raise _too_many(where, f"{MAX_INCLUDED_CHARACTERS >> 20} MiB of includes")
            self.read(text, f"{path}, ")


def _too_many(where: str, limit: str) -> InputError:
    return InputError(f"{where}: over the limit of {limit}")


def _conf_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        parts.append(re.split(r"(?<!\\)#", line, maxsplit=1)[0].rstrip())
        if parts[-1].endswith("\\"):
            parts[-1] = parts[-1][:-1]
            continue
        if whole := "".join(parts).strip():
            yield number - len(parts) + 1, whole
        parts = []


def _scontrol_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each record as one line, without the free text that an operator may have added to a node."""
    number = 1
    for record in re.split(r"(?m)^(?=[ \t]*(?:NodeName|PartitionName)=)", text):
        if record.lstrip().startswith(("NodeName=", "PartitionName=")):
            yield number, " ".join(re.sub(r"\s(?:Reason|Comment|Extra)=.*", "", record).split())
        number += record.count("\n")
