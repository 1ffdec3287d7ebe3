"""A linear classifier, whose robustness is known in closed form, and suites around it."""

import numpy as np
import torch
from torch import nn

import harness

CLASSES = 4
SHAPE = (1, 6, 6)


def linear(classes=CLASSES, shape=SHAPE, seed=0):
    layer = nn.Linear(int(np.prod(shape)), classes)
    layer.weight.data = torch.randn(
        layer.weight.shape, generator=torch.Generator().manual_seed(seed)
    )
    layer.bias.data = -0.5 * layer.weight.data.sum(1)
    return nn.Sequential(nn.Flatten(), layer)


def labelled(count=60, wrong=0, model=None, shape=SHAPE):
    """8-bit images far from the box's edges. The model gets all but the first `wrong` right."""
    levels = np.random.default_rng(1).integers(90, 166, (count, *shape), dtype=np.uint8)
    images = torch.from_numpy(levels) / 255
    outputs = (model or linear(shape=shape))(images)
    labels = outputs.argmax(1)
    labels[:wrong] = (labels[:wrong] + 1) % outputs.shape[1]
    return images, labels


def boundary_distances(model, images, norm="linf"):
    """The exact distance from each image to the nearest other class."""
    weights, outputs = model[1].weight.detach(), model(images).detach()
    best = outputs.argmax(1)
    gaps = outputs.amax(1, keepdim=True) - outputs
    slopes = (weights[best, None] - weights).norm(
        p={"linf": 1, "l2": 2, "l1": torch.inf}[norm], dim=2
    )
    return (gaps / slopes).nan_to_num(torch.inf).amin(1)


class Through(nn.Module):
    """`after(inner(before(images)))`"""

    def __init__(self, inner=None, before=None, after=None):
        super().__init__()
        self.inner, self.before, self.after = inner or linear(), before, after

    def forward(self, images):
        outputs = self.inner(self.before(images) if self.before else images)
        return self.after(outputs) if self.after else outputs


def suite(attacks=("pgd",), model=None, data=None, eps=0.02, threat=(), **more):
    model, data = model or linear(), data or labelled()
    models = model if isinstance(model, dict) else {"m": model}
    return {
        "data": {"use": "python", "factory": lambda: data, "select": "first"},
        "models": {
            name: {"use": "python", "factory": lambda each=each: each}
            for name, each in models.items()
        },
        "threats": {"t": {"norm": "linf", "eps": eps, **dict(threat)}},
        "attacks": attacks if isinstance(attacks, dict) else list(attacks),
        **more,
    }


def plugin(**attacks):
    class Plugin:
        @harness.hookimpl
        def harness_attacks(self):
            return attacks

    return [Plugin()]


def shorten_searches(monkeypatch, most):
    """For tests that need every kind of step, and not a strong result."""
    steps = harness.search.ActiveSet.steps
    monkeypatch.setattr(harness.search.ActiveSet, "steps", lambda s, n: steps(s, min(n, most)))


def row(results, attack="worst-case", **where):
    rows = results.summary[results.summary["attack"] == attack]
    for column, value in where.items():
        rows = rows[rows[column] == value]
    assert len(rows) == 1
    return rows.iloc[0]


def codes(results, **where):
    rows = results.findings
    for column, value in where.items():
        rows = rows[rows[column] == value]
    return set(rows["code"])


def untimed(results):
    return results.summary.drop(columns="seconds")
