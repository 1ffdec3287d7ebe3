"""Says how to install a library that is not always there."""

import importlib.util
import shlex
import sys

from harness.errors import InputError


def require(module: str, requirement: str) -> None:
    """Raises an `InputError` with the exact command if `module` is missing. Imports nothing."""
    if importlib.util.find_spec(module) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", *requirement.split()])
        raise InputError(f"this needs {module}. Install it with: {command}")
