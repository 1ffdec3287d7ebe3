"""report.html: one file that needs no network.

Every threat and budget is written out, and the script only shows, hides and sorts. So the page
reads the same without it, and no figure is computed twice.
"""

import base64
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from ruamel.yaml import YAML

from harness import Results, Section, Table
from harness.reporting import Block, percent
from harness_reports.cells import numeric_columns, text_rows
from harness_reports.drawing import figure_bytes, thumbnail
from harness_reports.plot import looks
from harness_reports.sketch import FONT_SIZE, Point, Sketch
from harness_reports.views import View, opening, views

RANKS = {"serious": 0, "warning": 1}


def html(results: Results, sections: list[Section], folder: Path) -> None:
    """report.html, one offline page."""
    threats = views(results)
    switches = _Switches(threats, list(results.record["models"]))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness_reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"switches": switches, "looks": looks(results), "font_size": FONT_SIZE}
    # Where all threats are searched alike, a finding bears on them all.
    families = {each["family"] for each in results.record["threats"].values()}
    environment.globals["several_families"] = len(families) > 1
    environment.filters |= {
        "percent": percent,
        "kind": lambda block: type(block).__name__,
        "numeric_columns": numeric_columns,
        "points": _points,
        "svg": lambda figure: _data_uri("image/svg+xml", figure_bytes(figure, "svg")),
        "thumbnail": lambda picture: _data_uri(*thumbnail(picture.pixels)),
        "download": lambda text: _data_uri("application/yaml", text.encode()),
    }
    environment.tests["sketch"] = lambda draw: isinstance(draw, Sketch)
    suite = results.record.get("shown_suite", results.record["suite"])
    page = environment.get_template("report.html").render(
        record=results.record,
        threats=threats,
        findings=_by_model(results),
        sections=sections,
        suite_text=_as_yaml(suite),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


class _Switches:
    """Writes the attributes by which the script shows and hides things."""

    def __init__(self, threats: list[list[View]], models: list[str]) -> None:
        self.models = {model: place for place, model in enumerate(models)}
        self._budgets = {each[0].board.threat: each[0].board.eps for each in threats}
        self.opening = {each[0].board.threat: opening(each).eps for each in threats}
        self.first_threat = threats[0][0].board.threat

    def offer(self, block: Block | str) -> bool:
        if isinstance(block, str) or block.threat not in self._budgets:
            return True
        return block.eps is None or block.eps in self._budgets[block.threat]

    def when(
        self, threat: str | None = None, eps: float | None = None, models: Iterable[Any] = ()
    ) -> Markup:
        """A budget counts only with its threat. Names become numbers, which need no quoting."""
        text = ""
        if threat is not None and threat in self._budgets:
            text += f' data-threat="{list(self._budgets).index(threat)}"'
            if eps is not None:
                text += f' data-eps="{self._budgets[threat].index(eps)}"'
            if threat != self.first_threat or eps not in (None, self.opening[threat]):
                text += " hidden"
        if places := [str(self.models[each]) for each in models if each in self.models]:
            text += f' data-models="{" ".join(places)}"'
        return Markup(text)

    def of_section(self, section: Section) -> Markup:
        named = {block.threat for block in section.blocks if not isinstance(block, str)}
        if not section.follows_threat or None in named:
            return Markup()
        places = [str(place) for place, threat in enumerate(self._budgets) if threat in named]
        hidden = " hidden" * (self.first_threat not in named)
        return Markup(f' data-threat="{" ".join(places)}"{hidden}')

    def rows(self, table: Table) -> Markup:
        """Written here and not in the template, which takes five times as long over many cells."""
        names = list(table.rows.columns)
        naming = [names.index(name) for name in table.model_columns if name in names]
        starts = [
            f"<td{self.of_column(table, place)}" + ("" if numeric else ' class="text"')
            for place, numeric in enumerate(numeric_columns(table))
        ]
        lines = []
        for values, texts in text_rows(table):
            shades = map(_shade, values) if table.matrix else [""] * len(values)
            cells = "".join(map("{}{}>{}".format, starts, shades, map(escape, texts)))
            lines.append(f"<tr{self.when(models=[values[place] for place in naming])}>{cells}")
        return Markup("\n".join(lines))

    def of_column(self, table: Table, place: int) -> Markup:
        return self.when(models=[table.rows.columns[place]] if table.matrix and place else [])


def _by_model(results: Results) -> dict[str, list[Any]]:
    """The findings, with the gravest first."""
    found: dict[str, list[Any]] = {}
    for each in sorted(results.findings.itertuples(), key=lambda row: RANKS.get(row.severity, 2)):
        found.setdefault(each.model, []).append(each)
    return found


def _shade(value: Any) -> str:
    return (
        f' style="--share:{value:.2f}"'
        if isinstance(value, float) and not math.isnan(value)
        else ""
    )


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _as_yaml(suite: dict[str, Any]) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.representer.sort_base_mapping_type_on_output = False
    writer.width = 100
    writer.dump(suite, text)
    return text.getvalue()
