import itertools

import numpy as np
import pytest

from harness import InputError
from harness_ecoc import codebooks


def closest_pair(words):
    return min(int((a != b).sum()) for a, b in itertools.combinations(words, 2))


@pytest.mark.parametrize(("classes", "bits"), [(10, 16), (32, 32), (16, 16), (10, 32), (43, 64)])
def test_hadamard_rows_are_orthogonal_and_no_bit_is_wasted(classes, bits):
    words = codebooks.hadamard(classes, bits)
    assert (words @ words.T == bits * np.eye(classes)).all()
    assert (np.abs(words.sum(0)) < classes).all()
    assert (np.abs(words.T @ words)[~np.eye(bits, dtype=bool)] < classes).all()


@pytest.mark.parametrize(("classes", "bits", "distance"), [(10, 8, 4), (10, 15, 7), (2, 16, 8)])
def test_hadamard_at_awkward_sizes(classes, bits, distance):
    words = codebooks.hadamard(classes, bits)
    assert words.shape == (classes, bits)
    assert closest_pair(words) >= distance


def test_a_random_code_is_seeded_and_far_better_than_chance():
    words = codebooks.random(10, 16, seed=1)
    assert (words == codebooks.random(10, 16, seed=1)).all()
    assert (words != codebooks.random(10, 16, seed=2)).any()
    draws = np.random.default_rng(0).choice([-1, 1], (50, 10, 16))
    assert closest_pair(words) >= 7 > max(map(closest_pair, draws))


def test_a_random_code_can_use_every_word():
    assert len(np.unique(codebooks.chosen("random", 16, 4), axis=0)) == 16


def test_csv_and_npy_in_either_alphabet_give_the_same_code(tmp_path):
    (tmp_path / "a.csv").write_text("1,0,1\n0, 1, 1\n")
    np.save(tmp_path / "a.npy", [[1, -1, 1], [-1, 1, 1]])
    for name in ("a.csv", "a.npy"):
        assert codebooks.read(tmp_path / name).tolist() == [[1, -1, 1], [-1, 1, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,0\n0,1\n1,0", "classes 0 and 2 share a codeword"),
        ("1,2\n0,1", "all ±1 or all 0/1"),
        ("1,-1\n0,1", "all ±1 or all 0/1"),
        ("1,nan\n0,1", "all ±1 or all 0/1"),
        ("1,0,1", r"found shape \(1, 3\)"),
        ("a,b\n1,0", "only numbers"),
        ("1,0\n1", "only numbers"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "code.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        codebooks.read(tmp_path / "code.csv")
