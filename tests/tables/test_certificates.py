import numpy as np
import pytest
import torch

import harness
from toys import Through, boundary_distances, codes, labelled, linear, row, suite

BUDGETS = [0.004, 0.01]
DATA = labelled(300, wrong=4)


@harness.certificate(norms=["linf"])
def exact(task, *, stretch: float = 1.0):
    return harness.Proof(stretch * boundary_distances(linear(), task.images) > task.eps)


@harness.certificate(norms=["linf"])
def finder(task):
    found = harness.search.Search(task)
    for _ in found.steps(1):
        found.step(found.gradient(), task.eps)
    return harness.Proof(torch.zeros_like(task.labels, dtype=torch.bool), found.result())


@harness.certificate()
def malformed(task):
    return harness.Proof(torch.ones(len(task.images)))


def idle(task):
    return task.images


class Plugin:
    @harness.hookimpl
    def harness_certificates(self):
        return {"exact": exact, "finder": finder, "malformed": malformed}

    @harness.hookimpl
    def harness_attacks(self):
        return {"idle": idle}


@pytest.fixture
def proving(run):
    def run_with(certificates, attacks=("pgd",), threats=(), **more):
        written = suite(attacks, data=DATA, eps=BUDGETS, certificates=certificates, **more)
        written["threats"] |= dict(threats)
        return run(written, plugins=[Plugin()])

    return run_with


def truth(eps):
    return np.r_[[False] * 4, boundary_distances(linear(), DATA[0])[4:] > eps]


def gate(floor, **where):
    return {"model": "m", "threat": "t", "eps": 0.01, "certified_accuracy_at_least": floor} | where


def test_the_floor_is_on_the_worst_case_and_can_be_gated(proving):
    floor = truth(0.01).mean()
    results = proving(["exact"], expect=[gate(floor), gate(floor + 0.01)])
    for eps in BUDGETS:
        worst = row(results, eps=eps)
        assert worst.certified_accuracy == truth(eps).mean() <= worst.robust_accuracy
        assert worst.certified_alpha == 0 and np.isnan(
            row(results, "pgd", eps=eps).certified_accuracy
        )
        rows = results.samples.query("attack == 'worst-case' and eps == @eps")
        assert (rows.certified == truth(eps)).all()
    assert len(results.record["missed"]) == 1 and results.exit_status == 1
    assert proving(["exact"]).record["units"]["computed"] == 0


def test_an_image_that_is_proved_and_broken_fails_the_run(proving):
    results = proving({"exact": {"stretch": 1.1}}, expect=[gate(0)])
    assert results.exit_status == 3 and "proved robust are broken" in results.record["failures"][0]
    assert results.headline.certified_accuracy.isna().all() and results.record["missed"]
    assert "proved-and-broken" in codes(results) and results.samples.certified.isna().all()


def test_a_counterexample_goes_to_the_judge(proving):
    results = proving(["finder"], ["idle"])
    worst, checks = row(results, eps=0.01), results["certificates"].set_index("eps")
    assert (
        truth(0.01).mean() <= worst.robust_accuracy < row(results, "idle", eps=0.01).robust_accuracy
    )
    assert checks.broken[0.01] == round(300 * (worst.clean_accuracy - worst.robust_accuracy))
    broken = results.samples.query("attack == 'worst-case' and success")
    assert {results.trials[place].attack for place in broken.trial} == {"finder"}


def test_other_threats_share_or_lack_the_floor(proving):
    threats = {
        "api": {"norm": "linf", "eps": 0.01, "access": "labels"},
        "ball": {"norm": "l2", "eps": 0.1},
        "boxes": {"use": "union", "of": {"t": 0.004, "api": 0.01}},
        "mixed": {"use": "union", "of": {"t": 0.004, "ball": 0.1}},
    }
    results = proving(["exact"], threats=threats)
    floors = results.headline.set_index("threat").certified_accuracy
    assert floors["api"] == floors["boxes"] == truth(0.01).mean()
    assert floors[["ball", "mixed"]].isna().all()
    (note,) = results.findings.query("code == 'not-certified'").message
    assert "under ball: exact works under linf, not l2" in note


def test_a_random_model_that_may_reject_gets_no_floor(run):
    noisy = Through(after=lambda logits: logits + 0.01 * torch.randn_like(logits))
    written = suite({}, noisy, labelled(8), 0.004, certificates=["exact"])
    written["models"]["guarded"] = {"from": "m", "reject": {"confidence_below": 0.5}}
    checks = run(written, plugins=[Plugin()])["certificates"].set_index("model")
    assert checks.status["guarded"] == "skipped" != checks.status["m"]


def test_a_certificate_that_fails_takes_no_other_figure(proving):
    results = proving(["exact", "malformed"])
    assert "a boolean for each" in results.record["failures"][0] and results.exit_status == 3
    assert row(results, eps=0.01).certified_accuracy == truth(0.01).mean()
    assert row(results, eps=0.01).status == "ok"


@pytest.mark.parametrize(
    ("certificates", "more", "message"),
    [
        (["fgsm"], {}, "'fgsm' is no certificate: list it under `attacks`"),
        (["exatc"], {}, "Did you mean 'exact'"),
        ({"pgd": {"use": "exact"}}, {}, "the name 'pgd' is taken"),
        ({"exact": {"eps": 1}}, {}, "a certificate takes this from each threat"),
        (None, {"expect": [gate(0.5)]}, "has no `certificates`"),
        (["exact"], {"expect": [gate(0.5, attack="pgd")]}, "belongs to no attack"),
    ],
)
def test_bad_input_is_refused(proving, certificates, more, message):
    with pytest.raises(harness.InputError, match=message):
        proving(certificates, **more)
