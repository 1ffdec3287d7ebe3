"""The two references for the threat `patch`. Each gives the images that it found."""

import bisect
import itertools
import math

import torch
from torch.nn import functional

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


def lead(outputs, goals, targeted):
    """Positive once the attack has won."""
    own = outputs.gather(1, goals[:, None])[:, 0]
    rival = outputs.scatter(1, goals[:, None], -math.inf).amax(1)
    return own - rival if targeted else rival - own


def pgd_at_every_position(module, images, goals, targeted, side, steps=10):
    """From random colours, up the margin. The steps span the colour range 2.5 times."""
    found, left = images.clone(), torch.arange(len(images), device=images.device)
    height, width = images.shape[2:]
    for top, start in itertools.product(range(height - side + 1), range(width - side + 1)):
        window = (..., slice(top, top + side), slice(start, start + side))
        points = images[left]
        points[window] = torch.rand_like(points[window])
        for step in range(steps + 1):
            with torch.set_grad_enabled(step < steps):
                leads = lead(module(points.requires_grad_()), goals[left], targeted)
            before, points = points, points.detach().clone()
            if step < steps:
                slopes = torch.autograd.grad(leads.sum(), before)[0][window]
                points[window] = (points[window] + 2.5 / steps * slopes.sign()).clamp(0, 1)
            if (won := leads > 0).any():
                found[left[won]] = before.detach()[won]
                left, points = left[~won], points[~won]
            if not len(left):
                return found
    return found


@torch.no_grad()
def sparse_rs(module, images, goals, targeted, side, queries):
    """Croce et al. (2022) for patches, with the settings that they publish for each goal.

    Unlike theirs it takes grey images too, and changes all images of a batch in one operation.
    """
    first_share, period = (0.1, 10) if targeted else (0.4, 4)
    count, channels, height, width = images.shape
    limits = torch.tensor([height - side, width - side])

    def window_side(query):
        share = first_share / 2 ** bisect.bisect_left(HALVINGS, int(query / queries * 10_000))
        return int(max(math.sqrt(share) * side, 1))

    def pasted(rows, patches, corners):
        points, span = images[rows], torch.arange(side)
        down, across = (corners[:, :, None] + span).unbind(1)
        places = torch.arange(len(rows))[:, None, None], down[..., None], across[:, None]
        points.permute(0, 2, 3, 1)[places] = patches.permute(0, 2, 3, 1).to(points)
        return points

    def measured(rows, patches, corners):
        outputs = module(pasted(rows, patches, corners))
        leads = lead(outputs, goals[rows], targeted).cpu()
        entropy = functional.cross_entropy(outputs, goals[rows], reduction="none").cpu()
        return leads, -entropy if targeted else leads

    every, patches = torch.arange(count), _random_squares(count, channels, side)
    corners = (torch.rand(count, 2) * limits).long()
    leads, scores = measured(every, patches, corners)
    pixels_from = next((query for query in range(queries) if window_side(query) == 1), queries)
    channels_from = (pixels_from + queries) // 2
    for query in range(1, queries):
        if not len(rows := every[leads <= 0]):
            break
        new_patches, new_corners = patches[rows], corners[rows]
        reach = int(0.75 * (1 - query / queries) * height)
        if query % period == 0 and reach:
            new_corners += torch.randint(-reach, reach + 1, new_corners.shape)
            new_corners = new_corners.clamp(min=0).minimum(limits)
        else:
            _repaint(new_patches, window_side(query), one_channel=query >= channels_from)
        new_leads, new_scores = measured(rows, new_patches, new_corners)
        kept = (new_scores > scores[rows]) | (new_leads > 0)
        rows = rows[kept]
        patches[rows], corners[rows] = new_patches[kept], new_corners[kept]
        leads[rows], scores[rows] = new_leads[kept], new_scores[kept]
    return pasted(every, patches, corners)


def _random_window(patches, side):
    top, left = torch.randint(patches.shape[2] - side + 1, (2,)).tolist()
    return patches[..., top : top + side, left : left + side]


def _random_squares(count, channels, side):
    patches = torch.zeros(count, channels, side, side)
    for size in torch.randint(1, max(math.ceil(math.sqrt(side)), 2), (1000,)).tolist():
        _random_window(patches, size).copy_(torch.randint(2, (count, channels, 1, 1)))
    return patches


def _repaint(patches, side, one_channel):
    """A window gets a pure colour. A single pixel always gets another than it has."""
    window, (count, channels) = _random_window(patches, side), patches.shape[:2]
    if side > 1:
        window.copy_(torch.randint(2, (count, channels, 1, 1)))
        return
    flips = torch.randint(1, 2**channels, (count, 1))
    if one_channel:
        flips = 2 ** torch.randint(channels, (1, 1))
    window.sub_((flips >> torch.arange(channels) & 1)[..., None, None]).abs_()
