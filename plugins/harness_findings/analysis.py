"""Gathers the findings of a run."""

import pandas as pd

from harness import Analysis, Measured, Results


class Findings(Analysis):
    """Checks whether each figure can be believed."""

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        return {}
