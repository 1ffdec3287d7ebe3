"""Each model gets the input that it expects, and a wrong set-up stops the run with its remedy."""

import copy
import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from ruamel.yaml import YAML
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn

import harness
from toys import Through, codes, labelled, linear, row, shorten_searches, suite

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@cache
def digits():
    """In colour, with the ink in red and its mirror image in blue."""
    source = load_digits()
    grey = torch.tensor(source.images[:, None] * 15).float() / 255
    return torch.cat([grey, grey.mT / 2, grey.flip(3)], 1).mul(255).round() / 255, torch.tensor(
        source.target
    )


def normalised(images):
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def trained(prepare=nn.Identity(), order=range(10), steps=150, seed=0):  # noqa: B008
    """Its output j is the digit `order[j]`."""
    images, labels = (each[300:] for each in digits())
    images, goals = prepare(images), torch.tensor(order).argsort()[labels]
    with harness.search.seeded(seed):
        hidden = nn.Linear(images[0].numel(), 32), nn.BatchNorm1d(32), nn.ReLU()
        model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 10))
        optimizer = torch.optim.Adam(model.parameters(), 0.005)
        for rows in torch.randint(len(images), (steps, 64)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), goals[rows]).backward()
            optimizer.step()
    return model.eval()


def held_out():
    return tuple(each[:300] for each in digits())


def accuracy(model, prepare=nn.Identity(), order=range(10)):  # noqa: B008
    images, labels = held_out()
    return float((torch.tensor(order)[model(prepare(images)).argmax(1)] == labels).double().mean())


def following_the_advice(run, written):
    """Runs the suite, which must stop, and again with the lines of the message added."""
    with pytest.raises(harness.InputError) as stop:
        run(written)
    lines, message = {}, str(stop.value)
    for heading, text in re.findall(r"(.*):\n((?:    \w+: .*\n?)+)", message):
        added = YAML(typ="safe").load(text)
        (written["data"] if "`data`" in heading else written["models"]["m"]).update(added)
        lines |= added
    results = run(written)
    if promise := re.search(r"with this change ([\d.]+)%", message):
        # The check saw at most 256 of the images.
        assert 100 * row(results).clean_accuracy == pytest.approx(float(promise[1]), abs=2.5)
    return lines, results


@pytest.mark.parametrize(
    ("prepare", "expected"),
    [
        (lambda x: x * 255, {"scale": 255}),
        (normalised, {"normalize": {"mean": MEAN, "std": STD}}),
        (lambda x: x.flip(1), {"channel_order": "bgr"}),
        (lambda x: x.flip(1) * 255, {"channel_order": "bgr", "scale": 255}),
        (
            lambda x: normalised(x.flip(1)),
            {"channel_order": "bgr", "normalize": {"mean": MEAN, "std": STD}},
        ),
    ],
    ids=["scale", "normalisation", "bgr", "bgr and scale", "bgr and normalisation"],
)
def test_the_usual_mistakes_stop_with_the_line_that_mends_them(run, prepare, expected):
    model = trained(prepare)
    lines, results = following_the_advice(run, suite({}, model, held_out()))
    assert lines.keys() == expected.keys()
    assert row(results).clean_accuracy == pytest.approx(accuracy(model, prepare), abs=0.02)
    written = suite({}, model, held_out())
    written["models"]["m"] |= expected
    assert row(run(written)).clean_accuracy == accuracy(model, prepare) > 0.85


def test_the_loss_decides_between_inputs_that_are_as_accurate(run):
    """A linear model is about as accurate at `scale: 255`, and far too sure of itself."""
    images, labels = (each[300:] for each in digits())
    fitted = LogisticRegression(C=0.01, fit_intercept=False).fit(
        normalised(images.flip(1)).flatten(1), labels
    )
    model = nn.Sequential(nn.Flatten(), nn.Linear(images[0].numel(), 10, bias=False))
    model[1].weight.data = torch.tensor(fitted.coef_).float()
    lines, _ = following_the_advice(run, suite({}, model, held_out()))
    assert lines.keys() == {"channel_order", "normalize"}


def test_a_doubled_normalisation(run):
    model = Through(trained(normalised), before=normalised)
    written = suite({}, model, held_out())
    written["models"]["m"]["normalize"] = {"mean": MEAN, "std": STD}
    assert row(following_the_advice(run, written)[1]).clean_accuracy == accuracy(model)


