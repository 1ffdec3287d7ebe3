"""Imports a package's public names on first use. Its stub lists them, for type checkers too."""

import ast
import random
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.resources import files
from typing import Any


def exports_of(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """The package's `__getattr__`, `__dir__` and `__all__`."""
    stub = ast.parse((files(package) / "__init__.pyi").read_text("utf-8"))
    lines = (line for line in stub.body if isinstance(line, ast.ImportFrom))
    homes = {name.name: str(line.module) for line in lines for name in line.names}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return import_module(f"{package}.{name}")
        state = random.getstate()  # Some libraries draw from it as they are imported.
        value = vars(sys.modules[package])[name] = getattr(import_module(homes[name]), name)
        random.setstate(state)
        return value

    return load, lambda: sorted(homes), sorted(homes)
