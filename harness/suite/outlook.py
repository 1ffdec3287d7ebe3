"""What a suite's tables are known to hold before any work, which its gates and metrics must fit."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.components.configured import Configured
from harness.records.errors import InputError, unknown
from harness.records.schemas import RECIPE_COLUMNS, SUMMARY_COLUMNS, WORST_CASE
from harness.records.wording import eps_text, some
from harness.suite.metrics import RECIPES, Metric, require_columns
from harness.threats.threat import Threat
from harness.threats.union import Union

# The core's own tables whose columns a metric may name.
CORE_COLUMNS = {
    "summary": (*SUMMARY_COLUMNS, "measure", "doubted", "doubts"),
    RECIPES: RECIPE_COLUMNS,
}
# The columns that name the two sides in a table of pairs.
SIDES = ("model_a", "model_b")

Cells = Mapping[str, Any]


@dataclass(frozen=True)
class Outlook:
    """`names` has those of each model, threat and attack.

    An entry that has a problem of its own is absent from `threats`, and None in `analyses`.
    """

    names: Mapping[str, list[str]]
    recipes: list[str]
    threats: Mapping[str, Threat]
    analyses: Mapping[str, Configured | None]
    installed_analyses: list[str]

    def require_metric(self, metric: Metric) -> None:
        self.require_names(metric.cells, metric.table)
        if columns := self._columns(metric, ["model", *metric.cells]):
            # The leaderboard supplies these.
            given = {"model", "recipe", *("threat", "eps") * ("threat" in columns)}
            self._require_one_row(metric, metric.cells, columns, given)

    def require_gate(self, metric: Metric, cells: Cells) -> None:
        if metric.table == RECIPES and "model" in cells:
            cells = {"recipe": cells["model"], **cells}
        self.require_names(cells, metric.table)
        if columns := self._columns(metric, cells):
            self._require_one_row(metric, cells, columns)

    def require_names(self, cells: Cells, table: str = "") -> None:
        valid = {**self.names, "attack": [*self.names["attack"], WORST_CASE]}
        if table == RECIPES:
            if not self.recipes:
                raise InputError("no model has seeds, so there is no such table", option="table")
            valid |= dict.fromkeys(("model", "recipe"), self.recipes)
        valid |= dict.fromkeys(SIDES, self.names["model"] + self.recipes)
        for key, names in valid.items():
            if cells.get(key) is not None and str(cells[key]) not in names:
                kind = "recipe" if names is self.recipes else key
                option = key if key in self.names else "where"
                raise InputError(unknown(kind, cells[key], names), option=option)
        if self._is_union(cells) and cells.get("attack") not in (None, WORST_CASE):
            raise InputError("a union has only a worst case", option="attack")
        if cells.get("threat"):
            self._require_budget(cells)

    def _require_budget(self, cells: Cells) -> None:
        budgets, eps = self._budgets(cells), cells.get("eps")
        if budgets and eps is not None and eps not in budgets:
            raise InputError(unknown("eps", eps_text(eps), map(eps_text, budgets)), option="eps")

    def _is_union(self, cells: Cells) -> bool:
        return isinstance(self.threats.get(str(cells.get("threat"))), Union)

    def _budgets(self, cells: Cells) -> list[float]:
        """Of the threat that is named, or else of all. None are known if a threat is unsound."""
        names = [str(cells["threat"])] if cells.get("threat") else self.names["threat"]
        if not set(names) <= self.threats.keys():
            return []
        return sorted({eps for name in names for eps in self.threats[name].eps})

    def _declared(self, attribute: str) -> list[Mapping[str, Sequence[str]] | None]:
        options = (each.options if each else None for each in self.analyses.values())
        return [getattr(each, attribute, None) for each in options]

    def _columns(self, metric: Metric, keys: Iterable[str]) -> set[str]:
        """Requires the table and these columns, as far as the analyses say what they make."""
        declared, known = self._declared("table_columns"), dict[str, set[str]]()
        for tables in filter(None, [CORE_COLUMNS, *declared]):
            for name, columns in tables.items():
                known.setdefault(name, set()).update(columns)
        if metric.table not in known:
            if None in declared:
                return set()
            if metric.table in self.installed_analyses:
                message = f"no analysis of the suite makes it: add '{metric.table}' to `analyses`"
                raise InputError(message, option="table")
        require_columns(metric, keys, known)
        return known[metric.table]

    def _require_one_row(
        self, metric: Metric, cells: Cells, columns: set[str], given: Container[str] = ()
    ) -> None:
        if "threat" in columns:  # Elsewhere `eps` may be the table's own.
            self._require_budget(cells)
        choices = self._choices(metric.table, cells)
        wanted = [
            f"`{key}` ({some(values)})" + " in `where`" * (key not in (*self.names, "eps"))
            for key, values in choices.items()
            if key in columns and key not in cells and key not in given
            if len(values) > 1 + (key in SIDES)
        ]
        declared = filter(None, self._declared("table_keys"))
        keys = [key for each in declared for key in each.get(metric.table, ())]
        if cells.keys() <= {*choices, *keys}:  # Any other column may pick the row as well.
            wanted += [f"`{key}` in `where`" for key in keys if key not in cells]
        if wanted:
            raise InputError(f"several rows of {metric.table} match: add {' and '.join(wanted)}")

    def _choices(self, table: str, cells: Cells) -> dict[str, list[str]]:
        """The values that the suite leaves open for each column that it knows."""
        eps, attacks = cells.get("eps"), self.names["attack"] * (not self._is_union(cells))
        threats = [name for name, each in self.threats.items() if eps in (None, *each.eps)]
        return {
            "model": self.names["model"],
            "recipe": self.recipes * (table == RECIPES),
            # With recipes, a table may pair either those or their seeds.
            **dict.fromkeys(SIDES, self.names["model"] * (not self.recipes)),
            "threat": threats,
            "eps": list(map(eps_text, self._budgets(cells))),
            "attack": [WORST_CASE] * (table in CORE_COLUMNS) + attacks,
        }
