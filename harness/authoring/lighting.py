"""The manual's brightness-and-contrast threat, under which the kit tries attacks on parameters."""

from torch import Tensor

from harness.threats.transformation import Transformation


class Lighting(Transformation):
    """Brightness and contrast each change by at most eps."""

    name = "lighting"

    def limits(self, eps: float) -> dict[str, float]:
        return {"brightness": eps, "contrast": eps}

    def render(self, images: Tensor, parameters: Tensor) -> Tensor:
        brightness, contrast = parameters[:, :, None, None, None].unbind(1)
        return images + brightness + contrast * (images - images.mean((1, 2, 3), keepdim=True))
