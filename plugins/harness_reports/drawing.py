"""Turns figures and pictures into image files' bytes, in one style."""

import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c6d31")
LARGEST_PICTURE = 128


def figure_bytes(figure: Figure, file_format: str) -> bytes:
    import matplotlib
    import matplotlib.figure
    from cycler import cycler

    style: Any = {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#98a2b3",
        "font.size": 9,
        "font.sans-serif": ["DejaVu Sans"],
        "legend.frameon": False,
        "text.parse_math": False,  # A `$` in a user's name is text.
        "svg.fonttype": "none",
        "svg.hashsalt": "harness",
    }
    undated = {"svg": {"Date": None, "Creator": None, "Format": None, "Type": None}}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's fonts draw the text.
        canvas = matplotlib.figure.Figure(figure.size, layout="constrained")
        figure.draw(canvas)
        buffer = io.BytesIO()
        metadata = undated.get(file_format, {"CreationDate": None})
        canvas.savefig(buffer, format=file_format, dpi=150, metadata=metadata)
    return buffer.getvalue()


def as_image(pixels: NDArray[Any]) -> Image.Image:
    """CHW pixels in [0, 1], rounded to 8 bits. Only three channels or more show in colour."""
    levels = (np.asarray(pixels) * 255).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(levels[:3].transpose(1, 2, 0) if len(levels) >= 3 else levels[0])


def thumbnail_bytes(pixels: NDArray[Any]) -> bytes:
    image, buffer = as_image(pixels), io.BytesIO()
    image.thumbnail((LARGEST_PICTURE, LARGEST_PICTURE))
    image.save(buffer, "png")
    return buffer.getvalue()
