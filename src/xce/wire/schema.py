"""Loads the schemas that lie beside this file, each once."""

import os
from functools import cache
from typing import Any

import capnp


@cache
def load_schema(name: str) -> Any:
    return capnp.load(os.path.join(os.path.dirname(__file__), f"{name}.capnp"))
