"""A rebuilt model must have the gradient of the network behind the disguise."""

import itertools

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import torch
from attack_helpers import attacked, linear, linf_robust
from torch import nn
from torch.nn import functional

from harness import Task
from harness.search import NORMS, Classifier, gradient_if_any, seeded
from harness_attacks.adaptive.oracle import Oracle
from harness_attacks.adaptive.surrogates import working_surrogates
from harness_attacks.api import CaptureError, Diagnosis, capture, differentiable
from harness_attacks.min_l2.attack import min_l2
from harness_attacks.strongest.attack import strongest
from wrappings import (
    VOTES,
    WRAPPINGS,
    Calling,
    Disguised,
    as_onnx,
    exported,
    one_hot,
    quantised,
    rounded,
    scripted,
    sharp_softmax,
    through_numpy,
    voting,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
with seeded(0):
    IMAGES = rounded((1.4 * torch.rand(21, 2, 8, 8) - 0.2).clamp(0, 1))
    FRONT = nn.Sequential(nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6)).eval().requires_grad_(False)
    BACK = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(54, 5)).requires_grad_(False)
NETWORK = nn.Sequential(*FRONT, nn.ReLU(), *BACK).eval()


def around(activation):
    return Calling(lambda x, front, back: back(activation(front(x))), FRONT, BACK)


def views(module):
    model, generator = Classifier.of(module, IMAGES), torch.Generator().manual_seed(0)
    labels = model(IMAGES).argmax(1)
    oracle = Oracle(task := Task(model, IMAGES, labels, None, NORMS["linf"], 0.1, generator))
    return oracle, working_surrogates(task, oracle)


def likeness(module, plain=NETWORK):
    """The mean cosine of the two gradients, at a batch size that was never captured."""
    surrogate = views(module)[1][0]
    surrogate.soften(0)
    gradients = [
        gradient_if_any(lambda x, run=run: run(x)[:, :2].diff(), IMAGES).flatten(1)
        for run in (lambda x: surrogate.scores(surrogate.model(x)), plain)
    ]
    return float(torch.cosine_similarity(*gradients).mean())


@pytest.mark.parametrize("name", [each for each in WRAPPINGS if "dynamo" not in each])
def test_the_benchmarks_disguises(name, tmp_path):
    if "ONNX" in name:
        pytest.importorskip("onnx2pytorch")
    assert likeness(WRAPPINGS[name](NETWORK, IMAGES, tmp_path)) > 0.95


def assigned(values):
    values[values < 0] = 0
    return values


def by_halves(values):
    result = torch.zeros_like(values)
    result[:, :3] = values[:, :3].detach().relu()
    result[:, 3:].add_(values[:, 3:].data).relu_()
    return result


def in_shared_memory(values):
    array = values.detach().numpy()
    np.maximum(array, 0, out=array)
    return values.detach()


def reversed_by_a_hook(values):
    if values.requires_grad:
        values.register_hook(torch.neg)
    return values.relu()


@torch.library.custom_op("tests::rounded", mutates_args=())
def custom_rounding(values: torch.Tensor) -> torch.Tensor:
    return (values * 256).round() / 256


LEVELS = torch.linspace(0, 2, 201)
RELUS = {
    "clamp": lambda v: v.clamp(min=0),
    "maximum": lambda v: v.maximum(torch.zeros_like(v)),
    "where": lambda v: torch.where(v > 0, v, 0),
    "mask": lambda v: v * (v > 0).float(),
    "assignment": assigned,
    "writes to slices": by_halves,
    "hook": reversed_by_a_hook,
    "NumPy": through_numpy(lambda a: np.where(a > 0, a, 0 * a)),
    "NumPy in place": in_shared_memory,
    "an array that is not followed": lambda v: torch.tensor(np.asarray(v.detach()).clip(0)),
    "table": lambda v: LEVELS[(v.relu() * 100).round().long()],
    "bins": lambda v: torch.bucketize(v.relu(), LEVELS) / 100,
    "nearest level": lambda v: LEVELS[(v.relu()[..., None] - LEVELS).abs().argmin(-1)],
    "masked bits": lambda v: ((v.relu() * 1000).int() & ~3) / 1000,
    "a float's bits": lambda v: (v.relu().view(torch.int32) & -256).view(torch.float32),
    "remainder": lambda v: (kept := v.relu()) - kept % 0.001,
    "custom operator": lambda v: custom_rounding(v.relu().detach()),
}


