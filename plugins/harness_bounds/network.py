"""A model as one row of neurons, z = W·h + b and h = σ(z), with W sparse and strictly triangular.

The first layer is the pixels, and the last the outputs. Tensors have the neurons on their first
axis, so that a layer is a slice and a sparse product runs along the rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from harness_bounds.activations import Identity

# With values and weights below this, nothing overflows, and underflow does no harm.
LARGEST = 1e12
Indices = NDArray[np.int64]
Matrix = Any  # SciPy's compressed rows or columns.


class Product:
    """Some of a matrix's rows, on a device. `embedding_bag` is torch's fastest sparse product."""

    def __init__(self, matrix: Matrix, rows: slice, device: torch.device) -> None:
        starts = matrix.indptr[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        arrays = matrix.indices[entries], starts[:-1] - starts[0], matrix.data[entries]
        self.columns, self.starts, self.values = (torch.from_numpy(e).to(device) for e in arrays)

    def __bool__(self) -> bool:
        return bool(len(self.values))

    def __call__(self, dense: Tensor, *, absolute: bool = False) -> Tensor:
        if not self:
            return dense.new_zeros(len(self.starts), *dense.shape[1:])
        if dense.ndim == 3 and dense.stride(1) < dense.stride(2):
            return self(dense.mT).mT
        weights = self.values.abs() if absolute else self.values
        return functional.embedding_bag(
            self.columns, dense.flatten(1), self.starts, mode="sum", per_sample_weights=weights
        ).view(-1, *dense.shape[1:])


@dataclass(frozen=True)
class Layer:
    span: slice
    activation: type[Identity]
    # Of a pooled layer: for each neuron, the earlier ones of which it is the largest.
    windows: Tensor | None = None


@dataclass(frozen=True)
class Network:
    weights: Matrix
    bias: Tensor
    layers: list[Layer]
    # Each neuron's number in the whole network.
    ids: Indices

    @cached_property
    def by_rows(self) -> Matrix:
        return self.weights.tocsr()

    @cached_property
    def by_columns(self) -> Matrix:
        return self.weights.tocsc()

    @cached_property
    def forward(self) -> list[Product]:
        """For each layer, its rows of W."""
        return [Product(self.by_rows, each.span, self.bias.device) for each in self.layers]

    @cached_property
    def backward(self) -> list[Product]:
        """For each layer, its rows of Wᵀ."""
        return [Product(self.by_columns, each.span, self.bias.device) for each in self.layers]

    def __len__(self) -> int:
        return len(self.ids)

    def values(self, images: Tensor) -> Tensor:
        """z, with a column for each image."""
        before = images.new_zeros(len(self), len(images))
        before[self.layers[0].span] = images.flatten(1).T
        after = before.clone()
        for layer, product in zip(self.layers[1:], self.forward[1:], strict=True):
            before[layer.span] = product(after) + self.bias[layer.span, None]
            after[layer.span] = layer.activation.apply(before[layer.span])
        return before

    def outputs(self, values: Tensor) -> Tensor:
        """The last layer's values, with a row for each image."""
        return values[self.layers[-1].span].T

    def restricted(self, kept: Indices) -> Self:
        """As if the other neurons were zero. `kept` goes layer by layer, in any order within."""
        layer_of = np.searchsorted([each.span.stop for each in self.layers], kept, "right")
        counts = np.bincount(layer_of, minlength=len(self.layers)).tolist()
        layers = [
            Layer(slice(int(stop) - count, int(stop)), each.activation)
            for each, count, stop in zip(self.layers, counts, np.cumsum(counts), strict=True)
        ]
        rows_first = self.weights.format == "csr"
        weights = self.weights[kept][:, kept] if rows_first else self.weights[:, kept][kept]
        return type(self)(
            weights.tocsc(), self.bias[torch.from_numpy(kept)], layers, self.ids[kept]
        )

    def receptive_field(self, neurons: Indices, live: NDArray[np.bool_]) -> Self:
        """All the `live` neurons that these depend on."""
        reached = np.zeros(len(self), bool)
        reached[self.by_rows[neurons].indices] = True
        for layer in self.layers[:0:-1]:
            reached[layer.span] &= live[layer.span]
            if len(rows := layer.span.start + reached[layer.span].nonzero()[0]):
                reached[self.by_rows[rows].indices] = True
        field = self.restricted(reached.nonzero()[0])
        used = [each for each in field.layers[1:] if each.span.stop > each.span.start]
        return replace(field, layers=[field.layers[0], *used])


@dataclass(frozen=True)
class Lowered:
    """A model's network, and what only the whole of it has."""

    network: Network
    shape: tuple[int, ...]
    # For each layer. Rounding moves z by at most this product with |h|, plus `least_rounding`.
    rounding: list[Product]
    least_rounding: Tensor
    # Whether the model returns the softmax of the outputs, or its logarithm.
    final: str | None

    @cached_property
    def places(self) -> NDArray[np.float64]:
        """The middle of each neuron's receptive field in the image."""
        network = self.network
        places = np.zeros((len(network), 2))
        places[network.layers[0].span] = np.indices(self.shape)[1:].reshape(2, -1).T
        for layer in network.layers[1:]:
            reads = network.by_rows[layer.span].astype(bool)
            places[layer.span] = reads @ places / np.diff(reads.indptr).clip(1)[:, None]
        return places.round(3)

    def tiles(self, neurons: Indices, work: Indices, most_work: int, most: int) -> list[Indices]:
        """The neurons in groups that lie together in the image. Each neuron has its `work`."""
        extent = np.ptp(places := self.places[neurons], axis=0)
        if len(neurons) <= most and (work.sum() <= most_work or extent.max() < 1):
            return [neurons]
        along = places[:, extent.argmax()]
        first = along < along.mean() if extent.any() else np.arange(len(along)) < len(along) / 2
        return [
            tile
            for half in (first, ~first)
            for tile in self.tiles(neurons[half], work[half], most_work, most)
        ]
