"""The steering pass as CUDA graphs, to learn whether they pay. The product does not use them.

A replay runs no Python, so the model's count of passes leaves replays out.
"""

import gc
from contextlib import contextmanager
from functools import partial
from unittest import mock
from weakref import WeakKeyDictionary

import torch

from harness.search import Steering

SMALLEST_BATCH = 8
TOLERANCE = 0.01


class GraphedPass:
    """One batch size's forward and backward graph, which work in the same memory every time."""

    def __init__(self, forward, batch, capture):
        gc.disable()  # CUDA refuses to free an earlier graph during a capture.
        try:
            with torch.enable_grad():
                self._replay = capture(forward, (batch.detach().clone().requires_grad_(),))
        finally:
            gc.enable()
        self._latest = None

    def __call__(self, batch):
        self._latest = this_pass = object()

        def own_copy(gradient):
            if self._latest is not this_pass:
                raise RuntimeError("a graph gives one gradient, and only of its latest pass")
            self._latest = None
            return gradient.clone()

        if batch.requires_grad:
            batch.register_hook(own_copy)
        return self._replay(batch).clone()


@contextmanager
def graphed(capture=torch.cuda.make_graphed_callables):
    """Meanwhile each `Steering` captures its pass as it meets a batch size, and then replays it.

    Batches shrink as images are broken, so they are filled up to a power of two.
    """
    usual, passes = Steering.forward, WeakKeyDictionary()

    def forward(steering, batch):
        count, own = len(batch), passes.setdefault(steering, {})
        size = max(SMALLEST_BATCH, 1 << (count - 1).bit_length())
        filled = torch.cat([batch, batch.new_zeros(size - count, *batch.shape[1:])])
        if size not in own:
            own[size] = GraphedPass(partial(usual, steering), filled, capture)
        return own[size](filled)[:count]

    with mock.patch.object(Steering, "forward", forward):
        yield


def check_graphs(model, images, **options):
    """Raises unless replays on new images give the outputs and gradients of the plain pass."""
    steering = Steering(model, images)
    # A batch that needs no filling gets the same kernels, and so the same rounding.
    batch = images[: 1 << (min(len(images), steering.batch_size).bit_length() - 1)]

    def results():
        batches = batch, batch.flip(0, 3), 1 - batch
        pairs = [steering.gradient(each, lambda outputs: outputs[:, 0]) for each in batches]
        return [each.float() for pair in pairs for each in pair]

    expected = results()
    with graphed(**options):
        errors = [(a - b).norm() / b.norm() for a, b in zip(results(), expected, strict=True)]
    if not (error := torch.stack(errors).max().item()) <= TOLERANCE:
        raise RuntimeError(f"the graphs' results are off by {error:.3g} of the plain pass's")
    return error
