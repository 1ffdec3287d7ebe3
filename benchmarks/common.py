"""What the benchmarks share: the public checkpoints as suite entries, timing and printing."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import torch

from harness.components.progress import Progress
from harness.components.registry import Registry
from harness.models.devices import choose_device, hardware
from harness.planning.experiment import open_experiment
from harness.storage.cache import cache_folder
from harness.storage.store import Store
from harness.suite.reading import load_suite
from harness.suite.written import SuiteFile

NETS = Path(__file__).with_name("nets.py")
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CIFAR = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]}
DEPTH_32 = {"normalize": IMAGENET, "args": {"depth": 32}}
CHECKPOINTS = {
    "mnist-trades": ("mnist-trades.pt", "Trades", {}),
    "mnist-certified": ("mnist-certified.pth", "certified", {}),
    "mnist-cnn-a": ("mnist-cnn-a.pth", "certified", {}),
    "cifar10-resnet20": ("cifar10-resnet20.th", "ResNet", {"normalize": IMAGENET}),
    "cifar10-resnet32": ("cifar10-resnet32.th", "ResNet", DEPTH_32),
    "cifar10-resnet20-pgd": ("cifar10-resnet20-pgd.pth.tar", "end_padded_resnet20", {}),
    "cifar10-resnet32-pgd": ("cifar10-resnet32-pgd.pt", "ResNet", DEPTH_32),
    "cifar10-resnet32-mixed": ("cifar10-resnet32-mixed.pt", "ResNet", DEPTH_32),
    "cifar10-resnet2b-robust": ("cifar10-resnet2b-robust.pth", "ResNet2b", {"normalize": CIFAR}),
}


def data_folder():
    if not os.environ.get("HARNESS_TEST_DATA"):
        sys.exit("Set HARNESS_TEST_DATA to the folder with data/ and checkpoints/.")
    return Path(os.environ["HARNESS_TEST_DATA"]).resolve()


def data_entry(name, samples=None):
    """The first test images of the set that `name` starts with."""
    root = data_folder() / "data"
    source = {"use": "mnist", "root": str(root / "mnist")}
    if name.startswith("cifar10"):
        source = {"use": "npz", "path": str(root / "cifar10" / "test-1000.npz")}
    return source | {"select": "first", "samples": samples}


def photographs(samples):
    """The first of the photographs in ImageNet's classes."""
    folder = data_folder() / "data" / "imagenet-like"
    files = {"path": str(folder / "dev_dataset.csv"), "root": str(folder / "images")}
    return {"use": "csv", **files, "first_label": 1, "samples": samples, "select": "first"}


def cifar10_training_images():
    """The folder of JPEG files, which is unpacked once."""
    unpacked = cache_folder() / "cifar10-jpeg"
    if not unpacked.exists():
        archive = data_folder() / "data/cifar10/jpeg-folders.tar.xz"
        shutil.unpack_archive(archive, partial := unpacked.with_suffix(".partial"), filter="data")
        partial.rename(unpacked)
    return unpacked / "train"


def model_entry(name):
    file, factory, options = CHECKPOINTS[name]
    weights = str(data_folder() / "checkpoints" / file)
    return {"use": "python", "factory": f"{NETS}:{factory}", "weights": weights, **options}


def load(suite, overrides=()):
    """A suite's trained models as classifiers, and its sample, to give to peers directly.

    `classifier.module` is the bare module, in eval mode, with its parameters left trainable as a
    user of the peer would have them.
    """
    loaded = load_suite(SuiteFile(suite, overrides), Registry())
    experiment = open_experiment(loaded, choose_device())
    loaded.file.stop_on_problems()
    for name, subject in experiment.subjects.items():
        subject.train(Store(cache_folder()), Progress(shown=True).about(name))
    with ExitStack() as restore:
        models = experiment.classifiers(restore)
    for model in models.values():
        model.module.eval().to(experiment.device)
    images = experiment.data.test.take(experiment.sample.indices).to(experiment.device)
    return models, images, torch.tensor(experiment.sample.labels, device=experiment.device)


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


# A process starts with its parent's peak memory, so a small launcher stands in between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def command(*words, cache=None):
    """Seconds and peak megabytes of a Python process."""
    environment = os.environ | ({"HARNESS_CACHE": cache} if cache else {})
    launch = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, words)]
    return tuple(map(float, subprocess.check_output(launch, env=environment).split()))


def show(title, rows):
    machine = hardware(choose_device())
    print(f"\n{title} ({machine['device']}, {machine['threads']} threads)")
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format), flush=True)
