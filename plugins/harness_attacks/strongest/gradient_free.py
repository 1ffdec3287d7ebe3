"""The stages that use no gradient: the check on the others, and all there is for some models."""

from typing import NamedTuple

import torch
from torch import Tensor

from harness_attacks.decision.attack import DECISION_NORMS, QUERIES, search_by_decisions
from harness_attacks.diagnosis import Adaptation
from harness_attacks.sparse_moves import SPARSE_MOVES
from harness_attacks.square import random_search
from harness_attacks.strongest.incumbents import Incumbents
from harness_attacks.strongest.selections import share_of, spaced

# A round ends with this many queries on a few images, and more if Square keeps up with gradients.
TRIAL_QUERIES, LONGER_TRIAL_QUERIES = 100, 300
# It keeps up if it comes this share of the way that they came, on this share of the images.
KEEPING_UP, KEEPING_UP_IMAGES = 0.7, 1 / 4
# It wins the trial if it gains this share of the margin on this many images.
CLEAR_GAIN, FEWEST_GAINS = 0.01, 2
# A budget of a few pixels leaves so few choices that luck wins on some images.
SPARSE_CLEAR_GAIN, SPARSE_GAINS_SHARE, SPARSE_FEWEST_GAINS = 0.1, 1 / 3, 3
# Fewer images than this, broken by Square, are no evidence against the gradients.
FEWEST_TO_DOUBT = 4
NO_GRADIENT = "no view of the model gives a gradient"
SQUARE, DECISION = "square", "decision"
# The outputs are flat if noise as large as the budget leaves them as they were on this share.
FLAT_SHARE = 1 / 2


class SquareStage(NamedTuple):
    """Square on a share of the images left, or on all of them where there is no gradient."""

    queries: int
    share: float


SQUARE_STAGES = (SquareStage(queries=1000, share=1), SquareStage(queries=5000, share=1 / 4))


def search_without_gradients(incumbents: Incumbents, has_gradient: bool) -> list[Adaptation]:
    """With a gradient, a short trial, and the full search if that shows the gradient to mislead."""
    task, adaptations = incumbents.task, []
    if not incumbents.remaining or (has_gradient and task.model.random):
        return []

    # Where gradients mislead, so does the order that they gave: try far images too.
    order, half = incumbents.nearest(), incumbents.fewest_rows // 2
    rows = torch.cat([order[:half], spaced(order[half:], half)])
    can_decide = task.threat.name in DECISION_NORMS
    if can_decide and _are_flat(incumbents, rows):
        if has_gradient:
            _search_by_decisions(incumbents, rows)
            if not incumbents.broken[rows].any():
                return []
            order = order[~torch.isin(order, rows)]
        return _search_by_decisions(incumbents, order)
    if has_gradient:
        if not (why := _how_square_wins(incumbents, rows)):
            return []
        adaptations.append(Adaptation(code="full-square", why=why))
    for stage in SQUARE_STAGES:
        count = share_of(incumbents, stage.share if has_gradient else 1)
        if len(rows := incumbents.nearest()[:count]):
            _square(incumbents, rows, stage.queries)
        if can_decide and not has_gradient and stage is SQUARE_STAGES[0]:
            adaptations += _search_by_decisions(incumbents, incumbents.nearest())
    return adaptations


def _square(incumbents: Incumbents, rows: Tensor, queries: int) -> Tensor:
    """Gives the margins that it reached."""
    oracle = incumbents.oracle
    search = random_search(
        incumbents.task, lambda images, _: oracle(images), oracle.scores, rows, queries
    )
    incumbents.take(SQUARE, rows, search)
    return search.best_scores


def _how_square_wins(incumbents: Incumbents, rows: Tensor) -> str | None:
    """A short trial against what the gradients have reached."""
    task, oracle, before = incumbents.task, incumbents.oracle, incumbents.margins[rows]
    clean = oracle.scores.margin(task.criterion[rows], oracle(task.images[rows]))

    def ahead(by: float) -> int:
        return int((incumbents.margins[rows] > before + by * before.abs()).sum())

    keeps_up = _square(incumbents, rows, TRIAL_QUERIES) >= clean.lerp(before, KEEPING_UP)
    if task.threat.name in (*SPARSE_MOVES, "patch"):
        gains = ahead(SPARSE_CLEAR_GAIN)
        wins = gains >= max(SPARSE_FEWEST_GAINS, SPARSE_GAINS_SHARE * len(rows))
    else:
        if keeps_up.float().mean() >= KEEPING_UP_IMAGES:
            _square(incumbents, rows, LONGER_TRIAL_QUERIES)
        gains = ahead(CLEAR_GAIN)
        wins = gains >= FEWEST_GAINS or bool(incumbents.broken[rows].any())
    return (
        f"a short Square search beat the gradients on {gains} of {len(rows)} images"
        if wins
        else None
    )


def _are_flat(incumbents: Incumbents, rows: Tensor) -> bool:
    task, region = incumbents.task, incumbents.task.region[rows]
    noise = task.threat.random(region.clean, task.eps, task.generator)
    shaken = region.step(region.clean, noise, task.eps)
    still = (incumbents.oracle(shaken) == incumbents.oracle(region.clean)).all(1)
    return bool(still.float().mean() >= FLAT_SHARE)


def _search_by_decisions(incumbents: Incumbents, rows: Tensor) -> list[Adaptation]:
    if not len(rows):
        return []
    task = incumbents.task
    found = search_by_decisions(task[rows], QUERIES, donors=(task.images, task.labels))
    incumbents.offer(DECISION, rows, found.images)
    return [found.adaptation]


def why_hampered(incumbents: Incumbents, without_gradient: str | None) -> str | None:
    if not incumbents.remaining:
        return None
    if without_gradient:
        return without_gradient
    broken = incumbents.broken_by
    without = broken.get(SQUARE, 0) + broken.get(DECISION, 0)
    if without >= max(FEWEST_TO_DOUBT, sum(broken.values()) - without - broken.get("clean", 0)):
        return "random search broke more images than the gradients did"
    return None
