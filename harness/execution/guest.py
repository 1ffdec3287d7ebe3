"""A run is a guest in the caller's process. It undoes what it, a model or a library changed."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import backends

from harness.storage.seeds import generators_restored

LOGGER_SETTINGS = ("level", "handlers", "filters", "propagate", "disabled")
Flag = tuple[Callable[[], Any], Callable[[Any], object]]


def _attribute(owner: object, name: str) -> Flag:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _flushes_denormals() -> bool:
    return not torch.tensor(1, dtype=torch.int32, device="cpu").view(torch.float32).mul(2).any()


# `repeatable_float32` restores the flags of precision, and cuDNN's choice of kernels.
TORCH_FLAGS: tuple[Flag, ...] = (
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, torch.set_default_device),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (_flushes_denormals, torch.set_flush_denormal),
    (backends.mha.get_fastpath_enabled, backends.mha.set_fastpath_enabled),
    (backends.cuda.flash_sdp_enabled, backends.cuda.enable_flash_sdp),
    (backends.cuda.mem_efficient_sdp_enabled, backends.cuda.enable_mem_efficient_sdp),
    (backends.cuda.math_sdp_enabled, backends.cuda.enable_math_sdp),
    (backends.cuda.cudnn_sdp_enabled, backends.cuda.enable_cudnn_sdp),
    _attribute(backends.cudnn, "enabled"),
    _attribute(backends.mkldnn, "enabled"),
    _attribute(backends.quantized, "engine"),
)


@contextmanager
def as_a_guest() -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(_return_to, Path.cwd())
        undo.callback(setattr, sys, "path", sys.path)
        undo.callback(sys.path.__setitem__, slice(None), sys.path.copy())
        # Python trusts bytecode written in the same second as an edit of the same length.
        undo.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True
        undo.enter_context(generators_restored())
        undo.enter_context(_torch_flags_restored())
        undo.enter_context(_logging_restored())
        undo.enter_context(warnings.catch_warnings())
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
                write(value)


@contextmanager
def _logging_restored() -> Iterator[None]:
    """Loggers that come into being meanwhile belong to the libraries that made them."""
    known = [logging.root, *logging.root.manager.loggerDict.values()]
    loggers = [each for each in known if isinstance(each, logging.Logger)]
    before = [{name: copy(getattr(each, name)) for name in LOGGER_SETTINGS} for each in loggers]
    files = [
        handler
        for each in loggers
        for handler in each.handlers
        if isinstance(handler, logging.FileHandler) and handler.stream
    ]
    silenced = logging.root.manager.disable
    try:
        yield
    finally:
        for logger, settings in zip(loggers, before, strict=True):
            vars(logger).update(settings)
        for handler in files:
            if not handler.stream:  # `basicConfig` closed it. It opens again only to append.
                handler.mode = "a"
        logging.disable(silenced)  # This also clears the levels that loggers have cached.
