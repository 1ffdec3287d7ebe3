"""A random search by scores that keeps the best patch of each part of the image (MAP-Elites).

One patch alone gets stuck, since its colours suit its place and no other.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from harness.search import Search
from harness_attacks.patch.moves import Moves

MOST_CELLS_ACROSS = 32
# The search opens with new patches anywhere, for this share of its queries but at most so many.
OPENING_SHARE, LONGEST_OPENING = 0.05, 100
# Later, one query in so many shifts a patch, and one tries a new one.
SHIFTS, NEW_PATCHES = 3, 12
# The best cell ranks with an average new patch after this many failures for each of its values.
PATIENCE = 2


def elite_search(
    search: Search, moves: Moves, ask: Callable[[Tensor, Tensor], Tensor], steps: int
) -> Iterator[int]:
    """Gives the number of each query, once `search` has observed its answers."""
    task, places, state = search.task, moves.places, search.state
    stride = max(places.side // 2, math.ceil(max(places.down, places.across) / MOST_CELLS_ACROSS))
    top, left = places.corners(torch.arange(len(places), device=search.rows.device)).T // stride
    across = math.ceil(places.across / stride)
    cell_of, shape = top * across + left, (len(search), math.ceil(places.down / stride) * across)
    state.scores = task.images.new_full(shape, -math.inf)
    state.patches = task.images.new_zeros(*shape, *places.patch_shape)
    state.places, state.failures, state.turns = task.labels.new_zeros(3, *shape)
    state.usual = task.images.new_zeros(len(search))
    opening = min(math.ceil(OPENING_SHARE * steps), LONGEST_OPENING)
    for step in search.steps(steps):
        if not step:  # Whether any patch does better than none tells if the scores are flat.
            search.observe(search.points, ask(search.points, search.rows))
            yield step
            continue
        state, every = search.state, torch.arange(len(search), device=search.rows.device)
        if step <= opening or step % NEW_PATCHES == 1:
            place, patch, turn = moves.anywhere(len(search)), moves.fresh(len(search)), 0 * every
        else:
            lead = state.scores.amax(1).sub_(state.usual).clamp_(min=1e-30)
            toll = lead[:, None] / (PATIENCE * moves.values)
            parent = every, (state.scores - toll * state.failures).argmax(1)
            place, patch, turn = state.places[parent], state.patches[parent], state.turns[parent]
            state.failures[parent] += 1
            if step % SHIFTS:
                patch, turn = moves.repainted(patch, turn, step / steps), turn + 1
                state.turns[parent] = turn
            else:
                place = moves.shifted(place)
        images = places.pasted(search.region.clean, place, patch)
        search.observe(images, ask(images, search.rows))
        if step <= opening:
            state.usual.lerp_(search.margins, 1 / step)
        cell = every, cell_of[place]
        better = search.margins > state.scores[cell]
        for held, new in (
            (state.scores, search.margins),
            (state.places, place),
            (state.patches, patch),
            (state.turns, turn),
            (state.failures, 0 * every),
        ):
            held[cell] = new.where(better.view(-1, *[1] * (new.ndim - 1)), held[cell])
        yield step
