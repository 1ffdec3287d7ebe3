"""A small ReLU network, and the probe called without a run around it."""

from functools import cache

import torch
from torch import nn

import harness
from harness.components.configured import configure
from harness.components.options import Context
from harness.components.registry import Registry
from harness.search import NORMS, Classifier, seeded
from harness_planted.probe import search_planted
from harness_planted.verdicts import verdict
from toys import labelled

SHAPE, EPS = (1, 10, 10), 0.03
TEXTBOOK = {"use": "pgd", "loss": "cross-entropy", "steps": 10}


def network(outputs=6):
    with seeded(0):
        first, last = nn.Linear(100, 96), nn.Linear(96, outputs)
    first.bias.data = -0.5 * first.weight.data.sum(1)
    last.weight.data = 200 * (last.weight.data - last.weight.data.mean(1, keepdim=True))
    model = nn.Sequential(nn.Flatten(), first, nn.ReLU(), last).requires_grad_(False)
    last.bias -= model(labelled(200, shape=SHAPE)[0]).mean(0)  # So that no class is favoured.
    return model


def clear_cases(model, count=24):
    """Images and labels with a wide margin, as a trained model has on most."""
    images, _ = labelled(2000, shape=SHAPE)
    best, labels = Classifier(model).predict(images).topk(2)
    rows = best.diff()[:, 0].argsort()[:count]
    return images[rows], labels[rows, 0]


def probe_task(module, *, targeted=False, images=None):
    images = clear_cases(module)[0] if images is None else images
    model = Classifier.of(module, images)
    labels = model.predict(images).argmax(1)
    targets = (labels + 1) % model.classes if targeted else None
    generator = torch.Generator().manual_seed(0)
    return harness.ProbeTask(model, None, images, labels, targets, images, 0, generator, {}, [])


@cache
def _context():
    return Context(Registry())


def configured(entry):
    return configure("attacks", entry, _context())


def outcome(probe, attack=TEXTBOOK, threat=NORMS["linf"], eps=EPS):
    attack = attack if callable(attack) else configured(attack)
    measured = search_planted(probe, attack=attack, threat=threat, eps=eps, images=10)
    return verdict(measured, 0.9)
