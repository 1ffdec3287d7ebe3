"""The analysis's figures, computed again from the stored images and the bare network."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import harness
import toys
from harness_ecoc.analysis import EcocAnalysis
from harness_ecoc.api import Ecoc, hadamard
from harness_ecoc.sections import ecoc_sections

CODE = hadamard(4, 8)
SOLVER = {"rounds": 3, "steps": 100, "initial_weight": 1}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, bits = tmp_path_factory.mktemp("ecoc"), toys.linear(8)
    np.savetxt(folder / "code.csv", CODE > 0, fmt="%d", delimiter=",")
    save_file(bits.state_dict(), folder / "bits.safetensors")
    own = {
        "use": "ecoc-python",
        "factory": lambda: toys.linear(8, seed=5),
        "weights": str(folder / "bits.safetensors"),
        "codebook": str(folder / "code.csv"),
    }
    data = toys.labelled(30, wrong=2, model=Ecoc(bits, CODE))
    suite = toys.suite(data=data, eps=[0.01, 0.1], threat={"norm": "l2", "target": "random"})
    suite["models"] = {"own": own}
    suite["attacks"] = {
        "bit": {"use": "ecoc-bit", **SOLVER, "grid": {"confidence": [0, 4, 1e5]}},
        "weak": {"use": "cw", "rounds": 1, "steps": 6, "initial_weight": 10},
        "pgd": {"use": "pgd", "steps": 2},
    }
    return harness.run(suite | {"analyses": {"ecoc": {}}}, out=folder / "out", progress=False)


def table(results, name, attack):
    rows = pd.read_csv(results.folder / f"{name}.csv")
    return rows[rows["attack"] == attack]


@pytest.mark.parametrize("attack", ["bit[confidence=0]", "bit[confidence=4]", "weak"])
def test_the_tables_follow_from_the_images(results, attack):
    trial = next(each for each in results.trials if each.attack == attack)
    rows = results.samples[results.samples["attack"] == attack][2:30]
    labels, targets = rows["label"].to_numpy(), rows["target"].to_numpy(int)
    clean, found = results.clean_images()[2:], results.adversarial_images(trial)[2:]
    before, after, saved = (
        toys.linear(8)(torch.tensor(each)).detach().numpy()
        for each in (clean, found, (found * 255).round() / 255)
    )
    won, kept = ((np.tanh(each) @ CODE.T).argmax(1) == targets for each in (after, saved))
    assert won.any()
    psnr = -10 * np.log10(((found - clean)[won] ** 2).mean((1, 2, 3)))
    positive = [(np.tanh(each) @ CODE.T).clip(0) for each in (before, after[won])]
    positive = [each + 1e-20 for each in positive]  # Uniform where none is positive.
    first, last = (each / each.sum(1, keepdims=True) for each in positive)
    gaps = first.max(1)[:, None] - last.max(1)
    expected = {
        "success_rate": won.mean(),
        "success_rate_8bit": (won & kept).mean(),
        "mean_psnr": psnr.mean(),
        "bits_flipped": (before * after < 0).sum(1)[won].mean(),
        "bits_off_target": (CODE[targets] * after < 0).sum(1)[won].mean(),
        "true_before": first[won, labels[won]].mean(),
        "true_after": last[range(won.sum()), labels[won]].mean(),
        "target_before": first[won, targets[won]].mean(),
        "target_after": last[range(won.sum()), targets[won]].mean(),
        "auroc": ((np.sign(gaps) + 1) / 2).mean(),
    }
    reported = {
        **table(results, "ecoc_attacks", attack).iloc[0],
        **table(results, "ecoc_probabilities", attack).iloc[0],
    }
    assert {name: reported[name] for name in expected} == pytest.approx(expected, abs=2e-3)
    for row in table(results, "ecoc_psnr", attack).itertuples():
        assert row.success_rate == pytest.approx((psnr >= row.psnr_at_least).sum() / 28)
    counts = table(results, "ecoc_histogram", attack)
    assert counts["clean"].sum() == 28
    assert counts["adversarial"].iloc[-1] == (last.max(1) >= 0.9).sum()


def test_an_attack_without_a_success_has_no_means(results):
    row = table(results, "ecoc_probabilities", "bit[confidence=100000.0]").iloc[0]
    assert row["success_rate"] == 0 and row[["target_after", "auroc", "mean_psnr"]].isna().all()


def test_the_page_shows_the_papers_figures(results):
    page = (results.folder / "report.html").read_text()
    assert results.exit_status == 0
    for title in ("Success against PSNR", "Side by side", "Top probability", "detection AUROC"):
        assert title in page
    assert set(results.tables["ecoc_examples"]["attack"]) == {"bit[confidence=0]", "weak"}


def test_the_section_opens_with_the_answer_and_one_figure(results):
    (section,) = ecoc_sections(results)
    within = [each for each in section.blocks if getattr(each, "eps", None)]
    answer, figure, *terms = (each for each in section.blocks if each not in within)
    attacks = results["ecoc_attacks"].set_index("attack")
    best = attacks["median_l2"].idxmin()
    assert f"does not stop the attacks: on own (with a code) {best} breaks" in answer.text
    assert f"median L2 of {attacks['median_l2'][best]:.3f}" in answer.text
    lowest = results["ecoc_probabilities"].query("success_rate * 28 >= 20")["auroc"].min()
    assert f"AUROC is {lowest:.3f}" in answer.text
    assert "no limit on the size of the change" in answer.text and answer.eps is None
    for said, row in zip(within, results.headline.itertuples(), strict=True):
        assert said.eps == row.eps and f"own is {row.robust_accuracy:.1%}" in said.text
    assert isinstance(figure, harness.Figure) and all(isinstance(each, str) for each in terms)

    older = {name: rows for name, rows in results.tables.items() if name != "_ecoc_coded"}
    assert next(ecoc_sections(replace(results, tables=older))).blocks[0] == answer


def test_the_answer_names_a_failed_attack(results):
    tables = {
        name: results[name].query("attack != 'weak'")
        for name in ("ecoc_attacks", "ecoc_probabilities", "ecoc_examples")
    }
    summary = results.summary
    tables["summary"] = summary.assign(status=np.where(summary["attack"] == "weak", "failed", "ok"))
    (section,) = ecoc_sections(replace(results, tables=results.tables | tables))
    assert "; weak failed on own." in section.blocks[0].text


def test_the_declared_columns_are_those_of_the_tables(results):
    for name, columns in EcocAnalysis.table_columns.items():
        assert tuple(results[name].columns) == columns
