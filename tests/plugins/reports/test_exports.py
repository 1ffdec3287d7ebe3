import csv
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from hostile import MASKED, NOISY, PLAIN
from markdown_it import MarkdownIt
from PIL import Image

import harness
import toys
from harness_reports.typeset import latex


def test_latex_has_the_figures_and_escapes_names(rich):
    text = (rich.folder / "tables.tex").read_text()
    row = toys.row(rich, model=PLAIN, eps=0.005)
    line = next(each for each in text.splitlines() if each.startswith(r"\textless{}b"))
    assert line.startswith(r"\textless{}b\textgreater{}a\_b\textless{}/b\textgreater{} \& c & ")
    assert rf"{100 * row.robust_accuracy:.1f}\rlap" in line and f"({100 * row.ci_low:.1f}--" in line
    assert r"=1+1 \$x\$ 50\% \#\textbar{}{*}y{*}" in text
    assert "\n" r"{[}../\textbackslash{}z{]}\{\textasciitilde{}\textasciicircum{}\}" in text
    assert r"failed\\(at most" in text and "resisted target" in text and text.isascii()


@pytest.mark.skipif(
    not shutil.which("pdflatex"),
    reason="pdflatex is not on the path: run `apt-get install texlive-latex-recommended`",
)
def test_latex_compiles(rich, tmp_path):
    latex(rich, [], tmp_path, columns="attacks")
    tables = "".join((each / "tables.tex").read_text() for each in (rich.folder, tmp_path))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)


def test_markdown_renders_to_the_same_names_and_figures(rich):
    html = MarkdownIt().enable("table").render((rich.folder / "tables.md").read_text())
    caption, table, *_ = ElementTree.fromstring(f"<page>{html}</page>")
    rows = {line[0].text: [cell.text for cell in line] for line in table.find("tbody")}
    assert set(rows) == {PLAIN, MASKED, NOISY}
    assert rows[MASKED][3].startswith(
        f"{100 * toys.row(rich, model=MASKED, eps=0.01).robust_accuracy:.1f} ("
    )
    assert rows[MASKED][3].endswith(")†‡") and rows[PLAIN][3].endswith(")‡")
    assert (
        "† Not trusted: doubted by" in caption.text and "‡ Not trusted: no strong" in caption.text
    )
    assert f"Serious finding gradient-masking: {MASKED}" in caption.text


def test_junit_fails_where_the_run_did(rich):
    suite = ElementTree.parse(rich.folder / "junit.xml").find("testsuite")
    outcomes = [(case.get("classname"), case[0].tag) for case in suite]
    assert outcomes[:2] == [("expect", "failure"), ("expect", "system-out")]
    assert [name for name, tag in outcomes if tag == "error"] == [NOISY, "run"]
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["15", "1", "2"]
    assert suite[0][0].get("message") == rich.record["missed"][0]


def test_figures_are_pdf_and_svg_with_names_as_text(rich):
    pdfs, svgs = (sorted(rich.folder.glob(f"figures/*.{kind}")) for kind in ("pdf", "svg"))
    assert len(pdfs) == len(svgs) == 2 + 4
    assert all(each.read_bytes().startswith(b"%PDF") for each in pdfs)
    assert {PLAIN, MASKED, NOISY} <= set(ElementTree.parse(svgs[0]).getroot().itertext())


def test_npz_holds_the_images_as_they_were_judged(rich):
    images, labels = toys.labelled()
    files = [dict(np.load(path)) for path in rich.folder.glob("npz/*.npz")]
    own = [each for each in files if each["model"] == PLAIN and each["threat"] == "linf"]
    assert len(own) == 3
    for each in own:
        found = toys.linear()(torch.from_numpy(each["adversarial"])).argmax(1).numpy()
        assert (found == each["prediction"]).all() and (
            found != labels[each["index"]].numpy()
        ).all()
        assert np.array_equal(each["clean"], images[each["index"]])
        row = toys.row(rich, "fgsm", model=PLAIN, eps=float(each["eps"]))
        assert len(found) == round(60 * row.success_rate)


def test_a_png_is_judged_as_saved(run):
    results = run(toys.suite(["fgsm"], eps=[0.0019, 0.0058, 0.02], reports=["png"]), page=True)
    listed = pd.read_csv(results.folder / "png/images.csv")
    saved = np.stack([Image.open(results.folder / "png" / file) for file in listed["file"]])
    fooled = toys.linear()(torch.from_numpy(saved) / 255).argmax(1).numpy() != listed["label"]
    assert fooled.tolist() == listed["adversarial_as_saved"].tolist()
    assert fooled.any() and not fooled.all()


def test_no_cell_of_any_csv_is_a_formula_and_no_name_is_a_path(rich):
    tables = list(rich.folder.rglob("*.csv"))
    assert {"comparisons", "classes", "transfer", "images"} <= {each.stem for each in tables}
    for path in tables:
        cells = [cell for line in csv.reader(path.read_text().splitlines()) for cell in line]
        assert not any(cell.startswith("=") for cell in cells)
    assert {path.parent.name for path in rich.folder.rglob("*.npz")} == {"npz"}


def test_reports_are_written_again_byte_for_byte(rich, tmp_path):
    copy = shutil.copytree(rich.folder, tmp_path / "copy")
    written = harness.report(copy)
    assert len(written) > 20
    for path in written:
        assert path.read_bytes() == (rich.folder / path.relative_to(copy)).read_bytes(), path
