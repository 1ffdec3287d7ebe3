"""Turns figures and pictures into image files' bytes, in one style."""

import base64
import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness import Figure
from harness_reports.sketch import COLOURS

LARGEST_PICTURE = 128
LARGEST_LOSSLESS = 64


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
        "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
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
    """CHW pixels in [0, 1], rounded to 8 bits. A second or a fourth channel becomes alpha."""
    levels = (np.asarray(pixels) * 255).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(levels[:4].transpose(1, 2, 0) if len(levels) > 1 else levels[0])


def visible(pixels: NDArray[Any]) -> NDArray[Any]:
    """The channels that a page shows: red, green and blue, or one grey."""
    return pixels[: 3 if len(pixels) >= 3 else 1]


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(pixels: NDArray[Any]) -> str:
    """As a data URI. A large picture is shrunk and compressed with loss."""
    image, buffer = as_image(visible(pixels)), io.BytesIO()
    file_format = "png" if max(image.size) <= LARGEST_LOSSLESS else "jpeg"
    image.thumbnail((LARGEST_PICTURE, LARGEST_PICTURE))
    image.save(buffer, file_format, quality=85)
    return data_uri(f"image/{file_format}", buffer.getvalue())
