"""A run is a guest in the caller's process. It undoes what it, a model or a library changed."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from harness.storage.seeds import generators_restored

# The flags that models' files tend to set. `repeatable_float32` restores those of precision.
TORCH_FLAGS = (
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, torch.set_default_device),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
)


@contextmanager
def as_a_guest() -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(_return_to, Path.cwd())
        undo.callback(sys.path.__setitem__, slice(None), sys.path.copy())
        # Python trusts bytecode written in the same second as an edit of the same length.
        undo.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True
        undo.enter_context(generators_restored())
        undo.enter_context(_torch_flags_restored())
        undo.enter_context(_logging_restored())
        yield


def _return_to(folder: Path) -> None:
    """Only a user's own code can have left it."""
    if folder.is_dir():
        os.chdir(folder)


@contextmanager
def _torch_flags_restored() -> Iterator[None]:
    before = [read() for read, _ in TORCH_FLAGS]
    try:
        yield
    finally:
        for (read, write), value in zip(TORCH_FLAGS, before, strict=True):
            if read() != value:
                write(value)  # type: ignore[operator]


@contextmanager
def _logging_restored() -> Iterator[None]:
    """Loggers that come into being meanwhile belong to the libraries that made them."""
    known = [logging.root, *logging.root.manager.loggerDict.values()]
    before = [
        (each, each.level, each.handlers.copy(), each.propagate, each.disabled)
        for each in known
        if isinstance(each, logging.Logger)
    ]
    silenced = logging.root.manager.disable
    try:
        yield
    finally:
        for logger, *settings in before:
            logger.level, logger.handlers, logger.propagate, logger.disabled = settings  # type: ignore[assignment]
        logging.disable(silenced)  # This also clears the levels that loggers have cached.
