"""A wrapped attack gives the images of a direct call to its library."""

import numpy as np
import pytest
import torch
from library_cases import SEED, attacked, digits, task_for

import common
from harness.search import seeded
from harness_libraries.art.bridge import evasion

torchattacks = pytest.importorskip("torchattacks")

BOTH = ("untargeted", "targeted")
# The wrapper's name, norm and options; then the library's class and its whole call.
ART_CALLS = [
    ("fgsm", "linf", {}, "FastGradientMethod", {"eps": 0.3}),
    ("fgsm", "l2", {}, "FastGradientMethod", {"eps": 3.0, "norm": 2}),
    (
        "pgd",
        "linf",
        {"max_iter": 5, "num_random_init": 1},
        "ProjectedGradientDescent",
        {"eps": 0.3, "eps_step": 0.15, "max_iter": 5, "num_random_init": 1},
    ),
    (
        "pgd",
        "l2",
        {"max_iter": 20},
        "ProjectedGradientDescent",
        {"eps": 3.0, "eps_step": 0.75, "max_iter": 20, "norm": 2},
    ),
    ("cw", "l2", {"initial_const": 5}, "CarliniL2Method", {"initial_const": 5, "batch_size": 128}),
    (
        "apgd",
        "l1",
        {"max_iter": 10},
        "AutoProjectedGradientDescent",
        {"eps": 20.0, "eps_step": 40.0, "max_iter": 10, "norm": 1},
    ),
]
TORCHATTACKS_CALLS = [
    ("fgsm", "linf", {}, "FGSM", {"eps": 0.3}),
    ("pgd", "linf", {}, "PGD", {"eps": 0.3, "alpha": 0.075}),
    ("pgd", "l2", {"alpha": 0.5}, "PGDL2", {"eps": 3.0, "alpha": 0.5}),
    ("cw", "l2", {"c": 100, "lr": 0.2}, "CW", {"c": 100, "lr": 0.2}),
    ("mifgsm", "linf", {"decay": 0.5}, "MIFGSM", {"eps": 0.3, "alpha": 0.075, "decay": 0.5}),
    ("square", "linf", {"n_queries": 300}, "Square", {"eps": 0.3, "n_queries": 300}),
    ("onepixel", "l0", {}, "OnePixel", {"pixels": 10}),
]


def assert_same(found, direct, task):
    assert not torch.equal(direct, task.images)
    torch.testing.assert_close(found, direct.detach(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("goal", BOTH)
@pytest.mark.parametrize(("name", "norm", "options", "method", "call"), ART_CALLS)
def test_art_agrees_with_a_direct_call(name, norm, options, method, call, goal):
    task, method = task_for(norm, goal), getattr(evasion(), method)
    from art.estimators.classification import PyTorchClassifier

    estimator = PyTorchClassifier(
        digits()[0],
        torch.nn.CrossEntropyLoss(),
        (3, 8, 8),
        10,
        clip_values=(0, 1),
        device_type="cpu",
    )
    with seeded(SEED):
        direct = method(estimator, targeted=task.targeted, **call).generate(
            task.images.numpy(), task.goals.numpy()
        )
    assert_same(attacked(f"art.{name}", task, **options), torch.from_numpy(direct), task)


@pytest.mark.parametrize("goal", BOTH)
@pytest.mark.parametrize(("name", "norm", "options", "method", "call"), TORCHATTACKS_CALLS)
def test_torchattacks_agrees_with_a_direct_call(name, norm, options, method, call, goal):
    task = task_for(norm, goal)
    direct = getattr(torchattacks, method)(digits()[0], **call)
    direct.seed = SEED
    if task.targeted:
        direct.set_mode_targeted_by_label()
    with seeded(SEED):
        images = direct(task.images, task.goals)
    assert_same(attacked(f"torchattacks.{name}", task, **options), images, task)


@pytest.mark.parametrize(("model", "eps"), [("mnist-trades", 0.4), ("cifar10-resnet20", 2 / 255)])
def test_the_three_fgsms_agree_image_for_image(model, eps, real_data, run):
    names = ["fgsm", "art.fgsm", "torchattacks.fgsm"]
    threat = {"norm": "linf", "eps": eps}
    results = run(
        {
            "data": common.data_entry(model, 48),
            "models": {model: common.model_entry(model)},
            "threats": {"any": threat, "aimed": threat | {"target": "random"}},
            "attacks": names,
        }
    )
    for goal in ("any", "aimed"):
        trials = [each for each in results.trials if each.threat == goal]
        native, *wrapped = map(results.adversarial_images, trials)
        assert len(wrapped) == 2
        for images in wrapped:
            # A gradient that is zero but for rounding may take either sign.
            assert (np.abs(images - native) > 1e-6).mean((1, 2, 3)).max() < 2e-3
        samples = results.samples[results.samples.threat == goal]
        predictions = [list(samples[samples.attack == name].prediction) for name in names]
        assert predictions[0] == predictions[1] == predictions[2]
    assert results.headline.success_rate.max() > 0