def test_the_check_can_be_declined_and_is_cached(run, monkeypatch):
    written = suite({}, trained(lambda x: x * 255), held_out())
    assert row(run(written, overrides={"models.m.check_setup": False})).clean_accuracy < 0.3
    run(written, overrides={"models.m.scale": 255})
    monkeypatch.setattr("harness.models.setup_check.find_mistake", lambda _: "checked again")
    run(written, overrides={"models.m.scale": 255, "data.samples": 7})


@pytest.mark.parametrize("classes", [9, 10], ids=["within the outputs", "past the outputs"])
def test_labels_that_count_from_1(run, classes):
    model, (images, labels) = trained(), held_out()
    images, labels = images[labels < classes], labels[labels < classes]
    lines, results = following_the_advice(run, suite({}, model, (images, labels + 1)))
    assert lines == {"first_label": 1}
    assert row(results).clean_accuracy == (model(images).argmax(1) == labels).double().mean()


def as_folders(root, names):
    for place, (image, label) in enumerate(zip(*held_out(), strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        pixels = (image * 255).round().byte().permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(root / names[label] / f"{place}.png")
    return {"use": "folder", "path": str(root)}


def test_numbered_folders_for_a_model_that_sorts_them_as_text(run, tmp_path):
    names = [str(number) for number in (0, 1, 2, 3, 4, 5, 6, 7, 10, 11)]
    order = [names.index(name) for name in sorted(names)]
    twelve = [*sorted(names), "8", "9"]
    model = Through(trained(order=order), after=lambda z: nn.functional.pad(z, (0, 2), value=-99))
    written = suite({}, model) | {"data": as_folders(tmp_path / "images", names)}
    truth = accuracy(model.inner, order=order)
    assert row(run(written, overrides={"data.class_names": twelve})).clean_accuracy == truth
    lines, results = following_the_advice(run, written)
    assert (lines, row(results).clean_accuracy) == ({"class_names": twelve}, truth)


LETTERS = list("abcdefghij")
MIXED = [3, 1, 4, 0, 5, 9, 2, 6, 8, 7]
FROM_1 = [str(number) for number in range(1, 11)]
AS_TEXT = [FROM_1.index(name) for name in sorted(FROM_1)]
UNMIXED = [LETTERS[MIXED.index(digit)] for digit in range(10)]


@cache
def in_order(*order):
    """The usual model, whose output j is the digit `order[j]`."""
    return Through(trained(), after=lambda z: z[:, order])


def with_labels_from(first, model, folder=None):
    images, labels = held_out()
    written = suite({}, model, (images, labels + first))
    if folder:
        written["data"] = as_folders(folder, [str(digit + first) for digit in range(10)])
    return written


@pytest.mark.parametrize(
    ("order", "first", "data", "model"),
    [
        (MIXED, 0, {}, {"class_names": [LETTERS[digit] for digit in MIXED]}),
        (MIXED, 1, {"first_label": 1}, {"class_names": [LETTERS[digit] for digit in MIXED]}),
        (MIXED, 0, {}, {"class_names": UNMIXED}),
        (MIXED, 0, {"class_names": UNMIXED}, {}),
        (AS_TEXT, 1, {"first_label": 1}, {}),
        (AS_TEXT, 1, {"first_label": 1, "class_names": sorted(FROM_1)}, {}),
        (AS_TEXT, 1, {"first_label": 1, "class_names": LETTERS}, {}),
        (range(10), 1, {"first_label": 1}, {"class_names": sorted(FROM_1)}),
    ],
    ids=[
        "the model's true names",
        "those and labels from 1",
        "the labels' names on the model",
        "a model in sorted order",
        "numbers sorted as text",
        "the model's numbers on the data",
        "named numbers sorted as text",
        "needless names",
    ],
)
def test_printed_class_names_give_the_accuracy_that_was_promised(run, order, first, data, model):
    written = with_labels_from(first, in_order(*order))
    written["data"] |= data
    written["models"]["m"] |= model
    assert row(following_the_advice(run, written)[1]).clean_accuracy == accuracy(
        in_order(*range(10))
    )


@pytest.mark.parametrize(
    ("in_folders", "block"), [(False, "models.m"), (True, "models.m"), (True, "data")]
)
@pytest.mark.parametrize(("first", "start"), [(1, 1), (1, 0), (2, 2)])
def test_numbers_as_class_names_beside_first_label(run, tmp_path, in_folders, block, first, start):
    written = with_labels_from(first, in_order(*MIXED), tmp_path / "images" if in_folders else None)
    keys = {"data.first_label": first, f"{block}.class_names": [start + digit for digit in MIXED]}
    assert row(run(written, overrides=keys)).clean_accuracy == accuracy(in_order(*range(10)))


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda aux, z, x: (aux, (x.flatten(1), z)), "1.1"),
        (lambda aux, z, x: [aux, {"a.b": [x, SimpleNamespace(scores=z)]}], "1.a.b.1.scores"),
        (lambda aux, z, x: {"logits": aux, "more": {"logits": z}}, "more.logits"),
        (lambda aux, z, x: (x.flatten(1), [[z]]), "1.0.0"),
    ],
)
def test_a_nested_head_is_found_and_named_by_its_path(run, wrap, path):
    auxiliary, main = trained(steps=0), in_order(*range(10))
    model = Through(nn.Identity(), after=lambda x: wrap(auxiliary(x), main(x), x))
    lines, results = following_the_advice(run, suite({}, model, held_out()))
    assert (lines, row(results).clean_accuracy) == ({"output": path}, accuracy(main))


