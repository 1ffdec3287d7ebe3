"""A user's own module or function."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from harness import Data, ExistingPath, Factory, InputError, Model, describe
from harness_models.functions import Function
from harness_models.normalization import Normalization, normalizer
from harness_models.training import Training, trainable
from harness_models.ultralytics_models import is_ultralytics, unwrapped
from harness_models.weights import load_weights


def python(
    data: Data,
    *,
    factory: Factory,
    args: dict[str, Any] | None = None,
    weights: ExistingPath | None = None,
    weights_key: str | None = None,
    normalize: Normalization | None = None,
    train: Training | None = None,
) -> Model:
    """Any torch.nn.Module, or function from images to scores, that your own factory returns."""
    model = _made(factory, args, weights, weights_key)
    model = replace(model, preprocess=normalizer(normalize, data) or model.preprocess)
    if not train:
        return model
    if isinstance(model.network, Function):
        raise InputError(_no_weights(factory), option="train")
    trained = trainable(model.network, data, train, model.preprocess)
    return replace(model, fit=trained.fit, fit_gradients=trained.fit_gradients)


def instantiate(
    factory: Factory,
    args: Mapping[str, Any] | None,
    weights: Path | None,
    weights_key: str | None = None,
) -> nn.Module:
    return _made(factory, args, weights, weights_key).network


def _made(
    factory: Factory, args: Mapping[str, Any] | None, weights: Path | None, weights_key: str | None
) -> Model:
    try:
        made = factory(**(args or {}))
    except Exception as error:
        message = f"calling {factory.name} failed: {describe(error)}"
        raise InputError(message, option="factory") from error
    if isinstance(made, type) or not callable(made):
        found = f"the class {made.__name__} itself" if isinstance(made, type) else type(made)
        raise InputError(
            f"expected {factory.name} to return a torch.nn.Module, or a function from images to "
            f"scores, found {found}",
            option="factory",
        )
    if is_ultralytics(made):
        model = unwrapped(made)
    elif isinstance(made, nn.Module):
        model = Model(made)
    elif weights:
        raise InputError(_no_weights(factory), option="weights")
    else:
        model = Model(Function(made))
    load_weights(model.network, weights, weights_key)
    return model


def _no_weights(factory: Factory) -> str:
    return f"{factory.name} returns a function, which has no weights. Return a torch.nn.Module"
