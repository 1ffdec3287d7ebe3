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
from pathlib import Path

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


def serve_mnist(name, folder, url, monkeypatch):
    theirs = datasets.MNIST if name == "mnist" else datasets.FashionMNIST
    write_idx(folder, compress=True)
    resources = [(each.name, md5(each.read_bytes())) for each in folder.iterdir()]
    monkeypatch.setattr(theirs, "mirrors", [url])
    monkeypatch.setattr(theirs, "resources", resources)


def serve_cifar(name, folder, url, monkeypatch):
    theirs, prefix = getattr(datasets, name.upper()), "fine_" * (name == "cifar100")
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


def serve_gtsrb(name, folder, url, monkeypatch):
    rows = "".join(f"{place}.ppm;{label}\n" for place, label in enumerate(LABELS))
    with zipfile.ZipFile(folder / "GTSRB_Final_Test_GT.zip", "w") as archive:
        archive.writestr("GT-final_test.csv", "Filename;ClassId\n" + rows)
    with zipfile.ZipFile(folder / "GTSRB_Final_Test_Images.zip", "w") as archive:
        for place, image in enumerate(LEVELS):
            with archive.open(f"GTSRB/Final_Test/Images/{place}.ppm", "w") as file:
                Image.fromarray(image.transpose(1, 2, 0)).save(file, "ppm")

    sums = {each.name: md5(each.read_bytes()) for each in folder.iterdir()}

    def from_mirror(address, download_root, **_):
        file = address.rpartition("/")[2]
        datasets.utils.download_and_extract_archive(url + file, download_root, md5=sums[file])

    monkeypatch.setattr(datasets.gtsrb, "download_and_extract_archive", from_mirror)


@pytest.fixture
def served(name, mirror, monkeypatch):
    """Puts the set on the mirror, and gives its test images."""
    serve = serve_mnist if "mnist" in name else serve_cifar if "cifar" in name else serve_gtsrb
    serve(name, *mirror, monkeypatch)
    return LEVELS[:, :1] if "mnist" in name else LEVELS


def contents(root):
    return {each: each.read_bytes() for each in root.rglob("*") if each.is_file()}


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path.read_bytes()


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10", "cifar100", "gtsrb"])
def test_a_set_is_downloaded_once_or_read_from_its_archives(name, served, mirror, tmp_path):
    assert_whole(opened({"use": name, "root": tmp_path / "root"}).test, served)
    archives = mirror[0].rename(tmp_path / "archives")
    for root in (tmp_path / "root", archives):
        data = opened({"use": name, "root": root})
        assert_whole(data.test, served)
        if name != "gtsrb":
            assert len(data.train) == (30 if name == "cifar10" else 6)
        if "cifar" in name:
            assert data.class_names[1] == "b"
    with pytest.raises(InputError, match="download failed"):
        opened({"use": name, "root": tmp_path / "empty"})
    assert not list((tmp_path / "empty").iterdir())


@pytest.mark.parametrize("in_cache", [True, False])
@pytest.mark.parametrize(
    ("name", "archive"),
    [
        ("cifar10", "cifar-10-python.tar.gz"),
        ("cifar100", "cifar-100-python.tar.gz"),
        ("mnist", "MNIST/raw/t10k-images-idx3-ubyte.gz"),
        ("fashion-mnist", "FashionMNIST/raw/t10k-labels-idx1-ubyte.gz"),
        ("gtsrb", "gtsrb/GTSRB_Final_Test_Images.zip"),
    ],
)
def test_a_truncated_download_is_fetched_again(
    name, archive, in_cache, served, mirror, tmp_path, empty_cache, caplog
):
    root = empty_cache / "data" if in_cache else tmp_path / "root"
    (root / archive).parent.mkdir(parents=True)
    half = cut(shutil.copy(mirror[0] / (root / archive).name, root / archive))
    assert_whole(opened({"use": name, "root": None if in_cache else root}).test, served)
    kept = [each.read_bytes() for each in root.rglob("*.damaged-*")]
    assert kept == ([] if in_cache else [half])
    assert ("was damaged" in caplog.text) != in_cache


@pytest.mark.parametrize("damage", [cut, Path.unlink])
@pytest.mark.parametrize(
    ("name", "file"),
    [("cifar10", "test_batch"), ("mnist", "t10k-images-idx3-ubyte"), ("gtsrb", "4.ppm")],
)
def test_half_unpacked_files_are_mended_offline(name, file, damage, served, mirror, empty_cache):
    opened(name)
    shutil.rmtree(mirror[0])
    damage(next(empty_cache.rglob(file)))
    assert_whole(opened(name).test, served)


@pytest.mark.parametrize("name", ["cifar10"])
def test_a_users_own_files_are_never_overwritten(name, served, mirror, tmp_path):
    entry = {"use": name, "root": tmp_path / "root"}
    opened(entry)
    cut(next(entry["root"].rglob("test_batch")))
    next(entry["root"].rglob("data_batch_1")).write_bytes(b"relabelled by its owner")
    before = contents(entry["root"])
    with pytest.raises(InputError, match=r"would overwrite .*data_batch_1"):
        opened(entry)
    assert contents(entry["root"]) == before
    shutil.rmtree(mirror[0])
    cut(next(entry["root"].glob("*.gz")))
    before = contents(entry["root"])
    with pytest.raises(InputError, match=r"test_batch is not a whole.*download failed"):
        opened(entry)
    assert contents(entry["root"]) == before


@pytest.mark.parametrize("compress", [True, False])
def test_files_that_are_there_are_used_as_they_are(tmp_path, compress):
    write_idx(tmp_path, compress)
    before = sorted(tmp_path.rglob("*"))
    assert_whole(opened({"use": "mnist", "root": tmp_path}).test, LEVELS[:, :1])
    assert sorted(tmp_path.rglob("*")) == before
    cut(next(tmp_path.glob("t10k-images*")))
    with pytest.raises(InputError, match="not a whole IDX file"):
        opened({"use": "mnist", "root": tmp_path})


def test_a_cifar_file_cannot_run_code(tmp_path):
    (tmp_path / "batches.meta").write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match="expected only arrays"):
        opened({"use": "cifar10", "root": tmp_path})


def test_gtsrb_training_images_in_the_original_layout(real_data):
    from harness_data.gtsrb import gtsrb

    dataset = gtsrb(root=real_data / "data" / "gtsrb")
    train = dataset.train().resized(dataset.default_size)
    assert train.take().shape == (20, 3, 32, 32)
    assert list(train.labels) == [1] * 5 + [13] * 5 + [14] * 5 + [38] * 5
    assert (len(dataset.class_names), dataset.class_names[14]) == (43, "stop")
