"""ResNet-50 and ViT-B/16 at 224 pixels beside the peers, and the memory of a long run.

    python benchmarks/large_images.py pgd [MODEL] [--images N] [--skip N] [--eps E] [--steps N]
    python benchmarks/large_images.py strongest [MODEL] [--images N] [--skip N] [--eps E]
    python benchmarks/large_images.py memory [MODEL] [--images N]

It needs the extras `timm`, `huggingface` and `torchattacks`, and downloads the models. The attacks
get the first photographs that the model classifies correctly, and their time includes making and
checking the fast copy. AutoAttack takes thousands of passes for each image that holds out.

`memory` needs Linux. It runs one step of `pgd` on a folder, by default with a model so light that
the run shows what everything else costs.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import torch
import torchattacks
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import nn
from torchvision.transforms import RandomResizedCrop

from common import load, photographs, show, timed
from fast_copy import LARGE
from harness import Task
from harness.execution.allocator import reusing_freed_memory
from harness.models.classifier import Cost
from harness.models.outputs import class_outputs
from harness.search import NORMS, seeded
from harness_attacks.pgd import pgd
from harness_attacks.strongest.attack import strongest
from strongest import run_autoattack

LIGHT = {"use": "python", "factory": f"{Path(__file__).with_name('light_net.py')}:light"}
# Under L∞, about half of the correct images hold out at these.
BUDGETS = {"resnet-50": 0.125 / 255, "vit-b": 0.2 / 255}
IMAGES = {"pgd": 8, "strongest": 2, "memory": 2048}
PEER_BATCHES = 4, 16
SIDE, DISTINCT_FILES = 224, 16
SECONDS_BETWEEN_LINES = 60


class Counted(nn.Module):
    """Counts a peer's passes, and says now and then how far it is."""

    def __init__(self, module):
        super().__init__()
        self.module, self.cost, self._said = module, Cost(), time.monotonic()
        self.eval()

    def forward(self, images):
        self.cost.forward += len(images)
        if (outputs := class_outputs(self.module(images), len(images))).requires_grad:
            outputs.register_hook(self._count_backward)
        if time.monotonic() > self._said + SECONDS_BETWEEN_LINES:
            print(f"  {self.cost.forward} forward, {self.cost.backward} backward", flush=True)
            self._said = time.monotonic()
        return outputs

    def _count_backward(self, gradient):
        self.cost.backward += len(gradient)


def suite_for(data, model):
    return {
        "data": data,
        "models": {"model": model | {"check_setup": False}},
        "threats": {"linf": {"norm": "linf", "eps": "4/255"}},
        "attacks": {"pgd": {"steps": 1}},
    }


def first_correct(name, count, skip):
    models, images, labels = load(suite_for(photographs(None), LARGE[name]))
    model, correct = models["model"], []
    model.module.requires_grad_(False)
    for row in range(len(images)):
        if len(correct) < skip + count and model.predict(images[row, None]).argmax() == labels[row]:
            correct.append(row)
    return model, images[correct[skip:]], labels[correct[skip:]]


def torchattacks_pgd(module, images, labels, eps, steps, batch):
    method = torchattacks.PGD(module, eps, eps / 4, steps)
    with seeded(0):
        return torch.cat(list(map(method, images.split(batch), labels.split(batch))))


