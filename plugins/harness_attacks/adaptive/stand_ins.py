"""Differentiable stand-ins for steps outside torch that could not be followed, such as SciPy's.

Each is fitted to what goes into the step and what comes out, and scored on other images.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.search import are_probabilities, logits_of_probabilities, seeded
from harness_attacks.capture.graph import CaptureError, Graph, Node
from harness_attacks.capture.recorder import Forward, crossings, filled

# The share of the step's variance that a stand-in must explain: to replace the step, to end the
# search for a better one, and to give the gradient beside the step's own values.
EXACT, GOOD, USEFUL = 0.99999, 0.98, 0.4
SOURCES, MOST_BENDS, KERNEL = 4, 4, 5
MOST_SAMPLES = 2**16
# A matrix takes twice as many passes to fit as it has inputs.
MOST_INPUTS = 2048
# A fit is rough below the first share if it stands for whole layers, and else below the second.
CLOSE_DENSE, CLOSE = 0.9999, 0.8
# For a network: its samples for each of a matrix's, its hidden units, and its training.
MORE_SAMPLES, HIDDEN, TRAINING_STEPS, BATCH = 4, 128, 1500, 128


class StandIn(NamedTuple):
    explained: float
    source: Node
    function: Forward
    close: float = CLOSE


class StandIns:
    """For the entries that the output depends on. `nodes` has their translations."""

    def __init__(self, model: Forward, graph: Graph, needed: set[Node], probes: Tensor) -> None:
        self._model, self._graph = model, graph
        self._entries = {place: node for place, node in graph.entries.items() if node in needed}
        self._piece, self._in_pieces = len(graph.input.value), False
        self._probes = probes = filled(probes, 2 * self._piece)
        self.nodes: dict[Node, Node] = {}
        self.are_exact, self.are_rough, self.lack_slopes = True, False, False
        if not self._entries:
            return
        self._in_pieces = not {*self._entries.values()} <= self._crossings(probes).keys()
        values = self._crossings(probes)
        for entry in self._entries.values():
            if entry not in values:
                raise CaptureError("its steps outside torch differ from image to image")
            best = self._best(entry, values)
            self.are_exact &= best.explained >= EXACT
            self.are_rough |= best.explained < best.close
            self.lack_slopes |= best.explained < USEFUL
            self.nodes[entry] = _translation(entry, best, self._piece, probes.device)

    def real_values(self, images: Tensor) -> dict[Node, Tensor]:
        """Of the entries, from the model itself, unless the stand-ins give them."""
        if self.are_exact:
            return {}
        with torch.autocast(images.device.type, enabled=False):
            values = self._crossings(filled(images, self._piece))
        return {node: values[node] for node in self._entries.values() if node in values}

    def _crossings(self, images: Tensor) -> dict[Node, Tensor]:
        """The exits and entries that have one part for each image, as rows."""
        found: dict[Node, list[Tensor]] = {}
        for batch in images.split(self._piece if self._in_pieces else len(images)):
            exits, arrivals = crossings(self._model, batch, max(self._entries) + 1)
            entries = [(self._entries.get(place), each) for place, each in enumerate(arrivals)]
            for node, each in (*zip(self._graph.exits, exits, strict=False), *entries):
                if node and each.numel() * self._piece == node.value.numel() * len(batch):
                    found.setdefault(node, []).append(each.reshape(len(batch), -1).float())
        joined = {node: torch.cat(parts).to(images.device) for node, parts in found.items()}
        return {node: each for node, each in joined.items() if len(each) == len(images)}

    def _best(self, entry: Node, values: dict[Node, Tensor]) -> StandIn:
        sources = [each for each in entry.inputs[::-1] if each in values][:SOURCES]
        if not sources:
            raise CaptureError("a step outside torch mixes the images of a batch")
        size = values[entry].shape[1]
        best = StandIn(0, sources[0], lambda rows: rows[:, :1].expand(-1, size))
        for source in sources:
            for fit in _fits(self._shape(source), self._shape(entry)):
                with suppress(RuntimeError):
                    found = _scored(fit, source, values[source], values[entry])
                    best = found if found.explained > best.explained + 1e-6 else best
        inputs = values[sources[0]].shape[1]
        is_filtered = len(self._shape(entry)) > 1 and best.explained >= USEFUL
        if best.explained < GOOD and inputs <= MOST_INPUTS and not is_filtered:
            for fit, more in ((_matrix, 1), (_network, MORE_SAMPLES)):
                many = [self._crossings(each) for each in self._mixtures(more * (3 * inputs + 256))]
                pairs = (torch.cat([each[node] for each in many]) for node in (sources[0], entry))
                found = _scored(partial(_in_logits, fit), sources[0], *pairs)._replace(
                    close=CLOSE_DENSE
                )
                best = found if found.explained > max(best.explained, USEFUL) else best
                if best.explained >= CLOSE_DENSE:
                    break
        return best

    def _shape(self, node: Node) -> tuple[int, ...]:
        """Of one image's part."""
        shape = tuple(node.value.shape)
        shape = shape[1:] if shape[:1] == (self._piece,) and len(shape) != 3 else shape
        return (1, *shape) if len(shape) == 2 else shape

    def _mixtures(self, count: int) -> Iterator[Tensor]:
        probes, generator = self._probes, torch.Generator().manual_seed(0)
        for _ in range(0, count, len(probes)):
            others = probes[torch.randperm(len(probes), generator=generator).tolist()]
            noise = torch.rand(probes.shape, generator=generator).to(probes)
            yield probes.lerp(others, float(noise.flatten()[0])).lerp(noise, 0.25)


