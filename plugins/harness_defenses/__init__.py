"""Defenses that stack on any model: our own, and ART's preprocessors."""

from harness import hookimpl

ART_PREPROCESSORS = (
    "cutout",
    "feature_squeezing",
    "gaussian_augmentation",
    "jpeg_compression",
    "spatial_smoothing",
    "total_var_min",
)


@hookimpl
def harness_defenses() -> dict[str, str]:
    return {
        "bit-depth": "harness_defenses.squeezing:bit_depth",
        "gaussian-blur": "harness_defenses.smoothing:gaussian_blur",
        "jpeg": "harness_defenses.squeezing:jpeg",
        "median": "harness_defenses.smoothing:median",
        "noise": "harness_defenses.randomized:noise",
        "resize-pad": "harness_defenses.randomized:resize_pad",
        **{
            f"art.{name.replace('_', '-')}": f"harness_defenses.art_preprocessors:{name}"
            for name in ART_PREPROCESSORS
        },
    }


@hookimpl
def harness_detectors() -> dict[str, str]:
    return {"feature-squeezing": "harness_defenses.detectors:feature_squeezing"}
