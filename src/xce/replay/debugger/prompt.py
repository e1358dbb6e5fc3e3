"""Where the debugger's commands come from: a terminal, with history and completion, or a pipe.

Commands from a pipe are echoed after a prompt, so that the output reads as a transcript.
"""

import io
import sys
from collections.abc import Iterator
from typing import Any

from xce.replay.console import say
from xce.replay.debugger.breakpoints import DECISION_KINDS, EVENT_KINDS
from xce.replay.debugger.cursor import Debugger
from xce.replay.debugger.repl import ALIASES, BREAKS, MAX_LINE_CHARACTERS, TOPICS, Repl

PROMPT = "(xce) "


def converse(debugger: Debugger) -> int:
    """Return the exit status: 1 for a replay that failed, else 2 if a script had a command that did."""
    repl = Repl(debugger)
    repl.greet()
    if sys.stdin is None:
        return int(debugger.failed)
    scripted = not sys.stdin.isatty()
    for line in _piped() if scripted or not sys.stdout.isatty() else _typed(repl):
        repl.execute(line)
        if repl.over:
            break
    return 1 if debugger.failed else 2 if scripted and repl.refused else 0


def _piped() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="backslashreplace", newline=None)
    while line := sys.stdin.readline(MAX_LINE_CHARACTERS + 2):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = sys.stdin.readline(1 << 20)
        if line.strip():
            say(PROMPT + line.strip()[:200])
            yield line.rstrip("\n")


def _typed(repl: Repl) -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import NestedCompleter, PathCompleter

    words: dict[str, Any] = dict.fromkeys(repl.commands) | {
        "info": dict.fromkeys(TOPICS),
        "break": dict.fromkeys(BREAKS) | {"event": set(EVENT_KINDS), "decision": set(DECISION_KINDS)},
        "goto": {"start", "end"},
        "snapshot": {"save": PathCompleter()},
        "verify": {"on", "off"},
        "help": dict.fromkeys(repl.commands),
    }
    terminal: PromptSession[str] = PromptSession(
        PROMPT, completer=NestedCompleter.from_nested_dict(words), complete_while_typing=False
    )
    again = ""  # what an empty line repeats
    while True:
        try:
            line = terminal.prompt().strip() or again
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        name = line.partition(" ")[0]
        again = line if ALIASES.get(name, name) in ("step", "next", "back") else ""
        yield line
