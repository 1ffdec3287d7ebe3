"""report.html: one file that needs no network.

Every threat and budget is written out, and the script only shows, hides and sorts them. So no
figure is computed twice, and only the image browser is missing without the script.
"""

import io
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Annotated, Any

import jinja2
from jinja2.bccache import Bucket
from pydantic import Field
from ruamel.yaml import YAML

from harness import Figure, Results, Section
from harness.reporting import eps_text, percent
from harness_reports.concerns import bearing, concerns, elsewhere
from harness_reports.drawing import data_uri, figure_bytes, thumbnail
from harness_reports.html_tables import table_html
from harness_reports.image_browser import browser_data
from harness_reports.plot import looks
from harness_reports.sketch import FONT_SIZE, Point, Sketch
from harness_reports.switches import Switches
from harness_reports.views import views


class _Compiled(jinja2.BytecodeCache):
    """Compiling the templates takes most of a small page's time, so a process does it once."""

    def __init__(self) -> None:
        self._code: dict[tuple[str, str], CodeType | None] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.code = self._code.get((bucket.key, bucket.checksum))

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._code[bucket.key, bucket.checksum] = bucket.code


_COMPILED = _Compiled()


def html(
    results: Results,
    sections: list[Section],
    folder: Path,
    *,
    picture_megabytes: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 4,
) -> None:
    """report.html, one offline page. Its image browser gets `picture_megabytes` for pictures."""
    threats = views(results)
    switches = Switches(threats, results.record["models"])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness_reports"),
        bytecode_cache=_COMPILED,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {"switches": switches, "looks": looks(results), "font_size": FONT_SIZE}
    environment.filters |= {
        "percent": percent,
        "eps_text": eps_text,
        "kind": lambda block: type(block).__name__,
        "table": partial(table_html, switches=switches),
        "bearing": bearing,
        "points": _points,
        "svg": _svg,
        # The style sheet gives a colour another value where the dark theme needs one.
        "themed": lambda colour: f"var(--{colour.removeprefix('#')},{colour})",
        "thumbnail": lambda picture: thumbnail(picture.pixels),
        "download": lambda text: data_uri("application/yaml", text.encode()),
    }
    environment.tests["sketch"] = lambda draw: isinstance(draw, Sketch)
    suite = results.record.get("shown_suite", results.record["suite"])
    page = environment.get_template("report.html").render(
        record=results.record,
        threats=threats,
        concerns=(found := concerns(results, switches)),
        elsewhere=elsewhere(found, switches),
        sections=sections,
        images=browser_data(results, switches.views, 1e6 * picture_megabytes),
        suite_text=_as_yaml(suite),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _svg(figure: Figure) -> tuple[str, bool]:
    """Its data URI, and whether it holds a bitmap, which the dark theme must not invert."""
    content = figure_bytes(figure, "svg")
    return data_uri("image/svg+xml", content), b"<image" in content


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _as_yaml(suite: dict[str, Any]) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.representer.sort_base_mapping_type_on_output = False
    writer.width = 100
    writer.dump(suite, text)
    return text.getvalue()
