"""Libraries that are not always there, or are too heavy to import until they are needed."""

import importlib.util
import logging
import shlex
import sys
from types import ModuleType
from unittest import mock

from harness.records.errors import InputError


def require(module: str, requirement: str) -> None:
    """Raises an `InputError` with the exact command if `module` is missing. Imports nothing."""
    if importlib.util.find_spec(module) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", *requirement.split()])
        raise InputError(f"this needs {module}. Install it with: {command}")


def import_library(module: str) -> ModuleType:
    """Imports a library without letting it replace the program's log handlers, as ART would."""
    with mock.patch("logging.config.dictConfig"):
        library = importlib.import_module(module)
    if not (logger := logging.getLogger(module)).handlers:
        logger.addHandler(logging.NullHandler())
    return library
