"""Covers the allowed parameters evenly and climbs from the peaks, longest where success is near."""

import torch
from torch import Tensor

from harness import Task
from harness_attacks.diagnosis import Diagnosis
from harness_attacks.transformations.ascent import ascend
from harness_attacks.transformations.landscape import PEAKS, Landscape
from harness_attacks.transformations.moves import Cover, around

# An even cover can fill a few parameters. Many need a gradient, where the threat allows one.
FEW_PARAMETERS, MANY_PARAMETERS = 4, 16
# For each parameter: every image gets the first number of points, and none more than the second.
FEWEST_POINTS, MOST_POINTS = 19, 320
# After the fewest, an image goes on if its gap is within this share of the range of its margins.
# The share then falls as the points grow in number.
PROMISING = 0.4
# Once the climbing has begun, this share of each round still goes to the cover.
COVERING = 0.25
MOST_AT_ONCE = 64
# On a random model: draws for each point, and for each peak at the end. Under a query limit a
# point gets one, and the peaks get at most this share of the queries.
DRAWS, FINAL_DRAWS, FINAL_SHARE = 4, 32, 0.2


def search_parameters(task: Task, effort: int) -> Tensor:
    landscape, queries, is_random = Landscape(task), task.threat.queries, task.model.random
    draws, final_draws = (DRAWS, FINAL_DRAWS) if is_random else (1, 0)
    size = effort * min(max(landscape.dimensions, 3), MANY_PARAMETERS)
    fewest, most = size * FEWEST_POINTS, size * MOST_POINTS // draws
    if queries:  # An attacker has no reason to leave any unused.
        draws, final_draws = 1, min(final_draws, int(FINAL_SHARE * queries / PEAKS))
        fewest = most = queries - PEAKS * final_draws
    needs_gradient = landscape.dimensions > FEW_PARAMETERS and task.threat.access == "gradients"
    lacks_gradient = needs_gradient and not ascend(landscape, effort, draws)
    _explore(landscape, fewest, most, draws)
    found = landscape.peaks[:, 0].clone()
    if final_draws and len(rows := landscape.is_open.nonzero()[:, 0]):
        found[rows] = _surest_peak(landscape, rows, final_draws)
    task.notes.update(Diagnosis(hampered=_why_hampered(landscape, lacks_gradient)).as_notes())
    return landscape.parameters(found)


def _explore(landscape: Landscape, fewest: int, most: int, draws: int) -> None:
    """The rounds grow, so that easy images leave early and the last few still fill a batch."""
    task, tried = landscape.task, 0
    cover, going = Cover(task, landscape.dimensions), landscape.is_open
    while tried < most and len(rows := going.nonzero()[:, 0]):
        count = min(1 + tried // 4, MOST_AT_ONCE, most - tried)
        points = cover.draw(rows, count)
        if tried >= 2 * cover.corners:
            climbs = torch.arange(count, device=rows.device) >= int(COVERING * count)
            climbs = climbs & ~landscape.is_flat[rows, None]
            points = around(task, landscape.peaks[rows], count).where(climbs[..., None], points)
        landscape.explore(points, rows, draws)
        tried += count
        going &= landscape.is_open
        if tried >= fewest:
            going &= landscape.is_flat | landscape.is_within(PROMISING * fewest / tried)


def _surest_peak(landscape: Landscape, rows: Tensor, draws: int) -> Tensor:
    """By fresh draws, since the highest peak of a random model may only have been the luckiest."""
    peaks = landscape.peaks[rows]
    margins, shares = landscape.measure(peaks, rows, draws)
    best = margins.masked_fill(shares < shares.amax(1, keepdim=True), -torch.inf).argmax(1)
    return peaks.take_along_dim(best[:, None, None], 1)[:, 0]


def _why_hampered(landscape: Landscape, lacks_gradient: bool) -> str | None:
    count, left = landscape.dimensions, ~landscape.broken
    if count > FEW_PARAMETERS and (landscape.is_flat & left).any():
        return f"the outputs are flat, so it can only try the {count} parameters at random"
    if count > MANY_PARAMETERS and lacks_gradient and left.any():
        return f"no gradient reaches the {count} parameters"
    return None
