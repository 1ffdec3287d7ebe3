"""report.html: one file that needs no network."""

import base64
import json
import math
import numbers
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from harness import Results, Section, leaderboards
from harness_reports.drawing import figure_bytes, thumbnail_bytes


def html(results: Results, sections: list[Section], folder: Path) -> None:
    """report.html, one offline page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness_reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": cell_text,
        "kind": lambda block: type(block).__name__,
        "svg": lambda figure: _data_uri("image/svg+xml", figure_bytes(figure, "svg")),
        "png": lambda picture: _data_uri("image/png", thumbnail_bytes(picture.pixels)),
    }
    page = environment.get_template("report.html").render(
        record=results.record,
        boards=leaderboards(results),
        findings=list(results.findings.itertuples()),
        sections=sections,
        suite_text=json.dumps(results.record["suite"], indent=1, ensure_ascii=False),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def cell_text(value: Any, spec: str | None = None) -> str:
    if pd.isna(value):
        return "–"
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        return str(value)
    if math.isinf(value):
        return "∞" if float(value) > 0 else "−∞"
    return format(value, spec or ("," if isinstance(value, numbers.Integral) else ".4g"))


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
