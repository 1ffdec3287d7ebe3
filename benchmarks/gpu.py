"""Tries a GPU: the device tests, the cache, and speed beside peers with and without CUDA graphs.

    python benchmarks/gpu.py [tests] [cache] [speed] [--wrn-28-10 FILE] [--resnet-50 FILE]

It needs the extra `dev`, and no network. A model without a file of weights is trained briefly on
the bundled digits. One with a file gets CIFAR-10 or the photographs, if HARNESS_TEST_DATA is set.
It takes the device that `auto` chooses. On a CPU the models are miniatures.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

import harness
from common import data_entry, load, photographs, show
from core import STEPS, best_batch, torchattacks_pgd
from cuda_graphs import check_graphs, graphed
from harness.models.devices import choose_device, repeatable_float32, wait_for
from harness.search import NORMS, Classifier, seeded
from harness_attacks.pgd import pgd
from strongest import robust, run_autoattack, run_strongest

ROOT = Path(__file__).resolve().parents[1]
NETS = ROOT / "benchmarks/residual_nets.py"
DEVICE = choose_device()
TRAINING = {"epochs": 5, "learning_rate": 0.003}
# The factory, its arguments, the side of its images, and how many are attacked.
FULL = {
    "wrn-28-10": (f"{NETS}:WideResNet", {}, 32, 256),
    "resnet-50": ("torchvision.models:resnet50", {"num_classes": 10}, 224, 64),
}
MINIATURES = {
    "wrn-10-1": (f"{NETS}:WideResNet", {"depth": 10, "width": 1}, 8, 4),
    "one-bottleneck": (f"{NETS}:one_bottleneck", {}, 8, 4),
}


def write_digits(file):
    """scikit-learn's, in three channels."""
    images, labels = load_digits(return_X_y=True)
    images = (images * 15).astype(np.uint8).reshape(-1, 1, 8, 8).repeat(3, 1)
    test, train = slice(600), slice(600, None)
    np.savez(
        file, x_test=images[test], y_test=labels[test], x_train=images[train], y_train=labels[train]
    )
    return file


def suite_for(name, arguments, weights=None):
    """The suite, and what its model and images are."""
    factory, options, side, samples = (FULL | MINIATURES)[name]
    samples = arguments.samples or samples
    digits = write_digits(arguments.scratch / "digits.npz")
    data = {"use": "npz", "path": str(digits), "size": side, "samples": samples}
    model = {"use": "python", "factory": factory, "args": options}
    if not weights:
        model["train"], words = TRAINING, "trained briefly on the bundled digits"
    else:
        named = {"use": "torchvision", "name": "resnet50"} if name == "resnet-50" else model
        model = named | {"weights": str(weights.resolve())}
        words = f"with {weights.name}, on the bundled digits as HARNESS_TEST_DATA is not set"
        if os.environ.get("HARNESS_TEST_DATA"):
            data = photographs(samples) if name == "resnet-50" else data_entry("cifar10", samples)
            words = f"with {weights.name}, on {Path(data['path']).name}"
    threats = {"linf": {"norm": "linf", "eps": "8/255"}}
    return {"data": data, "models": {name: model}, "threats": threats, "attacks": ["pgd"]}, words


def tests(arguments):
    """Those that otherwise run on a mock GPU."""
    files = sorted(ROOT.glob("tests/models/*on_mock_gpu.py"))
    words = sys.executable, "-m", "pytest", "-q", "--disable-warnings", *files
    print(f"\nThe device tests on {DEVICE}", flush=True)
    environment = os.environ | {"HARNESS_TEST_DEVICE": str(DEVICE)}
    return subprocess.run(words, cwd=ROOT, env=environment).returncode == 0


def cache(arguments):
    """Two commands in a row, with a model that the first one trains."""
    suite, _ = suite_for(arguments.models[0], arguments)
    file, runs, rows = arguments.scratch / "suite.yaml", [], []
    file.write_text(json.dumps(suite))
    for title in ("first", "second"):
        words = sys.executable, "-m", "harness", "run", file, "--out", file.with_name(title)
        done, seconds = clocked(
            subprocess.run, words, cwd=file.parent, capture_output=True, text=True
        )
        if done.returncode:
            print(f"\nThe {title} run failed:\n{done.stdout}{done.stderr}")
            return False
        runs.append(harness.Results.open(file.with_name(title)))
        units = runs[-1].record["units"]
        counts = {kind: units[kind] for kind in ("computed", "cached")}
        rows.append({"run": title, **counts, "s": seconds})
    show("Units of a run from an empty cache, and of the same command again", rows)
    first, second = rows
    is_reused = second["computed"] == 0 and second["cached"] == first["computed"] > 0
    if not is_reused:
        print(done.stdout)  # Its findings say why.
    return is_reused and runs[0].samples.equals(runs[1].samples)


def clocked(function, *arguments, **keywords):
    wait_for(DEVICE)
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    wait_for(DEVICE)
    return result, time.perf_counter() - start


