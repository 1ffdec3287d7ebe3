"""Whether a faster copy of a model may steer a search in the model's place."""

from collections.abc import Callable

import torch
from torch import Tensor

from harness.storage.seeds import seeded
from harness.threats.threat import Region

# Errors are measured against the spread of the outputs, which a shift does not change.
EXACT_OUTPUTS, ROUNDED_OUTPUTS = 1e-3, 0.05
EXACT_GRADIENTS, MOST_IMAGES = 0.05, 0.75
TRIAL_STEPS = 2
# A rounded copy's search must gain this share of what the model's own search gains. Its shortfall
# grows over a longer search, which learns to exploit the rounding.
ENOUGH_GAIN = 0.95

Forward = Callable[[Tensor], Tensor]


class Reference:
    """The model's own answers on the few images of `region`, to hold copies against."""

    def __init__(self, model: Forward, region: Region, differentiable: bool) -> None:
        self._model, self._region, self._differentiable = model, region, differentiable
        # Each clean image's top class and its runner-up, from the first response on.
        self._leaders: Tensor | None = None
        self._outputs, self._gradient = self._response(model, region.clean)

    def is_matched_by(self, copy: Forward) -> bool:
        """For a copy that should compute the same: the same outputs and gradients."""
        outputs, gradient = self._response(copy, self._region.clean)
        errors = (gradient - self._gradient).flatten(1).norm(dim=1)
        close = errors <= EXACT_GRADIENTS * self._gradient.flatten(1).norm(dim=1)
        return self._is_near(outputs, EXACT_OUTPUTS) and bool(close.float().mean() >= MOST_IMAGES)

    def is_searched_as_well_by(self, copy: Forward) -> bool:
        """For a copy in lower precision: a short search along its gradients gains nearly as much.

        Its gradient says little. Rounding flips so many ReLUs of a deep network that it is far
        from the true one, though it leads as far. And a close one may hide that a small step is
        rounded away.
        """
        outputs, gradient = self._response(copy, self._region.clean)
        if not self._is_near(outputs, ROUNDED_OUTPUTS):
            return False
        if not self._differentiable:
            return True
        own = self.gain(self._model, self._gradient)
        return self.gain(copy, gradient) >= own - (1 - ENOUGH_GAIN) * abs(own)

    def gain(self, steering: Forward, gradient: Tensor) -> float:
        """How far a search that starts along `gradient` raises the lead on the model itself."""
        region, points = self._region, self._region.clean
        for step in range(TRIAL_STEPS):
            if step:
                _, gradient = self._response(steering, points)
            points = region.step(points, gradient, region.eps / TRIAL_STEPS)
        with seeded(0), torch.no_grad():
            outputs = self._model(points).nan_to_num(0, 0, 0)
        return float(self._lead(outputs - self._outputs).sum())

    def _lead(self, outputs: Tensor) -> Tensor:
        """Of the clean image's runner-up over its top class, which is what attacks raise."""
        if self._leaders is None:
            self._leaders = outputs.topk(min(2, outputs.shape[1])).indices
        top, *runner_up = outputs.gather(1, self._leaders).unbind(1)
        return sum(runner_up, -top)

    def _response(self, forward: Forward, images: Tensor) -> tuple[Tensor, Tensor]:
        with seeded(0), torch.set_grad_enabled(self._differentiable):
            images = images.detach().requires_grad_(self._differentiable)
            outputs = forward(images).nan_to_num(0, 0, 0)
            if not outputs.requires_grad:
                return outputs, torch.zeros_like(images)
            return outputs.detach(), torch.autograd.grad(self._lead(outputs).sum(), images)[0]

    def _is_near(self, outputs: Tensor, tolerance: float) -> bool:
        spread = (self._outputs - self._outputs.mean(1, keepdim=True)).norm()
        return bool((outputs - self._outputs).norm() <= tolerance * spread)
