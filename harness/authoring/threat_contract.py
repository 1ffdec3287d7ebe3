"""What every threat must do, checked on images that are not square."""

import torch
from torch import Tensor

from harness.authoring.contract import Contract, require
from harness.components.registry import Registry
from harness.judging.judge import admit
from harness.records.errors import InputError, Rejected
from harness.threats.threat import BOX_ROUNDING, Threat
from harness.threats.transformation import Transformation

SHAPE, IMAGES = (3, 12, 16), 6


class ThreatContract:
    def __init__(self, threat: Threat) -> None:
        self.threat, self.eps = threat, threat.eps[-1]
        generator = torch.Generator().manual_seed(0)
        self.clean = (torch.rand(IMAGES, *SHAPE, generator=generator) * 1.2 - 0.1).clamp(0, 1)
        unchanged = threat.unchanged(self.clean)
        # Proposals that go well past the budget.
        self.wild = unchanged + torch.randn(unchanged.shape, generator=generator)
        if isinstance(threat, Transformation):
            self.wild *= 2 * threat.reach(self.eps, self.wild)

    def no_change_is_free(self) -> None:
        try:
            self.threat.check(SHAPE)
        except InputError as error:
            raise AssertionError(str(error)) from None
        distances = self._distances(self.threat.unchanged(self.clean), self.clean)
        require(not distances.any(), "an unchanged image has a distance other than 0")

    def nearest_is_allowed(self) -> None:
        for eps in self.threat.eps:
            nearest = self._nearest(self.wild, self.clean, eps)
            for budget in (eps, self.eps):
                try:
                    admit(nearest, self.clean, self.threat, budget)
                except (Rejected, InputError) as error:
                    raise AssertionError(
                        f"the judge refuses at eps {budget:g} what it allows at {eps:g}: {error}"
                    ) from None
            again = self._nearest(nearest, self.clean, eps)
            require(_agree(again, nearest), "`nearest` moves what is already allowed")

    def inputs_untouched(self) -> None:
        wild, clean = self.wild.clone(), self.clean.clone()
        self.threat.nearest(wild, clean, self.eps)
        self.threat.distance(wild, clean)
        is_untouched = torch.equal(wild, self.wild) and torch.equal(clean, self.clean)
        require(is_untouched, "it changed its arguments in place")

    def each_image_alone(self) -> None:
        """The judge sees an image in another batch than the attack did."""

        def answers(wild: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
            nearest = self._nearest(wild, clean, self.eps)
            return self.threat.images_of(nearest, clean), self._distances(nearest, clean)

        alone = zip(*map(answers, self.wild.split(1), self.clean.split(1)), strict=True)
        require(
            all(map(_agree, answers(self.wild, self.clean), map(torch.cat, alone))),
            "its answer for an image depends on the other images, or on chance",
        )

    def searched_by_default(self) -> None:
        for attack in Registry().defaults("attacks"):
            Contract(attack, {}, [self.threat]).batch_of_one()

    def _nearest(self, proposals: Tensor, clean: Tensor, eps: float) -> Tensor:
        return self.threat.nearest(proposals.clone(), clean.clone(), eps)

    def _distances(self, proposals: Tensor, clean: Tensor) -> Tensor:
        return self.threat.distance(proposals.double(), clean.double()).double()


def _agree(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and first.allclose(second, 1e-4, BOX_ROUNDING)
