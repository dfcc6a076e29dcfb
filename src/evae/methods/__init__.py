"""Objectives only. A new method is one file with a `Method`, and a line in `config.METHODS`."""

import pkgutil

from evae.config import METHODS
from evae.methods.method import Method


def method_named(name: str) -> type[Method]:
    found: type[Method] = pkgutil.resolve_name(f"{__name__}.{METHODS[name]}")
    return found
