"""Models as people bring them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import harness
from toys import Through, boundary_distances, codes, labelled, linear, row, suite


@pytest.fixture
def plain(run):
    return run(suite(["fgsm", "pgd"])).samples


@pytest.mark.parametrize(
    "wrap",
    [
        lambda outputs: (outputs, None),
        lambda outputs: {"logits": outputs, "features": outputs * 0},
        lambda outputs: SimpleNamespace(logits=outputs),
        lambda outputs: outputs[:, :, None, None],
        lambda outputs: outputs.squeeze(),
    ],
)
def test_the_form_of_the_output_does_not_matter(run, plain, wrap):
    found = run(suite(["fgsm", "pgd"], Through(after=wrap)), fresh=True).samples
    assert found.equals(plain)


def test_a_model_that_changes_its_input_in_place(run, plain):
    found = run(suite(["fgsm", "pgd"], Through(before=lambda x: x.mul_(2) / 2))).samples
    assert found.equals(plain)


def test_one_logit_is_the_model_with_zero_beside_it(run):
    single = Through(linear(1), after=lambda z: z[:, 0])
    double = Through(linear(1), after=lambda z: torch.cat([0 * z, z], 1))
    results = run(
        suite(["pgd", "art.fgsm"], {"one": single, "two": double}, labelled(model=double))
    )
    one, two = (rows["robust"].to_list() for _, rows in results.samples.groupby("model"))
    assert one == two
    assert 0 < np.mean(one) < 1


@pytest.mark.parametrize(
    ("classes", "shape", "count"), [(2, (1, 16, 32), 1), (3, (3, 5, 5), 9), (1000, (1, 6, 6), 9)]
)
def test_odd_sizes_run(run, classes, shape, count):
    model = linear(classes, shape)
    attacks = ["pgd", "art.fgsm", "torchattacks.fgsm"]
    for target in (None, "random"):
        data = labelled(count, model=model, shape=shape)
        results = run(suite(attacks, model, data, 0.3, {"target": target}), page=count == 1)
        assert set(results.summary["status"]) == {"ok"}
        assert row(results).success_rate > 0.5


def test_no_correct_image(run):
    results = run(suite(data=labelled(wrong=60)), page=True)
    assert (row(results).status, row(results).robust_accuracy) == ("ok", 0)
    assert np.isnan(row(results).success_rate)


def test_nan_gradients_give_finite_images_and_a_finding(run):
    images, _ = labelled()
    images[:, :, 0] = 0
    model = Through(before=lambda x: x.sqrt() * x.sqrt())
    attacks = ["fgsm", "pgd", "torchattacks.pgd", "art.fgsm"]
    results = run(suite(attacks, model, (images, model(images).argmax(1)), 0.1, {"norm": "l2"}))
    assert set(results.summary["status"]) == {"ok"}
    assert (results.summary["success_rate"] > 0).all()
    assert "no-gradient" in codes(results)


@pytest.mark.parametrize("step", [lambda x: x.numpy(), lambda x: x.detach().numpy()])
def test_without_a_gradient_only_gradient_free_attacks_run(run, step):
    model = Through(before=lambda x: torch.from_numpy(step(x)))
    results = run(suite({"pgd": None, "square": {"steps": 100}}, model))
    assert (row(results, "pgd").status, row(results, "square").status) == ("skipped", "ok")
    assert "no gradient" in row(results, "pgd").reason
    assert "no-gradient" in codes(results)


def test_a_model_that_does_not_fit_the_images_is_bad_input(run):
    with pytest.raises(harness.InputError, match=r"models\.m: .*shape 1×6×6"):
        run(suite(model=linear(shape=(3, 6, 6))))
    with pytest.raises(harness.InputError, match="label 3, but the models have only 2"):
        run(suite(model=linear(2)))


def test_batches_shrink_when_memory_runs_out(run):
    def small_memory(images):
        if len(images) > 9:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return images

    attacks = ["fgsm", "torchattacks.fgsm"]
    tight = run(suite(attacks, Through(before=small_memory)))
    assert "low-memory" in codes(tight)
    assert tight.samples["robust"].equals(run(suite(attacks)).samples["robust"])


def test_evaluate_needs_no_suite(tmp_path):
    model, (images, labels) = linear(), labelled()
    truth = (boundary_distances(model, images) > 4 / 255).double().mean()
    pairs = harness.evaluate(model, images, labels, eps=4 / 255, out=tmp_path, progress=False)
    dataset = torch.utils.data.TensorDataset(images, labels)
    items = harness.evaluate(model, dataset, eps="4/255", out=tmp_path, progress=False)
    assert row(pairs).robust_accuracy == row(items).robust_accuracy == truth
    assert model.training


@pytest.mark.parametrize(
    ("name", "accuracy"), [("mnist-trades", 0.9948), ("cifar10-resnet20", 0.915)]
)
def test_published_clean_accuracy(run, real_data, name, accuracy):
    from common import data_entry, model_entry

    written = suite({}) | {"data": data_entry(name), "models": {name: model_entry(name)}}
    assert row(run(written)).clean_accuracy == pytest.approx(accuracy)


def test_one_probability_is_refused_and_one_answer_is_a_finding(run):
    images, _ = labelled()
    data = images, (torch.arange(60) > 9).long()
    with pytest.raises(harness.InputError, match="before the sigmoid"):
        run(suite(model=Through(linear(1), after=torch.sigmoid), data=data))
    results = run(suite(model=Through(linear(1), after=lambda z: z + 50), data=data))
    assert row(results).clean_accuracy > 0.8
    assert "near-chance" in codes(results)


def test_the_callers_modes_and_a_loader_change_nothing(run, plain):
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*labelled()), 7)
    written = suite(["fgsm", "pgd"], data=loader)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert run(written, fresh=True).samples.equals(plain)
