"""Messages as bytes: a plain Cap'n Proto stream of `Envelope`s.

A message's size is known from its first bytes, and one over the limit is refused before it is buffered.
Whatever is wrong with the bytes, the reader raises `WireError` and nothing else.
"""

from functools import cache
from importlib import import_module
from typing import Any, Final

import capnp

from xce.errors import XceError
from xce.wire.messages import Message
from xce.wire.schema import load_schema, message_size
from xce.wire.structs import Custom, member_name, read_struct, write_struct

MAX_REQUEST_BYTES: Final = 8 << 20  # from a client
MAX_MESSAGE_BYTES: Final = 64 << 20
MAX_NESTING: Final = 16

# Imported only when one of their messages arrives, so that a command loads no more than it uses.
_MODULES: Final = ("messages", "requests", "administration", "queries", "working", "scheduling")


class WireError(XceError):
    """A message is damaged, unknown or too large."""


def encode(message: Message, limit_bytes: int = MAX_MESSAGE_BYTES) -> bytes:
    envelope = _envelope().new_message()
    try:
        _write(envelope, message)
    except (capnp.KjException, OverflowError, UnicodeError) as error:
        raise WireError("a message holds a number out of range, or text that is not valid Unicode") from error
    data: bytes = envelope.to_bytes()
    _check_size(len(data), limit_bytes)
    return data


class Decoder:
    """Turns the bytes of one connection, in pieces of any size, into messages."""

    def __init__(self, limit_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.limit_bytes = limit_bytes
        self.buffer = bytearray()

    def next_message(self) -> Message | None:
        """Take a message out of `buffer`, if a whole one is there."""
        buffer = self.buffer
        try:
            size = message_size(buffer)
        except ValueError as error:
            raise WireError("a message is damaged, or the peer does not speak XCE's protocol") from error
        if size is None:
            return None
        _check_size(size, self.limit_bytes)
        if len(buffer) < size:
            return None
        data = bytes(buffer[:size])
        del buffer[:size]
        try:
            # The traversal limit, twice the message's words, stops pointers that share or invent data.
            with _envelope().from_bytes(data, size // 4, MAX_NESTING) as envelope:
                return _read(envelope)
        except (capnp.KjException, LookupError, RuntimeError, ValueError) as error:
            raise WireError("a message is damaged, or comes from a newer version of XCE") from error


def _check_size(size: int, limit_bytes: int) -> None:
    if size > limit_bytes:
        raise WireError(f"a message of {size:,} bytes is over the limit of {limit_bytes:,}")


def _write(envelope: Any, message: Message) -> None:
    write_struct(envelope.init(member_name(type(message))), message)


def _read(envelope: Any) -> Message:
    member = envelope._which_str()
    return read_struct(envelope._get(member), _kind(member))


ENVELOPE: Final = Custom(_write, _read)


@cache
def _envelope() -> Any:
    return load_schema("protocol").Envelope


@cache
def _kind(member: str) -> type[Message]:
    for module in _MODULES:
        import_module(f"xce.wire.{module}")
        for kind in Message.__subclasses__():
            if member_name(kind) == member:
                return kind
    raise LookupError(member)
