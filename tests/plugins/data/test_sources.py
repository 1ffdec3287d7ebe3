"""Images as people store them."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from harness import InputError, Resize, Split, as_pixels
from harness.components.configured import configure
from harness.components.options import Context
from harness.components.registry import Registry
from harness.data.selection import Selection
from harness.data.sources import Sources
from toys import labelled, linear, row, suite


def source(**entry):
    return configure("datasets", entry, Context(Registry()))()


def levels(split):
    """The 8-bit level of each image's first pixel."""
    return (split.take()[:, 0, 0, 0] * 255).round().tolist()


def opened(entry, model_names=None, **selection):
    source = configure("datasets", entry, Context(Registry()))
    return Sources(source, Selection(**selection)).data(model_names)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def grey(level=0, size=(4, 4)):
    return np.full(size, level, np.uint8)


class TestArrays:
    @pytest.mark.parametrize(
        "dress",
        [
            lambda x: x / 255,
            lambda x: (x / 255).astype(np.float32).transpose(0, 2, 3, 1),
            lambda x: x[:, 0],
            lambda x: x.astype(np.int64),
            lambda x: x.astype(np.float32),
            lambda x: x.astype(np.uint16) * 257,
        ],
    )
    def test_type_and_layout_do_not_matter(self, tmp_path, dress):
        pixels = np.random.default_rng(0).integers(0, 256, (5, 1, 6, 7), dtype=np.uint8)
        np.savez(tmp_path / "d.npz", x_test=dress(pixels), y_test=np.eye(5))
        test = opened({"use": "npz", "path": tmp_path / "d.npz"}).test
        assert torch.equal(test.take(), torch.from_numpy(pixels) / 255)
        assert list(test.labels) == list(range(5))

    @pytest.mark.parametrize(
        ("images", "words"),
        [
            (np.full((2, 1, 5, 5), -0.4), "normalize"),
            (np.zeros((2, 3, 8, 3)), "ambiguous"),
            (np.zeros((2, 784)), r"flat.*shape \(2, 784\).*-1, 1, 28, 28.*Flatten"),
            (np.zeros((2, 3072)), "-1, 3, 32, 32"),
            (np.full((2, 5, 5), np.nan), "finite"),
        ],
    )
    def test_what_would_be_a_guess_is_refused(self, images, words):
        with pytest.raises(InputError, match=words):
            as_pixels(images)

    def test_a_plugins_arrays_enter_the_same_input_space(self):
        images = torch.rand(2, 5, 6, 3, dtype=torch.double)
        assert torch.equal(Split(images, [0, 1]).take(), images.permute(0, 3, 1, 2).float())
        with pytest.raises(InputError, match="normalize"):
            Split(images - 1, [0, 1])

    def test_wrong_keys_and_counts_are_named(self, tmp_path):
        np.savez(tmp_path / "keys.npz", images=np.zeros((2, 5, 5)))
        np.savez(tmp_path / "count.npz", x_test=np.zeros((2, 5, 5)), y_test=[1])
        for name, words in (
            ("keys", "x_test and y_test, found images"),
            ("count", "2 images and 1"),
        ):
            with pytest.raises(InputError, match=words):
                opened({"use": "npz", "path": tmp_path / f"{name}.npz"})


