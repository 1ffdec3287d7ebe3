"""Finds the linear layer that makes a model's decisions, reads its input and swaps its weights."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness import Skip
from harness.search import Classifier, decide, in_batches

# An auxiliary head or a detector may run after the layer that decides.
LAST_CANDIDATES = 4
# The share of the decisions that must follow a layer's input. A random model's may not all.
FOLLOWING = 0.75


@dataclass(frozen=True)
class LastLayer:
    model: Classifier
    linear: nn.Linear

    @classmethod
    def of(cls, model: Classifier, images: Tensor, others: Tensor) -> Self:
        """The model decides otherwise for each of the `others` than for its image."""
        for linear in _linear_layers(model, images[:2])[:LAST_CANDIDATES]:
            if (layer := cls(model, linear))._decides(images, others):
                return layer
        raise Skip("the model shows no linear layer that alone makes its decisions")

    @property
    def has_bias(self) -> bool:
        return self.linear.bias is not None

    def features(self, images: Tensor) -> Tensor:
        """The layer's input. Where it runs several times, as in a vote, the mean."""

        def of_batch(batch: Tensor) -> Tensor:
            calls: list[Tensor] = []
            with self.linear.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0])):
                self.model(batch)
            if {each.shape[:-1] for each in calls} != {batch.shape[:1]}:
                raise Skip("the model's last linear layer does not run exactly once for each image")
            return torch.stack(calls).float().mean(0)

        return self._in_batches(of_batch, images)

    def outputs(self, features: Tensor) -> Tensor:
        weight = self.linear.weight
        return functional.linear(features.to(weight), weight, self.linear.bias).float()

    @contextmanager
    def holding(self, weight: Tensor, bias: Tensor) -> Iterator[None]:
        """Only numbers change, so the model, its views and its copies stay of the same kind."""
        old = dict(self.linear.named_parameters(recurse=False))
        try:
            for name, values in (("weight", weight), ("bias", bias)):
                if name in old:
                    new = nn.Parameter(values.to(old[name]).contiguous(), requires_grad=False)
                    setattr(self.linear, name, new)
            yield
        finally:
            for name, parameter in old.items():
                setattr(self.linear, name, parameter)

    def _decides(self, images: Tensor, others: Tensor) -> bool:
        """Whether most images take the others' decisions when the layer gets their features."""
        lent = self.features(others)

        def borrowing(rows: Tensor) -> Tensor:
            with self.linear.register_forward_pre_hook(lambda _, old: lent[rows].to(old[0])):
                return self.model.outputs(images[rows])

        rows = torch.arange(len(images), device=images.device)
        decisions = decide(self._in_batches(borrowing, rows))
        return bool((decisions == decide(self.model.predict(others))).float().mean() > FOLLOWING)

    @torch.no_grad()
    def _in_batches(self, work: Callable[[Tensor], Tensor], items: Tensor) -> Tensor:
        """Each batch is one pass through the module."""
        profile = self.model.profile
        size = 1 if profile.batch_dependent else profile.batch_size
        return torch.cat(in_batches(work, items, size))


def _linear_layers(model: Classifier, images: Tensor) -> list[nn.Linear]:
    """Those that run as plain linear layers on one row per image, the last one first."""
    found: list[nn.Linear] = []

    def note(layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        shape = (1 if model.profile.batch_dependent else len(images), layer.weight.shape[-1])
        is_plain = isinstance(layer.weight, nn.Parameter) and layer.weight.ndim == 2
        fits = is_plain and [each.shape for each in inputs] == [shape]
        if fits and functional.linear(inputs[0], layer.weight, layer.bias).equal(output):
            found.append(layer)

    with ExitStack() as hooks:
        for layer in model.module.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(note))
        model.predict(images)
    return list(dict.fromkeys(reversed(found)))
