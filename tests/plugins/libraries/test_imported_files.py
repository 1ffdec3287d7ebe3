"""TorchScript, torch.export, scikit-learn and ONNX files give the decisions of their originals."""

import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from library_cases import digits
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

import common
import harness
from harness_imported.sklearn_files import sklearn_model

COUNT = 21
SQUARE = {"torchattacks.square": {"n_queries": 50}}


@pytest.fixture
def suite(tmp_path):
    _, images, labels = digits()
    np.savez(tmp_path / "data.npz", x_test=images[:COUNT], y_test=labels[:COUNT])

    def with_model(use, attacks=("fgsm",), **options):
        return {
            "data": {"use": "npz", "path": str(tmp_path / "data.npz"), "select": "first"},
            "models": {"m": {"use": use, "path": str(tmp_path / "model"), **options}},
            "threats": {"t": {"norm": "linf", "eps": 0.1}},
            "attacks": attacks if isinstance(attacks, dict) else list(attacks),
        }

    return with_model


def fgsm_decisions(network):
    _, images, labels = digits()
    images = images[:COUNT].clone().requires_grad_()
    nn.functional.cross_entropy(network(images), labels[:COUNT]).backward()
    return network((images + 0.1 * images.grad.sign()).clamp(0, 1)).argmax(1).tolist()


def decisions(results, attack):
    return results.samples.query("attack == @attack").prediction.tolist()


def assert_reaches_workers(suite):
    models, images, _ = common.load(suite)
    pickled = pytest.importorskip("cloudpickle").dumps(models["m"])
    path = Path(suite["models"]["m"]["path"])
    hidden = path.parent.rename(path.parent.with_name(f"{path.parent.name}-hidden"))
    try:
        assert torch.equal(pickle.loads(pickled).predict(images), models["m"].predict(images))
    finally:
        hidden.rename(path.parent)


class WithBatchNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.network = nn.BatchNorm2d(3), digits()[0]

    def forward(self, images):
        return {"logits": self.network(self.norm(images))}


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_a_torchscript_file_in_train_mode_is_attacked_in_eval_mode(suite, run, tmp_path):
    torch.jit.script(WithBatchNorm().train()).save(tmp_path / "model")
    results = run(suite("torchscript", ["fgsm", "art.fgsm", "pgd"]))
    assert results.exit_status == 0
    assert decisions(results, "fgsm") == decisions(results, "art.fgsm")
    assert decisions(results, "fgsm") == fgsm_decisions(digits()[0])
    assert_reaches_workers(suite("torchscript"))


@pytest.mark.parametrize("batch", [None, torch.export.Dim("batch", min=4, max=16)])
def test_an_exported_program_takes_any_batch_size(batch, suite, run, tmp_path):
    shapes = {"images": {0: batch}} if batch else None
    program = torch.export.export(WithBatchNorm().eval(), (digits()[1][:5],), dynamic_shapes=shapes)
    with (tmp_path / "model").open("wb") as file:
        torch.export.save(program, file)
    results = run(suite("torch-export", ["fgsm", "pgd", "torchattacks.fgsm"]))
    assert results.exit_status == 0
    assert decisions(results, "fgsm") == fgsm_decisions(digits()[0])
    with pytest.raises(harness.InputError, match="takes inputs of shape 3×8×8, found 3×9×9"):
        harness.check(suite("torch-export"), overrides={"data.size": 9})
    assert_reaches_workers(suite("torch-export"))


def as_rows(images):
    return images.movedim(1, -1).flatten(1).double().numpy()


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), range(10)),
        (LogisticRegression(), [3, 8]),
        (SVC(), range(10)),
        (SVC(decision_function_shape="ovo"), [1, 2, 7]),
        (KNeighborsClassifier(2), [0, 4, 9]),
    ],
)
def test_sklearn_outputs_decide_as_predict_does(estimator, classes, tmp_path):
    _, images, labels = digits()
    kept = torch.isin(labels[:300], torch.tensor(classes)).nonzero()[:, 0]
    estimator.fit(as_rows(images[kept]), labels[kept].numpy().astype(str))
    joblib.dump(estimator, tmp_path / "model")
    model = sklearn_model(None, path=tmp_path / "model", layout="nhwc")
    blends = (images[:300] + images[300:600]) / 2
    expected = estimator.predict(as_rows(blends)).astype(int)
    assert model.network(blends).argmax(1).tolist() == expected.tolist()


def test_sklearn_is_attacked_without_gradients(suite, run, tmp_path):
    _, images, labels = digits()
    names = np.array(list("abcdefghij"))
    estimator = LogisticRegression(C=1e-4, tol=0.01).fit(
        255 * as_rows(images[:300]), names[labels[:300]]
    )
    joblib.dump(estimator, tmp_path / "model")
    with pytest.raises(harness.InputError, match="Set layout to nhwc"):
        harness.check(suite("sklearn"))
    mine = suite("sklearn", {"pgd": None, **SQUARE}, scale=255, layout="nhwc")
    assert_reaches_workers(mine)
    results = run(mine, overrides={"threats.t.eps": 0.3})
    summary = results.summary.set_index("attack")
    assert summary.status.tolist() == ["skipped", "ok", "ok"]
    assert summary.robust_accuracy["worst-case"] < summary.clean_accuracy["worst-case"]
    attacked = torch.tensor(results.adversarial_images(results.trials[0]))
    expected = estimator.predict(255 * as_rows(attacked))
    assert names[decisions(results, "torchattacks.square")].tolist() == expected.tolist()
    assert results.class_names == names.tolist()


