"""What a run prints when it ends."""

from collections import defaultdict
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.records.wording import percent
from harness.reporting.boards import Board, BoardRow
from harness.reporting.leaderboard import leaderboards
from harness.reporting.recipe_means import by_recipe
from harness.reporting.results import Results
from harness.reporting.shortlists import Lineage, shortlist
from harness.reporting.swapping import PREVIOUS


def show_results(results: Results) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    listed = set[str]()
    for board, left_out in map(shortlist, leaderboards(by_recipe(results), most_budgets=4)):
        listed |= {row.model for row in board.rows}
        has_figures = board.attacked or board.proved
        title = board.title if has_figures else f"{board.threat}: no attack was run"
        console.print(f"\n{title}", style="bold")
        console.print(_table(board))
        for note in filter(None, (*_notes(board), left_out)):
            console.print(note, soft_wrap=True)
    console.print()
    record = results.record
    lines = list(_findings(results, listed))
    lines += [f"Failed: {failure}" for failure in record["failures"]]
    lines += [f"Missed: {miss}" for miss in record["missed"]]
    if record["failures"] and (results.folder / PREVIOUS).is_dir():
        lines.append(f"The last run without failures is in {results.folder / PREVIOUS}")
    units = ", ".join(f"{count} {state}" for state, count in record["units"].items())
    lines.append(f"Images: {record['data']['samples']}. Units: {units}.")
    pages = [name for name in record["files"] if name.endswith(".html")]
    lines += [f"Report: {(results.folder / name).resolve()}" for name in pages or [""]]
    console.print("\n".join(lines), soft_wrap=True)


def _findings(results: Results, listed: set[str]) -> Iterator[str]:
    """A line for each kind of serious finding on a model, a recipe or a curve.

    Those of a checkpoint that is not `listed` are named beneath the tables.
    """
    lineage, record = Lineage(results), results.record
    kinds = defaultdict(list)
    for row in results.findings.itertuples():
        is_listed = row.model in listed or "curve" not in record["models"].get(row.model, {})
        if row.severity == "serious" and is_listed:
            searched = record["threats"].get(row.threat, {}).get("family")
            kinds[lineage.family(row.model), row.code, searched].append(row)
    said = 0
    for (family, code, _), (first, *rest) in kinds.items():
        members, message = lineage.in_words(row.model for row in (first, *rest)), first.message
        if any(row.model != first.model and row.message != message for row in rest):
            message = f"For {lineage.in_words([first.model])}: {message}"
        said += sum(row.message == first.message for row in (first, *rest))
        subject = f"{family} ({members})" if members else family
        yield ": ".join(filter(None, ("Serious", subject, code, message)))
    if more := len(results.findings) - said:
        yield f"More findings: {more}, in findings.csv and the report."


def _table(board: Board) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=board.proved
    )
    table.add_column("model", overflow="fold")
    # A metric that follows the budget has a line beneath each model, and any other a column.
    beneath = [metric for metric in board.metrics if metric.follows_budget]
    beside = [metric for metric in board.metrics if not metric.follows_budget]
    budgets = board.headings if board.attacked or board.proved or beneath else []
    figures = [*[""] * board.proved, *budgets]
    for heading in ("clean", *["rejected"] * board.rejects, *figures, *(m.name for m in beside)):
        table.add_column(heading, justify="right", overflow="fold")
    # Floors take width, so that an empty column gives way.
    is_cautioned = not board.proved or any(each.cautions for each in board.rows)
    if is_cautioned:
        table.add_column("caution", style="red", overflow="fold")
    for each in board.rows:
        start = [each.model, each.clean, *[percent(each.clean_rejected)] * board.rejects]
        first, *more = list(_figures(board, each)) or [[Text()] * len(figures)]
        own = [metric.text(each.model) for metric in beside]
        table.add_row(*start, *first, *own, *[", ".join(each.cautions)] * is_cautioned)
        for line in more:
            table.add_row(*[""] * len(start), *line)
        for metric in beneath:
            gap = [""] * (len(start) - 1 + len(figures) - len(board.eps))
            texts = (metric.text(each.model, eps) for eps in board.eps)
            table.add_row(f"  {metric.name}", *gap, *texts)
    return table


def _figures(board: Board, row: BoardRow) -> Iterator[list[Text]]:
    """With floors each kind of figure has its own line, so that none is taken for another."""
    scores = row.columns
    if board.proved and (any(s.proved for s in scores) or not board.attacked):
        yield [Text("proved"), *(Text(s.floor_text + s.floor_mark) for s in scores)]
    if board.proved and board.attacked:
        yield [Text("attacked"), *(Text.assemble(s.text, (s.mark, "red")) for s in scores)]
        yield [Text(each, "dim") for each in ("sampling", *(s.interval for s in scores))]
    elif board.attacked:
        yield [Text.assemble(s.text, " ", (s.interval, "dim"), (s.mark, "red")) for s in scores]


def _notes(board: Board) -> Iterator[str]:
    proved = [(each, s) for each in board.rows for s in reversed(each.scores) if s.proved]
    if proved:
        # The best model, at the largest budget at which anything is proved.
        row, score = min(proved, key=lambda each: not each[1].floor)
        yield f"{row.model}, {board.terms.label(score.eps)}: {score.bounds}{score.mark}."
    if board.proved and board.attacked:
        yield "Beneath each attacked figure is its 95% sampling interval."
    yield from filter(None, (board.seeds_note, board.statistical_note))
    yield from (f"No proof: {each}" for each in board.unproved)
    yield from (note for metric in board.metrics for note in metric.notes)
