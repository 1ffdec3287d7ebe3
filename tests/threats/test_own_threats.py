"""A threat from a plugin, against the closed form of a linear model."""

import jsonschema
import pytest
import torch

import harness
from harness.authoring.schema import suite_schema
from harness.components.registry import Registry
from toys import codes, labelled, linear, row, suite


class TopRows(harness.Threat):
    name = "top-rows"

    rows: int = 1

    def distance(self, images, clean):
        change = (images - clean).abs()
        trespasses = change[:, :, self.rows :].flatten(1).any(1)
        return change.flatten(1).amax(1).masked_fill(trespasses, torch.inf)

    def nearest(self, images, clean, eps):
        change = (images - clean).clamp(-eps, eps)
        change[:, :, self.rows :] = 0
        return (clean + change).clamp(0, 1)


@harness.attack(norms=["top-rows"])
def trespass(task):
    return task.images + task.eps / 2


class Plugin:
    @harness.hookimpl
    def harness_threats(self):
        return {"top-rows": TopRows}

    @harness.hookimpl
    def harness_attacks(self):
        return {"trespass": trespass}


def under(threat, attacks=("pgd",), **more):
    model = linear(2)
    return suite(attacks, model, labelled(200, model=model), **more) | {"threats": {"t": threat}}


@pytest.mark.parametrize("attack", ["pgd", "square", "strongest"])
def test_attacks_solve_it_and_another_option_is_not_taken_from_the_cache(run, attack):
    model = linear(2)
    gaps = model(labelled(200, model=model)[0]).diff().abs()[:, 0]
    slopes = model[1].weight.diff(dim=0).abs().view(6, 6)
    for rows in (2, 4):
        threat = {"use": "top-rows", "rows": rows, "eps": 0.03}
        results = run(under(threat, [attack]), plugins=[Plugin()])
        truth = gaps > 0.03 * slopes[:rows].sum()
        assert 0.2 < truth.double().mean() < 0.9
        assert results.samples["robust"][:200].tolist() == truth.tolist()


def test_in_8_bits_it_loses_no_more_than_the_same_ball_does(run):
    """0.03 is 7.65 levels, so plain rounding would put every image outside the budget."""
    threats = {"own": {"use": "top-rows", "rows": 6}, "ball": {"norm": "linf"}}
    threats = {name: each | {"eps": 0.03} for name, each in threats.items()}
    results = run(under({}) | {"threats": threats}, plugins=[Plugin()])
    own, ball = (row(results, "pgd", threat=name).success_rate_8bit for name in threats)
    assert own >= 0.8 * ball > 0
    clean, found = results.clean_images(), results.adversarial_images(results.trials[0])
    saved = harness.reporting.as_saved(found, clean, "top-rows", 0.03, is_minimal=False)
    assert abs(saved - clean).max() * 255 == pytest.approx(7, abs=1e-3)


def test_one_without_a_method_is_refused_before_any_work(run, monkeypatch):
    monkeypatch.delattr(TopRows, "nearest")
    with pytest.raises(harness.InputError, match="lacks the method `nearest`"):
        run(under({"use": "top-rows", "eps": 0.1}), plugins=[Plugin()])


def test_the_kit_takes_it(attack_contract):
    attack_contract("pgd", TopRows(eps=0.1, rows=6), steps=5)


def test_the_kit_fails_an_attack_that_leaves_it(attack_contract, request):
    if request.node.callspec.id == "budget_and_bounds":
        with pytest.raises(AssertionError, match="under top-rows"):
            attack_contract(trespass, TopRows(eps=0.1))
    with pytest.raises(AssertionError, match="give the kit a threat"):
        attack_contract(trespass)


def test_the_judge_holds_attacks_to_it_and_those_for_norms_are_skipped(run):
    threats = {"t": {"use": "top-rows", "eps": 0.1}, "ball": {"norm": "linf", "eps": 0.1}}
    results = run(under({}, ["trespass", "fgsm"]) | {"threats": threats}, plugins=[Plugin()])
    assert row(results, "trespass", threat="t").status == "failed"
    assert row(results, "fgsm", threat="t").status == "skipped"
    assert "outside-budget" in codes(results, attack="trespass")


def test_every_report_shows_it_and_needs_no_plugin_afterwards(run):
    reports = ["latex", "markdown", "junit", "figures", "npz", "png"]
    threat = {"use": "top-rows", "eps": [0.03, 0.1], "target": "next"}
    results = run(under(threat, reports=reports), plugins=[Plugin()], page=True)
    page = (results.folder / "report.html").read_text()
    assert "top-rows" in page
    harness.report(results.folder)
    assert (results.folder / "report.html").read_text() == page
    assert results.record["suite"]["threats"]["t"]["rows"] == 1


@pytest.mark.parametrize(
    ("threat", "valid"),
    [
        ({"norm": "l2", "eps": [1, "8/255"]}, True),
        ({"use": "linf", "eps": 0.1}, True),
        ({"use": "top-rows", "eps": 0.1, "rows": 2}, True),
        ({"use": "top-rows", "eps": 0.1, "columns": 2}, False),
        ({"norm": "l7", "eps": 1}, False),
        ({"eps": 1}, False),
    ],
)
def test_the_schema_knows_both_forms(threat, valid):
    validator = jsonschema.Draft202012Validator(suite_schema(Registry([Plugin()])))
    assert validator.is_valid({"threats": {"t": threat}}) == valid
