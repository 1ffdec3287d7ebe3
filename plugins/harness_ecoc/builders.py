"""The paper's ECOC ensemble, and its control: the same backbone under a softmax."""

from functools import partial
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from harness import Data, Fitting, Model
from harness_ecoc import codebooks
from harness_ecoc.backbones import Backbone, Name
from harness_ecoc.decoder import Activation, Ecoc, probabilities
from harness_models.api import Training, fit, trainable

DEFAULT_TRAINING = Training()
Share = Annotated[float, Field(ge=0, lt=1)]


def ecoc(
    data: Data,
    *,
    bits: PositiveInt | None = None,
    bits_per_branch: PositiveInt = 1,
    codebook: codebooks.Choice = "hadamard",
    codebook_seed: NonNegativeInt = 0,
    activation: Activation = "tanh",
    backbone: Name = "cnn",
    width: PositiveFloat = 1.0,
    standardize: bool = False,
    dropout: Share = 0.0,
    warp: Share = 0.0,
    train: Training = DEFAULT_TRAINING,
    fine_tune: Training | None = None,
) -> Model:
    """An ensemble that predicts a codeword's bits, fine-tuned from a network for the classes."""
    words = codebooks.chosen(codebook, data.classes, bits, codebook_seed)
    codebooks.require_rows(words, data)
    layout = Backbone(backbone, data.shape, width, standardize, dropout, warp)
    ensemble = layout.build(words.shape[1], min(bits_per_branch, words.shape[1]))
    network = Ecoc(ensemble, words, activation)

    def both_stages(fitting: Fitting) -> None:
        single = layout.build(data.classes, data.classes).to(network.codebook.device)
        fit(single, data.train, train, fitting)
        ensemble.start_from(single)
        loss = partial(hinge, codebook=network.codebook)
        fit(ensemble, data.train, fine_tune or train, fitting, loss, "Fine-tuning")

    gradients = train.gradients(data) + (fine_tune or train).gradients(data)
    return Model(network, fit=both_stages, fit_gradients=gradients, probabilities=probabilities)


def ecoc_softmax(
    data: Data,
    *,
    backbone: Name = "cnn",
    width: PositiveFloat = 1.0,
    standardize: bool = False,
    dropout: Share = 0.0,
    warp: Share = 0.0,
    train: Training = DEFAULT_TRAINING,
) -> Model:
    """The backbone of `ecoc` with one branch and a logit for each class."""
    layout = Backbone(backbone, data.shape, width, standardize, dropout, warp)
    return trainable(layout.build(data.classes, data.classes), data, train)


def hinge(logits: Tensor, labels: Tensor, codebook: Tensor) -> Tensor:
    return (1 - codebook[labels] * logits).relu().mean()
