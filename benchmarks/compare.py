"""Adversarial training and the defenses beside ART's, the report at scale, and coverage.

python benchmarks/compare.py [training] [defenses] [report] [coverage]
"""

import copy
import subprocess
import sys
import tempfile
import timeit
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from art.defences import preprocessor
from art.defences.trainer import AdversarialTrainerMadryPGD
from art.estimators.classification import PyTorchClassifier
from scipy import stats
from torch import nn

import harness
from common import data_entry, data_folder, load, model_entry, show, timed
from harness_attacks.pgd import pgd
from harness_data.mnist import mnist
from harness_defenses.randomized import noise
from harness_defenses.smoothing import median
from harness_defenses.squeezing import bit_depth, jpeg
from harness_models.api import Training, fit
from harness_models.small import cnn

EPS, STEPS, BATCH, EPOCHS, TRAINING_IMAGES, SEEDS = 0.2, 7, 128, 2, 12_800, 3
STEP_SIZE = 2.5 * EPS / STEPS
# No warm-up of the budget, which ART's trainer lacks.
ADVERSARIAL = {"method": "pgd", "eps": EPS, "steps": STEPS, "step_size": STEP_SIZE, "warmup": 0}
RECIPE = Training(epochs=EPOCHS, batch_size=BATCH, adversarial=ADVERSARIAL)
BOX = (0.0, 1.0)


def our_trainer(module, split):
    fit(module, split, RECIPE, harness.Fitting())


def art_trainer(module, split):
    """The same optimiser and schedule, and whole batches for its attack, where it would take 32."""
    steps = EPOCHS * len(split) // BATCH
    optimizer = torch.optim.AdamW(module.parameters(), RECIPE.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: np.interp((step + 0.5) / steps, [0, 0.2, 1], [0, 1, 0])
    )
    estimator = PyTorchClassifier(
        module, nn.CrossEntropyLoss(), split.shape, 10, optimizer, clip_values=BOX
    )
    trainer = AdversarialTrainerMadryPGD(estimator, EPOCHS, BATCH, EPS, STEP_SIZE, STEPS)
    trainer.attack.set_params(batch_size=BATCH)
    trainer.fit(split.take().numpy(), np.eye(10)[split.labels], scheduler=schedule)


def training():
    """Both start from the same weights, and are judged by PGD-40 on 1,000 test images."""
    source = mnist(root=data_folder() / "data" / "mnist")
    data, whole = harness.Data(source.test(), source.train), source.train()
    few, split = (
        harness.Split(whole.take(slice(count)).numpy(), whole.labels[:count])
        for count in (BATCH, TRAINING_IMAGES)
    )
    for trainer in (our_trainer, art_trainer):  # Neither pays for the first imports and kernels.
        trainer(cnn(data).network, few)
    images, labels = data.test.take(slice(1000)), torch.tensor(data.test.labels[:1000])
    rows = []
    for seed in range(SEEDS):
        with harness.search.seeded(seed):
            start, row = cnn(data).network, {"seed": seed}
            for name, trainer in (("ours", our_trainer), ("ART", art_trainer)):
                module = copy.deepcopy(start)
                row[f"{name} s/epoch"] = timed(trainer, module, split)[1] / EPOCHS
                model = harness.search.Classifier.of(module.cpu().requires_grad_(False), images)
                attacked = pgd(harness.Task(model, images, labels, eps=EPS), steps=40)
                for title, each in (("clean", images), ("robust", attacked)):
                    row[f"{name} {title}"] = float(
                        (model.predict(each).argmax(1) == labels).double().mean()
                    )
        rows.append(row | {"speed-up": row["ART s/epoch"] / row["ours s/epoch"]})
    show(f"PGD-{STEPS} training at {EPS} on {TRAINING_IMAGES:,} MNIST images", rows)


