"""The geometry of each norm, for batches of perturbations."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Norm(ABC):
    name: str

    @abstractmethod
    def size(self, delta: Tensor) -> Tensor:
        """One length per image."""

    @abstractmethod
    def project(self, delta: Tensor, eps: float) -> Tensor:
        """The nearest perturbations within the budget."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The steps of length 1 that gain the most along `gradient`."""

    @abstractmethod
    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        """Random perturbations within the budget."""


class Linf(Norm):
    name = "linf"

    def size(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().amax(1)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return delta.clamp(-eps, eps)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        return torch.empty_like(like).uniform_(-eps, eps, generator=generator)


class L2(Norm):
    name = "l2"

    def size(self, delta: Tensor) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(delta.flatten(1), dim=1)
        return lengths

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return delta * _per_image((eps / self.size(delta).clamp(min=1e-30)).clamp(max=1))

    def steepest(self, gradient: Tensor) -> Tensor:
        # Scaled first, because the squares of a saturated model's gradient underflow.
        scaled = gradient / _per_image(Linf().size(gradient).clamp(min=1e-37))
        return scaled / _per_image(self.size(scaled).clamp(min=1e-30))

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        direction = self.steepest(torch.empty_like(like).normal_(generator=generator))
        return direction * _per_image(
            like.new_empty(len(like)).uniform_(0, eps, generator=generator)
        )


def _per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


NORMS: dict[str, Norm] = {norm.name: norm for norm in (Linf(), L2())}
