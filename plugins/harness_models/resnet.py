"""The CIFAR ResNet of He, Zhang, Ren and Sun, under the layer names of its public checkpoints."""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional

from harness import Data, ExistingPath, InputError, Model
from harness_models.normalization import Normalization, normalizer
from harness_models.training import Training, trainable
from harness_models.weights import load_weights

WIDTHS = (16, 32, 64)


def resnet(
    data: Data,
    *,
    depth: int = 32,
    weights: ExistingPath | None = None,
    weights_key: str | None = None,
    normalize: Normalization | None = None,
    train: Training | None = None,
) -> Model:
    """He et al.'s CIFAR ResNet. It is trained unless `weights` are given without `train`."""
    blocks, left_over = divmod(depth - 2, 6)
    if blocks < 1 or left_over:
        message = f"expected a depth of 6n + 2, such as 8, 20, 32 or 56, found {depth}"
        raise InputError(message, option="depth")
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(data.shape[0], WIDTHS[0], 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(WIDTHS[0]),
        relu=nn.ReLU(),
    )
    for stage, width in enumerate(WIDTHS):
        stack = (Block(width, halves=stage > 0 and place == 0) for place in range(blocks))
        layers[f"layer{stage + 1}"] = nn.Sequential(*stack)
    layers["pool"], layers["flatten"] = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    layers["linear"] = nn.Linear(WIDTHS[-1], data.classes)
    network, preprocess = nn.Sequential(layers), normalizer(normalize, data)
    load_weights(network, weights, weights_key)
    if weights and not train:
        return Model(network, preprocess)
    return trainable(network, data, train or Training(), preprocess)


class Block(nn.Module):
    """A block that halves the image also doubles the channels. Its shortcut has no weights."""

    def __init__(self, width: int, *, halves: bool) -> None:
        super().__init__()
        self.stride = 2 if halves else 1
        self.conv1 = nn.Conv2d(width // self.stride, width, 3, self.stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        if self.stride > 1:
            zeros = features.shape[1] // 2
            features = functional.pad(features[:, :, ::2, ::2], (0, 0, 0, 0, zeros, zeros))
        return (features + change).relu()
