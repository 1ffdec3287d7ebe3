"""What authors of attacks build on: the task, the fast path and one search loop.

The public names are listed in `__init__.pyi`.
"""

from harness.records.exports import exports_of

__getattr__, __dir__, __all__ = exports_of(__name__)
