"""The searches, against the closed form for a linear classifier."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from patch_cases import COLOUR, GREY, breakable, favouring_the_first, task_on

from harness_attacks.decision.attack import decision
from harness_attacks.diagnosis import Diagnosis
from harness_attacks.patch import race
from harness_attacks.square import square
from harness_attacks.strongest.attack import strongest
from harness_patch.api import Patch
from toys import Through, codes, labelled, row, suite

# At these leads of the first class, a patch of side 2 breaks some of the images and not all.
LEADS = {COLOUR: 9, GREY: 4}


def broken(task, found):
    assert task.threat.allows(found, task.images, task.eps).all()
    return task.confirmed(found)


def truth(model, task):
    exact = breakable(model, task.images, task.labels, task.eps)
    assert 3 <= exact.sum() <= len(exact) - 3
    return exact


@pytest.mark.parametrize(
    ("shape", "classes", "targeted"), [(COLOUR, 2, True), (GREY, 2, False), (COLOUR, 4, False)]
)
def test_gradients_break_exactly_what_can_be_broken(shape, classes, targeted):
    model = favouring_the_first(shape, LEADS[shape] + 2.5 * (classes > 2), classes)
    task = task_on(model, shape, 2, targeted)
    assert torch.equal(broken(task, strongest(task)), truth(model, task))
    diagnosis = Diagnosis.of(task.notes)
    assert not (diagnosis.hampered or diagnosis.broken_without_gradients)


def test_scores_break_exactly_what_can_be_broken():
    model = favouring_the_first(GREY, LEADS[GREY])
    task = task_on(model, GREY, 2)
    assert torch.equal(broken(task, square(task, steps=400)), truth(model, task))


def test_decisions_break_most_of_what_can_be_broken():
    model = favouring_the_first(GREY, LEADS[GREY])
    task = task_on(model, GREY, 2)
    assert broken(task, decision(task, queries=400)).sum() >= 0.75 * truth(model, task).sum()


def test_scores_and_decisions_find_a_large_patch_that_luck_would_not():
    model = favouring_the_first(COLOUR, 0)
    task = task_on(model, COLOUR, 6, count=8)
    # Each image is far on its own side, so that a random patch does not turn it.
    slopes = model[1].weight.diff(dim=0).view(COLOUR).sign() * (2 * task.labels - 1).view(
        -1, 1, 1, 1
    )
    task = replace(task, images=task.images + 0.12 * slopes)
    luck = sum(task.confirmed(task.region.random(task.generator)).sum() for _ in range(200))
    assert breakable(model, task.images, task.labels, 6).all() and not luck
    assert broken(task, square(task, steps=300)).all()
    assert broken(task, decision(task, queries=1000)).sum() >= 6


@pytest.mark.parametrize(
    "disguise",
    [
        {"before": lambda images: (images * 255).round() / 255},
        {"after": lambda logits: (1000 * logits).softmax(1).detach()},
    ],
    ids=["rounded", "saturated and detached"],
)
def test_a_masked_model_is_broken_like_the_plain_one(disguise):
    model = favouring_the_first(COLOUR, LEADS[COLOUR])
    task = task_on(model, COLOUR, 2, seen_as=Through(model, **disguise))
    assert torch.equal(broken(task, strongest(task)), truth(model, task))
    assert Diagnosis.of(task.notes).made_a_detour


def test_a_random_model_is_fooled_where_the_plain_one_can_be():
    model = favouring_the_first(GREY, LEADS[GREY])
    noisy = Through(model, before=lambda images: images + 0.01 * torch.randn_like(images))
    task = task_on(model, GREY, 2, count=16, seen_as=noisy)
    assert torch.equal(model(strongest(task)).argmax(1) != task.labels, truth(model, task))


def test_few_patches_at_once_find_the_same(monkeypatch):
    model = favouring_the_first(COLOUR, LEADS[COLOUR])
    task, sizes, ascend = task_on(model, COLOUR, 2), [], race._ascend
    monkeypatch.setattr(race, "MOST_VALUES", 1)
    monkeypatch.setattr("harness.search.steering.batch_size", lambda *_: 20)
    monkeypatch.setattr(
        race, "_ascend", lambda *given: sizes.append(len(given[2])) or ascend(*given)
    )
    assert torch.equal(broken(task, strongest(task)), truth(model, task))
    assert max(sizes) == 20


@pytest.mark.parametrize("side", [1, 6])
def test_the_smallest_and_the_largest_patch_on_one_image(side):
    model = favouring_the_first((1, 6, 6), 6)
    task = task_on(model, (1, 6, 6), side, count=1)
    for found in (strongest(task, effort=2), square(task, steps=40), decision(task, queries=40)):
        assert broken(task, found).item() == (side == 6)


def test_pgd_keeps_the_contract_under_it(attack_contract):
    attack_contract("pgd", Patch(eps=3), steps=5)


def test_a_suite_nears_the_true_figure_under_every_access(run):
    model = favouring_the_first(GREY, LEADS[GREY])
    data = labelled(40, model=model, shape=GREY)
    threats = {"gradients": {"use": "patch", "eps": 2}}
    for access in ("scores", "labels"):
        threats[access] = threats["gradients"] | {"access": access, "queries": 150}
    attacks = ["strongest", "pgd"]
    results = run(suite(attacks, model, data) | {"threats": threats})
    true = 1 - breakable(model, *data, 2).float().mean().item()
    for threat in threats:
        worst = row(results, threat=threat)
        assert (
            true - 1e-6 < worst.robust_accuracy < true + (0.15 if threat != "gradients" else 1e-6)
        )
        assert worst.strong and not worst.doubted
        assert worst.success_rate_8bit == worst.success_rate
    assert row(results, "pgd", threat="gradients").robust_accuracy < 1
    assert results.samples.queries.max() == 150
    assert "gradient-masking" not in codes(results)


def test_random_search_beats_pgd_on_an_honest_network_without_a_finding(run, real_data):
    nets = Path(__file__).parents[3] / "benchmarks" / "nets.py"
    weights = str(real_data / "checkpoints" / "mnist-certified.pth")
    results = run(
        {
            "data": {"use": "mnist", "root": str(real_data / "data" / "mnist"), "samples": 40},
            "models": {"m": {"use": "python", "factory": f"{nets}:certified", "weights": weights}},
            "threats": {"t": {"use": "patch", "eps": 4}},
            "attacks": {"strongest": None, "pgd": None, "square": {"steps": 100}},
        }
    )
    left = results.summary.set_index("attack").robust_accuracy
    assert left["strongest"] <= 0.05 and left["square"] + 0.3 < left["pgd"]
    assert "gradient-masking" not in codes(results)
