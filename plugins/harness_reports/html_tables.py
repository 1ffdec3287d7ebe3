"""A section's table as HTML. The template would take five times as long over many cells."""

import math
from typing import Any

from markupsafe import Markup, escape

from harness import Table
from harness_reports.cells import numeric_columns, text_rows
from harness_reports.switches import Switches

# A longer text wraps, and so does a longer word in a heading.
LONGEST_TEXT, LONGEST_WORD = 20, 10
# What the width of a sheet of paper holds: in half of it, at full size, and in small type.
LETTERS = {"half": 45, "full": 100, "small": 140}


def table_html(table: Table, switches: Switches) -> Markup:
    names, rows = list(table.rows.columns), list(text_rows(table))
    naming = [names.index(name) for name in table.model_columns if name in names]
    columns = list(zip(*(texts for _, texts in rows), strict=True)) or [()] * len(names)
    starts, letters = [], 0
    for place, is_numeric in enumerate(numeric_columns(table)):
        longest = max(map(len, columns[place]), default=0)
        kind = "" if is_numeric else f' class="text{" long" * (longest > LONGEST_TEXT)}"'
        starts.append(
            f"{switches.when(models=[names[place]] * (table.matrix and place > 0))}{kind}"
        )
        widest_word = max(map(len, str(names[place]).split()), default=0)
        letters += 2 + max(min(longest, LONGEST_TEXT), min(widest_word, LONGEST_WORD))
    head = "".join(map("<th{}><button>{}</button>".format, starts, map(escape, names)))
    lines = []
    for values, texts in rows:
        shades = map(_shade, values) if table.matrix else [""] * len(values)
        cells = "".join(map("<td{}{}>{}".format, starts, shades, map(escape, texts)))
        lines.append(f"<tr{switches.when(models=[values[place] for place in naming])}>{cells}")
    paper = next((name for name, most in LETTERS.items() if letters <= most), "wrapped")
    kinds, body = f"{'matrix ' * table.matrix}print-{paper}", "\n".join(lines)
    return Markup(f'<table class="{kinds}"><thead><tr>{head}<tbody>{body}</table>')


def _shade(value: Any) -> str:
    is_share = isinstance(value, float) and not math.isnan(value)
    return f' style="--share:{value:.2f}"' if is_share else ""
