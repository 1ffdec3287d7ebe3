"""Typed options, and their errors in plain words."""

import difflib
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    WithJsonSchema,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from harness.components.registry import Registry
from harness.components.shipped import shipped_suites
from harness.records.errors import InputError, Key, unknown

# Starts the path of a file that comes with the shipped suites, wherever they are installed.
SHIPPED = "shipped:"


@dataclass(frozen=True)
class Context:
    """What validation needs to know about the suite being read."""

    registry: Registry
    beside: Mapping[type, Sequence[str]] = field(default_factory=dict)


def invalid(problems: list[tuple[Key, str]]) -> pydantic.ValidationError:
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
            raise invalid(problems) from None

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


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


def shipped_folder() -> Path:
    return next(iter(shipped_suites().values())).parent.resolve()


class Written(str):
    """Text that knows where it was written, in case it is a relative path."""

    folders: tuple[Path, ...] = ()

    def key_parts(self) -> tuple[object, ...]:
        return ("".join(self),)

    def within(self, folders: tuple[Path, ...]) -> Self:
        self.folders = folders
        return self


def resolve_path(text: Any) -> Any:
    """Relative to where it was written: the first such place that has it, or else the first."""
    if not isinstance(text, str | Path):
        return text
    if str(text).startswith(SHIPPED):
        return shipped_folder() / str(text).removeprefix(SHIPPED)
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
