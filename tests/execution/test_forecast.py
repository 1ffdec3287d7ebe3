"""The estimates of `harness check`, under a clock that only the model's passes move."""

import pytest
import torch
from torch import nn

import harness
from harness.execution.spans import Span
from harness.search import Classifier
from harness.search.traits import Work
from harness_attacks.fgsm import fgsm
from toys import Through, labelled, linear, plugin, suite

PASS_SECONDS = 0.01


class Clock:
    now = 0.0


@pytest.fixture
def clock(monkeypatch, empty_cache):
    clock, outputs = Clock(), Classifier.outputs

    def timed(model, images, **keywords):
        clock.now += PASS_SECONDS * len(images)
        return outputs(model, images, **keywords)

    monkeypatch.setattr("time.perf_counter", lambda: clock.now)
    # Outside the model, since a model that held the clock would change with it.
    monkeypatch.setattr(Classifier, "outputs", timed)
    return clock


def spending(task, *, steps: int = 50, spent: int = 50):
    for _ in range(spent):
        task.model(task.images)
    return task.images


def failing(task, *, steps: int = 5000):
    raise RuntimeError("no luck")


def check(attack, data, model=None, options=None, **more):
    written = suite({"a": options or {}}, model, data, **more)
    return harness.check(written, plugins=plugin(a=attack), progress=False)


def declaring(**traits):
    @harness.attack(**traits)
    def attack(task, *, steps: int = 50):
        return task.images

    return attack


def test_the_range_holds_the_time_of_a_run(clock, run, monkeypatch):
    attacks = {"fgsm": {}, "pgd": {"steps": 10}, "square": {"steps": 50}}
    written, times = suite(attacks, data=labelled(12), eps=[0.002, 0.05]), []
    forecast, execute = harness.check(written, progress=False), harness.runner.execute
    monkeypatch.setattr(
        "harness.runner.execute", lambda *a: times.extend([clock.now, execute(*a) or clock.now])
    )
    run(written)
    low, high = forecast.seconds_range
    assert 0 < low < times[1] - times[0] < high < 8 * (times[1] - times[0])
    assert "if the images break at once, up to 0:0" in str(forecast)


@pytest.mark.parametrize(
    ("traits", "threat", "passes"),
    [
        ({}, {}, 50),
        ({"passes": 3}, {}, 150),
        ({"work": lambda setting: Work(1, 2 * setting.options.steps, per_chunk=1000)}, {}, 110),
        ({"gradient": False, "passes": 100}, {"access": "labels", "queries": 70}, 70),
    ],
)
def test_it_goes_by_the_declared_work_on_the_correct_images(
    clock, monkeypatch, traits, threat, passes
):
    monkeypatch.setattr("harness.execution.estimator.PILOT_SECONDS", 0)
    forecast = check(declaring(**traits), labelled(200, wrong=100), threat=threat)
    # The judge and the probes take the rest.
    assert 400 < forecast.seconds / PASS_SECONDS - 100 * passes < 1200


@pytest.mark.parametrize("spent", [2, 20])
def test_a_pilot_narrows_a_long_range_and_stores_nothing(clock, empty_cache, spent):
    start = clock.now
    forecast = check(spending, labelled(1000), options={"steps": 1000, "spent": spent})
    low, high = forecast.seconds_range
    assert low < 1000 * (spent + 2) * PASS_SECONDS < high < 6 * low
    assert forecast.measured and clock.now - start < 20 + 30  # The checks take passes too.
    assert check(spending, labelled(1000), options={"steps": 1000, "spent": spent}).cached == 0


def test_a_pilot_allows_for_hard_images_that_it_did_not_meet(clock):
    def fooling(task, *, steps: int = 1000):
        return fgsm(task)(task.eps)

    forecast = check(fooling, labelled(1000), eps=0.3)
    assert forecast.measured
    assert forecast.seconds_range[1] > 0.02 * 1000 * 1000 * PASS_SECONDS > forecast.seconds


def test_a_pilot_that_met_every_image_leaves_no_room_for_harder_ones(clock):
    def fooling(task, *, steps: int = 1000):
        return fgsm(task)(task.eps)

    # One image that took all its steps would add ten seconds.
    some, every = (check(fooling, labelled(count), eps=0.3).seconds_range[1] for count in (65, 64))
    assert some - every > 1000 * PASS_SECONDS


def test_a_pilot_that_fails_or_overruns_leaves_the_declared_range(clock):
    assert not check(failing, labelled()).measured
    start = clock.now
    assert not check(spending, labelled(), options={"steps": 10**6, "spent": 10**6}).measured
    assert clock.now - start < 20 + 30


def test_a_model_without_a_gradient_gets_no_pilot(clock):
    service = Through(after=torch.Tensor.detach)
    assert not check(declaring(gradient=False, passes=100), labelled(), service).measured
    assert check(declaring(gradient=False, passes=100), labelled()).measured


def test_cached_units_stand_in_for_a_pilot(clock, run, monkeypatch):
    monkeypatch.setattr("harness.execution.estimator.pilot", None)
    written, plugins = suite({"a": {"steps": 10**4}}, data=labelled(600)), plugin(a=spending)
    done = run(written, plugins=plugins, overrides={"data.samples": 256}).record["units"]
    forecast = harness.check(written, plugins=plugins)
    low, high = forecast.seconds_range
    assert forecast.cached == done["computed"]
    assert low < (600 - 256) * 52 * PASS_SECONDS < high < 3 * low
    assert "going by some of the images" in str(forecast)


def test_a_curve_is_timed_once(clock, tmp_path, monkeypatch):
    for epoch in range(3):
        torch.save(linear(seed=epoch).state_dict(), tmp_path / f"epoch-{epoch}.pt")
    timed, model_pace = [], harness.execution.estimator.model_pace
    monkeypatch.setattr(
        "harness.execution.estimator.model_pace", lambda *a: timed.append(1) or model_pace(*a)
    )
    entry = {"use": "python", "factory": linear, "weights": str(tmp_path / "epoch-*.pt")}
    written = suite(data=labelled(model=linear(seed=2)))
    forecast = harness.check(written | {"models": {"m": entry | {"check_setup": False}}})
    assert len(timed) == 1 and forecast.measured


def test_training_is_estimated_and_not_done(clock):
    model = Through(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)))
    weights = model.inner[1].weight.clone()
    train = {"epochs": 2, "adversarial": {"eps": 0.1, "steps": 3}}
    written = suite(["pgd"], model) | {"data": "digits"}
    forecast = harness.check(written, overrides={"models.m.train": train})
    low, high = forecast.training_seconds_range
    assert low < 2 * 1198 * (1 + 3) * PASS_SECONDS < forecast.training_seconds < high < 9 * low
    assert forecast.untrained == ["m"] and not forecast.measured
    assert model.inner[1].weight.equal(weights)


def test_the_span_of_a_share_at_its_extremes():
    assert Span.of_share(0, 10).high == pytest.approx(1 - 0.05**0.1)
    assert Span.of_share(1, 10).low == pytest.approx(0.05**0.1)
