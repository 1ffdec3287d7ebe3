"""What an analysis is: probes that join the plan, and tables that follow from what they stored."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import pandas as pd

from harness.planning.probes import Measured, Probing
from harness.reporting.results import Results


class Analysis(Probing):
    """Subclass it, with the options as fields. `probes` and `replays` ask for work on models."""

    # The columns of each of its tables. With them, a mistaken gate is refused before any work.
    table_columns: ClassVar[Mapping[str, Sequence[str]] | None] = None
    # The columns, beside the suite's names and budgets, that it takes to pick one row of a table.
    table_keys: ClassVar[Mapping[str, Sequence[str]]] = {}

    def tables(self, results: Results, measured: Measured) -> Mapping[str, pd.DataFrame]:
        """Tables by name, from the results and from each probe's arrays under its label.

        A probe that failed, or whose trial failed, is absent. Each table is saved as `NAME.csv`,
        unless its name starts with `_`. Tables of one name from several analyses are joined.
        """
        raise NotImplementedError
