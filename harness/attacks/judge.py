"""The one judge. Attacks only propose images; success is decided here, on the real model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.norms import NORMS, Norm
from harness.data.eight_bits import distance_in_8_bits, nearest_8_bit, within
from harness.models.classifier import Classifier
from harness.seeds import derive_seed, seeded
from harness.storage.store import Arrays

NO_CLASS = -1
PICKING_DRAWS = 32
SCORING_DRAWS = 32
# Outputs differ between batch sizes by about a millionth of their scale.
CONFIRMING_MARGIN = 2e-5
PIECE_VALUES = 2**18


class Rejected(Exception):
    """An attack's images break the threat model."""


def decide(outputs: Tensor) -> Tensor:
    """The largest output, the first on a tie. A row with a NaN decides for no class."""
    return outputs.argmax(1).masked_fill(outputs.isnan().any(1), NO_CLASS)


def margin(outputs: Tensor, goals: Tensor, *, targeted: bool) -> Tensor:
    """How far each image is past the boundary: positive once the attack has won."""
    column = goals[:, None]
    lead = outputs.gather(1, column)[:, 0] - outputs.scatter(1, column, -math.inf).amax(1)
    return lead if targeted else -lead


def are_probabilities(outputs: Tensor, tolerance: float = 1e-3) -> bool:
    """Whether every row is a distribution."""
    return bool((outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < tolerance).all())


def _fooled(decisions: Tensor, goals: Tensor, targeted: bool) -> Tensor:
    return decisions == goals if targeted else decisions != goals


def confirm(model: Classifier, images: Tensor, goals: Tensor, *, targeted: bool) -> Tensor:
    """Which images the judge is sure to accept. A random model must be fooled on every draw."""
    sure = torch.ones(len(images), dtype=torch.bool, device=images.device)
    for _ in range(SCORING_DRAWS if model.random else 1):
        rows = sure.nonzero()[:, 0]
        if not len(rows):
            break
        outputs = model.predict(images[rows])
        needed = CONFIRMING_MARGIN * outputs.nan_to_num(0, 0, 0).abs().amax(1)
        too_close = margin(outputs, goals[rows], targeted=targeted) < needed
        sure[rows] = _fooled(decide(outputs), goals[rows], targeted) & ~too_close
    return sure


def admit(proposed: Any, images: Tensor, norm: Norm, eps: float) -> Tensor:
    """The proposal in float32, exactly within the box and the budget. Only rounding is forgiven."""
    if getattr(proposed, "shape", None) != images.shape:
        found = tuple(proposed.shape) if hasattr(proposed, "shape") else type(proposed).__name__
        raise Rejected(f"expected images of shape {tuple(images.shape)}, found {found}")
    candidates = torch.as_tensor(proposed).detach().to("cpu", torch.float32)
    # Measured on the CPU, since not every device has float64.
    device, images = images.device, images.cpu()
    low, high = map(float, candidates.aminmax())
    if not math.isfinite(high - low):
        raise Rejected("the attack returned images with NaN or infinite pixels")
    if low < -1e-5 or high > 1 + 1e-5:
        raise Rejected(f"the attack returned pixels from {low:.4g} to {high:.4g}, outside [0, 1]")
    pieces = _pieces(candidates, images)
    admitted = [_within(each.clamp(0, 1), clean, norm, eps) for each, clean in pieces]
    return torch.cat(admitted).to(device)


