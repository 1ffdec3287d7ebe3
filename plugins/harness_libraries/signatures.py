"""Reads a class's parameters from the installed source, which saves the seconds of an import."""

import ast
import importlib.util
from functools import cache
from pathlib import Path
from typing import Any

from harness import InputError


def parameters(module: str, folder: str, class_name: str) -> dict[str, Any]:
    """What the class takes after the model, with each default that is a plain value, or None."""
    for source in _sources(module, folder):
        for node in ast.parse(source).body if f"class {class_name}(" in source else ():
            if isinstance(node, ast.ClassDef) and node.name == class_name:
                for member in node.body:
                    if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                        return dict(list(_defaults(member.args).items())[2:])
    raise InputError(f"the installed release of {module} has no attack {class_name}")


@cache
def _sources(module: str, folder: str) -> list[str]:
    spec = importlib.util.find_spec(module)
    root = Path(spec.origin if spec and spec.origin else module).parent / folder
    return [file.read_text("utf-8") for file in sorted(root.rglob("*.py"))]


def _defaults(arguments: ast.arguments) -> dict[str, Any]:
    names = [each.arg for each in arguments.args]
    values = [None] * (len(names) - len(arguments.defaults)) + [*map(_value, arguments.defaults)]
    return dict(zip(names, values, strict=True))


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return _value(node.left) / _value(node.right)
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None
