"""The seeds behind each recipe's mean."""

from collections.abc import Iterator

import pandas as pd

from harness import Results, Section, Table
from harness.reporting import leaderboards
from harness_reports.views import MOST_BUDGETS


def seed_table(results: Results) -> Iterator[Section]:
    """The figures of each seed of a recipe."""
    models, entries = results.record["models"], results.record["suite"]["models"]
    seeds = [name for name, facts in models.items() if "recipe" in facts]
    if not seeds:
        return
    files = [entries.get(models[name]["network"], {}).get("weights") for name in seeds]
    tables = []
    for board in leaderboards(results, MOST_BUDGETS):
        rows = {row.model: row for row in board.rows}
        for place, eps in enumerate(board.eps):
            scores = ((rows[name], rows[name].scores[place]) for name in seeds)
            lines = [(row.model, row.clean, s.bounds + s.mark, s.interval) for row, s in scores]
            frame = pd.DataFrame(lines, columns=["model", "clean", board.measure, "95% interval"])
            if any(isinstance(each, str) for each in files):
                frame.insert(
                    1, "weights", [each if isinstance(each, str) else "" for each in files]
                )
            title = f"Each seed, {board.terms.at(eps)}"
            tables.append(Table(title, frame, threat=board.threat, eps=eps))
    text = "A recipe’s figure is the mean of these. Each interval here is for those weights alone."
    yield Section("Seeds", [text, *tables], order=15)
