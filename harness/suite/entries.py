"""Reads the entries of a suite that hold more than one component's options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from harness.components.configured import Configured, Defense, configure, options_model
from harness.components.options import Context, Options
from harness.models.reject import Reject
from harness.models.setup import Setup
from harness.records.errors import InputError, unknown
from harness.suite.families import Member
from harness.threats.norms import NORMS, spelt_as_usual
from harness.threats.threat import Threat
from harness.threats.transformation import Transformation
from harness.threats.union import Union

# No builder can have an option of these names.
FIXED_KEYS = ("from", "defenses")


class Layers(Options):
    """What a model stands on, what stands in front of it, and the family that it belongs to."""

    base: str | None = Field(None, alias="from")
    defenses: tuple[Defense, ...] = ()
    reject: Reject | None = None
    member: Member = Member()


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
    own_options = builders_options(entry, context)
    builders_own = own_options.key_names()
    taken = [key for key in Layers.key_names() if key in FIXED_KEYS or key not in builders_own]
    layers, rest = split_keys(entry, taken)
    if "from" in layers:
        for key in set(rest) & set(Setup.key_names()):
            raise InputError(f"set this on '{layers['from']}', whose set-up it shares", option=key)
        return ModelEntry(None, Layers.model_validate(entry, context=context), Setup())
    common = [key for key in Setup.key_names() if key not in builders_own]
    setup, rest = split_keys(rest, common)
    builder = configure("models", rest, context, beside=["from", *common_keys(own_options)])
    return ModelEntry(
        builder,
        Layers.model_validate(layers, context=context),
        Setup.model_validate(setup, context=context),
    )


def common_keys(builder: type[Options]) -> list[str]:
    """Those that an entry takes beside its builder's own options."""
    keys = [*Layers.key_names(), *Setup.key_names(), "grid", "seeds"]
    return [key for key in keys if key not in ("from", "member", *builder.key_names())]


def builders_options(entry: Any, context: Context) -> type[Options]:
    """A builder's own option wins over a common key of the same name."""
    try:
        target = context.registry.find("models", str(entry["use"])).load()
    except (InputError, KeyError, TypeError):
        return Options  # `configure` names the fault.
    return options_model(target)


def read_threat(entry: Any, context: Context) -> Threat:
    """With no `use` it is the ball of its `norm`."""
    if isinstance(entry, Mapping) and "use" not in entry:
        norm, options = split_keys(entry, ["norm"])
        if not norm:
            raise InputError("this key is required", option="norm")
        if (name := spelt_as_usual(norm["norm"])) not in NORMS:
            message = unknown("value", norm["norm"], NORMS)
            if name in [each.name for each in context.registry.components("threats")]:
                message = f"'{name}' is no norm: write `use: {name}` in place of `norm`"
            raise InputError(message, option="norm")
        entry = {"use": name, **options}
    configured = configure("threats", entry, context)
    threat = configured.options
    if not (isinstance(threat, Threat) and getattr(threat, "name", None) == configured.name):
        raise InputError(f"expected '{configured.name}' to be a subclass of Threat with that name")
    base, required = Threat, () if isinstance(threat, Union) else ("distance", "nearest")
    if isinstance(threat, Transformation):
        base, required = Transformation, ("limits", "render")
    for method in required:
        if getattr(type(threat), method) is getattr(base, method):
            raise InputError(f"the threat '{threat.name}' lacks the method `{method}`")
    return threat
