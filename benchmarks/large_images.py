"""ResNet-50 at 224 pixels: `pgd` beside torchattacks, and the memory that a large folder takes.

    python benchmarks/large_images.py [speed] [memory] [memory_resnet50]

It needs the extras `timm` and `torchattacks`, and downloads timm's ResNet-50. The images are crops
of scikit-learn's two photographs, labelled with the model's own decisions so that all are attacked.
"""

import json
import sys
import tempfile
from functools import cache
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision.transforms import RandomResizedCrop

import harness
from common import command, load, show, timed
from core import run_here, torchattacks_pgd

RESNET50 = {"use": "timm", "name": "resnet50.a1_in1k"}
LIGHT = {"use": "python", "factory": f"{Path(__file__).with_name('light_net.py')}:light"}
SIDE = 224
PEER_BATCHES = (2, 4, 8)
# At the usual budget images break at once and leave the batch. At the small one many hold out.
BUDGETS = (4 / 255, 0.1 / 255)


@cache
def photographs():
    return [Image.fromarray(each) for each in load_sample_images().images]


def write_folder(folder, count, label):
    """JPEG crops, each in the folder of the class that `label` gives its number."""
    crop = RandomResizedCrop(SIDE)
    with harness.search.seeded(0):
        for number in range(count):
            path = folder / str(label(number)) / f"{number:05}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            crop(photographs()[number % 2]).save(path, quality=90)


def suite_for(folder, model, eps, steps):
    return {
        "data": {"use": "folder", "path": str(folder), "size": SIDE, "select": "first"},
        "models": {"model": model},
        "threats": {"linf": {"norm": "linf", "eps": eps}},
        "attacks": {"pgd": {"steps": steps}},
    }


def write_correct_folder(folder, count):
    with tempfile.TemporaryDirectory() as unlabelled:
        write_folder(Path(unlabelled), count, lambda _: 0)
        models, images, _ = load(suite_for(unlabelled, RESNET50, 0, 1))
    write_folder(folder, count, models["model"].predict(images).argmax(1).tolist().__getitem__)


def speed(scratch, count=16, steps=10):
    """The peer gets its best batch size. Our time includes making and checking the fast copy."""
    write_correct_folder(scratch, count)
    models, images, labels = load(suite_for(scratch, RESNET50, 0, 1))
    model, rows = models["model"], []
    given, trial = (model.module, images, labels), (model.module, images[:8], labels[:8], 0.1, 2)
    batch = min(PEER_BATCHES, key=lambda size: timed(torchattacks_pgd, *trial, size)[1])
    for eps in BUDGETS:
        with harness.search.seeded(0):
            found, seconds = timed(torchattacks_pgd, *given, eps, steps, batch)
        ours = run_here(suite_for(scratch, RESNET50, eps, steps))
        rows.append(
            {
                "eps × 255": eps * 255,
                "torchattacks robust": int((model.predict(found).argmax(1) == labels).sum()),
                "torchattacks s": seconds,
                "pgd robust": round(ours.robust_accuracy * count),
                "pgd s": ours.seconds,
                "pgd gradients": ours.backward,
                "speed-up": seconds / ours.seconds,
            }
        )
    show(f"ResNet-50, {count} images, {steps} steps; torchattacks in batches of {batch}", rows)


def peak(title, scratch, suite):
    (scratch / "suite.yaml").write_text(json.dumps(suite))
    words = "-m", "harness", "run", str(scratch / "suite.yaml"), "--out", str(scratch / "out")
    seconds, megabytes = command(*words, cache=str(scratch / "cache"))
    row = harness.Results.open(scratch / "out").summary.iloc[0]
    figures = {"images": row.samples, "attacked": round(row.samples * row.clean_accuracy)}
    show(title, [figures | {"s": seconds, "peak MB": megabytes}])


def memory(scratch):
    """ResNet-50 would take hours on a CPU, so a light model shows what the folder costs."""
    write_folder(scratch / "images", 10_000, lambda _: 0)
    peak("A light model", scratch, suite_for(scratch / "images", LIGHT, "4/255", 1))


def memory_resnet50(scratch):
    """What the model costs shows in each chunk of 64 images. This runs two."""
    write_correct_folder(scratch / "images", 128)
    peak("ResNet-50", scratch, suite_for(scratch / "images", RESNET50, "4/255", 1))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, memory, memory_resnet50)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[chosen](Path(folder))
