import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import harness
import toys
from harness import InputError
from harness.reporting import Paired, RecipeTest
from harness_compare.comparisons import _advice


def rounding(model):
    return toys.Through(model, before=harness.search.round_to_8_bits)


def breaks_on_rounding(task):
    if isinstance(task.model.network, toys.Through):
        raise RuntimeError("no")
    return task.images


def test_every_pair_is_tested_on_the_same_images_and_corrected(run):
    models = {"plain": toys.linear(), "masked": rounding(toys.linear()), "twin": toys.linear()}
    results = run(toys.suite(["fgsm"], models, eps=[0.002, 0.03]))
    table = pd.read_csv(results.folder / "comparisons.csv")
    assert len(table) == 3 * 2
    worst = results.samples.query("attack == 'worst-case'").set_index(["model", "eps"]).sort_index()
    for row in table.itertuples():
        a, b = (
            worst.loc[model, row.eps]["robust"].to_numpy() for model in (row.model_a, row.model_b)
        )
        differing = int((a != b).sum())
        p_value = stats.binomtest(int((a > b).sum()), differing).pvalue if differing else 1
        assert row.difference == pytest.approx(a.mean() - b.mean())
        assert row.ci_low < row.difference < row.ci_high
        assert row.p_uncorrected == pytest.approx(p_value)
    assert table["p_value"].min() == pytest.approx(6 * table["p_uncorrected"].min(), abs=0)
    verdicts = table.set_index(["eps", "model_a", "model_b"])["verdict"]
    assert (
        verdicts[0.03, "plain", "masked"] == "no winner: masked is ahead, but its figure is doubted"
    )
    assert verdicts[0.03, "plain", "twin"].endswith("at 60 images; the scores are equal")
    close = table.iloc[0]
    assert close.images_needed > 60
    assert close.verdict == (
        "not distinguishable at 60 images once p is corrected for 6 comparisons "
        f"(alone, p = {close.p_uncorrected:.3f}); first settle the doubt about masked"
    )


@pytest.mark.parametrize(
    ("from_seeds", "strong", "advice"),
    [
        (None, True, "about 1,200 would settle it"),
        (0.9, True, "more seeds would help most"),
        (0.1, True, "more images would help most"),
        (0.9, False, "first run a strong attack on a"),
    ],
)
def test_more_data_is_advised_only_where_it_could_give_a_winner(from_seeds, strong, advice):
    figures = 100, 0.05, -0.1, 0.2, 0.5
    test = Paired(*figures, 8, 3) if from_seeds is None else RecipeTest(*figures, from_seeds)
    a, b = (SimpleNamespace(model=name, strong=strong, doubted=False) for name in "ab")
    assert _advice(test, a, b, 1200) == advice


def test_a_failed_model_is_compared_with_none_and_passes_no_gate(run):
    models = {"plain": toys.linear(), "masked": rounding(toys.linear())}
    gate = {"model": "masked", "threat": "t", "eps": 0.02, "robust_accuracy_at_least": 0}
    suite = toys.suite(["fgsm", "brittle"], models, expect=[gate], analyses=["transfer"])
    results = run(suite, plugins=toys.plugin(brittle=breaks_on_rounding))
    (row,) = results.tables["comparisons"].itertuples()
    assert row.status == "failed" and np.isnan([row.difference, row.p_value]).all()
    assert set(results.tables["classes"]["model"]) == {"plain"}
    assert results.exit_status == 3 and "no figure" in results.record["missed"][0]


def test_transferred_successes_count_in_the_worst_case(run):
    models = {"plain": toys.linear(), "masked": rounding(toys.linear())}
    alone = run(toys.suite(["fgsm"], models, eps=8 / 255))
    assert toys.row(alone, model="masked").robust_accuracy == 1
    results = run(toys.suite(["fgsm"], models, eps=8 / 255, analyses=["transfer"]))
    made = results.adversarial_images(harness.reporting.Trial("plain", "t", "fgsm", 8 / 255))
    holding = (models["masked"](torch.tensor(made)).argmax(1) == toys.labelled()[1]).double().mean()
    table = pd.read_csv(results.folder / "transfer.csv").set_index(["source", "model"])
    assert len(table) == 2 and 0 < holding < 0.9
    assert table.loc[("plain", "masked"), "robust_accuracy"] == pytest.approx(holding)
    assert table.loc[("masked", "plain"), "success_rate"] == 0
    assert toys.row(results, model="masked").robust_accuracy == pytest.approx(holding)
    assert toys.row(results, "fgsm", model="masked").robust_accuracy == 1


