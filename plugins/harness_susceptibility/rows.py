"""One model's rows of the analysis's tables, as the report reads them."""

import pandas as pd

from harness import Results

PAIR = ("source", "target")


class ModelRows:
    def __init__(self, results: Results, model: str) -> None:
        self.results, self.model, self.names = results, model, results.class_names
        self.scores = self._measured("susceptibility", "attack", "k")
        self.ranking = self._measured("susceptibility_ranking", "class")
        self.edges = self._measured("susceptibility_map", *PAIR)
        self.distances = self._measured("susceptibility_distances", *PAIR)
        self.embeddings = self._measured("_susceptibility_embedding", "x", "y")
        # A suite may have the analysis twice, and each lists what the attacks did.
        self.flips = self._own("susceptibility_flips").drop_duplicates()
        self.recovered = self._own("susceptibility_recovered").drop_duplicates()

    def _own(self, table: str) -> pd.DataFrame:
        rows = self.results.tables[table]
        return rows[rows["model"] == self.model]

    def _measured(self, table: str, *keys: str) -> pd.DataFrame:
        """With each measure named after its layer too, and each said once."""
        if (rows := self._own(table)).empty:
            return rows
        plain = rows["layer"].isin(["", "pixels"]) | rows["measure"].str.endswith("]")
        named = rows["measure"].where(plain, rows["measure"] + "[" + rows["layer"] + "]")
        return rows.assign(measure=named).drop_duplicates(["measure", "threat", "eps", *keys])


def at(rows: pd.DataFrame, threat: str, eps: float | None = None) -> pd.DataFrame:
    """The rows of one threat or one of its budgets, and those that hold for every budget."""
    own = rows["threat"] == threat
    return rows[rows["eps"].isna() | (own if eps is None else own & (rows["eps"] == eps))]
