"""Codebooks: one row of ±1 bits for each class."""

import itertools
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike, NDArray
from pydantic import PlainSerializer, PlainValidator, TypeAdapter, ValidationInfo
from scipy.spatial.distance import pdist

from harness import Data, ExistingPath, InputError, unknown

Codebook = NDArray[np.float32]
NAMES = ("hadamard", "identity", "random")
SUFFIXES = (".csv", ".npy")
FEWEST_DEFAULT_BITS = 16
RANDOM_POOL = 4096


def _name_or_file(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str | Path) and Path(value).suffix.lower() in SUFFIXES:
        return TypeAdapter(ExistingPath).validate_python(value, context=info.context)
    if not isinstance(value, str) or value not in NAMES:
        raise ValueError(f"{unknown('codebook', value, NAMES)} Or name a .csv or .npy file.")
    return value


Choice = Annotated[
    str | Path, PlainValidator(_name_or_file, json_schema_input_type=str), PlainSerializer(str)
]


def chosen(choice: str | Path, classes: int, bits: int | None, seed: int = 0) -> Codebook:
    """The codebook that a suite names, checked against the classes and the bits."""
    if isinstance(choice, Path) or choice == "identity":
        codebook = read(choice) if isinstance(choice, Path) else checked(np.eye(classes))
        if bits not in (None, codebook.shape[1]):
            message = f"the codebook {choice} has {codebook.shape[1]} bits, but bits is {bits}"
            raise InputError(message, option="bits")
        return codebook
    bits = bits or max(FEWEST_DEFAULT_BITS, _power_of_two_from(classes))
    if 2**bits < classes:
        raise InputError(
            f"too few bits: {bits} can tell {2**bits} classes apart, and there are {classes}",
            option="bits",
        )
    return hadamard(classes, bits, seed) if choice == "hadamard" else random(classes, bits, seed)


def hadamard(classes: int, bits: int, seed: int = 0) -> Codebook:
    """Rows of a Hadamard matrix, picked and negated so that no column is constant or repeated.

    Negating a row keeps it orthogonal to the rest. Where `bits` is no power of two, columns of the
    next larger matrix are dropped.
    """
    order = _power_of_two_from(bits)
    if classes > 2 * order:
        raise InputError(
            f"too few bits: a Hadamard code of {bits} bits has {2 * order} codewords, and there "
            f"are {classes} classes. Raise bits, or use the codebook 'random'",
            option="bits",
        )
    matrix, generator = scipy.linalg.hadamard(order), np.random.default_rng(seed)

    def draw() -> NDArray[Any]:
        rows = generator.permutation(matrix) * generator.choice([-1, 1], (order, 1))
        words = np.concatenate([rows, -rows])[:classes]
        return words[:, generator.permutation(order)[:bits]]

    def merit(words: NDArray[Any]) -> tuple[int, int, int]:
        return useful_columns(words), minimum_distance(words), -int(np.abs(words.sum(0)).max())

    return checked(max((draw() for _ in _attempts(classes)), key=merit))


def random(classes: int, bits: int, seed: int = 0) -> Codebook:
    """Of a pool of random words, each codeword is the one farthest from those already taken."""
    generator, size = np.random.default_rng(seed), max(RANDOM_POOL, 8 * classes)
    if 2**bits <= size:
        pool = np.array(list(itertools.product([-1.0, 1.0], repeat=bits)))
    else:
        pool = generator.choice([-1.0, 1.0], (size, bits))

    def draw() -> NDArray[Any]:
        words, taken = generator.permutation(pool), [0]
        overlap = words @ words[0]
        while len(taken) < classes:
            taken.append(int(overlap.argmin()))
            overlap = np.maximum(overlap, words @ words[taken[-1]])
        return words[taken]

    draws = (draw() for _ in _attempts(classes))
    return checked(max(draws, key=lambda words: (minimum_distance(words), useful_columns(words))))


def read(path: Path) -> Codebook:
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
        else:
            values = np.loadtxt(path, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"expected {path} to hold only numbers, in one row for each class: {error}",
            option="codebook",
        ) from error
    return checked(values)


def checked(codebook: ArrayLike) -> Codebook:
    """A codebook of ±1 or of 0/1, as ±1."""
    words = as_signs(codebook, "codebook")
    if words.ndim != 2 or len(words) < 2 or not words.size:
        raise InputError(
            f"expected a codebook with one row per class, at least two, found shape {words.shape}",
            option="codebook",
        )
    first_use: dict[bytes, int] = {}
    for row, word in enumerate(words):
        if (earlier := first_use.setdefault(word.tobytes(), row)) != row:
            message = f"repeated rows in the codebook: classes {earlier} and {row} share a codeword"
            raise InputError(message, option="codebook")
    return words


def require_rows(words: Codebook, data: Data) -> None:
    """Test images alone may lack the last classes, so there spare rows are no fault."""
    if len(words) < data.classes or (data.has_train and len(words) > data.classes):
        message = f"the codebook has {len(words)} rows, and the data has {data.classes} classes"
        raise InputError(message, option="codebook")


def as_signs(bits: ArrayLike, option: str) -> NDArray[np.float32]:
    values = np.asarray(bits)
    found = np.unique(values).tolist()
    if not (set(found) <= {-1, 1} or set(found) <= {0, 1}):
        message = f"expected the values of {option} to be all ±1 or all 0/1, found {found[:6]}"
        raise InputError(message, option=option)
    return np.where(values > 0, 1, -1).astype(np.float32)


def minimum_distance(words: NDArray[Any]) -> int:
    """The fewest bits in which two codewords differ."""
    return round(float(pdist(words, "hamming").min()) * int(words.shape[1]))


def useful_columns(words: NDArray[Any]) -> int:
    """How many different splits of the classes the bits make. A negated column is the same one."""
    return len({column.tobytes() for column in (words != words[0]).T if column.any()})


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _attempts(classes: int) -> range:
    """Large codes cost more to draw, and their draws differ less."""
    return range(max(1, min(200, 2000 // classes)))
