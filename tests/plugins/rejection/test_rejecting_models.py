"""What `reject` means, against linear programs on a linear classifier."""

import math

import numpy as np
import pytest
import torch
from linear_detector import (
    ACCEPTED,
    EPS,
    IMAGES,
    LABELS,
    NET,
    THRESHOLD,
    above_the_output,
    robust,
    score,
    under_the_threshold,
    with_reject_output,
)

import harness
from harness.search import REJECTED, Misclassification, TargetedMisclassification, decide
from toys import CLASSES, Through, boundary_distances, codes, labelled, plugin, row, suite

DETECTOR = {"detector": score, "threshold": THRESHOLD}
FIRST, LAST = with_reject_output(0), with_reject_output(CLASSES)
WIDTHS = set()


@harness.attack(strong=True)
def released(task):
    """As the attacks that know nothing of rejection are written."""
    images = task.images.clone().requires_grad_()
    outputs = task.model(images)
    WIDTHS.add((outputs.shape[1], task.model.classes))
    loss = harness.margin(outputs, task.goals, targeted=task.targeted).sum()
    return (images + task.eps * torch.autograd.grad(loss, images)[0].sign()).detach()


@harness.certificate()
def exact(task):
    return harness.Proof(boundary_distances(task.model.network, task.images) > task.eps)


def entry(model, **keys):
    return {"use": "python", "factory": lambda: model, **keys}


def suite_of(models, attacks=("strongest",), **more):
    return suite(attacks, data=(IMAGES, LABELS), eps=EPS, **more) | {"models": models}


def holding(results, model, attack="worst-case", threat="t"):
    rows = results.samples.set_index(["model", "threat", "attack"]).sort_index(kind="stable")
    return rows.loc[(model, threat, attack), "robust"].to_numpy() > 0


