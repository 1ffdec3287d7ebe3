"""Whether the gradient accounts for the way that the outputs really change.

A true gradient, integrated along a line, gives the change between the line's ends, however the
model bends in between. One that misses a detached, rounded or voted part of the model does not.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from harness import ProbeTask
from harness.reporting import Arrays
from harness.search import Classifier, decide
from harness_findings.probes import PROBED_IMAGES, loss_gradient, most_images

LINES = 32
FEWEST_LINES = 6
# Each measurement is cheap at first, and is made again with more care only if it looks bad.
POINTS_ACROSS = (4, 32)
# Grey levels and points. The wide lines clear a model that computes in low precision.
NOISES = ((1, 2), (16, 16))
ENOUGH_EXPLAINED = 0.7
ENOUGH_AGREEING = 0.5
NEARLY_ALL = 0.8


def explained_change(task: ProbeTask) -> dict[str, Tensor]:
    """Predicted over real change on lines `across` to another class, and `nearby` through noise.

    Only the first kind meets a jump at the decision boundary. Only the second tells the gradient
    from that of another model for the same classes.
    """
    model, images = task.model, task.images[: most_images(task, PROBED_IMAGES)]
    if not model.differentiable:
        return {}
    outputs = model.predict(images)
    decisions = decide(outputs).clamp(min=0)
    rows = torch.arange(max(most_images(task, LINES), 8), device=images.device) % len(images)
    starts, own = images[rows], decisions[rows]

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=task.generator, device=task.generator.device).to(images)

    partners = (uniform(len(rows), len(images)) + (own[:, None] != decisions)).argmax(1)
    runners_up = outputs[rows].scatter(1, own[:, None], -torch.inf).argmax(1)
    rivals = decisions[partners].where(decisions[partners] != own, runners_up)
    lines = _Lines(model, starts, outputs[rows], torch.stack([own, rivals], 1), uniform(len(rows)))
    found, scale = {}, 1.0
    for levels, points in () if model.random else NOISES:  # Its draws would drown the change.
        noise = levels / 255 * (uniform(*starts.shape) - 0.5).sign()
        found["nearby"] = ratios = lines.ratios((starts + noise).clamp(0, 1), points)
        typical = float(ratios.median())
        if typical > 0 and _agreeing(ratios / typical) >= NEARLY_ALL and _disagree(ratios):
            scale = typical  # A gradient that is right but for its size guides just as well.
        if not _disagree(ratios / scale):
            break
        if _is_staircase(model, starts):  # A straight-through gradient gives only the trend.
            del found["nearby"]
            break
    for points in POINTS_ACROSS:
        found["across"] = lines.ratios(images[partners], points)
        if not _fall_short(found["across"] / scale):
            break
    return {name: ratios / scale for name, ratios in found.items()}


def unexplained_change(probed: Arrays | None) -> str | None:
    """What `explained_change` holds against the gradient, if anything."""
    across, nearby = (torch.tensor((probed or {}).get(name, ())) for name in ("across", "nearby"))
    if _fall_short(across):
        share = max(float(across.mean()), 0)
        return f"the gradient explains only {share:.0%} of the outputs' change between images"
    if _disagree(nearby):
        share = 1 - _agreeing(nearby)
        return f"the gradient mispredicts the effect of noise on {share:.0%} of the probed images"
    return None


def _is_staircase(model: Classifier, images: Tensor) -> bool:
    """Whether most outputs stand still between two grey levels."""
    low, high = (model.predict((images + level / 255).clamp(max=1)) for level in (0.2, 0.25))
    return bool((low == high).all(1).float().mean() > 0.5)


def _fall_short(ratios: Tensor) -> bool:
    if len(ratios) < FEWEST_LINES:
        return False
    return bool(ratios.mean() + 3 * ratios.std() / len(ratios) ** 0.5 < ENOUGH_EXPLAINED)


def _disagree(ratios: Tensor) -> bool:
    return len(ratios) >= FEWEST_LINES and _agreeing(ratios) < ENOUGH_AGREEING


def _agreeing(ratios: Tensor) -> float:
    """The share of predictions that are right to within a factor of two."""
    return float(((ratios > 0.5) & (ratios < 2)).float().mean())


@dataclass(frozen=True)
class _Lines:
    """Each line follows the lead of its first class over its second."""

    model: Classifier
    starts: Tensor
    outputs: Tensor
    classes: Tensor
    # Where in each stretch of a line its gradient is taken: at random, so that the sum is unbiased.
    offsets: Tensor

    def ratios(self, ends: Tensor, points: int) -> Tensor:
        """The predicted change over the real one, where that is more than rounding or luck."""
        step, predicted = (ends - self.starts) / points, torch.zeros_like(self.offsets)
        for point in range(points):
            images = self.starts + (point + self.offsets).view(-1, 1, 1, 1) * step
            gradient = loss_gradient(self.model, images, self._lead).nan_to_num(0, 0, 0)
            predicted += (gradient * step).flatten(1).sum(1)
        real = self._change(ends)
        least = 1e-5 * self.outputs.gather(1, self.classes).abs().amax(1)
        if self.model.random:
            least += 3 * self._change(self.starts).abs().nanmedian()
        return (predicted / real)[(real.abs() > least) & real.isfinite()]

    def _change(self, ends: Tensor) -> Tensor:
        return self._lead(self.model.predict(ends)) - self._lead(self.outputs)

    def _lead(self, outputs: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        return -outputs.gather(1, self.classes[rows]).diff()[:, 0]
