"""Named models see a folder of photographs as their own libraries would show it to them."""

import urllib.error
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image
from sklearn.datasets import load_sample_images

import common
import harness

# What ResNet-18 sees in scikit-learn's two photographs of a pagoda and a dahlia.
BELL_COTE, HONEYCOMB = 442, 599


@pytest.fixture
def photographs():
    return [Image.fromarray(each[13:413, 20:620]) for each in load_sample_images().images]


@pytest.fixture
def suite(photographs, tmp_path):
    def with_model(folders=("bell cot", "honeycomb"), **entry):
        for folder, photograph in zip(folders, photographs, strict=True):
            (tmp_path / "images" / folder).mkdir(parents=True, exist_ok=True)
            photograph.save(tmp_path / "images" / folder / "0.bmp")
        return {
            "data": {"use": "folder", "path": str(tmp_path / "images")},
            "models": {"m": entry},
            "threats": {"t": {"norm": "linf", "eps": "4/255"}},
            "attacks": {"pgd": {"steps": 3}},
        }

    return with_model


def require_hub(repository):
    hub = pytest.importorskip("huggingface_hub")
    try:
        for file in ("config.json", "model.safetensors"):
            hub.hf_hub_download(repository, file)
    except Exception as error:
        pytest.skip(
            f"{repository} cannot be fetched ({type(error).__name__}): "
            "run once where huggingface.co can be reached"
        )


def outputs_by_label(suite):
    models, images, labels = common.load(suite)
    return labels.sort().values.tolist(), models["m"].predict(images[labels.argsort()])


def test_timm_has_its_own_preprocessing_and_labels(suite, photographs, run):
    timm = pytest.importorskip("timm")
    require_hub("timm/resnet18.a1_in1k")
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        expected = network(torch.stack(list(map(transform, photographs))))
    mine = suite(("n02825657", "honeycomb"), use="timm", name="timm/resnet18.a1_in1k")
    labels, outputs = outputs_by_label(mine)
    assert labels == [BELL_COTE, HONEYCOMB]
    torch.testing.assert_close(outputs, expected, atol=1e-3, rtol=0)
    results = run(mine)
    assert results.headline.clean_accuracy.item() > results.headline.robust_accuracy.item() == 0
    assert "shorter side of 235 and cropped to 224×224" in results.record["data"]["resizing"]
    assert results.class_names[HONEYCOMB] == "honeycomb"


def test_hugging_face_has_its_own_preprocessing_and_labels(suite, photographs):
    transformers = pytest.importorskip("transformers")
    require_hub("microsoft/resnet-50")
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    network = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    with torch.no_grad():
        expected = network(**processor(photographs, return_tensors="pt")).logits
    labels, outputs = outputs_by_label(suite(use="huggingface", name="microsoft/resnet-50"))
    assert labels == [BELL_COTE, HONEYCOMB]
    torch.testing.assert_close(outputs, expected, atol=1e-3, rtol=0)


@pytest.fixture
def tiny_vit(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(
        **sizes,
        intermediate_size=8,
        image_size=16,
        patch_size=8,
        id2label={0: "honeycomb", 1: "bell cot"},
    )
    processor = transformers.ViTImageProcessor(
        size={"height": 16, "width": 16}, image_mean=[10, 20, 30], do_rescale=False, image_std=90
    )
    processor.save_pretrained(tmp_path / "vit")
    return transformers, config, processor


def test_a_saved_hugging_face_folder_is_attacked(tiny_vit, suite, photographs, run, tmp_path):
    transformers, config, processor = tiny_vit
    with harness.search.seeded(0):
        network = transformers.ViTForImageClassification(config).eval()
    network.save_pretrained(tmp_path / "vit")
    mine = suite(use="huggingface", path=str(tmp_path / "vit"))
    labels, outputs = outputs_by_label(mine)
    expected = network(**processor(photographs, return_tensors="pt")).logits.detach()
    assert labels == [0, 1]
    torch.testing.assert_close(outputs, expected.flip(0), atol=1e-5, rtol=0)
    results = run(mine)
    assert results.exit_status == 0
    assert results.summary.backward[0] > 0


def test_a_backbone_without_a_classifier_is_refused(tiny_vit, suite, tmp_path):
    transformers, config, _ = tiny_vit
    transformers.ViTModel(config).save_pretrained(tmp_path / "vit")
    with pytest.raises(
        harness.InputError, match=r"not a trained classifier: it lacks classifier\."
    ):
        harness.check(suite(use="huggingface", path=str(tmp_path / "vit")))


@pytest.fixture
def torch_hub(tmp_path, monkeypatch):
    """The folder of torchvision's downloads, with the network cut off."""

    def offline(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    (tmp_path / "torch/hub/checkpoints").mkdir(parents=True)
    return tmp_path / "torch/hub/checkpoints"


def test_torchvision_has_its_own_preprocessing_and_labels(suite, photographs, torch_hub):
    pytest.importorskip("timm")
    published = torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    mine = suite(("n02825657", "n03530642"), use="torchvision", name="squeezenet1_1")
    with pytest.raises(harness.InputError, match=r"no route.*You can fetch https://"):
        harness.check(mine)
    network = torchvision.models.squeezenet1_1().eval()
    torch.save(network.state_dict(), torch_hub / Path(published.url).name)
    labels, outputs = outputs_by_label(mine)
    assert labels == [BELL_COTE, HONEYCOMB]
    expected = network(torch.stack(list(map(published.transforms(), photographs)))).detach()
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_fine_tuned_weights_need_no_download(library, suite, torch_hub, tmp_path):
    if library == "timm":
        name = "test_resnet"
        network = pytest.importorskip("timm").create_model(name, num_classes=2)
    else:
        name, network = "squeezenet1_1", torchvision.models.squeezenet1_1(num_classes=2)
    torch.save(network.state_dict(), tmp_path / "tuned.pt")
    entry = {"use": library, "name": name, "weights": str(tmp_path / "tuned.pt")}
    with pytest.raises(harness.InputError, match="of the wrong shape"):
        harness.check(suite(**entry))
    mine = suite(**entry, classes=2, normalize={"mean": 0.25, "std": 0.5})
    models, images, _ = common.load(mine, {"models.m.size": 40, "data.channels": 1})
    expected = network.eval()((images.expand(2, 3, 40, 40) - 0.25) / 0.5).detach()
    torch.testing.assert_close(models["m"].predict(images), expected)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"use": "torchvision", "name": "resnet-50"}, "Did you mean 'resnet50'"),
        ({"use": "torchvision", "name": "resnet50", "pretrained": "V2"}, "IMAGENET1K_V2"),
        ({"use": "torchvision", "name": "resnet50", "classes": 2}, "give `weights` too"),
        ({"use": "timm", "name": "resnet_18"}, "Did you mean 'resnet18'"),
        ({"use": "huggingface"}, "either `name`"),
    ],
)
def test_a_wrong_name_is_refused_before_any_download(entry, message, suite, torch_hub):
    if entry["use"] == "timm":
        pytest.importorskip("timm")
    with pytest.raises(harness.InputError, match=message):
        harness.check(suite(**entry))