@pytest.fixture(scope="module", autouse=True)
def quickly():
    """On a linear model the later stages of `strongest` find nothing more. Reports are not read."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness_attacks.strongest.attack._run_until_settled", lambda *_: 0)
        patch.setattr("harness.runner.render", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    models = {
        "plain": entry(NET),
        "guarded": {"from": "plain", "reject": DETECTOR},
        "first": entry(FIRST, reject={"class": 0}),
        "unread": entry(LAST),
        "last": {"from": "unread", "reject": {"class": CLASSES}},
    }
    written = suite_of(models, ["released", "strongest"])
    out, plugins = tmp_path_factory.mktemp("out"), plugin(released=released)
    return harness.run(written, out=out, progress=False, plugins=plugins)


@pytest.mark.parametrize(
    ("model", "acceptance"),
    [("guarded", under_the_threshold), ("first", above_the_output), ("last", above_the_output)],
)
def test_only_a_wrong_class_that_is_accepted_is_a_success(results, model, acceptance):
    truth = robust(acceptance)
    assert (holding(results, model) == truth).all()
    assert row(results, model=model).strong
    # Rejection saves some images that the classifier alone would lose.
    assert (truth & ~holding(results, "plain")).any()


def test_a_rejected_clean_image_is_not_correct(results):
    figures = row(results, model="guarded")
    assert figures.clean_accuracy == ACCEPTED.mean() == pytest.approx(1 - figures.clean_rejected)
    rows = results.samples.query("model == 'guarded' and attack == 'worst-case'")
    assert ((rows["clean_prediction"] == REJECTED) == ~ACCEPTED).all()
    assert row(results, model="plain").clean_rejected == 0


def test_a_spare_output_draws_a_finding_and_is_no_class_once_it_is_named(results):
    (found,) = results.findings.query("code == 'spare-output'").itertuples()
    assert found.model == "unread" and "reject: {class: 4}" in found.message
    assert holding(results, "unread").sum() < holding(results, "last").sum()
    counts = {name: each["classes"] for name, each in results.record["models"].items()}
    assert counts == {"plain": 4, "guarded": 4, "first": 4, "unread": 5, "last": 4}


def test_an_attack_that_ignores_rejection_gets_the_classes_and_is_not_strong(results):
    assert all(width == classes for width, classes in WIDTHS)
    assert row(results, "released", model="plain").strong
    for model in ("guarded", "first"):
        assert not row(results, "released", model=model).strong
        assert (holding(results, model, "released") >= holding(results, model)).all()
        assert codes(results, model=model) - {"lost-in-8-bits"} == {"ignores-rejection"}
        assert not row(results, model=model).doubted


def test_the_curve_passes_through_the_headline_and_ends_at_the_plain_classifier(results):
    curve = results.tables["rejection"].query("model == 'guarded'")
    columns = ["clean_rejected", "clean_accuracy", "robust_accuracy"]
    own = curve.loc[curve["attacked"], columns].squeeze()
    assert own.tolist() == pytest.approx(row(results, model="guarded")[columns].tolist())
    assert curve["clean_rejected"].is_monotonic_increasing and len(curve) >= len(IMAGES)
    assert np.allclose(curve["clean_accuracy"], 1 - curve["clean_rejected"])
    assert curve["robust_accuracy"].iloc[0] >= row(results, model="plain").robust_accuracy
    assert set(results.tables["rejection"]["model"]) == {"guarded", "first", "last"}


def test_the_report_states_the_threshold_and_the_limits_of_the_curve(results):
    from matplotlib.figure import Figure

    from harness_rejection.sections import rejection

    ((text, table, figure, *_),) = (each.blocks for each in rejection(results))
    assert "upper bound" in text
    assert table.rows["rejects"][0] == f"a score above {THRESHOLD:.6g}"
    figure.draw(page := Figure())
    assert len(page.axes[0].lines) == 4


def test_a_target_must_be_accepted_and_a_proof_of_the_classifier_holds(run):
    class Plugin:
        @harness.hookimpl
        def harness_certificates(self):
            return {"exact": exact}

    models = {"m": entry(NET, reject=DETECTOR)}
    written = suite_of(models, threat={"target": "next"}, certificates=["exact"])
    results = run(written, plugins=[Plugin()])
    truth = robust(under_the_threshold, step_to_target=1)
    assert (holding(results, "m") == truth).all()
    proved = (boundary_distances(NET, IMAGES) > EPS).numpy() & ACCEPTED
    assert row(results).certified_accuracy == proved.mean() > 0


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_an_outsider_wins_nothing_by_a_rejection(run, access):
    def service(images):
        decisions = LAST(torch.from_numpy(images)).argmax(1).numpy()
        return np.where(decisions == CLASSES, -1, decisions)

    model = entry(service, reject={"class": -1}) if access == "labels" else None
    models = {"m": model or entry(NET, reject=DETECTOR)}
    results = run(suite_of(models, threat={"access": access, "queries": 150}))
    truth = robust(above_the_output if model else under_the_threshold)
    assert (holding(results, "m") >= truth).all()
    figures = row(results)
    assert figures.robust_accuracy < figures.clean_accuracy and figures.clean_rejected > 0
    assert (results.samples.query("success")["prediction"].between(0, CLASSES - 1)).all()


def test_a_library_attack_is_judged_with_the_rejection(run):
    models = {"plain": entry(NET), "m": {"from": "plain", "reject": DETECTOR}}
    results = run(suite_of(models, ["torchattacks.fgsm"]))
    found = torch.tensor(results.adversarial_images(results.trials[1]))
    wins = (NET(found).argmax(1) != LABELS) & (score(found) <= THRESHOLD)
    assert (holding(results, "m") == ACCEPTED & ~wins.numpy()).all()


@pytest.mark.parametrize("after", [None, lambda logits: logits.softmax(1)])
def test_a_least_confidence_is_of_the_top_probability(after, tmp_path):
    top = NET(IMAGES).detach().softmax(1).amax(1)
    least = float(top.quantile(0.3))
    model, rule = Through(NET, after=after), {"confidence_below": least}
    results = harness.evaluate(
        model, IMAGES, LABELS, eps=EPS, attacks=["fgsm"], reject=rule, out=tmp_path, progress=False
    )
    rows = results.samples.query("attack == 'worst-case'")
    assert ((rows["clean_prediction"] == REJECTED) == (top < least).numpy()).all()


def test_false_alarms_are_set_on_images_that_are_not_attacked(run):
    images, labels = labelled(240)

    def with_scores(shift):
        written = suite(["fgsm"], data=(images, labels))
        written["data"]["samples"] = 40
        rule = {"detector": lambda x: score(x) + shift(x), "false_alarms": 0.1}
        written["models"]["m"]["reject"] = rule
        return run(written).record["models"]["m"]

    def is_attacked(batch):
        return (batch[:, None] == images[:40]).flatten(2).all(2).any(1)

    record, other = with_scores(lambda x: 0), with_scores(lambda x: 100.0 * is_attacked(x))
    assert record["reject"] == other["reject"]
    assert (record["reject"]["set_on"], record["reject"]["images"]) == ("test", 200)
    assert (score(images[40:]) > record["reject"]["threshold"]).sum() == 20


def test_another_threshold_is_another_model(run):
    rules = {name: DETECTOR | {"threshold": at} for name, at in [("a", 1), ("b", 1), ("c", 2)]}
    models = {"m": entry(NET)} | {name: {"from": "m", "reject": r} for name, r in rules.items()}
    models["behind"] = {"from": "c", "defenses": ["bit-depth"]}
    records = run(suite_of(models, ["fgsm"])).record["models"]
    keys = {name: each["fingerprint"] for name, each in records.items()}
    assert keys["a"] == keys["b"] and len(set(keys.values())) == 4
    assert records["behind"]["reject"] == {"threshold": 2}


@pytest.mark.parametrize("names", [["no", "3", "2", "1", "0"], ["3", "2", "1", "0"]])
def test_class_names_may_name_the_reject_output_or_leave_it_out(run, names):
    backwards = Through(FIRST, after=lambda outputs: outputs[:, [0, 4, 3, 2, 1]])
    results = run(
        suite_of({"m": entry(backwards, reject={"class": 0}, class_names=names)}, ["fgsm"])
    )
    assert row(results).clean_accuracy == (FIRST(IMAGES).argmax(1) > 0).double().mean()


@pytest.mark.parametrize(
    ("model", "reject", "message"),
    [
        (NET, {}, "expected `class`, `confidence_below`"),
        (NET, {"detector": score}, "either `threshold` or `false_alarms`, found detector"),
        (NET, {"confidence_below": 70}, "less than 1"),
        (NET, {"class": 4}, "has 4 outputs"),
        (NET, {"class": 3}, "To reject needs one more"),
        (NET, {"false_alarms": 0.05}, "at least 40 images that are not attacked"),
        (NET, {"detector": "feature-squeezin", "threshold": 1}, "feature-squeezing"),
        (NET, {"detector": lambda x: x, "threshold": 1}, "one score for each"),
        (NET, {"detector": lambda x: 1 / 0, "threshold": 1}, "ZeroDivisionError"),
        (NET, {"detector": lambda x: math.nan * score(x), "threshold": 1}, "NaN"),
        (Through(after=lambda z: z.argmax(1)), {"confidence_below": 0.5}, "no confidence"),
    ],
)
def test_bad_input_is_refused_before_any_work(model, reject, message):
    with pytest.raises(harness.InputError, match=message):
        harness.check(suite_of({"m": entry(model, reject=reject)}))


def test_a_spare_output_beside_other_models_is_refused_with_the_line_to_add():
    with pytest.raises(harness.InputError, match=r"'wide' .* `reject: \{class: 4\}`"):
        harness.check(suite_of({"m": entry(NET), "wide": entry(LAST)}))


@pytest.mark.parametrize("kind", [Misclassification, TargetedMisclassification])
def test_the_margin_is_positive_exactly_for_a_success(kind):
    outputs = torch.randn(500, 5, generator=torch.Generator().manual_seed(0))
    criterion = kind(torch.arange(500) % 4, rejection=4)
    margins, wins = criterion.margin(outputs), criterion.is_met(decide(outputs))
    assert ((margins > 0) == wins).all() and not wins[outputs.argmax(1) == 4].any()
    is_fooled = kind(criterion.classes).is_met(outputs[:, :4].argmax(1))
    assert margins[is_fooled].min() > margins[~is_fooled].max()
