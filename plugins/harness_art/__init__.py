"""Attacks from the Adversarial Robustness Toolbox."""

from harness import Lazy, hookimpl
from harness_art.table import ART
from harness_libraries.api import offer


@hookimpl
def harness_attacks() -> dict[str, Lazy]:
    return offer(ART)
