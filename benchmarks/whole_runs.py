"""`fgsm`, `cw`, `min-l2` and `square` as whole runs, each beside a plain script with its peer.

    python benchmarks/whole_runs.py [fgsm] [cw] [min-l2] [square] [--models NAME ...] [--scale 1]

Ours is `harness.evaluate` from an empty cache, with its checks, judge, findings and report. The
script attacks the images that start out correct and counts what is left. Its model is frozen, which
spares the peer the weights' gradients. Both run in this process, after a small run that pays for
the imports, and the times are processor time.
"""

import argparse
import math
import os
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

import foolbox
import torch
import torchattacks

import harness
from common import data_entry, load, model_entry, show
from harness.search import seeded

PEER_BATCH = 128
SOLVER = {"rounds": 5, "steps": 200, "step_size": 0.01, "initial_weight": 1.0}
# Each model's L∞ budget, and how many images cost about as much as 100 do on the smallest.
MODELS = {
    "mnist-certified": (0.15, 100),
    "mnist-cnn-a": (0.3, 100),
    "mnist-trades": (0.35, 16),
    "cifar10-resnet2b-robust": (8 / 255, 100),
    "cifar10-resnet20": (2 / 255, 8),
    "cifar10-resnet20-pgd": (8 / 255, 8),
}


class Case(NamedTuple):
    attack: str
    options: dict
    # `peer(module, eps)` gives a function of images and classes.
    peer: Callable
    peer_name: str
    # As a multiple of the model's number.
    images: float
    norm: str = "linf"
    target: str | None = None
    # That many budgets, evenly spaced up to the model's.
    budgets: int = 1
    remark: str = ""


def of_foolbox(method, criterion):
    def peer(module, eps):
        model = foolbox.PyTorchModel(module, (0, 1), device=next(module.parameters()).device)
        return lambda images, classes: method.run(model, images, criterion(classes))

    return peer


def minimal(attack, options, method, peer_name, images):
    goals = {"next": foolbox.TargetedMisclassification, None: foolbox.Misclassification}
    for target, goal in goals.items():
        peer, remark = of_foolbox(method, goal), "targeted" if target else "untargeted"
        yield Case(attack, options, peer, peer_name, images, "l2", target, remark=remark)


def square(queries, images):
    def peer(module, eps):
        return torchattacks.Square(module, eps=eps, n_queries=queries)

    remark = f"{queries} queries"
    return Case("square", {"steps": queries}, peer, "torchattacks", images, remark=remark)


FOOLBOX_CW = foolbox.attacks.L2CarliniWagnerAttack(
    SOLVER["rounds"], SOLVER["steps"], SOLVER["step_size"], initial_const=SOLVER["initial_weight"]
)
CASES = (
    Case("fgsm", {}, torchattacks.FGSM, "torchattacks", 100, remark="1 budget"),
    Case("fgsm", {}, torchattacks.FGSM, "torchattacks", 100, budgets=8, remark="8 budgets"),
    *minimal("cw", SOLVER, FOOLBOX_CW, "foolbox", 0.64),
    *minimal("min-l2", {}, foolbox.attacks.DDNAttack(), "foolbox's DDN", 5),
    square(100, 5),
    square(1000, 1.28),
    square(5000, 0.64),
)


def ours(case, module, images, labels, budgets):
    """The images left robust at the largest budget, or the median distance."""
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ):
        os.environ["HARNESS_CACHE"] = f"{scratch}/cache"
        threat = {"eps": budgets, "norm": case.norm, "target": case.target}
        output = {"out": f"{scratch}/out", "progress": False}
        attacks = {case.attack: case.options}
        results = harness.evaluate(module, images, labels, attacks=attacks, **threat, **output)
    row = results.summary.query("attack == @case.attack").iloc[-1]
    return row.median_distance if case.norm == "l2" else round(row.robust_accuracy * len(images))


def script(case, module, images, labels, budgets):
    @torch.no_grad()
    def outputs(images):
        return torch.cat([*map(module, images.split(PEER_BATCH))])

    clean = outputs(images)
    correct = clean.argmax(1) == labels
    images, labels = images[correct], labels[correct]
    classes = (labels + 1) % clean.shape[1] if case.target else labels
    for eps in budgets:
        batches = images.split(PEER_BATCH), classes.split(PEER_BATCH)
        with seeded(0):
            found = torch.cat([*map(case.peer(module, eps), *batches)])
        fooled = (outputs(found).argmax(1) == classes) == bool(case.target)
    if case.norm == "linf":
        return int((~fooled).sum())
    sizes = (found - images).flatten(1).norm(dim=1).masked_fill(~fooled, math.inf)
    return float(sizes.quantile(0.5, interpolation="midpoint"))


def compare(name, cases, scale):
    eps, usual = MODELS[name]
    threats = {"linf": {"norm": "linf", "eps": eps}}
    suite = {"data": data_entry(name), "models": {name: model_entry(name)}, "threats": threats}
    models, images, labels = load(suite)
    module = models[name].module.requires_grad_(False)
    for side in (ours, script):
        side(CASES[0], module, images[:32], labels[:32], [eps])
    for case in cases:
        count = min(len(images), math.ceil(scale * usual * case.images))
        budgets = [eps * (step + 1) / case.budgets for step in range(case.budgets)]
        row = {"attack": case.attack, "case": case.remark, "model": name, "images": count}
        for title, side in (("ours", ours), ("peer", script)):
            start = time.process_time()
            row[title] = side(case, module, images[:count], labels[:count], budgets)
            row[f"{title} s"] = time.process_time() - start
        yield row | {"times as fast": row["peer s"] / row["ours s"], "the peer": case.peer_name}


def main():
    attacks = list(dict.fromkeys(case.attack for case in CASES))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attacks", nargs="*", default=attacks)
    usual = ["mnist-cnn-a", "cifar10-resnet2b-robust"]
    parser.add_argument("--models", nargs="+", default=usual, choices=MODELS, metavar="NAME")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the number of images.")
    arguments = parser.parse_args()
    if unknown := set(arguments.attacks) - set(attacks):
        parser.error(f"unknown attacks: {', '.join(unknown)}")
    cases = [case for case in CASES if case.attack in arguments.attacks]
    rows = [row for name in arguments.models for row in compare(name, cases, arguments.scale)]
    rows.sort(key=lambda row: attacks.index(row["attack"]))
    show("Whole runs. `ours` and `peer` are the images left robust, or the median L2", rows)


if __name__ == "__main__":
    main()
