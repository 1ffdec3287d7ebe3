"""The rules that make results right. The cache's rule has test_cache.py to itself."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import harness
from toys import Through, boundary_distances, codes, labelled, linear, plugin, row, suite, untimed

# The attacks here count their calls, so none may come from the cache.
pytestmark = pytest.mark.usefixtures("empty_cache")


def idle(task):
    return task.images


def swapping(first, last):
    """Breaks a fixed share of the images, by putting an image of another class in their place."""

    def attack(task):
        found, count = task.images.clone(), len(task.images)
        for place in range(int(first * count), int(last * count)):
            found[place] = task.images[task.labels != task.labels[place]][0]
        return found

    return attack


class TestOneInputSpace:
    def test_attacks_see_pixels_and_the_model_sees_them_normalised(self, run):
        seen = {}

        def spy(task):
            seen["attack"] = task.images
            return task.images.double().numpy()

        def remember(images):
            seen["model"] = images
            return images

        images, labels = labelled()
        written = suite(
            ["spy"], Through(before=remember), (images.double().permute(0, 2, 3, 1), labels)
        )
        written["models"]["m"]["normalize"] = {"mean": 0.5, "std": 0.01}
        run(written, plugins=plugin(spy=spy))
        assert seen["attack"].dtype == seen["model"].dtype == torch.float32
        assert seen["attack"].shape[1:] == (1, 6, 6)
        assert 0 <= seen["attack"].min() < seen["attack"].max() <= 1 < seen["model"].max()

    def test_a_model_in_train_mode_runs_in_eval_mode_and_is_left_as_found(self, run):
        model = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(0.5), linear()).half().train()
        model[2][1].bias.requires_grad_(False)
        before = copy.deepcopy(model.state_dict())
        data = labelled(model=copy.deepcopy(model).float().eval())
        results = run(suite(["pgd", "art.fgsm"], model, data))
        assert row(results).clean_accuracy == 1
        assert "random-model" not in codes(results)
        assert all(part.training for part in model.modules())
        assert [each.requires_grad for each in model.parameters()] == [True, True, True, False]
        assert all(each.grad is None for each in model.parameters())
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


class TestOneJudge:
    @pytest.mark.parametrize(
        ("change", "reason"),
        [
            (lambda task: task.images + 2 * task.eps, "outside the budget"),
            (lambda task: task.images * torch.nan, "NaN"),
            (lambda task: task.images[:1], "shape"),
            (lambda task: None, "shape"),
            (lambda task: sys.exit(1), "SystemExit"),
        ],
    )
    def test_a_cheating_attack_fails_and_harms_no_other(self, run, change, reason):
        results = run(suite(["cheat", "pgd"]), plugins=plugin(cheat=change))
        assert (row(results, "cheat").status, results.exit_status) == ("failed", 3)
        assert reason in row(results, "cheat").reason
        assert row(results, "pgd").robust_accuracy == row(run(suite()), "pgd").robust_accuracy

    def test_changing_the_input_in_place_harms_no_other(self, run):
        def vandal(task):
            clean = task.images.clone()
            task.images.zero_()
            task.labels.zero_()
            return clean

        results = run(suite(["vandal", "fgsm"]), plugins=plugin(vandal=vandal), fresh=True)
        alone = run(suite(["fgsm"]), fresh=True)
        assert row(results, "vandal").robust_accuracy == 1
        assert row(results, "fgsm").robust_accuracy == row(alone, "fgsm").robust_accuracy < 1

    def test_changing_the_model_harms_no_other(self, run):
        def vandal(task):
            task.model.module.train()
            next(task.model.parameters()).data.zero_()
            return task.images

        written = suite(["vandal", "fgsm"], nn.Sequential(nn.Dropout(), linear()))
        results = run(written, plugins=plugin(vandal=vandal))
        assert row(results, "vandal").robust_accuracy == 1
        assert row(results).robust_accuracy == row(run(suite(["fgsm"]))).robust_accuracy

    def test_a_nan_output_is_neither_correct_nor_the_target(self, run):
        images, labels = labelled()
        poisoned = Through(before=lambda x: torch.where(x > 0.9, torch.nan, x))
        for target, robust in ((None, 0), ("random", 1)):
            written = suite(["white"], poisoned, (images, labels), 1, {"target": target})
            results = run(written, plugins=plugin(white=lambda task: torch.ones_like(task.images)))
            assert row(results).robust_accuracy == robust
            assert "nan-output" in codes(results)

    def test_luck_against_a_random_model_is_no_success(self, run):
        """Twenty attacks that do nothing must not add up to a worst case below the clean score."""
        noisy = Through(after=lambda outputs: outputs + torch.randn_like(outputs))

        def jitter(task, *, number: int):
            return task.images + 1e-4 * torch.rand_like(task.images)

        attacks = {"jitter": {"use": "jitter", "grid": {"number": list(range(20))}}}
        results = run(suite(attacks, noisy), plugins=plugin(jitter=jitter))
        worst = row(results)
        assert 0.3 < worst.clean_accuracy < 0.9
        assert worst.robust_accuracy == pytest.approx(worst.clean_accuracy, abs=0.01)
        shares = results.samples["robust"] * 32
        assert (shares == shares.round()).all()
        assert results.samples["robust"].between(0, 1, inclusive="neither").any()

    def test_the_pick_among_random_candidates_is_scored_on_fresh_draws(self, run):
        """Here the noise depends on the image, so each candidate has luck of its own."""
        noisy = Through(linear())
        noisy.forward = lambda x: (
            noisy.inner(x)
            + torch.sin(1e6 * x.sum((1, 2, 3))[:, None] + 1e3 * torch.rand(len(x), 4))
        )

        def jitter(task, *, number: int):
            return task.images + 1e-5 * number

        attacks = {"jitter": {"use": "jitter", "grid": {"number": list(range(1, 21))}}}
        worst = row(run(suite(attacks, noisy, labelled(200)), plugins=plugin(jitter=jitter)))
        assert worst.robust_accuracy == pytest.approx(worst.clean_accuracy, abs=0.025)


class TestFailureIsNeverRobustness:
    def test_the_worst_case_fails_too_and_keeps_only_a_bound(self, run):
        def fragile(task):
            return task.images if task.eps < 0.02 else 1 / 0

        results = run(suite(["fragile", "pgd"], eps=[0.01, 0.02]), plugins=plugin(fragile=fragile))
        worst = row(results, eps=0.02)
        assert (worst.status, row(results, eps=0.01).status) == ("failed", "ok")
        assert np.isnan([worst.robust_accuracy, worst.ci_low, worst.success_rate]).all()
        assert worst.upper_bound == row(results, "pgd", eps=0.02).robust_accuracy
        assert results.record["units"]["failed"] == 1

    def test_the_counts_cover_every_unit_and_shared_work_is_named(self, run):
        twins, plugins = {"a": linear(), "b": linear()}, plugin(broken=lambda task: 1 / 0)
        written = suite(["broken"], twins, analyses=["transfer"])
        record = run(written, plugins=plugins).record
        units = harness.check(written, plugins=plugins, progress=False).units
        assert sum(record["units"].values()) == units and record["units"]["failed"] == 1
        assert record["failures"][1].endswith("(the same work as for a, t 0.02, broken)")

    def test_images_made_for_another_model_are_no_attack(self, run):
        models = {"open": linear(), "closed": Through(before=torch.Tensor.detach)}
        results = run(suite(["pgd"], models, analyses=["transfer"]))
        assert row(results, model="closed").status == "skipped"

    def test_where_no_attack_applies_there_is_no_figure(self, run):
        written = suite(["art.cw"], eps=0.02)
        written["threats"]["l2"] = {"norm": "l2", "eps": 0}
        written["attacks"] = {"cw": {"use": "art.cw", "max_iter": 1, "binary_search_steps": 1}}
        results = run(written)
        assert "l2" in row(results, "cw", threat="t").reason
        assert row(results, threat="t").status == "skipped"
        assert np.isnan(row(results, threat="t").robust_accuracy)


class TestTwoKindsOfAttack:
    def test_a_minimal_attack_runs_once_and_answers_every_eps(self, run):
        calls, model = [], linear(2)
        data = labelled(model=model)

        @harness.attack(kind="minimal", norms=["l2"])
        def exact(task):
            calls.append(task.eps)
            normal = (model[1].weight[1] - model[1].weight[0]).view(1, 1, 6, 6)
            gap = task.model(task.images).diff(dim=1).view(-1, 1, 1, 1)
            return task.images - 1.001 * gap * normal / normal.square().sum()

        budgets = [0.02, 0.05, 0.1]
        results = run(
            suite(["exact"], model, data, budgets, {"norm": "l2"}), plugins=plugin(exact=exact)
        )
        rows = results.summary[results.summary["attack"] == "exact"]
        truth = 1.001 * boundary_distances(model, data[0], "l2")
        assert len(calls) == 1
        assert list(rows["robust_accuracy"]) == [(truth > eps).double().mean() for eps in budgets]
        assert list(rows["median_distance"]) == pytest.approx([np.median(truth)] * 3, rel=1e-3)
        psnr = float((20 * torch.log10(6 / truth)).mean())
        assert list(rows["mean_psnr"]) == pytest.approx([psnr] * 3, rel=1e-3)
        assert list(rows["forward"]) == [60] * 3


class TestWorstCase:
    def test_two_attacks_that_break_different_thirds(self, run):
        attacks = plugin(a=swapping(0, 0.3), b=swapping(0.3, 0.6))
        results = run(suite(["a", "b"], eps=1), plugins=attacks)
        assert [row(results, name).robust_accuracy for name in "ab"] == [0.7, 0.7]
        assert row(results).robust_accuracy == 0.4
        assert not row(results).strong
        assert "no-strong-attack" in codes(results)

    def test_only_the_worst_case_carries_a_break_to_larger_budgets(self, run):
        def fickle(task):
            return swapping(0, 0.5)(task) if task.eps < 1 else task.images

        results = run(suite(["fickle"], eps=[0.9, 1]), plugins=plugin(fickle=fickle))
        assert row(results, "fickle", eps=1).robust_accuracy == 1
        assert row(results, eps=1).robust_accuracy == 0.5

    def test_an_image_that_starts_wrong_is_not_robust(self, run):
        data = labelled(wrong=18)
        worst = row(run(suite(data=data, eps=1)))
        assert (worst.clean_accuracy, worst.robust_accuracy, worst.success_rate) == (0.7, 0, 1)
        targeted = suite(["idle"], data=data, threat={"target": "random"})
        assert row(run(targeted, plugins=plugin(idle=idle))).robust_accuracy == 0.7


def test_all_models_and_attacks_get_the_same_images_and_targets(run):
    written = suite(
        ["fgsm", "pgd"], {"a": linear(), "b": linear(seed=1)}, threat={"target": "random"}
    )
    written["data"]["select"] = "random"
    few, more = (run(written, overrides={"data.samples": count}).samples for count in (20, 45))
    blocks = [rows[["index", "target"]].to_numpy() for _, rows in more.groupby(["model", "attack"])]
    assert len(blocks) == 6
    assert all((block == blocks[0]).all() for block in blocks)
    assert (few[["index", "target"]][:20].to_numpy() == blocks[0][:20]).all()
    assert (more["target"] != more["label"]).all()
    assert list(blocks[0][:, 0]) != sorted(blocks[0][:, 0])


def test_the_same_suite_gives_the_same_result_however_it_was_resumed(run):
    def noise(task):
        draws = torch.rand_like(task.images) + torch.tensor(np.random.rand(*task.images.shape))
        return task.images + task.eps * (draws - 1).sign()

    written, attacks = suite(["noise", "pgd"], data=labelled(300)), plugin(noise=noise)
    run(written, plugins=attacks, overrides={"data.samples": 270, "attacks": ["pgd", "noise"]})
    torch.manual_seed(5)
    resumed, whole = run(written, plugins=attacks), run(written, plugins=attacks, fresh=True)
    assert resumed.record["units"]["cached"] > 0 == whole.record["units"]["cached"]
    pd.testing.assert_frame_equal(resumed.samples, whole.samples)
    pd.testing.assert_frame_equal(untimed(resumed), untimed(whole))
    other = run(written, plugins=attacks, overrides={"seed": 1})
    assert not other.samples["robust"].equals(whole.samples["robust"])
    steering = whole.record["trials"][1]["notes"][0]["steering"]
    assert {"precision", "batch_size"} <= steering.keys()


class TestReportsArePure:
    def test_a_report_is_written_again_without_torch_or_the_cache(self, run, tmp_path):
        folder = run(suite(), page=True).folder
        page = (folder / "report.html").read_bytes()
        (folder / "report.html").unlink()
        program = (
            "import sys; sys.modules['torch'] = None; import harness; harness.report(sys.argv[1])"
        )
        subprocess.run(
            [sys.executable, "-c", program, folder],
            env={"HARNESS_CACHE": str(tmp_path / "none")},
            check=True,
        )
        assert (folder / "report.html").read_bytes() == page

    def test_past_the_size_limit_only_the_gallery_keeps_images(self, run, monkeypatch, empty_cache):
        monkeypatch.setattr("harness.planning.plan.KEPT_IMAGE_BYTES", 1000)
        results = run(suite(data=labelled(600)))
        assert len(results.adversarial_images(results.trials[0])) == 32
        holding = [
            b"adversarial images" in f.read_bytes() for f in empty_cache.rglob("*.safetensors")
        ]
        assert sum(holding) == 1


def test_cost_is_counted_alike_for_every_library(run):
    attacks = {
        "fgsm": None,
        "torchattacks.fgsm": None,
        "art.fgsm": None,
        "torchattacks.pgd": {"steps": 7},
    }
    results = run(suite(attacks, data=labelled(wrong=10)))
    assert [row(results, name).backward for name in attacks] == [50, 50, 50, 350]
    assert row(results, "torchattacks.pgd").forward == 350
    assert row(results).backward == 500
