"""What `scale.py` times: each feature as a change to one suite, and its peer."""

from collections.abc import Callable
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
from made_up import ARRAYS, CLASSES, CNN, SIDE

L2 = {"threats": {"t": {"norm": "l2", "eps": 0.8, "target": "random"}}}
FOOLBOX = L2 | {"plugins": [str(Path(__file__).with_name("foolbox_peers.py"))]}
SOLVER = {"rounds": 2, "steps": 100, "step_size": 0.01, "initial_weight": 1}
ECOC = {"models": {"m": {"use": "ecoc", "bits": 8, "width": 0.25, "train": {"epochs": 1}}}}
SQUARE = {"attacks": {"square": {"steps": 100}}}
EPOCHS, BATCH, EPS, STEP_SIZE, STEPS = 3, 128, 0.015, 0.005, 7


class Feature(NamedTuple):
    changes: dict
    peer_name: str = ""
    # Changes to the same suite, or a function of the folder that does the peer's part alone.
    peer: dict | Callable | None = None
    # Whether the time includes training.
    trains: bool = False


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
    "training": Feature(TRAINING, "ART", art_trainer, trains=True),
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
    "torchvision": Feature({"data": ARRAYS | {"size": SIDE}, "models": {"m": RESNET}}),
    "torchscript": Feature(imported("torchscript", "model.pt") | attacks("pgd")),
    "torch-export": Feature(imported("torch-export", "model.pt2") | attacks("pgd")),
    "onnx": Feature(imported("onnx", "model.onnx") | SQUARE),
    "sklearn": Feature(imported("sklearn", "model.pkl", layout="nhwc") | SQUARE),
    "exports": Feature({"reports": ["latex", "markdown", "junit", "figures", "npz", "png"]}),
}
