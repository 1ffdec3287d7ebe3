"""A user's own module."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from harness import Data, ExistingPath, Factory, InputError, Model, describe
from harness_models.normalization import Normalization, normalizer
from harness_models.training import Training, trainable
from harness_models.weights import load_weights


def python(
    data: Data,
    *,
    factory: Factory,
    args: dict[str, Any] | None = None,
    weights: ExistingPath | None = None,
    normalize: Normalization | None = None,
    train: Training | None = None,
) -> Model:
    """Any torch.nn.Module, from a class or function of your own."""
    network, preprocess = instantiate(factory, args, weights), normalizer(normalize, data)
    return trainable(network, data, train, preprocess) if train else Model(network, preprocess)


def instantiate(
    factory: Factory, args: Mapping[str, Any] | None, weights: Path | None
) -> nn.Module:
    try:
        module = factory(**(args or {}))
    except Exception as error:
        message = f"calling {factory.name} failed: {describe(error)}"
        raise InputError(message, option="factory") from error
    if not isinstance(module, nn.Module):
        message = f"expected {factory.name} to return a torch.nn.Module, found {type(module)}"
        raise InputError(message, option="factory")
    if weights:
        load_weights(module, weights)
    return module
