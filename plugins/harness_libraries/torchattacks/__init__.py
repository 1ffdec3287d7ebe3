"""Attacks from torchattacks, which is an extra."""

from harness import Lazy, hookimpl
from harness_libraries.api import offer
from harness_libraries.torchattacks.table import TORCHATTACKS


@hookimpl
def harness_attacks() -> dict[str, Lazy]:
    return offer(TORCHATTACKS)
