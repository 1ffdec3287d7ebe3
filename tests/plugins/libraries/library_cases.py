"""Small trained models, and a way to run one library attack on them as a suite would."""

import math
from functools import cache

import torch
from sklearn.datasets import load_digits
from torch import nn

from harness import Data, Setting, Split, Task
from harness.components.configured import configure
from harness.components.options import Context
from harness.components.registry import Registry
from harness.judging.judge import admit
from harness.search import NORMS, Classifier, decide, seeded
from harness.search.traits import reason_to_skip
from harness_libraries.art.table import ART
from harness_libraries.torchattacks.table import TORCHATTACKS
from harness_patch.api import Patch

BUDGETS = {"linf": 0.3, "l2": 3.0, "l1": 20.0, "l0": 10.0, "patch": 6.0}
THREATS = {**NORMS, "patch": Patch(eps=6)}
SEED = 7
ROWS = {
    f"{library.module}.{name}": row
    for library in (ART, TORCHATTACKS)
    for name, row in library.rows.items()
    if not row.unavailable and row.norms[0] in THREATS
}
# Cheaper than the defaults, and enough for four small images.
OPTIONS = {
    "art.acg": {"max_iter": 20, "nb_random_init": 1},
    "art.apgd": {"max_iter": 20, "nb_random_init": 1},
    "art.boundary": {"max_iter": 10},
    "art.cw": {"binary_search_steps": 2, "initial_const": 10},
    "art.cw-l0": {"max_iter": 5, "binary_search_steps": 2, "initial_const": 10},
    "art.cw-linf": {"learning_rate": 0.2, "initial_const": 10},
    "art.elasticnet": {"max_iter": 20, "binary_search_steps": 2, "initial_const": 1},
    "art.geoda": {"max_iter": 500},
    "art.hopskipjump": {"max_iter": 3, "max_eval": 100},
    "art.patch": {"max_iter": 4, "learning_rate": 0.25, "placements": 2},
    "art.patch-pytorch": {"max_iter": 4, "learning_rate": 0.25, "placements": 2},
    "art.pixel": {"max_iter": 8},
    "art.reacg": {"max_iter": 20, "nb_random_init": 1},
    "art.signopt": {"max_iter": 2, "k": 20, "num_trial": 10},
    "art.simba": {"max_iter": 300},
    "art.square": {"max_iter": 30},
    "art.threshold": {"max_iter": 2},
    "art.universal": {"max_iter": 2, "attacker": "bim", "attacker_params": {"max_iter": 8}},
    "art.vat": {"max_iter": 1},
    "art.zoo": {"max_iter": 10, "learning_rate": 0.1, "initial_const": 10, "nb_parallel": 32},
    "torchattacks.cw": {"c": 100, "lr": 0.2},
    "torchattacks.eaden": {"binary_search_steps": 2, "initial_const": 1},
    "torchattacks.eadl1": {"binary_search_steps": 2, "initial_const": 1},
    "torchattacks.square": {"n_queries": 300},
}


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, outputs):
        return self.function(outputs)


@cache
def digits(classes=10, channels=3, width=8):
    """A network, with its images and labels. Classes past the tenth are transposed digits."""
    loaded = load_digits()
    images, labels = torch.tensor(loaded.images / 16).float()[:, None], torch.tensor(loaded.target)
    images, labels = torch.cat([images, images.mT]), torch.cat([labels, labels + 10])
    images = images[labels < classes][..., :width].repeat(1, channels, 1, 1)
    labels = labels[labels < classes]
    with seeded(0):
        network = nn.Sequential(
            nn.Flatten(), nn.Linear(images[0].numel(), 32), nn.ReLU(), nn.Linear(32, classes)
        )
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(80):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
    optimizer.zero_grad()
    correct = network(images).argmax(1) == labels
    return network.eval().requires_grad_(False), images[correct], labels[correct]


@cache
def _registry():
    return Registry()


def configured(name, **options):
    return configure("attacks", {"use": name, **options}, Context(_registry(), None))


def task_for(norm="linf", goal="untargeted", *, eps=None, rows=slice(10, 14), then=None, **shape):
    network, images, labels = digits(**shape)
    model = Classifier.of(nn.Sequential(network, then) if then else network, images)
    return Task(
        model,
        images[rows].clone(),
        labels[rows],
        (labels[rows] + 3) % model.classes if goal == "targeted" else None,
        THREATS[norm],
        BUDGETS[norm] if eps is None else eps,
        data=Data(Split(images.numpy(), labels.numpy())),
    )


def attacked(name, task, seed=SEED, **options):
    """The attack's images, once the judge has admitted them."""
    attack, clean = configured(name, **options), task.images.clone()
    with seeded(seed):
        found = attack(task)
    assert torch.equal(task.images, clean)
    eps = math.inf if attack.target.traits.kind == "minimal" else task.eps
    return admit(found, clean, task.threat, eps)


def broken(task, images):
    return int(((decide(task.model.predict(images)) == task.goals) == task.targeted).sum())


def skip_reason(name, task, **options):
    attack = configured(name, **options)
    threat = type(task.threat)(eps=task.eps, target="next" if task.targeted else None)
    return reason_to_skip(attack, Setting(task.model, threat, task.data, None, attack.options))
