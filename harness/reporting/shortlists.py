"""What people are shown of many seeds and checkpoints. The tables on disk have them all."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from harness.records.findings import NO_STRONG_ATTACK
from harness.records.wording import some
from harness.reporting.boards import Board, BoardRow
from harness.reporting.curves import places_in_curves
from harness.reporting.leaderboard import leaderboards
from harness.reporting.recipe_means import by_recipe
from harness.reporting.results import Results


class Lineage:
    """A model's family is its recipe or its training run, or else the model alone."""

    def __init__(self, results: Results) -> None:
        self._results, self._facts = results, results.record["models"]
        self._runs = {name: place["curve"] for name, place in places_in_curves(self._facts)}
        self.members: dict[str, list[str]] = {}
        for model in self._facts:
            self.members.setdefault(self.family(model), []).append(model)

    def family(self, model: str) -> str:
        return str(self._facts.get(model, {}).get("recipe") or self._runs.get(model, model))

    def in_words(self, models: Iterable[str]) -> str:
        """Members of one family: `all 3 seeds` or `seeds 0, 2`. Empty for a model alone."""
        names = list(dict.fromkeys(models))
        if (family := self.family(names[0])) == names[0]:
            return ""
        kind = "seed" if "recipe" in self._facts[names[0]] else "checkpoint"
        if len(names) == len(self.members[family]) > 1:
            return f"all {len(names):,} {kind}s"
        return f"{kind}{'s' * (len(names) > 1)} {some([self._facts[n][kind] for n in names])}"

    def featured(self) -> dict[tuple[str, float], list[str]]:
        """By threat and budget, the leaderboard's models, recipes and checkpoints, best first."""
        return {
            (board.threat, eps): [row.model for row in board.featured(column)]
            for board in leaderboards(by_recipe(self._results), None)
            for column, eps in enumerate(board.eps)
        }

    def examples(self, featured: Iterable[str], preferred: Container[str] = ()) -> dict[str, str]:
        """One model for each family: a recipe's first seed, and a curve's best checkpoint.

        Any that is `preferred` goes before those that are not.
        """
        candidates = defaultdict[str, list[str]](list)
        for name in featured:
            candidates[self.family(name)] += self.members.get(name, [name])
        return {
            family: min(models, key=lambda model: model not in preferred)
            for family, models in candidates.items()
        }


def shortlist(board: Board) -> tuple[Board, str]:
    """The board with only the checkpoints that some budget features, and a note on the rest.

    A curve's checkpoints stand together, in their own order, at the place of its best one.
    """
    kept = {row.model for column in range(len(board.eps)) for row in board.featured(column)}
    families = [row.curve or row.model for row in board.rows]
    rows = sorted(
        (row for row in board.rows if row.model in kept),
        key=lambda row: (families.index(row.curve or row.model), row.step),
    )
    rest = [row for row in board.rows if row.model not in kept]
    return replace(board, rows=rows), " ".join(_left_out(rows, rest))


def _left_out(listed: list[BoardRow], rest: list[BoardRow]) -> Iterator[str]:
    if not rest:
        return
    shown = Counter(row.curve for row in listed)
    counts = [
        f"{shown[curve]} of the {shown[curve] + count:,} checkpoints of {curve}"
        for curve, count in Counter(row.curve for row in rest).items()
    ]
    yield f"Listed are {some(counts)}, the best among them; summary.csv has all."
    troubled = defaultdict(list)
    for row in rest:
        failed = ["no figure at some budget"] * any(
            score.status == "failed" for score in row.columns
        )
        for trouble in (*failed, *row.cautions):
            if trouble != NO_STRONG_ATTACK:
                troubled[trouble].append(row.model)
    if troubled:
        troubles = (f"{some(models)} ({trouble})" for trouble, models in troubled.items())
        yield f"Not listed: {'; '.join(troubles)}."
