"""A user's own ECOC network."""

from typing import Any

from harness import Data, ExistingPath, Factory, Model
from harness_ecoc import codebooks
from harness_ecoc.decoder import Activation, Ecoc, probabilities
from harness_models.api import Normalization, instantiate, normalizer


def ecoc_python(
    data: Data,
    *,
    factory: Factory,
    codebook: ExistingPath,
    args: dict[str, Any] | None = None,
    weights: ExistingPath | None = None,
    weights_key: str | None = None,
    normalize: Normalization | None = None,
    activation: Activation = "tanh",
) -> Model:
    """Any torch.nn.Module that outputs bit logits, with the codebook that it was trained for."""
    words = codebooks.read(codebook)
    codebooks.require_rows(words, data)
    network = Ecoc(instantiate(factory, args, weights, weights_key), words, activation)
    return Model(network, normalizer(normalize, data), probabilities=probabilities)
