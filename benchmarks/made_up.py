"""Images that nothing in the product is tuned to: 3×18×18, in six classes, in every format."""

import json
import runpy
import warnings
from pathlib import Path

import joblib
import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torchvision.models import resnet18

from common import load
from harness.search import seeded

CLASSES, SIDE, TRAINING_IMAGES = 6, 18, 2000
CNN = {"use": "cnn", "width": 8, "train": {"epochs": 2}}
CHECKPOINTS = 101
NET = f"""from torch import nn

def net():
    features = nn.Conv2d(3, 8, 3, stride=3), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(8 * {SIDE // 3}**2, {CLASSES}))
"""
ARRAYS = {"use": "npz", "path": "data.npz"}


def write_data(folder, count):
    """`count` test images, as NPZ, IDX, a folder and a CSV file. Training images are fixed."""
    patterns = np.random.default_rng(7).normal(0, 0.04, (CLASSES, 6, 6, 3))

    def draw(seed, count):
        generator = np.random.default_rng(seed)
        labels = generator.permutation(count) % CLASSES
        noise = generator.normal(0, 0.15, (count, SIDE, SIDE, 3))
        pixels = 0.5 + patterns.repeat(3, 1).repeat(3, 2)[labels] + noise
        return (pixels.clip(0, 1) * 255).round().astype(np.uint8), labels

    (images, labels), train = draw(8, count), draw(9, TRAINING_IMAGES)
    np.savez(folder / "data.npz", x_test=images, y_test=labels, x_train=train[0], y_train=train[1])
    more = draw(10, count)
    np.savez(folder / "as-many.npz", x_test=more[0], y_test=more[1])
    for prefix, (colour, classes) in {"t10k": (images, labels), "train": train}.items():
        for name, array in ("images-idx3", colour[..., 0]), ("labels-idx1", classes):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (folder / f"{prefix}-{name}-ubyte").write_bytes(header + array.astype("u1").tobytes())
    lines = ["path,label"]
    for place, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = Path("images", str(label), f"{place}.png")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / path)
        lines.append(f"{path},{label}")
    (folder / "labels.csv").write_text("\n".join(lines))


def write_models(folder):
    """The CNN as TorchScript, an exported program and ONNX; a ResNet; a scikit-learn model."""
    models, images, _ = load(write_suite(folder, {}))
    module, example = models["m"].module.cpu(), (images[:2].cpu(),)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(module).save(folder / "model.pt")
        any_batch = ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(module, example, dynamic_shapes=any_batch)
        torch.export.save(program, folder / "model.pt2")
        axes = {"input_names": ["images"], "dynamic_axes": {"images": [0]}}
        torch.onnx.export(module, example, folder / "model.onnx", dynamo=False, **axes)
    with seeded(0):
        torch.save(resnet18(num_classes=CLASSES).state_dict(), folder / "resnet18.pt")
    with np.load(folder / "data.npz") as arrays:
        rows = arrays["x_train"].reshape(TRAINING_IMAGES, -1) / 255
        joblib.dump(LogisticRegression(tol=1e-2).fit(rows, arrays["y_train"]), folder / "model.pkl")


def write_checkpoints(folder):
    """A small ReLU network in `net.py`, saved every third step of its training."""
    (folder / "net.py").write_text(NET)
    (folder / "saved").mkdir()
    with np.load(folder / "data.npz") as arrays:
        images = torch.tensor(arrays["x_train"]).permute(0, 3, 1, 2) / 255
        labels = torch.tensor(arrays["y_train"])
    with seeded(0):
        net = runpy.run_path(str(folder / "net.py"))["net"]()
        optimizer = torch.optim.Adam(net.parameters(), 0.005)
        for epoch in range(CHECKPOINTS):
            for rows in torch.randint(TRAINING_IMAGES, (3, 64)):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(net(images[rows]), labels[rows]).backward()
                optimizer.step()
            torch.save(net.state_dict(), folder / "saved" / f"epoch-{epoch}.pt")


def write_suite(folder, changes):
    """fgsm on the CNN, but for `changes`."""
    threats = {"t": {"norm": "linf", "eps": 0.015}}
    suite = {
        "data": ARRAYS,
        "models": {"m": CNN},
        "threats": threats,
        "attacks": ["fgsm"],
    } | changes
    suite["data"] = {"train": ARRAYS} | suite["data"]
    (folder / "suite.yaml").write_text(json.dumps(suite))
    return folder / "suite.yaml"
