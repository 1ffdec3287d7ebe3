"""What a distance measure needs: `function(survey: Survey, *, options) -> matrix | Distances`."""

from harness_susceptibility.contract import Distances, measure
from harness_susceptibility.neighbours import Neighbours
from harness_susceptibility.survey import Survey

__all__ = ["Distances", "Neighbours", "Survey", "measure"]
