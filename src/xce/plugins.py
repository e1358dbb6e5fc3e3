"""Loads pickers from the files named on a command line, and from installed packages."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from itertools import dropwhile
from types import ModuleType
from typing import Any

from xce.core.registry import Registry
from xce.errors import InputError
from xce.pickers.registry import built_in_registry, factory_of

ENTRY_POINT_GROUP = "xce.pickers"

_picker_modules: set[str] = set()


def load_registry(plugin_paths: Iterable[str | os.PathLike[str]] = ()) -> Registry:
    """Return the built-in pickers and those of these files. A file's picker hides an installed one."""
    registry = built_in_registry(_add_installed)
    for path in dict.fromkeys(os.path.abspath(path) for path in plugin_paths):
        _add_file(registry, path)
    return registry


def frames_in_picker(error: BaseException) -> list[str]:
    """Return the lines of a traceback from where it enters a picker's module, if it does."""
    from traceback import StackSummary, walk_tb

    frames = walk_tb(error.__traceback__)
    inside = dropwhile(lambda frame: frame[0].f_globals.get("__name__") not in _picker_modules, frames)
    return "".join(StackSummary.extract(inside).format()).splitlines()


def _add_file(registry: Registry, path: str) -> None:
    source = _read(path)
    name = f"xce_plugin_{_fingerprint(source)}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__spec__ = path, ModuleSpec(name, SourceFileLoader(name, path), origin=path)
    _picker_modules.add(name)
    try:
        with _importing_from(os.path.dirname(path)) as helpers:
            exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        from traceback import walk_tb

        lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"cannot load the plugin {where}: {type(error).__name__}: {error}") from error
    named = [value for value in vars(module).values() if callable(value) and _name_of(value)]
    if not named:
        raise InputError(f'{path} has no picker; put @picker("name") above a key function or a Picker class')
    fingerprint = _fingerprint(source + b"".join(map(_read, filter(None, helpers.values()))))
    for definition in dict.fromkeys([value for value in named if value.__module__ not in helpers] or named):
        registry.add(_name_of(definition), factory_of(definition), fingerprint)


@contextmanager
def _importing_from(folder: str) -> Iterator[dict[str, str]]:
    """Let a plugin import the modules beside it. Afterwards, the result has their files by name.

    They hide no installed module, and are forgotten again, since another plugin's may have the same names.
    """
    helpers: dict[str, str] = {}
    if folder in map(os.path.abspath, sys.path):  # as in a notebook, which has modules of its own there
        yield helpers
        return
    known = set(sys.modules)
    sys.path.append(folder)
    try:
        yield helpers
    finally:
        sys.path.remove(folder)
        for name in sorted(sys.modules.keys() - known):
            file, stem = getattr(sys.modules[name], "__file__", None), os.path.join(folder, *name.split("."))
            if file in (f"{stem}.py", f"{stem}/__init__.py") or (not file and os.path.isdir(stem)):
                helpers[name] = file or ""  # a package need not have one
                del sys.modules[name]


def _add_installed(registry: Registry) -> None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        if entry_point.name in registry:
            continue
        try:
            definition = entry_point.load()
            source = _read(sys.modules[entry_point.module].__file__ or "")
            registry.add(entry_point.name, factory_of(definition), _fingerprint(source))
            _picker_modules.add(entry_point.module)
        except Exception as error:  # one broken package must not take the other pickers with it
            registry.add(entry_point.name, _failing_with(error))


def _failing_with(error: Exception) -> Callable[[], Any]:
    def fail() -> None:
        raise error

    return fail


def _name_of(definition: object) -> str:
    return str(getattr(definition, "__dict__", {}).get("picker_name", ""))


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _fingerprint(source: bytes) -> str:
    from hashlib import sha256

    return sha256(source).hexdigest()[:16]