def _pieces(*batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few images at a time, whose copies in float64 stay in the cache."""
    size = max(1, PIECE_VALUES // batches[0][0].numel())
    return zip(*(each.split(size) for each in batches), strict=True)


def _within(candidates: Tensor, images: Tensor, norm: Norm, eps: float) -> Tensor:
    origin = images.double()
    delta = norm.denoised(candidates - origin)
    candidates = (origin + delta).float()
    farthest = float(norm.size(delta).max())
    if farthest <= eps:
        return candidates
    pixel_rounding = float(norm.size(norm.denoised(torch.full_like(delta[:1], 2**-22))))
    if farthest > eps * (1 + 1e-4) + pixel_rounding:
        raise Rejected(f"the attack moved an image by {farthest:.6g}, outside the budget {eps:.6g}")
    delta = norm.project(delta, eps)
    candidates = (origin + delta).float()
    # Rounding to float32 must go toward the clean image, or it would overshoot again.
    outward = (candidates - origin).abs() > delta.abs()
    return torch.where(outward, candidates.nextafter(images), candidates)


def verdict(model: Classifier, images: Tensor, goals: Tensor, targeted: bool, seed: int) -> Arrays:
    """Each image's decision, and the share of draws in which it holds against `goals`.

    `picking` chooses between candidates and `holds` scores the chosen one. For a random model they
    come from separate draws, so that a lucky pick does not become a success, and `firmness` tells
    apart candidates that won equally often: it is the mean margin in deviations.
    """

    def outputs(purpose: str, count: int) -> list[Tensor]:
        # One draw for a whole batch would give all its images the same luck.
        batches = images.split(1) if model.profile.shares_draws else [images]
        with seeded(derive_seed(seed, purpose)):
            return [torch.cat([*map(model.predict, batches)]) for _ in range(count)]

    scoring = picking = torch.stack(
        [*map(decide, outputs("score", SCORING_DRAWS if model.random else 1))]
    )
    firmness = torch.zeros(len(images))
    if model.random:
        drawn = outputs("pick", PICKING_DRAWS)
        picking = torch.stack([decide(each) for each in drawn])
        margins = torch.stack([margin(each, goals, targeted=targeted) for each in drawn]).cpu()
        firmness = (margins.mean(0) / margins.std(0)).nan_to_num(0, 1e9, -1e9)
    return _as_arrays(
        prediction=scoring.cpu().mode(0).values,
        nan=(scoring == NO_CLASS).any(0),
        holds=1 - _fooled(scoring, goals, targeted).cpu().double().mean(0),
        picking=1 - _fooled(picking, goals, targeted).float().mean(0),
        firmness=firmness,
    )


def judge(
    model: Classifier,
    images: Tensor,
    candidates: Tensor,
    goals: Tensor,
    *,
    targeted: bool,
    norm: Norm,
    eps: float,
    seed: int,
) -> Arrays:
    """The verdict on admitted candidates, their distances, and whether they survive 8 bits.

    `survives_8bit` is of the nearest 8-bit image within `eps`, which lies at `distance_8bit`. With
    no budget, `survives_8bit_inward` is of the nearest one within the candidate's own distance.
    """
    result = verdict(model, candidates, goals, targeted, seed)
    deltas = (each - clean.double() for each, clean in _pieces(candidates.cpu(), images.cpu()))
    distance, l2 = torch.cat([torch.stack([norm.size(d), NORMS["l2"].size(d)]) for d in deltas], 1)
    rows = np.flatnonzero(result["picking"] < 0.5)
    found, clean = candidates.cpu()[rows], images.cpu()[rows]

    def in_8_bits(inward: bool) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        survives, distances = np.zeros(len(images), bool), np.full(len(images), np.inf)
        if len(rows):
            parts = [_rounded(new, old, norm, eps, inward) for new, old in _pieces(found, clean)]
            rounded, distances[rows], survives[rows] = map(np.concatenate, zip(*parts, strict=True))
            moved = survives[rows] & (rounded != found.numpy()).any((1, 2, 3))
            if moved.any():
                again = torch.from_numpy(rounded[moved]).to(images.device)
                after = verdict(model, again, goals[rows[moved]], targeted, seed)
                survives[rows[moved]] = after["picking"] < 0.5
        return survives, distances

    result["survives_8bit"], result["distance_8bit"] = in_8_bits(inward=False)
    result["survives_8bit_inward"] = (
        in_8_bits(inward=True)[0] if math.isinf(eps) else result["survives_8bit"]
    )
    return result | _as_arrays(distance=distance, l2=l2)


def _rounded(found: Tensor, clean: Tensor, norm: Norm, eps: float, inward: bool) -> tuple[Any, ...]:
    """The 8-bit images, their distances, and which of those are allowed."""
    images, origin = found.numpy(), clean.numpy()
    budget = distance_in_8_bits(images, origin, norm.name) if inward else eps
    rounded = nearest_8_bit(images, origin, norm.name, budget)
    distances = distance_in_8_bits(rounded, origin, norm.name)
    return rounded, distances, within(distances, budget)


def _as_arrays(**tensors: Tensor) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
