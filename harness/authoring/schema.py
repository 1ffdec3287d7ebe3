"""Describes components' options: as a JSON Schema for editors, and as text for people."""

import inspect
import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from harness.components.configured import options_model
from harness.components.options import Options
from harness.components.registry import KINDS, Registry
from harness.data.selection import Selection
from harness.models.setup import Setup
from harness.records.errors import InputError, unknown
from harness.suite.entries import Layers, common_keys
from harness.suite.expectations import Expectation
from harness.suite.families import takes_checkpoints
from harness.suite.metrics import Metric, MetricGate
from harness.suite.resolved import Header
from harness.threats.norms import NORMS

Schema = dict[str, Any]
CHECKPOINTS = "path, or a list of paths (one for each seed), or a pattern (a training curve)"


class _Lenient(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


def _schemas(models: list[type[Options]]) -> tuple[dict[type, Schema], Schema]:
    """Each model's own schema, and the definitions that they refer to."""
    references, top = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Lenient
    )
    definitions = top["$defs"]
    return {
        model: definitions[reference["$ref"].rpartition("/")[2]]
        for (model, _), reference in references.items()
    }, definitions


def _or_placeholder(option: Schema) -> Schema:
    """Any value may come from the environment, and so may any item of a list."""
    own = dict(option)
    if isinstance(own.get("items"), dict):
        own["items"] = _or_placeholder(own["items"])
    for key in own.keys() & {"anyOf", "prefixItems"}:
        own[key] = list(map(_or_placeholder, own[key]))
    if "anyOf" in own or (own.get("type") in ("string", "null") and "enum" not in own):
        return own
    shown = {key: own.pop(key) for key in ("title", "description", "default") if key in own}
    return shown | {"anyOf": [own, {"type": "string", "pattern": r"\$\{.+\}"}]}


def suite_schema(registry: Registry) -> Schema:
    targets: dict[str, dict[str, type[Options]]] = {kind: {} for kind in KINDS}
    for kind, found in targets.items():
        for component in registry.components(kind):
            try:
                found[component.name] = options_model(component.load())
            except InputError:
                continue  # What cannot be loaded cannot be used, so editors need not offer it.
    common: list[type[Options]] = [Header, Selection, Layers, Setup, Expectation]
    common += [Metric, MetricGate]
    schemas, definitions = _schemas(
        common + [m for each in targets.values() for m in each.values()]
    )

    for definition in definitions.values():
        for name, option in definition.get("properties", {}).items():
            definition["properties"][name] = _or_placeholder(option)

    def entry(kind: str, **beside: Any) -> Schema:
        def options_of(name: str, model: type[Options]) -> Schema:
            own = schemas[model]
            chosen = {"properties": {"use": {"const": name}}, "required": ["use"]}
            return {
                "if": chosen,
                "then": own
                | {"properties": {key: {} for key in ("use", *beside)} | own["properties"]},
            }

        # Any text is valid, since a suite's local plugins add names; the list gives completion.
        names = {"anyOf": [{"enum": list(targets[kind])}, {"type": "string"}]}
        cases = [options_of(name, model) for name, model in targets[kind].items()]
        full = {"type": "object", "properties": {"use": names, **beside}, "allOf": cases or [{}]}
        return {"anyOf": [full, names, {"enum": [None, False]}]}

    def block(kind: str, **beside: Any) -> Schema:
        names = {"type": "array", "items": entry(kind)}
        return {"anyOf": [{"type": "object", "additionalProperties": entry(kind, **beside)}, names]}

    grid = {"type": ["object", "array"]}
    layers = schemas[Layers]["properties"] | {"defenses": {"items": entry("defenses")}}
    layers |= schemas[Setup]["properties"] | {"seeds": {"type": ["integer", "array", "string"]}}
    for builder in filter(takes_checkpoints, targets["models"].values()):
        schemas[builder]["properties"]["weights"] = {"type": ["string", "array", "null"]}
    for kind_of_threat in targets["threats"].values():
        schemas[kind_of_threat]["properties"]["eps"] = {
            "type": ["number", "string", "array", "object"]
        }
    ball = schemas[next(model for name, model in targets["threats"].items() if name in NORMS)]
    ball = ball | {
        "description": "A ball around each image.",
        "properties": {"norm": _or_placeholder({"enum": list(NORMS)})} | ball["properties"],
        "required": ["norm", "eps"],
    }
    threat = {"if": {"required": ["use"]}, "then": entry("threats"), "else": ball}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An adversarial-harness suite",
        "type": "object",
        "additionalProperties": False,
        "properties": schemas[Header]["properties"]
        | {
            "extends": {"type": "string"},
            "data": entry("datasets", **schemas[Selection]["properties"]),
            "models": block("models", grid=grid, **layers),
            "threats": {"additionalProperties": {"anyOf": [{"const": False}, threat]}},
            "attacks": block("attacks", grid=grid),
            "certificates": block("certificates", grid=grid),
            "analyses": block("analyses"),
            "reports": block("reports"),
            "metrics": {"additionalProperties": {"anyOf": [{"const": False}, schemas[Metric]]}},
            "expect": {
                "type": "array",
                "items": {"anyOf": [schemas[Expectation], schemas[MetricGate]]},
            },
        },
        "$defs": definitions,
    }


def describe_component(registry: Registry, name: str) -> str:
    """Every component of that name, whatever its kind."""
    kinds = [kind for kind in KINDS if any(c.name == name for c in registry.components(kind))]
    if not kinds:
        names = {each.name for kind in KINDS for each in registry.components(kind)}
        raise InputError(unknown("component", name, names))
    lines = []
    for kind in kinds:
        component = registry.find(kind, name)
        target = component.load()
        schemas, definitions = _schemas([options_model(target)])
        lines += [f"{name}: {KINDS[kind]} from the plugin '{component.plugin}'", ""]
        lines += [inspect.getdoc(target) or component.summary, ""]
        model = options_model(target)
        if kind == "models" and takes_checkpoints(model):
            schemas[model]["properties"]["weights"] |= {"anyOf": [{"format": CHECKPOINTS}]}
        options = _option_lines(schemas[model], definitions, "  ")
        lines += ["Options:", *options, ""] if options else ["No options.", ""]
        if kind == "models":
            lines += [f"Like every model, it also takes: {', '.join(common_keys(model))}.", ""]
    return "\n".join(lines).rstrip()


def _option_lines(schema: Schema, definitions: Schema, indent: str) -> list[str]:
    lines = []
    for name, option in schema["properties"].items():
        choices = [
            definitions[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
            for each in option.get("anyOf", [option])
        ]
        groups = [each for each in choices if "properties" in each]
        kinds = " or ".join(_kind(each) for each in choices if each.get("type") != "null")
        default = f", default {json.dumps(option.get('default'))}"
        if name in schema.get("required", ()):
            default = ", required"
        lines.append(f"{indent}{name}: {kinds}{'' if groups else default}")
        for group in groups:
            lines += _option_lines(group, definitions, indent + "  ")
    return lines


def _kind(schema: Schema) -> str:
    if "enum" in schema:
        return " | ".join(map(str, schema["enum"]))
    kind = schema.get("format") or schema.get("type", "any")
    return str(kind[0] if isinstance(kind, list) else kind).replace("object", "mapping")
