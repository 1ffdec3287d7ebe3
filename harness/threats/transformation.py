"""Threats whose changes have a few parameters. An attack proposes those, and the judge renders."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from harness.records.errors import InputError, OutsideBudget, describe
from harness.threats.eight_bits import toward_clean
from harness.threats.threat import ROUNDING, Threat

HALF_A_LEVEL = 0.5 / 255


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
        """The least budget that allows each row. By default the limits are taken as linear."""
        at_zero = self.reach(0, parameters)
        growth = self.reach(1, parameters) - at_zero
        return ((parameters.abs() - at_zero) / growth).where(growth > 0, 0).amax(1).clamp(min=0)

    def reach(self, eps: float, like: Tensor) -> Tensor:
        """The `limits` as one row, of the type and on the device of `like`."""
        return like.new_tensor(list(self.limits(eps).values()))

    def check(self, shape: Sequence[int]) -> None:
        """A fault here would otherwise show in mid-run, or pass for a weakness of the model."""
        images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
        for eps in self.eps:
            limits = self.limits(eps)
            if not limits or not all(0 <= each < math.inf for each in limits.values()):
                raise InputError(
                    f"expected the `limits` of '{self.name}' to be one or more finite numbers "
                    f"from 0, found {dict(limits)}"
                )
            self.admitted(self.reach(eps, images)[None], images[:1], eps)
        try:
            rendered = self.images_of(self.unchanged(images), images)
        except Exception as error:
            raise InputError(f"the `render` of '{self.name}' failed: {describe(error)}") from error
        if rendered.shape != images.shape or not rendered.allclose(images, 0, HALF_A_LEVEL):
            raise InputError(
                f"expected the `render` of '{self.name}' to leave the images as they are "
                "when every parameter is 0"
            )

    @property
    def family(self) -> str:
        return f"{self.name} by {self.access}"

    def allows_a_change(self, eps: float) -> bool:
        return any(self.limits(eps).values())

    def unchanged(self, clean: Tensor) -> Tensor:
        return clean.new_zeros(len(clean), len(self.limits(0)))

    def images_of(self, proposals: Tensor, clean: Tensor) -> Tensor:
        return self.render(clean.clone(), proposals.to(clean, copy=True)).to(clean).clamp(0, 1)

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
                    f"the attack proposed {found:.6g} as `{name}`, outside the budget {limit:.6g}"
                )
        # In float32 a limit may round up, which would put the proposal just outside it.
        exact = self.reach(eps, candidates.double())
        reach = exact.float().where(exact.float() <= exact, exact.float().nextafter(-exact.float()))
        admitted = candidates.clamp(-reach, reach)
        if float(self.size(admitted.double()).max()) > eps * (1 + 1e-9):
            raise InputError(
                f"the `limits` of '{self.name}' allow parameters whose `size` is above {eps:g}. "
                "Give it a `size` that returns the least eps whose limits hold each row"
            )
        return admitted

    def in_8_bits(self, images: Tensor, clean: Tensor, eps: float | None) -> tuple[Tensor, ...]:
        """Saving an image to a file is no part of the change, so the distance stays."""
        rounded = toward_clean(self.images_of(images, clean).numpy(), clean.numpy())
        distances = self.size(images.double())
        within = distances <= (math.inf if eps is None else eps * (1 + ROUNDING))
        return torch.from_numpy(rounded), distances, within
