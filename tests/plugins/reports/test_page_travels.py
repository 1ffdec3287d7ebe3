"""Links, keys, phones, paper and the dark theme."""

import io
import shutil

import firefox
import numpy as np
import pytest
from hostile import MASKED, THREAT
from PIL import Image

from made_up import AWKWARD, LONG, with_long_names, with_page

# The text of each cell that reaches past the page's right edge, or past its own.
CUT_OFF = """[...document.querySelectorAll("th, td")].filter((cell) => cell.offsetWidth && (
  cell.getBoundingClientRect().right > innerWidth + 1 || cell.scrollWidth > cell.offsetWidth + 1
)).map((cell) => cell.textContent)"""
TOO_WIDE = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
FOCUSED = "document.activeElement.id || document.activeElement.textContent.trim()"


@pytest.fixture(scope="module")
def awkward(wide, tmp_path_factory):
    renamed = with_long_names(wide, "plain", "nudged", "api", "corner")
    return with_page(renamed, tmp_path_factory.mktemp("awkward"), AWKWARD)


def test_a_link_opens_the_view_that_it_was_copied_from(visit, rich):
    page = visit(rich)
    page.get_by_role("radio", name=THREAT).check()
    page.locator("#controls summary").click()
    page.get_by_role("checkbox", name=MASKED).uncheck()
    page.select_option("[name=outcome]", "broken")
    page.locator("#listed button").nth(1).click()
    page.wait_for_url("**image=*")
    sent = visit(rich, page.url.partition("#")[2])
    sent.wait_for_selector("#image h3")
    assert sent.locator("main").inner_text() == page.locator("main").inner_text()
    assert f"Hidden: {MASKED}" in sent.locator("main").inner_text()
    assert 0 < sent.locator("#images").bounding_box()["y"] < 400

    sent.goto(sent.url.partition("#")[0] + "#threat=linf&eps=9/255")
    assert "has no eps 9/255" in sent.get_by_role("alert").inner_text()
    assert sent.locator(".kicker:visible").inner_text().startswith("linf")


def test_escape_closes_and_the_focus_stays_in_place(visit, rich):
    page = visit(rich)
    page.get_by_role("link", name="Classes").press("Enter")
    heading = page.get_by_role("heading", name="Classes", exact=True)
    assert page.evaluate(FOCUSED).startswith("section-")
    top = heading.bounding_box()["y"]
    page.locator("[name=eps0]:checked").focus()
    page.keyboard.press("ArrowRight")
    assert heading.bounding_box()["y"] == pytest.approx(top, abs=1)

    for opener, opened in [
        (page.locator("#controls summary"), page.locator(".menu")),
        (page.locator("#repeat summary"), page.locator("pre")),
        (page.locator("#listed button").nth(2), page.locator("#image")),
    ]:
        name = opener.inner_text().strip()
        opener.press("Enter")
        opened.wait_for()
        page.keyboard.press("Escape")
        opened.wait_for(state="hidden")
        assert page.evaluate(FOCUSED) == name


def test_long_names_fit_a_phone_and_every_column_fits_the_paper(visit, awkward):
    page = visit(awkward, "image=0", width=320)
    page.wait_for_selector("#image h3")
    threats = page.locator("[name=threat]").all()
    for threat in threats:
        threat.evaluate("radio => radio.click()")
        assert page.evaluate(TOO_WIDE) == 0
    assert page.locator("#controls").bounding_box()["height"] < 120

    page.set_viewport_size({"width": 673, "height": 800})  # A4 within its margins.
    page.emulate_media(media="print")
    for threat in threats:
        threat.evaluate("radio => radio.click()")
        assert page.evaluate(CUT_OFF) == []
    assert not page.locator("summary", has_text="Details").is_visible()
    page.locator(".more").evaluate_all("all => all.forEach((each) => (each.open = true))")
    assert page.get_by_text("Folded words").is_visible()


def test_the_dark_theme_reaches_the_figures_but_not_photographs_or_paper(visit, awkward):
    page = visit(awkward, color_scheme="dark")

    def levels(selector):
        shot = page.locator(f"{selector}:visible").first.screenshot()
        return np.asarray(Image.open(io.BytesIO(shot)).convert("L"))

    for drawn in (".chart", "[alt='A line']"):
        assert np.median(shown := levels(drawn)) < 40 and shown.max() > 200
    assert np.median(levels("[alt='A photograph']")) > 128
    page.emulate_media(media="print")
    assert np.median(levels("[alt='A line']")) > 250


def test_firefox_shows_the_same(visit, awkward, tmp_path):
    if not (program := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("Firefox is not on the path: run `apt-get install firefox-esr`, or the like")
    broken = awkward.samples.query("threat == 'l2' and success")["index"].iloc[0]
    page = visit(awkward, f"threat=l2&hide={LONG}_nudged&outcome=broken&image={broken}")
    page.wait_for_selector("#image canvas")
    shown = """[...document.querySelectorAll("h2, h3, td, .card, #found")]
      .filter((each) => each.checkVisibility()).map((each) => each.textContent)"""
    pixels = "document.querySelectorAll('canvas')[1].getContext('2d').getImageData(0, 0, 6, 6).data"
    with firefox.started(program, tmp_path) as other:
        other.send("SetWindowRect", width=500, height=800)
        other.send("Navigate", url=page.url)
        other.wait_for("#image canvas")
        for expression in (shown, f"Array.from({pixels})"):
            assert other.evaluate(expression) == page.evaluate(expression)
        assert other.evaluate(TOO_WIDE) == 0
        assert other.evaluate("getComputedStyle(document.body).colorScheme") == "dark"
        other.press("Escape")
        other.wait_for(f"#listed [value='{broken}']:focus")
        other.click("[name=threat]")
        assert "#threat=linf&" in other.evaluate("location.href")
