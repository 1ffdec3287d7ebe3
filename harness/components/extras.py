"""Libraries that are not always there, or are too heavy to import until they are needed."""

import importlib.util
import logging.config
import shlex
import sys
from types import ModuleType

from harness.records.errors import InputError


def require(module: str, requirement: str) -> None:
    """Raises an `InputError` with the exact command if `module` is missing. Imports nothing."""
    if importlib.util.find_spec(module) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", *requirement.split()])
        raise InputError(f"this needs {module}. Install it with: {command}")


class _Ignored(logging.config.DictConfigurator):
    def configure(self) -> None:
        """Configuring would close every handler in the process, which cannot be undone."""


def import_library(module: str) -> ModuleType:
    """Imports a library without letting it replace the program's log handlers, as ART would."""
    configurator, logging.config.dictConfigClass = logging.config.dictConfigClass, _Ignored
    try:
        library = importlib.import_module(module)
    finally:
        logging.config.dictConfigClass = configurator
    if not (logger := logging.getLogger(module)).handlers:
        logger.addHandler(logging.NullHandler())
    return library
