"""`bounds` beside auto_LiRPA's CROWN and alpha-CROWN, on the same images and threads.

python benchmarks/bounds.py [crown] [alpha] [alpha-resnet] [high-effort] [mnist] [quickstart]
"""

import os
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

from common import command, data_entry, load, model_entry, show
from harness import Task
from harness.execution.allocator import reusing_freed_memory
from harness.search import NORMS
from harness_attacks.pgd import pgd
from harness_attacks.strongest.attack import strongest
from harness_bounds.certificate import bounds

RESNET = "cifar10-resnet2b-robust"
BUDGETS = {"mnist-certified": 0.1, "mnist-cnn-a": 0.2, RESNET: 2 / 255}
HIGH_EFFORT = 50
CHUNK = 256


def task_of(name, samples):
    """The images that the model gets right, among the first of the test set."""
    threats = {"t": {"norm": "linf", "eps": BUDGETS[name]}}
    suite = {"data": data_entry(name, samples), "models": {name: model_entry(name)}}
    models, images, labels = load(suite | {"threats": threats})
    models[name].module.requires_grad_(False)
    generator = torch.Generator(images.device).manual_seed(0)
    task = Task(models[name], images, labels, None, NORMS["linf"], BUDGETS[name], generator)
    return task[task.model.predict(images).argmax(1) == labels]


def clocked(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def proved(task, effort):
    chunks = (task[start : start + CHUNK] for start in range(0, len(task.images), CHUNK))
    return torch.cat([bounds(each, effort=effort).proved for each in chunks])


def peer_margins(network, task, method, normalize=lambda images: images):
    """At its defaults, an image at a time, which on a CPU is faster than a batch."""
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm

    peer = BoundedModule(network, task.images[:1])
    unit, found = torch.eye(task.model.classes, device=task.images.device), []
    for image, label in zip(task.images.split(1), task.labels, strict=True):
        low, high = (normalize((image + each).clamp(0, 1)) for each in (-task.eps, task.eps))
        region = BoundedTensor(normalize(image), PerturbationLpNorm(x_L=low, x_U=high))
        margins = (unit[label] - unit[unit[label] == 0])[None]
        with torch.set_grad_enabled(method != "CROWN"):
            lower, _ = peer.compute_bounds((region,), C=margins, method=method, bound_upper=False)
        found.append(lower.detach().min())
    return torch.stack(found)


def peer_proved(task, method):
    module, network = task.model.module, task.model.network
    normalize = [module[0]] if module is not network else []
    return peer_margins(network, task, method, *normalize) > 0


def unbroken(task, attack):
    return ~task.confirmed(attack(task))


def crown():
    rows = []
    for name, samples in (("mnist-certified", 500), ("mnist-cnn-a", 256), (RESNET, 100)):
        task = task_of(name, samples)
        theirs, their_time = clocked(peer_proved, task, "CROWN")
        ours, our_time = clocked(proved, task, 0)
        counts = {"CROWN": theirs.sum(), "bounds": ours.sum(), "only CROWN": (theirs & ~ours).sum()}
        times = {"CROWN s": their_time, "bounds s": our_time, "speed": their_time / our_time}
        rows.append({"model": name, "images": samples, **_plain(counts), **times})
    show("Effort 0 beside CROWN", rows)


def alpha(name="mnist-cnn-a", samples=100):
    """The peer optimises only the images that its CROWN leaves open and PGD does not break."""
    task = task_of(name, samples)
    theirs, first = clocked(peer_proved, task, "CROWN")
    left = ~theirs & unbroken(task, pgd)
    theirs[left], second = clocked(peer_proved, task[left], "CROWN-Optimized")
    ours, our_time = clocked(proved, task, 1)
    counts = {"alpha": theirs.sum(), "bounds": ours.sum(), "only alpha": (theirs & ~ours).sum()}
    times = {"alpha s": first + second, "bounds s": our_time, "share": our_time / (first + second)}
    show(
        "Effort 1 beside alpha-CROWN",
        [{"model": name, "images": samples, **_plain(counts), **times}],
    )


def high_effort():
    task = task_of(RESNET, 100)
    floor, ceiling = int(peer_proved(task, "CROWN").sum()), int(unbroken(task, strongest).sum())
    rows = []
    for effort in (1, HIGH_EFFORT):
        ours, seconds = clocked(proved, task, effort)
        counts = {"CROWN": floor, "bounds": int(ours.sum()), "strongest": ceiling}
        closed = (counts["bounds"] - floor) / (ceiling - floor)
        rows.append({"effort": effort, **counts, "gap closed": closed, "bounds s": seconds})
    show("The gap between CROWN and the attack, on 100 images of ResNet-2B", rows)


def mnist():
    ours, seconds = clocked(proved, task_of("mnist-certified", None), 1)
    row = {"published": 0.942, "bounds": int(ours.sum()) / 10_000, "bounds s": seconds}
    show("All of MNIST, mnist-certified at 0.1", [row])


def processor_seconds(words, cache):
    before = os.times()
    command(*words, cache=cache)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def quickstart():
    times = {}
    for name, settings in (("without", ("--set", "certificates={}")), ("with", ())):
        with tempfile.TemporaryDirectory() as cache:
            words = "-m", "harness", "run", "quickstart", *settings, "--out", f"{cache}/out"
            cold = processor_seconds(words, cache)
            shutil.rmtree(Path(cache, "units"))
            times[name] = cold, processor_seconds(words, cache)
    rows = [
        {"from": start, "without s": without, "with s": longer, "ratio": longer / without}
        for start, without, longer in zip(
            ("an empty cache", "trained weights"), *times.values(), strict=True
        )
    ]
    show("The quickstart without and with bounds", rows)


def _plain(counts):
    return {name: int(count) for name, count in counts.items()}


PARTS = {
    "crown": crown,
    "alpha": alpha,
    "alpha-resnet": lambda: alpha(RESNET, 10),
    "high-effort": high_effort,
    "mnist": mnist,
    "quickstart": quickstart,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"Expected some of {', '.join(PARTS)}, found {', '.join(unknown)}.")
    with warnings.catch_warnings(action="ignore"), reusing_freed_memory():
        if not sys.argv[1:] or set(sys.argv[1:]) - {"mnist", "quickstart"}:
            import auto_LiRPA  # noqa: F401  Before any clock starts.
        warnings.simplefilter("ignore")
        for part in sys.argv[1:] or ["crown", "alpha"]:
            PARTS[part]()
