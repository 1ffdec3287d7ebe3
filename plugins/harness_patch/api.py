"""What other plugins and scripts may use."""

from harness_patch.places import Places
from harness_patch.threat import Patch

__all__ = ["Patch", "Places"]
