"""Carlini and Wagner's L2 attack, on logits or on an ECOC model's correlations."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from harness import Task, attack
from harness_attacks.penalty_method import PAPER, Decay, Problem, Settings, solve, work_of_solving


@attack(norms=("l2",), kind="minimal", work=work_of_solving)
def cw(
    task: Task,
    *,
    confidence: NonNegativeFloat = PAPER.confidence,
    rounds: PositiveInt = PAPER.rounds,
    steps: PositiveInt = PAPER.steps,
    step_size: PositiveFloat = PAPER.step_size,
    initial_weight: PositiveFloat = PAPER.initial_weight,
    stop_early: bool = PAPER.stop_early,
    step_decay: Decay = PAPER.step_decay,
) -> Tensor:
    """Carlini and Wagner's L2 attack on the model's output: for `ecoc`, the correlations."""

    def lead(outputs: Tensor, rows: Tensor) -> Tensor:
        return task.criterion[rows].margin(outputs)

    problem = Problem(
        images=task.images,
        steering=task.steering,
        lead=lead,
        margin=lead,
        confirmed=task.confirmed,
    )
    settings = Settings(
        confidence, rounds, steps, step_size, initial_weight, stop_early, step_decay
    )
    return solve(problem, settings)[0]
