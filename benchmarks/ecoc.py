"""`min-l2` and `cw` against their peers, on the models of the three ECOC suites.

    python benchmarks/ecoc.py [mnist] [cifar10] [gtsrb] [branches] [--samples 64] [--untargeted]

It reuses the suites' cached models, and trains those that are missing before it times anything.
"""

import argparse
import math
import warnings
from pathlib import Path

import foolbox
import torch
import torchattacks
from art.attacks.evasion import CarliniL2Method
from art.estimators.classification import PyTorchClassifier

from common import cifar10_training_images, data_folder, load, show, timed
from harness import Task
from harness.search import NORMS, round_to_8_bits
from harness_attacks.cw import cw
from harness_attacks.min_l2.attack import min_l2
from harness_ecoc.backbones import Backbone

SUITES = Path(__file__).parents[1] / "suites"
DATA = ("mnist", "cifar10", "gtsrb")
# Every C&W that searches for its constant gets these.
ROUNDS, STEPS, STEP_SIZE, FIRST_WEIGHT = 5, 200, 0.01, 1.0


def data_source(name):
    root = data_folder() / "data"
    if name == "mnist":
        return f"use: mnist, root: {root / 'mnist'}"
    if name == "gtsrb":
        return f"use: npz, path: {root / 'gtsrb/gtsrb-32px.npz'}, classes: {{largest: 32}}"
    train = f"{{use: folder, path: {cifar10_training_images()}}}"
    return f"use: npz, path: {root / 'cifar10/test-1000.npz'}, train: {train}"


def tasks(name, samples, targeted=True, skip=100):
    """A task for each model. The first images, which the suites attack, are left out."""
    source = f"data={{{data_source(name)}, samples: {skip + 2 * samples}}}"
    models, images, labels = load(SUITES / f"ecoc-{name}.yaml", [source])
    images, labels = images[skip:], labels[skip:]
    for model_name, model in models.items():
        model.module.requires_grad_(False)  # Spares the peers the gradients of the weights.
        generator = torch.Generator(images.device).manual_seed(0)
        targets = labels + torch.empty_like(labels).random_(1, model.classes, generator=generator)
        rows = (model.predict(images).argmax(1) == labels).nonzero()[:samples, 0]
        goals = targets[rows] % model.classes if targeted else None
        yield (
            model_name,
            Task(model, images[rows], labels[rows], goals, NORMS["l2"], generator=generator),
        )


def with_foolbox(peer):
    def run(task):
        kinds = foolbox.criteria.Misclassification, foolbox.criteria.TargetedMisclassification
        model = foolbox.PyTorchModel(task.model.module, (0, 1), device=task.images.device)
        return peer.run(model, task.images, kinds[task.targeted](task.goals))

    return run


def torchattacks_cw(task):
    peer = torchattacks.CW(task.model.module, c=10, steps=ROUNDS * STEPS, lr=STEP_SIZE)
    if task.targeted:
        peer.set_mode_targeted_by_label(quiet=True)
    return peer(task.images, task.goals)


def art_cw(task):
    shape, loss = task.images.shape[1:], torch.nn.CrossEntropyLoss()
    model = PyTorchClassifier(
        task.model.module, loss, shape, task.model.classes, clip_values=(0, 1)
    )
    peer = CarliniL2Method(
        model,
        targeted=task.targeted,
        binary_search_steps=ROUNDS,
        initial_const=FIRST_WEIGHT,
        batch_size=len(task.images),
        verbose=False,
    )
    found = peer.generate(task.images.cpu().numpy(), task.goals.cpu().numpy())
    return torch.from_numpy(found).to(task.images)


NATIVE = {
    "min-l2": min_l2,
    "min-l2, eight_bit": lambda task: min_l2(task, eight_bit=True),
    "cw": lambda task: cw(
        task, rounds=ROUNDS, steps=STEPS, step_size=STEP_SIZE, initial_weight=FIRST_WEIGHT
    ),
}
PEERS = {
    "foolbox DDN": with_foolbox(foolbox.attacks.DDNAttack(steps=1000)),
    "foolbox FMN": with_foolbox(foolbox.attacks.L2FMNAttack(steps=1000)),
    "foolbox C&W": with_foolbox(
        foolbox.attacks.L2CarliniWagnerAttack(ROUNDS, STEPS, STEP_SIZE, initial_const=FIRST_WEIGHT)
    ),
    "torchattacks C&W": torchattacks_cw,
    "ART C&W": art_cw,
}


def measure(search, task):
    found, seconds = timed(search, task)

    def fooled(images):
        return (task.model.predict(images).argmax(1) == task.goals) == task.targeted

    sizes = NORMS["l2"].size(found - task.images).masked_fill(~fooled(found), math.inf)
    middle = sizes.sort().values[[(len(sizes) - 1) // 2, len(sizes) // 2]]
    return {
        "success": float(sizes.isfinite().float().mean()),
        "after 8 bits": float(fooled(round_to_8_bits(found)).float().mean()),
        "median L2": float(middle.mean()),
        "seconds": seconds,
    }


def compare(title, task):
    min_l2(task, steps=2)  # The first pass of a shape builds kernels, for ours and the peers alike.
    rows = {name: measure(search, task) for name, search in (NATIVE | PEERS).items()}
    show(title, [{"attack": name, **row} for name, row in rows.items()])
    best = min(PEERS, key=lambda name: rows[name]["median L2"])
    for ours, peer, speed in (("min-l2", best, 10), ("cw", "foolbox C&W", 2)):
        nearer = rows[ours]["median L2"] <= rows[peer]["median L2"]
        faster = rows[peer]["seconds"] / rows[ours]["seconds"]
        met = nearer and faster >= speed and (ours == "cw" or rows[ours]["success"] == 1)
        yield {
            "model": title,
            "attack": ours,
            "peer": peer,
            "L2 ratio": rows[ours]["median L2"] / rows[peer]["median L2"],
            "times as fast": faster,
            "target": "met" if met else "MISSED",
        }


def fused_against_loop(name, width, bits=16):
    backbone, images = Backbone(name, (3, 32, 32), width), torch.rand(32, 3, 32, 32)
    fused, singles = backbone.build(bits, 1), [backbone.build(1, 1) for _ in range(bits)]
    for network in (fused, *singles):
        network.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def looped(batch):
        features = fused.trunk(batch)
        return torch.cat([single.branches(features) for single in singles], 1)

    def milliseconds(network):
        def gradient():
            return torch.autograd.grad(network(images.requires_grad_()).sum(), images)

        return 1000 * min(timed(gradient)[1] for _ in range(5))

    return {
        "backbone": name,
        "width": width,
        "fused": milliseconds(fused),
        "loop": milliseconds(looped),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*DATA, "branches"])
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--untargeted", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*DATA, "branches"}:
        parser.error(f"unknown cases: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    prepared = [
        (f"{name} {model}", task)
        for name in DATA
        if name in arguments.cases
        for model, task in tasks(name, arguments.samples, not arguments.untargeted)
    ]
    if verdicts := [row for title, task in prepared for row in compare(title, task)]:
        show("Against the best peer", verdicts)
    if "branches" in arguments.cases:
        sizes = ("cnn", 1), ("vgg16", 0.0625), ("vgg16", 0.25)
        rows = [fused_against_loop(*size) for size in sizes]
        show("Milliseconds for the input gradient of 32 images through 16 branches", rows)


if __name__ == "__main__":
    main()
