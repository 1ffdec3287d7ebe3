"""How robust are these classifiers, and can you believe the number?

The public API is listed in `__init__.pyi`. Each name is imported on first use, so that listing
plugins and writing reports never pay for torch.
"""

from harness.records.exports import exports_of

__getattr__, __dir__, __all__ = exports_of(__name__)
