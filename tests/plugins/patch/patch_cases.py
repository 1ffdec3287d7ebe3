"""A linear classifier, on which the best patch is known in closed form."""

import itertools

import torch

from harness import Task
from harness.search import Classifier
from harness_patch.api import Patch
from toys import labelled, linear

COLOUR, GREY = (3, 7, 10), (1, 9, 6)


def windows(shape, side):
    for top, left in itertools.product(range(shape[-2] - side + 1), range(shape[-1] - side + 1)):
        yield ..., slice(top, top + side), slice(left, left + side)


def favouring_the_first(shape, lead, classes=2):
    model = linear(classes, shape)
    model[1].bias.data[0] += lead
    return model.requires_grad_(False)


def breakable(model, images, labels, side):
    """Exact for an untargeted attack, and with two classes for a targeted one too."""
    weights, outputs = model[1].weight.view(-1, *images.shape[1:]), model(images)
    slopes = weights - weights[labels, None]
    gains = ((slopes > 0).float() - images[:, None]) * slopes
    best = torch.stack([gains[each].sum((2, 3, 4)) for each in windows(images.shape, side)]).amax(0)
    return (outputs - outputs.gather(1, labels[:, None]) + best > 0).any(1)


def task_on(model, shape, side, targeted=False, count=24, seen_as=None, **limits):
    images, labels = labelled(count, model=model, shape=shape)
    targets = 1 - labels if targeted else None
    classifier, threat = Classifier.of(seen_as or model, images), Patch(eps=side, **limits)
    generator = torch.Generator().manual_seed(0)
    return Task(classifier, images, labels, targets, threat, side, generator)
