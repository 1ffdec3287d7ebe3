from types import SimpleNamespace

import torch
from torch import nn

from harness import Task
from harness.judging.judge import admit
from harness.search import NORMS, Classifier, decide, seeded


def linear(classes, shape=(1, 8, 8), contrast=1.0, count=40):
    """A linear model, images, and the labels that it gives them."""
    with seeded(0):
        images = 0.5 + contrast * (torch.rand(count, *shape) - 0.5)
        layer = nn.Linear(images[0].numel(), classes).requires_grad_(False)
    layer.bias -= layer(torch.full_like(images[0], 0.5).flatten())
    model = nn.Sequential(nn.Flatten(), layer)
    return model, images, model(images).argmax(1)


def linf_robust(model, images, labels, eps):
    """Each rival's best case under a linear model is a corner of the budget, within the box."""
    weights, biases, pixels = model[1].weight, model[1].bias, images.flatten(1)[:, None]
    towards = weights - weights[labels, None]
    corners = (pixels + eps * towards.sign()).clamp(0, 1)
    return ((towards * corners).sum(2) + biases - biases[labels, None] <= 0).all(1)


def attacked(attack, module, images, labels, eps, norm="linf", targets=None, **options):
    model = module if isinstance(module, Classifier) else Classifier.of(module, images)
    model.cost.forward = model.cost.backward = 0
    generator = torch.Generator().manual_seed(0)
    task = Task(model, images.clone(), labels, targets, NORMS[norm], eps, generator)
    with seeded(0):
        proposed = attack(task, **options)
    found = admit(proposed, images, NORMS[norm], eps)
    decisions = decide(model.predict(found))
    return SimpleNamespace(
        proposed=proposed,
        images=found,
        robust=decisions == labels if targets is None else decisions != targets,
        notes=task.notes,
        codes={each["code"] for each in task.notes.get("adaptations", [])},
        cost=model.cost,
    )
