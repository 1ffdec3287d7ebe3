"""What other plugins may use to build and train models."""

from harness_models.normalization import Normalization, Normalize, normalizer
from harness_models.training import Training, fit, trainable
from harness_models.user_module import instantiate
from harness_models.weights import load_weights

__all__ = [
    "Normalization",
    "Normalize",
    "Training",
    "fit",
    "instantiate",
    "load_weights",
    "normalizer",
    "trainable",
]
