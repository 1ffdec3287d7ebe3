"""`strongest` where the threat gives only scores or labels, and perhaps few queries."""

import torch
from torch import Tensor

from harness import Task
from harness_attacks.decision.attack import DECISION_NORMS, QUERIES, search_by_decisions
from harness_attacks.diagnosis import Diagnosis
from harness_attacks.square import search_by_scores

# Outputs are flat on an image if this many queries, or this share of all, do not raise its score.
FLAT_QUERIES, FLAT_SHARE = 50, 0.1


def search_from_outside(task: Task, effort: int) -> Tensor:
    """Scores lead where they move at all. The other images are searched by decisions."""
    queries = task.threat.queries or effort * QUERIES
    can_decide, found = task.threat.name in DECISION_NORMS, task.images.clone()
    flat = torch.ones_like(task.labels, dtype=torch.bool)
    if task.threat.access == "scores" or not can_decide:
        patience = min(FLAT_QUERIES, max(int(FLAT_SHARE * queries), 2))
        found, flat = search_by_scores(task, queries, patience=patience if can_decide else None)
    diagnosis = Diagnosis()
    if can_decide and len(rows := (flat & (task.queries_left > 0)).nonzero()[:, 0]):
        left = min(queries, int(task.queries_left[rows].min()))
        found[rows] = search_by_decisions(task[rows], left, (task.images, task.labels)).images
    elif not can_decide and flat.any():
        why = f"the outputs are flat, and under {task.threat.name} it can only try at random"
        diagnosis = Diagnosis(hampered=why)
    task.notes.update(diagnosis.as_notes())
    return found
