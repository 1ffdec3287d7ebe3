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
        """`models` is as in run.json. A recipe is hidden with any of its seeds."""
        self.models = {model: number for number, model in enumerate(models)}
        self.recipes = {name: facts.get("recipe", name) for name, facts in models.items()}
        self._boxes: dict[str, list[int]] = {name: [at] for name, at in self.models.items()}
        for name, recipe in self.recipes.items():
            if recipe != name:
                self._boxes.setdefault(recipe, []).append(self.models[name])
        self.views = [view for each in threats for view in each]
        self.numbers = {(each.board.threat, each.eps): at for at, each in enumerate(self.views)}
        self.opening = {each[0].board.threat: opening(each).eps for each in threats}
        self.everywhere = Views(self.numbers.values())
        self._first = self.numbers[next(iter(self.opening.items()))]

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
        if numbers := [str(number) for each in models for number in self._boxes.get(each, ())]:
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
