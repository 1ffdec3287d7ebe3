import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import harness
from harness import InputError, attack, hookimpl
from harness.reporting import Paragraph
from harness_susceptibility.api import measure
from harness_susceptibility.sections import susceptibility

DIGITS = {
    "data": {"use": "digits"},
    "models": {"net": {"use": "mlp", "hidden": 32, "train": {"epochs": 8}}},
    "threats": {"linf": {"norm": "linf", "eps": [0, 0.1, 0.2]}},
    "attacks": {"fgsm": {"use": "fgsm"}},
}
QUICK_TSNE = {"use": "tsne", "size": 200, "steps": 90}


def on_digits(changes=None, **options):
    return DIGITS | {"analyses": {"susceptibility": options}} | (changes or {})


class Ruler(nn.Module):
    """Reads the class off the first pixel: class c is at c / 10."""

    def forward(self, images):
        return -(images.flatten(1)[:, :1] - torch.arange(4) / 10).abs()


@attack(gradient=False)
def scripted(task):
    """Images of the classes 0 0 0 1 2 3 land in 1 1 3 2 2 2, and the last recovers at 0.5."""
    landings = torch.tensor([1, 1, 3, 2, 2, 2 if task.eps < 0.5 else 3]) / 10
    return landings.view(-1, 1, 1, 1).expand_as(task.images)


def table_of(survey, *, scale: float = 1):
    return scale * np.array([[0, 1, 3, 8], [2, 0, 2, 8], [9, 4, 0, 8], [9, 9, 9, 0]])


@measure(budgeted=True)
def by_budget(survey, threat):
    return [table_of(survey, scale=eps) for eps in threat.eps]


def wrong_shape(survey):
    return np.ones((2, 2))


def not_a_number(survey):
    return table_of(survey) * np.nan


@attack(gradient=False)
def brittle(task):
    raise RuntimeError("broken")


def answers(results):
    (section,) = susceptibility(results)
    opening = (each for each in section.blocks if isinstance(each, Paragraph))
    return {(each.model, each.threat, each.eps): each.text for each in opening}


class ThirdParty:
    @hookimpl
    def harness_models(self):
        return {"ruler": lambda data: Ruler()}

    @hookimpl
    def harness_attacks(self):
        return {"scripted": scripted, "brittle": brittle}

    @hookimpl
    def harness_measures(self):
        return {each.__name__: each for each in (table_of, by_budget, wrong_shape, not_a_number)}


@pytest.fixture
def on_ruler(run, tmp_path):
    def run_with(labels=(0, 0, 0, 1, 2, 3), attacks=("scripted",), page=False, **options):
        images = np.repeat(np.float32(labels) / 10, 4).reshape(-1, 1, 2, 2)
        np.savez(tmp_path / "ruler.npz", x_test=images, y_test=labels)
        data = {"use": "npz", "path": tmp_path / "ruler.npz", "select": "first"}
        suite = {
            "data": data | {"class_names": ["a", "$b$", "<i>c", "d"]},
            "models": {"ruler": {"use": "ruler"}},
            "threats": {"linf": {"norm": "linf", "eps": [0.4, 0.5]}},
            "attacks": {name: {"use": name} for name in attacks},
            "analyses": {"susceptibility": options},
        }
        return run(suite, plugins=[ThirdParty()], page=page)

    return run_with


