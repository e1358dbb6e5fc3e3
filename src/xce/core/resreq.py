"""The resource requirement language: `select[...] rusage[...] gpu[...] span[...] order[...]`.

Equal texts share one parsed value. A requirement is data: nothing in it is ever executed.

A `select[...]` is about what a host has in all. Arithmetic is on integers. A name that the host does not have
is false on its own, fails every ordering, and stands for its own spelling in `==` and `!=`, so
`arch == x86_64` needs no quotes.
"""

import operator
import re
from collections.abc import Callable
from enum import StrEnum
from functools import cache, lru_cache
from math import gcd
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from xce.core.model.specs import WHOLE, HostSpec
from xce.errors import InputError
from xce.text.units import MAX_AMOUNT, parse_size

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

MAX_LENGTH = 4096
MAX_DEPTH = 64

_GRAMMAR = r"""
start: (select | rusage | gpu | span | order)*
select: "select"i "[" any "]"
rusage: "rusage"i "[" usage (("," | ":") usage)* "]"
usage: NAME "=" NUMBER ["/" NAME]
gpu: "gpu"i "[" option (("," | ":") option)* "]"
span: "span"i "[" option (("," | ":") option)* "]"
option: NAME ["=" (NUMBER | NAME | STRING)]
order: "order"i "[" rank (("," | ":") rank)* "]"
rank: [MINUS] NAME

?any: all ("||" all)*
?all: test ("&&" test)*
?test: sum | sum COMPARE sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: factor | product TIMES factor -> binary
?factor: "!" factor -> not | "-" factor -> negative | "(" any ")"
    | "defined"i "(" NAME ")" -> defined | NAME -> name | NUMBER -> number | STRING -> string

COMPARE: /[=!<>]=|[<>=]/
PLUS: "+"
MINUS: "-"
TIMES: "*" | "/"
NAME: /[A-Za-z_][A-Za-z0-9_.]*/
NUMBER: /[0-9][0-9A-Za-z_.]*/
STRING: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""

Value = str | int | bool | None

_OPERATORS: dict[str, Callable[[Any, Any], Value]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: left // right if right else None,
}
_ALWAYS_KNOWN: dict[str, Value] = {"true": True, "false": False, "mem": 0, "gpus": 0}


class Expression(Struct, frozen=True):
    kind: str
    operands: "tuple[Expression, ...]" = ()
    value: str | int = ""


class Spread(StrEnum):
    HOSTS = "hosts"
    PTILE = "ptile"
    ANY = "any"


class Usage(Struct, frozen=True):
    name: str
    amount: int
    per_slot: bool


class Resreq(Struct, frozen=True):
    select: Expression | None = None
    select_text: str = ""
    rusage: tuple[Usage, ...] = ()
    span: Spread | None = None  # None: one host
    span_count: int = 1
    order: tuple[tuple[str, bool], ...] = ()  # a resource, and whether the most of it comes first
    uneven: bool = False  # its hosts need not have equal parts
    exclusive: bool = False
    gpu_part: int = 0  # thousandths of one GPU
    gpu_model: str = ""
    gpu_mem_mib: int = 0  # with whole GPUs, what each must have; else its part of one
    unit: int = 1  # where its hosts' parts may differ, each is a multiple of this

    def unit_for(self, slots: int) -> int:
        """Return what each host's part of these slots is a multiple of."""
        unit = gcd(self.unit, slots)
        return unit if unit * self.span_count <= slots else 1

    def picks_gpus(self) -> bool:
        """Say whether it matters which GPUs of a host it gets."""
        return bool(self.gpu_part or self.gpu_model or self.gpu_mem_mib)

    def least(self, slots: int) -> dict[str, int]:
        """Return the least that a job holds in all, by the names of limits, with GPUs in thousandths."""
        hosts = (
            -(-slots // self.span_count) if self.span is Spread.PTILE else min(max(self.span_count, 1), slots)
        )
        asked = {usage.name: usage.amount * (slots if usage.per_slot else hosts) for usage in self.rusage}
        gpus = asked.get("gpus", 0) * WHOLE or (self.gpu_part or min(self.gpu_mem_mib, 1)) * hosts
        return {"slots": slots, "mem": asked.get("mem", 0), "gpus": gpus, "hosts": hosts}

    def or_else(self, default: "Resreq") -> "Resreq":
        """Fill in what this one says nothing of."""
        named = {usage.name for usage in self.rusage} | (
            {"gpus"} if self.gpu_part or self.gpu_mem_mib else set()
        )
        more = {"rusage": self.rusage + tuple(usage for usage in default.rusage if usage.name not in named)}
        groups = [
            ("select", "select_text"),
            ("span", "span_count", "uneven", "unit"),
            ("order",),
            ("exclusive",),
        ]
        unsaid = [name for group in groups if not getattr(self, group[0]) for name in group]
        unsaid += [] if "gpus" in named else ["gpu_part"]
        unsaid += [] if self.gpu_model or self.gpu_mem_mib else ["gpu_model", "gpu_mem_mib"]
        return replace(self, **more, **{name: getattr(default, name) for name in unsaid})


class _Mistake(Exception):
    def __init__(self, problem: str, position: int | None) -> None:
        self.problem = problem
        self.position = position or 0


@lru_cache(maxsize=16384)
def parse_resreq(text: str) -> Resreq:
    """Return the requirement that `text` spells, or raise an `InputError` that points at the mistake."""
    if not text.strip():
        return Resreq()
    if len(text) > MAX_LENGTH:
        raise InputError(f"a resource requirement may have {MAX_LENGTH} characters; this has {len(text)}")
    try:
        return _read_sections(_parse(text), text)
    except _Mistake as mistake:
        first = max(0, mistake.position - 40)
        excerpt = "".join(" " if char.isspace() else char for char in text[first : first + 72])
        raise InputError(
            f"bad resource requirement at column {mistake.position + 1}: {mistake.problem}\n"
            f"  {excerpt}\n  {' ' * (mistake.position - first)}^"
        ) from None


@cache
def _parser() -> "Lark":
    from lark import Lark  # slow to import, and most simulations have no requirement to parse

    return Lark(_GRAMMAR, parser="lalr", propagate_positions=True)


def _parse(text: str) -> "Tree[Token]":
    from lark import UnexpectedInput, UnexpectedToken

    try:
        return _parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise _Mistake("it ends too soon; is a bracket missing?", len(text.rstrip())) from None
        position = error.pos_in_stream or 0
        outside = text.count("[", 0, position) == text.count("]", 0, position)
        hint = "; expected select[...], rusage[...], gpu[...], span[...] or order[...]" if outside else ""
        raise _Mistake(f"unexpected {text[position]!r}{hint}", position) from None


def _read_sections(tree: Any, text: str) -> Resreq:
    selects: dict[str, Expression] = {}
    usages: dict[str, Usage] = {}
    fields: dict[str, Any] = {}
    order: list[tuple[str, bool]] = []
    for section in tree.children:
        if section.data == "select":
            selects[text[section.meta.start_pos : section.meta.end_pos]] = _expression(section.children[0], 1)
        elif section.data == "rusage":
            for usage in section.children:
                name = usage.children[0]
                if name in usages:
                    raise _Mistake(f"{name} is asked for twice", name.start_pos)
                usages[str(name)] = _usage(fields, *usage.children)
        elif section.data == "order":
            order += [(str(rank.children[1]), rank.children[0] is None) for rank in section.children]
        else:
            for name, value in (option.children for option in section.children):
                found = (_span if section.data == "span" else _gpu)(name, value)
                if not fields.keys().isdisjoint(found):
                    raise _Mistake(
                        f"there may be only one {section.data}[...] that says this", name.start_pos
                    )
                fields |= found
    resreq = Resreq(
        Expression("all", tuple(selects.values())) if selects else None,
        " ".join(selects),
        tuple(usage for usage in usages.values() if usage.amount),
        order=tuple(order),
        **fields,
    )
    if resreq.uneven and resreq.span is not Spread.HOSTS:
        raise _Mistake("only span[hosts=N] can be uneven", text.lower().rfind("uneven"))
    if "unit" in fields and not (resreq.uneven or resreq.span is Spread.ANY):
        raise _Mistake("only span[any] and span[hosts=N, uneven] have a unit", text.lower().rfind("unit"))
    if resreq.gpu_model and not ("gpus" in usages or resreq.gpu_mem_mib):
        raise _Mistake("say how many GPUs of this model, as in rusage[gpus=1]", text.lower().rfind("model"))
    return resreq


def _usage(fields: dict[str, Any], name: "Token", amount: "Token", per: "Token | None") -> Usage:
    if name == "slots":
        raise _Mistake("slots are not asked for in rusage[...]; use -n", name.start_pos)
    if per is not None and per.lower() != "slot":
        raise _Mistake("only /slot may follow an amount", per.start_pos)
    if name != "gpus" or "." not in amount:
        return Usage(str(name), _number(amount), per is not None)
    if per is not None or not re.fullmatch(r"0\.(?!0*$)\d{1,3}", amount):
        raise _Mistake("a job takes whole GPUs, or from 0.001 to 0.999 of one on each host", amount.start_pos)
    fields["gpu_part"] = int(amount[2:].ljust(3, "0"))
    return Usage(str(name), 0, False)


def _span(kind: "Token", count: "Token | None") -> dict[str, Any]:
    word = kind.lower()
    if word in ("uneven", "exclusive") and count is None:
        return {word: True}
    if word not in (*Spread, "unit") or (word == Spread.ANY) != (count is None):
        raise _Mistake(
            "write span[hosts=N], span[ptile=N] or span[any], and uneven, unit=N or exclusive", kind.start_pos
        )
    if count is not None and not (count.isdigit() and _number(count)):
        raise _Mistake("expected a whole number above 0", count.start_pos)
    if word == "unit" and count is not None:
        return {word: _number(count)}
    return {"span": Spread(word), "span_count": 0 if count is None else _number(count)}


def _gpu(name: "Token", value: "Token | None") -> dict[str, Any]:
    if value is None or name.lower() not in ("model", "mem"):
        raise _Mistake("write gpu[model=a100] or gpu[mem=10G]", name.start_pos)
    return {"gpu_model": value.strip("'\"")} if name.lower() == "model" else {"gpu_mem_mib": _number(value)}


def _number(token: "Token") -> int:
    if token.isdigit():
        if int(token) > MAX_AMOUNT:
            raise _Mistake("this number is too large", token.start_pos)
        return int(token)
    try:
        if token[-1].isalpha():
            return parse_size(token)
    except InputError:
        pass
    raise _Mistake("expected a whole number or a size such as 1.5G; put text in quotes", token.start_pos)


def _expression(tree: Any, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise _Mistake(f"it is nested more than {MAX_DEPTH} deep", tree.meta.start_pos)
    kind, parts = str(tree.data), tree.children
    if kind == "number":
        return Expression("literal", value=_number(parts[0]))
    if kind == "string":
        return Expression("literal", value=parts[0][1:-1])
    if kind in ("name", "defined"):
        return Expression(kind, value=str(parts[0]))
    if kind == "binary":
        kind, parts = str(parts[1]), [parts[0], parts[2]]
    return Expression(kind, tuple(_expression(part, depth + 1) for part in parts))


def selects(expression: Expression, host: HostSpec) -> bool:
    return bool(_evaluate(expression, host))


def _evaluate(expression: Expression, host: HostSpec) -> Value:
    kind, operands = expression.kind, expression.operands
    if kind == "literal":
        return expression.value
    if kind == "name":
        name = str(expression.value)
        value = _look_up(name, host)
        return _ALWAYS_KNOWN.get(name) if value is None else value
    if kind == "defined":
        return _look_up(str(expression.value), host) is not None
    if kind in ("all", "any"):
        return (all if kind == "all" else any)(selects(operand, host) for operand in operands)
    if kind == "not":
        return not selects(operands[0], host)
    if kind in ("==", "=", "!="):
        return (_spelling(operands[0], host) == _spelling(operands[1], host)) != (kind == "!=")
    numbers = [number for operand in operands if isinstance(number := _evaluate(operand, host), int)]
    if len(numbers) < len(operands):
        return None
    return -numbers[0] if kind == "negative" else _OPERATORS[kind](numbers[0], numbers[1])


def _spelling(expression: Expression, host: HostSpec) -> Value:
    value = _evaluate(expression, host)
    return expression.value if value is None and expression.kind == "name" else value


def _look_up(name: str, host: HostSpec) -> Value:
    if name == "hname":
        return host.name
    if name == "slots":
        return host.slots
    return host.resources.get(name, host.attributes.get(name))
