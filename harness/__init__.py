"""How robust are these classifiers, and can you believe the number?

The public API is listed in `__init__.pyi`. Each name is imported on first use, so that listing
plugins and writing reports never pay for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
