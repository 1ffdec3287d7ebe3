"""What published models share: their own normalisation, and labels that folders can match."""

import re
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from harness import Data, InputError, require
from harness_models.api import Normalization, Normalize, normalizer

TIMM = "timm", "timm>=1.0.11"
IMAGENET_CLASSES = 1000
SYNSET = re.compile(r"n\d{8}")


def require_own_weights(weights: Path | None, classes: int | None, weights_key: str | None) -> None:
    """Refuses, before any download, the options that published weights leave no room for."""
    if classes and not weights:
        raise InputError("published weights fix the classes; give `weights` too", option="classes")
    if weights_key is not None and not weights:
        message = "published weights are one set; give `weights` too"
        raise InputError(message, option="weights_key")


def preprocessing(
    data: Data, mean: Sequence[float], std: Sequence[float], instead: Normalization | None = None
) -> nn.Module:
    """The model's own normalisation, which also spreads a grey image over its channels."""
    if data.shape[0] not in (1, len(mean)):
        hint = ". For a folder or table of images, add `channels: 1` to `data`" * (len(mean) == 1)
        raise InputError(
            f"the model takes {len(mean)} channel(s) and the images have {data.shape[0]}{hint}"
        )
    if instead:
        normalizer(instead, data)
        mean, std = ([*values] * (len(mean) // len(values)) for _, values in instead)
    return Normalize(mean, std)


def with_synsets(names: Sequence[str], data: Data) -> tuple[str, ...]:
    """Adds ImageNet's identifiers as aliases, if some of its classes are in folders so named."""
    folders = data.class_names or ()
    is_imagenet = len(names) == IMAGENET_CLASSES and names[0].startswith("tench")
    if not (is_imagenet and 0 < len(folders) < len(names) and all(map(SYNSET.fullmatch, folders))):
        return tuple(names)
    require(*TIMM)
    from timm.data.imagenet_info import ImageNetInfo

    return tuple(map(", ".join, zip(names, ImageNetInfo().label_names(), strict=True)))
