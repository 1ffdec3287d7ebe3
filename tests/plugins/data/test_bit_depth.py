"""A dark image is scaled as a bright one of its kind is."""

import numpy as np
import pytest
import torch
from PIL import Image
from test_sources import grey, levels, save, source

from harness import InputError


def first_pixels(**entry):
    return source(**entry).test().take()[:, 0, 0, 0].tolist()


def from_items(images):
    return {"use": "python", "factory": lambda: [(image, 0) for image in images]}


@pytest.mark.parametrize("magic", ["P2", "P5", "P6"])
@pytest.mark.parametrize("maxval", [200, 255, 1023, 65535])
def test_netpbm_files_are_scaled_by_their_maxval(tmp_path, magic, maxval):
    (tmp_path / "0").mkdir()
    for name, value in zip("abc", (0, 1, 200), strict=True):
        samples = np.full(12 if magic == "P6" else 4, value, ">u2" if maxval > 255 else "u1")
        body = " ".join(map(str, samples)).encode() if magic == "P2" else samples.tobytes()
        (tmp_path / "0" / f"{name}.pgm").write_bytes(f"{magic} 2 2 {maxval}\n".encode() + body)
    step = 1 / 65535 if maxval > 255 and magic != "P6" else 1 / 255
    expected = pytest.approx([0, 1 / maxval, 200 / maxval], abs=step * 0.51)
    assert first_pixels(use="folder", path=tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "dtype", "tags", "expected"),
    [
        ("a.png", "<u2", {}, 200 / 65535),
        ("a.tif", "<u2", {}, 200 / 65535),
        ("a.tif", ">u2", {}, 200 / 65535),
        ("signed.tif", "<u2", {339: 2}, 200 / 32767),
        ("inverted.tif", "<u2", {262: 0}, 1 - 200 / 65535),
    ],
)
def test_dark_16_bit_files(tmp_path, name, dtype, tags, expected):
    save(tmp_path / "0" / name, np.full((4, 4), 200, dtype), tiffinfo=tags)
    assert first_pixels(use="folder", path=tmp_path) == pytest.approx([expected])


def test_a_dark_uint16_array_has_16_bits_and_a_notice(tmp_path):
    images = np.full((1, 5, 5), 200, np.uint16)
    np.savez(tmp_path / "d.npz", x_test=images, y_test=[0])
    pair = {"use": "python", "factory": lambda: (images, [0])}
    for entry in (pair, {"use": "npz", "path": tmp_path / "d.npz"}):
        assert first_pixels(**entry) == pytest.approx([200 / 65535])
        assert "uint8" in source(**entry).notices[0]


@pytest.mark.parametrize(
    ("dress", "bright", "white"),
    [
        (np.uint16, 200, 65535),
        (np.float32, 200, 255),
        (np.int64, 200, 255),
        (torch.FloatTensor, 200, 255),
        (np.int32, 200, 255),
        (lambda x: Image.fromarray(np.int32(x)), 60000, 65535),
        (np.float32, 0.5, 1),
        (np.float32, 1, 1),
    ],
)
def test_a_datasets_items_share_one_scale(dress, bright, white):
    values = [1] * 69 + [bright]
    images = [dress(np.full((5, 5), value)) for value in values]
    assert first_pixels(**from_items(images)) == pytest.approx(np.array(values) / white)


@pytest.mark.parametrize("values", [(0.5, 200.0), (200.0, 0.5)])
def test_items_on_two_scales_are_refused(values):
    with pytest.raises(InputError, match=r"item 1 .*one scale"):
        first_pixels(**from_items([np.full((5, 5), value) for value in values]))


def test_32_bit_files_share_one_scale(tmp_path):
    for name, level in (("a", 1), ("b", 200)):
        save(tmp_path / "0" / f"{name}.tif", grey(level).astype(np.float32))
    assert levels(source(use="folder", path=tmp_path).test()) == [1, 200]
