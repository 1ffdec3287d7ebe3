"""Typed options. A component's signature gives its validation, its record and its cache key."""

import difflib
import inspect
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from harness.errors import InputError, Key, describe, unknown
from harness.fingerprint import code_digest, digest
from harness.registry import KINDS, Component, Registry


@dataclass(frozen=True)
class Context:
    """What validation needs to know about the suite being read."""

    registry: Registry
    beside: Mapping[type, Sequence[str]] = field(default_factory=dict)


def _invalid(problems: list[tuple[Key, str]]) -> pydantic.ValidationError:
    details = [
        InitErrorDetails(
            type=PydanticCustomError("harness", "{text}", {"text": text}), loc=key, input=None
        )
        for key, text in problems
    ]
    return pydantic.ValidationError.from_exception_data("suite", details)


def problems_in(error: pydantic.ValidationError) -> list[tuple[Key, str]]:
    return [(detail["loc"], _plain_words(detail)) for detail in error.errors()]


def _plain_words(detail: Mapping[str, Any]) -> str:
    message: str = detail["msg"]
    match detail["type"]:
        case "harness" | "value_error":
            return message.removeprefix("Value error, ")
        case "missing":
            return "this key is required"
        case "literal_error":
            valid = detail["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return unknown("value", detail["input"], valid)
        case "model_type" | "dict_type":
            message = "expected a mapping of keys to values"
        case "tuple_type" | "list_type":
            message = "expected a list"
    return f"{message.replace('Input should be', 'expected')}, found {detail['input']!r:.80}"


class Options(pydantic.BaseModel):
    """The base of every group of options: frozen, and strict about unknown keys."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _name_the_nearest_key(cls, value: Any, handler: Any, info: pydantic.ValidationInfo) -> Self:
        try:
            return typing.cast(Self, handler(value))
        except pydantic.ValidationError as error:
            beside = info.context.beside.get(cls, ()) if info.context else ()
            problems = [
                (
                    key,
                    unknown("key", key[0], [*cls.key_names(), *beside])
                    if _is_extra(detail)
                    else text,
                )
                for detail, (key, text) in zip(error.errors(), problems_in(error), strict=True)
            ]
            raise _invalid(problems) from None

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @property
    def fingerprint(self) -> str:
        return digest(list(self))


def _is_extra(detail: Mapping[str, Any]) -> bool:
    return detail["type"] in ("extra_forbidden", "invalid_key")


def parse_number(value: Any) -> Any:
    """Turns the text `8/255` into a number and leaves all else for validation."""
    if isinstance(value, bool):
        raise ValueError(f"expected a number, found {str(value).lower()}")
    if not (isinstance(value, str) and "/" in value):
        return value
    numerator, _, denominator = value.partition("/")
    try:
        return float(numerator) / float(denominator)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"expected a number or a fraction like 8/255, found {value!r}") from None


def resolve_path(text: Any) -> Any:
    """Relative to where it was written: the first such place that has it, or else the first."""
    if not isinstance(text, str | Path):
        return text
    places = [folder / Path(text).expanduser() for folder in getattr(text, "folders", [Path()])]
    return next((place for place in places if place.exists()), places[0]).resolve()


def require_path(path: Path) -> Path:
    if path.exists():
        return path
    siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    nearest = difflib.get_close_matches(path.name, siblings, n=1)
    raise InputError(f"{path} does not exist." + "".join(f" Did you mean '{n}'?" for n in nearest))


Number = Annotated[
    float, BeforeValidator(parse_number), WithJsonSchema({"type": ["number", "string"]})
]
SuitePath = Annotated[Path, BeforeValidator(resolve_path)]
ExistingPath = Annotated[SuitePath, AfterValidator(require_path)]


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

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.name, code_digest(self.target), self.options)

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
        raise _invalid([(() if isinstance(entry, str) else ("use",), str(error))]) from None
    values = {key: value for key, value in given.items() if key != "use"}
    model = options_model(target)
    for key in values.keys() - set(model.key_names()):
        if kind == "attacks" and key in ("eps", "epsilon", "norm", "target", "targeted"):
            raise _invalid([((key,), "an attack takes this from each threat: set it there")])
        if inspect.isfunction(target) and key in list(inspect.signature(target).parameters)[1:]:
            raise _invalid([((key,), f"to be an option, '{key}' must follow a * in the signature")])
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