@pytest.mark.parametrize("name", RELUS)
def test_other_ways_to_write_a_relu(name):
    surrogate = views(around(RELUS[name]))[1][0]
    assert surrogate.route == "rebuilt" and "relu" in surrogate.relaxation.changed
    assert likeness(around(RELUS[name])) > 0.999


AT_THE_BOUNDS = {
    "clamp": lambda x: x.clamp(0, 1),
    "hardtanh": lambda x: functional.hardtanh(x, 0, 1),
    "relu6": lambda x: functional.relu6(6 * x) / 6,
    "relu": torch.relu,
    "abs": torch.abs,
    "min and max": lambda x: x.max(torch.tensor(0.0)).min(torch.ones_like(x)),
    "where": lambda x: x.where(x < 1, 1).where(x > 0, 0),
}


@pytest.mark.parametrize("name", AT_THE_BOUNDS)
def test_black_and_white_pixels_keep_their_gradient(name):
    assert likeness(Disguised(NETWORK, AT_THE_BOUNDS[name])) > 0.9999


def test_min_l2_behind_a_clamp():
    model, images, _ = linear(3, count=12)
    images = images.round()
    case = images, model(images).argmax(1), torch.inf, "l2"
    plain, clamped = (
        NORMS["l2"].size(attacked(min_l2, each, *case, steps=40).images - images)
        for each in (model, Disguised(model, AT_THE_BOUNDS["clamp"]))
    )
    torch.testing.assert_close(clamped, plain, rtol=0.03, atol=0)


@pytest.mark.parametrize("followed", [lambda a: a, np.asarray], ids=["followed", "fitted"])
def test_a_last_layer_and_softmax_outside_torch(followed):
    weights, bias = BACK[2].weight.numpy(), BACK[2].bias.numpy()
    head = through_numpy(lambda a: scipy.special.softmax(followed(a) @ weights.T + bias, 1))
    assert likeness(Disguised(NETWORK[:-1], after=head)) > 0.999


def test_a_filter_outside_torch_one_image_at_a_time():
    def blurred(images):
        return np.stack([scipy.ndimage.uniform_filter(each, (1, 3, 3)) for each in images])

    def in_torch(values):
        return functional.avg_pool2d(functional.pad(values.relu(), [1] * 4, "replicate"), 3, 1)

    assert likeness(around(lambda v: through_numpy(blurred)(v.relu())), around(in_torch)) > 0.999


