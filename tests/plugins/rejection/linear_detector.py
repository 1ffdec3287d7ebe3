"""A linear detector beside the linear classifier, and their robustness by linear programming."""

from functools import cache

import numpy as np
import torch
from scipy.optimize import linprog

from toys import CLASSES, SHAPE, labelled, linear

EPS = 0.008
NET = linear()
WEIGHTS, BIASES = (each.detach().double().numpy() for each in NET[1].parameters())
ROWS = NET[1].weight.detach()
# It fires on a change toward two of the classes, so that fooling and hiding conflict.
DIRECTION = 0.4 * torch.randn(SHAPE, generator=torch.Generator().manual_seed(3)).flatten()
DIRECTION += ROWS[0] + ROWS[1] - ROWS[2] - ROWS[3]
# With its lift, this output wins in a band along the boundary between two classes.
OUTPUT, LIFT = (ROWS[1] + ROWS[2]) / 2, 0.15


def score(images):
    return (images.flatten(1) - 0.5) @ DIRECTION


# All are moved near the threshold.
IMAGES = labelled(40)[0]
IMAGES -= (0.97 * score(IMAGES)[:, None] * DIRECTION / DIRECTION.square().sum()).view_as(IMAGES)
LABELS = NET(IMAGES).argmax(1)
THRESHOLD = float(score(IMAGES).quantile(0.7))
ACCEPTED = (score(IMAGES) <= THRESHOLD).numpy()


def with_reject_output(place):
    """The classifier with one more output."""
    wide = linear(CLASSES + 1)
    rows = [*zip(NET[1].weight.data, NET[1].bias.data, strict=True)]
    rows.insert(place, (OUTPUT, LIFT - 0.5 * OUTPUT.sum()))
    wide[1].weight.data, wide[1].bias.data = map(torch.stack, zip(*rows, strict=True))
    return wide


def budget_for(image, goal, row, offset):
    """The least L∞ distance to an image of class `goal` with `row @ image + offset` positive."""
    pixels, others = image.flatten().double().numpy(), np.arange(CLASSES) != goal
    rows = np.r_[WEIGHTS[goal] - WEIGHTS[others], [row]]
    offsets = np.r_[BIASES[goal] - BIASES[others], offset]
    box, count = np.r_[np.eye(len(pixels)), -np.eye(len(pixels))], 2 * len(pixels)
    return linprog(
        [*np.zeros(len(pixels)), 1],
        np.r_[np.c_[-rows, np.zeros(len(rows))], np.c_[box, -np.ones(count)]],
        np.r_[rows @ pixels + offsets, np.zeros(count)],
        bounds=(None, None),
    ).fun


def least_budget(image, label, acceptance=None, target=None):
    """`acceptance(goal)` is the row and offset that are positive where that class is accepted."""
    acceptance = acceptance or under_the_threshold
    goals = set(range(CLASSES)) - {int(label)} if target is None else [target]
    return min(budget_for(image, goal, *acceptance(goal)) for goal in goals)


@cache
def robust(acceptance, step_to_target=None):
    holds = []
    for image, label in zip(IMAGES, LABELS.tolist(), strict=True):
        row, offset = acceptance(label)
        target = step_to_target and (label + step_to_target) % CLASSES
        is_accepted = row @ image.flatten().numpy() + offset > 0
        holds.append(is_accepted and least_budget(image, label, acceptance, target) > EPS)
    return np.array(holds)


def above_the_output(goal):
    return WEIGHTS[goal] - OUTPUT.numpy(), BIASES[goal] - LIFT + 0.5 * float(OUTPUT.sum())


def under_the_threshold(_):
    return -DIRECTION.double().numpy(), THRESHOLD + 0.5 * float(DIRECTION.sum())
