"""An ONNX graph as a torch module, by onnx2pytorch."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx.helper import get_attribute_value, make_node
from onnx2pytorch import ConvertModel
from torch import nn

from harness.search import seeded

# ONNX Runtime's own int8 operators, each a standard one between dequantising and quantising.
STANDARD_FORMS = {
    "QGemm": "Gemm",
    **{
        f"QLinear{name}": name
        for name in (
            *("Add", "AveragePool", "Concat", "GlobalAveragePool"),
            *("LeakyRelu", "Mul", "Sigmoid", "Softmax"),
        )
    },
}


def converted(path: Path, output: str) -> nn.Module:
    """It gives the one `output`."""
    model = onnx.load(path)
    nodes = [new for node in model.graph.node for new in _in_standard_operators(node)]
    kept = [each for each in model.graph.output if each.name == output]
    for field, entries in ((model.graph.node, nodes), (model.graph.output, kept)):
        del field[:]
        field.extend(entries)
    # Making its layers draws weights, which the file's then replace.
    with seeded(0), warnings.catch_warnings(action="ignore"):
        module: nn.Module = ConvertModel(_with_constants_folded(model))
    return module.eval().requires_grad_(False)


def _with_constants_folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """The converter needs a layer's weights as they are, not as a dequantisation's result."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _in_standard_operators(node: Any) -> Iterator[Any]:
    if node.op_type not in STANDARD_FORMS:
        yield node
        return
    kind, inputs, result = STANDARD_FORMS[node.op_type], list(node.input), node.output[0]
    attributes = {each.name: get_attribute_value(each) for each in node.attribute}
    attributes = {k: v for k, v in attributes.items() if k not in ("channels_last", "opset")}
    # Each input comes with its scale and zero point. The result's come first or last.
    if kind == "Concat":
        levels, inputs = inputs[:2], inputs[2:]
    elif kind == "Gemm":
        levels, inputs, bias = inputs[7:], inputs[:6], inputs[6:7]
        if any(bias):
            yield make_node("Mul", [inputs[1], inputs[4]], [f"{result}/bias_scale"])
            inputs += [bias[0], f"{result}/bias_scale", ""]
    else:
        count = 6 if kind in ("Add", "Mul") else 3
        levels, inputs = inputs[count:], inputs[:count]
    names = [f"{result}/input_{place}" for place in range(len(inputs) // 3)]
    for place, name in enumerate(names):
        axis = int(place == 1 and not attributes.get("transB"))
        triple = [each for each in inputs[3 * place : 3 * place + 3] if each]
        yield make_node("DequantizeLinear", triple, [name], axis=axis)
    yield make_node(kind, names, [f"{result}/float" if any(levels) else result], **attributes)
    if any(levels):
        yield make_node("QuantizeLinear", [f"{result}/float", *levels], [result])
