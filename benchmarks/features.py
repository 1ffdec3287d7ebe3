"""What `scale.py` times: each feature as a change to one suite, and its peer."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from art.defences.trainer import AdversarialTrainerMadryPGD
from art.estimators.classification import PyTorchClassifier
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

import harness
from harness_models.small import cnn
from made_up import ARRAYS, CHECKPOINTS, CLASSES, CNN, SIDE

L2 = {"threats": {"t": {"norm": "l2", "eps": 0.8, "target": "random"}}}
FOOLBOX = L2 | {"plugins": [str(Path(__file__).with_name("foolbox_peers.py"))]}
SOLVER = {"rounds": 2, "steps": 100, "step_size": 0.01, "initial_weight": 1}
ECOC = {"models": {"m": {"use": "ecoc", "bits": 8, "width": 0.25, "train": {"epochs": 1}}}}
NET = {"use": "python", "factory": "net.py:net", "weights": f"saved/epoch-{CHECKPOINTS - 1}.pt"}
SQUARE = {"attacks": {"square": {"steps": 100}}}
EPOCHS, BATCH, EPS, STEP_SIZE, STEPS = 3, 128, 0.015, 0.005, 7


class Feature(NamedTuple):
    changes: dict
    peer_name: str = ""
    # Changes to the same suite, or a function of the folder that does the peer's part alone.
    peer: dict | Callable | None = None
    # Gets the suite's file ready for a timed run. That run reuses whatever is then in the cache.
    prepare: Callable[[Path], None] = lambda suite: forget_results()
    # A costly feature gets only one image in so many.
    one_in: int = 1


def forget_results():
    for part in harness.cache_folder().glob("*/"):
        if part.name != "models":
            shutil.rmtree(part)


def forget_everything(suite):
    shutil.rmtree(harness.cache_folder(), ignore_errors=True)


def with_checkpoints(count, one_more, suite):
    """The last `count` of the saved files. With `one_more` they have been run, and one is new."""
    forget_results()
    shutil.rmtree(runs := suite.with_name("runs"), ignore_errors=True)
    runs.mkdir()
    saved = [suite.with_name("saved") / f"epoch-{epoch}.pt" for epoch in range(CHECKPOINTS)]
    for file in saved[-1 - count : -1]:
        shutil.copy(file, runs)
    if one_more:
        harness.run(suite, out=suite.with_name("out"), progress=False)
        shutil.copy(saved[-1], runs)


def curve(count, one_more=False):
    models = {"models": {"m": NET | {"weights": "runs/epoch-*.pt"}}}
    prepare = partial(with_checkpoints, count, one_more)
    return Feature(models, prepare=prepare, one_in=1 if count < 10 else 5)


def under(attack="strongest", **threat):
    return {"threats": {"t": threat}} | attacks(attack)


def rejecting(**reject):
    return {"models": {"m": CNN | {"reject": {"false_alarms": 0.05, **reject}}}}


def attacks(name, **options):
    return {"attacks": {name: options}}


def defended(*defenses):
    return {"models": {"m": CNN | {"defenses": list(defenses)}}} | SQUARE


def imported(use, path, **options):
    return {"models": {"m": {"use": use, "path": path, **options}}}


def surveyed(*measures):
    options = {"measures": list(measures), "top_k": 2, "split": "test"}
    return {"attacks": {}, "analyses": {"susceptibility": options}}


def pixels(folder):
    images = np.load(folder / "data.npz")["x_test"]
    return images.reshape(len(images), -1) / np.float32(255)


def art_trainer(folder):
    arrays = np.load(folder / "as-many.npz")
    split = harness.Split(arrays["x_test"], arrays["y_test"])
    module = cnn(harness.Data(split, lambda: split), width=CNN["width"]).network
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    estimator = PyTorchClassifier(
        module, torch.nn.CrossEntropyLoss(), split.shape, CLASSES, optimizer, clip_values=(0, 1)
    )
    trainer = AdversarialTrainerMadryPGD(estimator, EPOCHS, BATCH, EPS, STEP_SIZE, STEPS)
    trainer.attack.set_params(batch_size=BATCH, verbose=False)
    trainer.fit(split.take().numpy(), np.eye(CLASSES)[split.labels])


ADVERSARIAL = {"eps": EPS, "steps": STEPS, "step_size": STEP_SIZE}
TRAINING = {
    "data": ARRAYS | {"train": {"use": "npz", "path": "as-many.npz"}, "samples": 50},
    "models": {
        "m": CNN | {"train": {"epochs": EPOCHS, "batch_size": BATCH, "adversarial": ADVERSARIAL}}
    },
}
ART_JPEG = {"use": "art.jpeg-compression", "quality": 75}
RESNET = {"use": "torchvision", "name": "resnet18", "weights": "resnet18.pt", "classes": CLASSES}
TWINS = {"m": CNN} | {name: {"from": "m", "defenses": [name]} for name in ("jpeg", "median")}
API = {"norm": "linf", "eps": EPS, "queries": 500}
MEMBERS = {
    "linf": {"norm": "linf", "eps": EPS},
    "sticker": {"use": "patch", "eps": 2},
    "pose": {"use": "spatial", "eps": 5, "shift": 0.5},
}
UNION = {"any": {"use": "union", "of": {name: each["eps"] for name, each in MEMBERS.items()}}}
SQUEEZING = {"use": "feature-squeezing"}
SMOOTHED = {
    "models": {"m": NET | {"defenses": [{"use": "smoothing", "sigma": 0.12}]}},
    "threats": {"t": {"norm": "l2", "eps": [0.06, 0.12]}},
    "attacks": {},
    "certificates": ["smoothing"],
}
MANY_ROWS = {
    "models": TWINS,
    "threats": {"t": {"norm": "linf", "eps": {"from": 0.004, "to": 0.02, "step": 0.004}}},
    "attacks": {"fgsm": {}, "pgd": {"steps": 2}},
}
PAPER_TABLE = {name: {"columns": "attacks"} for name in ("latex", "markdown")}
METRICS = {
    "metrics": {"first": {"table": "classes", "column": "clean_accuracy", "where": {"class": 0}}},
    "expect": [{"metric": "first", "model": "m", "at_least": 0}],
}

FEATURES = {
    "fgsm": Feature({}, "torchattacks", attacks("torchattacks.fgsm")),
    "pgd": Feature(attacks("pgd"), "torchattacks", attacks("torchattacks.pgd", steps=40)),
    "square": Feature(SQUARE, "torchattacks", attacks("torchattacks.square", n_queries=100)),
    "strongest": Feature(attacks("strongest"), "AutoAttack", attacks("autoattack")),
    "cw": Feature(
        L2 | attacks("cw", **SOLVER), "foolbox", FOOLBOX | attacks("foolbox.cw", **SOLVER)
    ),
    "min-l2": Feature(
        L2 | attacks("min-l2"), "foolbox's DDN", FOOLBOX | attacks("foolbox.ddn", steps=100)
    ),
    "ecoc-bit": Feature(ECOC | L2 | attacks("ecoc-bit", **SOLVER) | {"analyses": ["ecoc"]}),
    "lots": Feature(ECOC | L2 | attacks("lots", steps=50)),
    "art.pgd": Feature(attacks("art.pgd", max_iter=10)),
    "torchattacks.pgd": Feature(attacks("torchattacks.pgd", steps=10)),
    "jpeg": Feature(defended("jpeg"), "ART", defended(ART_JPEG)),
    "median": Feature(defended("median"), "ART", defended("art.spatial-smoothing")),
    "bit-depth": Feature(
        defended("bit-depth"), "ART", defended({"use": "art.feature-squeezing", "bit_depth": 4})
    ),
    "random defenses": Feature(defended("gaussian-blur", "noise", "resize-pad") | attacks("fgsm")),
    "transfer": Feature({"models": TWINS, "analyses": ["transfer"]}),
    "training": Feature(TRAINING, "ART", art_trainer, forget_everything),
    "hopping": Feature(
        surveyed("hopping", "euclidean", "euclidean-cosine"),
        "scikit-learn's search",
        lambda folder: NearestNeighbors(n_neighbors=9, n_jobs=-1).fit(pixels(folder)).kneighbors(),
    ),
    "tsne": Feature(
        surveyed("tsne"),
        "scikit-learn",
        lambda folder: TSNE(n_jobs=-1).fit(pixels(folder)),
    ),
    "boundary": Feature(surveyed("boundary")),
    "folder": Feature({"data": {"use": "folder", "path": "images"}}),
    "csv": Feature({"data": {"use": "csv", "path": "labels.csv"}}),
    "mnist's format": Feature({"data": {"use": "mnist", "root": ".", "train": None}}),
    "torchvision": Feature({"models": {"m": RESNET | {"size": SIDE}}}),
    "torchscript": Feature(imported("torchscript", "model.pt") | attacks("pgd")),
    "torch-export": Feature(imported("torch-export", "model.pt2") | attacks("pgd")),
    "onnx": Feature(imported("onnx", "model.onnx") | SQUARE),
    "sklearn": Feature(imported("sklearn", "model.pkl", layout="nhwc") | SQUARE),
    "exports": Feature({"reports": ["latex", "markdown", "junit", "figures", "npz", "png"]}),
    "l1": Feature(under(norm="l1", eps=2), one_in=5),
    "l0": Feature(under(norm="l0", eps=2), one_in=5),
    "decision": Feature(attacks("decision", queries=1000), one_in=5),
    "scores only": Feature(under(**API, access="scores"), one_in=5),
    "labels only": Feature(under(**API, access="labels"), one_in=5),
    "patch": Feature(under(**MEMBERS["sticker"]), one_in=5),
    "spatial": Feature(under(**MEMBERS["pose"]), one_in=5),
    "union": Feature({"threats": MEMBERS | UNION} | attacks("strongest"), one_in=5),
    "rejection": Feature(rejecting() | attacks("strongest"), one_in=5),
    "detector": Feature(rejecting(detector=SQUEEZING) | attacks("strongest"), one_in=5),
    "orthogonal-pgd": Feature(rejecting(detector=SQUEEZING) | attacks("orthogonal-pgd"), one_in=5),
    "corruptions": Feature({"attacks": {}, "analyses": ["corruptions"]}, one_in=5),
    "bounds": Feature({"models": {"m": NET}, "attacks": {}, "certificates": ["bounds"]}),
    "smoothing": Feature(SMOOTHED, one_in=10),
    "planted": Feature(attacks("pgd") | {"analyses": ["planted"]}),
    "set-up check": Feature({"models": {"m": NET}, "attacks": {}}),
    "resized inside": Feature(
        {"data": ARRAYS | {"size": 2 * SIDE}, "models": {"m": NET | {"size": SIDE}}}
    ),
    "image browser": Feature(MANY_ROWS | {"reports": {"html": {"picture_megabytes": 40}}}),
    "paper's table": Feature(MANY_ROWS | {"reports": PAPER_TABLE}),
    "metrics": Feature(METRICS),
    "seeds": Feature({"models": {"m": CNN | {"seeds": 3}}}, prepare=forget_everything),
    "5 checkpoints": curve(5),
    "5 checkpoints and one more": curve(5, one_more=True),
    "100 checkpoints": curve(100),
    "100 checkpoints and one more": curve(100, one_more=True),
}
