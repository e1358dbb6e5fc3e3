import random
import subprocess
import sys
from enum import StrEnum
from types import UnionType
from typing import get_args, get_origin

import msgspec
import pytest

from xce.core.model.decisions import Cancel
from xce.core.model.events import HostLoss
from xce.wire import administration, messages, queries, requests, scheduling, working
from xce.wire.framing import MAX_REQUEST_BYTES, Decoder, WireError, encode, encode_request

MODULES = {module.__name__ for module in (administration, messages, queries, requests, scheduling, working)}
KINDS = [kind for kind in messages.Message.__subclasses__() if kind.__module__ in MODULES]
KINDS = [kind for kind in KINDS if kind is not messages.Enclosure] + messages.Enclosure.__subclasses__()
BATCHES = {
    scheduling.Events: scheduling.Events(1, [HostLoss("a")]),
    scheduling.Decisions: scheduling.Decisions(1, [Cancel(1, 2)]),
}


def example(kind, full):
    """A value of this type with something in every field, or with nothing in any."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is messages.Message:
        return requests.Why(7)
    if origin is UnionType:
        return example(arguments[0 if full else -1], full)
    if origin is dict:
        return {example(arguments[0], full): example(arguments[1], full)} if full else {}
    if origin is tuple and arguments[1] is Ellipsis:
        return (example(arguments[0], True), example(arguments[0], False)) if full else ()
    if origin is tuple:
        return tuple(example(argument, full) for argument in arguments)
    if issubclass(kind, msgspec.Struct):
        fields = msgspec.structs.fields(kind)
        return BATCHES.get(kind) or kind(**{field.name: example(field.type, full) for field in fields})
    if issubclass(kind, StrEnum):
        return list(kind)[-1 if full else 0]
    return {int: -(1 << 62), float: 0.5, str: "é\0x", bytes: b"\xff\0", bool: True}[kind] if full else kind()


def decode(data, **options):
    decoder = Decoder(**options)
    decoder.buffer += data
    return decoder.next_message()


@pytest.mark.parametrize("full", [True, False])
def test_every_message_survives_the_wire(full):
    for kind in KINDS:
        message = example(kind, full)
        assert decode(encode(message)) == message


def test_no_two_messages_share_a_name():
    assert len({kind.__name__ for kind in KINDS}) == len(KINDS)


def test_messages_may_arrive_a_byte_at_a_time():
    sent = [requests.Wait(tuple(range(3000))), messages.Done(), requests.Why(1)]
    decoder, received = Decoder(), []
    for byte in b"".join(map(encode, sent)):
        decoder.buffer.append(byte)
        if (message := decoder.next_message()) is not None:
            received.append(message)
    assert received == sent


def test_a_huge_message_is_refused_from_its_first_bytes():
    with pytest.raises(WireError, match="over the limit"):
        decode((1 << 30).to_bytes(4), limit_bytes=MAX_REQUEST_BYTES)


def test_a_short_message_cannot_claim_a_vast_list():
    data = encode(working.Stop(((1, 1),) * 70_000)).replace(
        b"\xdd" + (70_000).to_bytes(4), b"\xdd\xff\xff\xff\xff"
    )
    with pytest.raises(WireError, match="damaged"):
        decode(data)


def test_deep_nesting_is_refused():
    body = b"\x94\xa0\x00\xa4Done\x81\xa1x" + b"\x91" * 8_000_000 + b"\x00"  # too deep for any stack
    with pytest.raises(WireError, match="damaged"):
        decode(len(body).to_bytes(4) + body)


def test_damage_raises_one_kind_of_error():
    generator, refused = random.Random(1), 0
    for kind in KINDS:
        whole = encode(example(kind, True))
        for _ in range(40):
            data = bytearray(whole)
            for _ in range(3):
                data[generator.randrange(len(data))] = generator.randrange(256)
            try:
                decode(data)
            except WireError:
                refused += 1
    assert refused > 100


def test_a_number_out_of_range_is_a_clear_error():
    with pytest.raises(WireError, match="out of range"):
        encode(requests.Why(1 << 70))


def test_a_request_with_a_value_of_the_wrong_type_is_not_sent():
    with pytest.raises(WireError, match="job_id"):
        encode_request(requests.Why(1.5))


def test_a_client_imports_nothing_heavy():
    code = "import sys, xce.wire.blocking, xce.wire.requests; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {
        "capnp",
        "xce.core.engine",
        "xce.core.model.events",
        "xce.wire.link",
        "xce.tls.credentials",
    } & set(loaded.split())
