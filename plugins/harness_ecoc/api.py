"""What other plugins and scripts may use."""

from harness_attacks.api import Settings
from harness_ecoc.bit_attack import flip_bits
from harness_ecoc.codebooks import hadamard
from harness_ecoc.decoder import Ecoc, probabilities
from harness_ecoc.logits import Logits

__all__ = [
    "Ecoc",
    "Logits",
    "Settings",
    "flip_bits",
    "hadamard",
    "probabilities",
]
