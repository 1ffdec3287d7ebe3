"""A defense."""

from torch import Tensor, nn

from harness import defense


class Threshold(nn.Module):
    def __init__(self, level: float) -> None:
        super().__init__()
        self.level = level

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.level).sign() + 1) / 2


@defense(gradient=False)
def threshold(model: nn.Module, *, level: float = 0.45) -> nn.Module:
    """Turns each pixel black or white, as foolbox's ThresholdingWrapper does."""
    return nn.Sequential(Threshold(level), model)
