"""Runs every wrapped attack through the judge, and writes the tables of docs/library-attacks.md.

    python benchmarks/library_attacks.py [NAME ...]

With names, such as art.deepfool, it runs only those and rewrites their rows.
"""

import re
import sys
import tempfile
from pathlib import Path

import harness
from common import data_folder
from harness.reporting.leaderboard import NORM_SIGNS
from harness_libraries.art.table import ART
from harness_libraries.torchattacks.table import TORCHATTACKS

PAGE = Path(__file__).parents[1] / "docs" / "library-attacks.md"
SAMPLES = 20
BUDGETS = {"linf": "16/255", "l2": 2, "l1": 40, "l0": 40, "patch": 6}
# Where the defaults take minutes an image, or break next to nothing. The table shows each.
OPTIONS = {
    "art.boundary": {"max_iter": 100},
    "art.brendel-bethge": {"steps": 100, "lr": 0.01},
    "art.cw-l0": {"binary_search_steps": 2, "initial_const": 10},
    "art.cw-linf": {"learning_rate": 0.03, "initial_const": 10},
    "art.elasticnet": {"binary_search_steps": 4, "initial_const": 0.1},
    "art.geoda": {"max_iter": 1000, "bin_search_tol": 0.001},
    "art.hopskipjump": {"max_iter": 10},
    "art.patch": {"max_iter": 50, "learning_rate": 0.1},
    "art.patch-pytorch": {"max_iter": 50, "learning_rate": 0.1},
    "art.pixel": {"max_iter": 5},
    "art.signopt": {"query_limit": 1000},
    "art.simba": {"max_iter": 500},
    "art.threshold": {"max_iter": 1},
    "art.universal": {"max_iter": 3},
    "art.vat": {"max_iter": 1},
    "art.zoo": {"initial_const": 10, "learning_rate": 0.05},
    "torchattacks.square": {"n_queries": 1000},
}


def suite_for(name, row):
    rules = {"untargeted": None, "targeted": "random"}
    signs = data_folder() / "data" / "gtsrb" / "gtsrb-32px.npz"
    return {
        "data": {
            "use": "npz",
            "path": str(signs),
            "size": 16,
            "samples": SAMPLES,
            "classes": {"largest": 10},
        },
        "models": {"cnn": {"use": "cnn", "width": 8, "train": {"epochs": 10}}},
        "threats": {
            f"{norm} {goal}": {"use": norm, "eps": BUDGETS[norm], "target": rules[goal]}
            for norm in row.norms
            for goal in row.goals
        },
        "attacks": {name: OPTIONS.get(name)},
    }


def measured(name, row):
    with tempfile.TemporaryDirectory() as out:
        results = harness.run(suite_for(name, row), out=out, progress=False)
    if results.exit_status:
        sys.exit("\n".join(results.record["failures"]))
    summary = results.summary.query("attack == @name").set_index("threat")

    def rates(goal):
        shown = [
            f"{NORM_SIGNS.get(norm, norm)} {summary.success_rate[f'{norm} {goal}']:.0%}"
            for norm in (row.norms if goal in row.goals else ())
        ]
        return ", ".join(shown) or "no such mode"

    options = ", ".join(f"`{key}: {value}`" for key, value in OPTIONS.get(name, {}).items())
    passes = (summary.forward + summary.backward) / (summary.clean_accuracy * SAMPLES)
    kind = [row.traits.get("kind"), not row.traits.get("gradient", True) and "no gradient"]
    cells = [
        f"`{name}`",
        " / ".join(row.class_names),
        ", ".join(filter(None, kind)),
        rates("untargeted"),
        rates("targeted"),
        f"{passes.mean():,.0f}",
        options,
    ]
    print(name, summary[["clean_accuracy", "success_rate", "median_distance"]], flush=True)
    return cells


def line(cells):
    return f"| {' | '.join(cells)} |\n"


def with_table(page, title, header, rows):
    start, end = f"<!-- table: {title} -->\n", "<!-- end of table -->"
    table = "".join(map(line, [header, ["---"] * len(header), *rows]))
    return re.sub(f"{start}.*?{end}", start + table + end, page, count=1, flags=re.DOTALL)


def rows_of(library):
    return {f"{library.module}.{name}": row for name, row in library.rows.items()}


def main(chosen):
    page, everything = PAGE.read_text("utf-8"), rows_of(ART) | rows_of(TORCHATTACKS)
    for name in chosen:
        old = rf"^\| `{re.escape(name)}` \| {everything[name].class_names[0]} .*\n"
        page = re.sub(old, line(measured(name, everything[name])), page, flags=re.MULTILINE)
    for library in () if chosen else (ART, TORCHATTACKS):
        usable = {n: r for n, r in rows_of(library).items() if not r.unavailable}
        rows = [measured(name, row) for name, row in usable.items() if row.norms[0] in BUDGETS]
        header = ["attack", "class", "kind", "untargeted", "targeted", "passes", "options"]
        page = with_table(page, library.module, header, rows)
    reasons = [[f"`{n}`", r.classes, r.unavailable] for n, r in everything.items() if r.unavailable]
    page = with_table(page, "unavailable", ["attack", "class", "why not"], reasons)
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
