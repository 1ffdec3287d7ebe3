"""`strongest` under the threat `spatial`, beside Engstrom et al.'s grid and ART.

    python benchmarks/spatial.py [CASE ...] [--samples N] [--art N]

The times are processor time. Each search's poses are rendered and judged by the same code.
"""

import argparse
import math
import tempfile
import time
from dataclasses import replace

import torch
from torch.nn import functional

from common import data_entry, load, model_entry, show
from harness import Task, import_library, run
from harness.components.configured import configure
from harness.components.options import Context
from harness.components.registry import Registry
from harness.search import decide
from harness_spatial.threat import Spatial

# The model, degrees, pixels, target and images.
CASES = {
    "mnist": ("mnist-certified", 15, 2, None, 200),
    "cifar10": ("cifar10-resnet2b-robust", 10, 2, None, 200),
    "mnist-small": ("mnist-cnn-a", 5, 1, None, 200),
    "mnist-targeted": ("mnist-cnn-a", 30, 3, "next", 200),
    "trades": ("mnist-trades", 10, 2, None, 60),
    "resnet20": ("cifar10-resnet20", 5, 2, None, 30),
}
ANGLES, SHIFTS = 31, 5
QUERIES = (50, 250, 775)


def engstrom(task):
    """The whole grid on every image, as published, with torch's own affine warp."""
    found, side = task.threat.unchanged(task.images), task.images.shape[-1]
    shifts = torch.linspace(-task.threat.shift, task.threat.shift, SHIFTS)
    poses = torch.cartesian_prod(torch.linspace(-task.eps, task.eps, ANGLES), shifts, shifts)
    for angle, right, down in poses.tolist():
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        turn = found.new_tensor([[cos, -sin], [sin, cos]])
        theta = torch.cat([turn, turn @ found.new_tensor([[right], [down]]) * -2 / side], 1)
        sources = functional.affine_grid(theta[None], [1, 1, side, side], align_corners=False)
        posed = functional.grid_sample(
            task.images, sources.expand(len(found), -1, -1, -1), align_corners=False
        )
        with torch.no_grad():
            won = task.criterion.is_met(decide(task.model.module(posed)))
        found[won] = found.new_tensor([angle, right, down])
    return found


def art_as_published(task):
    """Which images hold against ART's own renderings, with one call for each image."""
    art = import_library("art")
    images = task.images.permute(0, 2, 3, 1).cpu().numpy()
    module = torch.nn.Sequential(ChannelsFirst(), task.model.module)
    estimator = art.estimators.classification.PyTorchClassifier(
        module, None, images.shape[1:], task.model.classes, channels_first=False, clip_values=(0, 1)
    )
    percent, holds = 100 * task.threat.shift / images.shape[1], []
    for image, label in zip(images[:, None], task.labels.tolist(), strict=True):
        method = art.attacks.evasion.SpatialTransformation(
            estimator, percent, SHIFTS, float(task.eps), ANGLES, verbose=False
        )
        holds.append(estimator.predict(method.generate(image)).argmax() == label)
    return sum(holds)


class ChannelsFirst(torch.nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2).contiguous()


def suite_for(case, samples):
    name, angle, shift, target, usual = CASES[case]
    return {
        "data": data_entry(name, samples or usual),
        "models": {name: model_entry(name)},
        "threats": {"pose": {"use": "spatial", "eps": angle, "shift": shift, "target": target}},
    }


def task_for(case, samples):
    name, angle, shift, target, _ = CASES[case]
    models, images, labels = load(suite_for(case, samples))
    model = models[name].requires_grad_(False)
    targets = (labels + 1) % model.classes if target else None
    task = Task(model, images, labels, targets, Spatial(eps=angle, shift=shift), angle)
    return task[decide(model.predict(images)) == labels]


def measured(attack, task):
    """The images left, and the seconds."""
    if isinstance(attack, str):
        attack = configure("attacks", attack, Context(Registry()))
    generator = torch.Generator(task.images.device).manual_seed(0)
    task = replace(task, generator=generator)
    start = time.process_time()
    found = attack(task)
    seconds = time.process_time() - start
    return ~task.criterion.is_met(decide(task.ask(found))), seconds


def beside_the_grid(case, task):
    (grid, slow), (ours, fast) = measured(engstrom, task), measured("strongest", task)
    return {
        "case": case,
        "correct": len(ours),
        "robust: grid": int(grid.sum()),
        "robust: strongest": int(ours.sum()),
        "only the grid breaks": int((ours & ~grid).sum()),
        "grid s": slow,
        "strongest s": fast,
        "times as fast": slow / fast,
    }


def from_outside(case, samples):
    suite = suite_for(case, samples)
    threats = {
        f"{access}, {queries}": suite["threats"]["pose"] | {"access": access, "queries": queries}
        for access in ("scores", "labels")
        for queries in QUERIES
    }
    with tempfile.TemporaryDirectory() as out:
        rows = run(suite | {"threats": threats}, out=out, progress=False).headline
    left = (rows["robust_accuracy"] * rows["samples"]).round().astype(int)
    return {"case": case} | dict(zip(rows["threat"], left, strict=True))


def beside_art(task):
    import_library("art")
    start = time.process_time()
    left = art_as_published(task)
    yield {"attack": "ART as published", "robust": left, "seconds": time.process_time() - start}
    for name in ("art.spatial", "grid", "strongest"):
        holds, seconds = measured(name, task)
        yield {"attack": name, "robust": int(holds.sum()), "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--samples", type=int)
    parser.add_argument("--art", type=int, default=5, help="images of the first case for ART")
    arguments = parser.parse_args()
    tasks = {case: task_for(case, arguments.samples) for case in arguments.cases or CASES}
    title = f"Beside the grid of {ANGLES} × {SHIFTS} × {SHIFTS}"
    show(title, [beside_the_grid(case, task) for case, task in tasks.items()])
    outside = [from_outside(case, arguments.samples) for case in list(tasks)[:2]]
    show("Robust against `strongest` with fewer rights, by access and queries", outside)
    case, task = next(iter(tasks.items()))
    if arguments.art and not task.targeted:
        title = f"Beside ART, on {arguments.art} images of {case}"
        show(title, list(beside_art(task[: arguments.art])))


if __name__ == "__main__":
    main()
