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

    def denoised(self, delta: Tensor) -> Tensor:
        """`delta` without rounding errors, for a norm under which they would count in full."""
        return delta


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


class L1(Norm):
    name = "l1"

    def size(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().sum(1)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        """Shrinks every value by the one amount that leaves a total of eps (Duchi et al.)."""
        totals = delta.flatten(1).abs().sort(1, descending=True).values.cumsum(1)
        counts = torch.arange(1, totals.shape[1] + 1, device=delta.device)
        shrink = ((totals - eps) / counts).amax(1).clamp(min=0)
        return delta.sign() * (delta.abs() - _per_image(shrink)).clamp(min=0)

    def steepest(self, gradient: Tensor) -> Tensor:
        flat = gradient.flatten(1)
        largest = flat.abs().argmax(1, keepdim=True)
        return (
            torch.zeros_like(flat)
            .scatter(1, largest, flat.gather(1, largest).sign())
            .view_as(gradient)
        )

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        direction = torch.empty_like(like).normal_(generator=generator)
        lengths = like.new_empty(len(like)).uniform_(0, eps, generator=generator)
        return direction * _per_image(lengths / self.size(direction))


class L0(Norm):
    """Counts the pixels that changed in any channel."""

    name = "l0"

    def size(self, delta: Tensor) -> Tensor:
        return (delta != 0).any(1).flatten(1).sum(1).to(delta.dtype)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        energy = delta.square().sum(1, keepdim=True)
        ranks = energy.flatten(1).argsort(dim=1, descending=True, stable=True).argsort(1)
        return delta * (ranks < eps).view_as(energy)

    def steepest(self, gradient: Tensor) -> Tensor:
        return self.project(gradient, 1).sign()

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        return self.project(Linf().random(like, 1, generator), eps)

    def denoised(self, delta: Tensor) -> Tensor:
        return delta * (delta.abs() > 2**-20)


def _per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


NORMS: dict[str, Norm] = {norm.name: norm for norm in (Linf(), L2(), L1(), L0())}
