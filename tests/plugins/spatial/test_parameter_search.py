"""`strongest` under transformations, against a dense grid and against closed forms."""

import pytest
import torch
from poses import blobs, network

import harness
from harness.authoring.lighting import Lighting
from harness.search import Classifier, decide, seeded
from harness_attacks.strongest.attack import strongest
from harness_spatial.threat import Spatial
from toys import Through, boundary_distances, labelled, linear, row, suite

THREAT = Spatial(eps=8, shift=0.5)
STEPS = torch.linspace(-1, 1, 31), torch.linspace(-1, 1, 5), torch.linspace(-1, 1, 5)
GRID = torch.cartesian_prod(*STEPS) * torch.tensor([8, 0.5, 0.5])


class Offsets(harness.Transformation):
    """The L∞ ball of a 6×6 image, as 36 parameters."""

    name = "offsets"

    def limits(self, eps):
        return {f"pixel {place}": eps for place in range(36)}

    def render(self, images, parameters):
        return images + parameters.view_as(images)


def task_on(module, data, threat, targeted=False):
    images, labels = data
    model = Classifier.of(module.requires_grad_(False), images)
    model.cost.forward = model.cost.backward = 0
    targets = (labels + 1) % model.classes if targeted else None
    generator = torch.Generator().manual_seed(0)
    return harness.Task(model, images, labels, targets, threat, threat.eps[0], generator)


def broken(task, proposals):
    return task.criterion.is_met(decide(task.ask(proposals)))


def on_the_grid(task):
    """Whether each pose breaks each image."""
    rows = torch.arange(len(task.images)).repeat(len(GRID))
    outputs = task.ask(GRID.repeat_interleave(len(task.images), 0), rows)
    return task.criterion.is_met(decide(outputs).view(len(GRID), -1))


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(
    ("form", "most_passes"),
    [
        (None, 775 / 5),
        (lambda logits: (300 * logits).softmax(1).detach(), 775 / 3),
        (lambda logits: torch.eye(4)[logits.argmax(1)], 1000),
    ],
    ids=["logits", "saturated probabilities", "classes"],
)
def test_it_breaks_all_that_the_grid_breaks(form, most_passes, targeted):
    task = task_on(Through(network(), after=form), blobs(40), THREAT, targeted)
    found = strongest(task)
    assert task.model.cost.forward < most_passes * 40 and "hampered" not in task.notes
    ours, grid = broken(task, found), on_the_grid(task).any(0)
    assert 2 < grid.sum() < 36 and ours[grid].all()
    assert THREAT.allows(found, task.images, 8).all()


def test_effort_finds_a_needle_that_the_default_misses():
    """Class 1 wins only where both parameters are within 0.006 of a point inside the limits."""

    def outputs(images):
        flat = images.flatten(1)
        place = torch.stack([flat.mean(1) - 0.5, (flat[:, 1] - flat[:, 0]) / 0.2 - 1], 1)
        inside = (place - torch.tensor([0.07, -0.11])).abs().amax(1) < 0.006
        return torch.eye(2)[inside.long()]

    images = torch.tensor([0.4, 0.6]).repeat(20, 1, 1, 1)
    data = images, torch.zeros(20, dtype=torch.long)
    task = task_on(Through(outputs), data, Lighting(eps=0.2))
    little, much = (broken(task, strongest(task, effort=effort)).sum() for effort in (1, 8))
    assert little < 14 < much


def test_on_a_random_model_it_beats_the_pose_that_one_draw_picks():
    data = blobs(24)
    noisy = Through(network(), after=lambda logits: logits + 0.02 * torch.randn_like(logits))
    with seeded(0):
        task = task_on(noisy, data, THREAT)
        ours, picked = strongest(task), GRID[on_the_grid(task).byte().argmax(0)]
        ours, picked = (
            torch.stack([broken(task, each) for _ in range(50)]).float().mean()
            for each in (ours, picked)
        )
    assert ours > picked + 0.1
    assert ours >= on_the_grid(task_on(network(), data, THREAT)).any(0).float().mean() - 0.15


def test_lighting_on_a_linear_model_has_its_worst_case_in_a_corner():
    model, (images, labels) = linear(), labelled(100)
    centred = images - images.mean((1, 2, 3), keepdim=True)
    corners = [images + b + c * centred for b in (-0.03, 0.03) for c in (-0.03, 0.03)]
    truth = torch.stack([model(each).argmax(1) != labels for each in corners]).any(0)
    task = task_on(model, (images, labels), Lighting(eps=0.03))
    assert 10 < truth.sum() < 90 and broken(task, strongest(task)).equal(truth)


@pytest.mark.parametrize(
    ("form", "reason"),
    [(None, None), (torch.detach, "no gradient"), (lambda o: torch.eye(4)[o.argmax(1)], "flat")],
)
def test_many_parameters_take_a_gradient_or_else_are_not_strong(form, reason):
    data = labelled(30)
    truth = boundary_distances(linear(), data[0]) < 0.01
    task = task_on(Through(after=form), data, Offsets(eps=0.01))
    ours = broken(task, strongest(task))
    assert 5 < truth.sum() < 25
    if reason:
        assert reason in task.notes["hampered"] and ours.any()
    else:
        assert ours.equal(truth) and "hampered" not in task.notes


def test_an_outsider_gets_further_with_more_queries_and_never_past_the_limit(run):
    pose, models = {"use": "spatial", "eps": 8, "shift": 0.5}, {"m": network()}
    models["noisy"] = Through(network(), before=lambda x: x + 0.002 * torch.randn_like(x))
    threats = {
        "inside": pose,
        "one": pose | {"access": "labels", "queries": 1},
        "labels": pose | {"access": "labels", "queries": 150},
        "scores": pose | {"access": "scores", "queries": 150},
        "endless": pose | {"access": "scores"},
    }
    results = run(suite(["strongest"], models, blobs(12)) | {"threats": threats})
    assert results.exit_status == 0 and results.headline["strong"].all()
    left = {name: row(results, model="m", threat=name).robust_accuracy for name in threats}
    assert left.pop("one") > left["inside"] > 0 and len(set(left.values())) == 1
    assert row(results, model="noisy", threat="scores").robust_accuracy <= left["scores"] + 0.1
    for name in ("labels", "scores"):
        images = results.samples.query("model == 'm' and attack == 'strongest' and threat == @name")
        assert set(images.query("not success")["queries"]) == {150}
        assert row(results, "strongest", model="m", threat=name).backward == 0


@pytest.mark.parametrize("attack", ["strongest", "grid"])
def test_both_searches_keep_the_contract(attack_contract, attack):
    options = {"angles": 3, "shifts": 3} if attack == "grid" else {}
    attack_contract(attack, Spatial(eps=10, shift=1), **options)
