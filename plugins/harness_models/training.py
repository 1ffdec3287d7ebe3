"""The training loop of every built-in model."""

import math
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from harness import Data, Fitting, Model, Number, Options, Split
from harness.search import has_fast_bfloat16
from harness_models.checkpoints import Checkpoint
from harness_models.objectives import LOSSES, Adversarial, Loss
from harness_models.wide_groups import group_by_group


class Training(Options):
    """AdamW under a one-cycle schedule. `shift`, `flip` and `noise` augment each image."""

    epochs: PositiveFloat = 5
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat = 0.005
    weight_decay: NonNegativeFloat = 0.01
    loss: Literal["cross-entropy", "reverse-cross-entropy"] = "cross-entropy"
    shift: NonNegativeInt = 0
    flip: bool = False
    noise: Number = 0.0
    adversarial: Adversarial | None = None

    def gradients(self, data: Data) -> int:
        """How many images it takes a gradient of."""
        searching = self.adversarial.steps_taken if self.adversarial else 0
        return math.ceil(self.epochs * len(data.train)) * (1 + searching)


DEFAULT_TRAINING = Training()


def trainable(
    network: nn.Module, data: Data, training: Training, preprocess: nn.Module | None = None
) -> Model:
    """The model that a builder returns to have `network` trained on the suite's data."""
    whole = network if preprocess is None else nn.Sequential(preprocess, network)
    split = data.train

    def train(fitting: Fitting) -> None:
        fit(whole if fitting.module is None else fitting.module, split, training, fitting)

    return Model(network, preprocess, train, fit_gradients=training.gradients(data))


def fit(
    module: nn.Module,
    split: Split,
    training: Training,
    fitting: Fitting,
    loss: Loss | None = None,
    activity: str = "Training",
) -> None:
    """Trains `module` in place. `loss(outputs, labels)` replaces the one that `training` names.

    An interrupted call goes on from its last checkpoint, and ends with the same weights.
    """
    split, loss = split.in_memory(), loss or LOSSES[training.loss]
    device = next(module.parameters()).device
    # A small set needs small batches to get enough steps.
    batches = math.ceil(len(split) / (training.batch_size or (128 if len(split) > 5000 else 32)))
    steps = math.ceil(training.epochs * batches)
    _prefer_channels_last(module, split.take([0, 0]).to(device))
    weights = [each for each in module.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=training.weight_decay, fused=True)
    bfloat16 = has_fast_bfloat16(device) and math.prod(split.shape) >= 256
    checkpoint = Checkpoint(next(fitting.checkpoints), module, optimizer)
    module.train()
    first, order = checkpoint.restore()
    title = f"Resumed {activity.lower()}" if first else activity
    for step in fitting.progress.track(range(first, steps), title):
        if step % batches == 0:
            order = torch.randperm(len(split)).tensor_split(batches)
        rows = order[step % batches].numpy()
        images = _augmented(split.take(rows), training).to(device)
        labels = torch.from_numpy(split.labels[rows]).to(device)
        optimizer.zero_grad()  # Before the pass, which then has the gradients' memory.
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16), group_by_group(module):
            if training.adversarial:
                value = training.adversarial.objective(module, loss, images, labels, step / steps)
            else:
                value = loss(module(images).float(), labels)
        value.backward()
        optimizer.param_groups[0]["lr"] = training.learning_rate * _one_cycle((step + 0.5) / steps)
        optimizer.step()
        if (step + 1) % batches == 0 or checkpoint.is_due:
            checkpoint.save(step + 1, order)
    module.eval()


def _one_cycle(share_done: float, peak: float = 0.2) -> float:
    return min(share_done / peak, (1 - share_done) / (1 - peak))


def _prefer_channels_last(module: Any, images: Tensor) -> None:
    convolutions: list[Any] = [each for each in module.modules() if isinstance(each, nn.Conv2d)]
    for each in convolutions:
        each.to(memory_format=torch.channels_last)
    try:
        module.eval()(images)
    except RuntimeError:  # It flattens with `.view`.
        module.to(memory_format=torch.contiguous_format)


def _augmented(images: Tensor, training: Training) -> Tensor:
    count, _, height, width = images.shape
    if training.flip:
        images = torch.where(torch.rand(count, 1, 1, 1) < 0.5, images.flip(3), images)
    if reach := training.shift:
        padded = functional.pad(images, (reach,) * 4, mode="replicate")
        down, across = torch.randint(2 * reach + 1, (2, count))
        images = padded.unfold(2, height, 1).unfold(3, width, 1)[range(count), :, down, across]
    if training.noise:
        images = (images + training.noise * torch.randn_like(images)).clamp(0, 1)
    return images
