"""The forms in which a user's function may want its images."""

from typing import Any, NamedTuple

from torch import Tensor


class Feed(NamedTuple):
    on_cpu: bool = True
    gradient: bool = True
    array: bool = False

    def of(self, images: Tensor) -> Any:
        images = images if self.gradient else images.detach()
        images = images.cpu() if self.on_cpu else images
        return images.numpy() if self.array else images


# The CPU comes first, since what a function holds cannot be moved to the suite's device.
FEEDS = (
    Feed(),
    Feed(on_cpu=False),
    Feed(gradient=False),
    Feed(on_cpu=False, gradient=False),
    Feed(gradient=False, array=True),
)
