"""The image classifiers of Hugging Face's transformers."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from harness import Data, ExistingPath, InputError, Model, Resize, require
from harness_imported.loading import loading
from harness_imported.published import preprocessing, with_synsets
from harness_imported.timm_models import timm_resize

# ConvNeXt's processor, which ResNets share, squashes images from this size up and crops below it.
SQUASHING_SIDE = 384


def huggingface_model(
    data: Data, *, name: str | None = None, path: ExistingPath | None = None, revision: str = "main"
) -> Model:
    """A Hugging Face image classifier, by name or from the folder that save_pretrained wrote."""
    if (name is None) == (path is None):
        raise InputError("expected either `name`, for the hub, or `path`, for a folder")
    require("transformers", "transformers>=5.0")
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    source, option = (name, "name") if name else (str(path), "path")
    safely: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with loading(source, option):
        network, report = AutoModelForImageClassification.from_pretrained(
            source, output_loading_info=True, dtype=torch.float32, **safely
        )
        processor = AutoImageProcessor.from_pretrained(source, **safely)
    if missing := sorted(report["missing_keys"]):
        message = f"{source} is not a trained classifier: it lacks {', '.join(missing[:8])}"
        raise InputError(message, option=option)
    mode = "L" if getattr(network.config, "num_channels", 3) == 1 else "RGB"
    # Processors scale and shift in many ways, but black and white show the sum of them all.
    black, white = (_processed(processor, mode, colour) for colour in ("black", "white"))
    std = 1 / (white - black).mean((1, 2))
    preprocess = preprocessing(data, (-black.mean((1, 2)) * std).tolist(), std.tolist())
    if getattr(processor, "do_flip_channel_order", False):
        preprocess = nn.Sequential(BlueFirst(), preprocess)
    labels = [network.config.id2label[label] for label in range(network.config.num_labels)]
    return Model(
        network,
        preprocess,
        class_names=None if labels[0] == "LABEL_0" else with_synsets(labels, data),
        image_size=_resize(processor, (black.shape[1], black.shape[2])),
    )


class BlueFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1)


def _processed(processor: Any, mode: str, colour: str) -> Tensor:
    batch = processor(Image.new(mode, (256, 256), colour), return_tensors="pt")
    pixels: Tensor = batch["pixel_values"][0].double()
    return pixels


def _resize(processor: Any, size: tuple[int, int]) -> Resize | None:
    if hasattr(processor, "data_config"):
        return timm_resize(processor.data_config)
    if not getattr(processor, "do_resize", False):
        return None
    shorter_side = processor.size.get("shortest_edge")
    if crop_pct := getattr(processor, "crop_pct", None):
        shorter_side = int(min(size) / crop_pct) if min(size) < SQUASHING_SIDE else None
    elif not shorter_side and getattr(processor, "do_center_crop", False):
        shorter_side = min(processor.size["height"], processor.size["width"])
    return Resize(size, shorter_side, Image.Resampling(processor.resample).name.lower())
