"""What other plugins' sections may use."""

from harness_reports.bars import Bar, bar_chart
from harness_reports.prose import listed

__all__ = ["Bar", "bar_chart", "listed"]