Fit = Callable[[Tensor, Tensor], Forward]


def _translation(entry: Node, stand_in: StandIn, piece: int, home: torch.device) -> Node:
    """It takes any number of pieces at once."""
    size, shape = stand_in.source.value.numel() // piece, (-1, *entry.value.shape[1:])
    device = entry.value.device

    def call(values: Tensor) -> Tensor:
        rows = stand_in.function(values.reshape(-1, size).float().to(home))
        return (rows if stand_in.explained >= USEFUL else rows.detach()).reshape(shape).to(device)

    return Node(call, (stand_in.source,), entry.value)


def _scored(fit: Fit, source: Node, inputs: Tensor, outputs: Tensor) -> StandIn:
    held = torch.arange(len(inputs), device=inputs.device) % 4 == 3
    function = fit(inputs[~held], outputs[~held])
    error = (function(inputs[held]) - outputs[held]).square().mean()
    explained = 1 - error / (outputs - outputs.mean(0)).square().mean()
    return StandIn(float(explained.nan_to_num(0, 0, 0)), source, function)


def _fits(source: tuple[int, ...], entry: tuple[int, ...]) -> Iterator[Fit]:
    """A curve and a filter, for each way to lay the step's input over its output."""
    if torch.Size(source).numel() == torch.Size(entry).numel():
        yield _curve
    if len(source) == 3 and len(entry) == 3:
        for first, second in ((0, 0), (0, 2), (2, 0), (2, 2)):
            if source[first] == entry[second] and max(first, second) * source[first] <= 8:
                yield partial(_filter, source, first, entry, second)


