"""A square sticker, anywhere in the image and in any colours."""

from harness import hookimpl


@hookimpl
def harness_threats() -> dict[str, str]:
    return {"patch": "harness_patch.threat:Patch"}
