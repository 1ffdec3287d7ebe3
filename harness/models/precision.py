"""Turns off TF32 and bfloat16 in float32 kernels, however the user turned them on.

Torch has old switches, and from 2.9 a tree of `fp32_precision` settings. An old switch writes to
both, and cannot be read while the two disagree.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

Setting = tuple[str, str]

GENERIC, CUDA = ("generic", "all"), ("cuda", "all")
PARENTS = GENERIC, CUDA, ("mkldnn", "all")
CUDNN = ("cuda", "conv"), ("cuda", "rnn")
LEAVES = *CUDNN, ("cuda", "matmul"), ("mkldnn", "matmul"), ("mkldnn", "conv"), ("mkldnn", "rnn")


@contextmanager
def full_precision() -> Iterator[None]:
    with ExitStack() as undo:
        spares_cudnn = hasattr(torch.backends, "fp32_precision") and _set_tree_to_ieee(undo)
        # The old switches are made to agree, since libraries and users' models read them.
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if not spares_cudnn:
            undo.callback(setattr, torch.backends.cudnn, "allow_tf32", _old_cudnn_switch())
            torch.backends.cudnn.allow_tf32 = False
        yield


def _set_tree_to_ieee(undo: ExitStack) -> bool:
    """Returns whether cuDNN's own settings, and so its old switch, must be left alone.

    They start as "what a parent says, or else TF32", which nothing can set again. So if the user
    steers them through a parent, so does the run.
    """
    own = {}
    for setting in PARENTS:  # A setting reads as its parent's value, until that is cleared.
        own[setting] = _precision(setting)
        _precision(setting, "none")
    own |= {setting: _precision(setting) for setting in LEAVES}
    _precision(CUDA, "ieee")
    untouched = [each for each in CUDNN if own[each] == "tf32" and _precision(each) == "ieee"]
    spared = untouched if {own[GENERIC], own[CUDA]} != {"none"} else []
    for setting, value in own.items():
        if setting not in spared:
            undo.callback(_precision, setting, value)
            _precision(setting, "ieee")
    return bool(spared)


def _precision(setting: Setting, new: str | None = None) -> str:
    """By private names, because the public setter for all of oneDNN sets the generic value."""
    if new:
        torch._C._set_fp32_precision_setter(*setting, new)
    return str(torch._C._get_fp32_precision_getter(*setting))


def _old_cudnn_switch() -> bool:
    try:
        return bool(torch.backends.cudnn.allow_tf32)
    except RuntimeError:  # It disagrees with the tree, which is off by now.
        return True
