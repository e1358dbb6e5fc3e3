"""The built-in pickers, and the decorator that names a picker of your own."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from xce.core.picker import Picker
from xce.core.registry import Registry as Registry
from xce.pickers.fairshare import FairShare
from xce.pickers.keyed import KeyPicker, shortest_first

Marked = TypeVar("Marked", bound=Callable[..., Any])

BUILT_IN: dict[str, Callable[..., Any]] = {
    "builtin_fcfs": KeyPicker,
    "builtin_sjf": shortest_first,
    "builtin_fairshare": FairShare,
}


def picker(name: str) -> Callable[[Marked], Marked]:
    """Name a `Picker` subclass or a key function in a plugin file."""

    def mark(definition: Marked) -> Marked:
        setattr(definition, "picker_name", name)  # noqa: B010 - not an attribute that callables have
        return definition

    return mark


def factory_of(definition: Callable[..., Any]) -> Callable[[], Picker]:
    """Return what makes a picker from a `Picker` subclass or a key function."""
    return definition if isinstance(definition, type) else partial(KeyPicker, definition)


def built_in_registry(discover: Callable[[Registry], None] | None = None) -> Registry:
    registry = Registry(discover)
    for name, definition in BUILT_IN.items():
        registry.add(name, factory_of(definition))
    return registry
