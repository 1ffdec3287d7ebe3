"""The classifiers of timm."""

from collections.abc import Mapping
from typing import Any

from pydantic import PositiveInt

from harness import Data, ExistingPath, InputError, Model, Resize, require, unknown
from harness_imported.loading import loading
from harness_imported.published import TIMM, preprocessing
from harness_models.api import Normalization, load_weights


def timm_model(
    data: Data,
    *,
    name: str,
    weights: ExistingPath | None = None,
    classes: PositiveInt | None = None,
    args: dict[str, Any] | None = None,
    normalize: Normalization | None = None,
) -> Model:
    """A timm classifier by name, with its published weights or your own."""
    require(*TIMM)
    import timm

    source = f"hf-hub:{name}" if "/" in name and ":" not in name else name
    if ":" not in source and not timm.is_model(source):
        raise InputError(unknown("timm model", name, timm.list_models()), option="name")
    if classes and not weights:
        raise InputError("published weights fix the classes; give `weights` too", option="classes")
    with loading(name, "name"):
        network: Any = timm.create_model(source, not weights, num_classes=classes, **args or {})
    if weights:
        load_weights(network, weights)
    if not network.num_classes:
        raise InputError(f"{name} gives features and has no classifier", option="name")
    config = timm.data.config.resolve_model_data_config(network)
    return Model(
        network,
        preprocessing(data, config["mean"], config["std"], normalize),
        class_names=_labels(network),
        image_size=timm_resize(config),
    )


def timm_resize(config: Mapping[str, Any]) -> Resize:
    _, height, width = config["input_size"]
    squashes = config["crop_mode"] == "squash" and config["crop_pct"] == 1
    shorter_side = None if squashes else int(min(height, width) / config["crop_pct"])
    return Resize((height, width), shorter_side, config["interpolation"])


def _labels(network: Any) -> tuple[str, ...] | None:
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    published = network.pretrained_cfg
    if network.num_classes != published.get("num_classes"):
        return None
    if published.get("label_names"):
        return tuple(published["label_names"])
    if not (subset := infer_imagenet_subset(network)):
        return None
    info = ImageNetInfo(subset)
    return tuple(f"{info.label_name_to_description(each)}, {each}" for each in info.label_names())
