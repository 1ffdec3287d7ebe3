"""Each family of named models gets the pixels that its own library would give it."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from harness import Data, InputError, Resize, Split
from harness_imported.huggingface_models import huggingface_model
from harness_imported.image_processors import Processor
from harness_imported.timm_models import timm_model
from harness_imported.torchvision_models import torchvision_model

timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

PAGODA, DAHLIA = load_sample_images().images
# Wide, tall and smaller than any crop, with odd margins.
PHOTOGRAPHS = [Image.fromarray(each) for each in (PAGODA, DAHLIA[:, 200:511], PAGODA[:101, :150])]
COLOUR, GREY = (Data(Split(np.zeros((1, each, 8, 8), np.uint8), [1])) for each in (3, 1))
NOT_IMAGES = {"ImageGPT": "fails on an image", "Siglip2": "not one image of 3"}


def ours(resize, first_layer, picture):
    pixels = np.atleast_3d(picture).transpose(2, 0, 1)
    split = Split(pixels[None], [0], np.arange(1))
    return first_layer((split.resized(resize) if resize else split).take())[0]


def classifiers_processors():
    auto = transformers.models.auto
    by_type = auto.image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES
    types = auto.modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    names = {name for each in types for name in by_type.get(each, {}).values()}
    # The first needs a timm model, and the second has no one size. Both have tests of their own.
    return sorted(name for name in names if name and not name.startswith(("Timm", "TextNet")))


def assert_reproduced(processor, channels=3, pictures=PHOTOGRAPHS, data=COLOUR):
    steps = Processor(processor, channels)
    resize, first_layer = steps.resize(), steps.first_layer(data)
    for picture in pictures:
        theirs = picture.convert("RGB") if channels == 3 else picture
        expected = processor(theirs, return_tensors="pt")["pixel_values"][0].float()
        torch.testing.assert_close(ours(resize, first_layer, picture), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", classifiers_processors())
def test_every_hugging_face_family(name):
    smaller = {"size": {"height": 320, "width": 240}} if name.startswith("Donut") else {}
    processor = getattr(transformers, name)(**smaller)
    if words := NOT_IMAGES.get(name.partition("ImageProcessor")[0]):
        with pytest.raises(InputError, match=f"cannot be reproduced.*{words}"):
            Processor(processor, 3)
    else:
        assert_reproduced(processor)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("EfficientNet", {"rescale_offset": True, "do_center_crop": True}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("ViT", {"do_resize": False}),
        ("ViT", {"do_rescale": False, "do_normalize": False, "size": {"height": 30, "width": 50}}),
    ],
)
def test_other_settings(name, settings):
    assert_reproduced(getattr(transformers, f"{name}ImageProcessor")(**settings))


def test_grey_images_and_grey_models():
    grey = [each.convert("L") for each in PHOTOGRAPHS]
    assert_reproduced(transformers.PPLCNetImageProcessor(), 3, grey, GREY)
    assert_reproduced(
        transformers.ViTImageProcessor(image_mean=[0.2], image_std=[0.3]), 1, grey, GREY
    )


def test_timm_behind_hugging_face():
    config = timm.get_pretrained_cfg("resnet18").to_dict()
    assert_reproduced(transformers.TimmWrapperImageProcessor(config))


def test_a_processor_without_one_size_asks_for_one():
    processor = transformers.TextNetImageProcessor(size={"shortest_edge": 64})
    assert_reproduced(processor, pictures=[PHOTOGRAPHS[0].crop((0, 0, 300, 300))])
    with pytest.raises(InputError, match=r"a size of its own.*`size: 64`"):
        assert_reproduced(processor)


def test_a_curve_in_the_colours_is_refused():
    def with_gamma(picture, return_tensors):
        return {"pixel_values": (torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255) ** 2}

    with pytest.raises(InputError, match="does more to colours"):
        Processor(with_gamma, 3)


@pytest.fixture
def tuned(tmp_path):
    def build(name, data=COLOUR, **args):
        network = timm.create_model(name, **args).eval()
        torch.save(network.state_dict(), tmp_path / "w.pt")
        return network, timm_model(data, name=name, weights=tmp_path / "w.pt", args=args)

    return build


@pytest.mark.parametrize("size", [(3, 64, 64), (3, 48, 80)])
@pytest.mark.parametrize("share", [1.0, 0.875, 1.15])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_every_crop_mode_of_timm(tuned, mode, share, size):
    overlay = {"crop_mode": mode, "crop_pct": share, "input_size": size}
    network, model = tuned("test_resnet", pretrained_cfg_overlay=overlay)
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    for picture in PHOTOGRAPHS:
        found = ours(model.image_size, model.preprocess, picture)
        torch.testing.assert_close(found, theirs(picture))


@pytest.mark.parametrize("size", [64, [32, 64]])
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB")])
def test_timms_channels_and_size(tuned, size, channels, mode):
    data = GREY if channels == 1 else COLOUR
    overlay = {"mean": (0.3, 0.4, 0.8), "std": (0.1, 0.2, 0.6)}
    args = {"in_chans": channels, "img_size": size, "pretrained_cfg_overlay": overlay}
    network, model = tuned("test_vit", data, **args)
    config = timm.data.resolve_model_data_config(network)
    config |= {name: timm.data.loader.adapt_to_chs(config[name], channels) for name in overlay}
    sides = (size, size) if size == 64 else size
    theirs = timm.data.create_transform(**config | {"input_size": (channels, *sides)})
    picture = PHOTOGRAPHS[0].convert(mode)
    found = model.network.eval()(ours(model.image_size, model.preprocess, picture)[None])
    torch.testing.assert_close(found, network(theirs(picture)[None]))


@pytest.mark.parametrize(
    "resize", [Resize((224, 224), 256), Processor(transformers.LevitImageProcessor(), 3).resize()]
)
def test_an_image_of_the_right_size_is_left_alone(resize):
    right, wrong = (PAGODA[:224, :width].transpose(2, 0, 1)[None] for width in (224, 225))
    split = Split(right, [0]).resized(resize)
    assert split.take().equal(Split(right, [0]).take())
    assert not split.images.resized_any
    split = Split(wrong, [0]).resized(resize)
    assert not split.take().equal(Split(right, [0]).take())
    assert split.images.resized_any


def test_the_settings_of_a_processor_are_in_the_datas_key():
    def key(**settings):
        resize = Processor(transformers.LevitImageProcessor(**settings), 3).resize()
        return COLOUR.test.resized(resize).fingerprint

    assert key() == key() != key(size={"shortest_edge": 256})


def test_published_names(tuned, tmp_path):
    import torchvision

    assert tuned("test_resnet")[1].published_name == "test_resnet"
    torch.save(torchvision.models.squeezenet1_1().state_dict(), tmp_path / "w.pt")
    model = torchvision_model(COLOUR, name="squeezenet1_1", weights=tmp_path / "w.pt")
    assert model.published_name == "squeezenet1_1.IMAGENET1K_V1"
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    names = []
    for folder, share in (("a", 0.875), ("b", 0.875), ("c", 0.9)):
        transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / folder)
        transformers.ConvNextImageProcessor(crop_pct=share).save_pretrained(tmp_path / folder)
        names.append(huggingface_model(COLOUR, path=tmp_path / folder).published_name)
    assert names[0] == names[1] != names[2]
