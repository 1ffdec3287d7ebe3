"""The classifiers of torchvision."""

from typing import Any

from pydantic import PositiveInt
from torchvision import models

from harness import Data, ExistingPath, InputError, Model, Resize, unknown
from harness_imported.loading import loading
from harness_imported.published import preprocessing, require_own_weights, with_synsets
from harness_models.api import Normalization, load_weights


def torchvision_model(
    data: Data,
    *,
    name: str,
    pretrained: str = "DEFAULT",
    weights: ExistingPath | None = None,
    weights_key: str | None = None,
    classes: PositiveInt | None = None,
    args: dict[str, Any] | None = None,
    normalize: Normalization | None = None,
) -> Model:
    """A torchvision classifier by name, with its published weights or your own."""
    published = _published(name, pretrained)
    labels, steps = published.meta["categories"], published.transforms()
    require_own_weights(weights, classes, weights_key)
    if weights:
        # These two rescale their input once more, but by default only with published weights.
        usual = {"transform_input": True} if name in ("googlenet", "inception_v3") else {}
        args = usual | (args or {})
        with loading(name, "args"):
            network = models.get_model(name, num_classes=classes or len(labels), **args)
    else:
        with loading(name, "name", f"You can fetch {published.url} and give it as `weights`"):
            network = models.get_model(name, weights=published, **args or {})
    load_weights(network, weights, weights_key)
    side = steps.crop_size[0]
    return Model(
        network,
        preprocessing(data, steps.mean, steps.std, normalize),
        class_names=with_synsets(labels, data) if classes in (None, len(labels)) else None,
        image_size=Resize((side, side), steps.resize_size[0], steps.interpolation.value),
        published_name=f"{name}.{published.name}",
    )


def _published(name: str, pretrained: str) -> Any:
    classifiers = models.list_models(models)
    if name not in classifiers:
        raise InputError(unknown("torchvision classifier", name, classifiers), option="name")
    releases = models.get_model_weights(name).__members__
    if pretrained not in releases:
        raise InputError(unknown("weights", pretrained, releases), option="pretrained")
    return releases[pretrained]
