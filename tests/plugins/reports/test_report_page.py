import re
import subprocess
import sys

import numpy as np
from hostile import CLASS_NAMES, MASKED, NOISY, PLAIN, THREAT

import harness
import toys
from toy_proofs import proved_share


def choose(page, text):
    page.get_by_role("radio", name=text, exact=True).check()


def column(page, number, table=".board"):
    return page.locator(
        f"{table}:visible tbody tr:visible td:nth-child({number})"
    ).all_inner_texts()


def board(page):
    names = page.locator(".board:visible tr:visible .name b").all_inner_texts()
    return dict(zip(names, column(page, 3), strict=True))


def test_each_threat_and_budget_shows_its_own_figures(visit, rich):
    page = visit(rich)
    assert "Leaderboard" in page.locator(".view:visible").inner_text()
    for (threat, eps), rows in rich.headline.groupby(["threat", "eps"]):
        choose(page, threat)
        choose(page, harness.reporting.eps_text(eps))
        marks = rows["doubted"].map({True: " doubted", False: ""})
        shown = rows["robust_accuracy"].map("{:.1%}".format) + marks
        expected = shown.where(rows["status"] == "ok", "failed")
        assert board(page) == dict(zip(rows["model"], expected, strict=True))
        titles = [t for t in page.locator(".block:visible h3").all_inner_texts() if " at " in t]
        assert len(titles) == 6 and all(
            t.split(" (doubted")[0].endswith(f"{threat} at {eps}") for t in titles
        )
        text = page.locator(".view:visible").inner_text()
        assert ("Leaderboard" in text, "Resisted target" in text) == (
            threat == "linf",
            threat == THREAT,
        )


def test_doubts_are_on_the_first_screen(visit, rich):
    page = visit(rich)
    choose(page, "0.1")
    bound = toys.row(rich, model=NOISY, eps=0.1).upper_bound
    failed = page.locator(".board:visible tbody tr").last.inner_text()
    assert NOISY in failed and "failed" in failed and f"at most {bound:.1%}" in failed
    masked = page.locator(".board:visible tr", has_text=MASKED)
    assert "gradient-masking" in masked.locator(".badge.serious").all_inner_texts()
    trust = page.locator(".trust:visible").inner_text()
    for words in ("No strong attack", "Some work failed", "Serious findings", "was missed"):
        assert words in trust
    choose(page, "0.01")
    assert "not distinguishable at 60 images" in page.locator(".trust:visible").inner_text()


def test_a_real_lead_is_called_a_win(visit, run):
    images, labels = toys.labelled(count=100)
    weak = toys.Through(before=lambda x: x + 50 * (x - harness.search.round_to_8_bits(x).detach()))
    steady = toys.linear()
    results = run(
        toys.suite(["strongest"], {"weak": weak, "steady": steady}, (images, labels), eps=0.001),
        page=True,
    )
    lead = (
        toys.row(results, model="steady").robust_accuracy
        - toys.row(results, model="weak").robust_accuracy
    )
    text = visit(results).locator(".answer:visible").inner_text()
    assert f"steady wins by {100 * lead:.1f} points" in text
    assert "more than chance" in text and "A strong attack contributed" in text


def test_every_table_sorts_by_every_column(visit, rich):
    page = visit(rich)
    for number in (3, 2):
        for expected in ["ascending", "descending"] if number == 3 else ["descending", "ascending"]:
            heading = page.locator(f".board:visible th:nth-child({number})")
            heading.locator("button").click()
            values = [float(text.partition("%")[0]) for text in column(page, number)]
            assert heading.get_attribute("aria-sort") == expected and len(set(values)) > 1
            assert values == sorted(values, reverse=expected == "descending")
    choose(page, "0.1")
    for _ in range(2):
        page.locator(".board:visible th:nth-child(3) button").click()
        assert column(page, 3)[-1] == "failed"
    page.locator("table:visible th button").evaluate_all("all => all.forEach(b => b.click())")
    assert page.locator("th[aria-sort]:visible").count() == page.locator("table:visible").count()
    attacks = "table:has(th:has-text('PSNR'))"
    page.locator(f"{attacks}:visible").get_by_role("button", name="attack").click()
    assert column(page, 2, attacks) == ["brittle"] * 3 + ["fgsm"] * 3


def test_a_hidden_model_leaves_every_table_and_chart(visit, rich):
    page = visit(rich)

    def mentions():
        cells = page.locator("td:visible, th:visible, svg text:visible, .imagegrid h3:visible")
        return sum(MASKED in text for text in cells.all_text_contents())

    before, shapes = mentions(), page.locator(".chart polygon:visible").count()
    page.locator("#controls summary").click()
    page.get_by_role("checkbox", name=MASKED).uncheck()
    assert before > 10 and mentions() == 0 and set(board(page)) == {PLAIN, NOISY}
    assert page.locator(".chart polygon:visible").count() < shapes
    assert "2 of 3" in page.locator("#controls summary").inner_text()
    page.get_by_role("checkbox", name=MASKED).check()
    assert mentions() == before
    page.locator("h1").click()
    assert not page.locator(".menu").is_visible()


