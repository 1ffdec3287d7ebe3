"""What other plugins and scripts may use."""

from harness_attacks.adaptive.rebuilt import differentiable
from harness_attacks.capture.graph import CaptureError, Graph, Node, found_in
from harness_attacks.capture.recorder import capture, is_capturing
from harness_attacks.diagnosis import Adaptation, Diagnosis
from harness_attacks.line_search import onto_boundary
from harness_attacks.penalty_method import PAPER, Decay, Problem, Settings, solve, work_of_solving

__all__ = [
    "PAPER",
    "Adaptation",
    "CaptureError",
    "Decay",
    "Diagnosis",
    "Graph",
    "Node",
    "Problem",
    "Settings",
    "capture",
    "differentiable",
    "found_in",
    "is_capturing",
    "onto_boundary",
    "solve",
    "work_of_solving",
]
