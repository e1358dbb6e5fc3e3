"""What a search may vary. Each key has a short list of round values, such as people would choose."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from math import ceil, floor, log10, prod

from msgspec import Struct
from msgspec.structs import replace

from xce.analysis.run import Plugins, make_core
from xce.analysis.variants import AS_IT_IS, Choices, ClusterSource, Variant, load_clusters, one_variant
from xce.errors import InputError
from xce.text.units import HOUR_NS, MINUTE_NS, SECOND_NS, format_clock, parse_duration, parse_size
from xce.text.wording import blaming
from xce.workloads.workload import Workload

MAX_KEYS = 32
MAX_VALUES = 10_000  # of one key

_EVERY_UP_TO = 200  # whole numbers; a wider range takes steps
_WIDE = 20  # a range whose ends differ by this factor grows by ratios
_RATIOS = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)
_AMOUNT = r"[-+]?[0-9][0-9A-Za-z:.-]{0,30}?"
_RANGE = rf"(.*=)? *({_AMOUNT}) *\.\. *({_AMOUNT}) *(?:/ *({_AMOUNT}))?"
_FORMS = "write KEY=LOW..HIGH, KEY=LOW..HIGH/STEP or KEY=A,B,C"

Settings = tuple[str, ...]


class Dimension(Struct, frozen=True):
    key: str
    values: tuple[str, ...]
    ordered: bool  # neighbours are alike

    def setting(self, index: int) -> str:
        return f"{self.key}={self.values[index]}"

    def samples(self) -> Sequence[int]:
        """Return the places of the values that stand for all."""
        return (0, -1) if self.ordered else range(len(self.values))


class Space:
    """The keys to vary, on top of a present setting. A value that is wrong is refused at once."""

    def __init__(
        self,
        texts: Sequence[str],
        workload: Workload,
        cluster: ClusterSource | None,
        choices: Choices,
        plugins: Plugins,
    ) -> None:
        if not 0 < len(texts) <= MAX_KEYS:
            raise InputError(f"vary from 1 to {MAX_KEYS} keys, as in --vary PriorityWeightAge=0..20000")
        given = load_clusters([] if cluster is None else [cluster], workload.folder)
        self._workload, self._cluster, self._choices = workload, next(iter(given.values()), None), choices
        self.dimensions: list[Dimension] = []
        self.variant(())
        taken = {setting.partition("=")[0].strip().lower() for setting in choices.get("settings", ())}
        for text in texts:
            with blaming(f"--vary {text[:80]}"):
                self.dimensions.append(one := _dimension(text))
                if one.key.lower() in taken:
                    raise InputError("this key is already set or varied")
                taken.add(one.key.lower())
                for index in one.samples():
                    make_core(self.variant((one.setting(index),)), plugins)
        for one in self.dimensions:
            if not self._matters(one):
                raise InputError(f"--vary {one.key}: here it has no effect, or none that is modelled")

    def size(self) -> int:
        return prod(len(one.values) for one in self.dimensions)

    def variant(self, settings: Settings, name: str = AS_IT_IS) -> Variant:
        choices = self._choices.copy()
        choices["settings"] = [*choices.get("settings", ()), *settings]
        return replace(one_variant(self._workload, self._cluster, choices), name=name, unset=None)

    def _matters(self, key: Dimension) -> bool:
        """A key may matter only once another has changed, as a weight does with the PriorityType."""
        others = (one for one in self.dimensions if one is not key)
        for first in ((), *((other.setting(index),) for other in others for index in other.samples())):
            with suppress(InputError):
                models = [self.variant((*first, key.setting(index))).model() for index in key.samples()]
                if models.count(models[0]) < len(models):
                    return True
        return False


def _dimension(text: str) -> Dimension:
    key, _, given = map(str.strip, text.partition("="))
    if match := re.fullmatch(_RANGE, given):
        values = [(match[1] or "") + value for value in _range(match[2], match[3], match[4])]
    elif ".." in given:
        raise InputError(f"a range has an amount at each end; {_FORMS}")
    else:
        values = [value.strip() for value in given.split("|" if "|" in given else ",")]
    values = list(dict.fromkeys(values))
    if not key or not 1 < len(values) <= MAX_VALUES:
        raise InputError(f"give from 2 to {MAX_VALUES:,} values; {_FORMS}")
    return Dimension(key, tuple(values), bool(match))


def _range(low: str, high: str, step: str | None) -> list[str]:
    """Read numbers, changes such as `-2..+8`, sizes or durations."""
    texts = [low, high, *filter(None, [step])]
    write: Callable[[int], str]
    units: tuple[int, ...]
    if all(re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]{1,6})?", text) for text in texts):
        places = max(len(text.partition(".")[2]) for text in texts)
        places, units = (places + 2, (100, 10, 1)) if places else (0, (1,))
        amounts = [int(Decimal(text).scaleb(places)) for text in texts]
        write = partial(_decimal, places, "+" if "+" in low + high else "-")
    elif re.search(r"(?i)[kgtpb]$", high) or (high.endswith("M") and ":" not in low):
        amounts, units, write = list(map(parse_size, texts)), (1024, 1), _size
    else:
        amounts = [parse_duration(text) // SECOND_NS * SECOND_NS for text in texts]
        units, write = (HOUR_NS, MINUTE_NS, SECOND_NS), format_clock  # which both Slurm and XCE read
    first, last, *steps = amounts
    if first >= last or min(steps, default=1) <= 0:
        raise InputError("a range goes upwards, in steps of more than nothing")
    if steps:
        return list(map(write, range(first, last + 1, steps[0])[: MAX_VALUES + 1]))
    fitting = (unit for unit in units if not (first % unit or last % unit) and last - first >= 10 * unit)
    unit = next(fitting, units[-1])
    return [write(count * unit) for count in _round_numbers(first // unit, last // unit)]


def _round_numbers(low: int, high: int) -> list[int]:
    if high - low <= _EVERY_UP_TO:
        return list(range(low, high + 1))
    if 0 < low * _WIDE <= high:
        inner = [ratio * 10**power // 10 for power in range(len(str(high))) for ratio in _RATIOS]
    else:
        power = 10 ** floor(log10((high - low) / 100))
        step = next(times * power for times in (1, 2, 5, 10) if times * power * 100 >= high - low)
        inner = list(range(ceil(low / step) * step, high, step))
    return sorted({low, high, *(number for number in inner if low < number < high)})


def _decimal(places: int, sign: str, amount: int) -> str:
    return format(Decimal(amount).scaleb(-places).normalize(), f"{sign}f")


def _size(size_mib: int) -> str:
    return f"{size_mib}M" if size_mib % 1024 else f"{size_mib // 1024}G"