def versus(arguments):
    name, steps = arguments.model or "resnet-50", arguments.steps
    model, images, labels = first_correct(name, arguments.images, arguments.skip)
    eps, rows, margins = arguments.eps or BUDGETS[name], [], {}
    generator = torch.Generator(images.device).manual_seed(0)
    task = Task(model, images, labels, None, NORMS["linf"], eps, generator)
    peer, title = Counted(model.module), f"{name}, {len(images)} images, L∞ {eps * 255:g}/255"

    def measure(attack, counted, function, *given, **options):
        counted.cost.forward = counted.cost.backward = 0
        found, seconds = timed(function, *given, **options)
        cost = {"forward": counted.cost.forward, "backward": counted.cost.backward, "s": seconds}
        outputs = model.predict(task.region.project(found.detach()))
        margins[attack] = task.criterion.margin(outputs).cpu()
        rows.append({"attack": attack, "robust": int((margins[attack] < 0).sum()), **cost})
        show(title, rows)

    if arguments.command == "pgd":
        title += f", {steps} steps"
        measure("pgd", model, pgd, task, steps=steps)
    else:
        measure("strongest", model, strongest, task)
    if arguments.no_peer:
        return
    if arguments.command == "pgd":
        trial = peer, images[: max(PEER_BATCHES)], labels[: max(PEER_BATCHES)], eps, 1
        batch = min(PEER_BATCHES, key=lambda size: timed(torchattacks_pgd, *trial, size)[1])
        measure("torchattacks", peer, torchattacks_pgd, peer, images, labels, eps, steps, batch)
    else:
        measure("AutoAttack", peer, run_autoattack, peer, images, labels, "linf", eps)
    show("Each image's margin, positive once it is broken", margins)
    ours, theirs = (each >= 0 for each in margins.values())
    result = {
        f"only {rows[0]['attack']} broke": int((ours & ~theirs).sum()),
        f"only {rows[1]['attack']} broke": int((theirs & ~ours).sum()),
        "times as fast": rows[1]["s"] / rows[0]["s"],
    }
    show(title, [result])


def write_folder(folder, count, entry):
    """JPEG crops of scikit-learn's photographs, each filed under the model's own decision."""
    crop, photos = RandomResizedCrop(SIDE), load_sample_images().images
    (crops := folder.with_name("crops") / "0").mkdir(parents=True)
    with seeded(0):
        for number in range(DISTINCT_FILES):
            crop(Image.fromarray(photos[number % 2])).save(crops / f"{number:02}.jpg", quality=90)
    data = {"use": "folder", "path": str(crops.parent), "size": SIDE, "select": "first"}
    models, images, _ = load(suite_for(data, entry))
    files, labels = sorted(crops.iterdir()), models["model"].predict(images).argmax(1).tolist()
    for number in range(count):
        path = folder / str(labels[number % DISTINCT_FILES]) / f"{number:05}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(files[number % DISTINCT_FILES])
    return data | {"path": str(folder)}


def memory(arguments):
    entry, peaks = LARGE.get(arguments.model, LIGHT), []
    with tempfile.TemporaryDirectory() as scratch:
        data = write_folder(Path(scratch, "images"), arguments.images, entry)
        Path(scratch, "suite.yaml").write_text(json.dumps(suite_for(data, entry)))
        words = sys.executable, "-m", "harness", "run", "suite.yaml", "--out", "out"
        settings = {"HARNESS_CACHE": scratch, "OMP_NUM_THREADS": str(torch.get_num_threads())}
        run = subprocess.Popen(words, cwd=scratch, env=os.environ | settings)
        while run.poll() is None:
            status = Path(f"/proc/{run.pid}/status").read_text()
            peaks += [int(each) // 1024 for each in re.findall(r"VmHWM:\s*(\d+)", status)]
            time.sleep(0.2)
    if run.returncode:
        sys.exit(run.returncode)
    tenths = {f"{10 * part}%": peaks[(len(peaks) - 1) * part // 10] for part in range(1, 11)}
    show(f"Peak MB so far, by the share of the run's time, on {arguments.images} images", [tenths])


def budget(text):
    value, _, scale = text.partition("/")
    return float(Fraction(value) / Fraction(scale or 1))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=IMAGES, nargs="?", default="pgd")
    parser.add_argument("model", choices=LARGE, nargs="?", help="resnet-50 for the attacks")
    parser.add_argument("--images", type=int, help=f"by default {IMAGES}")
    parser.add_argument("--skip", type=int, default=0, help="correct photographs to pass over")
    parser.add_argument("--eps", type=budget, help="such as 0.2/255")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--no-peer", action="store_true", help="it takes most of the time")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    arguments.images = arguments.images or IMAGES[arguments.command]
    torch.set_num_threads(arguments.threads)
    with reusing_freed_memory():
        (memory if arguments.command == "memory" else versus)(arguments)


if __name__ == "__main__":
    main()
