"""Threats whose changes have a few parameters. An attack proposes those, and the judge renders."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from harness.records.errors import OutsideBudget
from harness.threats.eight_bits import toward_clean
from harness.threats.threat import ROUNDING, Threat


class Transformation(Threat):
    """Subclass it with a `name`, `limits` and `render`.

    A proposal is one row of parameters for each image, and a row of zeros changes nothing.
    """

    def limits(self, eps: float) -> Mapping[str, float]:
        """Each parameter by name, with how far from 0 it may go either way."""
        raise NotImplementedError

    def render(self, images: Tensor, parameters: Tensor) -> Tensor:
        """The images, each changed by its row of `parameters`. The result is clipped to [0, 1]."""
        raise NotImplementedError

    def size(self, parameters: Tensor) -> Tensor:
        """The least budget that allows each row. By default, its largest parameter."""
        return parameters.abs().amax(1)

    def reach(self, eps: float, like: Tensor) -> Tensor:
        """The `limits` as one row, of the type and on the device of `like`."""
        return like.new_tensor(list(self.limits(eps).values()))

    @property
    def family(self) -> str:
        return f"{self.name} by {self.access}"

    def allows_a_change(self, eps: float) -> bool:
        return any(self.limits(eps).values())

    def unchanged(self, clean: Tensor) -> Tensor:
        return clean.new_zeros(len(clean), len(self.limits(0)))

    def images_of(self, proposals: Tensor, clean: Tensor) -> Tensor:
        return self.render(clean.clone(), proposals.to(clean)).clamp(0, 1)

    def distance(self, images: Tensor, clean: Tensor) -> Tensor:
        return self.size(images)

    def nearest(self, images: Tensor, clean: Tensor, eps: float) -> Tensor:
        reach = self.reach(eps, images)
        return images.clamp(-reach, reach)

    def allows(self, proposals: Tensor, clean: Tensor, eps: float) -> Tensor:
        return (proposals.abs() <= self.reach(eps, proposals) * (1 + ROUNDING)).all(1)

    def admitted(self, candidates: Tensor, clean: Tensor, eps: float) -> Tensor:
        farthest = candidates.abs().amax(0).tolist()
        for found, (name, limit) in zip(farthest, self.limits(eps).items(), strict=True):
            if found > limit * (1 + ROUNDING):
                raise OutsideBudget(
                    f"the attack proposed a {name} of {found:.6g}, outside the budget {limit:.6g}"
                )
        # In float32 a limit may round up, which would put the proposal just outside it.
        exact = self.reach(eps, candidates.double())
        reach = exact.float().where(exact.float() <= exact, exact.float().nextafter(-exact.float()))
        admitted = candidates.clamp(-reach, reach)
        if float(self.size(admitted.double()).max()) > eps * (1 + 1e-9):
            raise ValueError(
                f"the `limits` of '{self.name}' allow parameters whose `size` is above {eps:g}"
            )
        return admitted

    def in_8_bits(self, images: Tensor, clean: Tensor, eps: float | None) -> tuple[Tensor, ...]:
        """Saving an image to a file is no part of the change, so the distance stays."""
        rounded = toward_clean(self.images_of(images, clean).numpy(), clean.numpy())
        distances = self.size(images.double())
        within = distances <= (math.inf if eps is None else eps * (1 + ROUNDING))
        return torch.from_numpy(rounded), distances, within