class TestFolders:
    def test_numbered_classes_keep_their_numbers(self, tmp_path):
        for label in set(range(12)) - {3}:
            save(tmp_path / str(label) / "é a.png", grey(label))
        (tmp_path / ".DS_Store").touch()
        (tmp_path / "2" / "._a.png").touch()
        (tmp_path / "2" / "Thumbs.db").touch()
        test = opened({"use": "folder", "path": tmp_path}).test
        assert (test.take()[:, 0, 0, 0] * 255).round().tolist() == list(test.labels)
        assert len(test) == 11

    def test_a_test_folder_that_lacks_a_class_shifts_nothing(self, tmp_path, run):
        for name in ("train/ant", "train/bee", "train/cat", "test/ant", "test/cat"):
            save(tmp_path / "set" / name / "a.png", grey(size=(6, 6)))
        whole, flat = ({"use": "folder", "path": tmp_path / each} for each in ("set", "set/test"))
        training = {"use": "folder", "path": tmp_path / "set/train"}
        assert list(opened(whole).test.labels) == [0, 2]
        assert list(opened(flat, train=training).test.labels) == [0, 2]
        assert list(opened(flat, class_names=["cat", "bee", "ant"]).test.labels) == [2, 0]
        assert list(opened(flat, ("x", "kitty, Cat", "Ant")).test.labels) == [2, 1]
        with pytest.raises(InputError, match="labels would shift"):
            run(suite(model=linear(3)) | {"data": flat})

    def test_splits_are_never_taken_for_classes(self, tmp_path):
        for name in ("a/Training", "a/Testing", "b/day1", "b/day2"):
            for kind in ("ant", "bee"):
                save(tmp_path / name / kind / "a.png", grey())
        assert opened({"use": "folder", "path": tmp_path / "a"}).class_names == ("ant", "bee")
        with pytest.raises(InputError, match="look like the classes"):
            opened({"use": "folder", "path": tmp_path / "b"})

    def test_images_that_are_left_out_are_reported_and_can_be_chosen(self, tmp_path):
        for level, name in enumerate(("train", "test", "Val", "holdout")):
            save(tmp_path / name / "7" / "a.png", grey(level))
        save(tmp_path / "test" / "loose.png", grey())
        dataset = source(use="folder", path=tmp_path)
        assert (levels(dataset.test()), dataset.labelled_by_number) == ([1], True)
        val, holdout, loose = dataset.notices
        assert "1 image of the split 'val'" in val and "['test', 'val']" in val
        assert "data.split to 'holdout'" in holdout
        assert "directly in the folder 'test'" in loose
        assert str(tmp_path) not in val + holdout + loose
        chosen = source(use="folder", path=tmp_path, split=["val", "holdout"])
        assert (levels(chosen.test()), levels(chosen.train())) == ([2, 3], [0])
        assert source(use="folder", path=tmp_path, split="train").train is None
        with pytest.raises(InputError, match="Did you mean 'val'"):
            source(use="folder", path=tmp_path, split="vla")

    def test_a_split_without_labels_is_not_one_class(self, tmp_path):
        for name in ("a/train/ant", "a/train/zebra", "a/val/zebra", "a/test/images"):
            save(tmp_path / name / "a.png", grey())
        for name in ("b/train", "b/test"):
            save(tmp_path / name / "a.png", grey())
        for name in "ab":
            with pytest.raises(InputError, match=r"no class folders.*use: csv"):
                source(use="folder", path=tmp_path / name)
        dataset = source(use="folder", path=tmp_path / "a", split="val")
        assert (list(dataset.test().labels), dataset.labelled_by_number) == ([1], False)

    def test_a_sample_of_a_sorted_folder_draws_from_all_classes(self, tmp_path, run):
        for number in range(200):
            save(tmp_path / "set" / str(number // 50) / f"{number}.png", grey(size=(6, 6)))
        data = {"use": "folder", "path": tmp_path / "set", "samples": 40}
        assert set(run(suite(["fgsm"]) | {"data": data}).samples["label"]) == {0, 1, 2, 3}

    def test_modes_depths_and_rotation(self, tmp_path):
        upright = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
        colour, rotation = np.dstack([upright] * 3), Image.Exif()
        rotation[0x0112] = 6
        save(tmp_path / "0/colour.png", colour)
        save(tmp_path / "0/grey.png", upright)
        save(tmp_path / "0/alpha.png", np.dstack([colour, upright * 0 + 255]))
        save(tmp_path / "0/deep.png", upright.astype(np.uint16) * 257)
        save(tmp_path / "0/float.tif", upright / np.float32(255))
        save(tmp_path / "0/whole.tif", upright.astype(np.int32))
        save(tmp_path / "0/turned.png", np.rot90(colour), exif=rotation)
        images = opened({"use": "folder", "path": tmp_path}).test.take()
        assert torch.equal(images, (torch.from_numpy(upright) / 255).expand(7, 3, 4, 6))

    def test_mixed_sizes_are_resized_only_on_request(self, tmp_path, run):
        save(tmp_path / "set/0/a.png", grey(size=(6, 6)))
        save(tmp_path / "set/1/b.png", grey(size=(9, 7)))
        written = suite(["fgsm"]) | {"data": {"use": "folder", "path": tmp_path / "set"}}
        with pytest.raises(InputError, match=r"b\.png is 9×7.*data\.size"):
            run(written)
        page = run(written, overrides={"data.size": 6}, page=True).folder / "report.html"
        assert "resized to 6×6" in page.read_text()


def test_resizing_agrees_with_torchvision():
    pixels = np.random.default_rng(0).integers(0, 256, (50, 81, 3), dtype=np.uint8)
    theirs = transforms.Compose([transforms.Resize(36), transforms.CenterCrop(32), np.asarray])
    ours = Resize((32, 32), shorter_side=36)(pixels.transpose(2, 0, 1))
    assert np.array_equal(ours.transpose(1, 2, 0), theirs(Image.fromarray(pixels)))


def test_a_torch_dataset_is_read_lazily_and_must_not_be_random():
    class Counting(torch.utils.data.Dataset):
        def __init__(self, noise=0):
            self.reads, self.noise, self.targets = 0, noise, [0] * 100_000

        def __len__(self):
            return len(self.targets)

        def __getitem__(self, index):
            self.reads += 1
            return torch.full((3, 5, 5), index / 2e5) + self.noise * torch.rand(()), 0

    dataset = Counting()
    assert opened({"use": "python", "factory": lambda: dataset}).test.take([50_000]).mean() == 0.25
    assert dataset.reads < 200
    with pytest.raises(InputError, match="random transforms"):
        opened({"use": "python", "factory": lambda: Counting(0.1)})


def test_kept_classes_are_renumbered_unless_the_model_knows_them_all(run):
    trained = suite(["fgsm"]) | {"data": {"use": "digits"}, "models": {"m": {"use": "mlp"}}}
    results = run(trained, overrides={"data.classes": [7, 3]})
    assert (results.class_names, set(results.samples["label"])) == (["7", "3"], {0, 1})
    assert row(results).clean_accuracy > 0.95
    results = run(suite(["fgsm"]), overrides={"data.classes": [1, 3]})
    assert (set(results.samples["label"]), row(results).clean_accuracy) == ({1, 3}, 1)
    largest = run(suite(["fgsm"]), overrides={"data.classes": {"largest": 1}})
    assert set(largest.samples["label"]) == {int(labelled()[1].mode().values)}


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    data, truth = opened("digits"), load_digits()
    np.testing.assert_allclose(data.test.take()[:, 0], truth.images[::3] / 16, atol=0.5 / 254)
    assert list(data.test.labels) == list(truth.target[::3])
    assert len(data.train) + len(data.test) == len(truth.target)