@dataclass
class Case:
    """A model, and images that are labelled with its own answers so that all are attacked."""

    title: str
    module: torch.nn.Module
    images: torch.Tensor
    labels: torch.Tensor
    eps: float = math.nan
    # For each attack of ours, the images that its peer left and the seconds that it took.
    peers: dict = field(default_factory=dict)

    @classmethod
    def of(cls, name, arguments):
        suite, words = suite_for(name, arguments, getattr(arguments, name, None))
        with repeatable_float32(DEVICE):
            models, images, _ = load(suite)
            labels = models[name].predict(images).argmax(1)
        case = cls(f"{name} {words}", models[name].module.requires_grad_(False), images, labels)
        case.eps = arguments.eps or case.halving_budget()
        return case

    def halving_budget(self, low=1e-5, high=0.5):
        """One that about half of the images survive. The search also warms the device up."""
        for _ in range(9):
            self.eps = math.sqrt(low * high)
            survives = self.survivors(self.pgd(steps=10)).float().mean() >= 0.5
            low, high = (self.eps, high) if survives else (low, self.eps)
        return low

    @repeatable_float32(DEVICE)
    def survivors(self, found):
        return robust(self.module, found, self.images, self.labels, "linf", self.eps)

    # Ours get the settings of a run. The peers keep torch's own, which allow TF32.
    @repeatable_float32(DEVICE)
    def pgd(self, steps=STEPS):
        model, generator = Classifier.of(self.module, self.images), torch.Generator(DEVICE)
        given = model, self.images, self.labels, None, NORMS["linf"], self.eps
        return pgd(harness.Task(*given, generator.manual_seed(0)), steps=steps)

    @repeatable_float32(DEVICE)
    def strongest(self):
        return run_strongest(self.module, self.images, self.labels, "linf", self.eps)[0]

    def rows_of_peers(self):
        given = self.module, self.images, self.labels
        batch = best_batch(torchattacks_pgd, *given, self.eps)
        for ours, title, peer in (
            ("pgd", "torchattacks", partial(torchattacks_pgd, *given, self.eps, STEPS, batch)),
            ("strongest", "AutoAttack", partial(run_autoattack, *given, "linf", self.eps)),
        ):
            with seeded(0):
                found, seconds = clocked(peer)
            self.peers[ours] = self.survivors(found), seconds
            yield self.row(ours, title, found, seconds)
            yield self.row(ours, ours, *clocked(getattr(self, ours)))

    def rows_with_graphs(self):
        """Their seconds include the captures."""
        for ours in self.peers:
            with graphed():
                result = clocked(getattr(self, ours))
            yield self.row(ours, f"{ours}, graphed", *result)

    def row(self, ours, title, found, seconds):
        left, (peer_left, peer_seconds) = self.survivors(found), self.peers[ours]
        return {
            "attack": title,
            "robust": int(left.sum()),
            "only the peer broke": int((left & ~peer_left).sum()),
            "s": seconds,
            "times as fast as the peer": peer_seconds / seconds,
        }


def speed(arguments):
    cases = []
    for name in arguments.models:
        cases.append(case := Case.of(name, arguments))
        case.pgd(steps=2)  # Or the first attack would pay for loading the kernels.
        setting = f"{len(case.images)} images with its own labels, L∞ {case.eps * 255:.3g}/255"
        show(f"{case.title}: {setting}", list(case.rows_of_peers()))
    if DEVICE.type != "cuda":
        print(f"\nCUDA graphs were not tried: the device is {DEVICE}.")
        return True
    # These come last, since a capture that fails can leave CUDA unusable in this process.
    for case in cases:
        with repeatable_float32(DEVICE):
            error = check_graphs(Classifier.of(case.module, case.images), case.images)
        title = f"{case.title}: CUDA graphs, whose gradients are within {error:.2g} of the plain"
        show(title, list(case.rows_with_graphs()))
    return True


def main():
    parts = {part.__name__: part for part in (tests, cache, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    for name in FULL:
        parser.add_argument(f"--{name}", dest=name, type=Path, metavar="FILE", help="its weights")
    parser.add_argument("--models", nargs="+", choices=FULL | MINIATURES)
    parser.add_argument("--samples", type=int, help="how many images each model gets")
    parser.add_argument("--eps", type=float, help="by default, what about half the images survive")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; expected some of {list(parts)}")
    files = {name: file for name in FULL if (file := getattr(arguments, name))}
    usual = (files or MINIATURES) if DEVICE.type == "cpu" else FULL
    arguments.models = arguments.models or list(usual)
    for name, file in files.items():
        if not file.is_file() or name not in arguments.models:
            parser.error(f"--{name} needs a file that exists, and {name} among the models")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HARNESS_CACHE"], arguments.scratch = f"{scratch}/cache", Path(scratch)
        try:
            failed = [name for name in arguments.parts or parts if not parts[name](arguments)]
        except harness.InputError as error:
            sys.exit(str(error))
    sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
