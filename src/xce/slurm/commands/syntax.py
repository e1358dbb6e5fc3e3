"""Command lines by the rules of getopt_long, read by a table that also says what becomes of each option.

A table names every option that Slurm's command has, so that an abbreviation is ambiguous exactly where it
is there. Nothing is dropped silently: an option is honoured, ignored with one warning, or refused by name.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from xce.slurm.commands import CLUSTER, VERSION
from xce.slurm.commands.program import Failure, say

Given = tuple[str, str]  # an option's first long name, and its value or ""
Options = dict[str, str]  # likewise
Fate = Literal["honoured", "ignored", "refused"]


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


class Option:
    """`spec` is as in `-n --ntasks=N`, `--exclusive[=WHO]` or `-H --hold`. Further long names are aliases.

    The note says what an honoured option does, and why another is ignored or refused.
    """

    def __init__(self, spec: str, note: str = "", fate: Fate = "honoured") -> None:
        self.spec, self.note, self.fate = spec, note, fate
        names, equals, _ = spec.partition("=")
        self.optional = names.endswith("[")
        self.takes_value = bool(equals)
        self.flags = names.rstrip("[").split()
        self.name = next((flag for flag in self.flags if flag.startswith("--")), self.flags[0]).lstrip("-")


def needless(*specs: str) -> list[Option]:
    return [Option(spec, "Accepted, and changes nothing here.") for spec in specs]


def ignored(why: str, *specs: str) -> list[Option]:
    return [Option(spec, why, "ignored") for spec in specs]


def refused(why: str, *specs: str) -> list[Option]:
    return [Option(spec, why, "refused") for spec in specs]


class Line(NamedTuple):
    given: list[Given]  # the honoured options, in their order
    words: list[str]  # all that is not an option

    @property
    def options(self) -> Options:
        """The last value of each option."""
        return dict(self.given)


_COMMON = (Option("--help", "Print this."), Option("--usage", "Likewise."), Option("-V --version"))
CLUSTERS = Option("-M --clusters=NAMES", "This cluster's name, or `all`.")  # `parse` checks it
VERBOSE = Option("-v --verbose", "there is no more to tell", "ignored")


class Syntax:
    """A command's options. With `runs_command` they end at the first other word; else they may follow it.

    `variables` names the options that the environment may give. A variable is the command's name (for srun,
    SLURM), `_`, and then the option's name in capitals or what follows its `=`.
    """

    def __init__(
        self, program: str, usage: str, *options: Option, variables: str = "", runs_command: bool = False
    ) -> None:
        self.program, self.usage, self.options = program, usage, options
        self._variables, self._runs_command = variables, runs_command
        self._by_flag = {flag: option for option in (*_COMMON, *options) for flag in option.flags}
        self._by_flag.setdefault("-h", _COMMON[0])
        self.warn: Callable[[str], None] = partial(say, f"{program}: warning")
        self._warned: set[str] = set()

    def parse(self, argv: Sequence[str]) -> Line:
        """Read a command line, and apply each option's fate. `--help` and `--version` print, and exit."""
        found, words = self.scan(argv)
        line = Line(self.screen(found), words)
        clusters = line.options.get("clusters", os.environ.get("SLURM_CLUSTERS", ""))
        for name in items(clusters) if CLUSTERS in self.options else ():
            if name not in (CLUSTER, "all"):
                raise Failure(f"No cluster '{name[:80]}' known by database; this one is {CLUSTER}")
        return line

    def from_environment(self, env: Mapping[str, str] = os.environ) -> Options:
        prefix = "SLURM_" if self.program == "srun" else f"{self.program.upper()}_"
        found = []
        for name, _, ending in (entry.partition("=") for entry in self._variables.split()):
            ending = ending or name.upper().replace("-", "_")
            value = env.get(ending if ending.startswith("SRUN_") else prefix + ending)
            if self._by_flag[f"--{name}"].takes_value and name != "exclusive":
                found += [(name, value)] if value else []
            elif value is not None and value.lower() not in ("0", "no"):
                found.append((name, ""))
        return dict(self.screen(found))

    def scan(self, argv: Sequence[str]) -> tuple[list[Given], list[str]]:
        """Return every option, whatever its fate, and the other words."""
        found: list[Given] = []
        words: list[str] = []
        rest = iter(argv)
        for word in rest:
            if word == "--":
                words += rest
            elif word.startswith("--"):
                found.append(self._long(word, rest))
            elif word.startswith("-") and word != "-":
                found += self._short(word, rest)
            else:
                words += [word, *rest] if self._runs_command else [word]
        return found, words

    def screen(self, found: Sequence[Given]) -> list[Given]:
        """Return the options that are honoured, having warned of those that are ignored."""
        options = [self._by_flag.get(f"--{name}") or self._by_flag[f"-{name}"] for name, _ in found]
        for option in options:
            if option.name in ("help", "usage", "version"):
                print(f"slurm {VERSION}" if option.name == "version" else self._help())
                raise SystemExit(0)
        for option in options:
            flag = f"{'-' * min(2, len(option.name))}{option.name}"
            if option.fate == "refused":
                raise Failure(f"{flag} is not supported by XCE: {option.note}")
            if option.fate == "ignored":
                self.ignore(flag, option.note)
        return [each for each, option in zip(found, options, strict=True) if option.fate == "honoured"]

    def ignore(self, what: str, why: str) -> None:
        """Warn, once, that an option or one of its values has no effect."""
        if what not in self._warned:
            self._warned.add(what)
            self.warn(f"{what} is ignored: {why}")

    def _long(self, word: str, rest: Iterator[str]) -> Given:
        start, equals, value = word.partition("=")
        flags = [start] if start in self._by_flag else [f for f in self._by_flag if f.startswith(start)]
        if not flags or start == "--":
            raise self._misuse(f"unrecognized option '{word}'")
        if len({self._by_flag[flag].name for flag in flags}) > 1:
            choices = " ".join(f"'{flag}'" for flag in sorted(flags))
            raise self._misuse(f"option '{word}' is ambiguous; possibilities: {choices}")
        option = self._by_flag[flags[0]]
        if equals and not option.takes_value:
            raise self._misuse(f"option '{flags[0]}' doesn't allow an argument")
        if option.takes_value and not (equals or option.optional):
            value = self._next(rest, f"option '{flags[0]}' requires an argument")
        return option.name, value

    def _short(self, word: str, rest: Iterator[str]) -> Iterator[Given]:
        for at, letter in enumerate(word[1:], 2):
            if not (option := self._by_flag.get(f"-{letter}")):
                raise self._misuse(f"invalid option -- '{letter}'")
            if not option.takes_value:
                yield option.name, ""
            elif word[at:] or option.optional:
                yield option.name, word[at:]
                return
            else:
                yield option.name, self._next(rest, f"option requires an argument -- '{letter}'")

    def _next(self, rest: Iterator[str], complaint: str) -> str:
        if (value := next(rest, None)) is None:
            raise self._misuse(complaint)
        return value

    def _misuse(self, complaint: str) -> Failure:
        hint = f'Try "{self.program} --help" for more information'
        return Failure(f"{self.program}: {complaint}\n{hint}", 255 if self._runs_command else 1, bare=True)

    def _help(self) -> str:
        lines = [f"Usage: {self.program} {self.usage}", "", "XCE's stand-in for Slurm's command.", ""]
        for option in self.options:
            if option.fate == "honoured":
                spec = option.spec.replace(" -", ", -")
                lines.append(f"  {'    ' * spec.startswith('--') + spec:<34} {option.note}".rstrip())
        for fate, title in (("ignored", "Ignored, with a warning"), ("refused", "Refused")):
            if flags := [each.flags[-1] for each in self.options if each.fate == fate]:
                from textwrap import fill

                lines += ["", fill(f"{title}: {' '.join(flags)}", 100, break_on_hyphens=False)]
        return "\n".join(lines)