def defenses():
    """256 images, each library's in its own layout. Times are the best of rounds in turn."""
    cases = {
        "jpeg": (partial(jpeg, quality=75), preprocessor.JpegCompression(BOX, 75)),
        "bit-depth": (partial(bit_depth, bits=4), preprocessor.FeatureSqueezing(BOX, 4)),
        "median 3": (partial(median, size=3), preprocessor.SpatialSmoothing(3)),
        "median 5": (partial(median, size=5), preprocessor.SpatialSmoothing(5)),
        "noise": (partial(noise, sigma=0.1), preprocessor.GaussianAugmentation(0.1, False, 1, BOX)),
    }
    rows = []
    for name in ("mnist-certified", "cifar10-resnet20"):
        suite = {"data": data_entry(name, 256), "models": {name: model_entry(name)}}
        images = load(suite | {"threats": {"linf": {"norm": "linf", "eps": 0}}})[1].cpu()
        array = images.permute(0, 2, 3, 1).contiguous().numpy()
        for title, (defense, peer) in cases.items():
            calls = {"ours": partial(defense(nn.Identity()), images), "ART": partial(peer, array)}
            times = defaultdict(list)
            for _ in range(5):
                for who, call in calls.items():
                    times[who].append(1000 * min(timeit.repeat(call, number=1, repeat=3)))
            ours, theirs = calls["ours"]().permute(0, 2, 3, 1).numpy(), calls["ART"]()[0]
            output = f"largest difference {np.abs(ours - theirs.astype(np.float32)).max():g}"
            if title == "noise":
                test = stats.ks_2samp((ours - array).ravel(), (theirs - array).ravel())
                output = f"distributions within {test.statistic:.4f} (Kolmogorov-Smirnov)"
            best = {f"{who} ms": min(each) for who, each in times.items()}
            row = {"data": name.partition("-")[0], "defense": title, **best}
            rows.append(row | {"speed-up": best["ART ms"] / best["ours ms"], "output": output})
    show("Defenses beside ART's", rows)


def fresh_process(code):
    """Seconds with start-up, and peak megabytes."""
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    words = [sys.executable, "-c", f"{code}\n{peak}"]
    done, seconds = timed(subprocess.run, words, check=True, capture_output=True, text=True)
    return {"s": seconds, "peak MB": int(done.stdout.split()[-1]) / 1024}


def report():
    """10 models × (9 attacks and the worst case) × 4 budgets × 2,500 images."""
    blurs = [[{"use": "gaussian-blur", "sigma": 0.3 + 0.1 * step}] for step in range(9)]
    suite = {
        "data": data_entry("mnist", 2500),
        "models": {
            "mlp": {"use": "mlp", "hidden": 32, "train": {"epochs": 1}},
            **{f"blur-{n}": {"from": "mlp", "defenses": each} for n, each in enumerate(blurs)},
        },
        "threats": {"linf": {"norm": "linf", "eps": [0.01, 0.02, 0.05, 0.1]}},
        "attacks": {f"fgsm-{number}": {"use": "fgsm"} for number in range(9)},
    }
    with tempfile.TemporaryDirectory() as out:
        count = len(harness.run(suite, out=out, progress=False).samples)
        words = ["report", out]
        cases = {
            "read samples.csv": f"import pandas; pandas.read_csv({out + '/samples.csv'!r})",
            "read the stored tables": f"import harness; harness.Results.open({out!r})",
            "harness report": f"from harness.cli import app; app({words}, standalone_mode=False)",
        }
        rows = [
            {"command": title, **min((fresh_process(code) for _ in range(3)), key=lambda r: r["s"])}
            for title, code in cases.items()
        ]
        for title, call in (("read", harness.Results.open), ("report", harness.report)):
            seconds = min(timeit.repeat(partial(call, out), number=1, repeat=3))
            rows.append({"command": f"{title}, in a running Python", "s": seconds})
        size = Path(out, "report.html").stat().st_size
    show(f"{count:,} sample rows; the page has {size / 1e6:.2f} MB", rows)


def coverage():
    """How often the 95% interval of a difference holds the truth, in 10,000 seeded trials."""
    rows, generator = [], np.random.default_rng(1)
    for count in (50, 500, 5000):
        for shares in ((0.02, 0), (0.1, 0.05), (0.2, 0.2), (0.6, 0.01)):
            draws = generator.multinomial(count, [*shares, 1 - sum(shares)], 10_000)
            outcomes, weights = np.unique(draws, axis=0, return_counts=True)
            tests = [
                harness.reporting.paired_test(
                    np.repeat([1, 0, 0], each), np.repeat([0, 1, 0], each)
                )
                for each in outcomes
            ]
            held = [test.ci_low <= shares[0] - shares[1] <= test.ci_high for test in tests]
            row = {"images": count, "only a": shares[0], "only b": shares[1]}
            rows.append(row | {"coverage": np.average(held, weights=weights)})
    show("Coverage", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (training, defenses, report, coverage)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