def test_an_output_that_names_several_parts_lists_their_paths(run):
    written = suite({}, Through(linear(), after=lambda z: (z, (-z, z + 1))))
    with pytest.raises(harness.InputError, match=r"several parts.*'1\.0'.*'1\.1'"):
        run(written, overrides={"models.m.output": 1})


def test_logits_that_a_property_computes(run):
    class Output:
        def __init__(self, halves):
            self.halves, self.itself = halves, self

        @property
        def logits(self):
            return self.halves * 2

    main = in_order(*range(10))
    written = suite({}, Through(main, after=Output), held_out())
    assert row(run(written)).clean_accuracy == accuracy(main)


@pytest.mark.parametrize("auxiliary_steps", [0, 100], ids=["useless", "nearly as good"])
def test_an_auxiliary_head_is_not_scored(run, auxiliary_steps):
    auxiliary, main = trained(steps=auxiliary_steps, seed=1), trained()
    model = Through(nn.Identity(), after=lambda x: (auxiliary(x), main(x)))
    with pytest.raises(harness.InputError, match=r"output: \d"):
        run(suite({}, model, held_out()))
    results = run(suite({}, model, held_out()), overrides={"models.m.output": 1})
    assert row(results).clean_accuracy == accuracy(main)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z, x: (x.flatten(1), z),
        lambda z, x: (x, z),
        lambda z, x: {"features": x, "scores": z},
    ],
    ids=["features", "feature map", "dict"],
)
def test_an_output_that_starts_with_something_else(run, wrap):
    main = trained()
    written = suite({}, Through(nn.Identity(), after=lambda x: wrap(main(x), x)), held_out())
    with pytest.raises(harness.InputError, match="output"):
        run(written)
    assert row(run(written, overrides={"models.m.output": 1})).clean_accuracy == accuracy(main)


@pytest.mark.parametrize("steps", [0, 1, 3, 10, 30])
def test_no_false_alarm_on_a_weak_model(run, steps):
    model = trained(steps=steps)
    assert row(run(suite({}, model, held_out()))).clean_accuracy == accuracy(model)


@pytest.mark.parametrize(
    "name", ["mnist-trades", "mnist-certified", "cifar10-resnet20", "cifar10-resnet2b-robust"]
)
def test_other_peoples_checkpoints_pass_and_stop_without_their_normalisation(real_data, name):
    from common import data_entry, model_entry

    written = suite({}) | {"data": data_entry(name, 10), "models": {"m": model_entry(name)}}
    harness.check(written)
    if written["models"]["m"].pop("normalize", None):
        with pytest.raises(harness.InputError, match=r"normalize: \{mean: \[0\.4"):
            harness.check(written)


