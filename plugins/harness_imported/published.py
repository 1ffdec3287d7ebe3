"""What published models share: their own normalisation, and labels that folders can match."""

import re
from collections.abc import Sequence

from torch import nn

from harness import Data, InputError, require
from harness_models.api import Normalization, Normalize, normalizer

TIMM = "timm", "timm>=1.0"
IMAGENET_CLASSES = 1000
SYNSET = re.compile(r"n\d{8}")


def preprocessing(
    data: Data, mean: Sequence[float], std: Sequence[float], instead: Normalization | None = None
) -> nn.Module:
    """The model's own normalisation, which also spreads a grey image over its channels."""
    if data.shape[0] not in (1, len(mean)):
        raise InputError(
            f"the model takes {len(mean)} channel(s) and the images have {data.shape[0]}"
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