def test_names_stay_text_and_every_link_and_fold_works(visit, rich):
    page = visit(rich)
    for summary in page.locator("main details:not([open]) summary").element_handles():
        summary.click()
    text = page.locator("body").inner_text()
    assert page.title().startswith("</title><b>run</b>")
    for name in (PLAIN, MASKED, NOISY, THREAT, *CLASS_NAMES, "<script>alert(1)</script>"):
        assert name in text
    assert page.locator("script").count() == 1
    assert page.locator("img").evaluate_all("all => all.length && all.every(i => i.naturalWidth)")
    for link in page.locator("nav a").all():
        link.click()
        assert page.locator(":target h2").inner_text() == link.inner_text()


def test_it_fits_a_phone_prints_and_reads_without_its_script(visit, rich):
    page = visit(rich, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".trust:visible").bounding_box()["y"] < 500
    shown = board(page)
    page.emulate_media(media="print")
    assert not page.locator("#controls").is_visible() and board(page) == shown
    assert board(visit(rich, java_script_enabled=False)) == shown


def test_the_offered_suite_repeats_the_run(visit, run, tmp_path):
    models = {
        "b": {"use": "mlp", "train": {"epochs": 1}},
        "a": {"from": "b", "defenses": ["noise"]},
    }
    suite = toys.suite(["fgsm"], eps="8/255") | {
        "data": {"use": "digits", "samples": 20},
        "models": models,
    }
    first = run(suite, page=True)
    page = visit(first)
    with page.expect_download() as download:
        page.get_by_role("link", name="suite.yaml").click()
    download.value.save_as(tmp_path / "suite.yaml")
    again = run(tmp_path / "suite.yaml", out=tmp_path / "again")
    assert again.record["units"]["computed"] == 0 and again.summary.equals(first.summary)


def test_a_suite_with_no_attack_and_another_plugins_section(visit, run):
    class Plugin:
        @harness.hookimpl
        def harness_sections(self):
            figure = harness.Figure("A line", lambda canvas: canvas.subplots().plot([1, 2]))
            grid = harness.ImageGrid(
                "Grey", ["x", "y"], [[harness.Picture(np.zeros((2, 80, 80))), None]]
            )
            return {"mine": lambda results: [harness.Section("Mine", ["<i>Words", figure, grid])]}

    page = visit(run(toys.suite({}), page=True, plugins=[Plugin()]))
    assert page.locator(".answer:visible h2").inner_text() == "No attack was run"
    assert column(page, 2) == ["100.0%"] and page.get_by_text("<i>Words").is_visible()
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 0)") == [
        True,
        True,
    ]


def test_ten_models_by_ten_attacks_stay_under_5_mb_and_need_no_matplotlib(run):
    shape = (3, 72, 72)
    models = {f"model-{n}": toys.linear(shape=shape) for n in range(10)}
    attacks = {f"attack-{n}": {"use": "fgsm"} for n in range(10)}
    data = toys.labelled(count=8, shape=shape)
    results = run(toys.suite(attacks, models, data, eps={"from": 0.02, "to": 0.2, "step": 0.02}))
    code = (
        "import harness, sys; harness.report(sys.argv[1]); assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, results.folder], check=True)
    assert (results.folder / "report.html").stat().st_size < 5e6


def cells(page):
    """The leaderboard, by model and heading."""
    _, *headings = page.locator(".board:visible th button").all_inner_texts()
    columns = {name: column(page, number) for number, name in enumerate(headings, 2)}
    names = page.locator(".board:visible .name b").all_inner_texts()
    return {name: {key: each[at] for key, each in columns.items()} for at, name in enumerate(names)}


def test_floors_access_and_unions_are_on_the_first_screen(visit, wide):
    page = visit(wide, width=360)
    choose(page, "0.005")
    floor, row = f"{proved_share(1.5 * 0.005):.1%}", toys.row(wide, model="plain", eps=0.005)
    bounds = f"plain: at least {floor} (proved), at most {row.robust_accuracy:.1%} (attacked)"
    assert page.locator(".bounds:visible").inner_text() == bounds
    assert cells(page)["plain"]["at least (proved)"] == floor
    assert cells(page)["wrapped"]["at least (proved)"] == "–"
    assert "skipped for wrapped: it has no rule" in page.locator(".trust:visible").inner_text()

    choose(page, "api")
    titles = page.locator(".answer:visible h2, .block:visible h3").all_inner_texts()
    assert [each for each in titles if "labels only, 40 queries" not in each] == [
        "Clean accuracy by class"
    ]
    assert page.get_by_role("link", name="Queries").is_visible()

    choose(page, "pose")
    choose(page, "3.33333°")
    assert "tilt angle 3.33333°" in page.locator(".kicker:visible").inner_text()
    captions = page.locator("figcaption:visible").all_inner_texts()
    assert "corner, 10°: left\u00a010, top\u00a03" in captions

    choose(page, "all")
    shown = cells(page)["wrapped"]
    for heading, threat in {"api 0.02": "api", "union: at most (attacked)": "all"}.items():
        assert (
            shown[heading]
            == f"{toys.row(wide, model='wrapped', threat=threat).robust_accuracy:.1%}"
        )
    assert page.locator("nav a:visible").all_inner_texts() == [
        *("Findings", "Robustness and its price", "Are the differences real?"),
        *("Classes", "Repeat this run"),
    ]
    text = page.locator("body").inner_text()
    assert "against budget" not in text and not re.search(r"(eps|at|all) 1\b(?![.%])", text)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
