"""First rays: toward other images or noise of a wanted class, or along other images' rays."""

import torch
from torch import Tensor

from harness import Task
from harness_attacks.decision.noise import Noise
from harness_attacks.decision.race import race
from harness_attacks.decision.rays import Rays, Space
from harness_attacks.draws import uniform

DONORS, LENDERS = 16, 32
# A borrowed perturbation is tried up to this many times its own size.
STRETCH = 3
# The data gives this many more images of each class that is a target or is missing from the chunk.
FROM_DATA, MOST_MISSING_CLASSES = 4, 10


class Starts:
    def __init__(self, space: Space, noise: Noise, donors: tuple[Tensor, Tensor]) -> None:
        self._space, self._noise = space, noise
        self._images, self._labels = donors
        self._lent, self._reached = self._images[:0], self._labels[:0]

    def lend(self, rays: Rays) -> Tensor:
        """Offers the rays as starts to all images, and gives the class that each leads to."""
        space = self._space
        reached = space.classes(rays.rows, rays.directions[:, None], 1.02 * rays.radii)[:, 0]
        self._lent = torch.cat([self._lent, STRETCH * space.deltas(rays)])
        self._reached = torch.cat([self._reached, reached])
        return reached

    def find(self, rows: Tensor, wanted: Tensor, insist: bool) -> Rays:
        """Where no image will do, it tries noise: once, or to `insist`, while it has queries."""
        rays = self._toward_images(rows, wanted)
        while (lacking := rays.radii.isinf() & ~self._space.queries.is_over(rows)).any():
            rays[lacking] = self._toward_noise(rows[lacking], wanted[lacking])
            if not insist:
                break
        return rays

    def _toward_images(self, rows: Tensor, wanted: Tensor) -> Rays:
        donors, suitable = self._draw(self._images, wanted[:, self._labels], DONORS)
        lent, useful = self._draw(self._lent, wanted[:, self._reached], LENDERS)
        deltas = torch.cat([donors - self._space.task.images[rows, None], lent], 1)
        return race(self._space, rows, wanted, deltas, torch.cat([suitable, useful], 1))

    def _draw(self, pool: Tensor, suitable: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For each row, `count` at random with the suitable first, and which of them are so."""
        chance = uniform(self._space.task, *suitable.shape) + suitable
        chosen = chance.topk(min(count, len(pool))).indices
        return pool[chosen], suitable.gather(1, chosen)

    def _toward_noise(self, rows: Tensor, wanted: Tensor) -> Rays:
        """Noise of any brightness and contrast, since each kind may lead to only a few classes."""
        level, contrast, kept = uniform(self._space.task, 3, DONORS, 1, 1, 1)
        noise = self._noise.grid.to_pixels(self._noise.draw(DONORS))
        base = (kept * self._space.task.images[rows, None]).add_((1 - kept) * level)
        donors = base.add_(2 * contrast.square() * noise).clamp_(0, 1)
        deltas = donors.sub_(self._space.task.images[rows, None])
        return race(self._space, rows, wanted, deltas, wanted.new_ones(len(rows), DONORS))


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
