"""The estimates of `harness check`, under a clock that only the model's passes move."""

import pytest
from torch import nn

import harness
from harness.search import Classifier
from toys import Through, labelled, plugin, suite


@pytest.fixture
def model(monkeypatch, empty_cache):
    """Each image that it sees takes a second."""
    seen, forward = [], Classifier.forward
    monkeypatch.setattr("time.perf_counter", lambda: float(sum(seen)))
    # Outside the model, since a model that held the count would change with it.
    monkeypatch.setattr(Classifier, "forward", lambda *a: seen.append(len(a[1])) or forward(*a))
    return Through()


def test_an_attack_is_estimated_by_its_steps_and_then_by_its_cached_units(model, run):
    def lazy(task, *, steps: int = 50):
        task.model(task.images)
        return task.images

    plugins = plugin(lazy=lazy)
    written = suite(["lazy"], model, labelled(600))
    before = harness.check(written, plugins=plugins)
    assert (before.cached, before.seconds) == (0, 600 * 50 * 2)
    done = run(written, plugins=plugins, overrides={"data.samples": 256}).record["units"]
    after = harness.check(written, plugins=plugins)
    assert (after.units, after.cached, after.seconds) == (before.units, done["computed"], 600 - 256)
    assert "Attacks: roughly 0:05:44." in str(after)


def test_training_is_estimated_and_not_done(model):
    model.inner = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    weights = model.inner[1].weight.clone()
    train = {"epochs": 2, "adversarial": {"eps": 0.1, "steps": 3}}
    written = suite(["fgsm"], model) | {"data": "digits"}
    forecast = harness.check(written, overrides={"models.m.train": train})
    assert (forecast.untrained, forecast.training_seconds) == (["m"], 2 * 1198 * (1 + 3) * 2)
    assert model.inner[1].weight.equal(weights)
