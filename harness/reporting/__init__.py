"""The output folder, and what authors of analyses and reports build on. It needs no torch.

The public names are listed in `__init__.pyi`.
"""

from harness.records.exports import exports_of

__getattr__, __dir__, __all__ = exports_of(__name__)
