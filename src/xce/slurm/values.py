"""Times, counts, memory and trackable resources (TRES) as Slurm prints them."""

import re
from functools import lru_cache

from xce.config.hostnames import expand_hosts
from xce.core.model.specs import BUILT_IN_RESOURCES, MAX_SLOTS
from xce.errors import InputError
from xce.text.units import DAY_NS, HOUR_NS, MAX_AMOUNT, MAX_DURATION_NS, MINUTE_NS, SECOND_NS
from xce.text.wording import blaming
from xce.workloads import cells

_NO_LIMIT = cells.MISSING | {"unlimited", "infinite", "invalid", "partition_limit", "partition+", "-1"}
_KIB = {"K": 1, "M": 1 << 10, "G": 1 << 20, "T": 1 << 30, "P": 1 << 40}
_FEATURE = r"[^&|,()\[\]]+"
_DURATION = re.compile(r"(?:(\d{1,9})-)?(\d{1,12})(?::(\d{1,9}))?(?::(\d{1,9}))?(?:\.\d+)?(:?\+)?")
_MOST_GPUS = 1 << 20


def moment_ns(text: str) -> int:
    """Return the moment, or -1 for `Unknown` and `None`."""
    if len(text) == 10 and text.isdecimal() and text < "4":
        return int(text) * SECOND_NS
    if text.strip().lower() in cells.MISSING:
        return -1
    if ":" in text and not cells.is_date(text):
        raise InputError(f"the time {text[:40]!r} has no full date; unset SLURM_TIME_FORMAT")
    if re.fullmatch(r"\s*\d{5}[.,]\d{3,}\s*", text):
        raise InputError(f"the time {text[:40]!r} looks like a spreadsheet's day number")
    return cells.moment_ns(text)


def duration_ns(text: str, bare_unit_ns: int = MINUTE_NS) -> int:
    """Read `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. No limit is 0."""
    plain = text.strip().lower()
    if plain in _NO_LIMIT:
        return 0
    match = _DURATION.fullmatch(plain)
    if not match or (match[5] and not match[1]):
        raise InputError(f"{text[:40]!r} is not a Slurm duration such as 1-12:00:00")
    days, first, second, third, _ = match.groups("0")
    if match[1] or match[4]:
        total_ns = int(days) * DAY_NS + int(first) * HOUR_NS + (int(second) * 60 + int(third)) * SECOND_NS
    else:
        total_ns = int(first) * (MINUTE_NS if match[3] else bare_unit_ns) + int(second) * SECOND_NS
    return min(total_ns, MAX_DURATION_NS)


def count(text: str, most: int = MAX_SLOTS) -> int:
    """Read a number of CPUs or nodes, where `2K` is 2,048. An empty cell is 0."""
    plain = text.strip().upper()
    if plain.isdecimal() and len(plain) < 9:
        return int(plain)
    if plain.endswith("K"):
        return min(cells.number(plain[:-1], 1024), most)
    return cells.integer(text, 0, most) if plain else 0


@cells.memo
def size_mib(text: str) -> int:
    """Read a size. `--units` prints 3000M as 2.93G, so the roundest size that prints alike is taken."""
    match = re.fullmatch(r"(\d{1,20}(?:\.(\d{1,9}))?)([KMGTP]?)", text.strip().upper())
    if not match:
        raise InputError(f"{text[:40]!r} is not a size such as 4G")
    unit_kib = _KIB[match[3] or "M"]
    size_kib = cells.decimal(match[1], unit_kib)
    slack_kib = unit_kib // (2 * 10 ** len(match[2])) if match[2] else 0
    for step_mib in (1024, 1000, 256, 100, 1):
        nearest_mib = (size_kib + step_mib * 512) // (step_mib * 1024) * step_mib
        if abs(nearest_mib * 1024 - size_kib) <= slack_kib:
            break
    return nearest_mib


def parse_tres(text: str) -> dict[str, str]:
    """Read `cpu=4,mem=8G,gres/gpu=1`, leaving out a last item that fixed-width output has cut."""
    items = text.strip().lower().split(",")
    if items[-1].endswith("+"):
        items.pop()
    return dict(item.partition("=")[::2] for item in items if "=" in item)


@lru_cache(maxsize=64)
def gpu_models(gres: str) -> tuple[str, ...]:
    """Return the model, or "", of each GPU in `gpu:a100:2(S:0-1),mps:200`. Its id is 7696487."""
    models: list[str] = []
    for item in re.sub(r"\([^()]*\)|gres[:/]|:no_consume", "", gres.strip().lower()).split(","):
        name, *rest = item.replace("=", ":").split(":")
        if name in ("gpu", "7696487"):
            amount = count(rest.pop()) if rest and rest[-1].isdecimal() else 1
            if len(models) + amount > _MOST_GPUS:
                raise InputError(f"{gres[:40]!r} is over the limit of {_MOST_GPUS:,} GPUs")
            models += [rest[0] if rest else ""] * amount
    return tuple(models)


def licenses(text: str) -> dict[str, int]:
    """Read `matlab:2,ansys@server` as shared resources."""
    found = re.findall(r"([\w.@-]+)(?:[:*](\d{1,9}))?", text.lower().replace("(null)", ""))
    return {attribute(f"license_{name}"): int(amount or 1) for name, amount in found}


def attribute(feature: str) -> str:
    """Return a feature as a name that `select[]` can use: `2680-v4` is `_2680_v4`."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", feature[:100])
    return f"_{name}" if name[0].isdigit() or name in BUILT_IN_RESOURCES else name


def features(text: str) -> list[str]:
    """Return the names in a constraint."""
    return re.findall(_FEATURE, text)


def constraint(text: str) -> str:
    """Return a constraint such as `ib&(amd|intel)` as an expression, or "" if it has counts or is broken."""
    terms = re.sub(_FEATURE, lambda match: attribute(match[0]), text).translate(str.maketrans("[],", "()&"))
    is_plain = "*" not in text and re.fullmatch(r"\(*\w+\)*([&|]\(*\w+\)*){0,30}", terms)
    if not is_plain or terms.count("(") != terms.count(")"):
        return ""
    starts, read = [0], ""  # where each open group starts
    for char in terms:
        if char == "&" and re.search(r"\|", re.sub(r"\([^()]*\)", "", read[starts[-1] :])):
            read = f"{read[: starts[-1]]}({read[starts[-1] :]})"  # Slurm reads from left to right
        read += char
        starts = [*starts, len(read)] if char == "(" else starts[:-1] or [0] if char == ")" else starts
    return read.replace("&", " && ").replace("|", " || ")


def host_names(text: str) -> list[str]:
    """Return the hosts of a NodeList, or none if it names none or cannot be read."""
    try:
        return expand_hosts(text) if text.strip().lower() not in (*cells.MISSING, "none assigned") else []
    except InputError:
        return []


def items(text: str) -> list[str]:
    return [item for item in text.split(",") if item and item != "(null)"]


def number(record: dict[str, str], *keys: str, default: int = 0) -> int:
    """Return the first of these keys that is set."""
    for key in keys:
        if (text := record.get(key, "")).isdecimal() and len(text) < 16:
            return int(text)
        if text.upper() not in ("", "UNLIMITED", "INFINITE", "N/A", "-1"):
            with blaming(key):
                return count(text, MAX_AMOUNT)
    return default
