"""Under L0 and L1: from an image that fools the model, restores pixels while it still does."""

import torch
from torch import Tensor

from harness import Task
from harness.search import ActiveSet, decide
from harness_attacks.draws import uniform

# The share of the changed pixels that a move restores: at first, and how it follows the answers.
FIRST_SHARE, GROWTH, SHRINKAGE = 0.3, 1.3, 0.9
# This share of the moves also paints pixels, nearly as many as it restores.
PAINTING = 0.7


def thin_out(task: Task, queries: int) -> Tensor:
    """The nearest allowed point to each image's best."""
    count = len(task.images)
    search = ActiveSet(
        task.images.clone(),
        check_every=1,
        clean=task.images,
        size=task.images.new_full((count,), torch.inf),
        share=task.images.new_full((count,), FIRST_SHARE),
    )
    for step in search.steps(queries):
        rows, state = search.rows, search.state
        tried = _moved(task, search.points, state.clean, state.share)
        if (lost := state.size.isinf()).any():
            tried[lost] = _start(task, rows[lost], from_donors=task.targeted or step % 4 == 3)
        size = task.threat.distance(tried, state.clean)
        fools = task.criterion[rows].is_met(decide(task.ask(tried, rows)))
        kept = fools & (size <= state.size)
        search.points[kept], state.size = tried[kept], size.where(kept, state.size)
        state.share *= torch.where(lost, 1, torch.where(fools, GROWTH, SHRINKAGE))
        state.share.clamp_(1e-4, FIRST_SHARE)
        search.offer(search.points, -state.size)
        done = task.queries_left[rows] == 0
        if (inside := kept & (size <= task.eps)).any():
            done[inside] |= task.confirmed(tried[inside], rows[inside])
        search.finish(done)
    return task.region.project(search.best)


def _start(task: Task, rows: Tensor, from_donors: bool) -> Tensor:
    """Salt and pepper of any density, on the image itself or on another of a wanted class."""
    images = task.images[rows]
    density = uniform(task, len(rows), 1, 1, 1) ** 2
    if from_donors:
        wanted = task.criterion[rows].is_met(task.labels[:, None]).T
        images = task.images[(uniform(task, *wanted.shape) + wanted).argmax(1)]
        density = density**4
    return _colours(task, images).where(uniform(task, *images[:, :1].shape) < density, images)


def _colours(task: Task, like: Tensor) -> Tensor:
    return uniform(task, *like.shape).round_()


def _moved(task: Task, points: Tensor, clean: Tensor, share: Tensor) -> Tensor:
    changed = (points != clean).any(1, keepdim=True)
    chance = uniform(task, *changed.shape).masked_fill_(~changed, 2)
    restored = chance <= chance.amin((2, 3), keepdim=True).maximum(share.view(-1, 1, 1, 1))
    restored &= changed
    moved = clean.where(restored, points)
    # Painting trades pixels for stronger ones, which makes room for later moves.
    counts = restored.sum((2, 3), keepdim=True) * uniform(task, len(points), 1, 1, 1)
    paints = uniform(task, len(points), 1, 1, 1) < PAINTING
    lots = uniform(task, *changed.shape)
    cut = lots.amin((2, 3), keepdim=True).maximum(counts / changed[0].numel())
    # Nearly always the far end of a value's range, where the pixel does most.
    colours = (uniform(task, *clean.shape) > 0.1 + 0.8 * clean).to(clean)
    painted = colours.where(paints & (lots <= cut), moved)
    if task.threat.name == "l0":
        return painted
    # Under L1 a pixel may be restored in part, and painted only as far as that pays for.
    before = task.threat.distance(points, clean)
    part = uniform(task, len(points), 1, 1, 1).mul_(2).pow_(3).clamp_(max=1)
    moved = points.lerp(moved, part)
    freed = (before - task.threat.distance(moved, clean)) * (1 - share)
    added = (painted - moved) * (paints & (lots <= cut))
    paid = (freed / task.norm.size(added).clamp(min=1e-12)).clamp_(max=1)
    return moved.addcmul_(added, paid.view(-1, 1, 1, 1))
