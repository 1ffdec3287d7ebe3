"""Projections and steps under L1 and L0, where [0, 1] decides how many pixels a budget reaches."""

import math

import torch
from torch import Tensor

from harness.threats.threat import Region

# Enough that the last interpolation seldom spans a kink, and errs by little where it does.
HALVINGS = {torch.float32: 16, torch.float64: 52}
# An L1 budget moves about this many values for each unit, since [0, 1] stops one half way.
VALUES_PER_UNIT = 2


def largest(scores: Tensor, count: float) -> Tensor:
    """A mask of each image's `count` highest scores, rounded up."""
    flat = scores.flatten(1)
    places = flat.topk(_whole(count, flat), sorted=False).indices
    return torch.zeros_like(flat, dtype=torch.bool).scatter_(1, places, True).view_as(scores)


def soft_thresholded(delta: Tensor, room: Tensor, eps: float) -> Tensor:
    """The nearest perturbations of L1 length at most `eps` in which no value outgrows its `room`.

    All values shrink by one threshold before their room caps them (Croce and Hein, 2021). The
    length falls with the threshold in straight pieces, so bisection finds it without a sort.
    """
    room = room.flatten(1)
    sizes = delta.flatten(1).abs().mul_(room.sign())
    zero, scratch = sizes.new_zeros(()), torch.empty_like(sizes)
    low, high = sizes.new_zeros(len(sizes), 1), sizes.amax(1, keepdim=True)
    for _ in range(HALVINGS.get(sizes.dtype, HALVINGS[torch.float32])):
        middle = low.lerp(high, 0.5)
        length = torch.sub(sizes, middle, out=scratch).clamp_(zero, room).sum(1, keepdim=True)
        beyond = length > eps
        low, high = middle.where(beyond, low), high.where(beyond, middle)
    outside, inside = ((sizes - each).clamp_(zero, room) for each in (low, high))
    longer, shorter = outside.sum(1, keepdim=True), inside.sum(1, keepdim=True)
    share = ((longer - eps) / (longer - shorter).clamp(min=1e-30)).clamp(0, 1)
    return outside.lerp_(inside, share).view_as(delta).copysign_(delta)


def room_toward(direction: Tensor, clean: Tensor) -> Tensor:
    """How far each value can go that way before [0, 1] stops it."""
    return direction.sign().add_(clean).clamp_(0, 1).sub_(clean).abs_()


class SparseRegion(Region):
    def confine(self, images: Tensor, stretch: float = 1.0) -> Tensor:
        """The projection already gives no budget to pixels that cannot move."""
        return self.threat.nearest(images, self.clean, stretch * self.eps)


class L1Region(SparseRegion):
    def step(self, images: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Along the gradient, by `size` in all on as many of its steepest values as eps can move.

        The others move in proportion, and the projection takes most of that back.
        """
        gradient = gradient.nan_to_num(0, 0, 0)
        gradient = gradient.mul_(room_toward(gradient, self.clean).sign_())
        slopes = gradient.flatten(1).abs()
        count = max(_whole(VALUES_PER_UNIT * self.eps, slopes), 1)
        total = slopes.topk(count, sorted=False).values.sum(1).clamp(min=1e-37)
        moved = gradient.div_(total.view(-1, 1, 1, 1)).mul_(_per_row(size, images)[..., None, None])
        return self.project(moved.add_(images))


class L0Region(SparseRegion):
    def step(self, images: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Takes in the `size` new pixels that gain most, rounded up, and keeps the best eps of all.

        Each goes to the colour that gains most, which is a corner of the colour cube.
        """
        gradient, clean = gradient.nan_to_num(0, 0, 0), self.clean
        corners = gradient.sign().add_(images).clamp_(0, 1)
        gains = (corners - clean).mul_(gradient).sum(1).flatten(1)
        held = (images - clean).abs_().sum(1).flatten(1) > 0
        new = gains.masked_fill(held, -math.inf).topk(_whole(self.eps, gains)).indices
        enters = torch.arange(new.shape[1], device=new.device) < _per_row(size, images)
        barred = ~held.scatter(1, new, enters.expand_as(new) | held.gather(1, new))
        kept = largest(gains.masked_fill_(barred, -math.inf), self.eps) & ~barred
        return corners.where(kept.view_as(clean[:, :1]), clean)


def _whole(count: float, rows: Tensor) -> int:
    return math.ceil(min(count, rows.shape[1]))


def _per_row(size: float | Tensor, images: Tensor) -> Tensor:
    return size.view(-1, 1) if isinstance(size, Tensor) else images.new_full((1, 1), size)
