"""The threat `spatial`: its rendering against SciPy, and a run from end to end."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from poses import SHAPE, blobs, network, posed_by_scipy
from scipy import ndimage

import harness
from harness_spatial.threat import Spatial
from toys import Through, plugin, row, suite

POSE = {"use": "spatial", "eps": [0, 8], "shift": 0.5}
NAMES = ["angle", "right", "down"]


def under(threat, attacks=("strongest",), count=24, **more):
    models = more.pop("models", network())
    return suite(attacks, models, blobs(count), **more) | {"threats": {"t": threat}}


def rendered(images, pose):
    return Spatial(eps=180).images_of(torch.tensor([pose] * len(images)), images)


@pytest.mark.parametrize("shape", [(1, 9, 9), (3, 8, 15), (3, 14, 5)])
@pytest.mark.parametrize("pose", [(0.0, 0, 0), (30.0, 0, 0), (0, 1.25, -2), (-117.0, -0.5, 1.5)])
def test_it_renders_as_scipy_does(shape, pose):
    images = torch.rand(2, *shape)
    assert rendered(images, pose).allclose(posed_by_scipy(images, [pose] * 2), atol=1e-5)


def test_it_turns_anticlockwise_and_then_shifts():
    images = torch.rand(1, 1, 7, 12)
    turned = ndimage.rotate(images, 25, (2, 3), reshape=False, order=1, mode="grid-constant")
    expected = ndimage.shift(turned, (0, 0, 1, 2), order=0)
    assert np.allclose(rendered(images, (25.0, 2, 1))[..., 1:, 2:], expected[..., 1:, 2:], 0, 1e-5)


def test_it_keeps_the_contract(threat_contract):
    threat_contract(Spatial(eps=20, shift=1.5))


@pytest.mark.parametrize(
    ("threat", "words"),
    [
        ({"eps": 200}, "at most 180 degrees"),
        ({"eps": 5, "shift": 10}, "10×14 out of sight"),
        ({"eps": 5, "shift": -1}, "greater than or equal to 0"),
    ],
)
def test_bad_budgets_are_refused(threat, words):
    with pytest.raises(harness.InputError, match=words):
        harness.check(under({"use": "spatial", **threat}))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    models = {"a": network(), "b": network(blur=0.3)}
    written = under(POSE, ["strongest", "grid", "pgd"], models=models, analyses=["transfer"])
    written["threats"]["ball"] = {"norm": "linf", "eps": 0}
    out = tmp_path_factory.mktemp("out")
    return harness.run(written | {"reports": ["png"]}, out=out, progress=False)


def poses_of(results, model):
    table = pd.read_csv(results.folder / "parameters.csv")
    return table.query("model == @model and attack == 'strongest' and eps == 8")


def samples_of(results, model, attack="strongest"):
    return results.samples.query("model == @model and attack == @attack and eps == 8")


def test_a_shift_alone_breaks_some_and_a_turn_more(results):
    assert results.exit_status == 0
    shifted, turned = (row(results, model="a", threat="t", eps=eps) for eps in (0, 8))
    assert 1 == shifted.clean_accuracy > shifted.robust_accuracy > turned.robust_accuracy > 0
    assert shifted.strong and turned.strong and not turned.doubted
    assert turned.robust_accuracy <= row(results, "grid", model="a", eps=8).robust_accuracy
    assert row(results, "pgd", model="a", eps=8).status == "skipped"
    assert not results["parameters"].query("eps == 0")["angle"].any()


def test_each_listed_pose_is_allowed_and_breaks_its_image(results):
    poses, broken = poses_of(results, "a"), samples_of(results, "a").query("success")
    assert poses["index"].tolist() == broken["index"].tolist()
    assert (poses[NAMES].abs() <= [8, 0.5, 0.5]).all(axis=None)
    assert broken["distance"].tolist() == pytest.approx(poses["angle"].abs().tolist())
    images, labels = (each[poses["index"].tolist()] for each in blobs(24))
    assert (network()(posed_by_scipy(images, poses[NAMES].to_numpy())).argmax(1) != labels).all()


def test_saved_pictures_are_the_poses_and_have_the_verdict_that_is_listed(results):
    listed = pd.read_csv(results.folder / "png/images.csv")
    listed = listed.merge(poses_of(results, "a"), on=["model", "attack", "eps", "index"])
    files = [np.array(Image.open(results.folder / "png" / each)) for each in listed["file"]]
    saved = torch.tensor(np.stack(files)).view(-1, *SHAPE) / 255
    images, labels = (each[listed["index"].tolist()] for each in blobs(24))
    assert saved.allclose(posed_by_scipy(images, listed[NAMES].to_numpy()), atol=1.01 / 255)
    fooled = network()(saved).argmax(1) != labels
    assert fooled.any() and fooled.tolist() == listed["adversarial_as_saved"].tolist()


def test_transfer_judges_the_same_poses_on_the_other_model(results):
    trial = next(each for each in results.trials if each == ("a", "t", "strongest", 8))
    (images, labels), other = blobs(24), network(blur=0.3)
    posed = torch.tensor(results.adversarial_images(trial))
    holds = (other(posed).argmax(1) == labels) & (other(images).argmax(1) == labels)
    table = results["transfer"].query("source == 'a' and attack == 'strongest' and eps == 8")
    assert 0 < table["robust_accuracy"].item() == holds.double().mean() < 1


def test_the_judge_refuses_images_and_poses_past_the_limits(run):
    def declared(function):
        return harness.attack(transformations=True, gradient=False)(function)

    attacks = {
        "pixels": declared(lambda task: task.images),
        "far": declared(lambda task: task.threat.unchanged(task.images) + 0.6),
    }
    results = run(under(POSE | {"eps": 8}, list(attacks), 4), plugins=plugin(**attacks))
    assert "expected parameters of shape (4, 3)" in row(results, "pixels").reason
    assert "0.6 as `right`, outside the budget 0.5" in row(results, "far").reason


def test_art_finds_what_the_grid_finds_within_the_query_limit_too(run):
    attacks = {
        "art.spatial": {"num_rotations": 3, "num_translations": 3},
        "grid": {"angles": 3, "shifts": 3},
    }
    # One bright pixel in each image, and a line that divides the classes at a slant.
    dots = torch.eye(140)[[30, 33, 36, 39, 60, 65, 79, 100, 103, 106]].view(-1, *SHAPE)
    side = (torch.arange(14) - 6.4 + 0.5 * (torch.arange(10)[:, None] - 4.5)).flatten()
    model = Through(lambda images: images.flatten(1) @ torch.stack([side, -side], 1))
    threat = {"use": "spatial", "eps": 10, "shift": 1.5}
    threats = {"t": threat | {"shift": 1}, "few": threat | {"access": "labels", "queries": 3}}
    results = run(suite(attacks, model, (dots, model(dots).argmax(1))) | {"threats": threats})
    art, grid = (results.samples.query("attack == @name and threat == 't'") for name in attacks)
    assert art["robust"].tolist() == grid["robust"].tolist() and 0 < art["robust"].mean() < 1
    limited = results.samples.query("attack == 'art.spatial' and threat == 'few'")
    assert limited["queries"].max() == 3 and art["robust"].sum() < limited["robust"].sum() < 10
