"""Zhang et al.'s attack, equation 6: push the worst bit toward the target codeword."""

from functools import partial

import torch
from numpy.typing import ArrayLike
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness import InputError, Setting, Task, attack
from harness.search import NORMS, Classifier, Steering, Work, keeping_modes
from harness_attacks.api import PAPER, Decay, Problem, Settings, solve, work_of_solving
from harness_ecoc.codebooks import as_signs
from harness_ecoc.logits import Logits

# A flipped bit must stay flipped under the rounding that differs between batch sizes.
CONFIRMING_SHARE = 2e-5


def worst_bit(logits: Tensor, codewords: Tensor) -> Tensor:
    """min_i 2·C_{t,i}·z_i. Only that one bit gets a gradient, even on a tie."""
    return (2 * codewords * logits).min(1).values


def _work(setting: Setting) -> Work:
    wrong = min(setting.options.codewords, setting.model.classes - 1)
    return work_of_solving(setting, aims=wrong if setting.targets is None else 1)


@attack(norms=("l2",), kind="minimal", work=_work)
def ecoc_bit(
    task: Task,
    *,
    confidence: NonNegativeFloat = PAPER.confidence,
    rounds: PositiveInt = PAPER.rounds,
    steps: PositiveInt = PAPER.steps,
    step_size: PositiveFloat = PAPER.step_size,
    initial_weight: PositiveFloat = PAPER.initial_weight,
    stop_early: bool = PAPER.stop_early,
    step_decay: Decay = PAPER.step_decay,
    codewords: PositiveInt = 3,
) -> Tensor:
    """The ECOC bit attack. Any other model counts as the identity code.

    Without a target it tries this many of the nearest wrong `codewords`, and keeps the best.
    """
    logits = Logits.of(task.model, task.images)
    if task.targets is None:
        aims = logits.nearest_wrong(logits.view.predict(task.images), task.labels, codewords)
    else:
        aims = task.targets[:, None]
    places = torch.arange(len(aims), device=aims.device)
    owners, words = places.repeat_interleave(aims.shape[1]), logits.codewords(aims.flatten())

    def margin(outputs: Tensor, rows: Tensor) -> Tensor:
        return task.criterion[owners[rows]].margin(logits.decode(outputs))

    problem = Problem(
        images=task.images[owners],
        steering=partial(task.steering, logits.view),
        lead=lambda outputs, rows: worst_bit(outputs, words[rows]),
        margin=margin,
        confirmed=lambda images, rows: task.confirmed(images, owners[rows]),
    )
    settings = Settings(
        confidence, rounds, steps, step_size, initial_weight, stop_early, step_decay
    )
    found, succeeded = solve(problem, settings)
    sizes = NORMS["l2"].size(found - problem.images).masked_fill(~succeeded, torch.inf)
    return found.view(*aims.shape, *found.shape[1:])[places, sizes.view(aims.shape).argmin(1)]


def flip_bits(
    network: nn.Module, images: Tensor, target_bits: ArrayLike, settings: Settings = PAPER
) -> tuple[Tensor, Tensor]:
    """The bit attack on a multi-label network, whose output is one logit for each label.

    `target_bits`, of ±1 or 0/1, is one vector or a row for each image. Returns the images, and
    which of them give every target bit. The others come back unchanged.
    """
    if images.ndim != 4 or not len(images) or not ((images >= 0) & (images <= 1)).all():
        raise InputError("expected one or more NCHW images with pixels in [0, 1]")
    images = images.detach().float()
    given = torch.as_tensor(target_bits).float().numpy(force=True)
    words = torch.from_numpy(as_signs(given, "target_bits")).to(images.device)
    with keeping_modes(network):
        # As a layer, because a classifier's one logit would be read as two classes.
        model = Classifier.of(nn.Sequential(network), images).at("0")
        labels = model.predict(images[:1]).shape[1]
        if words.shape not in ((labels,), (len(images), labels)):
            raise InputError(
                f"the network has {labels} outputs, so expected target_bits of shape ({labels},) "
                f"or ({len(images)}, {labels}), found {tuple(words.shape)}"
            )
        return solve(_multi_label(model, images, words.expand(len(images), -1)), settings)


def _multi_label(model: Classifier, images: Tensor, words: Tensor) -> Problem:
    def lead(outputs: Tensor, rows: Tensor) -> Tensor:
        return worst_bit(outputs, words[rows])

    def confirmed(candidates: Tensor, rows: Tensor) -> Tensor:
        outputs = model.predict(candidates)
        return lead(outputs, rows) > CONFIRMING_SHARE * outputs.abs().amax(1).clamp(min=1)

    return Problem(
        images=images,
        steering=partial(Steering, model, images),
        lead=lead,
        margin=lead,
        confirmed=confirmed,
    )
