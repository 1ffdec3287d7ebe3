"""Blurs the ReLUs of a TorchScript model, whose calls never pass through Python.

Torch has no public name for a dispatch mode, nor for switching off function modes inside one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from harness_attacks.adaptive import bpda
from harness_attacks.adaptive.relaxed import Relaxation


class _Operators(TorchDispatchMode):
    """Sits below autograd: keeps each ReLU's input, and answers for its backward operator."""

    def __init__(self, relaxation: Relaxation) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.relaxation = relaxation
        # By the address of the result, which is held so that no other tensor can take it.
        self.pending: dict[int, tuple[Tensor, bpda.Spread, Tensor]] = {}

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # From here the operators do pass through Python, and must not be intercepted twice.
        with torch._C.DisableTorchFunction():
            return self._run(function, args, kwargs or {})

    def _run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        aten, relaxation = torch.ops.aten, self.relaxation
        if function is aten.threshold_backward.default and args[1].data_ptr() in self.pending:
            values, spread, _ = self.pending.pop(args[1].data_ptr())
            return bpda.gate(values, spread, relaxation.softness).mul_(args[0])
        if function in (aten.relu.default, aten.relu_.default) and args[0].ndim > 1:
            values, result = args[0].clone(), function(*args)
            spread = relaxation.spread_of("relu", len(self.pending), values)
            self.pending[result.data_ptr()] = values, spread, result
            return result
        return function(*args, **kwargs)


@contextmanager
def blurred_script(relaxation: Relaxation) -> Iterator[None]:
    """Must span both the forward and the backward pass."""
    # The optimiser would fuse the operators and differentiate them itself.
    with torch.jit.optimized_execution(False), _Operators(relaxation):  # type: ignore[attr-defined]
        yield
