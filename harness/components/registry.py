"""Finds the installed plugins and their components without importing the components."""

import ast
import importlib.metadata
import importlib.util
import inspect
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pluggy

from harness.components.hookspecs import Hooks, Lazy, Reference
from harness.records.errors import InputError, describe, unknown

KINDS = {
    "datasets": "dataset",
    "models": "model",
    "defenses": "defense",
    "detectors": "detector",
    "threats": "threat",
    "attacks": "attack",
    "certificates": "certificate",
    "measures": "distance measure",
    "analyses": "analysis",
    "sections": "report section",
    "reports": "report",
}
# The kinds that a suite lists side by side, and that are easily mixed up.
SUITE_KEYS = ("attacks", "certificates", "analyses")


@dataclass(frozen=True)
class Component:
    name: str
    plugin: str
    reference: Reference

    def load(self) -> Any:
        reference = self.reference
        if isinstance(reference, Lazy) and reference.unavailable:
            raise InputError(f"{self.name} cannot be used: {reference.unavailable}")
        try:
            target = reference.load() if isinstance(reference, Lazy) else reference
            target = pkgutil.resolve_name(target) if isinstance(target, str) else target
            if not callable(target):
                raise TypeError(f"expected a function or class, found {type(target).__name__}")
            return target
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"the plugin '{self.plugin}' failed to load '{self.name}': {describe(error)}"
            ) from error

    @property
    def summary(self) -> str:
        """The first line of the docstring, read from the source so that nothing is imported."""
        if isinstance(self.reference, Lazy):
            reason = self.reference.unavailable
            return f"Unavailable: {reason}" if reason else self.reference.summary
        if not isinstance(self.reference, str):
            return (inspect.getdoc(self.reference) or "").partition("\n")[0]
        module, _, name = self.reference.partition(":")
        try:
            spec = importlib.util.find_spec(module)
            tree = ast.parse(Path(str(spec.origin) if spec else module).read_bytes())
        except (Exception, SystemExit) as error:
            return f"Unavailable: {describe(error)}"
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
                return (ast.get_docstring(node) or "").partition("\n")[0]
        return ""


def _state_of(folder: str) -> tuple[str, int]:
    path = Path(folder).absolute()
    return str(path), path.stat().st_mtime_ns if os.access(path, os.F_OK) else 0


@lru_cache(1)
def _entry_points(search_path: object) -> importlib.metadata.EntryPoints:
    """This reads a file of every package, so it is done again only once a folder has changed."""
    return importlib.metadata.entry_points(group="harness")


class Registry:
    """The installed plugins, and any others given as modules or objects with hooks."""

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self.broken: dict[str, str] = {}
        self._offers: dict[str, dict[str, list[Component]]] = {kind: {} for kind in KINDS}
        self._defaults: list[Mapping[str, Any]] = []
        self._manager = pluggy.PluginManager("harness")
        self._manager.add_hookspecs(Hooks)
        for entry in _entry_points(tuple(map(_state_of, sys.path))):
            try:
                self.register(entry.load(), entry.name)
            except (Exception, SystemExit) as error:
                # A broken plugin stops only the suites that need it.
                self.broken[entry.name] = describe(error)
        for plugin in plugins:
            self.register(plugin)

    def register(self, plugin: object, name: str | None = None) -> None:
        try:
            name = str(self._manager.register(plugin, name))
        except pluggy.PluginValidationError as error:
            raise InputError(" ".join(str(error).split())) from error
        if not (callers := self._manager.get_hookcallers(plugin)):
            raise InputError(f"{name} has no hooks. Mark them with @harness.hookimpl")
        for caller in callers:
            if not caller.has_spec():
                hooks = [each for each in vars(Hooks) if each.startswith("harness_")]
                raise InputError(f"{name}: {unknown('hook', caller.name, hooks)}")
        self._defaults += self._answers("defaults", plugin, name)
        for kind, offers in self._offers.items():
            for answer in self._answers(kind, plugin, name):
                for offered, reference in answer.items():
                    offers.setdefault(offered, []).append(Component(offered, name, reference))

    def _answers(self, kind: str, plugin: object, name: str) -> Iterator[Mapping[str, Any]]:
        """Each plugin is asked on its own, so that a fault is known to be its."""
        for hook in getattr(self._manager.hook, f"harness_{kind}").get_hookimpls():
            if hook.plugin is plugin:
                try:
                    answer = hook.function()
                except Exception as error:
                    raise InputError(f"{name}: harness_{kind} failed: {describe(error)}") from error
                if not isinstance(answer, Mapping):
                    found = type(answer).__name__
                    raise InputError(f"{name}: expected a dict from harness_{kind}, found {found}")
                yield answer

    def components(self, kind: str) -> list[Component]:
        return [each for _, offers in sorted(self._offers[kind].items()) for each in offers]

    def find(self, kind: str, name: str) -> Component:
        offers = self._offers[kind].get(name, [])
        if not offers:
            broken = "".join(
                f" The plugin '{plugin}' failed to load: {reason}."
                for plugin, reason in self.broken.items()
            )
            for other in (each for each in SUITE_KEYS if name in self._offers[each]):
                if kind in SUITE_KEYS:
                    raise InputError(f"'{name}' is no {KINDS[kind]}: list it under `{other}`")
            raise InputError(unknown(KINDS[kind], name, self._offers[kind]) + broken)
        if len(offers) > 1:
            plugins = " and ".join(f"'{offer.plugin}'" for offer in offers)
            raise InputError(f"the plugins {plugins} both offer the {KINDS[kind]} '{name}'")
        return offers[0]

    def defaults(self, kind: str) -> list[str]:
        return sorted({name for answer in self._defaults for name in answer.get(kind, ())})
