"""The keys of a cluster file: what each takes, and how its value is read and written.

msgspec checks the values. It is given one at a time, since its own paths leave out the names that users
choose. So every complaint starts with the key's full path, and one about a name offers the nearest.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import nullcontext
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, ValidationError, convert

from xce.core.model.specs import WHOLE
from xce.errors import InputError
from xce.text.units import SECOND_NS, format_duration, format_size, parse_duration, parse_size
from xce.text.wording import blaming, suggest

MAX_NAME_LENGTH = 200
MAX_IDENTIFIERS = 256

Table = dict[str, Any]
_Number = Annotated[int, Meta(ge=-1 << 62, le=1 << 62)]


class Key(NamedTuple):
    type: object
    expected: str  # `{}` stands for its path
    read: Callable[[Any], Any] = lambda value: value
    write: Callable[[Any], Any] = lambda value: value
    suffix: str = ""  # of the field that holds its value


def whole(least: int, most: int) -> Key:
    return Key(Annotated[int, Meta(ge=least, le=most)], f"a whole number between {least:,} and {most:,}")


def thousandths(most: int) -> Key:
    """Return the key of a number such as 0.25, which the core takes in thousandths."""

    def read(value: float) -> int:
        if abs(value * WHOLE - round(value * WHOLE)) > 1e-4:
            raise InputError(f"{value} has too many decimals; the smallest step is 0.001")
        return round(value * WHOLE)

    def write(value: int) -> float:
        return value / WHOLE if value % WHOLE else value // WHOLE

    return Key(Annotated[float, Meta(ge=0, le=most)], f"a number between 0 and {most:,}", read, write)


def checked_text(check: Callable[[str], object]) -> Key:
    """Return the key of a text that is kept as it is, unless `check` refuses it."""

    def read(text: str) -> str:
        check(text.strip())
        return text.strip()

    return TEXT._replace(read=read)


def table_of(keys: Mapping[str, Key]) -> Key:
    """Return the key of a small table such as `{ gpus = 8 }`, which stays a dict."""
    return Key(
        dict,
        f"a table, as {{{{ {next(iter(keys))} = 8 }}}}",
        lambda table: read_table(table, keys, ""),
        lambda table: {name: keys[name].write(value) for name, value in table.items()},
    )


def path_of(table: str, key: str) -> str:
    part = key if re.fullmatch(r"[\w-]{1,80}", key) else f'"{key[:80]}"'
    return f"{table}.{part}" if table else part


def read_value(value: object, key: Key, path: str) -> Any:
    with blaming(path) if path else nullcontext():
        try:
            return key.read(convert(value, key.type, strict=False))
        except (ValidationError, UnicodeError):
            raise InputError(f"expected {key.expected.format(path)}, not {_shown(value)}") from None


def read_table(value: object, keys: Mapping[str, Key], path: str) -> Table:
    """Return the fields that a table sets."""
    table = read_value(value, TABLE, path)
    allow_only(table, keys, path)
    return {key + keys[key].suffix: read_value(table[key], keys[key], path_of(path, key)) for key in table}


def write_table(value: object, keys: Mapping[str, Key], default: object) -> Table:
    """Return the keys whose fields differ from the default's."""
    sides = {name: [getattr(side, name + keys[name].suffix) for side in (value, default)] for name in keys}
    return {name: keys[name].write(own) for name, (own, usual) in sides.items() if own != usual}


def allow_only(names: Collection[str], known: Collection[str], path: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{path_of(path, name)}: unknown key; {suggest(name, known)}")


def named(value: object, path: str, most: int = 0) -> list[tuple[str, Any, str]]:
    """Return the name, value and path of each key of a table whose keys the user chooses."""
    entries = [(name, each, path_of(path, name)) for name, each in read_value(value, TABLE, path).items()]
    if len(entries) > most > 0:
        raise InputError(f"{path}: over the limit of {most:,} names")
    for name, _, where in entries:
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise InputError(f"{where}: a name is 1 to {MAX_NAME_LENGTH} printable characters")
    return entries


def check_known(path: str, names: str | Iterable[str], known: Collection[str], kind: str) -> None:
    for name in [names] if isinstance(names, str) else names:
        if name and name not in known:
            raise InputError(f"{path}: there is no {kind} {name[:60]!r}; {suggest(name, known)}")


def read_identifiers(value: object, key: Key, path: str) -> Table:
    """Read a table whose keys appear in resource requirements."""
    entries = named(value, path, MAX_IDENTIFIERS)
    for name, _, where in entries:
        if not (name.isascii() and name.isidentifier()):
            raise InputError(f"{where}: use only letters, digits and '_', and do not start with a digit")
    return {name: read_value(each, key, where) for name, each, where in entries}


def read_texts(value: str | list[str]) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    return tuple(dict.fromkeys(filter(None, map(str.strip, items))))


def read_names(value: str | list[str]) -> tuple[str, ...]:
    """Read a list, or one text with commas, which is what `--set` gives."""
    return read_texts(value.split(",") if isinstance(value, str) else value)


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    return "one so large" if isinstance(value, int) and value.bit_length() > 64 else repr(value)[:40]


def _write_duration(duration_ns: int) -> str:
    short = format_duration(duration_ns)
    if "e" not in short and parse_duration(short) == duration_ns:
        return short
    seconds, fraction_ns = divmod(duration_ns, SECOND_NS)
    return f"{seconds}.{fraction_ns:09}".rstrip("0").rstrip(".") + "s"


def _write_size(size_mib: int) -> str:
    short = format_size(size_mib)
    return short if parse_size(short) == size_mib else f"{size_mib}M"


TABLE = Key(dict, "a table, as [{}]")
TEXT = Key(str, "text in quotes", str.strip)
TEXTS = Key(str | list[str], 'a list of texts in quotes, as ["a", "b"]', read_texts, list)
SIZE = Key(_Number | str, 'a size, as "64G"', lambda value: parse_size(str(value)), _write_size)
DURATION = Key(
    _Number | str | float,
    'a duration in quotes, as "90m" or "01:30:00"',
    lambda value: parse_duration(str(value)),
    _write_duration,
    "_ns",
)
