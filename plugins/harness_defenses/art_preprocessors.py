"""ART's preprocessors for images, under their own names and with their own options."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from harness import Number, defense, import_library
from harness_defenses.squeezing import Bits, Quality
from harness_defenses.steps import Preprocessed, through_numpy

BOX = (0.0, 1.0)


@defense(gradient=False)
def jpeg_compression(model: nn.Module, *, quality: Quality = 50) -> nn.Module:
    """ART's JpegCompression."""
    return _behind(model, "JpegCompression", clip_values=BOX, quality=quality)


@defense(gradient=False)
def feature_squeezing(model: nn.Module, *, bit_depth: Bits = 8) -> nn.Module:
    """ART's FeatureSqueezing."""
    return _behind(model, "FeatureSqueezing", clip_values=BOX, bit_depth=bit_depth)


@defense(gradient=False)
def spatial_smoothing(model: nn.Module, *, window_size: PositiveInt = 3) -> nn.Module:
    """ART's SpatialSmoothing."""
    return _behind(model, "SpatialSmoothing", clip_values=BOX, window_size=window_size)


@defense(gradient=False, random=True)
def gaussian_augmentation(
    model: nn.Module, *, sigma: Annotated[Number, Field(gt=0)] = 1.0
) -> nn.Module:
    """ART's GaussianAugmentation, as noise on each image."""
    return _behind(model, "GaussianAugmentation", clip_values=BOX, sigma=sigma, augmentation=False)


@defense(gradient=False, random=True)
def total_var_min(
    model: nn.Module,
    *,
    prob: Annotated[float, Field(gt=0, le=1)] = 0.3,
    norm: PositiveInt = 2,
    lamb: PositiveFloat = 0.5,
    max_iter: PositiveInt = 10,
) -> nn.Module:
    """ART's TotalVarMin, which solves an optimisation for every image and is slow."""
    options = {"prob": prob, "norm": norm, "lamb": lamb, "max_iter": max_iter}
    return _behind(model, "TotalVarMin", clip_values=BOX, **options)


@defense(gradient=False, random=True)
def cutout(model: nn.Module, *, length: PositiveInt) -> nn.Module:
    """ART's Cutout."""
    return _behind(model, "Cutout", length=length)


def _behind(model: nn.Module, name: str, **options: Any) -> nn.Module:
    preprocessor = import_library("art").defences.preprocessor
    step = partial(_channels_last, preprocessor=getattr(preprocessor, name)(**options))
    return Preprocessed(partial(through_numpy, step=step), model)


def _channels_last(images: NDArray[Any], *, preprocessor: Any) -> NDArray[Any]:
    """ART assumes this layout, and silently filters along the wrong axes in any other."""
    changed, _ = preprocessor(images.clip(*BOX).transpose(0, 2, 3, 1))
    return np.ascontiguousarray(changed.transpose(0, 3, 1, 2))
