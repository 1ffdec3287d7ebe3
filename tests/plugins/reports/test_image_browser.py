"""The browser is checked against `samples` and the stored images, which it only repacks."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hostile import CLASS_NAMES, MASKED, NOISY, PLAIN, THREAT

from harness_reports.image_pictures import pictures
from made_up import with_images, with_page

PIXELS = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"


def settle(page):
    page.wait_for_selector("#images[aria-busy=false]")


def listed(page):
    settle(page)
    count = int(page.locator("#found").inner_text().split()[0].replace(",", ""))
    return count, [int(each) for each in page.locator("#listed button").all_inner_texts()]


def test_10000_images_are_filtered_as_the_table_would_be(visit, wide, tmp_path):
    many = with_page(with_images(wide, 10_000), tmp_path)
    assert len(many.samples) > 400_000 and (tmp_path / "report.html").stat().st_size < 2e6
    page = visit(many, "threat=linf&eps=0.01")
    rows = many.samples.query("threat == 'linf' and eps == 0.01 and attack == 'worst-case'")
    held = rows.pivot(index="index", columns="model", values="robust") == 1
    broken = ~held & (rows.pivot(index="index", columns="model", values="clean_correct") == 1)
    own = rows[rows["model"] == "nudged"].set_index("index")
    steps = [
        ("outcome", "broken", broken.any(axis=1)),
        ("model", "*", broken.all(axis=1)),
        ("outcome", "differ", held.nunique(axis=1) > 1),
        ("model", "nudged", held.nunique(axis=1) > 1),
        ("outcome", "proved", own["certified"]),
        ("class", "2", own["certified"] & (own["label"] == 2)),
    ]
    for field, value, wanted in steps:
        page.select_option(f"select[name={field}]", value)
        assert listed(page) == (wanted.sum(), wanted.index[wanted][:10].tolist())
    page.get_by_role("button", name="Next").click()
    assert listed(page)[1] == wanted.index[wanted][10:20].tolist()

    page.goto(page.url.partition("#")[0] + "#find=9999,+17-19")
    page.wait_for_selector("#listed [value='9999']")
    assert listed(page) == (4, [17, 18, 19, 9999])
    page.locator("#listed button").last.click()
    assert "Image 9999" in page.locator("#image h3").inner_text()
    assert "pictures for the first 60 of the 10,000" in page.locator("#images .key").inner_text()


@pytest.mark.parametrize(("threat", "eps"), [("linf", 0.1), (THREAT, 0.05)])
def test_one_image_shows_every_model_and_attack(visit, rich, threat, eps):
    rows = rich.samples[(rich.samples["threat"] == threat) & (rich.samples["eps"] == eps)]
    chosen = rows[(rows["model"] == PLAIN) & (rows["attack"] == "fgsm") & rows["success"]].iloc[-1]
    rows = rows[rows["index"] == chosen["index"]].set_index(["model", "attack"])
    page = visit(rich, {"threat": threat, "eps": eps, "image": chosen["index"]})
    settle(page)
    title = page.locator("#image h3").inner_text()
    assert f"class {CLASS_NAMES[chosen['label']]}" in title
    assert ("target" in title) == (threat == THREAT)
    cards = iter(page.locator(".card").all_inner_texts())
    for model in (PLAIN, MASKED, NOISY):
        for attack in ("worst-case", "fgsm", "brittle"):
            text = next(cards)
            assert text.startswith(attack.replace("-", " "))
            if (model, attack) not in rows.index:
                assert "failed" in text and (attack == "worst-case" or "class" not in text)
                continue
            row = rows.loc[model, attack]
            if row["clean_correct"] >= 0.5:
                assert CLASS_NAMES[row["prediction"]] in text
                assert bool(re.search("(?<!not) broken", text)) == (row["robust"] < 0.5)
            if row["success"] and row["robust"] < 0.5:
                assert f"distance: {row['distance']:.3g}" in text
    canvases = page.locator(".card canvas").all()[2:4]
    change, drawn = (np.reshape(each.evaluate(PIXELS), (6, 6, 4))[..., 0] for each in canvases)
    judged = rich.adversarial_images(rich.trials[chosen["trial"]])[chosen["index"], 0]
    true = judged - rich.clean_images()[chosen["index"], 0]
    assert np.abs(drawn - 255 * judged).max() <= 1.6
    assert np.abs(change / 127.5 - 1 - true / np.abs(true).max()).max() < 0.08

    page.get_by_role("searchbox").fill("A_B")
    assert listed(page)[0] == (rich.samples["label"][:60] == CLASS_NAMES.index("a_b")).sum()


def test_pictures_keep_to_their_room_and_results_to_theirs(visit, wide, tmp_path, monkeypatch):
    offered = [("linf", 0.01), ("api", 0.02)]
    few, every = (pictures(wide, offered, room) for room in (6000, 1e6))
    assert 0 < len(few) < len(every) == 60 and len(str(few)) < 6500
    assert all(few[index]["clean"] == every[index]["clean"] for index in few)

    monkeypatch.setattr("harness_reports.image_browser.MOST_BYTES", 0)
    page = visit(with_page(wide, tmp_path, picture_megabytes=0), "threat=l2&image=3")
    settle(page)
    worst, attack, *_ = page.locator(".card").all_inner_texts()
    assert "class:" in worst and "samples.csv" in attack and not page.locator("#images img").count()


def test_a_large_colour_image_is_shrunk_with_its_change(visit, exact, tmp_path):
    clean = np.full((2, 3, 101, 200), 0.5, np.float32)
    patched = clean.copy()
    patched[:, 0, :51, :99] = 1
    record = exact.record | {"data": exact.record["data"] | {"kept_images": 2}}
    samples = exact.samples.assign(robust=0.0)
    large = replace(exact, record=record, tables=exact.tables | {"samples": samples})
    large = replace(large, read_images=lambda name: clean if name == "clean" else patched)
    page = visit(with_page(large, tmp_path), "image=1")
    drawn = np.reshape(page.locator(".card canvas").nth(1).evaluate(PIXELS), (34, 67, 4))[..., :3]
    expected = np.full((34, 67, 3), 128)
    expected[:17, :33, 0] = 255
    assert np.abs(drawn - expected).max() <= 2
