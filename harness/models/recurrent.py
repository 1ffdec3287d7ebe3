"""Gradients through recurrent layers in eval mode, which cuDNN gives only in training mode.

Without dropout the two modes compute the same function, so the one is run as the other. That is
done at torch's operators, which also covers copies, TorchScript and exported programs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch

OPERATORS = "lstm", "gru", "rnn_tanh", "rnn_relu"
# Where each overload takes `dropout`, which `train` follows.
DROPOUT_PLACES = {"input": 5, "data": 6}

# Torch takes one kernel for each operator, and drops it with the last reference to its library.
_in_use: WeakValueDictionary[str, torch.library.Library] = WeakValueDictionary()


@contextmanager
def differentiable_rnns(backend: str = "CUDA") -> Iterator[None]:
    library = _in_use[backend] = _in_use.get(backend) or _library(backend)
    try:
        yield
    finally:
        del library


def _library(backend: str) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    usual_kernel = torch.DispatchKeySet(getattr(torch.DispatchKey, backend))
    for name in OPERATORS:
        for overload, place in DROPOUT_PLACES.items():
            operator = getattr(getattr(torch.ops.aten, name), overload)
            kernel = partial(_as_in_training, partial(operator.redispatch, usual_kernel), place)
            library.impl(operator, kernel, f"Autograd{backend}")
    return library


def _as_in_training(usual: Any, place: int, *arguments: Any) -> Any:
    dropout, training = arguments[place : place + 2]
    return usual(*arguments[:place], dropout if training else 0.0, True, *arguments[place + 2 :])
