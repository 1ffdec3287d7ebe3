"""The image and the label in what a Dataset or a DataLoader yields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness import InputError, unknown

USUAL_KEYS = {
    "image": {"image", "images", "img", "imgs", "pixel_values", "pixels", "x"}
    | {"input", "inputs", "data", "features"},
    "label": {"label", "labels", "target", "targets", "y", "class", "cls"}
    | {"class_id", "class_idx", "label_id", "category", "gt_label"},
}


@dataclass(frozen=True)
class Keys:
    """The entries that the user named, for items that are dicts."""

    image: str | None = None
    label: str | None = None

    def image_and_label(self, item: Any) -> tuple[Any, Any]:
        if isinstance(item, Mapping):
            return _entry(item, "image", self.image), _entry(item, "label", self.label)
        if not isinstance(item, tuple | list) or len(item) < 2:
            found = type(item).__name__
            raise InputError(f"expected items (image, label) or dicts of both, found {found}")
        return item[0], item[1]


def _entry(item: Mapping[Any, Any], what: str, chosen: str | None) -> Any:
    keys = {str(key): key for key in item}
    if chosen is not None and chosen not in keys:
        raise InputError(unknown("key", chosen, keys), option=f"{what}_key")
    fitting = [chosen] if chosen else [key for key in keys if key.lower() in USUAL_KEYS[what]]
    if len(fitting) != 1:
        raise InputError(
            f"cannot tell which of the keys {', '.join(keys)} holds the {what}. Name it in "
            f"data.{what}_key, or give items (image, label)"
        )
    return item[keys[fitting[0]]]


def as_array(values: Any) -> NDArray[Any]:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    return (values.float() if values.is_floating_point() else values).numpy(force=True)


def label_array(labels: Any) -> NDArray[Any]:
    if not isinstance(labels, list | tuple):
        return as_array(labels)
    rows = [as_array(label) for label in labels]
    if len(counts := {row.size for row in rows}) > 1:
        raise InputError(
            f"the targets are multi-label: images have from {min(counts)} to {max(counts)} "
            "labels. Give exactly one class for each image"
        )
    return np.array([row.reshape(()) if row.size == 1 else row for row in rows])
