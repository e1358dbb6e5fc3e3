"""The parameters of the built-in pickers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from xce.core.parameters import Duration
from xce.text.units import DAY_NS, MINUTE_NS

Weight = Annotated[int, Meta(ge=0, le=1 << 32)]
SlotSeconds = dict[str, dict[str, Annotated[int, Meta(ge=0, le=10**15)]]]  # by project, then user


class Weights(Struct, frozen=True, kw_only=True):
    """Of `builtin_multifactor`. Each weight is the most points that its factor can give."""

    age: Weight = 1000
    fairshare: Weight = 10_000
    qos: Weight = 10_000
    queue: Weight = 1000
    size: Weight = 0
    slots: Weight = 0
    mem: Weight = 0
    gpus: Weight = 0
    hosts: Weight = 0
    max_age: Duration = Duration(7 * DAY_NS)
    period: Duration = Duration(5 * MINUTE_NS)
    charge_last_period: bool = True
    favor_small: bool = False
    algorithm: Literal["fair_tree", "classic"] = "fair_tree"
    dampening: Annotated[int, Meta(ge=1, le=65535)] = 1
    usage: SlotSeconds = {}
