"""A job's output path, as people write it. What only the submitter knows is filled in, and the rest checked.

No shell reads a `#XCE` line or a Python string, so `~` and variables are expanded here. What is left has only
the patterns that `wire.messages.output_path` knows.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Final

from xce.client.values import Path
from xce.errors import InputError

_PATTERNS: Final = "%j (the job's id), %A (its array's), %a (its index), %x (its name), %u (its user) or %%"
_LATER: Final = {"XCE_JOB_ID": "%j", "XCE_ARRAY_ID": "%A", "XCE_ARRAY_INDEX": "%a"}  # not yet set
_PIECE: Final = r"(?s)^~[^/]*|%[0-9]*.?|\$(?:[A-Za-z0-9_]+|\{[^}]*\}?|[$(])|`"


def expand_output(path: Path, env: Mapping[str, str], name: str, user: Callable[[], str]) -> str:
    """Return the pattern that a worker can follow. `env` is the job's environment."""
    output = os.fsdecode(path)

    def expand(match: re.Match[str]) -> str:
        piece = match[0]
        variable = piece[2:-1] if piece.startswith("${") and piece.endswith("}") else piece[1:]
        if piece in ("%j", "%A", "%a", "%%"):
            return piece
        if piece == "%x":
            text = name.replace("/", "_")
        elif piece == "%u":
            text = user()
        elif piece.startswith("%"):
            problem = "stands for a host, which is not chosen yet" if piece == "%N" else "is not a pattern"
            raise _refusal(output, f"has {piece}, which {problem}; use {_PATTERNS}")
        elif piece.startswith("~"):
            text = os.path.expanduser(piece)
            if text == piece:
                raise _refusal(output, f"begins with {piece}, an unknown user; for a file, write ./{piece}")
        elif piece in ("$(", "`"):
            raise _refusal(output, "has a command in it, and no shell reads it")
        elif piece == "$$":
            text = "$"
        elif variable in _LATER:
            return _LATER[variable]
        elif not (text := env.get(variable, "")):
            raise _refusal(output, f"has {piece}, which is not set; use {_PATTERNS}, or $$ for a plain $")
        return text.replace("%", "%%")

    return re.sub(_PIECE, expand, output) if output else ""


def check_output(pattern: str, cwd: str) -> None:
    """Refuse what could not be written, as far as this machine can tell."""
    known, *later = re.split("%[jAa]", pattern.replace("%%", "\0"))
    path = os.path.join(cwd, known.replace("\0", "%"))
    if os.path.basename(pattern) in ("", ".", "..") or (not later and os.path.isdir(path)):
        raise _refusal(pattern, f"is a folder; name a file, such as {os.path.join(pattern, '%j.out')}")
    folder = os.path.dirname(path)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder):
        raise _refusal(pattern, f"is under {folder}, which is not a folder")


def _refusal(output: str, problem: str) -> InputError:
    return InputError(f"the output path {output[:200]!r} {problem}")
