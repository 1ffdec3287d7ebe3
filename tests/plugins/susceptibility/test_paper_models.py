import pytest
import torch

import harness
from harness import Data, InputError, Split
from harness_models.alexnet import alexnet
from harness_models.resnet import resnet
from nets import ResNet


def suite(model, data=None):
    return {
        "data": data or {"use": "digits", "samples": 200},
        "models": {"net": model},
        "threats": {"linf": {"norm": "linf", "eps": 0.1}},
        "attacks": {},
    }


def blank(*shape, classes=10):
    split = Split(torch.zeros(classes, *shape).numpy(), range(classes))
    return Data(split, lambda: split)


@pytest.mark.parametrize("model", [{"use": "alexnet"}, {"use": "resnet", "depth": 8}])
def test_they_learn_digits(run, model):
    results = run(suite(model | {"train": {"epochs": 4, "learning_rate": 0.003}}))
    assert results.summary["clean_accuracy"].iloc[0] > 0.75


@pytest.mark.parametrize("builder", [alexnet, resnet])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (1, 17, 35)])
def test_they_fit_any_image(builder, shape):
    assert builder(blank(*shape, classes=3)).network(torch.zeros(2, *shape)).shape == (2, 3)


def test_resnet_loads_the_weights_of_another_implementation(tmp_path):
    other, images = ResNet(14).eval(), torch.rand(4, 3, 32, 32)
    torch.save(other.state_dict(), tmp_path / "other.pt")
    model = resnet(blank(3, 32, 32), depth=14, weights=tmp_path / "other.pt")
    assert model.fit is None
    torch.testing.assert_close(model.network.eval()(images), other(images))


def test_an_impossible_depth_is_refused():
    with pytest.raises(InputError, match=r"6n \+ 2"):
        harness.check(suite({"use": "resnet", "depth": 18}))


def test_the_published_resnet32_has_its_published_accuracy(run, real_data):
    model = {
        "use": "resnet",
        "weights": real_data / "checkpoints" / "cifar10-resnet32.th",
        "normalize": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    }
    data = {"use": "npz", "path": real_data / "data" / "cifar10" / "test-1000.npz"}
    accuracy = run(suite(model, data)).summary["clean_accuracy"].iloc[0]
    assert accuracy == pytest.approx(0.9263, abs=0.01)