def test_transfer_can_be_narrowed(run):
    models = {name: toys.linear() for name in "abc"}
    chosen = {"transfer": {"attacks": ["pgd"], "sources": ["b"]}}
    table = run(toys.suite(["fgsm", "pgd"], models, analyses=chosen)).tables["transfer"]
    assert table[["source", "model", "attack"]].agg(" ".join, axis=1).tolist() == [
        "b a pgd",
        "b c pgd",
    ]


def test_figures_by_class_equal_the_closed_form(run):
    images, labels = data = toys.labelled(wrong=6)
    correct = toys.linear()(images).argmax(1) == labels
    robust = correct & (toys.boundary_distances(toys.linear(), images) > 0.01)
    table = run(toys.suite(["strongest"], data=data, eps=0.01)).tables["classes"]
    assert table["class"].tolist() == [0, 1, 2, 3]
    for column, truth in (("clean_accuracy", correct), ("robust_accuracy", robust)):
        shares = [float(truth[labels == label].double().mean()) for label in range(4)]
        assert table[column].tolist() == pytest.approx(shares)
    assert table.loc[table["worst"], "class"].tolist() == [np.argmin(shares)]


@pytest.mark.parametrize(("margin", "status"), [(0, 0), (0.001, 1)])
def test_a_gate_sets_the_exit_status(run, margin, status):
    floor = toys.row(run(toys.suite())).robust_accuracy + margin
    gate = {"model": "m", "threat": "t", "eps": 0.02, "robust_accuracy_at_least": floor}
    assert run(toys.suite(expect=[gate])).exit_status == status


def test_a_gate_does_not_pass_on_a_missing_figure(run):
    gate = {"model": "m", "threat": "t", "eps": 0.02, "robust_accuracy_at_least": 0}
    assert run(toys.suite({}, expect=[gate])).exit_status == 1


GATE = {"model": "m", "threat": "t", "eps": 0.02, "robust_accuracy_at_least": 0.5}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"models.a": {"from": "b"}, "models.b": {"from": "a"}}, "cycle: a → b → a"),
        ({"models.a": {"use": "python", "factory": lambda: toys.linear(5)}}, "5 classes"),
        ({"models.a": {"use": "python", "factory": lambda: toys.linear(4, (3, 6, 6))}}, "1×6×6"),
        ({"models.a": {"from": "m", "defenses": ["jpg"]}}, "Did you mean 'jpeg'"),
        ({"models.a": {"from": "m", "defenses": [{"use": "jpeg", "quality": 0}]}}, "quality"),
        ({"expect": [GATE | {"model": "x"}]}, "unknown model 'x'"),
        ({"expect": [GATE | {"eps": 0.3}]}, "unknown eps '0.3'"),
        ({"analyses": {"transfer": {"attacks": ["pdg"]}}}, "unknown attack 'pdg'"),
    ],
)
def test_bad_input_names_its_cause(overrides, words):
    with pytest.raises(InputError, match=words):
        harness.check(toys.suite(), overrides=copy.deepcopy(overrides))


def test_ecoc_can_be_trained_adversarially(run):
    def trained(**defense):
        return {"use": "ecoc", "bits": 16, "width": 0.25, "train": {"epochs": 4, **defense}}

    methods = "fgsm", "pgd", "trades"
    models = {m: trained(adversarial={"method": m, "eps": 0.15, "steps": 2}) for m in methods}
    results = run(
        {
            "data": {"use": "digits", "samples": 150},
            "models": {"plain": trained(), **models},
            "threats": {"linf": {"norm": "linf", "eps": 0.15}},
            "attacks": ["strongest"],
        }
    )
    against_plain = results.tables["comparisons"].query("model_a == 'plain'")
    assert against_plain["verdict"].tolist() == [f"{method} is better" for method in methods]
