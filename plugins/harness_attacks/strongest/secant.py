"""An L2 search by scores. It fits each rival's slope to the answers, as Broyden's method does."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from harness import Task
from harness.search import ActiveSet, Criterion
from harness_attacks.adaptive.scores import Scores
from harness_attacks.decision.noise import Grid

# Each step asks about the point itself and about this many probes, of this length in budgets.
PROBES, PROBE_LENGTH = 8, 0.8
RIVALS = 9
# What is kept of the slopes from step to step, since they change along the way.
MEMORY = 0.998


def secant_search(task: Task, scores: Scores, queries: int) -> tuple[Tensor, Tensor]:
    """The best points, and the images whose outputs are flat, which stop at once."""
    grid, length = Grid(task.images.shape[1:]), PROBE_LENGTH * task.eps
    spectrum = grid.smooth_spectrum(task.images.device)
    search = ActiveSet(task.images.clone(), check_every=1, region=task.region)
    flat = torch.zeros_like(task.labels, dtype=torch.bool)
    for step in search.steps(queries // (PROBES + 1)):
        rows, points, state = search.rows, search.points, search.state
        noise = task.norm.steepest(grid.to_pixels(grid.noise(PROBES, spectrum, task.generator)))
        asked = torch.cat([points[:, None], (points[:, None] + length * noise).clamp_(0, 1)], 1)
        outputs = task.ask(asked.flatten(0, 1), rows.repeat_interleave(PROBES + 1))
        outputs = scores(outputs).view(len(rows), PROBES + 1, -1)
        criterion = task.criterion[rows]
        margins = criterion.margin(outputs[:, 0]).nan_to_num(-criterion.direction * math.inf)
        search.offer(points, margins)
        if not step:
            flat = (outputs == outputs[:, :1]).flatten(1).all(1)
            state.rivals = _rivals(task, outputs[:, 0])
            state.slopes = points.new_zeros(len(rows), state.rivals.shape[1], grid.cells)
        leads = _leads(criterion, outputs, state.rivals).nan_to_num(0, 0, 0)
        moves = grid.to_cells((asked[:, 1:] - asked[:, :1]).flatten(0, 1)).view(
            len(rows), PROBES, -1
        )
        state.slopes = _refitted(MEMORY * state.slopes, moves, leads[:, 1:] - leads[:, :1])
        uphill = _toward_the_likeliest(task, grid, search, leads[:, 0])
        search.points = state.region.confine(points + task.eps * task.norm.steepest(uphill))
        done = flat[rows] | (task.queries_left[rows] <= PROBES)
        if (across := margins > 0).any():
            done[across] |= task.confirmed(points[across], rows[across])
        search.finish(done)
    return search.best, flat


def _rivals(task: Task, outputs: Tensor) -> Tensor:
    if task.targeted:
        return task.goals[:, None]
    others = outputs[:, : task.model.classes].scatter(1, task.labels[:, None], -math.inf)
    return others.topk(min(RIVALS, task.model.classes - 1)).indices


def _leads(criterion: Criterion, outputs: Tensor, rivals: Tensor) -> Tensor:
    """For each image, query and rival: the margin if only that rival could win."""
    count, queries, width = outputs.shape
    each = criterion[torch.arange(count, device=outputs.device).repeat_interleave(queries)]
    if criterion.direction > 0:
        return each.margin(outputs.flatten(0, 1)).view(count, queries, 1)
    aims = functional.one_hot(rivals.repeat_interleave(queries, 0), width).float().log()
    leads = [each.soft_margin(outputs.flatten(0, 1), aim) for aim in aims.unbind(1)]
    return torch.stack(leads, 1).view(count, queries, -1)


def _refitted(slopes: Tensor, moves: Tensor, changes: Tensor) -> Tensor:
    """The nearest slopes under which these moves give these changes."""
    overlaps = moves @ moves.mT
    lengths = overlaps.diagonal(dim1=1, dim2=2)
    lengths.add_(1e-4 * lengths.amax(1, keepdim=True) + 1e-30)
    missed: Tensor = torch.linalg.solve(overlaps, changes - moves @ slopes.mT)
    return slopes.baddbmm_(missed.mT, moves)


def _toward_the_likeliest(task: Task, grid: Grid, search: ActiveSet, leads: Tensor) -> Tensor:
    """The slope of the rival that would lead by most at its own best point in the ball."""
    points, slopes, clean = search.points, search.state.slopes, search.state.region.clean
    cells, back = (grid.to_cells(each).flatten(1)[:, None] for each in (clean, clean - points))
    has_room = torch.where(slopes > 0, cells < 0.98, cells > 0.02)
    radius = task.eps * math.sqrt(grid.cells / clean[0].numel())
    reached = leads + (slopes * back).sum(2) + radius * (slopes * has_room).norm(dim=2)
    chosen = slopes[torch.arange(len(slopes), device=slopes.device), reached.argmax(1)]
    uphill = grid.to_pixels(chosen.view(-1, *grid.shape))
    return uphill * torch.where(uphill > 0, points < 1, points > 0)
