"""A component with its options. Its signature gives their validation, record and cache key."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any

import pydantic
from pydantic import (
    PlainSerializer,
    PlainValidator,
)

from harness.components.options import Context, Options, invalid
from harness.components.registry import KINDS, Component, Registry
from harness.records.errors import InputError, describe
from harness.storage.fingerprint import digest, named_files

FROM_THE_THREAT = ("eps", "epsilon", "norm", "target", "targeted", "access", "queries")


@cache
def options_model(target: Any) -> type[Options]:
    if isinstance(target, type) and issubclass(target, Options):
        return target
    function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if each.default is each.empty else each.default)
        for name, each in inspect.signature(target).parameters.items()
        if each.kind is each.KEYWORD_ONLY
    }
    return pydantic.create_model("Options", __base__=Options, **fields)


@dataclass(frozen=True, eq=False)
class Configured:
    """A component with validated options. Calling it passes them on."""

    component: Component
    target: Any
    options: Options

    def __call__(self, *arguments: Any) -> Any:
        return self.target(*arguments, **dict(self.options))

    def make(self, expected: Any, *arguments: Any) -> Any:
        """Calls it while the suite is being checked, and puts any fault down to its plugin."""
        culprit = f"'{self.name}' of the plugin '{self.component.plugin}'"
        try:
            made = self(*arguments)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"{culprit} failed: {describe(error)}") from error
        if not isinstance(made, expected):
            kinds = " or ".join(each.__name__ for each in typing.get_args(expected) or [expected])
            raise InputError(f"expected a {kinds} from {culprit}, found {type(made).__name__}")
        return made

    @property
    def name(self) -> str:
        return self.component.name

    def key_parts(self) -> tuple[object, ...]:
        return self.name, self.target, dict(self.options), digest(named_files(dict(self.options)))

    def as_written(self) -> dict[str, Any]:
        """The suite entry that would give this component, with every default filled in."""
        return {"use": self.name, **self.options.model_dump(mode="json", by_alias=True)}


def configure(kind: str, entry: Any, context: Context, beside: Sequence[str] = ()) -> Configured:
    """Reads `name` or `{use: name, option: value}`. `beside` are other keys valid in its place."""
    if isinstance(entry, Configured):
        return entry
    given = {"use": entry} if isinstance(entry, str) else entry
    if not isinstance(given, Mapping):
        raise InputError(f"expected a name or a mapping with 'use', found {entry!r:.80}")
    if "use" not in given:
        found = ", ".join(map(str, given)) or "no keys"
        raise InputError(f"expected the key 'use' to name the {KINDS[kind]}, found {found}")
    try:
        component = context.registry.find(kind, str(given["use"]))
        target = component.load()
    except InputError as error:
        raise invalid([(() if isinstance(entry, str) else ("use",), str(error))]) from None
    values = {key: value for key, value in given.items() if key != "use"}
    model = options_model(target)
    for key in values.keys() - set(model.key_names()):
        if kind in ("attacks", "certificates") and key in FROM_THE_THREAT:
            taker = "an attack" if kind == "attacks" else "a certificate"
            raise invalid([((key,), f"{taker} takes this from each threat: set it there")])
        if inspect.isfunction(target) and key in list(inspect.signature(target).parameters)[1:]:
            raise invalid([((key,), f"to be an option, '{key}' must follow a * in the signature")])
    options = model.model_validate(values, context=replace(context, beside={model: beside}))
    return Configured(component, target, options)


def _uses(kind: str) -> PlainValidator:
    def validate(entry: Any, info: pydantic.ValidationInfo) -> Configured:
        return configure(kind, entry, info.context or Context(Registry()))

    return PlainValidator(validate)


_AS_WRITTEN = PlainSerializer(lambda configured: configured.as_written())
Measure = Annotated[Configured, _uses("measures"), _AS_WRITTEN]
Defense = Annotated[Configured, _uses("defenses"), _AS_WRITTEN]
Source = Annotated[Configured, _uses("datasets"), _AS_WRITTEN]
