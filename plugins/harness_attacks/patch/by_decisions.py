"""A search by decisions alone, which tell nothing of a patch that fails.

Plain tries break the easy images. For the others, the image under the patch is faded toward one of
a wanted class until the model is about to be fooled. There a decision tells whether a change
helps, and each that does lets the image fade back.
"""

import torch
from torch import Tensor

from harness.search import ActiveSet
from harness_attacks.decision.queries import Queries
from harness_attacks.draws import uniform
from harness_attacks.patch.moves import Moves

# Plain tries come before the descents and after them, each time with this share of the queries.
TRIES_SHARE = 1 / 4
# A descent takes this many queries for each value of the patch, and at least so many.
QUERIES_PER_VALUE, SHORTEST_DESCENT = 10, 400
# How far a success fades the image back, in the first query and in the last.
FIRST_STRIDE, LAST_STRIDE = 0.08, 0.02
# A failure fades it on by this share of that, so about as many queries succeed.
SETBACK = 0.04
# One change in so many shifts the patch, and one new patch in so many is another image's.
SHIFTS, BORROWED = 3, 2
FIRST_AREA = 0.8


def search_patches(queries: Queries, donors: tuple[Tensor, Tensor]) -> Tensor:
    """A success for each image, or else the image itself. `donors` are images and their labels."""
    moves, tries = Moves(queries.task, FIRST_AREA), int(TRIES_SHARE * queries.limit)
    left = queries.limit - 2 * tries
    descents = max(left // max(QUERIES_PER_VALUE * moves.values, SHORTEST_DESCENT), 1)
    _try_plainly(queries, moves, tries)
    for _ in range(descents):
        _descend(queries, moves, donors, left // descents)
    _try_plainly(queries, moves, queries.limit)
    return queries.found


def _going(queries: Queries) -> Tensor:
    rows = torch.arange(len(queries.broken), device=queries.broken.device)
    return rows[~queries.is_over(rows)]


def _fools(queries: Queries, rows: Tensor, images: Tensor, allowed: Tensor) -> Tensor:
    return queries.ask(rows, images[:, None], torch.ones_like(allowed[:, None]), allowed)[:, 0] >= 0


def _new_patches(queries: Queries, moves: Moves, rows: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """Places and patches: random ones, or those that broke other images, of the same goal first."""
    task, lenders = queries.task, queries.broken.nonzero()[:, 0]
    if step % BORROWED or not len(lenders):
        return moves.anywhere(len(rows)), moves.fresh(len(rows))
    alike = task.goals[rows, None] == task.goals[lenders]
    lenders = lenders[(uniform(task, *alike.shape) + alike).argmax(1)]
    places, patches = moves.places.located(queries.found[lenders], task.images[lenders])
    return moves.shifted(places), patches


def _try_plainly(queries: Queries, moves: Moves, steps: int) -> None:
    for step in range(steps):
        if not len(rows := _going(queries)):
            return
        new = _new_patches(queries, moves, rows, step)
        images = moves.places.pasted(queries.task.images[rows], *new)
        _fools(queries, rows, images, torch.ones_like(rows, dtype=torch.bool))


def _descend(queries: Queries, moves: Moves, donors: tuple[Tensor, Tensor], steps: int) -> None:
    """An image for which no donor has a wanted class takes no part."""
    task, rows = queries.task, _going(queries)
    wanted = task.criterion[rows].is_met(donors[1][:, None]).T
    rows, wanted = rows[wanted.any(1)], wanted[wanted.any(1)]
    clean = task.images[rows]
    search = ActiveSet(
        moves.fresh(len(rows)),
        rows,
        check_every=1,
        places=moves.anywhere(len(rows)),
        clean=clean,
        donor=donors[0][(uniform(task, *wanted.shape) + wanted).argmax(1)],
        fade=clean.new_full((len(rows), 1, 1, 1), 0.5),
    )
    chances = uniform(task, steps).tolist()
    for step in search.steps(steps):
        state, progress = search.state, step / steps
        places, patches = state.places, search.points
        if chances[step] < (1 - progress) ** 2:
            places, patches = _new_patches(queries, moves, search.rows, step)
        elif step % SHIFTS:
            turn = torch.full_like(places, step - step // SHIFTS)
            patches = moves.repainted(patches, turn, progress)
        else:
            places = moves.shifted(places)
        images = moves.places.pasted(state.clean.lerp(state.donor, state.fade), places, patches)
        fools = _fools(queries, search.rows, images, state.fade.flatten() == 0)
        state.places = places.where(fools, state.places)
        search.points = patches.where(fools := fools.view(-1, 1, 1, 1), search.points)
        stride = FIRST_STRIDE * (LAST_STRIDE / FIRST_STRIDE) ** progress
        state.fade.add_(torch.where(fools, -stride, SETBACK * stride)).clamp_(0, 1)
        search.finish(queries.is_over(search.rows))
