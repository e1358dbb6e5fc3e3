"""Loads pickers from the files named on a command line, and from installed packages."""

import os
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from xce.core.registry import Registry
from xce.errors import InputError
from xce.pickers.registry import built_in_registry, factory_of

ENTRY_POINT_GROUP = "xce.pickers"


def load_registry(plugin_paths: Iterable[str | os.PathLike[str]] = ()) -> Registry:
    """Return the built-in pickers and those of these files. A file's picker hides an installed one."""
    registry = built_in_registry(_add_installed)
    for path in dict.fromkeys(os.path.abspath(path) for path in plugin_paths):
        _add_file(registry, path)
    return registry


def _add_file(registry: Registry, path: str) -> None:
    with open(path, "rb") as file:
        source = file.read()
    fingerprint = _fingerprint(source)
    module = sys.modules[f"xce_plugin_{fingerprint}"] = ModuleType(f"xce_plugin_{fingerprint}")
    module.__file__ = path
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"cannot load the plugin {path}: {type(error).__name__}: {error}") from error
    named = [value for value in vars(module).values() if callable(value) and _name_of(value)]
    if not named:
        raise InputError(f'{path} has no picker; put @picker("name") above a key function or a Picker class')
    for definition in dict.fromkeys(named):
        registry.add(_name_of(definition), factory_of(definition), fingerprint)


def _add_installed(registry: Registry) -> None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        if entry_point.name in registry:
            continue
        try:
            definition = entry_point.load()
            with open(sys.modules[entry_point.module].__file__ or "", "rb") as file:
                registry.add(entry_point.name, factory_of(definition), _fingerprint(file.read()))
        except Exception as error:  # one broken package must not take the other pickers with it
            registry.add(entry_point.name, _failing_with(error))


def _failing_with(error: Exception) -> Callable[[], Any]:
    def fail() -> None:
        raise error

    return fail


def _name_of(definition: object) -> str:
    return str(getattr(definition, "__dict__", {}).get("picker_name", ""))


def _fingerprint(source: bytes) -> str:
    from hashlib import sha256

    return sha256(source).hexdigest()[:16]
