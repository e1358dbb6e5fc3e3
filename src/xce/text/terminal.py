"""The one way to print a table, JSON, or text that came from users.

Listings must start quickly and may have a million rows, so tables are plain padded text. On a
terminal, or if `COLUMNS` is set, the columns that may be cut are cut to fit; in a pipe nothing is lost.
"""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from itertools import islice, repeat

import msgspec

_GAP = "  "
_JSON_BATCH = 1_000
_NARROWEST_CUT = 8


def printable(text: str) -> str:
    """Return text with its control characters, other than newlines, spelled out so no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    """Return a user's text such that no terminal obeys it, and it cannot pass for another row."""
    return text if text.isprintable() else printable(text).replace("\n", r"\n")


def one_line_each(texts: list[str]) -> list[str]:
    return texts if "".join(texts).isprintable() else list(map(one_line, texts))


def _echo(text: str, nl: bool = True) -> None:
    from click import echo  # slow to import, and the stand-ins for Slurm's commands need only `printable`

    echo(text, nl=nl)


def print_json(value: object) -> None:
    """Print anything that msgspec encodes: lists, dicts, structs, enums."""
    _echo(_json(value))


def print_json_list(values: Iterable[object]) -> None:
    """Print what `print_json` would for a list of these, without holding them all."""
    remaining, opening = iter(values), "["
    while batch := list(islice(remaining, _JSON_BATCH)):
        _echo(opening + _json(batch).removeprefix("[").removesuffix("\n]"), nl=False)
        opening = ","
    _echo("[]" if opening == "[" else "\n]")


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    cut: Collection[str] = (),
) -> None:
    """Print a table. `right` and `cut` name the columns that are right-aligned and that may be cut."""
    head, *body = format_table(headers, rows, right=right, cut=cut, width=_page_width())
    from click import style

    _echo("\n".join([style(head, bold=True), *body]))


def print_wrapped(text: str, indent: int = 2, width: int = 80) -> None:
    """Print a paragraph within a width, keeping each name whole. Later lines are indented."""
    import textwrap

    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
    _echo(wrapper.fill(printable(text)))


def format_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    cut: Collection[str] = (),
    width: int | None = None,
) -> list[str]:
    """Return a table's lines, the headers first. `None` and empty cells show as a dash."""
    columns = [
        one_line_each(["-" if value is None or value == "" else str(value) for value in column])
        for column in zip(headers, *rows, strict=True)
    ]
    plain = ["".join(column).isascii() for column in columns]  # then a character is a cell
    natural = [max(map(len if easy else _width, column)) for column, easy in zip(columns, plain, strict=True)]
    widths = list(natural)
    if width is not None:
        _narrow(widths, [index for index, header in enumerate(headers) if header in cut], width)
    fitted = [
        map(str.rjust if header in right else str.ljust, column, repeat(size))
        if plain[at] and size == natural[at]
        else map(_fit, column, repeat(size), repeat(header in right))
        for at, (header, column, size) in enumerate(zip(headers, columns, widths, strict=True))
    ]
    return [_GAP.join(row).rstrip() for row in zip(*fitted, strict=True)]


def _page_width() -> int | None:
    if os.environ.get("COLUMNS", "").isdecimal():
        return int(os.environ["COLUMNS"])
    return (os.get_terminal_size(sys.stdout.fileno()).columns or 80) if sys.stdout.isatty() else None


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import width  # its tables are slow to import

    return width(text)


def _narrow(widths: list[int], flexible: list[int], width: int) -> None:
    """Take cells from the widest flexible column until the table fits or none can give more."""
    for index in flexible:
        widths[index] = min(widths[index], width)
    while flexible and sum(widths) + len(_GAP) * (len(widths) - 1) > width:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_CUT:
            return
        widths[widest] -= 1


def _fit(text: str, width: int, right: bool) -> str:
    if _width(text) > width:
        from wcwidth import clip

        text = clip(text, 0, width - 1, fillchar="") + "…"
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding
