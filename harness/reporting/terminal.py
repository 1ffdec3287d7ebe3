"""What a run prints when it ends."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.reporting.leaderboard import leaderboards
from harness.reporting.results import Results
from harness.reporting.swapping import PREVIOUS


def show_results(results: Results) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    for board in leaderboards(results, most_budgets=4):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        table.add_column("model", overflow="fold")
        budgets = board.budgets if board.attacked else []
        for heading in ("clean", *(f"eps {eps}" for eps in budgets)):
            table.add_column(heading, justify="right", overflow="fold")
        table.add_column("caution", style="red", overflow="fold")
        for each in board.rows:
            cells = [
                Text.assemble(s.text, " ", (s.interval, "dim"), (s.mark, "red"))
                for s in each.scores
            ]
            table.add_row(each.model, each.clean, *cells[: len(budgets)], ", ".join(each.cautions))
        title = board.title if board.attacked else f"{board.threat}: no attack was run"
        console.print(f"\n{title}", style="bold")
        console.print(table)
    console.print()
    record = results.record
    serious = results.findings[results.findings["severity"] == "serious"]
    lines = [
        ": ".join(filter(None, ("Serious", row.model, row.code, row.message)))
        for row in serious.drop_duplicates(["model", "code"]).itertuples()
    ]
    if more := len(results.findings) - len(lines):
        lines.append(f"More findings: {more}, in findings.csv and the report.")
    lines += [f"Failed: {failure}" for failure in record["failures"]]
    lines += [f"Missed: {miss}" for miss in record["missed"]]
    if record["failures"] and (results.folder / PREVIOUS).is_dir():
        lines.append(f"The last run without failures is in {results.folder / PREVIOUS}")
    units = ", ".join(f"{count} {state}" for state, count in record["units"].items())
    lines.append(f"Images: {record['data']['samples']}. Units: {units}.")
    pages = [name for name in record["files"] if name.endswith(".html")]
    lines += [f"Report: {(results.folder / name).resolve()}" for name in pages or [""]]
    console.print("\n".join(lines), soft_wrap=True)
