"""Models that are not modules, or not plain ones."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import transforms

import common
import harness
from toys import Through, boundary_distances, labelled, linear, row, suite

NETWORK = linear()
WEIGHT, BIAS = (each.detach().numpy() for each in NETWORK[1].parameters())
IMAGES, LABELS = labelled(20)
TRUTH = (boundary_distances(NETWORK, IMAGES) > 0.02).double().mean()


def in_numpy(images):
    return images.astype(np.float64).reshape(len(images), -1) @ WEIGHT.T + BIAS


def built(model, data=(IMAGES, LABELS)):
    return common.load(suite(model=model, data=data))[0]["m"]


class Served:
    def __init__(self, network):
        self.network = network

    def __call__(self, images):
        return self.network(images)


def test_a_function_is_attacked_through_its_gradient(tmp_path):
    results = harness.evaluate(
        lambda images: NETWORK(images), IMAGES, LABELS, eps=0.02, out=tmp_path, progress=False
    )
    assert 0 < row(results).robust_accuracy == TRUTH < 1
    assert results.summary.backward.max() > 0


@pytest.mark.parametrize(
    ("function", "has_gradient"),
    [
        (Served(NETWORK), True),
        (lambda images: list(NETWORK(images)), True),
        (lambda images: {"logits": NETWORK(images)}, True),
        (lambda images: SimpleNamespace(logits=NETWORK(images)), True),
        (in_numpy, False),
        (lambda images: in_numpy(images).tolist(), False),
        (lambda images: [in_numpy(each[None])[0] for each in images], False),
        (lambda images: {"logits": in_numpy(images)}, False),
        (lambda images: in_numpy(images.numpy()), False),
        (lambda images: in_numpy(np.asarray(images)), False),
        (lambda images: NETWORK(torch.from_numpy(images)).detach().numpy(), False),
    ],
)
def test_tensors_arrays_and_lists_give_the_same_scores(function, has_gradient):
    model = built(function)
    torch.testing.assert_close(model.predict(IMAGES), NETWORK(IMAGES).detach())
    assert model.differentiable == has_gradient


def test_a_numpy_function_is_searched_without_a_gradient(run):
    results = run(suite({"pgd": None, "square": {"steps": 200}}, in_numpy, (IMAGES, LABELS)))
    assert row(results, "pgd").status == "skipped"
    assert TRUTH <= row(results, "square").robust_accuracy < 1


@pytest.mark.parametrize(
    "wrap",
    [
        lambda network: lambda images: network(images),
        lambda network: network.forward,
        lambda network: functools.partial(lambda inner, images: inner(images), network),
        Served,
    ],
)
def test_a_network_behind_a_function_runs_in_eval_mode_and_is_left_as_it_was(run, wrap):
    network = nn.Sequential(linear(), nn.BatchNorm1d(4), nn.Dropout())
    assert row(run(suite({}, wrap(network), (IMAGES, LABELS)))).clean_accuracy == 1
    assert network.training and network[1].num_batches_tracked == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda images: NETWORK(images).argmax(1),
        lambda images: in_numpy(images).argmax(1).astype(float)[:, None],
        lambda images: in_numpy(images).argmax(1).tolist(),
        lambda images: np.eye(4, dtype=int)[in_numpy(images).argmax(1)],
        Through(NETWORK, after=lambda logits: logits.argmax(1)),
        Through(NETWORK, after=lambda logits: logits.argmax(1, keepdim=True).byte()),
    ],
)
def test_a_class_alone_is_read_as_a_one_hot_row(function):
    assert built(function).predict(IMAGES).equal(torch.eye(4)[LABELS])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda images: np.array(list("abcd"))[in_numpy(images).argmax(1)], "name of a class"),
        (lambda images: ["cat"] * len(images), "name of a class"),
        (lambda images: NETWORK(images).argmax(1) + 1, "such as 4, but the data's 4 classes"),
    ],
)
def test_what_is_no_class_number_is_refused(function, words):
    with pytest.raises(harness.InputError, match=words):
        built(function)


def test_both_failures_are_shown():
    with pytest.raises(harness.InputError, match=r"tensor: RuntimeError: mat1.*array: TypeError"):
        built(lambda images: linear(shape=(3, 6, 6))(images))


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"factory": lambda: in_numpy, "train": {"epochs": 1}}, "function, which has no weights"),
        ({"factory": lambda: in_numpy, "weights": __file__}, "function, which has no weights"),
        ({"factory": lambda: nn.Linear}, "the class Linear itself"),
        ({"factory": lambda: 3}, "or a function from images to scores"),
    ],
)
def test_what_a_factory_cannot_return(entry, words):
    with pytest.raises(harness.InputError, match=words):
        harness.check(suite() | {"models": {"m": {"use": "python", **entry}}})


class Classification(nn.Module):
    def __init__(self, with_logits):
        super().__init__()
        self.model, self.with_logits = linear(), with_logits
        self.names = dict(enumerate(["ant", "bee", "cat", "dog"]))

    def forward(self, images):
        logits = self.model(images)
        return (logits.softmax(1), logits) if self.with_logits else logits.softmax(1)


class Yolo(nn.Module):
    """The shape of Ultralytics' `Model`."""

    def __init__(self, with_logits=True, task="classify"):
        super().__init__()
        self.model, self.task, self.overrides = Classification(with_logits), task, {"imgsz": 6}

    @property
    def names(self):
        return self.model.names

    def __call__(self, source):
        raise AssertionError("this would run the predictor")

    def train(self, trainer=None):
        raise AssertionError("this would start a training run")


@pytest.mark.parametrize("with_logits", [True, False])
def test_an_ultralytics_classifier_is_its_network(run, with_logits):
    results = run(suite(["strongest"], Yolo(with_logits), (IMAGES, LABELS)))
    assert row(results).robust_accuracy == TRUTH
    assert results.class_names == ["ant", "bee", "cat", "dog"]


def test_an_ultralytics_classifier_has_its_size_and_normalisation():
    yolo, normalize = Yolo(), transforms.Normalize([0.5], [0.25])
    yolo.model.transforms = transforms.Compose([transforms.ToTensor(), normalize])
    wide = np.random.default_rng(0).integers(0, 256, (4, 12, 20), dtype=np.uint8)
    models, images, _ = common.load(suite(model=yolo, data=(wide, np.arange(4))))
    steps = [transforms.ToPILImage(), transforms.Resize(6), transforms.CenterCrop(6)]
    theirs = transforms.Compose([*steps, yolo.model.transforms])
    expected = NETWORK(torch.stack([theirs(each) for each in wide])).detach()
    torch.testing.assert_close(models["m"].predict(images), expected)


def test_an_ultralytics_detector_is_refused():
    with pytest.raises(harness.InputError, match="whose task is 'detect'"):
        built(Yolo(task="detect"))


def test_a_module_with_a_model_and_names_keeps_its_own_forward():
    class Negated(Classification):
        def forward(self, images):
            return -self.model(images)

    model = built(Negated(False), (IMAGES, NETWORK(IMAGES).argmin(1)))
    torch.testing.assert_close(model.predict(IMAGES), -NETWORK(IMAGES).detach())
