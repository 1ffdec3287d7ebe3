"""Native PGD beside its peers, the cost of wrapping, start-up, the cache, and memory.

python benchmarks/core.py [pgd] [wrappers] [startup] [cache] [limits] [compilation]
"""

import copy
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier

import harness
from common import command, data_entry, data_folder, load, model_entry, show, timed
from harness.search.speedups import fold_batch_norm

STEPS = 40
ROUNDS = 2
PEER_BATCHES = (32, 128, 512)
PGD_CASES = (
    ("mnist-trades", 0.3, 256),
    ("mnist-certified", 0.1, 1000),
    ("cifar10-resnet2b-robust", 2 / 255, 1000),
    ("cifar10-resnet20", 1 / 255, 128),
)


def suite_for(name, eps, samples, attack):
    return {
        "data": data_entry(name, samples),
        "models": {name: model_entry(name)},
        "threats": {"linf": {"norm": "linf", "eps": eps}},
        "attacks": {"attack": attack},
    }


def art_pgd(module, images, labels, eps, steps, batch, starts=1):
    estimator = PyTorchClassifier(
        module, torch.nn.CrossEntropyLoss(), tuple(images.shape[1:]), 10, clip_values=(0.0, 1.0)
    )
    method = ProjectedGradientDescent(
        estimator, np.inf, eps, eps / 4, None, steps, False, starts, batch, verbose=False
    )
    return torch.from_numpy(method.generate(images.cpu().numpy(), labels.cpu().numpy()))


def torchattacks_pgd(module, images, labels, eps, steps, batch):
    method = torchattacks.PGD(module, eps, eps / 4, steps)
    return torch.cat(list(map(method, images.split(batch), labels.split(batch))))


def foolbox_pgd(module, images, labels, eps, steps, batch):
    model = foolbox.PyTorchModel(module, (0, 1))
    method = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=steps)
    batches = zip(images.split(batch), labels.split(batch), strict=True)
    return torch.cat([method(model, *each, epsilons=eps)[1] for each in batches])


def run_here(suite):
    with tempfile.TemporaryDirectory() as out:
        return harness.run(suite, out=out, fresh=True, progress=False).summary.iloc[0]


def correct_ones(suite):
    """Peers attack the same images as the harness does: those that start out correct."""
    models, images, labels = load(suite)
    (model,) = models.values()
    correct = model.predict(images).argmax(1) == labels
    return model, images[correct], labels[correct]


def best_batch(peer, *given):
    return min(PEER_BATCHES, key=lambda batch: min(timed(peer, *given, 1, batch)[1] for _ in "12"))


def pgd():
    """Each peer gets its best batch size. Times are the best of rounds that take turns."""
    rows, peers = [], (art_pgd, torchattacks_pgd, foolbox_pgd)
    for name, eps, samples in PGD_CASES:
        suite = suite_for(name, eps, samples, {"use": "pgd", "steps": STEPS})
        model, images, labels = correct_ones(suite)
        given = model.module, images, labels, eps
        batches = {peer: best_batch(peer, *given) for peer in peers}
        robust, times = {}, defaultdict(list)
        for _ in range(ROUNDS):
            for peer, batch in batches.items():
                title = peer.__name__.removesuffix("_pgd")
                with harness.search.seeded(0):
                    found, seconds = timed(peer, *given, STEPS, batch)
                robust[title] = int((model.predict(found).argmax(1) == labels).sum())
                times[title].append(seconds)
            ours = run_here(suite)
            robust["pgd"] = round(ours.robust_accuracy * samples)
            times["pgd"].append(ours.seconds)
        row = {"model": name, "eps": harness.reporting.eps_text(eps), "images": samples}
        for title, count in robust.items():
            row |= {f"{title} robust": count, f"{title} s": min(times[title])}
        ours_best = min(times.pop("pgd"))
        rows.append(row | {"speed-up": min(map(min, times.values())) / ours_best})
    show(f"PGD with {STEPS} steps", rows)


