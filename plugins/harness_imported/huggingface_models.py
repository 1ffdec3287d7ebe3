"""The image classifiers of Hugging Face's transformers."""

import hashlib
from typing import Any

import torch

from harness import Data, ExistingPath, InputError, Model, require
from harness_imported.image_processors import Processor
from harness_imported.loading import loading
from harness_imported.published import with_synsets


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
    steps = Processor(processor, getattr(network.config, "num_channels", 3))
    labels = [network.config.id2label[label] for label in range(network.config.num_labels)]
    # A folder can be renamed, so it goes by what it holds. Equal names then mean equal pixels.
    settings = hashlib.sha256(processor.to_json_string().encode()).hexdigest()[:8]
    return Model(
        network,
        steps.first_layer(data),
        class_names=None if labels[0] == "LABEL_0" else with_synsets(labels, data),
        image_size=steps.resize(),
        published_name=name or f"{network.config.model_type}-{settings}",
    )
