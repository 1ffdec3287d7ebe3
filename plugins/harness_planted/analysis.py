"""The analysis `planted`: one test for each model, threat, budget and attack."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, cast

import pandas as pd
from pydantic import Field

from harness import Analysis, Measured, Number, Probe, Results, Study
from harness.reporting import Trial, findings_table
from harness_planted.probe import search_planted
from harness_planted.verdicts import COUNTS, findings, verdict


class Planted(Analysis):
    """Counts how many adversarial images each attack finds where they are known to exist."""

    images: Annotated[int, Field(ge=10, le=256)] = 30
    required: Annotated[Number, Field(ge=0.5, lt=1)] = 0.9

    table_columns: ClassVar = {"planted": (*Trial._fields, *COUNTS, "verdict", "reason")}

    def probes(self, study: Study) -> Iterator[Probe]:
        for trial in study.trials:
            threat = study.threats[trial.threat]
            budgets = threat.eps if trial.eps is None else [trial.eps]
            for eps in filter(threat.allows_a_change, budgets):
                arguments = {
                    "attack": study.attacks[trial.attack],
                    "threat": threat.without_budgets(),
                    "eps": eps,
                    "images": self.images,
                }
                label = trial._replace(eps=eps)
                yield Probe(label, trial.model, search_planted, arguments, trial, "first")

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        rows = [
            cast(Trial, trial)._asdict() | verdict(arrays, self.required)
            for trial, arrays in measured.items()
        ]
        table = pd.DataFrame(rows, columns=self.table_columns["planted"])
        table = table.astype(dict.fromkeys(COUNTS, "Int64"))
        return {"planted": table, "findings": findings_table(findings(table))}
