"""The attributes by which the page's script shows and hides things.

A view is a threat at a budget. Views and models go by number, since numbers need no quoting.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup

from harness import Section
from harness.reporting import Block, Paragraph
from harness_reports.views import View, opening

Views = frozenset[int]


class Switches:
    def __init__(self, threats: list[list[View]], models: Mapping[str, Any]) -> None:
        """`models` is as in run.json. A recipe or a curve shows while any of its members does."""
        self.models = {model: number for number, model in enumerate(models)}
        self.recipes = {name: facts.get("recipe", name) for name, facts in models.items()}
        self.families: dict[str, list[int]] = {}
        runs = {row.model: row.curve for row in threats[0][0].board.rows}
        for name, facts in models.items():
            # A pattern over several folders is a family, and so is each of its runs.
            for family in dict.fromkeys((facts.get("recipe"), facts.get("curve"), runs.get(name))):
                if family and family not in models:
                    self.families.setdefault(family, []).append(self.models[name])
        self.boxes = {name: number for number, name in enumerate([*models, *self.families])}
        members = {number for each in self.families.values() for number in each}
        self.members = [name for name, number in self.models.items() if number in members]
        self.views = [view for each in threats for view in each]
        self.numbers = {(each.board.threat, each.eps): at for at, each in enumerate(self.views)}
        self.opening = {each[0].board.threat: opening(each).eps for each in threats}
        self.everywhere = Views(self.numbers.values())
        self._first = self.numbers[next(iter(self.opening.items()))]

    @property
    def menu(self) -> list[str]:
        """The families, and the models that are in none, in the suite's order."""
        places = {name: numbers[0] for name, numbers in self.families.items()}
        places |= {name: self.models[name] for name in self.models.keys() - self.members}
        return sorted(places, key=places.__getitem__)

    def views_of(self, threat: str | None, eps: float | None = None) -> Views:
        """A budget counts only with its threat."""
        if threat not in self.opening:
            return self.everywhere
        return Views(
            number
            for (name, budget), number in self.numbers.items()
            if name == threat and eps in (None, budget)
        )

    def showing(self, blocks: Iterable[Block | str]) -> Views:
        """The views in which any of the blocks shows."""
        scopes = {(None, None) if isinstance(b, str) else (b.threat, b.eps) for b in blocks}
        return Views().union(*(self.views_of(*scope) for scope in scopes))

    def during(self, views: Views, models: Iterable[Any] = ()) -> Markup:
        """For what shows in these views, while none of these models is hidden."""
        text = ""
        if views != self.everywhere:
            text += f' data-views="{" ".join(map(str, sorted(views)))}"'
            text += " hidden" * (self._first not in views)
        if numbers := [str(self.boxes[each]) for each in models if each in self.boxes]:
            text += f' data-models="{" ".join(numbers)}"'
        return Markup(text)

    def when(
        self, threat: str | None = None, eps: float | None = None, models: Iterable[Any] = ()
    ) -> Markup:
        return self.during(self.views_of(threat, eps), models)

    def of_section(self, section: Section) -> Markup:
        """One about a single model is hidden with it."""
        blocks = [each for each in section.all_blocks if isinstance(each, Block)]
        views, models = self.everywhere, {each.model for each in blocks}
        if section.follows_threat:
            views = Views().union(*map(self.views_of, {each.threat for each in blocks}))
        return self.during(views, models if len(models) == 1 else ())

    def left_empty(self, section: Section) -> Views:
        """Where a section's words would speak of tables or figures that are not there."""
        blocks = [each for each in section.all_blocks if not isinstance(each, str | Paragraph)]
        return self.everywhere - self.showing(blocks) if blocks else Views()
