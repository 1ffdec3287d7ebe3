"""The keys of `data` and of a model that mean the same whatever component they stand beside."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, StrictInt

from harness.components.configured import Configured, Defense, Source, configure, options_model
from harness.components.options import Context, Number, Options
from harness.errors import InputError

LONGEST_SIDE = 4096


def height_and_width(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _modest(size: int | tuple[int, int]) -> int | tuple[int, int]:
    if (side := max(height_and_width(size))) > LONGEST_SIDE:
        raise ValueError(f"expected sides of at most {LONGEST_SIDE:,} pixels, found {side:,}")
    return size


Size = Annotated[PositiveInt | tuple[PositiveInt, PositiveInt], AfterValidator(_modest)]


class Selection(Options):
    """The keys of `data` that mean the same for every source."""

    samples: PositiveInt | None = None
    select: Literal["random", "first"] = "random"
    train: Source | None = None
    size: Size | None = None
    classes: Any = None
    class_names: tuple[str, ...] | None = None
    # The number that the source gives to the models' first class.
    first_label: int = 0


class Layers(Options):
    """What a model stands on, and what stands in front of it."""

    base: str | None = Field(None, alias="from")
    defenses: tuple[Defense, ...] = ()


class Setup(Options):
    """What a model expects of its input, and how its output is to be read."""

    scale: Annotated[Number, Field(gt=0)] | None = None
    channel_order: Literal["rgb", "bgr"] = "rgb"
    size: Size | None = None
    output: StrictInt | str | None = None
    class_names: tuple[str, ...] | None = None
    check_setup: bool = True


@dataclass(frozen=True)
class ModelEntry:
    """A model that is taken `from` another has no builder, and that one's set-up."""

    builder: Configured | None
    layers: Layers
    setup: Setup

    def as_written(self) -> dict[str, Any]:
        written = self.builder.as_written() if self.builder else {}
        for keys in (self.setup, self.layers):
            written |= keys.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return written


def split_keys(entry: Any, keys: list[str]) -> tuple[dict[str, Any], Any]:
    """The entry's `keys`, and the rest of it."""
    if not isinstance(entry, Mapping):
        return {}, entry
    return (
        {key: value for key, value in entry.items() if key in keys},
        {key: value for key, value in entry.items() if key not in keys},
    )


def read_model(entry: Any, context: Context) -> ModelEntry:
    layers, rest = split_keys(entry, Layers.key_names())
    if "from" in layers:
        for key in set(rest) & set(Setup.key_names()):
            raise InputError(f"set this on '{layers['from']}', whose set-up it shares", option=key)
        return ModelEntry(None, Layers.model_validate(entry, context=context), Setup())
    common = [key for key in Setup.key_names() if key not in _builders_keys(rest, context)]
    setup, rest = split_keys(rest, common)
    builder = configure("models", rest, context, beside=[*Layers.key_names(), *common, "grid"])
    return ModelEntry(
        builder,
        Layers.model_validate(layers, context=context),
        Setup.model_validate(setup, context=context),
    )


def _builders_keys(entry: Any, context: Context) -> list[str]:
    """A builder's own option wins over a common key of the same name."""
    try:
        target = context.registry.find("models", str(entry["use"])).load()
    except (InputError, KeyError, TypeError):
        return []  # `configure` names the fault.
    return options_model(target).key_names()
