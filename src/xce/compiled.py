"""Chooses between the mypyc binaries and their sources.

The build lists each compiled source with its checksum in `compiled.txt`. The binaries call one
another directly, so they are used all together or not at all: one edited source, or
`XCE_INTERPRETED=1`, and every module is loaded from its source.
"""

import os
import sys
import zlib
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader

PACKAGE_DIR = os.path.dirname(__file__)
MANIFEST = "compiled.txt"


def manifest_line(source: str) -> str:
    """Return the manifest's line for a source, given by its path inside the package."""
    with open(os.path.join(PACKAGE_DIR, source), "rb") as file:
        return f"{source} {zlib.crc32(file.read())}\n"


def in_use() -> bool:
    """Say whether this process runs the compiled modules."""
    return _source_finder not in sys.path_hooks


def bypass_stale_binaries() -> None:
    if os.environ.get("XCE_INTERPRETED") == "1" or not _binaries_match_sources():
        sys.path_hooks.insert(0, _source_finder)
        sys.path_importer_cache.pop(PACKAGE_DIR, None)


def _binaries_match_sources() -> bool:
    try:
        with open(os.path.join(PACKAGE_DIR, MANIFEST)) as manifest:
            return all(line == manifest_line(line.split()[0]) for line in manifest)
    except FileNotFoundError:
        return False


def _source_finder(directory: str) -> FileFinder:
    if not (directory + os.sep).startswith(PACKAGE_DIR + os.sep):
        raise ImportError(directory)
    return FileFinder(directory, (SourceFileLoader, SOURCE_SUFFIXES))
