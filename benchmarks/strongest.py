"""`strongest` beside the reference AutoAttack, on shallow and deep models, and on all of MNIST.

python benchmarks/strongest.py versus [MODEL ...] [--norm linf|l2] [--samples N]
python benchmarks/strongest.py deep [MODEL ...] [--norm linf|l2] [--samples N]
python benchmarks/strongest.py full [MODEL ...] [--effort N]
"""

import argparse
import logging
from collections import Counter

import torch

from common import (
    CHECKPOINTS,
    NETS,
    cifar10_training_images,
    data_entry,
    load,
    model_entry,
    show,
    timed,
)
from harness import Task
from harness.judging.judge import admit
from harness.search import NORMS, Classifier, decide
from harness_attacks.strongest.attack import strongest

CHUNK = 256
# The attack was tuned on the images before these.
FIRST_UNSEEN = {"mnist": 2000, "cifar10": 500}


def adversarially_trained(method, epochs, use="cnn", eps=0.3, **more):
    adversarial = {"method": method, "eps": eps, **more}
    return {"use": use, "train": {"epochs": epochs, "adversarial": adversarial}}


TRAINED = {
    "mnist-ecoc": {"use": "ecoc", "bits": 16, "width": 0.5, "train": {"epochs": 2, "noise": 0.3}},
    "mnist-fgsm": adversarially_trained("fgsm", 5),
    "mnist-pgd": adversarially_trained("pgd", 2),
    "cifar10-silu": adversarially_trained("pgd", 3, "silu", 8 / 255, steps=2),
    "mnist-vit": adversarially_trained("pgd", 3, "vit", 0.2, steps=3),
}
BUDGETS = {
    "mnist-trades": {"linf": 0.3, "l2": 2.0},
    "mnist-certified": {"linf": 0.1, "l2": 2.0},
    "cifar10-resnet2b-robust": {"linf": 2 / 255, "l2": 0.5},
    "mnist-ecoc": {"linf": 0.15, "l2": 2.0},
    "mnist-fgsm": {"linf": 0.3, "l2": 2.0},
    "mnist-pgd": {"linf": 0.3, "l2": 2.0},
}
SHALLOW = list(BUDGETS)
DEEP = ["cifar10-resnet20-pgd", "cifar10-resnet32-pgd", "cifar10-resnet32-mixed", "cifar10-silu"]
BUDGETS |= {name: {"linf": 8 / 255, "l2": 0.5} for name in DEEP}
BUDGETS["mnist-vit"] = {"linf": 0.2, "l2": 2.0}


def prepared(name, samples=None):
    """The bare module, and either all test images or `samples` that tuning never saw."""
    skipped = FIRST_UNSEEN[name.partition("-")[0]] if samples else 0
    suite = {
        "data": data_entry(name, samples and skipped + samples),
        "models": {name: model_entry(name) if name in CHECKPOINTS else TRAINED[name]},
        "threats": {"unused": {"norm": "linf", "eps": [0.1]}},
    }
    if name in TRAINED and TRAINED[name]["use"] in ("silu", "vit"):
        suite["plugins"] = [str(NETS.with_name("smooth_nets.py"))]
    if name in TRAINED and name.startswith("cifar10"):
        suite["data"]["train"] = {"use": "folder", "path": str(cifar10_training_images())}
    models, images, labels = load(suite)
    return models[name].module.requires_grad_(False), images[skipped:], labels[skipped:]


def run_strongest(module, images, labels, norm, eps, effort=1):
    """Attacks the correct images in chunks, as a suite does. Also counts what broke each."""
    model = Classifier.of(module, images)
    found, stages = images.clone(), Counter()
    correct = decide(model.predict(images)) == labels
    for seed, chunk in enumerate(torch.arange(len(images), device=images.device).split(CHUNK)):
        rows = chunk[correct[chunk]]
        generator = torch.Generator(images.device).manual_seed(seed)
        task = Task(model, images[rows], labels[rows], None, NORMS[norm], eps, generator)
        found[rows] = strongest(task, effort=effort)
        stages.update(task.notes["broken_by"])
    return found, {"backward/image": model.cost.backward / len(images), **stages}


def run_autoattack(module, images, labels, norm, eps):
    from pyautoattack import AutoAttack

    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    name = {"linf": "Linf", "l2": "L2"}[norm]
    ensemble = AutoAttack(module, norm=name, eps=eps, seed=0, device=images.device)
    return ensemble.run_standard_evaluation(images, labels)[0]


def robust(module, found, images, labels, norm, eps):
    model = Classifier.of(module, images)
    judged = admit(found, images, NORMS[norm], eps)
    return (decide(model.predict(images)) == labels) & (decide(model.predict(judged)) == labels)


def versus(name, arguments):
    module, images, labels = prepared(name, arguments.samples)
    for norm in [arguments.norm] if arguments.norm else ["linf", "l2"]:
        case = images, labels, norm, BUDGETS[name][norm]
        (found, _), seconds = timed(run_strongest, module, *case)
        reference, reference_seconds = timed(run_autoattack, module, *case)
        ours, theirs = robust(module, found, *case), robust(module, reference, *case)
        yield {
            "norm": norm,
            "images": len(images),
            "AutoAttack": int(theirs.sum()),
            "strongest": int(ours.sum()),
            "only AutoAttack broke": int((ours & ~theirs).sum()),
            "AutoAttack s": reference_seconds,
            "strongest s": seconds,
            "times as fast": reference_seconds / seconds,
        }


def full(name, arguments):
    module, images, labels = prepared(name)
    case = images, labels, "linf", BUDGETS[name]["linf"]
    (found, facts), seconds = timed(run_strongest, module, *case, arguments.effort)
    left = int(robust(module, found, *case).sum())
    yield {"effort": arguments.effort, "robust": left, "of": len(images), "s": seconds, **facts}


def main():
    commands = {
        "versus": (versus, SHALLOW),
        "deep": (versus, [*DEEP, "mnist-vit"]),
        "full": (full, ["mnist-certified", "mnist-trades"]),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands, nargs="?", default="versus")
    parser.add_argument("models", nargs="*", help=", ".join(BUDGETS))
    parser.add_argument("--norm", choices=list(NORMS))
    parser.add_argument("--samples", type=int, default=250)
    parser.add_argument("--effort", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(BUDGETS):
        parser.error(f"unknown models {sorted(unknown)}; expected some of {list(BUDGETS)}")
    command, defaults = commands[arguments.command]
    for name in arguments.models or defaults:
        show(name, list(command(name, arguments)))


if __name__ == "__main__":
    main()
