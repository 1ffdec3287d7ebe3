"""What people read speaks of a recipe or a training run, and loses nothing by that."""

import shutil
import statistics
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch

import harness
import toys
from harness.reporting import Finding, findings_table
from harness.reporting.terminal import show_results
from harness_reports.attack_table import attack_table
from harness_reports.concerns import concerns
from harness_reports.switches import Switches
from harness_reports.typeset import latex, markdown
from harness_reports.views import views
from harness_susceptibility.sections import susceptibility
from made_up import with_page

RECIPE = "adversarially_trained_fgsm_eps0.1_lr3e-3_batch100_final"
SEEDS = [f"{RECIPE}[seed={seed}]" for seed in range(3)]
# The first checkpoint is untrained, and the others differ by noise of this size.
NOISES = [None, 0.5, 0.4, 0, 0.001, 0.3]


def saved(path, noise, seed):
    model = toys.linear()
    if noise is None:
        model[1].weight.data.zero_()
    else:
        change = toys.linear(seed=seed + 1)[1]
        model[1].weight.data += noise * change.weight.data
        model[1].bias.data += noise * change.bias.data
    torch.save(model.state_dict(), path)
    return path


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    """Three seeds and six checkpoints. One attack fails on the first seed, at the larger budget."""
    folder = tmp_path_factory.mktemp("families")
    seeds = [saved(folder / f"seed{seed}.pt", 0.2, seed) for seed in range(3)]
    for epoch, noise in enumerate(NOISES):
        saved(folder / f"epoch-{epoch}.pt", noise, 5)
    unlucky = torch.load(seeds[0])["1.weight"]

    def brittle(task):
        assert task.eps < 0.01 or not task.model.network[1].weight.equal(unlucky)
        return task.images

    entry = {"use": "python", "factory": toys.linear, "check_setup": False}
    suite = toys.suite(["fgsm", "brittle"], eps=[0.005, 0.01])
    suite["models"] = {
        RECIPE: entry | {"weights": seeds},
        "run": entry | {"weights": folder / "epoch-*.pt"},
    }
    suite["analyses"] = {"susceptibility": {"measures": ["euclidean"], "top_k": 1}}
    gate = {"model": SEEDS[1], "threat": "t"}
    on_table = {"table": "summary", "column": "robust_accuracy", "attack": "fgsm", "at_least": 1}
    suite["expect"] = [
        gate | {"eps": 0.01, "robust_accuracy_at_least": 1},
        gate | on_table | {"eps": 0.005},
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.runner.render", lambda *_: None)
        plugins = toys.plugin(brittle=brittle)
        return harness.run(suite, out=folder / "out", progress=False, plugins=plugins)


def concerns_of(results):
    return concerns(results, Switches(views(results), results.record["models"]))


def test_findings_that_differ_only_in_figures_are_said_once(families, capsys):
    findings = [
        *(
            Finding(seed, attack, "masking", "serious", f"{attack} leaves 9{at}.5%.", "t")
            for at, seed in enumerate(SEEDS)
            for attack in ("fgsm", "brittle")
        ),
        Finding(SEEDS[2], "", "masking", "serious", "For another reason.", "t"),
        *(Finding(seed, "", "nan-output", "serious", "NaN.") for seed in SEEDS[::2]),
    ]
    results = replace(families, tables=families.tables | {"findings": findings_table(findings)})
    alike, other, nan = (each for each in concerns_of(results) if each.code)
    assert (alike.members, alike.attack) == ("all 3 seeds", "fgsm, brittle")
    assert [each.message for each in alike.alike] == [each.message for each in findings[:6]]
    assert (other.members, other.message) == ("seed 2", "For another reason.")
    assert (nan.members, nan.alike) == ("seeds 0, 2", ())
    show_results(results)
    assert [line for line in capsys.readouterr().out.splitlines() if "Serious" in line] == [
        f"Serious: {RECIPE} (all 3 seeds): masking: For seed 0: fgsm leaves 90.5%.",
        f"Serious: {RECIPE} (seeds 0, 2): nan-output: NaN.",
    ]


def test_a_run_is_listed_by_its_best_and_last_checkpoints(families, tmp_path, capsys):
    show_results(families)
    markdown(families, [], tmp_path)
    for text in (capsys.readouterr().out, (tmp_path / "tables.md").read_text().replace("\\", "")):
        rows = [line.lstrip("| ") for line in text.splitlines()]
        listed = [int(row[len("run[epoch-")]) for row in rows if row.startswith("run[epoch-")]
        assert listed == sorted(listed) and listed[-1] == 5 and 0 not in listed
        assert f"{len(listed)} of the 6 checkpoints of run" in text
        assert "Not listed: run[epoch-0.pt] (near-chance)" in text and "Serious" not in text


def test_an_untrained_checkpoint_is_not_blamed_on_the_set_up(families):
    (found,) = families.findings.query("code == 'near-chance'").itertuples()
    assert "run reaches 100.0%" in found.message and "normalize" not in found.message
    assert toys.row(families, model=found.model, eps=0.01).doubted


def test_the_attacks_table_has_a_recipes_mean_and_folds_its_seeds(families):
    (section,) = attack_table(families)
    own = [toys.row(families, "fgsm", model=seed, eps=0.01) for seed in SEEDS]
    shares = [100 * each.robust_accuracy for each in own]
    rows = section.blocks[-1].rows.set_index(["model", "attack"])
    mean = rows.loc[RECIPE, "fgsm"]
    expected = f"{statistics.mean(shares):.1f}% ± {statistics.stdev(shares):.1f}"
    assert str(mean["robust accuracy"]) == expected
    assert mean["success"] == pytest.approx(statistics.mean(each.success_rate for each in own))
    assert rows.loc[RECIPE, "brittle"]["status"] == "failed"
    assert np.isnan(rows.loc[RECIPE, "brittle"]["success"])
    assert set(section.details[-1].rows["model"]) == set(families.record["models"])


def test_susceptibility_answers_once_for_a_recipe_and_once_for_a_run(families):
    (section,) = susceptibility(families)
    said = [each for each in section.blocks if getattr(each, "eps", None) == 0.01][::2]
    flips = families.samples.query("attack == 'fgsm' and eps == 0.01 and model in @SEEDS")
    assert f"flipped {flips['success'].sum()} images of {RECIPE} (summed" in said[0].text
    assert len(said) == 2 and said[1].model in ("run[epoch-3.pt]", "run[epoch-4.pt]")
    drawn = {each.model for each in section.details[1:] if "map" in getattr(each, "title", "")}
    assert len(drawn) == 2


def test_a_missed_gate_goes_with_its_budget(families):
    missed = [each for each in concerns_of(families) if each.severity == "missed"]
    assert [each.views for each in missed] == [{1}, {0}]


def test_what_is_known_of_an_image_outlasts_a_failed_attack(families, visit, tmp_path):
    page = visit(with_page(families, tmp_path), {"eps": 0.01, "model": SEEDS[0]})
    model, (images, labels) = toys.linear(), toys.labelled()
    model.load_state_dict(torch.load(families.folder.parent / "seed0.pt"))
    wrong = int((model(images).argmax(1) != labels).sum())
    own = families.samples[families.samples["model"] == SEEDS[0]]
    broken = own.loc[own["success"], "index"].nunique()
    assert wrong and broken
    for outcome, count in {"wrong": wrong, "broken": broken, "held": 0, "": 60}.items():
        page.select_option("select[name=outcome]", outcome)
        page.wait_for_selector("#images[aria-busy=false]")
        assert page.locator("#found").inner_text().startswith(f"{count} of 60")
    assert "unknown" in page.locator("#listed").inner_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the path")
@pytest.mark.parametrize("columns", ["attacks", "budgets"])
def test_a_long_name_leaves_the_table_on_the_page(families, tmp_path, columns):
    latex(families, [], tmp_path, columns=columns)
    tables = (tmp_path / "tables.tex").read_text()
    assert ("An interval" in tables) == (columns == "budgets")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text()
