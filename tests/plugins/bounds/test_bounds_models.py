"""Which models the certificate covers, what it says of the others, and whole runs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from small_networks import Residual, convolutional, dense, grid_around, seeded, task_for
from torch import nn
from torch.nn import functional

import harness
from harness import Skip
from harness_bounds.certificate import bounds
from harness_bounds.lowering.model import lowered
from harness_ecoc.builders import ecoc
from harness_models.alexnet import alexnet
from harness_models.resnet import resnet
from harness_models.small import cnn
from toys import Through, labelled, linear, suite

SHAPE = (2, 7, 6)


def overwritten(images):
    images[:, 0, 1:3] *= -2
    return images


def with_a_moving_constant(images):
    edge, total = torch.tensor(0.5), 0
    for _ in range(2):
        total = total + (images - edge).relu()
        edge += 0.4
    return total


def turned_in_place(images):
    hidden = (2 * images - 1).transpose_(2, 3)
    hidden[:, 0].relu_()
    return hidden


def spike(images):
    """Zero but for one narrow range of a pixel, which no check by example would meet."""
    return (1e-4 - abs(images[:, :1, :1, :1] - 0.7123)).clip(0)


def in_another_thread(images):
    with ThreadPoolExecutor(1) as elsewhere:
        return images + elsewhere.submit(spike, images).result()


COVERED = {
    "one dimension": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(2, 4, 3, 2, 2, 2, groups=2)),
    "global max": lambda: lambda x: x.flatten(2).max(2).values + x.max(-1)[0][..., 0],
    "vector": lambda: lambda x: x @ torch.arange(6.0),
    "a moving constant": lambda: with_a_moving_constant,
    "turned in place": lambda: turned_in_place,
    "convolution": lambda: nn.Conv2d(2, 4, (3, 2), (2, 1), (2, 1), (1, 2), groups=2),
    "same padding": lambda: nn.Conv2d(2, 3, 3, padding="same", padding_mode="reflect"),
    "circular padding": lambda: nn.Conv2d(2, 3, 3, padding=1, padding_mode="circular"),
    "batch norm": lambda: nn.Sequential(nn.BatchNorm2d(2), dense(84, 5), nn.BatchNorm1d(5)),
    "residual": lambda: Residual(nn.Conv2d(2, 2, 1), nn.ReLU(inplace=True), nn.Dropout()),
    "max pool": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "dilated max pool": lambda: nn.Sequential(
        nn.Conv2d(2, 9, 1), nn.Conv2d(9, 2, 3), nn.MaxPool2d(2, 1, 1, 2)
    ),
    "adaptive max pool": lambda: nn.AdaptiveMaxPool2d((3, 4)),
    "average pool": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "adaptive average pool": lambda: nn.AdaptiveAvgPool2d((3, 4)),
    "upsampling": lambda: nn.Upsample((9, 4), mode="bilinear"),
    "pool by function": lambda: lambda x: functional.max_pool2d(x, 2),
    "reductions": lambda: lambda x: x.amax((2, 3)) + x.mean((2, 3)) - x.sum((1, 2, 3))[:, None],
    "arithmetic": lambda: lambda x: torch.add(1 - x / 3, -x.sigmoid(), alpha=2) * torch.arange(6),
    "moves": lambda: (
        lambda x: torch.cat(x.permute(0, 3, 1, 2).flip(1).chunk(2, 1), 2)[:, [2, 0], ::2]
    ),
    "products": lambda: lambda x: torch.ones(3, 7).cumsum(0) @ x @ torch.eye(6, 4),
    "writes": lambda: overwritten,
    "constant neurons": lambda: lambda x: torch.cat([(0 * x).relu().tanh().relu(), x], 1),
}


def around(step):
    width = step(torch.zeros(2, *SHAPE))[0].numel()
    if isinstance(step, nn.Module):
        return nn.Sequential(step, dense(width, 3))
    return Through(dense(width, 3), before=step)


@pytest.mark.parametrize("name", COVERED)
def test_an_operator_is_reproduced_and_proved_through(name):
    module = seeded(lambda: around(COVERED[name]()))
    task = task_for(module, SHAPE, 1e-4)
    network = lowered(task.model, task.images).network
    others = torch.rand(9, *SHAPE, generator=torch.Generator().manual_seed(2))
    assert torch.allclose(
        network.outputs(network.values(others)), module(others.clone()), atol=1e-4
    )
    assert bounds(task, effort=0).proved.sum() >= 5


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (functional.gelu, torch.sin, "do not cover `gelu`, `sin`"),
        (lambda x: x * x, None, "`mul` between two tensors"),
        (lambda x: 1 + x / (x + 1), None, "`div` with rounding, or by a tensor"),
        (lambda x: functional.pad(x[..., 1:], (1, 0), value=1), None, "`constant_pad_nd` with a"),
        (lambda x: x.half().float(), None, "in torch.float16"),
        (lambda x: x.softmax(1), None, "`softmax`"),
        (None, lambda logits: logits.softmax(1)[:, :3], "`softmax`"),
        (None, lambda logits: logits.softmax(1)[:, [0, 0, 1, 2]], "`softmax`"),
        (None, lambda logits: logits.view(-1, 2, 2).softmax(2).flatten(1), "`softmax`"),
        (lambda x: x / 255 if x.max() > 2 else x, None, "branch on the image"),
        (lambda x: torch.from_numpy(x.detach().numpy() * 2), None, "outside torch"),
        (lambda x: x + torch.from_numpy(spike(np.from_dlpack(x.detach()))), None, "outside torch"),
        (in_another_thread, None, "out of sight"),
        (lambda x: x + 0.1 * torch.randn_like(x), None, "random"),
        (lambda x: x - x.mean(0), None, "rest of the batch"),
        (lambda x: x * 1e20, None, "above 1e"),
    ],
)
def test_anything_else_is_named(before, after, reason):
    task = task_for(Through(before=before, after=after), (1, 6, 6), 0.01)
    with pytest.raises(Skip, match=reason):
        lowered(task.model, task.images)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_compiled_model_is_opaque():
    task = task_for(torch.jit.script(linear()), (1, 6, 6), 0.01)
    with pytest.raises(Skip, match="opaque"):
        lowered(task.model, task.images)


def test_a_model_that_is_not_what_was_captured_is_refused():
    module = Through()
    task = task_for(module, (1, 6, 6), 0.01)
    module.before = lambda images: images * (1 if len(images) == 1 else 1.01)
    with pytest.raises(Skip, match="do not give the model's outputs"):
        bounds(task)


def test_a_large_model_is_refused_by_its_size():
    module = nn.Sequential(
        nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 7), nn.AdaptiveAvgPool2d(1)
    )
    task = task_for(module, (1, 32, 32), 0.01, count=2)
    with pytest.raises(Skip, match="too large"):
        lowered(task.model, task.images)


@pytest.fixture(scope="module")
def small():
    module = seeded(lambda: convolutional(2), seed=1)
    task = task_for(module, (1, 1, 2), 0.1, count=24)
    return module, bounds(task, effort=0).proved


@pytest.mark.parametrize(
    "after",
    [
        lambda logits: logits.softmax(1),
        lambda logits: logits.log_softmax(-1).flip(1),
        lambda logits: logits.softmax(1).log()[:, [1, 2, 0]],
        lambda logits: logits.detach(),
    ],
)
def test_what_leaves_the_decision_alone_leaves_the_proofs_alone(small, after):
    module, proved = small
    task = task_for(Through(module, after=after), (1, 1, 2), 0.1, count=24)
    assert bounds(task, effort=0).proved.equal(proved) and 0 < proved.sum() < 24


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_nearly_every_image_is_proved_or_broken_as_exhaustive_search_has_it(norm, targeted):
    module = seeded(lambda: dense(2, 16, 16, 16, 3), seed=1)
    task = task_for(module, (1, 1, 2), 0.25, norm, count=30, targeted=targeted)
    decisions = torch.stack([module(grid_around(task, i, 4000)).argmax(1) for i in range(30)], 1)
    breakable, proof = task.criterion.is_met(decisions).any(0), bounds(task)
    broken = task.confirmed(proof.counterexamples)
    assert task.threat.allows(proof.counterexamples, task.images, task.eps).all()
    assert not (proof.proved & breakable).any() and broken.any()
    assert (proof.proved | broken).sum() >= 28
    assert bounds(task, effort=0).proved.sum() < proof.proved.sum()


@pytest.mark.parametrize(
    "build",
    [
        partial(resnet, depth=8),
        alexnet,
        cnn,
        partial(ecoc, width=0.25),
        partial(ecoc, activation="logistic", bits_per_branch=2, width=0.25),
    ],
)
def test_the_built_in_models_are_covered(build):
    images, labels = labelled(shape=(1, 6, 6))
    data = harness.Data(harness.Split(images, labels), lambda: harness.Split(images, labels))
    module = seeded(lambda: build(data).network)
    assert bounds(task_for(module, (1, 6, 6), 1e-5), effort=0).proved.sum() >= 5


def test_adapters_and_defenses_in_a_run(run):
    shape = (3, 6, 6)
    images, labels = labelled(24, model=linear(2, shape), shape=shape)
    one_logit = Through(linear(2, shape), after=lambda logits: logits[:, 1:] - logits[:, :1])
    adapted = {"normalize": {"mean": 0.3, "std": 0.8}, "size": 4, "scale": 2, "output": 1}
    adapted |= {"channel_order": "bgr", "class_names": ["1", "0"], "check_setup": False}
    written = suite(["pgd"], {"plain": linear(2, shape), "one-logit": one_logit}, (images, labels))
    written["data"]["class_names"] = ["0", "1"]
    pair = Through(linear(2, (3, 4, 4)), after=lambda logits: (-logits, logits))
    written["models"] |= {
        "adapted": {"use": "python", "factory": lambda: pair, **adapted},
        "blurred": {"from": "plain", "defenses": [{"use": "gaussian-blur", "sigma": 0.4}]},
        "rejecting": {"from": "plain", "reject": {"confidence_below": 0.51}},
        "rounded": {"from": "plain", "defenses": ["bit-depth"]},
    }
    written["threats"]["t"]["eps"] = 0.005
    results = run(written | {"certificates": ["bounds"]})
    rows = results.headline.set_index("model")
    # On an affine model both the proof and the attack are exact.
    covered = rows.drop(["rounded", "rejecting"])
    assert covered.certified_accuracy.equals(covered.robust_accuracy)
    assert (
        (covered.robust_accuracy > 0) & (covered.robust_accuracy < covered.clean_accuracy)
    ).all()
    assert rows.certified_accuracy["rejecting"] == rows.certified_accuracy["plain"]
    assert rows.certified_accuracy.isna()["rounded"]
    checks = results["certificates"].set_index("model")
    assert "`round`" in checks.reason["rounded"] and checks.broken["plain"] > 0


def test_a_negative_effort_is_refused(run):
    with pytest.raises(harness.InputError, match="effort"):
        run(suite(certificates={"bounds": {"effort": -1}}))
