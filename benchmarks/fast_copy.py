"""What a bfloat16 copy does to a search, and whether the fast path accepts it.

    python benchmarks/fast_copy.py [MODEL ...] [--samples N]

The large models need the extras `timm` and `huggingface`, and are downloaded. Images are labelled
with each model's own decisions, so that all are attacked. It times nothing, so a processor without
bfloat16 instructions serves too: there the products are rounded as those instructions round them.
"""

import argparse
from contextlib import nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from common import data_entry, load, model_entry, photographs, show
from harness import Task
from harness.search import Criterion, Search, agreement, has_fast_bfloat16

STEPS = 10
LARGE = {
    "resnet-50": {"use": "timm", "name": "resnet50.a1_in1k"},
    "vit-b": {"use": "huggingface", "name": "google/vit-base-patch16-224"},
}
BUDGETS = {
    "resnet-50": (0.1 / 255, 0.5 / 255),
    "vit-b": (0.1 / 255, 0.5 / 255),
    "mnist-trades": (0.3,),
    "mnist-certified": (0.1,),
    "cifar10-resnet20": (0.1 / 255, 1 / 255),
    "cifar10-resnet2b-robust": (2 / 255,),
}


class ProductsInFloat32(TorchDispatchMode):
    """Takes bfloat16 in, sums in float32 and rounds the result, faster than the fallback."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        def cast(value, old, new):
            return value.to(new) if getattr(value, "dtype", None) == old else value

        is_product = any(each in operator.name() for each in ("convolution", "mm"))
        if not (is_product and args[0].dtype == torch.bfloat16):
            return operator(*args, **kwargs or {})
        found = operator(*(cast(a, torch.bfloat16, torch.float32) for a in args), **kwargs or {})
        if isinstance(found, tuple):
            return tuple(cast(each, torch.float32, torch.bfloat16) for each in found)
        return found.bfloat16()


def prepared(name, samples):
    entry = LARGE.get(name)
    data = photographs(samples) if entry else data_entry(name, 8 * samples)
    suite = {
        "data": data,
        "models": {name: (entry or model_entry(name)) | {"check_setup": False}},
        "threats": {"unused": {"norm": "linf", "eps": 0.1}},
    }
    models, images, _ = load(suite)
    return models[name], images, models[name].predict(images).argmax(1)


def searched(task, steering):
    """The mean margin that equal steps gain on the real model, and the images that they leave."""
    search = Search(task, steering=steering)
    for _ in search.steps(STEPS):
        search.step(search.gradient(observed=False), task.eps / 4)
    before, after = (
        task.criterion.margin(task.model.predict(each)) for each in (task.images, search.points)
    )
    return float((after - before).mean()), int((after < 0).sum())


def compared(model, images, labels, eps):
    task = Task(model, images, labels, eps=eps)
    exact, chosen = task.steering(bfloat16=False), task.steering().choices["precision"]
    with mock.patch.object(agreement.Reference, "is_searched_as_well_by", return_value=True):
        rounded = task.steering()
    true, bent = (
        Search(task, steering=each).gradient(Criterion.margin, observed=False).flatten(1)
        for each in (exact, rounded)
    )
    (gain, left), (rounded_gain, rounded_left) = searched(task, exact), searched(task, rounded)
    return {
        "eps × 255": eps * 255,
        "gradient error": float(((bent - true).norm(dim=1) / true.norm(dim=1)).median()),
        "share of the gain": rounded_gain / gain,
        "left, float32": left,
        "left, bfloat16": rounded_left,
        "of": len(images),
        "chosen": chosen,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(BUDGETS))
    parser.add_argument("--samples", type=int, default=8, help="eight times this for small models")
    arguments = parser.parse_args()
    for name in arguments.models or BUDGETS:
        case = prepared(name, arguments.samples)
        with (
            nullcontext() if has_fast_bfloat16(case[0].device) else ProductsInFloat32(),
            mock.patch("harness.search.steering.has_fast_bfloat16", return_value=True),
        ):
            show(name, [compared(*case, eps) for eps in BUDGETS[name]])
