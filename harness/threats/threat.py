"""A threat answers for the allowed change: how large one is, and the nearest that is allowed."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from harness.components.options import Options, parse_number
from harness.records.errors import OutsideBudget
from harness.threats.budgets import Budgets
from harness.threats.eight_bits import toward_clean

# An overshoot of this share of the budget is taken for rounding.
ROUNDING = 1e-4
# How far past [0, 1] rounding may put a pixel.
BOX_ROUNDING = 1e-5

Access = Literal["gradients", "scores", "labels"]


class Threat(Options):
    """Subclass it with a `name`, `distance` and `nearest`. Further fields are its options."""

    name: ClassVar[str]
    # For reports: what `eps` measures, and what follows the number of `eps` or of an option.
    eps_name: ClassVar[str] = "eps"
    units: ClassVar[Mapping[str, str]] = {}

    eps: Budgets
    target: Literal["random", "next"] | None = None
    access: Access = "gradients"
    # The most that an attack may ask about one image.
    queries: Annotated[int, BeforeValidator(parse_number), Field(ge=1, le=10**9)] | None = None

    @model_validator(mode="after")
    def _limits_only_an_outsider(self) -> Self:
        if self.queries and self.access == "gradients":
            raise ValueError(
                "an attacker who has the model needs no queries: "
                "add `access: scores` or `access: labels`"
            )
        return self

    def distance(self, images: Tensor, clean: Tensor) -> Tensor:
        """The size of each change, in the unit of `eps`. Infinite for one of no allowed kind."""
        raise NotImplementedError

    def nearest(self, images: Tensor, clean: Tensor, eps: float) -> Tensor:
        """The allowed images that are nearest to these, with pixels in [0, 1]."""
        raise NotImplementedError

    def steepest(self, gradient: Tensor) -> Tensor:
        """The steps of length 1 that gain the most along `gradient`."""
        return gradient.sign()

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        """Random perturbations. Added to images and projected, they are random starts."""
        return torch.empty_like(like).uniform_(-1, 1, generator=generator)

    def allows_any_image(self, shape: Sequence[int]) -> float:
        """The budget from which an image can become any other."""
        return math.inf

    def allows_a_change(self, eps: float) -> bool:
        return eps > 0

    def unchanged(self, clean: Tensor) -> Tensor:
        """The proposals that change nothing. A proposal is an image, unless a subclass says not."""
        return clean.clone()

    def images_of(self, proposals: Tensor, clean: Tensor) -> Tensor:
        return proposals

    def allows(self, proposals: Tensor, clean: Tensor, eps: float) -> Tensor:
        """Which proposals the judge would admit."""
        images = proposals.cpu().double()
        inside = images.clamp(0, 1)
        in_the_box = ((images - inside).abs() <= BOX_ROUNDING).flatten(1).all(1)
        is_near = self.distance(inside, clean.cpu().double()) <= eps * (1 + ROUNDING)
        return (in_the_box & is_near).to(proposals.device)

    def check(self, shape: Sequence[int]) -> None:
        """Raises `InputError` if it makes no sense for images of this shape."""

    @property
    def family(self) -> str:
        """Threats of a family are searched alike, so evidence against a search holds for all."""
        return self.access

    @property
    def scale_invariant(self) -> bool:
        """Whether a budget means the same at any image size, so that `diff` may compare them."""
        return False

    @property
    def targeted(self) -> bool:
        return self.target is not None

    @property
    def norm(self) -> str:
        """What the column `norm` of the summary holds."""
        return self.name

    def around(self, clean: Tensor, eps: float) -> "Region":
        return Region(self, clean, eps)

    def without_budgets(self) -> Self:
        """All that a unit may depend on, so that another budget or target leaves it cached."""
        return self.model_copy(update={"eps": (), "target": None})

    def with_full_access(self) -> Self:
        return self.model_copy(update={"access": "gradients", "queries": None})

    def as_written(self) -> dict[str, Any]:
        return {"use": self.name, **self.model_dump(mode="json", by_alias=True)}

    def admitted(self, candidates: Tensor, clean: Tensor, eps: float) -> Tensor:
        """The candidates, if they are allowed. Only an overshoot of rounding size is taken back."""
        low, high = map(float, candidates.aminmax())
        if low < -BOX_ROUNDING or high > 1 + BOX_ROUNDING:
            raise OutsideBudget(
                f"the attack returned pixels from {low:.4g} to {high:.4g}, outside [0, 1]"
            )
        return self.within_budget(candidates.clamp(0, 1), clean, eps)

    def within_budget(self, candidates: Tensor, clean: Tensor, eps: float) -> Tensor:
        farthest = float(self.distance(candidates.double(), clean.double()).max())
        if not farthest <= eps * (1 + ROUNDING):
            raise OutsideBudget.by(farthest, eps)
        return (
            candidates if farthest <= eps else self.nearest(candidates, clean, eps * (1 - ROUNDING))
        )

    def in_8_bits(self, images: Tensor, clean: Tensor, eps: float | None) -> tuple[Tensor, ...]:
        """Near 8-bit images, their distances, and which are within `eps`.

        With None, each image's budget is its own distance.
        """
        rounded = torch.from_numpy(toward_clean(images.numpy(), clean.numpy()))
        # A pixel that was left alone has to be rounded too, and that is no part of the change.
        origins = clean, torch.from_numpy(toward_clean(clean.numpy(), clean.numpy()))
        distances = torch.minimum(
            *(self.distance(rounded.double(), each.double()) for each in origins)
        )
        budget = self.distance(images.double(), clean.double()) if eps is None else eps
        return rounded, distances, distances <= budget * (1 + ROUNDING)


class Region:
    """Where each of a batch of images may go under one budget. Indexing picks images."""

    def __init__(self, threat: Threat, clean: Tensor, eps: float) -> None:
        self.threat, self.eps = threat, eps
        self._images = clean
        self._rows: Tensor | None = None

    @property
    def clean(self) -> Tensor:
        """Gathered only when it is asked for, since many searches never do."""
        if self._rows is not None:
            self._images, self._rows = self._images.index_select(0, self._rows), None
        return self._images

    def __getitem__(self, rows: Tensor | slice) -> Self:
        part, held = copy(self), self._rows
        if held is None:
            held = torch.arange(len(self._images), device=self._images.device)
        part._rows = held[rows]
        return part

    def project(self, images: Tensor) -> Tensor:
        return self.threat.nearest(images, self.clean, self.eps)

    def confine(self, images: Tensor, stretch: float = 1.0) -> Tensor:
        """Clips before it projects, so that no budget goes to pixels that cannot move.

        `stretch` multiplies the budget.
        """
        return self.threat.nearest(images.clamp(0, 1), self.clean, stretch * self.eps)

    def random(self, generator: torch.Generator | None = None) -> Tensor:
        return self.project(self.clean + self.threat.random(self.clean, self.eps, generator))

    def step(self, images: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """One step of projected gradient ascent, of one `size` or of each image's own."""
        direction = self.threat.steepest(gradient)
        if isinstance(size, Tensor):
            return self.project(images.addcmul(direction, size.view(-1, 1, 1, 1)))
        return self.project(images.add(direction, alpha=size))
