"""The classifiers of timm."""

from collections.abc import Mapping
from importlib.metadata import version
from statistics import fmean
from typing import Any

from pydantic import PositiveInt

from harness import Data, ExistingPath, InputError, Model, Resize, require, unknown
from harness_imported.library_resize import LibraryResize
from harness_imported.loading import loading
from harness_imported.published import TIMM, preprocessing, require_own_weights
from harness_models.api import Normalization, load_weights


def timm_model(
    data: Data,
    *,
    name: str,
    weights: ExistingPath | None = None,
    weights_key: str | None = None,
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
    require_own_weights(weights, classes, weights_key)
    args = args or {}
    advice = "If it takes any size, set the model's `size` instead" if "img_size" in args else ""
    with loading(name, "name", advice):
        network: Any = timm.create_model(source, not weights, num_classes=classes, **args)
    load_weights(network, weights, weights_key)
    if not network.num_classes:
        raise InputError(f"{name} gives features and has no classifier", option="name")
    config = _for_arguments(timm.data.config.resolve_model_data_config(network), args)
    return Model(
        network,
        preprocessing(data, config["mean"], config["std"], normalize),
        class_names=_labels(network),
        image_size=timm_resize(config),
        published_name=name,
    )


def _for_arguments(published: Mapping[str, Any], args: Mapping[str, Any]) -> dict[str, Any]:
    """timm reports the published input, whatever the model was built for."""
    channels = args.get("in_chans") or published["input_size"][0]
    size = args.get("img_size") or published["input_size"][1:]
    config = {
        **published,
        "input_size": (channels, *([size] * 2 if isinstance(size, int) else size)),
    }
    for name in ("mean", "std"):
        if len(config[name]) != channels:  # As in timm's own loader.
            config[name] = (fmean(config[name]),) * channels
    return config


def timm_resize(config: Mapping[str, Any]) -> Resize:
    from timm.data import create_transform

    channels, height, width = config["input_size"]
    if config["crop_mode"] == "center" and height == width and config["crop_pct"] <= 1:
        return Resize((height, width), int(height / config["crop_pct"]), config["interpolation"])
    if channels not in (1, 3):  # Pillow has no such pictures.
        return Resize((height, width), interpolation=config["interpolation"])
    return LibraryResize(
        (height, width),
        interpolation=config["interpolation"],
        by=f"timm's crop mode '{config['crop_mode']}'",
        settings=f"{config} {version('timm')}",
        mode="L" if channels == 1 else "RGB",
        transform=create_transform(**config, normalize=False),
    )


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
