"""Ways to wrap a network that keep its decisions, or nearly, and hide its gradient or scores."""

import copy
import io
import warnings
from collections import Counter

import numpy as np
import scipy.special
import torch
from torch import nn
from torch.nn import functional

from harness_imported.onnx_files import onnx_model
from harness_imported.torch_files import Exported, Scripted


class Disguised(nn.Module):
    def __init__(self, network, before=None, after=None):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, images):
        outputs = self.network(self.before(images) if self.before else images)
        return self.after(outputs) if self.after else outputs


class Calling(nn.Module):
    """`function(images, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, images):
        return self.function(images, *self.parts)


class ZeroBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        return torch.zeros_like(gradient)


def rounded(images):
    return (images * 255).round() / 255


def sharp_softmax(logits):
    return (logits * 1000).softmax(1)


def through_numpy(step):
    return lambda values: torch.from_numpy(step(values.detach().cpu().numpy())).to(values)


def in_the_middle(network, step):
    """A copy that applies `step` after its first ReLU module, or else after its first layer."""
    network = copy.deepcopy(network)
    layers = [each for each in network.modules() if isinstance(each, nn.ReLU)]
    layers = layers or [each for each in network.modules() if isinstance(each, nn.Conv2d)]
    layers[0].register_forward_hook(lambda _, __, values: step(values))
    return network


def one_hot(classes, like):
    return functional.one_hot(classes, like.shape[-1]).to(like)


def counted_in_python(logits):
    ballots = logits.argmax(2).T.tolist()
    winners = [Counter(sorted(each)).most_common(1)[0][0] for each in ballots]
    return one_hot(torch.tensor(winners), logits)


# From the members' logits, stacked, to the outputs.
VOTES = {
    "one-hot sum": lambda z: one_hot(z.argmax(2), z).sum(0),
    "mode": lambda z: one_hot(z.argmax(2).mode(0).values, z),
    "bincount": lambda z: torch.stack(
        [each.bincount(minlength=z.shape[2]) for each in z.argmax(2).T]
    ).float(),
    "equal to the maximum": lambda z: (z == z.max(2, keepdim=True).values).float().mean(0),
    "in Python": counted_in_python,
}


def voting(members, count="one-hot sum"):
    return Calling(lambda x, *each: VOTES[count](torch.stack([one(x) for one in each])), *members)


def scripted(network, images):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(network, images[:2]), saved := io.BytesIO())
    return Scripted(saved.getvalue())


def exported(network, images, batch=None):
    """For any batch size, unless one is given."""
    shapes = None if batch else [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(network, (images[: batch or 2].clone(),), dynamic_shapes=shapes)
    torch.export.save(program, saved := io.BytesIO())
    return Exported(saved.getvalue())


def quantised(network, images, dynamic=False):
    from torch.ao import quantization
    from torch.ao.quantization import quantize_fx

    with warnings.catch_warnings(action="ignore"):
        if dynamic:
            return quantization.quantize_dynamic(copy.deepcopy(network))
        settings = quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
        observed = quantize_fx.prepare_fx(copy.deepcopy(network), settings, (images[:1],))
        observed(images)
        return quantize_fx.convert_fx(observed)


def as_onnx(network, images, folder, int8=None, dynamo=False, batch=None):
    """`int8` is `QDQ`, `QOperator` or `dynamic`."""
    from onnxruntime import quantization

    path, small = folder / "float.onnx", folder / "int8.onnx"
    shapes = {"dynamic_shapes": [{0: "n"}]} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    options = {"input_names": ["x"], "dynamo": dynamo, "verbose": False} | ({} if batch else shapes)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (images[: batch or 2].clone(),), path, **options)

    class Batches(quantization.CalibrationDataReader):
        left = iter(images.split(batch or len(images)))

        def get_next(self):
            return next(({"x": each.numpy()} for each in self.left), None)

    if int8 == "dynamic":
        quantization.quantize_dynamic(path, small, weight_type=quantization.QuantType.QUInt8)
    elif int8:
        options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        form, options = quantization.QuantFormat[int8], {} if int8 == "QDQ" else options
        quantization.quantize_static(path, small, Batches(), form, **options)
    return onnx_model(None, path=small if int8 else path).network


def without_gradient(mode):
    def run(images, network):
        with mode():
            return network(images)

    return run


def after(step):
    return lambda network, *_: Disguised(network, after=step)


def before(step):
    return lambda network, *_: Disguised(network, before=step)


def middle(step):
    return lambda network, *_: in_the_middle(network, step)


def filed(save, **parts):
    return lambda network, images, _: save(Disguised(network, **parts).eval(), images)


def onnx_file(**options):
    return lambda network, images, folder: as_onnx(network, images, folder, **options)


# Each is called with a network, images to calibrate on, and a folder.
WRAPPINGS = {
    "softmax": after(lambda logits: logits.softmax(1)),
    "log-softmax": after(lambda logits: logits.log_softmax(1)),
    "shifted by -100": after(lambda logits: logits - 100),
    "scaled by 1,000": after(lambda logits: logits * 1000),
    "8-bit rounding": before(rounded),
    "clamp": before(lambda images: images.clamp(0, 1)),
    "no_grad": lambda network, *_: Calling(without_gradient(torch.no_grad), network),
    "inference_mode": lambda network, *_: Calling(without_gradient(torch.inference_mode), network),
    "detach": middle(torch.detach),
    "mostly detached": lambda network, *_: Calling(
        lambda x, each: each(x).detach() * 1.01 - 0.01 * each(x), network
    ),
    "backward of zeros": middle(ZeroBackward.apply),
    "NumPy rounding": middle(through_numpy(lambda a: np.round(a * 256) / 256)),
    "lists": middle(lambda x: torch.tensor(np.round(x.tolist(), 3)).to(x)),
    "SciPy's softmax": after(through_numpy(lambda a: scipy.special.softmax(1000 * a, 1))),
    "integers": middle(lambda x: ((x * 4096).int() >> 2).float() / 1024),
    "TorchScript, sharp softmax": filed(scripted, after=sharp_softmax),
    "TorchScript, rounding": filed(scripted, before=rounded),
    "export, sharp softmax": filed(exported, after=sharp_softmax),
    "export of batch 1, both": filed(
        lambda *a: exported(*a, 1), before=rounded, after=sharp_softmax
    ),
    "quantised": lambda network, images, _: quantised(network, images),
    "quantised dynamically": lambda network, images, _: quantised(network, images, dynamic=True),
    "ONNX": onnx_file(),
    "ONNX by dynamo, batch 1": onnx_file(dynamo=True, batch=1),
    "ONNX int8, QDQ": onnx_file(int8="QDQ"),
    "ONNX int8, QOperator": onnx_file(int8="QOperator"),
    "ONNX int8, dynamic": onnx_file(int8="dynamic"),
    "vote of 3 copies": lambda network, *_: voting([network] * 3),
    "vote of 3 copies, in Python": lambda network, *_: voting([network] * 3, "in Python"),
}