def test_training_sees_the_input_that_the_attacks_do(run):
    written = suite({}) | {"data": {"use": "digits"}}
    written["models"] = {"m": {"use": "cnn", "scale": 255, "size": 12, "train": {"epochs": 1}}}
    assert row(run(written)).clean_accuracy > 0.85


WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def resized(side):
    return lambda x: nn.functional.interpolate(x, side, mode="bilinear", antialias=True)


@pytest.fixture(scope="module")
def named():
    """Two published models that differ in their class order and in their size."""
    orders = {"a": list(range(10)), "b": [3, 1, 4, 0, 5, 9, 2, 6, 8, 7]}
    sides = {"a": 8, "b": 6}
    networks = {name: trained(resized(sides[name]), orders[name]) for name in orders}

    def published(data, *, name: str):
        return harness.Model(
            Through(copy.deepcopy(networks[name]), after=lambda z: (20 * z).softmax(1)),
            class_names=tuple(WORDS[digit] for digit in orders[name]),
            image_size=harness.Resize((sides[name],) * 2),
            published_name=name,
        )

    class Plugin:
        @harness.hookimpl
        def harness_models(self):
            return {"published": published}

    truth = {name: accuracy(networks[name], resized(sides[name]), orders[name]) for name in orders}
    return [Plugin()], truth


def test_each_named_model_has_its_own_figure_whatever_else_is_in_the_suite(
    run, named, tmp_path, monkeypatch
):
    shorten_searches(monkeypatch, 10)
    plugins, truth = named
    data = as_folders(tmp_path / "images", WORDS)

    def figures(*names, **more):
        written = suite(["pgd", "strongest"], eps=0.05) | {"data": data | more}
        written["threats"]["aimed"] = {"norm": "linf", "eps": 0.1, "target": "random"}
        written["models"] = {name: {"use": "published", "name": name} for name in names}
        rows = run(written, plugins=plugins).headline.set_index(["model", "threat"]).sort_index()
        return rows[["clean_accuracy", "robust_accuracy"]]

    together = figures("a", "b")
    assert together.equals(figures("b", "a"))
    for name in "ab":
        assert together.loc[(name, "t"), "clean_accuracy"] == pytest.approx(truth[name])
        np.testing.assert_allclose(together.loc[name], figures(name, size=8).loc[name], atol=0.004)


def test_numbered_labels_beside_two_class_orders_are_ambiguous(run, named):
    plugins, truth = named
    written = suite({}, data=held_out())
    written["models"] = {name: {"use": "published", "name": name} for name in "ba"}
    with pytest.raises(harness.InputError, match=r"different class orders(.|\n)*class_names"):
        run(written, plugins=plugins)
    results = run(written, plugins=plugins, overrides={"data.class_names": WORDS})
    assert row(results, model="b").clean_accuracy == pytest.approx(truth["b"])


def test_a_size_is_resized_inside_so_that_budgets_stay_on_the_suites_pixels(tmp_path):
    model = trained(resized(12))
    results = harness.evaluate(model, *held_out(), eps=0.03, size=12, out=tmp_path, progress=False)
    by_hand = Through(model, before=resized(12))
    expected = harness.evaluate(by_hand, *held_out(), eps=0.03, out=tmp_path, progress=False)
    assert results.record["data"]["shape"] == [3, 8, 8]
    assert row(results).robust_accuracy == pytest.approx(row(expected).robust_accuracy, abs=0.004)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Linear(36, 4), "flat row"),
        (nn.Sequential(nn.Conv2d(3, 4, 6), nn.Flatten()), "three channels"),
        (linear(shape=(1, 7, 7)), "`size`"),
    ],
)
def test_a_model_that_wants_other_input_is_told_the_cause(run, model, cause):
    with pytest.raises(harness.InputError, match=cause):
        run(suite(model=model))


def test_multi_label_targets_are_named(run):
    with pytest.raises(harness.InputError, match="multi-label"):
        run(suite(data=(labelled(3)[0], torch.tensor([[1, 0, 1], [0, 1, 0], [1, 0, 0]]))))


def test_more_samples_than_images_draws_a_notice(run, caplog):
    results = run(suite(["fgsm"]), overrides={"data.samples": 100})
    assert row(results).samples == 60
    assert "fewer-images" in codes(results)
    assert "only 60" in caplog.text