@pytest.mark.parametrize(
    ("saved", "message"),
    [(LinearRegression(), "found LinearRegression"), (SVC(), "fitted"), ({}, "found dict")],
)
def test_a_pickle_of_something_else_is_refused(saved, message, suite, tmp_path):
    joblib.dump(saved, tmp_path / "model")
    with pytest.raises(harness.InputError, match=message):
        harness.check(suite("sklearn"))


def save_onnx(path, shape, element, outputs=("scores",)):
    """The digits network, for channels that come first or last, as floats or as bytes."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    make, floats = onnx.helper, onnx.TensorProto.FLOAT
    weights = {name: each.numpy() for name, each in digits()[0].state_dict().items()}
    weights["white"] = np.float32(255 if element == "UINT8" else 1)
    order = [0, 3, 1, 2] if shape[-1] == 3 else [0, 1, 2, 3]
    nodes = [
        make.make_node("Cast", ["images"], ["cast"], to=floats),
        make.make_node("Div", ["cast", "white"], ["pixels"]),
        make.make_node("Transpose", ["pixels"], ["planes"], perm=order),
        make.make_node("Flatten", ["planes"], ["rows"]),
        make.make_node("Gemm", ["rows", "1.weight", "1.bias"], ["sums"], transB=1),
        make.make_node("Relu", ["sums"], ["hidden"]),
        make.make_node("Gemm", ["hidden", "3.weight", "3.bias"], ["scores"], transB=1),
    ]
    graph = make.make_graph(
        nodes,
        "digits",
        [make.make_tensor_value_info("images", getattr(onnx.TensorProto, element), shape)],
        [make.make_tensor_value_info(name, floats, None) for name in outputs],
        [onnx.numpy_helper.from_array(np.array(each), name) for name, each in weights.items()],
    )
    model = make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("shape", "element"),
    [(["batch", 3, 8, 8], "FLOAT"), ([1, 8, 8, 3], "DOUBLE"), ([4, "h", "w", 3], "UINT8")],
)
def test_an_onnx_file_is_attacked_with_gradients(shape, element, suite, run, tmp_path):
    save_onnx(tmp_path / "model", shape, element)
    results = run(suite("onnx", ["fgsm", "art.fgsm", "torchattacks.fgsm", "strongest"]))
    assert results.exit_status == 0 and results.headline.strong.item()
    for attack in ("fgsm", "art.fgsm", "torchattacks.fgsm"):
        assert decisions(results, attack) == fgsm_decisions(digits()[0])


def unconvertible(path, output):
    raise NotImplementedError("no such operator")


def other_network(path, output):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 10))


@pytest.mark.parametrize(
    ("converted", "reason", "eps"),
    [(unconvertible, "no such operator", 0.001), (other_network, "other outputs", 0.002)],
)
def test_an_onnx_file_whose_conversion_fails_has_no_gradient(
    converted, reason, eps, suite, run, tmp_path, monkeypatch
):
    save_onnx(tmp_path / "model", ["batch", 3, 8, 8], "FLOAT")
    monkeypatch.setattr("harness_imported.onnx_conversion.converted", converted)
    with pytest.warns(UserWarning, match=reason):
        written = suite("onnx", ["pgd", "strongest"])
        results = run(written, overrides={"data.samples": 2, "threats.t.eps": eps})
    assert results.summary.status.tolist() == ["skipped", "ok", "ok"]
    assert not results.headline.strong.item()
    assert reason in results.findings.query("code == 'no-strong-attack'").message.item()


def test_onnx_weights_in_a_second_file_reach_workers(suite, tmp_path):
    save_onnx(tmp_path / "model", ["batch", 3, 8, 8], "FLOAT")
    onnx = pytest.importorskip("onnx")
    model = onnx.load(tmp_path / "model")
    onnx.save(model, str(tmp_path / "model"), save_as_external_data=True, location="model.data")
    assert (tmp_path / "model").stat().st_size < (tmp_path / "model.data").stat().st_size
    assert_reaches_workers(suite("onnx"))


def test_an_onnx_file_s_output_and_shape_are_checked(suite, tmp_path):
    save_onnx(tmp_path / "model", ["batch", 3, 8, 8], "FLOAT", ["hidden", "scores"])
    with pytest.raises(harness.InputError, match="hidden or scores"):
        harness.check(suite("onnx"))
    assert_reaches_workers(suite("onnx", output="scores"))
    with pytest.raises(harness.InputError, match=r"3×8×8, found 3×9×9\. .* data\.size"):
        harness.check(suite("onnx", output="scores"), overrides={"data.size": 9})


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("use", ["torchscript", "torch-export", "sklearn", "onnx"])
def test_a_file_of_the_wrong_kind_is_named(use, suite, tmp_path):
    if use == "onnx":
        pytest.importorskip("onnxruntime")
    torch.save(digits()[0].state_dict(), tmp_path / "model")
    with pytest.raises(harness.InputError, match="model cannot be loaded"):
        harness.check(suite(use))


@pytest.mark.parametrize(
    ("module", "entry"),
    [
        ("onnxruntime", {"use": "onnx", "path": __file__}),
        ("timm", {"use": "timm", "name": "resnet18"}),
        ("transformers", {"use": "huggingface", "name": "microsoft/resnet-50"}),
    ],
)
def test_a_missing_extra_gets_its_install_command(module, entry, suite, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(harness.InputError, match=f"pip install '{module}>="):
        harness.check(suite("onnx") | {"models": {"m": entry}})
