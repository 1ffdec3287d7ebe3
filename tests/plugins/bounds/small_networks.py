"""Seeded random networks, and their exact margins by exhaustive search and by a MILP solver."""

from itertools import pairwise

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn

from harness import Task
from harness.search import NORMS, Classifier
from harness_bounds.lowering.model import lowered
from harness_bounds.verification import Verification
from toys import Through


def seeded(build, seed=0):
    """With weights and statistics that are far from their defaults."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        module = build()
        for name, values in module.state_dict().items():
            if name.endswith("running_var"):
                values.uniform_(0.5, 2)
            elif values.ndim > 1:
                values.normal_(std=2 / values[0].numel() ** 0.5)
            elif values.is_floating_point():
                values.normal_(std=0.5)
    return module.eval().requires_grad_(False)


def dense(*sizes, activation=nn.ReLU):
    layers = [nn.Flatten()]
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


class Residual(nn.Sequential):
    def forward(self, values):
        return values + super().forward(values)


def convolutional(inputs):
    """A few values become a small image, so that they can be searched exhaustively."""
    return nn.Sequential(
        Through(dense(inputs, 25), before=lambda x: (x - 0.5) / 0.25),
        nn.Unflatten(1, (1, 5, 5)),
        nn.Conv2d(1, 2, 3, padding=1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ReLU(),
        Residual(nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Tanh()),
        nn.AvgPool2d(2, stride=1),
        dense(8, 6, 3),
    )


def task_for(module, shape, eps, norm="linf", count=6, targeted=False):
    images = torch.rand(count, *shape, generator=torch.Generator().manual_seed(1))
    model = Classifier.of(module, images)
    labels = model.predict(images).argmax(1)
    targets = (labels + 1) % model.classes if targeted else None
    return Task(model, images, labels, targets, NORMS[norm], eps)


def after_crown(task):
    """With no attack, which would hide a false proof, and with every image kept open."""
    verification = Verification(task, lowered(task.model, task.images))
    verification.needed = torch.inf
    verification.by_intervals()
    verification.by_slopes(0)
    verification.by_crown(task.images, torch.inf)
    return verification


def branching_exceeds(verification, image, value, budget):
    """Whether branch and bound proves that all of an image's margins are above a value."""
    one = verification[torch.tensor([image])]
    one.needed, one.proved = value, torch.zeros_like(one.proved)
    one.margins.fill_(-torch.inf)
    one.by_branching(10, budget)
    return bool(one.proved.any())


def grid_around(task, image, points=20_000):
    """Of the whole region, its surface included."""
    clean = task.images[image]
    axis = torch.linspace(-task.eps, task.eps, round(points ** (1 / clean.numel())))
    changes = torch.cartesian_prod(*[axis] * clean.numel()).view(-1, *clean.shape)
    return (clean + task.norm.project(changes, task.eps)).clamp(0, 1)


def least_margin(network, image, eps, label, rival):
    """Of a `dense` ReLU network under L∞, with a binary variable for each neuron."""
    *hidden, last = (each for each in network if isinstance(each, nn.Linear))
    pixels = image.flatten().double().numpy()
    count = len(pixels) + 2 * sum(each.out_features for each in hidden)
    low, high, is_binary = np.zeros(count), np.ones(count), np.zeros(count)
    before, rules, unit = np.arange(len(pixels)), [], np.eye(count)
    low[before], high[before] = (pixels - eps).clip(0, 1), (pixels + eps).clip(0, 1)
    free = len(pixels)
    for layer in hidden:
        weight, bias = layer.weight.double().numpy(), layer.bias.double().numpy()
        after, active = free + np.arange(2 * len(bias)).reshape(2, -1)
        big = np.abs(weight) @ high[before] + np.abs(bias)
        high[after], is_binary[active], free = big, 1, active[-1] + 1
        excess, switch = unit[after] - weight @ unit[before], big[:, None] * unit[active]
        rules += [
            LinearConstraint(excess, bias),
            LinearConstraint(excess + switch, ub=bias + big),
            LinearConstraint(unit[after] - switch, ub=0),
        ]
        before = after
    cost = (last.weight[label] - last.weight[rival]).double().numpy() @ unit[before]
    exactly = {"mip_rel_gap": 0}
    solved = milp(
        cost, constraints=rules, integrality=is_binary, bounds=Bounds(low, high), options=exactly
    )
    assert solved.success
    return solved.fun + float(last.bias[label] - last.bias[rival])
