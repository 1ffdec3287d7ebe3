"""`strongest` under L1 and L0 beside AutoAttack and adversarial-library's PDPGD and σ-zero.

python benchmarks/sparse.py [MODEL ...] [--norm l1|l0] [--samples N]

Needs `pip install --no-deps adv-lib==0.2.8`. The peers run at their defaults on the bare module.
"""

import argparse
import importlib.util
import logging
import math
import sys
from functools import partial
from types import ModuleType

import torch
from torch import nn

from common import data_entry, load, model_entry, show, timed
from harness import Task
from harness.judging.criteria import criterion_for
from harness.judging.judge import admit
from harness.search import NORMS, Classifier, decide
from harness_attacks.strongest.attack import strongest

# The attack was tuned on the images before these, and on the first two models only.
FIRST_UNSEEN = {"mnist": 2000, "cifar10": 500}
# Images; then for each norm its budgets, of which AutoAttack gets the second, and a targeted one.
CASES = {
    "mnist-certified": (100, {"l1": ((2, 4, 6), 6), "l0": ((2, 4, 6), 8)}),
    "cifar10-resnet2b-robust": (100, {"l1": ((1, 2, 4), 8), "l0": ((1, 2, 4), 8)}),
    "mnist-cnn-a": (100, {"l1": ((2, 4, 6), 8), "l0": ((2, 4, 6), 8)}),
    "mnist-trades": (32, {"l1": ((4, 6, 8), 10), "l0": ((4, 6, 8), 10)}),
    "cifar10-resnet20": (10, {"l1": ((0.5, 1), 3), "l0": ((1, 2), 4)}),
}
QUICK = list(CASES)[:2]


def library_attacks():
    """The library imports visdom, only for plots, and visdom no longer builds with pip."""
    if not importlib.util.find_spec("adv_lib"):
        sys.exit("Install the peers with: pip install --no-deps adv-lib==0.2.8")
    sys.modules.setdefault("visdom", ModuleType("visdom"))
    return importlib.import_module("adv_lib.attacks")


class Case:
    def __init__(self, module, images, labels, norm, targets=None):
        self.module, self.images, self.labels, self.targets = module, images, labels, targets
        self.norm, self.model = NORMS[norm], Classifier.of(module, images)

    def counting_values(self):
        """With the channels stacked into one, a pixel is a single value, as σ-zero counts them."""
        module = nn.Sequential(nn.Flatten(), nn.Unflatten(1, self.images.shape[1:]), self.module)
        stacked = self.images.flatten(1, 2)[:, None]
        return Case(module, stacked, self.labels, self.norm.name, self.targets)

    def fooled(self, found):
        return criterion_for(self.labels, self.targets).is_met(decide(self.model.predict(found)))

    def left_by_minimal(self, found, eps):
        found = found.view_as(self.images)
        sizes = self.norm.size(self.norm.denoised(found - self.images))
        return ~self.fooled(found) | (sizes > eps * (1 + 1e-4))

    def left_by(self, attack, eps):
        found, seconds = timed(attack, self, eps)
        return ~self.fooled(admit(found, self.images, self.norm, eps)), seconds


def run_strongest(case, eps):
    generator = torch.Generator(case.images.device).manual_seed(0)
    task = Task(case.model, case.images, case.labels, case.targets, case.norm, eps, generator)
    return strongest(task)


def run_autoattack(case, eps):
    from pyautoattack import AutoAttack

    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    ensemble = AutoAttack(case.module, norm="L1", eps=eps, seed=0, device=case.images.device)
    return ensemble.run_standard_evaluation(case.images, case.labels)[0]


def minimal_peer(case):
    """σ-zero has no targeted mode. PDPGD's L0 form stands in, with the operator that it advises."""
    attacks = library_attacks()
    if case.norm.name == "l1":
        return "PDPGD", partial(attacks.pdpgd, norm=1)
    if case.targets is None:
        return "σ-zero", attacks.sigma_zero
    return "PDPGD", partial(attacks.pdpgd, norm=0, proximal_operator=23)


def compared(case, budgets):
    """A minimal peer runs once, and that run answers every budget."""
    name, peer = minimal_peer(case)
    targeted = case.targets is not None
    goals = case.targets if targeted else case.labels
    found, peer_seconds = timed(peer, case.module, case.images, goals, targeted=targeted)
    views = {case.norm.name: case}
    if case.norm.name == "l0" and case.images.shape[1] > 1:
        views = {"l0, pixels": case, "l0, values": case.counting_values()}
    for threat, view in views.items():
        rows, spent = [], 0
        for eps in budgets:
            ours, seconds = view.left_by(run_strongest, eps)
            spent += seconds
            peers = {name: (view.left_by_minimal(found, eps), peer_seconds)}
            if threat == "l1" and not targeted and eps == budgets[1]:
                peers["AutoAttack"] = view.left_by(run_autoattack, eps)
            rows += [
                {
                    "threat": threat + ", targeted" * targeted,
                    "eps": eps,
                    "peer": each,
                    "left: peer": int(theirs.sum()),
                    "left: strongest": int(ours.sum()),
                    "only the peer broke": int((ours & ~theirs).sum()),
                    "peer s": their_seconds,
                    "strongest s": seconds,
                    "times as fast": their_seconds / seconds,
                }
                for each, (theirs, their_seconds) in peers.items()
            ]
        for row in rows:
            yield row | {
                "over all budgets": peer_seconds / spent if row["peer"] == name else math.nan
            }


def prepared(name, samples):
    """The bare module, and those of `samples` unseen images that it gets right."""
    skipped = FIRST_UNSEEN[name.partition("-")[0]]
    suite = {
        "data": data_entry(name, skipped + samples),
        "models": {name: model_entry(name)},
        "threats": {"unused": {"norm": "linf", "eps": [0.1]}},
    }
    models, images, labels = load(suite)
    images, labels = images[skipped:], labels[skipped:]
    correct = decide(models[name].predict(images)) == labels
    return models[name].module.requires_grad_(False), images[correct], labels[correct]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", help=", ".join(CASES))
    parser.add_argument("--norm", choices=["l1", "l0"])
    parser.add_argument("--samples", type=int)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(CASES):
        parser.error(f"unknown models {sorted(unknown)}; expected some of {list(CASES)}")
    for name in arguments.models or QUICK:
        samples, norms = CASES[name]
        samples, rows = arguments.samples or samples, []
        module, images, labels = prepared(name, samples)
        for norm in [arguments.norm] if arguments.norm else norms:
            budgets, targeted_budget = norms[norm]
            rows += compared(Case(module, images, labels, norm), budgets)
            rows += compared(
                Case(module, images, labels, norm, (labels + 1) % 10), [targeted_budget]
            )
        show(f"{name}, {len(images)} correct images of {samples}", rows)


if __name__ == "__main__":
    main()
