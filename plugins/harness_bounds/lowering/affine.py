"""Tensors as affine functions of the neurons so far, with a bound on the model's rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from harness import Skip
from harness_bounds.activations import Identity
from harness_bounds.network import LARGEST, Layer, Matrix

MOST_CONNECTIONS = 2**24
MOST_NEURONS = 2**19
# In a tensor of places this stands for a zero, which `taken` puts last.
NOWHERE = -1


def require_room(connections: int = 0, neurons: int = 0) -> None:
    for count, most, what in (
        (connections, MOST_CONNECTIONS, "connections"),
        (neurons, MOST_NEURONS, "neurons"),
    ):
        if count > most:
            raise Skip(f"the model is too large for bounds: it has over {most:,} {what}")


@dataclass(frozen=True)
class Affine:
    """`matrix` has a row for each element. Its first column is the constant, and the rest read h.

    `magnitude` is the same sum with no term cancelling another. In floating point the model's own
    result is off by at most that times the unit roundoff, for each of its `roundings` in a row.
    """

    shape: tuple[int, ...]
    matrix: Matrix
    magnitude: Matrix
    roundings: int = 0

    @staticmethod
    def of(value: Any) -> "Affine":
        if isinstance(value, Affine):
            return value
        values = constant(value)
        column = sparse.csr_array(values.reshape(-1, 1).numpy())
        return Affine(tuple(values.shape), column, abs(column))

    @property
    def places(self) -> Tensor:
        """Each element's row."""
        return torch.arange(self.matrix.shape[0]).view(self.shape)

    @property
    def fan_in(self) -> int:
        """The most neurons that an element reads."""
        return int(np.diff(self.magnitude[:, 1:].indptr).max())

    def taken(self, places: Tensor) -> "Affine":
        rows = places.flatten().numpy()
        source = stacked([self, Affine.of([0])]) if (rows == NOWHERE).any() else self
        matrix, magnitude = source.matrix[rows], source.magnitude[rows]
        return Affine(tuple(places.shape), matrix, magnitude, self.roundings)

    def weighted(self, places: Tensor, weights: Any) -> "Affine":
        """Sums over the last axis, of the elements at `places` times `weights`."""
        places, weights = torch.broadcast_tensors(places, constant(weights))
        require_room(places.numel())
        used = ((places != NOWHERE) & (weights != 0)).reshape(-1, places.shape[-1]).numpy()
        starts = np.concatenate([[0], used.sum(1).cumsum()])
        entries = (each.reshape(used.shape).numpy()[used] for each in (weights, places))
        operator = sparse.csr_array((*entries, starts), (len(used), self.matrix.shape[0]))
        return self.mapped(operator, places.shape[:-1])

    def mapped(self, operator: Matrix, shape: Sequence[int], sums: int = 1) -> "Affine":
        terms = sums * int(np.diff(operator.indptr).max())
        matrix, magnitude = operator @ self.matrix, abs(operator) @ self.magnitude
        if not (magnitude.data < LARGEST).all():
            raise Skip(f"the model has a weight that is NaN or above {LARGEST:g}")
        # One for each term, and two for a weight that the model itself computes.
        return Affine(tuple(shape), matrix, magnitude, self.roundings + terms + 2)

    def __mul__(self, factor: Any) -> "Affine":
        return self.weighted(self.places[..., None], constant(factor)[..., None])

    def __add__(self, other: Any) -> "Affine":
        parts = self, Affine.of(other)
        both, first = stacked(parts), self.matrix.shape[0]
        places = torch.broadcast_tensors(parts[0].places, parts[1].places + first)
        return both.weighted(torch.stack(places, -1), 1)

    def __sub__(self, other: Any) -> "Affine":
        return self + Affine.of(other) * -1


def constant(value: Any) -> Tensor:
    if isinstance(value, Affine):
        raise NotImplementedError("between two tensors that both depend on the image")
    if isinstance(value, Tensor):
        return value.detach().cpu().double()
    return torch.tensor(value, dtype=torch.float64)


def stacked(parts: Sequence[Affine]) -> Affine:
    """All their elements in a row."""
    width = max(each.matrix.shape[1] for each in parts)

    def joined(matrices: list[Matrix]) -> Matrix:
        wide = [
            sparse.csr_array((each.data, each.indices, each.indptr), (each.shape[0], width))
            for each in matrices
        ]
        return sparse.vstack(wide, format="csr")

    matrix = joined([each.matrix for each in parts])
    magnitude = joined([each.magnitude for each in parts])
    return Affine(matrix.shape[:1], matrix, magnitude, max(each.roundings for each in parts))


@dataclass
class Builder:
    """The layers so far, with what each computes."""

    layers: list[Layer] = field(default_factory=list)
    inputs: list[Affine] = field(default_factory=list)
    latest: Affine | None = None

    def layer(
        self, value: Affine, activation: type[Identity] = Identity, windows: Tensor | None = None
    ) -> Affine:
        """Adds a neuron for each element, and gives what comes out of them."""
        last = self.layers[-1] if value is self.latest else None
        if last and last.activation is Identity and last.windows is not None:
            value, windows = self.inputs[-1], last.windows  # So that no pass goes through both.
        start, count = self.layers[-1].span.stop if self.layers else 0, value.matrix.shape[0]
        self.layers.append(Layer(slice(start, start + count), activation, windows))
        self.inputs.append(value)
        require_room(sum(each.matrix.nnz for each in self.inputs), start + count)
        own = sparse.eye_array(count, 1 + start + count, k=1 + start, format="csr")
        self.latest = Affine(value.shape, own, own)
        return self.latest

    def unmixed(self, value: Any) -> Affine:
        """Ahead of a wide sum, since the product of two wide matrices would fill up."""
        value = Affine.of(value)
        return self.layer(value) if value.fan_in > 1 else value
