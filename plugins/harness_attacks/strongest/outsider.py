"""`strongest` where the threat gives only scores or labels, and perhaps few queries."""

import torch
from torch import Tensor

from harness import Task
from harness_attacks.adaptive.scores import Scores
from harness_attacks.decision.attack import DECISION_NORMS, QUERIES, search_by_decisions
from harness_attacks.decision.noise import Grid
from harness_attacks.decision.thinning import thin_out
from harness_attacks.diagnosis import Diagnosis
from harness_attacks.sparse_moves import SPARSE_MOVES
from harness_attacks.square import search_by_scores
from harness_attacks.strongest.secant import PROBES, secant_search

# Outputs are flat on an image if this many queries, or this share of all, do not raise its score.
FLAT_QUERIES, FLAT_SHARE = 50, 0.2
# Slopes are as good as they get after this many queries for each cell. Long moves by decisions
# then gain more, if they have at least this many queries.
SECANT_QUERIES, FEWEST_DECISIONS = 2, 1500
# A step by scores gains about this share of the way to the boundary.
NOISE_DRAWS, STEP_GAIN = 3, 0.03


def search_from_outside(task: Task, effort: int) -> Tensor:
    """Scores lead where they move at all. What they leave open is searched by decisions."""
    queries = task.threat.queries or effort * QUERIES
    can_decide = task.threat.name in (*DECISION_NORMS, *SPARSE_MOVES)
    found, is_open = task.images.clone(), torch.ones_like(task.labels, dtype=torch.bool)
    if not can_decide:
        found, is_open = search_by_scores(task, queries)
    elif task.threat.access == "scores" and not _drown_in_noise(task, queries):
        found, is_open = _by_scores(task, queries)
    hampered = None
    if len(rows := (is_open & (task.queries_left > 0)).nonzero()[:, 0]) and can_decide:
        left = min(queries, int(task.queries_left[rows].max()))
        if task.threat.name in DECISION_NORMS:
            found[rows] = search_by_decisions(task[rows], left, (task.images, task.labels)).images
        else:
            found[rows] = thin_out(task[rows], left)
    elif is_open.any() and not can_decide:
        hampered = f"the outputs are flat, and under {task.threat.name} it can only try at random"
    task.notes.update(Diagnosis(hampered=hampered).as_notes())
    return found


def _drown_in_noise(task: Task, queries: int) -> bool:
    """Whether a random model's scores waver by more than a step of a search would gain."""
    if not task.model.random or queries < 10 * NOISE_DRAWS:
        return False
    draws = [task.ask(task.images) for _ in range(NOISE_DRAWS)]
    scores = Scores.at_the_output(task.model)
    margins = torch.stack([scores.margin(task.criterion, each) for each in draws])
    return bool((margins.std(0) / margins.mean(0).abs()).nanmedian() > STEP_GAIN)


def _by_scores(task: Task, queries: int) -> tuple[Tensor, Tensor]:
    """The best points, and the images to go on with."""
    if task.threat.name != "l2" or task.model.random or queries < 3 * (PROBES + 1):
        patience = min(FLAT_QUERIES, max(int(FLAT_SHARE * queries), 10))
        return search_by_scores(task, queries, patience=patience)
    enough = SECANT_QUERIES * Grid(task.images.shape[1:]).cells
    enough = max(enough, FEWEST_DECISIONS)
    scores = Scores.at_the_output(task.model)
    if queries < enough + FEWEST_DECISIONS:
        return secant_search(task, scores, queries)
    found = secant_search(task, scores, enough)[0]
    return found, ~task.confirmed(found)
