"""First rays: toward other images, or toward noise, that the model puts in a wanted class."""

import math

import torch
from torch import Tensor

from harness import Task
from harness_attacks.decision.noise import Noise
from harness_attacks.decision.rays import Rays, Space

DONORS = 16
HALVINGS = 6
# The data gives this many more images of each class that is a target or is missing from the chunk.
FROM_DATA, MOST_MISSING_CLASSES = 4, 10


class Starts:
    def __init__(self, space: Space, noise: Noise, donors: tuple[Tensor, Tensor]) -> None:
        self._space, self._noise = space, noise
        self._images, self._labels = donors

    def find(self, rows: Tensor, wanted: Tensor, insist: bool) -> Rays:
        """Where no image will do, it tries noise: once, or to `insist`, while it has queries."""
        rays = self._toward_images(rows, wanted)
        while (lacking := rays.radii.isinf() & ~self._space.queries.is_over(rows)).any():
            rays[lacking] = self._toward_noise(rows[lacking], wanted[lacking])
            if not insist:
                break
        return rays

    def _toward_images(self, rows: Tensor, wanted: Tensor) -> Rays:
        suitable = wanted[:, self._labels]
        chance = self._space.uniform(*suitable.shape) + suitable
        chosen = chance.topk(min(DONORS, len(self._labels))).indices
        return self._nearest(rows, wanted, self._images[chosen], suitable.gather(1, chosen))

    def _toward_noise(self, rows: Tensor, wanted: Tensor) -> Rays:
        """Noise of any brightness and contrast, since each kind may lead to only a few classes."""
        level, contrast, kept = self._space.uniform(3, DONORS, 1, 1, 1)
        noise = self._noise.grid.to_pixels(self._noise.draw(DONORS))
        base = (kept * self._space.task.images[rows, None]).add_((1 - kept) * level)
        donors = base.add_(2 * contrast.square() * noise).clamp_(0, 1)
        return self._nearest(rows, wanted, donors, wanted.new_ones(len(rows), DONORS))

    def _nearest(self, rows: Tensor, wanted: Tensor, donors: Tensor, racing: Tensor) -> Rays:
        """Bisects one radius for all of a row's donors. One that lags behind drops out."""
        space, task = self._space, self._space.task
        deltas = donors - task.images[rows, None]
        lengths = task.norm.size(deltas.flatten(0, 1)).view(len(rows), -1).clamp(min=1e-12)

        def directions(radii: Tensor) -> Tensor:
            scale = radii[:, None] if space.is_box else lengths
            return deltas / scale[..., None, None, None]

        low = torch.full_like(lengths[:, 0], task.eps)
        high = (lengths * racing).amax(1).mul(2 if space.is_box else 1).clamp(min=task.eps)
        racing = space.crosses(rows, wanted, directions(high), high, racing)
        for _ in range(HALVINGS if racing.any() else 0):
            middle = (low * high).sqrt()
            crossed = space.crosses(rows, wanted, directions(middle), middle, racing)
            nearer = crossed.any(1)
            racing = crossed.where(nearer[:, None], racing)
            low, high = low.where(nearer, middle), middle.where(nearer, high)
        winners = torch.arange(len(rows), device=rows.device), racing.byte().argmax(1)
        return Rays(rows, directions(high)[winners], high.where(racing.any(1), math.inf), wanted)


def donors_of(task: Task) -> tuple[Tensor, Tensor]:
    """The chunk's images and their labels, and some of the data's where those may not do."""
    if task.data is None:
        return task.images, task.labels
    split = task.data.test
    missing = sorted(set(split.labels.tolist()) - set(task.labels.tolist()))
    classes = task.goals.unique().tolist() if task.targeted else missing[:MOST_MISSING_CLASSES]
    picked = [row for each in classes for row in (split.labels == each).nonzero()[0][:FROM_DATA]]
    if not picked:
        return task.images, task.labels
    images, labels = split.take(picked), torch.as_tensor(split.labels[picked])
    return (
        torch.cat([task.images, images.to(task.images)]),
        torch.cat([task.labels, labels.to(task.labels)]),
    )
