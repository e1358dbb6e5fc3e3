"""One translation between msgspec Structs and the Cap'n Proto structs that mirror them.

    Python                    Schema
    a field `limit_ns`        a field `limitNs`
    int, bool, str, bytes     any integer type, Bool, Text, Data
    StrEnum                   an enum of the same values
    tuple[X, ...]             List(X); a `Sequence[X]` likewise, which is read as a tuple
    tuple[tuple[X, Y], ...]   a List of structs of `first` and `second`
    dict[K, V]                a List of structs of `key` and `value`
    X | None                  a union of `none :Void` and `some :X`
    str | int | bool          a union of `text`, `integer` and `boolean`

A field that is zero or empty is not written, so a schema gives no defaults of its own.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cache
from itertools import islice
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from msgspec import Struct
from msgspec.structs import astuple, fields

_Value = TypeVar("_Value", bound=Struct)

_PLAIN = {int, bool, str, bytes}
_MEMBERS = {str: "text", int: "integer", bool: "boolean", NoneType: "none"}


class _Field(NamedTuple):
    name: str  # in the schema
    kind: Any  # of a list, only `tuple` or `dict`
    element: Any  # of a list: its class, which for a pair or a dict's item is `tuple`
    parts: "list[_Field]"  # of such an element, if it is a struct in the schema


def write_struct(builder: Any, value: Struct) -> None:
    _write_fields(builder, _fields(type(value)), astuple(value))


def read_struct(reader: Any, kind: type[_Value], **given: object) -> _Value:
    """Read every field but those that are given."""
    described = zip(kind.__struct_fields__, _fields(kind), strict=True)
    return kind(**{key: _read(reader, field) for key, field in described if key not in given}, **given)


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _write_fields(builder: Any, described: list[_Field], values: Iterable[Any]) -> None:
    for (name, kind, element, parts), value in zip(described, values, strict=True):
        if type(kind) is UnionType:
            some = value is not None and NoneType in kind.__args__
            builder.init(name)._set("some" if some else _MEMBERS[type(value)], value)
        elif not value:
            continue
        elif parts:
            builders = builder.init(name, len(value))
            for at, row in enumerate(value.items() if kind is dict else value):
                _write_fields(builders[at], parts, row if element is tuple else astuple(row))
        elif isinstance(value, Struct):
            write_struct(builder.init(name), value)
        else:
            builder._set(name, value if kind in _PLAIN else list(value) if element else str(value))


def _read(parent: Any, field: _Field) -> Any:
    name, kind, element, parts = field
    reader = parent._get(name)
    if type(kind) is UnionType:
        return reader._get(reader._which_str())
    if kind in _PLAIN:
        return reader
    if element is None:
        return kind(str(reader)) if issubclass(kind, StrEnum) else read_struct(reader, kind)
    rows = islice(reader, len(reader))  # to end on an exception would cost more than a short list
    if element is tuple:
        return kind([(_read(row, parts[0]), _read(row, parts[1])) for row in rows])
    return kind([read_struct(row, element) for row in rows] if parts else rows)


@cache
def _fields(kind: type[Struct]) -> list[_Field]:
    return [_field(camel(field.name), field.type) for field in fields(kind)]


def _field(name: str, kind: Any) -> _Field:
    if get_origin(kind) is dict:
        return _Field(name, dict, tuple, list(map(_field, ("key", "value"), get_args(kind))))
    if get_origin(kind) not in (tuple, Sequence):
        return _Field(name, kind, None, [])
    element = get_args(kind)[0]
    if get_origin(element) is tuple:
        return _Field(name, tuple, tuple, list(map(_field, ("first", "second"), get_args(element))))
    return _Field(name, tuple, element, [] if element in _PLAIN else _fields(element))
