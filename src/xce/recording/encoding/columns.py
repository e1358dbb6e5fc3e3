"""Many values of one class as parallel lists, which pycapnp moves ten times faster than a struct each.

`core.capnp` states the layout. Reading never makes more rows than the message has elements, and
columns that disagree on the number of rows raise `ValueError`.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from itertools import accumulate, chain, repeat
from operator import add
from typing import Any, Generic, Protocol, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import astuple, fields

from xce.core.model.series import Series
from xce.recording.encoding.structs import camel

Row = TypeVar("Row", bound=Struct)
Run = TypeVar("Run", list[Any], tuple[Any, ...])


class Column(Protocol):
    def write(self, builder: Any, values: list[Any]) -> None: ...

    def read(self, reader: Any, rows: int) -> Iterable[Any]: ...


class Numbers:
    """A list that is left out if it is all zero, and cut to one element if all are equal."""

    def __init__(self, name: str, zero: int = 0) -> None:
        self._name = name
        self._zero = zero

    def write(self, builder: Any, values: list[int]) -> None:
        if not values:
            return
        first = values[0]
        if first != values[-1] or values.count(first) < len(values):
            builder._set(self._name, values)
        elif first:
            builder._set(self._name, [first])

    def read(self, reader: Any, rows: int) -> list[int]:
        if not reader._has(self._name):
            return [self._zero] * rows
        values = list(reader._get(self._name))
        if len(values) == 1:
            return values * rows
        if len(values) != rows:
            raise ValueError(f"the column {self._name} has {len(values)} elements for {rows} rows")
        return values


class Distinct:
    """Values that repeat: each is stored once, and read back as one shared object."""

    def __init__(self, name: str, store: Callable[[Any], Any], load: Callable[[Any], Any]) -> None:
        self._name = name
        self._index = Numbers(name + "Index")
        self._store = store
        self._load = load

    def write(self, builder: Any, values: list[Any]) -> None:
        if values.count(values[0]) == len(values):
            if values[0]:
                builder._set(self._name, [self._store(values[0])])
            return
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        builder._set(self._name, list(map(self._store, places)))
        self._index.write(builder, list(map(places.__getitem__, values)))

    def read(self, reader: Any, rows: int) -> Iterable[Any]:
        if not reader._has(self._name):
            return repeat(self._load(""), rows)
        distinct = list(map(self._load, reader._get(self._name)))
        if len(distinct) == 1:
            return distinct * rows
        places = self._index.read(reader, rows)
        if max(places) >= len(distinct):
            raise ValueError(f"an index points past the values of the column {self._name}")
        return map(distinct.__getitem__, places)


class Joined:
    """A tuple for each row, of numbers or of the rows of another table."""

    def __init__(self, name: str, table: "Table[Any] | None") -> None:
        self._name = name
        self._counts = Numbers(name + "Counts")
        self._table = table

    def write(self, builder: Any, values: Sequence[Sequence[Any]]) -> None:
        if not any(values):
            return
        self._counts.write(builder, list(map(len, values)))
        joined = list(chain.from_iterable(values))
        if self._table is None:
            builder._set(self._name, joined)
        else:
            self._table.write(builder.init(self._name), joined)

    def read(self, reader: Any, rows: int) -> Iterable[tuple[Any, ...]]:
        if not reader._has(self._name):
            return repeat((), rows)
        joined = reader._get(self._name)
        if self._table is not None:
            joined = self._table.read(joined)
        return split(tuple(joined), self._counts.read(reader, rows))


class Table(Generic[Row]):
    """The columns of one class, named after its fields."""

    def __init__(self, row_type: type[Row], **special: Column) -> None:
        self.row_type = row_type
        described = fields(row_type)
        self._key = next((camel(field.name) for field in described if field.type is int), "")
        self._columns = [
            special.get(field.name) or self._column(camel(field.name), field.type) for field in described
        ]

    def write(self, builder: Any, rows: Sequence[Row]) -> None:
        if rows:
            for column, values in zip(self._columns, self._by_column(rows), strict=True):
                column.write(builder, values)

    def _by_column(self, rows: Sequence[Any]) -> list[list[Any]]:
        if isinstance(rows, Series):
            firsts, *others = self._by_column(rows.firsts)
            ids = chain.from_iterable(map(range, firsts, map(add, firsts, rows.counts)))
            return [list(ids), *(_repeated(values, rows.counts, len(rows)) for values in others)]
        cells, width = list(chain.from_iterable(map(astuple, rows))), len(self._columns)
        return [cells[at::width] for at in range(width)]

    def read(self, reader: Any, rows: int | None = None) -> list[Row]:
        if rows is None:
            rows = len(reader._get(self._key))
        if not rows:
            return []
        return list(map(self.row_type, *[column.read(reader, rows) for column in self._columns]))

    def _column(self, name: str, kind: Any) -> Column:
        if name == self._key:
            return _Key(name)
        if kind in (int, bool):
            return Numbers(name, kind())
        if kind is str or (isinstance(kind, type) and issubclass(kind, StrEnum)):
            return Distinct(name, str, kind)
        element = get_args(kind)[0]
        return Joined(name, None if element is int else Table(element))


class _Key(Numbers):
    """The column that is never shortened, and so tells how many rows there are."""

    def write(self, builder: Any, values: list[int]) -> None:
        builder._set(self._name, values)


def _repeated(values: list[Any], counts: list[int], total: int) -> list[Any]:
    if values.count(values[0]) == len(values):
        return values[:1] * total
    return list(chain.from_iterable(map(repeat, values, counts)))


def split(joined: Run, counts: list[int]) -> Iterable[Run]:
    """Cut a sequence into consecutive runs of these lengths."""
    ends = list(accumulate(counts))
    if (ends[-1] if ends else 0) != len(joined):
        raise ValueError(f"the counts do not add up to the {len(joined)} elements that they divide")
    return map(joined.__getitem__, map(slice, chain((0,), ends), ends))
