"""Writes starting points: a plugin package and a suite. Nothing is ever overwritten."""

import json
import re
from pathlib import Path
from string import Template

from harness.components.registry import Registry
from harness.records.errors import InputError

TEMPLATES = Path(__file__).with_name("templates")


def new_plugin(folder: Path) -> None:
    name = folder.name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise InputError(f"expected a name of letters, digits and hyphens, found '{name}'")
    if any(each.name == name for each in Registry().components("attacks")):
        raise InputError(f"an attack named '{name}' is installed already. Choose another name")
    _require_absent(folder)
    words = {"name": name, "package": f"{name.replace('-', '_').lower()}_attack"}
    for template in (TEMPLATES / "plugin").rglob("*.template"):
        relative = str(template.relative_to(TEMPLATES / "plugin").with_suffix(""))
        _write(folder / relative.replace("PACKAGE", words["package"]), template, words)


def new_suite(path: Path) -> Path:
    """Writes the suite, and beside it the schema that gives editors completion."""
    from harness.authoring.schema import suite_schema

    path = path if path.suffix in (".yaml", ".yml") else path.with_name(f"{path.name}.yaml")
    _require_absent(path)
    _write(path, TEMPLATES / "suite.yaml.template", {"name": json.dumps(path.stem)})
    schema = path.with_name("harness.schema.json")
    if not schema.exists():
        schema.write_text(json.dumps(suite_schema(Registry())), encoding="utf-8")
    return path


def _require_absent(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already")


def _write(path: Path, template: Path, words: dict[str, str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = Template(template.read_text(encoding="utf-8")).substitute(words)
    path.write_text(text, encoding="utf-8")
