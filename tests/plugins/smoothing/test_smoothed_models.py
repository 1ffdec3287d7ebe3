"""Smoothing leaves a linear classifier of two classes as it is: its distances are the radii."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binom, norm

import harness
from harness.search import NORMS, Classifier, decide, seeded
from harness_smoothing import certificate
from harness_smoothing.defense import smoothing
from toys import Through, boundary_distances, codes, labelled, linear, row, suite

SIGMA = 0.05
MODEL = linear(2).requires_grad_(False)
IMAGES, LABELS = DATA = labelled(32, model=MODEL)
RADII = boundary_distances(MODEL, IMAGES, "l2")
SMOOTHING = {"use": "smoothing", "sigma": SIGMA}


def at_distance(radius, count):
    """Copies of an image of class 1."""
    normal = MODEL[1].weight.diff(dim=0).view(IMAGES[:1].shape)
    return (0.5 + radius * normal / normal.norm()).repeat(count, 1, 1, 1)


def proved(images, eps, base=MODEL, ball="l2", labels=None, **options):
    model = Classifier.of(smoothing(base, sigma=SIGMA, votes=1), images)
    labels = torch.ones(len(images), dtype=torch.long) if labels is None else labels
    generator = torch.Generator().manual_seed(0)
    task = harness.Task(model, images, labels, None, NORMS[ball], eps, generator)
    return certificate.smoothing(task, **options).proved


@pytest.mark.parametrize("votes", [1, 2, 9, 12])
def test_the_vote_is_right_as_often_as_a_majority_with_a_fair_tie(votes):
    with seeded(0):
        outputs = smoothing(MODEL, sigma=SIGMA, votes=votes)(at_distance(0.3 * SIGMA, 6000))
    right = binom(votes, norm.cdf(0.3))
    expected = right.sf(votes // 2) + (votes % 2 == 0) * right.pmf(votes // 2) / 2
    assert decide(outputs).float().mean() == pytest.approx(expected, abs=0.02)


def test_confident_wrong_copies_do_not_outvote_a_majority():
    lopsided = Through(MODEL, after=lambda z: z.diff().where(z.diff() > 0, 1000 * z.diff()))
    with seeded(0):
        outputs = smoothing(lopsided, sigma=SIGMA, votes=101)(at_distance(0.6 * SIGMA, 50))
    assert (decide(outputs) == 1).all()


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_the_gradient_crosses_the_boundary_at_any_scale(scale):
    images = at_distance(3 * SIGMA, 4).requires_grad_()
    smoothing(Through(MODEL, after=lambda z: scale * z), sigma=SIGMA)(
        images
    ).diff().sum().backward()
    alike = torch.cosine_similarity(images.grad.flatten(1), MODEL[1].weight.diff(dim=0))
    assert (alike > 0.999).all()


def test_odd_inputs_and_views():
    assert smoothing(Through(MODEL, after=lambda z: z * torch.nan))(IMAGES).isnan().all()
    model = Classifier.of(smoothing(MODEL, sigma=1), IMAGES).but(network_path="base")
    assert model.at("1")(IMAGES).shape == (len(IMAGES), 2)
    assert (
        model.module.noisy(IMAGES).min()
        < 0
        == smoothing(MODEL, sigma=1, clip=True).noisy(IMAGES).min()
    )


@pytest.mark.parametrize("eps", [0.5 * SIGMA, 2 * SIGMA])
def test_an_image_at_the_edge_is_proved_about_alpha_of_the_time(eps):
    count, options = 2000, {"alpha": 0.1, "max_draws": 200}
    wrongly = proved(at_distance(0.999 * eps, count), eps, **options).sum()
    assert 0.06 * count < wrongly < binom.isf(1e-3, count, 0.1)


def test_other_balls_are_proved_through_the_l2_ball_around_them():
    images = torch.cat([at_distance(share * SIGMA, 4) for share in (0.9, 1.5)])
    for ball, eps in {"l2": SIGMA, "l1": SIGMA, "linf": SIGMA / 6}.items():
        assert proved(images, eps, ball=ball).tolist() == [False] * 4 + [True] * 4


def test_the_models_own_class_order_counts():
    images = at_distance(3 * SIGMA, 2)
    model = Classifier.of(smoothing(MODEL, sigma=SIGMA, votes=1), images)
    model = model.but(profile=replace(model.profile, class_order=(1, 0)))
    task = harness.Task(model, images, torch.tensor([0, 1]), None, NORMS["l2"], SIGMA)
    with seeded(0):
        assert certificate.smoothing(task).proved.tolist() == [True, False]


@pytest.mark.parametrize(
    "before", [lambda x: x + 0.1 * torch.randn_like(x[:1]), lambda x: x - x.mean(0) + 0.5]
)
def test_draws_that_are_not_independent_prove_nothing(before):
    with pytest.raises(harness.Skip, match="not independent"):
        proved(IMAGES, SIGMA, Through(MODEL, before), labels=LABELS)


@harness.certificate(norms=["l2"])
def boastful(task):
    return certificate.smoothing(replace(task, eps=task.eps / 2))


class Plugin:
    @harness.hookimpl
    def harness_certificates(self):
        return {"boastful": boastful}


def smoothed_suite(attacks, eps, certificates, **defenses):
    written = suite(attacks, MODEL, DATA, eps, {"norm": "l2"}, certificates=certificates)
    written["models"] = {
        name: written["models"]["m"] | {"defenses": each} for name, each in defenses.items()
    }
    return written


def test_the_truth_lies_between_the_floor_and_the_attacks(run):
    eps = 1.5 * SIGMA
    results = run(smoothed_suite(["strongest", "pgd"], eps, ["smoothing"], m=[SMOOTHING]))
    worst = row(results)
    assert results.exit_status == 0 and worst.strong and not worst.doubted
    assert worst.certified_alpha == 0.001 and codes(results) == {"random-model"}
    certified = results.samples.query("attack == 'worst-case'").certified.to_numpy(bool)
    assert not certified[eps >= RADII].any() and certified[1.05 * eps < RADII].all()
    best = binom.sf(16, 33, norm.cdf((RADII - eps) / SIGMA)).mean()
    assert 0.2 < best < 0.8
    for attack in ("strongest", "pgd"):
        assert row(results, attack).robust_accuracy == pytest.approx(best, abs=0.03)


def test_a_certificate_that_doubles_the_radius_fails_the_run(run):
    written = smoothed_suite(["fgsm"], 2.5 * SIGMA, ["smoothing", "boastful"], m=[SMOOTHING])
    results = run(written, plugins=[Plugin()])
    assert results["certificates"].status.tolist() == ["ok", "contradicted"]
    assert results.exit_status == 3 and "proved-and-broken" in codes(results)


def test_what_cannot_be_certified_has_no_figure_and_a_reason(run):
    single, blur = SMOOTHING | {"votes": 1}, {"use": "gaussian-blur", "sigma": 0.1}
    stacks = {"plain": [], "inner": [blur, single], "outer": [single, blur]}
    stacks["faint"] = [single | {"sigma": SIGMA / 10}]
    options = {"smoothing": {"max_draws": 1000}}
    results = run(smoothed_suite(["fgsm"], [SIGMA, 3 * SIGMA], options, **stacks))
    known = results.headline.dropna(subset="certified_accuracy")
    assert known[["model", "eps"]].values.tolist() == [["outer", SIGMA]] and not results.exit_status
    notes = results.findings.query("code == 'not-certified'").set_index("model").message
    assert "not smoothed" in notes["plain"] and "put it first" in notes["inner"]
    assert "under t: with sigma 0.005" in notes["faint"]
    assert (
        "under t 0.15: with sigma 0.05, 1,000 draws can certify no eps above 0.123" in notes.outer
    )
    assert f"at least {np.ceil(np.log(0.001) / norm.logcdf(3)):,.0f}" in notes.outer


@pytest.mark.parametrize(
    ("defense", "options"),
    [({"sigma": 0}, {}), ({"votes": 0}, {}), ({}, {"alpha": 0.95}), ({}, {"max_draws": 0})],
)
def test_bad_options_are_refused(run, defense, options):
    with pytest.raises(harness.InputError, match=next(iter(defense | options))):
        run(smoothed_suite(["fgsm"], SIGMA, {"smoothing": options}, m=[SMOOTHING | defense]))
