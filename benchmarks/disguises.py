"""`strongest` on a network behind each disguise, beside the plain network.

python benchmarks/disguises.py [MODEL ...] [--only WORD ...] [--samples N]

The target is at most 2 more robust images in 100 than the plain network has. Quantising changes a
network, so `plain's images` tells how many survive the images that were found on the plain one.
"""

import argparse
import itertools
import logging
import tempfile
import warnings
from pathlib import Path

import torch

from common import CHECKPOINTS, data_entry, load, model_entry, show, timed
from harness import Task
from harness.search import NORMS, Classifier
from harness_attacks.min_l2.attack import min_l2
from harness_attacks.pgd import pgd
from strongest import robust, run_strongest
from wrappings import WRAPPINGS, Calling, as_onnx, voting

BUDGETS = {
    "mnist-plain": 18 / 255,
    "mnist-cnn-a": 64 / 255,
    "mnist-certified": 38 / 255,
    "mnist-trades": 82 / 255,
    "cifar10-resnet2b-robust": 2 / 255,
    "cifar10-resnet20": 1 / 255,
}
VOTERS = ("mnist-plain", "mnist-cnn-a", "mnist-certified")
VOTE_BUDGET, L2_BUDGET = 38 / 255, 1.5
PLAIN = {"use": "cnn", "width": 8, "train": {"epochs": 1}}
# The images before these calibrate the quantised models.
FIRST_IMAGE = 500


def prepared(name, samples):
    """The network, the images to attack, their labels, and other images."""
    suite = {
        "data": data_entry(name, FIRST_IMAGE + samples),
        "models": {name: model_entry(name) if name in CHECKPOINTS else PLAIN},
        "threats": {"unused": {"norm": "linf", "eps": [0.1]}},
    }
    models, images, labels = load(suite)
    network = models[name].module.requires_grad_(False)
    return network, images[FIRST_IMAGE:], labels[FIRST_IMAGE:], images[:FIRST_IMAGE]


def attacked(module, case):
    (found, _), seconds = timed(run_strongest, module, *case)
    return found, robust(module, found, *case), seconds


def disguises(network, case, calibration, folder, words):
    found, plain, seconds = attacked(network, case)
    yield {"disguise": "none", "robust": int(plain.sum()), "s": seconds}
    for name, wrap in WRAPPINGS.items():
        if not words or any(word in name for word in words):
            module = wrap(network, calibration, folder)
            _, left, seconds = attacked(module, case)
            yield {
                "disguise": name,
                "robust": int(left.sum()),
                "s": seconds,
                "plain's images": int(robust(module, found, *case).sum()),
                "above plain, in 100": 100 * float(left.sum() - plain.sum()) / len(plain),
            }


def other_attacks(network, case, calibration, folder):
    """`pgd` on ONNX files, and `min-l2` behind a clamp."""
    images, labels, _, eps = case
    clamped = WRAPPINGS["clamp"](network)
    for attack, name, module in (
        (pgd, "none", lambda: network),
        (pgd, "ONNX", lambda: as_onnx(network, calibration, folder)),
        (pgd, "ONNX int8, QDQ", lambda: as_onnx(network, calibration, folder, "QDQ")),
        (min_l2, "none", lambda: network),
        (min_l2, "clamp", lambda: clamped),
    ):
        norm, budget = ("linf", eps) if attack is pgd else ("l2", torch.inf)
        model, generator = Classifier.of(module(), images), torch.Generator(images.device)
        task = Task(model, images, labels, None, NORMS[norm], budget, generator.manual_seed(0))
        found = attack(task)
        sizes = NORMS[norm].size(found - images)
        left = (model.predict(found).argmax(1) == labels) | (sizes > L2_BUDGET)
        left &= model.predict(images).argmax(1) == labels
        yield {"attack": attack.__name__, "disguise": name, "robust": int(left.sum())}


def unlike_members(samples):
    """No plain network decides as this vote does. The peers are attacks on means of members."""
    members = [prepared(name, samples) for name in VOTERS]
    networks, case = [each[0] for each in members], (*members[0][1:3], "linf", VOTE_BUDGET)
    vote = voting(networks)
    _, left, seconds = attacked(vote, case)
    yield {"attacked": "the vote", "robust": int(left.sum()), "s": seconds}
    left, seconds = torch.ones_like(left), 0.0
    for some in (*itertools.combinations(networks, 2), networks):
        mean = Calling(lambda x, *each: sum(one(x) for one in each) / len(each), *some)
        found, _, more = attacked(mean, case)
        left, seconds = left & robust(vote, found, *case), seconds + more
    yield {"attacked": "the mean of each majority", "robust": int(left.sum()), "s": seconds}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", help=", ".join([*BUDGETS, "vote"]))
    parser.add_argument("--only", nargs="+", help="the disguises whose names have these words")
    parser.add_argument("--samples", type=int, default=100)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - {*BUDGETS, "vote"}:
        parser.error(f"unknown models {sorted(unknown)}; expected some of {[*BUDGETS, 'vote']}")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    for name in arguments.models or ["mnist-plain", "vote"]:
        if name == "vote":
            show(f"a vote of {', '.join(VOTERS)}", list(unlike_members(arguments.samples)))
            continue
        network, images, labels, calibration = prepared(name, arguments.samples)
        case = images, labels, "linf", BUDGETS[name]
        title = f"{name}, L∞ {255 * BUDGETS[name]:.0f}/255, of {len(images)}"
        with tempfile.TemporaryDirectory() as folder:
            show(title, list(disguises(network, case, calibration, Path(folder), arguments.only)))
            if not arguments.only and name.startswith("mnist"):
                rows = list(other_attacks(network, case, calibration, Path(folder)))
                show(f"{title}; min_l2 at L2 {L2_BUDGET}", rows)


if __name__ == "__main__":
    main()
