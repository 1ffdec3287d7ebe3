"""`strongest` beside orthogonal PGD on models that reject, and `pgd`, which ignores that.

python benchmarks/rejection.py [--samples 50] [--steps 100] [CASE ...]
"""

import argparse
import time

import torch

from common import data_entry, load, model_entry, show
from harness import Task
from harness.search import NORMS, decide
from harness_attacks.pgd import pgd
from harness_attacks.strongest.attack import strongest
from harness_rejection.orthogonal import orthogonal_pgd


def roughness(images):
    """Total variation, on a scale far from that of logits."""
    return 1e4 * sum(images.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3))


def squeezing(bits):
    return {"detector": {"use": "feature-squeezing", "bits": bits}}


# The model, its rejection at 5% of false alarms, the norm and the budget.
CASES = {
    "confidence": ("mnist-certified", {}, "linf", 0.15),
    "squeezing-l2": ("mnist-certified", squeezing(1), "l2", 2),
    "roughness": ("mnist-certified", {"detector": roughness}, "linf", 0.15),
    "cifar-confidence": ("cifar10-resnet2b-robust", {}, "linf", 4 / 255),
    "cifar-squeezing": ("cifar10-resnet2b-robust", squeezing(5), "linf", 4 / 255),
}
LARGE_CASES = {
    "squeezing-linf": ("mnist-certified", squeezing(1), "linf", 0.2),
    "resnet-squeezing": ("cifar10-resnet20", squeezing(5), "linf", 2 / 255),
}


def task_for(case, samples):
    name, reject, norm, eps = (CASES | LARGE_CASES)[case]
    suite = {
        "data": data_entry(name, samples),
        "models": {"model": model_entry(name) | {"reject": reject | {"false_alarms": 0.05}}},
        "threats": {"ball": {"norm": norm, "eps": eps}},
    }
    models, images, labels = load(suite)
    model = models["model"].requires_grad_(False)
    correct = decide(model.predict(images)) == labels
    generator = torch.Generator(images.device).manual_seed(0)
    return Task(model, images, labels, None, NORMS[norm], eps, generator)[correct]


def ignoring(task):
    alone = task.model.without_rejection
    return pgd(Task(alone, task.images, task.labels, None, task.threat, task.eps, task.generator))


def measured(task, attack, **options):
    """Which images it leaves, and its processor seconds."""
    start = time.process_time()
    found = attack(task, **options)
    seconds = time.process_time() - start
    return ~task.criterion.is_met(decide(task.model.predict(found))), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--samples", type=int, default=50)
    parser.add_argument("--steps", type=int, default=100)
    arguments, rows = parser.parse_args(), []
    for case in arguments.cases:
        task = task_for(case, arguments.samples)
        orthogonal, peer_seconds = measured(task, orthogonal_pgd, steps=arguments.steps)
        selective, _ = measured(task, orthogonal_pgd, steps=arguments.steps, orthogonal=False)
        left, seconds = measured(task, strongest)
        counts = {
            "pgd": measured(task, ignoring)[0],
            "orthogonal": orthogonal,
            "selective": selective,
            "strongest": left,
            "only a peer broke": left & ~(orthogonal & selective),
        }
        rows.append(
            {"case": case, "correct": len(left)}
            | {name: int(each.sum()) for name, each in counts.items()}
            | {"orthogonal s": peer_seconds, "strongest s": seconds}
        )
    show(f"Images left of {arguments.samples}", rows)


if __name__ == "__main__":
    main()
