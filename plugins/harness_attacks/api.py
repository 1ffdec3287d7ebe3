"""What other plugins and scripts may use."""

from harness_attacks.diagnosis import Adaptation, Diagnosis
from harness_attacks.line_search import onto_boundary
from harness_attacks.penalty_method import PAPER, Decay, Problem, Settings, solve

__all__ = [
    "PAPER",
    "Adaptation",
    "Decay",
    "Diagnosis",
    "Problem",
    "Settings",
    "onto_boundary",
    "solve",
]
