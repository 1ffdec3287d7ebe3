"""What `strongest` makes of its effort: on very hard images, on easy ones, and on random models.

python benchmarks/effort.py [hard] [easy] [random]

`easy` needs the extra `huggingface`, and downloads ViT-Base.
"""

import logging
import sys

import torch
import torchattacks
from pyautoattack import AutoAttack

from common import data_entry, load, model_entry, photographs, show, timed
from fast_copy import LARGE
from harness import Task
from harness.judging.judge import admit, verdict
from harness.search import NORMS, decide, seeded
from harness_attacks.pgd import pgd
from harness_attacks.strongest.attack import strongest
from strongest import prepared, robust, run_strongest

# The test images that Zhang et al.'s MIP solver breaks at L∞ 0.3, where gradient attacks fail.
BREAKABLE = [273, 1729, 2113, 2318, 2745, 2769, 3343, 3468, 4311, 4547]
BREAKABLE += [4868, 7071, 7799, 8049, 8258, 8374, 8578, 8702, 9697, 9711]
RANDOM = [
    ("mnist-cnn-a", {"use": "noise", "sigma": 0.2}, 0.2),
    ("mnist-certified", {"use": "resize-pad"}, 0.12),
    ("cifar10-resnet2b-robust", {"use": "noise", "sigma": 0.1}, 4 / 255),
]


def task_for(model, images, labels, eps):
    generator = torch.Generator(images.device).manual_seed(0)
    return Task(model, images, labels, None, NORMS["linf"], eps, generator)


def hard():
    module, images, labels = prepared("mnist-cnn-a")
    case = images[BREAKABLE], labels[BREAKABLE], "linf", 0.3
    for effort in (1, 2, 4, 8, 16):
        (found, _), seconds = timed(run_strongest, module, *case, effort)
        broken = int((~robust(module, found, *case)).sum())
        yield {"effort": effort, "broken": broken, "of": len(BREAKABLE), "s": seconds}


def easy(count=4):
    suite = {
        "data": photographs(2 * count),
        "models": {"vit": LARGE["vit-b"]},
        "threats": {"unused": {"norm": "linf", "eps": 0.1}},
    }
    models, images, labels = load(suite)
    rows = (decide(models["vit"].predict(images)) == labels).nonzero()[:count, 0]
    for attack in (pgd, strongest, pgd, strongest):
        task = task_for(models["vit"], images[rows], labels[rows], 4 / 255)
        found, seconds = timed(attack, task)
        broken = int(task.confirmed(found).sum())
        yield {"attack": attack.__name__, "broken": broken, "of": len(rows), "s": seconds}


def autoattack_rand(task):
    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    peer = AutoAttack(
        task.model.module, eps=task.eps, version="rand", seed=0, device=task.images.device
    )
    return peer.run_standard_evaluation(task.images, task.labels)[0]


def pgd_100_on_20_draws(task):
    peer = torchattacks.EOTPGD(task.model.module, task.eps, task.eps / 10, steps=100, eot_iter=20)
    return peer(task.images, task.labels)


def random(skipped=500, count=64):
    """Robust accuracy as the judge scores it, over four sets of its draws."""
    for name, defense, eps in RANDOM:
        suite = {
            "data": data_entry(name, skipped + count),
            "models": {name: model_entry(name) | {"defenses": [defense]}},
            "threats": {"unused": {"norm": "linf", "eps": 0.1}},
        }
        models, images, labels = load(suite)
        models[name].module.requires_grad_(False)
        for attack in (strongest, pgd_100_on_20_draws, autoattack_rand):
            task = task_for(models[name], images[skipped:], labels[skipped:], eps)
            with seeded(0):
                found, seconds = timed(attack, task)
            found = admit(found, task.images, task.threat, eps)
            holds = [verdict(task.model, found, task.criterion, seed)["holds"] for seed in range(4)]
            yield {
                "model": f"{name}, {defense['use']}",
                "attack": attack.__name__,
                "robust %": 100 * sum(holds).mean() / len(holds),
                "s": seconds,
            }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hard, easy, random)}
    for name in sys.argv[1:] or parts:
        show(name, list(parts[name]()))
