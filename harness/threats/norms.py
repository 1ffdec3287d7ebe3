"""The norm balls: L∞, L2, L1 and L0."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import field_validator
from torch import Tensor

from harness.records.errors import OutsideBudget
from harness.threats import sparse
from harness.threats.eight_bits import distance_in_8_bits, nearest_8_bit, within
from harness.threats.threat import ROUNDING, Region, Threat

# How far float32 arithmetic can move a pixel by mistake.
PIXEL_ROUNDING = 2**-22
# The share of an L1 budget that is left for the rounding of a sum, so that the judge takes nothing
# back: it would take a little from every pixel, which behind a rounding step is a whole level.
SUM_ROUNDING = 2**-19


def spelt_as_usual(norm: Any) -> str:
    spelt = str(norm).lower().replace("∞", "inf").replace("_", "").replace("-", "")
    return {"inf": "linf", "2": "l2", "1": "l1", "0": "l0"}.get(spelt, spelt)


class Norm(Threat):
    """A ball around each image. Its own methods work on perturbations."""

    @abstractmethod
    def size(self, delta: Tensor) -> Tensor:
        """One length per image."""

    @abstractmethod
    def project(self, delta: Tensor, eps: float) -> Tensor:
        """The nearest perturbations within the budget, as a new tensor."""

    def denoised(self, delta: Tensor) -> Tensor:
        """`delta` without rounding errors, for a norm under which they would count in full."""
        return delta

    def distance(self, images: Tensor, clean: Tensor) -> Tensor:
        return self.size(images - clean)

    def nearest(self, images: Tensor, clean: Tensor, eps: float) -> Tensor:
        return self.project(images - clean, eps).add_(clean).clamp_(0, 1)

    def as_written(self) -> dict[str, Any]:
        return {"norm": self.name, **self.model_dump(mode="json")}

    def within_budget(self, candidates: Tensor, clean: Tensor, eps: float) -> Tensor:
        origin = clean.double()
        delta = self.denoised(candidates - origin)
        farthest = float(self.size(delta).max())
        if farthest <= eps:
            return (origin + delta).float()
        slack = float(self.size(self.denoised(torch.full_like(delta[:1], PIXEL_ROUNDING))))
        if farthest > eps * (1 + ROUNDING) + slack:
            raise OutsideBudget.by(farthest, eps)
        return _toward_clean(clean, self.project(delta, eps))

    def in_8_bits(self, images: Tensor, clean: Tensor, eps: float | None) -> tuple[Tensor, ...]:
        found, origin = images.numpy(), clean.numpy()
        budget = distance_in_8_bits(found, origin, self.name) if eps is None else eps
        rounded = nearest_8_bit(found, origin, self.name, budget)
        distances = distance_in_8_bits(rounded, origin, self.name).astype(float)
        return tuple(map(torch.from_numpy, (rounded, distances, within(distances, budget))))


def _toward_clean(clean: Tensor, delta: Tensor) -> Tensor:
    """Adds a float64 `delta`. Rounding to float32 must go inward, or it could leave the budget."""
    origin = clean.double()
    images = (origin + delta).float()
    return torch.where((images - origin).abs() > delta.abs(), images.nextafter(clean), images)


class Box(Region):
    """An L∞ ball within [0, 1], as exact bounds on each pixel.

    The judge then has no overshoot to take back. Behind a rounding step, taking back even the last
    bit could move a pixel by a whole level.
    """

    def __init__(self, threat: Threat, clean: Tensor, eps: float) -> None:
        super().__init__(threat, clean, eps)
        here = clean.cpu()  # Not every device has float64.
        deltas = (torch.tensor(each, dtype=torch.float64).view(1) for each in (-eps, eps))
        self.low, self.high = (
            _toward_clean(here, each).clamp_(0, 1).to(clean.device) for each in deltas
        )

    def __getitem__(self, rows: Tensor | slice) -> Self:
        part = super().__getitem__(rows)
        kept = torch.arange(len(self.low), device=self.low.device)[rows]
        part.low, part.high = self.low.index_select(0, kept), self.high.index_select(0, kept)
        return part

    def project(self, images: Tensor) -> Tensor:
        return images.clamp(self.low, self.high)

    def confine(self, images: Tensor, stretch: float = 1.0) -> Tensor:
        return self.project(images) if stretch == 1 else super().confine(images, stretch)


class Linf(Norm):
    """No pixel moves by more than eps."""

    name = "linf"

    @field_validator("eps")
    @classmethod
    def _on_the_pixel_scale(cls, eps: tuple[float, ...]) -> tuple[float, ...]:
        if max(eps) > 1:
            raise ValueError(
                f"pixels are in [0, 1], so an L∞ budget is at most 1, found {max(eps):g}. "
                f"Did you mean {max(eps):g}/255?"
            )
        return eps

    def allows_any_image(self, shape: Sequence[int]) -> float:
        return 1

    @property
    def scale_invariant(self) -> bool:
        return True

    def around(self, clean: Tensor, eps: float) -> Region:
        return Box(self, clean, eps)

    def size(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().amax(1)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return delta.clamp(-eps, eps)

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        return torch.empty_like(like).uniform_(-eps, eps, generator=generator)


class L2(Norm):
    """The change has a Euclidean length of at most eps."""

    name = "l2"

    def allows_any_image(self, shape: Sequence[int]) -> float:
        return math.sqrt(math.prod(shape))

    def size(self, delta: Tensor) -> Tensor:
        lengths: Tensor = torch.linalg.vector_norm(delta.flatten(1), dim=1)
        return lengths

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return delta * _per_image((eps / self.size(delta).clamp(min=1e-30)).clamp(max=1))

    def steepest(self, gradient: Tensor) -> Tensor:
        # Scaled first, because the squares of a saturated model's gradient underflow.
        scaled = gradient / _per_image(NORMS["linf"].size(gradient).clamp(min=1e-37))
        return scaled / _per_image(self.size(scaled).clamp(min=1e-30))

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        direction = self.steepest(torch.empty_like(like).normal_(generator=generator))
        return direction * _per_image(
            like.new_empty(len(like)).uniform_(0, eps, generator=generator)
        )


class L1(Norm):
    """The changes of all values add up to at most eps."""

    name = "l1"

    def allows_any_image(self, shape: Sequence[int]) -> float:
        return math.prod(shape)

    def size(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().sum(1)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return sparse.soft_thresholded(delta, delta.abs(), eps)

    def nearest(self, images: Tensor, clean: Tensor, eps: float) -> Tensor:
        delta = images - clean
        room = sparse.room_toward(delta, clean)
        return (
            sparse.soft_thresholded(delta, room, eps * (1 - SUM_ROUNDING)).add_(clean).clamp_(0, 1)
        )

    def around(self, clean: Tensor, eps: float) -> Region:
        return sparse.L1Region(self, clean, eps)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign() * sparse.largest(gradient.abs(), 1)

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        """On a few values. Spread over all of them, the budget would change next to nothing."""
        places, values = (NORMS["linf"].random(like, 1, generator) for _ in range(2))
        values *= sparse.largest(places, sparse.VALUES_PER_UNIT * eps)
        return values * _per_image((eps / self.size(values).clamp(min=1e-30)).clamp(max=1))


class L0(Norm):
    """At most eps pixels change, in any of their channels."""

    name = "l0"

    @field_validator("eps")
    @classmethod
    def _whole(cls, eps: tuple[float, ...]) -> tuple[float, ...]:
        if any(budget % 1 for budget in eps):
            raise ValueError("an L0 budget counts pixels, so expected whole numbers")
        return eps

    def allows_any_image(self, shape: Sequence[int]) -> float:
        return math.prod(shape[1:])

    def size(self, delta: Tensor) -> Tensor:
        return (delta != 0).any(1).flatten(1).sum(1).to(delta.dtype)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return delta * sparse.largest(delta.square().sum(1, keepdim=True), eps)

    def nearest(self, images: Tensor, clean: Tensor, eps: float) -> Tensor:
        """Keeps the pixels whose change, once clipped, brings the image nearest."""
        clipped = images.clamp(0, 1)
        saved = (clipped - clean) * (2 * images - clipped - clean)
        return clipped.where(sparse.largest(saved.sum(1, keepdim=True), eps), clean)

    def around(self, clean: Tensor, eps: float) -> Region:
        return sparse.L0Region(self, clean, eps)

    def steepest(self, gradient: Tensor) -> Tensor:
        return self.project(gradient, 1).sign()

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        return self.project(NORMS["linf"].random(like, 1, generator), eps)

    def denoised(self, delta: Tensor) -> Tensor:
        return delta * (delta.abs() > 2**-20)


def _per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


NORMS: dict[str, Norm] = {kind.name: kind.model_construct(eps=()) for kind in (Linf, L2, L1, L0)}
