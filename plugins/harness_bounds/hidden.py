"""CROWN's bounds on the hidden neurons, for those only that intervals leave unstable.

Neurons that lie together in the image are bounded together, through their receptive field alone.
"""

import torch
from torch import Tensor

from harness_bounds.activations import Identity
from harness_bounds.crown import Relaxation, objectives_at_once
from harness_bounds.intervals import Bounds, sanitised
from harness_bounds.network import Indices, Lowered, Network

TILE_OBJECTIVES, TILE_WEIGHTS = 2**12, 2**24


def refine(lowered: Lowered, bounds: Bounds, depth: int) -> bool:
    """Tightens one layer's bounds. Says whether it has any unstable neurons."""
    network, layer = lowered.network, lowered.network.layers[depth]
    limits = (each[layer.span] for each in (bounds.lower, bounds.upper, bounds.allowance))
    unstable = _are_unstable(layer.activation, *limits)
    if not (work := unstable.sum(1).cpu().numpy()).any():
        return False
    neurons, most = layer.span.start + work.nonzero()[0], TILE_WEIGHTS // layer.span.start
    lowest, highest = bounds.lower.amin(1), bounds.upper.amax(1)
    zero = [e.activation.is_zero(lowest[e.span], highest[e.span]) for e in network.layers]
    live = ~torch.cat(zero).cpu().numpy()
    for tile in lowered.tiles(neurons, work[work > 0], TILE_OBJECTIVES, most):
        _refine_tile(network, network.receptive_field(tile, live), tile, layer.activation, bounds)
    return True


def _refine_tile(
    network: Network, field: Network, tile: Indices, activation: type[Identity], bounds: Bounds
) -> None:
    ids, neurons, weights = (
        torch.from_numpy(each).to(network.bias.device)
        for each in (field.ids, tile, network.by_rows[tile][:, field.ids].toarray())
    )
    below, own, reads = bounds.take(0, ids), bounds.take(0, neurons), weights.any(0)
    unstable = _are_unstable(activation, own.lower, own.upper, own.allowance)
    work, images = unstable.sum(0).sort(descending=True, stable=True)
    counts, first = [each for each in work.tolist() if each], 0
    # Images with about as many unstable neurons share a pass.
    while first < len(counts):
        last = first + max(1, objectives_at_once(len(field)) // int(counts[first]))
        group, first = images[first : min(last, len(counts))], last
        relaxation = Relaxation(field, below.take(1, group))
        read = reads[relaxation.kept].nonzero()[:, 0]
        affine = weights[:, relaxation.kept[read]], network.bias[neurons], read
        lower, upper = _tightened(relaxation, *affine, activation, own.take(1, group))
        bounds.lower[neurons[:, None], group], bounds.upper[neurons[:, None], group] = lower, upper


def _are_unstable(
    activation: type[Identity], lower: Tensor, upper: Tensor, allowance: Tensor
) -> Tensor:
    """By more than rounding, unlike a pooled neuron against one that is zero."""
    return activation.is_unstable(lower + 2 * allowance, upper - 2 * allowance)


def _tightened(
    relaxation: Relaxation,
    weights: Tensor,
    bias: Tensor,
    read: Tensor,
    activation: type[Identity],
    own: Bounds,
) -> tuple[Tensor, Tensor]:
    """First on the side that could show a ReLU to be stable, which makes the other needless."""
    enclosures = relaxation.enclosures(relaxation.lower, relaxation.upper)
    lower, upper, count = own.lower.T, own.upper.T, len(relaxation.network)
    likely = (own.clean.T > 0) * 2.0 - 1
    for signs in (likely, -likely):
        unstable = _are_unstable(activation, lower, upper, own.allowance.T)
        order = (~unstable).byte().argsort(dim=1, stable=True)[:, : int(unstable.sum(1).max())]
        for neurons in order.split(objectives_at_once(count * len(lower)), 1):
            if not neurons.numel():
                continue
            sign = signs.gather(1, neurons)
            coefficients = _coefficients(weights, read, count, neurons, sign)
            found = relaxation.backward(coefficients, enclosures).bound + sign * bias[neurons]
            found = sanitised(found - own.allowance.T.gather(1, neurons))
            lower.scatter_reduce_(1, neurons, found.where(sign > 0, -torch.inf), "amax")
            upper.scatter_reduce_(1, neurons, -found.where(sign < 0, -torch.inf), "amin")
    return lower.T, upper.T


def _coefficients(weights: Tensor, read: Tensor, count: int, rows: Tensor, sign: Tensor) -> Tensor:
    """Signed rows of `weights`, spread over `count` neurons, of which they read some."""
    if rows.shape[0] > rows.shape[1]:  # Arithmetic is fast along the axis that is last in memory.
        return _coefficients(weights, read, count, rows.T, sign.T).mT
    chosen = weights.index_select(0, rows.flatten()).mul_(sign.reshape(-1, 1)).T.contiguous()
    return chosen.new_zeros(count, rows.numel()).index_copy_(0, read, chosen).view(-1, *rows.shape)
