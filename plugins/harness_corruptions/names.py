"""Hendrycks and Dietterich's corruptions, by the names of their files."""

from typing import Literal, get_args

Corruption = Literal[
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "defocus_blur",
    "glass_blur",
    "motion_blur",
    "zoom_blur",
    "snow",
    "frost",
    "fog",
    "brightness",
    "contrast",
    "elastic_transform",
    "pixelate",
    "jpeg_compression",
]
CORRUPTIONS: tuple[Corruption, ...] = get_args(Corruption)
SEVERITIES = (1, 2, 3, 4, 5)
# What the column `corruption` holds on the rows of the average.
MEAN = "mean"
# What the column `source` holds.
GENERATED, PUBLISHED = "generated", "published"
