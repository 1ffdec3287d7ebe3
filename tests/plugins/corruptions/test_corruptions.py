"""The analysis `corruptions`: on files whose answer is known, and beside the library itself."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest, ttest_rel
from torch import nn

import harness
from harness.search import derive_seed
from harness_corruptions import generated
from harness_corruptions.names import CORRUPTIONS
from harness_corruptions.tables import paired_means
from toys import Through, suite

COUNT, SIDE = 40, 4
LABELS = np.arange(COUNT) // 3 % 4
# An image is a grey that names a class. Each copy is of its own class up to a severity.
SURVIVES = np.random.default_rng(0).integers(0, 6, (len(CORRUPTIONS), COUNT))
HOLDS = SURVIVES[:, None] >= np.arange(1, 6)[:, None]


def greys(classes):
    levels = (32 + 64 * classes).astype(np.uint8)
    return np.broadcast_to(levels.reshape(-1, 1, 1, 1), (levels.size, SIDE, SIDE, 3)).copy()


class ByGrey(nn.Module):
    def forward(self, images):
        return -(images.mean((1, 2, 3))[:, None] - (32 + 64 * torch.arange(4)) / 255).abs()


def always_zero(outputs):
    return outputs + torch.tensor([9, 0, 0, 0])


def half_the_time(outputs):
    return outputs + 9 * (torch.rand(len(outputs), 1) < 0.5) * torch.tensor([1, 0, 0, 0])


def write_files(folder):
    np.save(folder / "labels.npy", np.tile(LABELS, 5).astype(np.uint8))
    for name, holds in zip(CORRUPTIONS, HOLDS, strict=True):
        np.save(folder / f"{name}.npy", greys(np.where(holds, LABELS, (LABELS + 1) % 4)))
    return folder


def only_corruptions(options, models=None, data=None, **selection):
    written = suite({}, models or ByGrey(), data or (greys(LABELS), LABELS), eps=0)
    written["data"] |= selection
    for model in written["models"].values():
        model["check_setup"] = False
    return written | {"analyses": {"corruptions": options}}


def overall(results):
    rows = results["corruptions"].query("corruption == 'mean'")
    return rows[rows["severity"].isna()].set_index("model")


class TestPublishedFiles:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, tmp_path_factory):
        folder = write_files(tmp_path_factory.mktemp("files"))
        models = {"good": ByGrey(), "zero": Through(ByGrey(), after=always_zero)}
        written = only_corruptions({"folder": folder}, models, samples=30, select="random")
        return harness.run(written, out=tmp_path_factory.mktemp("out"), progress=False)

    @pytest.fixture
    def chosen(self):
        return np.random.default_rng(derive_seed(0, "sample")).permutation(COUNT)[:30]

    def test_each_image_meets_its_own_copies(self, results, chosen):
        assert results.exit_status == 0
        rows = results["corruptions"].query("model == 'good' and corruption != 'mean'").dropna()
        assert rows["corruption"].unique().tolist() == list(CORRUPTIONS)
        assert rows["accuracy"].tolist() == pytest.approx(HOLDS[..., chosen].mean(2).ravel())
        assert overall(results).accuracy["good"] == pytest.approx(HOLDS[..., chosen].mean())

    def test_an_image_counts_once_in_intervals_and_tests(self, results, chosen):
        zeros = int((LABELS[chosen] == 0).sum())
        exact, zero = binomtest(zeros, 30).proportion_ci(), overall(results).loc["zero"]
        assert (zero.samples, zero.ci_low, zero.ci_high) == pytest.approx((30, *exact))
        pairs = pd.read_csv(results.folder / "corruption_comparisons.csv").set_index("corruption")
        gap = HOLDS[..., chosen].mean() - zeros / 30
        assert pairs.difference["mean"] == pytest.approx(gap) and set(pairs["samples"]) == {30}
        assert pairs.p_value["mean"] == pairs.p_uncorrected["mean"] > 1e-3
        singles = pairs.drop("mean")
        assert singles.p_value.min() == pytest.approx(min(1, 15 * singles.p_uncorrected.min()))

    def test_the_report_names_the_source(self, results):
        page = (results.folder / "report.html").read_text()
        assert set(results["corruptions"]["source"]) == {"published"}
        for words in (
            "read from published files",
            "Accuracy by severity",
            "on the mean",
        ):
            assert words in page

    def test_random_models_some_classes_other_sizes_and_a_changed_file(self, run, tmp_path):
        options = {"folder": write_files(tmp_path), "only": ["fog"]}
        models = {"good": ByGrey(), "random": Through(ByGrey(), after=half_the_time)}
        written = only_corruptions(options, models, classes=[1, 2], size=6)
        expected = HOLDS[CORRUPTIONS.index("fog")][:, np.isin(LABELS, [1, 2])].mean()
        accuracy = overall(run(written)).accuracy
        assert accuracy["good"] == pytest.approx(expected)
        assert accuracy["random"] == pytest.approx(expected / 2, abs=0.03)
        np.save(tmp_path / "fog.npy", greys(np.tile(LABELS, 5)))
        again = run(written)
        assert overall(again).accuracy["good"] == 1 and again.record["units"]["computed"] == 2

    @pytest.mark.parametrize(
        ("name", "content", "words"),
        [
            ("snow", None, "lacks snow.npy"),
            ("snow", b"\x93NUMPY", "snow.npy is not a whole NumPy array"),
            ("labels", np.tile((LABELS + 1) % 4, 5), "on 40 of 40 labels, first at image 0"),
            ("labels", np.tile(LABELS[:30], 5), "of 30 test images, and the data has 40"),
            ("labels", np.repeat(LABELS, 5), "five times over"),
            ("fog", np.zeros((200, 8, 8, 3), np.uint8), r"shape \(200, 4, 4, 3\) for this data"),
            ("fog", np.zeros((200, 4, 4, 3)), "found float64"),
        ],
    )
    def test_files_that_do_not_fit_are_refused(self, tmp_path, name, content, words):
        file = write_files(tmp_path) / f"{name}.npy"
        file.unlink()
        if isinstance(content, bytes):
            file.write_bytes(content)
        elif content is not None:
            np.save(file, content)
        with pytest.raises(harness.InputError, match=words):
            harness.check(only_corruptions({"folder": tmp_path}))


def test_pairs_are_tested_as_by_student_on_means_and_as_by_mcnemar_on_whole_images():
    a, noise = np.random.default_rng(0).uniform(0.2, 0.8, (2, 1000))
    b = a + (noise - 0.515) / 4
    ours, student = paired_means(a, b), ttest_rel(a, b)
    assert (ours.ci_low, ours.ci_high) == pytest.approx(student.confidence_interval(), abs=3e-4)
    assert student.pvalue < ours.p_value < 2 * student.pvalue < 0.1
    whole = paired_means(np.repeat([1.0, 0, 1], [9, 2, 20]), np.repeat([0.0, 1, 1], [9, 2, 20]))
    assert whole.p_value == pytest.approx(binomtest(2, 11).pvalue)
    # A gap that is the same on three images has no variance, and is still no evidence.
    assert paired_means(np.full(3, 0.6), np.full(3, 0.5)).p_value == pytest.approx(0.25)


def test_a_missing_library_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)
    with pytest.raises(harness.InputError, match=r"pip install 'imagecorruptions-imaug>="):
        harness.check(only_corruptions({}))


class TestGeneratedCopies:
    @pytest.fixture
    def library(self, imagecorruptions):
        return imagecorruptions

    def test_they_are_the_librarys(self, library):
        assert list(CORRUPTIONS) == library.get_corruption_names()
        image = np.random.default_rng(0).integers(0, 256, (33, 40, 3), np.uint8)
        ours = generated.corrupted(image.transpose(2, 0, 1)[None], "defocus_blur", 2, seed=0)
        assert np.array_equal(ours[0].transpose(1, 2, 0), library.corrupt(image, 2, "defocus_blur"))

    def test_frost_that_remembers_its_photographs_is_the_librarys(self, library):
        images = np.random.default_rng(0).integers(0, 256, (8, 33, 40, 3), np.uint8)
        ours = generated.corrupted(images.transpose(0, 3, 1, 2), "frost", 2, seed=0)
        with harness.search.seeded(0):
            expected = [library.corrupt(image, 2, "frost") for image in images]
        assert np.array_equal(ours.transpose(0, 2, 3, 1), expected)

    @pytest.mark.parametrize("name", CORRUPTIONS)
    def test_a_small_grey_image_keeps_its_shape_and_the_seed_decides(self, library, name):
        images = np.random.default_rng(0).integers(0, 200, (1, 1, 9, 35), np.uint8)
        first, again = (generated.corrupted(images, name, 3, seed=1) for _ in range(2))
        assert first.shape == images.shape and first.dtype == np.uint8
        assert np.array_equal(first, again) and not np.array_equal(first, images)

    def test_a_small_grey_image_keeps_its_place_and_the_noise_its_strength(self, library):
        images = np.random.default_rng(0).integers(100, 150, (20, 1, 9, 12), np.uint8)
        noise = generated.corrupted(images, "gaussian_noise", 1, seed=0) / 255 - images / 255
        assert noise.std() == pytest.approx(0.08, rel=0.05)

    def test_all_models_see_the_same_copies_made_once(self, library, run, monkeypatch):
        calls, corrupt = [], library.corrupt
        monkeypatch.setattr(library, "corrupt", lambda *a, **k: calls.append(1) or corrupt(*a, **k))
        models = {"a": ByGrey(), "b": Through(ByGrey(), after=lambda outputs: 2 * outputs)}
        options = {"only": ["impulse_noise", "shot_noise"]}
        written = only_corruptions(options, models, samples=12)
        results = run(written, fresh=True)
        assert len(calls) == 12 * 2 * 5 and set(results["corruptions"]["source"]) == {"generated"}
        assert 0.3 < overall(results).accuracy["a"] < 1
        assert not results["corruption_comparisons"][["only_a", "only_b"]].any(axis=None)
        # Nor does a model's figure depend on what was kept for it.
        monkeypatch.setattr(generated, "MOST_BYTES_KEPT", 0)
        assert run(written, fresh=True)["corruptions"].equals(results["corruptions"])