def test_a_third_partys_measure_is_scored_as_by_hand(on_ruler):
    results = on_ruler(
        measures=[{"use": "table_of", "scale": 2}, "by_budget"], top_k=[1, 2], page=True
    )
    table = pd.read_csv(results.folder / "susceptibility.csv").set_index(["eps", "measure", "k"])
    accuracies = table[["top_k_accuracy", "top_k_accuracy_per_source"]]
    assert len(table) == 2 * 4 * 2
    # The flips are 0→1 twice, 0→3, 1→2 and 3→2. The ranking is 1, 2, 0, 3.
    assert accuracies.loc[0.4, "table_of", 1].tolist() == [2 / 5, 2 / 5]
    assert accuracies.loc[0.4, "table_of", 2].tolist() == [4 / 5, 3 / 5]
    assert accuracies.loc[0.4, "oracle", 1].tolist() == [2 / 5, 4 / 5]
    assert accuracies.loc[0.4, "chance", 2].tolist() == pytest.approx([2 / 4, 2 / 3])
    row, foreseen = table.loc[0.4, "table_of", 1], np.array([0.75, 0.75, 0, 0.5, 1 / 3])
    assert (row["flips"], row["recovered"], row["forbidden_distance"]) == (5, 1, 12)
    assert row["displacement"] == pytest.approx(2 * (1 + 1 + 8 + 2 + 9) / 5)
    assert row["crossing_share"] == pytest.approx(2 / 5)
    uneven = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    assert row["entropy"] == pytest.approx((3 * uneven + math.log(2) + math.log(3)) / 5)
    assert row["cross_entropy"] == pytest.approx(-np.log(0.99 * foreseen + 0.01 / 3).mean())
    assert table.loc[0.4, "chance", 1]["cross_entropy"] == pytest.approx(math.log(3))
    assert table.loc[0.5, "by_budget", 1][["flips", "forbidden_distance"]].tolist() == [4, 3]
    recovered = results.tables["susceptibility_recovered"]
    assert recovered[["index", "eps", "correct_at"]].to_numpy().tolist() == [[5, 0.4, 0.5]]
    page = (results.folder / "report.html").read_text()
    assert "Adversarial map: table_of" in page and "Fooled, then correct" in page
    assert "&lt;i&gt;c" in page and "<i>c" not in page
    said = answers(results)
    assert said["ruler", "linf", 0.4].startswith(
        "Under linf at 0.4, scripted flipped 5 images of ruler, most often into the classes "
        "“$b$” (40.0%), “<i>c” (40.0%) and “d” (20.0%). That is too few"
    )
    assert "flipped 4 images" in said["ruler", "linf", 0.5]
    (section,) = susceptibility(results)
    figures = [each for each in section.blocks if isinstance(each, harness.Figure)]
    assert [(each.model, each.threat, each.eps) for each in figures] == list(said)
    scores = [each for each in section.details if getattr(each, "eps", None) == 0.5][1]
    assert set(scores.rows["flips"]) == {4}


def test_a_failed_attack_is_not_taken_for_one_that_flipped_nothing(on_ruler):
    said = answers(on_ruler(measures="table_of", attacks=["brittle"], top_k=1))
    assert (
        "no attack gave a result on ruler; brittle failed. Untested" in said["ruler", "linf", 0.4]
    )


def test_without_attacks_it_only_predicts(on_ruler):
    results = on_ruler(measures="table_of", attacks=(), top_k=2, page=True)
    assert results.exit_status == 0 and results.tables["susceptibility"].empty
    ranking = pd.read_csv(results.folder / "susceptibility_ranking.csv")
    assert ranking.loc[ranking["in_top_k"], "class"].tolist() == [1, 2]
    edges = pd.read_csv(results.folder / "susceptibility_map.csv")[["source", "target"]]
    assert edges.to_numpy().tolist() == [[0, 1], [0, 2], [1, 0], [1, 2], [2, 1]]
    # 1/d over those edges gives the classes 1/2, 3/4 + 1 and 1/4 + 1/2, out of 3.
    assert answers(results)["ruler", "linf", 0.5].endswith(
        "no attack ran on ruler. Untested here, the prediction is most flips into the classes "
        "“$b$” (58.3%), “<i>c” (25.0%) and “a” (16.7%)."
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": "wrong_shape"}, "shape (4, 4), found (2, 2)"),
        ({"measures": "not_a_number"}, "NaN value"),
        ({"measures": "euclidean", "labels": (1, 1, 1)}, "predicts one class"),
    ],
)
def test_no_answer_fails_with_its_reason(on_ruler, options, message):
    results = on_ruler(**options, attacks=(), page=True)
    assert results.exit_status == 3
    assert message in results.record["failures"][0]