def wrappers():
    """The harness's side is the whole of `harness.run`: loading, judging, storing and report."""
    rows, name, eps, samples, steps = [], "mnist-trades", 0.3, 512, 260
    for peer, attack, more in (
        (art_pgd, {"use": "art.pgd", "max_iter": steps}, {"starts": 0}),
        (torchattacks_pgd, {"use": "torchattacks.pgd", "steps": steps}, {}),
    ):
        suite = suite_for(name, eps, samples, attack)
        model, images, labels = correct_ones(suite)
        peer(model.module, images, labels, eps, 1, 128)
        _, direct = timed(peer, model.module, images, labels, eps, steps, 128, **more)
        _, wrapped = timed(run_here, suite)
        seconds = {"direct s": direct, "harness.run s": wrapped}
        rows.append({"attack": attack["use"], **seconds, "extra %": 100 * (wrapped / direct - 1)})
    show("A wrapped attack beside the direct call", rows)


def startup():
    cases = {
        "import torch, art": ("-c", "import torch, art"),
        "harness --help": ("-m", "harness", "--help"),
        "harness list": ("-m", "harness", "list"),
    }
    times = {
        title: statistics.median(command(*words)[0] for _ in range(3))
        for title, words in cases.items()
    }
    imports = times["import torch, art"]
    show("Start-up", [{"command": t, "s": s, "share": s / imports} for t, s in times.items()])


def cache():
    rows = []
    mnist = "--set", f"data.root={data_folder() / 'data' / 'mnist'}"
    for suite, settings in (("quickstart", ()), ("libraries", mnist)):
        with tempfile.TemporaryDirectory() as scratch:
            words = "-m", "harness", "run", suite, *settings, "--out", f"{scratch}/out"
            first, again = (command(*words, cache=scratch)[0] for _ in range(2))
        rows.append({"suite": suite, "first s": first, "cached s": again, "ratio": first / again})
    show("A run from an empty cache, and the same command again", rows)


def limits():
    suite = suite_for("mnist-trades", [0.1, 0.3], None, {"use": "pgd", "steps": 5})
    suite["attacks"] |= {"art.fgsm": None, "torchattacks.fgsm": None}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "all.yaml").write_text(json.dumps(suite))
        words = "-m", "harness", "run", f"{scratch}/all.yaml", "--out", f"{scratch}/out"
        seconds, megabytes = command(*words, cache=scratch)
    show("All 10,000 MNIST test images", [{"s": seconds, "peak MB": megabytes}])


def compiled_beside_steering(name):
    model, images, _ = correct_ones(suite_for(name, 0.1, 256, "pgd"))
    model.module.requires_grad_(False)
    steering, module = harness.search.Steering(model, images), copy.deepcopy(model.module)
    fold_batch_norm(module, lambda: module(images[:2]))
    module.requires_grad_(False).to(memory_format=torch.channels_last)
    compiled = torch.compile(module, dynamic=True)  # Batches shrink as images leave.
    bfloat16 = steering.choices["precision"] == "bfloat16"

    def plain():
        steering.gradient(images, lambda outputs: outputs[:, 0])

    def with_compiler():
        for batch in images.split(steering.batch_size):
            with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
                outputs = compiled(batch := batch.detach().requires_grad_())
            torch.autograd.grad(outputs[:, 0].sum(), batch)

    row = {"model": name, "first call s": timed(with_compiler)[1]}
    for title, call in (("fast path ms", plain), ("compiled ms", with_compiler)):
        row[title] = 1000 * min(timed(call)[1] for _ in range(10))
    return row


def compilation():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        rows = [compiled_beside_steering(name) for name, _, _ in PGD_CASES]
    show("A gradient of about 256 images, with and without torch.compile", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pgd, wrappers, startup, cache, limits, compilation)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