def _curve(inputs: Tensor, outputs: Tensor) -> Forward:
    """The same line for every element, with a bend wherever one takes away much of the error."""
    step = max(1, inputs.numel() // MOST_SAMPLES) | 1
    x, y = inputs.flatten()[::step], outputs.flatten()[::step]
    # A clip shows its bounds in the outputs.
    places = {0.0, float(y.min()), float(y.max())}
    places |= set(torch.linspace(float(x.min()), float(x.max()), 18)[1:-1].tolist())

    def fitted(bends: list[float]) -> tuple[float, list[float], list[float]]:
        terms = torch.stack([torch.ones_like(x), x, *((x - at).relu() for at in bends)], 1)
        weights = _least_squares(terms, y[:, None])[:, 0]
        return float((terms @ weights - y).square().mean()), bends, weights.tolist()

    error, bends, weights = fitted([])
    while len(bends) < MOST_BENDS and error > (1 - EXACT) / 100 * float(y.var()):
        bent = min(fitted([*bends, at]) for at in sorted(places - set(bends)))
        if bent[0] > 0.7 * error:
            break
        error, bends, weights = bent

    def curve(rows: Tensor) -> Tensor:
        pairs = zip(bends, weights[2:], strict=True)
        return sum(
            (turn * torch.relu(rows - at) for at, turn in pairs), weights[0] + weights[1] * rows
        )

    return curve


def _filter(
    source: tuple[int, ...], first: int, entry: tuple[int, ...], second: int, x: Tensor, y: Tensor
) -> Forward:
    """A resize, and a kernel for each channel. `first` and `second` are the channels' places."""
    targets = y.view(-1, *entry).movedim(second + 1, 1)
    channels, size = targets.shape[1], targets.shape[2:]

    def planes(rows: Tensor) -> Tensor:
        images = rows.reshape(-1, *source).movedim(first + 1, 1)
        if images.shape[2:] != size:
            images = functional.interpolate(images, size, mode="bilinear")
        return functional.pad(images, [KERNEL // 2] * 4, mode="replicate")

    few = slice(None, None, max(1, targets.numel() // (4 * MOST_SAMPLES)))
    windows = functional.unfold(planes(x[few]), KERNEL).unflatten(1, (channels, -1))
    terms = functional.pad(windows.permute(1, 0, 3, 2).flatten(1, 2), (0, 1), value=1)
    weights = _least_squares(terms, targets[few].transpose(0, 1).reshape(channels, -1, 1))
    kernels, bias = weights[:, :-1].reshape(channels, 1, KERNEL, KERNEL), weights[:, -1, 0]

    def filtered(rows: Tensor) -> Tensor:
        images = functional.conv2d(planes(rows), kernels, bias, groups=channels)
        return images.movedim(1, second + 1).flatten(1)

    return filtered


def _in_logits(fit: Fit, inputs: Tensor, outputs: Tensor) -> Forward:
    """Probabilities are fitted as a softmax."""
    if not are_probabilities(outputs):
        return fit(inputs, outputs)
    logits = logits_of_probabilities(outputs)
    function = fit(inputs, logits - logits.mean(1, keepdim=True))
    return lambda rows: function(rows).softmax(1)


def _matrix(inputs: Tensor, outputs: Tensor) -> Forward:
    weights = _least_squares(functional.pad(inputs, (0, 1), value=1), outputs)
    return lambda rows: torch.addmm(weights[-1], rows, weights[:-1])


def _network(inputs: Tensor, outputs: Tensor) -> Forward:
    """One hidden layer of ReLUs, trained on standardised values."""
    centre, scale, level, size = inputs.mean(0), inputs.std(), outputs.mean(0), outputs.std()
    with seeded(0), torch.enable_grad():
        layers = nn.Linear(inputs.shape[1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, outputs.shape[1])
        network = nn.Sequential(*layers).to(inputs.device)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
        for step, rows in enumerate(torch.randint(len(inputs), (TRAINING_STEPS, BATCH))):
            optimizer.param_groups[0]["lr"] = 0.003 * (1 - step / TRAINING_STEPS)
            optimizer.zero_grad()
            guess = network((inputs[rows] - centre) / scale)
            functional.mse_loss(guess, (outputs[rows] - level) / size).backward()
            optimizer.step()
    network.requires_grad_(False)
    return lambda rows: level + size * network((rows - centre) / scale)


def _least_squares(terms: Tensor, targets: Tensor) -> Tensor:
    """In float64, which not every device has, with a ridge for terms that never vary."""
    wide = terms.cpu().double()
    products = wide.mT @ wide
    diagonal = products.diagonal(dim1=-2, dim2=-1)
    diagonal += 1e-10 * diagonal.mean() + 1e-30
    weights: Tensor = torch.linalg.solve(products, wide.mT @ targets.cpu().double())
    return weights.to(terms)
