"""The Models switch knows recipes and training runs."""

import pytest
import torch

import harness
import toys


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    files = [folder / f"{run}/epoch-{epoch}.pt" for run in "ab" for epoch in (1, 2)]
    for seed, file in enumerate(files):
        file.parent.mkdir(exist_ok=True)
        torch.save(toys.linear(seed=seed).state_dict(), file)
    entry = {"use": "python", "factory": toys.linear, "check_setup": False}
    weights = {"trained": folder / "*/epoch-*.pt", "seeded": files[:2]}
    models = {name: entry | {"weights": each} for name, each in weights.items()}
    return harness.run(toys.suite(["fgsm"]) | {"models": models}, out=folder / "o", progress=False)


def listed(page):
    return set(page.locator(".board:visible tr:visible .name b").all_inner_texts())


def test_a_family_is_hidden_whole_by_its_name(visit, families):
    page = visit(families, "hide=seeded&hide=trained[a]")
    assert listed(page) == {"trained[b/epoch-1.pt]", "trained[b/epoch-2.pt]"}
    assert page.locator("#hidden-models b").inner_text() == "trained[a], seeded"
    named = page.locator("main :is(td, th, summary):visible").all_inner_texts()
    assert not [each for each in named if "seeded" in each or "trained[a" in each]
    page.locator("#controls summary").click()
    page.get_by_role("checkbox", name="trained", exact=True).uncheck()
    page.get_by_role("checkbox", name="seeded", exact=True).check()
    assert listed(page) == {"seeded"} and page.url.count("hide=") == 1
    assert not page.get_by_role("heading", name="over training").count()


def test_a_recipe_stays_while_one_of_its_seeds_does(visit, families):
    page = visit(families, {"hide": "seeded[seed=0]"})
    assert "seeded" in listed(page)
    cells = page.locator("td:visible").all_inner_texts()
    assert "seeded[seed=1]" in cells and "seeded[seed=0]" not in cells
