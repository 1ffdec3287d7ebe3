"""What a certificate declares about itself, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from harness.search.traits import Function, attack


@dataclass(frozen=True)
class Proof:
    """`proved` marks the task's images that no allowed change can break.

    `counterexamples` are proposals for all the images, which go to the judge like an attack's.
    A statistical proof is wrong for each image with a probability of at most `alpha`.
    """

    proved: Tensor
    counterexamples: Tensor | None = None
    alpha: float = 0.0


def certificate(**traits: Any) -> Callable[[Function], Function]:
    """Declares a certificate's `norms`, `goals`, `check`, `requires` and its work.

    They mean what they do for an attack, as do `counts`, `passes` and `work`. A certificate sees
    the whole model under any access.
    One that raises `Skip` as it runs gives no figure at that budget.
    """
    return attack(**traits, kind="budgeted", gradient=False, strong=False)
