"""Public sets: downloaded through torchvision from a mirror on loopback, or used where they lie."""

import gzip
import hashlib
import http.server
import io
import pickle
import shutil
import struct
import tarfile
import threading
import zipfile
from functools import partial

import numpy as np
import pytest
from PIL import Image
from test_sources import opened
from torchvision import datasets

from harness import InputError

LEVELS = np.random.default_rng(0).integers(0, 256, (6, 3, 32, 32), dtype=np.uint8)
LABELS = [3, 1, 4, 1, 5, 9]


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = tmp_path / "mirror"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def md5(content):
    return hashlib.md5(content).hexdigest()


def assert_whole(split, images):
    assert np.array_equal((split.take() * 255).round(), images)
    assert list(split.labels) == LABELS


def write_idx(folder, compress):
    folder.mkdir(exist_ok=True)
    files = {
        "images-idx3": struct.pack(">4i", 2051, 6, 32, 32) + LEVELS[:, 0].tobytes(),
        "labels-idx1": struct.pack(">2i", 2049, 6) + bytes(LABELS),
    }
    for split in ("train", "t10k"):
        for name, content in files.items():
            path = folder / f"{split}-{name}-ubyte{'.gz' * compress}"
            path.write_bytes(gzip.compress(content) if compress else content)


@pytest.mark.parametrize(
    ("name", "theirs"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")]
)
def test_mnist_is_downloaded_once(mirror, tmp_path, monkeypatch, name, theirs):
    folder, url = mirror
    write_idx(folder, compress=True)
    resources = [(each.name, md5(each.read_bytes())) for each in folder.iterdir()]
    monkeypatch.setattr(getattr(datasets, theirs), "mirrors", [url])
    monkeypatch.setattr(getattr(datasets, theirs), "resources", resources)
    assert_whole(opened({"use": name, "root": tmp_path / "root"}).test, LEVELS[:, :1])
    shutil.rmtree(folder)
    assert_whole(opened({"use": name, "root": tmp_path / "root"}).train, LEVELS[:, :1])
    with pytest.raises(InputError, match="download failed"):
        opened({"use": name, "root": tmp_path / "empty"})


@pytest.mark.parametrize("compress", [True, False])
def test_files_that_are_there_are_used_as_they_are(tmp_path, compress):
    write_idx(tmp_path, compress)
    before = sorted(tmp_path.rglob("*"))
    assert_whole(opened({"use": "mnist", "root": tmp_path}).test, LEVELS[:, :1])
    assert sorted(tmp_path.rglob("*")) == before
    cut = next(tmp_path.glob("t10k-images*"))
    cut.write_bytes(cut.read_bytes()[:100])
    with pytest.raises(InputError, match="not a whole IDX file"):
        opened({"use": "mnist", "root": tmp_path})


@pytest.mark.parametrize(("name", "prefix"), [("cifar10", ""), ("cifar100", "fine_")])
def test_cifar_is_downloaded_or_read_from_its_archive(mirror, tmp_path, monkeypatch, name, prefix):
    (folder, url), theirs = mirror, getattr(datasets, name.upper())
    batch = pickle.dumps({"data": LEVELS.reshape(6, -1), f"{prefix}labels": LABELS}, protocol=2)
    meta = pickle.dumps({f"{prefix}label_names": list("abcdefghij")})
    files = {file: batch for file, _ in theirs.train_list + theirs.test_list}
    with tarfile.open(folder / theirs.filename, "w:gz") as archive:
        for file, content in (files | {theirs.meta["filename"]: meta}).items():
            member = tarfile.TarInfo(f"{theirs.base_folder}/{file}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(theirs, "url", url + theirs.filename)
    monkeypatch.setattr(theirs, "tgz_md5", md5((folder / theirs.filename).read_bytes()))
    monkeypatch.setattr(theirs, "meta", theirs.meta | {"md5": md5(meta)})
    for listing in ("train_list", "test_list"):
        monkeypatch.setattr(theirs, listing, [[f, md5(batch)] for f, _ in getattr(theirs, listing)])
    for root in (tmp_path / "root", folder):
        data = opened({"use": name, "root": root})
        assert_whole(data.test, LEVELS)
        assert (len(data.train), data.class_names[1]) == (6 * len(theirs.train_list), "b")


def test_a_cifar_file_cannot_run_code(tmp_path):
    (tmp_path / "batches.meta").write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match="expected only arrays"):
        opened({"use": "cifar10", "root": tmp_path})


def test_gtsrb_is_downloaded_or_read_from_its_archives(mirror, tmp_path, monkeypatch):
    folder, url = mirror
    rows = "".join(f"{place}.ppm;{label}\n" for place, label in enumerate(LABELS))
    with zipfile.ZipFile(folder / "GTSRB_Final_Test_GT.zip", "w") as archive:
        archive.writestr("GT-final_test.csv", "Filename;ClassId\n" + rows)
    with zipfile.ZipFile(folder / "GTSRB_Final_Test_Images.zip", "w") as archive:
        for place, image in enumerate(LEVELS):
            with archive.open(f"GTSRB/Final_Test/Images/{place}.ppm", "w") as file:
                Image.fromarray(image.transpose(1, 2, 0)).save(file, "ppm")

    def from_mirror(address, download_root, **_):
        datasets.utils.download_and_extract_archive(url + address.rpartition("/")[2], download_root)

    monkeypatch.setattr(datasets.gtsrb, "download_and_extract_archive", from_mirror)
    for root in (tmp_path / "root", folder):
        assert_whole(opened({"use": "gtsrb", "root": root}).test, LEVELS)


def test_gtsrb_training_images_in_the_original_layout(real_data):
    from harness_data.gtsrb import gtsrb

    dataset = gtsrb(root=real_data / "data" / "gtsrb")
    train = dataset.train().resized(dataset.default_size)
    assert train.take().shape == (20, 3, 32, 32)
    assert list(train.labels) == [1] * 5 + [13] * 5 + [14] * 5 + [38] * 5
    assert (len(dataset.class_names), dataset.class_names[14]) == (43, "stop")
