"""Ultralytics' `YOLO` object, whose call predicts and whose `train` starts a training run."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from harness import InputError, Model, Resize
from harness_models.normalization import Normalize


def is_ultralytics(made: Any) -> bool:
    """Told by its shape, so that the library is never imported."""
    kind = type(made)
    trains = getattr(kind, "train", nn.Module.train) is not nn.Module.train
    predicts = kind.__call__ is not nn.Module.__call__
    return trains and predicts and hasattr(made, "model") and "names" in dir(made)


def unwrapped(yolo: Any) -> Model:
    """Its network, with the classes, size and normalisation that its predictor would use."""
    network, task = yolo.model, getattr(yolo, "task", "classify")
    if task != "classify":
        message = f"expected an Ultralytics classifier, found a model whose task is '{task}'"
        raise InputError(message, option="factory")
    if not isinstance(network, nn.Module):
        message = "this Ultralytics model is an exported one. Load its .pt file instead"
        raise InputError(message, option="factory")
    names = yolo.names if isinstance(yolo.names, Mapping) else dict(enumerate(yolo.names))
    are_numbers = all(str(label) == str(name) for label, name in names.items())
    return Model(
        Logits(network),
        _normalization(network),
        class_names=None if are_numbers else tuple(str(names[label]) for label in sorted(names)),
        image_size=_resize(yolo),
        published_name="ultralytics",
    )


class Logits(nn.Module):
    """In eval mode the network gives probabilities, and in later releases the logits after them."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.model = network

    def forward(self, images: Tensor) -> Any:
        outputs = self.model(images)
        return outputs[-1] if isinstance(outputs, tuple | list) else outputs


def _resize(yolo: Any) -> Resize | None:
    for settings in (getattr(yolo, "overrides", None), getattr(yolo.model, "args", None)):
        if size := dict(getattr(settings, "__dict__", None) or settings or {}).get("imgsz"):
            sides = [size] if isinstance(size, int) else size
            height, width = sides[0], sides[-1]
            return Resize((height, width), height if height == width else None)
    return None


def _normalization(network: nn.Module) -> Normalize | None:
    for step in getattr(getattr(network, "transforms", None), "transforms", ()):
        if hasattr(step, "mean") and hasattr(step, "std"):
            return Normalize([*map(float, step.mean)], [*map(float, step.std)])
    return None