class Branches(nn.Module):
    """Its sum, product, join and pooling each have an int8 operator of their own."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 8, 3), nn.Conv2d(8, 8, 1)
        self.activation, self.head = nn.LeakyReLU(0.2), nn.Linear(16, 5)

    def forward(self, images):
        one = self.activation(self.first(images - 0.5))
        two = self.second(one)
        joined = torch.cat([functional.hardswish(one + two), two * one.sigmoid()], 1)
        return self.head(functional.adaptive_avg_pool2d(joined, 1).flatten(1))


@pytest.mark.parametrize("kind", ["torch", "QOperator", "dynamo"])
def test_more_than_a_chain_of_layers(kind, tmp_path):
    with seeded(0):
        network = Branches().eval().requires_grad_(False)
    if kind == "torch":
        module = quantised(network, IMAGES)
    else:
        pytest.importorskip("onnxscript" if kind == "dynamo" else "onnx2pytorch")
        options = {"dynamo": True, "batch": 1} if kind == "dynamo" else {"int8": kind}
        module = as_onnx(network, IMAGES, tmp_path, **options)
    assert likeness(module, network) > 0.95


def test_a_program_for_batches_of_eight():
    assert likeness(exported(Disguised(NETWORK, rounded, sharp_softmax).eval(), IMAGES, 8)) > 0.999


@pytest.mark.parametrize("norm_first", [False, True])
def test_attention_that_was_traced_without_gradients(norm_first):
    with seeded(0):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
        network = nn.Sequential(nn.Flatten(1, 2), layer, nn.Flatten(), nn.Linear(128, 5)).eval()
    with torch.no_grad():
        traced = scripted(network, IMAGES)
    assert "_transformer_encoder_layer_fwd" in str(traced.program.inlined_graph)
    assert likeness(traced, network) > 0.9999


def test_noise_is_drawn_anew_for_each_image():
    noisy = Calling(lambda x, each: each(x + 0.1 * torch.randn_like(x)).detach(), NETWORK)
    copies = IMAGES[:1].repeat(400, 1, 1, 1)
    with seeded(0):
        spreads = [each(copies).std(0) for each in (views(noisy)[0].rebuilt.model, noisy)]
    torch.testing.assert_close(*spreads, rtol=0.2, atol=0)


def by_its_first_pixel(images, network):
    return torch.cat([network(x) if x[0, 0, 0, 0] > 0.5 else -network(x) for x in images.split(1)])


@pytest.mark.parametrize(
    "function", [by_its_first_pixel, lambda x, each: each(x + np.random.rand()).detach()]
)
def test_an_unfaithful_replay_is_refused(function):
    oracle, _ = views(Calling(function, NETWORK))
    assert oracle.rebuilt is None
    assert "other outputs" in Diagnosis(adaptations=oracle.adaptations).why_not_rebuilt
    with pytest.raises(CaptureError):
        differentiable(Calling(function, NETWORK), IMAGES)


@pytest.mark.parametrize("activation", [torch.relu, functional.relu6, functional.gelu])
def test_an_ordinary_model_is_attacked_as_it_is(activation):
    oracle, surrogates = views(around(lambda v: activation(20 * v)))
    assert oracle.rebuilt is None and not oracle.adaptations
    assert [each.route for each in surrogates] == ["own-gradient"]


def test_a_plain_script_gets_blurred_and_counts_as_hiding_nothing():
    (surrogate,) = views(scripted(NETWORK, IMAGES))[1]
    diagnosis = Diagnosis(adaptations=surrogate.adaptations(""))
    assert "surrogate-gradient" in diagnosis.codes and not diagnosis.made_a_detour
    assert surrogate.fast.choices["batch_norm_folded"]


def test_a_graph_has_constants_folded_and_nothing_in_place():
    graph = capture(around(lambda v: v.relu_().mul_(torch.ones(3).sum())), IMAGES)
    nodes = graph.leading_to([graph.output])
    expected = [
        "",
        "convolution",
        "native_batch_norm",
        "relu",
        "mul",
        "avg_pool2d",
        "view",
        "addmm",
    ]
    assert [each.name for each in nodes] == expected
    assert nodes[4].named["other"] == 3
    torch.testing.assert_close(nodes[2].value, FRONT(IMAGES[:1]))


def counted_by_item(logits):
    tallies = torch.zeros(logits.shape[1:])
    for member, image in itertools.product(*map(range, logits.shape[:2])):
        tallies[image, logits[member, image].argmax().item()] += 1
    return tallies


COUNTS = VOTES | {
    "item": counted_by_item,
    "sharp softmax": lambda z: (1e5 * z).softmax(2).mean(0),
    "with a tie-break": lambda z: (
        one_hot(z.argmax(2), z).sum(0) + z.mean(0).softmax(1).detach() / 2
    ),
}


@pytest.fixture(scope="module")
def electorate():
    """Each member reads rows of its own, so a vote falls if a majority of them does."""
    model, images, _ = linear(2, shape=(1, 10, 4), count=60)
    members = []
    for rows in torch.eye(5).repeat_interleave(8, 1):
        member = nn.Sequential(nn.Flatten(), nn.Linear(40, 2).requires_grad_(False))
        member[1].weight.copy_(model[1].weight * rows)
        member[1].bias.copy_(-member[1].weight.sum(1) / 2)
        members.append(member)
    return members, images


@pytest.mark.parametrize("count", COUNTS)
def test_a_vote_is_found_however_it_is_counted(electorate, count):
    members, images = electorate
    vote = Calling(lambda x, *each: COUNTS[count](torch.stack([m(x) for m in each])), *members)
    labels = vote(images).argmax(1)
    oracle = Oracle(Task(Classifier.of(vote, images), images, labels, eps=0.05))
    reasons = {each.code: each.why for each in oracle.adaptations}
    assert reasons["vote"].startswith("5 networks")


@pytest.mark.parametrize("weights", [(1, 1, 1, 1, 1), (3.5, 1, 1, 1, 2)])
def test_a_majority_has_to_fall(electorate, weights):
    members, images = electorate
    weights = torch.tensor(weights).float()
    vote = Calling(
        lambda x, *each: sum(w * voting([m])(x) for w, m in zip(weights, each, strict=True)),
        *members,
    )
    labels = vote(images).argmax(1)
    holds = torch.stack([linf_robust(each, images, labels, 0.04) for each in members], 1)
    expected = holds.float() @ weights > weights.sum() / 2
    outcome = attacked(strongest, vote, images, labels, 0.04)
    assert 10 < expected.sum() < 50 and outcome.robust.equal(expected)
    assert "square" not in outcome.notes["stage_per_image"]


def test_the_most_confident_member_is_no_vote(electorate):
    def chosen(x, *members):
        logits = torch.stack([each(x) for each in members], 1).detach()
        return logits[torch.arange(len(x)), logits.amax(2).argmax(1)]

    members, images = electorate
    model = Classifier.of(Calling(chosen, *members), images)
    oracle = Oracle(Task(model, images, model(images).argmax(1), eps=0.05))
    assert "vote" not in {each.code for each in oracle.adaptations}


def test_the_quantisation_of_exported_programs():
    pytest.importorskip("torch.ao.quantization.fx._decomposed")
    operators, levels = torch.ops.quantized_decomposed, (0.01, 0, 0, 255, torch.uint8)

    def quantise(values):
        steps = operators.quantize_per_tensor(values.detach(), *levels)
        return operators.dequantize_per_tensor(steps, *levels)

    assert likeness(around(quantise)) > 0.99


def cascade(images, first, second):
    """Asks a second network, for other classes, only where the first is unsure."""
    outputs = first(images)
    unsure = outputs.topk(2).values.diff()[:, 0] > -0.02
    if unsure.any():
        outputs[unsure] = second(images[unsure]).roll(1, 1)
    return outputs


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_every_branch_is_followed_where_the_gradient_is_switched_off(mode):
    plain = Calling(cascade, NETWORK, NETWORK)
    assert not plain(IMAGES).allclose(NETWORK(IMAGES))
    assert likeness(Calling(mode()(cascade), NETWORK, NETWORK), plain) > 0.999


def test_a_network_outside_torch_is_fitted_and_not_trusted():
    with seeded(0):
        head = nn.Sequential(nn.Linear(16, 6), nn.ReLU(), nn.Linear(6, 3)).requires_grad_(False)
        images = torch.rand(12, 1, 4, 4)
    head[0].bias -= head[0](torch.full((16,), 0.5))
    head[2].bias -= head(images.flatten(1)).mean(0)
    first, first_bias, second, second_bias = (each.numpy() for each in head.parameters())

    def outside(values):
        hidden = np.maximum(np.asarray(values) @ first.T + first_bias, 0)
        return hidden @ second.T + second_bias

    front = nn.Sequential(nn.Flatten(), nn.Linear(16, 16, bias=False)).requires_grad_(False)
    front[1].weight.copy_(torch.eye(16))
    plain = nn.Sequential(front, head)
    case = images, plain(images).argmax(1), 0.02
    expected = attacked(strongest, plain, *case).robust
    result = attacked(strongest, Disguised(front, after=through_numpy(outside)), *case)
    assert 0 < expected.sum() < len(images) and result.robust.equal(expected)
    assert {"stand-in", "rough-gradient"} <= result.codes
    assert Diagnosis.of(result.notes).hampered and not Diagnosis.of(result.notes).was_misled
