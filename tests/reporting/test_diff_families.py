"""`diff` on recipes and curves."""

import statistics

import pytest
import torch
from scipy import stats

import harness
import toys

IMAGES, LABELS = toys.labelled()
EPS = 0.02
# An attack that finds next to nothing.
WEAK = {"pgd": {"steps": 1, "step_size": 0.0001}}


def network(seed):
    """The toy model, moved by noise of its own. From seed 10 on it favours one class."""
    model = toys.linear()
    model[1].weight.data += 0.02 * toys.linear(seed=seed + 1)[1].weight.data
    model[1].bias.data[0] += 5 * (seed >= 10)
    return model


def clean_accuracies(*seeds):
    return [float((network(seed)(IMAGES).argmax(1) == LABELS).double().mean()) for seed in seeds]


@pytest.fixture(scope="module")
def of(tmp_path_factory):
    """Runs one network, a list of them as seeds, or a mapping from epochs to them as a curve."""
    files = tmp_path_factory.mktemp("seeds")

    def saved(seed, path=None):
        torch.save(network(seed).state_dict(), path := path or files / f"{seed}.pt")
        return path

    def run(seeds, attacks=("fgsm",), plugins=()):
        folder = tmp_path_factory.mktemp("run")
        if isinstance(seeds, dict):
            for epoch, seed in seeds.items():
                saved(seed, folder / f"epoch-{epoch}.pt")
            weights = folder / "epoch-*.pt"
        else:
            weights = [*map(saved, seeds)] if isinstance(seeds, list) else saved(seeds)
        entry = {"use": "python", "factory": toys.linear, "check_setup": False, "weights": weights}
        suite = toys.suite(attacks, eps=EPS) | {"models": {"r": entry}}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("harness.runner.render", lambda *_: None)
            return harness.run(suite, out=folder / "out", progress=False, plugins=plugins)

    return run


@pytest.fixture(scope="module")
def three(of):
    return of([0, 1, 2])


def main_rows(found):
    return found.table[~found.table["minor"]].set_index("figure")


def test_the_same_checkpoints_in_another_order_are_no_change(of):
    found = harness.diff(of([0, 1, 10]), of([10, 0, 1]))
    assert found.exit_status == 0 and not found.changes and "[seed=" not in found.text
    assert main_rows(found)["model"].tolist() == ["r", "r"]
    assert not found.table[["difference", "fell", "rose"]].to_numpy().any()
    assert main_rows(found)["ci_high"].max() < 0.02  # Unpaired, these seeds would be far apart.


def test_other_seeds_are_tested_as_a_recipe(of, three):
    found = harness.diff(three, of([10, 11, 12]))
    row = main_rows(found).loc["clean"]
    before, after = clean_accuracies(0, 1, 2), clean_accuracies(10, 11, 12)
    assert [row.before, row.after, row.sd_before] == pytest.approx(
        [statistics.mean(before), statistics.mean(after), statistics.stdev(before)]
    )
    assert found.exit_status == 1 and "Significant drop: r, clean." in found.text
    assert harness.diff(three, of([3, 4, 5])).exit_status == 0


def test_one_unlucky_seed_is_said_but_settles_nothing(of, three):
    assert stats.ttest_rel(clean_accuracies(0, 1, 2), clean_accuracies(0, 1, 10)).pvalue > 0.05
    found = harness.diff(three, of([0, 1, 10]))
    assert found.drops.empty and "Not settled: r, clean fell by" in found.text
    assert sum("weights or code" in each for each in found.changes) == 1


def test_a_model_that_gained_seeds_is_compared_and_its_own_weights_too(of, three):
    found = harness.diff(of(1), three)
    assert found.exit_status == 0 and "models.r.seeds: none → 0, 1, 2" in found.changes
    assert main_rows(found)["seeds_after"].tolist() == [3, 3] and "or code" not in found.text
    attacked = harness.diff(of(1, WEAK), three)
    assert attacked.exit_status == 1 and "drop: r → r[seed=1], t 0.02" in attacked.text


def test_a_seed_that_failed_leaves_the_recipe_without_a_figure(of, three):
    unlucky = network(2)[1].weight

    def brittle(task):
        assert not task.model.network[1].weight.equal(unlucky)
        return task.images

    found = harness.diff(three, of([0, 1, 2], ["brittle"], toys.plugin(brittle=brittle)))
    (lost,) = found.lost
    assert found.exit_status == 3 and lost.startswith("r, t 0.02")


def test_a_curve_is_compared_at_the_checkpoints_that_both_runs_have(of):
    before = of({1: 0, 2: 1, 3: 2})
    grown = harness.diff(before, of({2: 1, 3: 2, 4: 10}))
    assert grown.exit_status == 0 and set(main_rows(grown)["model"]) == {"r[epoch-3.pt]"}
    assert grown.changes == [
        "models.r: checkpoints added: epoch-4.pt",
        "models.r: checkpoints removed: epoch-1.pt",
    ]
    spoilt = harness.diff(before, of({1: 10, 2: 1, 3: 2}))
    assert spoilt.exit_status == 1 and set(spoilt.drops["model"]) == {"r[epoch-1.pt]"}
    assert spoilt.changes == ["models.r.weights or code: epoch-1.pt"]
    assert set(harness.diff(before, of(1)).table["model"]) == {"r[epoch-2.pt] → r"}
