"""Attacks from the Adversarial Robustness Toolbox."""

from harness import Lazy, hookimpl
from harness_libraries.api import offer
from harness_libraries.art.table import ART


@hookimpl
def harness_attacks() -> dict[str, Lazy]:
    return offer(ART)