def test_a_class_that_is_never_predicted_draws_a_finding(on_ruler):
    results = on_ruler(labels=(0, 0, 0, 1, 2, 2), measures=["euclidean", "boundary"])
    notes = results.findings[results.findings["code"] == "class-never-predicted"]
    assert len(notes) == 1 and "never predicts d " in notes["message"].iloc[0]
    rows = results.tables["susceptibility"].query("measure in ('euclidean', 'boundary')")
    assert np.isfinite(rows.select_dtypes("number")).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": [2, 10]}, "k below the number of classes, 10, found 10"),
        ({"top_k": 0}, "greater than 0"),
        ({"measures": ["hoping"]}, "Did you mean 'hopping'"),
        ({"measures": [{"use": "hopping", "neighbors": 3}]}, "Did you mean 'neighbours'"),
        ({"measures": ["hopping", "hopping"]}, "'hopping' is taken"),
        ({"layer": "hiden1"}, "Did you mean 'hidden1'"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        harness.check(on_digits(**options))


def test_every_measure_on_digits(run):
    measures = [QUICK_TSNE, "euclidean", "euclidean-cosine", "hopping"]
    measures += [{"use": "boundary", "split": "test"}]
    measures += [{"use": "euclidean", "layer": name} for name in ("hidden1", "last-hidden")]
    results = run(on_digits(measures=measures), page=True)
    table = results.tables["susceptibility"].set_index(["eps", "measure"]).sort_index()
    assert (table.loc[0, "note"] == "nothing flipped").all()
    assert table.loc[0, "top_k_accuracy"].isna().all()
    for column in ("top_k_accuracy", "top_k_accuracy_per_source"):
        found = table.loc[0.2, column]
        assert found["oracle"] == found.max() and found["chance"] < found["boundary"]
        assert found["oracle"] - found["boundary"] < 0.03
    said = answers(results)
    assert "no image of net was flipped" in said["net", "linf", 0]
    best = table.loc[0.2, "top_k_accuracy"].drop(["oracle", "chance"])
    assert best.idxmax() in said["net", "linf", 0.2]
    assert f"took {best.max():.1%} of the flips" in said["net", "linf", 0.2]
    reach = table.loc[0.2, "forbidden_distance"]
    assert reach["euclidean[hidden1]"] == reach["euclidean[last-hidden]"] != reach["euclidean"]

    # The record of a run is a suite, and fewer attacked images leave the measures as they were.
    suite = json.loads((results.folder / "run.json").read_text())["suite"]
    again = run(suite, overrides={"data.samples": 20})
    assert again.tables["susceptibility_ranking"].equals(results.tables["susceptibility_ranking"])

    script = (
        f"import harness, sys; harness.report({str(again.folder)!r}); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_an_ecoc_model_a_minimal_attack_and_a_targeted_threat(run):
    changes = {
        "data": {"use": "digits", "samples": 40},
        "models": {"coded": {"use": "ecoc", "bits": 16, "train": {"epochs": 2}}},
        "threats": {
            "free": {"norm": "l2", "eps": [1, 3]},
            "aimed": {"norm": "l2", "eps": 3, "target": "random"},
        },
        "attacks": {
            "cw": {"use": "cw", "steps": 15, "rounds": 1, "initial_weight": 10, "step_size": 0.1}
        },
    }
    measures = ["hopping", {"use": "euclidean", "layer": "bits"}, "boundary"]
    results = run(on_digits(changes, measures=measures, layer="last-hidden", size=300))
    table = results.tables["susceptibility"]
    assert results.exit_status == 0 and set(table["threat"]) == {"free"}
    assert table.query("eps == 3")["top_k_accuracy"].between(0, 1).tolist() == [True] * 5
    assert "the attacker chooses the class" in answers(results)["coded", "aimed", 3]


def test_a_thousand_classes_give_bounded_tables_and_a_small_page(run, tmp_path):
    images = np.random.default_rng(0).random((1000, 1, 6, 6), np.float32)
    np.savez(tmp_path / "many.npz", x_test=images, y_test=np.arange(1000))

    def nearest_image(data):
        layer, weights = nn.Linear(36, 1000), torch.tensor(images).flatten(1)
        layer.load_state_dict({"weight": 2 * weights, "bias": -weights.square().sum(1)})
        return nn.Sequential(nn.Flatten(), layer)

    class Plugin:
        @hookimpl
        def harness_models(self):
            return {"nearest": nearest_image}

    changes = {
        "data": {"use": "npz", "path": tmp_path / "many.npz"},
        "models": {"net": {"use": "nearest"}},
        "threats": {"linf": {"norm": "linf", "eps": 0.25}},
    }
    suite = on_digits(changes, measures=["hopping", "boundary"], listed=20)
    results = run(suite, plugins=[Plugin()], page=True)
    found = results.tables["susceptibility"].set_index("measure")["top_k_accuracy_per_source"]
    assert found["chance"] == 4 / 999 and found["boundary"] > 2 * found["hopping"] > 0
    assert len(results.tables["susceptibility_distances"]) == 2 * 1000 * 20
    assert (results.folder / "report.html").stat().st_size < 2**20
