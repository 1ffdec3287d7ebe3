"""Trust is earned figure by figure, and every output and gate respects it."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import harness
from harness.reporting.terminal import show_results
from harness.threats.eight_bits import distance_in_8_bits, nearest_8_bit
from toys import Through, codes, labelled, linear, plugin, row, suite


def masked():
    return Through(before=harness.search.round_to_8_bits)


def opaque(after=lambda scores: scores):
    """No view of it has a gradient."""
    weights, bias = (each.detach().numpy() for each in linear().parameters())
    return Through(
        nn.Identity(),
        lambda x: after(torch.from_numpy(np.asarray(x.detach().flatten(1)) @ weights.T + bias)),
    )


def gated(attacks, model, threat=(), **gate):
    expect = [{"model": "m", "threat": "t", "eps": 0.02, "robust_accuracy_at_least": 0.1} | gate]
    return suite(attacks, model, threat=threat, expect=expect)


def test_a_search_without_gradients_is_not_strong_and_wins_no_comparison(run):
    @harness.attack(strong=True, gradient=False)
    def timid(task):
        return task.images + 0 * task.model.predict(task.images).sum()

    results = run(suite(["strongest"], {"torch": linear(), "copy": opaque()}, labelled(16)))
    assert results.headline["strong"].tolist() == [True, False]
    assert not results.summary["doubted"].any()
    written = suite(["timid", "pgd"], {"torch": linear(), "copy": opaque()})
    results = run(written, plugins=plugin(timid=timid), page=True)
    (comparison,) = results["comparisons"].itertuples()
    assert comparison.p_value < 0.001 and not comparison.significant
    assert "no strong attack" in comparison.verdict
    assert "wins" not in (results.folder / "report.html").read_text().split("<h2>")[1]


@pytest.mark.parametrize("target", [None, "random"])
def test_a_masked_figure_is_marked_in_every_output(run, capsys, target):
    written = gated(["pgd"], masked(), {"target": target}) | {
        "reports": ["latex", "markdown", "junit"]
    }
    results = run(written, page=True)
    show_results(results)
    names = ("report.html", "tables.tex", "tables.md", "junit.xml")
    texts = [capsys.readouterr().out, *((results.folder / name).read_text() for name in names)]
    assert all("doubted" in text for text in texts)
    assert "doubted" in texts[1].split("<h2>")[1].split("</h2>")[0]
    assert all(("resisted target" in text) == bool(target) for text in texts)
    for table in ("summary", "classes"):
        saved = pd.read_csv(results.folder / f"{table}.csv")
        assert saved["doubted"].all()
        assert set(saved["measure"]) == {"resisted target" if target else "robust accuracy"}
    (miss,) = results.record["missed"]
    assert results.exit_status == 1
    assert "gradient-masking" in miss
    assert ("resisted target" in miss) == bool(target)


@pytest.mark.parametrize(
    ("written", "status"),
    [
        (gated(["pgd"], linear()), 0),
        (gated(["pgd", "strongest"], masked()), 0),
        (gated(["pgd"], masked(), attack="pgd"), 0),
        (gated(["pgd"], masked(), robust_accuracy_at_least=None, clean_accuracy_at_least=0.9), 0),
        (gated({"square": {"steps": 50}}, opaque(lambda z: torch.eye(4)[z.argmax(1)])), 1),
        (gated(["strongest"], Through(after=lambda z: z + torch.tensor([9.0, 0, 0, 0]))), 1),
    ],
    ids=["unmasked", "overcome", "one attack", "clean", "blind", "one answer"],
)
def test_gates(run, written, status):
    assert run(written).exit_status == status


def test_masking_that_is_overcome_under_one_threat_still_doubts_another(run):
    from harness_attacks.strongest.attack import strongest

    narrow = harness.attack(norms=["linf"], gradient=False, strong=True)(lambda t: strongest(t))
    written = suite({"narrow": None, "art.pgd": {"max_iter": 6}}, masked())
    written["threats"]["l1"] = {"norm": "l1", "eps": 0.2}
    assert run(written, plugins=plugin(narrow=narrow)).headline["doubted"].tolist() == [False, True]


def test_a_strong_attack_that_follows_a_useless_gradient_earns_nothing(run):
    from harness_attacks.fgsm import fgsm

    famous = plugin(famous=harness.attack(strong=True)(lambda task: fgsm(task)(task.eps)))
    results = run(suite(["famous"], {"plain": linear(), "masked": masked()}), plugins=famous)
    assert results.headline[["strong", "doubted"]].to_numpy().tolist() == [
        [True, False],
        [False, True],
    ]
    assert not results["comparisons"]["significant"].any()


def test_diff_fails_when_a_figure_becomes_doubted(run, tmp_path):
    before = run(suite(["pgd"]), out=tmp_path / "before")
    after = run(suite(["pgd"], masked()), out=tmp_path / "after")
    difference = harness.diff(before, after)
    assert difference.drops.empty and difference.exit_status == 1
    assert "Now doubted: m, t 0.02" in difference.text
    assert harness.diff(after, after).exit_status == 0


class OwnBall(type(harness.search.NORMS["l2"])):
    name = "own-ball"


class OwnBallPlugin:
    @harness.hookimpl
    def harness_threats(self):
        return {"own-ball": OwnBall}


def test_a_threat_that_the_default_attack_leaves_alone_stops_the_run(run):
    plugins = [
        OwnBallPlugin(),
        *plugin(still=harness.attack(norms=["own-ball"])(lambda t: t.images)),
    ]
    written = suite()
    del written["attacks"]
    written["threats"]["other"] = {"use": "own-ball", "eps": 2}
    with pytest.raises(
        harness.InputError, match=r"threats\.other: nothing attacks(.|\n)*attacks: \["
    ):
        run(written, plugins=plugins)
    assert "not-attacked" in codes(run(written | {"attacks": ["pgd"]}, plugins=plugins))


@pytest.mark.parametrize(("norm", "order"), [("linf", np.inf), ("l2", 2), ("l1", 1)])
def test_8_bit_rounding_stays_inside_the_budget_and_is_near_the_best(norm, order):
    generator = np.random.default_rng(0)
    for _ in range(40):
        clean = generator.integers(9, 246, (1, 1, 2, 3))
        levels = clean + generator.uniform(-4, 4, clean.shape)
        eps = np.linalg.norm((levels - clean).ravel(), order) / 255
        images, origin = ((each / 255).astype(np.float32) for each in (levels, clean))
        found = nearest_8_bit(images, origin, norm, eps)
        assert distance_in_8_bits(found, origin, norm)[0] <= eps * (1 + 1e-6)
        corners = np.floor(levels).ravel() + np.array([*itertools.product((0, 1), repeat=6)])
        allowed = corners[np.linalg.norm(corners - clean.ravel(), order, 1) <= 255 * eps]
        best = np.square(allowed - levels.ravel()).sum(1).min()
        assert np.square(found * 255 - levels).sum() <= best + (1e-3 if norm == "linf" else 1)


@pytest.mark.parametrize(
    ("attack", "norm", "eps"),
    [("pgd", "linf", 1.6 / 255), ("pgd", "l2", 0.03), ("min-l2", "l2", 0.04)],
)
def test_saved_images_are_inside_the_budget_and_judged_as_saved(run, attack, norm, eps):
    data = labelled(200)
    written = suite(
        [attack], data=data, eps=eps, threat={"norm": norm}, reports={"png": {"most": 200}}
    )
    results = run(written, page=True)
    listed = pd.read_csv(results.folder / "png" / "images.csv")
    saved = np.stack([Image.open(results.folder / "png" / file) for file in listed["file"]])
    images, rows = torch.tensor(saved)[:, None] / 255, listed["index"].tolist()
    assert harness.search.NORMS[norm].size(images - data[0][rows]).max() <= eps + 1e-6
    fooled = linear()(images).argmax(1) != data[1][rows]
    assert fooled.tolist() == listed["adversarial_as_saved"].tolist()
    assert 0 < row(results, attack).success_rate_8bit == int(fooled.sum()) / 200
