"""Each finding fires on its own fault, and an honest model with sound attacks gets none."""

import numpy as np
import pytest
import torch

import harness
from harness.reporting.terminal import show_results
from harness_attacks.fgsm import fgsm
from toys import Through, codes, labelled, linear, plugin, row, suite

SOUND = {"fgsm": None, "art.fgsm": None, "pgd": None, "torchattacks.pgd": None, "strongest": None}


def rounded(images):
    return (images * 255).round() / 255


def test_an_honest_model_with_sound_attacks_gets_no_finding(run):
    written = {
        "data": {"use": "digits", "samples": 150},
        "models": {
            "plain": {"use": "mlp", "hidden": 64},
            "hardened": {
                "use": "mlp",
                "hidden": 64,
                "train": {"adversarial": {"eps": 0.1, "steps": 3}},
            },
        },
        "threats": {
            "linf": {"norm": "linf", "eps": [0.03, 0.1, 0.2, 1]},
            "l2": {"norm": "l2", "eps": [0.3, 1], "target": "random"},
        },
        "attacks": SOUND,
    }
    assert run(written).findings.to_dict("records") == []


@pytest.mark.parametrize(
    ("name", "eps"), [("mnist-certified", 0.1), ("cifar10-resnet2b-robust", "2/255")]
)
def test_no_false_alarm_on_other_peoples_robust_models(run, real_data, name, eps):
    from common import data_entry, model_entry

    written = suite(SOUND, eps=eps) | {
        "data": data_entry(name, 40),
        "models": {name: model_entry(name)},
    }
    assert codes(run(written)) == set()


def test_near_chance_names_the_likely_causes(run):
    findings = run(suite(data=labelled(wrong=45))).findings
    (finding,) = findings[findings["code"] == "near-chance"].itertuples()
    assert finding.severity == "serious"
    assert "normalize" in finding.message
    assert "class order" in finding.message


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Through(after=lambda z: z.softmax(1)), {"probability-output"}),
        (Through(after=lambda z: z.log_softmax(1)), {"probability-output"}),
        (Through(after=lambda z: z + 0.01 * torch.randn_like(z)), {"random-model"}),
        (Through(before=rounded), {"no-gradient", "gradient-masking"}),
        (Through(after=lambda z: z * 1e4), {"no-gradient", "gradient-masking"}),
        (Through(before=lambda x: 2 * x.detach() - x), {"gradient-masking"}),
        (Through(after=lambda z: z - 100), set()),
    ],
    ids=["softmax", "log-softmax", "noise", "rounding", "scaled", "reversed gradient", "shifted"],
)
def test_a_models_faults_show_even_under_a_plain_attack_alone(run, model, expected):
    assert codes(run(suite(["torchattacks.pgd"], model))) == expected | {"no-strong-attack"}


@pytest.mark.parametrize("winner", ["fgsm", "square"])
def test_masking_shows_in_which_attack_wins(run, winner):
    """The gradient is true on the 8-bit grid, where the clean images lie, and reversed off it."""

    def two_faced(images):
        on_grid = (images - rounded(images)).abs().amax((1, 2, 3), keepdim=True) < 1e-6
        return torch.where(on_grid, images, 2 * images.detach() - images)

    attacks = {"torchattacks.pgd": None, winner: {"steps": 200} if winner == "square" else None}
    findings = run(suite(attacks, Through(before=two_faced))).findings
    message = findings.set_index(["attack", "code"]).loc[
        ("torchattacks.pgd", "gradient-masking"), "message"
    ]
    assert winner in message


def test_a_weak_attack_is_no_fault_of_the_model(run):
    attacks = {
        "short": {"use": "pgd", "steps": 2, "step_size": 0.001},
        "lazy": {"use": "lazy"},
        "fgsm": None,
    }
    results = run(suite(attacks), plugins=plugin(lazy=lambda task: task.images))
    assert codes(results, attack="short") >= {"weak-attack", "not-converged"}
    assert codes(results, attack="lazy") >= {"weak-attack"}
    assert "gradient-masking" not in codes(results)


def test_restarts_that_were_still_breaking_images_are_not_converged(run):
    def noting(unsettled):
        def search(task):
            task.notes["unsettled"] = unsettled
            return task.images

        return search

    results = run(suite(["going", "done"]), plugins=plugin(going=noting(3), done=noting(0)))
    said = results.findings[results.findings["message"].str.contains("effort ran out")]
    assert said[["attack", "code"]].to_numpy().tolist() == [["going", "not-converged"]]


def test_a_single_step_of_pgd_is_not_many(run):
    attacks = {"fgsm": None, "pgd": {"steps": 1, "step_size": 0.02}}
    results = run(suite(attacks, data=labelled(256)))
    assert row(results, "pgd").robust_accuracy > row(results, "fgsm").robust_accuracy + 0.05
    assert "gradient-masking" not in codes(results)


@pytest.mark.parametrize(
    ("attacks", "norm", "is_doubted"),
    [
        (["strongest"], "linf", False),
        (["decision"], "linf", False),
        (["decision"], "l2", True),
        ({"decision": {"queries": 100}}, "linf", True),
        ({"square": {"steps": 50}}, "linf", True),
    ],
)
def test_flat_outputs_are_serious_without_a_full_search_by_decisions(
    run, attacks, norm, is_doubted
):
    weights, bias = (each.detach().numpy() for each in linear().parameters())

    def one_hot(images):
        scores = np.asarray(images.detach().flatten(1)) @ weights.T + bias
        return torch.from_numpy((scores == scores.max(1, keepdims=True)).astype("float32"))

    model = Through(torch.nn.Identity(), one_hot)
    results = run(suite(attacks, model, labelled(16), threat={"norm": norm}))
    assert ("no-gradient" in codes(results, severity="serious")) == is_doubted
    assert (row(results).doubted, row(results).strong) == (is_doubted, False)
    assert "no-gradient" in codes(results)


def test_success_must_grow_and_reach_all(run):
    def timid(task):
        return fgsm(task)(min(task.eps, 0.015))

    results = run(suite(["timid"], eps=[0.015, 1]), plugins=plugin(timid=timid))
    assert codes(results, attack="timid") >= {"success-not-growing", "unbounded-failure"}


def test_images_outside_the_budget(run):
    results = run(suite(["greedy"]), plugins=plugin(greedy=lambda task: task.images + 2 * task.eps))
    assert codes(results, attack="greedy") == {"outside-budget"}


def test_successes_below_half_a_level_are_lost_on_rounding(run):
    results = run(suite(["fgsm"], linear(), labelled(256), eps=0.45 / 255))
    assert row(results, "fgsm").success_rate > row(results, "fgsm").success_rate_8bit == 0
    assert "lost-in-8-bits" in codes(results)


def test_a_serious_finding_shows_beside_the_score(run, capsys):
    results = run(suite(["pgd"], Through(before=rounded)), page=True)
    show_results(results)
    (line,) = [each for each in capsys.readouterr().out.splitlines() if each.startswith("m ")]
    assert "gradient-masking" in line
    assert "gradient-masking" in (results.folder / "report.html").read_text()
    assert harness.reporting.percent(row(results).robust_accuracy) in line
