"""The one judge. Attacks only propose images; success is decided here, on the real model."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from harness.judging.criteria import NO_CLASS, REJECTED, Criterion, decide
from harness.models.classifier import Classifier
from harness.records.errors import Rejected
from harness.records.outcomes import Arrays
from harness.storage.seeds import derive_seed, seeded
from harness.threats.threat import Threat

PICKING_DRAWS = 32
SCORING_DRAWS = 32
# Outputs differ between batch sizes by about a millionth of their scale.
CONFIRMING_MARGIN = 2e-5
PIECE_VALUES = 2**18


def confirm(model: Classifier, images: Tensor, criterion: Criterion) -> Tensor:
    """Which images the judge is sure to accept. A random model must be fooled on every draw."""
    sure = torch.ones(len(images), dtype=torch.bool, device=images.device)
    for _ in range(SCORING_DRAWS if model.random else 1):
        rows = sure.nonzero()[:, 0]
        if not len(rows):
            break
        outputs, asked = model.predict(images[rows]), criterion[rows]
        needed = CONFIRMING_MARGIN * outputs.nan_to_num(0, 0, 0).abs().amax(1)
        sure[rows] = asked.is_met(decide(outputs)) & ~(asked.margin(outputs) < needed)
    return sure


def admit(proposed: Any, images: Tensor, threat: Threat, eps: float) -> Tensor:
    """The proposal in float32, exactly within the box and the budget. Only rounding is forgiven."""
    shape = (len(images), *threat.unchanged(images[:1]).shape[1:])
    kind, values = ("images", "pixels") if shape == images.shape else ("parameters", "values")
    if getattr(proposed, "shape", None) != shape:
        found = tuple(proposed.shape) if hasattr(proposed, "shape") else type(proposed).__name__
        raise Rejected(f"expected {kind} of shape {shape}, found {found}")
    # Measured on the CPU, since not every device has float64.
    candidates = torch.as_tensor(proposed).detach().to("cpu", torch.float32)
    low, high = map(float, candidates.aminmax())
    if not math.isfinite(high - low):
        raise Rejected(f"the attack returned {kind} with NaN or infinite {values}")
    pieces = _pieces(candidates, images.cpu())
    admitted = [threat.admitted(each, clean, eps) for each, clean in pieces]
    return torch.cat(admitted).to(images.device)


def verdict(model: Classifier, images: Tensor, criterion: Criterion, seed: int) -> Arrays:
    """Each image's decision, and the share of draws in which it holds against the criterion.

    `picking` chooses between candidates and `holds` scores the chosen one. For a random model they
    come from separate draws, so that a lucky pick does not become a success, and `firmness` tells
    apart candidates that won equally often: it is the mean margin in deviations.
    """

    def draws(purpose: str, count: int) -> list[Tensor]:
        # One draw for a whole batch would give all its images the same luck.
        batches = images.split(1) if model.profile.shares_draws else [images]
        with seeded(derive_seed(seed, purpose)):
            return [torch.cat([*map(model.predict, batches)]) for _ in range(count)]

    scored = draws("score", SCORING_DRAWS if model.random else 1)
    scoring = picking = torch.stack([decide(outputs) for outputs in scored])
    firmness = torch.zeros(len(images))
    if model.random:
        picked = draws("pick", PICKING_DRAWS)
        picking = torch.stack([decide(outputs) for outputs in picked])
        margins = torch.stack([criterion.margin(outputs) for outputs in picked]).cpu()
        firmness = (margins.mean(0) / margins.std(0)).nan_to_num(0, 1e9, -1e9)
    return _tally(model, criterion, scoring, picking, firmness)


def _verdict_beside(
    clean: Arrays,
    changed: Tensor,
    model: Classifier,
    images: Tensor,
    criterion: Criterion,
    seed: int,
) -> Arrays:
    """The verdict, without asking again about images on which the `clean` verdict was given."""
    if model.random:
        # Each image's draws depend on the whole batch, and only their shares are kept.
        is_same_question = criterion.direction < 0 and criterion.rejection is None
        if is_same_question and not changed.any():
            return dict(clean)
        return verdict(model, images, criterion, seed)
    decisions = torch.tensor(clean["prediction"], device=images.device)
    decisions = decisions.masked_fill(decisions == REJECTED, model.classes)
    if changed.any():
        with seeded(derive_seed(seed, "score")):
            decisions[changed] = decide(model.predict(images[changed]))
    return _tally(model, criterion, decisions[None], decisions[None], torch.zeros(len(images)))


def _tally(
    model: Classifier, criterion: Criterion, scoring: Tensor, picking: Tensor, firmness: Tensor
) -> Arrays:
    """`scoring` and `picking` have a row of decisions for each draw."""
    rejected = scoring == model.classes
    return _as_arrays(
        prediction=scoring.masked_fill(rejected, REJECTED).cpu().mode(0).values,
        nan=(scoring == NO_CLASS).any(0),
        rejected=rejected.cpu().double().mean(0),
        holds=1 - criterion.is_met(scoring).cpu().double().mean(0),
        picking=1 - criterion.is_met(picking).float().mean(0),
        firmness=firmness,
    )


def judge(
    model: Classifier,
    images: Tensor,
    proposals: Tensor,
    criterion: Criterion,
    threat: Threat,
    eps: float,
    seed: int,
    clean: Arrays | None = None,
) -> Arrays:
    """The verdict on admitted proposals, their distances, and whether they survive 8 bits.

    `survives_8bit` is of the nearest 8-bit image within `eps`, which lies at `distance_8bit`. With
    no budget, `survives_8bit_inward` is of the nearest one within the candidate's own distance.
    `clean` is this model's verdict on the `images` against their labels, under the same seed.
    """
    candidates = threat.images_of(proposals, images)
    if clean is None:
        result = verdict(model, candidates, criterion, seed)
    else:
        changed = (candidates != images).flatten(1).any(1)
        result = _verdict_beside(clean, changed, model, candidates, criterion, seed)
    proposals, candidates, images = proposals.cpu(), candidates.cpu(), images.cpu()
    sizes = [_sizes(threat, *piece) for piece in _pieces(proposals, candidates, images)]
    distance, euclidean = torch.cat(sizes, 1)
    rows = torch.from_numpy(result["picking"] < 0.5).nonzero()[:, 0]

    def in_8_bits(budget: float | None) -> tuple[Tensor, Tensor]:
        survives = torch.zeros(len(images), dtype=torch.bool)
        distances = torch.full_like(distance, math.inf)
        if len(rows):
            found, pieces = candidates[rows], _pieces(proposals[rows], images[rows])
            parts = [threat.in_8_bits(new, old, budget) for new, old in pieces]
            rounded, distances[rows], survives[rows] = map(torch.cat, zip(*parts, strict=True))
            if (moved := survives[rows] & (rounded != found).flatten(1).any(1)).any():
                asked = criterion[rows[moved].to(model.device)]
                after = verdict(model, rounded[moved].to(model.device), asked, seed)
                survives[rows[moved]] = torch.from_numpy(after["picking"] < 0.5)
        return survives, distances

    survives, distance_8bit = in_8_bits(eps)
    return result | _as_arrays(
        distance=distance,
        l2=euclidean,
        survives_8bit=survives,
        distance_8bit=distance_8bit,
        survives_8bit_inward=in_8_bits(None)[0] if math.isinf(eps) else survives,
    )


def _sizes(threat: Threat, proposals: Tensor, candidates: Tensor, images: Tensor) -> Tensor:
    """The threat's own distance, and the Euclidean one from which the PSNR follows."""
    candidates, images = candidates.double(), images.double()
    euclidean = torch.linalg.vector_norm((candidates - images).flatten(1), dim=1)
    return torch.stack([threat.distance(proposals.double(), images).double(), euclidean])


def _pieces(*batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few images at a time, whose copies in float64 stay in the cache."""
    size = max(1, PIECE_VALUES // batches[-1][0].numel())
    return zip(*(each.split(size) for each in batches), strict=True)


def _as_arrays(**tensors: Tensor) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
