"""What a process computes with: enough to refuse a worker, or to cache its results apart."""

import importlib.metadata
import importlib.util
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from harness.planning.units import core_digest
from harness.storage.fingerprint import digest

PACKAGE = "adversarial-harness"
# Workers need the same releases of these, but may have other builds, as for another CUDA.
SAME_RELEASE = "torch", "numpy"
# These too can change what a model or an attack computes. Workers may have any release.
OTHER_LIBRARIES = (
    "adversarial-robustness-toolbox",
    "onnx2pytorch",
    "onnxruntime",
    "pillow",
    "pyautoattack",
    "scikit-learn",
    "scipy",
    "timm",
    "torchattacks",
    "torchvision",
    "transformers",
)


class Identity(NamedTuple):
    device_kind: str
    code: str
    versions: dict[str, str]

    @classmethod
    def of_this_process(cls, device_kind: str) -> "Identity":
        loaded = {"torch": str(torch.__version__), "numpy": np.__version__}
        return cls(device_kind, digest(core_digest(), _plugins_digest()), loaded | _installed())

    def conflicts(self, main: "Identity") -> list[str]:
        """Why this worker cannot compute for the `main` process."""
        found = [
            f"{name} {self.versions[name]} where the run has {main.versions[name]}"
            for name in SAME_RELEASE
            if _release(self.versions[name]) != _release(main.versions[name])
        ]
        return found + [f"other code of {PACKAGE} than the run"] * (self.code != main.code)

    def label(self, main: "Identity") -> str:
        """What its results are cached under: the device, and each library that is not `main`'s."""
        others = ", ".join(
            f"{name} {version}"
            for name, version in sorted(self.versions.items())
            if version != main.versions.get(name, version)
        )
        return f"{self.device_kind} ({others})" if others else self.device_kind


def _release(version: str) -> str:
    return version.partition("+")[0]


@cache
def _installed() -> dict[str, str]:
    plugins = importlib.metadata.entry_points(group="harness")
    versions = {each.dist.name: each.dist.version for each in plugins if each.dist}
    for name in OTHER_LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


@cache
def _plugins_digest() -> str:
    """The source of the built-in plugins, with either kind of line ending."""
    plugins = importlib.metadata.distribution(PACKAGE).entry_points.select(group="harness")
    specs = filter(None, (importlib.util.find_spec(each.module) for each in plugins))
    folders = [Path(each) for spec in specs for each in spec.submodule_search_locations or ()]
    files = [file for folder in folders for file in folder.rglob("[!.]*.py")]
    return digest(sorted(digest(file.read_text(encoding="utf-8")) for file in files))
