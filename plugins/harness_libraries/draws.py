"""Runs attacks that take one draw of a random model for its decision.

Such an attack leaves an image alone if one draw gets it wrong, keeps a point that fooled one draw,
and throws away a point that fools most draws but not the last. So the points that it tries are
watched, and the best is chosen as the judge would score it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from harness import Task
from harness.search import decide
from harness_libraries.rows import Search, batch_limit

# Of an image's points, between this many and half as many are kept, evenly spread over the search.
SHORTLIST = 16
FIRST_DRAWS = 8
ROUNDING = 1e-5


def best_over_draws(task: Task, searches: Sequence[Search]) -> Tensor:
    """Of the points that the searches try, each image's that fools the largest share of draws."""
    batches = torch.arange(len(task.images), device=task.images.device).split(batch_limit(task))
    return torch.cat([_best_of_batch(task[rows], searches) for rows in batches])


def _best_of_batch(task: Task, searches: Sequence[Search]) -> Tensor:
    """An image is left out of the later searches only once it fools every draw."""
    best = task.images.clone()
    rows = torch.arange(len(best), device=best.device)
    for search in searches:
        part = task[rows]
        trail = Trail(part)
        with task.model.register_forward_hook(trail.watch):
            returned = search(part).detach()
        points = torch.stack([best[rows], returned, *trail.points()])
        allowed = torch.stack([_allowed(part, each) for each in points])
        best[rows] = _race(part, points.where(allowed[..., None, None, None], part.images))
        rows = rows[~part.confirmed(best[rows])]
        if not len(rows):
            break
    return best


class Trail:
    """A sample of the points at which a library takes the gradient."""

    def __init__(self, task: Task) -> None:
        self.task, self.latest = task, task.images.clone()
        self.kept: list[Tensor] = []
        self.moves, self.stride = 0, 1

    def points(self) -> list[Tensor]:
        return [*self.kept, self.latest]

    def watch(self, _: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
        points = inputs[0].detach().to(self.latest)
        rows = self._owners(points)
        if not inputs[0].requires_grad:
            clean = (points == self.task.images[rows]).flatten(1).all(1)
            return _unfooled(self.task, outputs, rows).where(clean[:, None], outputs)
        if not torch.equal(points, self.latest[rows]):
            self._record(points, rows)
        return outputs

    def _owners(self, points: Tensor) -> Tensor:
        """Libraries drop images as they go, so a smaller batch is matched by distance."""
        images = self.task.images
        if len(points) == len(images):
            return torch.arange(len(images), device=images.device)
        return torch.cdist(points.flatten(1), images.flatten(1)).argmin(1)

    def _record(self, points: Tensor, rows: Tensor) -> None:
        self.latest[rows] = points
        self.moves += 1
        if self.moves % self.stride == 0:
            self.kept.append(self.latest.clone())
        if len(self.kept) == SHORTLIST:
            self.kept, self.stride = self.kept[1::2], 2 * self.stride


def _unfooled(task: Task, outputs: Tensor, rows: Tensor) -> Tensor:
    """The outputs with two classes swapped where needed, so that the attack has not yet won."""
    goals = task.goals[rows, None]
    other = (outputs.argmin if task.targeted else outputs.argmax)(1, keepdim=True)
    swapped = outputs.scatter(1, goals, outputs.gather(1, other))
    return swapped.scatter(1, other, outputs.gather(1, goals))


def _allowed(task: Task, points: Tensor) -> Tensor:
    in_box = (points - points.clamp(0, 1)).flatten(1).abs().amax(1) <= ROUNDING
    return in_box & (task.norm.size(points - task.images) <= task.eps * (1 + ROUNDING) + 2**-23)


def _race(task: Task, points: Tensor) -> Tensor:
    """Successive halving: the better half of each image's points gets twice as many new draws."""
    images = torch.arange(points.shape[1], device=points.device)
    totals, draws = points.new_zeros(points.shape[:2]), FIRST_DRAWS
    while len(points) > 1:
        for _ in range(draws):
            totals += torch.stack([_score(task, each) for each in points])
        totals, better = totals.topk(len(points) // 2, dim=0)
        points, draws = points[better, images], 2 * draws
    return points[0]


def _score(task: Task, points: Tensor) -> Tensor:
    """1 for a fooled draw. The margin only breaks ties, as where every draw is fooled."""
    outputs = task.model.predict(points)
    fooled = task.criterion.is_met(decide(outputs))
    lead = task.criterion.margin(outputs).nan_to_num(0)
    return fooled + 1e-3 * lead.atan()
