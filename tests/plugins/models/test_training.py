import itertools
import resource
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from harness import Fitting, InputError, Split
from harness.search import seeded
from harness_models.api import Training, fit
from harness_models.checkpoints import Checkpoint
from harness_models.objectives import reverse_cross_entropy
from harness_models.wide_groups import group_by_group
from toys import labelled, linear, row


def digits(**models):
    threats = {"t": {"norm": "linf", "eps": 0.15}}
    return {"data": {"use": "digits"}, "models": models, "threats": threats, "attacks": ["pgd"]}


def test_training_is_seeded_cached_and_shown(run, empty_cache, capsys, monkeypatch, tmp_path):
    written = digits(cnn={"use": "cnn", "train": {"epochs": 3}})
    first = run(written, progress=True)
    assert "Training cnn" in capsys.readouterr().err
    assert row(first).clean_accuracy > 0.95
    run(written, progress=True, fresh=True)
    assert "Training" not in capsys.readouterr().err
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "other"))
    models = [run(written, overrides={"seed": seed}).record["models"] for seed in (0, 1)]
    assert first.record["models"] == models[0] != models[1]


def test_each_kind_of_training_learns_and_adversarial_ones_resist(run):
    def mlp(**options):
        return {"use": "mlp", "hidden": 64, "train": {"epochs": 8, **options}}

    hardened = {
        method: mlp(adversarial={"method": method, "eps": 0.15, "steps": 3})
        for method in ("fgsm", "pgd", "trades")
    }
    others = {"plain": mlp(), "reverse": mlp(loss="reverse-cross-entropy"), "noisy": mlp(noise=0.2)}
    rows = run(digits(**others, **hardened)).headline.set_index("model")
    assert (rows["clean_accuracy"] > 0.88).all()
    assert (rows["robust_accuracy"][list(hardened)] > rows["robust_accuracy"]["plain"] + 0.15).all()


@pytest.mark.parametrize("callers_autocast", [False, True])
def test_training_in_bfloat16_learns(run, empty_cache, monkeypatch, callers_autocast):
    monkeypatch.setattr("harness_models.training.has_fast_bfloat16", lambda device: True)
    written = digits(m={"use": "mlp", "hidden": 32}) | {"attacks": {}}
    with torch.autocast("cpu") if callers_autocast else nullcontext():
        assert row(run(written, overrides={"data.size": 16})).clean_accuracy > 0.9


def test_reverse_cross_entropy_by_hand():
    outputs = -torch.tensor([[0.1, 0.3, 0.6]]).log()
    expected = -(np.log(0.3) + np.log(0.6)) / 2
    assert reverse_cross_entropy(outputs, torch.tensor([0])) == pytest.approx(expected)


@pytest.mark.parametrize(("seconds", "redone"), [(600, 3), (0, 2)])
def test_interrupted_training_goes_on_from_its_checkpoint(tmp_path, monkeypatch, seconds, redone):
    monkeypatch.setattr("harness_models.checkpoints.SECONDS_BETWEEN", seconds)
    images, labels = labelled(64)
    split, training = (
        Split(images.numpy(), labels),
        Training(epochs=3.5, noise=0.1, shift=1, flip=True),
    )

    def train(checkpoint, stop_at=None):
        model, steps = linear(seed=1), itertools.count()

        def loss(outputs, labels):
            if next(steps) == stop_at:
                raise KeyboardInterrupt
            return torch.nn.functional.cross_entropy(outputs, labels)

        with seeded(0):
            fit(model, split, training, Fitting(checkpoints=iter([checkpoint])), loss)
        return model.state_dict(), next(steps)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "checkpoint", stop_at=5)
    (resumed, resumed_steps), (whole, steps) = train(tmp_path / "checkpoint"), train(None)
    assert (resumed_steps, steps) == (redone, 7)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_full_disk_is_named_and_spares_the_last_checkpoint(tmp_path):
    model = torch.nn.Linear(200, 200)
    checkpoint = Checkpoint(tmp_path / "checkpoint", model, torch.optim.AdamW(model.parameters()))
    checkpoint.save(1, ())
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            checkpoint.save(2, ())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert checkpoint.restore() == (1, ())


def test_training_needs_training_images(run):
    written = digits(m={"use": "mlp"}) | {"data": {"use": "python", "factory": labelled}}
    with pytest.raises(InputError, match="needs training images"):
        run(written)


def test_wide_groups_train_one_by_one_with_the_same_gradients():
    layer = torch.nn.Conv2d(256, 6, 3, stride=2, padding=1, groups=2)
    images = torch.rand(2, 256, 4, 4)

    def gradients():
        outputs = layer(images)
        return outputs.grad_fn.name(), torch.autograd.grad(outputs.square().sum(), layer.weight)

    with group_by_group(layer):
        split = gradients()
    whole = gradients()
    assert whole[0].startswith("Convolution") and split[0] != whole[0]
    torch.testing.assert_close(split[1], whole[1], rtol=1e-4, atol=1e-4)
